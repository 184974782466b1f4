"""The command that validates a registered model on an external cohort."""

import shlex
from pathlib import Path
from typing import Any

import click

from riskflock.cli import options
lazy from riskflock.cli import display
lazy from riskflock.cohort.external import ExternalTable
lazy from riskflock.lifecycle.external import ExternalScores
lazy from riskflock.lifecycle.validation import ValidationOptions, validate_version
lazy from riskflock.report.external import ExternalResults, build_external_conclusions
lazy from riskflock.utils.findings import Finding


@click.command()
@click.argument("name")
@click.argument("table_path", metavar="TABLE", type=options.FILE)
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    required=True,
    help="The directory for the results.",
)
@options.make_version_option("champion")
@click.option("--recalibrate", is_flag=True, help="Register a recalibrated copy as the challenger.")
@click.option(
    "--subgroup",
    "subgroup_columns",
    metavar="COL",
    multiple=True,
    help="Report performance in this column's groups. Repeatable.",
)
@click.option(
    "--reference-score",
    "reference_scores",
    metavar="COL",
    multiple=True,
    help="Also compare with this existing score. Repeatable.",
)
@click.option(
    "--reference-risk",
    "reference_risks",
    metavar="COL",
    multiple=True,
    help="Also compare with this existing risk, from 0 to 1. Repeatable.",
)
@click.option(
    "--all-models", is_flag=True, help="Also score and compare the study's other storable models."
)
@click.option("--override", is_flag=True, help="Continue although it may have training patients.")
@options.rename_option
@options.group_option
@options.jobs_option
@options.reading_options
def validate(
    name: str,
    table_path: Path,
    output_directory: Path,
    version_number: int | None,
    recalibrate: bool,
    subgroup_columns: tuple[str, ...],
    reference_scores: tuple[str, ...],
    reference_risks: tuple[str, ...],
    all_models: bool,
    override: bool,
    renames: dict[str, str],
    group: str | None,
    jobs: int | None,
    **read_options: Any,
) -> None:
    """Score the champion on a new cohort, and measure drift."""
    challenger_number = validate_version(
        name,
        version_number,
        ExternalTable(table_path, options.parse_read_settings(read_options), group, renames),
        output_directory,
        ValidationOptions(
            subgroup_columns, recalibrate, all_models, override, reference_scores, reference_risks
        ),
        jobs=jobs,
        on_scored=_show_table_findings,
        on_report_written=_show_validation_results,
    )
    if challenger_number:
        display.print_message(
            f'Registered the recalibrated model as "{name}" version {challenger_number}, the '
            "challenger."
        )
        command = f"riskflock promote {shlex.quote(name)} --on TABLE"
        display.show_commands([(command, "compare on further rows")])


def _show_table_findings(scores: ExternalScores) -> None:
    display.show_findings(scores.build_result.findings)
    for warning in scores.warnings:
        display.print_warning(warning)


def _show_validation_results(
    results: ExternalResults, report_path: Path, report_findings: list[Finding]
) -> None:
    display.show_conclusions(build_external_conclusions(results))
    display.show_findings(report_findings)
    display.print_message(f"The report is {report_path}.")
