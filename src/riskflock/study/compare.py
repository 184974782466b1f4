"""Stage 3: compute the metrics, figures and report from the out-of-fold predictions."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from riskflock.cohort.schema import Schema
from riskflock.errors import RiskflockError
from riskflock.evaluation.calibration import compute_calibrations
from riskflock.evaluation.comparison import BASELINE_MODEL
from riskflock.evaluation.optimism import BootstrapRefits
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import ReferencePredictions
from riskflock.evaluation.results import EvaluationResult
from riskflock.inference.operations import Chain
from riskflock.migrations import read_pipeline_operations
from riskflock.model_selection.executors import run_parallel
from riskflock.model_selection.records import ModelRecord
from riskflock.models.search_space import is_swarm_model
from riskflock.report.contents import build_study_report
from riskflock.report.data import ReportData, SourceTable
from riskflock.report.drawing import render_summary_figure
from riskflock.report.figures import build_model_panels
from riskflock.stats.profile import Profile
from riskflock.stats.summaries import Moments
from riskflock.study import outputs, scoring
from riskflock.study.check import CheckResult
from riskflock.study.directory import StudyDirectory
from riskflock.study.integrity import write_evidence
from riskflock.study.profiles import StudyProfiles, TrainingProfile
from riskflock.study.references import predict_reference
from riskflock.study.results import StoredResults
from riskflock.study.settings import Settings, format_settings
from riskflock.utils.findings import Finding
from riskflock.utils.hashing import hash_json

type PredictionsByModel = Mapping[str, OutOfFoldPredictions]


def compare_models(
    settings: Settings, check_result: CheckResult, directory: StudyDirectory, jobs: int | None
) -> list[Finding]:
    """Write the comparison of the evaluated models in `directory`, and return any warnings.

    `jobs` is the number of worker processes. evidence.json is written last, because its presence
    marks the comparison as complete.
    """
    results = StoredResults.load(settings, directory)
    cohort = check_result.cohort
    _check_same_cohort(results, check_result)
    directory.prepare(directory.list_comparison_paths(results.records))
    predictions = {}
    for model in results.records:
        # The row indices are the same for every model.
        row_indices, predictions[model] = results.load_predictions(model, cohort)
    report_data = _build_report_data(results, check_result, row_indices, predictions, jobs)

    directory.evidence.unlink(missing_ok=True)
    evaluation = report_data.evaluation
    estimates = {model: evaluation.estimates[model] for model in predictions}
    outputs.write_metrics(directory, estimates | evaluation.reference_estimates)
    all_predictions = predictions | {item.name: item.predictions for item in report_data.references}
    extra_tasks = [
        partial(outputs.write_predictions, directory, cohort, row_indices, all_predictions),
        partial(_write_profiles, directory, check_result, predictions),
        *(
            partial(_write_summary_figure, directory, record, predictions[model])
            for model, record in results.records.items()
        ),
    ]
    findings = outputs.write_report(directory, build_study_report(report_data), jobs, extra_tasks)
    _write_settings(directory, settings)
    write_evidence(directory, evaluation)
    return findings


def _check_same_cohort(results: StoredResults, check_result: CheckResult) -> None:
    """Raise unless the models of `results` were evaluated on the cohort of `check_result`."""
    stored = results.summary
    current = check_result.summary
    root = results.directory.root
    if (stored.sha256, stored.rows) != (current.sha256, current.rows):
        raise RiskflockError(
            f"{root} was made from other data: {stored.rows:,} rows with SHA-256 "
            f"{stored.sha256[:8]}, not {current.rows:,} with {current.sha256[:8]}. "
            "Run the study again."
        )
    if _has_rescaled_column(stored.model_input, current.model_input):
        raise RiskflockError(
            f"{root} was made by an earlier riskflock, which read percentages on another scale. "
            "Run the study again."
        )


def _has_rescaled_column(stored: Schema, current: Schema) -> bool:
    """Return whether a percentage may have been read as a fraction when the models were fitted."""
    unrecorded_names = {p.name for p in stored.predictors if p.unit is None}
    if unrecorded_names and any(column.unit == "%" for column in current.auxiliary_columns):
        return True  # the outcome or a filter's column
    return any(p.unit == "%" and p.name in unrecorded_names for p in current.predictors)


def _evaluate_predictions(
    results: StoredResults,
    check_result: CheckResult,
    row_indices: np.ndarray,
    predictions: PredictionsByModel,
    jobs: int | None,
) -> tuple[EvaluationResult, Sequence[ReferencePredictions]]:
    """Return the evaluation of the models, and the predictions of any existing scores."""
    settings = results.settings
    cohort = check_result.cohort
    estimates = scoring.compute_all_estimates(predictions, settings.seed, jobs)
    test_to_train_ratio = fmean(len(fold.test) / len(fold.train) for fold in check_result.folds)
    swarm_models = list(filter(is_swarm_model, predictions))
    evaluation = EvaluationResult.from_predictions(
        predictions, estimates, test_to_train_ratio, settings.seed, swarm_models
    )
    ranking = list(evaluation.estimates)
    ranked_predictions = {model: predictions[model] for model in ranking}
    references = [
        predict_reference(item, cohort, check_result.folds, row_indices, predictions[ranking[0]])
        for item in check_result.references
    ]
    leading_models = dict.fromkeys([ranking[0], results.find_challenger(ranking) or ranking[0]])
    reference_results = {
        reference.name: reference.compare_with_models(
            ranked_predictions, leading_models, test_to_train_ratio, settings.seed, len(references)
        )
        for reference in references
    }
    score_names = cohort.schema.outcome.score_names
    calibration_tasks = [
        partial(
            compute_calibrations, predictions[model], estimates[model], score_names, settings.seed
        )
        for model in predictions
    ]
    calibrations = dict(zip(predictions, run_parallel(jobs, calibration_tasks), strict=True))
    outcome_moments = map(Moments.from_values, cohort.targets.T)
    scored_indices = np.unique(row_indices)
    scored_rows_hash = hash_json(
        check_result.summary.sha256,
        cohort.rows[scored_indices].tolist(),
        cohort.y[scored_indices].tolist(),
        [settings.table.site, settings.table.time],
    )
    evaluation = evaluation.model_copy(
        update={
            "calibrations": calibrations,
            "references": reference_results,
            "training_outcomes": dict(zip(score_names, outcome_moments, strict=True)),
            "failures": results.failures,
            "by_site": cohort.sites is not None,
            "by_time": cohort.times is not None,
            "scored": scored_rows_hash,
            "sources": results.fingerprint,
        }
    )
    return evaluation, references


def _build_report_data(
    results: StoredResults,
    check_result: CheckResult,
    row_indices: np.ndarray,
    predictions: PredictionsByModel,
    jobs: int | None,
) -> ReportData:
    settings = results.settings
    summary = check_result.summary
    cohort = check_result.cohort
    evaluation, references = _evaluate_predictions(
        results, check_result, row_indices, predictions, jobs
    )
    ranked_models = list(evaluation.estimates)
    groups = {column: values[row_indices] for column, values in check_result.subgroups.items()}
    class_estimates, subgroups = scoring.compute_breakdown(
        predictions[ranked_models[0]], cohort.schema.outcome, groups, settings.seed, jobs
    )
    refits: dict[str, BootstrapRefits] = {}
    if settings.validation.bootstrap:
        refits = {model: results.load_refits(model, cohort) for model in ranked_models}
    return ReportData(
        name=settings.name,
        source=SourceTable(
            summary.table,
            summary.sha256,
            summary.rows_read,
            summary.findings,
            cohort,
            [column.name for column in summary.columns],
        ),
        design=summary.design,
        seed=settings.seed,
        steps=settings.steps,
        tuning=settings.tuning,
        threshold=settings.threshold,
        settings=format_settings(settings.replace_table_path(summary.table)),
        records={model: results.records[model] for model in ranked_models},
        predictions={model: predictions[model] for model in ranked_models},
        evaluation=evaluation,
        by_class=class_estimates,
        subgroups=subgroups,
        refits=refits,
        challenger=results.find_challenger(ranked_models),
        search_spaces={model: settings.get_search_space(model) for model in settings.models},
        folds=check_result.folds,
        time_column=settings.table.time,
        subgroup_columns=settings.subgroups,
        predict_baseline=_load_baseline_predictor(results),
        references=references,
    )


def _load_baseline_predictor(results: StoredResults) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the scoring function of the final regression model, if the study stored one."""
    if BASELINE_MODEL not in results.records:
        return None
    path = results.directory.get_pipeline_path(BASELINE_MODEL)
    score_count = len(results.summary.model_input.outcome.score_columns)
    return Chain(read_pipeline_operations(path, score_count)).apply


def _write_settings(directory: StudyDirectory, settings: Settings) -> None:
    """Write settings.json, in which a relative `table.path` is relative to `directory`."""
    table_path = Path(settings.table.path)
    if not table_path.is_absolute():
        settings = settings.replace_table_path(os.path.relpath(table_path, directory.root))
    directory.write_file(directory.settings, settings.model_dump_json(indent=1).encode())


def _write_summary_figure(
    directory: StudyDirectory, record: ModelRecord, predictions: OutOfFoldPredictions
) -> None:
    figure = render_summary_figure(record.model, build_model_panels(record, predictions))
    directory.write_file(directory.get_figure_path(record.model), figure)


def _write_profiles(
    directory: StudyDirectory, check_result: CheckResult, predictions: PredictionsByModel
) -> None:
    cohort = check_result.cohort
    columns = check_result.summary.columns
    training_profile = TrainingProfile(
        rows=len(cohort.y),
        identifiers=[column.name for column in columns if column.role in ("identifier", "group")],
        predictors=[
            Profile.from_values(values, len(predictor.level_names))
            for predictor, values in zip(cohort.schema.predictors, cohort.X.T, strict=True)
        ],
    )
    prediction_profiles = {
        model: [Profile.from_values(scores) for scores in model_predictions.predicted.T]
        for model, model_predictions in predictions.items()
    }
    profiles = StudyProfiles(cohort=training_profile, predictions=prediction_profiles)
    directory.write_file(directory.training, profiles.model_dump_json().encode())
