"""The descriptions of a table's columns that a model's input schema stores."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskflock.cohort.settings import ValueRange
from riskflock.inference.schema import AuxiliaryColumn, Predictor, RowFilter, is_checkbox_level
from riskflock.inference.text import normalize_text
from riskflock.io.codings import ColumnCoding
from riskflock.io.limits import check_limit
from riskflock.io.typed_table import TypedTable
from riskflock.stats.profile import compute_coarse_range
from riskflock.utils.formatting import quote_value


@dataclass(frozen=True)
class ColumnDescriber:
    """Describes the columns of `table`. The settings are keyed by the table's own column names."""

    table: TypedTable
    missing_codes: dict[str, list[str]]
    valid_ranges: dict[str, ValueRange]
    cuts: dict[str, list[float]]

    def build_predictor(self, column: pd.Series) -> Predictor:
        """Describe the predictor whose cells in the cohort's rows are `column`."""
        name = str(column.name)
        coding = self._get_coding(name)
        if column.dtype == float:
            valid_range = self.valid_ranges.get(name)
            return Predictor(
                name,
                "number",
                level_codes=coding.labels,
                unit=self.table.units[name],
                missing_codes=self._list_missing_codes(name),
                missing_ranges=coding.missing_ranges,
                valid_range=(valid_range.low, valid_range.high) if valid_range else None,
                cuts=self.cuts.get(name, []),
                is_checkbox=_is_numeric_checkbox(column.to_numpy()),
            )
        row_counts = column.value_counts(sort=False)
        levels = list(row_counts.index[row_counts > 0])
        check_limit("levels", len(levels), f"column {quote_value(name)}")
        if not (column.dtype == "category" and column.cat.ordered):
            levels.sort(key=get_sort_key)
        return Predictor(
            name,
            "category",
            levels=levels,
            level_codes=coding.find_level_codes(levels) or coding.find_level_labels(levels),
            missing_codes=self._list_missing_codes(name),
            missing_ranges=coding.missing_ranges,
            is_checkbox=is_checkbox_level(levels),
        )

    def build_filter(self, name: str, rule: list[str] | ValueRange) -> RowFilter:
        """Describe the filter that keeps the rows whose column `name` satisfies `rule`."""
        if isinstance(rule, ValueRange):
            return RowFilter(name, value_range=(rule.low, rule.high))
        return RowFilter(name, [*rule, *self._get_coding(name).find_level_codes(rule)])

    def build_auxiliary_columns(self, columns: Iterable[pd.Series]) -> list[AuxiliaryColumn]:
        """Describe those of `columns`, which are not predictors, that are numeric."""
        auxiliary_columns = []
        for column in columns:
            if column.dtype != float:
                continue
            name = str(column.name)
            values = column.dropna()
            unit = self.table.units[name]
            if not unit and values.isin([0, 1]).all():
                continue  # another cohort may write it as no and yes
            coding = self._get_coding(name)
            auxiliary_column = AuxiliaryColumn(
                name,
                unit,
                training_range=compute_coarse_range(values.to_numpy()),
                level_codes=coding.labels,
                missing_codes=self._list_missing_codes(name),
                missing_ranges=coding.missing_ranges,
            )
            auxiliary_columns.append(auxiliary_column)
        return auxiliary_columns

    def _get_coding(self, name: str) -> ColumnCoding:
        return self.table.codings.get(name, ColumnCoding())

    def _list_missing_codes(self, name: str) -> list[str]:
        return [*self.missing_codes.get(name, []), *self._get_coding(name).missing_codes]


def get_sort_key(text: str) -> tuple[str, str]:
    """Return a key that orders names and levels regardless of case."""
    return normalize_text(text), text


def _is_numeric_checkbox(values: np.ndarray) -> bool:
    """Return whether all `values` that are not missing are the same number, other than 0."""
    return bool(np.fmin.reduce(values) == np.fmax.reduce(values) != 0)
