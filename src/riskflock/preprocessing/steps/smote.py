"""SMOTE (Chawla et al. 2002), extended to categories and missing values."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_target_type
from numpy.typing import ArrayLike
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from riskflock.config import Count, StrictModel
from riskflock.outcomes import OutcomeType
from riskflock.preprocessing.definition import StepContext, StepDefinition, make_optional_setting
from riskflock.preprocessing.encoding import TableEncoder

MIN_CLASS_ROW_COUNT = 2


class SmoteSettings(StrictModel):
    """The parameters of `SMOTE`."""

    neighbours: Count = 5


@dataclass(repr=False, eq=False)
class SMOTE(BaseOverSampler):
    """Balance the classes by interpolating between neighbouring rows of each minority class.

    A category, or a number that is missing in either parent row, is copied from the nearer parent.
    Unlike imbalanced-learn's SMOTE, it accepts NaN and stores no training row. `fit_resample`
    returns the input rows, followed by the synthetic rows.

    Parameters
    ----------
    neighbours : the number of nearest rows of the same class from which a second parent is drawn.
    categories : the indices of the columns that hold category codes.
    random_state : a seed for `np.random.default_rng`.

    Attributes
    ----------
    sample_indices_ : for each output row, the index of the input row or of the nearer parent.
    """

    neighbours: int = 5
    categories: tuple[int, ...] = ()
    random_state: Any = None

    # Not a parameter, because `PriorCorrected` assumes that all classes have the same size.
    sampling_strategy: ClassVar[str] = "not majority"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {"neighbours": [Integral]}

    def _check_X_y(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, bool]:
        """Validate as the base class does, but accept NaN."""
        labels, is_one_hot = check_target_type(y, indicate_one_vs_all=True)
        matrix, labels = validate_data(self, X, labels, dtype=float, ensure_all_finite="allow-nan")
        return matrix, labels, is_one_hot

    def _fit_resample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(self.random_state)
        features = scale(TableEncoder(self.categories).fit_transform(X))
        row_blocks = [X]
        index_blocks = [np.arange(len(y))]
        for label, sample_count in self.sampling_strategy_.items():
            if not sample_count:
                continue
            class_indices = np.flatnonzero(y == label)
            if len(class_indices) < MIN_CLASS_ROW_COUNT:
                raise ValueError(
                    f"SMOTE requires at least two training rows of each class, but class {label} "
                    f"has {len(class_indices)}."
                )
            synthetic_rows, parent_indices = self._generate_rows(
                X[class_indices], features[class_indices], sample_count, rng
            )
            row_blocks.append(synthetic_rows)
            index_blocks.append(class_indices[parent_indices])
        self.sample_indices_ = np.concatenate(index_blocks)
        return np.concatenate(row_blocks), y[self.sample_indices_]

    def _generate_rows(
        self, X: np.ndarray, features: np.ndarray, sample_count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `sample_count` rows for the class `X`, and the index of each nearer parent.

        Distances are measured between the rows of `features`.
        """
        neighbor_count = min(self.neighbours, len(X) - 1)
        neighbor_search = NearestNeighbors(n_neighbors=neighbor_count).fit(features)
        neighbor_indices = neighbor_search.kneighbors(return_distance=False)
        start_indices = rng.integers(len(X), size=sample_count)
        neighbor_ranks = rng.integers(neighbor_count, size=sample_count)
        end_indices = neighbor_indices[start_indices, neighbor_ranks]
        fractions = rng.random((sample_count, 1))
        parent_indices = np.where(fractions[:, 0] < 0.5, start_indices, end_indices)
        interpolated = X[start_indices] + fractions * (X[end_indices] - X[start_indices])
        copy_mask = np.isin(np.arange(X.shape[1]), self.categories) | np.isnan(interpolated)
        return np.where(copy_mask, X[parent_indices], interpolated), parent_indices

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = False
        return tags


def _build_sampler(settings: SmoteSettings, context: StepContext) -> SMOTE:
    return SMOTE(settings.neighbours, random_state=context.seed)


def _has_exclusive_classes(outcome_type: OutcomeType) -> bool:
    return outcome_type.is_classification and not outcome_type.is_multilabel


STEP = StepDefinition(
    name="smote",
    build_estimator=_build_sampler,
    setting_type=make_optional_setting(SmoteSettings),
    supports_outcome=_has_exclusive_classes,
    describe_method=lambda settings: (
        f"The classes were balanced by SMOTE with {settings.neighbours} neighbours, and the "
        "predicted risks were corrected for it."
    ),
    description="true, or {neighbours: 5}; risks are corrected for it",
)
