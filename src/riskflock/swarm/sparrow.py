"""The sparrow search algorithm (Xue and Shen 2020), in the update order of the authors' code.

That code updates each member from its personal best and clips to the bounds, whereas the published
equations use current positions and no bounds. It hard-codes 20 scouts; here they are a fraction of
the population.
"""

from dataclasses import dataclass
from typing import override

import numpy as np

from riskflock.swarm.base import Swarm
from riskflock.swarm.flock import Flock
from riskflock.utils.compilation import compile_function

# Upper limits that keep `exp` from overflowing.
MAX_EXPONENT_FLOAT32 = 80
MAX_EXPONENT_FLOAT64 = 700
EPSILON = 1e-50  # Prevents division by zero in the scouts' update.


@dataclass(repr=False, eq=False, kw_only=True)
class SSA(Swarm):
    """Updates the producers, then the scroungers, then a random sample of scouts.

    Parameters
    ----------
    producer_share : the fraction of members, best first, that are producers (PD).
    scout_share : the fraction of members that are also updated as scouts (SD).
    safety_threshold : the probability that the producers contract toward the origin instead of
        taking a Gaussian step (ST).
    """

    producer_share: float = 0.2
    scout_share: float = 0.1
    safety_threshold: float = 0.8

    @override
    def validate_parameters(self) -> None:
        super().validate_parameters()
        self._validate_fractions("producer_share", "scout_share", "safety_threshold")

    @property
    def n_producers(self) -> int:
        """The number of producers, rounded half up and limited to [1, population - 1]."""
        rounded_count = int(self.producer_share * self.population + 0.5)
        return min(max(1, rounded_count), self.population - 1)

    @property
    def n_scouts(self) -> int:
        """The number of scouts, rounded half up and at least 1."""
        return max(1, int(self.scout_share * self.population + 0.5))

    @property
    @override
    def evaluations_per_iteration(self) -> int:
        return self.population + self.n_scouts

    @override
    def step(self, flock: Flock) -> None:
        ranking = flock.personal_losses.argsort(kind="stable")
        worst_position = flock.positions[ranking[-1]].copy()
        worst_loss = flock.personal_losses[ranking[-1]]

        producers = ranking[: self.n_producers]
        flock.move(self._propose_producers(flock, producers), producers)
        scroungers = ranking[self.n_producers :]
        flock.move(self._propose_scroungers(flock, scroungers, worst_position), scroungers)
        scouts = flock.uniform(self.population).argsort()[: self.n_scouts]
        flock.move(self._propose_scouts(flock, scouts, worst_position, worst_loss), scouts)

    def _propose_producers(self, flock: Flock, indices: np.ndarray) -> np.ndarray:
        """Return new positions for the producers at `indices`, which are ordered best first."""
        positions = flock.personal_best.take(indices, axis=0)
        alarm_value = flock.uniform(1)[0]  # R2
        if alarm_value >= self.safety_threshold:
            return positions + flock.normal(len(indices), 1)
        _contract_positions(positions, flock.uniform(len(indices)), flock.iterations)
        return positions

    def _propose_scroungers(
        self, flock: Flock, indices: np.ndarray, worst_position: np.ndarray
    ) -> np.ndarray:
        """Return new positions for the scroungers at `indices`, which are ordered best first."""
        positions = flock.personal_best.take(indices, axis=0)
        n_better_half = max(0, self.population // 2 - self.n_producers)
        better_half = positions[:n_better_half]
        worse_half = positions[n_better_half:]

        best_position = flock.positions[flock.losses.argmin()]
        _approach_best_position(better_half, best_position, flock.uniform(*better_half.shape))

        # Q exp((x_worst - x) / rank^2), in place. NumPy's exp is vectorized, and Numba's is not.
        first_rank = self.population - len(worse_half) + 1
        is_float64 = positions.itemsize == 8
        max_exponent = MAX_EXPONENT_FLOAT64 if is_float64 else MAX_EXPONENT_FLOAT32
        _convert_to_exponents(worse_half, worst_position, first_rank, max_exponent)
        np.exp(worse_half, out=worse_half)
        worse_half *= flock.normal(len(worse_half), 1)
        return positions

    def _propose_scouts(
        self, flock: Flock, indices: np.ndarray, worst_position: np.ndarray, worst_loss: float
    ) -> np.ndarray:
        """Return new positions for the scouts at `indices`."""
        personal_best = flock.personal_best.take(indices, axis=0)
        beta = flock.normal(*personal_best.shape)
        positions = _sample_around_best(flock.best, personal_best, beta)
        for scout, loss in enumerate(flock.personal_losses[indices].tolist()):
            if loss > flock.best_loss:
                continue
            with np.errstate(all="ignore"):
                direction = 2 * flock.uniform(1)[0] - 1  # K
                step_size = direction / (loss - worst_loss + EPSILON)
                distances = np.abs(personal_best[scout] - worst_position)
                positions[scout] = personal_best[scout] + step_size * distances
            if not np.isfinite(positions[scout]).all():
                positions[scout] = flock.positions[indices[scout]]
        return positions


@compile_function
def _contract_positions(positions: np.ndarray, draws: np.ndarray, iterations: int) -> None:
    """Multiply each of `positions` by exp(-rank / (alpha T)), where alpha is 1 - its draw."""
    for member in range(len(positions)):
        factor = positions.dtype.type(np.exp(-(member + 1) / ((1 - draws[member]) * iterations)))
        for index in range(positions.shape[1]):
            positions[member, index] *= factor


@compile_function
def _approach_best_position(
    positions: np.ndarray, best_position: np.ndarray, draws: np.ndarray
) -> None:
    """Replace each of `positions` by x_best + |x - x_best| A+ L, with the signs A from `draws`.

    A+ = A'(AA')^-1 = A'/D for a row A of D signs, so the published step is one mean per member.
    """
    for member in range(len(positions)):
        total = 0.0
        for index in range(len(best_position)):
            distance = abs(positions[member, index] - best_position[index])
            total += np.copysign(distance, draws[member, index] - 0.5)
        step = positions.dtype.type(total / len(best_position))
        for index in range(len(best_position)):
            positions[member, index] = best_position[index] + step


@compile_function
def _convert_to_exponents(
    positions: np.ndarray, worst_position: np.ndarray, first_rank: int, max_exponent: int
) -> None:
    """Replace each of `positions` by (x_worst - x) / rank^2, limited to `max_exponent`."""
    limit = positions.dtype.type(max_exponent)
    for member in range(len(positions)):
        factor = positions.dtype.type(1 / (first_rank + member) ** 2)
        for index in range(len(worst_position)):
            exponent = (worst_position[index] - positions[member, index]) * factor
            positions[member, index] = limit if exponent > limit else exponent


@compile_function
def _sample_around_best(best: np.ndarray, positions: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Return x_best + beta |x - x_best| for each of `positions`."""
    samples = np.empty(positions.shape, positions.dtype)
    for member in range(len(positions)):
        for index in range(len(best)):
            distance = abs(positions[member, index] - best[index])
            samples[member, index] = best[index] + beta[member, index] * distance
    return samples
