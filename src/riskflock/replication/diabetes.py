"""The improved lion swarm paper: SMOTE, RFE, baselines, an ablation and a feature count sweep."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from riskflock.models.search_space import is_swarm_model
from riskflock.preprocessing.data import PreprocessedData
from riskflock.replication.fitting import (
    apply_fitted_steps,
    compute_binary_metrics,
    fit_model,
    predict_risks,
    search_grid,
    split_patients,
)
from riskflock.replication.paper import ExperimentResult, ExperimentRun
from riskflock.report.panels import Panel
from riskflock.stats.curves import compute_roc_curve
from riskflock.swarm import ILSO, LSO

BASELINE_COMPARISON = ("ilso-bp", "knn", "svm", "random-forest", "naive-bayes", "decision-tree")
ABLATION = ("bp", "lso-bp", "ilso-bp")
MAX_ELIMINATED_FEATURES = 4
# The chart label of each per-class metric.
CLASS_METRIC_LABELS = frozendict(
    {
        "precision": "precision, positive",
        "sensitivity": "recall, positive",
        "F1": "F1, positive",
        "precision of the negatives": "precision, negative",
        "specificity": "recall, negative",
        "F1 of the negatives": "F1, negative",
    }
)


def run_protocol(run: ExperimentRun) -> ExperimentResult:
    """Tune, fit and test each of the paper's models, then sweep the number of features."""
    result = ExperimentResult()
    train, test = split_and_oversample(run, use_smote=True)
    result.metrics["test rows"] = len(test.y)
    result.metrics["features kept by RFE"] = len(run.fit_steps(train, "rfe").names)

    train = run.fit_steps(train, "encode", "scale")
    test = apply_fitted_steps(train, test)
    roc_curves = {}
    for model_name in run.paper.models:
        space = run.build_search_space(model_name)
        values = search_grid(space, train, run.plan["tuning_folds"], run.seed)
        start_time = perf_counter()
        model = fit_model(space.build_model_spec(values), train, run.seed)
        fit_seconds = perf_counter() - start_time
        risks = predict_risks(model, test.X)
        result.add_metrics(model_name, compute_binary_metrics(test.y, risks))
        if model_name in ABLATION:
            result.metrics[f"{model_name} seconds"] = fit_seconds
        if is_swarm_model(model_name):
            result.metrics[f"{model_name} evaluations"] = model.n_evaluations_
        roc_curves[model_name] = compute_roc_curve(test.y, risks)

    roc_series = {model_name: roc_curves[model_name] for model_name in BASELINE_COMPARISON}
    result.panels += [
        _build_cub_factor_panel(),
        Panel("lines", "ROC", "1 - specificity", "Sensitivity", roc_series),
        _build_class_metric_panel("Baselines", BASELINE_COMPARISON, result.metrics),
        _build_class_metric_panel("Ablation", ABLATION, result.metrics),
    ]
    _sweep_feature_count(run, result)
    return result


def split_and_oversample(
    run: ExperimentRun, use_smote: bool
) -> tuple[PreprocessedData, PreprocessedData]:
    """Return the training rows, oversampled if `use_smote`, and the test rows."""
    train, test = split_patients(
        run.rows, run.plan["test_fraction"], run.seed, stratified=not run.leaky
    )
    if use_smote:
        train = run.fit_steps(train, "smote")
    if not run.leaky:
        return train, test
    # Leak: the rows are pooled and split again, so the test set contains synthetic rows.
    pooled = replace(
        train, X=np.vstack([train.X, test.X]), y=np.concatenate([train.y, test.y]), groups=None
    )
    return split_patients(pooled, run.plan["second_test_fraction"], run.seed + 1, stratified=False)


def _build_cub_factor_panel() -> Panel:
    progress = np.linspace(0, 1, 101)
    series = {
        swarm.__name__: (progress, list(map(swarm.compute_cub_factor, progress)))
        for swarm in (LSO, ILSO)
    }
    return Panel("lines", "The cubs' disturbance factor", "Progress", "Steps", series)


def _build_class_metric_panel(
    title: str, model_names: tuple[str, ...], metrics: dict[str, float]
) -> Panel:
    labels = list(CLASS_METRIC_LABELS.values())
    series = {
        model_name: (labels, [metrics[f"{model_name} {name} %"] for name in CLASS_METRIC_LABELS])
        for model_name in model_names
    }
    return Panel("bars", title, "", "%", series)


def _sweep_feature_count(run: ExperimentRun, result: ExperimentResult) -> None:
    """Add ILSO-BP's test accuracy for each number of features that RFE selects to `result`."""
    total_count = len(run.rows.names)
    feature_counts = list(range(max(1, total_count - MAX_ELIMINATED_FEATURES), total_count + 1))
    series = {}
    for label, use_smote in (("without SMOTE", False), ("with SMOTE", True)):
        train, test = split_and_oversample(run, use_smote)
        accuracies = []
        for feature_count in feature_counts:
            selected = run.fit_steps(train, "rfe", "encode", "scale", rfe={"keep": feature_count})
            model = fit_model(
                run.build_search_space("ilso-bp").build_model_spec({}), selected, run.seed
            )
            accuracy = 100 * model.score(selected.transform(test.X), test.y)
            accuracies.append(accuracy)
            result.metrics[f"{feature_count} features {label} accuracy %"] = accuracy
        series[label] = (feature_counts, accuracies)
    result.panels.append(
        Panel("lines", "ILSO-BP by feature count", "Features", "Accuracy %", series)
    )
