"""`load_model`, `riskflock export`, and MLflow's copy of a model."""

import json
import os
import shutil
import sys
from contextlib import chdir

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from helpers import invoke_cli, make_cohort, open_client, run_command, run_quick_study, write_csv
from mlflow.exceptions import MlflowException
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from riskflock import RiskflockError, load_model
from riskflock.serving import bundle

REMARK = "Lives at 12 Elm Road"


def make_table():
    table = make_cohort().assign(type=np.resize([2, 2, 2, 1], 160))
    table["comment"] = [REMARK, *np.resize(["seen", "well"], 159)]
    return table


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loading")
    write_csv(make_table(), directory / "a.csv")
    (directory / "filter.yaml").write_text("table: {filters: {type: [2]}}")
    with chdir(directory):
        run_quick_study("a.csv", "--params", "filter.yaml", models="random-forest")
        invoke_cli("promote", "a", "--override", "--reason", "A test")
        run_quick_study("a.csv", "--params", "filter.yaml")
        invoke_cli("export", "a", "--out", "exported")
    return directory


@pytest.fixture
def project(trained_directory, monkeypatch):
    monkeypatch.chdir(trained_directory)
    return trained_directory


def run_python(directory, program, monkeypatch):
    """Run `program` without MLflow's variables, and return the JSON on its last line."""
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    program = f"import json, os, sys\n{program}\njson.dump(result, open('result', 'w'))"
    run_command(directory, sys.executable, "-c", program)
    return json.loads((directory / "result").read_text())


def test_python_the_command_line_and_an_exported_file_agree(project):
    invoke_cli("predict", "a", "a.csv", "--explain", 2, "--out", "p.csv")
    expected = pd.read_csv("p.csv", keep_default_na=False)
    assert set(expected["model_version"]) == {1}
    models = [load_model("a"), load_model("exported/model.json"), load_model(project / "exported")]
    for model in models:
        assert_frame_equal(model.predict(make_table(), explain=2), expected, check_dtype=False)
        assert model.sha256 == open_client(project).get_model_version("a", 1).tags["model_sha256"]
    assert set(load_model("a", version=2).predict(make_table())["model_version"]) == {2}


def test_no_pickle_is_written_and_a_rare_level_is_stored_nowhere(project):
    paths = [path for name in ("out", "mlruns") for path in (project / name).rglob("*")]
    contents = [path.read_bytes() for path in (*paths, project / "mlflow.db") if path.is_file()]
    assert not any(content.startswith((b"\x80\x04", b"\x80\x05")) for content in contents)
    assert not any(b"Elm Road" in content for content in contents)
    assert any(b'"seen"' in content for content in contents)


@pytest.mark.parametrize("source", ["exported/model.json", "a"])
def test_scoring_imports_no_training_library_and_keeps_the_environment(
    project, source, monkeypatch
):
    program = f"""
import pandas, riskflock
environment = dict(os.environ)
riskflock.load_model({source!r}).predict(pandas.read_csv("a.csv"))
result = [sorted({{"mlflow", "sklearn", "scipy"}} & set(sys.modules)), dict(os.environ) == environment]
"""
    assert run_python(project, program, monkeypatch) == [[], True]


def test_the_environment_is_kept_where_loading_needs_mlflow(project, monkeypatch):
    program = """
import riskflock
environment = dict(os.environ)
try:
    riskflock.load_model("a", version=9)
except riskflock.RiskflockError as error:
    result = [str(error), "mlflow" in sys.modules, dict(os.environ) == environment]
"""
    expected = ['"a" has no version 9. See riskflock history.', True, True]
    assert run_python(project, program, monkeypatch) == expected


def test_importing_any_module_does_not_import_mlflow(tmp_path, monkeypatch):
    program = """
import importlib, pkgutil, riskflock
for module in pkgutil.walk_packages(riskflock.__path__, "riskflock."):
    importlib.import_module(module.name)
result = ["riskflock.tracking.runs" in sys.modules, "mlflow" in sys.modules]
"""
    assert run_python(tmp_path, program, monkeypatch) == [True, False]


def test_mlflows_copy_changes_neither_riskflock_nor_the_environment(project, monkeypatch):
    program = """
import mlflow.pyfunc, pandas
environment = dict(os.environ)
model = mlflow.pyfunc.load_model("models:/a@champion")
risks = model.predict(pandas.read_csv("a.csv"))["risk"].tolist()
imported = sorted({"riskflock", "sklearn"} & set(sys.modules))
import riskflock
result = [risks, imported, riskflock.__file__, dict(os.environ) == environment]
"""
    risks, *actual = run_python(project, program, monkeypatch)
    assert actual == [[], sys.modules["riskflock"].__file__, True]
    assert_allclose(risks, load_model("a").predict(make_table())["risk"], rtol=1e-12)


def test_mlflows_copy_keeps_the_index_flags_the_population_and_rejects_invalid_rows(project):
    model = mlflow.pyfunc.load_model(open_client(project).get_model_version_download_uri("a", 2))
    rows = make_table()[1:4].set_axis([7, 5, 9])
    assert model.predict(rows)["outside_training"].to_dict() == {7: "", 5: "", 9: "type"}
    assert len(model.predict(rows.drop(columns="type"))) == 3
    assert len(model.predict(model.input_example)) == 1
    for invalid_rows in (rows.assign(sex="other"), rows.drop(columns="age"), rows[:0]):
        with pytest.raises(MlflowException):
            model.predict(invalid_rows)


def test_two_models_with_different_scorers_each_run_their_own(working_directory, monkeypatch):
    write_csv(make_cohort(), working_directory / "a.csv")
    run_quick_study()
    package = shutil.copytree(bundle.PACKAGE_DIRECTORY, working_directory / "other_release")
    with (package / "inference" / "model.py").open("a") as file:
        file.write("\nModel.compute_scores = lambda self, X, *_: np.full((len(X), 1), 0.25)\n")
    monkeypatch.setattr(bundle, "PACKAGE_DIRECTORY", package)
    run_quick_study("a.csv", "--seed", 1)
    uris = [open_client(working_directory).get_model_version_download_uri("a", n) for n in (1, 2)]
    first_model, second_model = [mlflow.pyfunc.load_model(uri) for uri in uris]
    assert set(second_model.predict(make_cohort())["risk"]) == {0.25}
    assert first_model.predict(make_cohort())["risk"].nunique() == 160


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":2', '"format":3', "has format 3"),
        ('"type":"trees"', '"type":"os.system"', "is damaged"),
        ('"children":[[1,', '"children":[[0,', "is damaged"),
        ('"medians":[', '"medians":[1,', "is damaged"),
        ('"training":', "", "is damaged"),
    ],
)
def test_a_damaged_or_later_document_is_rejected(project, old, new, message, tmp_path):
    text = (project / "exported" / "model.json").read_text()
    (tmp_path / "model.json").write_text(text.replace(old, new, 1))
    with pytest.raises(RiskflockError, match=message):
        load_model(tmp_path)


def test_export_replaces_only_an_earlier_export(project, tmp_path):
    for version in (1, 2):
        invoke_cli("export", "a", "--version", version, "--out", tmp_path)
        assert load_model(tmp_path).version == version
    (tmp_path / "model.json").write_text('{"format": 1}')
    assert "not written by" in invoke_cli("export", "a", "--out", tmp_path, fails=True)
    assert (tmp_path / "model.json").read_text() == '{"format": 1}'
