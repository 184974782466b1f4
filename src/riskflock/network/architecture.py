"""A network's architecture, and the layout of its flat weight vector."""

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod

import numpy as np


class Activation(IntEnum):
    """The activation functions of the hidden layers."""

    TANH = auto()
    LOGISTIC = auto()
    RELU = auto()
    IDENTITY = auto()


ACTIVATIONS = tuple(activation.name.lower() for activation in Activation)


@dataclass(frozen=True)
class Network:
    """The layer `sizes`, from inputs to outputs, and the `activation` of the hidden layers.

    Each layer is a row-major (fan_out, fan_in + 1) matrix whose last column holds the biases, so
    one matrix product applies both the weights and the biases.
    """

    sizes: tuple[int, ...]
    activation: str = "tanh"

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """The shape of each layer's matrix."""
        return [(fan_out, fan_in + 1) for fan_in, fan_out in pairwise(self.sizes)]

    @cached_property
    def layout(self) -> list[tuple[slice, tuple[int, int]]]:
        """Each layer's slice of the flat vector, and the shape of its matrix."""
        offsets = accumulate(map(prod, self.shapes), initial=0)
        slices = [slice(start, stop) for start, stop in pairwise(offsets)]
        return list(zip(slices, self.shapes, strict=True))

    @cached_property
    def n_weights(self) -> int:
        """The length of the flat vector, including the biases."""
        last_slice, _ = self.layout[-1]
        return last_slice.stop

    def get_matrices(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return one (n_networks, fan_out, fan_in + 1) view of the stack `weights` per layer."""
        return [weights[:, layer_slice].reshape(-1, *shape) for layer_slice, shape in self.layout]

    def compute_glorot_limits(self) -> np.ndarray:
        """Return the half-width of each weight's Glorot uniform range, shape (n_weights,)."""
        limits = [np.sqrt(6 / (fan_in + fan_out)) for fan_in, fan_out in pairwise(self.sizes)]
        return np.repeat(limits, [prod(shape) for shape in self.shapes])
