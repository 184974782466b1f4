"""The value and the gradient of a `Penalty`."""

import numpy as np

from riskflock.network.blocks import Workspace
from riskflock.network.penalty import SMOOTHING, Penalty
from riskflock.utils.compilation import compile_subroutine


@compile_subroutine
def compute_penalty(
    workspace: Workspace, penalty: Penalty, weights: np.ndarray, decay: np.ndarray
) -> float:
    """Return one network's penalty, and set `decay` so that its gradient is `decay * weights`."""
    total = 0.0
    for layer in range(len(workspace.layout)):
        start, n_outputs, row_length = workspace.layout[layer]
        n_inputs = row_length - 1  # The last column holds the biases.
        squared_norms = workspace.column_values[:n_inputs]
        squared_norms[:] = 0
        for unit in range(n_outputs):
            row = weights[start + unit * row_length :]
            for index in range(n_inputs):
                squared_norms[index] += row[index] * row[index]

        lasso_strength = 0.0 if layer else penalty.alpha * penalty.sparsity
        column_decay = squared_norms
        for index in range(n_inputs):
            norm = np.sqrt(squared_norms[index] + SMOOTHING)
            total += penalty.alpha / 2 * squared_norms[index]
            total += lasso_strength * (norm - np.sqrt(SMOOTHING))
            column_decay[index] = penalty.alpha + lasso_strength / norm

        for unit in range(n_outputs):
            row = decay[start + unit * row_length :]
            for index in range(n_inputs):
                row[index] = column_decay[index]
            row[n_inputs] = 0
    return total
