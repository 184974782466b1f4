"""The report of a registered model's external validation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from riskflock.evaluation.calibration import CALIBRATION_RULE, ScoreCalibration, assess_calibration
from riskflock.evaluation.formatting import CI_PREFIX, format_difference
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import ReferencePredictions
from riskflock.evaluation.results import Estimates, EvaluationResult
from riskflock.outcomes.metrics import METRIC_REGISTRY, Metric
from riskflock.report.conclusions import compare_with_references, format_estimates
from riskflock.report.data import SourceTable, SubgroupResult
from riskflock.report.document import (
    Conclusion,
    ConclusionList,
    Document,
    Section,
)
from riskflock.report.drift import build_drift_section, describe_drift
from riskflock.report.sections.cohort import build_cohort_blocks
from riskflock.report.sections.cohort_comparison import DevelopmentCohort
from riskflock.report.sections.comparisons import build_comparisons_section
from riskflock.report.sections.methods import describe_software
from riskflock.report.sections.performance import build_performance_blocks
from riskflock.report.sections.references import build_references_section, describe_references
from riskflock.report.sections.splits import describe_cohort_size
from riskflock.report.sections.subgroups import build_subgroups_section
from riskflock.stats.profile import Drift
from riskflock.stats.thresholds import Threshold, format_threshold
from riskflock.utils.formatting import format_list, quote_value


@dataclass(frozen=True)
class ExternalResults:
    """A registered model's results in a validation cohort.

    Attributes
    ----------
    subject : the registered name and version.
    predictions, evaluation : those of the model, then of any other models of its study, and then
        of any `recalibrated_model`.
    development : its internal validation's estimates; empty if they are not available.
    overlap_count : the number of this cohort's rows that the model was trained on.
    independence_problems : why the cohort may not be independent of the training patients, or "".
    references : the predictions of each existing score or risk.
    """

    subject: str
    source: SourceTable
    threshold: Threshold
    predictions: Mapping[str, OutOfFoldPredictions]
    evaluation: EvaluationResult
    recalibrated_model: str | None
    development: Estimates
    development_cohort: DevelopmentCohort
    by_class: Mapping[str, Estimates]
    subgroups: Sequence[SubgroupResult]
    predictor_drift: Sequence[Drift]
    prediction_drift: Sequence[Drift]
    overlap_count: int
    independence_problems: str
    references: Sequence[ReferencePredictions] = ()

    @property
    def estimates(self) -> dict[str, Estimates]:
        """Each model's metrics."""
        return self.evaluation.estimates

    @property
    def model(self) -> str:
        """The name of the validated model."""
        return next(iter(self.predictions))


def build_external_report(results: ExternalResults) -> Document:
    """Return the report of an external validation."""
    source = results.source
    outcome = source.cohort.schema.outcome
    threshold = format_threshold(results.threshold, outcome.columns)
    performance_blocks = build_performance_blocks(
        results.estimates,
        results.predictions,
        results.by_class,
        outcome,
        f"the registered model's risk threshold of {threshold}",
    )
    cohort_blocks = build_cohort_blocks(
        source, "All were used for validation", results.development_cohort
    )
    sections = [
        Section("verdict", "Conclusions", [ConclusionList(build_external_conclusions(results))]),
        Section("cohort", "Cohort", cohort_blocks),
        Section("performance", "Performance", performance_blocks),
        build_comparisons_section(results.evaluation),
        build_references_section(results.evaluation, results.references, results.predictions),
        build_subgroups_section(results.model, results.subgroups),
        build_drift_section(results.predictor_drift, results.prediction_drift, "validation"),
        _build_methods_section(results),
    ]
    return Document(
        f"{results.subject}, validated on {source.name}",
        f"Predicting {outcome.describe_target()} in {describe_cohort_size(source.cohort)}.",
        [section for section in sections if section],
    )


def build_external_conclusions(results: ExternalResults) -> list[Conclusion]:
    """Return the conclusions on performance, calibration, the other models and drift."""
    calibrations = results.evaluation.calibrations[results.model]
    conclusions = []
    if results.independence_problems:
        statement = "This may not be an external validation, so its estimates may be optimistic."
        if results.overlap_count:
            statement = "This is not an external validation, so its estimates are optimistic."
        conclusions.append(Conclusion(statement, f"{results.independence_problems}."))
    conclusions += _describe_performance(results, calibrations)
    assessment = assess_calibration(calibrations)
    conclusions.append(Conclusion(assessment.statement, assessment.details))
    conclusions += _describe_inversion(results, calibrations)
    conclusions += compare_with_references(results.evaluation)
    conclusions += _describe_differences(results.evaluation)
    if results.recalibrated_model:
        loss_metric = results.evaluation.outcome_type.loss_metric
        estimates = results.estimates[results.recalibrated_model]
        loss = _format_defined_estimates(estimates, [loss_metric])
        conclusions.append(
            Conclusion(f"After recalibration: {loss}.", "Cross-validated within this cohort.")
        )
    return [*conclusions, *describe_drift(results.predictor_drift, results.prediction_drift)]


def _format_defined_estimates(estimates: Estimates, metrics: Sequence[Metric]) -> str:
    return format_estimates(estimates, [metric for metric in metrics if metric.key in estimates])


def _describe_performance(
    results: ExternalResults, calibrations: Sequence[ScoreCalibration]
) -> Iterator[Conclusion]:
    """Yield the primary metrics, beside the internal ones unless a class or label is constant."""
    outcome_type = results.evaluation.outcome_type
    discrimination_metric = outcome_type.discrimination_metric
    primary_metrics = [discrimination_metric, outcome_type.loss_metric]
    constant_events = {
        item.name: item.events
        for item in calibrations
        if item.events and not item.events.minority_count
    }
    details = ""
    if results.development and not constant_events:
        development = _format_defined_estimates(results.development, primary_metrics)
        details = f"At internal validation: {development}."
    performance = _format_defined_estimates(results.estimates[results.model], primary_metrics)
    yield Conclusion(f"In this cohort: {performance}.", details)
    if constant_events:
        absent_names = [name for name, events in constant_events.items() if not events.with_event]
        universal_names = [name for name in constant_events if name not in absent_names]
        clauses = []
        if absent_names:
            clauses.append(f"no patient has {format_list(absent_names)}")
        if universal_names:
            clauses.append(f"every patient has {format_list(universal_names)}")
        yield Conclusion(
            f"In this cohort {' and '.join(clauses)}.",
            f"The {discrimination_metric.label} covers only the other {outcome_type.score_noun}, "
            "so it cannot be compared with that of the internal validation.",
        )


def _describe_inversion(
    results: ExternalResults, calibrations: Sequence[ScoreCalibration]
) -> Iterator[Conclusion]:
    """Yield a warning if the interval of any calibration slope lies below 0."""
    names = [
        item.name
        for item in calibrations
        if item.slope and item.slope.value < 0 and item.slope.excludes_value(0)
    ]
    if names:
        target = results.source.cohort.schema.outcome.describe_target()
        yield Conclusion(
            f"The outcome falls as the prediction for {format_list(names)} rises.",
            f"Check the coding of the outcome: the model predicts {target}.",
        )


def _describe_differences(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Yield a conclusion for each compared pair of models."""
    differences_by_pair = defaultdict(list)
    for difference in evaluation.differences:
        differences_by_pair[difference.model, difference.reference_model].append(difference)
    for (model, reference), differences in differences_by_pair.items():
        claims = []
        values = []
        for difference in differences:
            label = METRIC_REGISTRY[difference.metric].label
            values.append(f"{label} {format_difference(difference, CI_PREFIX)}")
            if difference.is_significant:
                claims.append(f"a {'better' if difference.favours_model else 'worse'} {label}")
        statement = f"No evidence of a difference between {model} and {reference}."
        if claims:
            statement = f"{model} has {' and '.join(claims)} than {reference}."
        yield Conclusion(statement, f"{model} minus {reference}: {', '.join(values)}.")


def _build_methods_section(results: ExternalResults) -> Section:
    source = results.source
    analysis = (
        f"The registered model, {results.subject}, was applied without modification to "
        f"{describe_cohort_size(source.cohort)}. Confidence intervals were obtained by bootstrap "
        f"resampling of patients. {CALIBRATION_RULE}"
    )
    if results.evaluation.differences:
        analysis += (
            " The study's other storable models were applied to the same rows, and the models "
            "were compared by a paired bootstrap of patients."
        )
    if results.references:
        analysis += f" {describe_references(results.evaluation, is_external=True)}"
    if results.recalibrated_model:
        analysis += (
            " The model was recalibrated by fitting an intercept and a slope to its predictions. "
            "Performance after recalibration was estimated by five-fold cross-validation, with "
            "folds formed by patient."
        )
    checksum = f"The SHA-256 checksum of {quote_value(source.name)} is {source.sha256}."
    return Section("methods", "Methods", [analysis, f"{describe_software()} {checksum}"])
