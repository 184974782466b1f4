"""Statistics of whether paired rows resemble each other more than control pairs do."""

from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

# Fewer groups of repeated rows than this are no evidence of repeated patients.
MIN_GROUP_COUNT = 12
FALSE_POSITIVE_RATE = 0.001
# A column is derived if the coarser columns explain this fraction of its variance.
MIN_DERIVED_FRACTION = 0.9
RIDGE_PENALTY = 1e-6


class Concordance(NamedTuple):
    """For each column, the mean distances within pairs and within controls, and their z-score."""

    paired_distance: np.ndarray
    control_distance: np.ndarray
    z_score: np.ndarray

    @property
    def reduction(self) -> np.ndarray:
        """How much nearer the paired rows are than the controls."""
        return self.control_distance - self.paired_distance


def compare_distances(
    paired_distances: np.ndarray, control_distances: np.ndarray, group_codes: np.ndarray
) -> Concordance:
    """Compare two arrays of distances, shape (n_pairs, n_columns).

    Pairs with equal `group_codes` are dependent, so each group counts once. The z-score is that of
    a sign-flip test, which assumes no distribution.
    """
    order = np.argsort(group_codes, kind="stable")
    _, starts, pair_counts = np.unique(group_codes[order], return_index=True, return_counts=True)
    paired, control = (
        np.add.reduceat(distances[order].astype(float), starts) / pair_counts[:, None]
        for distances in (paired_distances, control_distances)
    )
    differences = control - paired
    norms = np.linalg.norm(differences, axis=0)
    z_scores = differences.sum(axis=0) / np.where(norms > 0, norms, 1)
    return Concordance(paired.mean(axis=0), control.mean(axis=0), z_scores)


def compute_min_z_score(test_count: int) -> float:
    """Return the z-score that is significant among `test_count` one-sided tests (Bonferroni)."""
    return float(-ndtri(FALSE_POSITIVE_RATE / test_count))


def pair_rows(codes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of pairs of rows that chain those with each code, other than -1."""
    order = rng.permutation(np.flatnonzero(codes >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    is_pair = codes[order[1:]] == codes[order[:-1]]
    return order[:-1][is_pair], order[1:][is_pair]


def encode_tuples(matrix: np.ndarray) -> np.ndarray:
    """Return codes that are equal for the equal rows of `matrix`. NaN equals NaN."""
    codes = np.zeros(len(matrix), int)
    for column in matrix.T:
        column_codes, values = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + column_codes)[0]
    return codes


def compute_normal_scores(matrix: np.ndarray) -> np.ndarray:
    """Return each column's ranks as standardized normal quantiles. A missing value is 0."""
    row_count = len(matrix)
    columns = np.ascontiguousarray(matrix.T)
    order = np.argsort(np.where(np.isnan(columns), np.inf, columns), axis=1)
    flat_order = (order + row_count * np.arange(len(columns))[:, None]).ravel()
    sorted_values = columns.ravel()[flat_order]

    # Each run of equal values in one column gets the quantile of its middle rank.
    is_start = np.ones(len(sorted_values), bool)
    is_start[1:] = sorted_values[1:] != sorted_values[:-1]
    is_start[:: max(row_count, 1)] = True
    starts = np.flatnonzero(is_start)
    run_lengths = np.diff(starts, append=len(sorted_values))
    column_indices, ranks = np.divmod(starts, max(row_count, 1))
    present_counts = np.count_nonzero(~np.isnan(columns), axis=1).clip(1)[column_indices]
    is_present = ~np.isnan(sorted_values[starts])
    quantiles = ndtri(np.where(is_present, (ranks + run_lengths / 2) / present_counts, 0.5))

    weights = is_present * run_lengths / present_counts
    quantiles -= np.bincount(column_indices, weights * quantiles)[column_indices]
    deviations = np.sqrt(np.bincount(column_indices, weights * quantiles**2))
    quantiles *= is_present / np.where(deviations > 0, deviations, 1)[column_indices]
    scores = np.empty(len(sorted_values))
    scores[flat_order] = np.repeat(quantiles, run_lengths)
    return scores.reshape(columns.shape).T


def predict_linearly(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the least-squares fit of the centered `target` to the centered columns `inputs`."""
    gram = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
    return inputs @ np.linalg.solve(gram, inputs.T @ target)


def compute_explained_fraction(inputs: np.ndarray, target: np.ndarray) -> float:
    """Return the R² of `predict_linearly`, or 1 if `target` is constant."""
    total = target @ target
    return float(predict_linearly(inputs, target) @ target / total) if total else 1.0


def count_repeated_values(matrix: np.ndarray) -> np.ndarray:
    """Return the number of distinct values that occur more than once in each column."""
    sorted_columns = np.sort(matrix.T, axis=1)
    is_tie = sorted_columns[:, 1:] == sorted_columns[:, :-1]
    return is_tie[:, :1].sum(axis=1) + (is_tie[:, 1:] & ~is_tie[:, :-1]).sum(axis=1)


def sample_by_value(column: np.ndarray, row_count: int) -> np.ndarray:
    """Return the indices of about `row_count` rows whose values are nearest the median.

    Unlike a random sample, this keeps all rows of a patient if `column` is constant for each.
    """
    sample = column[:: max(1, len(column) // (4 * row_count))]
    present_values = np.sort(sample[~np.isnan(sample)])
    # `sample` has this many values for each `row_count` in `column`.
    width = row_count * len(sample) // len(column)
    if width >= len(present_values) - 1:
        return np.flatnonzero(~np.isnan(column))
    start = (len(present_values) - width) // 2
    low, high = present_values[[start, start + width]]
    column = np.ascontiguousarray(column)
    return np.flatnonzero((column >= low) & (column <= high))[: 2 * row_count]
