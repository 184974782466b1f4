"""Scaled conjugate gradient (Moller 1993), with the constants of MATLAB's trainscg."""

from itertools import count

import numpy as np

from riskflock.network.objective import Objective, OptimizerState
from riskflock.network.training import EpochIterator

FINITE_DIFFERENCE_STEP = 5e-5  # sigma
INITIAL_DAMPING = 5e-7  # lambda
MIN_CURVATURE = 1e-300  # Prevents division by zero.
# The damping decreases at or above the high gain ratio, and increases below the low one.
HIGH_GAIN_RATIO = 0.75
LOW_GAIN_RATIO = 0.25


def iter_conjugate_gradient_epochs(objective: Objective, weights: np.ndarray) -> EpochIterator:
    """Step along conjugate directions, using a damped curvature estimate instead of a line search.

    `objective` must be float64: in float32, rounding in the finite difference stalls training.
    """
    n_networks, n_weights = weights.shape
    state = objective.compute_loss_and_gradient(weights)
    direction = -state.gradient  # p
    damping = np.full((n_networks, 1), INITIAL_DAMPING)
    for epoch in count(1):
        yield state
        negative_gradient = -state.gradient  # r
        is_descent_direction = _compute_row_dot_products(direction, negative_gradient) > 0
        direction = np.where(is_descent_direction, direction, negative_gradient)
        squared_norm = _compute_row_dot_products(direction, direction)  # |p|^2
        slope = _compute_row_dot_products(direction, negative_gradient)  # mu

        probe_step = FINITE_DIFFERENCE_STEP / np.sqrt(squared_norm)
        probe = objective.compute_loss_and_gradient(state.weights + probe_step * direction)
        curvature = (
            _compute_row_dot_products(direction, probe.gradient + negative_gradient) / probe_step
        )

        damped_curvature = curvature + damping * squared_norm  # delta
        is_positive = damped_curvature > 0
        damping = np.where(is_positive, damping, -2 * curvature / squared_norm)
        damped_curvature = np.where(is_positive, damped_curvature, -curvature)
        damped_curvature = np.maximum(damped_curvature, MIN_CURVATURE)

        step_size = slope / damped_curvature  # alpha
        trial = objective.compute_loss_and_gradient(state.weights + step_size * direction)
        gain_ratio = 2 * damped_curvature * (state.loss - trial.loss)[:, None] / slope**2  # Delta
        gain_ratio = np.where(np.isfinite(gain_ratio), gain_ratio, -1)
        is_accepted = gain_ratio >= 0

        beta: np.ndarray | int = 0  # Restarts from the gradient every `n_weights` epochs.
        if epoch % n_weights != 0:
            beta = (
                _compute_row_dot_products(trial.gradient, trial.gradient + negative_gradient)
                / slope
            )
        direction = np.where(is_accepted, beta * direction - trial.gradient, direction)
        state = _select_state(is_accepted, trial, state)

        damping = np.where(gain_ratio >= HIGH_GAIN_RATIO, damping / 4, damping)
        increased_damping = damping + damped_curvature * (1 - gain_ratio) / squared_norm
        damping = np.where(gain_ratio < LOW_GAIN_RATIO, increased_damping, damping)
        if not np.isfinite(damping).any():
            return


def _compute_row_dot_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of rows, shape (n_networks, 1)."""
    return np.vecdot(left, right)[:, None]


def _select_state(
    is_accepted: np.ndarray, trial: OptimizerState, current: OptimizerState
) -> OptimizerState:
    """Return `trial` where `is_accepted`, shape (n_networks, 1), and `current` elsewhere."""
    return OptimizerState(
        weights=np.where(is_accepted, trial.weights, current.weights),
        loss=np.where(is_accepted[:, 0], trial.loss, current.loss),
        validation_loss=np.where(is_accepted[:, 0], trial.validation_loss, current.validation_loss),
        gradient=np.where(is_accepted, trial.gradient, current.gradient),
    )
