"""Splitting, fitting, grid search and classification metrics, shared by the experiments."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score
from sklearn.model_selection import ParameterGrid

from riskflock.model_selection.fitting import fit_estimator
from riskflock.models.base import ModelSpec
from riskflock.models.search_space import SearchSpace
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.definition import is_binary_outcome
from riskflock.stats.splits import make_patient_folds, select_holdout

DECISION_THRESHOLD = 0.5


def split_patients(
    data: PreprocessedData, test_fraction: float, seed: int, stratified: bool = True
) -> tuple[PreprocessedData, PreprocessedData]:
    """Return the training rows and the test rows. Only a binary outcome is `stratified`."""
    patients = np.arange(len(data.y)) if data.groups is None else data.groups
    _, first_row_indices, patient_indices = np.unique(
        patients, return_index=True, return_inverse=True
    )
    strata = np.zeros(len(first_row_indices))
    if stratified and is_binary_outcome(data.outcome_type):
        strata = data.y[first_row_indices]
    test_mask = select_holdout(strata, test_fraction, seed)[patient_indices]
    return data.select_rows(~test_mask), data.select_rows(test_mask)


def apply_fitted_steps(fitted: PreprocessedData, data: PreprocessedData) -> PreprocessedData:
    """Return the unprocessed rows `data`, transformed by the steps that produced `fitted`."""
    return replace(fitted, X=fitted.transform(data.X), y=data.y, groups=data.groups)


def fit_model(model_spec: ModelSpec, data: PreprocessedData, seed: int) -> BaseEstimator:
    """Fit as the papers do: without calibrating an SVM, and without correcting for SMOTE."""
    estimator = model_spec.build_estimator(data.outcome_type, seed)
    if isinstance(estimator, CalibratedClassifierCV):
        return estimator.estimator.fit(data.X, data.y)
    return fit_estimator(model_spec, replace(data, priors=None), seed)


def search_grid(
    space: SearchSpace, data: PreprocessedData, fold_count: int, seed: int
) -> dict[str, Any]:
    """Return the grid point with the highest cross-validated accuracy; in a tie, the first."""
    grid = list(ParameterGrid(space.searched))
    if len(grid) == 1:
        return grid[0]
    folds = make_patient_folds(data.y, data.groups, fold_count, seed)

    def count_correct_predictions(values: dict[str, Any]) -> int:
        correct_count = 0
        for train_indices, test_indices in folds:
            model = fit_model(space.build_model_spec(values), data.select_rows(train_indices), seed)
            correct_count += np.sum(model.predict(data.X[test_indices]) == data.y[test_indices])
        return correct_count

    return max(grid, key=count_correct_predictions)


def predict_risks(model: BaseEstimator, X: np.ndarray) -> np.ndarray:
    """Return each row's risk, shape (n_rows,). For an SVM it is the sigmoid of the margin."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    return expit(model.decision_function(X))


def compute_binary_metrics(y: np.ndarray, risks: np.ndarray) -> dict[str, float]:
    """Return the AUC, and the threshold metrics as percentages. A zero denominator gives NaN."""
    labels = (risks > DECISION_THRESHOLD).astype(int)
    precision, recall, f1, _ = precision_recall_fscore_support(
        y, labels, labels=[0, 1], zero_division=np.nan
    )
    fractions = {
        "accuracy": np.mean(labels == y),
        "precision": precision[1],
        "sensitivity": recall[1],
        "specificity": recall[0],
        "F1": f1[1],
        "precision of the negatives": precision[0],
        "F1 of the negatives": f1[0],
    }
    auc = roc_auc_score(y, risks) if np.ptp(y) else np.nan
    return convert_to_percentages(fractions) | {"AUC": auc}


def convert_to_percentages(fractions: dict[str, float]) -> dict[str, float]:
    """Return `fractions` multiplied by 100, with " %" after each name."""
    return {f"{name} %": 100 * fraction for name, fraction in fractions.items()}
