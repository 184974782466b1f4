"""The base class of the feature selectors."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from riskflock.preprocessing.encoding import TableEncoder


@dataclass(repr=False, eq=False, kw_only=True)
class Screen(SelectorMixin, BaseEstimator):
    """A selector of whole predictors: a category is selected with all of its levels.

    If no predictor meets the criterion, all are selected, because a model requires at least one.
    `categories` holds the indices of the columns with category codes.
    """

    categories: tuple[int, ...] = ()

    @abstractmethod
    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        """Return the indices of the columns of `X` that meet the criterion."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: np.ndarray | None = None) -> Self:
        """Select columns of `X`. No internal split separates rows with the same `groups` value."""
        matrix, targets = validate_data(
            self,
            X,
            y,
            dtype=float,
            ensure_all_finite="allow-nan",
            multi_output=True,
            ensure_min_samples=2,
        )
        selected_indices = self._select_indices(matrix, targets, groups)
        selected_mask = np.isin(np.arange(matrix.shape[1]), selected_indices)
        self.support_ = selected_mask if selected_mask.any() else ~selected_mask
        return self

    def _encode_features(
        self, X: np.ndarray, reference: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the output of a `TableEncoder`, and the predictor index of each of its columns."""
        encoder = TableEncoder(self.categories, reference).fit(X)
        return encoder.transform(X), encoder.sources_

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


def binarize_targets(y: np.ndarray) -> np.ndarray:
    """Return 0 for the first class of `y` and 1 for any other, shape (n_rows,)."""
    class_indices = np.unique(y.ravel(), return_inverse=True)[1]
    return (class_indices > 0).astype(int)


def draw_seed(random_state: Any) -> int:
    """Return an integer seed that is drawn from a scikit-learn `random_state`."""
    return check_random_state(random_state).randint(2**31)
