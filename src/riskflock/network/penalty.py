"""The regularization penalty on a network's weights. Biases are never penalized."""

from typing import NamedTuple

# Makes the group lasso differentiable at zero, so that every trainer can use its gradient.
SMOOTHING = 1e-3


class Penalty(NamedTuple):
    """An L2 penalty, `alpha / 2 * sum(W^2)`, plus a group lasso that can deselect an input.

    The group lasso is `alpha * sparsity` times the sum, over the inputs, of the Euclidean norm of
    each input's outgoing weights.
    """

    alpha: float = 0.0
    sparsity: float = 0.0
