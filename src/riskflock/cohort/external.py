"""Reading an external cohort with the schema and the settings of a model's training cohort."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self, override

import numpy as np
import pandas as pd

from riskflock.cohort import patients
from riskflock.cohort.builder import CohortBuilder, CohortBuildResult
from riskflock.cohort.renaming import rename_columns
from riskflock.cohort.schema import Schema
from riskflock.cohort.settings import TableSettings
from riskflock.cohort.shared_identifiers import IdentifierColumn, extract_identifiers
from riskflock.inference.model import Model
from riskflock.inference.schema import AuxiliaryColumn, infer_auxiliary_column
from riskflock.inference.text import MISSING_NUMBER_TOKENS, find_column, normalize_text
from riskflock.io.formats import read_raw_table
from riskflock.io.raw_table import RawTable
from riskflock.io.scoring import ScoringChunk
from riskflock.io.settings import ColumnType, ReadSettings
from riskflock.io.typed_table import (
    TypedTable,
    infer_typed_table,
    load_raw_table,
    name_columns,
    prefix_errors_with_path,
)
from riskflock.utils.findings import make_note, make_warning
from riskflock.utils.formatting import format_count, format_list

TRAINING_MATCH_REASON = "for matching a training patient"


@dataclass(frozen=True)
class ExternalTable:
    """A table with outcomes, and how to read it.

    `renames` maps the table's column names to the study's. `group` overrides the study's patient
    identifier.
    """

    path: Path
    read_settings: ReadSettings
    group: str | None = None
    renames: Mapping[str, str] = frozendict()


@dataclass(frozen=True, kw_only=True)
class ExternalCohort(CohortBuildResult):
    """An external table's cohort.

    Attributes
    ----------
    column_names : the file's columns, after any renaming.
    identifiers : those of them that may identify patients.
    excluded_counts : by reason, the number of rows that are not in the cohort.
    """

    column_names: list[str]
    identifiers: list[IdentifierColumn]
    excluded_counts: dict[str, int]

    def keep_independent_rows(self, row_mask: np.ndarray) -> Self:
        """Return the rows that `row_mask` marks, and record the others as training patients."""
        excluded_count = int((~row_mask).sum())
        total_count = self.excluded_counts.get(TRAINING_MATCH_REASON, 0) + excluded_count
        message = f"{format_count(excluded_count, 'row')} excluded {TRAINING_MATCH_REASON}."
        return replace(
            self,
            cohort=self.cohort.select_rows(row_mask),
            frame=self.frame[row_mask],
            findings=[*self.findings, make_note("filtered", message)],
            identifiers=[
                replace(column, keys=column.keys[row_mask].reset_index(drop=True))
                for column in self.identifiers
            ],
            excluded_counts=self.excluded_counts | {TRAINING_MATCH_REASON: total_count},
        )


def read_external_cohort(
    source: ExternalTable,
    model: Model,
    study_settings: TableSettings | None,
    extra_columns: Collection[str] = (),
    content: bytes | None = None,
) -> ExternalCohort:
    """Read the table `source` as a cohort for `model`.

    The missing codes, ranges, bins and filters of `study_settings` apply. `extra_columns` are
    further columns to read. `content`, if given, is read in place of the file's.
    """
    path = source.path
    group = source.group and _apply_renames(source.group, source.renames)
    schema = Schema.from_document(model.document)
    outcome_names = schema.outcome.columns
    study = study_settings or TableSettings(path=str(path), outcome=outcome_names)
    group_name = group or study.group
    group_keys = {normalize_text(group_name)} if group_name else set()
    requested_keys = group_keys.union(
        map(normalize_text, [*outcome_names, *study.filters, *extra_columns])
    )
    numeric_outcomes = _find_numeric_outcomes(model, schema, study)
    with prefix_errors_with_path(path):
        if content is None:
            raw_table, get_sha256 = load_raw_table(path, source.read_settings)
        else:
            raw_table = read_raw_table(content, path.suffix, source.read_settings)
            get_sha256 = sha256(content).hexdigest
        rename_columns(raw_table, source.renames)
        table = _parse_table(
            raw_table, model, source.read_settings, numeric_outcomes, requested_keys, group_keys
        )
        table = replace(_respell_columns(table, outcome_names), sha256=get_sha256)
        present_keys = set(map(normalize_text, table.types))
        rules = {
            setting: {
                name: rule
                for name, rule in getattr(study, setting).items()
                if normalize_text(name) in present_keys
            }
            for setting in ("missing_codes", "ranges", "bins", "filters")
        }
        for predictor in schema.predictors:
            if predictor.valid_range:
                rules["ranges"][predictor.name] = predictor.valid_range
        settings = TableSettings(
            path=str(path),
            outcome=outcome_names,
            keep=schema.inputs.predictor_names,
            group=group_name if group_keys & present_keys else group,
            verified=[name for name in study.verified if normalize_text(name) in present_keys],
            similar_rows=study.similar_rows,
            blank_identifiers=study.blank_identifiers,
            **rules,
        )
        builder = _ExternalCohortBuilder(table, settings, schema)
        absent_names = [
            name
            for name in [*study.filters, *group_keys]
            if normalize_text(name) not in present_keys
        ]
        if absent_names:
            message = (
                f"The study filtered or grouped by {format_list(absent_names)}, which this table "
                "lacks."
            )
            builder.findings.append(make_warning("absent", message))
        result = builder.build_cohort()
        modelled_keys = set(map(normalize_text, [*schema.inputs.predictor_names, *outcome_names]))
        cells_by_name = name_columns(raw_table)
        other_cells = {
            name: cells
            for name, cells in cells_by_name.items()
            if normalize_text(name) not in modelled_keys
        }
    missing_values = [*model.schema.missing_values, *source.read_settings.missing_values]
    identifiers = extract_identifiers(
        other_cells,
        result.cohort.rows,
        model.document.training.get("identifiers", []),
        group_name,
        [*MISSING_NUMBER_TOKENS, *map(normalize_text, missing_values)],
    )
    return ExternalCohort(
        **vars(result),
        column_names=list(cells_by_name),
        identifiers=identifiers,
        excluded_counts=builder.excluded_counts,
    )


def _apply_renames(name: str, renames: Mapping[str, str]) -> str:
    """Return the new name of the column `name`, or `name` if it is not renamed."""
    new_by_key = {normalize_text(old): new for old, new in renames.items()}
    return new_by_key.get(normalize_text(name), name)


def _find_numeric_outcomes(
    model: Model, schema: Schema, study: TableSettings
) -> list[AuxiliaryColumn]:
    """Return the outcome columns that were numbers in training, with their units and ranges.

    A format 1 model recorded neither, so its predictions, bins or classes give the scale.
    """
    outcome = schema.outcome
    recorded_columns = {column.name: column for column in schema.auxiliary_columns}
    cuts_by_key = {normalize_text(name): cuts for name, cuts in study.bins.items()}
    columns = []
    for index, name in enumerate(outcome.columns):
        if name in recorded_columns:
            columns.append(recorded_columns[name])
        elif not outcome.is_classification:
            profile = model.document.training["predictions"][index]
            training_range = None if profile["low"] is None else (profile["low"], profile["high"])
            columns.append(AuxiliaryColumn(name, training_range=training_range))
        elif cuts := cuts_by_key.get(normalize_text(name)):
            columns.append(infer_auxiliary_column(name, cuts))
        elif values := [label for label in outcome.classes[index] if isinstance(label, float)]:
            columns.append(infer_auxiliary_column(name, values))
    return columns


def _parse_table(
    raw_table: RawTable,
    model: Model,
    settings: ReadSettings,
    numeric_outcomes: list[AuxiliaryColumn],
    requested_keys: Collection[str],
    text_keys: Collection[str],
) -> TypedTable:
    """Parse the columns that the model describes as `predict` does, and infer the others' types.

    `requested_keys` are the normalized names of the other columns to read. Those in `text_keys`
    are read as text.
    """
    chunk = ScoringChunk(
        raw_table, model, settings, keep_blank_rows=False, outcome_columns=numeric_outcomes
    )
    parsed_columns = chunk.read_columns()
    parsed_types: dict[str, ColumnType] = dict.fromkeys(parsed_columns, "number")
    parsed_types |= {predictor.name: predictor.type for predictor in model.schema.predictors}
    parsed_names = {chunk.source_names[name] for name in parsed_columns}
    other_names = {
        name
        for name in chunk.column_names
        if normalize_text(name) in requested_keys or patients.is_patient_name(name)
    }
    other_names -= parsed_names
    overrides = {
        "missing_values": chunk.missing_values,
        "decimal": "," if chunk.shared_decimal_mark == "," else settings.decimal,
    }
    table = infer_typed_table(
        raw_table,
        settings.model_copy(update=overrides),
        default_types={},
        is_requested=other_names.__contains__,
        require_decimal_mark=model.schema.decimal_comma and chunk.shared_decimal_mark != ".",
        is_text=lambda name: normalize_text(name) in text_keys,
    )
    findings = [
        finding
        for finding in table.findings
        if finding.code != "labels" or finding.column in other_names
    ]
    return replace(
        table,
        frame=pd.concat([pd.DataFrame(parsed_columns), table.frame], axis=1),
        types=parsed_types | table.types,
        findings=findings,
    )


def _respell_columns(table: TypedTable, names: list[str]) -> TypedTable:
    """Return `table` with the columns that match `names` spelled exactly as in `names`."""
    new_names = {find_column(name, table.types, "required"): name for name in names}
    types = {new_names.get(name, name): column_type for name, column_type in table.types.items()}
    return replace(table, frame=table.frame.rename(columns=new_names), types=types)


class _ExternalCohortBuilder(CohortBuilder):
    """Uses the training cohort's `schema` instead of inferring one."""

    def __init__(self, table: TypedTable, settings: TableSettings, schema: Schema) -> None:
        super().__init__(table, settings)
        self.schema = schema
        self.excluded_counts: dict[str, int] = {}

    @override
    def _exclude_rows(self, row_mask: np.ndarray, finding_code: str, reason: str) -> None:
        super()._exclude_rows(row_mask, finding_code, reason)
        if row_mask.any():
            self.excluded_counts[reason] = int(row_mask.sum())

    @override
    def _report_excluded_columns(self) -> None:
        """Report nothing, because the schema has already selected the predictors."""

    @override
    def fit_schema(self) -> tuple[Schema, np.ndarray]:
        return self.schema, self.schema.outcome.encode_targets(self.build_outcome_frame())

    @override
    def finalize_schema(self, schema: Schema, X: np.ndarray, groups: np.ndarray | None) -> Schema:
        return schema
