"""The settings for reading a file."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from riskflock.config import StrictModel, make_validation_error

ColumnType = Literal["number", "category", "date", "text"]


def _convert_to_list(value: Any) -> list[Any]:
    """Wrap a single `value` in a list. YAML's booleans become "true" and "false"."""
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item).lower() if isinstance(item, bool) else item for item in items]


# One value or a list of them, each compared as text.
Texts = Annotated[list[str], BeforeValidator(_convert_to_list)]


class ReadSettings(StrictModel):
    """How to read a file. An omitted setting is inferred from the file."""

    sheet: str | None = Field(None, description="A workbook's sheet, by name or number from 1")
    header: Annotated[int, Field(ge=0, strict=True)] | None = Field(
        None, description="The line that holds the column names; 0 if none does"
    )
    hidden_rows: Literal["include", "exclude"] | None = Field(
        None, description="A sheet's hidden rows: include or exclude"
    )
    encoding: str | None = Field(None, description="The text's encoding, such as gbk or cp1252")
    separator: Annotated[str, Field(pattern=r"^([\t -!#-~]|tab)$")] | None = Field(
        None, description='A text file\'s separator: one character, or "tab"'
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark")
    missing_values: Texts = Field([], description="Additional missing-value tokens, in any column")
    types: dict[str, ColumnType] = Field({}, description="Column: number, category, date or text")
    drop: Texts = Field([], description="Columns to exclude")

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # rejects codecs that are not for text, such as hex
            return name and codecs.lookup(name).name
        except LookupError, ValueError:
            raise make_validation_error(
                [], f'"{name}" is not an encoding. Try utf-8, gbk or cp1252.'
            ) from None
