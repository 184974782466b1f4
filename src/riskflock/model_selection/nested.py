"""The procedure that nested cross-validation repeats in each fold: tune, fit and predict."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import inf
from time import perf_counter
from typing import Self, cast

import numpy as np
from joblib import parallel_config
from pydantic_core import from_json, to_json
from sklearn import config_context
from threadpoolctl import ThreadpoolController

from riskflock.cohort.cohort import Cohort
from riskflock.inference.operations import OperationSpec
from riskflock.model_selection.explanation import (
    ScoreFunction,
    compute_partial_dependence,
    compute_permutation_importances,
)
from riskflock.model_selection.fitting import extract_curves, fit_pipeline, predict_valid_scores
from riskflock.model_selection.folds import ALL_ROWS_STREAM, Fold
from riskflock.model_selection.predictor_counts import (
    compute_count_metrics,
    predict_by_predictor_count,
)
from riskflock.model_selection.records import Dependence, FitRecord, Search, serialize_settings
from riskflock.model_selection.settings import TuningSettings
from riskflock.model_selection.trial_storage import TrialStorage
from riskflock.model_selection.tuning import predict_inner_folds, tune_model
from riskflock.models.export import build_operations, export_pipeline
from riskflock.models.points.spec import PointsClassifier
from riskflock.models.search_space import ENSEMBLE_MEMBERS, SearchSpace
from riskflock.stats.thresholds import Threshold, compute_prevalence_threshold, find_threshold


@dataclass(frozen=True)
class FitResult:
    """The result of `fit_fold` in one fold, or on all rows.

    Attributes
    ----------
    predicted : shape (n_test_rows, n_scores); None for the fit on all rows.
    operations : of a storable model's fit on all rows, and of an ensemble member's explained fits.
    inner_predicted : an ensemble member's out-of-fold scores of the training rows, if the
        threshold has a target.
    searches : empty without tuning.
    predicted_by_count : an ensemble member's `predict_by_predictor_count`, in an explained fit.
    """

    record: FitRecord
    seconds: float
    predicted: np.ndarray | None
    operations: list[OperationSpec] | None
    inner_predicted: np.ndarray | None = None
    searches: list[Search] = field(default_factory=list)
    predicted_by_count: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Parse the output of `to_json`."""
        values = from_json(content)
        for name in ("predicted", "inner_predicted"):
            if values[name] is not None:
                values[name] = np.array(values[name])
        values["predicted_by_count"] = {
            int(count): np.array(scores) for count, scores in values["predicted_by_count"].items()
        }
        values["record"] = FitRecord.model_validate(values["record"])
        values["searches"] = list(map(Search.model_validate, values["searches"]))
        return cls(**values)

    def to_json(self) -> bytes:
        """Return the result as JSON, with every number at full precision."""
        return to_json(vars(self), fallback=np.ndarray.tolist)


@dataclass(frozen=True)
class FitContext:
    """The `training` rows and the `seed` that every model has in `fold` of `cohort`."""

    cohort: Cohort
    fold: Fold | None
    training: Cohort
    seed: int

    @classmethod
    def from_fold(cls, cohort: Cohort, fold: Fold | None, study_seed: int) -> Self:
        """Return the context of `fold`, or of the fit on all rows if it is None."""
        training = cohort if fold is None else fold.select_training_rows(cohort)
        spawn_key = (ALL_ROWS_STREAM,) if fold is None else fold.spawn_key
        seed = np.random.SeedSequence(study_seed, spawn_key=spawn_key).generate_state(1)[0]
        return cls(cohort, fold, training, int(seed))

    @property
    def is_explained(self) -> bool:
        """Whether the fit has importances and partial dependence, as those of one repeat have."""
        return self.fold is not None and self.fold.repeat == 0 and not self.fold.is_resampled

    @cached_property
    def held_out(self) -> Cohort:
        """The test rows of `fold`, which must not be None."""
        return self.cohort.select_rows(cast(Fold, self.fold).test)

    def explain_model(
        self, predict_scores: ScoreFunction
    ) -> tuple[dict[str, float], dict[str, Dependence]]:
        """Return the permutation importances and the partial dependence in the held-out rows."""
        test_indices = cast(Fold, self.fold).test
        importances = compute_permutation_importances(
            predict_scores, self.training, self.held_out, self.seed
        )
        dependence = compute_partial_dependence(
            predict_scores, self.cohort, test_indices, importances, self.seed
        )
        return importances, dependence

    def compute_prevalence(self) -> Threshold | None:
        """Return the training rows' prevalence, or None if the outcome has no threshold."""
        outcome = self.cohort.schema.outcome
        if not outcome.has_threshold:
            return None
        return compute_prevalence_threshold(outcome.expand_targets(self.training.y))

    def find_target_threshold(
        self, inner_predicted: np.ndarray | None, tuning: TuningSettings
    ) -> float | None:
        """Return the threshold at which `inner_predicted` reaches `tuning.target`, if it is set."""
        if tuning.target is None or inner_predicted is None:
            return None
        observed = self.cohort.schema.outcome.expand_targets(self.training.y)
        return find_threshold(observed, inner_predicted, *tuning.target)


def fit_fold(
    space: SearchSpace,
    cohort: Cohort,
    fold: Fold | None,
    tuning: TuningSettings,
    seed: int,
    trial_storage: TrialStorage | None = None,
    timeout_seconds: float = inf,
) -> FitResult:
    """Tune and fit on the training rows of `fold`, then predict its test rows.

    If `fold` is None, fit on all rows instead and export a storable model. `trial_storage` and
    `timeout_seconds` are passed to `tune_model`. Without a timeout, the result is deterministic.
    An ensemble is not fitted: see `combine_fits`.
    """
    start_time = perf_counter()
    context = FitContext.from_fold(cohort, fold, seed)
    training = context.training
    outcome = cohort.schema.outcome
    space = space.adapt_to_cohort(training)
    is_member = space.name in ENSEMBLE_MEMBERS
    predicted = None
    inner_predicted = None
    operations = None
    importances: dict[str, float] = {}
    dependence: dict[str, Dependence] = {}
    predicted_by_count: dict[int, np.ndarray] = {}
    count_metrics: dict[int, dict[str, float]] = {}
    with isolate_fit():
        tuning_result = tune_model(
            space, training, tuning, context.seed, trial_storage, timeout_seconds
        )
        model_spec = space.build_model_spec(tuning_result.values)
        data = space.fit_preprocessing(training, context.seed)
        pipeline = fit_pipeline(model_spec, data, context.seed)
        predict_scores = partial(predict_valid_scores, pipeline, outcome=outcome)
        if tuning.target:
            inner_predicted = predict_inner_folds(
                space, tuning_result.values, training, tuning.inner_folds, context.seed
            )
        if fold is not None:
            predicted = predict_scores(cohort.X[fold.test])
        elif model_spec.is_storable:
            operations = export_pipeline(pipeline, training)
        if context.is_explained:
            importances, dependence = context.explain_model(predict_scores)
            predicted_by_count = predict_by_predictor_count(
                space, model_spec, training, context.held_out, np.asarray(predicted), context.seed
            )
            count_metrics = compute_count_metrics(predicted_by_count, context.held_out)
            if is_member:
                operations = build_operations(pipeline, outcome)
    resolved_spec = model_spec.resolve_auto_parameters(data.X, data.y, data.outcome_type)
    predictor_names = data.names
    points_score = None
    if isinstance(pipeline[-1], PointsClassifier):
        points_score = pipeline[-1].score_
        predictor_names = [data.names[index] for index in points_score.column_indices]
    record = FitRecord(
        settings=serialize_settings(resolved_spec.model_dump()),
        predictors=predictor_names,
        trials=tuning_result.trials,
        curves=extract_curves(pipeline[-1]),
        threshold=context.find_target_threshold(inner_predicted, tuning),
        prevalence=context.compute_prevalence(),
        importances=importances,
        dependence=dependence,
        metrics_by_predictor_count=count_metrics,
        points_score=points_score,
    )
    searches = []
    if tuning_result.search is not None:
        searches = [
            tuning_result.search.model_copy(update={"name": format_fit_name(space.name, fold)})
        ]
    return FitResult(
        record,
        seconds=perf_counter() - start_time,
        predicted=predicted,
        operations=operations,
        inner_predicted=inner_predicted if is_member else None,
        searches=searches,
        predicted_by_count=predicted_by_count if is_member else {},
    )


def format_fit_name(model: str, fold: Fold | None) -> str:
    """Return a name that is unique among a study's fits, such as "bp / repeat 1, fold 2"."""
    if fold is None:
        return f"{model} / all rows"
    if fold.is_resampled:
        return f"{model} / bootstrap sample {fold.number}"
    return f"{model} / repeat {fold.repeat + 1}, fold {fold.number + 1}"


@contextmanager
def isolate_fit() -> Iterator[None]:
    """Override the caller's global settings that would affect a fit, and restore them on exit.

    A single thread, whatever an estimator's `n_jobs`, makes floating-point sums reproducible.
    """
    with (
        _get_threadpool_controller(len(sys.modules)).limit(limits=1),
        parallel_config(backend="sequential"),
        config_context(transform_output="default"),
        warnings.catch_warnings(),
    ):
        # `FitRecord.predictors` already reports the result of the selection.
        warnings.filterwarnings("ignore", "LASSO kept nothing")
        yield


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller, cached by `module_count` because an import may load a native library."""
    return ThreadpoolController()
