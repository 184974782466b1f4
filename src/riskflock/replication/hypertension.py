"""Zhou Kaiwen et al.: hidden size sweeps for an imputer and a classifier, and a masking test."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import MinMaxScaler

from riskflock.errors import RiskflockError
from riskflock.inference.text import find_column
from riskflock.outcomes.regression import RegressionOutcome
from riskflock.preprocessing import BPImputer, GroupMeanImputer
from riskflock.preprocessing.data import PreprocessedData
from riskflock.replication.fitting import apply_fitted_steps, fit_model, split_patients
from riskflock.replication.paper import ExperimentResult, ExperimentRun
from riskflock.report.panels import Panel

type ErrorFunction = Callable[[np.ndarray, np.ndarray], float]

MIN_COMPLETE_ROW_COUNT = 100
VALIDATION_FRACTION = 0.25
# The repeats of one seed use consecutive network seeds, starting at `seed * SEED_STRIDE`.
SEED_STRIDE = 1000
PUBLISHED_IMPUTERS = ("BP", "group mean")


def run_protocol(run: ExperimentRun) -> ExperimentResult:
    """Fit both networks, then impute the masked column with each imputer and classify the rows."""
    result = ExperimentResult()
    masked_index = _find_masked_index(run)
    is_masked_column = np.arange(run.rows.X.shape[1]) == masked_index
    masked, train, test = sample_masking_splits(run)
    true_values = masked.X[:, masked_index]

    def convert_to_regression(data: PreprocessedData) -> PreprocessedData:
        # The target column is set to a constant, which the encoder drops.
        inputs = np.where(is_masked_column, 0, data.X)
        return replace(data, X=inputs, y=data.X[:, masked_index], outcome_type=RegressionOutcome)

    predict_values = _sweep_hidden_units(
        run,
        "imputer",
        convert_to_regression(train),
        convert_to_regression(test),
        _compute_percentage_error,
        result,
    )
    predict_labels = _sweep_hidden_units(
        run, "classifier", train, test, _compute_error_rate, result
    )
    majority_error = _compute_error_rate(test.y, np.bincount(train.y).argmax())
    result.metrics["classifier error %, always predicting the commoner class"] = majority_error

    estimates = {"BP": predict_values(convert_to_regression(masked).X)}
    incomplete_X = np.where(is_masked_column, np.nan, masked.X)
    for name, imputed_X in _run_baseline_imputers(run, train, incomplete_X).items():
        estimates[name] = imputed_X[:, masked_index]
    labels = {}
    for name, values in (estimates | {"true": true_values}).items():
        labels[name] = predict_labels(np.where(is_masked_column, values[:, None], masked.X))
        accuracy = 100 - _compute_error_rate(masked.y, labels[name])
        result.metrics[f"accuracy % with {name} values"] = accuracy
    for name, values in estimates.items():
        percentage_error = _compute_percentage_error(true_values, values)
        result.metrics[f"masked-row error %, {name}"] = percentage_error
        result.metrics[f"masked-row MAE, {name}"] = np.abs(true_values - values).mean()

    result.panels += [
        _build_masked_row_panel("Masked values", "true", true_values, estimates),
        _build_masked_row_panel("Class after imputing", "actual", masked.y, labels),
    ]
    return result


def sample_masking_splits(
    run: ExperimentRun,
) -> tuple[PreprocessedData, PreprocessedData, PreprocessedData]:
    """Return disjoint samples of complete rows: masked, training and test.

    They have the paper's sizes or, if the table is too small, its proportions.
    """
    data = run.rows
    complete_mask = ~np.isnan(data.X).any(axis=1)
    row_indices = np.random.default_rng(run.seed).permutation(np.flatnonzero(complete_mask))
    if data.groups is not None:
        # Use one row for each patient.
        first_indices = np.unique(data.groups[row_indices], return_index=True)[1]
        row_indices = row_indices[np.sort(first_indices)]
    if len(row_indices) < MIN_COMPLETE_ROW_COUNT:
        raise RiskflockError(
            f"The experiment requires {MIN_COMPLETE_ROW_COUNT} patients without missing values, "
            f"but the table has {len(row_indices)}."
        )
    sizes = np.array(run.plan["masked_training_test_sizes"])
    end_indices = (sizes.cumsum() * min(1, len(row_indices) / sizes.sum())).astype(int)
    masked, train, test, _ = map(data.select_rows, np.split(row_indices, end_indices))
    return masked, train, test


def _compute_percentage_error(observed: np.ndarray, estimates: np.ndarray) -> float:
    """Return the mean absolute percentage error over the nonzero `observed` values."""
    is_nonzero = observed != 0
    return 100 * float(np.abs(1 - estimates[is_nonzero] / observed[is_nonzero]).mean())


def _compute_error_rate(observed: np.ndarray, labels: np.ndarray | np.integer) -> float:
    """Return the percentage of misclassified rows."""
    return 100 * float(np.mean(observed != labels))


def _find_predictor_index(run: ExperimentRun, name: str) -> int:
    return run.rows.names.index(find_column(name, run.rows.names, "masked, by or cuts"))


def _find_masked_index(run: ExperimentRun) -> int:
    if not run.columns.masked:
        raise RiskflockError("The column mapping must set `masked` to the column to impute.")
    index = _find_predictor_index(run, run.columns.masked)
    if index in run.rows.category_indices:
        raise RiskflockError(
            f'`masked` must be a numeric column, but "{run.columns.masked}" is a category.'
        )
    return index


def _sweep_hidden_units(
    run: ExperimentRun,
    model_name: str,
    train: PreprocessedData,
    test: PreprocessedData,
    compute_error: ErrorFunction,
    result: ExperimentResult,
) -> Callable[[np.ndarray], np.ndarray]:
    """Select the hidden size with the lowest mean error over repeats, and add it to `result`.

    Return a function that predicts unencoded rows with the first network of that size.
    """
    train = run.fit_steps(train, "encode")
    test = apply_fitted_steps(train, test)
    space = run.build_search_space(model_name)
    seeds = run.seed * SEED_STRIDE + np.arange(run.plan[f"{model_name}_repeats"])

    def fit_repeats(hidden_units: int, data: PreprocessedData) -> list[BaseEstimator]:
        model_spec = space.build_model_spec({"hidden_units": hidden_units})
        return [fit_model(model_spec, data, seed) for seed in seeds.tolist()]

    def compute_mean_error(models: list[BaseEstimator], data: PreprocessedData) -> float:
        return float(np.mean([compute_error(data.y, model.predict(data.X)) for model in models]))

    if run.leaky:
        # Leak: the hidden size is selected on the test rows.
        sweep_train = train
        validation = test
    else:
        sweep_train, validation = split_patients(train, VALIDATION_FRACTION, run.seed)
    sizes = run.paper.models[model_name]["hidden_units"]
    errors = [compute_mean_error(fit_repeats(size, sweep_train), validation) for size in sizes]
    best_size = sizes[np.argmin(errors)]
    models = fit_repeats(best_size, train)
    result.add_metrics(
        model_name, {"hidden units": best_size, "error %": compute_mean_error(models, test)}
    )
    y_label = f"Mean error %, {'test' if run.leaky else 'validation'} rows"
    series = {model_name: (sizes, errors)}
    result.panels.append(Panel("lines", f"The {model_name}", "Hidden units", y_label, series))
    return lambda X: models[0].predict(train.transform(X))


def _run_baseline_imputers(
    run: ExperimentRun, train: PreprocessedData, incomplete_X: np.ndarray
) -> dict[str, np.ndarray]:
    """Return `incomplete_X` as imputed by each baseline, which is fitted on `train`."""
    by = tuple(_find_predictor_index(run, name) for name in run.columns.by)
    cuts = {_find_predictor_index(run, name): edges for name, edges in run.columns.cuts.items()}
    imputers = {
        "group mean": GroupMeanImputer(by, cuts, train.category_indices),
        "BPImputer": BPImputer(categories=train.category_indices, random_state=run.seed),
        "IterativeImputer": IterativeImputer(random_state=run.seed),
    }
    imputed = {
        name: imputer.fit(train.X).transform(incomplete_X) for name, imputer in imputers.items()
    }
    scaler = MinMaxScaler().fit(train.X)
    knn_imputer = KNNImputer().fit(scaler.transform(train.X))
    scaled_X = knn_imputer.transform(scaler.transform(incomplete_X))
    return imputed | {"KNNImputer": scaler.inverse_transform(scaled_X)}


def _build_masked_row_panel(
    title: str, observed_label: str, observed: np.ndarray, predictions: dict[str, np.ndarray]
) -> Panel:
    """Plot `observed` and the published imputers' `predictions`, sorted by `observed`."""
    columns = {observed_label: observed} | {name: predictions[name] for name in PUBLISHED_IMPUTERS}
    order = observed.argsort(kind="stable")
    series = {name: (np.arange(len(order)), values[order]) for name, values in columns.items()}
    return Panel("points", title, "Masked row", "", series, is_private=True)
