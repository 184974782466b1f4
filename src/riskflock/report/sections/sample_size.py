"""The table of the required and the actual sample size."""

from riskflock.evaluation.sample_size import (
    compute_default_requirement,
    compute_observed_requirement,
    count_candidate_parameters,
)
from riskflock.report.data import ReportData
from riskflock.report.document import ReportTable
from riskflock.utils.formatting import format_count


def build_sample_size_table(study: ReportData) -> ReportTable:
    """Return Riley's minimum sample size at the default R², and at the best model's R²."""
    cohort = study.cohort
    outcome = study.outcome
    parameter_count = count_candidate_parameters(cohort.schema.predictors)
    requirements = {
        "Default, without prior information": compute_default_requirement(
            outcome, cohort.y, parameter_count
        ),
        f"Observed for {study.best_model}": compute_observed_requirement(
            outcome, cohort.y, parameter_count, study.evaluation.metrics[study.best_model]
        ),
    }
    rows = []
    for basis, requirement in requirements.items():
        if requirement:
            sizes = [*requirement.sizes.values(), requirement.minimum, cohort.patient_count]
            rows.append([basis, f"{requirement.r2:.2f}", *(f"{size:,}" for size in sizes)])
    columns = [
        "Source of R²",
        outcome.r2_label,
        "For shrinkage",
        "For optimism",
        "For precision",
        "Minimum",
        "Actual",
    ]
    parameters = format_count(parameter_count, "candidate parameter")
    note = (
        f"The criteria of Riley et al. for a regression model with {parameters}: a shrinkage "
        "factor of at least 0.9, optimism in R² of at most 0.05, and a precise estimate of the "
        "mean outcome. Neural networks and random forests require larger samples."
    )
    if outcome.score_noun:
        note += (
            f" The criteria were applied to each of the {outcome.score_noun} as a binary outcome, "
            "and the largest size is shown."
        )
    caption = "Minimum required and actual number of patients."
    return ReportTable("Sample size", caption, columns, rows, note, checklist_items=("10",))
