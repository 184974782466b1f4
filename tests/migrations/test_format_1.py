"""What release 0.2.0 stored opens whole. That release, taken from Git, makes the samples."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    post_rows,
    require_program,
    run_command,
    run_server,
    search_runs,
    write_csv,
)
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from riskflock import load_model
from riskflock.preprocessing.settings import StepSettings

pytestmark = pytest.mark.install

RELEASE_COMMIT = "cb01789"
RELEASE_SCIKIT_LEARN = "scikit-learn>=1.9,<1.10"
OUTCOME_TYPES = ("binary", "multiclass", "multilabel", "regression")
NETWORKS = ["ssa-bp", "ilso-bp", "lso-bp", "ga-bp", "pso-bp", "woa-bp", "bp"]
BASELINES = ["logistic", "decision-tree", "random-forest", "gradient-boosting"]
SHARED_STEPS = {
    "group_mean_imputer": {"by": ["sex", "age"], "cuts": {"age": [50]}},
    "forest_screen": {"keep": 4, "trees": 10},
    "collinearity_screen": True,
}
STEPS = {
    "binary": {
        "bp_imputer": True,
        "univariate_screen": {"level": 0.5},
        "lasso": True,
        "smote": True,
    },
    "multiclass": SHARED_STEPS | {"rfe": {"keep": 3}, "smote": True, "scale": "standard"},
    "multilabel": {"bp_imputer": True, "scale": "minmax"},
    "regression": SHARED_STEPS | {"remove_outliers": True, "group_mean_imputer": True, "pca": True},
}


@pytest.fixture(scope="module")
def use_release(tmp_path_factory):
    """Return a context in which `riskflock` is release 0.2.0, with its own scikit-learn."""
    directory = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE_COMMIT, "src"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True).stdout
    if not archive:
        pytest.skip("this copy has no Git history")
    with tarfile.open(fileobj=BytesIO(archive)) as file:
        file.extractall(directory)
    options = ["--no-deps", "--compile-bytecode", "--python", sys.executable, "--target", "src"]
    run_command(directory, require_program("uv"), "pip", "install", *options, RELEASE_SCIKIT_LEARN)
    script = directory / "riskflock"
    script.write_text(f"#!{sys.executable} -P\nfrom riskflock.cli import main\nmain()\n")
    script.chmod(0o755)

    @contextmanager
    def activate_release():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(directory / "src"))
            patch.setenv("PATH", str(directory), prepend=os.pathsep)
            yield

    return activate_release


def write_study_files(directory, outcome_type):
    """Write the tables and the settings of two studies: of every model, and with steps."""
    table, outcome = make_cohort_with_outcome(outcome_type, 600)
    table["patient_id"] = np.arange(600) // 2
    table["consent"] = np.resize(["given"] * 19 + ["withdrawn"], 600)
    for index, suffix in enumerate(["", "_later", "_further"]):
        write_csv(table[200 * index :][:200], directory / f"{outcome_type}{suffix}.csv")
    other_models = ["mixed", "mixed-bp"] if outcome_type == "regression" else ["naive-bayes"]
    small_network = {"networks": 2, "epochs": 20}
    settings = {
        "grades": outcome_type == "multilabel",
        "table": {
            "path": f"{outcome_type}.csv",
            "outcome": outcome,
            "filters": {"consent": "given"},
        },
        "validation": {"folds": 2},
        "tuning": {"trials": 0},
    }
    studies = {
        outcome_type: {
            "models": dict.fromkeys(NETWORKS, small_network)
            | dict.fromkeys(BASELINES + other_models)
        },
        f"{outcome_type}_steps": {
            "models": {"bp": small_network, "gradient-boosting": None},
            "steps": STEPS[outcome_type],
        },
    }
    for name, study in studies.items():
        (directory / f"{name}.json").write_text(json.dumps(settings | study | {"name": name}))
    return dict.fromkeys(studies, outcome_type)


@pytest.fixture(scope="module")
def store_directory(use_release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    studies = {}
    for outcome_type in OUTCOME_TYPES:
        studies |= write_study_files(directory, outcome_type)
    (directory / "studies.json").write_text(json.dumps(studies))
    with use_release():
        script = Path(__file__).with_name("build_format_1_store.py")
        subprocess.run([sys.executable, script], cwd=directory, check=True, timeout=900)
    for code_directory in list(directory.glob("mlruns/**/artifacts/code/riskflock")):
        shutil.rmtree(code_directory)  # nothing may depend on it
    return directory


@pytest.fixture
def store(store_directory, monkeypatch):
    monkeypatch.chdir(store_directory)
    return store_directory


def assert_same_outputs(actual, expected):
    """`outside_training` now names a filter's column too, and contributions are Shapley values."""
    assert set(expected.columns) <= set(actual.columns)
    changed_columns = ["outside_training", "predictor_1", "contribution_1"]
    expected = expected.drop(columns=changed_columns, errors="ignore")
    assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=0, atol=1e-6)


def read_output(path):
    return pd.read_csv(path, keep_default_na=False)


def test_the_samples_cover_every_step_of_the_release():
    step_names = StepSettings.model_fields.keys() - {"max_predictors", "required_predictors"}
    assert {name for steps in STEPS.values() for name in steps} == step_names


@pytest.mark.parametrize("outcome_type", OUTCOME_TYPES)
def test_every_version_gives_its_outputs_of_then(outcome_type, store, tmp_path):
    expected = json.loads((store / "expected.json").read_text())
    table = pd.read_csv(f"{outcome_type}_later.csv")
    assert len(expected[outcome_type]) >= 12
    for name in (outcome_type, f"{outcome_type}_steps"):
        history = invoke_cli("history", name)
        for version, outputs in expected[name].items():
            assert f"Version {version}: {outputs['model']}" in history
            invoke_cli("export", name, "--version", version, "--out", tmp_path)
            for model in (load_model(name, int(version)), load_model(tmp_path)):
                actual = model.predict(table, explain=1)
                assert_same_outputs(actual, pd.DataFrame(outputs["columns"]))
                is_flagged = actual["outside_training"].str.contains("consent")
                assert is_flagged.tolist() == (table["consent"] == "withdrawn").tolist()


@pytest.mark.parametrize("name", OUTCOME_TYPES)
def test_a_recalibrated_champion_is_scored_served_validated_and_replaced(name, store):
    expected = read_output(f"{name}_champion.csv")
    table_path = f"{name}_further.csv"
    invoke_cli("predict", name, table_path, "--out", f"{name}_champion.csv")
    assert_same_outputs(read_output(f"{name}_champion.csv"), expected)
    expected = expected.drop(columns="patient_id")
    champion = load_model(name)
    assert champion.document.recalibration
    with run_server(store, "riskflock", "serve", name) as port:
        body = post_rows(port, pd.read_csv(table_path))[1]
    assert body["model_version"] == champion.version
    assert_same_outputs(pd.DataFrame(body["predictions"]), expected)
    uri = open_client(store).get_model_version_download_uri(name, champion.version)
    assert_same_outputs(mlflow.pyfunc.load_model(uri).predict(pd.read_csv(table_path)), expected)

    output = invoke_cli(
        "validate", name, table_path, "--recalibrate", "--out", f"studies/{name}_later"
    )
    assert f"version {champion.version + 1}, the challenger" in output
    predictions = pd.read_csv(f"studies/{name}_later/predictions.csv").drop_duplicates("row")
    score_column = expected.columns[0]
    assert_allclose(
        predictions[score_column], expected[score_column][predictions["row"]], atol=1e-6
    )
    invoke_cli("promote", name, "--override", "--reason", "A test")
    assert load_model(name).version == champion.version + 1
    for expected_version in (champion.version, 1):
        invoke_cli("rollback", name)
        assert load_model(name).version == expected_version


def test_stored_evidence_is_judged_and_a_new_table_is_scored(store):
    assert "pass  Discrimination" in invoke_cli("promote", "binary_steps", "--version", 1)
    options = ["--version", 2, "--on", "binary_later.csv", "--override", "--reason", "A test"]
    assert "Champion:" in invoke_cli("promote", "binary_steps", *options)
    invoke_cli("validate", "binary_steps", "binary_later.csv", "--out", "studies/steps_later")
    table = pd.read_csv("binary_later.csv").query("consent == 'given'")
    (metrics,) = json.loads((store / "studies/steps_later/metrics.json").read_text()).values()
    risks = load_model("binary_steps").predict(table)["risk"]
    assert metrics["auc"] == pytest.approx(roc_auc_score(table["event"], risks))
    assert json.loads(invoke_cli("history", "binary_steps", "--settings", 1))["steps"]["smote"]


def test_results_are_published_once_and_into_a_new_store(store, tmp_path, monkeypatch):
    name = "multiclass_steps"
    expected = json.loads((store / "expected.json").read_text())[name]["1"]
    assert "version 1," in invoke_cli("publish", f"studies/{name}")
    assert [len(search_runs(store, name, kind)) for kind in ("model", "report")] == [2, 1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    invoke_cli("publish", f"studies/{name}")
    actual = load_model(name, 1).predict(pd.read_csv("multiclass_later.csv"), explain=1)
    assert_same_outputs(actual, pd.DataFrame(expected["columns"]))
    assert not list(tmp_path.rglob("*.pkl"))


def test_a_study_is_rerun_into_its_old_directory_with_the_same_folds_and_networks(store):
    directory = store / "studies" / "regression_steps"
    expected = pd.read_csv(directory / "predictions.csv")
    invoke_cli("run", "--params", directory / "settings.json", "--out", directory)
    actual = pd.read_csv(directory / "predictions.csv")
    # Boosting has another learner now, and the compiled networks round differently.
    for predictions in (actual, expected):
        predictions.loc[predictions["model"] != "bp", "prediction"] = np.nan
        predictions.sort_values(["model", "row"], inplace=True, ignore_index=True)
    assert_frame_equal(actual, expected, rtol=1e-3)
    assert not list(directory.rglob("*.pkl"))


def test_a_dvc_project_and_its_units_keep_working(use_release, working_directory):
    table = make_cohort(300)
    table["weight"] = table["weight"].map("{} g".format)
    table["age"] = table["age"].map("{}%".format)
    write_csv(table, working_directory / "a.csv")
    study = "a.csv --outcome event --models logistic --trials 0 --out ."
    with use_release():
        for command in (
            f"riskflock init {study}",
            "dvc repro",
            "riskflock promote a",
            "riskflock predict a a.csv --out p.csv",
        ):
            run_command(working_directory, *command.split())
    expected = read_output("p.csv")
    invoke_cli("predict", "a", "a.csv", "--out", "p.csv")
    assert_same_outputs(read_output("p.csv"), expected)
    assert '"a" version 2, the challenger' in run_command(working_directory, "dvc", "repro")
    assert "pass  Champion:" in invoke_cli("promote", "a")
    assert_same_outputs(load_model("a").predict(table), expected)
    assert "Version 1" in invoke_cli("rollback", "a")
