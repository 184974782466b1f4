"""Zou Qiong et al.: a univariate screen, LASSO, odds ratios and five classifiers, on two splits."""

from itertools import islice

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from riskflock.estimators import BPClassifier
from riskflock.network import Objective, compute_net_outputs
from riskflock.network.levenberg_marquardt import iter_levenberg_marquardt_epochs
from riskflock.preprocessing import TableEncoder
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
from riskflock.stats.lasso import LassoPath
from riskflock.stats.odds import compute_odds_ratios
from riskflock.stats.univariate import compare_groups

GRID_SEARCHED_MODELS = ("logistic", "knn", "svm", "bp")
PUBLISHED_METRICS = ("accuracy %", "precision %", "sensitivity %", "specificity %", "F1 %", "AUC")
VALIDATION_FRACTION = 0.2


def run_protocol(run: ExperimentRun) -> ExperimentResult:
    """Select predictors and compare the classifiers, for each train/test split of the plan."""
    result = ExperimentResult()
    for split_name, test_fraction in run.plan["splits"].items():
        train, test = split_patients(run.rows, test_fraction, run.seed)
        # Leak: the univariate screen is fitted on all rows.
        screen_data = run.rows if run.leaky else train
        result.tables[f"univariate {split_name}"] = _build_univariate_table(screen_data)
        screened = run.fit_steps(screen_data, "univariate_screen")
        result.metrics[f"{split_name} predictors after the screen"] = len(screened.names)
        train = run.fit_steps(apply_fitted_steps(screened, train), "lasso")
        _record_selection(split_name, train, result)

        train = run.fit_steps(train, "encode", "scale")
        _compare_models(split_name, run, train, apply_fitted_steps(train, test), result)
    return result


def _build_univariate_table(data: PreprocessedData) -> pd.DataFrame:
    records = []
    for name, values in zip(data.names, data.X.T, strict=True):
        if comparison := compare_groups(values, data.y, name in data.levels):
            levels = enumerate(data.levels.get(name, []))
            level_text = " / ".join(level for code, level in levels if (values == code).any())
            records.append((name, level_text, *comparison.summaries, comparison.test, comparison.p))
    return pd.DataFrame(records, columns=["predictor", "levels", "no event", "event", "test", "p"])


def _record_selection(split_name: str, train: PreprocessedData, result: ExperimentResult) -> None:
    """Add the LASSO path, and the odds ratios of the selected predictors, to `result`."""
    lasso_path = train.fitted_steps["lasso"].path_
    encoded = train.fit_transform_step("encode", TableEncoder(reference=True))
    odds = compute_odds_ratios(encoded.X, encoded.y)
    terms = encoded.get_feature_names()
    result.tables[f"odds ratios {split_name}"] = pd.DataFrame(
        {
            "term": terms,
            "b": odds.coefficients,
            "odds ratio": odds.ratios,
            "lower": odds.limits[:, 0],
            "upper": odds.limits[:, 1],
        }
    )
    metrics = {
        "lambda.1se": lasso_path.lambdas[lasso_path.one_se_index],
        "predictors after LASSO": len(train.names),
        "logistic intercept": odds.intercept,
        "Nagelkerke R2": odds.nagelkerke,
    }
    result.add_metrics(split_name, metrics)
    result.add_metrics(f"{split_name} b of", dict(zip(terms, odds.coefficients, strict=True)))
    result.panels.append(_build_lasso_panel(split_name, lasso_path))


def _build_lasso_panel(split_name: str, path: LassoPath) -> Panel:
    log_lambdas = np.log(path.lambdas)
    series = {
        "mean": (log_lambdas, path.deviance),
        "+ 1 SE": (log_lambdas, path.deviance + path.error),
        "- 1 SE": (log_lambdas, path.deviance - path.error),
    }
    marks = {"lambda.min": log_lambdas[path.best], "lambda.1se": log_lambdas[path.one_se_index]}
    return Panel("lines", f"LASSO, {split_name}", "log lambda", "Deviance", series, marks)


def _compare_models(
    split_name: str,
    run: ExperimentRun,
    train: PreprocessedData,
    test: PreprocessedData,
    result: ExperimentResult,
) -> None:
    """Fit the five classifiers, and add their training and test metrics to `result`."""
    models = {}
    for model_name in GRID_SEARCHED_MODELS:
        space = run.build_search_space(model_name)
        values = search_grid(space, train, run.plan["tuning_folds"], run.seed)
        models[model_name] = fit_model(space.build_model_spec(values), train, run.seed)
        result.add_metrics(f"{split_name} {model_name}", values)
    hidden_units = models["bp"].hidden_layer_sizes[0]
    result.metrics[f"{split_name} hidden units"] = hidden_units

    if run.leaky:
        # Leak: half of the paper's fitness is the accuracy on the test rows.
        swarm_train = train
        validation = test
    else:
        swarm_train, validation = split_patients(train, VALIDATION_FRACTION, run.seed)
    models["ssa-bp"], fitness_curve = _fit_ssa_bp(run, hidden_units, swarm_train, validation)
    result.metrics[f"{split_name} SSA's best iteration"] = int(fitness_curve.argmax())
    series = {"SSA": (np.arange(len(fitness_curve)), fitness_curve)}
    result.panels.append(
        Panel("lines", f"SSA, {split_name}", "Iteration", "Mean of two accuracies", series)
    )

    for model_name, model in models.items():
        for subset_name, data in (("training", train), ("test", test)):
            metrics = compute_binary_metrics(data.y, predict_risks(model, data.X))
            result.add_metrics(
                f"{split_name} {model_name} {subset_name}",
                {name: metrics[name] for name in PUBLISHED_METRICS},
            )
    result.panels.append(_build_test_risk_panel(split_name, models, test))


def _build_test_risk_panel(
    split_name: str, models: dict[str, BaseEstimator], test: PreprocessedData
) -> Panel:
    risks = {name: predict_risks(models[name], test.X) for name in ("bp", "ssa-bp")}
    order = test.y.argsort(kind="stable")
    series = {
        label: (np.arange(len(order)), values[order])
        for label, values in ({"observed": test.y} | risks).items()
    }
    return Panel("points", f"Test rows, {split_name}", "Patient", "Risk", series, is_private=True)


def _fit_ssa_bp(
    run: ExperimentRun, hidden_units: int, train: PreprocessedData, validation: PreprocessedData
) -> tuple[BPClassifier, np.ndarray]:
    """Return the paper's SSA-BP network, and the best fitness at each iteration.

    Each candidate is trained on `train` for `candidate_epochs`. Its fitness is the mean of its
    accuracies on `train` and `validation`.
    """
    model_spec = run.build_search_space("ssa-bp", hidden_units=hidden_units).build_model_spec({})
    model = model_spec.build_estimator(train.outcome_type, run.seed)
    swarm = model.swarm
    # One epoch without the swarm initializes `network_` and `head_`.
    model.set_params(swarm=None, max_iter=1).fit(train.X, train.y)
    objective = Objective(model.network_, model.head_, train.X, np.eye(2)[train.y], dtype=float)

    def train_candidates(initial_weights: np.ndarray) -> np.ndarray:
        states = iter_levenberg_marquardt_epochs(objective, initial_weights)
        *_, final_state = islice(states, run.plan["candidate_epochs"] + 1)
        return final_state.weights

    def compute_error_rates(initial_weights: np.ndarray) -> np.ndarray:
        weights = train_candidates(initial_weights)
        train_errors, validation_errors = (
            (compute_net_outputs(model.network_, weights, data.X).argmax(axis=1) != data.y).mean(
                axis=1
            )
            for data in (train, validation)
        )
        return (train_errors + validation_errors) / 2

    bounds = np.full(model.network_.n_weights, model.bound)
    search_result = swarm.minimize(compute_error_rates, -bounds, bounds, run.seed)
    model.weights_ = train_candidates(search_result.x[None])
    return model, 1 - search_result.curve
