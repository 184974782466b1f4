"""The diabetes paper's full fit, and BPImputer, compared with other libraries."""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cases import make_dataset, measure_min_seconds
from commands import PEER_PYTHON_VERSION, Tables, create_environment
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.neural_network import MLPClassifier
from swarms import PEER_PACKAGES, time_peer

from riskflock import BPImputer
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.replication.data import load_data
from riskflock.replication.hypertension import sample_masking_splits
from riskflock.replication.paper import ExperimentRun, load_paper

DIABETES_LAYER_SIZES = (8, 50, 50, 1)
DIABETES_ROW_COUNT = 686


def compare_paper_workloads() -> Tables:
    """Yield the time of the diabetes paper's fit, and the time and error of two imputers."""
    yield "The diabetes paper's fit", _compare_diabetes_fit()
    yield "Imputing", _compare_imputers()


def _compare_diabetes_fit() -> pd.DataFrame:
    """Time ILSO-BP, then as many evaluations in mealpy plus as many epochs in scikit-learn."""
    paper = load_paper("diabetes")
    X, y = make_dataset(DIABETES_LAYER_SIZES[0], DIABETES_ROW_COUNT)
    # The search space does not depend on the rows, so none are loaded.
    experiment = ExperimentRun(paper, paper.plan, paper.columns, None, 0, False)  # type: ignore[arg-type]
    model_spec = experiment.build_search_space("ilso-bp").build_model_spec({})
    model = model_spec.build_estimator(OUTCOME_REGISTRY["binary"], 0)
    seconds = measure_min_seconds(partial(model.fit, X, y))

    python = create_environment(".peers", PEER_PACKAGES, PEER_PYTHON_VERSION)
    seconds_per_evaluation = time_peer(
        python, "pso", DIABETES_LAYER_SIZES, DIABETES_ROW_COUNT, iteration_count=500
    )
    mlp = MLPClassifier(
        DIABETES_LAYER_SIZES[1:-1],
        activation="tanh",
        solver="sgd",
        batch_size=DIABETES_ROW_COUNT,
        learning_rate_init=0.1,
        momentum=0,
        alpha=0,
        shuffle=False,
        max_iter=model.n_iter_,
        n_iter_no_change=model.n_iter_,
    )
    with warnings.catch_warnings(action="ignore"):
        mlp_seconds = measure_min_seconds(partial(mlp.fit, X, y))
    peer_seconds = seconds_per_evaluation * model.n_evaluations_ + mlp_seconds
    row = {
        "Work": f"{model.n_evaluations_:,} evaluations, {model.n_iter_:,} epochs",
        "ILSO-BP s": f"{seconds:.1f}",
        "mealpy and MLPClassifier s": f"{peer_seconds:.1f}",
        "Ratio": f"{peer_seconds / seconds:.1f}x",
    }
    return pd.DataFrame([row])


def _compare_imputers(seed_count: int = 100) -> pd.DataFrame:
    """Fit each imputer on the training rows and the masked rows, and score it on the latter."""
    paper = load_paper("hypertension")
    with TemporaryDirectory() as directory:
        data = load_data(paper, None, None, Path(directory))
    column_index = data.rows.names.index(str(data.columns.masked))
    records = []
    for seed in range(seed_count):
        experiment = ExperimentRun(paper, paper.plan, data.columns, data.rows, seed, False)
        masked, training, _ = sample_masking_splits(experiment)
        masked_count = len(masked.y)
        X = np.vstack([masked.X, training.X])
        X[:masked_count, column_index] = np.nan
        for imputer in (BPImputer(random_state=seed), IterativeImputer(random_state=seed)):
            imputed = imputer.fit_transform(X)[:masked_count, column_index]
            errors = imputed - masked.X[:, column_index]
            seconds = measure_min_seconds(partial(imputer.fit_transform, X), max_repeats=1)
            records.append(
                {
                    "Imputer": type(imputer).__name__,
                    "ms": 1e3 * seconds,
                    "MAE, minutes": np.abs(errors).mean(),
                    "RMSE, minutes": np.sqrt(np.mean(errors**2)),
                }
            )
    return pd.DataFrame(records).groupby("Imputer").mean().round(1).reset_index()
