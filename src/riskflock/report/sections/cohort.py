"""The study population: participant flow, characteristics, missing data and the data audit."""

from collections.abc import Sequence

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.report.data import ReportData, SourceTable
from riskflock.report.document import Block, Chart, ReportTable, Section
from riskflock.report.panels import Panel
from riskflock.report.sections.characteristics import MAX_PREDICTORS, build_characteristics_table
from riskflock.report.sections.cohort_comparison import (
    DevelopmentCohort,
    build_cohort_comparison_table,
)
from riskflock.report.sections.sample_size import build_sample_size_table
from riskflock.report.sections.splits import (
    build_splits_table,
    describe_cohort_size,
    describe_row_usage,
)
from riskflock.stats.summaries import format_proportion
from riskflock.utils.findings import Finding
from riskflock.utils.formatting import format_count

MAX_FINDINGS = 60
# The codes of the findings that report excluded rows.
EXCLUSION_CODES = ("filtered", "no_outcome", "no_design", "no_patient")


def build_cohort_section(study: ReportData) -> Section:
    """Return the description of the development cohort, and its sample size."""
    last_stage = f"Validation: {study.design}\n{describe_row_usage(study)}"
    blocks = [
        *build_cohort_blocks(study.source, last_stage),
        build_splits_table(study),
        build_sample_size_table(study),
    ]
    return Section("cohort", "Cohort", blocks, checklist_items=("7",))


def build_cohort_blocks(
    source: SourceTable, last_stage: str, development: DevelopmentCohort | None = None
) -> list[Block]:
    """Return the description of a cohort, beside the `development` cohort if it is external.

    `last_stage` is the last box of its flow diagram.
    """
    blocks: list[Block] = [_build_flow_chart(source, last_stage)]
    if development:
        blocks.append(build_cohort_comparison_table(development, source))
    return [
        *blocks,
        build_characteristics_table(source),
        _build_missing_data_block(source.cohort),
        _build_audit_block(source.findings),
    ]


def _build_flow_chart(source: SourceTable, last_stage: str) -> Chart:
    exclusions = [
        finding.message.rstrip(".")
        for finding in source.findings
        if finding.code in EXCLUSION_CODES
    ]
    stages = [
        f"{format_count(source.rows_read, 'row')} in the table",
        f"Analysed: {describe_cohort_size(source.cohort)}",
        last_stage,
    ]
    panel = Panel("flow", "", "", "", {"": (stages, ["\n".join(exclusions), ""])})
    caption = f"Participant flow. {'. '.join(exclusions) or 'Every row of the table was analysed'}."
    return Chart("flow", caption, [panel], checklist_items=("6b", "20a"))


def _build_missing_data_block(cohort: Cohort) -> Block:
    missing_mask = np.isnan(cohort.X)
    if not missing_mask.any():
        return "No predictor has missing values."
    all_rows = np.ones(len(cohort.y), bool)
    missing_counts = missing_mask.sum(axis=0)
    column_indices = np.argsort(-missing_counts, kind="stable")[:MAX_PREDICTORS]
    rows = [
        [cohort.schema.predictors[index].name, format_proportion(missing_mask[:, index], all_rows)]
        for index in column_indices
        if missing_counts[index]
    ]
    rows.append(["Any predictor", format_proportion(missing_mask.any(axis=1), all_rows)])
    note = "No rows were excluded because of missing predictor values."
    return ReportTable("Gaps", "Missing values.", ["Predictor", "Missing, n (%)"], rows, note)


def _build_audit_block(findings: Sequence[Finding]) -> Block:
    if not findings:
        return "The automated data checks raised no warnings or notes."
    warnings_first = sorted(findings, key=lambda finding: finding.level == "note")
    rows = [[finding.level.capitalize(), finding.message] for finding in warnings_first]
    omitted_count = len(rows) - MAX_FINDINGS
    note = f"Further findings not shown: {omitted_count:,}." if omitted_count > 0 else ""
    caption = "Data preparation, and the findings of the automated data checks."
    return ReportTable(
        "Audit", caption, ["Level", "Finding"], rows[:MAX_FINDINGS], note, text_column_count=2
    )
