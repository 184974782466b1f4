"""Placeholders for the levels that too few patients have for their text to be stored.

Such a level may be a name or a remark about one patient. Its placeholder holds a checksum that is
long enough to distinguish it from the column's other levels, but so short that it cannot be
inverted: with three hexadecimal digits, one text in 4,096 has the same checksum.
"""

import hashlib
import re
from collections.abc import Sequence

from riskflock.inference.text import normalize_text

MIN_PATIENTS_PER_LEVEL = 3
MIN_CHECKSUM_DIGITS = 3

_PLACEHOLDER = re.compile(r"\(withheld ([0-9a-f]+)\)")


def format_placeholder(level: str, digit_count: int) -> str:
    """Return the placeholder of `level`, with a checksum of `digit_count` hexadecimal digits."""
    checksum = hashlib.sha256(normalize_text(level).encode(errors="replace")).hexdigest()
    return f"(withheld {checksum[:digit_count]})"


def build_placeholders(levels: Sequence[str]) -> list[str]:
    """Return the shortest distinct placeholders for `levels`, whose normalized forms differ."""
    for digit_count in range(MIN_CHECKSUM_DIGITS, 65):
        placeholders = [format_placeholder(level, digit_count) for level in levels]
        if len(set(placeholders)) == len(levels):
            break
    return placeholders


def count_checksum_digits(level: str) -> int:
    """Return the length of the checksum in `level`, or 0 if it is not a placeholder."""
    match = _PLACEHOLDER.fullmatch(level)
    return len(match[1]) if match else 0


def is_withheld_level(level: str) -> bool:
    """Return whether `level` is a placeholder."""
    return count_checksum_digits(level) > 0
