"""Temporal validation when patients have rows in both periods."""

import numpy as np
import pandas as pd
import pytest
import simulation
from helpers import check_frame, make_cohort


def make_yearly_visits(patient_count=400):
    """Return one row a year for each patient, until the event. The yearly risk is always 8%."""
    rng = np.random.default_rng(0)
    event_years = rng.geometric(0.08, patient_count)
    rows = [
        (f"P{patient}", 2009 + year, int(year == event_year))
        for patient, event_year in enumerate(event_years)
        for year in range(1, min(event_year, 10) + 1)
    ]
    table = pd.DataFrame(rows, columns=["patient_id", "year", "event"])
    return table.assign(marker=rng.standard_normal(len(table)).round(3))


def test_the_training_rows_are_an_unbiased_sample_of_the_earlier_period(tmp_path):
    table = make_yearly_visits()
    study = check_frame(table, tmp_path, table__time="year", table__group="patient_id")
    held_out_rows = np.concatenate([fold.test for fold in study.folds])
    is_late = table["year"] >= table["year"][held_out_rows].min()
    assert sorted(held_out_rows) == list(table.index[is_late])
    assert {row for fold in study.folds for row in fold.train} == set(table.index[~is_late])
    early_prevalence = table["event"][~is_late].mean()
    for fold in study.folds:
        assert table["event"][fold.train].mean() == pytest.approx(early_prevalence, rel=0.1)
        assert set(table["patient_id"][fold.train]).isdisjoint(table["patient_id"][fold.test])
    assert "5 folds of patients" in study.summary.design


def test_the_observed_expected_ratio_is_near_one_without_drift():
    ratio = simulation.estimate_temporal_calibration(500, run_count=30, jobs=1)
    assert ratio == pytest.approx(1, abs=0.08)


def test_too_few_bootstrap_resamples_stop_the_study(tmp_path):
    findings = check_frame(make_cohort(), tmp_path, validation__bootstrap=3).summary.findings
    (stop,) = [finding for finding in findings if finding.level == "stop"]
    assert "validation.bootstrap: must be 0 or at least 20, but is 3" in stop.message
