"""`run_study`: a whole study, called from Python."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from inspect import isclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import numpy as np
import pandas as pd
from rich.console import Console

from riskflock.errors import RiskflockError, convert_os_errors
from riskflock.evaluation.results import EvaluationResult
from riskflock.io.frames import convert_to_parquet, find_nonblank_rows
from riskflock.model_selection.scheduler import Resources
from riskflock.models.estimator_objects import ModelSettings, convert_model_argument
from riskflock.study.check import CheckResult, CohortSummary, check_table
from riskflock.study.directory import StudyDirectory
from riskflock.study.options import StudyOptions, Texts, build_overrides
from riskflock.study.progress import track_progress
from riskflock.study.references import predict_reference
from riskflock.study.results import StoredResults
from riskflock.study.run import PublishedStudy, StudyListener, run_stages
from riskflock.study.settings import Settings, load_settings
from riskflock.study.study_result import StudyResult
from riskflock.tracking.isolation import preserve_process_state
from riskflock.utils.findings import Finding, make_warning
from riskflock.utils.formatting import format_count
lazy from riskflock.report.conclusions import build_conclusions
lazy from riskflock.study.outputs import build_prediction_table

# The copy of a DataFrame in the output directory, from which the study can be repeated.
FRAME_FILE_NAME = "table.parquet"


def run_study(
    table: pd.DataFrame | str | os.PathLike[str] | None = None,
    outcome: Texts | None = None,
    *,
    output_directory: str | os.PathLike[str],
    models: str | Iterable[Any] | Mapping[str, Any] | None = None,
    params: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    optuna_storage: str | None = None,
    progress: bool = True,
    **options: Unpack[StudyOptions],
) -> StudyResult:
    """Tune, validate, compare, track and register models, as `riskflock run` does.

    Repeating an interrupted call resumes it.

    Parameters
    ----------
    table : a DataFrame, or the path of a table. It may be omitted if `params` has `table.path`.
    outcome : the column to predict, or several yes/no columns.
    output_directory : where the results are written, with a copy of a DataFrame.
    models : a list of built-in models' names and scikit-learn estimators; or a mapping from each
        model's name to None, an estimator, or its section of params.yaml.
    params : a params.yaml file, or its content. The other arguments take precedence.
    jobs : the number of worker processes; by default, one for each core.
    scheduler : the address of a Dask scheduler, whose workers then do the training.
    optuna_storage : the URL of a database that stores finished trials.
    progress : whether to display the audit's warnings and the progress of the training.
    **options : the other options of `riskflock run`, such as `group`, `folds`, `trials` and `seed`.

    Raises
    ------
    RiskflockError : if an argument or the table is invalid, or every model fails.
    """
    with convert_os_errors(), preserve_process_state():
        directory = StudyDirectory(_parse_path(output_directory, "output_directory").absolute())
        resources = _resolve_resources(jobs, scheduler, optuna_storage)
        listener = _CallerListener(progress)
        frame_row_positions = None
        table_content = None
        if isinstance(table, pd.DataFrame):
            frame_row_positions = find_nonblank_rows(table)
            table_content = convert_to_parquet(table.iloc[frame_row_positions])
            table_path = directory.root / FRAME_FILE_NAME
            settings = _build_settings(
                table_path, outcome, models, params, options, directory.root.name
            )
            with _create_temporary_table(directory.root, table_content) as temporary_path:
                check_result = check_table(settings.replace_table_path(temporary_path))
        else:
            settings = _build_settings(table, outcome, models, params, options)
            check_result = check_table(settings)
        study = run_stages(settings, check_result, directory, resources, listener, table_content)
        return _build_result(study, check_result, listener.findings, frame_row_positions)


class _CallerListener(StudyListener):
    """Collects the findings and, if `is_verbose`, displays the warnings and the progress."""

    def __init__(self, is_verbose: bool) -> None:
        self.is_verbose = is_verbose
        self.findings: list[Finding] = []
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def on_checked(self, summary: CohortSummary) -> None:
        self.on_findings(summary.findings)

    def track_fits(
        self, models: Iterable[str], fit_count: int
    ) -> AbstractContextManager[Callable[[str], None]]:
        if self.is_verbose:
            return track_progress(self.console, models, fit_count)
        return super().track_fits(models, fit_count)

    def on_findings(self, findings: Sequence[Finding]) -> None:
        self.findings += findings
        for finding in findings:
            if self.is_verbose and finding.level == "warning":
                self.console.print(
                    f"Warning: {finding.message}", soft_wrap=not self.console.is_jupyter
                )

    def on_compared(self, results: StoredResults, evaluation: EvaluationResult) -> None:
        for model, error_message in results.failures.items():
            self.on_findings([make_warning("model_failed", f"{model} failed: {error_message}")])
        for model, record in results.records.items():
            if failed_trials := record.failures:
                message = (
                    f"{format_count(len(failed_trials), 'trial')} of {model} failed. "
                    f"The first: {failed_trials[0].error}"
                )
                self.on_findings([make_warning("trials_failed", message)])


def _parse_path(value: Any, argument_name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        expected = "a path or a DataFrame" if argument_name == "table" else "a path"
        raise RiskflockError(f"{argument_name} must be {expected}, not {type(value).__name__}.")
    return Path(value).expanduser()


def _resolve_resources(jobs: Any, scheduler: str | None, optuna_storage: str | None) -> Resources:
    """Return the resources, with defaults from the command line's environment variables."""
    if jobs is None:
        jobs = os.environ.get("RISKFLOCK_JOBS") or None
    if jobs is not None and not (str(jobs).isdecimal() and int(jobs) >= 1):
        raise RiskflockError(
            f"jobs must be a positive integer, or None for all cores, not {jobs!r}."
        )
    for name, value in (("scheduler", scheduler), ("optuna_storage", optuna_storage)):
        if not isinstance(value, str | None):
            raise RiskflockError(f"{name} must be a string, not {type(value).__name__}.")
    return Resources(
        jobs and int(jobs),
        scheduler or os.environ.get("RISKFLOCK_SCHEDULER"),
        optuna_storage or os.environ.get("RISKFLOCK_OPTUNA_STORAGE"),
    )


def _build_settings(
    table: Any,
    outcome: Texts | None,
    models: Any,
    params: Any,
    options: Mapping[str, Any],
    default_name: str | None = None,
) -> Settings:
    if params is None and (table is None or outcome is None):
        raise RiskflockError("run_study requires a table and its outcome, or params.")
    if not isinstance(params, Mapping | None):
        params = _parse_path(params, "params")
    table_path = None if table is None else str(_parse_path(table, "table"))
    prototypes = {}
    if not isinstance(models, str | None):
        model_settings = _convert_models(models)
        models = {model: settings.section for model, settings in model_settings.items()}
        prototypes = {model: settings.prototype for model, settings in model_settings.items()}
    overrides = build_overrides(
        {**options, "table": table_path, "outcome": outcome, "models": models}
    )
    return load_settings(params, overrides, default_name).attach_prototypes(prototypes)


def _convert_models(models: Any) -> dict[str, ModelSettings]:
    """Return the settings of each of `models`. An unnamed estimator gets its class's name."""
    if isinstance(models, Mapping):
        return {name: convert_model_argument(name, value) for name, value in models.items()}
    model_settings = {}
    if hasattr(models, "get_params") or not isinstance(models, Iterable):
        models = [models]
    for item in models:
        if isinstance(item, str):
            model_settings[item] = ModelSettings(None)
            continue
        name = item.__name__ if isclass(item) else type(item).__name__
        if name in model_settings:
            raise RiskflockError(f"models has two instances of {name}. Name them in a dict.")
        model_settings[name] = convert_model_argument(name, item)
    return model_settings


@contextmanager
def _create_temporary_table(root: Path, content: bytes) -> Iterator[Path]:
    """Yield a temporary file under `root` that holds `content`.

    A DataFrame is checked there, so that an invalid one does not replace an earlier study's table,
    and patients' rows are written nowhere but in the output directory.
    """
    new_directories = [path for path in (root, *root.parents) if not path.exists()]
    root.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".", dir=root) as temporary_directory:
            Path(temporary_directory, ".gitignore").write_text("*\n")
            path = Path(temporary_directory, FRAME_FILE_NAME)
            path.write_bytes(content)
            yield path
    finally:
        for directory in new_directories:
            with suppress(OSError):  # another process has written there
                directory.rmdir()


def _build_result(
    study: PublishedStudy,
    check_result: CheckResult,
    findings: list[Finding],
    frame_row_positions: np.ndarray | None,
) -> StudyResult:
    results = study.results
    cohort = check_result.cohort
    tables = []
    for model in results.records:
        row_indices, model_predictions = results.load_predictions(model, cohort)
        tables.append(build_prediction_table(cohort, row_indices, model, model_predictions))
    for reference in check_result.references:
        converted = predict_reference(
            reference, cohort, check_result.folds, row_indices, model_predictions
        )
        tables.append(
            build_prediction_table(cohort, row_indices, reference.name, converted.predictions)
        )
    predictions = pd.concat(tables, ignore_index=True)
    if frame_row_positions is not None:
        predictions["row"] = frame_row_positions[predictions["row"]]
    return StudyResult(
        name=results.settings.name,
        metrics=pd.DataFrame.from_dict(study.evaluation.metrics, "index").rename_axis("model"),
        predictions=predictions,
        findings=findings,
        conclusions=list(build_conclusions(study.evaluation)),
        failures=results.failures,
        report_path=results.directory.report,
        output_directory=results.directory.root,
        registered_model=study.registration.challenger,
        version=study.registration.version,
    )
