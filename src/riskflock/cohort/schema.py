"""A cohort's schema: the inputs that its models take, and its outcome."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from riskflock.config import StrictModel
from riskflock.inference.cells import RowLocator, locate_record
from riskflock.inference.columns import extract_series_cells
from riskflock.inference.document import ModelDocument
from riskflock.inference.rows import RowParser
from riskflock.inference.schema import (
    AuxiliaryColumn,
    InputSchema,
    Predictor,
    RowFilter,
    format_bin_names,
)
from riskflock.inference.text import format_cell, normalize_text
from riskflock.outcomes import parse_outcome
from riskflock.outcomes.base import Outcome


class Schema(StrictModel):
    """An `InputSchema` with the `outcome`.

    Predictors are in order of name, so that the order of a file's columns changes nothing.
    """

    predictors: list[Predictor]
    outcome: Annotated[Outcome, BeforeValidator(parse_outcome)]
    missing_values: list[str] = []
    decimal_comma: bool = False
    filters: list[RowFilter] = []
    auxiliary_columns: list[AuxiliaryColumn] = []

    @classmethod
    def from_document(cls, document: ModelDocument) -> Self:
        """Return the schema of the cohort on which `document` was trained."""
        return cls(outcome=parse_outcome(document.outcome), **vars(document.inputs))

    @property
    def inputs(self) -> InputSchema:
        """The schema without the outcome."""
        return InputSchema(
            self.predictors,
            self.missing_values,
            self.decimal_comma,
            self.filters,
            self.auxiliary_columns,
        )

    @property
    def category_indices(self) -> tuple[int, ...]:
        """The indices of the predictors that are encoded as codes of levels or bins."""
        return tuple(
            index
            for index, predictor in enumerate(self.predictors)
            if predictor.type == "category" or predictor.cuts
        )

    def encode_rows(
        self, frame: pd.DataFrame, locate_row: RowLocator = locate_record
    ) -> np.ndarray:
        """Return the numbers and codes in `frame`, shape (n_rows, n_predictors)."""
        columns = {name: extract_series_cells(frame[name]) for name in self.inputs.predictor_names}
        return RowParser(replace(self.inputs, filters=[])).parse_rows(columns, locate_row).inputs

    def withhold_rare_levels(self, X: np.ndarray, groups: np.ndarray | None) -> Self:
        """Return the schema with a placeholder for each level that too few patients have.

        `X` is `encode_rows` of the cohort, and `groups` identifies each row's patient.
        """
        predictors = [
            _withhold_rare_levels(predictor, codes, groups) if predictor.levels else predictor
            for predictor, codes in zip(self.predictors, X.T, strict=True)
        ]
        return self.model_copy(update={"predictors": predictors})


def _withhold_rare_levels(
    predictor: Predictor, codes: np.ndarray, groups: np.ndarray | None
) -> Predictor:
    level_count = len(predictor.levels)
    known_mask = ~np.isnan(codes)
    level_indices = codes[known_mask].astype(int)
    if groups is not None:  # count each patient once for each level
        pairs = groups[known_mask].astype(int) * level_count + level_indices
        level_indices = np.unique(pairs) % level_count
    patient_counts = np.bincount(level_indices, minlength=level_count)
    return predictor.withhold_rare_levels(patient_counts, has_missing_values=not known_mask.all())


def match_cells(column: pd.Series, texts: list[str]) -> np.ndarray:
    """Mark the cells that equal one of `texts`, as numbers or as normalized text."""
    if column.dtype == float:
        numbers = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce")
        return np.isin(column, numbers.dropna())
    indices, cells = pd.factorize(column)  # a missing value has the index -1
    keys = {normalize_text(text) for text in texts}
    is_match = [normalize_text(format_cell(cell)) in keys for cell in cells]
    return np.array([*is_match, False])[indices]


def assign_bins(column: pd.Series, cuts: list[float]) -> pd.Series:
    """Cut numbers into ordered, named bins. A value on a cut goes to the bin above."""
    return pd.cut(column, [-np.inf, *cuts, np.inf], right=False, labels=format_bin_names(cuts))
