"""Discovery of a key: baseline columns in which each patient's rows are equal.

Rows are also equal by chance, more often so in correlated columns, and always in a derived column
such as BMI given height and weight. So a search proposes keys, and each is then tested with the
derived columns removed, against control rows that have the same correlations.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from riskflock.cohort.concordance import (
    MIN_DERIVED_FRACTION,
    MIN_GROUP_COUNT,
    Concordance,
    compare_distances,
    compute_explained_fraction,
    compute_normal_scores,
    count_repeated_values,
    encode_tuples,
    pair_rows,
    predict_linearly,
    sample_by_value,
)

SAMPLE_ROWS = 1500
MAX_SEED_COLUMNS = 6
MAX_SEARCH_STEPS = 10
MAX_KEY_COLUMNS = 24
MAX_DISCRETE_VALUES = 10
MIN_SEARCH_Z_SCORE = 4
MIN_COLUMN_Z_SCORE = 3
# A column is evidence if its agreement has this kappa, or this ratio to that of the controls.
MIN_KAPPA = 0.5
MIN_AGREEMENT_RATIO = 3
MIN_OUTCOME_KAPPA = 0.3
# Two columns can be linked by an absent third, as weight and BMI are by height. The remaining
# columns of a key must make equal rows this many times as frequent as chance would.
LINKED_COLUMN_COUNT = 2
MIN_JOINT_RATIO = 3
# A control row is adjacent in predicted value, after noise of this many standard deviations.
CONTROL_NOISE = 0.25
CONTROL_COUNT = 4


def find_key(matrix: np.ndarray, targets: np.ndarray) -> list[int]:
    """Return the indices of the columns of `matrix` that form a key, or [] if none do.

    `targets`, shape (n_rows, n_targets), may have no column. With only two baseline columns, a key
    requires that its rows also resemble each other in a target.
    """
    if len(matrix) < 2 * MIN_GROUP_COUNT:
        return []
    tester = _KeyTester(matrix, targets)
    for candidate in _propose_keys(matrix):
        if key := tester.confirm_key(candidate):
            return key
    return []


def encode_key(key_columns: np.ndarray) -> np.ndarray:
    """Return equal codes for equal rows, and -1 for rows that share mainly missing values."""
    codes = encode_tuples(key_columns)
    group_sizes = np.bincount(codes)[codes]
    incomplete_mask = np.isnan(key_columns).any(axis=1)
    max_size = group_sizes[~incomplete_mask].max(initial=0)
    return np.where(incomplete_mask & (group_sizes > 2 * max_size), -1, codes)


def _propose_keys(matrix: np.ndarray) -> Iterator[list[int]]:
    sample = matrix[:SAMPLE_ROWS]
    repeat_counts = count_repeated_values(sample)
    column_indices = np.argsort(-repeat_counts, kind="stable")[: np.count_nonzero(repeat_counts)]
    if len(column_indices) < 2:
        return
    for seed_index in column_indices[:MAX_SEED_COLUMNS]:
        row_indices = sample_by_value(matrix[:, seed_index], SAMPLE_ROWS)
        yield from _grow_key(matrix[row_indices], int(seed_index))

    # A greedy search cannot start from coarse columns such as yes/no answers.
    adjacent_rates = (sample[1:] == sample[:-1]).mean(axis=0)
    chance_rates = (sample == np.random.default_rng(0).permutation(sample)).mean(axis=0)
    is_serial = adjacent_rates - chance_rates > MIN_OUTCOME_KAPPA * (1 - chance_rates)
    is_discrete = repeat_counts <= MAX_DISCRETE_VALUES
    for column_mask in (is_serial, is_discrete, repeat_counts > 0):
        yield column_indices[column_mask[column_indices]][:MAX_KEY_COLUMNS].tolist()


def _grow_key(sample: np.ndarray, seed_index: int) -> Iterator[list[int]]:
    """Yield ever longer keys, each with the column that agrees most among its equal rows."""
    row_count = len(sample)
    if row_count < 2 * MIN_GROUP_COUNT:
        return
    codes = np.array([pd.factorize(column)[0] for column in sample.T], np.int32)
    # A missing value agrees with no other, so it gets a code of its own.
    codes = np.where(codes < 0, row_count + np.arange(row_count, dtype=np.int32), codes)
    chance_rates = _count_equal_pairs(codes) / (row_count * (row_count - 1) / 2)
    key = [seed_index]
    key_codes = codes[seed_index]
    for _ in range(MAX_SEARCH_STEPS):
        joint_codes = key_codes * (2 * row_count) + codes
        pair_counts = _count_equal_pairs(joint_codes)
        expected_counts = pair_counts[seed_index] * chance_rates
        z_scores = (pair_counts - expected_counts) / np.sqrt(
            expected_counts * (1 - chance_rates) + 1
        )
        z_scores[key] = 0
        best_index = int(z_scores.argmax())
        if z_scores[best_index] < MIN_SEARCH_Z_SCORE or pair_counts[best_index] < MIN_GROUP_COUNT:
            return
        key = [*key, best_index]
        key_codes = pd.factorize(joint_codes[best_index])[0].astype(np.int32)
        yield key


def _count_equal_pairs(codes: np.ndarray) -> np.ndarray:
    """Return the number of pairs of equal entries in each row of `codes`."""
    sorted_codes = np.sort(codes, axis=1)
    positions = np.arange(1, codes.shape[1], dtype=np.int32)
    run_starts = np.where(sorted_codes[:, 1:] != sorted_codes[:, :-1], positions, 0)
    return (positions - np.maximum.accumulate(run_starts, axis=1)).sum(axis=1)


class _KeyTester:
    """Tests candidate keys of `matrix`. See `find_key`."""

    def __init__(self, matrix: np.ndarray, targets: np.ndarray) -> None:
        self.matrix = matrix
        self.targets = targets
        self.rng = np.random.default_rng(0)
        self.tested_keys: set[frozenset[int]] = set()

    def confirm_key(self, candidate: list[int]) -> list[int]:
        """Return the columns of `candidate` that form a key, or [] if chance explains its rows."""
        if len(candidate) < 2 or frozenset(candidate) in self.tested_keys:
            return []
        self.tested_keys.add(frozenset(candidate))
        basis = self._remove_derived_columns(candidate)
        if len(basis) < 2:
            return []
        row_indices = self._sample_rows(basis)
        values = self.matrix[np.ix_(row_indices, basis)]
        codes = encode_tuples(values)
        if np.count_nonzero(np.bincount(codes) > 1) < MIN_GROUP_COUNT:
            return []
        scores = compute_normal_scores(values)
        ratios = np.array([self._test_column(values, scores, index) for index in range(len(basis))])
        key = [index for index, ratio in zip(basis, ratios, strict=True) if ratio > 1]
        if len(key) < LINKED_COLUMN_COUNT:
            return []
        # The other columns may vary between visits, and would split a patient's rows.
        if len(key) < len(basis) and (shorter_key := self.confirm_key(key)):
            return shorter_key
        if np.sort(ratios)[:-LINKED_COLUMN_COUNT].prod() >= MIN_JOINT_RATIO:
            return basis
        return basis if self._has_concordant_target(row_indices, codes, scores) else []

    def _sample_rows(self, key: list[int]) -> np.ndarray:
        """Return a sample of the rows that are complete in `key`, by its last column's value."""
        row_indices = sample_by_value(self.matrix[:, key[-1]], 2 * SAMPLE_ROWS)
        return row_indices[~np.isnan(self.matrix[np.ix_(row_indices, key)]).any(axis=1)]

    def _remove_derived_columns(self, candidate: list[int]) -> list[int]:
        """Return the columns of `candidate` that are not derived, from the coarsest to the finest.

        A derived column may be replaced by one that it is derived from.
        """
        sample = self.matrix[self._sample_rows(candidate[::-1])]
        codes = encode_tuples(sample[:, candidate])
        first_rows, second_rows = pair_rows(codes, self.rng)
        if len(first_rows) < MIN_GROUP_COUNT:
            return []
        agreement_rates = (sample[first_rows] == sample[second_rows]).mean(axis=0)
        agreement_rates[candidate] = np.inf
        related_count = min(np.count_nonzero(agreement_rates > MIN_KAPPA), MAX_KEY_COLUMNS)
        related_indices = np.argsort(-agreement_rates, kind="stable")[:related_count]

        values = self.matrix[:SAMPLE_ROWS, related_indices]
        scores = compute_normal_scores(values)
        present_mask = ~np.isnan(values)
        distinct_counts = [len(pd.unique(column)) for column in values.T]
        # A regression on more columns than this would fit any column of so few patients.
        max_input_count = len(np.unique(codes)) // 4
        kept_positions: list[int] = []
        basis = []
        for position in np.argsort(distinct_counts, kind="stable"):
            inputs = kept_positions[max(len(kept_positions) - max_input_count, 0) :]
            if not _is_derived(scores, present_mask, inputs, position):
                kept_positions.append(position)
                if related_indices[position] in candidate:
                    basis.append(int(related_indices[position]))
        return basis

    def _test_column(self, values: np.ndarray, scores: np.ndarray, index: int) -> float:
        """Return the ratio to chance of a column's agreement among rows equal in the others.

        It is 1 if the column is no evidence.
        """
        codes = encode_tuples(np.delete(values, index, axis=1))
        predictions = predict_linearly(np.delete(scores, index, axis=1), scores[:, index])
        result = self._compare_with_controls(codes, values[:, index], predictions, np.not_equal)
        agreement = 1 - result.paired_distance.item()
        ratio = agreement / max(1 - result.control_distance.item(), 1 / len(values))
        is_large = (
            result.reduction >= MIN_KAPPA * result.control_distance or ratio >= MIN_AGREEMENT_RATIO
        )
        return ratio if is_large and result.z_score >= MIN_COLUMN_Z_SCORE else 1.0

    def _has_concordant_target(
        self, row_indices: np.ndarray, codes: np.ndarray, scores: np.ndarray
    ) -> bool:
        for target in compute_normal_scores(self.targets[row_indices]).T:
            predictions = predict_linearly(scores, target)
            result = self._compare_with_controls(codes, target, predictions, np.subtract)
            if (
                result.z_score >= MIN_COLUMN_Z_SCORE
                and result.reduction >= MIN_OUTCOME_KAPPA * result.control_distance
            ):
                return True
        return False

    def _compare_with_controls(
        self, codes: np.ndarray, column: np.ndarray, predictions: np.ndarray, distance: np.ufunc
    ) -> Concordance:
        """Compare `column` between rows with equal `codes`, and rows with similar `predictions`."""
        first_rows, second_rows = pair_rows(codes, self.rng)
        control_distances = np.zeros(len(first_rows))
        noise_scale = CONTROL_NOISE * predictions.std() or 1.0
        control_rows = np.empty(len(codes), int)
        for _ in range(CONTROL_COUNT):
            order = np.argsort(predictions + self.rng.normal(0, noise_scale, len(codes)))
            control_rows[order] = np.roll(order, 1)
            controls = column[control_rows[first_rows]]
            control_distances += np.abs(distance(column[first_rows], controls)) / CONTROL_COUNT
        paired_distances = np.abs(distance(column[first_rows], column[second_rows]))
        return compare_distances(
            paired_distances[:, None], control_distances[:, None], codes[first_rows]
        )


def _is_derived(
    scores: np.ndarray, present_mask: np.ndarray, input_indices: list[int], target_index: int
) -> bool:
    """Return whether the inputs explain the target column, in the rows that have them all."""
    indices = [*input_indices, target_index]
    complete_scores = scores[np.ix_(present_mask[:, indices].all(axis=1), indices)]
    if len(complete_scores) <= MIN_GROUP_COUNT + len(indices):
        return False
    complete_scores -= complete_scores.mean(axis=0)
    fraction = compute_explained_fraction(complete_scores[:, :-1], complete_scores[:, -1])
    return fraction >= MIN_DERIVED_FRACTION
