"""Promotion events, as tags of the registered model, where they outlive any version.

An event is written in three steps: its JSON under a pending marker, the champion alias, and the
removal of the marker. An event that still has its marker took effect only if the alias moved.
"""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from getpass import getuser
from itertools import count, takewhile
from typing import Literal

from pydantic import Field
lazy from mlflow.entities.model_registry import RegisteredModel

from riskflock.config import StrictModel
from riskflock.errors import RiskflockError
from riskflock.evaluation.gate import Criterion
from riskflock.tracking.store import CHAMPION, Store

HISTORY_TAG_PREFIX = "history."
CONTINUATION_TAG_PREFIX = "riskflock.continued."
MARKER_TAG_PREFIX = "riskflock.unfinished."
PENDING = "pending"
ABORTED = "aborted"
MAX_TAG_LENGTH = 5000  # the width of MLflow's column, which PostgreSQL enforces


def _get_user_name() -> str:
    try:
        return getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "unknown"


def format_timestamp(time: datetime | None = None) -> str:
    """Return `time`, by default the current time, as an event stores it."""
    return (time or datetime.now(UTC)).isoformat(timespec="microseconds")


class PromotionEvent(StrictModel):
    """A change of the champion from `previous_version` to `version`.

    `evaluation_table` identifies the table on which `criteria` were evaluated. It is None for the
    study's own held-out rows. `rows_used` is None for a rollback, and for an earlier release's
    event. `rows_excluded` has the number of rows for each reason.
    """

    format: Literal[1] = 1
    action: Literal["promote", "override", "rollback"]
    version: int
    previous_version: int | None = Field(alias="former")
    user: str = Field(default_factory=_get_user_name, alias="who")
    timestamp: str = Field(default_factory=format_timestamp, alias="when")
    reason: str
    criteria: list[Criterion] = []
    evaluation_table: str | None = Field(None, alias="on")
    rows_used: int | None = None
    rows_excluded: dict[str, int] = {}
    warnings: list[str] = []

    @property
    def time(self) -> datetime:
        """The parsed `timestamp`."""
        return datetime.fromisoformat(self.timestamp)

    @property
    def key(self) -> str:
        """Its unique, sortable ID. It has no colon, which Windows refuses in a tag or file name."""
        return f"{self.time:%Y%m%dT%H%M%S.%f}"


def get_champion_number(model: RegisteredModel) -> int | None:
    """Return the number of the version of `model` that has the champion alias, if one has."""
    return int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None


def write_event(store: Store, name: str, event: PromotionEvent) -> None:
    """Store `event` on the registered model `name`. The tag that makes it visible is set last."""
    text = event.model_dump_json()
    for index, start in reversed(list(enumerate(range(0, len(text), MAX_TAG_LENGTH)))):
        value = text[start : start + MAX_TAG_LENGTH]
        store.client.set_registered_model_tag(name, _format_tag_key(event.key, index), value)


def commit_event(store: Store, name: str, event: PromotionEvent) -> None:
    """Store `event` and move the champion alias, so that an interruption leaves both or neither."""
    marker_key = MARKER_TAG_PREFIX + event.key
    store.client.set_registered_model_tag(name, marker_key, PENDING)
    write_event(store, name, event)
    store.client.set_registered_model_alias(name, CHAMPION, str(event.version))
    store.client.delete_registered_model_tag(name, marker_key)


def read_events(model: RegisteredModel) -> list[PromotionEvent]:
    """Return the events in the tags of `model` that took effect, oldest first."""
    events = []
    for tag_key in sorted(model.tags):
        if not tag_key.startswith(HISTORY_TAG_PREFIX):
            continue
        event_key = tag_key.removeprefix(HISTORY_TAG_PREFIX)
        tag_keys = (_format_tag_key(event_key, index) for index in count())
        text = "".join(model.tags[key] for key in takewhile(model.tags.__contains__, tag_keys))
        event = _parse_event(model.name, tag_key, text)
        marker = model.tags.get(MARKER_TAG_PREFIX + event_key)
        if marker is None or (marker == PENDING and event.version == get_champion_number(model)):
            events.append(event)
    return events


def merge_version_events(
    model: RegisteredModel, tags_by_version: Iterable[Mapping[str, str]]
) -> list[PromotionEvent]:
    """Return the events of `model`, and those that releases before 0.4.0 stored on its versions.

    Those releases stored an event before they moved the alias. It was interrupted if the champion
    that it claims to have replaced was still the champion afterwards.
    """
    model_events = {event.key: event for event in read_events(model)}
    version_events = [
        _parse_event(model.name, key, value)
        for tags in tags_by_version
        for key, value in tags.items()
        if key.startswith(HISTORY_TAG_PREFIX)
    ]
    all_events = {event.key: event for event in version_events} | model_events
    completed_events = []
    champion_number = get_champion_number(model)
    for key, event in sorted(all_events.items(), reverse=True):
        if key in model_events or event.previous_version != champion_number:
            completed_events.append(event)
            champion_number = event.previous_version
    return completed_events[::-1]


def finalize_events(store: Store, model: RegisteredModel, events: list[PromotionEvent]) -> None:
    """Store the completed `events` of `model` so that they no longer depend on a version or alias.

    This resolves pending markers, and copies the events of earlier releases to the model.
    """
    completed_keys = {event.key for event in events}
    for tag_key, value in model.tags.items():
        if not tag_key.startswith(MARKER_TAG_PREFIX) or value != PENDING:
            continue
        if tag_key.removeprefix(MARKER_TAG_PREFIX) in completed_keys:
            store.client.delete_registered_model_tag(model.name, tag_key)
        else:
            store.client.set_registered_model_tag(model.name, tag_key, ABORTED)
    for event in events:
        if HISTORY_TAG_PREFIX + event.key not in model.tags:
            write_event(store, model.name, event)


def _format_tag_key(event_key: str, index: int) -> str:
    if index == 0:
        return HISTORY_TAG_PREFIX + event_key
    return f"{CONTINUATION_TAG_PREFIX}{event_key}.{index}"


def _parse_event(name: str, tag_key: str, text: str) -> PromotionEvent:
    try:
        # An event that was rewritten with shorter numbers can leave a stale continuation.
        values, _ = json.JSONDecoder().raw_decode(text)
        return PromotionEvent.model_validate(values)
    except ValueError:
        raise RiskflockError(
            f'The tag {tag_key} of "{name}" in MLflow is damaged, or is from a later riskflock. '
            "Upgrade riskflock, or delete the tag."
        ) from None
