"""The mutable state of one search: positions, best positions, bounds and random generator."""

from collections.abc import Callable
from functools import cache
from math import ceil, isfinite, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from riskflock.utils.compilation import compile_function

type LossFunction = Callable[[np.ndarray], ArrayLike]

# NumPy's own samplers take as long as evaluating the networks. In a float32 search, a draw of at
# least this size therefore uses 16 random bits per value, as an index into a table of quantiles.
MIN_BULK_DRAW_SIZE = 256
QUANTILE_COUNT = 2**16
UINT16_PER_UINT64 = 4


class Flock:
    """The state that an update rule reads, and modifies through `move`.

    Attributes
    ----------
    positions, personal_best : each member's current and best position, (population, n_dimensions).
    losses, personal_losses : the losses of those positions, (population,).
    best, best_loss : the global best position, (n_dimensions,), and its loss.
    lower, upper : the bounds, (n_dimensions,).
    iteration, iterations : the current iteration, counted from 1, and the iteration limit.
    state : storage for any other values that an update rule keeps between iterations.
    """

    def __init__(
        self,
        loss_function: LossFunction,
        lower: np.ndarray,
        upper: np.ndarray,
        population: int,
        iterations: int,
        rng: np.random.Generator,
    ) -> None:
        self._loss_function = loss_function
        self.lower = lower
        self.upper = upper
        self.rng = rng
        self.iteration = 0
        self.iterations = iterations
        self.evaluation_count = 0
        self.state: dict[str, Any] = {}

        self.positions = np.empty((population, len(lower)), lower.dtype)
        self.losses = np.empty(population)
        self.move(lower + (upper - lower) * self.uniform(*self.positions.shape))
        self.personal_best = self.positions.copy()
        self.personal_losses = self.losses.copy()
        self.best = self.positions[0].copy()
        self.best_loss = np.inf
        self.update_best_positions()

    @property
    def progress(self) -> float:
        """The fraction of the iteration limit that has been reached, k/T."""
        return self.iteration / self.iterations

    def move(self, positions: np.ndarray, members: np.ndarray | slice = slice(None)) -> None:
        """Clip `positions` to the bounds, assign them to `members` and evaluate them in one call.

        `members` indexes the population, and `positions` has shape (n_members, n_dimensions).
        """
        positions = np.ascontiguousarray(positions, self.lower.dtype)
        if positions.shape[1:] != self.lower.shape:
            raise ValueError(
                f"`positions` must have shape (n_members, {len(self.lower)}), "
                f"but has {positions.shape}."
            )
        positions = _clip_positions(positions, self.lower, self.upper)
        self.positions[members] = positions
        losses = np.asarray(self._loss_function(positions), dtype=float)
        if losses.shape != (len(positions),):
            raise ValueError(
                "`losses` must return one loss for each row, but returned shape "
                f"{losses.shape} for an input of shape {positions.shape}."
            )
        if not isfinite(np.vdot(losses, losses)):
            losses = np.where(np.isfinite(losses), losses, np.inf)
        self.losses[members] = losses
        self.evaluation_count += len(positions)

    def update_best_positions(self) -> None:
        """Replace each personal best and the global best if a current loss is strictly lower."""
        best_index = _update_personal_best(
            self.positions, self.losses, self.personal_best, self.personal_losses
        )
        if self.personal_losses[best_index] < self.best_loss:
            self.best = self.personal_best[best_index].copy()
            self.best_loss = float(self.personal_losses[best_index])

    def uniform(self, *shape: int) -> np.ndarray:
        """Draw an array of `shape` uniformly from [0, 1), with the dtype of `positions`."""
        size = prod(shape)
        if size < MIN_BULK_DRAW_SIZE or self.lower.dtype != np.float32:
            return self.rng.random(shape, self.lower.dtype)
        draws = self._draw_quantile_indices(size).astype(np.float32)
        draws *= 1 / QUANTILE_COUNT
        return draws.reshape(shape)

    def normal(self, *shape: int) -> np.ndarray:
        """Draw an array of `shape` from the standard normal, with the dtype of `positions`."""
        size = prod(shape)
        if size < MIN_BULK_DRAW_SIZE or self.lower.dtype != np.float32:
            return self.rng.standard_normal(shape, self.lower.dtype)
        indices = self._draw_quantile_indices(size)
        return _take_values(_compute_normal_quantiles(), indices).reshape(shape)

    def _draw_quantile_indices(self, size: int) -> np.ndarray:
        words = self.rng.bit_generator.random_raw(ceil(size / UINT16_PER_UINT64))
        return words.view(np.uint16)[:size]


@cache
def _compute_normal_quantiles() -> np.ndarray:
    """Return the median of each of `QUANTILE_COUNT` equally probable intervals."""
    return ndtri((np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT).astype(np.float32)


@compile_function
def _take_values(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]`. NumPy would first copy the indices to 64-bit integers."""
    result = np.empty(len(indices), values.dtype)
    for position in range(len(indices)):
        result[position] = values[indices[position]]
    return result


@compile_function
def _clip_positions(positions: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    clipped = np.empty(positions.shape, positions.dtype)
    for member in range(len(positions)):
        for index in range(len(lower)):
            value = positions[member, index]
            value = lower[index] if value < lower[index] else value
            clipped[member, index] = upper[index] if value > upper[index] else value
    return clipped


@compile_function
def _update_personal_best(
    positions: np.ndarray,
    losses: np.ndarray,
    personal_best: np.ndarray,
    personal_losses: np.ndarray,
) -> int:
    """Update `personal_best` and `personal_losses` in place, and return the best one's index."""
    best_index = 0
    for member in range(len(losses)):
        if losses[member] < personal_losses[member]:
            personal_losses[member] = losses[member]
            for index in range(positions.shape[1]):
                personal_best[member, index] = positions[member, index]
        if personal_losses[member] < personal_losses[best_index]:
            best_index = member
    return best_index
