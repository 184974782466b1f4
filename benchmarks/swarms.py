"""Swarm searches compared with mealpy."""

import os
import subprocess
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from cases import (
    EXTRA_CASES,
    ITERATION_COUNT,
    MAIN_CASES,
    POPULATION_SIZE,
    WEIGHT_BOUND,
    format_case,
    make_dataset,
    measure_min_seconds,
)
from commands import PEER_PYTHON_VERSION, Tables, create_environment

from riskflock import BPClassifier
from riskflock.swarm import SWARMS

PEER_PACKAGES = ["mealpy==3.0.3"]
PEER_SWARMS = ("ssa", "pso", "ga", "woa")
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def measure_search_speed() -> Tables:
    """Yield each swarm's microseconds per evaluation, and its speedup over mealpy's."""
    python = create_environment(".peers", PEER_PACKAGES, PEER_PYTHON_VERSION)
    rows = []
    speedups = []
    for layer_sizes, row_count in MAIN_CASES + EXTRA_CASES:
        seconds = _time_swarms(layer_sizes, row_count)
        row = {"Case": format_case(layer_sizes, row_count)}
        for swarm in PEER_SWARMS:
            speedup = time_peer(python, swarm, layer_sizes, row_count) / seconds[swarm]
            row[swarm.upper()] = f"{seconds[swarm] * 1e6:,.1f} µs, {speedup:.1f}x"
            speedups.append(speedup)
        rows.append(row | {"ILSO": f"{seconds['ilso'] * 1e6:,.1f} µs"})
    title = f"Swarm search: {geometric_mean(speedups):.1f}x mealpy in geometric mean"
    yield title, pd.DataFrame(rows)


def time_peer(
    python: Path,
    swarm: str,
    layer_sizes: tuple[int, ...],
    row_count: int,
    iteration_count: int = ITERATION_COUNT,
) -> float:
    """Run peers.py on one thread with the interpreter `python`. Return seconds per evaluation."""
    arguments = (Path(__file__).with_name("peers.py"), swarm, iteration_count, row_count)
    command = list(map(str, (python, *arguments, *layer_sizes)))
    environment = os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, "1")
    return float(subprocess.check_output(command, env=environment).split()[-1])


def _time_swarms(layer_sizes: tuple[int, ...], row_count: int) -> dict[str, float]:
    """Return each swarm's seconds per evaluation in `fit`, including validation and scaling."""
    X, y = make_dataset(layer_sizes[0], row_count)
    seconds = {}
    for name, swarm_class in SWARMS.items():
        model = BPClassifier(
            layer_sizes[1:-1],
            swarm=swarm_class(POPULATION_SIZE, ITERATION_COUNT),
            bound=WEIGHT_BOUND,
            solver=None,
            n_networks=1,
            random_state=0,
        )
        seconds[name] = measure_min_seconds(partial(model.fit, X, y)) / model.n_evaluations_
    return seconds
