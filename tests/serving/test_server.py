"""`riskflock serve` on a real store and a real socket."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from threading import Event
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    open_client,
    post_rows,
    run_quick_study,
    run_server,
    wait_until,
    write_csv,
)

from riskflock import load_model
from riskflock.serving.invocations import MAX_BODY_BYTES

ROW = make_cohort()[:1]
CLIENT_COUNT = 16


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """Two versions, of which the first is the champion."""
    directory = tmp_path_factory.mktemp("served")
    write_csv(make_cohort(), directory / "a.csv")
    with chdir(directory):
        run_quick_study()
        invoke_cli("promote", "a")
        run_quick_study(models="decision-tree")
    return directory


@pytest.fixture(scope="module")
def port(trained_directory):
    with run_server(trained_directory, "riskflock", "serve", "a") as port:
        yield port


@pytest.fixture
def project(trained_directory, monkeypatch):
    monkeypatch.chdir(trained_directory)
    return trained_directory


def request_path(port, path, body=None):
    request = Request(f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json"})
    try:
        response = urlopen(request)
    except HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def promote_second_version():
    invoke_cli("promote", "a", "--version", 2, "--override", "--reason", "A test")


def wait_for_version(port, version):
    wait_until(lambda: request_path(port, "/ping")[1]["model_version"] == version)


def test_clients_get_no_error_through_promotions_and_each_response_matches_its_version(
    project, port
):
    expected = {version: load_model("a", version).predict(ROW)["risk"][0] for version in (1, 2)}
    assert abs(expected[1] - expected[2]) > 0.01
    stop_event = Event()

    def send_requests():
        responses = []
        while not stop_event.wait(0.02) and len(responses) < 5000:
            responses.append(post_rows(port, ROW))
        return responses

    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        futures = [executor.submit(send_requests) for _ in range(CLIENT_COUNT)]
        try:
            for _ in range(2):
                promote_second_version()
                wait_for_version(port, 2)
                invoke_cli("rollback", "a")
                wait_for_version(port, 1)
        finally:
            stop_event.set()
    responses = [response for future in futures for response in future.result()]
    assert {status for status, _ in responses} == {200}
    actual = {(body["model_version"], body["predictions"][0]["risk"]) for _, body in responses}
    assert actual == set(expected.items())


def test_an_unreadable_version_or_store_is_logged_and_the_model_is_kept(project, port):
    def assert_version_is_kept(message):
        wait_until(lambda: message in (project / "server.log").read_text())
        status, body = post_rows(port, ROW)
        assert (status, body["model_version"]) == (200, 1)

    (path,) = (path for path in project.rglob("model.json") if b'"trees"' in path.read_bytes())
    content = path.read_bytes()
    path.write_bytes(content[:500])
    # `promote` refuses a damaged version, but MLflow's own interface can move the alias.
    open_client(project).set_registered_model_alias("a", "champion", "2")
    assert_version_is_kept("model.json is damaged")

    database = project / "mlflow.db"
    database.rename("moved.db")
    assert_version_is_kept("There is no MLflow store")
    (project / "garbage").write_text("not a database" * 100)
    (project / "garbage").rename(database)
    assert_version_is_kept("file is not a database")

    path.write_bytes(content)
    (project / "moved.db").replace(database)
    wait_for_version(port, 2)
    open_client(project).set_registered_model_alias("a", "champion", "1")
    wait_for_version(port, 1)


def test_a_given_version_is_served_whichever_is_the_champion(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project}/mlflow.db")
    with run_server(tmp_path, "riskflock", "serve", "a", "--version", "2") as port:
        time.sleep(1.5)
        assert post_rows(port, ROW)[1]["model_version"] == 2


def test_the_schema_describes_the_inputs(project, port):
    status, schema = request_path(port, "/schema")
    predictors = {predictor["name"]: predictor for predictor in schema["predictors"]}
    assert (status, schema["model_version"], schema["sha256"]) == (200, 1, load_model("a").sha256)
    assert list(predictors) == ["age", "glucose", "sex", "smoker", "weight"]
    assert predictors["sex"]["levels"] == ["female", "male"]
    low, high = predictors["age"]["training_range"]
    assert low <= make_cohort()["age"].min() < make_cohort()["age"].max() <= high
    assert schema["outputs"] == list(post_rows(port, ROW)[1]["predictions"][0])


@pytest.mark.parametrize(
    ("path", "expected"), [("/health", 200), ("/x", 404), ("/invocations", 405)]
)
def test_every_response_has_the_model_version(port, path, expected):
    status, body = request_path(port, path)
    assert (status, body["model_version"]) == (expected, 1)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_client_that_sends_an_oversized_body_reads_the_error(port, is_chunked):
    body = b" " * (MAX_BODY_BYTES + 20_000_000)
    status, response = request_path(port, "/invocations", iter([body]) if is_chunked else body)
    assert (status, response["model_version"]) == (413, 1)
    assert f"{MAX_BODY_BYTES:,} bytes" in response["message"]


def test_an_oversized_body_is_rejected_before_it_is_sent(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(
            b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Length: 300000000\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
