"""`history`, `promote` and `publish` in a project with a large store, against a new one."""

import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from commands import Tables, run_command
from mlflow.entities import Metric, Param
from suite import read_pima

from riskflock.tracking.events import PromotionEvent, commit_event
from riskflock.tracking.registry import get_aliases, list_versions
from riskflock.tracking.store import (
    CHAMPION,
    FINGERPRINT_TAG,
    RUN_TYPE_TAG,
    VERSION_ID_TAG,
    open_store_for_writing,
)
from riskflock.tracking.synchronization import synchronize_store
from riskflock.utils.hashing import hash_json

NAME = "pima"
VALUES_PER_RUN = 10  # of parameters, and of metrics
PROMOTION_INTERVAL = 4  # one in this many versions has been the champion
STUDY_OPTIONS = ("--outcome", "diabetes", "--name", NAME, "--trials", "0", "--folds", "2")
PROMOTE_ARGUMENTS = ("promote", NAME, "--override", "--reason", "A benchmark")
COMMANDS = {
    "history": ("history", NAME),
    "publish, of a new study": ("publish", "studies/second"),
    "publish, again": ("publish", "studies/second"),
    "promote": PROMOTE_ARGUMENTS,
}


def fill_store(name: str, run_count: int, version_count: int) -> None:
    """Add `run_count` trial runs, and copies of a version until `name` has `version_count`.

    Some of the copies are promoted, and then the original champion is promoted again.
    """
    with open_store_for_writing() as store:
        client = store.client
        experiment_id = store.get_or_create_experiment(name)
        keys = [f"value_{index}" for index in range(VALUES_PER_RUN)]
        metrics = [Metric(key, 0.5, 0, 0) for key in keys]
        params = [Param(key, "1") for key in keys]
        versions = list_versions(store, name)
        template = versions[0]
        for index in range(run_count):
            tags = template.run.data.tags | {
                RUN_TYPE_TAG: "trial",
                FINGERPRINT_TAG: hash_json(index),
            }
            run_id = client.create_run(experiment_id, tags=tags).info.run_id
            client.log_batch(run_id, metrics, params)
            client.set_terminated(run_id)
        champions = [get_aliases(store, name)[CHAMPION]]
        for number in range(len(versions) + 1, version_count + 1):
            tags = template.tags | dict.fromkeys(
                [FINGERPRINT_TAG, VERSION_ID_TAG], f"{number:016x}"
            )
            client.create_model_version(name, template.artifacts.model_uri, template.run_id, tags)
            if number % PROMOTION_INTERVAL == 0:
                champions.append(number)
        for previous_number, number in zip(champions, [*champions[1:], champions[0]], strict=True):
            event = PromotionEvent(
                action="override", version=number, previous_version=previous_number, reason="Filler"
            )
            commit_event(store, name, event)
        synchronize_store(store)


def compare_store_sizes(
    run_count: int = 5000, version_count: int = 200, repeat_count: int = 3
) -> Tables:
    """Yield the shortest time of each of `COMMANDS` over `repeat_count` copies of each project."""
    with TemporaryDirectory() as directory:
        new_project = _create_project(Path(directory))
        large_project = shutil.copytree(new_project, Path(directory, "large"))
        with chdir(large_project):
            fill_store(NAME, run_count, version_count)
        _commit_all(large_project)
        measurements = [
            {"store": project.name, "command": label, "seconds": seconds}
            for _ in range(repeat_count)
            for project in (new_project, large_project)
            for label, seconds in _measure_commands(project).items()
        ]
    times = pd.DataFrame(measurements).pivot_table("seconds", "command", "store", "min", sort=False)
    table = pd.DataFrame(
        {
            "New store, s": times["new"].map("{:.2f}".format),
            f"{run_count:,} runs, {version_count} versions, s": times["large"].map("{:.2f}".format),
            "Ratio": (times["large"] / times["new"]).map("{:.2f}x".format),
        }
    )
    yield "A large store", table.reset_index(names="Command")


def _create_project(directory: Path) -> Path:
    """Return a project with one promoted version, and a second study that is not published."""
    project = directory / "new"
    table_path = directory / "cohort.csv"
    read_pima().to_csv(table_path, index=False)
    options = (*STUDY_OPTIONS, "--models", "logistic", "--out", project)
    run_command(directory, "riskflock", "init", table_path, *options)
    run_command(project, "riskflock", "run", "--params", "params.yaml", "--out", "studies/first")
    run_command(project, "riskflock", *PROMOTE_ARGUMENTS)
    # Outside the project, the second study is published to another store.
    params_path = project / "params.yaml"
    second_options = ("--params", params_path, "--seed", 1, "--out", project / "studies/second")
    run_command(directory, "riskflock", "run", *second_options)
    _commit_all(project)
    return project


def _commit_all(project: Path) -> None:
    identity = ("-c", "user.name=benchmark", "-c", "user.email=")
    run_command(project, "git", "add", "--all")
    run_command(project, "git", *identity, "commit", "--message", "Record the versions")


def _measure_commands(project: Path) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        copy = shutil.copytree(project, Path(directory, "copy"))
        run_command(copy, "riskflock", "history", NAME)  # this updates the store's paths
        return {
            label: run_command(copy, "riskflock", *arguments).seconds
            for label, arguments in COMMANDS.items()
        }
