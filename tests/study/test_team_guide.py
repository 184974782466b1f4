"""The commands of docs/team.md, with the real Git, DVC and MLflow."""

import hashlib
import json
import re
import shlex
import sqlite3
import sys
from contextlib import ExitStack, chdir, closing
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
from helpers import (
    ROOT,
    find_free_port,
    invoke_cli,
    post_rows,
    require_program,
    run_command,
    run_process,
    search_runs,
    wait_until,
)
from numpy.testing import assert_allclose
from privacy import find_memorized_rows

from riskflock import load_model

pytestmark = pytest.mark.slow

NAME = "arthritis"
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.org"))
}
SCORING_SCRIPT = """
import sys
sys.modules["riskflock"] = None
import mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
types = {column.name: float for column in model.metadata.signature.inputs if column.type.name == "double"}
model.predict(pandas.read_csv("later.csv").astype(types)).to_csv("container.csv")
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Run the guide. Return its directory, each block's output, and the server's last response."""
    require_program("curl")
    root = tmp_path_factory.mktemp("team")
    port = find_free_port()
    guide = (ROOT / "docs" / "team.md").read_text("utf-8").replace("8000", str(port))
    directory = root
    outputs = []
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name, value in GIT_IDENTITY.items():
            patch.setenv(name, value)
        for block in re.findall(r"```sh\n(.*?)```", guide, re.DOTALL):
            if block.endswith("&\n"):
                server = stack.enter_context(run_process(directory, *shlex.split(block)[:-1]))
                continue
            outputs.append(run_command(directory, "bash", "-ec", f"exec 2>&1\n{block}echo\npwd"))
            directory = Path(outputs[-1].splitlines()[-1])
        table = pd.read_csv(root / "later.csv")
        wait_until(lambda: post_rows(port, table[:1])[1]["model_version"] == 1, server)
        _, response = post_rows(port, table)
    (root / "ben" / "server.log").unlink()
    return root, outputs, response


def read_history(project):
    with chdir(project):
        return json.loads(invoke_cli("history", NAME, "--json"))


def predict_risks(project, version=None):
    with chdir(project):
        return load_model(NAME, version).predict(pd.read_csv("../later.csv"))["risk"]


def test_both_clones_have_the_same_versions_events_and_champion(team):
    root, outputs, _ = team
    history = read_history(root / "ann")
    assert read_history(root / "ben") == history
    assert [version["aliases"] for version in history["versions"]] == [["champion"], ["challenger"]]
    events = [(event["action"], event["version"]) for event in history["events"]]
    assert events == [("promote", 1), ("promote", 2), ("rollback", 1)]
    assert history["events"][1]["rows_used"] > 790
    assert f'"{NAME}" version 2, the challenger' in outputs[2]
    assert "stage evaluate" not in outputs[2]
    assert run_command(root / "ann", "git", "status", "--porcelain") == ""
    assert run_command(root / "ben", "git", "status", "--porcelain") == "?? before.json\n"


def test_the_clone_scores_serves_and_monitors_the_original_models(team):
    root, _, response = team
    first_risks = predict_risks(root / "ann", 1)
    second_risks = predict_risks(root / "ann", 2)
    assert abs(first_risks - second_risks).max() > 0.05
    assert_allclose(pd.read_csv(root / "ben" / "risks.csv")["risk"], second_risks, atol=1e-6)
    earlier_response = json.loads((root / "ben" / "before.json").read_text())
    assert_allclose(pd.DataFrame(earlier_response["predictions"])["risk"], second_risks)
    assert_allclose(pd.DataFrame(response["predictions"])["risk"], first_risks)
    assert len(search_runs(root / "ben", NAME, "monitoring")) == 1


def test_history_names_the_commit_and_the_dvc_hash_of_each_version(team):
    root, _, _ = team
    project = root / "ann"
    lines = (root / "all.csv").read_bytes().splitlines(keepends=True)
    datasets = [run.inputs.dataset_inputs[0].dataset for run in search_runs(project, NAME, "model")]
    versions = read_history(project)["versions"]
    for version, row_count in zip(versions, (400, 1200), strict=True):
        md5 = hashlib.md5(b"".join(lines[: row_count + 1])).hexdigest()
        assert version["data_md5"] == md5
        assert md5 in [dataset.digest for dataset in datasets]
        commit = version["git_commit"]
        assert md5 in run_command(project, "git", "show", f"{commit}:dvc.lock")
        subject = run_command(project, "git", "log", "-1", "--format=%s", commit)
        assert subject == f"Promote a model of {row_count:,} patients\n"


def test_the_container_recipe_holds_the_champion_and_needs_no_riskflock(team):
    root, _, _ = team
    dockerfile = (root / "container" / "Dockerfile").read_text()
    assert "FROM python:3." in dockerfile
    model_directory = root / "container" / re.search(r"COPY (\S+) /opt/ml/model", dockerfile)[1]
    assert "riskflock" not in (model_directory / "requirements.txt").read_text()
    run_command(root, sys.executable, "-c", SCORING_SCRIPT, model_directory)
    assert_allclose(pd.read_csv(root / "container.csv")["risk"], predict_risks(root / "ann"))


def read_shared_contents(project):
    """Return, by name, every Git object of `project`, its store's rows, and its artifacts."""
    objects = run_command(project, "git", "rev-list", "--all", "--objects").splitlines()
    contents = {
        line: run_command(project, "git", "cat-file", "-p", line.split()[0]) for line in objects
    }
    with closing(sqlite3.connect(project / "mlflow.db")) as database:
        contents["mlflow.db"] = "\n".join(database.iterdump())
    for path in filter(Path.is_file, (project / "mlruns").rglob("*")):
        if path.suffix == ".docx":
            with ZipFile(path) as archive:
                contents[str(path)] = re.sub(
                    "<.*?>", " ", archive.read("word/document.xml").decode()
                )
        elif path.suffix not in (".png", ".xlsx", ".pyc"):
            contents[str(path)] = path.read_text("utf-8")
    return contents


def find_identifiers(text, identifiers):
    return identifiers.intersection(re.findall(r"(?<![\w.+/-])(\d{5})(?:\.0)?(?![\w.+/])", text))


@pytest.mark.parametrize("clone", ["ann", "ben"])
def test_no_row_or_identifier_reaches_git_or_mlflow(team, clone):
    root, _, _ = team
    table = pd.read_csv(root / "all.csv")
    identifiers = set(table["seqn"].astype(str))
    assert find_identifiers(table[:3].to_json(), identifiers) == set(map(str, table["seqn"][:3]))
    with chdir(root / clone):
        predictor_names = load_model(NAME).schema.predictor_names
    matrix = table[predictor_names].replace({"Female": 0, "Male": 1}).to_numpy(float)[:400]
    assert find_memorized_rows({"rows": matrix[:2].tolist()}, matrix) == [0, 1]

    contents = read_shared_contents(root / clone)
    assert sum("registry/models" in name and name.endswith(".json") for name in contents) >= 5
    for name, text in contents.items():
        # A count or a byte size can equal one identifier by chance.
        assert len(find_identifiers(text, identifiers)) <= 2, name
        if name.endswith(".json"):
            assert find_memorized_rows(json.loads(text), matrix) == [], name


def test_a_rerun_on_changed_data_names_the_command_that_restores_it(team, monkeypatch):
    root, _, _ = team
    project = root / "ann"
    monkeypatch.chdir(project)
    first_version = read_history(project)["versions"][0]
    arguments = ("run", "--params", "../first.json", "--out", "studies/first")
    assert first_version["restore_command"] in invoke_cli(*arguments, fails=True)
    assert not Path("studies/first").exists()

    run_command(project, "bash", "-ec", first_version["restore_command"])
    try:
        assert f'"{NAME}" version 1, the challenger' in invoke_cli(*arguments)
        assert run_command(project, "git", "status", "--porcelain") == ""
    finally:
        run_command(project, "bash", "-ec", "git checkout - && dvc checkout")
        invoke_cli("stage", "publish")
