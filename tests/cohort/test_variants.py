"""Less common forms of the problems that the audit finds, and similar tables that are correct."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import check_frame, make_cohort, make_settings, predict_path, train_model, write_csv

from riskflock.io import chunks
from riskflock.study.check import check_table

ROW_COUNT = 240
TABLE = make_cohort(ROW_COUNT)
RNG = np.random.default_rng(14)
NOISE = RNG.normal(size=ROW_COUNT)
IS_MARKED = np.arange(ROW_COUNT) % 8 == 0
PRESSURES = [f"{high}/{low:03}" for high, low in RNG.integers([100, 60], [170, 99], (ROW_COUNT, 2))]


def list_stops(result):
    return [finding for finding in result.summary.findings if finding.level == "stop"]


def list_predictors(result):
    return result.cohort.schema.inputs.predictor_names


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (RNG.integers(20, 80, ROW_COUNT), 99),
        ((75 + 14 * NOISE).round(1), 99),
        ((50 + 6 * NOISE).round(), 555),
        ((50 + 6 * NOISE).round(), -2),
        ((1 + 0.2 * NOISE).round(2), 9.99),
        (RNG.integers(1, 3, ROW_COUNT), 7),
    ],
)
def test_an_uncommon_missing_code_stops_a_study(values, code, tmp_path):
    result = check_frame(TABLE.assign(x=np.where(IS_MARKED, code, values)), tmp_path)

    assert [stop.settings for stop in list_stops(result)] == [
        {"table.missing_codes": {"x": [code]}}
    ]


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(1, 10, ROW_COUNT),
        np.minimum((97 + 2 * NOISE).round(), 100),
        np.minimum(RNG.integers(20, 99, ROW_COUNT), 90),
        np.where(IS_MARKED, ">999", (50 + 6 * NOISE).round(1).astype(str)),
    ],
    ids=["scale", "saturation", "top-coded age", "detection limit"],
)
def test_a_frequent_extreme_value_can_be_correct(values, tmp_path):
    assert not list_stops(check_frame(TABLE.assign(x=values), tmp_path))


@pytest.mark.parametrize(
    ("values", "converted_values"),
    [
        (37 + NOISE / 2, 98.6 + 0.9 * NOISE),
        (5.5 + 0.8 * NOISE, 99 + 14.4 * NOISE),
        (13 + 1.4 * NOISE, 130 + 14 * NOISE),
    ],
    ids=["temperature", "glucose", "haemoglobin"],
)
def test_values_in_two_clinical_units_stop_a_study(values, converted_values, tmp_path):
    table = TABLE.assign(x=np.where(IS_MARKED, values, converted_values).round(1))

    assert [stop.code for stop in list_stops(check_frame(table, tmp_path))] == ["mixed_units"]


@pytest.mark.parametrize(
    ("values", "wild_value"),
    [((130 + 15 * NOISE).round(), -130), (np.exp(1.5 + 0.6 * NOISE).round(), 4000)],
)
def test_a_negative_or_distant_outcome_stops_a_study(values, wild_value, tmp_path):
    table = TABLE.assign(event=[wild_value, *values[1:]])

    assert [stop.code for stop in list_stops(check_frame(table, tmp_path))] == ["wild"]


@pytest.mark.parametrize(("name", "days_per_unit"), [("zz", 1), ("followup_years", 365)])
def test_follow_up_with_early_censoring_stops_a_study(name, days_per_unit, tmp_path):
    rng = np.random.default_rng(0)
    event_days = rng.exponential(1800, 700)
    censoring_days = rng.triangular(0, 2000, 2600, 700)
    table = make_cohort(700).assign(event=(event_days < censoring_days) * 1)
    table[name] = np.minimum(event_days, censoring_days) // days_per_unit

    assert [stop.column for stop in list_stops(check_frame(table, tmp_path))] == [name]


def test_the_order_of_value_labels_does_not_choose_the_event(tmp_path):
    path = tmp_path / "cohort.sav"
    table = TABLE.assign(event=2 - TABLE["event"])
    pyreadstat.write_sav(table, path, variable_value_labels={"event": {1: "Yes", 2: "No"}})
    assert check_table(make_settings(path)).cohort.y.tolist() == TABLE["event"].tolist()

    pyreadstat.write_sav(table, path, variable_value_labels={"event": {1: "dead", 2: "alive"}})
    assert [stop.code for stop in list_stops(check_table(make_settings(path)))] == ["positive"]


def test_an_unknown_event_does_not_defer_the_other_stops(tmp_path):
    table = TABLE.assign(event=np.where(IS_MARKED, "dead", "alive"), copy=IS_MARKED + NOISE / 99)

    assert [stop.settings for stop in list_stops(check_frame(table, tmp_path))] == [
        {"table.positive": ["dead"]},
        {"table.drop": ["copy"]},
    ]


def test_settings_accept_the_name_of_a_column_of_pairs(tmp_path):
    table = TABLE.assign(bp=np.where(IS_MARKED, "999/999", PRESSURES))

    result = check_frame(
        table, tmp_path, table__predictors=["BP"], table__missing_codes={"bp": [999]}
    )

    assert list_predictors(result) == ["bp (diastolic)", "bp (systolic)"]
    assert np.isnan(result.cohort.X[IS_MARKED]).all()
    assert result.cohort.X[1].tolist() == [int(part) for part in PRESSURES[1].split("/")[::-1]]


def test_an_en_dash_is_a_minus_sign(tmp_path):
    cells = [str(value).replace("-", "\N{EN DASH}") for value in NOISE.round(2)]

    result = check_frame(TABLE.assign(x=cells), tmp_path, table__predictors=["x"])

    assert result.cohort.X[:, 0].tolist() == NOISE.round(2).tolist()


@pytest.mark.parametrize("name", ["id_patient", "hospitalCaseId"])
def test_an_identifier_groups_rows_although_predictors_are_listed(name, tmp_path):
    indices = np.arange(ROW_COUNT) // 3
    table = TABLE.assign(event=TABLE["event"].to_numpy()[indices], **{name: indices + 1})

    result = check_frame(table, tmp_path, table__predictors=["age", "weight"])

    assert result.summary.patients == ROW_COUNT // 3


def test_a_baseline_height_is_not_excluded_as_an_identifier(tmp_path):
    rng = np.random.default_rng(0)
    table = make_cohort(120).assign(height=rng.normal(170, 9, 120).round())
    table = table.loc[table.index.repeat(3), ["height", "age", "weight", "event"]]
    table[["age", "weight"]] += rng.normal(0, 0.5, (360, 2))

    assert "height" in list_predictors(check_frame(table, tmp_path))


@pytest.mark.parametrize("chunk_bytes", [chunks.CHUNK_BYTES, 5000])
def test_predict_carries_baseline_values_forward(chunk_bytes, tmp_path, monkeypatch):
    complete_table = TABLE.loc[TABLE.index.repeat(3)].assign(
        record_id=np.arange(3 * ROW_COUNT) // 3 + 1,
        redcap_event_name=["baseline_arm_1", "month_3_arm_1", "month_6_arm_1"] * ROW_COUNT,
    )
    export = complete_table.copy()
    export.loc[export["redcap_event_name"] != "baseline_arm_1", ["age", "smoker"]] = np.nan
    export_path = write_csv(export, tmp_path / "export.csv")
    model = train_model(export_path)
    model.document.training["identifiers"] = ["record_id"]
    expected = predict_path(model, write_csv(complete_table, tmp_path / "complete.csv"))
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)

    pd.testing.assert_frame_equal(predict_path(model, export_path), expected)


@pytest.mark.parametrize(("patient_count", "expected_codes"), [(1, []), (3, ["sentinel"])])
def test_an_extreme_value_is_a_code_only_if_several_patients_have_it(
    patient_count, expected_codes, tmp_path
):
    patients = np.arange(ROW_COUNT) // 4
    values = np.where(patients < patient_count, 446, (190 + 30 * NOISE).round())
    result = check_frame(TABLE.assign(patient_id=patients, x=values), tmp_path)
    assert [stop.code for stop in list_stops(result)] == expected_codes
