"""The search for a points score: candidate items, their selection, and integer points."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from riskflock.inference.levels import MIN_PATIENTS_PER_LEVEL
from riskflock.stats.newton import NewtonState, compute_log_likelihood, solve_newton
from riskflock.stats.profile import round_to_scale

CUT_QUANTILES = (0.025, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.975)
MAX_LEVELS = 30
# At least this many training rows meet an item, and at least this many do not.
MIN_ITEM_ROWS = 5
MAX_SWAP_ROUNDS = 10
# An item that keeps less than this fraction of its variance duplicates the selected ones.
MIN_RESIDUAL_FRACTION = 1e-4
ITEM_PENALTY = 0.5  # the L2 penalty of an item's log odds ratio
SLOPE_PENALTY = 0.01
MULTIPLIERS_PER_POINT = 4
MAX_NEWTON_STEPS = 50
NEWTON_TOLERANCE = 1e-8


class ColumnCandidates(NamedTuple):
    """The candidate items of one column: one for each of the cuts or codes `values`."""

    column_index: int
    is_category: bool
    fill_value: float
    values: np.ndarray

    def build_indicators(self, X: np.ndarray) -> np.ndarray:
        """Return which rows of `X` meet each item, shape (n_rows, n_items)."""
        column = np.nan_to_num(X[:, [self.column_index]], nan=self.fill_value)
        return column == self.values if self.is_category else column >= self.values


def find_candidates(
    X: np.ndarray, index: int, is_category: bool, patients: np.ndarray
) -> ColumnCandidates:
    """Return the items of column `index` that enough rows meet, and enough do not.

    A missing value becomes the median, or the most frequent level. In a column with only one
    value, such as a checkbox, it becomes a lower value.
    """
    is_present = ~np.isnan(X[:, index])
    present_values = X[is_present, index]
    if not len(present_values):
        return ColumnCandidates(index, is_category, 0.0, np.empty(0))
    values, counts = np.unique(present_values, return_counts=True)
    fill_value = values[counts.argmax()] if is_category else np.median(present_values)
    if len(values) == 1:
        fill_value = values[0] - 1
    if is_category or len(values) <= len(CUT_QUANTILES):
        # A value that fewer patients have would disclose theirs.
        values = np.array(
            [
                value
                for value in values[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
                if len(np.unique(patients[X[:, index] == value])) >= MIN_PATIENTS_PER_LEVEL
            ]
        )
    else:
        values = _compute_round_cuts(present_values)
    candidates = ColumnCandidates(index, is_category, float(fill_value), np.sort(values))
    row_counts = candidates.build_indicators(X).sum(axis=0)
    is_frequent = np.minimum(row_counts, len(X) - row_counts) >= MIN_ITEM_ROWS
    return candidates._replace(values=candidates.values[is_frequent])


def _compute_round_cuts(values: np.ndarray) -> np.ndarray:
    """Return `CUT_QUANTILES` of `values`, rounded to at most a fifth of the interquartile range."""
    low, high, *cuts = np.quantile(values, [0.25, 0.75, *CUT_QUANTILES])
    rounded_cuts = round_to_scale(np.array(cuts), 2 * (high - low) or values.std())
    return np.unique(rounded_cuts if (values % 1).any() else np.ceil(rounded_cuts))


def compute_best_gain(indicators: np.ndarray, targets: np.ndarray) -> float:
    """Return the largest sum of squares of `targets` that one column of `indicators` explains."""
    covariances = (targets - targets.mean()) @ indicators
    return float((covariances**2 / (len(targets) * indicators.var(axis=0))).max())


def select_items(
    indicators: np.ndarray,
    targets: np.ndarray,
    source_indices: np.ndarray,
    required_indices: Collection[int],
    max_items: int,
    max_predictors: int | None = None,
) -> list[int]:
    """Return the columns of `indicators` that best fit `targets` by least squares.

    Items are added one at a time, and then each is replaced while a better one exists. Each of
    `required_indices` is among their `source_indices`, which has each item's predictor, and those
    have at most `max_predictors` distinct values.
    """
    centered = indicators - indicators.mean(axis=0)
    gram = centered.T @ centered
    covariances = targets @ centered

    def find_best_item(selected: list[int], allowed_mask: np.ndarray) -> int | None:
        projections = np.linalg.solve(gram[np.ix_(selected, selected)], gram[selected])
        variances = gram.diagonal() - (gram[selected] * projections).sum(axis=0)
        is_eligible = allowed_mask & (variances > MIN_RESIDUAL_FRACTION * gram.diagonal())
        used_indices = {*source_indices[selected].tolist(), *required_indices}
        if max_predictors and len(used_indices) >= max_predictors:
            is_eligible &= np.isin(source_indices, list(used_indices))
        if not is_eligible.any():
            return None
        residual_covariances = covariances - covariances[selected] @ projections
        gains = residual_covariances[is_eligible] ** 2 / variances[is_eligible]
        # Rounding resolves a tie, such as between a category's two levels, to the first item.
        return int(np.flatnonzero(is_eligible)[gains.round(9).argmax()])

    slot_masks = [source_indices == index for index in required_indices]
    slot_masks += [np.ones(len(gram), bool)] * (max_items - len(slot_masks))
    items: list[int] = []
    item_masks = []
    for mask in slot_masks:
        if (item := find_best_item(items, mask)) is not None:
            items.append(item)
            item_masks.append(mask)
    for _ in range(MAX_SWAP_ROUNDS):
        previous_items = list(items)
        for slot, mask in enumerate(item_masks):
            if (item := find_best_item(items[:slot] + items[slot + 1 :], mask)) is not None:
                items[slot] = item
        if items == previous_items:
            break
    return items


class IntegerFit(NamedTuple):
    """Signed integer `points` for each item, and the logistic line of their total."""

    points: np.ndarray
    intercept: float
    slope: float


def fit_integer_points(
    indicators: np.ndarray, targets: np.ndarray, required_mask: np.ndarray, max_points: int
) -> IntegerFit:
    """Return the best rounded multiple of the items' log odds ratios, up to `max_points` each.

    `targets` lie between 0 and 1. An item of `required_mask` is never rounded to 0.
    """
    coefficients = _fit_logistic(indicators, targets, ITEM_PENALTY)[1:]
    signs = np.where(coefficients < 0, -1, 1)
    magnitudes = np.abs(coefficients) / (np.abs(coefficients).max(initial=0) or 1)
    fits: dict[float, IntegerFit] = {}
    for multiplier in np.linspace(1, max_points, MULTIPLIERS_PER_POINT * (max_points - 1) + 1):
        points = signs * np.maximum(np.rint(multiplier * magnitudes), required_mask).astype(int)
        totals = indicators @ points
        intercept, slope = _fit_logistic(totals[:, None], targets, SLOPE_PENALTY)
        logits = intercept + slope * totals
        # This is linear in `targets`, so it also holds for values between 0 and 1.
        log_likelihood = targets @ logits + compute_log_likelihood(np.zeros(len(logits)), logits)
        fits.setdefault(round(log_likelihood, 2), IntegerFit(points, intercept, slope))
    return fits[max(fits)]


def _fit_logistic(features: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return the intercept and the coefficients of a ridge-penalised logistic regression."""
    design = np.column_stack([np.ones(len(targets)), features])
    penalties = np.array([0, *[penalty] * features.shape[1]])

    def take_step(state: NewtonState) -> tuple[np.ndarray, bool]:
        gradient = design.T @ state.residuals - penalties * state.coefficients
        information = design.T * state.variances @ design + np.diag(penalties)
        step = np.linalg.solve(information, gradient)
        # A step that changes no logit by more than 2 cannot overshoot far.
        step /= max(1, np.abs(design @ step).max() / 2)
        return state.coefficients + step, np.abs(step).max() < NEWTON_TOLERANCE

    start = np.array([logit(targets.mean()), *np.zeros(features.shape[1])])
    return solve_newton(targets, start, design.dot, take_step, MAX_NEWTON_STEPS)
