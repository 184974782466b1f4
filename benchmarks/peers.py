"""Print the seconds per loss evaluation of mealpy.

python peers.py SWARM ITERATION_COUNT ROW_COUNT LAYER_SIZE...

It runs on Python 3.12 in a separate environment, because mealpy pins an old NumPy.
"""

import sys
from itertools import pairwise

import numpy as np
from cases import POPULATION_SIZE, WEIGHT_BOUND, make_dataset, measure_min_seconds
from mealpy import GA, PSO, SSA, WOA, FloatVar

OPTIMIZERS = {
    "ssa": SSA.OriginalSSA,
    "pso": PSO.OriginalPSO,
    "ga": GA.BaseGA,
    "woa": WOA.OriginalWOA,
}
MIN_RISK = 1e-12


def time_mealpy(swarm: str, layer_sizes: list[int], row_count: int, iteration_count: int) -> float:
    """Return the seconds per evaluation of a mealpy search with a NumPy forward pass."""
    X, y = make_dataset(layer_sizes[0], row_count)
    evaluation_count = 0

    def compute_log_loss(weights: np.ndarray) -> float:
        nonlocal evaluation_count
        evaluation_count += 1
        activations = X
        offset = 0
        for layer_number, (fan_in, fan_out) in enumerate(pairwise(layer_sizes), 2):
            matrix = weights[offset : offset + fan_in * fan_out].reshape(fan_in, fan_out)
            offset += (fan_in + 1) * fan_out
            activations = activations @ matrix + weights[offset - fan_out : offset]
            if layer_number < len(layer_sizes):
                activations = np.tanh(activations)
        risk = np.clip(1 / (1 + np.exp(-activations[:, 0])), MIN_RISK, 1 - MIN_RISK)
        return -np.mean(y * np.log(risk) + (1 - y) * np.log(1 - risk))

    def run_search() -> None:
        nonlocal evaluation_count
        evaluation_count = 0
        weight_count = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(layer_sizes))
        bounds = np.full(weight_count, WEIGHT_BOUND)
        problem = {
            "obj_func": compute_log_loss,
            "bounds": FloatVar(-bounds, bounds),
            "log_to": None,
            "minmax": "min",
        }
        OPTIMIZERS[swarm](iteration_count, POPULATION_SIZE).solve(problem, seed=0)

    return measure_min_seconds(run_search) / evaluation_count


if __name__ == "__main__":
    swarm, iteration_count, row_count, *layer_sizes = sys.argv[1:]
    print(time_mealpy(swarm, list(map(int, layer_sizes)), int(row_count), int(iteration_count)))
