"""The conversion of estimators that are passed to `run_study` into settings."""

import sys
from collections.abc import Mapping
from inspect import isclass, signature
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from riskflock.errors import RiskflockError, get_first_line
from riskflock.models.estimator_classes import get_class_path, import_estimator_class
from riskflock.models.user_estimators import ESTIMATOR_KEY, PYTHON_OBJECT_KEY, is_range


class ModelSettings(NamedTuple):
    """A model's `section` of params.yaml, and its `prototype` if the section cannot rebuild it."""

    section: Any
    prototype: BaseEstimator | None = None


def convert_model_argument(model: str, value: Any) -> ModelSettings:
    """Return the settings of `model`, whose entry in the `models` of `run_study` is `value`.

    `value` is None, a section of params.yaml, or an estimator. In a section, `estimator` may be an
    import path, a class or an instance. A fitted instance is cloned, so its state is never used.
    """
    if value is None:
        return ModelSettings(None)
    section = dict(value) if isinstance(value, Mapping) else {ESTIMATOR_KEY: value}
    estimator = section.pop(ESTIMATOR_KEY, None)
    arguments = {name: _convert_argument(argument) for name, argument in section.items()}
    if estimator is None:
        return ModelSettings(arguments)
    objects = {name: section[name] for name in arguments if not _is_json(arguments[name])}
    if isinstance(estimator, str) and not objects:
        return ModelSettings({ESTIMATOR_KEY: estimator, **arguments})

    try:
        prototype = _build_prototype(estimator, objects)
        changed_parameters = find_changed_parameters(prototype)
    except Exception as error:  # the user's constructor can raise any type
        raise RiskflockError(f"models.{model}: {get_first_line(error)}") from error
    arguments = {name: value for name, value in arguments.items() if name not in objects}
    header = {ESTIMATOR_KEY: get_class_path(type(prototype))}
    if _is_importable(type(prototype)) and all(map(_is_scalar, changed_parameters.values())):
        return ModelSettings(header | changed_parameters | arguments)
    header[PYTHON_OBJECT_KEY] = _describe_value(prototype)
    return ModelSettings(header | arguments, prototype)


def _build_prototype(estimator: Any, objects: dict[str, Any]) -> BaseEstimator:
    """Return an unfitted copy of `estimator` that has the arguments `objects`."""
    for name, value in objects.items():
        if isinstance(value, list) and name not in ("steps", "estimators"):
            raise TypeError(f"the choices of {name} must be numbers, strings or lists of them.")
    if isinstance(estimator, str):
        estimator = import_estimator_class(estimator)
    if isclass(estimator) and issubclass(estimator, BaseEstimator):
        return clone(estimator(**objects))
    if not isinstance(estimator, BaseEstimator):
        raise TypeError(f"expected a scikit-learn estimator, but got {type(estimator).__name__}.")
    return clone(clone(estimator).set_params(**objects))


def _convert_argument(value: Any) -> Any:
    """Return `value` as params.yaml has it. A tuple is one value, whereas a list holds choices."""
    return [_convert_to_json(value)] if isinstance(value, tuple) else _convert_to_json(value)


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    return value


def _is_scalar(value: Any) -> bool:
    if isinstance(value, float):
        return isfinite(value)
    return isinstance(value, str | int | None)


def _is_json(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_json, value))
    if isinstance(value, dict):
        return is_range(value) or all(map(_is_json, value.values()))
    return _is_scalar(value)


def _is_importable(estimator_class: type) -> bool:
    """Return whether another process can import `estimator_class` by its path."""
    module = sys.modules.get(estimator_class.__module__)
    is_module_attribute = getattr(module, estimator_class.__qualname__, None) is estimator_class
    return is_module_attribute and estimator_class.__module__ != "__main__"


def find_changed_parameters(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the parameters of `estimator` that differ from its constructor's defaults."""
    parameters = signature(type(estimator)).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in parameters or repr(value) != repr(parameters[name].default)
    }


def _describe_value(value: Any) -> str:
    """Return a `repr` of `value` that names only the type of an array, which could hold rows."""
    if isinstance(value, BaseEstimator):
        parameters = find_changed_parameters(value).items()
        arguments = ", ".join(f"{name}={_describe_value(item)}" for name, item in parameters)
        return f"{type(value).__name__}({arguments})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe_value, value))})"
    if isinstance(value, list) and all(isinstance(item, tuple) for item in value):
        return f"[{', '.join(map(_describe_value, value))}]"
    if isinstance(value, str | int | float | None):
        return repr(value)
    return getattr(value, "__name__", f"<{type(value).__name__}>")
