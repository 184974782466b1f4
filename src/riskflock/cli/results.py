"""A study's results in the terminal."""

import shlex

from rich import box
from rich.table import Column, Table
from rich.text import Text

from riskflock.cli.display import (
    console,
    print_message,
    print_warning,
    show_commands,
    show_conclusions,
)
from riskflock.evaluation.results import EvaluationResult
from riskflock.models.user_estimators import UserSearchSpace
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.conclusions import build_conclusions
from riskflock.stats.thresholds import format_threshold
from riskflock.study.publish import PublishResult
from riskflock.study.results import StoredResults
from riskflock.utils.formatting import format_count, format_list

MAX_LISTED_PREDICTORS = 20
MAX_NAME_WIDTH = 24  # a reference's name can be long enough to hide the metrics


def show_results(results: StoredResults, evaluation: EvaluationResult) -> None:
    """Print the conclusions, each model's metrics, any failed trials, and the output paths."""
    print_message()
    show_conclusions(build_conclusions(evaluation))
    print_message()
    print_message(Text(f"Performance on held-out rows ({results.summary.design})", "bold"))
    console.print(_build_metrics_table(evaluation))
    for name, reference in evaluation.references.items():
        if reference.missing_count:
            print_message(
                f"{name} is scored on the {format_count(reference.row_count, 'row')} with a value. "
                "The report compares the models on those rows."
            )
    print_message()
    for model, record in results.records.items():
        if record.failures:
            trials = format_count(len(record.failures), "trial")
            print_warning(f"{trials} of {model} failed. First error: {record.failures[0].error}")
    selected_predictors = results.records[evaluation.best_model].predictors
    if len(selected_predictors) < len(results.summary.model_input.predictors):
        names = format_list(selected_predictors, MAX_LISTED_PREDICTORS)
        print_message(
            f"For {evaluation.best_model} on all rows, predictor selection retained {names}."
        )
    directory = results.directory
    print_message(f"The report is {directory.report}. Results are in {directory.root}.")


def _build_metrics_table(evaluation: EvaluationResult) -> Table:
    headings = {
        key: metric.short_label
        for key, metric in METRIC_REGISTRY.items()
        if metric.short_label and key in evaluation.estimates[evaluation.best_model]
    }
    table = Table(
        Column("Model", no_wrap=True, max_width=MAX_NAME_WIDTH),
        *(Column(heading, justify="right") for heading in headings.values()),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
        show_edge=False,
    )
    for model, values in evaluation.metrics.items():
        table.add_row(model, *(f"{values[key]:.4f}" if key in values else "" for key in headings))
    return table


def show_published(
    published: PublishResult, results: StoredResults, evaluation: EvaluationResult
) -> None:
    """Print which model was registered, and the commands that can be run next."""
    best_model = evaluation.best_model
    best_space = results.settings.get_search_space(best_model)
    if isinstance(best_space, UserSearchSpace):
        print_message(f"{best_model} cannot be stored: only built-in models can be exported.")
    elif not best_space.spec_class.is_storable:
        print_message(f"{best_model} cannot be stored: it memorises patients' training rows.")
    commands = [("riskflock ui", "compare the runs")]
    if published.challenger:
        name = results.settings.name
        version = f'"{name}" version {published.version}'
        print_message(f"Registered {published.challenger} as {version}, the challenger.")
        _show_learnt_threshold(results, published.challenger)
        argument = shlex.quote(name)
        commands += [
            (f"riskflock promote {argument}", "make it the champion, if it passes the gate"),
            (f"riskflock predict {argument} TABLE --out predictions.csv", "score a file"),
            (f"riskflock serve {argument}", "score over HTTP"),
        ]
    show_commands(commands)


def _show_learnt_threshold(results: StoredResults, model: str) -> None:
    """Print the risk threshold of `model`, unless the settings state it."""
    record = results.records[model]
    outcome = results.summary.model_input.outcome
    threshold = format_threshold(results.get_threshold(model), outcome.columns)
    if record.threshold:
        print_message(f"Its risk threshold, selected on the training data, is {threshold}.")
    elif record.prevalence and results.settings.threshold is None:
        print_message(f"Its risk threshold is the training prevalence, {threshold}.")
