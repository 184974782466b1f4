"""Training rows, with their column metadata and the transformers that were fitted on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
lazy from imblearn.over_sampling.base import BaseOverSampler

from riskflock.cohort.cohort import Cohort
from riskflock.outcomes import Outcome, OutcomeType
from riskflock.preprocessing.encoding import TableEncoder


@dataclass(frozen=True)
class PreprocessedData:
    """Training rows after zero or more steps. Tuning caches one instance for each inner fold.

    Attributes
    ----------
    X : shape (n_rows, n_columns).
    y : the encoded outcome of each row.
    groups : the patient of each row, shape (n_rows,); None if the rows are independent.
    names : the selected predictors. Until encoding, they are the columns of `X`.
    category_indices : the columns of `X` that hold category codes.
    levels : the level names of each categorical predictor, in order of their codes.
    fitted_steps : the transformers that produced `X`, by name. Samplers are not included.
    priors : the class proportions before oversampling, shape (n_classes,); None without it.
    required_names : the predictors that every selector keeps.
    predictor_limit : the most predictors that the estimator may use, if it selects them itself.
    """

    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    outcome_type: OutcomeType
    names: list[str]
    category_indices: tuple[int, ...]
    levels: dict[str, list[str]]
    fitted_steps: dict[str, BaseEstimator] = field(default_factory=dict)
    priors: np.ndarray | None = None
    required_names: tuple[str, ...] = ()
    predictor_limit: int | None = None

    @property
    def required_indices(self) -> tuple[int, ...]:
        """The columns of `required_names`. Only valid before encoding."""
        return tuple(map(self.names.index, self.required_names))

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Return the rows of `cohort`, before any step."""
        predictors = cohort.schema.predictors
        return cls(
            X=cohort.X,
            y=cohort.y,
            groups=cohort.groups,
            outcome_type=type(cohort.schema.outcome),
            names=[predictor.name for predictor in predictors],
            category_indices=cohort.schema.category_indices,
            levels={
                predictor.name: predictor.level_names
                for predictor in predictors
                if predictor.level_names
            },
        )

    @classmethod
    def from_arrays(
        cls, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, categories: Sequence[int]
    ) -> Self:
        """Return rows with no schema: the outcome type is unspecified, and names are x0, x1, ..."""
        matrix = np.asarray(X, float)
        return cls(
            X=matrix,
            y=np.asarray(y),
            groups=None if groups is None else np.asarray(groups),
            outcome_type=Outcome,  # type: ignore[type-abstract]
            names=[f"x{index}" for index in range(matrix.shape[1])],
            category_indices=tuple(categories),
            levels={},
        )

    def select_rows(self, row_indices: np.ndarray) -> Self:
        """Return the rows at `row_indices`, which may also be a boolean mask."""
        groups = None if self.groups is None else self.groups[row_indices]
        return replace(self, X=self.X[row_indices], y=self.y[row_indices], groups=groups)

    def select_columns(self, column_indices: list[int]) -> Self:
        """Return the predictors at `column_indices`. Only valid before encoding."""
        category_indices = tuple(
            new_index
            for new_index, old_index in enumerate(column_indices)
            if old_index in self.category_indices
        )
        return replace(
            self,
            X=self.X[:, column_indices],
            names=[self.names[index] for index in column_indices],
            category_indices=category_indices,
        )

    def fit_transform_step(self, name: str, transformer: BaseEstimator) -> Self:
        """Fit one `transformer` in place, and return its output.

        Its `categories` parameter, if it has one, is set to `category_indices`. Its `fit` receives
        `groups` if it has that parameter, and `y` only if its tags require a target.
        """
        self._set_categories(transformer)
        y = self.y if get_tags(transformer).target_tags.required else None
        metadata = {"groups": self.groups} if has_fit_parameter(transformer, "groups") else {}
        output = replace(self, fitted_steps=self.fitted_steps | {name: transformer})
        if isinstance(transformer, SelectorMixin):
            transformer.fit(self.X, y, **metadata)
            if self.required_names:
                transformer.support_[list(self.required_indices)] = True
            return output.select_columns(transformer.get_support(indices=True).tolist())
        if isinstance(transformer, TableEncoder):
            output = replace(output, category_indices=())
        return replace(output, X=transformer.fit_transform(self.X, y, **metadata))

    def fit_resample_step(self, sampler: BaseEstimator) -> Self:
        """Fit one `sampler` in place, and return its output.

        Its `sample_indices_` must give the input row from which each output row derives.
        """
        self._set_categories(sampler)
        X, y = sampler.fit_resample(self.X, self.y)
        source_indices = sampler.sample_indices_
        groups = None if self.groups is None else self.groups[source_indices]
        if not isinstance(sampler, BaseOverSampler):
            return replace(self, X=X, y=y, groups=groups)
        # A synthetic row shares a group with its source row, so no later split separates them.
        if groups is None:
            groups = source_indices
        priors = np.unique(self.y, return_counts=True)[1] / len(self.y)
        return replace(self, X=X, y=y, groups=groups, priors=priors)

    def _set_categories(self, estimator: BaseEstimator) -> None:
        if "categories" in estimator.get_params(deep=False):
            estimator.set_params(categories=self.category_indices)

    def get_feature_names(self) -> list[str]:
        """Return the encoder's output names, such as "age", "smoker[never]" and "age[missing]"."""
        return self.fitted_steps["encode"].get_feature_names(self.names, self.levels)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Apply `fitted_steps` to other rows, shape (n_rows, n_predictors before selection)."""
        if not self.fitted_steps:
            return X
        return Pipeline(list(self.fitted_steps.items())).transform(X)
