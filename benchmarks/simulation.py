"""A seeded simulation of the intervals' coverage, and of the comparisons' type I error and power.

The outcome depends on six normal predictors. Each model is an unpenalized regression on some of
them. A metric's true value is the mean over the fold models, on 20,000 independent rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from commands import Tables
from scipy.special import expit

from riskflock.evaluation.comparison import (
    SIGNIFICANCE_LEVEL,
    compare_model_pairs,
    estimate_fold_differences,
)
from riskflock.evaluation.pooling import select_ranking_scope
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.model_selection.executors import run_parallel
from riskflock.model_selection.temporal import iter_temporal_splits, select_latest_rows
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.stats.odds import fit_logistic
from riskflock.stats.splits import assign_folds

RUN_COUNT = 1000
BATCH_COUNT = 10
POWER_RUN_COUNT = 400
POWER_RESAMPLE_COUNT = 300
TEMPORAL_RUN_COUNT = 200
MANY_COMPARISON_COUNT = 7
POPULATION_ROW_COUNT = 20_000
AUC_DIFFERENCE_RUN_COUNT = 20
COEFFICIENTS = np.array([0.6, 0.6, 0.52, 0.52, 0.52, 0.52])
INTERCEPT = -0.6
RARE_EVENT_INTERCEPT = -3.6  # about 5% of rows have the event
YEAR_COUNT = 10
TEMPORAL_HOLDOUT_FRACTION = 0.3
# The standard deviations of a predictor between patients and between one patient's visits.
BETWEEN_PATIENT_SCALE = 0.8
WITHIN_PATIENT_SCALE = 0.6
# A model is a list of column indices. The first two models are equally good, and each has an AUC
# about 0.05 below that of the full model.
FIRST_MODEL = [0, 1, 2, 3]
SECOND_MODEL = [0, 1, 4, 5]
FULL_MODEL = [0, 1, 2, 3, 4, 5]


class FewResamplePredictions(OutOfFoldPredictions):
    """Predictions with a cheaper bootstrap, for the power runs, most of which need one."""

    @property
    def resample_count(self) -> int:
        """The number of bootstrap resamples."""
        return POWER_RESAMPLE_COUNT


@dataclass(frozen=True)
class Design:
    """A simulated study. `outcome_name` is "binary" or "regression"."""

    patient_count: int
    visit_count: int = 1
    repeat_count: int = 1
    outcome_name: str = "binary"
    fold_count: int = 5
    intercept: float = INTERCEPT
    predictions_class: type[OutOfFoldPredictions] = OutOfFoldPredictions

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is binary."""
        return self.outcome_name == "binary"

    def sample_cohort(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `X`, `y` and each row's patient index. A patient's visits share one noise term."""
        groups = np.repeat(np.arange(self.patient_count), self.visit_count)
        patient_means = rng.standard_normal((self.patient_count, len(COEFFICIENTS)))
        X = BETWEEN_PATIENT_SCALE * patient_means[groups]
        X += WITHIN_PATIENT_SCALE * rng.standard_normal(X.shape)
        y = X @ COEFFICIENTS + self.intercept + rng.logistic(size=self.patient_count)[groups]
        if self.is_binary:
            y = (y > 0).astype(float)
        return X, y, groups

    def cross_validate(
        self, seed: int, columns: list[int]
    ) -> tuple[OutOfFoldPredictions, list[np.ndarray]]:
        """Return the out-of-fold predictions from `columns`, and each fold's coefficients.

        The cohort and the folds depend only on `seed`.
        """
        X, y, groups = self.sample_cohort(np.random.default_rng([seed, 0]))
        outcome_type = OUTCOME_REGISTRY[self.outcome_name]
        _, strata = outcome_type.assign_strata(y, groups)
        fold_coefficients = []
        fold_arrays = []
        for repeat in range(self.repeat_count):
            row_folds = assign_folds(strata, self.fold_count, 100 * seed + repeat)[groups]
            for fold_number in range(self.fold_count):
                train_indices = np.flatnonzero(row_folds != fold_number)
                test_indices = np.flatnonzero(row_folds == fold_number)
                coefficients = self.fit(X[train_indices][:, columns], y[train_indices])
                fold_coefficients.append(coefficients)
                fold_arrays.append(
                    (
                        test_indices,
                        self.predict(X[test_indices][:, columns], coefficients),
                        np.full(len(test_indices), repeat),
                        np.full(len(test_indices), fold_number),
                    )
                )
        row_indices, predicted, repeats, folds = map(np.concatenate, zip(*fold_arrays, strict=True))
        thresholds = np.full(len(row_indices), 0.5)
        predictions = self.predictions_class(
            outcome_type,
            y[row_indices, None],
            predicted,
            thresholds,
            groups[row_indices],
            repeats,
            folds,
        )
        return select_ranking_scope(predictions, by_site=False), fold_coefficients

    def fit(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the regression's coefficients, with the intercept first."""
        design_matrix = np.column_stack([np.ones(len(y)), X])
        if self.is_binary:
            return fit_logistic(design_matrix, y, 0)[0]
        return np.linalg.lstsq(design_matrix, y)[0]

    def predict(self, X: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return the risks or the predicted values, shape (n_rows, 1)."""
        scores = (coefficients[0] + X @ coefficients[1:])[:, None]
        return expit(scores) if self.is_binary else scores

    def compute_true_metrics(
        self, seed: int, columns: list[int], fold_coefficients: list[np.ndarray]
    ) -> pd.Series:
        """Return the mean metrics of the fold models, each on a disjoint set of new rows."""
        population = replace(self, patient_count=POPULATION_ROW_COUNT, visit_count=1)
        X, y, _ = population.sample_cohort(np.random.default_rng([seed, 1]))
        partitions = np.array_split(np.arange(len(y)), len(fold_coefficients))
        fold_metrics = []
        for coefficients, indices in zip(fold_coefficients, partitions, strict=True):
            predicted = self.predict(X[indices][:, columns], coefficients)
            scorer = OUTCOME_REGISTRY[self.outcome_name].scorer_class(y[indices, None], predicted)
            fold_metrics.append(scorer.compute_metrics(np.ones((len(indices), 1))))
        return pd.Series(
            {name: np.mean([metrics[name] for metrics in fold_metrics]) for name in fold_metrics[0]}
        )


def estimate_coverage(design: Design, jobs: int | None = None) -> pd.Series:
    """Return, for each metric, the fraction of runs whose interval contains the true value."""
    return _average_runs(partial(_check_intervals, design), jobs)


def estimate_rejection_rates(
    design: Design,
    model_pair: Sequence[list[int]],
    run_count: int = RUN_COUNT,
    jobs: int | None = None,
) -> pd.Series:
    """Return the fraction of runs in which the two models differ significantly on either metric.

    The index is the study's number of comparisons: 1, and `MANY_COMPARISON_COUNT`.
    """
    return _average_runs(partial(_detect_difference, design, model_pair), jobs, run_count)


def simulate_temporal_validation(patient_count: int, seed: int) -> dict[str, float]:
    """Return the observed and the expected events in the later years, with no drift.

    Patients enter in the first or a random year, and have one row a year until their event.
    """
    design = Design(patient_count, visit_count=YEAR_COUNT)
    rng = np.random.default_rng(seed)
    X, _, groups = design.sample_cohort(rng)
    years = np.tile(np.arange(YEAR_COUNT), patient_count)
    entry_years = rng.integers(YEAR_COUNT, size=patient_count) * (rng.random(patient_count) < 0.3)
    is_enrolled = years >= entry_years[groups]
    y = (rng.random(len(X)) < expit(X @ COEFFICIENTS + RARE_EVENT_INTERCEPT)) & is_enrolled
    earlier_events = y.reshape(patient_count, YEAR_COUNT).cumsum(axis=1).ravel() - y
    is_observed = is_enrolled & (earlier_events == 0)
    X = X[is_observed]
    y = y[is_observed].astype(float)
    patient_indices, strata = OUTCOME_REGISTRY["binary"].assign_strata(y, groups[is_observed])
    is_late = select_latest_rows(years[is_observed], TEMPORAL_HOLDOUT_FRACTION)
    splits = iter_temporal_splits(patient_indices, strata, is_late, design.fold_count, seed)
    expected_events = sum(
        design.predict(X[test_mask], design.fit(X[train_mask], y[train_mask])).sum()
        for train_mask, test_mask in splits
    )
    return {"observed": y[is_late].sum(), "expected": expected_events}


def estimate_temporal_calibration(
    patient_count: int, run_count: int = TEMPORAL_RUN_COUNT, jobs: int | None = None
) -> float:
    """Return the ratio of observed to expected events over `run_count` temporal validations."""
    means = _average_runs(partial(simulate_temporal_validation, patient_count), jobs, run_count)
    return means["observed"] / means["expected"]


def simulate_error_rates() -> Tables:
    """Yield the intervals' coverage, the comparisons' error rates, and temporal calibration."""
    yield "Type I error rate", tabulate_type_1_errors()
    yield "Power", tabulate_power()
    yield "Temporal validation with repeated visits", tabulate_temporal_calibration()
    yield "Coverage of the 95% intervals", tabulate_coverage()


def tabulate_coverage(jobs: int | None = None) -> pd.DataFrame:
    """Return the coverage of each metric's interval in several designs."""
    designs = {
        "124 rows": Design(124),
        "500 rows": Design(500),
        "150 patients x 4 visits": Design(150, visit_count=4),
        "Regression, 200 rows": Design(200, outcome_name="regression"),
    }
    table = pd.DataFrame(
        {label: estimate_coverage(design, jobs) for label, design in designs.items()}
    )
    table = table.loc[[name for name in METRIC_REGISTRY if name in table.index]]
    table = table.rename(lambda name: METRIC_REGISTRY[name].heading)
    table = table.map("{:.1%}".format, na_action="ignore").rename_axis("Metric")
    return table.reset_index()


def tabulate_type_1_errors(jobs: int | None = None) -> pd.DataFrame:
    """Return how often two equally good models are called different, in one comparison."""
    cohorts = {
        "124 rows": Design(124),
        "500 rows": Design(500),
        "300 rows, about 16 events": Design(300, intercept=RARE_EVENT_INTERCEPT),
        "150 patients x 4 visits": Design(150, visit_count=4),
        "Regression, 200 rows": Design(200, outcome_name="regression"),
    }
    rows = []
    for label, cohort in cohorts.items():
        for repeat_count in (1, 4):
            row = {"Cohort": label, "Repeats": str(repeat_count)}
            for fold_count in (3, 5, 10):
                design = replace(cohort, fold_count=fold_count, repeat_count=repeat_count)
                rates = estimate_rejection_rates(design, (FIRST_MODEL, SECOND_MODEL), jobs=jobs)
                row[f"{fold_count} folds"] = f"{rates[1]:.1%}"
            rows.append(row)
    return pd.DataFrame(rows)


def tabulate_power(jobs: int | None = None) -> pd.DataFrame:
    """Return how often a true difference of about 0.05 in AUC is detected, with five folds."""
    rows = []
    for row_count, repeat_count in product((124, 500, 1000), (1, 4)):
        design = Design(
            row_count, repeat_count=repeat_count, predictions_class=FewResamplePredictions
        )
        difference = _compute_true_auc(design, FULL_MODEL) - _compute_true_auc(design, FIRST_MODEL)
        rates = estimate_rejection_rates(design, (FULL_MODEL, FIRST_MODEL), POWER_RUN_COUNT, jobs)
        rows.append(
            {
                "Rows": f"{row_count:,}",
                "Repeats": repeat_count,
                "True AUC difference": f"{difference:.3f}",
                "Power, 1 comparison": f"{rates[1]:.1%}",
                f"Power, {MANY_COMPARISON_COUNT}": f"{rates[MANY_COMPARISON_COUNT]:.1%}",
            }
        )
    return pd.DataFrame(rows)


def tabulate_temporal_calibration(jobs: int | None = None) -> pd.DataFrame:
    """Return the observed/expected ratio of temporal validation, by the number of patients."""
    rows = [
        {
            "Patients": f"{count:,}",
            "Observed / expected": f"{estimate_temporal_calibration(count, jobs=jobs):.3f}",
        }
        for count in (300, 1000)
    ]
    return pd.DataFrame(rows)


def _check_intervals(design: Design, seed: int) -> dict[str, bool]:
    """Return whether each metric's interval contains its true value, in one run."""
    predictions, fold_coefficients = design.cross_validate(seed, FULL_MODEL)
    true_metrics = design.compute_true_metrics(seed, FULL_MODEL, fold_coefficients)
    return {
        name: not estimate.excludes_value(true_metrics[name])
        for name, estimate in predictions.compute_estimates(seed).items()
    }


def _detect_difference(
    design: Design, model_pair: Sequence[list[int]], seed: int
) -> dict[int, bool]:
    """Return whether one run finds a difference, by the study's number of comparisons."""
    candidate, baseline = (design.cross_validate(seed, columns)[0] for columns in model_pair)
    models = {"bp": candidate, "logistic": baseline}
    test_to_train = 1 / (design.fold_count - 1)
    # The final p-value is at least that between folds, so most runs can skip the bootstrap.
    fold_means = estimate_fold_differences(models, [("bp", "logistic")], test_to_train)
    p_value = len(fold_means) * min(mean.p_value for mean in fold_means.values())
    if p_value < SIGNIFICANCE_LEVEL:
        p_value = min(
            difference.p for difference in compare_model_pairs(models, test_to_train, seed)
        )
    return {count: count * p_value < SIGNIFICANCE_LEVEL for count in (1, MANY_COMPARISON_COUNT)}


def _compute_true_auc(design: Design, columns: list[int]) -> float:
    aucs = []
    for seed in range(AUC_DIFFERENCE_RUN_COUNT):
        _, fold_coefficients = design.cross_validate(seed, columns)
        aucs.append(design.compute_true_metrics(seed, columns, fold_coefficients)["auc"])
    return float(np.mean(aucs))


def _average_runs(
    run_once: Callable[[int], object], jobs: int | None, run_count: int = RUN_COUNT
) -> pd.Series:
    """Return the mean of `run_once(seed)` over `run_count` seeds."""
    calls = [
        partial(_run_batch, run_once, range(first_seed, run_count, BATCH_COUNT))
        for first_seed in range(BATCH_COUNT)
    ]
    return pd.DataFrame([result for batch in run_parallel(jobs, calls) for result in batch]).mean()


def _run_batch(run_once: Callable[[int], object], seeds: range) -> list[object]:
    return [run_once(seed) for seed in seeds]
