"""Correction of a classifier's probabilities for oversampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


@dataclass(repr=False, eq=False)
class PriorCorrected(ClassifierMixin, BaseEstimator):
    """Rescale the odds of a `classifier` that is already fitted on balanced classes.

    `priors` holds the class proportions before oversampling, shape (n_classes,).
    """

    classifier: BaseEstimator
    priors: np.ndarray

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Refit `classifier` on `X` and `y`, whose classes must be balanced."""
        self.classifier.fit(X, y)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the corrected probabilities, shape (n_rows, n_classes)."""
        weighted_probabilities = self.classifier.predict_proba(X) * self.priors
        return weighted_probabilities / weighted_probabilities.sum(axis=1, keepdims=True)

    def __sklearn_is_fitted__(self) -> bool:
        return True
