"""Differences between models survive both sources of variance, and the AUC is not biased by folds."""

import numpy as np
import pytest
import simulation
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from riskflock.evaluation.comparison import compare_model_pairs, estimate_fold_differences
from riskflock.evaluation.optimism import OptimismEstimate
from riskflock.evaluation.pooling import select_ranking_scope
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.sections.optimism import format_optimism_cells


def make_predictions(events, risks, folds, patients=None):
    row_count = len(events)
    return OutOfFoldPredictions(
        BinaryOutcome,
        events[:, None] * 1.0,
        risks[:, None],
        threshold=np.full(row_count, 0.5),
        patients=np.arange(row_count) if patients is None else patients,
        repeats=np.zeros(row_count, int),
        folds=folds,
    )


def predict_training_prevalence(events, folds):
    return np.array([events[folds != fold].mean() for fold in folds])


def test_folds_that_agree_do_not_narrow_the_interval_below_that_of_the_patients():
    rng = np.random.default_rng(0)
    # The three folds have the same values, so there is no variance between them.
    events = np.tile(rng.random(50) < 0.4, 3)
    risks = np.tile(expit(events[:50] - 0.9 + rng.standard_normal((2, 50))), 3)
    folds = np.repeat(np.arange(3), 50)
    models = {
        "bp": make_predictions(events, risks[0], folds),
        "logistic": make_predictions(events, risks[1], folds),
    }
    row_losses = -np.log(np.where(events, risks, 1 - risks))
    patient_interval = stats.ttest_rel(*row_losses).confidence_interval()
    fold_means = estimate_fold_differences(models, [("bp", "logistic")], 0.5)
    assert fold_means["bp", "logistic", "log_loss"].p_value < 0.001
    assert patient_interval.low < 0 < patient_interval.high

    difference = compare_model_pairs(models, 0.5, 0)[0]

    assert difference.low <= patient_interval.low
    assert difference.high >= patient_interval.high
    assert difference.p > 0.05


def test_a_difference_in_one_fold_is_not_significant_however_many_patients_it_has():
    rng = np.random.default_rng(0)
    events = rng.random(1500) < 0.4
    risks = expit(2 * events - 1.4 + rng.standard_normal(1500))
    folds = np.arange(1500) % 3
    models = {
        "bp": make_predictions(events, np.where(folds == 0, 1 - risks, risks), folds),
        "logistic": make_predictions(events, risks, folds),
    }
    assert not any(difference.is_significant for difference in compare_model_pairs(models, 0.5, 0))


def test_the_quoted_differences_are_those_of_the_performance_table():
    rng = np.random.default_rng(0)
    events = np.arange(200) < 25
    folds = np.arange(200) % 5
    risks = expit(events - 2 + rng.standard_normal((2, 200)))
    risks[0] *= (folds + 1) / 5  # changes the pooled AUC, but no fold's
    models = {
        "bp": make_predictions(events, risks[0], folds),
        "logistic": make_predictions(events, risks[1], folds),
    }
    actual = {d.metric: d.value for d in compare_model_pairs(models, 0.25, 0)}
    expected = {
        "log_loss": log_loss(events, risks[0]) - log_loss(events, risks[1]),
        "auc": roc_auc_score(events, risks[0]) - roc_auc_score(events, risks[1]),
    }
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "event_row_counts",
    [
        pytest.param([5] * 7, id="35 event rows from 7 patients"),
        pytest.param([20, *[1] * 29], id="30 event patients with unequal visits"),
    ],
)
def test_a_model_without_information_has_an_auc_of_one_half(event_row_counts):
    patients = np.repeat(np.arange(len(event_row_counts) + 60), [*event_row_counts, *[5] * 60])
    events = patients < len(event_row_counts)
    folds = patients % 5
    risks = predict_training_prevalence(events, folds)
    assert roc_auc_score(events, risks) < 0.45
    predictions = select_ranking_scope(make_predictions(events, risks, folds, patients), False)
    assert predictions.compute_primary_values()["auc"] == pytest.approx(0.5)


def test_balanced_folds_with_enough_events_are_pooled():
    events = np.arange(300) < 52
    predictions = make_predictions(events, np.full(300, 0.2), np.arange(300) % 5)
    assert not select_ranking_scope(predictions, by_site=False).within_folds
    assert select_ranking_scope(predictions, by_site=True).within_folds


@pytest.mark.parametrize(
    ("standard_error", "resample_count", "expected"),
    [(0.02, 200, "0.900"), (0.02, 3, "not estimable"), (0.8, 200, "not estimable")],
)
def test_an_imprecise_optimism_correction_is_not_shown(standard_error, resample_count, expected):
    estimate = OptimismEstimate(1.2, 0.3, standard_error, resample_count)
    assert format_optimism_cells(estimate, METRIC_REGISTRY["calibration_slope"])[-1] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        simulation.Design(124, fold_count=3),
        simulation.Design(300, fold_count=10, intercept=simulation.RARE_EVENT_INTERCEPT),
        simulation.Design(60, visit_count=4, repeat_count=4),
    ],
)
def test_equal_models_are_called_different_at_most_5_percent_of_the_time(design):
    equal_models = (simulation.FIRST_MODEL, simulation.SECOND_MODEL)
    assert simulation.estimate_rejection_rates(design, equal_models, 300, jobs=1)[1] <= 0.05
