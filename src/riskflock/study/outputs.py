"""The files that both a study and an external validation write."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import Estimates, get_metric_values
from riskflock.io.writing import format_csv
from riskflock.model_selection.executors import run_parallel
from riskflock.report.document import CHART_NAMES, Chart, Document
from riskflock.report.drawing import render_figure
from riskflock.report.page import render_html
from riskflock.report.word import render_word_document
from riskflock.report.workbook import render_workbook
from riskflock.study.directory import ReportDirectory
from riskflock.utils.findings import Finding, make_warning

MISSING_FONT_MESSAGE = (
    "No font on this machine has all the characters of the PNG figures; report.html and the SVG "
    "files are complete. For Chinese, install Noto Sans CJK (Debian: fonts-noto-cjk) and rerun."
)


def build_prediction_table(
    cohort: Cohort, row_indices: np.ndarray, model: str, predictions: OutOfFoldPredictions
) -> pd.DataFrame:
    """Return the rows of predictions.csv for `model`. `row_indices` index `cohort`.

    A row without a prediction, because a reference's value is missing, is omitted.
    """
    outcome = cohort.schema.outcome
    table = pd.DataFrame(
        {
            "row": cohort.rows[row_indices],
            "repeat": predictions.repeats,
            "fold": predictions.folds,
            "model": model,
            **outcome.decode_targets(cohort.y[row_indices]),
            **dict(zip(outcome.score_columns, predictions.predicted.T, strict=True)),
        }
    )
    return table.dropna(subset=outcome.score_columns)


def write_predictions(
    directory: ReportDirectory,
    cohort: Cohort,
    row_indices: np.ndarray,
    predictions_by_model: Mapping[str, OutOfFoldPredictions],
) -> None:
    """Write predictions.csv. `row_indices` gives the cohort row of each prediction."""
    with directory.open_file(directory.predictions) as file:
        for index, (model, predictions) in enumerate(predictions_by_model.items()):
            table = build_prediction_table(cohort, row_indices, model, predictions)
            file.write(format_csv(table, header=index == 0))


def write_metrics(directory: ReportDirectory, estimates: Mapping[str, Estimates]) -> None:
    """Write metrics.json, with the point estimates of each model."""
    content = json.dumps(get_metric_values(estimates), indent=1)
    directory.write_file(directory.metrics, content.encode())


def write_report(
    directory: ReportDirectory,
    document: Document,
    jobs: int | None,
    extra_tasks: Sequence[Callable[[], Any]] = (),
) -> list[Finding]:
    """Write `document` as report.html, report.docx, tables.xlsx and figures. Return any warnings.

    `extra_tasks` run on the same `jobs` worker processes as the figures.
    """
    charts = sorted(document.find_blocks(Chart), key=lambda chart: -len(chart.panels))
    chart_tasks: list[Callable[[], Any]] = [partial(render_figure, c.panels) for c in charts]
    chart_results = run_parallel(jobs, [*extra_tasks, *chart_tasks])[len(extra_tasks) :]
    figures = {chart.name: figure for chart, figure in zip(charts, chart_results, strict=True)}
    for name in CHART_NAMES:
        png_path, svg_path = directory.get_chart_paths(name)
        if name in figures:
            directory.write_file(png_path, figures[name].png)
            directory.write_file(svg_path, figures[name].svg)
        else:  # an earlier study's figure would be mistaken for this study's
            directory.remove_files([png_path, svg_path])
    directory.write_file(directory.tables, render_workbook(document))
    svg_by_name = {name: figure.svg for name, figure in figures.items()}
    html = render_html(document, svg_by_name)
    directory.write_file(directory.report, html)
    png_by_name = {name: figure.png for name, figure in figures.items()}
    directory.write_file(directory.word_document, render_word_document(document, png_by_name, html))
    if any(figure.has_missing_glyphs for figure in figures.values()):
        return [make_warning("missing_font", MISSING_FONT_MESSAGE)]
    return []
