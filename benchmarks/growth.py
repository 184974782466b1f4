"""How time and memory scale with the row count and the population size."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from cases import make_dataset, measure_min_seconds
from commands import Tables

from riskflock import BPClassifier
from riskflock.network import Bernoulli, Network, Objective
from riskflock.swarm import SSA

LAYER_SIZES = (8, 16, 1)
ROW_COUNTS = (10_000, 100_000)
POPULATION_SIZES = (30, 300)
SOLVER_ONLY = {"swarm": None, "alpha": 0, "early_stopping": False, "n_networks": 1}
MODEL_PARAMETERS: dict[str, dict[str, Any]] = {
    "SSA search": {"swarm": SSA(30, 30), "solver": None, "n_networks": 1},
    "200 epochs of gd": {**SOLVER_ONLY, "solver": "gd", "max_iter": 200},
    "10 epochs of lm": {**SOLVER_ONLY, "solver": "lm", "max_iter": 10},
    "100 epochs of scg": {**SOLVER_ONLY, "solver": "scg", "max_iter": 100},
    "BPClassifier()": {},
}


def measure_growth() -> Tables:
    """Yield the fit time for each row count, and the memory for each population size."""
    yield "Ten times the rows", _measure_fit_times()
    yield "Memory of scoring, excluding the table", _measure_scoring_memory()


def _measure_fit_times() -> pd.DataFrame:
    rows = []
    for name, parameters in MODEL_PARAMETERS.items():
        model = BPClassifier(**parameters, random_state=0)
        small_seconds, large_seconds = (
            measure_min_seconds(partial(model.fit, *make_dataset(LAYER_SIZES[0], row_count)))
            for row_count in ROW_COUNTS
        )
        ratio = large_seconds / small_seconds
        rows.append([name, f"{small_seconds:.2f}", f"{large_seconds:.2f}", f"{ratio:.1f}x"])
    headings = [f"{row_count:,} rows, s" for row_count in ROW_COUNTS]
    return pd.DataFrame(rows, columns=["Fit of 8-16-1", *headings, "Ratio"])


def _measure_scoring_memory() -> pd.DataFrame:
    rows = []
    network = Network(LAYER_SIZES)
    for row_count in ROW_COUNTS:
        X, y = make_dataset(LAYER_SIZES[0], row_count)
        row = [f"{row_count:,}"]
        for population_size in POPULATION_SIZES:
            objective = Objective(network, Bernoulli(), X, y[:, None])
            weights = np.ones((population_size, network.n_weights), np.float32)
            row.append(
                f"{_measure_peak_bytes(partial(objective.compute_losses, weights)) / 1e6:.1f}"
            )
        rows.append(row)
    headings = [f"{size} networks, MB" for size in POPULATION_SIZES]
    return pd.DataFrame(rows, columns=["Rows", *headings])


def _measure_peak_bytes(function: Callable[[], object]) -> int:
    function()  # so that compilation is not counted
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes
