"""The settings that define a cohort: the `table` section of params.yaml."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from riskflock.config import StrictModel, make_validation_error
from riskflock.io.settings import ReadSettings, Texts
from riskflock.outcomes import OUTCOME_REGISTRY, OutcomeTypeName
from riskflock.utils.findings import Finding, merge_setting


class ValueRange(StrictModel):
    """The closed interval from `low` to `high`. An omitted bound is infinite."""

    low: float | None = None
    high: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_pair(cls, value: Any) -> Any:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        return {"low": value[0], "high": value[1]} if is_pair else value

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise make_validation_error(
                ["low"], f"should not exceed high ({self.high:g}), but is {self.low:g}."
            )
        return self

    def find_outside_values(self, values: Any) -> Any:
        """Mark the `values` outside the interval. NaN is not outside."""
        low = float("-inf") if self.low is None else self.low
        high = float("inf") if self.high is None else self.high
        return (values < low) | (values > high)


class TableSettings(ReadSettings):
    """How to read a table, and which of its rows and columns form the cohort."""

    path: str = Field(description="The table, relative to this file")
    outcome: Annotated[Texts, Field(min_length=1)] = Field(
        description="The column to predict; several yes/no columns make it multi-label"
    )
    kind: OutcomeTypeName | None = Field(
        None, description="binary, multiclass, multilabel or regression"
    )
    positive: Texts = Field([], description="The outcome's value or values that are the event")
    predictors: Texts = Field([], description="Use only these columns as predictors")
    keep: Texts = Field([], description="Predictors to use even if the audit would exclude them")
    verified: Texts = Field([], description="Columns whose suspicious values are correct")
    reference_scores: Texts = Field([], description="Existing scores to compare with")
    reference_risks: Texts = Field([], description="Existing risks, from 0 to 1, to compare with")
    group: str | None = Field(None, description="Identifies patients, whose rows share a fold")
    blank_identifiers: Literal["exclude", "previous", "separate"] | None = Field(
        None, description="Rows with no patient identifier: exclude, previous or separate"
    )
    similar_rows: Literal["group", "independent"] | None = Field(
        None, description="Rows that resemble one patient's: group or independent"
    )
    site: str | None = Field(None, description="The column for leave-one-site-out validation")
    time: str | None = Field(None, description="The column for validation on the latest rows")
    date_format: str | None = Field(None, description="The time column's format, such as %d/%m/%Y")
    missing_codes: dict[str, Texts] = Field({}, description='Column: codes for "not measured"')
    ranges: dict[str, ValueRange] = Field(
        {}, description="Column: [low, high]; other values are missing"
    )
    filters: dict[str, Texts | ValueRange] = Field(
        {}, description="Column: the values to keep, or {low: , high: }; other rows are excluded"
    )
    bins: dict[str, Annotated[list[float], Field(min_length=1)]] = Field(
        {}, description="Column: cut points; a value on a cut goes to the bin above"
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for column, cuts in self.bins.items():
            if any(low >= high for low, high in pairwise(cuts)):
                raise make_validation_error(
                    ["bins", column], f"cut points should increase, but are {cuts}."
                )
        if self.site and self.time:
            raise make_validation_error(
                ["time"], "cannot be combined with table.site. Set only one."
            )
        column_count = len(self.outcome)
        if self.kind and OUTCOME_REGISTRY[self.kind].is_multilabel != (column_count > 1):
            required_count = "several columns" if column_count == 1 else "one column"
            raise make_validation_error(
                ["kind"],
                f"{self.kind} requires {required_count}, but table.outcome has {column_count}.",
            )
        return self

    def extend_resolutions(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return `findings` with these settings' entries added to the settings that resolve them.

        A pasted setting replaces the one in params.yaml, so it has to include that one's entries.
        """
        current = {
            f"table.{name}": value for name, value in self.model_dump(exclude_defaults=True).items()
        }
        extended_findings = []
        for finding in findings:
            settings = {
                path: merge_setting(current.get(path), value)
                for path, value in finding.settings.items()
            }
            extended_findings.append(finding.model_copy(update={"settings": settings}))
        return extended_findings
