"""Formatting of names, cell values and counts for messages."""

from collections.abc import Iterable

MAX_QUOTED_LENGTH = 60


def quote_value(value: object) -> str:
    """Return `value` in double quotes, on one line and truncated to `MAX_QUOTED_LENGTH`."""
    text = str(value)
    prefix = "".join(char if char.isprintable() else " " for char in text[:MAX_QUOTED_LENGTH])
    return f'"{prefix}..."' if len(text) > MAX_QUOTED_LENGTH else f'"{prefix}"'


def format_list(values: Iterable[object], max_count: int = 8) -> str:
    """Quote and join the first `max_count` of `values`, and count the remainder."""
    quoted_values = [quote_value(value) for value in values]
    text = ", ".join(quoted_values[:max_count])
    if len(quoted_values) > max_count:
        text += f" and {len(quoted_values) - max_count:,} more"
    return text


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
