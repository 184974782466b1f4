"""The error for invalid input, and helpers for its messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from urllib.parse import unquote

MAX_LISTED_NAMES = 20
# Brackets, which a line break may leave unclosed; or a number with a point or an exponent.
_DATA_VALUES = r"\[.*\]|\[.*|-?\d+(?:\.\d+|\.(?=[\s,)])|(?=e[-+]?\d))(?:e[-+]?\d+)?"
_SECRET_PARAMETER = r"(?i)(?:(?<=password=)|(?<=token=))[^&\s]+"


class RiskflockError(ValueError):
    """An error that the user can correct. The command line prints it without a traceback."""


@contextmanager
def convert_os_errors() -> Iterator[None]:
    """Raise an `OSError` of the block, except a broken pipe, as a `RiskflockError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise RiskflockError(f"{prefix}{error.strerror or error}") from error


def suggest_name(name: object, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names` to `name`, or lists them."""
    names_by_key = {valid_name.casefold(): valid_name for valid_name in valid_names}
    if matches := get_close_matches(str(name).casefold(), names_by_key, n=1):
        return f'Did you mean "{names_by_key[matches[0]]}"?'
    names = list(names_by_key.values())
    if not names:
        return "Check its spelling."
    ending = ", ..." if len(names) > MAX_LISTED_NAMES else "."
    return f"Choose from: {', '.join(names[:MAX_LISTED_NAMES])}{ending}"


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`; later lines may print patients' rows."""
    return str(error).partition("\n")[0]


def format_redacted_error(error: BaseException) -> str:
    """Return the type and message of an estimator's `error`, for a report or a log.

    Arrays and decimal numbers are removed, since they may be a patient's values.
    """
    message = re.sub(_DATA_VALUES, "<redacted>", get_first_line(error))
    return f"{type(error).__name__}: {message}"


def redact_credentials(text: str, *urls: str) -> str:
    """Return `text` without the credentials of any URL in it, or the secrets of `urls`."""
    for url in urls:
        secrets = re.findall(r"://[^:]*:(.+)@", url) + re.findall(_SECRET_PARAMETER, url)
        for secret in {*secrets, *map(unquote, secrets)}:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    text = re.sub(_SECRET_PARAMETER, "***", text)
    return re.sub(r"(?<=://)\S*@", "", text)
