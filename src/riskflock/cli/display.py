"""Terminal output. Markup is disabled, so a column named [bold] stays text."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from riskflock.utils.findings import Finding
from riskflock.utils.formatting import format_count, format_list, quote_value
lazy from riskflock.study.check import CohortSummary, ColumnSummary
lazy from riskflock.study.progress import track_progress

MAX_SHOWN_COLUMNS = 200
MAX_FINDINGS_PER_CODE = 10
# The metrics of a replication that are shown although the paper did not publish them.
_HEADLINE_METRIC = re.compile(r"test accuracy|^\S+ accuracy|masked-row error|AIC|RMSE|no label")

console = Console(markup=False, highlight=False, emoji=False)


def print_message(*parts: str | Text) -> None:
    """Print `parts` as one line, without inserting line breaks."""
    console.print(*parts, soft_wrap=True)


def print_warning(message: str) -> None:
    """Print `message` after a coloured "Warning:"."""
    print_message(Text("Warning:", "yellow"), message)


def show_summary(summary: CohortSummary, include_columns: bool = False) -> None:
    """Print the cohort's size, its outcome and the findings; optionally, each column's type."""
    outcome = summary.model_input.outcome
    row_counts = format_count(summary.rows_read, "row")
    if summary.rows < summary.rows_read:
        row_counts = f"{summary.rows:,} of {row_counts}"
    missing_count = sum(c.missing_count for c in summary.columns if c.role == "predictor")
    print_message(
        Text(f"{summary.table}:", "bold"),
        f"{row_counts}, {format_count(len(summary.model_input.predictors), 'predictor')}, "
        f"{format_count(missing_count, 'missing value')}. Validation: {summary.design}.",
    )
    outcome_description = f"Outcome {format_list(outcome.columns)}: {outcome.type_name}"
    if class_counts := outcome.format_class_counts(summary.events):
        outcome_description += f", with {class_counts}"
    print_message(f"{outcome_description}.")
    if include_columns:
        _show_columns(summary.columns)
    show_findings(summary.findings)


def _show_columns(columns: Sequence[ColumnSummary]) -> None:
    table = Table("Column", "Type", "Role", Column("Missing", justify="right"), box=box.SIMPLE_HEAD)
    for column in columns[:MAX_SHOWN_COLUMNS]:
        escaped_name = quote_value(column.name)[1:-1]
        column_type = f"{column.type} ({column.levels})" if column.levels else column.type
        table.add_row(escaped_name, column_type, column.role, f"{column.missing_count:,}")
    console.print(table)
    if (omitted_count := len(columns) - MAX_SHOWN_COLUMNS) > 0:
        print_message(f"And {omitted_count:,} more columns; --json lists them all.")


def show_findings(findings: Sequence[Finding]) -> None:
    """Print the notes, and then the warnings. Stops are raised as the command's error instead."""
    for level, style in (("note", "dim"), ("warning", "yellow")):
        messages_by_code: dict[str, list[str]] = {}
        for finding in findings:
            if finding.level == level:
                messages_by_code.setdefault(finding.code, []).append(finding.message)
        for messages in messages_by_code.values():
            if (omitted_count := len(messages) - MAX_FINDINGS_PER_CODE) > 0:
                summary = f"And {omitted_count:,} more like it; check --json lists them all."
                messages[MAX_FINDINGS_PER_CODE:] = [summary]
            for message in messages:
                print_message(Text(f"{level.capitalize()}:", style), message)


def show_progress(
    names: Iterable[str], total: int, unit: str = "fits"
) -> AbstractContextManager[Callable[[str], None]]:
    """Return `track_progress` for the terminal."""
    return track_progress(console, names, total, unit)


def show_conclusions(conclusions: Iterable[tuple[str, str]]) -> None:
    """Print each statement of `conclusions`, and below it its supporting figures."""
    for statement, details in conclusions:
        print_message(Text(statement, "bold"))
        if details:
            print_message(f"  {details}")


def show_replication(summary: str, rows: list[list[str]], seed_count: int) -> None:
    """Print a replication's `summary`, and those of `rows` that are published or headline metrics.

    Each row has a metric's name, its published value, and its value under each protocol.
    """
    table = Table("Figure", "Published", "As published", "Leak-free", box=box.SIMPLE_HEAD)
    for row in rows:
        metric_name, published_value, *_ = row
        if published_value or _HEADLINE_METRIC.search(metric_name):
            table.add_row(*row)
    print_message(f"\n{summary}")
    caption = (
        f"Replicated values are the mean ± SD over {format_count(seed_count, 'seed')}; "
        "replication.csv has more."
    )
    print_message(Text(caption, "bold"))
    console.print(table)


def show_project(root: Path, table_path: Path) -> None:
    """Print where the new project and its table are, and how to run it."""
    print_message(
        f"\nCreated a project in {root}. Its settings are in params.yaml, and its table is "
        f"{table_path}."
    )
    commands = [
        (f"cd {shlex.quote(str(root))}", "enter the project"),
        ("dvc repro", "run the study"),
    ]
    show_commands(commands, prefix="")


def show_commands(commands: list[tuple[str, str]], prefix: str | None = None) -> None:
    """Print each suggested command with its purpose. Under uv, the default `prefix` is "uv run"."""
    if prefix is None:
        prefix = "uv run " if "UV_RUN_RECURSION_DEPTH" in os.environ else ""
    width = max(len(command) for command, _ in commands)
    print_message("\nNext:")
    for command, purpose in commands:
        print_message(f"  {prefix}{command:{width}}", Text(f"# {purpose}", "dim"))
