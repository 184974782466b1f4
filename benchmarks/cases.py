"""The networks and data of the speed benchmarks.

peers.py imports this module on Python 3.12, in an environment without riskflock.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np

# Each case is (layer sizes, row count).
MAIN_CASES = [((5, 8, 1), 100), ((8, 50, 50, 1), 686), ((8, 16, 1), 5_000), ((8, 16, 1), 50_000)]
EXTRA_CASES = [((13, 7, 1), 303), ((30, 32, 1), 2_000), ((120, 24, 12, 1), 900)]
POPULATION_SIZE = 30
ITERATION_COUNT = 100
WEIGHT_BOUND = 1.0


def format_case(layer_sizes: tuple[int, ...], row_count: int) -> str:
    """Return a label such as "5-8-1, 100 rows"."""
    return f"{'-'.join(map(str, layer_sizes))}, {row_count:,} rows"


def make_dataset(
    feature_count: int, row_count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal predictors, and a noisy binary outcome with one interaction term."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count))
    logit = X[:, :3].sum(axis=1) + X[:, 3] * X[:, 4]
    return X, (logit + rng.logistic(size=row_count) > 0).astype(int)


def measure_min_seconds(
    function: Callable[[], object], max_repeats: int = 15, budget_seconds: float = 1.5
) -> float:
    """Return the minimum duration of `function`. No call starts after `budget_seconds`."""
    durations: list[float] = []
    while len(durations) < max_repeats and sum(durations) < budget_seconds:
        start_time = perf_counter()
        function()
        durations.append(perf_counter() - start_time)
    return min(durations)
