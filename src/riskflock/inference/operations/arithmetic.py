"""Operations that select, scale and combine columns, and the link functions."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from riskflock.inference.operations.base import Operation


def compute_logistic(scores: np.ndarray) -> np.ndarray:
    """Return `1 / (1 + exp(-scores))`, without overflow."""
    return np.exp(-np.logaddexp(0, -scores))


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Divide each row of `matrix` by its sum."""
    return matrix / matrix.sum(axis=1, keepdims=True)


def compute_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the softmax of each row of `scores`."""
    return normalize_rows(np.exp(scores - scores.max(axis=1, keepdims=True)))


LINK_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "logistic": compute_logistic,
    "softmax": compute_softmax,
    "normalize": normalize_rows,
}


class Link(Operation, type_name="link"):
    """Applies the entry `function` of `LINK_FUNCTIONS`."""

    def __init__(self, function: str) -> None:
        self.function = LINK_FUNCTIONS[function]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the linked scores."""
        return self.function(matrix)


class Select(Operation, type_name="select"):
    """Keeps the columns at `indices`."""

    def __init__(self, indices: ArrayLike) -> None:
        self.indices = np.array(indices, np.intp)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the selected columns."""
        return matrix[:, self.indices]


class Standardize(Operation, type_name="standardize"):
    """Has a `center` and a `scale` for each column. A column whose `scale` is 0 becomes 0."""

    def __init__(self, center: ArrayLike, scale: ArrayLike) -> None:
        self.center = np.array(center, float)
        self.scale = np.array(scale, float)
        self.scale[self.scale == 0] = np.inf

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `(matrix - center) / scale`."""
        return (matrix - self.center) / self.scale


class Rescale(Operation, type_name="rescale"):
    """Has a `factor` and an `offset` for each column, or one for all."""

    def __init__(self, factor: ArrayLike, offset: ArrayLike) -> None:
        self.factor = np.array(factor, float)
        self.offset = np.array(offset, float)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix * factor + offset`."""
        return matrix * self.factor + self.offset


class Affine(Operation, type_name="affine"):
    """Has `weights` of shape (n_outputs, n_inputs) and `biases` of shape (n_outputs,)."""

    def __init__(self, weights: ArrayLike, biases: ArrayLike) -> None:
        self.weights = np.array(weights, float)
        self.biases = np.array(biases, float)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `matrix @ weights.T + biases`."""
        return matrix @ self.weights.T + self.biases


class Clip(Operation, type_name="clip"):
    """Limits every value to the range from `low` to `high`."""

    def __init__(self, low: float, high: float) -> None:
        self.low = float(low)
        self.high = float(high)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the clipped values."""
        return matrix.clip(self.low, self.high)


class SoftClip(Operation, type_name="soft_clip"):
    """Keeps values up to `knee` in magnitude, and compresses larger ones to under twice that."""

    def __init__(self, knee: float) -> None:
        self.knee = float(knee)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return `c + knee * tanh((matrix - c) / knee)`, where c is `matrix` clipped at `knee`."""
        clipped = matrix.clip(-self.knee, self.knee)
        outlier_mask = clipped != matrix
        excess = matrix[outlier_mask] - clipped[outlier_mask]
        clipped[outlier_mask] += self.knee * np.tanh(excess / self.knee)
        return clipped
