"""One model's performance in subgroups."""

from collections.abc import Sequence

from riskflock.report.data import SubgroupResult
from riskflock.report.document import ReportTable, Section
from riskflock.report.sections.performance import format_metric_cells, list_estimated_metrics

NOTE = (
    "Confidence intervals are not adjusted for multiple comparisons. Discrimination is expected "
    "to be lower in a subgroup with a more homogeneous case mix than the whole cohort."
)


def build_subgroups_section(model: str, subgroups: Sequence[SubgroupResult]) -> Section | None:
    """Return the performance of `model` in `subgroups`, or None if there are none."""
    if not subgroups:
        return None
    metrics = list_estimated_metrics("subgroups", (subgroup.estimates for subgroup in subgroups))
    rows = []
    for subgroup in subgroups:
        size = f"{subgroup.row_count:,}"
        if subgroup.event_count is not None:
            size += f" ({subgroup.event_count:,})"
        if subgroup.estimates:
            cells = format_metric_cells(subgroup.estimates, metrics)
        else:
            cells = ["too few"] * len(metrics)
        rows.append([f"{subgroup.column}: {subgroup.level}", size, *cells])
    size_heading = (
        "Rows (events)" if any(subgroup.event_count for subgroup in subgroups) else "Rows"
    )
    columns = ["Subgroup", size_heading, *(metric.heading for metric in metrics)]
    caption = f"Performance of {model} in subgroups, with 95% confidence intervals."
    return Section(
        "subgroups",
        "Subgroups",
        [ReportTable("Subgroups", caption, columns, rows, NOTE)],
        checklist_items=("23b",),
    )
