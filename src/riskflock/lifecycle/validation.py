"""`riskflock validate`: the performance and drift of a registered version on an external cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from riskflock.cohort.external import ExternalCohort, ExternalTable, read_external_cohort
from riskflock.errors import RiskflockError
from riskflock.evaluation.calibration import compute_calibrations
from riskflock.evaluation.comparison import compare_model_pairs
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import EvaluationResult
from riskflock.inference.model import Model
from riskflock.inference.text import normalize_text
from riskflock.io.writing import format_csv
from riskflock.lifecycle.drift import DriftTracker
from riskflock.lifecycle.external import (
    ExternalScores,
    predict_cohort,
    read_version_evaluation,
    read_version_settings,
    score_external_table,
)
from riskflock.lifecycle.independence import format_problems
from riskflock.lifecycle.recalibration import Recalibrator
from riskflock.lifecycle.references import predict_references
from riskflock.models.search_space import is_swarm_model
from riskflock.report.data import SourceTable
from riskflock.report.external import ExternalResults, build_external_report
from riskflock.report.sections.cohort_comparison import DevelopmentCohort
from riskflock.stats.profile import Drift
from riskflock.study import outputs, scoring
from riskflock.study.directory import StudyDirectory, ValidationDirectory
from riskflock.study.provenance import get_provenance_tags
from riskflock.study.references import check_reference_name
from riskflock.study.settings import Settings
from riskflock.study.subgroups import assign_subgroups
from riskflock.tracking import runs
from riskflock.tracking.registry import resolve_version
from riskflock.tracking.store import CHAMPION, DATA_HASH_TAG, open_store, open_store_for_writing
from riskflock.tracking.study_models import load_study_models
from riskflock.tracking.versions import Version
from riskflock.utils.findings import Finding
from riskflock.utils.formatting import format_list
from riskflock.utils.hashing import hash_json


@dataclass(frozen=True)
class ValidationOptions:
    """What a validation does besides scoring the version.

    Attributes
    ----------
    subgroup_columns : columns by which to report performance, besides those of the study.
    recalibrate : also register a recalibrated copy as the challenger.
    all_models : also score the other storable models of the version's study, and compare them.
    override : continue although the table's independence of the training patients is not shown.
    reference_scores, reference_risks : columns to compare with, besides those of the study.
    """

    subgroup_columns: Sequence[str] = ()
    recalibrate: bool = False
    all_models: bool = False
    override: bool = False
    reference_scores: Sequence[str] = ()
    reference_risks: Sequence[str] = ()


def validate_version(
    name: str,
    version_number: int | None,
    table: ExternalTable,
    output_directory: Path,
    options: ValidationOptions,
    *,
    jobs: int | None,
    on_scored: Callable[[ExternalScores], None],
    on_report_written: Callable[[ExternalResults, Path, list[Finding]], None],
) -> int | None:
    """Validate a version of the registered model `name`, by default its champion, on `table`.

    Parameters
    ----------
    output_directory : receives the report, which is also logged to MLflow.
    jobs : the number of worker processes.
    on_scored : called before anything is written.
    on_report_written : called before publishing, with the results, the report's path, and any
        warnings about the report.

    Returns the recalibrated copy's version number, or None.
    """
    directory = ValidationDirectory(output_directory)
    with open_store() as store:
        version = resolve_version(store, name, version_number or CHAMPION)
        _check_output_directory(directory, table.path)
        validation = _ExternalValidation(version, table, directory, options)
        on_scored(validation.scores)
        with directory.acquire_lock(directory.list_reserved_paths()):
            results = validation.compute_results(jobs)
            report_findings = validation.write_outputs(results, jobs)
            on_report_written(results, directory.report, report_findings)
            return validation.publish_results(results)


def _check_output_directory(directory: ValidationDirectory, table_path: Path) -> None:
    directory.check_input_not_overwritten(table_path)
    if StudyDirectory(directory.root).is_earlier_output():
        raise RiskflockError(f"{directory.root} holds a study's results. Choose another --out.")
    directory.check_ownership(directory.list_reserved_paths())


class _ExternalValidation:
    """The steps of one validation. Construction scores the table, and writes nothing."""

    def __init__(
        self,
        version: Version,
        table: ExternalTable,
        directory: ValidationDirectory,
        options: ValidationOptions,
    ) -> None:
        self.version = version
        self.table = table
        self.directory = directory
        subgroup_columns = options.subgroup_columns
        settings = read_version_settings(version)
        self.seed = settings.seed if settings else 0
        study_columns = settings.subgroups if settings else []
        table_settings = settings.table if settings else None
        extra_columns = [*subgroup_columns, *study_columns]
        extra_columns += [*options.reference_scores, *options.reference_risks]
        if table_settings:
            extra_columns += [*table_settings.reference_scores, *table_settings.reference_risks]
        self.scores = score_external_table(version, table, table_settings, extra_columns)
        problems = self.scores.independence.problems
        if problems and not options.override:
            raise RiskflockError(
                f"{format_problems(problems)}. On training patients it is not an external "
                "validation, and the estimates are optimistic. To compute them anyway, pass "
                "--override."
            )
        build_result = self.scores.build_result
        column_keys = {normalize_text(name) for name in build_result.frame}
        present_columns = [name for name in study_columns if normalize_text(name) in column_keys]
        self.subgroups = assign_subgroups(build_result, [*subgroup_columns, *present_columns])
        self.predictions_by_model = {version.model_name: self.scores.predictions}
        self.study_predictions = {}
        if options.all_models:
            self.study_predictions = self._score_study_models(settings)
            self.predictions_by_model |= self.study_predictions
        self.recalibrator = None
        if options.recalibrate:
            self.recalibrator = Recalibrator(version, self.scores, settings, table)
            recalibrated_predictions = self.recalibrator.cross_validate(self.seed)
            self.predictions_by_model[self.recalibrator.model_name] = recalibrated_predictions
        self.references = predict_references(
            version, self.scores, options.reference_scores, options.reference_risks
        )
        for reference in self.references:
            check_reference_name(reference.name, reference.is_risk, self.predictions_by_model)

    def _score_study_models(self, settings: Settings | None) -> dict[str, OutOfFoldPredictions]:
        """Return the predictions of the version, and of its study's other storable models."""
        version = self.version
        models = load_study_models(version)
        if not models.keys() - {version.model_name}:
            raise RiskflockError(
                f"--all-models: the store holds no other model of the study of {version}. If the "
                "study had other storable models, publish its results to this store."
            )
        development = read_version_evaluation(version)
        absent_names = [
            name
            for name in (development.estimates if development else [])
            if name not in models
            and settings
            and settings.get_search_space(name).spec_class.is_storable
        ]
        if absent_names:
            self.scores.warnings.append(
                f"The store lacks {format_list(absent_names)}, so the comparison omits them."
            )
        study_predictions = {}
        for name, model in models.items():
            try:
                external = self._read_model_inputs(model, settings)
            except RiskflockError as error:
                self.scores.warnings.append(f"The comparison omits {name}: {error}")
            else:
                study_predictions[name] = predict_cohort(model, external)
        return study_predictions | {version.model_name: self.scores.predictions}

    def _read_model_inputs(self, model: Model, settings: Settings | None) -> ExternalCohort:
        """Return the validated rows with the inputs of `model`, which may be other columns."""
        validated = self.scores.build_result
        if model.schema.predictors == validated.cohort.schema.predictors:
            return validated
        external = read_external_cohort(self.table, model, settings.table if settings else None)
        cohort = external.cohort.select_rows(np.isin(external.cohort.rows, validated.cohort.rows))
        return replace(external, cohort=replace(cohort, groups=validated.cohort.groups))

    def compute_results(self, jobs: int | None) -> ExternalResults:
        """Compute the metrics, by class and subgroup too, and the drift."""
        version = self.version
        build_result = self.scores.build_result
        cohort = build_result.cohort
        schema = cohort.schema
        predictions = self.scores.predictions
        estimates = scoring.compute_all_estimates(self.predictions_by_model, self.seed, jobs)
        class_estimates, subgroup_estimates = scoring.compute_breakdown(
            predictions, schema.outcome, self.subgroups, self.seed, jobs
        )
        development = read_version_evaluation(version)
        tracker = DriftTracker(version.model)
        patients = None if cohort.groups is None else cohort.groups.tolist()
        tracker.add_rows(cohort.X, predictions.predicted, patients)
        predictor_drift, prediction_drift = tracker.compute_drift()
        calibrations = {
            name: compute_calibrations(
                self.predictions_by_model[name],
                model_estimates,
                schema.outcome.score_names,
                self.seed,
            )
            for name, model_estimates in estimates.items()
        }
        differences = []
        if self.study_predictions:
            swarm_models = list(filter(is_swarm_model, self.study_predictions))
            differences = compare_model_pairs(self.study_predictions, 0, self.seed, swarm_models)
        compared_predictions = self.study_predictions or {version.model_name: predictions}
        reference_results = {
            reference.name: reference.compare_with_models(
                compared_predictions, [version.model_name], 0, self.seed, len(self.references)
            )
            for reference in self.references
        }
        evaluation = EvaluationResult(
            kind=schema.outcome.kind,
            estimates=estimates,
            differences=differences,
            calibrations=calibrations,
            training_outcomes=development.training_outcomes if development else {},
            references=reference_results,
            scored=hash_json(build_result.table.sha256(), str(version)),
        )
        return ExternalResults(
            subject=str(version),
            source=SourceTable(
                self.table.path.name,
                build_result.table.sha256(),
                len(build_result.table.frame),
                build_result.findings,
                cohort,
                build_result.column_names,
            ),
            threshold=version.model.document.outputs.threshold,
            predictions=self.predictions_by_model,
            evaluation=evaluation,
            recalibrated_model=self.recalibrator.model_name if self.recalibrator else None,
            development=development.estimates[version.model_name] if development else {},
            development_cohort=DevelopmentCohort.from_stored(version.model.document, development),
            by_class=class_estimates,
            subgroups=subgroup_estimates,
            predictor_drift=predictor_drift,
            prediction_drift=prediction_drift,
            overlap_count=self.scores.independence.overlap_count,
            independence_problems=format_problems(self.scores.independence.problems),
            references=self.references,
        )

    def write_outputs(self, results: ExternalResults, jobs: int | None) -> list[Finding]:
        """Write the directory's files, and return any warnings about the report."""
        directory = self.directory
        cohort = results.source.cohort
        outputs.write_metrics(directory, results.estimates | results.evaluation.reference_estimates)
        row_indices = np.arange(len(cohort.y))
        predictions = self.predictions_by_model | {
            reference.name: reference.predictions for reference in self.references
        }
        outputs.write_predictions(directory, cohort, row_indices, predictions)
        drift_rows = [*results.prediction_drift, *results.predictor_drift]
        drift_table = pd.DataFrame(drift_rows, columns=Drift._fields)
        directory.write_file(directory.drift, format_csv(drift_table))
        report_findings = outputs.write_report(directory, build_external_report(results), jobs)
        evidence = results.evaluation.model_dump_json(indent=1)
        directory.write_file(directory.evidence, evidence.encode())
        return report_findings

    def publish_results(self, results: ExternalResults) -> int | None:
        """Log the report. Register any recalibrated model, and return its version number."""
        run_record = self._build_run_record(results)
        with open_store_for_writing() as store:

            def log_settings(run_id: str) -> None:
                if content := self.version.artifacts.read_report_file("settings.json"):
                    store.client.log_text(run_id, content.decode(), "settings.json")

            experiment_id = store.get_or_create_experiment(self.version.registered_name)
            run_id = runs.get_or_create_run(store, experiment_id, run_record, log_settings)
            if self.recalibrator is None:
                return None
            estimates = results.estimates[self.recalibrator.model_name]
            return self.recalibrator.register_model(store, run_record, run_id, estimates)

    def _build_run_record(self, results: ExternalResults) -> runs.RunRecord:
        version = self.version
        source = results.source
        model_metrics = runs.flatten_estimates(results.estimates[version.model_name])
        # The prefix keeps these from being ranked with the metrics of another cohort.
        metrics = {f"validation/{name}": value for name, value in model_metrics.items()}
        return runs.RunRecord(
            name=f"validation of version {version.number}",
            kind="validation",
            fingerprint=hash_json(
                version.run_id,
                source.sha256,
                metrics,
                list(results.evaluation.metrics),
                list(self.subgroups),
                results.independence_problems,
            ),
            tags={
                DATA_HASH_TAG: source.sha256,
                "independent": "false" if results.independence_problems else "true",
                "validated_version": str(version.number),
                **get_provenance_tags(),
            },
            params={
                "table": source.name,
                "rows": len(source.cohort.y),
                "seen": results.overlap_count,
            },
            metrics=metrics,
            files=self.directory.find_shareable_files() | {self.directory.drift: None},
        )
