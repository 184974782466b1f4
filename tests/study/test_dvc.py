"""A project created by `riskflock init`, run with the real DVC, Git and MLflow."""

import hashlib
import json
import os
import re
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    invoke_cli,
    make_cohort,
    open_client,
    require_program,
    run_command,
    search_runs,
    write_csv,
)
from playwright.sync_api import sync_playwright

from riskflock.utils.hashing import PACKAGE_DIRECTORY

pytestmark = pytest.mark.slow

STUDY_OPTIONS = (
    *("--name", "study", "--models", "ssa-bp,logistic"),
    *("--trials", "2", "--folds", "2", "--repeats", "1"),
)
QUEUE_TIMEOUT_SECONDS = 200
QUEUE_POLL_INTERVAL_SECONDS = 3


def stat_results(project):
    """Return, by model, the inode and the modification time of its result.json."""
    paths = project.glob("results/models/*/result.json")
    return {path.parent.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def run_pipeline(project):
    """Run `dvc repro`, and return the names of the models that it trained."""
    previous_results = stat_results(project)
    run_command(project, "dvc", "repro")
    return {model for model, _ in stat_results(project).items() - previous_results.items()}


def list_executed_stages(project):
    """Run `dvc repro`, and return the names of the stages whose command it ran."""
    return re.findall(r"> riskflock stage (\w+)", run_command(project, "dvc", "repro"))


def commit_all(project):
    run_command(project, "git", "add", "--all")
    run_command(project, "git", "commit", "--allow-empty", "-m", "Results")


def search_model_runs(project):
    return search_runs(project, "study", "model")


def replace_in_file(path, old_text, new_text):
    text = path.read_text("utf-8")
    assert old_text in text
    path.write_text(text.replace(old_text, new_text, 1), "utf-8")


def wait_for_queue(project):
    """Return the output of `dvc queue status` once an experiment has finished."""
    deadline = time.monotonic() + QUEUE_TIMEOUT_SECONDS
    while True:
        status = run_command(project, "dvc", "queue", "status")
        if re.search(r"Success|Failed", status):
            return status
        assert time.monotonic() < deadline, status
        time.sleep(QUEUE_POLL_INTERVAL_SECONDS)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A shared project directory. Each test must leave its pipeline up to date."""
    directory = tmp_path_factory.mktemp("dvc")
    table_path = write_csv(make_cohort(), directory / "my 队列.csv")
    project = directory / "my project"
    invoke_cli("init", table_path, "--outcome", "event", *STUDY_OPTIONS, "--out", project)
    run_command(project, "git", "config", "user.name", "test")
    run_command(project, "git", "config", "user.email", "test@example.org")
    assert run_pipeline(project) == {"ssa-bp", "logistic"}
    return project


def test_git_tracks_no_patient_data_and_ignores_every_result_but_the_aggregates(project):
    status = run_command(project, "git", "status", "--porcelain", "--untracked-files=all")
    assert re.findall(r"\?\? (?!registry/)(.*)", status) == [
        "dvc.lock",
        "results/aggregates/best.json",
        "results/aggregates/calibration.json",
        "results/aggregates/models.json",
        "results/aggregates/roc.json",
        "results/aggregates/swarm_fitness.json",
        "results/metrics.json",
    ]
    tracked_paths = run_command(project, "git", "-c", "core.quotePath=false", "ls-files")
    assert [path for path in tracked_paths.splitlines() if "csv" in path] == [
        "data/my 队列.csv.dvc"
    ]
    commit = run_command(project, "git", "rev-parse", "HEAD").strip()
    assert {run.data.tags["git_commit"] for run in search_model_runs(project)} == {commit}


def test_the_aggregate_roc_curve_has_a_fixed_grid_and_the_reported_area(project):
    points = pd.read_json(project / "results/aggregates/roc.json")
    metrics = json.loads((project / "results/metrics.json").read_text())
    assert set(points["model"]) == metrics.keys()
    for model, curve in points.groupby("model"):
        assert np.unique(curve["false_positive_rate"]) == pytest.approx(np.linspace(0, 1, 101))
        area = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
        assert area == pytest.approx(metrics[model]["auc"], abs=0.01)


def test_an_unchanged_study_imports_no_numerical_library(project, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    output = run_command(project, "dvc", "repro")
    assert re.findall(r"> riskflock stage (\w+)", output) == ["code", "publish"]
    modules = set(re.findall(r"import time:.*\| +(\S+)", output))
    assert "riskflock.cli" in modules
    assert not modules & {"numpy", "pandas", "sklearn", "mlflow"}


def test_an_edit_of_riskflock_reruns_only_what_it_affects(project, tmp_path, monkeypatch):
    package_directory = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "riskflock")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        replace_in_file(package_directory / "stats/newton.py", "\ndef ", "\n# A comment.\ndef ")
        assert list_executed_stages(project) == ["code", "publish"]
        replace_in_file(package_directory / "report/page.html", "<main>", "<main>A fix.")
        assert list_executed_stages(project) == ["code", "compare", "publish"]
    assert "A fix." in (project / "results/report.html").read_text()
    assert len(search_runs(project, "study", "report")) == 2
    assert not run_pipeline(project)


def test_changing_one_models_settings_retrains_only_that_model(project):
    replace_in_file(project / "params.yaml", "high: 100.0", "high: 50.0")
    assert "models.logistic.C.high" in run_command(project, "dvc", "params", "diff")
    assert run_pipeline(project) == {"logistic"}
    run_names = sorted(run.info.run_name for run in search_model_runs(project))
    assert run_names == ["logistic", "logistic", "ssa-bp"]


def test_a_misspelled_setting_fails_the_pipeline_and_correcting_it_trains_nothing(project):
    replace_in_file(project / "params.yaml", "hidden_units", "hiden_units")
    output = run_command(project, "dvc", "repro", fails=True)
    assert 'models.ssa-bp.hiden_units: no such setting. Did you mean "hidden_units"?' in output
    replace_in_file(project / "params.yaml", "hiden_units", "hidden_units")
    expected_run_count = len(search_model_runs(project))
    assert not run_pipeline(project)
    assert len(search_model_runs(project)) == expected_run_count


def test_a_removed_model_leaves_no_file(project):
    replace_in_file(project / "params.yaml", "\nmodels:\n", "\nmodels:\n  knn:\n")
    assert run_pipeline(project) == {"knn"}
    replace_in_file(project / "params.yaml", "  knn:\n", "")
    assert not run_pipeline(project)
    assert not list(project.glob("results/**/knn*"))
    assert "knn" not in (project / "dvc.lock").read_text()


def test_experiments_log_to_the_projects_store(project):
    command = ("dvc", "exp", "run")
    run_command(project, *command, "-n", "immediate", "-S", "models.logistic.C=0.5")
    run_command(project, *command, "-n", "queued", "--queue", "-S", "models.logistic.C=0.25")
    run_command(project, "dvc", "queue", "start")
    assert "Success" in wait_for_queue(project)
    runs = {run.data.tags.get("dvc_experiment"): run for run in search_model_runs(project)}
    assert runs["immediate"].data.params["C"] == "0.5"
    assert runs["queued"].data.params["C"] == "0.25"
    assert open_client(project).list_artifacts(runs["queued"].info.run_id)


def test_a_modified_table_retrains_every_model_and_is_restored_from_a_remote(project, tmp_path):
    commit_all(project)
    table_path = write_csv(make_cohort(170), project / "data" / "my 队列.csv")
    assert run_pipeline(project) == {"ssa-bp", "logistic"}
    challenger = open_client(project).get_model_version_by_alias("study", "challenger")
    assert challenger.tags["data_sha256"] == hashlib.sha256(table_path.read_bytes()).hexdigest()

    run_command(project, "dvc", "remote", "add", "--default", "backup", tmp_path / "remote")
    commit_all(project)
    run_command(project, "dvc", "push")
    run_command(tmp_path, "git", "clone", project, "clone")
    run_command(tmp_path / "clone", "dvc", "pull")
    for name in ("data/my 队列.csv", "results/predictions.csv"):
        assert (tmp_path / "clone" / name).read_bytes() == (project / name).read_bytes()
    assert list_executed_stages(tmp_path / "clone") == ["code", "publish"]
    assert run_command(tmp_path / "clone", "git", "status", "--porcelain") == ""


def test_a_clone_without_the_remote_compares_two_revisions(project, tmp_path):
    """This uses the commits of the preceding test."""
    run_command(tmp_path, "git", "clone", project, "clone")
    clone = tmp_path / "clone"
    run_command(clone, "dvc", "remote", "modify", "backup", "url", tmp_path / "absent")
    metrics = json.loads((project / "results/metrics.json").read_text())
    best_scores = min(metrics.values(), key=lambda scores: scores["log_loss"])
    command = ("dvc", "metrics", "diff", "HEAD~1", "--json")
    changes_by_path = json.loads(run_command(clone, *command))
    changes = changes_by_path["results/aggregates/best.json"]
    assert changes["auc"]["old"] != changes["auc"]["new"] == best_scores["auc"]
    changes = changes_by_path["results/aggregates/models.json"]
    assert {key: change["new"] for key, change in changes.items()} == {
        f"{model}.{key}": metrics[model][key] for model in metrics for key in ("log_loss", "auc")
    }
    output = run_command(clone, *command, "--targets", "results/metrics.json")
    (changes,) = json.loads(output).values()
    assert changes["logistic.brier"]["new"] == metrics["logistic"]["brier"]

    lines = run_command(clone, "dvc", "exp", "show", "--md").splitlines()
    assert re.match(r"\| Experiment +\| Created +\| best +\| log_loss +\| auc +\|", lines[0][:80])

    assert "WARNING" not in run_command(clone, "dvc", "plots", "diff", "HEAD~1", "HEAD")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        page = browser.new_page(offline=True)
        page.goto((clone / "dvc_plots/index.html").as_uri())
        assert page.locator("h2").all_inner_texts() == ["ROC", "Calibration", "Swarm search"]
        panels = page.locator("svg").all()
        assert len(panels) == 2 + 2 + 1  # logistic has no swarm
        for panel in panels:
            revisions = panel.locator("polyline title").all_text_contents()
            assert sorted(revisions) == ["HEAD", "HEAD~1"]


def test_a_deleted_store_is_rebuilt_without_training(project):
    version = open_client(project).get_model_version_by_alias("study", "challenger").version
    (project / "mlflow.db").unlink()
    shutil.rmtree(project / "mlruns")
    assert not run_pipeline(project)
    assert f"Version {version} " in run_command(project / "data", "riskflock", "promote", "study")
    run_command(
        project, "riskflock", "predict", "study", "data/my 队列.csv", "--out", "predictions.csv"
    )


def test_the_stages_of_an_earlier_project_remove_a_model_that_is_not_listed(working_directory):
    write_csv(make_cohort(), "a.csv")
    params_path = working_directory / "params.yaml"
    params_path.write_text(
        "table: {path: a.csv, outcome: event}\ntuning: {trials: 0}\nvalidation: {repeats: 1}\n"
        "models: {knn: , logistic: }"
    )
    for stage in ("check", "evaluate knn", "evaluate logistic"):
        invoke_cli("stage", *stage.split())
    replace_in_file(params_path, "knn: , ", "")
    for stage in ("check", "compare", "publish"):
        invoke_cli("stage", *stage.split())
    assert stat_results(working_directory).keys() == {"logistic"}
    assert len(search_runs(working_directory, "a", "model")) == 1


def test_mlproject_runs_the_pima_study(tmp_path):
    for name in ("MLproject", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    options = ("-P", "trials=0", "-P", "repeats=1", "-P", "models=ssa-bp,ilso-bp")
    run_command(tmp_path, "mlflow", "run", ".", *options, "--env-manager", "local")
    metrics = json.loads((tmp_path / "studies" / "mlproject" / "metrics.json").read_text())
    assert all(0.83 < metrics[model]["auc"] < 0.87 for model in ("ssa-bp", "ilso-bp"))
    assert len(search_runs(tmp_path, "pima", "model")) == 2


def test_init_overwrites_no_file_and_git_ignores_a_table_in_the_project(working_directory):
    write_csv(make_cohort(), working_directory / "a [1].csv")
    params_path = working_directory / "params.yaml"
    params_path.write_text("existing")
    arguments = ("init", "a [1].csv", "--outcome", "event", "--out", ".")
    assert "already has params.yaml" in invoke_cli(*arguments, fails=True)
    assert sorted(path.name for path in working_directory.iterdir()) == ["a [1].csv", "params.yaml"]
    assert params_path.read_text() == "existing"
    params_path.unlink()
    invoke_cli(*arguments)
    assert run_command(working_directory, "git", "status", "--porcelain") == ""
