"""Synthetic cohorts, and helpers that run commands and servers."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

from riskflock.cli import main
from riskflock.inference.document import ModelDocument, Registration
from riskflock.inference.model import Model
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.prediction import predict_file
from riskflock.model_selection.fitting import fit_pipeline
from riskflock.models.export import export_pipeline
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.serving.invocations import handle_invocation
from riskflock.stats.profile import Profile
from riskflock.study.check import check_table
from riskflock.study.settings import load_settings

ROOT = Path(__file__).parents[1]


def make_cohort(row_count=160, seed=0):
    """Three measurements (one with missing values), two categories, and a binary outcome, `event`."""
    rng = np.random.default_rng(seed)
    age, glucose, weight = rng.standard_normal((3, row_count))
    smoker = rng.choice(["never", "former", "current"], row_count)
    logit = 1.5 * age + glucose + (smoker == "current") - 0.6
    return pd.DataFrame(
        {
            "age": (55 + 10 * age).round(1),
            "glucose": np.where(rng.random(row_count) < 0.1, np.nan, (9 + 1.5 * glucose).round(2)),
            "weight": (3200 + 400 * weight).round(1),
            "sex": rng.choice(["female", "male"], row_count),
            "smoker": smoker,
            "event": (logit + rng.logistic(size=row_count) > 0).astype(int),
        }
    )


def make_cohort_with_outcome(outcome_type, row_count=160):
    """Return a table with an outcome of `outcome_type`, and the outcome's columns."""
    table = make_cohort(row_count)
    latent_score = table["age"] + np.random.default_rng(1).normal(0, 7, row_count)
    if outcome_type == "multiclass":
        table["event"] = pd.qcut(latent_score, 3, labels=["mild", "moderate", "severe"]).astype(str)
    elif outcome_type == "regression":
        table["event"] = (2 * latent_score).round(2)
    elif outcome_type == "multilabel":
        table["stroke"] = np.where(latent_score > 58, "yes", "no")
    return table, ["event", "stroke"] if outcome_type == "multilabel" else ["event"]


def compute_performance(outcome_type, observed, predicted, threshold=0.5):
    metrics = (
        OUTCOME_REGISTRY[outcome_type]
        .scorer_class(observed, predicted, threshold)
        .compute_metrics(np.ones((len(observed), 1)))
    )
    return {name: values.item() for name, values in metrics.items()}


def write_csv(table, path):
    table.to_csv(path, index=False)
    return path


def make_settings(path, outcome="event", **overrides):
    """Return settings. A keyword is a setting's path, with two underscores for a dot."""
    setting_values = {name.replace("__", "."): value for name, value in overrides.items()}
    defaults = {"table.path": str(path), "table.outcome": outcome, "validation.repeats": 1}
    return load_settings(None, defaults | setting_values)


def check_frame(table, directory, outcome="event", **overrides):
    return check_table(
        make_settings(write_csv(table, directory / "cohort.csv"), outcome, **overrides)
    )


def fit_on_all_rows(space, cohort):
    """Return the pipeline of `space` with its default settings, fitted on `cohort`."""
    space = space.adapt_to_cohort(cohort)
    return fit_pipeline(
        space.build_model_spec(space.get_default_values()), space.fit_preprocessing(cohort, 0), 0
    )


def train_model(table_path, outcome="event", model="logistic", **overrides):
    """Return a `Model` that is fitted on the file at `table_path`, without folds or MLflow."""
    settings = make_settings(table_path, outcome, models=[model], **overrides)
    cohort = check_table(settings).cohort
    schema = cohort.schema
    profiles = [
        Profile.from_values(values, len(predictor.level_names)).model_dump()
        for predictor, values in zip(schema.predictors, cohort.X.T, strict=True)
    ]
    document = ModelDocument(
        inputs=schema.inputs,
        operations=export_pipeline(
            fit_on_all_rows(settings.get_search_space(model), cohort), cohort
        ),
        outputs=schema.outcome.build_output_schema(settings.threshold or 0.5, settings.grades),
        outcome=schema.outcome.model_dump(),
        training={"rows": len(cohort.y), "identifiers": [], "predictors": profiles},
        registration=Registration("a", 1),
    )
    return Model(ModelDocument.from_dict(json.loads(document.to_json())))


def predict_path(model, table_path, **read_settings):
    """Return the output of `riskflock predict` for the file at `table_path`."""
    output_path = table_path.with_name("predictions.csv")
    predict_file(model, table_path, output_path, ReadSettings(**read_settings))
    return pd.read_csv(output_path, keep_default_na=False)


def invoke_model(model, content, content_type="application/json"):
    """Return the status and the parsed body of a request, without a server."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    body = content.encode() if isinstance(content, str) else content
    response = handle_invocation(model, body, content_type)
    return response.status, json.loads(response.body)


def run_quick_study(table_path="a.csv", *options, models="logistic", fails=False):
    """Run an untuned study of the outcome `event` into the directory `out`."""
    arguments = ["--models", models, "--trials", 0, "--folds", 2, "--repeats", 1]
    arguments += ["--out", "out", *options]
    return invoke_cli("run", table_path, "--outcome", "event", *arguments, fails=fails)


def invoke_cli(*arguments, fails=False):
    """Run a command in this process and return its output. An uncaught error fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def run_command(directory, *command, fails=False):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=280)
    assert bool(process.returncode) == fails, process.stdout + process.stderr
    return process.stdout + process.stderr


def open_client(directory):
    uri = f"sqlite:///{directory}/mlflow.db"
    return MlflowClient(uri, uri)


def search_runs(directory, name, run_type):
    client = open_client(directory)
    experiment = client.get_experiment_by_name(name).experiment_id
    return client.search_runs([experiment], f"tags.`riskflock.kind` = '{run_type}'")


def require_program(name, path=None):
    """Return the path of the program `name`. Without it a test skips, except under .ci/run."""
    path = path or shutil.which(name)
    if not path:
        if os.environ.get("RISKFLOCK_SKIP_NOTHING"):
            pytest.fail(f"requires {name}")
        pytest.skip(f"requires {name}")
    return path


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def wait_until(condition, process=None, timeout_seconds=180):
    """Poll `condition`. Fail after `timeout_seconds`, or if `process` exits first."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert process is None or process.poll() is None, f"{process.args} ended"
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def run_process(directory, *command):
    """Run a command, with its output in server.log, until the block ends."""
    with (directory / "server.log").open("w") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)
        print((directory / "server.log").read_text()[-3000:])


@contextmanager
def run_server(directory, *command, port=None):
    """Start a server on a loopback port, yield the port, and stop it."""
    port = port or find_free_port()

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with run_process(directory, *command, "--port", str(port)) as process:
        wait_until(is_listening, process)
        yield port


def post_rows(port, table, **params):
    """Return the status and body of the model server's response for a frame, or for CSV text."""
    body = table
    content_type = "text/csv"
    if not isinstance(table, str):
        records = json.loads(table.to_json(orient="records"))
        body = json.dumps({"dataframe_records": records, "params": params})
        content_type = "application/json"
    url = f"http://127.0.0.1:{port}/invocations"
    try:
        with urlopen(Request(url, body.encode(), {"Content-Type": content_type})) as response:
            return response.status, json.load(response)
    except HTTPError as error_response:
        with error_response:
            return error_response.code, json.load(error_response)
