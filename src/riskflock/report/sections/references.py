"""The comparison of the models with existing scores and risks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from riskflock.evaluation.formatting import format_decimal, format_net_benefit_difference
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import ReferencePredictions, ReferenceResult
from riskflock.evaluation.results import EvaluationResult
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.document import Block, Chart, ReportTable, Section
from riskflock.report.figures import CHART_BUILDERS
from riskflock.report.panels import Panel
from riskflock.report.sections.comparisons import build_difference_table
from riskflock.report.sections.performance import format_metric_cells, list_estimated_metrics
from riskflock.utils.formatting import format_count, quote_value

CHART_NAMES = ("roc", "calibration", "decision_curve")
NET_BENEFIT_NOTE = (
    "Net benefit is the true positives per patient, minus the false positives weighted by the odds "
    "of the threshold. Treating no one has 0. Each interval is from a paired bootstrap of "
    "patients, and is not adjusted for multiple comparisons."
)


def build_references_section(
    evaluation: EvaluationResult,
    references: Sequence[ReferencePredictions],
    predictions_by_model: Mapping[str, OutOfFoldPredictions],
) -> Section | None:
    """Return the tables and the chart of every reference, or None if there is none."""
    if not references:
        return None
    results = evaluation.references
    differences = [difference for result in results.values() for difference in result.differences]
    blocks: list[Block] = [
        _build_performance_table(number, name, result)
        for number, (name, result) in enumerate(results.items(), 1)
    ]
    if differences:
        table = build_difference_table(evaluation.model_copy(update={"differences": differences}))
        caption = "Each model minus the reference, with simultaneous 95% confidence intervals."
        blocks.append(replace(table, name="Reference differences", caption=caption))
    blocks += _iter_net_benefit_tables(results)
    panels: list[Panel] = []
    for reference in references:
        models = {name: predictions_by_model[name] for name in results[reference.name].model_names}
        panels += _iter_panels(reference.select_shared_rows(models))
    caption = (
        "The model and each reference, in the rows that have the reference's value. The points, "
        "band and histogram of a calibration plot are the first model's."
    )
    blocks.append(Chart("references", caption, panels))
    return Section("references", "Existing scores", blocks)


def describe_references(evaluation: EvaluationResult, is_external: bool = False) -> str:
    """Return the methods of the comparison with the references."""
    regression = "logistic" if evaluation.outcome_type.is_classification else "linear"
    sentences = []
    for name, result in evaluation.references.items():
        if result.is_risk:
            sentence = f"The existing risk {quote_value(name)} was used without recalibration."
        else:
            source = "the training data of each split"
            if result.is_refitted:
                source = "this cohort, which slightly favours it"
            elif is_external:
                source = "the development cohort"
            sentence = (
                f"The existing score {quote_value(name)} was converted to predictions by a "
                f"{regression} regression of the outcome on it, fitted to {source}."
            )
        sentences.append(sentence)
        if result.missing_count:
            sentences.append(
                f"It was missing in {format_count(result.missing_count, 'row')}, which only this "
                "comparison excluded."
            )
    if not is_external:
        sentences.append("No reference was a candidate predictor.")
    sentences.append(
        "Models were compared with a reference on the same rows, by paired differences with "
        "Bonferroni's correction for every model, reference and measure."
    )
    if evaluation.outcome_type.has_single_event:
        sentences.append(
            "Net benefit (Vickers and Elkin 2006) was compared at the same risk thresholds for "
            "both, by a paired bootstrap of patients."
        )
    return " ".join(sentences)


def _build_performance_table(number: int, name: str, result: ReferenceResult) -> ReportTable:
    estimates = result.estimates
    metrics = list_estimated_metrics("overall", estimates.values())
    metrics += [METRIC_REGISTRY[key] for key in ("calibration_intercept", "calibration_slope")]
    note = "Values in parentheses are 95% confidence intervals."
    if result.missing_count:
        note += f" It is missing in {format_count(result.missing_count, 'other row')}."
    return ReportTable(
        f"Reference {number}",
        f"Performance in the {format_count(result.row_count, 'row')} with {quote_value(name)}.",
        ["Model", *(metric.heading for metric in metrics)],
        [[label, *format_metric_cells(values, metrics)] for label, values in estimates.items()],
        note,
    )


def _iter_net_benefit_tables(results: Mapping[str, ReferenceResult]) -> Iterator[ReportTable]:
    comparisons = [
        (model, name, benefits)
        for name, result in results.items()
        for model, benefits in result.net_benefits.items()
    ]
    for number, (model, name, benefits) in enumerate(comparisons, 1):
        rows = [
            [
                f"{100 * benefit.threshold:g}%" if benefit.threshold else "The model's own",
                *map(format_decimal, (benefit.model, benefit.reference, benefit.treat_all)),
                format_net_benefit_difference(benefit.difference),
            ]
            for benefit in benefits
        ]
        yield ReportTable(
            f"Net benefit {number}",
            f"Net benefit of {model} and of {quote_value(name)}.",
            ["Threshold", model, name, "Treat all", "Difference (95% CI)"],
            rows,
            NET_BENEFIT_NOTE,
        )


def _iter_panels(predictions: Mapping[str, OutOfFoldPredictions]) -> Iterator[Panel]:
    """Yield the panels of one reference, which is the last of `predictions`."""
    reference_name, reference = list(predictions.items())[-1]
    for name in CHART_NAMES:
        if name in reference.outcome_type.chart_names:
            (panel,) = CHART_BUILDERS[name](predictions).panels
            # The panels share a legend, so the models' series, which come first, omit the AUC.
            labels = dict(zip(panel.series, predictions, strict=False))
            yield replace(
                panel,
                title=f"{panel.title}: {reference_name}" if name == CHART_NAMES[0] else panel.title,
                series={labels.get(key, key): value for key, value in panel.series.items()},
                styles={labels.get(key, key): value for key, value in panel.styles.items()},
            )
