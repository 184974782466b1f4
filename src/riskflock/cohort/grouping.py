"""Grouping of a cohort's rows by patient, from identifiers and from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from riskflock.cohort import patients
from riskflock.cohort.cohort import Cohort
from riskflock.cohort.identifiers import find_grouping_columns, has_serial_values
from riskflock.cohort.keys import encode_key, find_key
from riskflock.cohort.settings import TableSettings
from riskflock.cohort.similarity import group_similar_rows, select_informative_columns
from riskflock.inference.cells import RowLocator
from riskflock.utils.findings import Finding, make_note, make_stop, make_warning
from riskflock.utils.formatting import format_count, format_list, quote_value

# With more blanks than this, an identifier that repeats leaves too many rows ungrouped.
MAX_BLANK_FRACTION = 0.02
# An identifier that never repeats, and is blank in more of the rows than this, is likely to have
# been exported from merged cells.
MAX_BLANK_FRACTION_IF_UNIQUE = 0.2
# A key with a column that sometimes changes splits patients, so the search is repeated.
MAX_KEY_SEARCHES = 3
# A column is an identifier if it has at least this fraction of a distinct value for each patient.
MIN_IDENTIFIER_COVERAGE = 0.97
# If this fraction of the rows that a key links are equal in every predictor, they are duplicates.
MIN_COPY_FRACTION = 0.75
SAMPLE_ROWS = 100

_INDEPENDENT_ADVICE = "If they are different patients, set table.similar_rows to independent."


class RowGrouper:
    """Groups the rows of `cohort`. Call the public methods once each, in order."""

    def __init__(self, cohort: Cohort, settings: TableSettings, locate_row: RowLocator) -> None:
        self.cohort = cohort
        self.X = cohort.X
        self.targets = cohort.targets
        self.settings = settings
        self.locate_row = locate_row
        self.findings: list[Finding] = []
        self.has_visits = False
        self._code_arrays: list[np.ndarray] = []

    def add_identifiers(self, columns: Sequence[pd.Series]) -> None:
        """Link the rows that share a value in any of `columns`. The first takes priority."""
        for column in columns:
            self._add_identifier(str(column.name), patients.encode_identifiers(column))

    def search_columns(self, excluded_columns: Mapping[str, pd.Series]) -> str | None:
        """Link the rows that the predictors or `excluded_columns` show to be one patient's.

        Return the name of the column that is found to be an identifier, if any.
        """
        if self.settings.similar_rows == "independent":
            return None
        schema = self.cohort.schema
        indices = select_informative_columns(self.X)
        names = [schema.predictors[index].name for index in indices]
        predictor_matrix = self.X if len(indices) == self.X.shape[1] else self.X[:, indices]
        matrix = predictor_matrix
        if excluded_columns:
            encoded_columns = [_convert_to_numbers(column) for column in excluded_columns.values()]
            matrix = np.vstack([matrix.T, *encoded_columns]).T
            names += excluded_columns
        text_names = {schema.predictors[index].name for index in schema.category_indices}
        text_names.update(excluded_columns)

        identifier_name = None
        if not self.has_visits:
            identifier_name = self._search_identifier(matrix, names, text_names)
        for _ in range(MAX_KEY_SEARCHES):
            if not self._search_key(matrix, names):
                break
        if self.settings.similar_rows == "group":
            self._add_similar_rows(predictor_matrix)
        return identifier_name

    def build_cohort(self) -> Cohort:
        """Link duplicate rows, and return the cohort with its groups."""
        # One pass over the rows settles both searches in the usual case, in which none is equal.
        if (patients.find_equal_rows(self.X) >= 0).any():
            self._add_copies(patients.find_duplicate_rows(self.X))
            self._add_copies(*patients.find_pasted_blocks(self.X, self.targets))
        groups = patients.link_rows(self._code_arrays)
        return replace(self.cohort, groups=groups, has_visits=self.has_visits)

    def _search_identifier(
        self, matrix: np.ndarray, names: list[str], text_names: set[str]
    ) -> str | None:
        """Link rows by a column that groups them. Return its name, unless it is a measurement."""
        indices = find_grouping_columns(matrix, self.targets)
        if not indices:
            return None
        index = max(indices, key=lambda index: len(pd.unique(matrix[:, index])))
        name = names[index]
        codes = pd.factorize(matrix[:, index])[0]
        # A baseline measurement such as age also groups rows, but merges patients.
        if not _is_sorted(codes) and (key := find_key(matrix, self.targets)):
            patient_count = len(np.unique(encode_key(matrix[:, key])[codes >= 0]))
            if codes.max() + 1 < MIN_IDENTIFIER_COVERAGE * patient_count:
                return None
        if name in text_names or has_serial_values(matrix[:, index]):
            self._add_identifier(name, codes)
            return name
        self._add_inferred_groups(codes, [name])
        return None

    def _search_key(self, matrix: np.ndarray, names: list[str]) -> bool:
        """Link the groups so far by a key. Return whether there is one."""
        rows = patients.select_first_rows(patients.link_rows(self._code_arrays))
        key = find_key(matrix[rows], self.targets[rows])
        if not key:
            return False
        codes = encode_key(matrix[:, key])
        copy_codes = patients.find_equal_rows(self.X)
        if _count_surplus_rows(copy_codes) >= MIN_COPY_FRACTION * _count_surplus_rows(codes):
            self._add_copies(copy_codes)
        else:
            self._add_inferred_groups(codes, [names[index] for index in sorted(key)])
        return True

    def _add_inferred_groups(self, codes: np.ndarray, names: list[str]) -> None:
        self._code_arrays.append(codes)
        self.has_visits = True
        message = (
            f"Rows are equal in {format_list(names)} far more often than chance allows, which "
            f"suggests {format_count(self._count_groups(), 'patient')} in {len(codes):,} rows. "
            f"Each patient's rows stay in one fold. {_INDEPENDENT_ADVICE}"
        )
        self.findings.append(make_warning("inferred_patients", message))

    def _add_similar_rows(self, matrix: np.ndarray) -> None:
        groups = patients.link_rows(self._code_arrays)
        rows = patients.select_first_rows(groups)
        codes = np.full(len(matrix), -1)
        codes[rows] = group_similar_rows(matrix[rows], self.targets[rows])
        self._code_arrays.append(codes)
        self.has_visits = True
        message = (
            f"Similar rows form {format_count(self._count_groups(), 'group')}, each treated as one "
            "patient and kept in one fold. The groups are approximate, so performance may still "
            "be overestimated. Add a patient identifier, and give it to --group."
        )
        self.findings.append(make_warning("similar_rows", message))

    def _count_groups(self) -> int:
        groups = patients.link_rows(self._code_arrays)
        return len(self.X) if groups is None else int(groups.max()) + 1

    def _add_copies(self, *code_arrays: np.ndarray) -> None:
        """Link the rows with equal codes, and warn unless they were already linked."""
        if not any((codes >= 0).any() for codes in code_arrays):
            return
        group_count = self._count_groups()
        self._code_arrays += code_arrays
        if self._count_groups() == group_count:
            return
        copy_mask = (np.array(code_arrays) >= 0).any(axis=0)
        message = (
            f"{copy_mask.sum():,} rows have a duplicate that is equal in every predictor (first: "
            f"{self.locate_row(int(copy_mask.argmax()))}). Duplicates stay in one fold."
        )
        self.findings.append(make_warning("copies", message))

    def _add_identifier(self, name: str, codes: np.ndarray) -> None:
        """Link the rows with equal `codes` of the column `name`. A blank has the code -1."""
        patient_count = codes.max() + 1
        filled_count = int((codes >= 0).sum())
        is_repeated = filled_count > patient_count
        if filled_count < len(codes):
            self.findings.append(self._report_blanks(name, codes, is_repeated))
        self._code_arrays.append(codes)
        if is_repeated:
            self.has_visits = True
            message = (
                f"{quote_value(name)} identifies {format_count(patient_count, 'patient')} in "
                f"{filled_count:,} rows. Each patient's rows stay in one fold."
            )
            self.findings.append(make_note("repeated_patients", message, name))

    def _report_blanks(self, name: str, codes: np.ndarray, is_repeated: bool) -> Finding:
        blank_mask = codes < 0
        summary = f"{quote_value(name)} is blank in {format_count(int(blank_mask.sum()), 'row')}"
        has_merged_cells = (
            not is_repeated and blank_mask.mean() > MAX_BLANK_FRACTION_IF_UNIQUE and codes[0] >= 0
        )
        has_ungrouped_rows = is_repeated and blank_mask.mean() > MAX_BLANK_FRACTION
        # An earlier identifier, or the user, has settled whose rows they are.
        is_settled = (
            self.settings.blank_identifiers == "separate"
            or self.has_visits
            or (bool(self._code_arrays) and self.settings.group is not None)
            or (has_merged_cells and name in self.settings.drop)
        )
        if is_settled or not (has_merged_cells or has_ungrouped_rows):
            message = f"{summary}, each treated as a separate patient unless the data link it."
            return make_warning("blank_patients", message, name)
        message = (
            f"{summary}, so one patient's rows could be in different folds. Fill it in, or set "
            "table.blank_identifiers to previous (a blank means the patient above), exclude (omit "
            "those rows) or separate (each is a different patient)."
        )
        settings = {
            "table.group": name,
            "table.blank_identifiers": "previous" if has_merged_cells else "exclude",
        }
        return make_stop("blank_patients", message, name, settings)


def _count_surplus_rows(codes: np.ndarray) -> int:
    """Return the number of rows that repeat an earlier row's code, other than -1."""
    return int((np.bincount(codes[codes >= 0]) - 1).clip(0).sum())


def _is_sorted(codes: np.ndarray) -> bool:
    """Return whether the rows of each code, in order of first occurrence, are adjacent."""
    return bool((np.diff(codes[codes >= 0]) >= 0).all())


def _convert_to_numbers(column: pd.Series) -> np.ndarray:
    """Return the numbers in `column`, or else the rank of each cell's text. A blank is NaN."""
    if column.dtype == float:
        return column.to_numpy()
    codes, cells = pd.factorize(column, sort=True)
    values = np.arange(float(len(cells)))
    if pd.to_numeric(pd.Series(cells[:SAMPLE_ROWS], dtype=object), errors="coerce").notna().all():
        values = pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(float)
    return np.append(values, np.nan)[codes]
