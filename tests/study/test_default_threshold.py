"""The default risk threshold, which is the prevalence in the training rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import invoke_cli, make_cohort, run_quick_study, write_csv

from riskflock import load_model
from riskflock.model_selection.records import FitRecord
from riskflock.stats.thresholds import compute_prevalence_threshold


def make_rare_cohort(seed=0):
    """Return 2,000 rows, in which about 3% have `event` and about 30% have `stroke`."""
    table = make_cohort(2000, seed)
    noise = np.random.default_rng(seed + 1).logistic(size=(2, len(table)))
    age = (table["age"] - 55) / 10
    return table.assign(
        event=(age + noise[0] > 3.9).astype(int), stroke=(age + noise[1] > 1).astype(int)
    )


def compute_sensitivity(predictions, risk_columns):
    """Return the held-out sensitivity at each training fold's prevalence, pooled over labels."""
    is_detected = []
    for _, held_out in predictions.groupby("fold"):
        training = predictions.drop(held_out.index)
        for risk_column in risk_columns:
            outcome_column = risk_column.replace("risk", "outcome")
            risks = held_out.loc[held_out[outcome_column] == 1, risk_column]
            is_detected += list(risks >= training[outcome_column].mean())
    return np.mean(is_detected)


def read_metrics():
    return json.loads(Path("out/metrics.json").read_bytes())["logistic"]


def test_a_label_without_events_or_without_non_events_has_a_usable_threshold():
    observed = np.column_stack([np.zeros(10), np.arange(10) < 3, np.ones(10)])
    assert compute_prevalence_threshold(observed) == [0.05, 0.3, 0.95]


@pytest.mark.parametrize(
    ("stored", "stated", "expected"),
    [
        ({"prevalence": 0.1}, None, 0.1),
        ({"prevalence": 0.1}, 0.5, 0.5),
        ({"prevalence": 0.1, "threshold": 0.2}, 0.5, 0.2),
        ({}, None, 0.5),  # a record of an earlier release
    ],
)
def test_a_target_overrides_a_stated_threshold_which_overrides_the_prevalence(
    stored, stated, expected
):
    record = FitRecord(settings={}, predictors=[], trials=[], **stored)
    assert record.resolve_threshold(stated) == expected


@pytest.mark.slow
def test_a_rare_outcome_is_classified_at_its_prevalence_unless_a_threshold_is_stated(
    working_directory,
):
    table = make_rare_cohort().drop(columns="stroke")
    write_csv(table, "a.csv")
    assert f"training prevalence, {table['event'].mean():g}" in run_quick_study()
    expected = compute_sensitivity(pd.read_csv("out/predictions.csv"), ["risk"])
    assert read_metrics()["sensitivity"] == pytest.approx(expected)
    assert expected > 0.5

    run_quick_study("a.csv", "--threshold", 0.5)
    assert read_metrics()["sensitivity"] < 0.1
    for version, threshold in {1: table["event"].mean(), 2: 0.5}.items():
        scored = load_model("a", version=version).predict(table)
        assert (scored["label"] == (scored["risk"] >= threshold)).all()


@pytest.mark.slow
def test_each_label_has_its_own_threshold(working_directory):
    table = make_rare_cohort()
    write_csv(table, "a.csv")
    run_quick_study("a.csv", "--outcome", "stroke", "--bootstrap", 20)

    predictions = pd.read_csv("out/predictions.csv")
    expected = compute_sensitivity(predictions, ["risk_event", "risk_stroke"])
    assert read_metrics()["sensitivity"] == pytest.approx(expected)
    scored = load_model("a", version=1).predict(table)
    for label in ("event", "stroke"):
        assert (scored[f"label_{label}"] == (scored[f"risk_{label}"] >= table[label].mean())).all()

    write_csv(make_rare_cohort(seed=5), "b.csv")
    invoke_cli("validate", "a", "b.csv", "--version", 1, "--out", "external", "--recalibrate")
    for path in ("out/report.html", "external/report.html"):
        assert f"{table['stroke'].mean():g} for stroke" in Path(path).read_text("utf-8")
