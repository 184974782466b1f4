"""The commands that dvc.yaml runs."""

from pathlib import Path
from typing import Any

import click

from riskflock.cli import options
lazy from riskflock.cli import display
lazy from riskflock.cli.listener import TerminalListener, show_published_study
lazy from riskflock.model_selection.scheduler import Resources
lazy from riskflock.study.aggregates import write_aggregates
lazy from riskflock.study.check import check_table
lazy from riskflock.study.code_hashes import write_code_hashes
lazy from riskflock.study.compare import compare_models
lazy from riskflock.study.directory import StudyDirectory
lazy from riskflock.study.evaluate import count_fits_per_model, evaluate_models
lazy from riskflock.study.results import StoredResults
lazy from riskflock.study.run import publish_study
lazy from riskflock.study.settings import Settings, load_settings
lazy from riskflock.study.stages import StageDirectory, check_and_evaluate_study
lazy from riskflock.tracking.receipt import is_published, write_receipt

# With params.yaml, these determine what is published: evidence.json has a hash of all results.
PUBLISHED_FILE_NAMES = ("evidence.json", "report.html", "tables.xlsx")


@click.group("stage")
@click.option("--params", type=options.FILE, default="params.yaml", show_default=True)
@click.option("--out", "root", type=options.DIRECTORY, default="results", show_default=True)
@click.pass_context
def stage_group(context: click.Context, params: Path, root: Path) -> None:
    """Run one stage of a study, as dvc.yaml does."""
    context.obj = params, root


def _load_study() -> tuple[Settings, StudyDirectory]:
    params, root = click.get_current_context().obj
    return load_settings(params), StageDirectory(root)


@stage_group.command("code")
@click.pass_obj
def run_code_stage(paths: tuple[Path, Path]) -> None:
    """Write the hashes of the code that trains the models and of the code that reports on them."""
    write_code_hashes(*paths)


@stage_group.command("check")
def run_check_stage() -> None:
    """Validate the settings, and read and audit the table."""
    settings, directory = _load_study()
    summary = check_table(settings).summary
    display.show_summary(summary)
    summary.raise_if_stopped()
    summary.save(directory)
    directory.remove_other_models(settings.models)


@stage_group.command("evaluate")
@click.argument("model", required=False)
@options.resource_options
def run_evaluate_stage(model: str | None, **resource_options: Any) -> None:
    """Check the table, then tune, validate and fit the models that have changed, or only MODEL."""
    settings, directory = _load_study()
    resources = Resources(**resource_options)
    if model is None:
        models = list(settings.models)
        check_and_evaluate_study(settings, directory, resources, TerminalListener())
    else:
        models = [model]
        check_result = check_table(settings)
        fit_count = count_fits_per_model(settings, check_result)
        with display.show_progress(models, fit_count) as on_fit_finished:
            evaluate_models(settings, check_result, models, directory, resources, on_fit_finished)
    # The pipeline continues, and fails after it has published the other models.
    for name in models:
        failure_path = directory.get_failure_path(name)
        if failure_path.exists():
            display.print_warning(f"{name} failed: {failure_path.read_text('utf-8')}")


@stage_group.command("compare")
@options.jobs_option
def run_compare_stage(jobs: int | None) -> None:
    """Write the metrics, the out-of-fold predictions, the figures and the report."""
    settings, directory = _load_study()
    check_result = check_table(settings)
    check_result.summary.raise_if_stopped()
    with directory.acquire_lock(directory.list_comparison_paths(settings.models)):
        display.show_findings(compare_models(settings, check_result, directory, jobs))
        write_aggregates(StoredResults.load(settings, directory), check_result.cohort)


@stage_group.command("publish")
@click.pass_obj
def run_publish_stage(paths: tuple[Path, Path]) -> None:
    """Log the runs that MLflow lacks, and register the best model."""
    params, root = paths
    published_paths = [params, *(root / name for name in PUBLISHED_FILE_NAMES)]
    if is_published(published_paths):
        click.echo(f"MLflow already has this study. The report is {root / 'report.html'}.")
        return
    settings, directory = _load_study()
    # This raises if a model failed, so the next run reports the failure again.
    show_published_study(publish_study(settings, directory, TerminalListener()))
    write_receipt(published_paths)
