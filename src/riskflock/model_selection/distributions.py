"""Conversion between the settings of a search space and Optuna's parameters."""

from copy import deepcopy
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic_core import to_json

from riskflock.models.search_space import SearchSpace

SCALAR_TYPES = (type(None), bool, int, float, str)


class ParameterCodec:
    """Maps the searched settings of a space to Optuna's parameters, and back.

    Optuna supports only scalar choices, and compares them with `==`, so it cannot distinguish
    1, 1.0 and True. For a list with such choices, it samples a string label for each.
    """

    def __init__(self, space: SearchSpace) -> None:
        self.distributions: dict[str, BaseDistribution] = {}
        self._choices: dict[str, list[Any]] = {}
        self._labels: dict[str, list[Any]] = {}
        for name, domain in space.searched.items():
            if isinstance(domain, list):
                self._choices[name] = domain
                self._labels[name] = _make_labels(domain)
                self.distributions[name] = CategoricalDistribution(self._labels[name])
            elif space.is_integer(name):
                low, high = map(int, (domain.low, domain.high))
                self.distributions[name] = IntDistribution(low, high, log=domain.log)
            else:
                self.distributions[name] = FloatDistribution(
                    domain.low, domain.high, log=domain.log
                )

    def encode_values(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return Optuna's parameters for the setting `values`, except those such as "auto"."""
        numbers = {name: value for name, value in values.items() if not isinstance(value, str)}
        return numbers | {
            name: self._labels[name][_find_choice(choices, values[name])]
            for name, choices in self._choices.items()
        }

    def convert_to_internal(self, parameters: dict[str, Any]) -> dict[str, float]:
        """Return Optuna's internal representation of `parameters`: a choice becomes its index."""
        return {
            name: self.distributions[name].to_internal_repr(value)
            for name, value in parameters.items()
        }

    def decode_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the setting values for Optuna's `parameters`. Mutable choices are copied."""
        return parameters | {
            name: deepcopy(choices[self._labels[name].index(parameters[name])])
            for name, choices in self._choices.items()
        }


def _make_labels(choices: list[Any]) -> list[Any]:
    """Return `choices` if Optuna can represent them, and otherwise a unique string for each."""
    if all(isinstance(choice, SCALAR_TYPES) for choice in choices):
        typed_choices = {(type(choice), choice) for choice in choices}
        if len(set(choices)) == len(typed_choices):
            return choices
    return [
        f"{index}: {to_json(choice, fallback=lambda value: type(value).__name__).decode()}"
        for index, choice in enumerate(choices)
    ]


def _find_choice(choices: list[Any], value: Any) -> int:
    """Return the index of the choice that equals `value`, preferring one of the same type."""
    for index, choice in enumerate(choices):
        if type(choice) is type(value) and choice == value:
            return index
    return choices.index(value)
