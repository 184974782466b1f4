"""Curves that summarize predictions without disclosing any individual patient's values.

`observed` and `predicted` have the same shape, (n_rows,) or (n_rows, n_outputs). Except in
`average_curves`, outputs are pooled, so each element counts as one prediction.
"""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve
lazy from statsmodels.nonparametric.smoothers_lowess import lowess

from riskflock.stats.discrimination import find_comparable_rows

type Curve = tuple[np.ndarray, np.ndarray]  # x and y

RATE_GRID = np.linspace(0, 1, 101)
RECALL_TOLERANCE = 1e-12
MAX_CALIBRATION_BINS = 10
MIN_CALIBRATION_BIN_SIZE = 10
MAX_LOWESS_POINTS = 20_000
LOWESS_GRID_SIZE = 50


def compute_roc_curve(observed: np.ndarray, predicted: np.ndarray) -> Curve:
    """Return false positive rates in steps of 0.01, and the sensitivity at each."""
    false_positive_rates, true_positive_rates, _ = roc_curve(observed.ravel(), predicted.ravel())
    sensitivities = np.interp(RATE_GRID, false_positive_rates, true_positive_rates)
    return np.r_[0, RATE_GRID], np.r_[0, sensitivities]


def compute_precision_recall_curve(observed: np.ndarray, predicted: np.ndarray) -> Curve:
    """Return recalls in steps of 0.01, and the precision where each is first reached."""
    precisions, recalls, _ = precision_recall_curve(observed.ravel(), predicted.ravel())
    recall_grid = RATE_GRID[1:]
    indices = np.flip(recalls).searchsorted(recall_grid - RECALL_TOLERANCE)
    return recall_grid, np.flip(precisions)[indices]


def average_curves(
    curve: Callable[[np.ndarray, np.ndarray], Curve],
    observed: np.ndarray,
    predicted: np.ndarray,
    within: np.ndarray | None,
) -> Curve:
    """Average `curve` over outputs and over the groups in `within`, weighted as its area is.

    `curve` is `compute_roc_curve` or `compute_precision_recall_curve`. `observed` and `predicted`
    have shape (n_rows, n_outputs); an output with a constant outcome is skipped.
    """
    output_curves = []
    for events, risks in zip(observed.T, predicted.T, strict=True):
        if not np.ptp(events):
            continue
        group_curves = []
        group_weights = []
        for rows in find_comparable_rows(events, within):
            x, y = curve(events[rows], risks[rows])
            case_count = events[rows].sum()
            pair_count = case_count * (len(rows) - case_count)
            group_curves.append(y)
            group_weights.append(pair_count if curve is compute_roc_curve else case_count)
        output_curves.append(np.average(group_curves, axis=0, weights=group_weights))
    return x, np.mean(output_curves, axis=0)


def compute_grouped_calibration(observed: np.ndarray, predicted: np.ndarray) -> Curve:
    """Return the mean prediction and mean outcome in up to ten bins of at least ten predictions."""
    n_bins = min(MAX_CALIBRATION_BINS, max(1, predicted.size // MIN_CALIBRATION_BIN_SIZE))
    return _compute_bin_means(observed, predicted, n_bins)


def compute_smooth_calibration(observed: np.ndarray, predicted: np.ndarray) -> Curve:
    """Return the lowess curve of R's rms::val.prob, over the central 98% of the predictions."""
    low, high = np.quantile(predicted, [0.01, 0.99])
    grid = np.linspace(low, high, LOWESS_GRID_SIZE)
    x, y = _compute_bin_means(observed, predicted, min(predicted.size, MAX_LOWESS_POINTS))
    with np.errstate(all="ignore"):  # Lowess divides by zero when most predictions are tied.
        smoothed = lowess(y, x, it=0, delta=0.01 * np.ptp(x), is_sorted=True, return_sorted=False)
    return grid, np.interp(grid, x, smoothed)


def _compute_bin_means(observed: np.ndarray, predicted: np.ndarray, n_bins: int) -> Curve:
    """Return the mean prediction and mean outcome in `n_bins` quantile bins of `predicted`."""
    order = predicted.ravel().argsort(kind="stable")
    bin_indices = np.arange(len(order)) * n_bins // len(order)
    bin_sizes = np.bincount(bin_indices)
    predicted_sums = np.bincount(bin_indices, predicted.ravel()[order])
    observed_sums = np.bincount(bin_indices, observed.ravel()[order])
    return predicted_sums / bin_sizes, observed_sums / bin_sizes


def compute_net_benefit(
    observed: np.ndarray, predicted: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Return the net benefit of treating at `predicted >= threshold`, for each of `thresholds`."""
    true_positives = _count_at_or_above(predicted[observed == 1], thresholds)
    false_positives = _count_at_or_above(predicted[observed == 0], thresholds)
    return (true_positives - false_positives * thresholds / (1 - thresholds)) / predicted.size


def _count_at_or_above(risks: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(risks) - np.sort(risks).searchsorted(thresholds)
