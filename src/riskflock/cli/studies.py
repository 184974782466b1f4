"""The commands that check a table, run a study or create a project."""

from pathlib import Path
from typing import Any

import click

from riskflock.cli import options
from riskflock.study.options import build_overrides
lazy from riskflock.cli import display
lazy from riskflock.cli.listener import TerminalListener, show_published_study
lazy from riskflock.datasets import write_dataset
lazy from riskflock.model_selection.scheduler import Resources
lazy from riskflock.study.check import check_table
lazy from riskflock.study.directory import StudyDirectory
lazy from riskflock.study.project import create_project
lazy from riskflock.study.run import publish_study, run_stages
lazy from riskflock.study.settings import load_settings


@click.command("check")
@options.study_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
def check_command(as_json: bool, **cli_options: Any) -> None:
    """Show how a table is read, and audit it.

    Exits with 1 if a study would stop.
    """
    settings = options.load_study_settings(**cli_options)
    summary = check_table(settings).summary
    if as_json:
        click.echo(summary.model_dump_json(indent=1).encode())
    else:
        display.show_summary(summary, include_columns=True)
    summary.raise_if_stopped()


@click.command("run")
@options.study_options
@click.option(
    "--out",
    "output_directory",
    type=options.DIRECTORY,
    required=True,
    help="The results directory.",
)
@options.resource_options
def run_command(
    output_directory: Path,
    jobs: int | None,
    scheduler: str | None,
    storage: str | None,
    **cli_options: Any,
) -> None:
    """Tune, validate, compare, track and register models.

    If it is interrupted, the same command resumes.
    """
    settings = options.load_study_settings(**cli_options)
    study = run_stages(
        settings,
        check_table(settings),
        StudyDirectory(output_directory),
        Resources(jobs, scheduler, storage),
        TerminalListener(),
    )
    show_published_study(study)


@click.command("publish")
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@options.register_option
def publish_command(root: Path, register: str | None) -> None:
    """Log and register a finished study that MLflow lacks, or register another of its models."""
    directory = StudyDirectory(root)
    if not directory.settings.exists():
        raise click.ClickException(f"{root} holds no finished study. Run the study again.")
    with directory.acquire_lock([]):
        settings = load_settings(directory.settings, build_overrides({"register": register}))
        show_published_study(publish_study(settings, directory, TerminalListener()))


@click.command("init")
@options.study_options
@click.option("--out", "root", type=options.DIRECTORY, required=True, help="The project directory.")
def init_command(root: Path, **cli_options: Any) -> None:
    """Create a Git and DVC project for a table."""
    settings = options.load_study_settings(**cli_options)
    summary = check_table(settings).summary
    display.show_summary(summary)
    summary.raise_if_stopped()
    display.show_project(root, create_project(settings, root))


@click.command("dataset")
@click.argument("name")
@click.option("--out", "output_path", type=options.FILE, required=True, help="The CSV file.")
def dataset_command(name: str, output_path: Path) -> None:
    """Write a bundled table: pima, nhanes or nhanes-readings."""
    write_dataset(name, output_path)
