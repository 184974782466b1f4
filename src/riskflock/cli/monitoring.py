"""The command that measures a registered model's drift on rows without outcomes."""

import sys
from pathlib import Path
from typing import Any

import click

from riskflock.cli import options
from riskflock.utils.formatting import format_list
lazy from riskflock.cli import display
lazy from riskflock.lifecycle.monitoring import monitor_version
lazy from riskflock.report.monitoring import MonitoringResults, build_monitoring_conclusions
lazy from riskflock.utils.findings import Finding

DRIFT_EXIT_STATUS = 3  # 1 is an error, and 2 a usage error


@click.command()
@click.argument("name")
@click.argument("table_path", metavar="TABLE", type=options.FILE)
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    required=True,
    help="The directory for drift.csv and report.html.",
)
@options.make_version_option("champion")
@click.option(
    "--fail-on-drift", is_flag=True, help=f"Exit with status {DRIFT_EXIT_STATUS} on large drift."
)
@options.group_option
@options.rename_option
@options.reading_options
def monitor(
    name: str,
    table_path: Path,
    output_directory: Path,
    version_number: int | None,
    fail_on_drift: bool,
    group: str | None,
    renames: dict[str, str],
    **read_options: Any,
) -> None:
    """Measure the champion's drift on rows that have no outcome yet."""
    results = monitor_version(
        name,
        version_number,
        table_path,
        output_directory,
        options.parse_read_settings(read_options),
        group=group,
        renames=renames,
        on_report_written=_show_monitoring_results,
    )
    if fail_on_drift and (drifted_names := results.list_variables("large")):
        click.echo(f"Large drift in {format_list(drifted_names)}.", err=True)
        sys.exit(DRIFT_EXIT_STATUS)


def _show_monitoring_results(
    results: MonitoringResults, report_path: Path, findings: list[Finding]
) -> None:
    display.show_findings(findings)
    display.show_conclusions(build_monitoring_conclusions(results))
    display.print_message(f"The report is {report_path}.")
