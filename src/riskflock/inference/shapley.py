"""Shapley values against one reference row (baseline Shapley; Sundararajan and Najmi 2020)."""

from collections.abc import Callable
from math import comb

import numpy as np

MAX_BATCH_CELLS = 1_000_000


class ShapleyDesign:
    """The coalitions to score for `predictor_count` predictors, in about `evaluation_count` rows.

    The values are exact if there are no more coalitions than that. Otherwise they are means over
    fixed random permutations and their reverses, which is exact for pairwise interactions. In both
    cases they add up to the difference between a row's score and the reference's.

    Attributes
    ----------
    ranks : each predictor's position in each permutation, shape (n_permutations, n_predictors), or
        None if the values are exact.
    coalition_count : the number of evaluations for each row.
    """

    def __init__(self, predictor_count: int, evaluation_count: int) -> None:
        self.predictor_count = predictor_count
        self.ranks: np.ndarray | None = None
        self.coalition_count = 2**predictor_count
        if self.coalition_count > evaluation_count:
            pair_count = max(1, evaluation_count // (2 * (predictor_count + 1)))
            ranks = np.random.default_rng(0).random((pair_count, predictor_count)).argsort(axis=1)
            self.ranks = np.vstack([ranks, predictor_count - 1 - ranks])
            self.coalition_count = len(self.ranks) * (predictor_count + 1)

    def compute_values(
        self,
        compute_scores: Callable[[np.ndarray], np.ndarray],
        inputs: np.ndarray,
        reference: np.ndarray,
        score_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the Shapley values of `inputs`, shape (n_rows, n_predictors).

        `compute_scores` maps inputs to shape (n_rows, n_scores). `reference` has shape
        (n_predictors,), and `score_indices`, shape (n_rows,), selects each row's explained score.
        """
        values = np.empty(inputs.shape)
        batch_size = max(1, MAX_BATCH_CELLS // self.predictor_count)
        rows_per_block = max(1, batch_size // self.coalition_count)
        for first_row in range(0, len(inputs), rows_per_block):
            block_row_count = min(rows_per_block, len(inputs) - first_row)
            scores = np.empty(block_row_count * self.coalition_count)
            for start in range(0, len(scores), batch_size):
                indices = np.arange(start, min(start + batch_size, len(scores)))
                rows = first_row + indices // self.coalition_count
                masks = self._build_masks(indices % self.coalition_count)
                batch_scores = compute_scores(np.where(masks, inputs[rows], reference))
                scores[indices] = batch_scores[indices - start, score_indices[rows]]
            block = slice(first_row, first_row + block_row_count)
            values[block] = self._average_differences(scores.reshape(block_row_count, -1))
        return values

    def _build_masks(self, coalitions: np.ndarray) -> np.ndarray:
        """Mark the members of the `coalitions` with these indices, shape (n, n_predictors)."""
        if self.ranks is None:
            return (coalitions[:, None] >> np.arange(self.predictor_count)) & 1 == 1
        permutations, sizes = np.divmod(coalitions, self.predictor_count + 1)
        return self.ranks[permutations] < sizes[:, None]

    def _average_differences(self, scores: np.ndarray) -> np.ndarray:
        """Map the coalitions' `scores`, shape (n_rows, coalition_count), to Shapley values."""
        predictor_count = self.predictor_count
        if self.ranks is not None:
            differences = np.diff(scores.reshape(len(scores), len(self.ranks), -1))
            return np.take_along_axis(differences, self.ranks[None], axis=2).mean(axis=1)
        coalitions = np.arange(self.coalition_count)
        coalition_counts = np.array([comb(predictor_count - 1, k) for k in range(predictor_count)])
        values = np.empty((len(scores), predictor_count))
        for predictor in range(predictor_count):
            others = coalitions[coalitions >> predictor & 1 == 0]
            weights = 1 / (predictor_count * coalition_counts[np.bitwise_count(others)])
            differences = scores[:, others | 1 << predictor] - scores[:, others]
            values[:, predictor] = differences @ weights
        return values
