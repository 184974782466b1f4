"""The interface and the registry of operations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

# A JSON object: "type" names the operation, and the other keys are its constructor's arguments.
type OperationSpec = dict[str, Any]

OPERATION_REGISTRY: dict[str, type[Operation]] = {}


class Operation(ABC):
    """A function between float64 matrices in which each row depends on that row alone.

    A subclass registers under its `type_name`. In its arguments, null stands for NaN.
    """

    def __init_subclass__(cls, type_name: str | None = None) -> None:
        if type_name:
            OPERATION_REGISTRY[type_name] = cls

    @abstractmethod
    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Map shape (n_rows, n_inputs) to (n_rows, n_outputs), leaving `matrix` unchanged."""


class Chain(Operation):
    """Applies the operations that `specs` describe, in order."""

    def __init__(self, specs: Sequence[OperationSpec]) -> None:
        self.operations = []
        for spec in specs:
            arguments = dict(spec)
            self.operations.append(OPERATION_REGISTRY[arguments.pop("type")](**arguments))

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the output of the last operation."""
        for operation in self.operations:
            matrix = operation.apply(matrix)
        return matrix


class Concatenate(Operation, type_name="concatenate"):
    """Applies each chain of `branches` to the input."""

    def __init__(self, branches: Sequence[Sequence[OperationSpec]]) -> None:
        self.branches = [Chain(branch) for branch in branches]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the branches' outputs side by side."""
        return np.hstack([branch.apply(matrix) for branch in self.branches])


class Sum(Operation, type_name="sum"):
    """Applies each chain of `branches` to the input."""

    def __init__(self, branches: Sequence[Sequence[OperationSpec]]) -> None:
        self.branches = [Chain(branch) for branch in branches]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the sum of the branches' outputs."""
        return np.sum([branch.apply(matrix) for branch in self.branches], axis=0)
