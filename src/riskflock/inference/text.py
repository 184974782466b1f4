"""Text normalization for column names and cells, and the tokens that mean a missing value."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from unicodedata import normalize

from riskflock.errors import RiskflockError, suggest_name
from riskflock.utils.formatting import quote_value

SPREADSHEET_ERROR_TOKENS = frozenset(
    ["#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!", "#spill!", "#calc!"]
)
MISSING_VALUE_TOKENS = SPREADSHEET_ERROR_TOKENS | frozenset(
    ["", "na", "n/a", "n.a", "nan", "<na>", "nat", "null", "\\n", "?", ".", "missing", "缺失"]
)
DASH_TOKENS = frozenset(["-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "/"])
# In a categorical column, each of the additional tokens can be a level.
MISSING_NUMBER_TOKENS = (
    MISSING_VALUE_TOKENS
    | DASH_TOKENS
    | frozenset(["none", "unknown", "unk", "nd", "not done", "未知", "不详"])
)
POSITIVE_TOKENS = frozenset(
    ["1", "yes", "y", "true", "t", "positive", "pos", "+", "是", "有", "阳性"]
)
NEGATIVE_TOKENS = frozenset(
    ["0", "no", "n", "false", "f", "negative", "neg", "-", "否", "无", "阴性"]
)

_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)\.0*")
_GENOTYPE = re.compile(r"([a-z])\1")


def strip_text(text: str) -> str:
    """Remove padding, and the quotes that a space after the separator leaves on a cell."""
    text = " ".join(normalize("NFC", text).replace("\0", "").split())
    is_quoted = len(text) > 1 and text[0] == text[-1] in "\"'"
    return text[1:-1].strip() if is_quoted else text


def normalize_text(text: str) -> str:
    """Return the form in which texts are compared, equal for "Male ", "MALE" and "male."."""
    text = normalize("NFKC", strip_text(text)).casefold()
    if match := _INTEGER_WITH_ZERO_FRACTION.fullmatch(text):
        return match[1]
    if text.endswith(".") and text[-2:-1].isalpha():
        return text[:-1]
    return text


def find_genotype_keys(levels: Iterable[str]) -> set[str]:
    """Return the normalized forms of those `levels` whose case is significant: Aa is not aa."""
    return {
        level.lower() for level in levels if level.istitle() and _GENOTYPE.fullmatch(level.lower())
    }


def format_cell(value: object) -> str:
    """Return `value` as a text file would hold it, so 2.0 becomes "2"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def number_repeated_names(names: Collection[str]) -> list[str]:
    """Return `names` with " (1)", " (2)" and so on after each that occurs more than once."""
    name_counts = Counter(names)
    last_numbers = Counter[str]()
    unique_names = []
    for name in names:
        unique_name = name
        while name_counts[name] > 1 and unique_name in name_counts:
            last_numbers[name] += 1
            unique_name = f"{name} ({last_numbers[name]})"
        unique_names.append(unique_name)
    return unique_names


def find_column(name: str, columns: Collection[str], role: str) -> str:
    """Return the one of `columns` that matches `name`, ignoring case and padding.

    `role` says in the error message what the column is required for.
    """
    if name in columns:
        return name
    key = normalize_text(name)
    matches = [column for column in columns if normalize_text(column) == key]
    if not matches and {f"{key} (1)", f"{key} (2)"} <= set(map(normalize_text, columns)):
        raise RiskflockError(
            f"more than one column is called {quote_value(name)} ({role}). They are read as "
            f"{quote_value(f'{name} (1)')}, {quote_value(f'{name} (2)')} and so on."
        )
    if len(matches) != 1:
        raise RiskflockError(
            f"there is no column {quote_value(name)} ({role}). {suggest_name(name, columns)}"
        )
    return matches[0]
