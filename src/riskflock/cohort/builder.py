"""Building a study's rows, predictors and outcome from a typed table and its settings."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from riskflock.cohort import outcome_levels, patients, values, visits
from riskflock.cohort.cohort import Cohort
from riskflock.cohort.dates import convert_to_times
from riskflock.cohort.grouping import RowGrouper
from riskflock.cohort.predictors import ColumnDescriber, get_sort_key
from riskflock.cohort.resolution import ColumnResolver
from riskflock.cohort.schema import Schema, assign_bins, match_cells
from riskflock.cohort.settings import TableSettings, ValueRange
from riskflock.errors import RiskflockError
from riskflock.inference.pairs import find_pair_sources
from riskflock.inference.schema import Predictor
from riskflock.inference.text import normalize_text
from riskflock.io.settings import ColumnType
from riskflock.io.typed_table import NamePredicate, TypedTable, load_table, prefix_errors_with_path
from riskflock.utils.findings import Finding, make_note, make_stop, raise_on_stops
from riskflock.utils.formatting import format_count, format_list, quote_value

CONSTANT_SAMPLE_ROWS = 100
# At most this many excluded columns are searched for repeated patients.
MAX_EXCLUDED_COLUMNS = 32

Role = Literal[
    "outcome",
    "predictor",
    "group",
    "site",
    "time",
    "reference",
    "identifier",
    "date",
    "text",
    "constant",
    "metadata",
    "unused",
]

_EXCLUSION_MESSAGE_BY_ROLE = {
    "identifier": "Excluded as identifiers or row numbers: {}. To use one, give it to --keep.",
    "date": "Excluded as dates: {}.",
    "text": (
        "Excluded as free text: {}. To use one, give it to --category; if one identifies "
        "patients, to --group."
    ),
    "metadata": "Excluded as REDCap's events and form statuses: {}. To use one, give it to --keep.",
    "constant": "Excluded as constant or empty: {}.",
}


@dataclass(frozen=True)
class CohortBuildResult:
    """A cohort, and how it was derived from its table.

    Attributes
    ----------
    roles : the role of each column of `table`.
    kept_names, verified_names : the columns in `table.keep` and `table.verified`.
    findings : the notes, warnings and stops from reading the table and building the cohort.
    frame : the cohort's rows before encoding, with NaN for each declared missing value.
    identifier_names : the columns of `frame` that identify patients.
    """

    cohort: Cohort
    table: TypedTable
    roles: dict[str, Role]
    kept_names: set[str]
    findings: list[Finding]
    frame: pd.DataFrame
    identifier_names: list[str]
    settings: TableSettings
    verified_names: set[str]


def read_cohort(settings: TableSettings, extra_columns: Collection[str] = ()) -> CohortBuildResult:
    """Read the table at `settings.path`, and build its cohort.

    `extra_columns` are read even if `settings.predictors` omits them.
    """
    path = Path(settings.path)
    # As text, long identifiers keep every digit and may mix letters with numbers.
    default_types: dict[str, ColumnType] = {
        name: "text" for name in (settings.group, settings.site) if name
    }
    is_requested = _build_column_predicate(settings, extra_columns)
    with prefix_errors_with_path(path):
        table = load_table(path, settings, default_types, is_requested)
    builder = CohortBuilder(table, settings)
    try:
        return builder.build_cohort()
    except RiskflockError as error:
        # Without a cohort there is no audit, so report all that can be known from the columns.
        stops = [make_stop("cohort", line) for line in str(error).splitlines()]
        findings = [*builder.findings, *stops, *builder.check_numeric_columns()]
        raise_on_stops(settings.extend_resolutions(findings), path.name)
        raise


def _build_column_predicate(
    settings: TableSettings, extra_columns: Collection[str]
) -> NamePredicate | None:
    """Select the columns that a setting names, identifiers and types of visit, or all if None."""
    if not settings.predictors:
        return None
    names = [
        *settings.predictors,
        *settings.keep,
        *settings.verified,
        *settings.outcome,
        *filter(None, (settings.group, settings.site, settings.time)),
        *settings.reference_scores,
        *settings.reference_risks,
        *settings.filters,
        *settings.missing_codes,
        *settings.ranges,
        *settings.bins,
        *extra_columns,
    ]
    keys = set(map(normalize_text, names))

    def is_requested(name: str) -> bool:
        return (
            not keys.isdisjoint(map(normalize_text, [name, *find_pair_sources([name]).values()]))
            or patients.is_identifier_name(name)
            or visits.is_event_name(name)
        )

    return is_requested


class CohortBuilder:
    """Applies `settings` to `table`. Call `build_cohort` once."""

    def __init__(self, table: TypedTable, settings: TableSettings) -> None:
        self.table = table
        self.settings = settings
        self.frame = table.frame.copy(deep=False)
        # Cells are masked in place, but selecting rows rebinds `frame`.
        self._unfiltered_frame = self.frame
        self.findings = list(table.findings)
        self.roles: dict[str, Role] = {}
        self._columns = ColumnResolver(table, settings.drop)
        self.outcome_names = self._assign_roles(settings.outcome, "outcome")
        self.group_name = self._columns.find_dropped_name(settings.group) or next(
            iter(self._assign_roles([settings.group], "group")), None
        )
        self.site_name = next(iter(self._assign_roles([settings.site], "site")), None)
        self.time_name = next(iter(self._assign_roles([settings.time], "time")), None)
        # `extract_references` reports a name that is invalid.
        reference_names = [*settings.reference_scores, *settings.reference_risks]
        reference_keys = set(map(normalize_text, reference_names))
        for name in table.types:
            if normalize_text(name) in reference_keys:
                self.roles.setdefault(name, "reference")
        self.kept_names = set(self._columns.find_names(settings.keep, "keep"))
        self.verified_names = set(self._columns.find_names(settings.verified, "verified"))
        self.selected_names = set(self._columns.find_names(settings.predictors, "predictors"))
        self.filters = self._columns.resolve_rules(settings.filters, "filters")
        self.missing_codes = self._columns.resolve_rules(settings.missing_codes, "missing_codes")
        self.valid_ranges = self._columns.resolve_rules(settings.ranges, "ranges")
        self.cuts = self._columns.resolve_rules(settings.bins, "bins")
        self._describer = ColumnDescriber(table, self.missing_codes, self.valid_ranges, self.cuts)

    def build_cohort(self) -> CohortBuildResult:
        """Select the rows and the predictors, encode them, and group the rows by patient."""
        self._mask_declared_missing_values()
        identifier_names = self._assign_identifiers()
        if self._columns.errors:
            raise RiskflockError("\n".join(self._columns.errors))
        self._complete_visits(identifier_names)
        self._select_rows(identifier_names)
        schema, y = self.fit_schema()
        X = schema.encode_rows(self.frame, self._locate_row)
        cohort = Cohort(schema, X, y, rows=self.frame.index.to_numpy())
        cohort = self._add_design(self._group_rows(cohort, identifier_names))
        self._report_excluded_columns()
        schema = self.finalize_schema(cohort.schema, cohort.X, cohort.groups)
        return CohortBuildResult(
            replace(cohort, schema=schema),
            self.table,
            self.roles,
            self.kept_names,
            self.findings,
            self.frame,
            identifier_names,
            self.settings,
            self.verified_names,
        )

    def check_numeric_columns(self) -> Iterator[Finding]:
        """Check the values of the columns that could be predictors, if no cohort can be built."""
        for name, column_type in self.table.types.items():
            is_candidate = self.roles.get(name, "predictor") == "predictor"
            if column_type == "number" and is_candidate and self._is_selected(name):
                cells = self.frame[name].to_numpy()
                is_verified = name in self.verified_names
                limits = self.table.detection_limits.get(name, ())
                checker = values.ValueChecker(name, cells, self._locate_row, is_verified, limits)
                yield from checker.check_predictor()

    def fit_schema(self) -> tuple[Schema, np.ndarray]:
        """Infer the predictors and the outcome. Return their schema, and the encoded outcome."""
        settings = self.settings
        outcome, y, findings = outcome_levels.fit_provisional_outcome(
            self.build_outcome_frame(), settings.kind, settings.positive
        )
        self.findings += findings
        predictors = self._select_predictors()
        filters = [self._describer.build_filter(name, rule) for name, rule in self.filters.items()]
        used_names = [*self.outcome_names, *(row_filter.column for row_filter in filters)]
        # The rows that a filter keeps may be too narrow a range to show a column's scale.
        auxiliary_columns = self._describer.build_auxiliary_columns(
            self._unfiltered_frame[name]
            for name in dict.fromkeys(used_names)
            if self.roles[name] != "predictor"
        )
        schema = Schema(
            predictors=predictors,
            outcome=outcome,
            missing_values=settings.missing_values,
            decimal_comma=self.table.decimal_comma,
            filters=filters,
            auxiliary_columns=auxiliary_columns,
        )
        return schema, y

    def finalize_schema(self, schema: Schema, X: np.ndarray, groups: np.ndarray | None) -> Schema:
        """Return `schema` as it may be stored, now that each row's patient is known."""
        return schema.withhold_rare_levels(X, groups)

    def build_outcome_frame(self) -> pd.DataFrame:
        """Return the outcome columns of the selected rows, with any bins applied."""
        columns = {}
        for name in self.outcome_names:
            column = self.frame[name]
            if name in self.cuts:
                column = assign_bins(column, self.cuts[name])
            elif column.dtype == "category" and column.nunique() == 2:
                # The upper of two bins is the event, but not the second of "1 = yes, 2 = no".
                column = column.cat.as_unordered()
            columns[name] = column
        return pd.DataFrame(columns)

    def _assign_roles(self, names: Iterable[str | None], role: Role) -> list[str]:
        column_names = self._columns.find_names(filter(None, names), role)
        for name in column_names:
            if name in self.roles:
                self._columns.errors.append(
                    f"column {quote_value(name)} is given as table.{self.roles[name]} and again "
                    f"as table.{role}."
                )
            self.roles[name] = role
        return column_names

    def _is_selected(self, name: str) -> bool:
        return not self.settings.predictors or name in self.selected_names

    def _locate_row(self, row_index: int) -> str:
        return self.table.locate(int(self.frame.index[row_index]))

    def _mask_declared_missing_values(self) -> None:
        for name, codes in self.missing_codes.items():
            cell_mask = match_cells(self.frame[name], codes)
            self._mask_cells(name, cell_mask, "missing_codes", "a missing code")
        for name, valid_range in self.valid_ranges.items():
            cell_mask = valid_range.find_outside_values(self.frame[name])
            self._mask_cells(name, cell_mask, "ranges", "outside the valid range")

    def _mask_cells(self, name: str, cell_mask: np.ndarray, finding_code: str, reason: str) -> None:
        if cell_mask.any():
            self.frame[name] = self.frame[name].mask(cell_mask)
            cell_count = format_count(cell_mask.sum(), "cell")
            message = f"{quote_value(name)}: {cell_count} read as missing ({reason})."
            self.findings.append(make_note(finding_code, message, name))

    def _assign_identifiers(self) -> list[str]:
        """Assign the roles "identifier" and "metadata", and return the patients' identifiers."""
        identifier_names = [self.group_name] if self.group_name else []
        for name in visits.find_redcap_columns(self.frame):
            if name not in self.kept_names:
                self.roles.setdefault(name, "metadata")
        for name in self.table.types:
            if name in self.roles or name in self.kept_names:
                continue
            column = self.frame[name]
            if patients.is_row_identifier(column) or patients.is_partial_name(column):
                self.roles[name] = "identifier"
            elif patients.is_patient_identifier(column):
                self.roles[name] = "identifier"
                identifier_names.append(name)
        for name, column in self.table.dropped.items():
            if name == self.group_name:
                self.frame[name] = column
            elif not patients.is_partial_name(column) and patients.is_patient_identifier(column):
                self.frame[name] = column
                identifier_names.append(name)
        return identifier_names

    def _complete_visits(self, identifier_names: list[str]) -> None:
        """Give each visit's row its patient's identifier, and the values of earlier visits."""
        if not identifier_names:
            return
        name = identifier_names[0]
        if self.settings.blank_identifiers == "previous":
            self.frame[name] = self.frame[name].ffill()
        patient_codes = patients.encode_identifiers(self.frame[name])
        if np.count_nonzero(patient_codes >= 0) == patient_codes.max() + 1:
            return
        # An outcome is never carried forward, nor is an identifier or a visit's time.
        excluded_names = {name for name, role in self.roles.items() if role != "site"}
        columns = visits.carry_values_forward(self.frame, patient_codes, excluded_names)
        if columns:
            cell_count = sum(
                cells.count() - self.frame[key].count() for key, cells in columns.items()
            )
            self.findings.append(visits.describe_carried_values(columns, cell_count))
        for key, cells in columns.items():
            self.frame[key] = cells

    def _select_rows(self, identifier_names: list[str]) -> None:
        for name, rule in self.filters.items():
            column = self.frame[name]
            if isinstance(rule, ValueRange):
                excluded_mask = column.isna() | rule.find_outside_values(column)
            else:
                excluded_mask = ~match_cells(column, rule)
            self._exclude_rows(excluded_mask, "filtered", f"by the filter on {quote_value(name)}")
        identifiers = self.frame[identifier_names[0]] if identifier_names else None
        for name in self.outcome_names:
            if name not in self.verified_names:
                tokens = self.table.missing_tokens.get(name, Counter())
                self.findings += outcome_levels.check_levels(
                    self.frame[name], tokens, self.settings.missing_values, identifiers
                )
        missing_mask = self.frame[self.outcome_names].isna().any(axis=1)
        reason = f"for a missing outcome ({format_list(self.outcome_names)})"
        self._exclude_rows(missing_mask, "no_outcome", reason)
        for name in filter(None, (self.site_name, self.time_name)):
            reason = f"for a missing value in {quote_value(name)}"
            self._exclude_rows(self.frame[name].isna(), "no_design", reason)
        if self.settings.blank_identifiers == "exclude" and identifier_names:
            reason = f"for a missing value in {quote_value(identifier_names[0])}"
            self._exclude_rows(self.frame[identifier_names[0]].isna(), "no_patient", reason)

    def _exclude_rows(self, row_mask: np.ndarray, finding_code: str, reason: str) -> None:
        if row_mask.all():
            raise RiskflockError(f"every row is excluded {reason}.")
        if row_mask.any():
            self.frame = self.frame[~row_mask]
            message = f"{format_count(row_mask.sum(), 'row')} excluded {reason}."
            self.findings.append(make_note(finding_code, message))

    def _select_predictors(self) -> list[Predictor]:
        """Assign a role to each remaining column, and return the predictors in order of name."""
        predictors = []
        for name, column_type in self.table.types.items():
            if name not in self.roles:
                column = self.frame[name]
                self.roles[name] = self._infer_role(column, column_type)
                if self.roles[name] == "predictor":
                    predictors.append(self._describer.build_predictor(column))
        if not predictors:
            if names := [name for name in self.table.types if name not in self.outcome_names]:
                reason = f"every other column is excluded ({format_list(names)})"
            else:
                reason = "the table has no other column. Check --separator"
            raise RiskflockError(f"the outcome has no predictors: {reason}.")
        return sorted(predictors, key=lambda predictor: get_sort_key(predictor.name))

    def _report_excluded_columns(self) -> None:
        for role, template in _EXCLUSION_MESSAGE_BY_ROLE.items():
            if names := [name for name in self.table.types if self.roles.get(name) == role]:
                self.findings.append(make_note(role, template.format(format_list(names))))

    def _infer_role(self, column: pd.Series, column_type: ColumnType) -> Role:
        name = str(column.name)
        is_kept = name in self.kept_names
        if column_type == "date" and is_kept:
            raise RiskflockError(
                f"column {quote_value(name)} is in table.keep, but has type date. Convert it to "
                "numbers to use it as a predictor."
            )
        if not self._is_selected(name):
            return "unused"
        if column_type == "date":
            return "date"
        if column_type == "text" and not is_kept:
            return "text"
        if column_type == "number" and not is_kept and values.is_named_serial_date(column):
            return "date"
        return "constant" if _is_constant(column) else "predictor"

    def _group_rows(self, cohort: Cohort, identifier_names: list[str]) -> Cohort:
        """Return `cohort` with its groups, and without a column that is found to be an identifier.

        That column's name is appended to `identifier_names`.
        """
        excluded_columns = {
            name: self.frame[name]
            for name, role in self.roles.items()
            if role in ("text", "date") or (role == "unused" and patients.is_identifier_name(name))
        }
        for name, column in self.table.dropped.items():
            if name not in identifier_names:
                excluded_columns[name] = column.iloc[cohort.rows]
        grouper = RowGrouper(cohort, self.settings, self._locate_row)
        grouper.add_identifiers([self.frame[name] for name in identifier_names])
        name = grouper.search_columns(dict(islice(excluded_columns.items(), MAX_EXCLUDED_COLUMNS)))
        cohort = grouper.build_cohort()
        self.findings += grouper.findings
        if name is None:
            return cohort
        identifier_names.append(name)
        if name not in self.roles:
            self.frame = self.frame.assign(**{name: excluded_columns[name]})
        elif name not in self.kept_names and cohort.X.shape[1] > 1:
            self.roles[name] = "identifier"
            return cohort.exclude_predictor(name)
        return cohort

    def _add_design(self, cohort: Cohort) -> Cohort:
        """Return `cohort` with the site or the time of each row, if the study validates by one."""
        if self.site_name:
            return replace(cohort, sites=patients.encode_identifiers(self.frame[self.site_name]))
        if self.time_name:
            column = self.frame[self.time_name]
            times = convert_to_times(column, self.settings.date_format, self._locate_row)
            return replace(cohort, times=times, has_dates=column.dtype != float)
        return cohort


def _is_constant(column: pd.Series) -> bool:
    """Return whether all cells are equal. One value and blanks are a checkbox, not a constant."""
    if column.dtype == float and np.ptp(column.to_numpy()[:CONSTANT_SAMPLE_ROWS]) > 0:
        return False
    head = column.iloc[:CONSTANT_SAMPLE_ROWS]
    return head.nunique(dropna=False) < 2 and column.nunique(dropna=False) < 2
