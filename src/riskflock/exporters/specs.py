"""Construction of operation specs, and the registry of exporters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from riskflock.inference.operations import OperationSpec

type Exporter = Callable[[Any], list[OperationSpec]]


class ExporterRegistry:
    """Exporters, by the class name of the object that each converts."""

    def __init__(self) -> None:
        self.exporters: dict[str, Exporter] = {}

    def register(self, *class_names: str) -> Callable[[Exporter], Exporter]:
        """Return a decorator that registers an exporter for `class_names`."""

        def add_exporter(exporter: Exporter) -> Exporter:
            self.exporters.update(dict.fromkeys(class_names, exporter))
            return exporter

        return add_exporter

    def export(self, fitted: Any) -> list[OperationSpec]:
        """Return the operations that reproduce `fitted`."""
        return self.exporters[type(fitted).__name__](fitted)

    def can_export(self, fitted: Any) -> bool:
        """Return whether the class of `fitted` has an exporter."""
        return type(fitted).__name__ in self.exporters


def build_spec(type_name: str, **arguments: Any) -> OperationSpec:
    """Return the spec of an operation, with its NumPy `arguments` as JSON values."""
    return {"type": type_name} | convert_to_json(arguments)


def convert_to_json(value: Any) -> Any:
    """Replace the NumPy values in `value` by lists and numbers, and NaN by None."""
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array: np.ndarray = np.asarray(value)
    if array.dtype.kind == "f" and np.isnan(array).any():
        return np.where(np.isnan(array), np.array(None), array).tolist()
    return array.tolist()
