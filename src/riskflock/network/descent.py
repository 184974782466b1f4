"""First-order trainers. Each starts from `weights` of shape (n_networks, n_weights)."""

from itertools import count

import numpy as np

from riskflock.network.objective import Objective
from riskflock.network.training import EpochIterator
from riskflock.utils.compilation import compile_function
lazy from riskflock.network.kernel.stacks import descend_by_row

FIRST_MOMENT_DECAY = 0.9  # Adam's beta_1
SECOND_MOMENT_DECAY = 0.99  # Adam's beta_2
ADAM_EPSILON = 1e-8


def iter_gradient_descent_epochs(
    objective: Objective, weights: np.ndarray, learning_rate: float, momentum: float = 0.0
) -> EpochIterator:
    """Run full-batch gradient descent.

    As in MATLAB's traingdm, `momentum` averages the steps and does not increase their size.
    """
    velocity = np.zeros(weights.shape, objective.dtype)
    while True:
        state = objective.compute_loss_and_gradient(weights)
        yield state
        velocity *= momentum
        velocity -= (1 - momentum) * learning_rate * state.gradient
        weights = weights + velocity


def iter_adam_epochs(
    objective: Objective, weights: np.ndarray, learning_rate: float
) -> EpochIterator:
    """Run full-batch Adam (Kingma and Ba 2015)."""
    first_moment, second_moment = np.zeros((2, *weights.shape), objective.dtype)
    for epoch in count(1):
        state = objective.compute_loss_and_gradient(weights)
        yield state
        weights = state.weights.copy()
        step_size = learning_rate / (1 - FIRST_MOMENT_DECAY**epoch)
        correction = 1 / (1 - SECOND_MOMENT_DECAY**epoch)
        _apply_adam_step(
            weights, state.gradient, first_moment, second_moment, step_size, correction
        )


@compile_function
def _apply_adam_step(
    weights: np.ndarray,
    gradients: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step_size: float,
    correction: float,
) -> None:
    """Update `weights` and both moments in place. `correction` removes the second moment's bias."""
    cast = weights.dtype.type  # A float64 constant would halve the speed in float32.
    for network in range(weights.shape[0]):
        for index in range(weights.shape[1]):
            gradient = gradients[network, index]
            mean = first_moment[network, index]
            mean += cast(1 - FIRST_MOMENT_DECAY) * (gradient - mean)
            mean_square = second_moment[network, index]
            mean_square += cast(1 - SECOND_MOMENT_DECAY) * (gradient * gradient - mean_square)
            first_moment[network, index] = mean
            second_moment[network, index] = mean_square
            denominator = np.sqrt(mean_square * cast(correction)) + cast(ADAM_EPSILON)
            weights[network, index] -= cast(step_size) * mean / denominator


def iter_stochastic_descent_epochs(
    objective: Objective, weights: np.ndarray, learning_rate: float, rng: np.random.Generator
) -> EpochIterator:
    """Take one step with weight decay per row, shuffling the rows with `rng` every epoch."""
    # A network's step sizes average `learning_rate` on its training rows, and are 0 on the others.
    training_row_counts = np.count_nonzero(objective.sample_weights, axis=1, keepdims=True)
    step_sizes = learning_rate * objective.sample_weights * training_row_counts
    while True:
        state = objective.compute_loss_and_gradient(weights)
        yield state
        weights = state.weights.copy()
        row_order = rng.permutation(step_sizes.shape[1])
        descend_by_row(
            objective.workspace, objective.table, objective.penalty, weights, step_sizes, row_order
        )
