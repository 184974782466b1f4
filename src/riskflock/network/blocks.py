"""The memory layout of the compiled kernel's data and buffers.

Rows are grouped in blocks that fill one SIMD vector, so an array has shape (n_blocks, n_units,
lane_count). The kernel processes a tile of consecutive blocks at a time, in buffers that fit in the
cache. Working memory therefore depends on neither the population nor the number of rows.
"""

from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from riskflock.network.architecture import Activation, Network

VECTOR_BYTES = 64  # One cache line.
MAX_TILE_BLOCKS = 32


class BlockedTable(NamedTuple):
    """A table in blocks, and the value of its `Loss`. Padding rows have a sample weight of 0.

    Attributes
    ----------
    inputs : shape (n_blocks, n_features + 1, lane_count). The last unit is 1, for the biases.
    targets : shape (n_blocks, n_outputs, lane_count).
    sample_weights : for training and validation, shape (n_networks or 1, n_blocks, 2, lane_count).
    """

    inputs: np.ndarray
    targets: np.ndarray
    sample_weights: np.ndarray
    loss: int


class Workspace(NamedTuple):
    """A network's architecture, and its buffers for one tile.

    Attributes
    ----------
    layout : each layer's offset in the flat weights and its matrix's shape, (n_layers, 3).
    activation : the value of the hidden layers' `Activation`.
    activations, deltas : of each layer's outputs, (n_layers, tile_blocks, n_units, lane_count).
        Activations beyond a layer's size stay 1, so the first of them multiplies the next biases.
    column_values : scratch space for one value per input of a layer.
    """

    layout: np.ndarray
    activation: int
    activations: np.ndarray
    deltas: np.ndarray
    column_values: np.ndarray


def create_workspace(network: Network, inputs: np.ndarray) -> Workspace:
    """Return the buffers of `network` for the blocked `inputs`, split into tiles of equal size."""
    n_blocks, _, lane_count = inputs.shape
    tile_blocks = ceil(n_blocks / ceil(n_blocks / MAX_TILE_BLOCKS))
    # With an odd unit count, one unit's vectors do not compete for the same sets of the cache.
    n_units = (max(network.sizes[1:]) + 1) | 1
    shape = (2, len(network.shapes), tile_blocks, n_units, lane_count)
    activations, deltas = _allocate_aligned(shape, inputs.dtype)
    activations.fill(1)
    return Workspace(
        layout=np.array([(weights.start, *shape) for weights, shape in network.layout]),
        activation=Activation[network.activation.upper()].value,
        activations=activations,
        deltas=deltas,
        column_values=np.empty(max(network.sizes), inputs.dtype),
    )


def split_into_blocks(
    values: np.ndarray, dtype: DTypeLike, add_constant: bool = False
) -> np.ndarray:
    """Return `values`, shape (n_rows, n_units), in blocks that are padded with zeros.

    `add_constant` appends a unit whose value is 1.
    """
    n_rows, n_units = values.shape
    lane_count = VECTOR_BYTES // np.dtype(dtype).itemsize
    n_full_blocks, n_remaining_rows = divmod(n_rows, lane_count)
    shape = (ceil(n_rows / lane_count), n_units + add_constant, lane_count)
    blocks = _allocate_aligned(shape, dtype)
    full_rows, remaining_rows = np.split(values, [n_rows - n_remaining_rows])
    blocks[:n_full_blocks, :n_units] = full_rows.reshape(n_full_blocks, lane_count, n_units).mT
    blocks[n_full_blocks:, :n_units, :n_remaining_rows] = remaining_rows.T
    blocks[:, n_units:] = 1
    return blocks


def _allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros of `shape` that start on a cache line, so no vector spans two lines."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + VECTOR_BYTES, np.uint8)
    offset = -memory.ctypes.data % VECTOR_BYTES
    return memory[offset : offset + byte_count].view(dtype).reshape(shape)
