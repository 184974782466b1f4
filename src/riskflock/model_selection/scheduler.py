"""Distributes a study's fits over workers, and checkpoints each so that the study can resume."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError, format_redacted_error, get_first_line
from riskflock.model_selection.cluster import DaskExecutor
from riskflock.model_selection.ensembles import combine_fits
from riskflock.model_selection.executors import ProcessExecutor
from riskflock.model_selection.folds import Fold
from riskflock.model_selection.nested import FitResult, fit_fold, format_fit_name
from riskflock.model_selection.settings import TuningSettings
from riskflock.model_selection.trial_storage import (
    DatabaseTrialStorage,
    FileTrialStorage,
    StorageError,
    TrialStorage,
    prepare_database,
)
from riskflock.models.search_space import SearchSpace, list_trained_models
from riskflock.utils.files import write_atomic

FINGERPRINT_PREFIX_LENGTH = 16

# The model's name, the index into `FitPlan.folds`, and the result or the error message.
type CompletedFit = tuple[str, int, FitResult | str]


@dataclass(frozen=True)
class Resources:
    """Compute resources, which do not affect results.

    `jobs` is the number of worker processes, `scheduler` a Dask scheduler's address, and `storage`
    the URL of a database for Optuna's trials.
    """

    jobs: int | None = None
    scheduler: str | None = field(default=None, repr=False)
    storage: str | None = field(default=None, repr=False)

    @property
    def executor(self) -> ProcessExecutor | DaskExecutor:
        """The Dask executor if `scheduler` is set, and otherwise the local one."""
        return DaskExecutor(self.scheduler) if self.scheduler else ProcessExecutor(self.jobs)


@dataclass(frozen=True)
class FitTask:
    """One model's fit in the fold at `fold_index` of `FitPlan.folds`."""

    space: SearchSpace
    fold_index: int
    trial_storage: TrialStorage | None


@dataclass(frozen=True)
class FitPlan:
    """The inputs that all tasks share. None in `folds` denotes the fit on all rows."""

    cohort: Cohort
    folds: Sequence[Fold | None]
    tuning: TuningSettings
    seed: int
    timeout_seconds: float = inf  # for the trials of each fit


@dataclass(frozen=True)
class FitScheduler:
    """Runs each of `spaces` in each fold of `plan`.

    `fingerprints` maps the name of each model and ensemble member to a hash of its data, code and
    settings. Only checkpoints with the same fingerprint are reused. `stored_fits` has, by name,
    every fit of the members that need no training.
    """

    plan: FitPlan
    spaces: Sequence[SearchSpace]
    fingerprints: Mapping[str, str]
    checkpoint_directory: Path
    resources: Resources
    stored_fits: Mapping[str, Sequence[FitResult]] = frozendict()
    _failed_models: set[str] = field(default_factory=set, init=False)

    @contextmanager
    def submit_tasks(self) -> Iterator[Iterator[CompletedFit]]:
        """Start the fits that have no checkpoint, and yield an iterator over all fits."""
        cached_fits = []
        pending_tasks = []
        for space in self._list_trained_spaces():
            for fold_index in range(len(self.plan.folds)):
                task = FitTask(space, fold_index, self._get_trial_storage(space.name, fold_index))
                if fit := self._load_fit(task):
                    cached_fits.append((space.name, fold_index, fit))
                else:
                    pending_tasks.append(task)
        if self.resources.storage and pending_tasks:
            prepare_database(self.resources.storage)

        def iter_fits(completed: Iterator[tuple[int, FitResult | str]]) -> Iterator[CompletedFit]:
            yield from cached_fits
            for task_index, result in completed:
                task = pending_tasks[task_index]
                if isinstance(result, FitResult):
                    write_atomic(self._get_checkpoint_path(task), result.to_json())
                yield task.space.name, task.fold_index, result

        executor = self.resources.executor if pending_tasks else ProcessExecutor()
        with executor.submit_tasks(_run_fit, self.plan, pending_tasks) as completed:
            yield self._add_ensemble_fits(iter_fits(completed))

    def delete_checkpoints(self, model: str) -> None:
        """Delete the checkpoints of `model`, or of its members, whatever their fingerprint."""
        for name in list_trained_models([model]):
            shutil.rmtree(self.checkpoint_directory / name, ignore_errors=True)

    def delete_trials(self, model: str) -> None:
        """Delete the trials of `model` from the database, so that a retry does not replay them.

        For an ensemble, delete those of its members that failed.
        """
        for name in list_trained_models([model]):
            if name != model and name not in self._failed_models:
                continue
            for fold_index in range(len(self.plan.folds)):
                trial_storage = self._get_trial_storage(name, fold_index)
                if isinstance(trial_storage, DatabaseTrialStorage):
                    trial_storage.delete_study()

    def _list_trained_spaces(self) -> list[SearchSpace]:
        """Return `spaces` with members in place of ensembles, each once.

        The slowest are first, so that the workers finish at about the same time.
        """
        spaces = {
            trained.name: trained for space in self.spaces for trained in space.members or [space]
        }
        return sorted(spaces.values(), key=lambda space: -space.spec_class.relative_cost)

    def _load_fit(self, task: FitTask) -> FitResult | None:
        """Return the stored fit or the checkpoint of `task`, or None if it is absent or damaged."""
        if task.space.name in self.stored_fits:
            return self.stored_fits[task.space.name][task.fold_index]
        try:
            return FitResult.from_json(self._get_checkpoint_path(task).read_bytes())
        except OSError, ValueError, KeyError, TypeError:
            return None

    def _add_ensemble_fits(self, fits: Iterator[CompletedFit]) -> Iterator[CompletedFit]:
        """Yield those of `fits` that are in `spaces`, and an ensemble's fit after its members'."""
        listed_models = {space.name for space in self.spaces}
        results: defaultdict[int, dict[str, FitResult | str]] = defaultdict(dict)
        for model, fold_index, result in fits:
            if isinstance(result, str):
                self._failed_models.add(model)
            if model in listed_models:
                yield model, fold_index, result
            fold_results = results[fold_index]
            fold_results[model] = result
            for space in self.spaces:
                names = space.spec_class.member_names
                if model in names and fold_results.keys() >= set(names):
                    member_results = {name: fold_results[name] for name in names}
                    yield space.name, fold_index, self._combine_results(member_results, fold_index)

    def _combine_results(
        self, member_results: Mapping[str, FitResult | str], fold_index: int
    ) -> FitResult | str:
        member_fits = {}
        for name, result in member_results.items():
            if isinstance(result, str):
                return f"its member {name} failed: {result}"
            member_fits[name] = result
        plan = self.plan
        return combine_fits(
            member_fits, plan.cohort, plan.folds[fold_index], plan.tuning, plan.seed
        )

    def _get_checkpoint_path(self, task: FitTask) -> Path:
        return self._get_fit_directory(task.space.name, task.fold_index) / "fit.json"

    def _get_fit_directory(self, model: str, fold_index: int) -> Path:
        return self.checkpoint_directory / model / self._get_fingerprint(model) / str(fold_index)

    def _get_fingerprint(self, model: str) -> str:
        return self.fingerprints[model][:FINGERPRINT_PREFIX_LENGTH]

    def _get_trial_storage(self, model: str, fold_index: int) -> TrialStorage | None:
        if self.resources.storage:
            fit_name = format_fit_name(model, self.plan.folds[fold_index])
            study_name = f"{fit_name} ({self._get_fingerprint(model)})"
            return DatabaseTrialStorage(self.resources.storage, study_name)
        if self.resources.executor.has_shared_filesystem:
            return FileTrialStorage(self._get_fit_directory(model, fold_index))
        return None


def _run_fit(plan: FitPlan, task: FitTask) -> FitResult | str:
    """Return the fit, or the message of the model's error. A `StorageError` stops the study."""
    try:
        return fit_fold(
            task.space,
            plan.cohort,
            plan.folds[task.fold_index],
            plan.tuning,
            plan.seed,
            task.trial_storage,
            plan.timeout_seconds,
        )
    except StorageError:
        raise
    except RiskflockError as error:
        return get_first_line(error)
    except Exception as error:  # a user's estimator may raise any type
        return format_redacted_error(error)
