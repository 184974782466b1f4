"""Clean installations outside the checkout, and the commands in the README and the walkthrough."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    ROOT,
    find_free_port,
    invoke_cli,
    make_cohort,
    post_rows,
    require_program,
    run_command,
    run_server,
    write_csv,
)

pytestmark = pytest.mark.install

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A copy of the working tree, as in a source archive: without .git or ignored files."""
    directory = tmp_path_factory.mktemp("download") / "my 下载 directory"
    output = run_command(
        ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    )
    for name in set(output.split("\0")) - {"", "dvc.lock"}:
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    return directory


def activate_environment(environment_directory, monkeypatch):
    """Replace the virtual environment that runs the tests with another one on the PATH."""
    current_bin_directory = str(Path(sys.executable).parent)
    other_entries = [entry for entry in os.get_exec_path() if entry != current_bin_directory]
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(environment_directory / "bin"), *other_entries])
    )
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("RISKFLOCK_JOBS")


def create_environment(directory, *requirements):
    """Install `requirements` in a new virtual environment in `directory`, and return its path."""
    uv = require_program("uv")
    run_command(directory, uv, "venv", "--no-project", "--python", PYTHON_VERSION, "environment")
    install_command = (uv, "pip", "install", "--compile-bytecode", "--python", "environment")
    run_command(directory, *install_command, *requirements)
    return directory / "environment"


def run_documented_commands(document_path, directory):
    """Run a document's shell commands in order, and yield each one's output.

    A server runs on a free port, which replaces port 5001 in the later commands.
    """
    blocks = re.findall(r"```sh\n(.*?)```", document_path.read_text("utf-8"), re.S)
    port = None
    with ExitStack() as servers:
        for line in "".join(blocks).replace("\\\n", "").splitlines():
            arguments = shlex.split(line, comments=True)
            if arguments[0] == "cd":
                directory /= arguments[1]
            elif {"ui", "serve"} & set(arguments):
                port = servers.enter_context(run_server(directory, *arguments))
            elif "pytest" not in arguments:  # that would run these tests recursively
                command = line.replace(":5001", f":{port}")
                yield run_command(directory, "bash", "-ec", command, fails="# exits with 1" in line)


def write_example_workbooks(directory, missing_code):
    """Write the two tables that the documents use. In later.xlsx, glucose has drifted."""
    for seed, name in enumerate(("cohort.xlsx", "later.xlsx")):
        table = make_cohort(400, seed).rename(columns={"event": "relapse"})
        table["relapse"] = table["relapse"].map({0: "no", 1: "yes"})
        table["weight"] = (table["weight"] / 40).round(1)
        table["glucose"] = (table["glucose"] + 1.5 * seed).fillna(missing_code)
        table.insert(0, "patient_id", [f"P{seed}{index:04}" for index in table.index])
        table.to_excel(directory / name, index=False)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_every_interface_works_after_a_clean_install(
    origin, source_directory, tmp_path, monkeypatch
):
    source_copy = shutil.copytree(source_directory, tmp_path / "source")
    if origin == "wheel":
        uv = require_program("uv")
        run_command(source_copy, uv, "build", "--wheel", "--out-dir", tmp_path / "dist")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        author_options = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        run_command(source_copy, "git", "init")
        run_command(source_copy, "git", "add", "--all")
        run_command(source_copy, "git", *author_options, "commit", "-m", "All")
        requirement = f"git+{source_copy.as_uri()}"
    activate_environment(create_environment(tmp_path, requirement), monkeypatch)
    shutil.rmtree(source_copy)
    directory = tmp_path / "my 研究"
    directory.mkdir()
    assert PYTHON_VERSION in run_command(directory, "python", "--version")
    script = "import riskflock; print(riskflock.__file__)"
    assert str(tmp_path) in run_command(directory, "python", "-c", script)

    write_csv(make_cohort(300), directory / "a.csv")
    arguments = ("a.csv", "--outcome", "event", "--models", "ssa-bp,logistic", "--trials", "2")
    arguments += ("--repeats", "1")
    assert "Warning" not in run_command(directory, "riskflock", "run", *arguments, "--out", "out")
    dask_options = ("--scheduler", f"tcp://127.0.0.1:{find_free_port()}", "--out", "x")
    output = run_command(directory, "riskflock", "run", *arguments, *dask_options, fails=True)
    assert "extra `distributed`" in output
    run_command(directory, "riskflock", "replicate", "parkinson", "--seeds", "1", "--out", "paper")

    project = directory / "project"
    run_command(directory, "riskflock", "init", *arguments, "--out", "project")
    run_command(project, "dvc", "repro")
    expected_predictions = (directory / "out" / "predictions.csv").read_bytes()
    assert (project / "results" / "predictions.csv").read_bytes() == expected_predictions
    run_command(project, "riskflock", "promote", "a")
    with run_server(project, "riskflock", "serve", "a") as port:
        _, response = post_rows(port, make_cohort(3))
    assert len(response["predictions"]) == 3


def test_a_model_is_served_in_an_environment_without_riskflock(working_directory, monkeypatch):
    write_csv(make_cohort(300), working_directory / "a.csv")
    (working_directory / "p.yaml").write_text("steps: {bp_imputer: true, lasso: true, smote: true}")
    options = ("--params", "p.yaml", "--models", "ssa-bp", "--trials", 0, "--out", "out")
    invoke_cli("run", "a.csv", "--outcome", "event", *options)
    invoke_cli("promote", "a", "--override", "--reason", "A test")
    invoke_cli("predict", "a", "a.csv", "--out", "p.csv")
    (requirements_path,) = (working_directory / "mlruns").rglob("requirements.txt")
    environment_directory = create_environment(working_directory, "-r", requirements_path)
    activate_environment(environment_directory, monkeypatch)
    run_command(working_directory, "python", "-c", "import riskflock", fails=True)

    command = ("mlflow", "models", "serve", "-m", "models:/a@champion", "--env-manager", "local")
    with run_server(working_directory, *command) as port:
        _, response = post_rows(port, make_cohort(300), explain=2)
        invalid_request_status, _ = post_rows(port, make_cohort(3).assign(sex="other"))

    assert invalid_request_status == 400
    served_risks = [prediction["risk"] for prediction in response["predictions"]]
    assert served_risks == pytest.approx(pd.read_csv("p.csv")["risk"].tolist())


def test_the_readme_commands_work_without_a_git_repository(source_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(source_directory, tmp_path / source_directory.name)
    write_example_workbooks(directory, missing_code=float("nan"))
    run_command(tmp_path, sys.executable, "-m", "venv", "environment")
    activate_environment(tmp_path / "environment", monkeypatch)

    output = "".join(run_documented_commands(directory / "README.md", directory))

    assert 'Version 1 of "pima"' in output
    assert len(pd.read_csv(directory / "predictions.csv")) == 768
    metrics = json.loads((directory / "results" / "metrics.json").read_text())
    assert all(0.82 < model_metrics["auc"] < 0.87 for model_metrics in metrics.values())
    assert (directory / "studies" / "relapse" / "report.html").exists()


def test_the_walkthrough_commands_work(tmp_path, monkeypatch):
    monkeypatch.delenv("RISKFLOCK_JOBS")
    write_example_workbooks(tmp_path, missing_code=999)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")

    output = "".join(run_documented_commands(ROOT / "docs" / "walk.md", tmp_path))

    for expected in (
        '"glucose" is 999',
        "is now the champion",
        '"risk":0.',
        '"predictor_1"',
        "Drift in 1 of 5",
    ):
        assert expected in output
