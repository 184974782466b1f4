"""The default study on Pima with three seeds, and on a table of pure noise."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from commands import PARAMS_PATH, Tables, run_command

from riskflock.datasets import PIMA

SEEDS = (0, 1, 2)
# The noise table has Pima's shape and prevalence.
NOISE_SHAPE = (768, 8)
NOISE_PREVALENCE = 0.35


def measure_nested_performance() -> Tables:
    """Yield each default model's held-out metrics on Pima and on noise."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.standard_normal(NOISE_SHAPE)).add_prefix("x")
    noise["event"] = (rng.random(len(noise)) < NOISE_PREVALENCE).astype(int)
    with TemporaryDirectory() as directory:
        noise.to_csv(Path(directory, "noise.csv"), index=False)
        seed_metrics = [
            _run_study(directory, PIMA, "--params", PARAMS_PATH, "--seed", seed) for seed in SEEDS
        ]
        noise_metrics = _run_study(directory, "noise.csv", "--outcome", "event")
    pima_metrics = pd.concat(seed_metrics).groupby(level=0, sort=False).mean()
    table = pd.DataFrame(
        {
            "Pima AUC": pima_metrics["auc"],
            "Pima log loss": pima_metrics["log_loss"],
            "Noise AUC": noise_metrics["auc"],
        }
    )
    yield "Nested study", table.map("{:.3f}".format).rename_axis("Model").reset_index()


def _run_study(directory: str, *arguments: object) -> pd.DataFrame:
    """Run `riskflock run` with `arguments`, and return the metrics with one row for each model."""
    run_command(directory, "riskflock", "run", *arguments, "--out", "out")
    return pd.DataFrame(json.loads(Path(directory, "out", "metrics.json").read_text())).T
