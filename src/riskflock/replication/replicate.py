"""Execution of a paper's experiment with and without its leaks, over several seeds."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from riskflock.errors import RiskflockError, get_first_line
from riskflock.io.writing import format_csv
from riskflock.model_selection.executors import ProcessExecutor
from riskflock.replication.data import ReplicationData
from riskflock.replication.directory import ARMS, PRIVATE_FIGURE_NAME, ReplicationDirectory
from riskflock.replication.paper import ExperimentResult, ExperimentRun, Paper
from riskflock.report.drawing import render_summary_figure

# A value has one decimal place, and one more for each of these limits that it is below.
DECIMAL_PLACE_LIMITS = (10, 1, 0.1)


@dataclass(frozen=True)
class Replication:
    """A finished replication.

    Attributes
    ----------
    table : the content of replication.csv.
    shareable_paths : by arm, the output files that contain no patient-level data.
    """

    name: str
    paper: Paper
    data: ReplicationData
    plan: dict[str, Any]
    table: pd.DataFrame
    shareable_paths: dict[str, list[Path]]


def replicate_paper(
    name: str,
    paper: Paper,
    data: ReplicationData,
    plan: dict[str, Any],
    output_directory: Path,
    worker_count: int | None = None,
    on_run_finished: Callable[[str], None] = lambda arm: None,
) -> Replication:
    """Write replication.csv, account.txt, and each arm's figures and tables for the first seed.

    `on_run_finished` is called with the arm's name after each seed.
    """
    directory = ReplicationDirectory(output_directory)
    common_paths = [directory.table_path, directory.summary_path]
    directory.check_ownership(common_paths)
    tasks = [(arm, seed) for seed in range(plan["seeds"]) for arm in ARMS]
    runs = [
        ExperimentRun(paper, plan, data.columns, data.rows, seed, ARMS[arm]) for arm, seed in tasks
    ]
    results_by_task = {}
    with ProcessExecutor(worker_count).submit_tasks(run_experiment, name, runs) as finished_tasks:
        for task_index, result in finished_tasks:
            arm, seed = tasks[task_index]
            results_by_task[arm, seed] = result
            on_run_finished(arm)
    results = {arm: [results_by_task[arm, seed] for seed in range(plan["seeds"])] for arm in ARMS}

    table = _summarize_results(paper, results).assign(data=data.label)
    arm_contents = {
        arm: _render_arm_files(name, arm, results[arm][0], data, output_directory) for arm in ARMS
    }
    shareable_paths = {
        arm: [path for path in contents if path.name != PRIVATE_FIGURE_NAME] + common_paths
        for arm, contents in arm_contents.items()
    }
    replication = Replication(name, paper, data, plan, table, shareable_paths)
    contents = {
        directory.table_path: format_csv(table),
        directory.summary_path: format_summary(replication).encode(),
    }
    for arm in ARMS:
        contents |= arm_contents[arm]
    with directory.acquire_lock(contents):
        for path, content in contents.items():
            directory.write_file(path, content)
    return replication


def run_experiment(name: str, run: ExperimentRun) -> ExperimentResult:
    """Run the protocol of the paper `name` on one thread, with warnings suppressed."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        try:
            return import_module(f"riskflock.replication.{name}").run_protocol(run)
        except ValueError as error:
            raise RiskflockError(f"{name}: {get_first_line(error)}") from error


def _summarize_results(paper: Paper, results: dict[str, list[ExperimentResult]]) -> pd.DataFrame:
    """Return each metric's mean and SD over the seeds that produced it, published metrics first."""
    metrics_by_arm = {
        arm: pd.DataFrame([result.metrics for result in arm_results], dtype=float)
        for arm, arm_results in results.items()
    }
    metric_names = list(paper.published)
    for metrics in metrics_by_arm.values():
        metric_names.extend(metrics.columns)
    table = pd.DataFrame({arm: metrics.mean() for arm, metrics in metrics_by_arm.items()})
    table = table.reindex(list(dict.fromkeys(metric_names)))
    table.insert(0, "published", pd.Series(paper.published))
    for arm, metrics in metrics_by_arm.items():
        table[f"{arm}_sd"] = metrics.std()
    for arm, metrics in metrics_by_arm.items():
        table[f"{arm}_seeds"] = metrics.count().reindex(table.index, fill_value=0)
    return table.rename_axis("figure").reset_index()


def _render_arm_files(
    name: str, arm: str, result: ExperimentResult, data: ReplicationData, output_directory: Path
) -> dict[Path, bytes]:
    """Return the content of each of the figures and tables of `arm`, by path."""
    title = f"{name}, {arm.replace('_', ' ')}: {data.label}"
    contents = {}
    for file_name, is_private in (("figures.png", False), (PRIVATE_FIGURE_NAME, True)):
        if panels := [panel for panel in result.panels if panel.is_private == is_private]:
            contents[output_directory / arm / file_name] = render_summary_figure(title, panels)
    for label, table in result.tables.items():
        file_name = f"{label.replace(' ', '_').replace(':', '-')}.csv"
        contents[output_directory / arm / file_name] = format_csv(table)
    return contents


def format_summary(replication: Replication) -> str:
    """Return the text of account.txt: the data, the plan's reductions, leaks and assumptions."""
    paper = replication.paper
    lines = [
        paper.title,
        f"Data: {replication.data.label}",
        _format_plan_reductions(replication.plan, paper.plan),
        "",
        "Leaks reproduced in as_published:",
        *(f"- {leak}" for leak in paper.leaks),
        "",
        "Assumptions:",
        *(f"- {assumption}" for assumption in paper.assumptions),
        "",
    ]
    return "\n".join(lines)


def _format_plan_reductions(plan: dict[str, Any], full_plan: dict[str, Any]) -> str:
    """Return a sentence that lists the values of `plan` that differ from `full_plan`, or ""."""
    reductions = []
    for name, value in plan.items():
        full_value = full_plan[name]
        if value == full_value or (name == "seeds" and value > full_value):
            continue
        reductions.append(
            f"{name.replace('_', ' ')} {value} (with --full, {full_value or 'no limit'})"
        )
    return f"Reduced for speed: {'; '.join(reductions)}." if reductions else ""


def format_comparison_rows(table: pd.DataFrame) -> list[list[str]]:
    """Return each metric's name, its published value, and each arm's mean ± SD, as text."""
    rows = []
    for record in table.to_dict("records"):
        published = "" if np.isnan(record["published"]) else f"{record['published']:g}"
        estimates = [_format_estimate(record[arm], record[f"{arm}_sd"]) for arm in ARMS]
        rows.append([record["figure"], published, *estimates])
    return rows


def _format_estimate(mean: float, standard_deviation: float) -> str:
    if np.isnan(mean):
        return ""
    decimal_places = 1 + sum(abs(mean) < limit for limit in DECIMAL_PLACE_LIMITS)
    if standard_deviation > 0:
        return f"{mean:.{decimal_places}f} ± {standard_deviation:.{decimal_places}f}"
    if mean.is_integer():
        return f"{mean:.0f}"
    return f"{mean:.{decimal_places}f}"
