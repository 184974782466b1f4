"""The conclusions of a study, as sentences for the report and the terminal."""

from collections.abc import Iterable, Iterator

from riskflock.evaluation.calibration import assess_calibration
from riskflock.evaluation.comparison import BASELINE_MODEL, PLAIN_NETWORK_MODEL
from riskflock.evaluation.formatting import (
    CI_PREFIX,
    choose_decimal_places,
    format_decimal,
    format_difference,
    format_interval,
    format_net_benefit_difference,
)
from riskflock.evaluation.results import Estimates, EvaluationResult
from riskflock.models.search_space import is_swarm_model
from riskflock.outcomes.metrics import METRIC_REGISTRY, Metric
from riskflock.report.document import Conclusion
from riskflock.utils.formatting import format_count, quote_value

# With fewer splits than this, an inconclusive comparison is followed by a note on power.
MIN_ADEQUATE_SPLITS = 10
NO_DIFFERENCE_PREFIX = "No evidence of a difference"
PLAIN_NETWORK_LABEL = f"the randomly initialised network ({PLAIN_NETWORK_MODEL})"


def build_conclusions(evaluation: EvaluationResult) -> list[Conclusion]:
    """Return the best model's performance, the main comparisons, and their caveats."""
    conclusions = [_describe_best_model(evaluation), *_check_discrimination(evaluation)]
    conclusions += compare_with_references(evaluation)
    if len(evaluation.estimates) > 1:
        comparisons = [*_compare_with_baseline(evaluation), *_compare_best_swarm(evaluation)]
        conclusions += comparisons
        is_inconclusive = any(
            comparison.statement.startswith(NO_DIFFERENCE_PREFIX) for comparison in comparisons
        )
        if is_inconclusive and 1 < evaluation.splits < MIN_ADEQUATE_SPLITS:
            conclusions.append(_describe_low_power(evaluation))
    conclusions += _describe_calibration(evaluation)
    if evaluation.corrected:
        conclusions.append(_describe_selection_bias(evaluation))
    for model, error in evaluation.failures.items():
        conclusions.append(Conclusion(f"{model} failed, and is excluded from the results.", error))
    return conclusions


def compare_with_references(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Yield the comparison of the best and the registered model with each existing score."""
    outcome_type = evaluation.outcome_type
    metrics = (outcome_type.loss_metric, outcome_type.discrimination_metric)
    for name, result in evaluation.references.items():
        label = f"the existing {'risk' if result.is_risk else 'score'} {quote_value(name)}"
        paired = evaluation.model_copy(update={"differences": result.differences})
        for model in result.model_names:
            statement, details = _describe_comparison(paired, model, name, label)
            if benefits := result.net_benefits.get(model):
                difference = format_net_benefit_difference(benefits[0].difference, CI_PREFIX)
                details += f" Net benefit at the model's threshold: {difference}."
            details += f" For {name}: {format_estimates(result.estimates[name], metrics)}."
            if result.missing_count:
                details += f" This excludes {format_count(result.missing_count, 'row')} without it."
            yield Conclusion(statement, details)


def format_estimates(estimates: Estimates, metrics: Iterable[Metric]) -> str:
    """Return a phrase that gives each of `metrics` with its 95% confidence interval."""
    return ", ".join(
        f"{metric.label} {format_interval(estimates.get(metric.key), metric, CI_PREFIX)}"
        for metric in metrics
    )


def _describe_best_model(evaluation: EvaluationResult) -> Conclusion:
    model = evaluation.best_model
    model_count = len(evaluation.estimates)
    loss = evaluation.outcome_type.loss_metric
    metrics = (loss, evaluation.outcome_type.discrimination_metric)
    details = f"On held-out rows: {format_estimates(evaluation.estimates[model], metrics)}."
    if model_count == 1 and evaluation.references:
        return Conclusion(f"{model} was the only fitted model.", details)
    if model_count == 1:
        return Conclusion(f"{model} was the only model, so there are no comparisons.", details)
    return Conclusion(f"{model} ranks first of {model_count} models by {loss.label}.", details)


def _check_discrimination(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Yield a caveat unless the best model's discrimination is significantly above chance."""
    model = evaluation.best_model
    metric = evaluation.outcome_type.discrimination_metric
    if metric.chance_value is None:
        return
    estimate = evaluation.estimates[model].get(metric.key)
    if estimate is None or estimate.low is None or estimate.low <= metric.chance_value:
        yield Conclusion(
            f"There is no evidence that {model} predicts better than chance.",
            f"The 95% CI of its {metric.label} is not entirely above {metric.chance_value:g}.",
        )


def _describe_calibration(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Yield the best model's calibration, judged by the rule of the promotion gate."""
    model = evaluation.best_model
    if calibrations := evaluation.calibrations.get(model):
        assessment = assess_calibration(calibrations)
        yield Conclusion(assessment.statement, f"For {model}. {assessment.details}")


def _find_best_non_baseline(evaluation: EvaluationResult) -> str:
    return next(model for model in evaluation.estimates if model != BASELINE_MODEL)


def _compare_with_baseline(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Compare the best other model with the baseline or, without one, the two best models."""
    baseline_name = evaluation.outcome_type.baseline_name
    if BASELINE_MODEL in evaluation.estimates:
        model = _find_best_non_baseline(evaluation)
        yield _describe_comparison(evaluation, model, BASELINE_MODEL, baseline_name)
        return
    model, reference, *_ = evaluation.estimates
    if model == PLAIN_NETWORK_MODEL:  # it is the reference of every pair that includes it
        model, reference = reference, model
    yield _describe_comparison(evaluation, model, reference, reference)
    yield Conclusion(f"The study did not include {baseline_name} as a reference model.")


def _compare_best_swarm(evaluation: EvaluationResult) -> Iterator[Conclusion]:
    """Yield those of the best swarm model's comparisons that `_compare_with_baseline` omits."""
    ranking = list(evaluation.estimates)
    swarm = next(filter(is_swarm_model, ranking), None)
    if swarm is None:
        return
    label = f"the best swarm-initialised network ({swarm})"
    has_baseline = BASELINE_MODEL in ranking
    if has_baseline and swarm != _find_best_non_baseline(evaluation):
        baseline_name = evaluation.outcome_type.baseline_name
        yield _describe_comparison(evaluation, swarm, BASELINE_MODEL, baseline_name, label)
    if PLAIN_NETWORK_MODEL not in ranking:
        yield Conclusion(
            f"The study did not include {PLAIN_NETWORK_LABEL}, so the effect of swarm "
            "initialisation cannot be estimated."
        )
    elif has_baseline or {swarm, PLAIN_NETWORK_MODEL} != set(ranking[:2]):
        yield _describe_comparison(
            evaluation, swarm, PLAIN_NETWORK_MODEL, PLAIN_NETWORK_LABEL, label
        )


def _describe_comparison(
    evaluation: EvaluationResult,
    model: str,
    reference: str,
    reference_label: str,
    model_label: str | None = None,
) -> Conclusion:
    """Compare by the loss or, if that difference is not significant, by discrimination."""
    loss_metric = evaluation.outcome_type.loss_metric
    discrimination_metric = evaluation.outcome_type.discrimination_metric
    loss = evaluation.find_difference(model, reference, loss_metric.key)
    discrimination = evaluation.find_difference(model, reference, discrimination_metric.key)
    # A model's name keeps its case at the start of a sentence.
    subject = model_label[0].upper() + model_label[1:] if model_label else model
    if loss and loss.is_significant:
        comparative = "better" if loss.favours_model else "worse"
        statement = f"{subject} performs {comparative} than {reference_label}."
    elif discrimination and discrimination.is_significant:
        comparative = "higher" if discrimination.value > 0 else "lower"
        statement = (
            f"{subject} has a {comparative} {discrimination_metric.label} than {reference_label}, "
            f"with no evidence of a difference in {loss_metric.label}."
        )
    else:
        statement = f"{NO_DIFFERENCE_PREFIX} between {model_label or model} and {reference_label}."
    differences = ", ".join(
        f"{METRIC_REGISTRY[difference.metric].label} {format_difference(difference, CI_PREFIX)}"
        for difference in (loss, discrimination)
        if difference
    )
    return Conclusion(statement, f"{model} minus {reference}: {differences}.")


def _describe_low_power(evaluation: EvaluationResult) -> Conclusion:
    statement = (
        f"With {evaluation.splits} validation splits, the comparisons have power to detect only "
        "large differences."
    )
    if evaluation.by_site or evaluation.by_time:
        return Conclusion(statement)
    advice = "More repeats of the validation (--repeats) narrow their confidence intervals."
    return Conclusion(statement, advice)


def _describe_selection_bias(evaluation: EvaluationResult) -> Conclusion:
    values = []
    for key, value in evaluation.corrected.items():
        metric = METRIC_REGISTRY[key]
        values.append(
            f"{metric.label} {format_decimal(value, choose_decimal_places(metric, value))}"
        )
    return Conclusion(
        f"Selecting the best of {len(evaluation.estimates)} models can overestimate its "
        "performance.",
        f"Corrected for selection bias: {', '.join(values)}.",
    )
