"""Particle swarm optimization (Kennedy and Eberhart 1995), with constriction coefficients."""

from dataclasses import dataclass
from typing import override

import numpy as np

from riskflock.swarm.base import Swarm
from riskflock.swarm.flock import Flock
from riskflock.utils.compilation import compile_function


@dataclass(repr=False, eq=False, kw_only=True)
class PSO(Swarm):
    """Accelerates each particle toward its personal best p and the global best g.

        v <- clip(w v + c1 r1 (p - x) + c2 r2 (g - x), -v_max, v_max)
        x <- x + v

    r1 and r2 are uniform on [0, 1), drawn for each coordinate. Velocities start at 0.

    Parameters
    ----------
    inertia : the inertia weight (w).
    own_pull, social_pull : the cognitive and social acceleration coefficients (c1, c2).
    speed_limit : v_max, as a fraction of each dimension's range.
    """

    inertia: float = 0.7298
    own_pull: float = 1.49618
    social_pull: float = 1.49618
    speed_limit: float = 0.2

    @override
    def validate_parameters(self) -> None:
        super().validate_parameters()
        self._validate_fractions("inertia", "speed_limit")

    @override
    def step(self, flock: Flock) -> None:
        positions = flock.positions
        if flock.iteration == 1:
            flock.state["velocity"] = np.zeros_like(positions)
        velocity = flock.state["velocity"]
        max_speed = self.speed_limit * (flock.upper - flock.lower)
        draws = flock.uniform(2, *positions.shape)  # r1, r2
        coefficients = np.array([self.inertia, self.own_pull, self.social_pull], positions.dtype)
        _update_velocity(
            velocity, positions, flock.personal_best, flock.best, draws, coefficients, max_speed
        )
        flock.move(positions + velocity)


@compile_function
def _update_velocity(
    velocity: np.ndarray,
    positions: np.ndarray,
    personal_best: np.ndarray,
    best: np.ndarray,
    draws: np.ndarray,
    coefficients: np.ndarray,
    max_speed: np.ndarray,
) -> None:
    """Apply the first equation of `PSO` to `velocity`, in place."""
    inertia, cognitive_coefficient, social_coefficient = coefficients
    for member in range(len(positions)):
        for index in range(len(best)):
            position = positions[member, index]
            cognitive = draws[0, member, index] * (personal_best[member, index] - position)
            social = draws[1, member, index] * (best[index] - position)
            speed = inertia * velocity[member, index]
            speed += cognitive_coefficient * cognitive + social_coefficient * social
            limit = max_speed[index]
            speed = limit if speed > limit else speed
            velocity[member, index] = -limit if speed < -limit else speed
