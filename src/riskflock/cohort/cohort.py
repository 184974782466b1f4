"""The rows of a study, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riskflock.cohort.schema import Schema


@dataclass(frozen=True)
class Cohort:
    """The encoded rows of a study. Every array has one entry for each row.

    Attributes
    ----------
    X : `schema.encode_rows` of the rows, shape (n_rows, n_predictors).
    y : the outcome, as `schema.outcome` encodes it.
    rows : each row's index among the table's data rows.
    groups : equal for one patient's rows and for duplicates, which are never split between
        folds. None if all rows are independent.
    sites : the code of each row's site, if the study validates by site.
    times : numbers in chronological order, if the study validates by time.
    has_visits : patients repeat, as opposed to only whole rows.
    has_dates : `times` are seconds since the Unix epoch, as opposed to the table's own numbers.
    """

    schema: Schema
    X: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    groups: np.ndarray | None = None
    sites: np.ndarray | None = None
    times: np.ndarray | None = None
    has_visits: bool = False
    has_dates: bool = False

    @property
    def patients(self) -> np.ndarray:
        """The code of each row's patient: `groups`, or else the row's index."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    @property
    def patient_count(self) -> int:
        """The number of distinct patients."""
        return len(np.unique(self.patients))

    @property
    def targets(self) -> np.ndarray:
        """The outcome as floats, shape (n_rows, n_scores)."""
        return self.schema.outcome.expand_targets(self.y).astype(float, copy=False)

    def exclude_predictor(self, name: str) -> Self:
        """Return the cohort without the predictor `name`, if it has one."""
        predictors = self.schema.predictors
        indices = [index for index, predictor in enumerate(predictors) if predictor.name != name]
        schema = self.schema.model_copy(update={"predictors": [predictors[i] for i in indices]})
        return replace(self, schema=schema, X=self.X[:, indices])

    def select_rows(self, row_indices: np.ndarray) -> Self:
        """Return the cohort of the rows at `row_indices`, which may also be a boolean mask."""
        arrays = {
            name: value[row_indices]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)
