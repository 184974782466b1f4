"""The command that replicates a paper."""

from pathlib import Path

import click

from riskflock.cli import options
lazy from riskflock.cli import display
lazy from riskflock.replication.data import load_data
lazy from riskflock.replication.directory import ARMS
lazy from riskflock.replication.paper import load_paper
lazy from riskflock.replication.publish import publish_replication
lazy from riskflock.replication.replicate import (
    format_comparison_rows,
    format_summary,
    replicate_paper,
)

PAPERS = ("nephropathy", "diabetes", "arthritis", "hypertension", "parkinson")


@click.command()
@click.argument("paper_name", metavar="PAPER", type=click.Choice(PAPERS))
@click.option(
    "--out", "output_directory", type=options.DIRECTORY, required=True, help="The output directory."
)
@click.option(
    "--data", "table_path", type=options.FILE, help="A table to use instead of the bundled dataset."
)
@click.option(
    "--columns", "mapping_path", type=options.EXISTING_FILE, help="An edited columns.yaml."
)
@click.option("--full", is_flag=True, help="Do not reduce the seeds, repeats or epochs.")
@click.option(
    "--seeds", "seed_count", type=click.IntRange(min=1), metavar="N", help="The number of seeds."
)
@options.jobs_option
def replicate(
    paper_name: str,
    output_directory: Path,
    table_path: Path | None,
    mapping_path: Path | None,
    full: bool,
    seed_count: int | None,
    jobs: int | None,
) -> None:
    """Run a paper as published, and again without its leaks.

    PAPER is nephropathy, diabetes, arthritis, hypertension or parkinson.
    """
    paper = load_paper(paper_name)
    plan = dict(paper.plan)
    if not full:
        plan |= paper.quick_plan
    if seed_count:
        plan["seeds"] = seed_count
    data = load_data(paper, table_path, mapping_path, output_directory)
    display.show_findings(data.findings)
    with display.show_progress(ARMS, plan["seeds"], "seeds") as on_run_finished:
        replication = replicate_paper(
            paper_name, paper, data, plan, output_directory, jobs, on_run_finished
        )
    display.show_replication(
        format_summary(replication), format_comparison_rows(replication.table), plan["seeds"]
    )
    experiment_name = publish_replication(replication)
    display.print_message(
        f'Results are in {output_directory}, and in the MLflow experiment "{experiment_name}".'
    )
