"""The registry of built-in models, and the search space that settings define for one of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from riskflock.cohort.cohort import Cohort
from riskflock.config import StrictModel, describe_validation_error, make_validation_error
from riskflock.errors import suggest_name
from riskflock.models import baselines, ensemble, networks
from riskflock.models.base import ModelSpec, Range
from riskflock.models.points.spec import Points
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.settings import StepSettings

MODEL_REGISTRY: dict[str, type[ModelSpec]] = {
    "ssa-bp": networks.SparrowBP,
    "ilso-bp": networks.ImprovedLionBP,
    "lso-bp": networks.LionBP,
    "ga-bp": networks.GeneticBP,
    "pso-bp": networks.ParticleBP,
    "woa-bp": networks.WhaleBP,
    "bp": networks.PlainBP,
    "logistic": baselines.Logistic,
    "knn": baselines.NearestNeighbours,
    "svm": baselines.SupportVectorMachine,
    "naive-bayes": baselines.NaiveBayes,
    "decision-tree": baselines.DecisionTree,
    "points": Points,
    "random-forest": baselines.RandomForest,
    "gradient-boosting": baselines.GradientBoosting,
    "mixed": baselines.LinearMixed,
    "mixed-bp": networks.MixedBP,
    "ensemble": ensemble.Ensemble,
}
ENSEMBLE_MEMBERS = frozenset(name for spec in MODEL_REGISTRY.values() for name in spec.member_names)
DEFAULT_MODELS = (
    "ssa-bp",
    "ilso-bp",
    "bp",
    "logistic",
    "random-forest",
    "gradient-boosting",
    "ensemble",
)
# `min_leaf_size` is capped so that a tree can still have this many leaves.
MIN_POSSIBLE_LEAVES = 20


@dataclass(frozen=True)
class SearchSpace:
    """The hyperparameters of one model.

    Attributes
    ----------
    name : the model's name in the study.
    fixed : the value of each hyperparameter that is not tuned.
    searched : the range or the list of choices of each hyperparameter that is tuned.
    steps : the preprocessing that precedes the estimator.
    min_leaf_size : a lower bound on a tree's `min_samples_leaf`, in rows.
    members : for an ensemble, the space of each model that it averages.
    """

    name: str
    fixed: dict[str, Any]
    searched: dict[str, Range | list[Any]]
    steps: StepSettings
    min_leaf_size: int = 0
    members: tuple[SearchSpace, ...] = ()

    @property
    def spec_class(self) -> type[ModelSpec]:
        """The model's spec class."""
        return MODEL_REGISTRY[self.name]

    @property
    def description(self) -> str:
        """The model as a noun phrase, for the report's methods section."""
        return self.spec_class.description

    @property
    def has_reduced_inputs(self) -> bool:
        """Whether the stored model asks only for the predictors that it selected."""
        return self.spec_class.selects_predictors or self.steps.max_predictors is not None

    def build_model_spec(self, values: dict[str, Any]) -> ModelSpec:
        """Return the spec that has `values` for the searched hyperparameters."""
        spec = self.spec_class(**self.fixed, **values)
        if getattr(spec, "min_samples_leaf", self.min_leaf_size) < self.min_leaf_size:
            return spec.model_copy(update={"min_samples_leaf": self.min_leaf_size})
        return spec

    def adapt_to_cohort(self, cohort: Cohort) -> Self:
        """Return the space with `min_leaf_size` above any one patient's row count in `cohort`.

        A leaf that held only one patient's rows would store that patient's outcome.
        """
        if not cohort.has_visits:
            return self
        max_patient_rows = int(np.unique_counts(cohort.patients).counts.max())
        capped_rows = min(max_patient_rows, len(cohort.y) // MIN_POSSIBLE_LEAVES)
        return replace(self, min_leaf_size=capped_rows + 1)

    def fit_preprocessing(self, cohort: Cohort, seed: int) -> PreprocessedData:
        """Fit every preprocessing step on the training rows `cohort`."""
        return self.steps.fit_steps(
            PreprocessedData.from_cohort(cohort),
            seed,
            step_names=self.spec_class.step_names,
            defer_limit=self.spec_class.selects_predictors,
            requires_standardization=self.spec_class.requires_standardization,
        )

    def get_default_value(self, name: str) -> Any:
        """Return the model's default for the hyperparameter `name`."""
        return self.spec_class.model_fields[name].default

    def get_default_values(self) -> dict[str, Any]:
        """Return the default of each searched hyperparameter, clipped to the search space."""
        values = {}
        for name, options in self.searched.items():
            default = self.get_default_value(name)
            if isinstance(options, list):
                values[name] = default if default in options else options[0]
            elif default is None:
                values[name] = options.low
            elif isinstance(default, str):
                values[name] = default
            else:
                values[name] = min(max(default, options.low), options.high)
        return values

    def get_first_trial_values(self) -> dict[str, Any]:
        """Return the defaults.

        A default such as "auto" could resolve to a value outside a range that the user has set,
        so the midpoint of such a range replaces it.
        """
        values = self.get_default_values()
        for name, options in self.searched.items():
            is_custom = options != self.spec_class.default_search_space.get(name)
            if is_custom and isinstance(options, Range) and isinstance(values[name], str):
                midpoint = options.midpoint
                values[name] = round(midpoint) if self.is_integer(name) else midpoint
        return values

    def get_selection_margin(self) -> float:
        """Return the spec's `selection_margin`, or 0 if the space excludes the defaults."""
        values = self.get_first_trial_values()
        if all(value == self.get_default_value(name) for name, value in values.items()):
            return self.spec_class.selection_margin
        return 0.0

    def is_integer(self, name: str) -> bool:
        """Return whether the hyperparameter `name` takes integers."""
        schema = _get_json_schema(self.spec_class)["properties"][name]
        return any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))

    def to_dict(self) -> dict[str, Any]:
        """Return the model's section of params.yaml."""
        return self.fixed | {
            name: options.model_dump() if isinstance(options, Range) else options
            for name, options in self.searched.items()
        }


def is_swarm_model(name: str) -> bool:
    """Return whether `name` is a built-in network that a swarm initialises."""
    return name in MODEL_REGISTRY and MODEL_REGISTRY[name].family == "swarm"


def get_member_names(model: str) -> tuple[str, ...]:
    """Return the members of `model`, or none unless it is an ensemble."""
    return MODEL_REGISTRY[model].member_names if model in MODEL_REGISTRY else ()


def list_trained_models(models: Iterable[str]) -> list[str]:
    """Return the distinct `models`, with each ensemble replaced by its members."""
    names = (name for model in models for name in get_member_names(model) or [model])
    return list(dict.fromkeys(names))


def parse_search_space(
    model: str,
    section: dict[str, Any],
    steps: StepSettings | None = None,
    member_sections: Mapping[str, dict[str, Any] | None] = frozendict(),
) -> SearchSpace:
    """Return the default space of the built-in `model`, overridden by its params.yaml `section`.

    An ensemble's member has its section in `member_sections`, or else its default space.
    Raise a validation error if a fixed value, a choice or a range's bound is invalid.
    """
    if model not in MODEL_REGISTRY:
        raise make_validation_error(
            [model],
            f"no such model. {suggest_name(model, MODEL_REGISTRY)} "
            "For a scikit-learn estimator, set estimator: package.Class.",
        )
    spec_class = MODEL_REGISTRY[model]
    default_space = dict(spec_class.default_search_space)
    if section.get("size_rule"):
        default_space.pop("hidden_units", None)
    fixed: dict[str, Any] = {}
    searched: dict[str, Range | list[Any]] = {}
    for name, value in (default_space | section).items():
        path = [model, name]
        if name not in spec_class.model_fields:
            suggestion = suggest_name(name, spec_class.model_fields)
            if spec_class.member_names:
                suggestion = f"It uses those of {' and '.join(spec_class.member_names)}."
            raise make_validation_error(path, f"no such setting. {suggestion}")
        if isinstance(value, dict | Range):
            value_range = validate_record(Range, value, path)
            validate_record(spec_class, {name: value_range.low}, [*path, "low"])
            validate_record(spec_class, {name: value_range.high}, [*path, "high"])
            searched[name] = value_range
        elif isinstance(value, list) and value:
            for choice in value:
                validate_record(spec_class, {name: choice}, path)
            searched[name] = value
        else:
            fixed[name] = getattr(validate_record(spec_class, {name: value}, path), name)
    members = tuple(
        parse_search_space(member, member_sections.get(member) or {}, steps)
        for member in spec_class.member_names
    )
    return SearchSpace(model, fixed, searched, steps or StepSettings(), members=members)


def validate_record[Record: StrictModel](
    record_class: type[Record], values: Any, path: list[str]
) -> Record:
    """Return `values` as a `record_class`, or raise a validation error at the setting `path`."""
    try:
        return record_class.model_validate(values)
    except ValidationError as error:
        field_path, problem = describe_validation_error(error.errors()[0])
        error_path = [*path, *field_path[:1]] if record_class is Range else path
        raise make_validation_error(error_path, problem) from None


@cache
def _get_json_schema(spec_class: type[ModelSpec]) -> dict[str, Any]:
    return spec_class.model_json_schema()
