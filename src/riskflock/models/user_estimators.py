"""A scikit-learn estimator of the user's, as a model of a study.

Parsing its settings imports nothing, so stored results open without the estimator's package.
"""

import re
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, Self

from pydantic import model_serializer
from sklearn.base import BaseEstimator, clone

from riskflock.cohort.cohort import Cohort
from riskflock.config import make_validation_error
from riskflock.errors import RiskflockError, get_first_line, suggest_name
from riskflock.inference.text import format_cell, normalize_text
from riskflock.models.base import ModelSpec, Range
from riskflock.models.estimator_classes import import_estimator_class
from riskflock.models.search_space import MODEL_REGISTRY, SearchSpace, validate_record
from riskflock.preprocessing.settings import StepSettings
from riskflock.utils.formatting import format_list, quote_value

# The key of the class's import path in a model's section of params.yaml.
ESTIMATOR_KEY = "estimator"
# The key of the description of an estimator that settings cannot express, such as a Pipeline.
PYTHON_OBJECT_KEY = "python_object"

# A model's name is a directory's name, a DVC stage's name and an argument of a shell command.
_MODEL_NAME = re.compile(r"[^\W_][\w-]{0,63}")


class UserEstimatorSpec(ModelSpec):
    """The class at `class_path` with `arguments`; or, if it is given, a clone of `prototype`.

    `class_labels` holds the outcome's classes, in order of the codes that the estimator receives.
    """

    class_path: str
    arguments: dict[str, Any]
    object_description: str | None = None
    prototype: Any = None
    class_labels: tuple[str, ...] = ()

    description = "a scikit-learn estimator"
    default_search_space = {}
    is_storable = False  # it has no exporter, and may hold training rows
    requires_standardization = True

    @model_serializer
    def _serialize_arguments(self) -> dict[str, Any]:
        return _build_header(self.class_path, self.object_description) | self.arguments

    def build_classifier(self, seed: int) -> BaseEstimator:
        """Return the unfitted estimator, with `seed` for each `random_state` that is None."""
        estimator = self.instantiate_estimator()
        seeds = {
            name: seed
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        return estimator.set_params(**seeds)

    def build_regressor(self, seed: int) -> BaseEstimator:
        """Return the same estimator as `build_classifier`."""
        return self.build_classifier(seed)

    def instantiate_estimator(self) -> BaseEstimator:
        """Return the unfitted estimator. Raise `RiskflockError` for an unknown argument."""
        estimator = self._construct_estimator() if self.prototype is None else clone(self.prototype)
        parameters = estimator.get_params()
        accepts_any_keyword = any(
            parameter.kind is Parameter.VAR_KEYWORD
            for parameter in signature(type(estimator)).parameters.values()
        )
        for name, value in self.arguments.items():
            if name not in parameters and not accepts_any_keyword:
                raise RiskflockError(
                    f'{type(estimator).__name__} has no argument "{name}". '
                    f"{suggest_name(name, parameters)}"
                )
            estimator.set_params(**{name: _restore_types(value, parameters.get(name))})
        for name, value in estimator.get_params().items():
            is_class_weight = name.rpartition("__")[2] == "class_weight"
            if is_class_weight and isinstance(value, dict) and self.class_labels:
                estimator.set_params(**{name: _encode_class_weights(value, self.class_labels)})
        return estimator

    def _construct_estimator(self) -> BaseEstimator:
        estimator_class = import_estimator_class(self.class_path)
        required_arguments = {
            name: self.arguments[name]
            for name, parameter in signature(estimator_class).parameters.items()
            if parameter.default is Parameter.empty and name in self.arguments
        }
        try:
            return estimator_class(**required_arguments)
        except TypeError as error:
            raise RiskflockError(
                f"{get_first_line(error)}. Set it, or pass an instance to run_study."
            ) from None


@dataclass(frozen=True, kw_only=True)
class UserSearchSpace(SearchSpace):
    """The fixed and searched arguments of a user's estimator.

    Attributes
    ----------
    class_path : the import path of its class.
    object_description : the value of `PYTHON_OBJECT_KEY`, if the class path is not sufficient.
    prototype : the instance that was passed to `run_study`, in that case.
    class_labels : the classes of the cohort's outcome, if it is one categorical column.
    """

    class_path: str
    object_description: str | None = None
    prototype: BaseEstimator | None = None
    class_labels: tuple[str, ...] = ()

    @property
    def spec_class(self) -> type[ModelSpec]:
        """The spec class of all users' estimators."""
        return UserEstimatorSpec

    @property
    def description(self) -> str:
        """The estimator as a noun phrase, for the report's methods section."""
        return f"the estimator {self.object_description or self.class_path}"

    def build_model_spec(self, values: dict[str, Any]) -> UserEstimatorSpec:
        """Return the spec that has `values` for the searched arguments."""
        if self.object_description and self.prototype is None:
            raise RiskflockError(
                f"{self.object_description} was passed to run_study as a Python object, so "
                "settings cannot rebuild it. Call run_study with it again."
            )
        return UserEstimatorSpec(
            class_path=self.class_path,
            arguments=self.fixed | values,
            object_description=self.object_description,
            prototype=self.prototype,
            class_labels=self.class_labels,
        )

    def adapt_to_cohort(self, cohort: Cohort) -> Self:
        """Return the space with the `class_labels` of `cohort`."""
        outcome = cohort.schema.outcome
        if not outcome.is_classification or outcome.is_multilabel:
            return self
        return replace(self, class_labels=tuple(map(format_cell, outcome.classes[0])))

    def get_default_value(self, name: str) -> Any:
        """Return the estimator's value of the argument `name`, or else the range's midpoint."""
        options = self.searched[name]
        default = self._get_estimator_value(name)
        if isinstance(options, list):
            return list(default) if isinstance(default, tuple) else default
        value = default if isinstance(default, int | float) else options.midpoint
        return round(value) if self.is_integer(name) else float(value)

    def is_integer(self, name: str) -> bool:
        """Return whether the argument `name` is searched over integers.

        It is if both bounds are written as integers, unless its default is a float.
        """
        options = self.searched[name]
        if isinstance(options, list):
            return False
        has_integer_bounds = isinstance(options.low, int) and isinstance(options.high, int)
        return has_integer_bounds and not isinstance(self._get_estimator_value(name), float)

    def _get_estimator_value(self, name: str) -> Any:
        if self.prototype is not None:
            return self.prototype.get_params().get(name)
        parameter = signature(import_estimator_class(self.class_path)).parameters.get(name)
        return getattr(parameter, "default", None)

    def to_dict(self) -> dict[str, Any]:
        """Return the model's section of params.yaml."""
        section = _build_header(self.class_path, self.object_description) | super().to_dict()
        # A list of one choice fixes an argument whose value is itself a list.
        lists = {name: [value] for name, value in self.fixed.items() if isinstance(value, list)}
        return section | lists


def parse_user_search_space(
    model: str,
    section: dict[str, Any],
    steps: StepSettings | None = None,
    prototype: BaseEstimator | None = None,
) -> UserSearchSpace:
    """Return the space that the params.yaml `section` of `model` defines, without importing it."""
    if not _MODEL_NAME.fullmatch(model):
        raise make_validation_error(
            [model], "a model's name must be at most 64 letters, digits, hyphens and underscores."
        )
    if model.casefold() in MODEL_REGISTRY:
        raise make_validation_error(
            [model], "this is a built-in model's name. Give the estimator another name."
        )
    arguments = dict(section)
    class_path = arguments.pop(ESTIMATOR_KEY)
    if not isinstance(class_path, str) or "." not in class_path:
        raise make_validation_error(
            [model, ESTIMATOR_KEY],
            f"should be an import path such as sklearn.svm.SVC, but is {class_path!r}.",
        )
    object_description = arguments.pop(PYTHON_OBJECT_KEY, None)
    fixed: dict[str, Any] = {}
    searched: dict[str, Range | list[Any]] = {}
    for name, value in arguments.items():
        if is_range(value):
            searched[name] = validate_record(Range, value, [model, name])
        elif not isinstance(value, list):
            fixed[name] = value
        elif len(value) > 1:
            searched[name] = value
        elif value:
            fixed[name] = value[0]
        else:
            raise make_validation_error([model, name], "the list of choices is empty.")
    return UserSearchSpace(
        model,
        fixed,
        searched,
        steps or StepSettings(),
        class_path=class_path,
        object_description=object_description,
        prototype=prototype,
    )


def is_range(value: Any) -> bool:
    """Return whether an argument's `value` is a range to search, rather than another mapping."""
    return isinstance(value, dict) and ("low" in value or "high" in value)


def _build_header(class_path: str, object_description: str | None) -> dict[str, Any]:
    """Return the entries of a model's section that identify the estimator."""
    if object_description is None:
        return {ESTIMATOR_KEY: class_path}
    return {ESTIMATOR_KEY: class_path, PYTHON_OBJECT_KEY: object_description}


def _encode_class_weights(weights: dict[Any, float], labels: tuple[str, ...]) -> dict[int, float]:
    """Return `weights`, which are keyed by the outcome's `labels`, keyed by the labels' codes.

    For two classes that are not numbers, 0 and 1 may stand for the non-event and the event.
    """
    codes = {normalize_text(label): code for code, label in enumerate(labels)}
    if len(labels) == 2 and not any(label.lstrip("-").isdecimal() for label in labels):
        codes |= {"0": 0, "1": 1}
    encoded_weights = {}
    for key, weight in weights.items():
        label = normalize_text(format_cell(key))
        if label not in codes:
            raise RiskflockError(
                f"class_weight has the key {quote_value(key)}, but the outcome's classes are "
                f"{format_list(labels, len(labels))}."
            )
        encoded_weights[codes[label]] = weight
    return encoded_weights


def _restore_types(value: Any, default: Any) -> Any:
    """Return `value` with the tuples and integer keys that JSON cannot represent."""
    if isinstance(value, list) and isinstance(default, tuple):
        return tuple(value)
    if isinstance(value, dict):
        return {int(key) if str(key).isdecimal() else key: item for key, item in value.items()}
    return value
