"""Hyperparameter search by Optuna, on inner folds of the training rows."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from time import monotonic
from typing import Any

import numpy as np
from optuna.distributions import distribution_to_json

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError, format_redacted_error
from riskflock.model_selection.distributions import ParameterCodec
from riskflock.model_selection.fitting import extract_curves, fit_estimator, predict_valid_scores
from riskflock.model_selection.folds import Fold, make_inner_folds, sample_patients
from riskflock.model_selection.records import (
    Curves,
    LossDifference,
    Search,
    Trial,
    TrialResult,
    serialize_settings,
)
from riskflock.model_selection.sampling import ParameterSampler
from riskflock.model_selection.selection import compare_row_losses, select_trial, should_prune
from riskflock.model_selection.settings import TuningSettings
from riskflock.model_selection.trial_storage import TrialStorage
from riskflock.models.base import ModelSpec
from riskflock.models.search_space import SearchSpace
from riskflock.preprocessing.data import PreprocessedData


@dataclass(frozen=True)
class TuningResult:
    """The selected `values` of the searched settings, all `trials`, and their timed `search`."""

    values: dict[str, Any]
    trials: list[Trial] = field(default_factory=list)
    search: Search | None = field(default=None, compare=False, repr=False)


def tune_model(
    space: SearchSpace,
    cohort: Cohort,
    settings: TuningSettings,
    seed: int,
    trial_storage: TrialStorage | None = None,
    timeout_seconds: float = inf,
) -> TuningResult:
    """Search `space` sequentially for settings that beat its defaults on inner folds of `cohort`.

    The search ends early if it exhausts `space`, and no trial except the first starts after
    `timeout_seconds`. Trials in `trial_storage` are replayed to restore the sampler's state, and
    new ones are added to it. Raise `RiskflockError` if every trial fails.
    """
    trial_count = settings.resolve_trial_count(*cohort.X.shape)
    if not trial_count or not space.searched:
        return TuningResult(space.get_default_values())
    deadline = monotonic() + timeout_seconds
    codec = ParameterCodec(space)
    runner = _TrialRunner(space, sample_patients(cohort, settings.rows, seed), settings, seed)
    results: list[TrialResult] = []
    trial_values = []
    with suppress_optuna_logs():
        stored_results = {} if trial_storage is None else trial_storage.read_trials()
        sampler = ParameterSampler(codec.distributions, seed)
        values = space.get_first_trial_values()
        parameters: dict[str, Any] | None = codec.encode_values(values)
        while parameters is not None:
            values = values | codec.decode_parameters(parameters)
            result = stored_results.get(len(results))
            if result is None or result.trial.settings != serialize_settings(values):
                result = runner.run_trial(values, codec.convert_to_internal(parameters), results)
                if trial_storage is not None:
                    trial_storage.add_trial(result, codec.distributions)
            results.append(result)
            trial_values.append(values)
            if len(results) == trial_count or monotonic() > deadline:
                break
            sampler.add_result(parameters, result)
            parameters = sampler.propose_parameters()
    trials = [result.trial for result in results]
    if all(trial.state == "failed" for trial in trials):
        raise RiskflockError(f"every trial failed. First error: {trials[0].error}")
    search = Search(
        name=space.name,
        distributions={
            name: distribution_to_json(distribution)
            for name, distribution in codec.distributions.items()
        },
        trials=list(map(_remove_curves, results)),
        selected_number=select_trial(results, space.get_selection_margin()),
    )
    return TuningResult(trial_values[search.selected_number], trials, search)


def predict_inner_folds(
    space: SearchSpace, values: dict[str, Any], cohort: Cohort, fold_count: int, seed: int
) -> np.ndarray:
    """Return out-of-fold scores of `cohort` with the setting `values`, shape (n_rows, n_scores)."""
    model_spec = space.build_model_spec(values)
    predicted = np.empty((len(cohort.y), len(cohort.schema.outcome.score_columns)))
    for fold in make_inner_folds(cohort, fold_count, seed):
        predicted[fold.test] = _InnerFold(space, cohort, fold, seed).fit_predict(model_spec)[0]
    return predicted


class _InnerFold:
    """One inner fold, whose preprocessing is fitted once for all trials."""

    def __init__(self, space: SearchSpace, cohort: Cohort, fold: Fold, seed: int) -> None:
        self.space = space
        self.cohort = cohort
        self.fold = fold
        self.seed = seed
        self.outcome = cohort.schema.outcome
        self.observed = self.outcome.expand_targets(cohort.y[fold.test])

    @cached_property
    def _inputs(self) -> tuple[PreprocessedData, np.ndarray]:
        training = self.space.fit_preprocessing(self.cohort.select_rows(self.fold.train), self.seed)
        return training, training.transform(self.cohort.X[self.fold.test])

    def fit_predict(self, model_spec: ModelSpec) -> tuple[np.ndarray, Curves]:
        """Fit on the training rows. Return the test rows' scores and the training curves."""
        training, X_test = self._inputs
        estimator = fit_estimator(model_spec, training, self.seed)
        return predict_valid_scores(estimator, X_test, self.outcome), extract_curves(estimator)

    def evaluate_values(self, values: dict[str, Any]) -> tuple[np.ndarray, Curves]:
        """Return the test rows' losses and the training curves with the setting `values`."""
        model_spec = self.space.build_model_spec(values).adapt_for_trial(values)
        predicted, curves = self.fit_predict(model_spec)
        row_losses = self.outcome.scorer_class.compute_row_losses(self.observed, predicted)
        if not np.isfinite(row_losses.mean()):
            raise FloatingPointError(f"The loss is {row_losses.mean()}.")
        return row_losses, curves


class _TrialRunner:
    """Evaluates the trials of one search, and compares each with the first."""

    def __init__(
        self, space: SearchSpace, cohort: Cohort, settings: TuningSettings, seed: int
    ) -> None:
        folds = make_inner_folds(cohort, settings.inner_folds, seed)
        self._space = space
        self._folds = [_InnerFold(space, cohort, fold, seed) for fold in folds]
        self._patients = np.concatenate([cohort.patients[fold.test] for fold in folds])
        self._scorer_class = cohort.schema.outcome.scorer_class
        self._is_pruning = settings.pruning
        self._first_row_losses: np.ndarray | None = None

    def run_trial(
        self,
        values: dict[str, Any],
        parameters: dict[str, float],
        earlier_results: Sequence[TrialResult],
    ) -> TrialResult:
        """Return the timed result of the setting `values`, which are Optuna's `parameters`."""
        start_time = datetime.now(UTC)
        start_seconds = monotonic()
        earlier_trials = [result.trial for result in earlier_results]
        trial, fold_row_losses = self._evaluate_folds(values, earlier_trials)
        seconds = monotonic() - start_seconds
        difference = None
        if trial.state == "complete" and not earlier_trials:
            self._first_row_losses = np.concatenate(fold_row_losses)
        elif trial.state == "complete" and earlier_trials[0].state == "complete":
            difference = self._compare_with_first(np.concatenate(fold_row_losses))
        return TrialResult(
            trial=trial,
            parameters=parameters,
            difference=difference,
            start_time=start_time,
            seconds=seconds,
        )

    def _evaluate_folds(
        self, values: dict[str, Any], earlier_trials: Sequence[Trial]
    ) -> tuple[Trial, list[np.ndarray]]:
        """Return the trial and each fold's row losses, stopping if it fails or is pruned."""
        fields: dict[str, Any] = {
            "number": len(earlier_trials),
            "settings": serialize_settings(values),
        }
        losses: list[float] = []
        fold_row_losses: list[np.ndarray] = []
        for fold in self._folds:
            if self._is_pruning and should_prune(losses, earlier_trials):
                return Trial(**fields, losses=losses, state="pruned"), fold_row_losses
            try:
                row_losses, curves = fold.evaluate_values(values)
            except Exception as error:  # a user's estimator may raise any type
                message = format_redacted_error(error)
                return Trial(**fields, losses=losses, state="failed", error=message), []
            fold_row_losses.append(row_losses)
            losses.append(float(self._scorer_class.convert_mean_loss(row_losses.mean())))
            fields.setdefault("curves", curves)
        return Trial(**fields, losses=losses, state="complete"), fold_row_losses

    def _compare_with_first(self, row_losses: np.ndarray) -> LossDifference:
        # Row losses are patient-level data and are never stored, so a resumed search refits them.
        if self._first_row_losses is None:
            values = self._space.get_first_trial_values()
            self._first_row_losses = np.concatenate(
                [fold.evaluate_values(values)[0] for fold in self._folds]
            )
        return compare_row_losses(row_losses, self._first_row_losses, self._patients)


def _remove_curves(result: TrialResult) -> TrialResult:
    return result.model_copy(update={"trial": result.trial.model_copy(update={"curves": {}})})


@contextmanager
def suppress_optuna_logs() -> Iterator[None]:
    """Hide Optuna's messages below the level ERROR, and restore its level on exit."""
    # `optuna.logging.get_verbosity` returns the effective level, so it cannot restore NOTSET.
    logger = logging.getLogger("optuna")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
