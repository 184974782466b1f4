"""Users' text in the XML of report.docx."""

import re

_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def replace_control_characters(text: str) -> str:
    """Return `text` with U+FFFD in place of each character that XML does not allow."""
    return _INVALID_XML_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
