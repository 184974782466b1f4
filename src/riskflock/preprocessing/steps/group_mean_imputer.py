"""Imputation by group means, the baseline of the hypertension paper (Zhou Kaiwen et al.)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import model_validator
from sklearn.utils.validation import check_is_fitted

from riskflock.config import StrictModel, make_validation_error
from riskflock.exporters.preprocessing import export_group_mean_imputer
from riskflock.inference.operations import Chain
from riskflock.inference.text import find_column
from riskflock.preprocessing.definition import StepContext, StepDefinition, make_optional_setting
from riskflock.preprocessing.imputer import MIN_PATIENT_COUNT, Imputer


class GroupMeanSettings(StrictModel):
    """The parameters of `GroupMeanImputer`, with predictor names instead of column indices."""

    by: list[str] = []
    cuts: dict[str, list[float]] = {}

    @model_validator(mode="after")
    def _check_cuts(self) -> Self:
        for name in self.cuts:
            if name not in self.by:
                raise make_validation_error(
                    ["cuts", name], "a column in `cuts` must also be in `by`."
                )
        return self


@dataclass(repr=False, eq=False)
class GroupMeanImputer(Imputer):
    """Impute a numeric column with its mean over the rows that are equal in the columns `by`.

    The overall mean is used for a group of fewer than three patients, and for a row with a missing
    value in `by`.

    Parameters
    ----------
    by : the indices of the grouping columns.
    cuts : ascending bin edges, by the index of a column of `by` such as age.
    categories : the indices of the columns that hold category codes, which are not imputed.

    Attributes
    ----------
    group_keys_ : each group's values or bin indices in the columns `by`.
    group_means_ : shape (n_groups + 1, n_columns). The last row holds the overall means.
    """

    by: tuple[int, ...] = ()
    cuts: dict[int, list[float]] | None = None
    categories: tuple[int, ...] = ()

    def fit(self, X: ArrayLike, y: object = None, groups: np.ndarray | None = None) -> Self:
        """Compute the means of `X`. Rows with the same `groups` value count as one patient."""
        matrix = self._validate_input(X, reset=True)
        frame = pd.DataFrame(matrix)
        keys = self._compute_group_keys(matrix)
        patient_indices = np.arange(len(matrix)) if groups is None else pd.factorize(groups)[0]
        cell_patients = pd.DataFrame(np.where(np.isnan(matrix), np.nan, patient_indices[:, None]))
        has_enough_patients = cell_patients.groupby(keys).nunique() >= MIN_PATIENT_COUNT
        means = frame.groupby(keys).mean().where(has_enough_patients).dropna(how="all")
        overall_means = frame.mean().where(cell_patients.nunique() >= MIN_PATIENT_COUNT)
        self.group_keys_ = means.index.to_frame().to_numpy(float)
        self.group_means_ = np.vstack([means.fillna(overall_means), overall_means])
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a copy of `X` with the missing numbers imputed."""
        check_is_fitted(self)
        return Chain(export_group_mean_imputer(self)).apply(self._validate_input(X, reset=False))

    def _compute_group_keys(self, matrix: np.ndarray) -> list[np.ndarray]:
        keys = []
        for index in self.by:
            values = matrix[:, index]
            if self.cuts and index in self.cuts:
                values = np.where(np.isnan(values), np.nan, np.digitize(values, self.cuts[index]))
            keys.append(values)
        return keys or [np.zeros(len(matrix))]


def _build_imputer(settings: GroupMeanSettings, context: StepContext) -> GroupMeanImputer:
    names = list(context.predictor_names)

    def find_index(name: str) -> int:
        return names.index(find_column(name, names, "a predictor in steps.group_mean_imputer"))

    cuts = {find_index(name): sorted(edges) for name, edges in settings.cuts.items()}
    return GroupMeanImputer(tuple(map(find_index, settings.by)), cuts)


STEP = StepDefinition(
    name="group_mean_imputer",
    build_estimator=_build_imputer,
    setting_type=make_optional_setting(GroupMeanSettings),
    describe_method=lambda settings: (
        "Missing numbers were imputed with their mean"
        + (f" within groups of {', '.join(settings.by)}." if settings.by else ".")
    ),
    description="{by: [sex, age], cuts: {age: [35, 50]}}",
)
