"""`riskflock rollback`: restoring the previous champion."""

from riskflock.errors import RiskflockError
from riskflock.tracking.registry import (
    PromotionEvent,
    get_aliases,
    list_events,
    list_versions,
    set_champion,
)
from riskflock.tracking.store import CHAMPION, open_store_for_writing


def roll_back_champion(name: str, reason: str | None) -> PromotionEvent:
    """Undo the latest promotion of the registered model `name` that has not been undone.

    The champion's version may have been deleted in MLflow. Deleted predecessors are skipped.
    """
    with open_store_for_writing(create=False) as store:
        champion_stack = _build_champion_stack(list_events(store, name))
        champion_number = get_aliases(store, name).get(CHAMPION)
        if champion_number is None and not champion_stack:
            raise RiskflockError(f'"{name}" has no champion. Make one with riskflock promote.')
        champion_number = champion_number or champion_stack[-1]
        numbers = {version.number for version in list_versions(store, name)} - {champion_number}
        earlier_numbers = [number for number in champion_stack if number in numbers]
        if not earlier_numbers or champion_stack[-1] != champion_number:
            raise RiskflockError(
                f'No champion is on record before "{name}" version {champion_number}, or each was '
                "deleted. To choose a version, use riskflock promote --version N."
            )
        event = PromotionEvent(
            action="rollback",
            version=earlier_numbers[-1],
            previous_version=champion_number,
            reason=reason or "None was given.",
        )
        set_champion(store, name, event)
    return event


def _build_champion_stack(events: list[PromotionEvent]) -> list[int]:
    """Return the version numbers of the champions in order, without those that were rolled back.

    An event need not continue from the one before it: an alias can be moved in MLflow, and two
    clones can each record events before they merge.
    """
    stack: list[int] = []
    for event in events:
        if event.action == "rollback":
            while event.version in stack and stack[-1] != event.version:
                stack.pop()
        elif event.previous_version and stack[-1:] != [event.previous_version]:
            stack.append(event.previous_version)
        if stack[-1:] != [event.version]:
            stack.append(event.version)
    return stack
