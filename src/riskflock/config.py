"""The base class of settings and stored records, which refuses unknown keys and invalid values."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from riskflock.errors import RiskflockError, suggest_name

Flag = Annotated[bool, BeforeValidator(lambda value: value or False)]  # null means false
Count = Annotated[int, Field(ge=1, strict=True)]
FoldCount = Annotated[Count, Field(ge=2)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Fraction = Annotated[float, Field(gt=0, le=1, strict=True)]


def make_validation_error(path: Sequence[object], problem: str) -> PydanticCustomError:
    """Return the error for a validator to raise about the setting at `path`, relative to it."""
    return PydanticCustomError("setting", "{problem}", {"path": tuple(path), "problem": problem})


def describe_validation_error(error: ErrorDetails) -> tuple[tuple[object, ...], str]:
    """Return the path of the setting that `error` is about, and the problem as a sentence."""
    if error["type"] == "setting":
        return (*error["loc"], *error["ctx"]["path"]), error["ctx"]["problem"]
    if error["type"] == "missing":
        return error["loc"], "this setting is required."
    problem = error["msg"].replace("Input should", "should", 1)
    return error["loc"], f"{problem}, but is {error['input']!r}."


class StrictModel(BaseModel):
    """An immutable record. A field's alias, if it has one, is its key in stored files."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return {} if values is None else values
        for name in values:
            if name in cls.model_fields:
                continue
            if not any(name == field.alias for field in cls.model_fields.values()):
                raise make_validation_error(
                    [name], f"no such setting. {suggest_name(name, cls.model_fields)}"
                )
        return values

    @classmethod
    def parse(cls, values: Any, source: str = "settings") -> Self:
        """Return the validated `values`, which came from the file or argument `source`.

        Raise `RiskflockError` with one line for each invalid setting.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = dict(map(describe_validation_error, error.errors()))
            lines = [
                f"{source}: {'.'.join(map(str, path))}: {problem}"
                for path, problem in problems.items()
            ]
            raise RiskflockError("\n".join(lines)) from None
