"""`riskflock monitor`: the drift of a registered version on rows that have no outcome yet."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd

from riskflock.cohort.patients import is_patient_name
from riskflock.cohort.renaming import rename_columns
from riskflock.inference.model import Model
from riskflock.inference.text import find_column, normalize_text
from riskflock.io.scoring import ScoringChunk
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import prefix_errors_with_path
from riskflock.io.writing import format_csv
from riskflock.lifecycle.drift import DriftTracker
from riskflock.lifecycle.external import read_version_settings
from riskflock.lifecycle.visits import iter_completed_chunks
from riskflock.report.monitoring import (
    MIN_BATCH_PATIENTS,
    MonitoringResults,
    build_monitoring_report,
)
from riskflock.stats.profile import Drift
from riskflock.study import outputs
from riskflock.study.directory import ReportDirectory
from riskflock.study.provenance import get_provenance_tags
from riskflock.tracking import runs
from riskflock.tracking.registry import resolve_version
from riskflock.tracking.store import CHAMPION, DATA_HASH_TAG, open_store, open_store_for_writing
from riskflock.tracking.versions import Version
from riskflock.utils.files import hash_file
from riskflock.utils.findings import Finding, make_warning
from riskflock.utils.formatting import quote_value
from riskflock.utils.hashing import hash_json

MAX_LOGGED_PREDICTORS = 50  # drift.csv has all of them


class MonitoringDirectory(ReportDirectory):
    """The output of `riskflock monitor`."""

    private_patterns = ()

    def __init__(self, root: Path) -> None:
        super().__init__(root, "monitor")
        self.drift = root / "drift.csv"

    def list_reserved_paths(self) -> list[Path]:
        """Return every path that monitoring can write."""
        report_paths = [self.report, self.tables, self.word_document]
        return [self.drift, *report_paths, *self.get_chart_paths("drift")]

    def is_earlier_output(self) -> bool:
        """Return False, because every output of this command has a manifest."""
        return False


def monitor_version(
    name: str,
    version_number: int | None,
    table_path: Path,
    output_directory: Path,
    read_settings: ReadSettings,
    *,
    group: str | None,
    renames: Mapping[str, str],
    on_report_written: Callable[[MonitoringResults, Path, list[Finding]], None],
) -> MonitoringResults:
    """Measure the drift of a version of the registered model `name`, by default its champion.

    Parameters
    ----------
    output_directory : receives the report, which is also logged to MLflow if drift was assessed.
    group : the table's patient identifier; by default, that of the study.
    renames : the study's name for each column that the table names differently.
    on_report_written : called before logging, with the results, the report's path, and the notes
        and warnings about the table and the report.
    """
    directory = MonitoringDirectory(output_directory)
    with open_store() as store:
        version = resolve_version(store, name, version_number or CHAMPION)
        settings = read_version_settings(version)
        batch = Batch(version.model, group, settings.table.group if settings else None)
    directory.check_input_not_overwritten(table_path)
    directory.check_ownership(directory.list_reserved_paths())
    batch.read_file(table_path, read_settings, renames)
    results = batch.compute_results(str(version), table_path.name)
    with directory.acquire_lock(directory.list_reserved_paths()):
        drift_table = pd.DataFrame(results.drifts, columns=Drift._fields)
        directory.write_file(directory.drift, format_csv(drift_table))
        report_findings = outputs.write_report(directory, build_monitoring_report(results), jobs=1)
        on_report_written(results, directory.report, [*batch.findings.values(), *report_findings])
        if results.drifts:
            run_record = _build_run_record(version, results, table_path, directory)
            with open_store_for_writing() as store:
                experiment_id = store.get_or_create_experiment(version.registered_name)
                runs.get_or_create_run(store, experiment_id, run_record)
    return results


class Batch:
    """The counts of a file's rows under `model`, which are accumulated chunk by chunk.

    The column `group` identifies patients. Without it, `study_group` does if the file has it, or
    else a column that is named like a patient identifier.
    """

    def __init__(
        self, model: Model, group: str | None = None, study_group: str | None = None
    ) -> None:
        self.model = model
        self.group = group
        self.study_group = study_group
        self.tracker = DriftTracker(model)
        self.excluded_count = 0
        self.findings: dict[tuple[str, str | None], Finding] = {}

    def read_file(
        self, path: Path, read_settings: ReadSettings, renames: Mapping[str, str] = frozendict()
    ) -> None:
        """Score and count the rows of the table at `path` that the study's filters include."""
        with prefix_errors_with_path(path):
            # A copy is renamed, because later chunks take their names from the first.
            for raw_table in map(copy, iter_completed_chunks(path, read_settings, self.model)):
                rename_columns(raw_table, renames)
                chunk = ScoringChunk(raw_table, self.model, read_settings, keep_blank_rows=False)
                self._add_chunk(chunk)

    def compute_results(self, subject: str, table_name: str) -> MonitoringResults:
        """Return the results, which have no drift if there are too few patients."""
        tracker = self.tracker
        predictor_drift: list[Drift] = []
        prediction_drift: list[Drift] = []
        if tracker.patient_count >= MIN_BATCH_PATIENTS:
            predictor_drift, prediction_drift = tracker.compute_drift()
        return MonitoringResults(
            subject=subject,
            table_name=table_name,
            row_count=tracker.row_count,
            patient_count=tracker.patient_count,
            excluded_count=self.excluded_count,
            predictor_drift=predictor_drift,
            prediction_drift=prediction_drift,
        )

    def _add_chunk(self, chunk: ScoringChunk) -> None:
        rows = chunk.parse_rows()
        scores = self.model.compute_scores(rows.inputs, chunk.raw_table.locate)
        included_mask = np.ones(len(scores), bool)
        for excluded_mask in rows.excluded_masks.values():
            included_mask &= ~excluded_mask
        self.excluded_count += int(np.count_nonzero(~included_mask))
        patients = None
        if group_column := self._find_group_column(chunk):
            identifiers = chunk.get_text_column(group_column)[included_mask].dropna().str.strip()
            patients = identifiers[identifiers != ""].tolist()
        self.tracker.add_rows(rows.inputs[included_mask], scores[included_mask], patients)

        absent_names = [
            name for name in self.model.schema.optional_names if name not in rows.excluded_masks
        ]
        if self.study_group and not group_column:
            absent_names.append(self.study_group)
        for finding in [*chunk.findings, *map(_warn_of_absent_column, absent_names)]:
            self.findings.setdefault((finding.code, finding.column), finding)

    def _find_group_column(self, chunk: ScoringChunk) -> str | None:
        if self.group:
            return find_column(self.group, chunk.column_names, "--group")
        unused_names = chunk.find_unused_columns()
        for name in unused_names:
            if self.study_group and normalize_text(name) == normalize_text(self.study_group):
                return name
        return next(filter(is_patient_name, unused_names), None)


def _warn_of_absent_column(name: str) -> Finding:
    message = (
        f"The study filtered or grouped by {quote_value(name)}, which this table lacks, so drift "
        "may be overstated."
    )
    return make_warning("absent", message, name)


def _build_run_record(
    version: Version, results: MonitoringResults, table_path: Path, directory: MonitoringDirectory
) -> runs.RunRecord:
    metrics = {
        "drift/large_count": float(len(results.list_variables("large"))),
        "drift/moderate_count": float(len(results.list_variables("moderate"))),
    }
    for drift in results.prediction_drift:
        metrics[f"drift/predictions/{_format_metric_part(drift.name)}"] = drift.stability_index
    for drift in results.predictor_drift[:MAX_LOGGED_PREDICTORS]:
        metrics[f"drift/predictors/{_format_metric_part(drift.name)}"] = drift.stability_index
        metrics[f"drift/missing/{_format_metric_part(drift.name)}"] = drift.gaps
    tags = {"monitored_version": str(version.number), **get_provenance_tags()}
    if table_path.is_file():  # a pipe cannot be read again
        tags[DATA_HASH_TAG] = hash_file(table_path)
    return runs.RunRecord(
        name=f"monitoring of version {version.number} on {results.table_name}",
        kind="monitoring",
        fingerprint=hash_json(
            "monitoring",
            str(version),
            version.model.sha256,
            tags.get(DATA_HASH_TAG),
            results.drifts,
        ),
        tags=tags,
        params={"table": results.table_name, "rows": results.row_count},
        metrics=metrics,
        files=dict.fromkeys([directory.drift, directory.report]),
    )


def _format_metric_part(name: str) -> str:
    """Return the column `name` without the characters that MLflow reads as a path."""
    return re.sub(r"[./:]", "_", name)
