"""`riskflock run` to a served model, on a real MLflow store."""

import json
import os
import re
import shutil
import struct
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    open_client,
    post_rows,
    run_command,
    run_server,
    search_runs,
    write_csv,
)
from numpy.testing import assert_allclose
from privacy import find_memorized_rows
from sklearn.metrics import log_loss, roc_auc_score

from riskflock.datasets import PIMA
from riskflock.study import publish
from riskflock.study.check import check_table
from riskflock.study.settings import load_settings

NAME = "糖尿病 study"
GLUCOSE = "血糖 (mmol/L) [fasting]"
PARAMS = f"""
table:
  missing_codes: {{age: 999}}
  ranges: {{weight: [500, 6000]}}
validation: {{folds: 3, repeats: 1}}
tuning: {{trials: 9}}
threshold: 0.4
steps: {{smote: true, scale: minmax}}
models:
  ssa-bp: {{networks: 2}}
  ilso-bp: {{networks: 2, solver: lm, epochs: 5, hidden_units: [3, 900]}}
  logistic:
  knn:
name: {NAME}
"""
RUN_ARGUMENTS = (
    "run",
    "cohort.csv",
    "--outcome",
    "event",
    "--positive",
    "=ill",
    "--params",
    "params.yaml",
)
OUTPUT_COLUMNS = ["risk", "label", "outside_training", "imputed_predictors"]
MARKER = 5432.987654  # the largest weight


def make_study_table():
    table = make_cohort().rename(columns={"glucose": GLUCOSE})
    table["event"] = table["event"].map({0: "well", 1: "=ill"})
    table.loc[3, "event"], table.loc[4, "age"], table.loc[0, "weight"] = None, 999, MARKER
    return table.assign(mrn=[f"MRN{770000 + row}" for row in table.index])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my 研究")
    write_csv(make_study_table(), directory / "cohort.csv")
    (directory / "params.yaml").write_text(PARAMS, "utf-8")
    with chdir(directory):
        (directory / "output.txt").write_text(invoke_cli(*RUN_ARGUMENTS, "--out", "out"), "utf-8")
        assert "no champion" in invoke_cli(
            "predict", NAME, "cohort.csv", "--out", "p.csv", fails=True
        )
        invoke_cli("promote", NAME)
        invoke_cli("predict", NAME, "cohort.csv", "--out", "scored.csv")
    return directory


def read_metrics(directory):
    return json.loads((directory / "out" / "metrics.json").read_text())


def test_metrics_are_those_of_the_held_out_predictions(study):
    predictions = pd.read_csv(study / "out" / "predictions.csv")
    assert list(predictions) == ["row", "repeat", "fold", "model", "outcome", "risk"]
    assert (predictions.groupby("row")["fold"].nunique() == 1).all()
    for model, model_predictions in predictions.groupby("model"):
        assert model_predictions["row"].tolist() == [row for row in range(160) if row != 3]
        assert (
            model_predictions["outcome"].tolist()
            == (make_study_table()["event"].dropna() == "=ill").tolist()
        )
        scores = read_metrics(study)[model]
        assert scores["auc"] == pytest.approx(
            roc_auc_score(model_predictions["outcome"], model_predictions["risk"])
        )
        assert scores["log_loss"] == pytest.approx(
            log_loss(model_predictions["outcome"], model_predictions["risk"])
        )
        assert scores["accuracy"] == np.mean(
            (model_predictions["risk"] >= 0.4) == model_predictions["outcome"]
        )


def test_the_terminal_shows_the_ranking_warnings_and_next_commands(study):
    output, scores = (study / "output.txt").read_text("utf-8"), read_metrics(study)
    ranked = re.findall(r"^ *([a-z-]+) +0\.\d{4}", output, re.M)
    assert ranked == sorted(scores, key=lambda model: scores[model]["log_loss"])
    assert "logistic regression" in output
    assert "of ilso-bp failed" in output
    assert "1 row excluded for a missing outcome" in output
    assert f"riskflock promote '{NAME}'" in output


def test_model_runs_have_metrics_artifacts_and_curves(study):
    client, models = (
        open_client(study),
        {r.info.run_name: r for r in search_runs(study, NAME, "model")},
    )
    assert models.keys() == read_metrics(study).keys()
    for model, run in models.items():
        assert read_metrics(study)[model].items() <= run.data.metrics.items()
        assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "0")
        assert (
            run.data.tags["data_sha256"] == run_command(study, "sha256sum", "cohort.csv").split()[0]
        )
        directory = Path(client.download_artifacts(run.info.run_id, ""))
        assert (directory / "figures" / f"{model}.png").read_bytes()[1:4] == b"PNG"
        assert len(json.loads((directory / "outer_fold_trials.json").read_text())["data"]) == 3 * 9
        assert bool(run.outputs.model_outputs) == (model != "knn")
    for model in ("ssa-bp", "ilso-bp"):
        run = models[model]
        fitness = client.get_metric_history(run.info.run_id, "curves/swarm_fitness")
        assert len(fitness) == int(run.data.params["iterations"]) + 1
        assert 1 < len(client.get_metric_history(run.info.run_id, "curves/training_loss")) <= 60


def test_each_trial_is_a_marked_child_whose_score_is_not_performance(study):
    parents = {run.info.run_id: run.info.run_name for run in search_runs(study, NAME, "model")}
    trials = search_runs(study, NAME, "trial")
    assert len(trials) == 4 * 9
    states = {(run.data.tags["trial_state"], run.info.status) for run in trials}
    assert states == {("complete", "FINISHED"), ("pruned", "KILLED"), ("failed", "FAILED")}
    for run in trials:
        model = parents[run.data.tags["mlflow.parentRunId"]]
        assert not {"auc", "log_loss"} & run.data.metrics.keys()
        assert ("tuning_log_loss" in run.data.metrics) == (run.info.status == "FINISHED")
        assert ("curves/swarm_fitness" in run.data.metrics) == (
            model.endswith("-bp") and run.info.status != "FAILED"
        )
        assert ("adult_share" in run.data.params) == (model == "ilso-bp")


def test_the_best_storable_model_is_registered(study):
    scores = {m: s["log_loss"] for m, s in read_metrics(study).items() if m != "knn"}
    for alias in ("challenger", "champion"):
        version = open_client(study).get_model_version_by_alias(NAME, alias)
        assert version.tags["model"] == min(scores, key=scores.get)


def test_no_patients_row_is_in_the_store(study):
    patient_values = [
        str(MARKER).encode(),
        struct.pack("d", MARKER),
        struct.pack("f", MARKER),
        b"MRN770",
    ]
    patient_values.append(PIMA.read_bytes().splitlines()[1])
    files = [study / "mlflow.db", *(p for p in (study / "mlruns").rglob("*") if p.is_file())]
    assert sum(path.name == "model.json" for path in files) == 3
    assert sum(path.name == "report.html" for path in files) == 1
    cohort = check_table(load_settings(study / "out" / "settings.json")).cohort
    for path in files:
        if path.suffix == ".json":
            assert find_memorized_rows(json.loads(path.read_bytes()), cohort.X) == []
    assert [
        path
        for path in files
        for patient_value in patient_values
        if patient_value in path.read_bytes()
    ] == []


def test_repeating_a_study_from_its_settings_adds_nothing(study):
    with chdir(study):
        invoke_cli("run", "--params", "out/settings.json", "--out", "again", "--jobs", "2")
    first, second = ((study / out / "predictions.csv").read_bytes() for out in ("out", "again"))
    assert first == second
    assert len(search_runs(study, NAME, "model")) == 4
    assert len(open_client(study).search_model_versions()) == 1


@pytest.mark.parametrize(
    "command",
    [
        ("riskflock", "serve", NAME),
        ("mlflow", "models", "serve", "-m", f"models:/{NAME}@champion", "--env-manager", "local"),
    ],
)
def test_the_real_server_gives_the_risks_of_predict(study, command):
    table, scored = make_study_table(), pd.read_csv(study / "scored.csv")
    with run_server(study, *command) as port:
        status, body = post_rows(port, table[table.columns[::-1]])
        first_row = post_rows(port, table[:1].assign(sex=table["sex"][0].upper()))[1]["predictions"]
        refusals = {
            "smoker": post_rows(port, table.assign(smoker="pipe")),
            "weight": post_rows(port, table.assign(weight=-5)),
            "age": post_rows(port, table.drop(columns="age")),
        }
        assert post_rows(port, table[:1].assign(age=None, sex=None))[0] == 200
        refusals[GLUCOSE] = post_rows(port, table[:1].assign(**{GLUCOSE: "4.0-5"}))
        header, row = table[:1].to_csv(index=False).splitlines()
        as_csv = post_rows(port, table.to_csv(index=False) + "\n")
        refusals["line 2 has"] = post_rows(port, f"{header}\n{row},\n")
        refusals["no rows"] = post_rows(port, f"{header}\n")
        (outlier_output,) = post_rows(port, table[:1].assign(age=120), explain=1)[1]["predictions"]
    assert (outlier_output["outside_training"], outlier_output["predictor_1"]) == ("age", "age")
    assert 0 < outlier_output["contribution_1"] < outlier_output["risk"]
    served = pd.DataFrame(body["predictions"])
    assert (status, list(served), list(scored)) == (
        200,
        OUTPUT_COLUMNS,
        ["mrn", *OUTPUT_COLUMNS, "model_version"],
    )
    assert_allclose(served["risk"], scored["risk"], atol=1e-6, rtol=0)
    assert_allclose(pd.DataFrame(as_csv[1]["predictions"])["risk"], served["risk"], atol=1e-6)
    assert first_row[0]["risk"] == pytest.approx(scored["risk"][0], abs=1e-6)
    assert served["label"].tolist() == np.where(served["risk"] >= 0.4, "=ill", "well").tolist()
    assert set(scored["label"]) == {"'=ill", "well"}  # text, should a spreadsheet open it
    for field, (code, refusal) in refusals.items():
        assert code == 400
        assert field in refusal["message"]
    assert str(MARKER) not in (study / "server.log").read_text()


def test_predict_reads_another_format_and_treats_a_missing_code_as_missing(study, tmp_path):
    table = make_study_table().rename(columns=str.upper).replace({"AGE": {999: np.nan}})
    table.iloc[:, ::-1].to_excel(tmp_path / "new.xlsx", index=False)
    with chdir(study):
        invoke_cli("predict", NAME, tmp_path / "new.xlsx", "--out", tmp_path / "out.csv")
    expected = (study / "scored.csv").read_bytes().replace(b"mrn", b"MRN", 1)
    assert (tmp_path / "out.csv").read_bytes() == expected


def test_predict_refuses_bad_input_and_loses_nothing(study, tmp_path):
    out = tmp_path / "out.csv"
    shutil.copy(study / "scored.csv", out)
    table = make_study_table()
    table.loc[7, "smoker"] = "pipe"
    invalid_level_path, missing_column_path = (
        write_csv(table, tmp_path / "a.csv"),
        write_csv(table.drop(columns="age"), tmp_path / "b.csv"),
    )
    with chdir(study):
        assert '"smoker", line 9: "pipe"' in invoke_cli(
            "predict", NAME, invalid_level_path, "--out", out, fails=True
        )
        assert 'no column "age"' in invoke_cli(
            "predict", NAME, missing_column_path, "--out", out, fails=True
        )
        assert "overwrite" in invoke_cli(
            "predict", NAME, invalid_level_path, "--out", invalid_level_path, fails=True
        )
        assert NAME in invoke_cli("promote", "糖尿病 stdy", fails=True)
    assert out.read_bytes() == (study / "scored.csv").read_bytes()


def run_untuned_study(*options, table="a.csv", models="logistic"):
    fixed_options = ("--models", models, "--trials", 0, "--repeats", 1, "--out", "out")
    return invoke_cli("run", table, *fixed_options, *options)


def test_a_new_study_leaves_the_champion_in_place(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    run_untuned_study("--outcome", "event")
    invoke_cli("promote", "a")
    run_untuned_study("--outcome", "event", "--seed", 1, models="bp")
    client = open_client(working_directory)
    assert {k: int(v) for k, v in client.get_registered_model("a").aliases.items()} == {
        "champion": 1,
        "challenger": 2,
    }
    assert "in place of version 1" in invoke_cli("promote", "a", "--override", "--reason", "A test")


def test_a_best_model_that_memorises_rows_is_not_stored(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    assert "svm cannot be stored" in run_untuned_study("--outcome", "event", models="svm")
    assert not list(working_directory.rglob("pipeline.*"))
    assert open_client(working_directory).search_registered_models() == []


def test_an_interrupted_publish_is_completed_by_the_next(working_directory, monkeypatch):
    write_csv(make_cohort(), working_directory / "a.csv")
    with monkeypatch.context() as patch:
        patch.setattr(publish, "log_model", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_untuned_study("--outcome", "event")
    run_untuned_study("--outcome", "event")
    assert [run.info.status for run in search_runs(working_directory, "a", "model")] == ["FINISHED"]


def test_the_store_can_be_elsewhere(working_directory, tmp_path_factory, monkeypatch):
    store_directory = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store_directory}/mlflow.db")
    write_csv(make_cohort(), working_directory / "a.csv")
    run_untuned_study("--outcome", "event")
    assert len(search_runs(store_directory, "a", "model")) == 1
    assert sorted(os.listdir(working_directory)) == ["a.csv", "out"]  # noqa: PTH208
    invoke_cli("promote", "a")
    shutil.rmtree(store_directory / "mlruns")
    assert "cannot be read" in invoke_cli("predict", "a", "a.csv", "--out", "p.csv", fails=True)


def test_a_patients_risk_does_not_depend_on_the_other_rows_of_the_file(working_directory):
    table = make_cohort().assign(protein=np.resize(["-", "(+)", "-", "(++)"], 160))
    table["code"] = np.resize(["007", "010", "1"], 160)
    table["weight"] = (table["weight"] / 1000).map("{:.3f}".format)  # thousands, with a point
    table.to_csv("a.csv", sep="\t", decimal=",", index=False)
    run_untuned_study("--outcome", "event", "--category", "code")
    invoke_cli("promote", "a")
    invoke_cli("predict", "a", "a.csv", "--out", "all.csv")
    table[:1].to_csv("one.csv", sep="\t", decimal=",", index=False)
    invoke_cli("predict", "a", "one.csv", "--out", "p.csv")
    assert pd.read_csv("p.csv")["risk"][0] == pytest.approx(pd.read_csv("all.csv")["risk"][0])
    table[:1].assign(age=50, glucose=9).to_csv("one.csv", sep="\t", index=False)
    assert "--decimal" in invoke_cli("predict", "a", "one.csv", "--out", "p.csv", fails=True)
    (signature,) = working_directory.rglob("MLmodel")
    assert re.search(r'"string",\s+"name":\s+"code"', signature.read_text())


def test_sites_that_differ_only_in_prevalence_give_an_auc_of_a_half(working_directory):
    rng, site = np.random.default_rng(0), np.arange(1200) % 4
    event = rng.random(1200) < np.array([0.05, 0.2, 0.5, 0.8])[site]
    write_csv(make_cohort(1200).assign(site=site, event=event), working_directory / "a.csv")
    run_untuned_study("--outcome", "event", "--site", "site")
    assert read_metrics(working_directory)["logistic"]["auc"] == pytest.approx(0.5, abs=0.07)


def test_a_directory_holds_one_study_and_never_loses_its_table(working_directory):
    write_csv(make_cohort(24), working_directory / "a.csv")
    run_untuned_study("--outcome", "event", "--folds", 2, models="knn,logistic")
    run_untuned_study("--outcome", "event", "--folds", 2)
    assert [path.name for path in (working_directory / "out" / "models").iterdir()] == ["logistic"]
    table = write_csv(make_cohort(), working_directory / "out" / "predictions.csv")
    assert "overwrite" in invoke_cli("run", table, "--outcome", "event", "--out", "out", fails=True)
