"""The base class of the swarm optimizers, with the search loop that they share."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from riskflock.swarm.flock import Flock, LossFunction

DEFAULT_ITERATIONS = 100
# NumPy copies an operand that is broadcast over the members unless its rows are at least as long
# as the ufunc buffer, so searches with this many dimensions or more reduce the buffer to this size.
UFUNC_BUFFER_SIZE = 512


@dataclass(frozen=True)
class SearchResult:
    """The result of `Swarm.minimize`, with SciPy's field names.

    Attributes
    ----------
    x, fun : the best position, shape (n_dimensions,), and its loss.
    nfev, nit : the numbers of loss evaluations and of iterations.
    curve : shape (nit + 1,); entry k is the best loss after k iterations.
    stop_reason : "iterations", "max_evaluations" or "no_improvement".
    """

    x: np.ndarray
    fun: float
    nfev: int
    nit: int
    curve: np.ndarray
    stop_reason: str


@dataclass(repr=False, eq=False)
class Swarm(BaseEstimator, ABC):
    """An optimizer's parameters and update rule. `minimize` does not mutate the instance.

    Parameters
    ----------
    population : the number of members.
    iterations : by default, the most that fit within `max_evaluations`, or 100 if that is None.
    max_evaluations : the budget of loss evaluations. Schedules span the iterations that fit within
        it, so swarms with different costs per iteration are comparable.
    patience, tol : stop when the best loss improves by less than `tol` over `patience` iterations.
        Disabled if `patience` is None.
    """

    population: int = 30
    iterations: int | None = None
    _: KW_ONLY
    max_evaluations: int | None = None
    patience: int | None = None
    tol: float = 1e-6

    min_population: ClassVar[int] = 2

    @abstractmethod
    def step(self, flock: Flock) -> None:
        """Run one iteration by calling `flock.move`.

        An implementation must draw random numbers only from `flock`, and evaluate at most
        `evaluations_per_iteration` positions. The caller updates the best positions afterwards.
        """

    @property
    def evaluations_per_iteration(self) -> int:
        """The maximum number of positions that one `step` evaluates."""
        return self.population

    def validate_parameters(self) -> None:
        """Raise `ValueError` or `TypeError` for an invalid parameter."""
        check_scalar(self.population, "population", Integral, min_val=self.min_population)
        minimums = {"iterations": 0, "max_evaluations": self.population, "patience": 1}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None:
                check_scalar(value, name, Integral, min_val=minimum)

    def _validate_fractions(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not 0 <= value <= 1:
                raise ValueError(f"{name} == {value}, must be between 0 and 1.")

    def minimize(
        self,
        losses: LossFunction,
        lower: ArrayLike,
        upper: ArrayLike,
        random_state: int | np.random.Generator | None = None,
    ) -> SearchResult:
        """Minimize the function `losses` within the bounds `lower` and `upper`.

        `losses` maps shape (n_candidates, n_dimensions) to (n_candidates,); a non-finite loss
        counts as infinity. The bounds must broadcast to shape (n_dimensions,). The search runs in
        float32 if both bounds are float32, and otherwise in float64.
        """
        self.validate_parameters()
        iterations, stop_reason = self._resolve_iteration_limit()
        rng = np.random.default_rng(random_state)
        lower, upper = _validate_bounds(lower, upper)
        flock = Flock(losses, lower, upper, self.population, iterations, rng)
        curve = [flock.best_loss]
        with np.errstate():  # Restores the buffer size on exit.
            if len(lower) >= UFUNC_BUFFER_SIZE:
                np.setbufsize(UFUNC_BUFFER_SIZE)
            while flock.iteration < iterations:
                flock.iteration += 1
                self.step(flock)
                flock.update_best_positions()
                curve.append(flock.best_loss)
                if self._has_stalled(curve):
                    stop_reason = "no_improvement"
                    break
        return SearchResult(
            x=flock.best,
            fun=flock.best_loss,
            nfev=flock.evaluation_count,
            nit=flock.iteration,
            curve=np.array(curve),
            stop_reason=stop_reason,
        )

    def _resolve_iteration_limit(self) -> tuple[int, str]:
        """Return the maximum number of iterations, and the stop reason for reaching it."""
        if self.max_evaluations is not None:
            remaining_evaluations = self.max_evaluations - self.population
            iteration_budget = remaining_evaluations // self.evaluations_per_iteration
            if self.iterations is None or iteration_budget < self.iterations:
                return iteration_budget, "max_evaluations"
        if self.iterations is None:
            return DEFAULT_ITERATIONS, "iterations"
        return self.iterations, "iterations"

    def _has_stalled(self, curve: list[float]) -> bool:
        if self.patience is None or len(curve) <= self.patience:
            return False
        return curve[-1 - self.patience] - curve[-1] < self.tol


def _validate_bounds(lower: ArrayLike, upper: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `lower` and `upper` with shape (n_dimensions,) and the dtype of the search."""
    low, high = np.broadcast_arrays(lower, upper)
    if low.ndim != 1 or not low.size:
        raise ValueError(
            "`lower` and `upper` must broadcast to shape (n_dimensions,) with n_dimensions >= 1, "
            f"but have shapes {np.shape(lower)} and {np.shape(upper)}."
        )
    is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(
            "Bounds must be finite with lower <= upper, "
            f"but dimension {index} has lower={low[index]} and upper={high[index]}."
        )
    dtype = np.float32 if low.dtype == high.dtype == np.float32 else np.float64
    return low.astype(dtype), high.astype(dtype)
