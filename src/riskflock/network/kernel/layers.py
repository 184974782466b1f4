"""The forward and backward passes of one network over one tile of rows."""

import numpy as np

from riskflock.network.blocks import Workspace
from riskflock.network.heads import Loss
from riskflock.network.kernel.functions import apply_activation, compute_derivative
from riskflock.network.kernel.losses import (
    compute_bernoulli_loss,
    compute_softmax_loss,
    compute_squared_loss,
)
from riskflock.network.kernel.products import accumulate_gradient, multiply_matrix
from riskflock.network.kernel.vectors import fill_vector, load, store, sum_lanes
from riskflock.utils.compilation import compile_subroutine


@compile_subroutine
def get_matrix(workspace: Workspace, weights: np.ndarray, layer: int) -> np.ndarray:
    """Return the (fan_out, fan_in + 1) view of `layer` in one network's flat `weights`."""
    start, n_outputs, n_inputs = workspace.layout[layer]
    return np.lib.stride_tricks.as_strided(
        weights[start:], (n_outputs, n_inputs), (n_inputs * weights.itemsize, weights.itemsize)
    )


@compile_subroutine
def get_layer_inputs(workspace: Workspace, inputs: np.ndarray, layer: int) -> np.ndarray:
    """Return the tile `inputs` for the first `layer`, and otherwise the previous activations."""
    return workspace.activations[layer - 1][: len(inputs)] if layer else inputs


@compile_subroutine
def propagate_forward(workspace: Workspace, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the net outputs for the tile `inputs`, as a view of the workspace's last deltas."""
    output_layer = len(workspace.layout) - 1
    for layer in range(output_layer + 1):
        matrix = get_matrix(workspace, weights, layer)
        buffers = workspace.deltas if layer == output_layer else workspace.activations
        outputs = buffers[layer][: len(inputs)]
        multiply_matrix(matrix, get_layer_inputs(workspace, inputs, layer), outputs)
        if layer < output_layer:
            apply_activation(workspace.activation, outputs, len(matrix))
    return workspace.deltas[output_layer][: len(inputs)]


@compile_subroutine
def apply_loss(
    loss: int, outputs: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray
) -> tuple[float, float]:
    """Replace the net `outputs` by their deltas; return the training and validation loss sums."""
    training_sum = fill_vector(outputs, 0)
    validation_sum = fill_vector(outputs, 0)
    for block in range(len(outputs)):
        scale = load(sample_weights, block, 0)
        if loss == Loss.BERNOULLI:
            row_losses = compute_bernoulli_loss(outputs, targets, block, scale)
        elif loss == Loss.SOFTMAX:
            row_losses = compute_softmax_loss(outputs, targets, block, scale)
        else:
            row_losses = compute_squared_loss(loss, outputs, targets, block, scale)
        training_sum = training_sum + row_losses * scale
        validation_sum = validation_sum + row_losses * load(sample_weights, block, 1)
    return sum_lanes(training_sum), sum_lanes(validation_sum)


@compile_subroutine
def propagate_backward(workspace: Workspace, weights: np.ndarray, n_blocks: int) -> None:
    """Compute the hidden layers' deltas in `workspace` from those of the output layer."""
    for layer in range(len(workspace.layout) - 1, 0, -1):
        transposed_matrix = get_matrix(workspace, weights, layer)[:, :-1].T
        deltas = workspace.deltas[layer - 1]
        activations = workspace.activations[layer - 1]
        multiply_matrix(transposed_matrix, workspace.deltas[layer][:n_blocks], deltas)
        for block in range(n_blocks):
            for unit in range(len(transposed_matrix)):
                derivative = compute_derivative(
                    workspace.activation, load(activations, block, unit)
                )
                store(deltas, block, unit, load(deltas, block, unit) * derivative)


@compile_subroutine
def add_tile_gradient(
    workspace: Workspace, weights: np.ndarray, inputs: np.ndarray, gradient: np.ndarray
) -> None:
    """Backpropagate the output deltas of the tile `inputs`, and add its term to `gradient`."""
    propagate_backward(workspace, weights, len(inputs))
    for layer in range(len(workspace.layout)):
        layer_inputs = get_layer_inputs(workspace, inputs, layer)
        layer_gradient = get_matrix(workspace, gradient, layer)
        accumulate_gradient(layer_gradient, workspace.deltas[layer], layer_inputs)
