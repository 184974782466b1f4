"""Every format and dialect of a table gives the same cohort, or an error that names the cause."""

import io
import re
import shutil
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlwt
from helpers import check_frame, invoke_cli, make_cohort, make_settings, write_csv
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from riskflock import read_table
from riskflock.io import chunks
from riskflock.io.limits import LIMITS
from riskflock.io.settings import ReadSettings
from riskflock.io.writing import format_csv
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.search_space import parse_search_space
from riskflock.study.check import check_table

TABLE = make_cohort(80)
CSV_TEXT = TABLE.to_csv(index=False)
CHINESE_TABLE = TABLE.rename(
    columns={"age": "age 年龄(岁)", "sex": "sex 性别", "weight": "weight 体重"}
)
GERMAN_TABLE = TABLE.rename(
    columns={"age": "age (Jahre)", "weight": "weight Größe", "glucose": "glucose µmol"}
)
ARFF_TEXT = (
    "% a comment\n@RELATION cohort\n@attribute age real\n@attribute 'glucose' numeric\n"
    "@attribute weight integer[0,9999]\n@attribute sex {female,male}\n@attribute smoker string\n"
    "@attribute event {0,1}\n@data\n% another\n"
) + TABLE.to_csv(index=False, header=False, na_rep="?").replace("never", "'never'")


def make_text_writer(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


def make_csv_writer(table, encoding="utf-8", **csv_options):
    return make_text_writer(table.to_csv(index=False, **csv_options), encoding)


def transform_csv_lines(transform_line):
    return "".join(transform_line(line) + "\n" for line in CSV_TEXT.splitlines())


def format_weights(format_weight):
    return TABLE.assign(weight=TABLE["weight"].map(format_weight))


def format_european_number(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def write_xls(path):
    """Write `TABLE` under a title, with an error cell for each missing value."""
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for row_index, cells in enumerate([["Cohort"], list(TABLE), *TABLE.to_numpy().tolist()]):
        for column_index, cell in enumerate(cells):
            if pd.isna(cell):
                sheet.row(row_index).set_cell_error(column_index, "#DIV/0!")
            else:
                sheet.write(row_index, column_index, cell)
    workbook.save(path)


def write_labelled_file(write_file, path):
    label_by_code = {1: "current", 2: "former", 3: "never"}
    code_by_label = {label: code for code, label in label_by_code.items()}
    coded_table = TABLE.assign(smoker=TABLE["smoker"].map(code_by_label))
    write_file(coded_table, path, variable_value_labels={"smoker": label_by_code})


FILE_WRITERS = {
    "tabs.tsv": make_csv_writer(TABLE, sep="\t"),
    "pipes.txt": make_csv_writer(TABLE, sep="|"),
    "spaces.dat": make_csv_writer(TABLE, sep=" ", na_rep="NA"),
    "decimal-comma.csv": make_csv_writer(TABLE, sep=";", decimal=","),
    "quoted-decimal-comma.csv": make_csv_writer(TABLE, decimal=","),
    "thousands.csv": make_csv_writer(format_weights("{:,}".format)),
    "thousands-points.csv": make_csv_writer(format_weights(format_european_number), sep=";", decimal=","),
    "thousands-spaces.csv": make_csv_writer(format_weights(lambda value: f"{value:,}".replace(",", "\u202f"))),
    "bom.csv": make_csv_writer(TABLE, "utf-8-sig"),
    "utf-16.txt": make_csv_writer(CHINESE_TABLE, "utf-16", sep="\t"),
    "accents.csv": make_csv_writer(GERMAN_TABLE),
    "crlf.csv": make_text_writer(CSV_TEXT.replace("\n", "\r\n")),
    "cr.csv": make_text_writer(CSV_TEXT.replace("\n", "\r")),
    "titles.csv": make_text_writer("Our cohort, 2026\n\nExported by,the laboratory\n" + CSV_TEXT),
    "sep-line.csv": make_text_writer("sep=;\n" + TABLE.to_csv(index=False, sep=";")),
    "blank-rows.csv": make_text_writer(CSV_TEXT.replace("\n", "\n\n  \n,,,,,\n", 5) + ",,,,,\n"),
    "blank-columns.csv": make_text_writer(transform_csv_lines(lambda line: f",{line.replace(',', ',,', 1)},")),
    "padding.csv": make_text_writer(transform_csv_lines(lambda line: f" {line.replace(',', ' , ')} ")),
    "case.csv": make_text_writer(CSV_TEXT.upper().replace("NEVER", "Never", 3)),
    "missing.csv": make_text_writer(TABLE.to_csv(index=False, na_rep="NA").replace("NA", "n/a", 2).replace("NA", "?", 2)),
    "row-numbers.csv": make_text_writer(TABLE.to_csv()),
    "r-row-names.txt": make_text_writer(TABLE.to_csv(sep="\t", index_label=False)),
    "column-order.csv": make_csv_writer(TABLE.iloc[:, ::-1]),
    "yes-no.csv": make_csv_writer(TABLE.replace({"event": {0: "No", 1: "YES"}})),
    "totals.csv": make_text_writer(CSV_TEXT + "Total,1,2,,,40\n"),
    "misnamed-text.xls": make_csv_writer(TABLE, sep="\t"),
    "offset.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "old.xls": write_xls,
    "spss.sav": partial(write_labelled_file, pyreadstat.write_sav),
    "stata.dta": partial(write_labelled_file, pyreadstat.write_dta),
    "old-stata.dta": lambda path: TABLE.to_stata(path, write_index=False),
    "weka.arff": make_text_writer(ARFF_TEXT),
    "arrow.parquet": TABLE.astype({"age": "float32", "sex": "category", "event": bool}).to_parquet,
}  # fmt: skip


def predict_first_fold(check_result):
    search_space = parse_search_space("bp", {"networks": 1, "alpha": 0.01, "epochs": 10})
    fold = check_result.folds[0]
    return fit_fold(search_space, check_result.cohort, fold, TuningSettings(trials=0), 0).predicted


def read_text_table(directory, content, **settings):
    (directory / "a.csv").write_text(content, "utf-8")
    return read_table(directory / "a.csv", **settings)


@pytest.mark.parametrize("file_name", FILE_WRITERS)
def test_every_format_gives_the_predictions_of_plain_csv(file_name, tmp_path):
    FILE_WRITERS[file_name](tmp_path / file_name)
    actual = check_table(make_settings(tmp_path / file_name))
    expected = check_frame(TABLE, tmp_path)
    assert_array_equal(actual.cohort.X, expected.cohort.X)
    assert_array_equal(actual.cohort.rows, np.arange(80))
    assert_array_equal(predict_first_fold(actual), predict_first_fold(expected))


@pytest.mark.parametrize(("encoding", "table"), [("gbk", CHINESE_TABLE), ("cp1252", GERMAN_TABLE)])
def test_an_encoding_other_than_unicode_must_be_declared(encoding, table, tmp_path):
    make_csv_writer(table, encoding)(tmp_path / "a.csv")
    with pytest.raises(ValueError, match="give its --encoding"):
        read_table(tmp_path / "a.csv")
    assert list(read_table(tmp_path / "a.csv", encoding=encoding)) == list(table)


def test_chunks_are_decoded_as_the_whole_file_is(tmp_path, monkeypatch):
    notes = ["well"] * 70 + ["复查正常"] * 10
    path = tmp_path / "a.csv"
    make_csv_writer(TABLE.assign(note=notes), "gbk")(path)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    with pytest.raises(ValueError, match="give its --encoding"):
        list(chunks.iter_chunks(path, ReadSettings()))
    raw_tables = list(chunks.iter_chunks(path, ReadSettings(encoding="gbk")))
    assert len(raw_tables) > 2
    assert [cell for table in raw_tables for cell in table.columns[-1].to_pylist()] == notes


@pytest.mark.filterwarnings("ignore:.*error cell")
@pytest.mark.parametrize("seed", range(40))
def test_generated_tables_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(20, 120))
    levels = ["None", "Grade II", "a, b", 'say "ah"', "x;y", "阳性", "+", "-", "é"]
    generators = [
        lambda: rng.integers(-500, 500, row_count),
        lambda: rng.normal(0, 10.0 ** rng.integers(-8, 9), row_count),
        lambda: np.where(
            rng.random(row_count) < 0.2, np.nan, rng.normal(50, 9, row_count).round(2)
        ),
        lambda: pd.Categorical(np.resize(levels, row_count)),
    ]
    generator_indices = [0, 1, *rng.integers(4, size=rng.integers(1, 6))]
    table = pd.DataFrame(
        {
            f"列 {column_index} (mg/dL, %)": generators[generator_index]()
            for column_index, generator_index in enumerate(generator_indices)
        }
    )
    path = tmp_path / "table"
    if seed % 5 == 0:
        table.to_parquet(path)
    elif seed % 5 == 1:
        path = path.with_suffix(".xlsx")
        table.to_excel(path, index=False)
    else:
        table.to_csv(
            path,
            index=False,
            sep=str(rng.choice(list(",;\t|"))),
            decimal=str(rng.choice(list(".,"))),
            na_rep=str(rng.choice(["", "NA", "?", "NULL", "#N/A"])),
            lineterminator=str(rng.choice(["\n", "\r\n"])),
            encoding=str(rng.choice(["utf-8", "utf-8-sig", "utf-16"])),
        )
    assert_frame_equal(read_table(path), table, check_categorical=False, rtol=1e-14, atol=0)


@pytest.mark.parametrize("cell", ["0.5-1", "1.99.", "12 mg", "1,5", "10⁹", "(3)"])
def test_an_invalid_cell_is_reported_with_its_line_and_resolved_by_a_setting(cell, tmp_path):
    content = f'Title\nlab,note,n\n1.5,"two\nlines",1\n\n2.25,b,2\n"{cell}",b,3\n4.5,b,4\n'
    with pytest.raises(ValueError, match=rf'"lab".*"{re.escape(cell)}", line 7.*--missing'):
        read_text_table(tmp_path, content)
    table = read_text_table(tmp_path, content, missing_values=cell)
    assert_array_equal(table["lab"], [1.5, 2.25, np.nan, 4.5])
    assert any(cell in finding for finding in table.attrs["findings"])
    assert list(read_text_table(tmp_path, content, drop="lab")) == ["note", "n"]


@pytest.mark.parametrize(
    ("content", "message", "settings", "expected"),
    [
        ("a;b\n1.234;1\n2.500;0\n", "--decimal", {"decimal": ","}, [1234, 2500]),
        ('a,b\n"1,234",1\n"2,500",0\n', "--decimal", {"decimal": "."}, [1234, 2500]),
    ],
)
def test_the_error_for_an_ambiguous_file_names_the_option_that_resolves_it(
    content, message, settings, expected, tmp_path
):
    with pytest.raises(ValueError, match=message):
        read_text_table(tmp_path, content)
    assert read_text_table(tmp_path, content, **settings)["a"].tolist() == expected


@pytest.mark.filterwarnings("ignore:.*thousands separator")
def test_other_columns_determine_an_ambiguous_decimal_mark(tmp_path):
    assert read_text_table(tmp_path, "a;b\n1.234;0,5\n2.500;1,25\n")["a"].tolist() == [1234, 2500]
    assert read_text_table(tmp_path, "a;b\n1.234;0.5\n2.500;1.25\n")["a"].tolist() == [1.234, 2.5]


def test_distinct_levels_are_neither_missing_values_nor_merged(tmp_path):
    rows = ["None,+,AA", "Mild,-,Aa", "mild ,-,aa", "NA,++,AA", "Mild,+,Aa"]
    table = read_text_table(tmp_path, "\n".join(["pain,protein,gene", *rows]))
    pain_levels = table["pain"].astype(object).fillna("missing").tolist()
    assert pain_levels == ["None", "Mild", "Mild", "missing", "Mild"]
    assert table["protein"].tolist() == ["+", "-", "-", "++", "+"]
    assert table["gene"].nunique() == 3


def test_the_first_row_of_a_headerless_file_is_data(tmp_path):
    table = read_text_table(tmp_path, TABLE.to_csv(index=False, header=False))
    assert list(table) == [f"column_{number}" for number in range(1, 7)]
    assert_array_equal(table["column_1"], TABLE["age"])


def test_excel_error_cells_are_counted_and_sheets_are_selected(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as writer:
        table_with_errors = TABLE.astype({"glucose": object}).fillna("#NAME?")
        table_with_errors.to_excel(writer, sheet_name="2025", index=False)
        TABLE[:9].to_excel(writer, sheet_name="Pilot", index=False)
    with pytest.raises(ValueError, match=r'"2025", "Pilot". Give --sheet'):
        read_table(path)
    error_count = TABLE["glucose"].isna().sum()
    with pytest.warns(UserWarning, match=f"{error_count} spreadsheet error cells"):
        assert_array_equal(read_table(path, sheet=2025)["glucose"], TABLE["glucose"])
    assert len(read_table(path, sheet="pilot", drop="glucose")) == 9
    assert len(read_table(path, sheet=2)) == 9


def write_xlsx_with_formula(path, value_element=b"<v />", type_attribute=b""):
    """Write a formula as the second row's age. openpyxl, unlike Excel, saves no value for it."""
    table = TABLE.astype({"age": object})
    table.loc[1, "age"] = "=40+2"
    workbook = io.BytesIO()
    table.to_excel(workbook, index=False)
    cell_element = b'<c r="A3"%s><f>40+2</f>%s</c>' % (type_attribute, value_element)
    with zipfile.ZipFile(workbook) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb'<c r="A3".*?</c>', cell_element, source.read(name)))


@pytest.mark.parametrize(
    ("value_element", "type_attribute", "expected"),
    [(b"<v>42</v>", b"", 42), (b"<v></v>", b' t="str"', np.nan)],
)
def test_a_formula_is_read_as_its_saved_value(value_element, type_attribute, expected, tmp_path):
    path = tmp_path / "a.xlsx"
    write_xlsx_with_formula(path, value_element, type_attribute)
    assert_array_equal(read_table(path)["age"][:2], [TABLE["age"][0], expected])


def write_truncated_file(file_name, path):
    FILE_WRITERS[file_name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def write_zip_archive(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CSV_TEXT)


INVALID_FILE_CASES = {
    "empty": (make_text_writer(""), "the file is empty"),
    "blank": (make_text_writer(" \n\n"), "the file is empty"),
    "header only": (make_text_writer("a,b,event\n"), "no rows of data"),
    "truncated csv": (make_text_writer(CSV_TEXT[:-12]), "line 81 has 4 cells"),
    "unclosed quote": (make_text_writer(CSV_TEXT.replace("never", '"never', 1)), "unclosed quote"),
    "unclosed quote in the last column": (make_text_writer('a,event,c\n1,0,"x\n2,1,y\n3,0,z\n'), "line 2 has an unclosed"),
    "formula without a value": (write_xlsx_with_formula, "cell A3 is a formula with no saved value"),
    "truncated xlsx": (partial(write_truncated_file, "offset.xlsx"), "truncated"),
    "truncated xls": (partial(write_truncated_file, "old.xls"), "truncated"),
    "truncated sav": (partial(write_truncated_file, "spss.sav"), "truncated"),
    "truncated dta": (partial(write_truncated_file, "stata.dta"), "truncated"),
    "truncated parquet": (partial(write_truncated_file, "arrow.parquet"), "truncated"),
    "binary": (lambda path: path.write_bytes(np.random.default_rng(0).bytes(5000)), "not a table"),
    "pdf": (make_text_writer("%PDF-1.7\n1 0 obj\n"), "not a table"),
    "html": (make_text_writer(TABLE.to_html()), "HTML"),
    "json": (make_text_writer(TABLE.to_json(orient="records")), "JSON"),
    "zip": (write_zip_archive, "zip archive"),
    "absent": (lambda path: None, "no such file"),
    "no outcome": (make_text_writer(CSV_TEXT.replace("event", "events")), 'Did you mean "events"'),
    "one class": (make_csv_writer(TABLE.assign(event=1)), "nothing to predict"),
    "empty outcome": (make_csv_writer(TABLE.assign(event=None)), "every row is excluded"),
    "infinite": (make_text_writer(CSV_TEXT + "-inf,1,1,male,never,1\n"), '"age" has 1 infinite value (first: line 82)'),
    "repeated outcome": (make_text_writer(CSV_TEXT.replace("weight", "event")), 'more than one column is called "event"'),
}  # fmt: skip


@pytest.mark.parametrize("case", INVALID_FILE_CASES)
def test_an_invalid_file_gives_an_error_and_preserves_results(case, working_directory):
    write_file, message = INVALID_FILE_CASES[case]
    write_file(working_directory / "a.xlsx")
    output_directory = working_directory / "out"
    output_directory.mkdir()
    (output_directory / "metrics.json").write_text("earlier")
    output = invoke_cli("run", "a.xlsx", "--outcome", "event", "--out", "out", fails=True)
    assert "Error: a.xlsx: " in output
    assert message in output
    assert "Traceback" not in output
    assert [path.read_text() for path in output_directory.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("unit", "file_name"),
    [
        *((unit, "tabs.tsv") for unit in ("bytes", "rows", "columns", "cells", "levels")),
        *(("rows", name) for name in ("offset.xlsx", "spss.sav", "arrow.parquet")),
        *(("uncompressed bytes", name) for name in ("offset.xlsx", "arrow.parquet")),
    ],
)
def test_input_that_exceeds_a_limit_is_refused(unit, file_name, tmp_path, monkeypatch):
    FILE_WRITERS[file_name](tmp_path / file_name)
    monkeypatch.setitem(LIMITS, unit, 2)
    with pytest.raises(ValueError, match=f"{unit}, which exceeds the limit of 2"):
        check_table(make_settings(tmp_path / file_name))


def test_formulas_are_escaped_in_csv_output():
    formulas = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3"]
    other_cells = ["+", "--", "-1", "well"]
    content = format_csv(pd.DataFrame({"=name": formulas + other_cells, "n": -1}))
    actual = pd.read_csv(io.BytesIO(content), dtype=str)
    assert actual["'=name"].tolist() == [f"'{formula}" for formula in formulas] + other_cells
    assert set(actual["n"]) == {"-1"}


def test_the_dataset_command_writes_pima_and_does_not_overwrite_other_data(working_directory):
    invoke_cli("dataset", "pima", "--out", "pima.csv")
    table = read_table("pima.csv")
    assert table.shape == (768, 9)
    assert table["diabetes"].sum() == 268
    assert (table["insulin"] == 0).sum() == 374
    shutil.copy(write_csv(TABLE, working_directory / "a.csv"), "pima.csv")
    assert "other data" in invoke_cli("dataset", "pima", "--out", "pima.csv", fails=True)


def test_two_unclosed_quotes_do_not_merge_the_rows_between_them(tmp_path):
    notes = ["ok"] * 40
    notes[3] = '"big mass'
    notes[30] = 'mass 5"'
    content = "a,b,note\n" + "".join(f"{index},1,{note}\n" for index, note in enumerate(notes))
    with pytest.raises(ValueError, match="line 5 has an unclosed quote"):
        read_text_table(tmp_path, content)


def test_a_mistyped_decimal_mark_is_not_a_thousands_separator(tmp_path):
    with pytest.raises(ValueError, match='"1,125", line 3'):
        read_text_table(tmp_path, 'a,b\n1.25,0\n"1,125",1\n0.9,0\n')
    with pytest.warns(UserWarning, match="is read as a thousands separator"):
        assert read_text_table(tmp_path, 'a,b\n125.5,0\n"1,125",1\n90,0\n')["a"][1] == 1125


def test_measurements_with_units_and_partial_dates_are_not_categories(tmp_path):
    values = np.arange(90) % 30 + 50
    for unit in ("%", " kg", " kg/m2"):
        content = "a,b\n" + "".join(f"{value}{unit},1\n" for value in values) + "NA,1\n"
        assert_array_equal(read_text_table(tmp_path, content)["a"], [*values, np.nan])
    for cells in (["03/2020", "11/2021"], ["8:30", "14:05"], [20200315, 20211130]):
        result = check_frame(TABLE.assign(when=np.resize(cells, 80)), tmp_path)
        assert result.summary.columns[-1].role == "date"


def test_trailing_summary_rows_are_excluded(tmp_path):
    summary_rows = "Mean,9.1,3200,,,0.48\nSD,1,4,,,0.5\nTotal (n=80),,,,,38\n"
    assert len(read_text_table(tmp_path, CSV_TEXT + summary_rows)) == 80
