"""`promote --on` and `validate` on tables that may contain training patients."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import invoke_cli, make_cohort, run_command, run_quick_study, search_runs, write_csv
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.slow

ROW_COUNT = 400
OVERRIDE_OPTIONS = ("--override", "--reason", "A test")


def make_table(seed, first_patient=None):
    """Return a cohort whose patients are new for each `seed`, unless `first_patient` is given."""
    first_patient = 1000 * seed if first_patient is None else first_patient
    patient_ids = [f"P{first_patient + index:05}" for index in range(ROW_COUNT)]
    return make_cohort(ROW_COUNT, seed).assign(patient_id=patient_ids)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("independence")
    with chdir(directory):
        write_csv(make_table(0), "a.csv")
        run_quick_study("a.csv", "--group", "patient_id", models="logistic,random-forest,knn")
    return directory


@pytest.fixture(autouse=True)
def project(trained_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(trained_directory, tmp_path / "project")
    monkeypatch.chdir(directory)
    return directory


def run_promote(table, *options, fails=False):
    return invoke_cli("promote", "a", "--on", write_csv(table, "b.csv"), *options, fails=fails)


def run_validate(table, *options, fails=False):
    arguments = ("a", write_csv(table, "b.csv"), "--version", 1, "--out", "v", "--jobs", 1)
    return invoke_cli("validate", *arguments, *options, fails=fails)


def read_last_event():
    return json.loads(invoke_cli("history", "a", "--json"))["events"][-1]


def test_other_visits_of_training_patients_are_refused_unless_overridden(project):
    table = make_table(1, first_patient=300)
    expected = "version 1 was trained on 100 rows of b.csv, or on other rows of the same patients"
    assert expected in run_promote(table, fails=True)
    assert expected in run_promote(table.rename(columns={"patient_id": "code"}), fails=True)
    assert expected in run_validate(table, fails=True)
    assert not Path("v").exists()
    assert expected in run_validate(table, "--override", "--recalibrate", fails=True)

    assert "This is not an external validation" in run_validate(table, "--override")
    assert search_runs(project, "a", "validation")[0].data.tags["independent"] == "false"
    run_promote(table, *OVERRIDE_OPTIONS)
    event = read_last_event()
    assert event["action"] == "override"
    assert expected in event["criteria"][0]["found"]
    assert b"P00300" not in Path("mlflow.db").read_bytes()


def test_a_table_without_the_identifier_of_a_grouped_study_is_refused():
    table = make_table(1).drop(columns="patient_id")
    assert 'lacks the patient identifier "patient_id"' in run_promote(table, fails=True)
    run_promote(table.assign(code=np.arange(ROW_COUNT)), "--group", "code")


def test_another_cohort_that_is_numbered_from_1_is_promoted_with_a_warning():
    patient_ids = np.arange(1, ROW_COUNT + 1)
    training = make_table(0).assign(patient_id=patient_ids)
    run_quick_study(write_csv(training, "a.csv"), "--group", "patient_id", models="logistic")
    visits = make_table(1).assign(patient_id=patient_ids, sex=training["sex"])
    assert "was trained on 400 rows" in run_promote(visits, fails=True)
    run_promote(make_table(1).assign(patient_id=patient_ids))
    event = read_last_event()
    assert event["action"] == "promote"
    assert any('reuses the numbers in "patient_id"' in text for text in event["warnings"])


def test_the_training_file_with_appended_rows_is_refused_but_its_new_rows_are_not():
    new_table = make_table(1)
    new_table[:5].to_csv("a.csv", mode="a", header=False, index=False)
    output = invoke_cli("promote", "a", "--on", "a.csv", fails=True)
    assert "was trained on 400 rows of a.csv" in output
    assert "400 rows used." in run_promote(new_table)


def test_a_changed_training_table_is_refused_unless_it_is_in_the_dvc_cache(project):
    for command in ("git init", "dvc init", "dvc add a.csv", "git add a.csv.dvc"):
        run_command(project, *command.split())
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    run_command(project, "git", *identity, "commit", "-m", "Add the table")
    write_csv(make_table(0)[::-1], "a.csv")
    assert "was trained on 400 rows" in run_promote(make_table(2, first_patient=0), fails=True)
    assert "evidence of miscalibration" in run_validate(make_table(1))

    shutil.rmtree(".dvc/cache")
    expected = 'cannot be ruled out, because its training table "a.csv" has been moved'
    assert expected in run_promote(make_table(1), fails=True)
    assert expected in run_validate(make_table(1), fails=True)
    assert "may not be an external" in run_validate(make_table(1), "--override", "--recalibrate")
    assert "FAIL  Independence" in invoke_cli("promote", "a", fails=True)


def test_one_duplicate_is_excluded_and_the_history_accounts_for_every_row():
    table = make_table(1)
    table.iloc[0] = make_table(0).dropna().iloc[0]
    table.loc[1:50, "event"] = None
    output = run_promote(table)
    assert "349 rows used; 50 excluded for a missing outcome" in output
    event = read_last_event()
    assert event["action"] == "promote"
    assert event["rows_used"] == 349
    assert event["rows_excluded"] == {
        'for a missing outcome ("event")': 50,
        "for matching a training patient": 1,
    }
    assert any("Missing values were imputed" in warning for warning in event["warnings"])


def test_renamed_columns_are_scored_and_a_recalibration_remembers_them():
    new_names = {"age": "years", "event": "status", "patient_id": "code"}
    options = [f"--rename={new}={old}" for old, new in new_names.items()]
    table = make_table(1)
    run_validate(table)
    expected = json.loads(Path("v/metrics.json").read_text())
    renamed_table = table.rename(columns=new_names)
    assert 'no column "yrs"' in run_validate(renamed_table, "--rename", "yrs=age", fails=True)
    assert "another column has" in run_validate(table, "--rename", "weight=age", fails=True)
    assert "OLD=NEW" in run_validate(table, "--rename", "age", fails=True)
    run_validate(renamed_table, *options, "--recalibrate")
    assert expected.items() < json.loads(Path("v/metrics.json").read_text()).items()

    write_csv(make_table(2, first_patient=1000), "c.csv")
    assert "version 2 was trained on 400" in invoke_cli("promote", "a", "--on", "c.csv", fails=True)
    write_csv(make_table(2).rename(columns=new_names), "c.csv")
    invoke_cli("promote", "a", "--on", "c.csv", *options)


def test_all_storable_models_are_scored_with_paired_differences():
    output = run_validate(make_table(1), "--all-models")
    predictions = pd.read_csv("v/predictions.csv").groupby("model")
    aucs = {name: roc_auc_score(rows["outcome"], rows["risk"]) for name, rows in predictions}
    metrics = json.loads(Path("v/metrics.json").read_text())
    assert {name: values["auc"] for name, values in metrics.items()} == pytest.approx(aucs)
    assert set(aucs) == {"logistic", "random-forest"}
    assert f"AUC {aucs['random-forest'] - aucs['logistic']:+.4f} (95% CI" in output
    assert "random-forest minus logistic" in Path("v/report.html").read_text()


def test_a_reversed_outcome_is_named_and_is_not_recalibrated():
    table = make_table(1)
    table["event"] = 1 - table["event"]
    expected = 'Check the coding of the outcome: the model predicts whether "event" is "1"'
    assert expected in run_validate(table, "--recalibrate", fails=True)
    assert len(json.loads(invoke_cli("history", "a", "--json"))["versions"]) == 1
    assert expected in run_validate(table)
