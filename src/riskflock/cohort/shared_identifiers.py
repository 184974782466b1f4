"""Comparison of the patient identifiers of an external cohort with those of a training cohort.

The identifiers are compared in memory, and are never stored.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr

from riskflock.cohort import patients
from riskflock.cohort.cohort import Cohort
from riskflock.inference.text import format_cell, normalize_text

SIGNIFICANCE_LEVEL = 0.001
# A column of another name is examined only if this many of its first rows look like identifiers.
SAMPLE_ROW_COUNT = 2000
MIN_CORRELATED_PAIRS = 10
MAX_LAGGED_CORRELATION_RATIO = 0.7
# With fewer pairs, the absence of a correlation does not show that they are different patients.
MIN_RENUMBERED_PAIRS = 30
# Serial numbers start at 0 or 1, but the first few rows may have been excluded.
MAX_FIRST_SERIAL_NUMBER = 5

_PERSONAL_NAME_COLUMN = re.compile(r".*(name|initials|姓名).*")
_PADDED_INTEGER = re.compile(r"0*(\d+)(\.0+)?")


@dataclass(frozen=True)
class IdentifierColumn:
    """A column that may identify patients.

    Attributes
    ----------
    keys : the normalized value in each row of the cohort, or NaN if it is blank.
    is_declared : the column is `table.group` or `--group`.
    """

    name: str
    keys: pd.Series
    is_declared: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether different patients can share a value: a personal name, or a row number."""
        if self.is_declared:
            return False
        name = normalize_text(self.name)
        if _PERSONAL_NAME_COLUMN.fullmatch(name):
            return True
        if patients.is_patient_name(name) and name != "id":
            return False
        return bool(self.keys.isin(["0", "1"]).any())

    @property
    def is_serial(self) -> bool:
        """Whether the values are integers that start at about 1."""
        keys = self.keys.dropna()
        first_keys = map(str, range(MAX_FIRST_SERIAL_NUMBER + 1))
        return bool(keys.str.isdecimal().all() and keys.isin(list(first_keys)).any())

    @property
    def identifies_patients(self) -> bool:
        """Whether the column is declared or named as a patient identifier, or its values repeat."""
        has_repeats = bool(self.keys.dropna().duplicated().any())
        is_named = self.is_declared or patients.is_patient_name(self.name)
        return not self.is_ambiguous and (is_named or has_repeats)


class IdentifierMatch(NamedTuple):
    """The external rows that have a training patient's identifier.

    `uncompared` holds the training identifiers for which the external cohort has no column, and
    `renumbered` those whose serial numbers the external cohort has given to other patients.
    """

    row_mask: np.ndarray
    uncompared: list[IdentifierColumn]
    renumbered: list[IdentifierColumn]


def extract_identifiers(
    cells_by_name: Mapping[str, pa.ChunkedArray],
    row_indices: np.ndarray,
    known_names: Collection[str],
    group_name: str | None,
    missing_keys: Collection[str],
) -> list[IdentifierColumn]:
    """Return those of the columns `cells_by_name` that are identifiers, at `row_indices`.

    `known_names` and `group_name` are identifiers whatever their values. A cell whose normalized
    text is in `missing_keys` is blank.
    """
    known_keys = set(map(normalize_text, known_names))
    columns = []
    for name, cells in cells_by_name.items():
        if pa.types.is_nested(cells.type):
            continue
        is_declared = normalize_text(name) == normalize_text(group_name or "")
        is_known = normalize_text(name) in known_keys or patients.is_patient_name(name)
        if not (is_declared or is_known):
            sample = pd.Series(_format_cells(cells[:SAMPLE_ROW_COUNT]), dtype="str", name=name)
            if not patients.is_patient_identifier(sample):
                continue
        texts = _format_cells(cells.take(row_indices))
        keys = pd.Series([_normalize_identifier(text or "") for text in texts], dtype="str")
        columns.append(
            IdentifierColumn(name, keys.mask(keys.isin(["", *missing_keys])), is_declared)
        )
    return columns


def match_identifiers(
    external: Cohort,
    external_columns: list[IdentifierColumn],
    training: Cohort,
    training_columns: list[IdentifierColumn],
) -> IdentifierMatch:
    """Find the rows of `external` whose identifier is also in `training`.

    Equal values count only if the rows that they pair are correlated, if either column is
    ambiguous or if each cohort numbers its patients from 1.
    """
    row_mask = np.zeros(len(external.y), bool)
    uncompared = []
    renumbered = []
    for training_column in training_columns:
        index_by_key = pd.Series(np.arange(len(training.y)), training_column.keys)
        index_by_key = index_by_key[index_by_key.index.notna() & ~index_by_key.index.duplicated()]
        is_compared = False
        is_renumbered = False
        for column in _iter_counterparts(training_column, training_columns, external_columns):
            is_same_name = normalize_text(column.name) == normalize_text(training_column.name)
            is_comparable = is_same_name or column.identifies_patients
            training_indices = column.keys.map(index_by_key)
            pairs = training_indices.dropna().drop_duplicates().astype(int)
            is_ambiguous = training_column.is_ambiguous or column.is_ambiguous
            if is_ambiguous or _share_serial_numbers(column, training_column, len(pairs)):
                external_rows = external.select_rows(pairs.index.to_numpy())
                if not _are_correlated(external_rows, training.select_rows(pairs.to_numpy())):
                    is_renumbered |= is_comparable
                    continue
            is_compared |= is_comparable
            row_mask |= training_indices.notna().to_numpy()
        if training_column.identifies_patients and not is_compared:
            if is_renumbered:
                renumbered.append(training_column)
            else:
                uncompared.append(training_column)
    return IdentifierMatch(row_mask, uncompared, renumbered)


def _share_serial_numbers(
    first: IdentifierColumn, second: IdentifierColumn, shared_count: int
) -> bool:
    """Return whether both columns count from 1, and `shared_count` is most of either's values."""
    patient_count = min(first.keys.nunique(), second.keys.nunique())
    min_shared_count = max(MIN_RENUMBERED_PAIRS, patient_count / 2)
    return shared_count >= min_shared_count and first.is_serial and second.is_serial


def _iter_counterparts(
    training_column: IdentifierColumn,
    training_columns: list[IdentifierColumn],
    external_columns: list[IdentifierColumn],
) -> Iterator[IdentifierColumn]:
    """Yield the external columns that may be `training_column`, under its name or another."""
    key = normalize_text(training_column.name)
    training_keys = {normalize_text(column.name) for column in training_columns}
    external_keys = [normalize_text(column.name) for column in external_columns]
    for column, external_key in zip(external_columns, external_keys, strict=True):
        may_be_renamed = key not in external_keys and external_key not in training_keys
        are_declared = column.is_declared and training_column.is_declared
        if external_key == key or may_be_renamed or are_declared:
            yield column


def _are_correlated(first: Cohort, second: Cohort) -> bool:
    """Return whether any predictor or outcome is correlated between the cohorts' paired rows.

    A column by which both tables are sorted is correlated whoever the patients are. It is ignored
    if its rows are nearly as correlated with those of the next pair.
    """
    if len(first.y) < MIN_CORRELATED_PAIRS:
        return False
    first_ranks, second_ranks = (
        pd.DataFrame(np.column_stack([cohort.X, cohort.y])).rank() for cohort in (first, second)
    )
    pair_counts = (first_ranks.notna() & second_ranks.notna()).sum()
    is_testable = (pair_counts >= MIN_CORRELATED_PAIRS).to_numpy()
    first_ranks = first_ranks.loc[:, is_testable]
    second_ranks = second_ranks.loc[:, is_testable]
    with np.errstate(all="ignore"):  # a constant column has no correlation
        correlations = first_ranks.corrwith(second_ranks)
        lagged_ranks = second_ranks.iloc[np.roll(np.arange(len(second_ranks)), 1)]
        lagged_correlations = first_ranks.corrwith(lagged_ranks.set_axis(first_ranks.index))
    is_sorted = lagged_correlations > MAX_LAGGED_CORRELATION_RATIO * correlations
    z_scores = correlations.mask(is_sorted) * np.sqrt(pair_counts[is_testable] - 1)
    return bool(ndtr(-z_scores.max()) * len(z_scores) < SIGNIFICANCE_LEVEL)


def _format_cells(cells: pa.ChunkedArray) -> list[str | None]:
    return [None if cell is None else format_cell(cell) for cell in cells.to_pylist()]


def _normalize_identifier(text: str) -> str:
    """Ignore case and padding, and the leading zeros and ".0" that spreadsheets change."""
    key = normalize_text(text)
    integer_match = _PADDED_INTEGER.fullmatch(key)
    return integer_match[1] if integer_match else key
