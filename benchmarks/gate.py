"""A seeded simulation of how often the default promotion gate passes a model.

The outcome depends on a normal signal for each score. A useful model knows the true risks, or the
true mean. Each interval has `MIN_RESAMPLES` bootstrap resamples, for speed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from commands import Tables
from scipy.special import expit, softmax

from riskflock.cohort.cohort import Cohort
from riskflock.cohort.overlap import count_overlapping_rows, estimate_overlap
from riskflock.cohort.schema import Schema
from riskflock.cohort.shared_identifiers import IdentifierColumn, match_identifiers
from riskflock.evaluation.calibration import LOGISTIC_SD, ScoreCalibration, compute_calibrations
from riskflock.evaluation.gate import PromotionGate
from riskflock.evaluation.predictions import MIN_RESAMPLES, OutOfFoldPredictions
from riskflock.inference.schema import Predictor
from riskflock.model_selection.executors import run_parallel
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.stats.splits import assign_folds

ROW_COUNT = 1000
PREDICTOR_COUNT = 12
SCORE_COUNTS = {"binary": 1, "multiclass": 3, "multilabel": 3, "regression": 1}
# With a signal of SD 1, these give a prevalence of about 20% and 2.5%, and an AUC of about 0.75.
COMMON_INTERCEPT = -1.65
RARE_INTERCEPT = -4.13
# The same for the first two of three classes, whose odds are against the third.
COMMON_CLASS_INTERCEPT = -1.3
RARE_CLASS_INTERCEPT = -3.9
# Noise this weak leaves a model well calibrated, so that only its discrimination can fail it.
NOISE_SD = 0.05
STUDY_ROW_COUNT = 300
STUDY_MODEL_COUNT = 7
FOLD_COUNT = 5
REPEAT_COUNT = 4
# Many predictors and a strong penalty give a model of noise its best chance: its AUC varies most,
# and it stays well calibrated.
STUDY_PREDICTOR_COUNT = 20
RIDGE_PENALTY = 1000
# The SD of the change in each predictor between one patient's visits.
VISIT_SD = 0.3


class QuickPredictions(OutOfFoldPredictions):
    """Predictions with the fewest resamples that a study uses."""

    @property
    def resample_count(self) -> int:
        """The number of bootstrap resamples."""
        return MIN_RESAMPLES


@dataclass(frozen=True)
class Population:
    """Patients with an outcome of `type_name`. If `is_rare`, 2.5% have its first label or class."""

    type_name: str
    is_rare: bool = False

    def compute_scores(self, X: np.ndarray, shift: float = 0.0) -> np.ndarray:
        """Return the true risks or mean, with `shift` added to the log odds of the first score."""
        linear_scores = X[:, : SCORE_COUNTS[self.type_name]].copy()
        linear_scores[:, 0] += shift
        if self.type_name == "regression":
            return linear_scores
        if self.type_name == "multiclass":
            first_intercept = RARE_CLASS_INTERCEPT if self.is_rare else COMMON_CLASS_INTERCEPT
            linear_scores[:, 2] = 0
            return softmax(
                linear_scores + np.array([first_intercept, COMMON_CLASS_INTERCEPT, 0]), 1
            )
        linear_scores[:, 0] += RARE_INTERCEPT if self.is_rare else COMMON_INTERCEPT
        linear_scores[:, 1:] += COMMON_INTERCEPT
        return expit(linear_scores)

    def sample_outcomes(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the value that each score predicts, shape (n_rows, n_scores)."""
        scores = self.compute_scores(X)
        if self.type_name == "regression":
            return rng.normal(scores, LOGISTIC_SD)
        if self.type_name == "multiclass":
            return rng.multinomial(1, scores).astype(float)
        return (rng.random(scores.shape) < scores).astype(float)

    def build_predictions(self, observed: np.ndarray, scores: np.ndarray) -> OutOfFoldPredictions:
        """Return predictions whose threshold is the mean score, as the training prevalence is."""
        outcome_type = OUTCOME_REGISTRY[self.type_name]
        threshold = scores.mean(axis=0).tolist()
        return QuickPredictions.from_single_split(outcome_type, observed, scores, threshold)

    def build_cohort(self, X: np.ndarray, observed: np.ndarray) -> Cohort:
        """Return the cohort of the predictors `X`."""
        outcome = OUTCOME_REGISTRY[self.type_name](kind=self.type_name, columns=["y"], classes=[])
        predictors = [Predictor(f"x{index}", "number") for index in range(X.shape[1])]
        return Cohort(
            Schema(predictors=predictors, outcome=outcome), X, observed, np.arange(len(X))
        )


def passes_gate(
    predictions: OutOfFoldPredictions, seed: int, model_count: int = 1, split_count: int = 1
) -> bool:
    """Return whether `predictions` meet every criterion of the default gate."""
    estimates = predictions.compute_estimates(seed)

    def meets_criteria(gate: PromotionGate, calibrations: list[ScoreCalibration]) -> bool:
        criteria = gate.evaluate_criteria(
            predictions.outcome_type, estimates, calibrations, model_count, split_count
        )
        return all(criterion.passed for criterion in criteria)

    # Most failing models fail here, which saves the bootstrap of each score.
    if not meets_criteria(PromotionGate(slope=None, odds_ratio=None), []):
        return False
    score_names = [str(index) for index in range(predictions.observed.shape[1])]
    calibrations = compute_calibrations(predictions, estimates, score_names, seed)
    return meets_criteria(PromotionGate(), calibrations)


def simulate_model(
    population: Population, seed: int, row_count: int = ROW_COUNT, odds_ratio: float = 1.0
) -> bool:
    """Return whether a useful model passes, with its first score's odds times `odds_ratio`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, PREDICTOR_COUNT))
    observed = population.sample_outcomes(X, rng)
    scores = population.compute_scores(X, np.log(odds_ratio))
    return passes_gate(population.build_predictions(observed, scores), seed)


def simulate_rare_outcome(population: Population, seed: int) -> bool | None:
    """Return whether a useful model of a 2.5% outcome passes, or None for regression."""
    if population.type_name == "regression":
        return None
    return simulate_model(replace(population, is_rare=True), seed, 5 * ROW_COUNT)


def simulate_noise(population: Population, seed: int) -> bool:
    """Return whether a model passes whose scores are independent of the outcome."""
    rng = np.random.default_rng(seed)
    X, other_X = NOISE_SD * rng.standard_normal((2, ROW_COUNT, PREDICTOR_COUNT))
    observed = population.sample_outcomes(X, rng)
    scores = population.compute_scores(other_X)
    return passes_gate(population.build_predictions(observed, scores), seed)


def simulate_noise_study(population: Population, seed: int, model_count: int) -> bool:
    """Return whether the best of `model_count` cross-validated models of noise passes."""
    rng = np.random.default_rng(seed)
    observed = population.sample_outcomes(np.zeros((STUDY_ROW_COUNT, PREDICTOR_COUNT)), rng)
    strata = np.unique(observed, axis=0, return_inverse=True)[1]
    repeat_folds = [
        assign_folds(strata, FOLD_COUNT, seed * REPEAT_COUNT + repeat)
        for repeat in range(REPEAT_COUNT)
    ]
    # Separate predictors make the models independent, which maximizes the selection bias.
    model_scores = [
        np.concatenate([_cross_validate_ridge(X, observed, folds) for folds in repeat_folds])
        for X in rng.standard_normal((model_count, STUDY_ROW_COUNT, STUDY_PREDICTOR_COUNT))
    ]
    if population.type_name != "regression":
        model_scores = [scores.clip(0.01, 0.99) for scores in model_scores]
    repeated_observed = np.tile(observed, (REPEAT_COUNT, 1))
    compute_loss = partial(OUTCOME_REGISTRY[population.type_name].compute_loss, repeated_observed)
    predictions = replace(
        population.build_predictions(repeated_observed, min(model_scores, key=compute_loss)),
        patients=np.tile(np.arange(STUDY_ROW_COUNT), REPEAT_COUNT),
        repeats=np.repeat(np.arange(REPEAT_COUNT), STUDY_ROW_COUNT),
        folds=np.concatenate(repeat_folds),
    )
    return passes_gate(predictions, seed, model_count, FOLD_COUNT * REPEAT_COUNT)


def _cross_validate_ridge(X: np.ndarray, observed: np.ndarray, folds: np.ndarray) -> np.ndarray:
    scores = np.empty_like(observed)
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        train_X = X[~test_mask]
        mean = observed[~test_mask].mean(axis=0)
        gram = train_X.T @ train_X + RIDGE_PENALTY * np.eye(X.shape[1])
        coefficients = np.linalg.solve(gram, train_X.T @ (observed[~test_mask] - mean))
        scores[test_mask] = mean + X[test_mask] @ coefficients
    return scores


def simulate_cohort(
    population: Population,
    seed: int,
    shared_count: int = 0,
    visit_sd: float = 0.0,
    has_identifiers: bool = False,
) -> bool:
    """Return whether a useful model passes on a cohort with `shared_count` training patients.

    Their predictors have changed by `visit_sd` since training, and their outcomes are the same.
    """
    rng = np.random.default_rng(seed)
    training_X, X = rng.standard_normal((2, ROW_COUNT, PREDICTOR_COUNT))
    training_observed = population.sample_outcomes(training_X, rng)
    observed = population.sample_outcomes(X, rng)
    changes = visit_sd * rng.standard_normal((shared_count, PREDICTOR_COUNT))
    X[:shared_count] = np.sqrt(1 - visit_sd**2) * training_X[:shared_count] + changes
    observed[:shared_count] = training_observed[:shared_count]
    training = population.build_cohort(training_X, training_observed)
    external = population.build_cohort(X, observed)
    overlap = estimate_overlap(external, training)
    match_mask = overlap.duplicate_mask
    if has_identifiers:
        patient_numbers = np.arange(ROW_COUNT)
        training_columns = _build_identifiers(patient_numbers)
        patient_numbers[shared_count:] += ROW_COUNT
        columns = _build_identifiers(patient_numbers)
        match_mask |= match_identifiers(external, columns, training, training_columns).row_mask
    if count_overlapping_rows(match_mask, overlap.excess_count) or not overlap.is_conclusive:
        return False
    predictions = population.build_predictions(observed, population.compute_scores(X))
    return passes_gate(predictions.select_rows(~match_mask), seed)


def _build_identifiers(patient_numbers: np.ndarray) -> list[IdentifierColumn]:
    return [IdentifierColumn("patient_id", pd.Series(patient_numbers).astype(str), False)]


class Scenario(NamedTuple):
    """A function that simulates one run, and the number of runs, which is lower if it is slow."""

    simulate: Callable[[Population, int], bool | None]
    run_count: int = 100


SCENARIOS = {
    "useful; new patients and one duplicate": Scenario(partial(simulate_cohort, shared_count=1)),
    "useful; a 2.5% outcome on 5,000 rows": Scenario(simulate_rare_outcome, 200),
    "noise": Scenario(simulate_noise, 200),
    "one noise model, cross-validated on 300 rows": Scenario(
        partial(simulate_noise_study, model_count=1), 200
    ),
    "the best of seven noise models, cross-validated on 300 rows": Scenario(
        partial(simulate_noise_study, model_count=STUDY_MODEL_COUNT), 200
    ),
    "doubled odds": Scenario(partial(simulate_model, odds_ratio=2)),
    "halved odds": Scenario(partial(simulate_model, odds_ratio=0.5)),
    "useful; 12 rows": Scenario(partial(simulate_model, row_count=12), 200),
    "useful; 50 rows": Scenario(partial(simulate_model, row_count=50), 200),
    "useful; 2% are other visits, with identifiers": Scenario(
        partial(simulate_cohort, shared_count=20, visit_sd=0.8, has_identifiers=True)
    ),
    "useful; 2% are copies, without identifiers": Scenario(
        partial(simulate_cohort, shared_count=20)
    ),
    "useful; 10% are similar visits, without identifiers": Scenario(
        partial(simulate_cohort, shared_count=100, visit_sd=VISIT_SD)
    ),
}


def simulate_gate(jobs: int | None = None) -> Tables:
    """Yield the percentage of runs that pass, by scenario and outcome type."""
    calls = [
        partial(_measure_pass_rate, scenario.simulate, Population(type_name), scenario.run_count)
        for scenario in SCENARIOS.values()
        for type_name in SCORE_COUNTS
    ]
    rates = np.reshape(list(run_parallel(jobs, calls)), (len(SCENARIOS), len(SCORE_COUNTS)))
    table = pd.DataFrame(rates, columns=list(SCORE_COUNTS))
    table.insert(0, "Model and cohort", list(SCENARIOS))
    table.insert(1, "Runs", [scenario.run_count for scenario in SCENARIOS.values()])
    yield "Runs that pass the gate", table


def _measure_pass_rate(
    simulate: Callable[[Population, int], bool | None], population: Population, run_count: int
) -> str:
    results = [simulate(population, seed) for seed in range(run_count)]
    return "" if None in results else f"{np.mean(results):.1%}"
