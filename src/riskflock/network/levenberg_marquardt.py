"""Levenberg-Marquardt, with the damping schedule of MATLAB's trainlm."""

from functools import reduce
from operator import iadd

import numpy as np
from scipy.linalg.lapack import dposv

from riskflock.network.objective import Objective, OptimizerState
from riskflock.network.training import EpochIterator

MAX_WEIGHTS = 2000
INITIAL_DAMPING = 1e-3  # mu
MIN_DAMPING = 1e-20
MAX_DAMPING = 1e10
DAMPING_INCREASE = 10  # mu_inc
DAMPING_DECREASE = 0.1  # mu_dec


def iter_levenberg_marquardt_epochs(objective: Objective, weights: np.ndarray) -> EpochIterator:
    """Train the stack `weights` by solving (J'J + mu I) d = -J'e for each network's step d.

    If the loss decreases, mu decreases; otherwise mu increases and the step is retried. A network
    stops when mu exceeds `MAX_DAMPING`. `objective` must use squared error and float64.
    """
    n_networks = len(weights)
    # MATLAB damps the sum of squared residuals, whereas the objective is their mean.
    row_counts = np.broadcast_to(np.count_nonzero(objective.sample_weights, axis=1), n_networks)
    residual_counts = (row_counts * objective.network.sizes[-1]).tolist()
    damping = [INITIAL_DAMPING] * n_networks
    state = objective.compute_loss_and_gradient(weights, backward=False)
    while pending := [index for index in range(n_networks) if damping[index] <= MAX_DAMPING]:
        curvatures = {index: _build_normal_equations(objective, state, index) for index in pending}
        yield state
        previous = state
        weights = previous.weights.copy()
        while pending:
            for index in pending:
                mean_damping = damping[index] / residual_counts[index]
                gradient = previous.gradient[index]
                weights[index] += _solve_damped_step(curvatures[index], gradient, mean_damping)
            state = objective.compute_loss_and_gradient(weights, backward=False)
            rejected = []
            for index in pending:
                if state.loss[index] < previous.loss[index]:
                    damping[index] = max(damping[index] * DAMPING_DECREASE, MIN_DAMPING)
                else:
                    damping[index] *= DAMPING_INCREASE
                    weights[index] = previous.weights[index]
                    rejected.append(index)
            pending = [index for index in rejected if damping[index] <= MAX_DAMPING]
            if len(pending) < len(rejected):
                # A network has stopped, and `state` still holds the loss of its rejected step.
                state = objective.compute_loss_and_gradient(weights, backward=False)


def check_weight_count(n_weights: int) -> None:
    """Raise `ValueError` above `MAX_WEIGHTS`, where the normal equations take seconds per epoch."""
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f'solver="lm" supports at most {MAX_WEIGHTS:,} weights, but the network has '
            f'{n_weights:,}. Set solver="scg" (scaled conjugate gradient), '
            "or reduce `hidden_layer_sizes`."
        )


def _build_normal_equations(objective: Objective, state: OptimizerState, index: int) -> np.ndarray:
    """Return J'J for network `index`, and add 2 J'e to `state.gradient[index]` in place.

    J'J includes the penalty as additional residuals.
    """
    jacobians = objective.iter_jacobians(state.weights, index)
    gram_matrix = reduce(iadd, (jacobian @ jacobian.T for jacobian in jacobians))
    state.gradient[index] += 2 * gram_matrix[-1, :-1]
    curvature = gram_matrix[:-1, :-1]
    if objective.penalty.alpha:
        decay = objective.compute_decay(state.weights, index)
        np.fill_diagonal(curvature, curvature.diagonal() + decay / 2)
    return curvature


def _solve_damped_step(curvature: np.ndarray, gradient: np.ndarray, damping: float) -> np.ndarray:
    """Return the damped step. A singular system gives a zero step, which the caller rejects."""
    system = curvature.copy()
    system.ravel()[:: len(system) + 1] += damping  # The diagonal.
    _, solution, error_code = dposv(system.T, gradient, lower=True, overwrite_a=True)
    if error_code:
        return np.zeros_like(solution)
    return solution / -2
