"""Tuned against untuned models, and the ensemble against every other default model."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from accuracy import format_interval, format_metrics
from clinical_tables import iter_clinical_tables
from commands import Tables
from sklearn.metrics import log_loss, roc_auc_score
from suite import DEVELOPMENT_TABLES

from riskflock.model_selection.scheduler import FitPlan, FitScheduler, Resources
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.search_space import DEFAULT_MODELS
from riskflock.study.check import CheckResult, check_table
from riskflock.study.settings import Settings, load_settings

ENSEMBLE = "ensemble"
MAX_ROWS = 1000  # a larger table is sampled at random, to bound the running time
FOLD_COUNT = 5
TUNING_VARIANTS = {"tuned": TuningSettings(), "untuned": TuningSettings(trials=0)}


def compare_default_models(data_directory: Path | None) -> Tables:
    """Yield the default models' nested cross-validated metrics, with and without tuning."""
    if data_directory is None:
        raise SystemExit("The selection benchmark requires --data; see docs/benchmarks.md.")
    records = [
        {"table": name, **record}
        for name, predictors, y in iter_clinical_tables(data_directory)
        for record in score_table(predictors.copy().assign(outcome=y))
    ]
    scores = pd.DataFrame(records).pivot(index="table", columns=["variant", "model"])
    auc = scores["auc"]
    loss = scores["loss"]
    held_out = auc.index.difference(DEVELOPMENT_TABLES)
    for title, names in {"all": auc.index, "held-out": held_out}.items():
        summary = _summarize_scores(auc.loc[names], loss.loc[names])
        yield f"Means over {title} {len(names)} tables, with 95% intervals", summary
    columns = {
        model: format_metrics(auc["tuned", model], loss["tuned", model], 3)
        for model in DEFAULT_MODELS
    }
    yield "AUC / log loss on each table", pd.DataFrame(columns).rename_axis("Table").reset_index()


def score_table(table: pd.DataFrame) -> list[dict[str, object]]:
    """Return the pooled out-of-fold AUC and log loss of each model and tuning variant."""
    records = []
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        table.sample(min(len(table), MAX_ROWS), random_state=0).to_csv(path, index=False)
        overrides = {
            "table.path": str(path),
            "table.outcome": "outcome",
            "validation.folds": FOLD_COUNT,
            "validation.repeats": 1,
        }
        settings = load_settings(None, overrides)
        check_result = check_table(settings)
        y = check_result.cohort.y
        for variant, tuning in TUNING_VARIANTS.items():
            predictions = _predict_folds(settings, check_result, tuning, Path(directory, variant))
            for model, predicted in predictions.items():
                risks = predicted.squeeze()
                auc = roc_auc_score(y, risks, multi_class="ovr")
                records.append(
                    {"variant": variant, "model": model, "auc": auc, "loss": log_loss(y, risks)}
                )
    return records


def _predict_folds(
    settings: Settings, check_result: CheckResult, tuning: TuningSettings, directory: Path
) -> dict[str, np.ndarray]:
    """Return each model's out-of-fold scores, computed as a study computes them."""
    cohort = check_result.cohort
    plan = FitPlan(cohort, check_result.folds, tuning, settings.seed)
    spaces = [settings.get_search_space(model) for model in settings.models]
    fingerprints = dict.fromkeys(settings.models, "benchmark")
    shape = (len(cohort.y), len(cohort.schema.outcome.score_columns))
    predictions = {model: np.full(shape, np.nan) for model in settings.models}
    with FitScheduler(plan, spaces, fingerprints, directory, Resources()).submit_tasks() as fits:
        for model, fold_index, fit in fits:
            if isinstance(fit, str):
                raise RuntimeError(f"{model} failed: {fit}")
            predictions[model][check_result.folds[fold_index].test] = fit.predicted
    return predictions


def _summarize_scores(auc: pd.DataFrame, loss: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model. The arguments' columns are (variant, model)."""
    models = list(DEFAULT_MODELS)
    summary = pd.DataFrame({"Model": models}, index=models)
    for variant in TUNING_VARIANTS:
        summary[f"AUC / log loss, {variant}"] = format_metrics(
            auc[variant].mean(), loss[variant].mean(), 4
        )
    for heading, values in {"AUC": auc, "Log loss": loss}.items():
        differences = values["tuned"] - values["untuned"]
        summary[f"{heading}, tuned - untuned"] = differences.apply(format_interval)
    others = loss["tuned"].drop(columns=ENSEMBLE)
    hindsight = "Best other model for each table, in hindsight"
    summary.loc[hindsight, "Model"] = hindsight
    others[hindsight] = others.min(axis=1)
    differences = others.rsub(loss["tuned", ENSEMBLE], axis=0)
    summary["Log loss, ensemble - model"] = differences.apply(format_interval)
    return summary
