"""Decoding text, and the check that a file is a text table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from json import detect_encoding

from riskflock.errors import RiskflockError

BYTE_ORDER_MARK = "\ufeff"
TEXT_SAMPLE_BYTES = 4096
MAX_CONTROL_CHARACTER_FRACTION = 0.01

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x19]")
_MARKUP_PREFIX = re.compile(rb"<[!?a-zA-Z][^,;\t]*>|[\[{]\s*[\"\[{]|\{\\rtf")
_UNKNOWN_FORMAT_MESSAGE = (
    "this is not a table in a supported format (CSV, TSV, Excel, SPSS, Stata, SAS, ARFF or "
    "Parquet). If it is text, give its --encoding."
)


def check_is_text_table(content: bytes) -> None:
    """Raise `RiskflockError` if UTF-8 `content` is empty, binary, or a markup document."""
    sample = content[:TEXT_SAMPLE_BYTES].lstrip()
    control_count = len(_CONTROL_CHARACTER.findall(sample))
    if control_count > MAX_CONTROL_CHARACTER_FRACTION * len(sample) or sample.startswith(b"%PDF"):
        raise RiskflockError(_UNKNOWN_FORMAT_MESSAGE)
    if _MARKUP_PREFIX.match(sample):
        raise RiskflockError("this is HTML, XML, RTF or JSON. Save it as CSV or .xlsx.")
    if not sample:
        raise RiskflockError("the file is empty.")


def select_encoding(prefix: bytes, declared_encoding: str | None) -> str:
    """Return `declared_encoding`, or else the Unicode encoding of a file with this `prefix`."""
    return declared_encoding or detect_encoding(prefix)


def convert_to_utf8(content: bytes, declared_encoding: str | None) -> bytes:
    """Return `content` as UTF-8 without a BOM."""
    encoding = select_encoding(content, declared_encoding)
    if encoding == "utf-8" and content.isascii():
        return content
    with wrap_decoding_errors(encoding):
        return content.decode(encoding).removeprefix(BYTE_ORDER_MARK).encode()


@contextmanager
def wrap_decoding_errors(encoding: str) -> Iterator[None]:
    """Turn a `UnicodeError` into a `RiskflockError` that names `encoding`."""
    try:
        yield
    except UnicodeError:
        raise RiskflockError(
            f"this is not a table in the encoding {encoding}. If it is text, give its --encoding: "
            "Excel on Windows saves cp1252 in Western Europe and the Americas, and gbk in China."
        ) from None
