"""A real PostgreSQL, an MLflow server on it, and a two-worker Dask cluster, all on loopback."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import optuna
import pandas as pd
import psycopg
import pytest
from helpers import (
    find_free_port,
    invoke_cli,
    make_cohort,
    post_rows,
    require_program,
    run_command,
    run_process,
    run_server,
    wait_until,
    write_csv,
)
from mlflow import MlflowClient

from riskflock.errors import redact_credentials

pytestmark = pytest.mark.slow

PASSWORD = "s3cret-pw"
RUN_COMMAND = (
    *("run", "a.csv", "--outcome", "event"),
    *("--models", "ssa-bp,logistic", "--trials", "10", "--folds", "3", "--repeats", "1"),
)


@pytest.fixture(scope="module")
def postgres_uri():
    """Yield the URI of a server with the databases mlflow and optuna."""
    debian_path = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    initdb_path = Path(require_program("PostgreSQL", debian_path or shutil.which("initdb")))
    directory = Path(mkdtemp())
    port = find_free_port()
    password_path = directory / "password"
    password_path.write_text(PASSWORD)
    process_options = {}
    if os.geteuid() == 0:  # PostgreSQL does not run as root
        process_options = {"user": "nobody", "cwd": directory}
        shutil.chown(directory, "nobody")

    def run_postgres_program(name, *arguments):
        command = [initdb_path.with_name(name), "-D", directory / "data", *arguments]
        subprocess.run(command, check=True, **process_options)

    authentication_options = ("-U", "riskflock", "-A", "scram-sha-256", "--pwfile", password_path)
    run_postgres_program("initdb", "-E", "UTF8", *authentication_options)
    server_options = f"-h 127.0.0.1 -p {port} -k {directory}"
    run_postgres_program("pg_ctl", "-l", directory / "log", "-w", "-o", server_options, "start")
    uri = f"postgresql://riskflock:{PASSWORD}@127.0.0.1:{port}"
    try:
        with psycopg.connect(f"{uri}/postgres", autocommit=True) as connection:
            for name in ("mlflow", "optuna"):
                connection.execute(f"CREATE DATABASE {name}")
        yield uri
    finally:
        run_postgres_program("pg_ctl", "-w", "-m", "immediate", "stop")
        shutil.rmtree(directory)


def run_tracking_server(directory, postgres_uri, port):
    directory.mkdir(exist_ok=True)
    options = (
        *("--backend-store-uri", f"{postgres_uri}/mlflow"),
        *("--artifacts-destination", directory / "artifacts"),
        *("--workers", "1", "--host", "127.0.0.1"),
    )
    return run_server(directory, "mlflow", "server", *options, port=port)


def find_files_with_password(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return [path for path in paths if PASSWORD.encode() in path.read_bytes()]


def count_trials(storage_uri):
    with psycopg.connect(storage_uri) as connection:
        if connection.execute("SELECT to_regclass('trials')").fetchone()[0] is None:
            return 0
        return connection.execute("SELECT count(*) FROM trials").fetchone()[0]


def test_a_study_finishes_while_the_server_is_down_and_every_command_works_once_it_is_up(
    postgres_uri, working_directory, monkeypatch
):
    port = find_free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:{PASSWORD}@127.0.0.1:{port}")
    write_csv(make_cohort(300), "a.csv")
    command = ("riskflock", *RUN_COMMAND, "--drop", "glucose", "--out", "out")
    output = run_command(working_directory, *command, fails=True)
    assert "ranks first" in output
    assert "does not respond" in output
    assert "riskflock publish out" in output

    server_directory = working_directory / "server"
    with run_tracking_server(server_directory, postgres_uri, port):
        write_csv(make_cohort(300, 1), "b.csv")
        for arguments in (
            ("publish", "out"),
            ("publish", "out"),
            ("promote", "a"),
            (*RUN_COMMAND, "--out", "better"),
            ("promote", "a"),
            ("validate", "a", "b.csv", "--out", "v", "--recalibrate"),
            ("rollback", "a"),
            ("ui",),
            ("history", "a"),
            ("predict", "a", "a.csv", "--out", "p.csv"),
        ):
            output += invoke_cli(*arguments)
        with run_server(working_directory, "riskflock", "serve", "a") as model_port:
            _, response = post_rows(model_port, make_cohort(300))
        history = json.loads(invoke_cli("history", "a", "--json"))
        client = MlflowClient()
        runs = client.search_runs([client.get_experiment_by_name("a").experiment_id])
    aliases = [version["aliases"] for version in history["versions"]]
    assert aliases == [["champion"], [], ["challenger"]]
    served_risks = [prediction["risk"] for prediction in response["predictions"]]
    assert served_risks == pytest.approx(pd.read_csv("p.csv")["risk"].tolist())
    # Each study has a report and two models with 10 trials; then a validation and a recalibration.
    assert len(runs) == 2 * (1 + 2 * 11) + 2
    assert not {"mlflow.db", "mlruns"} & {path.name for path in working_directory.iterdir()}
    assert PASSWORD not in output + str([run.to_dictionary() for run in runs])
    assert {path.parent for path in find_files_with_password(working_directory)} <= {
        server_directory
    }


def test_a_cluster_gives_the_local_predictions_although_a_worker_is_killed(
    postgres_uri, working_directory
):
    write_csv(make_cohort(400), "a.csv")
    invoke_cli(*RUN_COMMAND, "--out", "local")
    storage_uri = f"{postgres_uri}/optuna"
    port = find_free_port()
    scheduler_uri = f"tcp://127.0.0.1:{port}"
    scheduler_directory = working_directory / "scheduler"
    worker_directories = [working_directory / name for name in ("first", "second")]
    for directory in (scheduler_directory, *worker_directories):
        directory.mkdir()
    dask_options = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker_command = ("dask", "worker", scheduler_uri, "--nthreads", "1", "--no-nanny")

    def is_registered(directory):
        return "Registered to" in (directory / "server.log").read_text()

    with ExitStack() as stack:
        stack.enter_context(
            run_server(scheduler_directory, "dask", "scheduler", *dask_options, port=port)
        )
        workers = [
            stack.enter_context(run_process(directory, *worker_command, *dask_options))
            for directory in worker_directories
        ]
        wait_until(lambda: all(map(is_registered, worker_directories)))

        invoke_cli(*RUN_COMMAND, "--scheduler", scheduler_uri, "--out", "cluster")
        options = ("--scheduler", scheduler_uri, "--optuna-storage", storage_uri, "--out", "killed")
        study_process = stack.enter_context(
            run_process(working_directory, "riskflock", *RUN_COMMAND, *options)
        )
        wait_until(lambda: count_trials(storage_uri) >= 12, study_process)
        workers[0].kill()
        assert count_trials(storage_uri) < 80
        assert study_process.wait(200) == 0, (working_directory / "server.log").read_text()
    for name in ("predictions.csv", "evidence.json"):
        expected = Path("local", name).read_bytes()
        assert Path("cluster", name).read_bytes() == expected
        assert Path("killed", name).read_bytes() == expected
    trial_counts = [
        len(optuna.load_study(study_name=name, storage=storage_uri).trials)
        for name in optuna.get_all_study_names(storage_uri)
    ]
    assert trial_counts == [10] * 8
    for directory in (scheduler_directory, *worker_directories):
        assert [path.name for path in directory.iterdir()] == ["server.log"]
    assert find_files_with_password(working_directory) == []


def test_a_retry_does_not_replay_a_failed_models_trials_from_the_database(
    postgres_uri, working_directory
):
    write_csv(make_cohort(), "a.csv")
    Path("p.yaml").write_text("models: {bp: {solver: lm, hidden_units: 2000}, logistic: {C: 1}}")
    storage_uri = f"{postgres_uri}/optuna"
    arguments = ("a.csv", "--outcome", "event", "--params", "p.yaml", "--trials", 2, "--out", "out")
    assert "bp failed" in invoke_cli("run", *arguments, "--optuna-storage", storage_uri, fails=True)
    assert not any(name.startswith("bp ") for name in optuna.get_all_study_names(storage_uri))


def test_the_error_for_an_incorrect_password_does_not_show_it(postgres_uri, working_directory):
    write_csv(make_cohort(), "a.csv")
    storage_uri = f"{postgres_uri.replace(PASSWORD, 'not%40this')}/optuna"
    output = invoke_cli(*RUN_COMMAND, "--optuna-storage", storage_uri, "--out", "out", fails=True)
    assert "Optuna's storage at postgresql://127.0.0.1" in output
    assert "this" not in output


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql://ann:p@ss/w0rd@db:5432/x", "postgresql://db:5432/x"),
        ("https://tok3n@host/path", "https://host/path"),
        (
            "postgresql://db/x?user=ann&password=w0rd&a=1",
            "postgresql://db/x?user=ann&password=***&a=1",
        ),
        ("tcp://127.0.0.1:8786", "tcp://127.0.0.1:8786"),
    ],
)
def test_credentials_are_redacted_from_a_uri(uri, expected):
    assert redact_credentials(f"At {uri} now", uri) == f"At {expected} now"
