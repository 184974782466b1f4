"""Repeated patients are found in the data, whatever their identifier's name and without one."""

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, make_cohort
from numpy.testing import assert_array_equal

PATIENT_COUNT = 120
PATIENTS = np.repeat(np.arange(PATIENT_COUNT), 3)


def make_visits(seed=0, noise_scale=0.0):
    """Three rows for each patient: three baseline columns, a pulse, and a random outcome."""
    rng = np.random.default_rng(seed)
    baseline = rng.normal(size=(PATIENT_COUNT, 3))[PATIENTS]
    baseline += noise_scale * rng.normal(size=baseline.shape)
    table = pd.DataFrame(
        baseline * [12, 9, 14] + [60, 170, 80], columns=["age", "height", "weight"]
    )
    return table.round(1 if noise_scale else 0).assign(
        pulse=rng.normal(70, 9, len(PATIENTS)).round(2),
        event=rng.integers(2, size=PATIENT_COUNT)[PATIENTS],
    )


def collect_stops(result):
    return {finding.code for finding in result.summary.findings if finding.level == "stop"}


def assert_patients_share_folds(result, patients):
    patients = patients[result.cohort.rows]
    assert result.folds
    for fold in result.folds:
        assert set(patients[fold.train]).isdisjoint(patients[fold.test])


@pytest.mark.parametrize(
    "cells",
    [PATIENTS + 1, 1 + (PATIENTS + 1) / 1000, [f"k{index * 7919 % 1000:x}z" for index in PATIENTS]],
    ids=["integer", "dotted", "text"],
)
@pytest.mark.parametrize("columns", [["age", "height", "weight", "pulse"], ["pulse"]])
def test_an_identifier_is_found_under_any_name(cells, columns, tmp_path):
    table = make_visits()[[*columns, "event"]].assign(zz=cells).sample(frac=1, random_state=0)
    result = check_frame(table, tmp_path)
    assert_patients_share_folds(result, PATIENTS[table.index])
    assert result.summary.patients == PATIENT_COUNT
    assert result.cohort.schema.inputs.predictor_names == sorted(columns)


def test_baseline_columns_group_shuffled_rows_without_an_identifier(tmp_path):
    table = make_visits().sample(frac=1, random_state=0)
    result = check_frame(table, tmp_path)
    assert_patients_share_folds(result, PATIENTS[table.index])
    assert result.summary.patients > 0.85 * PATIENT_COUNT
    assert result.cohort.X.shape[1] == 4
    assert check_frame(table, tmp_path, table__similar_rows="independent").cohort.groups is None


def test_yes_no_baseline_columns_group_rows(tmp_path):
    answers = np.random.default_rng(0).integers(2, size=(PATIENT_COUNT, 12))[PATIENTS]
    table = pd.DataFrame(answers).add_prefix("q").join(make_visits()[["pulse", "event"]])
    assert_patients_share_folds(check_frame(table, tmp_path), PATIENTS)


def test_a_unique_visit_number_does_not_hide_repeated_patients(tmp_path):
    table = make_visits().assign(id=np.arange(len(PATIENTS)))
    assert_patients_share_folds(check_frame(table, tmp_path), PATIENTS)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_remeasured_patients_stop_the_study_until_they_are_grouped(is_shuffled, tmp_path):
    table = make_visits(noise_scale=0.08).drop(columns="pulse")
    table["waist"] = make_visits(1, noise_scale=0.08)["weight"]
    if is_shuffled:
        table = table.sample(frac=1, random_state=0)
    assert collect_stops(check_frame(table, tmp_path)) == {"similar_rows"}
    result = check_frame(table, tmp_path, table__similar_rows="group")
    assert collect_stops(result) == set()
    group_counts = pd.Series(result.cohort.groups).groupby(PATIENTS[table.index]).nunique()
    assert (group_counts == 1).mean() > 0.9
    assert result.summary.patients > PATIENT_COUNT / 5


@pytest.mark.parametrize("name", ["patient_id", "zz"])
def test_a_partly_blank_identifier_stops_the_study(name, tmp_path):
    blank_mask = np.random.default_rng(0).random(len(PATIENTS)) < 0.4
    table = make_visits().assign(**{name: np.where(blank_mask, np.nan, PATIENTS)})
    assert collect_stops(check_frame(table, tmp_path)) == {"blank_patients"}
    settings = {"table__group": name, "table__blank_identifiers": "exclude"}
    result = check_frame(table, tmp_path, **settings)
    assert_array_equal(result.cohort.rows, np.flatnonzero(~blank_mask))
    assert_patients_share_folds(result, PATIENTS)


def test_a_blank_identifier_can_mean_the_patient_above(tmp_path):
    table = make_visits().assign(patient_id=pd.Series(PATIENTS).drop_duplicates())
    result = check_frame(table, tmp_path, table__blank_identifiers="previous")
    assert_array_equal(result.cohort.groups, PATIENTS)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_the_copies_in_a_table_that_was_pasted_twice_share_a_fold(is_coarse, tmp_path):
    table = make_cohort(250).assign(glucose=lambda t: t["glucose"].round()).drop(columns="weight")
    table["age"] = table["age"].round()
    if is_coarse:
        table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(250, 7))).add_prefix("q")
        table = table.rename(columns={"q0": "event"})
    result = check_frame(pd.concat([table, table]), tmp_path)
    assert_patients_share_folds(result, np.tile(np.arange(250), 2))
    assert "copies" in {finding.code for finding in result.summary.findings}


def test_derived_and_correlated_columns_are_not_repeated_patients(tmp_path):
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, 2000).round()
    weight = (height - 95 + rng.normal(0, 8, 2000)).round()
    systolic = rng.normal(13, 1.5, 2000).round() * 10
    table = pd.DataFrame({"height": height, "weight": weight, "systolic": systolic}).assign(
        bmi=weight / (height / 100) ** 2,
        pounds=(weight * 2.2046).round(1),
        diastolic=(0.06 * systolic + rng.normal(0, 0.6, 2000)).round() * 10,
        event=lambda t: (t["bmi"] + rng.normal(0, 2, 2000) > 27) * 1,
    )
    result = check_frame(table, tmp_path)
    assert result.cohort.groups is None
    assert collect_stops(result) == set()


def test_events_are_counted_in_patients(tmp_path):
    table = make_visits().assign(patient_id=PATIENTS, event=(PATIENTS < 8) * 1)
    findings = check_frame(table, tmp_path).summary.findings
    (warning,) = [finding for finding in findings if finding.code == "few_events"]
    assert "8 patients (24 rows)" in warning.message


@pytest.mark.parametrize("is_reversed", [False, True])
def test_redcap_visits_have_their_patients_baseline_values(is_reversed, tmp_path):
    patients = make_cohort(60).assign(record_id=np.arange(60) + 1)
    baseline = patients.drop(columns="event").assign(
        redcap_event_name="baseline_arm_1", pulse=70, baseline_complete=2
    )
    visits = patients[["record_id", "event"]].assign(
        redcap_event_name="month_12_arm_1",
        pulse=np.where(patients.index % 5, 60 + patients.index % 17, np.nan),
        visit_complete=np.resize([2, 2, 0], 60),
    )
    parts = [visits, baseline] if is_reversed else [baseline, visits]
    result = check_frame(pd.concat(parts).sort_values("record_id", kind="stable"), tmp_path)
    names = result.cohort.schema.inputs.predictor_names
    assert names == ["age", "glucose", "pulse", "sex", "smoker", "weight"]
    assert_array_equal(result.cohort.X[:, :2], patients[["age", "glucose"]])
    # The pulse is recorded at both events, so a missing one is not replaced by the baseline's.
    assert_array_equal(result.cohort.X[:, 2], visits["pulse"])
    assert_array_equal(result.cohort.y, patients["event"])


def test_a_later_visit_never_fills_an_earlier_one(tmp_path):
    table = make_visits().assign(patient_id=PATIENTS)
    table["discharge_weight"] = (table["weight"] - 2).where(table["patient_id"].duplicated())
    result = check_frame(table, tmp_path)
    assert_array_equal(result.cohort.X[:, 1], table["discharge_weight"])
