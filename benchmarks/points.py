"""A six-item points score against the network: accuracy, and cost in the default study."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd
from commands import PARAMS_PATH, Tables, run_command
from sklearn.metrics import log_loss, roc_auc_score
from suite import load_table

from riskflock.datasets import PIMA
from riskflock.model_selection.nested import fit_fold
from riskflock.models.search_space import DEFAULT_MODELS
from riskflock.study.check import check_table
from riskflock.study.settings import load_settings

BINARY_TABLES = ("alzheimer", "heart", "hepatitis", "hypertension", "hypothyroid", "liver", "wdbc")
MODELS = ("ssa-bp", "logistic", "points")
TIMING_REPEATS = 2


def compare_points_accuracy(data_directory: Path | None) -> Tables:
    """Yield each untuned model's mean AUC and log loss over the default folds of each table."""
    rows = {}
    for name in BINARY_TABLES if data_directory else ["pima"]:
        table, y = load_table(name, data_directory or Path())
        rows[name] = _cross_validate(table.copy().assign(event=y))
    results = pd.DataFrame(rows).T
    results.loc["mean"] = results.mean()
    yield "Points score", results.map("{:.3f}".format).rename_axis("Table").reset_index()


def _cross_validate(table: pd.DataFrame) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        table.to_csv(path, index=False)
        settings = load_settings(
            {
                "table": {"path": str(path), "outcome": "event"},
                "tuning": {"trials": 0},
                "models": dict.fromkeys(MODELS),
            }
        )
        check_result = check_table(settings)
    cohort = check_result.cohort
    values: dict[str, list[float]] = {}
    for model in MODELS:
        for fold in check_result.folds:
            space = settings.get_search_space(model)
            predicted = fit_fold(space, cohort, fold, settings.tuning, settings.seed).predicted
            y = cohort.y[fold.test]
            values.setdefault(f"{model} AUC", []).append(roc_auc_score(y, predicted))
            values.setdefault(f"{model} log loss", []).append(log_loss(y, predicted))
    return {column: fmean(fold_values) for column, fold_values in values.items()}


def measure_points_cost() -> Tables:
    """Yield the shortest time of the default Pima study, without and with points."""
    model_lists = {"Default": DEFAULT_MODELS, "With points": (*DEFAULT_MODELS, "points")}
    seconds: dict[str, list[float]] = {label: [] for label in model_lists}
    for _ in range(TIMING_REPEATS):
        for label, models in model_lists.items():
            options = ["--params", PARAMS_PATH, "--models", ",".join(models), "--out", "out"]
            with TemporaryDirectory() as directory:
                start_time = perf_counter()
                run_command(directory, "riskflock", "run", PIMA, *options)
                seconds[label].append(perf_counter() - start_time)
    default_seconds, points_seconds = map(min, seconds.values())
    row = {
        "Default study, s": f"{default_seconds:.1f}",
        "With points, s": f"{points_seconds:.1f}",
        "Added": f"{points_seconds / default_seconds - 1:.1%}",
    }
    yield "The cost of points", pd.DataFrame([row])
