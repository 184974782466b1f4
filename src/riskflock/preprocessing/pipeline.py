"""An imbalanced-learn `Pipeline` that also propagates patient groups and category indices."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from imblearn.pipeline import Pipeline
from numpy.typing import ArrayLike

from riskflock.preprocessing.data import PreprocessedData


class PreprocessingPipeline(Pipeline):
    """A sequence of transformers and samplers, without a final estimator.

    As in the base class, samplers run during fitting and `transform` skips them. Fitting is
    overridden because the base class passes the same metadata to every step, whereas `groups`
    changes after a sampler and `categories` after a feature selector.
    """

    def fit_data(self, data: PreprocessedData) -> PreprocessedData:
        """Fit the steps in place, and return the transformed and resampled training rows."""
        for name, estimator in self.steps:
            if hasattr(estimator, "fit_resample"):
                data = data.fit_resample_step(estimator)
            else:
                data = data.fit_transform_step(name, estimator)
        return data

    def fit_resample(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        categories: Sequence[int] = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the steps, and return the transformed and resampled `X` and `y`.

        `X` has shape (n_rows, n_predictors), `groups` identifies each row's patient, and
        `categories` holds the indices of the columns of `X` with category codes.
        """
        output = self.fit_data(PreprocessedData.from_arrays(X, y, groups, categories))
        return output.X, output.y

    def fit(self, X: ArrayLike, y: ArrayLike, **metadata: Any) -> Self:
        """Fit the steps. `metadata` holds the `groups` and `categories` of `fit_resample`."""
        self.fit_resample(X, y, **metadata)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, **metadata: Any) -> np.ndarray:
        """Call `fit`, and return the features of the rows of `X`, without resampling."""
        return self.fit(X, y, **metadata).transform(X)
