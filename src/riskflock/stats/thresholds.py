"""Decision thresholds: the prevalence, or the risk that reaches a sensitivity or specificity."""

from collections.abc import Sequence
from math import ceil

import numpy as np

SIGNIFICANT_DIGITS = 4
MIN_RISK = 1e-6
MAX_THRESHOLD = 0.9999
COUNT_TOLERANCE = 1e-9  # Keeps floating-point error from rounding a count up.
# For an outcome whose labels do not depend on a threshold, and for results without a prevalence.
FALLBACK_THRESHOLD = 0.5

# One risk for all scores, or one for each label of a multi-label outcome.
type Threshold = float | list[float]


def compute_prevalence_threshold(observed: np.ndarray) -> Threshold:
    """Return the fraction of events in each 0/1 column of `observed`, or a float for one column.

    A column without events, or with only events, is moved by half a row, because net benefit is
    undefined at thresholds of 0 and 1.
    """
    row_count = len(observed)
    fractions = observed.sum(axis=0).clip(0.5, row_count - 0.5) / row_count
    thresholds = [_round_threshold(fraction) for fraction in fractions]
    return thresholds if len(thresholds) > 1 else thresholds[0]


def format_threshold(threshold: Threshold, labels: Sequence[str]) -> str:
    """Return `threshold` as text, naming each of `labels` if they have their own thresholds."""
    if not isinstance(threshold, list):
        return f"{threshold:g}"
    pairs = zip(threshold, labels, strict=True)
    return ", ".join(f"{value:g} for {label}" for value, label in pairs)


def find_threshold(
    observed: np.ndarray, predicted: np.ndarray, metric: str, target: float
) -> float:
    """Return the threshold at which `metric`, "sensitivity" or "specificity", reaches `target`.

    The result has four significant digits. It is rounded away from the risk of the patient at the
    boundary, in the direction that preserves `target`, so that it does not disclose that risk.
    """
    is_sensitivity = metric == "sensitivity"
    risks = np.sort(predicted[observed == is_sensitivity])
    required_count = ceil(target * len(risks) - COUNT_TOLERANCE)
    boundary_index = -required_count if is_sensitivity else required_count - 1
    boundary_risk = max(risks[boundary_index], MIN_RISK)
    resolution = 10.0 ** (np.floor(np.log10(boundary_risk)) - (SIGNIFICANT_DIGITS - 1))
    if is_sensitivity:
        threshold = np.ceil(boundary_risk / resolution - 1) * resolution
    else:
        threshold = np.floor(boundary_risk / resolution + 1) * resolution
    return _round_threshold(threshold)


def _round_threshold(threshold: float) -> float:
    return float(f"{min(threshold, MAX_THRESHOLD):.{SIGNIFICANT_DIGITS}g}")
