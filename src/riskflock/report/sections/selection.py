"""Performance against the number of predictors, and how often each predictor was selected."""

from collections import Counter, defaultdict
from statistics import fmean

from riskflock.evaluation.formatting import choose_decimal_places, format_decimal
from riskflock.model_selection.records import ModelRecord
from riskflock.outcomes.metrics import Metric
from riskflock.report.data import ReportData
from riskflock.report.document import Block, Chart, ReportTable, Section
from riskflock.report.panels import Panel
from riskflock.report.styles import REFERENCE_LINE_STYLE, assign_model_styles
from riskflock.utils.formatting import format_count

MAX_OTHER_PREDICTORS = 20
COUNT_NOTE = (
    "The selection and the model were refitted in each split of the first repeat, with the "
    "hyperparameters of the study's own limit. Means over splits differ slightly from the pooled "
    "estimates. Performance at a number that is chosen from this table will be optimistic."
)


def build_selection_section(study: ReportData) -> Section | None:
    """Return the section, or None unless the study limits the number of predictors."""
    if study.steps.max_predictors is None:
        return None
    record = study.records[study.challenger or study.best_model]
    metrics = [study.outcome.discrimination_metric, study.outcome.loss_metric]
    caption = (
        "Held-out performance against the number of predictors, as the mean over splits. The grey "
        f"line is {record.model} with all {study.cohort.X.shape[1]:,}."
    )
    blocks: list[Block] = [
        _build_count_table(study, record, metrics),
        Chart("predictor_count", caption, [_build_panel(study, record, m) for m in metrics]),
        _build_frequency_table(study, record),
    ]
    return Section("selection", "Number of predictors", blocks)


def count_selections(record: ModelRecord) -> Counter[str]:
    """Return the number of outer splits in which each predictor was selected."""
    return Counter(name for fold in record.folds for name in fold.predictors)


def _collect_values(record: ModelRecord, metric: Metric) -> dict[int, list[float]]:
    """Return the value of `metric` in each split, by number of predictors."""
    values = defaultdict(list)
    for fold in record.folds:
        for count, metrics in fold.metrics_by_predictor_count.items():
            if metric.key in metrics:
                values[count].append(metrics[metric.key])
    return dict(sorted(values.items()))


def _build_count_table(
    study: ReportData, record: ModelRecord, metrics: list[Metric]
) -> ReportTable:
    values_by_key = {metric.key: _collect_values(record, metric) for metric in metrics}
    rows = []
    for count in values_by_key[study.outcome.loss_metric.key]:
        cells = [f"{count:,} (all)" if count == study.cohort.X.shape[1] else f"{count:,}"]
        cells += [_format_range(values_by_key[m.key].get(count, []), m) for m in metrics]
        rows.append(cells)
    return ReportTable(
        "Number of predictors",
        f"Performance of {record.model} by number of predictors: mean and range over splits.",
        ["Predictors", *(metric.heading for metric in metrics)],
        rows,
        COUNT_NOTE,
    )


def _format_range(values: list[float], metric: Metric) -> str:
    if not values:
        return "undefined"
    decimal_places = choose_decimal_places(metric, max(map(abs, values)))
    mean, low, high = (
        format_decimal(summarize(values), decimal_places) for summarize in (fmean, min, max)
    )
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def _build_panel(study: ReportData, leading_record: ModelRecord, metric: Metric) -> Panel:
    limit = study.steps.max_predictors or 0
    series = {}
    for model, record in study.records.items():
        values = _collect_values(record, metric)
        counts = [count for count in values if count <= limit]
        series[model] = (counts, [fmean(values[count]) for count in counts])
    styles = {
        model: style | {"marker": "o", "markersize": 3}
        for model, style in assign_model_styles(series).items()
    }
    if all_values := _collect_values(leading_record, metric).get(study.cohort.X.shape[1]):
        counts = series[leading_record.model][0]
        series[""] = (counts, [fmean(all_values)] * len(counts))
        styles[""] = REFERENCE_LINE_STYLE
    return Panel("lines", "", "Number of predictors", metric.heading, series, styles=styles)


def _build_frequency_table(study: ReportData, record: ModelRecord) -> ReportTable:
    counts = count_selections(record)
    all_names = study.cohort.schema.inputs.predictor_names
    required_names = study.steps.find_required_names(all_names)
    other_names = [name for name, _ in counts.most_common() if name not in record.predictors]
    names = [*record.predictors, *other_names[:MAX_OTHER_PREDICTORS]]
    split_count = len(record.folds)
    rows = []
    for name in sorted(names, key=lambda name: -counts[name]):
        status = "yes" if name in record.predictors else "no"
        rows.append(
            [
                name,
                "required" if name in required_names else status,
                f"{counts[name]} of {split_count} ({counts[name] / split_count:.0%})",
            ]
        )
    note = (
        "Correlated predictors can replace each other, so a low frequency does not show that a "
        "predictor is unrelated to the outcome."
    )
    if omitted_count := len(other_names[MAX_OTHER_PREDICTORS:]):
        note += f" Not listed: {format_count(omitted_count, 'predictor')} selected no more often."
    if unselected_count := len(all_names) - len(record.predictors) - len(other_names):
        note += f" Never selected: {format_count(unselected_count, 'predictor')}."
    return ReportTable(
        "Selection frequency",
        f"How often each predictor was selected for {record.model}.",
        ["Predictor", "In the final model", "Splits that selected it"],
        rows,
        note,
        text_column_count=2,
    )
