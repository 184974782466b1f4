"""The loss of a stack of networks on a table, with its gradient and its Jacobian."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from riskflock.network.architecture import Network
from riskflock.network.blocks import BlockedTable, create_workspace, split_into_blocks
from riskflock.network.heads import Head, Squared
from riskflock.network.penalty import Penalty
lazy from riskflock.network.kernel.stacks import (
    evaluate_stack,
    write_decay,
    write_jacobian,
    write_net_outputs,
)


class OptimizerState(NamedTuple):
    """A stack of networks, with each network's penalized loss, validation loss and gradient.

    `weights` and `gradient` have shape (n_networks, n_weights), and the losses (n_networks,).
    """

    weights: np.ndarray
    loss: np.ndarray
    validation_loss: np.ndarray
    gradient: np.ndarray


class Objective:
    """The weighted mean loss over the rows, plus a penalty on the network weights.

    An instance has its own buffers, so only one thread may use it at a time.

    Parameters
    ----------
    inputs, targets : shapes (n_rows, n_features) and (n_rows, n_outputs).
    training_weights : sample weights, uniform by default. Shape (n_rows,) applies to every network
        of a stack of any size, and (n_networks, n_rows) gives each network its own.
    validation_weights : sample weights of the same shape for the validation loss, which is computed
        in the same pass and does not affect the gradient. By default, `training_weights`.
    """

    def __init__(
        self,
        network: Network,
        head: Head,
        inputs: np.ndarray,
        targets: np.ndarray,
        training_weights: np.ndarray | None = None,
        validation_weights: np.ndarray | None = None,
        penalty: Penalty = Penalty(),  # noqa: B008 (immutable)
        dtype: DTypeLike = np.float32,
    ) -> None:
        _check_shape("inputs", inputs, (len(inputs), network.sizes[0]))
        _check_shape("targets", targets, (len(inputs), network.sizes[-1]))
        self.network = network
        self.head = head
        self.penalty = penalty
        self.dtype = np.dtype(dtype)

        if training_weights is None:
            training_weights = np.ones(len(inputs))
        if validation_weights is None:
            validation_weights = training_weights
        weightings = np.stack(np.atleast_2d(training_weights, validation_weights), axis=-1)
        _check_shape("training_weights", weightings[0, :, 0], (len(inputs),))
        weightings = weightings / weightings.sum(axis=1, keepdims=True)
        self.sample_weights = weightings[..., 0]

        self.table = BlockedTable(
            inputs=split_into_blocks(inputs, dtype, add_constant=True),
            targets=split_into_blocks(targets, dtype),
            sample_weights=np.stack([split_into_blocks(rows, dtype) for rows in weightings]),
            loss=head.loss.value,
        )
        self.workspace = create_workspace(network, self.table.inputs)

    def compute_losses(self, weights: np.ndarray) -> np.ndarray:
        """Return the penalized training loss of each row of `weights`, (n_networks, n_weights)."""
        weights = _convert_weights(self.network, weights, self.dtype)
        return evaluate_stack(self.workspace, self.table, self.penalty, weights, False)[0]

    def compute_loss_and_gradient(
        self, weights: np.ndarray, backward: bool = True
    ) -> OptimizerState:
        """Evaluate the stack `weights`. Without `backward`, the gradient is only the penalty's."""
        weights = _convert_weights(self.network, weights, self.dtype)
        results = evaluate_stack(self.workspace, self.table, self.penalty, weights, backward)
        return OptimizerState(weights, *results)

    def compute_decay(self, weights: np.ndarray, network_index: int) -> np.ndarray:
        """Return the factors by which one network's weights give the penalty's gradient."""
        network_weights = _convert_weights(self.network, weights, self.dtype)[network_index]
        decay = np.empty_like(network_weights)
        write_decay(self.workspace, self.penalty, network_weights, decay)
        return decay

    def iter_jacobians(self, weights: np.ndarray, network_index: int) -> Iterator[np.ndarray]:
        """Yield the Jacobian of one network's residuals for each tile and output.

        The shape is (n_weights + 1, tile_rows). The last row holds the residuals, scaled so that
        their squares sum to the unpenalized loss.
        """
        if not isinstance(self.head, Squared):
            raise TypeError(f"Jacobians require a Squared head, not {type(self.head).__name__}.")
        network_weights = _convert_weights(self.network, weights, self.dtype)[network_index]
        inputs, targets, sample_weights, loss = self.table
        n_blocks, n_outputs, lane_count = targets.shape
        scales = np.sqrt(sample_weights[network_index % len(sample_weights)] / n_outputs)
        tile_blocks = self.workspace.deltas.shape[1]
        for start in range(0, n_blocks, tile_blocks):
            blocks = slice(start, start + tile_blocks)
            tile = BlockedTable(inputs[blocks], targets[blocks], scales[None, blocks], loss)
            shape = (self.network.n_weights + 1, len(tile.inputs), lane_count)
            for output_index in range(n_outputs):
                jacobian = np.empty(shape, self.dtype)
                write_jacobian(self.workspace, tile, network_weights, output_index, jacobian)
                yield jacobian.reshape(len(jacobian), -1)


def compute_net_outputs(network: Network, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the float64 net outputs of a stack of networks, (n_networks, n_outputs, n_rows).

    `weights` has shape (n_networks, n_weights) and `inputs` (n_rows, n_features).
    """
    _check_shape("inputs", inputs, (len(inputs), network.sizes[0]))
    weights = _convert_weights(network, weights, np.float64)
    blocks = split_into_blocks(inputs, np.float64, add_constant=True)
    n_blocks, _, lane_count = blocks.shape
    net_outputs = np.empty((len(weights), network.sizes[-1], n_blocks, lane_count))
    write_net_outputs(create_workspace(network, blocks), blocks, weights, net_outputs)
    return net_outputs.reshape(len(weights), network.sizes[-1], -1)[..., : len(inputs)]


def _convert_weights(network: Network, weights: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return the stack `weights` of `network` as the kernel requires it."""
    _check_shape("weights", weights, (len(weights), network.n_weights))
    return np.ascontiguousarray(weights, dtype)


def _check_shape(name: str, array: np.ndarray, expected_shape: tuple[int, ...]) -> None:
    """Raise `ValueError` for a shape that would make the kernel read outside `array`."""
    if array.shape != expected_shape:
        raise ValueError(f"`{name}` must have shape {expected_shape}, but has {array.shape}.")
