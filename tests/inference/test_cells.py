"""A cell means at scoring time what it meant in training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlwt
from helpers import invoke_model, make_cohort, predict_path, train_model, write_csv
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import load_workbook

from riskflock import RiskflockError, read_table
from riskflock.cohort.external import ExternalTable, read_external_cohort
from riskflock.cohort.settings import TableSettings
from riskflock.inference.levels import build_placeholders
from riskflock.inference.model import Model
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.prediction import predict_file


def train_on_table(table, directory, **overrides):
    return train_model(write_csv(table, directory / "training.csv"), **overrides)


def predict_table(model, table, directory):
    return predict_path(model, write_csv(table, directory / "later.csv"))


def remove_units(model, **training):
    """Return `model` as it is converted from format 1, with further `training` entries."""
    predictors = [replace(predictor, unit=None) for predictor in model.schema.predictors]
    inputs = replace(model.schema, predictors=predictors, auxiliary_columns=[])
    document = model.document
    return Model(replace(document, inputs=inputs, training=document.training | training))


def read_validation_cohort(model, path, **study_settings):
    outcome = model.document.outcome["columns"]
    study = TableSettings(path=str(path), outcome=outcome, **study_settings)
    return read_external_cohort(ExternalTable(path, ReadSettings()), model, study).cohort


@pytest.fixture
def percent_paths(tmp_path):
    """One table with a percentage as text, as a formatted workbook cell, and as bare numbers."""
    table = make_cohort()
    percentages = (table.pop("age") + 0.25).round(2)
    write_csv(table.assign(lvef=percentages.map("{}%".format)), tmp_path / "text.csv")
    write_csv(table.assign(lvef=percentages), tmp_path / "percentages.csv")
    table["lvef"] = (percentages / 100).round(4)
    write_csv(table, tmp_path / "fractions.csv")
    table.to_excel(tmp_path / "cells.xlsx", index=False)
    book = load_workbook(tmp_path / "cells.xlsx")
    for row in book.active.iter_rows(min_row=2):
        row[-1].number_format = "0%"
    book.save(tmp_path / "cells.xlsx")
    return {path.stem: path for path in tmp_path.iterdir()}


@pytest.mark.parametrize("training_name", ["text", "cells", "percentages", "fractions"])
def test_a_percentage_scores_alike_as_text_and_in_a_workbook(training_name, percent_paths):
    model = train_model(percent_paths[training_name])
    expected = predict_path(model, percent_paths[training_name])["risk"]
    assert expected.std() > 0.2
    for name in ("text", "cells"):
        assert_array_equal(predict_path(model, percent_paths[name])["risk"], expected)


def test_a_fraction_is_refused_by_a_model_of_percentages(percent_paths):
    model = train_model(percent_paths["cells"])
    with pytest.raises(RiskflockError, match=r'"lvef", record 1: .* looks like a fraction'):
        model.predict(pd.read_excel(percent_paths["cells"]))
    assert model.predict(make_cohort()[:1].assign(lvef="0.5%"))["outside_training"][0] == "lvef"


@pytest.mark.parametrize("has_units", [True, False])
@pytest.mark.parametrize("is_binned", [False, True])
@pytest.mark.parametrize(("training_name", "scale"), [("fractions", 0.01), ("text", 1)])
def test_an_external_outcome_has_the_training_scale(
    training_name, scale, is_binned, has_units, percent_paths
):
    bins = {"lvef": [60 * scale]} if is_binned else {}
    model = train_model(percent_paths[training_name], "lvef", table__bins=bins)
    if not has_units:
        model = remove_units(model, predictions=[{"low": 45 * scale, "high": 65 * scale}])
    percentages = pd.read_csv(percent_paths["percentages"])["lvef"]
    expected = percentages >= 60 if is_binned else percentages * scale
    for name in ("text", "cells", training_name):
        assert_allclose(read_validation_cohort(model, percent_paths[name], bins=bins).y, expected)


@pytest.mark.parametrize("has_units", [True, False])
@pytest.mark.parametrize("is_filter_only", [False, True])
def test_a_filter_column_has_the_training_scale(is_filter_only, has_units, percent_paths):
    filters = {"lvef": {"low": 0.5}}
    predictors = ["glucose"] if is_filter_only else ["glucose", "lvef"]
    model = train_model(
        percent_paths["fractions"], table__filters=filters, table__predictors=predictors
    )
    if not has_units:
        model = remove_units(model)
    is_included = pd.read_csv(percent_paths["fractions"])["lvef"] >= 0.5
    cohort = read_validation_cohort(model, percent_paths["cells"], filters=filters)
    assert_array_equal(cohort.rows, np.flatnonzero(is_included))
    for outputs in (
        predict_path(model, percent_paths["cells"]),
        model.predict(pd.read_csv(percent_paths["text"])),
    ):
        assert_array_equal(outputs["outside_training"].str.contains("lvef"), ~is_included)


def test_an_outcome_or_a_filter_column_in_another_unit_is_refused(tmp_path):
    table = make_cohort()
    kilograms = table.assign(weight=table["weight"].map("{} kg".format))
    path = write_csv(table.assign(weight=table["weight"].map("{} lb".format)), tmp_path / "lb.csv")
    message = '"weight", line 2: .* has the unit "lb", but the model was trained on "kg"'
    with pytest.raises(RiskflockError, match=message):
        read_validation_cohort(train_on_table(kilograms, tmp_path, outcome="weight"), path)
    filters = {"weight": {"low": 3000}}
    model = train_on_table(kilograms, tmp_path, table__filters=filters, table__predictors=["age"])
    with pytest.raises(RiskflockError, match=message):
        read_validation_cohort(model, path, filters=filters)
    with pytest.raises(RiskflockError, match=message):
        predict_path(model, path)


def test_a_model_without_units_accepts_one_shared_unit_through_every_interface(tmp_path):
    table = make_cohort()
    model = remove_units(train_on_table(table, tmp_path))
    expected = model.predict(table)["risk"]
    rows = table.assign(weight=table["weight"].map("{} kg".format))
    assert_array_equal(model.predict(rows)["risk"], expected)
    assert_array_equal(predict_table(model, rows, tmp_path)["risk"], expected)
    body = invoke_model(model, {"dataframe_records": rows.to_dict("records")})[1]
    assert_array_equal([row["risk"] for row in body["predictions"]], expected)
    summary = predict_file(model, tmp_path / "later.csv", tmp_path / "out.csv", ReadSettings())
    (warning,) = [finding for finding in summary.findings if finding.code == "unchecked_unit"]
    assert warning.level == "warning"
    assert '"weight" has the unit "kg", which cannot be checked' in warning.message
    for other_cell in ("7000 lb", "3100"):
        with pytest.raises(RiskflockError, match='"kg", which other cells of the column do not'):
            model.predict(rows[:2].assign(weight=["3000 kg", other_cell]))


def test_an_xls_percentage_is_read_as_shown_and_a_literal_percent_sign_scales_nothing(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for column, (name, number_format) in enumerate([("scaled", "0.0%"), ("literal", '0"%"')]):
        sheet.write(0, column, name)
        for row, value in enumerate([0.07, 0.555], 1):
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
    book.save(tmp_path / "a.xls")
    actual = read_table(tmp_path / "a.xls").to_dict("list")
    assert actual == {"scaled": [7, 55.5], "literal": [0.07, 0.555]}


def test_another_unit_is_refused_through_every_interface(tmp_path):
    table = make_cohort()
    model = train_on_table(table.assign(weight=table["weight"].map("{} kg/m²".format)), tmp_path)
    expected = model.predict(table)["risk"]
    respelled = table.assign(weight=table["weight"].map("{}KG/M2".format))
    assert_array_equal(model.predict(respelled)["risk"], expected)
    pounds = table.assign(weight=table["weight"].map("{} lb".format))
    message = 'has the unit "lb", but the model was trained on "kg/m2"'
    with pytest.raises(RiskflockError, match=f"line 2: .* {message}"):
        predict_table(model, pounds, tmp_path)
    assert message in invoke_model(model, pounds.to_csv(), "text/csv")[1]["message"]
    with pytest.raises(RiskflockError, match='trained on cells without the unit "months"'):
        model.predict(table.assign(age="7 months"))


@pytest.mark.parametrize(("checked", "unchecked"), [(1, 0), (1, "no"), ("x", "No"), ("yes", 0)])
def test_an_unchecked_checkbox_scores_as_a_blank_does(checked, unchecked, tmp_path):
    table = make_cohort()
    is_checked = (table["event"] == 1) ^ (table.index % 5 == 0)
    model = train_on_table(table.assign(diabetes=np.where(is_checked, checked, None)), tmp_path)
    rows = table.loc[[1, 1, 1]].assign(diabetes=[checked, unchecked, None])
    actual = predict_table(model, rows, tmp_path)
    assert actual["risk"][0] > actual["risk"][1] + 0.1
    assert_allclose(actual["risk"][1], actual["risk"][2], rtol=1e-12)
    assert actual["imputed_predictors"].tolist() == ["", "", "diabetes"]


def test_a_withheld_remark_leaves_a_column_a_checkbox(tmp_path):
    table = make_cohort()
    table["diabetes"] = np.where((table["event"] == 1) ^ (table.index % 5 == 0), "x", None)
    table.loc[0, "diabetes"] = "see notes"
    rows = table.loc[[1] * 4].assign(diabetes=["x", None, 0, "no"])
    risks = train_on_table(table, tmp_path).predict(rows)["risk"].to_numpy()
    assert risks[0] > risks[1] + 0.1
    assert_allclose(risks[2:], risks[1], rtol=1e-12)


def test_a_withheld_level_that_resembles_no_is_not_an_unchecked_checkbox(tmp_path):
    table = make_cohort().assign(sex="M")
    table.loc[0, "sex"] = "F"
    with pytest.raises(RiskflockError, match='"no" is not one of "M"'):
        train_on_table(table, tmp_path).predict(table.assign(sex="no"))
    table.loc[1, "sex"] = None
    assert train_on_table(table, tmp_path).predict(table)["outside_training"][0] == "sex"


@pytest.fixture
def coded_table():
    table = make_cohort(200).drop(columns="smoker")
    table["sex"] = table["sex"].map({"male": 1.0, "female": 2.0})
    table["pain"] = np.resize([0.0, 1.0, 2.0, 3.0], 200)
    table.loc[:9, "age"] = 999
    table.loc[10:19, "weight"] = -8
    return table


def write_sav(table, path, sex_labels=None):
    labels = {
        "sex": sex_labels or {1.0: "male", 2.0: "female"},
        "pain": {0.0: "none", 3.0: "worst"},
        "age": {999.0: "not asked"},
    }
    missing_ranges = {"age": [999], "weight": [{"lo": -9, "hi": -1}]}
    pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges=missing_ranges)
    return path


def test_a_model_of_a_labelled_file_takes_its_codes_labels_and_missing_codes(coded_table, tmp_path):
    model = train_model(write_sav(coded_table, tmp_path / "a.sav"))
    cleaned = coded_table.replace({"age": {999: np.nan}, "weight": {-8: np.nan}})
    expected = model.predict(cleaned.replace({"sex": {1.0: "male", 2.0: "female"}}))["risk"]
    assert_array_equal(predict_path(model, tmp_path / "a.sav")["risk"], expected)
    assert_array_equal(predict_table(model, coded_table, tmp_path)["risk"], expected)
    assert_array_equal(model.predict(coded_table.replace({999: "Not asked"}))["risk"], expected)
    recoded = coded_table.assign(sex=3 - coded_table["sex"])
    path = write_sav(recoded, tmp_path / "b.sav", {1.0: "female", 2.0: "male"})
    assert_array_equal(predict_path(model, path)["risk"], expected)


@pytest.mark.parametrize("pain", [0, 3])
@pytest.mark.parametrize("training_format", ["sav", "csv"])
def test_labels_do_not_replace_a_models_numbers(pain, training_format, coded_table, tmp_path):
    table = coded_table[20:]
    path = tmp_path / f"a.{training_format}"
    model = train_model(
        write_sav(table, path) if training_format == "sav" else write_csv(table, path)
    )
    rows = table[:3].assign(pain=float(pain))
    actual = predict_path(model, write_sav(rows, tmp_path / "later.sav"))
    assert_array_equal(actual["risk"], model.predict(rows)["risk"])


@pytest.mark.parametrize("column_type", ["number", "category"])
def test_the_labels_of_a_partly_labelled_column_score_as_its_codes(
    column_type, coded_table, tmp_path
):
    path = write_sav(coded_table, tmp_path / "a.sav")
    model = train_model(path, table__types={"pain": column_type})
    expected = model.predict(coded_table)
    labelled_table = pd.read_spss(path)
    assert {"none", "worst"} < set(labelled_table["pain"])
    for actual in (model.predict(labelled_table), predict_table(model, labelled_table, tmp_path)):
        assert_array_equal(actual["risk"], expected["risk"])
        assert_array_equal(actual["imputed_predictors"], expected["imputed_predictors"])


def test_the_labels_of_a_partly_labelled_outcome_are_its_codes(coded_table, tmp_path):
    path = write_sav(coded_table, tmp_path / "a.sav")
    model = train_model(path, "pain", table__kind="regression")
    cohort = read_validation_cohort(model, write_csv(pd.read_spss(path), tmp_path / "labels.csv"))
    assert_array_equal(cohort.y, coded_table["pain"])


def test_codes_are_not_accepted_where_a_label_is_another_code(coded_table, tmp_path):
    model = train_model(write_sav(coded_table, tmp_path / "a.sav", {1.0: "0", 2.0: "1"}))
    with pytest.raises(RiskflockError, match='"2" is not one of "0", "1"'):
        model.predict(coded_table)


@pytest.mark.parametrize("visit_count", [1, 4])
def test_a_level_of_one_patient_is_scored_but_never_stored_or_listed(visit_count, tmp_path):
    remark = "Lives at 12 Elm Road"
    table = make_cohort().assign(patient_id=np.arange(160) // visit_count)
    table["comment"] = np.resize(["seen", "none"], 160)
    table.loc[table["patient_id"] == 0, "comment"] = remark
    model = train_on_table(table, tmp_path)
    assert b"elm" not in model.document.to_json().lower()
    flags = model.predict(table.assign(comment=table["comment"].str.upper()))["outside_training"]
    assert flags.tolist() == ["comment"] * visit_count + [""] * (160 - visit_count)
    with pytest.raises(RiskflockError, match=r'"other" is not one of "none", "seen"\.$'):
        model.predict(table.assign(comment="other"))


def test_placeholders_are_distinct_and_too_short_to_invert():
    assert len(set(build_placeholders([f"code {number}" for number in range(1000)]))) == 1000
    placeholders = [build_placeholders([f"name {number}"])[0] for number in range(50_000)]
    assert placeholders.count(placeholders[0]) > 3


def test_a_genotype_that_training_lacked_is_not_taken_for_another(tmp_path):
    table = make_cohort().assign(gene=np.resize(["AA", "Aa"], 160))
    with pytest.raises(RiskflockError, match='"aa" is not one of'):
        train_on_table(table, tmp_path).predict(table.assign(gene="aa"))


@pytest.mark.parametrize(
    ("filters", "values"),
    [
        ({"Type": [2]}, [2, "2.0", 1, None]),
        ({"type": {"low": 1.5}}, [2, "2,5", 1, None]),
    ],
)
def test_a_row_that_a_filter_excludes_is_flagged(filters, values, tmp_path):
    table = make_cohort().assign(type=np.resize([1, 2, 2], 160))
    model = train_on_table(table, tmp_path, table__filters=filters)
    rows = table.loc[[1] * 4].assign(type=values)
    expected = ["", "", "type", "type"]
    assert model.predict(rows)["outside_training"].tolist() == expected
    body = invoke_model(model, {"dataframe_records": rows.to_dict("records")})[1]
    assert [row["outside_training"] for row in body["predictions"]] == expected
    assert predict_table(model, table[:3], tmp_path)["outside_training"].tolist() == [
        "type",
        "",
        "",
    ]
    assert set(model.predict(rows.drop(columns="type"))["outside_training"]) == {""}


def test_an_ambiguous_mark_is_resolved_by_the_training_range_or_refused(tmp_path):
    table = make_cohort()
    model = train_on_table(table, tmp_path)
    row = table[1:2]
    expected = model.predict(row.assign(weight=3125, glucose=9.125))["risk"]
    assert_array_equal(model.predict(row.assign(weight="3,125", glucose="9,125"))["risk"], expected)
    with pytest.raises(RiskflockError, match="could be a decimal mark"):
        model.predict(row.assign(age="1,125"))
    with pytest.raises(RiskflockError, match=r'line 3: "9,125" has a mark'):
        predict_table(model, table[:3].assign(glucose=["9.5", "9,125", "8.25"]), tmp_path)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (True, '"true" is not a number'),
        ("1_000", "is not a number"),
        ("10\u2079", "is not a number"),
        (float("inf"), "is not finite"),
        (10**400, "is not finite"),
        (pd.Timestamp("2020-01-01"), "is not a number"),
    ],
    ids=range(6),
)
def test_an_invalid_cell_is_refused_with_its_column_and_record(cell, message, tmp_path):
    table = make_cohort()
    rows = table[:3].assign(age=pd.Series([1, 50.5, cell], dtype=object))
    with pytest.raises(RiskflockError, match=f'column "age", record 3: .*{message}'):
        train_on_table(table, tmp_path).predict(rows)


def test_a_frames_index_is_kept_and_its_columns_are_matched_by_name(tmp_path):
    table = make_cohort()
    model = train_on_table(table, tmp_path)
    rows = table[:3].rename(columns=lambda name: f" {name.upper()}").set_axis(["c", "a", "c"])
    actual = model.predict(rows)
    assert actual.index.tolist() == ["c", "a", "c"]
    assert_array_equal(actual["risk"], model.predict(table[:3])["risk"])
    assert list(model.predict(table[:0], explain=1)) == [
        *actual.columns[:-1],
        "predictor_1",
        "contribution_1",
        "model_version",
    ]
    with pytest.raises(RiskflockError, match='more than one column is called "age"'):
        model.predict(rows.assign(Age=1))
