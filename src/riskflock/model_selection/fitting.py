"""Fitting one model spec, and reading predictions and curves from any fitted estimator."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from riskflock.model_selection.records import Curves
from riskflock.models.base import ModelSpec
from riskflock.outcomes import Outcome
from riskflock.preprocessing import PriorCorrected
from riskflock.preprocessing.data import PreprocessedData

MAX_CURVE_POINTS = 60
CURVE_ATTRIBUTES = {"swarm_fitness": "fitness_curve_", "training_loss": "loss_curve_"}
PROBABILITY_TOLERANCE = 1e-6


def fit_pipeline(model_spec: ModelSpec, data: PreprocessedData, seed: int) -> Pipeline:
    """Return the fitted steps of `data`, followed by an estimator that is fitted on `data`.

    Samplers are excluded, because they store training rows.
    """
    estimator = fit_estimator(model_spec, data, seed)
    return Pipeline([*data.fitted_steps.items(), ("model", estimator)])


def fit_estimator(model_spec: ModelSpec, data: PreprocessedData, seed: int) -> BaseEstimator:
    """Return the estimator of `model_spec` fitted on `data`, corrected for any resampling."""
    resolved_spec = model_spec.resolve_auto_parameters(data.X, data.y, data.outcome_type)
    estimator = resolved_spec.fit_data(data, seed)
    if data.priors is None:
        return estimator
    return PriorCorrected(estimator, data.priors)


def predict_valid_scores(estimator: BaseEstimator, X: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Return the estimator's scores for `X` as float64, shape (n_rows, n_scores).

    Raise `ValueError` for another shape or for a probability outside the range 0 to 1, and
    `FloatingPointError` for a score that is NaN or infinite.
    """
    scores = np.asarray(outcome.predict_scores(estimator, X), dtype=float)
    expected_shape = (len(X), len(outcome.score_columns))
    if scores.shape != expected_shape:
        raise ValueError(f"The predictions must have shape {expected_shape}, not {scores.shape}.")
    if not np.isfinite(scores).all():
        raise FloatingPointError("The predictions contain NaN or infinite values.")
    is_probability = (scores >= -PROBABILITY_TOLERANCE) & (scores <= 1 + PROBABILITY_TOLERANCE)
    if outcome.is_classification and not is_probability.all():
        raise ValueError("predict_proba returned values outside the range 0 to 1.")
    return scores


def extract_curves(estimator: BaseEstimator) -> Curves:
    """Return the estimator's training curves, downsampled to at most `MAX_CURVE_POINTS`.

    The first and last points are kept. An attribute that is absent, or that is not a sequence of
    finite numbers, is skipped.
    """
    if isinstance(estimator, PriorCorrected):
        estimator = estimator.classifier
    curves = {}
    for name, attribute in CURVE_ATTRIBUTES.items():
        try:
            values = np.asarray(getattr(estimator, attribute, ()), dtype=float)
        except TypeError, ValueError:
            continue
        if values.ndim != 1 or not values.size:
            continue
        steps = np.unique(np.linspace(0, len(values) - 1, MAX_CURVE_POINTS).round().astype(int))
        if np.isfinite(values[steps]).all():
            curves[name] = [(int(step), float(values[step])) for step in steps]
    return curves
