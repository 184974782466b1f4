"""Discovery of a patient identifier from the rows that share its values, whatever its name.

Rows with nearly equal values of a measurement are as alike as rows with equal values. Rows with
consecutive identifiers are not.
"""

import numpy as np
import pandas as pd

from riskflock.cohort.concordance import (
    MIN_GROUP_COUNT,
    compare_distances,
    compute_explained_fraction,
    compute_min_z_score,
    compute_normal_scores,
    count_repeated_values,
    pair_rows,
    sample_by_value,
)

SAMPLE_ROWS = 1000
MAX_CANDIDATES = 6
# The reduction in distance that is evidence, as a fraction of the distance between random rows.
MIN_RELATIVE_REDUCTION = 0.35
MIN_CONCORDANT_COLUMNS = 2
# A larger group without a concordant outcome is more likely to be a ward or a diagnosis.
MAX_ROWS_PER_PATIENT = 20
MAX_GROUP_FRACTION = 0.2
# A ratio with many decimals is equal only if its terms are. They explain this much of it.
MIN_DERIVED_FRACTION = 0.6
MAX_REGRESSION_INPUTS = 4
MIN_REGULAR_FRACTION = 0.6
MAX_MEASURED_VALUES = 100
MIN_RECORD_NUMBER = 10_000


def find_grouping_columns(matrix: np.ndarray, targets: np.ndarray) -> list[int]:
    """Return the indices of the columns of `matrix` whose equal values mark one patient's rows.

    `targets` has shape (n_rows, n_targets). The column with most repeated values is first.
    """
    repeat_counts = count_repeated_values(matrix[: 4 * SAMPLE_ROWS])
    order = np.argsort(-repeat_counts, kind="stable")
    # In a large shuffled table, the first rows hold few repeats of any identifier.
    is_sampled = len(matrix) > 4 * SAMPLE_ROWS
    candidates = [
        int(index) for index in order if is_sampled or repeat_counts[index] >= MIN_GROUP_COUNT
    ]
    if len(candidates) > MAX_CANDIDATES and is_sampled:
        distinct_counts = [len(pd.unique(column)) for column in matrix[:SAMPLE_ROWS].T]
        finest_indices = np.argsort(distinct_counts)[::-1][: MAX_CANDIDATES // 2]
        candidates = list(dict.fromkeys([*finest_indices.tolist(), *candidates]))
    candidates = candidates[:MAX_CANDIDATES]
    return [index for index in candidates if _is_grouping(matrix, targets, index, len(candidates))]


def has_serial_values(column: np.ndarray) -> bool:
    """Return whether numbers look assigned: in sequence, sorted, or long integers."""
    values = pd.unique(column[~np.isnan(column)])
    steps = np.diff(np.sort(values))
    # Ages and heights are consecutive too, but are few, and do not start at a round number.
    is_regular = np.isclose(steps, steps.min()).mean() >= MIN_REGULAR_FRACTION and (
        len(values) > MAX_MEASURED_VALUES or values.min() % 100 <= 1
    )
    is_sorted = (np.diff(values) > 0).all()
    is_long = values.min() >= MIN_RECORD_NUMBER and not (values % 1).any()
    return bool(is_regular or is_sorted or is_long)


def _is_grouping(matrix: np.ndarray, targets: np.ndarray, index: int, test_count: int) -> bool:
    row_indices = sample_by_value(matrix[:, index], SAMPLE_ROWS)
    codes = pd.factorize(matrix[row_indices, index], sort=True)[0]
    group_sizes = np.bincount(codes)
    repeated_count = np.count_nonzero(group_sizes > 1)
    if repeated_count < MIN_GROUP_COUNT or group_sizes.max() > MAX_GROUP_FRACTION * len(codes):
        return False

    target_count = targets.shape[1]
    scores = compute_normal_scores(np.column_stack([targets[row_indices], matrix[row_indices]]))
    reductions, z_scores = _compare_with_adjacent_groups(scores, codes)
    is_concordant = (reductions >= MIN_RELATIVE_REDUCTION) & (
        z_scores >= compute_min_z_score(test_count)
    )
    is_concordant[target_count + index] = False
    concordant_indices = np.flatnonzero(is_concordant[target_count:])
    has_small_groups = len(codes) <= MAX_ROWS_PER_PATIENT * len(group_sizes)
    if not is_concordant[:target_count].any() and not (
        has_small_groups and len(concordant_indices) >= MIN_CONCORDANT_COLUMNS
    ):
        return False

    strongest_first = np.argsort(-reductions[target_count + concordant_indices], kind="stable")
    input_count = max(MAX_REGRESSION_INPUTS, repeated_count // MIN_GROUP_COUNT)
    input_indices = concordant_indices[strongest_first[:input_count]]
    values = matrix[:: max(1, len(matrix) // SAMPLE_ROWS), [*input_indices, index]]
    complete_values = values[~np.isnan(values).any(axis=1)]
    if len(complete_values) < 2 * MIN_GROUP_COUNT:
        return True
    complete_scores = compute_normal_scores(complete_values)
    fraction = compute_explained_fraction(complete_scores[:, :-1], complete_scores[:, -1])
    return fraction < MIN_DERIVED_FRACTION


def _compare_with_adjacent_groups(
    scores: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, by column, how much nearer rows are within groups than between adjacent groups.

    The first array is a fraction of the distance between random rows, and the second its z-score.
    """
    rng = np.random.default_rng(0)
    first_rows, second_rows = pair_rows(codes, rng)
    group_codes = codes[first_rows]
    group_sizes = np.bincount(codes)
    group_starts = group_sizes.cumsum() - group_sizes
    order = np.argsort(codes, kind="stable")
    scores = np.ascontiguousarray(scores, np.float32)
    first_scores = scores[first_rows]
    offsets = (-2, -1, 1, 2)
    control_distances = np.zeros_like(first_scores)
    for offset in offsets:
        adjacent_codes = (group_codes + offset).clip(0, len(group_sizes) - 1)
        positions = group_starts[adjacent_codes] + rng.integers(group_sizes[adjacent_codes])
        control_distances += np.abs(first_scores - scores[order[positions]]) / len(offsets)
    paired_distances = np.abs(first_scores - scores[second_rows])
    result = compare_distances(paired_distances, control_distances, group_codes)
    random_distances = np.abs(scores - scores[rng.permutation(len(scores))]).mean(axis=0)
    return result.reduction / np.where(random_distances > 0, random_distances, 1), result.z_score
