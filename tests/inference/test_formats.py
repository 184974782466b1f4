"""One table gets the same risks from every file format and request type."""

from io import BytesIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlwt
from helpers import invoke_model, predict_path, train_model
from numpy.testing import assert_allclose, assert_array_equal

from riskflock.inference.numbers import clean_number_text, parse_number
from riskflock.io.numbers import clean_number_cells, parse_number_cells
from riskflock.serving import bulk

MISSING_TOKENS = ["", "NA", "n/a", "?", ".", "-", "missing", "#N/A"]


def generate_table(rng, row_count):
    """Return random predictors of several scales and types, each with missing values."""
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 95, row_count).astype(float),
            "marker": rng.normal(0, 2, row_count).round(2),
            "platelets": rng.uniform(900, 5000, row_count).round(1),
            "ratio": rng.uniform(0.2, 0.9, row_count).round(4),
            "stage": rng.integers(1, 4, row_count).astype(float),
            "smoker": rng.choice(["never", "None", "current daily"], row_count),
            "sex": rng.choice(["female", "male"], row_count),
        }
    )
    table = table.mask(rng.random(table.shape) < 0.1)
    return table[rng.permutation(table.columns)]


def format_as_typed(table, rng):
    """Return the cells as text, with thousands separators, padding, case and missing tokens."""

    def format_cell(value):
        if pd.isna(value):
            return str(rng.choice(MISSING_TOKENS))
        if isinstance(value, str):
            return str(rng.choice([value, value.upper(), f"{value} "]))
        return str(
            rng.choice([f"{value:,}", f" {value}", f"{value}".replace("-", "\N{MINUS SIGN}")])
        )

    return table.map(format_cell)


def write_xls(table, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for row_index, row in enumerate([table.columns, *table.to_numpy()]):
        for column_index, value in enumerate(row):
            if not pd.isna(value):
                sheet.write(row_index, column_index, value)
    book.save(path)


def write_arff(table, path):
    attributes = [
        f"@attribute {name} {'numeric' if table[name].dtype == float else 'string'}\n"
        for name in table
    ]
    body = table.to_csv(index=False, header=False, na_rep="?")
    path.write_text("".join(["@relation a\n", *attributes, "@data\n", body]))


def convert_to_single_precision(table):
    return table.astype(dict.fromkeys(table.select_dtypes(float), np.float32))


FILE_WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path, index=False),
    "european.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "utf16.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
    "a.xls": write_xls,
    "a.arff": write_arff,
    "a.sav": lambda table, path: pyreadstat.write_sav(table, path),
    "a.dta": lambda table, path: table.to_stata(path, write_index=False, version=118),
    "single.dta": lambda table, path: convert_to_single_precision(table).to_stata(path, write_index=False, version=118),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "single.parquet": lambda table, path: convert_to_single_precision(table).to_parquet(path),
}  # fmt: skip


def build_requests(table):
    """Return the body and the content type of each request type."""
    cells = table.astype(object).where(table.notna(), None)
    parquet = BytesIO()
    table.to_parquet(parquet)
    return [
        ({"dataframe_records": cells.to_dict("records")}, "application/json"),
        ({"dataframe_records": table.to_dict("records")}, "application/json"),  # with NaN
        ({"dataframe_split": cells.to_dict("split")}, "application/json"),
        ({"instances": cells.to_dict("records")}, "application/json; charset=UTF-8"),
        ({"inputs": cells.to_dict("list")}, "application/json"),
        (table.to_csv(index=False), "text/csv"),
        (parquet.getvalue(), "application/vnd.apache.parquet"),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_every_format_and_request_type_gives_identical_risks(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    training = generate_table(rng, 200)
    training["event"] = training["age"].fillna(50) + 20 * rng.normal(size=200) > 55
    training.to_csv(tmp_path / "training.csv", index=False)
    model = train_model(
        tmp_path / "training.csv",
        model=["bp", "logistic", "gradient-boosting"][seed % 3],
        table__types={"stage": "category"},
        table__bins={"marker": [-0.7, 0.7]} if seed % 2 else {},
    )
    table = generate_table(rng, 40)
    table.loc[[0, 17]] = np.nan
    table.loc[39, "age"] = 50  # a workbook cannot end with a blank row
    table.loc[[1, 2], "marker"] = [-0.7, 0.7]
    expected = model.predict(table)
    assert expected["risk"].nunique() > 10
    missing_names = table[model.schema.predictor_names].isna()
    assert expected["imputed_predictors"].tolist() == [
        "; ".join(row.index[row]) for _, row in missing_names.iterrows()
    ]

    typed_table = format_as_typed(table, rng)
    typed_table.to_csv(tmp_path / "typed.csv", index=False)
    frames = [
        typed_table,
        table.astype(object),
        table.convert_dtypes(),
        table.convert_dtypes(dtype_backend="pyarrow"),
        table.astype("category"),
        convert_to_single_precision(table),
    ]
    outputs = {f"frame {index}": model.predict(frame) for index, frame in enumerate(frames)}
    outputs["typed.csv"] = predict_path(model, tmp_path / "typed.csv")
    for name, write_file in FILE_WRITERS.items():
        write_file(table, tmp_path / name)
        outputs[name] = predict_path(model, tmp_path / name)
    requests = [*build_requests(table), *build_requests(typed_table)]
    for index, request in enumerate(requests * 2):
        if index == len(requests):
            monkeypatch.setattr(bulk, "MIN_BULK_BYTES", 0)
        status, body = invoke_model(model, *request)
        assert status == 200, body
        outputs[f"request {index}"] = pd.DataFrame(body["predictions"])
    for name, actual in outputs.items():
        for column in ("risk", "outside_training", "imputed_predictors"):
            assert_array_equal(actual[column], expected[column], err_msg=name)

    for row_index in range(len(table)):
        row_body = typed_table[row_index : row_index + 1].to_csv(index=False)
        (actual,) = invoke_model(model, row_body, "text/csv")[1]["predictions"]
        assert_allclose(actual["risk"], expected["risk"][row_index], rtol=1e-12)


@pytest.mark.parametrize("decimal_mark", ".,")
def test_type_inference_and_the_cell_parser_accept_the_same_numbers(decimal_mark):
    rng = np.random.default_rng(0)
    fragments = [
        *"0127.,' -+e\"%",
        "000",
        "123",
        "inf",
        "\N{MINUS SIGN}",
        "\uff15",
        "\u00b2",
        "\u00a0",
    ]
    cells = ["".join(rng.choice(fragments, rng.integers(1, 6))) for _ in range(20_000)]
    cleaned = clean_number_cells(pa.array(cells))
    expected = parse_number_cells(cleaned, decimal_mark)
    assert np.isfinite(expected).sum() > 2000
    actual = [parse_number(clean_number_text(cell), decimal_mark) for cell in cells]
    assert_array_equal(actual, expected)
