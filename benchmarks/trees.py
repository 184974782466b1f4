"""The random forest and boosting, compared with scikit-learn's and XGBoost's on one thread.

XGBoost is not a dependency: uv run --with xgboost-cpu python benchmarks/run.py trees
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from cases import measure_min_seconds
from commands import Tables
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
lazy import xgboost

from riskflock.models.baselines import GradientBoosting, RandomForest
from riskflock.outcomes import OUTCOME_REGISTRY

TABLE_SHAPES = [(500, 12), (50_000, 50), (500, 5_000)]
TEST_ROW_COUNT = 2_000
XGBOOST_BINS = 32  # it is faster with these than with its default, and as accurate
BOOTSTRAP_FRACTION = 1 - 1 / np.e  # XGBoost samples without replacement


def make_table(row_count: int, feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return normal features, and an outcome that depends on five, with an interaction."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, feature_count)).round(2)
    logits = X[:, :3].sum(axis=1) + 2 * X[:, 3] * (X[:, 4] > 0)
    return X, (logits + rng.logistic(size=row_count) > 0).astype(int)


def build_boosting_classifiers(X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Return each library's boosting, with riskflock's defaults as far as it has the settings."""
    spec = GradientBoosting().resolve_auto_parameters(X, y, OUTCOME_REGISTRY["binary"])
    return {
        "riskflock": spec.build_classifier(0),
        "scikit-learn": HistGradientBoostingClassifier(
            **spec.model_dump(exclude={"subsample"}), early_stopping=False, random_state=0
        ),
        "XGBoost": xgboost.XGBClassifier(
            n_estimators=spec.max_iter,
            learning_rate=spec.learning_rate,
            max_depth=spec.max_depth,
            reg_lambda=spec.l2_regularization,
            subsample=spec.subsample,
            colsample_bynode=spec.max_features,
            min_child_weight=2,
            max_bin=min(XGBOOST_BINS, int(spec.max_bins)),
            n_jobs=1,
        ),
    }


def build_forest_classifiers(X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Return each library's forest. XGBoost's is a regressor, whose leaves hold mean outcomes."""
    spec = RandomForest().resolve_auto_parameters(X, y, OUTCOME_REGISTRY["binary"])
    return {
        "riskflock": spec.build_classifier(0),
        "scikit-learn": RandomForestClassifier(
            **spec.model_dump(exclude={"max_columns"}), random_state=0
        ),
        "XGBoost": xgboost.XGBRegressor(
            n_estimators=1,
            num_parallel_tree=spec.n_estimators,
            learning_rate=1,
            max_depth=0,
            reg_lambda=0,
            subsample=BOOTSTRAP_FRACTION * (spec.max_samples or len(X)) / len(X),
            colsample_bynode=spec.max_features,
            min_child_weight=spec.min_samples_leaf,
            max_bin=XGBOOST_BINS,
            n_jobs=1,
        ),
    }


def compare_tree_libraries() -> Tables:
    """Yield each library's time for one fit, and its log loss on new rows."""
    rows = []
    builders = {"Boosting": build_boosting_classifiers, "Forest": build_forest_classifiers}
    for row_count, feature_count in TABLE_SHAPES:
        X, y = make_table(row_count + TEST_ROW_COUNT, feature_count)
        X_train, X_test = np.split(X, [row_count])
        y_train, y_test = np.split(y, [row_count])
        for model, build_estimators in builders.items():
            row = {"Table": f"{row_count:,} x {feature_count:,}", "Model": model}
            seconds = {}
            for library, estimator in build_estimators(X_train, y_train).items():
                seconds[library] = measure_min_seconds(partial(estimator.fit, X_train, y_train))
                if hasattr(estimator, "predict_proba"):
                    risks = estimator.predict_proba(X_test)[:, 1]
                else:
                    risks = estimator.predict(X_test).clip(0, 1)
                ratio = seconds[library] / seconds["riskflock"]
                row[f"{library} s"] = f"{seconds[library]:.3f} ({ratio:.1f}x)"
                row[f"{library} log loss"] = f"{log_loss(y_test, risks):.3f}"
            rows.append(row)
    yield "One fit of each tree library", pd.DataFrame(rows)
