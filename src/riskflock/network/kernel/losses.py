"""Each head's loss on one block of rows.

Every function returns the rows' losses, and overwrites the net outputs in `outputs[block]` with
the derivatives of those losses, multiplied by the rows' `scale`.
"""

import numpy as np

from riskflock.network.architecture import Activation
from riskflock.network.heads import Loss
from riskflock.network.kernel.functions import (
    compute_derivative,
    compute_exp,
    compute_log,
    compute_log1p,
    compute_logistic,
)
from riskflock.network.kernel.vectors import Vector, fill_vector, load, select_less, store
from riskflock.utils.compilation import compile_subroutine


@compile_subroutine
def compute_bernoulli_loss(
    outputs: np.ndarray, targets: np.ndarray, block: int, scale: Vector
) -> Vector:
    """Return the mean over the outputs of log(1 + exp(z)) - y z."""
    output_weight = 1 / targets.shape[1]
    total = fill_vector(outputs, 0)
    for unit in range(targets.shape[1]):
        logit = load(outputs, block, unit)
        target = load(targets, block, unit)
        # In terms of exp(-|z|), neither the loss nor the risk can overflow.
        tail = compute_exp(select_less(logit, 0, logit, 0 - logit))
        total = total + (select_less(logit, 0, 0, 1) - target) * logit + compute_log1p(tail)
        risk = select_less(logit, 0, tail, 1) / (1 + tail)
        store(outputs, block, unit, (risk - target) * scale * output_weight)
    return total * output_weight


@compile_subroutine
def compute_softmax_loss(
    outputs: np.ndarray, targets: np.ndarray, block: int, scale: Vector
) -> Vector:
    """Return the cross-entropy of the softmax of the outputs against one-hot targets."""
    maximum = load(outputs, block, 0)
    for unit in range(1, targets.shape[1]):
        logit = load(outputs, block, unit)
        maximum = select_less(maximum, logit, logit, maximum)
    normalizer = fill_vector(outputs, 0)
    target_logit = fill_vector(outputs, 0)
    for unit in range(targets.shape[1]):
        logit = load(outputs, block, unit) - maximum
        target_logit = target_logit + logit * load(targets, block, unit)
        exponential = compute_exp(logit)
        normalizer = normalizer + exponential
        store(outputs, block, unit, exponential)
    reciprocal = 1 / normalizer
    for unit in range(targets.shape[1]):
        risk = load(outputs, block, unit) * reciprocal
        store(outputs, block, unit, (risk - load(targets, block, unit)) * scale)
    return compute_log(normalizer) - target_logit


@compile_subroutine
def compute_residual(loss: int, net_output: Vector, target: Vector) -> tuple[Vector, Vector]:
    """Return the residual of a squared `loss`, and its derivative by `net_output`."""
    if loss == Loss.SQUARED:
        return net_output - target, fill_vector(target, 1)
    output = compute_logistic(net_output)
    return output - target, compute_derivative(Activation.LOGISTIC.value, output)


@compile_subroutine
def compute_squared_loss(
    loss: int, outputs: np.ndarray, targets: np.ndarray, block: int, scale: Vector
) -> Vector:
    """Return the mean over the outputs of the squared residual."""
    output_weight = 1 / targets.shape[1]
    total = fill_vector(outputs, 0)
    for unit in range(targets.shape[1]):
        target = load(targets, block, unit)
        residual, derivative = compute_residual(loss, load(outputs, block, unit), target)
        total = total + residual * residual
        store(outputs, block, unit, residual * derivative * scale * (2 * output_weight))
    return total * output_weight
