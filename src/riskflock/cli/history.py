"""The command that shows a model's versions and champions."""

import click

from riskflock.cli.promotion import format_replacement, show_criteria
lazy from riskflock.cli import display
lazy from riskflock.lifecycle.history import ModelHistory, format_version_settings, read_history
lazy from riskflock.tracking.registry import PromotionEvent

_VERB_BY_ACTION = {
    "promote": "promoted",
    "override": "overrode the gate for",
    "rollback": "rolled back to",
}


@click.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
@click.option(
    "--settings",
    "version_number",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print the settings of version N, for --params.",
)
def history(name: str, as_json: bool, version_number: int | None) -> None:
    """List a model's versions, promotions and rollbacks."""
    if version_number:
        click.echo(format_version_settings(name, version_number).encode())
    elif as_json:
        click.echo(read_history(name).to_json())
    else:
        _show_history(read_history(name))


def _show_history(model_history: ModelHistory) -> None:
    for version in model_history.versions:
        heading = f"Version {version.number}: {version.model_name}"
        display.print_message(", ".join([heading, *version.aliases]))
        for key, value in version.provenance.items():
            display.print_message(f"  {key} {value}")
    champion_number = None
    for event in model_history.events:
        _show_event(event)
        if champion_number not in (None, event.previous_version):
            display.print_message(
                f"  Not compared with version {champion_number}, the champion of the event above: "
                "that event was in another clone, or the champion was changed or deleted in MLflow."
            )
        champion_number = event.version


def _show_event(event: PromotionEvent) -> None:
    display.print_message(
        f"\n{event.time:%Y-%m-%d %H:%M:%S} UTC: {event.user} {_VERB_BY_ACTION[event.action]} "
        f"version {event.version}{format_replacement(event)}."
    )
    display.print_message(f"  Reason: {event.reason}")
    if event.evaluation_table:
        display.print_message(f"  Evaluated on {event.evaluation_table}")
    if event.rows_used is not None:
        display.print_message(f"  Rows used: {event.rows_used:,}")
    for reason, row_count in event.rows_excluded.items():
        display.print_message(f"  Rows excluded: {row_count:,} {reason}")
    show_criteria(event.criteria)
    for warning in event.warnings:
        display.print_message(f"  Warning: {warning}")
