"""`riskflock predict`: a model's outputs for a file of any length."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskflock.cohort.patients import is_patient_name
from riskflock.errors import RiskflockError
from riskflock.inference.model import IMPUTED_COLUMN, OUTSIDE_COLUMN, VERSION_COLUMN, Model
from riskflock.inference.text import find_column, normalize_text
from riskflock.io.scoring import ScoringChunk
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import prefix_errors_with_path
from riskflock.io.writing import format_csv
from riskflock.lifecycle.missing_values import check_empty_columns, format_missing_counts
from riskflock.lifecycle.prediction_header import is_prediction_file
from riskflock.lifecycle.visits import iter_completed_chunks
from riskflock.utils.files import open_atomic
from riskflock.utils.findings import Finding, make_warning
from riskflock.utils.formatting import format_count, format_list, quote_value
from riskflock.utils.gitignore import ignore_file_in_repository


@dataclass(frozen=True)
class PredictionSummary:
    """The number of rows that were scored, and the notes and warnings about them."""

    row_count: int
    findings: list[Finding]


def predict_file(
    model: Model,
    table_path: Path,
    output_path: Path,
    read_settings: ReadSettings,
    identifier_names: Collection[str] = (),
    explain: int = 0,
) -> PredictionSummary:
    """Write a CSV file with one row of outputs for each row of the table, in order.

    `identifier_names` are the columns to copy, by default those that identify patients.
    `explain` is as in `Model.predict`. After an error, `output_path` is unchanged.
    """
    _check_output_path(output_path, table_path, model, identifier_names)
    counts = _RowCounts(model)
    findings: dict[tuple[str, str | None], Finding] = {}
    with open_atomic(output_path) as file:
        ignore_file_in_repository(output_path)
        with prefix_errors_with_path(table_path):
            for raw_table in iter_completed_chunks(table_path, read_settings, model):
                chunk = ScoringChunk(raw_table, model, read_settings)
                rows = chunk.parse_rows()
                outputs = model.predict_parsed_rows(rows, explain, raw_table.locate)
                frame = _copy_identifiers(chunk, model, identifier_names)
                if repeated_names := frame.keys() & {*outputs, VERSION_COLUMN}:
                    raise RiskflockError(
                        f"identifier column {format_list(repeated_names)} has the name of an "
                        "output column. Rename it in the table."
                    )
                frame |= outputs | {VERSION_COLUMN: model.version}
                file.write(format_csv(pd.DataFrame(frame), header=counts.row_count == 0))
                counts.add_rows(rows.missing_mask, rows.excluded_masks, outputs[OUTSIDE_COLUMN])
                for finding in chunk.findings:
                    findings.setdefault((finding.code, finding.column), finding)
            check_empty_columns(model, counts.missing_counts, counts.row_count)
    return PredictionSummary(counts.row_count, [*findings.values(), *counts.build_findings()])


def _check_output_path(
    output_path: Path, table_path: Path, model: Model, identifier_names: Collection[str]
) -> None:
    """Raise if `output_path` holds anything but an earlier output of this command."""
    if not output_path.exists():
        return
    if table_path.exists() and output_path.samefile(table_path):
        raise RiskflockError(f"--out would overwrite the table, {table_path}. Choose another file.")
    requested_keys = set(map(normalize_text, identifier_names))

    def is_identifier(name: str) -> bool:
        return normalize_text(name) in requested_keys or _is_default_identifier(name, model)

    if not output_path.is_file() or not is_prediction_file(output_path, model, is_identifier):
        raise RiskflockError(
            f"--out would overwrite {output_path}, which riskflock predict did not write, or wrote "
            "with other --id columns. Move it, or choose another file."
        )


def _is_default_identifier(name: str, model: Model) -> bool:
    """Return whether `name` is an identifier of the model's study, or is named like one."""
    identifier_keys = map(normalize_text, model.document.training["identifiers"])
    return normalize_text(name) in identifier_keys or is_patient_name(name)


def _copy_identifiers(chunk: ScoringChunk, model: Model, names: Collection[str]) -> dict:
    """Return the columns `names`, or else the default identifiers that are not predictors."""
    if names:
        columns = [find_column(name, chunk.column_names, "--id") for name in names]
    else:
        unused_columns = chunk.find_unused_columns()
        columns = [name for name in unused_columns if _is_default_identifier(name, model)]
    return {name: chunk.get_text_column(name) for name in columns}


class _RowCounts:
    """Counts of missing, excluded and out-of-range rows, summed over the chunks of a file."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.row_count = 0
        self.outside_count = 0
        self.missing_counts = np.zeros(len(model.schema.predictors), int)
        self.excluded_counts: dict[str, int] = {}

    def add_rows(
        self, missing_mask: np.ndarray, excluded_masks: dict[str, np.ndarray], outside: np.ndarray
    ) -> None:
        self.row_count += len(missing_mask)
        self.outside_count += int(np.count_nonzero(outside != ""))
        self.missing_counts += missing_mask.sum(axis=0)
        for name, mask in excluded_masks.items():
            self.excluded_counts[name] = self.excluded_counts.get(name, 0) + int(mask.sum())

    def build_findings(self) -> list[Finding]:
        findings = []
        if self.missing_counts.any():
            summary = format_missing_counts(self.model, self.missing_counts)
            findings.append(make_warning("imputed", f"{summary}; see {IMPUTED_COLUMN}."))
        for row_filter in self.model.schema.filters:
            name = row_filter.column
            if name not in self.excluded_counts:
                message = (
                    f"The study filtered its rows by {quote_value(name)}, which this table lacks, "
                    "so rows outside the study's population cannot be flagged."
                )
                findings.append(make_warning("absent", message, name))
            elif excluded_count := self.excluded_counts[name]:
                message = (
                    f"The filter on {quote_value(name)} puts {format_count(excluded_count, 'row')} "
                    f"outside the study's population; see {OUTSIDE_COLUMN}."
                )
                findings.append(make_warning("population", message, name))
        if self.outside_count:
            message = (
                f"{format_count(self.outside_count, 'row')} had a value outside the training "
                f"range; see {OUTSIDE_COLUMN}."
            )
            findings.append(make_warning("outside", message))
        return findings
