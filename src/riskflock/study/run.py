"""A whole study in one process: the stages that DVC runs separately."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.evaluation.results import EvaluationResult
from riskflock.model_selection.scheduler import Resources
from riskflock.study.check import CheckResult, CohortSummary
from riskflock.study.directory import StudyDirectory
from riskflock.study.evaluate import count_fits_per_model, evaluate_models
from riskflock.study.results import StoredResults
from riskflock.study.settings import Settings
from riskflock.utils.findings import Finding
from riskflock.utils.gitignore import append_ignore_patterns, escape_pattern
from riskflock.utils.signals import defer_signals
lazy from riskflock.study.compare import compare_models
lazy from riskflock.study.publish import PublishResult, load_finished_study, publish_results
lazy from riskflock.tracking.store import import_mlflow, prepare_local_store


class StudyListener:
    """Receives a study's progress. This base class ignores it."""

    def on_checked(self, summary: CohortSummary) -> None:
        """Receive the audit of the table, before any training."""

    def track_fits(
        self, models: Iterable[str], fit_count: int
    ) -> AbstractContextManager[Callable[[str], None]]:
        """Return the context of the training, in which each of `models` has `fit_count` fits.

        Its value is called with the model's name after each fit.
        """
        return nullcontext(lambda model: None)

    def on_findings(self, findings: Sequence[Finding]) -> None:
        """Receive the warnings that arise after the audit."""

    def on_compared(self, results: StoredResults, evaluation: EvaluationResult) -> None:
        """Receive the results, before the publication to MLflow, which may fail."""


@dataclass(frozen=True)
class PublishedStudy:
    """A study's stored `results`, their `evaluation`, and the `registration` of its challenger."""

    results: StoredResults
    evaluation: EvaluationResult
    registration: PublishResult


def run_stages(
    settings: Settings,
    check_result: CheckResult,
    directory: StudyDirectory,
    resources: Resources,
    listener: StudyListener,
    table_content: bytes | None = None,
) -> PublishedStudy:
    """Evaluate, compare and publish the models of a checked table, holding the directory's lock.

    For a table that has no file, `table_content` is written to `settings.table.path`, which must
    be in `directory`.
    """
    listener.on_checked(check_result.summary)
    check_result.summary.raise_if_stopped()
    table_path = Path(settings.table.path)
    directory.check_input_not_overwritten(table_path)
    output_paths = directory.list_study_paths(settings.models)
    if table_content is not None:
        output_paths.append(table_path)

    with directory.acquire_lock(output_paths):
        if table_content is not None:
            append_ignore_patterns(directory.root, [escape_pattern(table_path.name)])
            directory.write_file(table_path, table_content)
        evaluate_study(
            settings, check_result, directory, resources, listener, _prepare_later_stages
        )
        absolute_settings = settings.replace_table_path(table_path.absolute())
        findings = compare_models(absolute_settings, check_result, directory, resources.jobs)
        listener.on_findings(findings)
        return publish_study(settings, directory, listener)


def evaluate_study(
    settings: Settings,
    check_result: CheckResult,
    directory: StudyDirectory,
    resources: Resources,
    listener: StudyListener,
    on_workers_started: Callable[[], None],
) -> None:
    """Train the models that have changed, remove those no longer listed, and write cohort.json."""
    models = list(settings.models)
    fit_count = count_fits_per_model(settings, check_result)
    with listener.track_fits(models, fit_count) as on_fit_finished:
        evaluate_models(
            settings,
            check_result,
            models,
            directory,
            resources,
            on_fit_finished,
            on_workers_started,
        )
    directory.remove_other_models(models)
    check_result.summary.save(directory)


def publish_study(
    settings: Settings, directory: StudyDirectory, listener: StudyListener
) -> PublishedStudy:
    """Pass the finished study in `directory` to `listener`, and then publish it to MLflow."""
    results, evaluation = load_finished_study(settings, directory)
    listener.on_compared(results, evaluation)
    return PublishedStudy(results, evaluation, publish_results(results, evaluation))


def _prepare_later_stages() -> None:
    """Do the later stages' slow imports, and create the MLflow store, while the workers train."""
    for module_name in ("riskflock.study.compare", "riskflock.study.publish"):
        with defer_signals():  # an import can suppress the exception that a signal raises
            import_module(module_name)
    import_mlflow("mlflow.pyfunc")
    prepare_store()


def prepare_store() -> None:
    """Create the local MLflow store if it does not exist."""
    # A failure recurs in the publish stage, which reports it after the results are written.
    with defer_signals(), suppress(RiskflockError, OSError):
        prepare_local_store()
