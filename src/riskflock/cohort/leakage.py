"""Detection of target leakage, such as a predictor that was recorded after the diagnosis."""

from collections.abc import Iterator
from itertools import combinations
from math import lgamma, log
from typing import NamedTuple

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.utils.findings import Finding, make_stop, make_warning
from riskflock.utils.formatting import quote_value

MIN_LEAKAGE_STRENGTH = 0.995
MIN_WARNING_AUC = 0.95
MIN_WARNING_CORRELATION = 0.9
# In a small, wide table, some predictor separates the classes by chance. Leakage requires this
# many permutations of the outcome for each predictor.
MIN_PERMUTATIONS_PER_PREDICTOR = 1000
# A numeric column with at most this many distinct values may hold unordered codes.
MAX_UNORDERED_VALUES = 10
MIN_ROWS_PER_LEVEL = 5
MIN_PRESENT_FRACTION = 0.5


class _Association(NamedTuple):
    """An AUC or |Spearman's rho|, and the log of the count of the outcome's permutations."""

    strength: float = 0.0
    log_permutation_count: float = 0.0


def detect_target_leakage(cohort: Cohort, kept_names: set[str]) -> Iterator[Finding]:
    """Yield a finding for each predictor that alone predicts an outcome column very well.

    It is a stop if the prediction is nearly perfect, unless the predictor is in `kept_names`.
    """
    schema = cohort.schema
    if schema.outcome.is_classification:
        metric_name = "an AUC"
        min_strength = MIN_WARNING_AUC
        compute_association = _compute_separation
    else:
        metric_name = "a rank correlation"
        min_strength = MIN_WARNING_CORRELATION
        compute_association = _compute_rank_correlation
    category_indices = set(schema.category_indices)
    min_log_permutation_count = log(MIN_PERMUTATIONS_PER_PREDICTOR * len(schema.predictors))
    targets = cohort.y.reshape(len(cohort.y), -1).T
    for outcome_name, y in zip(schema.outcome.columns, targets, strict=True):
        for index, predictor in enumerate(schema.predictors):
            association = compute_association(cohort.X[:, index], y, index in category_indices)
            if not association.strength >= min_strength:  # also skips NaN
                continue
            name = predictor.name
            summary = (
                f"{quote_value(name)} alone predicts {quote_value(outcome_name)} with "
                f"{metric_name} of {association.strength:.3f}."
            )
            is_leakage = (
                association.strength >= MIN_LEAKAGE_STRENGTH
                and association.log_permutation_count > min_log_permutation_count
            )
            if is_leakage and name not in kept_names:
                message = (
                    f"{summary} This suggests target leakage: it may have been recorded after the "
                    "outcome, or be derived from it. Give it to --drop, or to --keep if it is "
                    "known at prediction time (table.drop and table.keep in params.yaml)."
                )
                yield make_stop("giveaway", message, name, {"table.drop": [name]})
            else:
                message = f"{summary} Check that it is known at prediction time."
                yield make_warning("strong", message, name)


def _compute_rank_correlation(column: np.ndarray, y: np.ndarray, is_category: bool) -> _Association:
    """Return |Spearman's rho|. A category's levels are ordered by their mean outcome rank."""
    present_mask = ~np.isnan(column)
    values = pd.Series(column[present_mask])
    ranks = pd.Series(y[present_mask]).rank()
    if present_mask.mean() < MIN_PRESENT_FRACTION or values.nunique() < 2 or ranks.nunique() < 2:
        return _Association()
    if is_category:
        if len(values) < MIN_ROWS_PER_LEVEL * values.nunique():
            return _Association()
        values = ranks.groupby(values).transform("mean")
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(values.rank(), ranks)[0, 1]
    return _Association(abs(correlation), lgamma(len(values) + 1))


def _compute_separation(column: np.ndarray, y: np.ndarray, is_category: bool) -> _Association:
    """Return the best mean pairwise AUC of the column's values, its missingness, or both."""
    values, value_indices = np.unique(column, return_inverse=True)  # NaN sorts last
    class_count = y.max() + 1
    flat_counts = np.bincount(value_indices * class_count + y, minlength=len(values) * class_count)
    counts: np.ndarray = flat_counts.reshape(len(values), class_count).astype(float)
    if is_category:
        # A rare level overfits any outcome, so the rare levels are pooled.
        rare_mask = (counts.sum(axis=1) < MIN_ROWS_PER_LEVEL) & ~np.isnan(values)
        if rare_mask.any():
            counts = np.vstack([counts[rare_mask].sum(axis=0), counts[~rare_mask]])
    max_unordered_values = min(MAX_UNORDERED_VALUES, len(y) / MIN_ROWS_PER_LEVEL)
    is_unordered = is_category or len(values) <= max_unordered_values

    # Missing values are ranked last, ranked first, or omitted if enough of each class remains.
    contingency_tables = [counts]
    if np.isnan(values[-1]):
        contingency_tables.append(np.roll(counts, 1, axis=0))
        if (counts[:-1].sum(axis=0) >= MIN_PRESENT_FRACTION * counts.sum(axis=0)).all():
            contingency_tables.append(counts[:-1])
    return max(_compute_mean_auc(table, is_unordered) for table in contingency_tables)


def _compute_mean_auc(counts: np.ndarray, is_unordered: bool) -> _Association:
    """Return the mean AUC over pairs of classes. `counts` has shape (n_values, n_classes)."""
    class_totals = counts.sum(axis=0)
    class_pairs = combinations(counts.T[class_totals > 0], 2)
    aucs = [_compute_auc(first, second, is_unordered) for first, second in class_pairs]
    if not aucs:
        return _Association()
    log_denominator = sum(lgamma(total + 1) for total in class_totals)
    return _Association(sum(aucs) / len(aucs), lgamma(class_totals.sum() + 1) - log_denominator)


def _compute_auc(first_counts: np.ndarray, second_counts: np.ndarray, is_unordered: bool) -> float:
    """Return the AUC in its better direction, from two classes' counts at each value."""
    if is_unordered:
        order = np.argsort(second_counts / np.maximum(first_counts + second_counts, 1))
        first_counts = first_counts[order]
        second_counts = second_counts[order]
    concordant_count = second_counts @ (first_counts.cumsum() - first_counts / 2)
    auc = concordant_count / (first_counts.sum() * second_counts.sum())
    return float(max(auc, 1 - auc))
