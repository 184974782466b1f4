"""A registered model on external tables: `predict`, and `validate` with its recalibration."""

import json
from contextlib import chdir
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    run_command,
    search_runs,
    write_csv,
)
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from riskflock.io import chunks

PARAMS = (
    "table: {missing_codes: {age: 999}, ranges: {weight: [500, 6000]}, filters: {consent: [given]}}"
)
STUDY_OPTIONS = ("--models", "logistic", "--trials", 0, "--out", "out")
CSV_DIALECTS = {
    "plain": {},
    "european": {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "encoding": "utf-8-sig"},
    "utf-16": {"sep": "\t", "encoding": "utf-16"},
}


def make_table(row_count, seed):
    """Return a cohort with an identifier, in which every tenth patient has withdrawn consent."""
    table = make_cohort(row_count, seed)
    table["consent"] = np.resize(["given"] * 9 + ["withdrawn"], row_count)
    table["event"] = table["event"].map({0: "no", 1: "yes"})
    table["Hospital No"] = [f"{seed}0{index:05}".zfill(8) for index in range(row_count)]
    return table


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("validation")
    write_csv(make_table(500, 0), directory / "a.csv")
    (directory / "p.yaml").write_text(PARAMS)
    with chdir(directory):
        invoke_cli("run", "a.csv", "--outcome", "event", "--params", "p.yaml", *STUDY_OPTIONS)
        invoke_cli("promote", "a")
    return directory


@pytest.fixture
def project(trained_directory, monkeypatch):
    monkeypatch.chdir(trained_directory)
    return trained_directory


def run_predict(table_path, *options):
    """Return the predictions and the terminal output of `riskflock predict`."""
    Path("p.csv").unlink(missing_ok=True)
    output = invoke_cli("predict", "a", table_path, "--out", "p.csv", *options)
    predictions = pd.read_csv("p.csv", dtype={"Hospital No": str})
    return predictions.fillna({"outside_training": ""}), output


def predict_risks(table, *options):
    predictions, _ = run_predict(write_csv(table, "rows.csv"), *options)
    return predictions["risk"]


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


def test_predict_copies_identifiers_and_flags_values_outside_the_training_range(project):
    table = make_table(20, 1).assign(ward="=B")
    table.loc[2, "age"] = 140
    table.loc[5, ["age", "weight"]] = [2, 600]
    table.loc[[3, 4], "Hospital No"] = ["missing", "-"]
    predictions, output = run_predict(write_csv(table, "new.csv"))
    output_names = ["risk", "label", "outside_training", "imputed_predictors", "model_version"]
    assert list(predictions) == ["Hospital No", *output_names]
    assert predictions["Hospital No"].tolist() == table["Hospital No"].tolist()
    flags = predictions["outside_training"]
    assert flags[flags != ""].to_dict() == {2: "age", 5: "age; weight", 9: "consent", 19: "consent"}
    assert "4 rows had a value outside the training range" in output
    assert "puts 2 rows outside the study's population" in output

    is_training_row = make_table(500, 0)["consent"] == "given"
    predictions, _ = run_predict("a.csv")
    assert set(predictions["outside_training"][is_training_row]) == {""}

    predictions, _ = run_predict("new.csv", "--id", "WARD", "--id", "age")
    assert list(predictions)[:3] == ["ward", "age", "risk"]
    assert predictions["ward"][0] == "'=B"
    output = invoke_cli("predict", "a", "new.csv", "--out", "q.csv", "--id", "x", fails=True)
    assert "no column" in output


@pytest.mark.parametrize("file_format", [*CSV_DIALECTS, "parquet"])
def test_chunk_size_changes_neither_predictions_nor_errors(file_format, project, monkeypatch):
    table = make_table(900, 1)
    table.insert(0, "note", np.resize(["Max", 'a "b",\nc'], 900))
    table.loc[700:, "note"] = "复查正常，继续观察"  # noqa: RUF001
    table.loc[880, "smoker"] = "pipe"
    for name, rows in (("valid", table.drop(880)), ("invalid", table)):
        if file_format == "parquet":
            rows.to_parquet(name)
        else:
            rows.to_csv(name, index=False, **CSV_DIALECTS[file_format])

    def predict_both_files():
        predictions, _ = run_predict("valid")
        return predictions, invoke_cli("predict", "a", "invalid", "--out", "p.csv", fails=True)

    expected, expected_error = predict_both_files()
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 6000)
    assert len(list(chunks.iter_chunks(project / "valid", chunks.ReadSettings()))) > 5
    actual, actual_error = predict_both_files()
    assert_frame_equal(actual, expected)
    assert actual_error == expected_error
    assert '"pipe"' in actual_error
    assert len(pd.read_csv("p.csv")) == 899  # an error in a late chunk keeps the previous output


def test_validate_scores_as_predict_does_and_detects_drift(project):
    table = make_table(800, 2)
    table["glucose"] += 1.5  # a different assay, so every risk is too high
    table.loc[0, "age"] = 999
    table.loc[1, "weight"] = -5
    table.loc[2, "event"] = None
    recoded_table = table.rename(columns=str.upper).replace({"EVENT": {"no": 0, "yes": 1}})
    recoded_table.to_excel("later.xlsx", index=False)
    output = invoke_cli("validate", "a", "later.xlsx", "--out", "v", "--subgroup", "sex")
    assert "is evidence of miscalibration" in output
    assert 'Drift in 1 of 5 predictors.\n  "glucose"' in output
    assert "not an external" not in output

    included_rows = table[(table["consent"] == "given") & table["event"].notna()]
    risks = predict_risks(included_rows.replace({"weight": {-5: None}}))
    auc = read_metrics("v")["logistic"]["auc"]
    assert auc == pytest.approx(roc_auc_score(included_rows["event"] == "yes", risks))
    assert pd.read_csv("v/predictions.csv")["row"].tolist() == included_rows.index.tolist()
    drift = pd.read_csv("v/drift.csv", index_col="name")
    assert drift["shift"]["glucose"] == pytest.approx(1, abs=0.15)
    assert drift["size"]["risk"] != "none"
    assert "sex: female" in (project / "v" / "report.html").read_text()
    assert search_runs(project, "a", "validation")[0].data.metrics["validation/auc"] == auc


def test_validate_warns_of_training_rows_and_does_not_recalibrate_on_them(project):
    command = ("validate", "a", "a.csv", "--out")
    assert "not an external validation" in invoke_cli(*command, "internal", "--override")
    output = invoke_cli(*command, "internal", "--override", "--recalibrate", fails=True)
    assert "version 1 was trained on 450 rows of a.csv" in output
    assert "holds a study" in invoke_cli(*command, "out", fails=True)


@pytest.mark.parametrize("options", [(), ("--recalibrate",)])
@pytest.mark.parametrize(
    ("modify_table", "message"),
    [
        (lambda table: table.drop(columns="event"), 'no column "event"'),
        (lambda table: table.assign(event="no"), "the same outcome"),
        (lambda table: table.replace({"event": {"yes": "maybe"}}), 'has the value "maybe"'),
        (lambda table: table.assign(age=None), 'x.csv: column "age" is missing in all 90 rows'),
        (lambda table: table.assign(age=999), 'column "age" is missing in all 90 rows'),
        (lambda table: table.assign(smoker=None), 'column "smoker" is missing in all 90 rows'),
    ],
)
def test_validate_rejects_an_invalid_table_before_it_writes_or_registers(
    modify_table, message, options, project
):
    version_count = len(open_client(project).search_model_versions())
    write_csv(modify_table(make_table(100, 3)), "x.csv")
    assert message in invoke_cli("validate", "a", "x.csv", "--out", "x", *options, fails=True)
    assert not (project / "x").exists()
    assert len(open_client(project).search_model_versions()) == version_count


def test_recalibration_with_too_few_events_reports_their_count(project):
    write_csv(make_table(30, 3).assign(event=["yes"] * 4 + ["no"] * 26), "x.csv")
    output = invoke_cli("validate", "a", "x.csv", "--out", "x", "--recalibrate", fails=True)
    assert '"x.csv" has 4 events in 27 rows' in output


def test_validate_counts_missing_predictors_and_git_ignores_its_predictions(project, tmp_path):
    run_command(tmp_path, "git", "init", "--quiet")
    (tmp_path / ".gitignore").write_text("/predictions.csv\n!*.csv\n")
    table = make_table(100, 3).assign(glucose=None)  # which had missing values in training
    table.loc[:2, "age"] = None
    output = invoke_cli("validate", "a", write_csv(table, "x.csv"), "--out", tmp_path)
    assert 'Missing values were imputed: "glucose" in 90 rows, "age" in 3 rows.' in output
    untracked_files = run_command(tmp_path, "git", "status", "--porcelain")
    assert "drift.csv" in untracked_files
    assert "predictions.csv" not in untracked_files


def test_a_recalibrated_model_is_the_challenger_and_is_promoted_on_further_rows(project):
    table = make_table(900, 4)
    further_table = make_table(900, 5)
    table["glucose"] += 2
    further_table["glucose"] += 2
    write_csv(table, "later.csv")
    for _ in range(2):
        output = invoke_cli("validate", "a", "later.csv", "--out", "r", "--recalibrate")
        assert '"a" version 2, the challenger' in output
    included_rows = table[table["consent"] == "given"]
    original_risks = predict_risks(included_rows, "--version", 1)
    recalibrated_risks = predict_risks(included_rows, "--version", 2)
    logits = np.log(original_risks / (1 - original_risks)).to_frame()
    events = included_rows["event"] == "yes"
    regression = LogisticRegression(C=np.inf, tol=1e-9).fit(logits, events)
    assert_allclose(recalibrated_risks, regression.predict_proba(logits)[:, 1], atol=1e-5)
    # A cross-validated loss is higher than the loss on the rows of the fit.
    reported_loss = read_metrics("r")["recalibrated logistic"]["log_loss"]
    assert log_loss(events, recalibrated_risks) < reported_loss < log_loss(events, original_risks)

    assert "--on TABLE" in invoke_cli("promote", "a", fails=True)
    output = invoke_cli("promote", "a", "--on", write_csv(included_rows, "k.csv"), fails=True)
    assert "version 2 was trained on" in output
    invoke_cli("promote", "a", "--on", write_csv(further_table, "further.csv"))
    client = open_client(project)
    mlflow_model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("a", 2))
    assert_allclose(mlflow_model.predict(included_rows)["risk"], recalibrated_risks)
    assert "ecalibrated model" not in invoke_cli("validate", "a", "further.csv", "--out", "routine")
    assert len(client.search_model_versions()) == 2
    invoke_cli("rollback", "a")


@pytest.mark.parametrize("outcome_type", ["multiclass", "multilabel", "regression"])
@pytest.mark.slow
def test_other_outcome_types_are_validated_and_recalibrated(outcome_type, working_directory):
    table, outcome_names = make_cohort_with_outcome(outcome_type, 500)
    outcome_options = [f"--outcome={name}" for name in outcome_names]
    invoke_cli("run", write_csv(table[:250], "a.csv"), *outcome_options, *STUDY_OPTIONS)
    invoke_cli("promote", "a")
    write_csv(table[250:], "b.csv")
    output = invoke_cli("validate", "a", "b.csv", "--out", "v", "--recalibrate")
    assert "Drift in 0 of 5 predictors" in output
    for metrics in read_metrics("v").values():
        assert metrics.get("auc", 0) > 0.75 or metrics["r2"] > 0.5
    for _ in range(2):  # the second call replaces the output of the first
        invoke_cli("predict", "a", "b.csv", "--version", 2, "--explain", 1, "--out", "p.csv")
    assert pd.read_csv("p.csv")["predictor_1"].mode()[0] == "age"


@pytest.mark.slow
def test_an_absent_class_is_named_and_fails_the_gate(working_directory):
    table, _ = make_cohort_with_outcome("multiclass", 600)
    invoke_cli("run", write_csv(table[:300], "a.csv"), "--outcome", "event", *STUDY_OPTIONS)
    write_csv(table[300:].query("event != 'moderate'"), "b.csv")
    output = invoke_cli("validate", "a", "b.csv", "--version", 1, "--out", "v")
    assert 'no patient has "moderate"' in output
    assert "At internal validation" not in output
    assert "There is evidence of miscalibration" in output
    output = invoke_cli("promote", "a", "--on", "b.csv", fails=True)
    assert "it fails on sample size, calibration" in output
