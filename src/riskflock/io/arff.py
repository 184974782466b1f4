"""The ARFF reader. SciPy's reader rejects string attributes and non-ASCII levels."""

import re
from codecs import BOM_UTF8

from riskflock.errors import RiskflockError
from riskflock.io.delimited import DelimitedReader
from riskflock.io.raw_table import DeclaredCategory, RawTable

MAX_PREAMBLE_BYTES = 4096

_RELATION_LINE = re.compile(rb"(\s*%[^\r\n]*)*+\s*@relation", re.IGNORECASE)
_DATA_LINE = re.compile(rb"^[ \t]*@data[^\n]*\n", re.IGNORECASE | re.MULTILINE)
_COMMENT_LINE = re.compile(rb"^%.*", re.MULTILINE)
_QUOTED_TEXT = r"""'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+\""""
# The groups are the name and, for a nominal attribute, its levels.
_ATTRIBUTE_LINE = re.compile(
    rf"^[ \t]*@attribute\s+({_QUOTED_TEXT}|[^\s{{]+)\s*(\{{[^\n]*)?", re.IGNORECASE | re.MULTILINE
)
_QUOTED_CELL = re.compile(rf"(?<![^,\n])[ \t]*+({_QUOTED_TEXT})[ \t]*")
_LEVEL = re.compile(rf"{_QUOTED_TEXT}|[^\s,{{}}][^,{{}}]*")
_ESCAPE = re.compile(r"\\(.)")


def is_arff(content: bytes) -> bool:
    """Return whether `content` starts with @relation, after any comments."""
    return bool(_RELATION_LINE.match(content[:MAX_PREAMBLE_BYTES].removeprefix(BOM_UTF8)))


def read_arff(content: bytes) -> RawTable:
    """Read dense ARFF from UTF-8 `content`. Nominal attributes are declared as categories."""
    data_line = _DATA_LINE.search(content)
    if data_line is None:
        raise RiskflockError("this ARFF file has no @data line, so it is truncated.")
    header = content[: data_line.end()]
    body = _COMMENT_LINE.sub(b"", content[data_line.end() :])
    if body.lstrip().startswith(b"{"):
        raise RiskflockError("sparse ARFF is not supported. Save it as dense ARFF or as CSV.")
    attributes = _ATTRIBUTE_LINE.findall(header.decode())
    if not attributes or not body.strip():
        raise RiskflockError("this ARFF file has no attributes or no rows of data.")
    names = [_unquote_text(name) for name, _ in attributes]
    first_line = header.count(b"\n") + 1
    body = _QUOTED_CELL.sub(_convert_to_csv_cell, body.decode()).encode()
    reader = DelimitedReader(body, ",", start_line=first_line)
    raw_table = reader.read_body(names, first_line, len(names))
    for name, (_, level_list) in zip(names, attributes, strict=True):
        if level_list:
            levels = [_unquote_text(level.strip()) for level in _LEVEL.findall(level_list)]
            raw_table.categories[name] = DeclaredCategory([text for text in levels if text != "?"])
    return raw_table


def _unquote_text(text: str) -> str:
    if not text.startswith(("'", '"')):
        return text
    return _ESCAPE.sub(lambda match: " " if match[1] in "nrt" else match[1], text[1:-1])


def _convert_to_csv_cell(match: re.Match[str]) -> str:
    return '"' + _unquote_text(match[1]).replace('"', '""') + '"'
