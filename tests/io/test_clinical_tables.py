"""What clinicians type is read, counted, and scored in the same way through every interface."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, invoke_model, make_cohort, predict_path, train_model, write_csv
from numpy.testing import assert_allclose, assert_array_equal

from riskflock import RiskflockError, read_table
from riskflock.cohort.external import ExternalTable, read_external_cohort
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import load_table

ROW_COUNT = 80
TABLE = make_cohort(ROW_COUNT)
LAB_VALUES = np.arange(ROW_COUNT) % 40 / 4 + 0.5
SYSTOLIC = 100 + np.arange(ROW_COUNT) * 7 % 60
DIASTOLIC = 60 + np.arange(ROW_COUNT) * 11 % 40


def load_text(directory, content, **settings):
    (directory / "a.csv").write_text(content, "utf-8")
    return load_table(directory / "a.csv", ReadSettings(**settings))


def load_column(directory, cells, **settings):
    table = pd.DataFrame({"x": cells, "n": np.arange(len(cells))})
    return load_text(directory, table.to_csv(index=False), **settings)


def get_messages(table, code):
    return [finding.message for finding in table.findings if finding.code == code]


def annotate_values(low_template, high_template, template="{}"):
    """Return `LAB_VALUES` as text. The 2 lowest and the 4 highest rows use their own templates."""
    templates = np.where(LAB_VALUES >= 10, high_template, template)
    templates = np.where(LAB_VALUES == 0.5, low_template, templates)
    return [text.format(value) for text, value in zip(templates, LAB_VALUES, strict=True)]


ANNOTATED_COLUMNS = {
    "limits": ("detection_limits", annotate_values("<{}", "> {}")),
    "inclusive limits": ("detection_limits", annotate_values("≤{}", ">={}")),
    "limits with a unit": ("detection_limits", annotate_values("<{} mg/L", ">{} mg/L", "{} mg/L")),
    "flags": ("flags", annotate_values("{} L", "{} H")),
    "attached flags": ("flags", annotate_values("{}LL", "{}H")),
    "bracketed flags": ("flags", annotate_values("{} (low)", "{} [H]")),
    "arrows": ("flags", annotate_values("{}↓", "↑{}")),
    "flags with a unit": ("flags", annotate_values("{} g/L L", "{} g/L H", "{} g/L")),
    "flagged limits": ("flags", annotate_values("<{} L", ">{} H")),
}


@pytest.mark.parametrize("case", ANNOTATED_COLUMNS)
def test_limits_and_flags_are_read_as_numbers_and_counted(case, tmp_path):
    code, cells = ANNOTATED_COLUMNS[case]
    table = load_column(tmp_path, cells)
    assert_array_equal(table.frame["x"], LAB_VALUES)
    assert "has 6 cells" in get_messages(table, code)[0]


def test_a_currency_sign_is_a_unit(tmp_path):
    table = TABLE.assign(cost=[f"${value:,.2f}" for value in LAB_VALUES * 200])
    model = train_model(write_csv(table, tmp_path / "a.csv"))
    assert_array_equal(read_table(tmp_path / "a.csv", decimal=".")["cost"], LAB_VALUES * 200)
    expected = model.predict(table.assign(cost=LAB_VALUES * 200))["risk"]
    assert_array_equal(model.predict(table)["risk"], expected)


def test_measurements_that_are_mostly_invalid_are_not_free_text(tmp_path):
    cells = [value if value < 4 else f"({value})" for value in LAB_VALUES]
    assert get_messages(load_column(tmp_path, cells), "invalid_cells")


def test_a_mostly_censored_measurement_is_numeric(tmp_path):
    table = load_column(tmp_path, ["<5"] * 30 + list(range(6, 14)))
    assert table.frame["x"].tolist() == [5] * 30 + list(range(6, 14))


def test_a_limit_that_is_declared_missing_stays_missing(tmp_path):
    table = load_column(tmp_path, ["<0.5", "1.5", "2.5", "3.5", ">9"], missing_values=["<0.5"])
    assert_array_equal(table.frame["x"], [np.nan, 1.5, 2.5, 3.5, 9])


@pytest.mark.parametrize(
    "levels",
    [
        ["<50", "50-70", ">70"],
        ["<65", ">=65"],
        ["0", "1", "2", ">2"],
        ["2R", "4L", "4R", "10L"],
        ["3/4", "4/3", "3/3"],
        ["5 mg", "10 mg"],
        ["0042", "042", "0117", "117"],
        ["042.1", "42.1", "250.01", "008.45"],
    ],
)
def test_levels_that_resemble_numbers_stay_distinct_levels(levels, tmp_path):
    table = load_column(tmp_path, levels * 15)
    assert table.types["x"] == "category"
    assert table.frame["x"].tolist() == levels * 15


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_identifiers_with_18_digits_stay_distinct(suffix, tmp_path):
    identifiers = 202401150000000001 + np.arange(400)
    table = pd.DataFrame({"patient_id": identifiers, "age": identifiers % 50})
    path = tmp_path / f"a{suffix}"
    table.to_parquet(path) if suffix == ".parquet" else write_csv(table, path)
    assert read_table(path)["patient_id"].tolist() == list(map(str, identifiers))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{age}岁" if age > 11 else f"{age}月" for age in range(1, 60)],
        [f"{age} years" if age % 3 else f"{age} months" for age in range(1, 60)],
        [f"{weight} lb" if weight % 9 == 0 else weight for weight in range(50, 120)],
        [*range(500, 900, 10), "1.5 L", "2 L", "1.2 L"],
        [*range(30, 90), "2 h", "3 h"],
        [height / 100 if height % 5 == 0 else height for height in range(150, 200)],
        [f"{value}%" if value % 3 else value / (value % 2 * 99 + 1) for value in range(20, 80)],
    ],
)
def test_mixed_units_cause_a_stop_that_its_settings_resolve(cells, tmp_path):
    (stop,) = [item for item in load_column(tmp_path, cells).findings if item.level == "stop"]
    assert (stop.code, stop.column) == ("mixed_units", "x")
    settings = {key.removeprefix("table."): value for key, value in stop.settings.items()}
    assert not get_messages(load_column(tmp_path, cells, **settings), "mixed_units")


def test_skewed_measurements_are_not_mixed_units(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.lognormal(2, rng.uniform(0.2, 3, 300), (100, 300)).round(2)
    table = load_text(tmp_path, pd.DataFrame(values).add_prefix("lab_").to_csv(index=False))
    assert not table.findings


@pytest.mark.parametrize(("divisor", "unit"), [(1, "%"), (100, "")])
def test_percentages_with_and_without_a_sign_share_one_scale(divisor, unit, tmp_path):
    values = np.arange(30, 70)
    cells = [f"{value}%" if value % 4 == 0 else value / divisor for value in values]
    table = load_column(tmp_path, cells)
    assert_array_equal(table.frame["x"], values / divisor)
    assert table.units["x"] == unit


def test_one_check_lists_every_reading_problem_with_its_settings(tmp_path):
    table = TABLE.astype({"age": object, "weight": object})
    table.loc[3, "age"] = "clotted"
    table.loc[4, "weight"] = "inf"
    table["stay"] = [f"{count} days" if count % 4 else f"{count} weeks" for count in table.index]
    findings = check_frame(table, tmp_path).summary.findings
    assert {item.column: item.settings for item in findings if item.level == "stop"} == {
        "age": {"table.missing_values": ["clotted"]},
        "weight": {"table.missing_values": ["inf"]},
        "stay": {"table.drop": ["stay"]},
    }
    settings = {"table__missing_values": ["clotted", "inf"], "table__drop": "stay"}
    check_frame(table, tmp_path, **settings).summary.raise_if_stopped()


NUMERIC_ROWS = "".join(
    f"{40 + index},{120 + index},{70 + index},{index % 2}\n" for index in range(20)
)


@pytest.mark.parametrize(
    ("header", "names", "units"),
    [
        ("age,sbp,dbp,y\n,mmHg,,\n", ["age", "sbp", "dbp", "y"], {"sbp": "mmhg"}),
        ("age,a,b,y\n(years),10^9/L,,\n", ["age", "a", "b", "y"], {"age": "years", "a": "10^9/l"}),
        ("age,BP,,y\n,high,low,\n", ["age", "BP high", "BP low", "y"], {}),
        ("Our study\nage,BP,BP,y\n,high,low,\n", ["age", "BP high", "BP low", "y"], {}),
        ("Visit,Visit,Visit,Result\nage,sbp,dbp,y\n", ["age", "sbp", "dbp", "y"], {}),
        ("age,bp,bp,y\n", ["age", "bp (1)", "bp (2)", "y"], {}),
    ],
)
def test_header_rows_become_names_and_units(header, names, units, tmp_path):
    table = load_text(tmp_path, header + NUMERIC_ROWS)
    assert list(table.frame) == names
    assert table.frame["age"].tolist() == list(range(40, 60))
    assert {name: unit for name, unit in table.units.items() if unit} == units


def test_a_row_of_questions_above_text_columns_is_not_a_patient(tmp_path):
    rows = "male,yes\nfemale,no\nfemale,yes\n" * 8
    table = load_text(tmp_path, f"sex,relapse\nWhat is your sex?,Did it relapse?\n{rows}")
    assert list(table.frame) == ["sex", "relapse"]
    assert len(table.frame) == 24


@pytest.mark.parametrize("first_row", ["P0,<0.5,7.2 H,male", "P0,clotted,,", ",clotted,,male"])
def test_a_first_patient_without_plain_numbers_is_not_a_header(first_row, tmp_path):
    rows = "".join(f"P{index},{index}.5,{index}.25,male\n" for index in range(1, 20))
    assert len(load_text(tmp_path, f"id,crp,wbc,sex\n{first_row}\n{rows}").frame) == 20


def test_a_different_unit_in_the_header_is_refused(tmp_path):
    for name, unit in (("a.csv", "kg"), ("b.csv", "lb")):
        (tmp_path / name).write_text(f"age,weight,dbp,event\n,{unit},,\n{NUMERIC_ROWS}")
    model = train_model(tmp_path / "a.csv", table__keep=["age", "weight", "dbp"])
    assert len(predict_path(model, tmp_path / "a.csv")) == 20
    with pytest.raises(RiskflockError, match='"lb", but the model was trained on "kg"'):
        predict_path(model, tmp_path / "b.csv")


@pytest.fixture(scope="module")
def typed_and_clean(tmp_path_factory):
    """A table as it was typed, its path and model, and the risks that its clean copy gives."""
    directory = tmp_path_factory.mktemp("typed")
    pressures = [f"{high}/{low}" for high, low in zip(SYSTOLIC, DIASTOLIC, strict=True)]
    typed = TABLE.assign(lab=annotate_values("<{} L", "{} H"), bp=pressures)
    clean = TABLE.assign(lab=LAB_VALUES)
    clean[["bp (systolic)", "bp (diastolic)"]] = np.column_stack([SYSTOLIC, DIASTOLIC])
    typed.loc[0, "bp"] = None
    clean.loc[0, ["bp (systolic)", "bp (diastolic)"]] = np.nan
    clean_model = train_model(write_csv(clean, directory / "clean.csv"))
    path = write_csv(typed, directory / "typed.csv")
    return typed, path, train_model(path), clean_model.predict(clean)["risk"]


def test_typed_cells_score_as_clean_ones_through_every_interface(typed_and_clean):
    typed, path, model, expected = typed_and_clean
    assert_allclose(predict_path(model, path)["risk"], expected, atol=1e-6)
    assert_allclose(model.predict(typed)["risk"], expected)
    cohort = read_external_cohort(ExternalTable(path, ReadSettings()), model, None).cohort
    assert_allclose(model.compute_scores(cohort.X)[:, -1], expected)
    for repeat_count in (1, 80):  # the larger body uses the bulk decoders
        rows = pd.concat([typed] * repeat_count, ignore_index=True)
        requests = [(rows.to_csv(index=False), "text/csv")]
        for orient in ("records", "split"):
            content = {f"dataframe_{orient}": json.loads(rows.to_json(orient=orient))}
            requests.append((content, "application/json"))
        requests.append((rows.to_parquet(), "application/vnd.apache.parquet"))
        for content, content_type in requests:
            status, response = invoke_model(model, content, content_type)
            assert status == 200, response
            assert_allclose([row["risk"] for row in response["predictions"][:ROW_COUNT]], expected)


def test_one_number_in_a_column_of_pairs_is_refused(typed_and_clean, tmp_path):
    typed, _, model, _ = typed_and_clean
    with pytest.raises(RiskflockError, match=r'"120/\?" is not a number'):
        model.predict(typed.assign(bp=120))
    assert get_messages(load_column(tmp_path, [*typed["bp"], "120"]), "invalid_cells")


def test_litres_are_not_a_flag_for_a_model_of_millilitres(tmp_path):
    volumes = [f"{500 + index * 7 % 40} mL" for index in range(ROW_COUNT)]
    model = train_model(write_csv(TABLE.assign(volume=volumes), tmp_path / "a.csv"))
    with pytest.raises(RiskflockError, match='has the unit "l"'):
        model.predict(TABLE.assign(volume="1 L"))


def test_a_unit_that_ends_like_a_flag_is_scored(tmp_path):
    table = TABLE.assign(exposure=[f"{value} mg H" for value in LAB_VALUES])
    model = train_model(write_csv(table, tmp_path / "a.csv"))
    expected = model.predict(table.assign(exposure=LAB_VALUES))["risk"]
    assert_array_equal(model.predict(table)["risk"], expected)


def test_repeated_names_score_by_position(tmp_path):
    table = TABLE.rename(columns={"age": "x", "weight": "x"})
    path = write_csv(table, tmp_path / "a.csv")
    model = train_model(path)
    expected = model.predict(TABLE.rename(columns={"age": "x (1)", "weight": "x (2)"}))["risk"]
    assert_array_equal(model.predict(table)["risk"], expected)
    assert_allclose(predict_path(model, path)["risk"], expected, atol=1e-6)


def test_utf8_is_never_taken_for_another_encoding(tmp_path):
    table = load_text(tmp_path, "état,change\ndécédé,\N{MINUS SIGN}1.4\nvivant,2\n")
    assert table.frame.to_dict("list") == {"état": ["décédé", "vivant"], "change": [-1.4, 2]}
