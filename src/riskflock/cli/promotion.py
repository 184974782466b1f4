"""Commands that change the champion."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
lazy from rich.text import Text

from riskflock.cli import options
lazy from riskflock.cli import display
lazy from riskflock.cli.registry import show_registry_hint
lazy from riskflock.cohort.external import ExternalTable
lazy from riskflock.evaluation.gate import Criterion
lazy from riskflock.lifecycle.promotion import PromotionDecision, promote_version
lazy from riskflock.lifecycle.rollback import roll_back_champion
lazy from riskflock.tracking.registry import PromotionEvent
lazy from riskflock.tracking.versions import Version
lazy from riskflock.utils.formatting import format_count

MAX_REASON_LENGTH = 1000


def _parse_reason(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """Collapse the whitespace in `text`, and return None if it is blank."""
    text = " ".join((text or "").split())
    if len(text) > MAX_REASON_LENGTH:
        raise click.BadParameter(
            f"it has {len(text):,} characters, but the maximum is {MAX_REASON_LENGTH:,}."
        )
    return text or None


reason_option = click.option(
    "--reason", metavar="TEXT", callback=_parse_reason, help="The reason to record in the history."
)


@click.command()
@click.argument("name")
@options.make_version_option("challenger")
@click.option(
    "--on",
    "table_path",
    type=options.FILE,
    metavar="TABLE",
    help="Evaluate on rows that neither version was trained on.",
)
@click.option("--override", is_flag=True, help="Promote although the gate fails; needs --reason.")
@reason_option
@click.option(
    "--params", "params_path", type=options.EXISTING_FILE, help="Read the gate from this file."
)
@options.rename_option
@options.group_option
@options.reading_options
def promote(
    name: str,
    version_number: int | None,
    table_path: Path | None,
    override: bool,
    reason: str | None,
    params_path: Path | None,
    renames: dict[str, str],
    group: str | None,
    **read_options: Any,
) -> None:
    """Make the challenger the champion, if it passes the gate.

    Exits with 1 if it does not.
    """
    if override and not reason:
        raise click.UsageError("--override needs a --reason.")
    table = None
    if table_path:
        table = ExternalTable(table_path, options.parse_read_settings(read_options), group, renames)
    elif renames:
        raise click.UsageError("--rename needs --on TABLE.")

    def show_decision(decision: PromotionDecision) -> None:
        source = table_path.name if table_path else "its held-out rows"
        display.print_message(f"{_format_version(decision.candidate)}, on {source}:")
        show_criteria(decision.criteria)
        if decision.rows_used is not None:
            counts = [f"{format_count(decision.rows_used, 'row')} used"]
            counts += [f"{count:,} excluded {why}" for why, count in decision.rows_excluded.items()]
            display.print_message(f"{'; '.join(counts)}.")
        for warning in decision.warnings:
            display.print_warning(warning)

    version, event = promote_version(
        name,
        version_number,
        table=table,
        params_path=params_path,
        override=override,
        reason=reason,
        on_evaluated=show_decision,
    )
    if event is None:
        display.print_message(f"{_format_version(version)} is the champion already.")
        return
    message = f"{_format_version(version)} is now the champion{format_replacement(event)}."
    if event.action == "override":
        message += " The gate was overridden."
    display.print_message(message)
    show_registry_hint()


@click.command()
@click.argument("name")
@reason_option
def rollback(name: str, reason: str | None) -> None:
    """Restore the previous champion."""
    event = roll_back_champion(name, reason)
    click.echo(
        f'Version {event.version} of "{name}" is the champion again{format_replacement(event)}.'
    )
    show_registry_hint()


def _format_version(version: Version) -> str:
    return f'Version {version.number} of "{version.registered_name}" ({version.model_name})'


def format_replacement(event: PromotionEvent) -> str:
    """Return the clause that names the champion which `event` replaced, if any."""
    return f", in place of version {event.previous_version}" if event.previous_version else ""


def show_criteria(criteria: Iterable[Criterion]) -> None:
    """Print one line for each of the gate's `criteria`."""
    for criterion in criteria:
        status = Text("  pass", "green") if criterion.passed else Text("  FAIL", "bold red")
        display.print_message(
            status, f" {criterion.name + ':':16}{criterion.actual}; needs {criterion.expected}."
        )
