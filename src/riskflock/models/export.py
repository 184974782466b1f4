"""A fitted pipeline's scores, and its conversion to the operations of a model document."""

import numpy as np
from sklearn.pipeline import Pipeline

from riskflock.cohort.cohort import Cohort
from riskflock.exporters import export_estimator, export_steps
from riskflock.inference.operations import Chain, OperationSpec
from riskflock.outcomes import Outcome

MAX_VERIFIED_ROWS = 250
VERIFIED_MISSING_FRACTION = 0.2
RELATIVE_TOLERANCE = 1e-9


def build_operations(pipeline: Pipeline, outcome: Outcome) -> list[OperationSpec]:
    """Return the operations of `pipeline` without verifying them, for a fit that is not served."""
    step_operations, estimator_operations = _export_parts(pipeline, outcome)
    return [*step_operations, *estimator_operations]


def export_pipeline(pipeline: Pipeline, cohort: Cohort) -> list[OperationSpec]:
    """Return the operations of `pipeline`, which was fitted on `cohort`.

    Raise `AssertionError` unless they reproduce it on a sample of the cohort's rows, both as they
    are and with values removed, so that the served model is the validated one.
    """
    outcome = cohort.schema.outcome
    step_operations, estimator_operations = _export_parts(pipeline, outcome)

    rng = np.random.default_rng(0)
    sample = cohort.X[rng.permutation(len(cohort.X))[:MAX_VERIFIED_ROWS]]
    missing_mask = rng.random(sample.shape) < VERIFIED_MISSING_FRACTION
    inputs = np.vstack([sample, np.where(missing_mask, np.nan, sample)])
    # The two halves are compared separately: a feature can lie exactly on a tree's threshold,
    # where a rounding difference in the steps would take the other branch.
    features = pipeline[:-1].transform(inputs) if len(pipeline) > 1 else inputs
    _assert_reproduced(Chain(step_operations).apply(inputs), features, "steps")
    expected_scores = outcome.predict_scores(pipeline[-1], features)
    _assert_reproduced(Chain(estimator_operations).apply(features), expected_scores, "estimator")
    return [*step_operations, *estimator_operations]


def _export_parts(
    pipeline: Pipeline, outcome: Outcome
) -> tuple[list[OperationSpec], list[OperationSpec]]:
    step_operations = export_steps(step for _, step in pipeline.steps[:-1])
    return step_operations, export_estimator(pipeline[-1], len(outcome.score_columns))


def _assert_reproduced(actual: np.ndarray, expected: np.ndarray, part_name: str) -> None:
    # Steps that only select columns leave their missing values.
    tolerances = RELATIVE_TOLERANCE * np.fmax.reduce(np.abs(expected), initial=1)
    if actual.shape != expected.shape or not np.allclose(
        actual, expected, rtol=0, atol=tolerances, equal_nan=part_name == "steps"
    ):
        raise AssertionError(f"the model document does not reproduce the fitted {part_name}")
