"""The compiled functions that evaluate a stack of networks, (n_networks, n_weights)."""

import numpy as np

from riskflock.network.blocks import BlockedTable, Workspace
from riskflock.network.kernel.layers import (
    add_tile_gradient,
    apply_loss,
    get_layer_inputs,
    propagate_backward,
    propagate_forward,
)
from riskflock.network.kernel.losses import compute_residual
from riskflock.network.kernel.penalty import compute_penalty
from riskflock.network.kernel.vectors import fill_vector, load, store
from riskflock.network.penalty import Penalty
from riskflock.utils.compilation import compile_function

# The penalty and SSA both shrink weights until their products are subnormal, and subnormal
# arithmetic is about fifty times slower. Smaller weights than this are therefore read as zero.
MIN_WEIGHT_MAGNITUDE = 1e-10


@compile_function
def evaluate_stack(
    workspace: Workspace,
    table: BlockedTable,
    penalty: Penalty,
    weights: np.ndarray,
    backward: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each network's penalized training loss, validation loss and gradient.

    Without `backward`, the gradient is only the penalty's.
    """
    n_networks, n_weights = weights.shape
    training_losses = np.empty(n_networks)
    validation_losses = np.empty(n_networks)
    gradients = np.zeros(weights.shape, weights.dtype)
    flushed_weights = np.empty(n_weights, weights.dtype)
    min_magnitude = weights.dtype.type(MIN_WEIGHT_MAGNITUDE)
    tile_blocks = workspace.deltas.shape[1]
    for network in range(n_networks):
        gradient = gradients[network]
        for index in range(n_weights):
            weight = weights[network, index]
            flushed_weights[index] = weight * weights.dtype.type(abs(weight) >= min_magnitude)
        training_loss = 0.0
        validation_loss = 0.0
        if penalty.alpha:
            training_loss = compute_penalty(workspace, penalty, flushed_weights, gradient)
            for index in range(n_weights):
                gradient[index] *= flushed_weights[index]

        sample_weights = table.sample_weights[network % len(table.sample_weights)]
        for start in range(0, len(table.inputs), tile_blocks):
            tile = slice(start, start + tile_blocks)
            outputs = propagate_forward(workspace, flushed_weights, table.inputs[tile])
            sums = apply_loss(table.loss, outputs, table.targets[tile], sample_weights[tile])
            training_loss += sums[0]
            validation_loss += sums[1]
            if backward:
                add_tile_gradient(workspace, flushed_weights, table.inputs[tile], gradient)
        training_losses[network] = training_loss
        validation_losses[network] = validation_loss
    return training_losses, validation_losses, gradients


@compile_function
def write_net_outputs(
    workspace: Workspace, inputs: np.ndarray, weights: np.ndarray, net_outputs: np.ndarray
) -> None:
    """Write to `net_outputs`, shape (n_networks, n_outputs, n_blocks, lane_count)."""
    tile_blocks = workspace.deltas.shape[1]
    for network in range(len(weights)):
        destination = net_outputs[network]
        for start in range(0, len(inputs), tile_blocks):
            tile = inputs[start : start + tile_blocks]
            outputs = propagate_forward(workspace, weights[network], tile)
            for unit in range(len(destination)):
                for block in range(len(tile)):
                    store(destination, unit, start + block, load(outputs, block, unit))


@compile_function
def write_decay(
    workspace: Workspace, penalty: Penalty, weights: np.ndarray, decay: np.ndarray
) -> None:
    """Set `decay` so that the penalty's gradient at one network's `weights` is their product."""
    compute_penalty(workspace, penalty, weights, decay)


@compile_function
def write_jacobian(
    workspace: Workspace,
    tile: BlockedTable,
    weights: np.ndarray,
    output_index: int,
    jacobian: np.ndarray,
) -> None:
    """Write the derivatives of one output's residuals on `tile`, and then those residuals.

    `jacobian` has shape (n_weights + 1, n_blocks, lane_count). Each residual is multiplied by its
    row's training weight in `tile`.
    """
    n_blocks = len(tile.inputs)
    outputs = propagate_forward(workspace, weights, tile.inputs)
    for block in range(n_blocks):
        scale = load(tile.sample_weights[0], block, 0)
        target = load(tile.targets, block, output_index)
        residual, derivative = compute_residual(
            tile.loss, load(outputs, block, output_index), target
        )
        store(jacobian, len(weights), block, residual * scale)
        for unit in range(tile.targets.shape[1]):
            store(outputs, block, unit, fill_vector(outputs, 0))
        store(outputs, block, output_index, derivative * scale)
    propagate_backward(workspace, weights, n_blocks)

    for layer in range(len(workspace.layout)):
        start, n_outputs, n_inputs = workspace.layout[layer]
        deltas = workspace.deltas[layer]
        layer_inputs = get_layer_inputs(workspace, tile.inputs, layer)
        for unit in range(n_outputs):
            for index in range(n_inputs):
                for block in range(n_blocks):
                    product = load(deltas, block, unit) * load(layer_inputs, block, index)
                    store(jacobian, start + unit * n_inputs + index, block, product)


@compile_function
def descend_by_row(
    workspace: Workspace,
    table: BlockedTable,
    penalty: Penalty,
    weights: np.ndarray,
    step_sizes: np.ndarray,
    row_order: np.ndarray,
) -> None:
    """Update `weights` in place by one gradient step for each row in `row_order`.

    `step_sizes` has shape (n_networks or 1, n_rows).
    """
    lane_count = table.inputs.shape[2]
    row_mask = np.zeros((1, 2, lane_count), weights.dtype)
    gradient = np.empty(weights.shape[1], weights.dtype)
    for network in range(len(weights)):
        network_weights = weights[network]
        for row in row_order:
            step_size = step_sizes[network % len(step_sizes), row]
            if step_size == 0:
                continue
            block, lane = divmod(row, lane_count)
            tile = slice(block, block + 1)
            row_mask[0, 0, lane] = 1
            compute_penalty(workspace, penalty, network_weights, gradient)
            for index in range(len(gradient)):
                gradient[index] *= network_weights[index]
            outputs = propagate_forward(workspace, network_weights, table.inputs[tile])
            apply_loss(table.loss, outputs, table.targets[tile], row_mask)
            add_tile_gradient(workspace, network_weights, table.inputs[tile], gradient)
            row_mask[0, 0, lane] = 0
            for index in range(len(gradient)):
                network_weights[index] -= step_size * gradient[index]
