"""Stage 2: validate each model, and fit it on all rows. An interrupted stage resumes."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError, suggest_name
from riskflock.inference.document import DOCUMENT_FORMAT
from riskflock.model_selection.folds import Fold, make_bootstrap_folds
from riskflock.model_selection.nested import FitResult
from riskflock.model_selection.records import FoldRecord, ModelRecord
from riskflock.model_selection.scheduler import FitPlan, FitScheduler, Resources
from riskflock.model_selection.search_log import SearchFile
from riskflock.models.search_space import ENSEMBLE_MEMBERS, SearchSpace, list_trained_models
from riskflock.study.check import CheckResult
from riskflock.study.directory import StudyDirectory
from riskflock.study.fit_files import (
    encode_fits,
    format_searches,
    read_member_fits,
    write_optuna_log,
)
from riskflock.study.model_files import find_damaged_file, hash_model_files
from riskflock.study.settings import Settings

type FoldFits = list[tuple[Fold, FitResult]]


def count_fits_per_model(settings: Settings, check_result: CheckResult) -> int:
    """Return the number of fits: on all rows, in each outer fold, and for the bootstrap."""
    resample_count = settings.validation.bootstrap
    # The bootstrap also needs the apparent performance of a fit on the original rows.
    bootstrap_fit_count = resample_count + 1 if resample_count else 0
    return 1 + len(check_result.folds) + bootstrap_fit_count


def evaluate_models(
    settings: Settings,
    check_result: CheckResult,
    models: Sequence[str],
    directory: StudyDirectory,
    resources: Resources,
    on_fit_finished: Callable[[str], None],
    on_workers_started: Callable[[], None] = lambda: None,
) -> None:
    """Fit `models`, and write each one's results, or its error, to `directory`.

    A model whose stored results have the current fingerprint, and are intact, is skipped.
    `on_fit_finished` is called with the model's name after each fit, and `on_workers_started`
    once before them. An ensemble reuses its members' fits, and trains those that are not stored.
    """
    summary = check_result.summary
    summary.raise_if_stopped()
    for model in models:
        if model not in settings.models:
            raise RiskflockError(
                f'The study has no model "{model}". {suggest_name(model, settings.models)}'
            )
    directory.prepare(directory.list_evaluation_paths(models))

    fit_count = count_fits_per_model(settings, check_result)
    fingerprints = {
        model: summary.compute_fingerprint(settings, model)
        for model in [*models, *list_trained_models(models)]
    }
    summary_values = json.loads(summary.model_dump_json())
    spaces = []
    for model in models:
        if _has_current_results(directory, model, fingerprints[model], summary_values):
            for _ in range(fit_count):
                on_fit_finished(model)
        else:
            spaces.append(settings.get_search_space(model))

    plan = _build_fit_plan(settings, check_result, len(spaces), resources)
    member_fits = read_member_fits(directory, spaces, fingerprints, fit_count)
    scheduler = FitScheduler(plan, spaces, fingerprints, directory.progress, resources, member_fits)
    results: dict[str, dict[int, FitResult | str]] = {space.name: {} for space in spaces}
    with scheduler.submit_tasks() as finished_fits:
        on_workers_started()
        for model, fit_index, result in finished_fits:
            results[model][fit_index] = result
            on_fit_finished(model)

    for space in spaces:
        model_results = [results[space.name][index] for index in range(fit_count)]
        fits = [result for result in model_results if isinstance(result, FitResult)]
        if len(fits) == fit_count:
            _save_results(space, fingerprints[space.name], plan, fits, directory, summary_values)
            continue
        error_message = next(result for result in model_results if isinstance(result, str))
        directory.remove_model(space.name)
        failure_path = directory.get_failure_path(space.name)
        directory.write_file(failure_path, error_message.encode(errors="replace"))
        scheduler.delete_trials(space.name)
    write_optuna_log(directory, settings.models)
    for model in models:
        scheduler.delete_checkpoints(model)
    with suppress(OSError):  # another model's checkpoints may remain
        directory.progress.rmdir()


def _has_current_results(
    directory: StudyDirectory, model: str, fingerprint: str, summary_values: dict[str, Any]
) -> bool:
    try:
        record = ModelRecord.model_validate_json(directory.get_record_path(model).read_bytes())
        SearchFile.model_validate_json(directory.get_searches_path(model).read_bytes())
    except FileNotFoundError, ValueError:
        return False
    if record.fingerprint != fingerprint or directory.get_failure_path(model).exists():
        return False
    return find_damaged_file(directory, model, record, summary_values) is None


def _build_fit_plan(
    settings: Settings, check_result: CheckResult, pending_model_count: int, resources: Resources
) -> FitPlan:
    """Return the folds, and each fit's number of trials and its fraction of `tuning.minutes`."""
    cohort = check_result.cohort
    bootstrap_folds = make_bootstrap_folds(cohort, settings.validation.bootstrap, settings.seed)
    folds = [None, *check_result.folds, *bootstrap_folds]
    timeout_seconds = inf
    if pending_model_count and settings.tuning.minutes:
        worker_count = min(resources.executor.count_workers(), len(folds) * pending_model_count)
        worker_seconds = 60 * settings.tuning.minutes * worker_count
        timeout_seconds = worker_seconds / (len(folds) * len(list_trained_models(settings.models)))
    # Resolved on the whole cohort, so that every fold runs the same number of trials.
    trial_count = settings.tuning.resolve_trial_count(*cohort.X.shape)
    tuning = settings.tuning.model_copy(update={"trials": trial_count})
    return FitPlan(cohort, folds, tuning, settings.seed, timeout_seconds)


def _save_results(
    space: SearchSpace,
    fingerprint: str,
    plan: FitPlan,
    fits: list[FitResult],
    directory: StudyDirectory,
    summary_values: dict[str, Any],
) -> None:
    """Write one model's predictions, exported pipeline and result.json. `fits` follow `plan.folds`.

    result.json is written last, because its presence marks the model's results as complete.
    """
    model = space.name
    fold_fits = [(fold, fit) for fold, fit in zip(plan.folds, fits, strict=True) if fold]
    outer_fits = [(fold, fit) for fold, fit in fold_fits if not fold.is_resampled]
    bootstrap_fits = [(fold, fit) for fold, fit in fold_fits if fold.is_resampled]
    arrays_by_path = {
        directory.get_predictions_path(model): _stack_predictions(outer_fits, plan.cohort)
    }
    if bootstrap_fits:
        arrays_by_path[directory.get_refits_path(model)] = _stack_refits(bootstrap_fits)
    if model in ENSEMBLE_MEMBERS:
        arrays_by_path[directory.get_fits_path(model)] = encode_fits(fits, fingerprint)
    # A per-patient file is replaced rather than removed first, so that it keeps its permissions.
    directory.remove_model(model, kept_paths=arrays_by_path)
    for path, arrays in arrays_by_path.items():
        _write_arrays(directory, path, arrays)
    directory.write_file(directory.get_searches_path(model), format_searches(fits))

    final_fit = fits[0]
    if final_fit.operations is not None:
        content = to_json({"format": DOCUMENT_FORMAT, "operations": final_fit.operations})
        directory.write_file(directory.get_pipeline_path(model), content)
    record = ModelRecord(
        **dict(final_fit.record),
        model=model,
        space=space.to_dict(),
        folds=[_build_fold_record(fold, fit) for fold, fit in outer_fits],
        seconds=round(sum(fit.seconds for fit in fits), 2),
        fingerprint=fingerprint,
        file_hashes=hash_model_files(directory, model, summary_values),
    )
    directory.write_file(directory.get_record_path(model), record.model_dump_json().encode())


def _stack_predictions(fits: FoldFits, cohort: Cohort) -> dict[str, np.ndarray]:
    """Return the arrays of held_out.npz, sorted by repeat and then by row."""
    row_indices = np.concatenate([fold.test for fold, _ in fits])
    fold_sizes = [len(fold.test) for fold, _ in fits]
    arrays = {
        "row": cohort.rows[row_indices],
        "repeat": np.repeat([fold.repeat for fold, _ in fits], fold_sizes),
        "fold": np.repeat([fold.number for fold, _ in fits], fold_sizes),
        "outcome": cohort.y[row_indices],
        "predicted": np.concatenate([np.asarray(fit.predicted) for _, fit in fits]),
    }
    order = np.lexsort((row_indices, arrays["repeat"]))
    return {name: values[order] for name, values in arrays.items()}


def _stack_refits(fits: FoldFits) -> dict[str, np.ndarray]:
    """Return the arrays of bootstrap.npz, whose first axis is the resample."""
    sample_counts = [np.bincount(fold.train, minlength=len(fold.test)) for fold, _ in fits]
    return {
        "predicted": np.array([fit.predicted for _, fit in fits]),
        "counts": np.array(sample_counts, np.int16),
        "thresholds": np.array([fit.record.threshold for _, fit in fits], float),
    }


def _build_fold_record(fold: Fold, fit: FitResult) -> FoldRecord:
    trials = [trial.model_copy(update={"curves": {}}) for trial in fit.record.trials]
    return FoldRecord(**dict(fit.record, trials=trials), repeat=fold.repeat, fold=fold.number)


def _write_arrays(directory: StudyDirectory, path: Path, arrays: dict[str, np.ndarray]) -> None:
    with directory.open_file(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
