"""The interface between a preprocessing step and the pipeline that is built from the settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator
from sklearn.base import BaseEstimator

from riskflock.config import StrictModel
from riskflock.outcomes import OutcomeType


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """The inputs of `StepDefinition.build_estimator` other than the step's own setting.

    Attributes
    ----------
    predictor_names : the names of the pipeline's input columns, before any selection.
    configured_step_names : the steps that the settings enable.
    requires_standardization : whether the final estimator requires standardized features.
    use_exact_ranges : whether a step may store a column's minimum and maximum. Each is one
        patient's value, so this is only for a pipeline that is never exported.
    """

    outcome_type: OutcomeType
    predictor_names: Sequence[str]
    seed: int
    configured_step_names: frozenset[str] = frozenset()
    requires_standardization: bool = False
    use_exact_ranges: bool = False


@dataclass(frozen=True, kw_only=True)
class StepDefinition:
    """An entry of `STEP_REGISTRY`.

    Attributes
    ----------
    name : the step's key under `steps` in params.yaml, and its name in the pipeline.
    build_estimator : returns the unfitted transformer or sampler for a setting and a context.
        `PreprocessedData.fit_transform_step` documents the arguments that it is fitted with.
    setting_type : the pydantic annotation of the setting; None if the step has no setting.
    disabled_value : the setting's default, which must be falsy.
    get_implied_setting : returns the setting to use if the user gives none; falsy omits the step.
    supports_outcome : returns whether the step is valid for an outcome type.
    describe_method : returns a sentence on the step with a setting, for the report's methods.
    description : the setting's comment in params.yaml.
    """

    name: str
    build_estimator: Callable[[Any, StepContext], BaseEstimator]
    setting_type: Any = None
    disabled_value: Any = None
    get_implied_setting: Callable[[StepContext], Any] = lambda context: None
    supports_outcome: Callable[[OutcomeType], bool] = lambda outcome_type: True
    describe_method: Callable[[Any], str]
    description: str = ""


def make_optional_setting(settings_class: type[StrictModel]) -> Any:
    """Return the annotation of a setting: null or false, true (the defaults), or a mapping."""
    return Annotated[settings_class | None, BeforeValidator(_expand_boolean)]


def _expand_boolean(value: Any) -> Any:
    if value is True:
        return {}
    if value is False:
        return None
    return value


def is_binary_outcome(outcome_type: OutcomeType) -> bool:
    """Return whether `y` is a single column of 0 and 1."""
    return outcome_type.has_threshold and not outcome_type.is_multilabel
