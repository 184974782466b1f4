"""The notes, warnings and errors that reading and auditing a table produce."""

from collections.abc import Iterable
from io import StringIO
from operator import not_
from typing import Any, Literal

from pydantic import Field
lazy from ruamel.yaml import YAML

from riskflock.config import StrictModel
from riskflock.errors import RiskflockError

SETTINGS_HEADING = "# Review these settings, then paste them into params.yaml (--params):"


class Finding(StrictModel):
    """A message about a table, or about its `column`.

    A "note" reports an action, a "warning" needs review, and a "stop" ends the study. `code`
    identifies the type of finding for programs. Only a stop, which is never stored, may quote a
    cell. `settings` resolves the finding; its keys are paths in params.yaml, such as "table.drop".
    """

    level: Literal["note", "warning", "stop"]
    code: str
    message: str
    column: str | None = None
    settings: dict[str, Any] = Field({}, exclude_if=not_)


def make_note(code: str, message: str, column: str | None = None) -> Finding:
    """Return a `Finding` of level "note"."""
    return Finding(level="note", code=code, message=message, column=column)


def make_warning(code: str, message: str, column: str | None = None) -> Finding:
    """Return a `Finding` of level "warning"."""
    return Finding(level="warning", code=code, message=message, column=column)


def make_stop(
    code: str, message: str, column: str | None = None, settings: dict[str, Any] | None = None
) -> Finding:
    """Return a `Finding` of level "stop", which `settings` resolves."""
    return Finding(level="stop", code=code, message=message, column=column, settings=settings or {})


def merge_setting(current: Any, added: Any) -> Any:
    """Return the union of two lists, or of two mappings recursively, and otherwise `added`."""
    if isinstance(current, list) and isinstance(added, list):
        return list({str(item): item for item in [*current, *added]}.values())
    if isinstance(current, dict) and isinstance(added, dict):
        return current | {key: merge_setting(current.get(key), added[key]) for key in added}
    return added


def format_settings_block(findings: Iterable[Finding]) -> str:
    """Return the merged `settings` of `findings` as YAML, or "" if they have none."""
    block: dict[str, Any] = {}
    for finding in findings:
        for path, value in finding.settings.items():
            for key in reversed(path.split(".")):
                value = {key: value}
            block = merge_setting(block, value)
    if not block:
        return ""
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.ignore_aliases = lambda _: True
    text = StringIO()
    yaml.dump(block, text)
    return f"{SETTINGS_HEADING}\n{text.getvalue().rstrip()}"


def raise_on_stops(findings: Iterable[Finding], table_name: str) -> None:
    """Raise `RiskflockError` if any of `findings` has the level "stop".

    The message has a line for each, prefixed by `table_name`, and then the settings that resolve
    them.
    """
    stops = [finding for finding in findings if finding.level == "stop"]
    if not stops:
        return
    lines = [f"{table_name}: {stop.message}" for stop in stops]
    if block := format_settings_block(stops):
        lines += ["", block]
    raise RiskflockError("\n".join(lines))
