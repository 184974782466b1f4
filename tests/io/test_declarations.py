"""What a workbook, a statistical package's file, Parquet or ARFF declares is honoured."""

import gzip
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
import xlwt
from helpers import make_cohort, make_settings, predict_path, train_model, write_csv
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from riskflock import RiskflockError, read_table
from riskflock.cohort.external import ExternalTable, read_external_cohort
from riskflock.io.frames import convert_to_parquet
from riskflock.io.settings import ReadSettings
from riskflock.study.check import check_table

TABLE = make_cohort(60)
GRADES = ["none", "mild", "NA", "severe"]


def write_workbook(path, rows, edit_sheet=None):
    """Write `rows` with XlsxWriter, and call `edit_sheet` with the workbook and the sheet."""
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, cells in enumerate(rows):
            sheet.write_row(row_index, 0, [None if pd.isna(cell) else cell for cell in cells])
        if edit_sheet:
            edit_sheet(workbook, sheet)
    return path


def list_rows(table):
    return [list(table), *table.to_numpy().tolist()]


def test_merged_cells_fill_their_rows_and_name_their_columns(tmp_path):
    def merge_cells(_, sheet):
        sheet.merge_range("A1:E1", "Our cohort")
        sheet.merge_range("A2:A3", "ward")
        sheet.merge_range("B2:E2", "Lab")
        sheet.merge_range("A4:A6", "north")
        sheet.merge_range("A7:A9", "south")

    rows = [[], [], [None, *"abcd"], *([None, index, 2, 3, 4] for index in range(6))]
    table = read_table(write_workbook(tmp_path / "a.xlsx", rows, merge_cells))
    assert list(table) == ["ward", "Lab a", "Lab b", "Lab c", "Lab d"]
    assert table["ward"].tolist() == ["north"] * 3 + ["south"] * 3
    assert "4 cells took the value of the merged cell above." in table.attrs["findings"]


def test_an_xls_workbook_has_merged_cells_and_hidden_rows_too(tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    sheet.write(0, 0, "ward")
    sheet.write_merge(1, 3, 0, 0, "north")
    for row_index, cell in enumerate(["age", 50, 60, 70]):
        sheet.write(row_index, 1, cell)
    sheet.row(1).hidden = True
    workbook.save(tmp_path / "a.xls")
    table = read_table(tmp_path / "a.xls", hidden_rows="exclude")
    assert table.to_dict("list") == {"ward": ["north", "north"], "age": [60, 70]}


def test_hidden_rows_require_a_choice(tmp_path):
    def hide_rows(_, sheet):
        for row_index in (2, 3, 9):
            sheet.set_row(row_index, options={"hidden": True})

    path = write_workbook(tmp_path / "a.xlsx", list_rows(TABLE), hide_rows)
    with pytest.raises(RiskflockError, match=r"3 hidden rows \(first: line 3\).*--hidden-rows"):
        read_table(path)
    visible_ages = TABLE["age"].drop([1, 2, 8])
    assert_array_equal(read_table(path, hidden_rows="exclude")["age"], visible_ages)
    model = train_model(path, table__hidden_rows="include")
    assert len(predict_path(model, path)) == 60
    assert len(predict_path(model, path, hidden_rows="exclude")) == 57
    with pytest.raises(RiskflockError, match="hidden rows"):
        read_external_cohort(ExternalTable(path, ReadSettings()), model, None)


def test_uncalculated_formulas_are_refused_only_where_they_are_used(tmp_path):
    formulas = [f"={weight}*1" for weight in TABLE["weight"]]
    path = write_workbook(tmp_path / "a.xlsx", list_rows(TABLE.assign(weight=formulas)))
    with pytest.raises(RiskflockError, match="cell C2 is a formula with no saved value"):
        read_table(path)
    with pytest.raises(RiskflockError, match="cell C2 is a formula with no saved value"):
        predict_path(train_model(write_csv(TABLE, tmp_path / "a.csv")), path)
    assert len(predict_path(train_model(path, table__drop="weight"), path)) == 60


def test_formulas_with_stored_results_and_in_a_summary_row_are_accepted(tmp_path):
    def write_formulas(_, sheet):
        for row_index, result in enumerate([0, 5], 1):
            sheet.write_formula(row_index, 2, "=B2", value=result)

    rows = [["id", "a", "b"], ["P1", 1], ["P2", 2], ["Total", "=SUM(B2:B3)"]]
    table = read_table(write_workbook(tmp_path / "a.xlsx", rows, write_formulas))
    assert table[["a", "b"]].to_dict("list") == {"a": [1, 2], "b": [0, 5]}


def test_number_formats_and_escapes_are_honoured_in_both_dialects_of_xlsx(tmp_path):
    def write_formatted_cells(workbook, sheet):
        columns = {"0%": [0.55, 0.3], "[h]:mm": [1.25, 0.5], "dd/mm/yyyy": [45_000, 45_001]}
        for column_index, (number_format, values) in enumerate(columns.items()):
            cell_format = workbook.add_format({"num_format": number_format})
            sheet.write_column(1, column_index, values, cell_format)
        sheet.write(3, 0, 62)

    path = write_workbook(tmp_path / "a.xlsx", [["LV\r\nEF", "stay", "day"]], write_formatted_cells)
    expected = {"LV EF": [55, 30], "stay": [30, 12], "day": ["2023-03-15", "2023-03-16"]}
    assert read_table(path)[:2].to_dict("list") == expected
    assert read_table(path)["LV EF"][2] == 62

    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            for part in (b"spreadsheetml", b"officeDocument"):
                transitional_prefix = b"schemas.openxmlformats.org/%s/2006" % part
                content = content.replace(transitional_prefix, b"purl.oclc.org/ooxml/" + part)
            target.writestr(name, content)
    assert_frame_equal(read_table(tmp_path / "b.xlsx"), read_table(path))


def test_durations_in_a_frame_score_as_hours(tmp_path):
    hours = np.arange(60) * 7 % 50 + 0.5
    table = TABLE.assign(stay=[timedelta(hours=value) for value in hours])
    table.to_parquet(tmp_path / "a.parquet")
    model = train_model(tmp_path / "a.parquet")
    expected = model.predict(TABLE.assign(stay=hours))["risk"]
    assert_array_equal(model.predict(table)["risk"], expected)
    assert_allclose(predict_path(model, tmp_path / "a.parquet")["risk"], expected, atol=1e-6)


def get_levels(path):
    predictors = check_table(make_settings(path)).cohort.schema.predictors
    return {predictor.name: predictor.levels for predictor in predictors}


def test_spss_measurement_levels_and_level_order_are_honoured(tmp_path):
    table = TABLE.assign(region=np.resize([10, 2, 5], 60), grade=np.resize([4, 2, 1, 3], 60))
    pyreadstat.write_sav(
        table,
        tmp_path / "a.sav",
        variable_value_labels={"grade": dict(enumerate(GRADES, 1))},
        variable_measure={"region": "nominal", "glucose": "nominal"},
    )
    levels = get_levels(tmp_path / "a.sav")
    assert levels["region"] == ["2", "5", "10"]
    assert levels["grade"] == GRADES
    assert levels["glucose"] == []
    model = train_model(tmp_path / "a.sav")
    expected = model.predict(table)["risk"]
    assert_allclose(predict_path(model, tmp_path / "a.sav")["risk"], expected, atol=1e-6)


def test_a_nominal_outcome_without_labels_validates_as_its_numbers_do(tmp_path):
    paths = [write_csv(TABLE, tmp_path / "a.csv"), tmp_path / "a.sav"]
    pyreadstat.write_sav(TABLE, paths[1], variable_measure={"event": "nominal"})
    for training_path, external_path in (paths, paths[::-1]):
        source = ExternalTable(external_path, ReadSettings())
        cohort = read_external_cohort(source, train_model(training_path), None).cohort
        assert_array_equal(cohort.y.ravel(), TABLE["event"])


@pytest.mark.parametrize("convert", [pd.DataFrame.to_parquet, convert_to_parquet])
def test_parquet_categoricals_keep_their_type_and_order(convert, tmp_path):
    table = TABLE.assign(
        grade=pd.Categorical(np.resize(GRADES[::-1], 60), GRADES, ordered=True),
        region=pd.Categorical(np.resize([3, 1, 2], 60)),
    )
    (tmp_path / "a.parquet").write_bytes(convert(table))
    levels = get_levels(tmp_path / "a.parquet")
    assert (levels["grade"], levels["region"]) == (GRADES, ["1", "2", "3"])


SPSS_SECONDS = (date(2020, 4, 1) - date(1582, 10, 14)).days * 86_400
STATA_DAYS = (date(2020, 4, 1) - date(1960, 1, 1)).days


@pytest.mark.parametrize(
    ("suffix", "display_format", "value"),
    [
        *((".sav", name, SPSS_SECONDS) for name in ("DATE11", "MOYR8", "QYR8", "DATETIME20")),
        (".dta", "%tdDD/NN/CCYY", STATA_DAYS),
        (".dta", "%tcDDmonCCYY_HH:MM", STATA_DAYS * 86_400_000),
        (".dta", "%tm", 60 * 12 + 3),
        (".dta", "%tq", 60 * 4 + 1),
        (".dta", "%tw", 60 * 52 + 13),
        (".xpt", "MONYY7.", STATA_DAYS),
        (".xpt", "DATETIME20.", STATA_DAYS * 86_400),
    ],
)
def test_every_date_format_gives_dates(suffix, display_format, value, tmp_path):
    writers = {".sav": "write_sav", ".dta": "write_dta", ".xpt": "write_xport"}
    table = pd.DataFrame({"day": [float(value), np.nan], "age": [50.0, 60.0]})
    path = tmp_path / f"a{suffix}"
    getattr(pyreadstat, writers[suffix])(table, path, variable_format={"day": display_format})
    assert read_table(path)["day"].fillna("").tolist() == ["2020-04-01", ""]


def test_single_precision_values_equal_their_cuts_and_codes(tmp_path):
    table = TABLE.assign(hba1c=np.resize([5.6, 5.7, 99.9], 60)).astype({"hba1c": "float32"})
    table.to_stata(tmp_path / "a.dta", write_index=False)
    overrides = {"table__bins": {"hba1c": [5.7]}, "table__missing_codes": {"hba1c": [99.9]}}
    cohort = check_table(make_settings(tmp_path / "a.dta", **overrides)).cohort
    column_index = cohort.schema.inputs.predictor_names.index("hba1c")
    assert_array_equal(cohort.X[:3, column_index], [0, 1, np.nan])


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_labels_are_decoded_in_the_declared_encoding(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    table = pd.DataFrame({"sex": [1, 1]})
    labels = {"sex": {1: "QQQQ"}}
    if suffix == ".sav":
        pyreadstat.write_sav(table, path, variable_value_labels=labels)
    else:
        table.to_stata(path, write_index=False, version=117, value_labels=labels)
    path.write_bytes(path.read_bytes().replace(b"QQQQ", "男性".encode("gbk")))
    assert read_table(path, encoding="gbk")["sex"].tolist() == ["男性", "男性"]


def test_a_sas_transport_file_is_read(tmp_path):
    pyreadstat.write_xport(TABLE, tmp_path / "a.xpt")
    expected = read_table(write_csv(TABLE, tmp_path / "a.csv"))
    assert_frame_equal(read_table(tmp_path / "a.xpt"), expected)


@pytest.mark.parametrize("name", ["a.rds", "a.RData", "a"])
def test_the_format_of_r_is_named_with_what_to_export(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(b"X\n\0\0\0\3"))
    with pytest.raises(RiskflockError, match=r"R's.*as CSV or Parquet"):
        read_table(tmp_path / name)


def test_arff_escapes_and_both_quotes_are_decoded(tmp_path):
    (tmp_path / "a.arff").write_text(
        r"""@relation a
@attribute 'patient\'s age' numeric
@attribute diagnosis {'Crohn\'s, ileal', "5\" mass", NA}
@data
50, 'Crohn\'s, ileal'
60,"5\" mass"
70,NA
?,?
"""
    )
    expected = {"patient's age": [50, 60, 70], "diagnosis": ["Crohn's, ileal", '5" mass', "NA"]}
    assert read_table(tmp_path / "a.arff")[:3].to_dict("list") == expected


def test_a_number_format_of_zeros_declares_codes(tmp_path):
    codes = [117, 4280, 42] * 10

    def write_codes(workbook, sheet):
        sheet.write_column(1, 1, codes, workbook.add_format({"num_format": "0000"}))

    path = tmp_path / "codes.xlsx"
    write_workbook(path, [["age", "icd"], *([age] for age in range(40, 70))], write_codes)

    assert read_table(path)["icd"].tolist() == ["0117", "4280", "0042"] * 10


def test_a_sas7bdat_file_is_read(tmp_path):
    """No Python library writes this format, so the made-up rows were converted by `readstat`."""
    path = tmp_path / "cohort.sas7bdat"
    path.write_bytes(gzip.decompress(Path(__file__).with_name("cohort.sas7bdat.gz").read_bytes()))

    table = read_table(path)

    assert_array_equal(table["age"], [61, np.nan, 47.5])
    assert table["status"].tolist() == ["décédé", "alive", "alive"]
