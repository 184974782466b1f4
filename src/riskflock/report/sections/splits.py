"""The rows, patients and events in each part of the validation design."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.report.data import ReportData
from riskflock.report.document import ReportTable
from riskflock.utils.formatting import format_count

# The outcomes of fewer patients, such as those of a small site, could identify them.
MIN_OUTCOME_PATIENTS = 10


def describe_cohort_size(cohort: Cohort) -> str:
    """Return a phrase such as "400 rows from 100 patients, with 52 events (13.0%)"."""
    phrase = _describe_row_count(cohort)
    if cohort.schema.outcome.has_single_event:
        phrase += f", with {format_count(int(cohort.y.sum()), 'event')} ({cohort.y.mean():.1%})"
    return phrase


def describe_subset(cohort: Cohort, row_indices: np.ndarray) -> str:
    """Return the size of the rows of `cohort` at `row_indices`, with their count in each class."""
    subset = replace(cohort, X=cohort.X[:, :0]).select_rows(row_indices)
    outcome = cohort.schema.outcome
    if subset.patient_count < MIN_OUTCOME_PATIENTS or not outcome.is_classification:
        return _describe_row_count(subset)
    if outcome.has_single_event:
        return describe_cohort_size(subset)
    class_counts = outcome.format_class_counts(outcome.count_classes(subset.y))
    return f"{_describe_row_count(subset)}: {class_counts}"


def describe_period(cohort: Cohort, row_indices: np.ndarray) -> str:
    """Return the range of the times at `row_indices`. Dates are truncated to their month."""
    assert cohort.times is not None
    limits = [cohort.times[row_indices].min(), cohort.times[row_indices].max()]
    if cohort.has_dates:
        texts = list(pd.to_datetime(limits, unit="s").strftime("%B %Y"))
    else:
        texts = [f"{limit:.10g}" for limit in limits]
    return " to ".join(dict.fromkeys(texts))


def collect_split_rows(study: ReportData) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that any split trains on, and of those that any holds out."""
    training_rows = np.unique(np.concatenate([fold.train for fold in study.folds]))
    held_out_rows = np.unique(np.concatenate([fold.test for fold in study.folds]))
    return training_rows, held_out_rows


def describe_row_usage(study: ReportData) -> str:
    """Return lines that account for every row of the cohort in the validation."""
    training_rows, held_out_rows = collect_split_rows(study)
    training_only_count = len(np.setdiff1d(training_rows, held_out_rows))
    unused_count = len(study.cohort.y) - len(held_out_rows) - training_only_count
    lines = [f"{format_count(len(held_out_rows), 'row')} held out and evaluated"]
    if training_only_count:
        lines.append(f"{format_count(training_only_count, 'row')} used only for training")
    if unused_count:
        lines.append(f"{format_count(unused_count, 'row')} used only in the final model")
    return "\n".join(lines)


def build_splits_table(study: ReportData) -> ReportTable:
    """Return the participants and events of the first repeat's splits, and of the final fit."""
    cohort = study.cohort
    rows = []
    has_unused_rows = False
    for fold in study.folds:
        if fold.repeat == 0:
            cells = [describe_subset(cohort, indices) for indices in (fold.train, fold.test)]
            unused_count = len(cohort.y) - len(fold.train) - len(fold.test)
            has_unused_rows |= unused_count > 0
            rows.append([f"Split {fold.number + 1}", *cells, f"{unused_count:,}"])
    rows.append(["Final model", describe_subset(cohort, np.arange(len(cohort.y))), "none", "0"])
    columns = ["Analysis", "Training data", "Held-out data", "Rows in neither"]
    notes = []
    if has_unused_rows:
        notes.append(
            "A held-out patient's other rows are excluded from that split's training data."
        )
        if cohort.times is not None:
            notes.append("So are the later rows of the training patients.")
    else:
        columns.pop()
        rows = [row[:-1] for row in rows]
    if repeat_index := study.folds[-1].repeat:
        notes.append(f"The first of {repeat_index + 1} repeats is shown.")
    return ReportTable(
        "Splits",
        "Participants and outcomes in each analysis.",
        columns,
        rows,
        " ".join(notes),
        text_column_count=3,
        checklist_items=("21",),
    )


def _describe_row_count(cohort: Cohort) -> str:
    phrase = format_count(len(cohort.y), "row")
    if cohort.has_visits:
        phrase += f" from {format_count(cohort.patient_count, 'patient')}"
    return phrase
