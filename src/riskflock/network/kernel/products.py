"""Matrix products over blocks of rows. Each is unrolled so that its sums stay in registers.

BLAS repacks its operands at every call, which takes longer than a product of this size.
"""

import numpy as np

from riskflock.network.kernel.vectors import fill_vector, load, store, sum_lanes
from riskflock.utils.compilation import compile_subroutine

# A wide layer is multiplied this many inputs at a time, so that its operands stay in the cache.
INPUTS_PER_PASS = 192
GRADIENT_INPUTS_PER_PASS = 32


@compile_subroutine
def multiply_matrix(matrix: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Write `matrix @ inputs[block]` to `outputs[block]`, for each block of `inputs`.

    `inputs` and `outputs` may have more units than `matrix` uses.
    """
    n_outputs, n_inputs = matrix.shape
    n_grouped_outputs = n_outputs - n_outputs % 4
    zero = fill_vector(inputs, 0)
    for start in range(0, n_inputs, INPUTS_PER_PASS):
        # An unsigned index needs no test for a negative value.
        input_indices = range(np.uintp(start), np.uintp(min(start + INPUTS_PER_PASS, n_inputs)))
        for unit in range(0, n_grouped_outputs, 4):
            weights_0 = matrix[unit]
            weights_1 = matrix[unit + 1]
            weights_2 = matrix[unit + 2]
            weights_3 = matrix[unit + 3]
            for block in range(len(inputs)):
                sum_0 = load(outputs, block, unit) if start else zero
                sum_1 = load(outputs, block, unit + 1) if start else zero
                sum_2 = load(outputs, block, unit + 2) if start else zero
                sum_3 = load(outputs, block, unit + 3) if start else zero
                for index in input_indices:
                    value = load(inputs, block, index)
                    sum_0 = sum_0 + weights_0[index] * value
                    sum_1 = sum_1 + weights_1[index] * value
                    sum_2 = sum_2 + weights_2[index] * value
                    sum_3 = sum_3 + weights_3[index] * value
                store(outputs, block, unit, sum_0)
                store(outputs, block, unit + 1, sum_1)
                store(outputs, block, unit + 2, sum_2)
                store(outputs, block, unit + 3, sum_3)
        for unit in range(n_grouped_outputs, n_outputs):
            weights_0 = matrix[unit]
            for block in range(len(inputs)):
                sum_0 = load(outputs, block, unit) if start else zero
                for index in input_indices:
                    sum_0 = sum_0 + weights_0[index] * load(inputs, block, index)
                store(outputs, block, unit, sum_0)


@compile_subroutine
def accumulate_gradient(gradient: np.ndarray, deltas: np.ndarray, inputs: np.ndarray) -> None:
    """Add the sum over the blocks of `deltas[block] @ inputs[block].T` to a layer's `gradient`."""
    n_outputs, n_inputs = gradient.shape
    n_grouped_outputs = n_outputs - n_outputs % 4
    zero = fill_vector(inputs, 0)
    for start in range(0, n_inputs, GRADIENT_INPUTS_PER_PASS):
        input_indices = range(start, min(start + GRADIENT_INPUTS_PER_PASS, n_inputs))
        for unit in range(0, n_grouped_outputs, 4):
            for index in input_indices:
                sum_0 = sum_1 = sum_2 = sum_3 = zero
                for block in range(len(inputs)):
                    value = load(inputs, block, index)
                    sum_0 = sum_0 + load(deltas, block, unit) * value
                    sum_1 = sum_1 + load(deltas, block, unit + 1) * value
                    sum_2 = sum_2 + load(deltas, block, unit + 2) * value
                    sum_3 = sum_3 + load(deltas, block, unit + 3) * value
                gradient[unit, index] += sum_lanes(sum_0)
                gradient[unit + 1, index] += sum_lanes(sum_1)
                gradient[unit + 2, index] += sum_lanes(sum_2)
                gradient[unit + 3, index] += sum_lanes(sum_3)
        for unit in range(n_grouped_outputs, n_outputs):
            for index in input_indices:
                sum_0 = zero
                for block in range(len(inputs)):
                    sum_0 = sum_0 + load(deltas, block, unit) * load(inputs, block, index)
                gradient[unit, index] += sum_lanes(sum_0)
