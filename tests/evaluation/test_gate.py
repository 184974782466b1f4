"""The gate's criteria, and the calibration rule that it shares with the reports."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from riskflock.evaluation.calibration import (
    EventCounts,
    ScoreCalibration,
    assess_calibration,
    compute_calibrations,
)
from riskflock.evaluation.gate import PromotionGate
from riskflock.evaluation.predictions import MIN_RESAMPLES, Estimate, OutOfFoldPredictions
from riskflock.outcomes import OUTCOME_REGISTRY

ROW_COUNT = 1000
SCORE_NAMES = ["eye", "kidney", "nerve"]
SIGNALS = np.random.default_rng(0).standard_normal((ROW_COUNT, 3))


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(OutOfFoldPredictions, "resample_count", MIN_RESAMPLES)


def sample_events(risks):
    return (np.random.default_rng(1).random(risks.shape) < risks).astype(float)


def sample_classes(risks):
    return np.random.default_rng(1).multinomial(1, risks).astype(float)


def evaluate_gate(type_name, observed, predicted, patients=None):
    """Return the default gate's criteria by name."""
    outcome_type = OUTCOME_REGISTRY[type_name]
    predictions = OutOfFoldPredictions.from_single_split(
        outcome_type, observed, predicted, 0.2, patients
    )
    estimates = predictions.compute_estimates(0)
    calibrations = compute_calibrations(predictions, estimates, SCORE_NAMES[: observed.shape[1]], 0)
    criteria = PromotionGate().evaluate_criteria(outcome_type, estimates, calibrations)
    return {criterion.name: criterion for criterion in criteria}


def list_failures(criteria):
    return [name for name, criterion in criteria.items() if not criterion.passed]


def make_estimate(low, high):
    return Estimate(value=(low + high) / 2, low=low, high=high)


def make_calibration(intercept=(-0.1, 0.1), slope=(0.9, 1.1), with_event=100):
    return ScoreCalibration(
        name="y",
        intercept=make_estimate(*intercept),
        slope=slope and make_estimate(*slope),
        patient_count=500,
        events=EventCounts(with_event=with_event, without_event=500 - with_event, expected=100),
    )


@pytest.mark.parametrize(
    ("odds_ratio", "expected"), [(1, []), (2, ["Calibration"]), (0.5, ["Calibration"])]
)
def test_wrong_odds_fail_although_the_slope_is_1(odds_ratio, expected):
    logits = SIGNALS[:, :1] - 1.6
    observed = sample_events(expit(logits))
    criteria = evaluate_gate("binary", observed, expit(logits + np.log(odds_ratio)))
    assert list_failures(criteria) == expected


def test_opposite_errors_of_two_labels_do_not_cancel():
    observed = sample_events(expit(SIGNALS - 1))
    criteria = evaluate_gate("multilabel", observed, expit(SIGNALS - 1 + [0.9, -0.9, 0]))
    assert list_failures(criteria) == ["Calibration"]
    assert [name in criteria["Calibration"].actual for name in SCORE_NAMES] == [True, True, False]


def test_a_label_without_events_is_miscalibrated_if_many_were_predicted():
    risks = expit(SIGNALS - 1)
    calibration = evaluate_gate("multilabel", sample_events(risks) * [1, 0, 1], risks)[
        "Calibration"
    ]
    expected = f'Miscalibrated: for "kidney", 0 events against {risks[:, 1].sum():.1f} predicted'
    assert calibration.actual == expected


def test_an_underpredicted_class_fails():
    observed = sample_classes(softmax(SIGNALS + np.array([0, 0, 1]), axis=1))
    criteria = evaluate_gate("multiclass", observed, softmax(SIGNALS, axis=1))
    assert list_failures(criteria) == ["Calibration"]


def test_a_useful_model_passes_although_its_most_likely_class_never_changes():
    risks = softmax(SIGNALS.clip(-1, 1) * [0, 1, 1] + [2, 0, 0], axis=1)
    assert not risks.argmax(axis=1).any()
    assert list_failures(evaluate_gate("multiclass", sample_classes(risks), risks)) == []


@pytest.mark.parametrize("unit", [0.001, 1000])
@pytest.mark.parametrize(("bias", "expected"), [(0.05, []), (0.4, ["Calibration"])])
def test_a_regression_bias_is_measured_in_residual_sds(unit, bias, expected):
    predicted = 3 * SIGNALS[:, :1]
    observed = predicted + SIGNALS[:, 1:2] + bias
    assert list_failures(evaluate_gate("regression", unit * observed, unit * predicted)) == expected


@pytest.mark.parametrize(
    ("type_name", "expected"),
    [("binary", "12 patients with the event and 12 without"), ("regression", "12 patients")],
)
def test_the_sample_size_counts_patients_and_not_rows(type_name, expected):
    risks = expit(SIGNALS[:, :1])
    criteria = evaluate_gate(type_name, sample_events(risks), risks, np.arange(ROW_COUNT) % 12)
    assert list_failures(criteria) == ["Sample size"]
    assert criteria["Sample size"].actual == expected


@pytest.mark.parametrize(
    ("intercept", "slope", "expected"),
    [
        ((0.22, 0.69), (1.25, 2), "acceptable"),
        ((-0.69, -0.22), (0.5, 0.8), "acceptable"),
        ((0.23, 0.3), (0.9, 1.1), "miscalibrated"),
        ((-0.9, -0.23), (0.9, 1.1), "miscalibrated"),
        ((-0.1, 0.1), (0.5, 0.79), "miscalibrated"),
        ((-0.9, 0.9), (1.26, 2), "miscalibrated"),
        ((-0.1, 0.7), (0.9, 1.1), "inconclusive"),
        ((-0.7, 0.1), (0.9, 1.1), "inconclusive"),
        ((-0.1, 0.1), None, "inconclusive"),
    ],
)
def test_the_gate_and_the_reports_agree_at_each_calibration_boundary(intercept, slope, expected):
    calibrations = [make_calibration(), make_calibration(intercept, slope)]
    assert assess_calibration(calibrations).status == expected
    criteria = PromotionGate().evaluate_criteria(OUTCOME_REGISTRY["multilabel"], {}, calibrations)
    (criterion,) = (criterion for criterion in criteria if criterion.name == "Calibration")
    assert criterion.passed == (expected == "acceptable")


@pytest.mark.parametrize(
    ("event_count", "auc_low", "gain", "expected"),
    [(30, 0.51, 0.001, True), (470, 0.51, 0.001, True), (29, 0.5, 0, False), (471, 0.4, -1, False)],
)
def test_the_other_criteria_at_their_boundaries(event_count, auc_low, gain, expected):
    estimates = {"auc": make_estimate(auc_low, 0.9), "net_benefit_gain": Estimate(value=gain)}
    criteria = PromotionGate(slope=None, odds_ratio=None).evaluate_criteria(
        OUTCOME_REGISTRY["binary"], estimates, [make_calibration(with_event=event_count)]
    )
    assert [criterion.passed for criterion in criteria] == [expected] * 3


def test_discrimination_allows_for_the_selection_among_models():
    estimates = {"auc": make_estimate(0.51, 0.63)}
    criterion, *_ = PromotionGate().evaluate_criteria(OUTCOME_REGISTRY["binary"], estimates, [], 6)
    assert not criterion.passed
    assert "above 0.5 + 0.021" in criterion.expected  # 0.06 * (2.638 / 1.960 - 1)


@pytest.mark.parametrize("value", [None, False])
def test_null_or_false_disables_any_criterion(value):
    gate = PromotionGate.parse(dict.fromkeys(PromotionGate.model_fields, value))
    for outcome_type in OUTCOME_REGISTRY.values():
        assert list(gate.evaluate_criteria(outcome_type, {}, [make_calibration()])) == []
    assert gate.champion_margin is None


@pytest.mark.parametrize(("split_count", "expected"), [(1, True), (20, False)])
def test_cross_validation_widens_the_interval_of_discrimination(split_count, expected):
    # The lower limit 0.56 - 0.05 * sqrt(2) is 0.489.
    estimates = {"auc": make_estimate(0.51, 0.61)}
    criterion, *_ = PromotionGate().evaluate_criteria(
        OUTCOME_REGISTRY["binary"], estimates, [], split_count=split_count
    )
    assert criterion.passed == expected
    assert ("+ 0.021 for cross-validation" in criterion.expected) != expected


def test_a_loss_just_above_the_champions_is_shown_with_enough_digits():
    binary = OUTCOME_REGISTRY["binary"]
    criterion = PromotionGate().compare_with_champion(binary, 0.469312, 0.469309, 1)
    assert not criterion.passed
    assert criterion.actual == "Log loss 0.469312"
    assert criterion.expected == "at most version 1's 0.469309"
