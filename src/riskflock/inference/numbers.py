"""The grammar of a number in a cell: decimal marks, thousands separators, units and flags.

The patterns are valid in both Python's `re` and RE2, which type inference uses through PyArrow.
"""

import re
from decimal import Decimal
from math import nan
from unicodedata import category, normalize

PLAIN_NUMBER_PATTERN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
UNIT_PATTERN = r"^(?P<number>[+-]?[\d.,]*\d) ?(?P<unit>[^\d\s.,:/e+-][^\d]*[23]?)$"
# Both apply before cleaning, since only a capital H or L is a flag: "2 h" is two hours.
LIMIT_PATTERN = (
    "^[\\s\"']*[<>≤≥≦≧\N{FULLWIDTH LESS-THAN SIGN}\N{FULLWIDTH GREATER-THAN SIGN}]=?\\s*"
)
FLAG_PATTERN = (
    r"^\s*[↑↓]+|(?:(\d)(?:HH?|LL?)|[\s\xa0]{1,9}(?:HH?|LL?|(?i:high|low))"
    r"|\s?[(\[](?i:hh?|ll?|high|low)[)\]]|\s?[↑↓*!]{1,3})[\s\"']*$"
)
# Cleaning moves a currency sign behind its number, where it is a unit like any other.
CURRENCY_PATTERN = r"^(-?)([$€£¥]) ?(-?[\d.,]+)$"
CURRENCY_REPLACEMENT = r"\1\3 \2"
# A value this many times smaller than all others, and followed by L, is in litres.
MIN_LITRE_RATIO = 20
PADDING_CHARACTERS = " \t\r\n\"'\0"
# Both are keyed by the decimal mark.
THOUSANDS_SEPARATORS = {".": " ',", ",": " '."}
GROUPED_NUMBER_PATTERNS = {
    mark: rf"^[+-]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{mark}]\d*)?$"
    for mark, separators in THOUSANDS_SEPARATORS.items()
}
TYPOGRAPHIC_CHARACTERS = {
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}

_PLAIN_NUMBER = re.compile(PLAIN_NUMBER_PATTERN, re.ASCII)
_CURRENCY = re.compile(CURRENCY_PATTERN, re.ASCII)
_LIMIT = re.compile(LIMIT_PATTERN, re.ASCII)
_FLAG = re.compile(FLAG_PATTERN, re.ASCII)
_NUMBER_WITH_UNIT = re.compile(UNIT_PATTERN, re.ASCII)
_GROUPED_NUMBERS = {
    mark: re.compile(pattern, re.ASCII) for mark, pattern in GROUPED_NUMBER_PATTERNS.items()
}


def clean_number_text(text: str) -> str:
    """Lowercase `text`, remove its padding, and replace typographic digits and signs by ASCII."""
    if not text.isascii():
        # NFKC alone would turn 10⁹ into 109. In a unit, as in m², the digit is correct.
        characters = [
            "^" if category(character) == "No" and not _is_unit_letter(previous) else character
            for previous, character in zip(" " + text, text, strict=False)
        ]
        text = normalize("NFKC", "".join(characters))
        text = text.translate(str.maketrans(TYPOGRAPHIC_CHARACTERS))
    text = text.strip(PADDING_CHARACTERS).lower()
    match = _CURRENCY.match(text)
    return match.expand(CURRENCY_REPLACEMENT) if match else text


def _is_unit_letter(character: str) -> bool:
    return character.isalpha() and character not in "eE"  # which would start an exponent


def strip_limit(text: str) -> str:
    """Return `text` without the sign of a detection limit, so that "<0.5" is read as 0.5."""
    return _LIMIT.sub("", text)


def strip_flag(text: str) -> str:
    """Return `text` without a laboratory's flag, such as the H of "7.2 H"."""
    return _FLAG.sub(r"\1", text)


def split_unit(text: str) -> tuple[str, str]:
    """Split cleaned `text` into its number and its unit. The unit is "" if there is none."""
    match = _NUMBER_WITH_UNIT.match(text)
    if match is None:
        return text, ""
    return match["number"], match["unit"]


def convert_to_fraction(percentage: float) -> float:
    """Return `percentage` / 100 as it would be typed, so that 57 gives exactly 0.57."""
    return float(Decimal(repr(percentage)).scaleb(-2))


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Return the value of cleaned `text` under `decimal_mark`, or NaN if it is not a number."""
    if _GROUPED_NUMBERS[decimal_mark].match(text):
        text = re.sub(f"[{THOUSANDS_SEPARATORS[decimal_mark]}]", "", text)
    if decimal_mark == ",":
        if "." in text:
            return nan
        text = text.replace(",", ".")
    return float(text) if _PLAIN_NUMBER.match(text) else nan
