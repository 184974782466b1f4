"""The default model compared with strong baselines, and each swarm compared with plain BP."""

import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from commands import Tables
from joblib import Parallel, delayed
from scipy.stats import t
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from suite import DEVELOPMENT_TABLES, HELD_OUT_TABLES, load_table
from threadpoolctl import threadpool_limits

from riskflock import BPClassifier
from riskflock.swarm import PSO, SWARMS

DEFAULT_MODEL = "BPClassifier()"
PLAIN_MODEL = "Plain BP"
RANDOM_SEARCH_MODEL = "BP from the best of 500 random starts"
MLP_MODEL = "MLPClassifier()"
BASELINE_MODELS = ["Logistic, cross-validated", "Random forest", "Gradient boosting", MLP_MODEL]


def build_models(seed: int) -> dict[str, BaseEstimator]:
    """Return the unfitted estimators by label."""
    logistic = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    baselines = [
        make_pipeline(StandardScaler(), logistic),
        RandomForestClassifier(random_state=seed),
        HistGradientBoostingClassifier(random_state=seed),
        make_pipeline(StandardScaler(), MLPClassifier(random_state=seed)),
    ]
    swarms = {
        **{f"{name.upper()}-BP": name for name in SWARMS if name != BPClassifier().swarm},
        # With no iterations, a swarm is a random search with the other swarms' evaluation budget.
        RANDOM_SEARCH_MODEL: PSO(population=500, iterations=0),
        PLAIN_MODEL: None,
    }
    return {
        DEFAULT_MODEL: BPClassifier(random_state=seed),
        **dict(zip(BASELINE_MODELS, baselines, strict=True)),
        **{name: BPClassifier(swarm=swarm, random_state=seed) for name, swarm in swarms.items()},
    }


def score_fold(
    table_name: str, X: np.ndarray, y: np.ndarray, split: tuple[np.ndarray, ...], seed: int
) -> list[dict[str, object]]:
    """Return each model's AUC, log loss and seconds for `split`, a pair of index arrays."""
    train_indices, test_indices = split
    X = SimpleImputer(strategy="median", add_indicator=True).fit(X[train_indices]).transform(X)
    records = []
    for model, estimator in build_models(seed).items():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            start_time = perf_counter()
            risks = estimator.fit(X[train_indices], y[train_indices]).predict_proba(X[test_indices])
            seconds = perf_counter() - start_time
        scores = risks[:, 1] if risks.shape[1] == 2 else risks
        auc = roc_auc_score(y[test_indices], scores, multi_class="ovr")
        metrics = {"auc": auc, "loss": log_loss(y[test_indices], risks), "seconds": seconds}
        records.append({"table": table_name, "model": model, **metrics})
    return records


def measure_accuracy(data_directory: Path | None) -> Tables:
    """Yield every model's cross-validated metrics on the tables in `data_directory`."""
    if data_directory is None:
        raise SystemExit("The accuracy benchmark requires --data; see docs/benchmarks.md.")
    tasks = []
    splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    for table_name in DEVELOPMENT_TABLES + HELD_OUT_TABLES:
        predictors, y = load_table(table_name, data_directory)
        X = pd.get_dummies(predictors).to_numpy(float)
        for seed, split in enumerate(splitter.split(X, y)):
            tasks.append(delayed(score_fold)(table_name, X, y, split, seed))
    records = pd.DataFrame(record for fold in Parallel(-1)(tasks) for record in fold)
    means = records.groupby(["table", "model"], sort=False).mean()
    auc, loss, seconds = (means[column].unstack(sort=False) for column in means)

    summary = pd.DataFrame({"Model": auc.columns}, index=auc.columns)
    subsets = {"All ten": auc.index, "Development": DEVELOPMENT_TABLES, "Held out": HELD_OUT_TABLES}
    for heading, names in subsets.items():
        summary[heading] = format_metrics(auc.loc[names].mean(), loss.loc[names].mean(), 4)
    summary["Time"] = (seconds.sum() / seconds[MLP_MODEL].sum()).map("{:.2f}x".format)
    networks = [model for model in auc if model not in [*BASELINE_MODELS, PLAIN_MODEL]]
    for heading, values in (("AUC - plain BP's", auc), ("Log loss - plain BP's", loss)):
        summary[heading] = values[networks].sub(values[PLAIN_MODEL], axis=0).apply(format_interval)
    yield "Mean AUC / mean log loss", summary

    columns = {
        model: format_metrics(auc[model], loss[model], 3)
        for model in [DEFAULT_MODEL, *BASELINE_MODELS]
    }
    yield "AUC / log loss on each table", pd.DataFrame(columns).rename_axis("Table").reset_index()


def format_metrics(auc: pd.Series, loss: pd.Series, decimal_places: int) -> pd.Series:
    """Return "AUC / log loss" for each entry of `auc` and `loss`."""
    format_value = f"{{:.{decimal_places}f}}".format
    return auc.map(format_value) + " / " + loss.map(format_value)


def format_interval(differences: pd.Series) -> str:
    """Return the mean of `differences`, with the half-width of its 95% confidence interval."""
    half_width = t.ppf(0.975, len(differences) - 1) * differences.sem()
    return f"{differences.mean():+.4f} ± {half_width:.4f}"
