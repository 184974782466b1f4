"""The model card: the registered model's inputs, outputs, performance and limitations."""

from collections.abc import Iterator

from riskflock.evaluation.formatting import format_interval
from riskflock.evaluation.sample_size import compute_default_requirement, count_candidate_parameters
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.data import ReportData
from riskflock.report.document import ReportTable, Section
from riskflock.report.sections.model_methods import describe_model
from riskflock.report.sections.splits import describe_cohort_size
from riskflock.stats.thresholds import format_threshold
from riskflock.utils.formatting import format_count, format_list, quote_value

MAX_LISTED_PREDICTORS = 40
MAX_LISTED_OUTPUTS = 12
NO_MODEL_TEXT = (
    "No model is stored or registered. Each fitted model contains patient-level training data, or "
    "is a custom estimator that cannot be exported."
)
INVALID_INPUT_TEXT = (
    "Missing values are imputed as in training. A missing column, an unknown category or a value "
    "outside a declared valid range is rejected. A value outside the range of the training data is "
    "flagged."
)
INTENDED_USE_TEXT = (
    "Research only. The authors must state the clinical setting, the intended users and the "
    "decision that the model supports."
)


def build_model_card_section(study: ReportData) -> Section:
    """Return the model card of the study's challenger."""
    model = study.challenger
    if model is None:
        return Section("model-card", "Model card", [NO_MODEL_TEXT])
    description = f"{model}: {describe_model(study, model)}, fitted on the whole cohort."
    if model != study.best_model:
        description += f" It is registered instead of {study.best_model}, which ranked first."
    source_name = quote_value(study.source.name)
    rows = [
        ["Model", description],
        ["Registered as", f"{quote_value(study.name)}, under the alias challenger."],
        ["Specification", "Every parameter is in model.json, which riskflock export writes."],
        ["Outcome", f"The model predicts {study.outcome.describe_target()}."],
        ["Inputs", _describe_inputs(study, model)],
        ["Outputs", _describe_outputs(study, model)],
        ["Development data", f"{source_name}: {describe_cohort_size(study.cohort)}."],
        ["Performance", _describe_performance(study, model)],
        ["Missing or invalid input", INVALID_INPUT_TEXT],
        ["Limitations", " ".join(_describe_limitations(study))],
        ["Intended use", INTENDED_USE_TEXT],
    ]
    table = ReportTable(
        "Model card", "The registered model.", ["Item", "Description"], rows, text_column_count=2
    )
    return Section("model-card", "Model card", [table], checklist_items=("15", "22", "26", "27a"))


def _describe_inputs(study: ReportData, model: str) -> str:
    names = [predictor.name for predictor in study.cohort.schema.predictors]
    selected_names = study.records[model].predictors
    if study.search_spaces[model].has_reduced_inputs:
        names = selected_names
    text = f"{format_list(names, MAX_LISTED_PREDICTORS)}."
    if len(selected_names) != len(names):
        selection = format_list(selected_names, MAX_LISTED_PREDICTORS)
        text += f" Predictor selection retained {selection}."
    return text


def _describe_outputs(study: ReportData, model: str) -> str:
    outcome = study.outcome
    text = f"{format_list(outcome.score_columns + outcome.label_columns, MAX_LISTED_OUTPUTS)}."
    if outcome.has_threshold:
        threshold = format_threshold(study.get_served_threshold(model), outcome.columns)
        text += f" A patient is classified as positive at a risk of {threshold} or more."
    return text


def _describe_performance(study: ReportData, model: str) -> str:
    estimates = study.evaluation.estimates[model]
    metrics = (
        study.outcome.loss_metric,
        study.outcome.discrimination_metric,
        METRIC_REGISTRY["calibration_slope"],
    )
    phrases = (
        f"{metric.label} {format_interval(estimates.get(metric.key), metric)}" for metric in metrics
    )
    return f"On held-out rows, with 95% confidence intervals: {'; '.join(phrases)}."


def _describe_limitations(study: ReportData) -> Iterator[str]:
    cohort = study.cohort
    yield "The model has been validated only within this cohort, and is not a medical device."
    parameter_count = count_candidate_parameters(cohort.schema.predictors)
    required_count = compute_default_requirement(study.outcome, cohort.y, parameter_count).minimum
    if cohort.patient_count < required_count:
        yield (
            f"The cohort has {cohort.patient_count:,} patients, fewer than the {required_count:,} "
            "that the criteria of Riley et al. require at the default R²."
        )
    if not study.subgroups:
        yield "Performance in subgroups was not examined."
    warning_count = sum(finding.level == "warning" for finding in study.source.findings)
    if warning_count:
        yield f"The automated data checks raised {format_count(warning_count, 'warning')}."
