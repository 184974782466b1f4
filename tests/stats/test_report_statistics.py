"""The report's statistics against R. tests/r/report.R generates the expected values."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from scipy.special import expit

from riskflock.datasets import DATASETS
from riskflock.evaluation import curves
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.threshold_metrics import estimate_threshold_metrics
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.stats.effect_sizes import (
    compute_categorical_difference,
    compute_standardized_difference,
)

R_RESULTS = json.loads((ROOT / "tests" / "r" / "report.json").read_text())
PIMA = pd.read_csv(DATASETS["pima"])
EVENTS = PIMA["diabetes"].to_numpy(float)
RISKS = expit(-8.5 + PIMA[["glucose", "bmi", "age"]].to_numpy() @ [0.036, 0.085, 0.02])


def build_predictions(events=EVENTS, risks=RISKS, patients=None):
    return OutOfFoldPredictions.from_single_split(
        BinaryOutcome, events[:, None], risks[:, None], 0.5, patients
    )


@pytest.mark.parametrize("threshold", R_RESULTS["thresholds"])
def test_threshold_metrics_match_wilsons_and_koopmans_intervals(threshold):
    (estimates,) = estimate_threshold_metrics(build_predictions(), [float(threshold)], 0)
    for key, (value, low, high) in R_RESULTS["thresholds"][threshold].items():
        actual = estimates[key]
        assert actual.value == pytest.approx(value, rel=1e-8)
        # The limits have Monte Carlo error, and MOVER only approximates Koopman's method.
        assert_allclose([actual.low, actual.high], [low, high], atol=0.05 * (high - low))


def test_likelihood_ratios_have_wide_intervals_with_one_false_positive_and_no_false_negative():
    events = np.repeat([1.0, 0.0], [50, 100])
    risks = np.repeat([0.9, 0.1], [51, 99])
    (estimates,) = estimate_threshold_metrics(build_predictions(events, risks), [0.5], 0)
    positive = estimates["positive_likelihood_ratio"]
    negative = estimates["negative_likelihood_ratio"]
    # With a sensitivity of 1, these follow from Wilson's limits for 1 of 100 and for 0 of 50.
    assert_allclose([positive.low, positive.value, positive.high], [18.35, 100, 565.8], rtol=0.1)
    assert_allclose([negative.low, negative.value, negative.high], [0, 0, 0.0721], rtol=0.01)


@pytest.mark.parametrize(
    ("name", "values", "compute_difference"),
    [
        ("glucose", PIMA["glucose"], compute_standardized_difference),
        ("bmi", PIMA["bmi"], compute_standardized_difference),
        ("is_obese", PIMA["bmi"] >= 30, compute_categorical_difference),
        ("age_group", np.digitize(PIMA["age"], [25, 35, 50]), compute_categorical_difference),
    ],
)
def test_standardised_differences_match_r(name, values, compute_difference):
    values = np.asarray(values, float)
    actual = compute_difference(values[EVENTS == 0], values[EVENTS == 1])
    assert actual == pytest.approx(R_RESULTS["differences"][name], rel=1e-8)


@pytest.mark.parametrize(
    ("name", "patients"), [("independent", None), ("clustered", PIMA["age"].to_numpy())]
)
def test_the_calibration_band_matches_loess(name, patients):
    predictions = build_predictions(patients=patients)
    curve = curves.compute_calibration_curve(predictions)
    limits = curves.compute_calibration_band(predictions, curve)
    actual = [np.interp(R_RESULTS["grid"], curve[0], limit) for limit in limits]
    expected = R_RESULTS["bands"][name]
    assert_allclose(actual, [expected["low"], expected["high"]], atol=2e-3)
