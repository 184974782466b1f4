"""Run the benchmarks and print their tables as Markdown.

uv run python benchmarks/run.py [SECTION ...] [--data DIRECTORY]
"""

import os
import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import accuracy
import click
import gate
import growth
import headline
import interfaces
import large_store
import pandas as pd
import papers
import points
import reading
import release
import selection
import serving
import simulation
import study
import swarms
import trainers
import trees
from cases import make_dataset
from commands import Tables
from threadpoolctl import threadpool_limits

from riskflock import BPClassifier
from riskflock.estimators.solvers import SOLVERS
from riskflock.models.trees.estimators import BinnedForestClassifier
from riskflock.swarm import SWARMS

SECTIONS: dict[str, Callable[[], Tables]] = {
    "headline": headline.compare_with_reference_study,
    "release": release.compare_studies,
    "trees": trees.compare_tree_libraries,
    "store": large_store.compare_store_sizes,
    "swarms": swarms.measure_search_speed,
    "descent": trainers.compare_gradient_descent,
    "lm": trainers.compare_levenberg_marquardt,
    "papers": papers.compare_paper_workloads,
    "growth": growth.measure_growth,
    "reading": reading.measure_reading,
    "study": study.measure_nested_performance,
    "interfaces": interfaces.measure_interfaces,
    "scaling": interfaces.measure_row_scaling,
    "large": interfaces.measure_large_study,
    "workers": interfaces.measure_worker_speedup,
    "serving": serving.compare_with_release,
    "switching": serving.switch_under_load,
    "gate": gate.simulate_gate,
    "points-cost": points.measure_points_cost,
    "simulation": simulation.simulate_error_rates,
}
# These take the directory of the public clinical tables.
DATA_SECTIONS: dict[str, Callable[[Path | None], Tables]] = {
    "accuracy": accuracy.measure_accuracy,
    "points": points.compare_points_accuracy,
    "selection": selection.compare_default_models,
}
REPORTED_PACKAGES = ("numba", "numpy", "scipy", "scikit-learn", "pandas")


def print_table(title: str, table: pd.DataFrame) -> None:
    """Print `table` as Markdown, under the heading `title`."""
    rows = [list(table.columns), ["---"] * table.shape[1], *table.fillna("").astype(str).values]
    print(f"\n### {title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


def compile_kernels() -> None:
    """Fit a forest, and a network with each swarm and solver, before anything is timed."""
    X, y = make_dataset(5, 100)
    BinnedForestClassifier(2, 5, 1.0, None, 0).fit(X, y).predict(X)
    for swarm in SWARMS:
        BPClassifier(swarm=swarm, max_iter=2).fit(X, y).predict(X)
    for solver in SOLVERS:
        BPClassifier(solver=solver, max_iter=2).fit(X, y)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice([*SECTIONS, *DATA_SECTIONS]))
@click.option(
    "--data",
    "data_directory",
    type=click.Path(exists=True, path_type=Path),
    help="The directory with the public clinical tables.",
)
def main(sections: tuple[str, ...], data_directory: Path | None) -> None:
    """Run the given benchmark sections, or all of them."""
    versions = ", ".join(f"{name} {version(name)}" for name in REPORTED_PACKAGES)
    hardware = f"{platform.machine()} {os.cpu_count()} cores"
    print(f"{hardware}, Python {platform.python_version()}, {versions}")
    compile_kernels()
    benchmarks = SECTIONS | {
        name: partial(measure, data_directory) for name, measure in DATA_SECTIONS.items()
    }
    for section in sections or benchmarks:
        with threadpool_limits(1):
            for title, table in benchmarks[section]():
                print_table(title, table)


if __name__ == "__main__":
    main()
