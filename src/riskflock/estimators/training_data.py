"""A network's training data, and its split into validation folds for early stopping."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from riskflock.stats.splits import assign_deciles

MIN_VALIDATION_ROWS = 2
# Identical rows count as distinct patients if a row expects at least this many matches by chance.
MIN_EXPECTED_MATCHES = 0.1


@dataclass(frozen=True)
class TrainingData:
    """The arrays that a network is trained on.

    Attributes
    ----------
    inputs, targets : shapes (n_rows, n_features) and (n_rows, n_outputs).
    sample_weights : shape (n_rows,).
    groups : each row's patient identifier, shape (n_rows,), or None.
    """

    inputs: np.ndarray
    targets: np.ndarray
    sample_weights: np.ndarray
    groups: np.ndarray | None = None

    def select_rows(self, index: np.ndarray) -> Self:
        """Return the rows at `index`, an array of indices or a boolean mask."""
        return type(self)(
            inputs=self.inputs[index],
            targets=self.targets[index],
            sample_weights=self.sample_weights[index],
            groups=None if self.groups is None else self.groups[index],
        )

    def merge_duplicates(self) -> Self:
        """Sort the rows and merge identical ones, summing their sample weights.

        A fit is then independent of the row order, a weight of 2 is exactly a repeated row, and a
        duplicate cannot leak a training row into the validation fold.
        """
        first_indices, inverse = _find_unique_rows(np.hstack([self.inputs, self.targets]))
        merged_weights = np.bincount(inverse, self.sample_weights)
        return replace(self.select_rows(first_indices), sample_weights=merged_weights)

    def draw_validation_weights(
        self, n_networks: int, n_folds: int, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return the sample weights of one stratified fold per network, (n_networks, n_rows).

        Returns None if any fold has fewer than `MIN_VALIDATION_ROWS` rows.
        """
        n_repeats = ceil(n_networks / n_folds)
        repeats = [self._assign_validation_folds(n_folds, rng) for _ in range(n_repeats)]
        fractions = np.concatenate(repeats)[:n_networks]
        if np.count_nonzero(fractions, axis=1).min() < MIN_VALIDATION_ROWS:
            return None
        return fractions * self.sample_weights

    def _assign_validation_folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Distribute the patients over `n_folds` folds, round-robin by outcome stratum.

        Returns the fraction of each row's sample weight that each fold has, (n_folds, n_rows).
        """
        first_rows = group_indices = np.arange(len(self.sample_weights))
        if self.groups is not None:
            _, first_rows, group_indices = np.unique(
                self.groups, return_index=True, return_inverse=True
            )
        n_groups = len(first_rows)
        sample_counts = np.ones(n_groups)
        if self.groups is None and self._has_chance_duplicates():
            sample_counts = self.sample_weights / min(1, self.sample_weights.min())

        order = np.lexsort((rng.random(n_groups), self._assign_strata()[first_rows]))
        cumulative_counts = np.empty(n_groups)
        cumulative_counts[order] = np.cumsum(sample_counts[order])
        counts_after = _count_samples_per_fold(cumulative_counts, n_folds)
        counts_before = _count_samples_per_fold(cumulative_counts - sample_counts, n_folds)
        fractions = (counts_after - counts_before) / sample_counts
        return fractions.clip(0, 1)[:, group_indices]

    def _assign_strata(self) -> np.ndarray:
        """Return each row's class index, or its decile for a continuous outcome."""
        if ((self.targets == 0) | (self.targets == 1)).all():
            _, class_indices = _find_unique_rows(self.targets)
            return class_indices
        return assign_deciles(self.targets[:, 0])

    def _has_chance_duplicates(self) -> bool:
        """Return whether distinct patients often have equal inputs, as with few binary features.

        A merged row then represents many patients, who belong in different folds.
        """
        expected_matches = float(len(self.inputs))
        for column in self.inputs.T:
            expected_matches *= np.square(np.unique_counts(column).counts / len(column)).sum()
            if expected_matches < MIN_EXPECTED_MATCHES:
                return False
        return True


def _count_samples_per_fold(totals: np.ndarray, n_folds: int) -> np.ndarray:
    """Return the fold sizes after round-robin assignment of `totals`, (n_folds, len(totals))."""
    fold_indices = np.arange(n_folds)[:, None]
    return totals // n_folds + np.clip(totals % n_folds - fold_indices, 0, 1)


def _find_unique_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each unique row of `values`, and the inverse index."""
    # Rows are compared as bytes. np.unique(axis=0) is several times slower, and its different
    # sort order would change the validation folds, and so every seeded fit.
    values = np.ascontiguousarray(values)
    keys = values.view(f"V{values.itemsize * values.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices, inverse
