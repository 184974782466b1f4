"""The whale optimization algorithm (Mirjalili and Lewis 2016).

The spiral parameter is uniform on [-1, 1], as published; common implementations widen that range
as the search progresses.
"""

from math import tau
from typing import override

import numpy as np

from riskflock.swarm.base import Swarm
from riskflock.swarm.flock import Flock


class WOA(Swarm):
    """Applies the encircling update or the spiral update to each member, with equal probability.

    The target of both is the global best, except that encircling with |A| >= 1 targets a random
    member.
    """

    @override
    def step(self, flock: Flock) -> None:
        draws = flock.uniform(5, self.population)
        encircling_scales = 2 * (1 - flock.progress) * (2 * draws[0] - 1)  # A
        target_scales = 2 * draws[1]  # C
        is_encircling = draws[2] < 0.5
        spiral_parameters = 2 * draws[3] - 1  # l
        random_indices = (draws[4] * self.population).astype(int)

        is_exploring = is_encircling & (np.abs(encircling_scales) >= 1)
        targets = np.empty_like(flock.positions)
        targets[:] = flock.best
        targets[is_exploring] = flock.positions[random_indices[is_exploring]]

        # Both updates are target + scale * |C * target - x|, with C = 1 for the spiral.
        spiral_scales = np.exp(spiral_parameters) * np.cos(tau * spiral_parameters)
        positions = np.where(is_encircling, target_scales, 1)[:, None] * targets
        positions -= flock.positions
        np.abs(positions, out=positions)
        positions *= np.where(is_encircling, -encircling_scales, spiral_scales)[:, None]
        positions += targets
        flock.move(positions)
