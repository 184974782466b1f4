"""The performance curves and histograms of held-out predictions, each as (x, y) arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.stats import curves
from riskflock.stats.calibration_band import compute_lowess_standard_errors
from riskflock.stats.curves import Curve

NORMAL_CRITICAL_VALUE = 1.96
HISTOGRAM_BIN_COUNT = 20
DECISION_THRESHOLD_COUNT = 80
MAX_DECISION_THRESHOLD = 0.95


class Histogram(NamedTuple):
    """Bin `edges`, shape (n_bins + 1,), and the `proportions` in the bins, shape (n_bins,)."""

    edges: np.ndarray
    proportions: np.ndarray


def compute_prevalence(predictions: OutOfFoldPredictions) -> float:
    """Return the proportion of events, pooled over any classes or labels."""
    return float(predictions.observed.mean())


def compute_median_threshold(predictions: OutOfFoldPredictions) -> float:
    """Return the median risk threshold. Thresholds differ if each fold selects its own."""
    return float(np.median(predictions.threshold))


def compute_mean_roc_curve(predictions: OutOfFoldPredictions) -> Curve:
    """Return the ROC curve, averaged over classes and folds in the same way as the AUC."""
    return _average_curves(curves.compute_roc_curve, predictions)


def compute_mean_precision_recall_curve(predictions: OutOfFoldPredictions) -> Curve:
    """Return the precision-recall curve, averaged in the same way as the average precision."""
    return _average_curves(curves.compute_precision_recall_curve, predictions)


def _average_curves(
    compute_curve: Callable[[np.ndarray, np.ndarray], Curve], predictions: OutOfFoldPredictions
) -> Curve:
    split_indices = None
    if predictions.within_folds:
        split_indices = predictions.repeats * (predictions.folds.max() + 1) + predictions.folds
    return curves.average_curves(
        compute_curve, predictions.observed, predictions.predicted, split_indices
    )


def compute_calibration_curve(predictions: OutOfFoldPredictions) -> Curve:
    """Return the lowess calibration curve, pooled over any classes or labels."""
    predicted, observed = curves.compute_smooth_calibration(
        predictions.observed, predictions.predicted
    )
    if predictions.outcome_type.is_classification:
        observed = np.clip(observed, 0, 1)  # a local regression is not bounded
    return predicted, observed


def compute_calibration_band(predictions: OutOfFoldPredictions, curve: Curve) -> Curve:
    """Return the pointwise 95% limits, (low, high), of the calibration `curve` of `predictions`."""
    grid, smoothed = curve
    predicted = predictions.predicted.ravel()
    residuals = predictions.observed.ravel() - np.interp(predicted, grid, smoothed)
    _, patient_indices = np.unique(predictions.patients, return_inverse=True)
    patient_indices = patient_indices.repeat(predictions.predicted.shape[1])
    standard_errors = compute_lowess_standard_errors(predicted, residuals, patient_indices, grid)
    half_widths = NORMAL_CRITICAL_VALUE * standard_errors
    low = smoothed - half_widths
    high = smoothed + half_widths
    if predictions.outcome_type.is_classification:
        return low.clip(0, 1), high.clip(0, 1)
    return low, high


def compute_prediction_histogram(predictions: OutOfFoldPredictions) -> Histogram:
    """Return the distribution of the predictions, from their 1st to 99th percentile."""
    return _compute_central_histogram(predictions.predicted.ravel())


def compute_calibration_points(predictions: OutOfFoldPredictions) -> Curve:
    """Return the mean prediction and the mean outcome in quantile groups of the predictions."""
    return curves.compute_grouped_calibration(predictions.observed, predictions.predicted)


def choose_decision_thresholds(predictions: OutOfFoldPredictions) -> np.ndarray:
    """Return a grid that covers 99% of the risks, the risk threshold and the prevalence."""
    upper_limit = max(
        float(np.quantile(predictions.predicted, 0.99)),
        1.2 * compute_median_threshold(predictions),
        2 * compute_prevalence(predictions),
    )
    upper_limit = min(MAX_DECISION_THRESHOLD, upper_limit)
    step = upper_limit / DECISION_THRESHOLD_COUNT
    return np.linspace(step, upper_limit, DECISION_THRESHOLD_COUNT)


def compute_decision_curve(predictions: OutOfFoldPredictions, thresholds: np.ndarray) -> Curve:
    """Return the model's net benefit at each of `thresholds`."""
    observed = predictions.observed
    return thresholds, curves.compute_net_benefit(observed, predictions.predicted, thresholds)


def compute_treat_all_curve(predictions: OutOfFoldPredictions, thresholds: np.ndarray) -> Curve:
    """Return the net benefit of treating every patient, at each of `thresholds`."""
    observed = predictions.observed
    return thresholds, curves.compute_net_benefit(observed, np.ones(observed.shape), thresholds)


def compute_risk_histogram(predictions: OutOfFoldPredictions, has_event: bool) -> Histogram:
    """Return the distribution of predicted risk in the rows with, or without, the event."""
    upper_limit = min(1, np.ceil(predictions.predicted.max() * 10) / 10) or 1
    edges = np.linspace(0, upper_limit, HISTOGRAM_BIN_COUNT + 1)
    risks = predictions.predicted[predictions.observed == has_event]
    counts, _ = np.histogram(risks, edges)
    return Histogram(edges, counts / max(len(risks), 1))


def compute_residual_histogram(predictions: OutOfFoldPredictions) -> Histogram:
    """Return the distribution of observed minus predicted, from its 1st to 99th percentile."""
    return _compute_central_histogram((predictions.observed - predictions.predicted).ravel())


def _compute_central_histogram(values: np.ndarray) -> Histogram:
    limits = tuple(np.quantile(values, [0.01, 0.99]))
    counts, edges = np.histogram(values, HISTOGRAM_BIN_COUNT, limits)
    return Histogram(edges, counts / len(values))
