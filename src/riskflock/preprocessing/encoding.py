"""Encoding of numbers, category codes and missing values as a numeric matrix without NaN."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data


class TableEncoder(TransformerMixin, BaseEstimator):
    """Impute numbers with their medians, dummy-code categories, and add missing indicators.

    A predictor, level or indicator gets a column only if it varies in the training rows, so other
    rows cannot affect even the output's width. An unseen level or a missing category is encoded
    as the training means of its dummies. If nothing varies, the output is one column of zeros.

    Parameters
    ----------
    categories : the indices of the columns that hold category codes.
    reference : whether to omit each category's first dummy. With two levels it is always omitted.

    Attributes
    ----------
    numbers_, medians_ : the indices of the varying numeric columns, and their medians.
    levels_ : the codes and their proportions, by the index of each varying categorical column.
    flagged_ : the indices of the columns that have a missing indicator.
    sources_ : the input column of each output column, shape (n_features,).
    """

    def __init__(self, categories: tuple[int, ...] = (), reference: bool = False) -> None:
        self.categories = categories
        self.reference = reference

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the medians and levels of `X`, shape (n_rows, n_predictors). `y` is ignored."""
        matrix = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan")
        missing_mask = np.isnan(matrix)
        self.flagged_ = np.flatnonzero(missing_mask.any(axis=0) & ~missing_mask.all(axis=0))
        varying_indices = np.flatnonzero(np.fmax.reduce(matrix) > np.fmin.reduce(matrix))
        self.numbers_ = np.setdiff1d(varying_indices, self.categories)
        self.medians_ = np.nanmedian(matrix[:, self.numbers_], axis=0)
        self.levels_ = {}
        dummy_sources = []
        for index in np.intersect1d(varying_indices, self.categories).astype(int).tolist():
            codes, counts = np.unique(matrix[~missing_mask[:, index], index], return_counts=True)
            self.levels_[index] = (codes, counts / counts.sum())
            dummy_sources += [index] * (len(codes) - self._count_omitted_levels(codes))
        self.sources_ = np.array([*self.numbers_, *dummy_sources, *self.flagged_] or [0], int)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the numbers, then the dummies, then the indicators, shape (n_rows, n_features)."""
        check_is_fitted(self)
        matrix = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        numbers = matrix[:, self.numbers_]
        np.copyto(numbers, self.medians_, where=np.isnan(numbers))
        blocks = [numbers]
        for index, (codes, proportions) in self.levels_.items():
            level_mask = matrix[:, [index]] == codes
            dummies = np.where(level_mask.any(axis=1, keepdims=True), level_mask, proportions)
            blocks.append(dummies[:, self._count_omitted_levels(codes) :])
        features = np.hstack([*blocks, np.isnan(matrix[:, self.flagged_])])
        return features if features.size else np.zeros((len(matrix), 1))

    def get_feature_names(
        self, names: Sequence[str], levels: Mapping[str, Sequence[str]]
    ) -> list[str]:
        """Return the output's column names, given the input's `names` and their `levels`."""
        feature_names = [names[index] for index in self.numbers_.tolist()]
        for index, (codes, _) in self.levels_.items():
            name = names[index]
            dummy_codes = codes[self._count_omitted_levels(codes) :]
            feature_names += [f"{name}[{levels[name][int(code)]}]" for code in dummy_codes]
        feature_names += [f"{names[index]}[missing]" for index in self.flagged_.tolist()]
        return feature_names or ["constant"]

    def _count_omitted_levels(self, codes: np.ndarray) -> int:
        return int(self.reference or len(codes) == 2)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
