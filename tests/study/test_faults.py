"""Fault injection in real processes: signals, a full disk, races, moves and failing models."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir
from functools import partial

import psutil
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    open_client,
    run_command,
    search_runs,
    wait_until,
    write_csv,
)
from mlflow.entities import ViewType
from sqlalchemy import Engine, event

pytestmark = pytest.mark.slow

BASE_ARGUMENTS = ("run", "a.csv", "--outcome", "event", "--repeats", "1")
LOGISTIC_ARGUMENTS = (*BASE_ARGUMENTS, "--models", "logistic")
STUDY_ARGUMENTS = (
    *BASE_ARGUMENTS,
    *("--models", "ssa-bp,logistic", "--trials", "12", "--folds", "3"),
    *("--sensitivity", "0.8", "--jobs", "2", "--out", "out"),
)
RESULT_FILE_NAMES = ("predictions.csv", "metrics.json", "evidence.json", "report.html")
SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


def snapshot_study(directory):
    """Return a study's files and MLflow records, without timestamps, durations and ids."""
    client = open_client(directory)
    output_directory = directory / "out"
    experiment_ids = [client.get_experiment_by_name("a").experiment_id]
    all_runs = client.search_runs(experiment_ids, run_view_type=ViewType.ALL)
    assert "RUNNING" not in {run.info.status for run in all_runs}
    return {
        "paths": sorted(str(path.relative_to(directory)) for path in output_directory.rglob("*")),
        "results": [(output_directory / name).read_bytes() for name in RESULT_FILE_NAMES],
        "records": {
            path.parent.name: json.loads(path.read_text()) | {"seconds": 0}
            for path in output_directory.glob("models/*/result.json")
        },
        "runs": Counter(
            (run.info.run_name, run.info.status, str(sorted(run.data.metrics.items())))
            for run in client.search_runs(experiment_ids)
        ),
        "models": sorted(
            (model.name, str(model.status)) for model in client.search_logged_models(experiment_ids)
        ),
        "version_count": len(client.search_model_versions()),
        "aliases": client.get_registered_model("a").aliases,
        "database_files": sorted(
            path.name for path in directory.glob("mlflow.db*") if path.suffix != ".lock"
        ),
    }


@pytest.fixture(scope="module")
def expected_snapshot(tmp_path_factory):
    """The snapshot of the study when it is not interrupted."""
    directory = tmp_path_factory.mktemp("reference")
    write_csv(make_cohort(400), directory / "a.csv")
    with chdir(directory):
        invoke_cli(*STUDY_ARGUMENTS)
    return snapshot_study(directory)


def start_study(directory, **popen_options):
    """Start the study in a new session, with its output in the file `log`."""
    write_csv(make_cohort(400), directory / "a.csv")
    with (directory / "log").open("w") as log_file:
        return subprocess.Popen(
            ["riskflock", *STUDY_ARGUMENTS],
            cwd=directory,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            **popen_options,
        )


def read_log(directory):
    return (directory / "log").read_text()


def get_trial_mtimes(directory):
    """Return the modification time of each finished trial's file, by path."""
    paths = (directory / "out").glob(".progress/*/*/*/[0-9]*.json")
    return {path: path.stat().st_mtime_ns for path in paths}


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_exit(processes):
    wait_until(lambda: not any(map(is_running, processes)))


def test_twenty_sigkills_neither_lose_nor_duplicate_results(expected_snapshot, tmp_path):
    rng = random.Random(0)
    previous_mtimes = {}
    kill_counts = Counter()
    models_directory = tmp_path / "out" / "models"

    def is_modified(pattern):
        return any(path.stat().st_mtime > start_time for path in tmp_path.glob(pattern))

    # For each phase: whether it has started, the maximum delay in seconds, and the kill count.
    phases = {
        "starting": (lambda: True, 1.5, 1),
        "training": (lambda: len(get_trial_mtimes(tmp_path)) > len(previous_mtimes), 0.1, 5),
        "creating the store": (lambda: is_modified("mlflow.db.draft*"), 0.2, 3),
        "reporting": (lambda: is_modified("out/metrics.json"), 1, 3),
        "publishing": (lambda: "The report is" in read_log(tmp_path), 0.25, 8),
    }
    for phase, (has_started, max_delay_seconds, kill_count) in phases.items():
        for _ in range(kill_count):
            start_time = time.time()
            process = start_study(tmp_path)
            wait_until(has_started, process)
            time.sleep(rng.uniform(0, max_delay_seconds))
            workers = psutil.Process(process.pid).children()
            process.kill()
            if process.wait() == -signal.SIGKILL:
                kill_counts[phase] += 1
            wait_for_exit(workers)
            mtimes = get_trial_mtimes(tmp_path)
            for path in mtimes.keys() & previous_mtimes.keys():
                assert mtimes[path] == previous_mtimes[path]
            assert previous_mtimes.keys() <= mtimes.keys() or models_directory.exists()
            previous_mtimes = mtimes
            if phase == "training":
                assert not models_directory.exists()
    assert kill_counts.total() == 20, kill_counts
    assert start_study(tmp_path).wait() == 0
    assert snapshot_study(tmp_path) == expected_snapshot


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_study_without_a_traceback_and_it_resumes(
    signal_number, expected_snapshot, tmp_path
):
    def is_training():
        return len(get_trial_mtimes(tmp_path)) > 10

    def is_publishing():
        return (tmp_path / "mlruns").exists()

    enable_sigint = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    # A terminal sends SIGINT to the whole process group.
    send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
    for has_started in (is_training, is_publishing):
        process = start_study(tmp_path, preexec_fn=enable_sigint)
        wait_until(has_started, process)
        send_signal(process.pid, signal_number)
        assert process.wait(30) in (1, SIGTERM_EXIT_CODE)
        assert "Traceback" not in read_log(tmp_path)
    assert start_study(tmp_path).wait() == 0
    assert snapshot_study(tmp_path) == expected_snapshot


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_query_leaves_no_run_in_the_running_state(
    signal_number, working_directory
):
    """An interrupted query with unread rows would keep the SQLite database locked."""
    write_csv(make_cohort(), working_directory / "a.csv")
    statements = []
    sent_signals = []

    def interrupt_query(connection, statement, *_):
        statements.append(str(statement))
        has_logged_params = any(text.startswith("INSERT INTO params") for text in statements)
        if has_logged_params and "FROM runs" in statements[-1] and not sent_signals:
            sent_signals.append(signal_number)
            signal.raise_signal(signal_number)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    event.listen(Engine, "after_execute", interrupt_query)
    try:
        invoke_cli(*LOGISTIC_ARGUMENTS, "--trials", 2, "--out", "out", fails=True)
    finally:
        event.remove(Engine, "after_execute", interrupt_query)
        signal.signal(signal.SIGINT, previous_handler)
    client = open_client(working_directory)
    runs = client.search_runs([client.get_experiment_by_name("a").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert not client.search_model_versions()


def test_a_signal_during_a_fork_is_not_lost(tmp_path):
    write_csv(make_cohort(400), tmp_path / "a.csv")
    script = """
import os, signal
from riskflock.cli import run_program

pending_signals = [signal.SIGTERM]

def raise_pending_signal():
    if pending_signals:
        signal.raise_signal(pending_signals.pop())

os.register_at_fork(after_in_parent=raise_pending_signal)
run_program()
"""
    command = [sys.executable, "-c", script, *STUDY_ARGUMENTS]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == SIGTERM_EXIT_CODE
    assert b"Traceback" not in result.stderr


def test_a_full_disk_is_an_error_without_a_traceback_and_the_study_resumes(
    expected_snapshot, tmp_path
):
    """The file size limits interrupt a write during training, reporting and publishing."""
    for max_bytes in (2_000, 30_000, 600_000):
        limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
        assert start_study(tmp_path, preexec_fn=limit_file_size).wait() == 1
        log = read_log(tmp_path)
        assert "Error: " in log
        assert "Traceback" not in log, log
    assert start_study(tmp_path).wait() == 0
    assert snapshot_study(tmp_path) == expected_snapshot


def test_two_concurrent_studies_create_and_share_one_store(tmp_path):
    write_csv(make_cohort(), tmp_path / "a.csv")
    command = ["riskflock", *LOGISTIC_ARGUMENTS, "--trials", "2"]
    processes = [
        subprocess.Popen([*command, "--seed", seed, "--out", seed], cwd=tmp_path)
        for seed in ("1", "2")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(search_runs(tmp_path, "a", "model")) == 2
    assert len(open_client(tmp_path).search_model_versions()) == 2


def test_a_moved_or_copied_project_keeps_its_runs_and_predictions(tmp_path):
    original_directory = tmp_path / "original"
    copied_directory = tmp_path / "a copy 副本"
    moved_directory = tmp_path / "moved 100%"
    original_directory.mkdir()
    write_csv(make_cohort(300), original_directory / "a.csv")
    study_command = ("riskflock", *LOGISTIC_ARGUMENTS, "--trials", "0", "--out", "out")
    run_command(original_directory, *study_command)
    run_command(original_directory, "riskflock", "promote", "a")
    run_command(original_directory, "riskflock", "predict", "a", "a.csv", "--out", "expected.csv")
    expected_predictions = (original_directory / "expected.csv").read_bytes()

    shutil.copytree(original_directory, copied_directory)
    expected_paths = sorted(original_directory.rglob("*"))
    run_command(copied_directory, *study_command, "--seed", "1")
    assert sorted(original_directory.rglob("*")) == expected_paths

    original_directory.rename(moved_directory)
    for directory, version_count in ((copied_directory, 2), (moved_directory, 1)):
        run_command(directory, "riskflock", "predict", "a", "a.csv", "--out", "actual.csv")
        assert (directory / "actual.csv").read_bytes() == expected_predictions
        history = run_command(directory, "riskflock", "history", "a")
        assert history.count("Version ") == version_count
    assert not original_directory.exists()


def test_a_failed_model_is_reported_and_the_other_models_are_kept(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    (working_directory / "p.yaml").write_text(
        "models: {bp: {solver: lm, hidden_units: 900}, logistic: }"
    )
    options = ("--params", "p.yaml", "--trials", 2, "--out", "out")

    output = invoke_cli(*BASE_ARGUMENTS, *options, fails=True)

    assert "Registered logistic" in output
    assert "Error: bp failed: every trial failed" in output
    output_directory = working_directory / "out"
    assert list(json.loads((output_directory / "metrics.json").read_text())) == ["logistic"]
    assert "bp failed, and is excluded" in (output_directory / "report.html").read_text()
    (failed_run,) = search_runs(working_directory, "a", "failure")
    assert failed_run.info.status == "FAILED"
    assert "at most 2,000 weights" in failed_run.data.tags["error"]


def test_a_killed_worker_stops_the_study_and_finished_trials_are_kept(tmp_path):
    process = start_study(tmp_path)
    wait_until(lambda: len(get_trial_mtimes(tmp_path)) > 3, process)
    psutil.Process(process.pid).children()[0].kill()
    assert process.wait(60) == 1
    assert "A worker process died" in read_log(tmp_path)
    assert len(get_trial_mtimes(tmp_path)) > 3
