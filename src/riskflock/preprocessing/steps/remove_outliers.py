"""Removal of the training rows whose continuous outcome is an outlier."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from riskflock.config import Positive, StrictModel
from riskflock.preprocessing.definition import StepDefinition, make_optional_setting


class OutlierSettings(StrictModel):
    """The parameters of `OutlierRemover`."""

    z: Positive = 3.0


@dataclass(repr=False, eq=False)
class OutlierRemover(BaseEstimator):
    """A sampler that drops the rows whose `y` is over `z` standard deviations from its mean.

    It does not extend imbalanced-learn's `BaseSampler`, which rejects a continuous `y`.
    `sample_indices_` holds the indices of the retained rows.
    """

    z: float = 3.0

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Compute `sample_indices_` from `y`, shape (n_rows,)."""
        self.sample_indices_ = np.flatnonzero(np.abs(y - y.mean()) <= self.z * y.std())
        return self

    def fit_resample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the retained rows of `X` and `y`."""
        self.fit(X, y)
        return X[self.sample_indices_], y[self.sample_indices_]


STEP = StepDefinition(
    name="remove_outliers",
    build_estimator=lambda settings, context: OutlierRemover(settings.z),
    setting_type=make_optional_setting(OutlierSettings),
    supports_outcome=lambda outcome_type: not outcome_type.is_classification,
    describe_method=lambda settings: (
        f"Training rows whose outcome was over {settings.z:g} SDs from its mean were removed."
    ),
    description="Exclude training rows with an outlying outcome: true, or {z: 3}",
)
