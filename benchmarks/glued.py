"""A reference SSA-BP study, built from mealpy, scikit-learn, Optuna and MLflow.

It runs on Python 3.12 in a separate environment, because mealpy pins an old NumPy. Its argument is
a JSON file with the settings and the outer folds. It prints the held-out metrics and the number of
loss evaluations.

It matches riskflock's study: five averaged networks, each initialized by a sparrow search and
stopped early on a held-out fifth; preprocessing fitted once for each inner fold; folds fitted in
parallel; batched logging; and a registered model. It writes no report.
"""

import json
import sys
from pathlib import Path
from time import time
from typing import NamedTuple, Self
from warnings import catch_warnings

import numpy as np
import optuna
import pandas as pd
from joblib import Parallel, delayed
from mealpy import SSA, FloatVar
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

SETTINGS = json.loads(Path(sys.argv[1]).read_text())
NETWORK_COUNT = 5
INNER_FOLD_COUNT = 3
MAX_CURVE_POINTS = 60
MIN_RISK = 1e-9


def unpack_weights(weights: np.ndarray, input_count: int, hidden_count: int) -> list[np.ndarray]:
    """Split a flat vector into the hidden layer's matrix and biases, then the output layer's."""
    matrix_end = input_count * hidden_count
    biases_end = matrix_end + hidden_count
    matrix = weights[:matrix_end].reshape(input_count, hidden_count)
    return [matrix, weights[matrix_end:biases_end], weights[biases_end:-1, None], weights[-1:]]


class PreinitializedMLP(MLPClassifier):
    """An MLP that starts from `initial_weights`, as `unpack_weights` returns them."""

    initial_weights: list[np.ndarray]

    def _init_coef(self, fan_in: int, fan_out: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        matrix = self.initial_weights.pop(0)
        biases = self.initial_weights.pop(0)
        return matrix.astype(dtype), biases.astype(dtype)


class SparrowEnsemble:
    """`NETWORK_COUNT` networks with the hyperparameters `values`, averaged on the logit scale."""

    def __init__(self, values: dict, seed: int) -> None:
        self.values = values
        self.seed = seed
        self.evaluation_count = 0
        self.networks: list[PreinitializedMLP] = []
        self.fitness_curve: list[float] = []

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Search for each network's initial weights, then train it."""
        X = X.astype(np.float32)
        splits = StratifiedKFold(NETWORK_COUNT, shuffle=True, random_state=self.seed).split(X, y)
        for seed, (train_indices, _) in enumerate(splits, self.seed):
            network = PreinitializedMLP(
                (self.values["hidden_units"],),
                "tanh",
                # scikit-learn divides alpha by the row count.
                alpha=self.values["alpha"] * len(train_indices),
                batch_size=len(X),
                learning_rate_init=0.02,
                max_iter=500,
                shuffle=False,
                early_stopping=True,
                validation_fraction=0.2,
                n_iter_no_change=30,
                random_state=seed,
            )
            network.initial_weights = self.search_weights(X[train_indices], y[train_indices], seed)
            with catch_warnings(action="ignore"):  # batch_size is clipped to the training rows
                self.networks.append(network.fit(X, y))
        return self

    def search_weights(self, X: np.ndarray, y: np.ndarray, seed: int) -> list[np.ndarray]:
        """Return the weights with the lowest log loss that mealpy's sparrow search finds."""
        values = self.values
        input_count = X.shape[1]
        hidden_count = values["hidden_units"]
        signs = (1 - 2 * y).astype(np.float32)

        def compute_loss(weights: np.ndarray) -> float:
            self.evaluation_count += 1
            matrix, biases, output_matrix, output_bias = unpack_weights(
                weights.astype(np.float32), input_count, hidden_count
            )
            scores = np.tanh(X @ matrix + biases) @ output_matrix[:, 0] + output_bias
            return float(np.logaddexp(0, signs * scores).mean())

        # mealpy's SSA evaluates more losses per iteration, so it runs fewer iterations.
        population_size = SETTINGS["population"]
        scout_count = values["scout_share"] * population_size
        evaluation_budget = SETTINGS["iterations"] * (population_size + max(1, round(scout_count)))
        swarm = SSA.OriginalSSA(
            round(evaluation_budget / (2 * population_size - int(scout_count))),
            population_size,
            values["safety_threshold"],
            values["producer_share"],
            values["scout_share"],
        )
        bounds = np.full((input_count + 2) * hidden_count + 1, values["bound"])
        problem = {"obj_func": compute_loss, "bounds": FloatVar(-bounds, bounds), "log_to": None}
        best_agent = swarm.solve(problem | {"minmax": "min"}, seed=seed)
        self.fitness_curve = swarm.history.list_global_best_fit
        return unpack_weights(best_agent.solution, input_count, hidden_count)

    def predict_risks(self, X: np.ndarray) -> np.ndarray:
        """Return the risk of the event, shape (n_rows,)."""
        risks = np.array([network.predict_proba(X)[:, 1] for network in self.networks])
        risks = risks.astype(float).clip(MIN_RISK, 1 - MIN_RISK)
        return 1 / (1 + np.exp(-np.log(risks / (1 - risks)).mean(axis=0)))

    def get_curves(self) -> dict[str, list[float]]:
        """Return the last network's fitness curve and training loss curve."""
        training_loss = self.networks[-1].loss_curve_[:MAX_CURVE_POINTS]
        return {"swarm_fitness": self.fitness_curve, "training_loss": training_loss}


class TunedFit(NamedTuple):
    """The fitted preprocessing and model, the trials, and the total number of loss evaluations."""

    preprocessing: Pipeline
    model: SparrowEnsemble
    trials: list[optuna.trial.FrozenTrial]
    evaluation_count: int


def fit_preprocessing(X: np.ndarray) -> Pipeline:
    """Return median imputation and standardization, fitted on `X`."""
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    return make_pipeline(imputer, StandardScaler()).fit(X)


def tune_and_fit(X: np.ndarray, y: np.ndarray, seed: int) -> TunedFit:
    """Tune the hyperparameters on inner folds, then fit on all of `X`."""
    inner_folds = []
    splitter = StratifiedKFold(INNER_FOLD_COUNT, shuffle=True, random_state=seed)
    for train_indices, test_indices in splitter.split(X, y):
        preprocessing = fit_preprocessing(X[train_indices])
        X_train = preprocessing.transform(X[train_indices])
        X_test = preprocessing.transform(X[test_indices])
        inner_folds.append((X_train, y[train_indices], X_test, y[test_indices]))

    def evaluate_trial(trial: optuna.Trial) -> float:
        trial.suggest_int("hidden_units", 4, 32, log=True)
        trial.suggest_float("alpha", 0.0001, 0.02, log=True)
        trial.suggest_float("bound", 0.05, 1.0, log=True)
        trial.suggest_float("producer_share", 0.1, 0.7)
        trial.suggest_float("scout_share", 0.05, 0.3)
        trial.suggest_float("safety_threshold", 0.5, 0.999)
        models = []
        losses = []
        for X_train, y_train, X_test, y_test in inner_folds:
            models.append(SparrowEnsemble(trial.params, seed).fit(X_train, y_train))
            losses.append(log_loss(y_test, models[-1].predict_risks(X_test)))
        trial.set_user_attr("evaluations", sum(model.evaluation_count for model in models))
        trial.set_user_attr("curves", models[0].get_curves())
        return float(np.mean(losses))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=seed))
    study.optimize(evaluate_trial, SETTINGS["trials"])
    preprocessing = fit_preprocessing(X)
    model = SparrowEnsemble(study.best_params, seed).fit(preprocessing.transform(X), y)
    tuning_evaluations = sum(trial.user_attrs["evaluations"] for trial in study.trials)
    return TunedFit(preprocessing, model, study.trials, model.evaluation_count + tuning_evaluations)


def log_study(fit: TunedFit, metrics: dict[str, float]) -> None:
    """Log a run with one child run for each trial, and register the model in MLflow."""
    # Python 3.12 has no lazy imports, and training does not require MLflow.
    import mlflow
    from mlflow.entities import Metric, Param

    def log_batch(run: mlflow.ActiveRun, values: dict, series: dict[str, list[float]]) -> None:
        timestamp = int(time() * 1000)
        points = [
            Metric(name, value, timestamp, step)
            for name in series
            for step, value in enumerate(series[name])
        ]
        params = [Param(name, str(value)) for name, value in values.items()]
        mlflow.MlflowClient().log_batch(run.info.run_id, points, params)

    preprocessing, model, trials, _ = fit

    class ServedModel(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):  # noqa: ANN001, ANN202
            return model.predict_risks(preprocessing.transform(model_input.to_numpy()))

    mlflow.set_experiment("glued")
    with mlflow.start_run(run_name="ssa-bp") as parent_run:
        metric_series = {name: [value] for name, value in metrics.items()}
        log_batch(parent_run, model.values, model.get_curves() | metric_series)
        for trial in trials:
            with mlflow.start_run(nested=True) as child_run:
                series = trial.user_attrs["curves"] | {"loss": [trial.value]}
                log_batch(child_run, trial.params, series)
        mlflow.pyfunc.log_model(
            name="model",
            python_model=ServedModel(),
            pip_requirements=["numpy", "scikit-learn"],
            registered_model_name="glued",
        )


def main() -> None:
    """Run the study, and print its metrics as JSON."""
    table = pd.read_csv(SETTINGS["table"])
    y = table.pop(SETTINGS["outcome"]).to_numpy()
    X = pd.get_dummies(table).to_numpy(float)
    fold_numbers = np.array(SETTINGS["folds"])
    test_masks = [fold_numbers == number for number in np.unique(fold_numbers)]
    train_masks = [np.ones(len(y), bool), *(~mask for mask in test_masks)]
    final_fit, *fold_fits = Parallel(SETTINGS["jobs"])(
        delayed(tune_and_fit)(X[mask], y[mask], 100 * SETTINGS["seed"] + 10 * index)
        for index, mask in enumerate(train_masks)
    )
    risks = np.empty(len(y))
    for mask, fit in zip(test_masks, fold_fits, strict=True):
        risks[mask] = fit.model.predict_risks(fit.preprocessing.transform(X[mask]))
    metrics = {"auc": roc_auc_score(y, risks), "log_loss": log_loss(y, risks)}
    log_study(final_fit, metrics)
    evaluation_count = sum(fit.evaluation_count for fit in (final_fit, *fold_fits))
    print(json.dumps(metrics | {"evaluations": evaluation_count}))


if __name__ == "__main__":
    main()
