"""The predictions of an existing score or risk, in a study's folds or in an external cohort."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.cohort.references import Reference, get_option_name
from riskflock.errors import RiskflockError
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import ReferencePredictions, ReferenceResult
from riskflock.exporters import export_estimator
from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import Chain, OperationSpec
from riskflock.inference.text import normalize_text
from riskflock.model_selection.folds import Fold
from riskflock.models.baselines import Logistic
from riskflock.utils.formatting import quote_value

# The penalty only keeps the slope finite if a score separates the classes.
CONVERSION_MODEL = Logistic(C=100.0)


def check_reference_name(name: str, is_risk: bool, model_names: Iterable[str]) -> None:
    """Raise `RiskflockError` if the results of the reference `name` would replace a model's."""
    if normalize_text(name) in map(normalize_text, model_names):
        raise RiskflockError(
            f"{get_option_name(is_risk)} {quote_value(name)} has the name of a model. Rename the "
            "column."
        )


def check_reference_folds(reference: Reference, cohort: Cohort, folds: Sequence[Fold]) -> None:
    """Raise `RiskflockError` unless the reference can be evaluated in `folds`."""
    for fold in folds:
        fit_conversion(reference, cohort, fold.train)
    if all(np.isnan(reference.values[fold.test]).all() for fold in folds):
        raise RiskflockError(f"{reference.label} is missing in every held-out row.")


def fit_conversion(
    reference: Reference, cohort: Cohort, row_indices: np.ndarray | None = None
) -> list[OperationSpec]:
    """Return the operations from the reference's values to predictions; none for a risk.

    They are a regression on the score, in those of `row_indices`, by default all, that have it.
    """
    if reference.is_risk:
        return []
    if row_indices is None:
        row_indices = np.arange(len(cohort.y))
    row_indices = row_indices[~np.isnan(reference.values[row_indices])]
    outcome = cohort.schema.outcome
    if len(row_indices) < 2 or not np.ptp(cohort.targets[row_indices], axis=0).all():
        raise RiskflockError(
            f"{reference.label} has too few values: the rows that would convert it to predictions "
            "must include every value of the outcome."
        )
    values = reference.values[row_indices, None]
    scaling = build_spec("standardize", center=values.mean(axis=0), scale=values.std(axis=0))
    estimator = CONVERSION_MODEL.fit(
        Chain([scaling]).apply(values), cohort.y[row_indices], None, type(outcome), seed=0
    )
    return [scaling, *export_estimator(estimator, len(outcome.score_columns))]


def convert_values(operations: list[OperationSpec], values: np.ndarray) -> np.ndarray:
    """Return the predictions for `values`, shape (n_rows, n_scores), with NaN for a missing one."""
    predicted = Chain(operations).apply(np.nan_to_num(values)[:, None])
    return np.where(np.isnan(values)[:, None], np.nan, predicted)


def predict_reference(
    reference: Reference,
    cohort: Cohort,
    folds: Sequence[Fold],
    row_indices: np.ndarray,
    model_predictions: OutOfFoldPredictions,
) -> ReferencePredictions:
    """Return the reference's predictions for the rows, folds and thresholds of a model's.

    `row_indices` has the cohort index of each of `model_predictions`.
    """
    predicted = np.full(model_predictions.predicted.shape, np.nan)
    for fold in folds:
        in_repeat = model_predictions.repeats == fold.repeat
        in_fold = in_repeat & (model_predictions.folds == fold.number)
        operations = fit_conversion(reference, cohort, fold.train)
        predicted[in_fold] = convert_values(operations, reference.values[row_indices[in_fold]])
    return ReferencePredictions(
        reference.name,
        reference.is_risk,
        fit_conversion(reference, cohort),
        replace(model_predictions, predicted=predicted),
    )


def predict_external_reference(
    reference: Reference,
    cohort: Cohort,
    model_predictions: OutOfFoldPredictions,
    development_results: Mapping[str, ReferenceResult],
) -> ReferencePredictions:
    """Return the reference's predictions for every row of the external `cohort`.

    A score is converted as in `development_results` or, if it is not there, by a fit to `cohort`.
    """
    operations_by_key = {
        normalize_text(name): result.operations
        for name, result in development_results.items()
        if result.is_risk == reference.is_risk
    }
    operations = operations_by_key.get(normalize_text(reference.name))
    is_refitted = operations is None and not reference.is_risk
    if operations is None:
        operations = fit_conversion(reference, cohort)
    predicted = convert_values(operations, reference.values)
    return ReferencePredictions(
        reference.name,
        reference.is_risk,
        operations,
        replace(model_predictions, predicted=predicted),
        is_refitted,
    )
