"""Lion swarm optimization (Liu et al. 2018), and ILSO, which changes the cubs' schedule.

Noise is drawn for each coordinate: the papers' scalar would confine the search to the span of the
initial population. The lionesses' factor is exp(-30 u^10) at progress u, as in public
implementations; the published exp(-30 u)^10 is already 1e-13 at u = 0.1.
"""

from dataclasses import dataclass
from math import e, exp, sqrt
from typing import override

import numpy as np

from riskflock.swarm.base import Swarm
from riskflock.swarm.flock import Flock
from riskflock.utils.compilation import compile_function

# Iterations between role assignments. At 1, the king's personal best would always be the global
# best, so its noise scale would be 0.
RANKING_INTERVAL = 10
STEP_FRACTION = 0.1  # The step size, as a fraction of the mean range of the bounds.


@dataclass(repr=False, eq=False, kw_only=True)
class LSO(Swarm):
    """Samples each member around a center that depends on its role, with multiplicative noise.

    The king's center is the global best. Every other center is the midpoint of the member's
    personal best and a partner: for a lioness, another lioness; for a cub, the global best, a
    lioness, or the reflection of the global best through the center of the bounds.

    Parameters
    ----------
    adult_share : the fraction of members that are the king or a lioness (beta).
    """

    adult_share: float = 0.2

    min_population = 4

    @override
    def validate_parameters(self) -> None:
        super().validate_parameters()
        self._validate_fractions("adult_share")

    @property
    def n_adults(self) -> int:
        """The number of lionesses plus the king, rounded down with a floating-point tolerance."""
        return max(2, int(self.adult_share * self.population + 1e-9))

    @staticmethod
    def compute_lioness_factor(progress: float) -> float:
        """Return alpha_f at `progress` in [0, 1], as a multiple of the step size."""
        return exp(-30 * progress**10)

    @staticmethod
    def compute_cub_factor(progress: float) -> float:
        """Return alpha_c at `progress` in [0, 1], as a multiple of the step size."""
        return 1 - progress

    @override
    def step(self, flock: Flock) -> None:
        state = flock.state
        if flock.iteration == 1:
            state["step_size"] = STEP_FRACTION * float(flock.upper.mean() - flock.lower.mean())
            state["bounds_sum"] = flock.lower + flock.upper
        iterations_since_ranking = (flock.iteration - 1) % RANKING_INTERVAL
        if iterations_since_ranking == 0:
            state["ranking"] = flock.personal_losses.argsort(kind="stable")
            state["partner_indices"] = self._draw_partner_indices(flock, state["ranking"])
        king_index = state["ranking"][0]
        lioness_indices = state["ranking"][1 : self.n_adults]

        reflected_best = state["bounds_sum"] - flock.best
        partners = np.concatenate((flock.personal_best, flock.best[None], reflected_best[None]))
        partner_indices = state["partner_indices"][iterations_since_ranking]

        step_size = state["step_size"]
        noise_scales = np.empty(self.population, flock.best.dtype)
        noise_scales[:] = step_size * self.compute_cub_factor(flock.progress)
        noise_scales[lioness_indices] = step_size * self.compute_lioness_factor(flock.progress)
        king_offset = flock.personal_best[king_index] - flock.best
        noise_scales[king_index] = sqrt(king_offset @ king_offset)

        noise = flock.normal(*flock.positions.shape)  # gamma
        flock.move(
            _sample_around_centers(partners, partner_indices, king_index, noise_scales, noise)
        )

    def _draw_partner_indices(self, flock: Flock, ranking: np.ndarray) -> np.ndarray:
        """Return each member's partners until the next ranking, (RANKING_INTERVAL, population).

        An entry is the index of a lioness, `population` for the global best, or `population + 1`
        for its reflection.
        """
        lioness_indices = ranking[1 : self.n_adults]
        n_lionesses = len(lioness_indices)
        lioness_draws, branch_draws = flock.uniform(2, RANKING_INTERVAL, self.population)
        partner_indices = lioness_indices[(lioness_draws * n_lionesses).astype(int)]
        partner_indices[branch_draws < 1 / 3] = self.population
        partner_indices[branch_draws >= 2 / 3] = self.population + 1

        # A cyclic offset of at least 1 pairs each lioness with a different one.
        offsets = 1 + (lioness_draws[:, lioness_indices] * (n_lionesses - 1)).astype(int)
        partner_ranks = (np.arange(n_lionesses) + offsets) % n_lionesses
        partner_indices[:, lioness_indices] = lioness_indices[partner_ranks]
        return partner_indices


class ILSO(LSO):
    """LSO with a cub factor that decays more slowly. As published, it starts at twice LSO's."""

    @staticmethod
    @override
    def compute_cub_factor(progress: float) -> float:
        return 1 + sqrt(1 - progress**2) - ((exp(progress) - 1) / (e - 1)) ** 2


@compile_function
def _sample_around_centers(
    partners: np.ndarray,
    partner_indices: np.ndarray,
    king_index: int,
    noise_scales: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Return each member's `center * (1 + noise_scale * noise)`.

    `partners` holds the personal bests, then the global best and its reflection.
    """
    population, n_dimensions = noise.shape
    positions = np.empty(noise.shape, noise.dtype)
    for member in range(population):
        first = partners[population if member == king_index else member]
        second = partners[population if member == king_index else partner_indices[member]]
        noise_scale = noise_scales[member]
        for index in range(n_dimensions):
            center = (first[index] + second[index]) * noise.dtype.type(0.5)
            positions[member, index] = center + center * noise_scale * noise[member, index]
    return positions
