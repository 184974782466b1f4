"""Operations that fill missing values and encode categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from riskflock.inference.operations.base import Chain, Operation, OperationSpec


class Encode(Operation, type_name="encode"):
    """Makes a complete numeric matrix: numbers, then dummy variables, then missing indicators.

    Parameters
    ----------
    number_indices, medians : the numeric columns, and the value that fills each.
    categories : for each categorical column, its `index`, the `codes` and `proportions` of its
        levels, and the number of leading levels without a dummy variable, `dropped_count`.
        Any other code, and a missing value, gets the proportions.
    indicator_indices : the columns that get a missing indicator.
    """

    def __init__(
        self,
        number_indices: ArrayLike,
        medians: ArrayLike,
        categories: Sequence[dict[str, Any]],
        indicator_indices: ArrayLike,
    ) -> None:
        self.number_indices = np.array(number_indices, np.intp)
        self.medians = np.array(medians, float)
        self.indicator_indices = np.array(indicator_indices, np.intp)
        self.categories = [
            (
                int(category["index"]),
                np.array(category["codes"], float),
                np.array(category["proportions"], float),
                int(category["dropped_count"]),
            )
            for category in categories
        ]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the encoded rows, or one column of zeros if no predictor is used."""
        numbers = matrix[:, self.number_indices]
        blocks = [np.where(np.isnan(numbers), self.medians, numbers)]
        for index, codes, proportions, dropped_count in self.categories:
            dummies = matrix[:, index, None] == codes
            filled = np.where(dummies.any(axis=1, keepdims=True), dummies, proportions)
            blocks.append(filled[:, dropped_count:])
        blocks.append(np.isnan(matrix[:, self.indicator_indices]))
        encoded = np.hstack(blocks)
        return encoded if encoded.shape[1] else np.zeros((len(matrix), 1))


class ImputeGroupMeans(Operation, type_name="impute_group_means"):
    """Fills a missing value with the mean of its row's group.

    Parameters
    ----------
    key_indices : the columns that define a group.
    key_cuts : for each of them, the cut points that replace it by the index of a bin, or null.
    keys : each group's values, shape (n_groups, n_keys).
    means : shape (n_groups + 1, n_columns); the last row is for any other group. NaN fills nothing.
    """

    def __init__(
        self,
        key_indices: Sequence[int],
        key_cuts: Sequence[Sequence[float] | None],
        keys: Sequence[Sequence[float]],
        means: ArrayLike,
    ) -> None:
        self.key_indices = np.array(key_indices, np.intp)
        self.key_cuts = key_cuts
        self.group_by_key = {tuple(key): group for group, key in enumerate(keys)}
        self.means = np.array(means, float)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix` with its missing values filled."""
        keys = matrix[:, self.key_indices]
        for key_column, cuts in zip(keys.T, self.key_cuts, strict=True):
            if cuts is not None:
                np.copyto(key_column, np.digitize(key_column, cuts), where=~np.isnan(key_column))
        groups = [self.group_by_key.get(tuple(key), -1) for key in keys.tolist()]
        return np.where(np.isnan(matrix), self.means[groups], matrix)


class ImputePredictions(Operation, type_name="impute_predictions"):
    """Fills a missing value with a prediction from the row's other columns.

    Parameters
    ----------
    encoding : the operations that make a complete feature matrix.
    columns : for each column that is filled, its `index`, the `excluded_features` that derive from
        it, and the `operations` that predict it from the other features. For a category, `codes`
        has the code for each output, and the largest output decides; for a number it is null.
    """

    def __init__(
        self, encoding: Sequence[OperationSpec], columns: Sequence[dict[str, Any]]
    ) -> None:
        self.encoding = Chain(encoding)
        self.columns = {
            int(column["index"]): (
                np.array(column["excluded_features"], np.intp),
                Chain(column["operations"]),
                None if column["codes"] is None else np.array(column["codes"], float),
            )
            for column in columns
        }

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix` with its missing values filled."""
        missing_mask = np.isnan(matrix)
        features = self.encoding.apply(matrix)
        filled = matrix.copy()
        for index in self.columns.keys() & np.flatnonzero(missing_mask.any(axis=0)).tolist():
            excluded_features, model, codes = self.columns[index]
            row_mask = missing_mask[:, index]
            outputs = model.apply(np.delete(features[row_mask], excluded_features, axis=1))
            filled[row_mask, index] = outputs[:, 0] if codes is None else codes[outputs.argmax(1)]
        return filled
