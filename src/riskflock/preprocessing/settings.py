"""The `steps` section of params.yaml, and the pipeline that it specifies."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field, create_model

from riskflock.cohort.schema import Schema
from riskflock.config import Count, StrictModel
from riskflock.errors import RiskflockError
from riskflock.inference.text import find_column
from riskflock.io.settings import Texts
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.definition import StepContext, StepDefinition
from riskflock.preprocessing.pipeline import PreprocessingPipeline
from riskflock.preprocessing.predictor_limit import ForwardSelection
from riskflock.preprocessing.registry import STEP_REGISTRY
from riskflock.utils.formatting import format_count, format_list


def _create_fields_model() -> Any:
    """Return a pydantic model with a field for each step of `STEP_REGISTRY` that has a setting."""
    fields: dict[str, Any] = {
        step.name: (
            step.setting_type,
            Field(step.disabled_value, description=step.description),
        )
        for step in STEP_REGISTRY
        if step.setting_type is not None
    }
    return create_model("StepFields", __base__=StrictModel, **fields)


_StepFields: Any = _create_fields_model()


class StepSettings(_StepFields):
    """One field for each configurable step of `STEP_REGISTRY`, in order of execution.

    The selection of `max_predictors` precedes them all, so that no step reads another column.
    """

    max_predictors: Count | None = Field(
        None, description="Select at most this many columns in each training set, before any step"
    )
    required_predictors: Texts = Field([], description="Columns that every selection keeps")

    def find_required_names(self, predictor_names: Sequence[str]) -> list[str]:
        """Return those of `predictor_names` that every selection keeps, in their order.

        Under `max_predictors`, they include the columns that define an imputer's groups.
        """
        role = "a predictor for --required-predictor"
        names = {find_column(name, predictor_names, role) for name in self.required_predictors}
        if self.max_predictors and (imputer := self.group_mean_imputer):
            role = "a predictor in steps.group_mean_imputer"
            group_names = [*imputer.by, *imputer.cuts]
            names.update(find_column(name, predictor_names, role) for name in group_names)
        return [name for name in predictor_names if name in names]

    def check_schema(self, schema: Schema) -> None:
        """Raise `RiskflockError` if an enabled step is invalid for the outcome or predictors."""
        context = StepContext(
            outcome_type=type(schema.outcome),
            predictor_names=[predictor.name for predictor in schema.predictors],
            seed=0,
        )
        for step in STEP_REGISTRY:
            if getattr(self, step.name, None) and not step.supports_outcome(context.outcome_type):
                supported_type_names = [
                    type_name
                    for type_name, outcome_type in OUTCOME_REGISTRY.items()
                    if step.supports_outcome(outcome_type)
                ]
                raise RiskflockError(
                    f"steps.{step.name} requires a {' or '.join(supported_type_names)} outcome, "
                    f"but the outcome's type is {schema.outcome.type_name}."
                )
        required_names = self.find_required_names(context.predictor_names)
        if self.max_predictors and len(required_names) > self.max_predictors:
            source = "--required-predictor"
            if len(required_names) > len(self.required_predictors):
                source += " and steps.group_mean_imputer"
            raise RiskflockError(
                f"--max-predictors is {self.max_predictors}, fewer than the "
                f"{len(required_names)} columns of {source}: {format_list(required_names)}."
            )
        # Building a step resolves the column names in its setting.
        self.build_pipeline(context)

    def build_pipeline(
        self, context: StepContext, step_names: Collection[str] | None = None
    ) -> PreprocessingPipeline:
        """Return the unfitted pipeline of the enabled steps, restricted to any `step_names`."""
        context = replace(context, configured_step_names=self._get_configured_names())
        return PreprocessingPipeline(
            [
                (step.name, step.build_estimator(setting, context))
                for step, setting in self._iter_enabled_steps(context)
                if step_names is None or step.name in step_names
            ]
        )

    def describe_selection(self, predictor_names: Sequence[str]) -> Iterator[str]:
        """Yield sentences on `max_predictors` and `required_predictors`, if they are set."""
        if self.max_predictors:
            yield (
                f"At most {format_count(self.max_predictors, 'predictor')} entered each model. "
                "Whole columns were added one at a time, by the improvement in the AIC of a "
                "least-squares fit to the outcome, in which a number entered as its rank, the "
                "square of its centred rank and any missing indicator."
            )
        if names := self.find_required_names(predictor_names):
            yield f"Every selection was required to keep {format_list(names, len(names))}."

    def describe_steps(
        self, context: StepContext, step_names: Collection[str] | None = None
    ) -> list[str]:
        """Return a sentence on each step of the pipeline that `build_pipeline` returns."""
        context = replace(context, configured_step_names=self._get_configured_names())
        return [
            step.describe_method(setting)
            for step, setting in self._iter_enabled_steps(context)
            if step_names is None or step.name in step_names
        ]

    def _get_configured_names(self) -> frozenset[str]:
        return frozenset(name for name, setting in self if setting)

    def _iter_enabled_steps(self, context: StepContext) -> Iterator[tuple[StepDefinition, Any]]:
        """Yield each step that is configured or implied, with its setting."""
        for step in STEP_REGISTRY:
            if setting := getattr(self, step.name, None) or step.get_implied_setting(context):
                yield step, setting

    def fit_steps(
        self,
        data: PreprocessedData,
        seed: int,
        *,
        step_names: Collection[str] | None = None,
        requires_standardization: bool = False,
        use_exact_ranges: bool = False,
        defer_limit: bool = False,
    ) -> PreprocessedData:
        """Build the pipeline, fit it on the training rows `data`, and return its output.

        With `defer_limit`, `max_predictors` is left to the estimator, as `predictor_limit`.
        `build_pipeline` and `StepContext` document the other keyword arguments.
        """
        data = replace(data, required_names=tuple(self.find_required_names(data.names)))
        if defer_limit:
            data = replace(data, predictor_limit=self.max_predictors)
        elif self.max_predictors:
            selector = ForwardSelection(
                max_count=self.max_predictors,
                required=data.required_indices,
                continuous=not data.outcome_type.is_classification,
            )
            data = data.fit_transform_step("max_predictors", selector)
        context = StepContext(
            outcome_type=data.outcome_type,
            predictor_names=data.names,
            seed=seed,
            requires_standardization=requires_standardization,
            use_exact_ranges=use_exact_ranges,
        )
        return self.build_pipeline(context, step_names).fit_data(data)
