"""The base class of the imputers."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

# A mean over fewer patients would disclose a patient's value.
MIN_PATIENT_COUNT = 3


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer that replaces NaN. A subclass neither reads `y` nor stores a training row."""

    def _validate_input(self, X: ArrayLike, reset: bool) -> np.ndarray:
        """Return a copy of `X` as a float matrix."""
        return validate_data(
            self, X, dtype=float, ensure_all_finite="allow-nan", reset=reset, copy=True
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
