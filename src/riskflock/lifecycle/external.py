"""Scoring a registered version on an external cohort."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from riskflock.cohort.external import ExternalCohort, ExternalTable, read_external_cohort
from riskflock.cohort.settings import TableSettings
from riskflock.errors import RiskflockError
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import EvaluationResult
from riskflock.inference.model import Model
from riskflock.io.typed_table import prefix_errors_with_path
from riskflock.lifecycle.independence import Independence, assess_independence
from riskflock.lifecycle.missing_values import check_empty_columns, format_missing_counts
from riskflock.study.settings import Settings
from riskflock.tracking.versions import Version
from riskflock.utils.findings import raise_on_stops


@dataclass(frozen=True)
class ExternalScores:
    """A version's predictions for an external table.

    Attributes
    ----------
    build_result : the table's cohort.
    predictions : one for each row of the cohort.
    independence : how the table compares with the version's training tables.
    warnings : the counts of missing predictors, and the warnings of `independence`.
    """

    build_result: ExternalCohort
    predictions: OutOfFoldPredictions
    independence: Independence
    warnings: list[str]

    def list_all_warnings(self) -> list[str]:
        """Return the warnings from reading the table, and then `warnings`."""
        findings = self.build_result.findings
        return [*(item.message for item in findings if item.level != "note"), *self.warnings]

    def exclude_training_rows(self, table_rows: Collection[int]) -> Self:
        """Return the scores without those of the table's rows at the indices `table_rows`."""
        row_mask = ~np.isin(self.build_result.cohort.rows, list(table_rows))
        if row_mask.all():
            return self
        return replace(
            self,
            build_result=self.build_result.keep_independent_rows(row_mask),
            predictions=self.predictions.select_rows(row_mask),
        )


def read_version_settings(version: Version) -> Settings | None:
    """Return the settings of the study that registered `version`, if there was one."""
    content = version.artifacts.read_report_file("settings.json")
    return Settings.model_validate_json(content) if content else None


def read_version_evaluation(version: Version) -> EvaluationResult | None:
    """Return the evaluation that is stored with `version`, if there is one."""
    content = version.artifacts.read_report_file("evidence.json")
    return EvaluationResult.model_validate_json(content) if content else None


def score_external_table(
    version: Version,
    table: ExternalTable,
    table_settings: TableSettings | None,
    extra_columns: Collection[str] = (),
) -> ExternalScores:
    """Score `table` with `version`, after applying the study's `table_settings`.

    `extra_columns` are read in addition to the predictors and the outcome. A few rows that match
    training patients are excluded. Raise if the outcome is constant, or if a predictor that was
    complete in training is missing from every row.
    """
    model = version.model
    external = read_external_cohort(table, model, table_settings, extra_columns)
    level_findings = [finding for finding in external.findings if finding.code == "missing_level"]
    raise_on_stops([*external.table.findings, *level_findings], table.path.name)
    cohort = external.cohort
    if not np.ptp(cohort.schema.outcome.expand_targets(cohort.y), axis=0).any():
        raise RiskflockError(f"{table.path.name}: every row has the same outcome.")
    missing_counts = np.isnan(cohort.X).sum(axis=0)
    with prefix_errors_with_path(table.path):
        check_empty_columns(model, missing_counts, len(cohort.y))
    settings = read_version_settings(version)
    training_settings = settings.table if settings else None
    independence = assess_independence(version, training_settings, table, external)
    warnings = list(independence.warnings)
    if missing_counts.any():
        warnings.append(f"{format_missing_counts(model, missing_counts)}.")
    scores = ExternalScores(external, predict_cohort(model, external), independence, warnings)
    return scores.exclude_training_rows(independence.excluded_rows)


def predict_cohort(model: Model, external: ExternalCohort) -> OutOfFoldPredictions:
    """Return the predictions of `model` for `external`, which was read with the same schema."""
    cohort = external.cohort
    outcome = cohort.schema.outcome
    scores = model.compute_scores(
        cohort.X, lambda row_index: external.table.locate(cohort.rows[row_index])
    )
    return OutOfFoldPredictions.from_single_split(
        type(outcome),
        outcome.expand_targets(cohort.y),
        scores,
        model.document.outputs.threshold,
        cohort.groups,
    )
