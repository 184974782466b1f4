"""Diagnostic accuracy of a binary outcome's held-out predictions, at several risk thresholds."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from riskflock.evaluation.curves import compute_prevalence
from riskflock.evaluation.predictions import Estimate, OutOfFoldPredictions, build_estimate

CANDIDATE_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95)
MAX_THRESHOLDS = 6


def select_table_thresholds(predictions: OutOfFoldPredictions) -> list[float]:
    """Return the round thresholds nearest the prevalence, within the central 98% of the risks."""
    low, high = np.quantile(predictions.predicted, [0.01, 0.99])
    prevalence = compute_prevalence(predictions)
    candidates = [threshold for threshold in CANDIDATE_THRESHOLDS if low < threshold < high]
    candidates.sort(key=lambda threshold: abs(np.log(threshold / prevalence)))
    return sorted(candidates[:MAX_THRESHOLDS])


def estimate_threshold_metrics(
    predictions: OutOfFoldPredictions, thresholds: Sequence[float | np.ndarray], seed: int
) -> list[dict[str, Estimate]]:
    """Return the metrics that are defined at each of `thresholds`, with 95% intervals.

    A threshold is one risk, or one for each prediction. Counts are pooled over any repeats.
    """
    is_event = predictions.observed[:, 0] == 1
    cell_masks = []
    for threshold in thresholds:
        is_positive = predictions.predicted[:, 0] >= threshold
        for outcome_mask in (is_event, ~is_event):
            cell_masks += [outcome_mask & is_positive, outcome_mask & ~is_positive]
    cells = np.array(cell_masks, float)
    resampled_counts = np.hstack(
        [cells @ weights for weights in predictions.iter_resample_weights(seed)]
    )
    patients_per_row = len(np.unique(predictions.patients)) / len(is_event)
    return [
        _estimate_ratios(counts, resampled, patients_per_row)
        for counts, resampled in zip(
            np.split(cells.sum(axis=1), len(thresholds)),
            np.split(resampled_counts, len(thresholds)),
            strict=True,
        )
    ]


def _estimate_ratios(
    counts: np.ndarray, resampled_counts: np.ndarray, patients_per_row: float
) -> dict[str, Estimate]:
    """Return the metrics of the confusion `counts`, shape (4,), given their resamples, (4, n)."""
    true_positives, false_negatives, false_positives, true_negatives = counts * patients_per_row
    denominators = {
        "sensitivity": true_positives + false_negatives,
        "specificity": true_negatives + false_positives,
        "ppv": true_positives + false_positives,
        "npv": true_negatives + false_negatives,
    }
    resampled = _compute_proportions(resampled_counts)
    estimates = {
        key: build_estimate(float(value), resampled[key], denominators[key])
        for key, value in _compute_proportions(counts).items()
        if np.isfinite(value)
    }
    sensitivity = estimates.get("sensitivity")
    specificity = estimates.get("specificity")
    if sensitivity is None or specificity is None:
        return estimates
    if specificity.value < 1:
        false_positive_rate = _compute_complement(specificity)
        estimates["positive_likelihood_ratio"] = _divide_estimates(sensitivity, false_positive_rate)
    if specificity.value > 0:
        false_negative_rate = _compute_complement(sensitivity)
        estimates["negative_likelihood_ratio"] = _divide_estimates(false_negative_rate, specificity)
    return estimates


def _compute_complement(proportion: Estimate) -> Estimate:
    if proportion.low is None or proportion.high is None:
        return Estimate(value=1 - proportion.value)
    return Estimate(value=1 - proportion.value, low=1 - proportion.high, high=1 - proportion.low)


def _divide_estimates(numerator: Estimate, denominator: Estimate) -> Estimate:
    """Return the ratio of two proportions, with the MOVER-R interval (Donner and Zou 2012).

    It combines their own intervals. Percentiles of the resampled ratio fail if a count is near 0.
    """
    ratio = numerator.value / denominator.value
    if not (numerator.high and denominator.low and denominator.high) or numerator.low is None:
        return Estimate(value=ratio)
    product = numerator.value * denominator.value
    # Each term is the squared estimate minus the squared distance to one of its limits.
    numerator_low = numerator.low * (2 * numerator.value - numerator.low)
    numerator_high = numerator.high * (2 * numerator.value - numerator.high)
    denominator_low = denominator.low * (2 * denominator.value - denominator.low)
    denominator_high = denominator.high * (2 * denominator.value - denominator.high)
    low = 0.0
    if product > 0:
        low = numerator_low / (product + sqrt(product**2 - numerator_low * denominator_high))
    high = (product + sqrt(product**2 - numerator_high * denominator_low)) / denominator_low
    return Estimate(value=ratio, low=low, high=high)


@np.errstate(all="ignore")
def _compute_proportions(counts: np.ndarray) -> dict[str, np.ndarray]:
    true_positives, false_negatives, false_positives, true_negatives = counts
    return {
        "sensitivity": true_positives / (true_positives + false_negatives),
        "specificity": true_negatives / (true_negatives + false_positives),
        "ppv": true_positives / (true_positives + false_positives),
        "npv": true_negatives / (true_negatives + false_negatives),
    }
