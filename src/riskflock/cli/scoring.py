"""Commands that score with, serve or export a registered model."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from riskflock.cli import options
from riskflock.utils.formatting import format_count
lazy from riskflock.cli import display
lazy from riskflock.lifecycle.explanation import explain_row
lazy from riskflock.lifecycle.export import export_version
lazy from riskflock.lifecycle.loading import load_registered_model
lazy from riskflock.lifecycle.prediction import predict_file
lazy from riskflock.lifecycle.serving import serve_model
lazy from riskflock.report.waterfall import build_waterfall_steps


@click.command()
@click.argument("name")
@click.argument("table_path", metavar="TABLE", type=options.FILE)
@click.option(
    "--out", "output_path", type=options.FILE, required=True, help="The CSV file to write."
)
@options.make_version_option("champion")
@click.option(
    "--id", "identifier_names", metavar="COL", multiple=True, help="Copy this column. Repeatable."
)
@click.option(
    "--explain",
    type=click.IntRange(min=0),
    default=0,
    metavar="K",
    help="Add the K main contributing predictors.",
)
@options.reading_options
def predict(
    name: str,
    table_path: Path,
    output_path: Path,
    version_number: int | None,
    identifier_names: tuple[str, ...],
    explain: int,
    **read_options: Any,
) -> None:
    """Write the champion's risk and label for each row of a table."""
    read_settings = options.parse_read_settings(read_options)
    model = load_registered_model(name, version_number)
    summary = predict_file(model, table_path, output_path, read_settings, identifier_names, explain)
    display.show_findings(summary.findings)
    click.echo(f"Wrote predictions for {format_count(summary.row_count, 'row')} to {output_path}.")


@click.command()
@click.argument("name")
@options.make_version_option("champion")
@click.option("--port", type=options.PORT, default=5001, show_default=True)
def serve(name: str, version_number: int | None, port: int) -> None:
    """Serve the champion over HTTP, on this machine only.

    Without --version, the server follows promotions and rollbacks.
    """
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("riskflock")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    serve_model(name, version_number, port)


@click.command()
@click.argument("name")
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    required=True,
    help="The directory for model.json and calculator.html.",
)
@options.make_version_option("champion")
def export(name: str, output_directory: Path, version_number: int | None) -> None:
    """Write the champion as a JSON file for load_model, and as an offline calculator page."""
    model, path, calculator_path = export_version(name, version_number, output_directory)
    click.echo(f'Wrote "{name}" version {model.version} to {path} (model SHA-256 {model.sha256}).')
    click.echo(f"Open {calculator_path} in a browser to score one patient.")


@click.command()
@click.argument("name")
@click.argument("table_path", metavar="TABLE", type=options.FILE)
@click.option(
    "--row",
    "row_number",
    type=click.IntRange(min=1),
    metavar="N",
    help="The patient's row, counted from 1 below the header, if there are several.",
)
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    required=True,
    help="The directory for the table and the figure.",
)
@click.option(
    "--score", "score_column", metavar="COL", help="Explain this output, not the highest risk."
)
@options.make_version_option("champion")
@options.reading_options
def explain(
    name: str,
    table_path: Path,
    row_number: int | None,
    output_directory: Path,
    score_column: str | None,
    version_number: int | None,
    **read_options: Any,
) -> None:
    """Explain one patient's prediction, with a waterfall figure."""
    read_settings = options.parse_read_settings(read_options)
    model = load_registered_model(name, version_number)
    explanation, figure_path, findings = explain_row(
        model, table_path, row_number, output_directory, read_settings, score_column
    )
    display.show_findings(findings)
    display.print_message(f"Contributions to {explanation.score_column}:")
    for step in build_waterfall_steps(explanation):
        display.print_message(f"{step.amount:>10}  {step.label}")
    display.print_message(f"The figure is {figure_path}.")
