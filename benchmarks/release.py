"""Whole studies compared with release 0.2.0, in the same run."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from commands import Tables, create_release_environment, run_command
from reading import CATEGORICAL_PREDICTOR_COUNT, write_cohort
from suite import read_pima

RELEASE_MODELS = ("ssa-bp", "ilso-bp", "bp", "logistic", "random-forest", "gradient-boosting")
TABLE_ARGUMENTS = ("a.csv", "--outcome", "event")
SAME_WORK_OPTIONS = ("--models", ",".join(RELEASE_MODELS), "--repeats", 1, "--out", "results")
WIDE_SHAPE = (500, 5_000)

# Runs a study with the programs of a `bin` directory, in a working directory. Returns seconds.
type Study = Callable[[Path, Path], float]


def compare_studies() -> Tables:
    """Yield both releases' time for each study, and their mean AUC over `RELEASE_MODELS`."""
    bin_directories = {
        "0.2.0": create_release_environment().parent,
        "Now": Path(sys.executable).parent,
    }
    studies: dict[str, Study] = {
        "The first `dvc repro` on Pima, with each release's defaults": _reproduce_project,
        "`run` on Pima": _run_on_pima,
        "`run` on 500 x 5,000, with two trials": _run_on_wide_table,
    }
    rows = []
    for label, study in studies.items():
        row = {"Study": label}
        seconds = {}
        for release, bin_directory in bin_directories.items():
            with TemporaryDirectory() as directory:
                seconds[release] = study(bin_directory, Path(directory))
                metrics = json.loads(Path(directory, "results/metrics.json").read_text())
            auc = pd.DataFrame(metrics).loc["auc", list(RELEASE_MODELS)].mean()
            row[release] = f"{seconds[release]:.1f} s, AUC {auc:.4f}"
        rows.append(row | {"Speedup": f"{seconds['0.2.0'] / seconds['Now']:.2f}x"})
    yield "A study, against 0.2.0", pd.DataFrame(rows)


def _write_pima(directory: Path) -> None:
    read_pima().rename(columns={"diabetes": "event"}).to_csv(directory / "a.csv", index=False)


def _reproduce_project(bin_directory: Path, directory: Path) -> float:
    """Time `dvc repro` with an empty cache of compiled code, as after an installation."""
    _write_pima(directory)
    run_command(directory, bin_directory / "riskflock", "init", *TABLE_ARGUMENTS, "--out", ".")
    search_path = os.pathsep.join([str(bin_directory), os.environ["PATH"]])
    with TemporaryDirectory() as cache_directory:
        variables = (f"PATH={search_path}", f"NUMBA_CACHE_DIR={cache_directory}")
        return run_command(directory, "env", *variables, "dvc", "repro").seconds


def _run_on_pima(bin_directory: Path, directory: Path) -> float:
    _write_pima(directory)
    command = (bin_directory / "riskflock", "run", *TABLE_ARGUMENTS, *SAME_WORK_OPTIONS)
    return run_command(directory, *command).seconds


def _run_on_wide_table(bin_directory: Path, directory: Path) -> float:
    row_count, predictor_count = WIDE_SHAPE
    write_cohort(directory / "a.csv", row_count, predictor_count - CATEGORICAL_PREDICTOR_COUNT, 10)
    command = (bin_directory / "riskflock", "run", *TABLE_ARGUMENTS, *SAME_WORK_OPTIONS)
    return run_command(directory, *command, "--trials", 2).seconds
