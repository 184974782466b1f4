"""The gate, rollback and history, on a real store."""

import getpass
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    run_command,
    write_csv,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("working_directory")]

OVERRIDE_OPTIONS = ("--override", "--reason", "A test")


def run_study(table_path="a.csv", *options):
    fixed_options = ("--outcome", "event", "--name", "m", "--trials", 0, "--models", "logistic")
    return invoke_cli("run", table_path, *fixed_options, "--out", "out", *options)


def run_promote(*options, fails=False):
    return invoke_cli("promote", "m", *options, fails=fails)


def get_champion_number():
    """Return the champion's version number, or 0 if there is none."""
    return int(open_client(Path.cwd()).get_registered_model("m").aliases.get("champion", 0))


def read_history():
    return json.loads(invoke_cli("history", "m", "--json"))


def test_a_model_without_signal_requires_an_override_with_a_reason():
    write_csv(make_cohort(300).assign(event=np.random.default_rng(5).permutation(300) % 2), "a.csv")
    run_study()
    auc = json.loads(Path("out/metrics.json").read_text())["logistic"]["auc"]
    assert f"FAIL  Discrimination: AUC {auc:.3f} (" in run_promote(fails=True)
    assert "needs a --reason" in run_promote("--override", "--reason", " ", fails=True)
    assert get_champion_number() == 0
    assert read_history()["events"] == []

    run_promote("--override", "--reason", "A [bold]pilot[/bold], 试验")
    (event,) = read_history()["events"]
    assert get_champion_number() == 1
    assert event["action"] == "override"
    assert event["who"] == getpass.getuser()
    assert event["criteria"][1]["passed"] is False
    assert "Reason: A [bold]pilot[/bold], 试验" in invoke_cli("history", "m")
    assert "No champion is on record" in invoke_cli("rollback", "m", fails=True)


def test_promotions_are_rolled_back_in_reverse_order():
    write_csv(make_cohort(400), "a.csv")
    for drop_options in (["--drop", "glucose", "--drop", "smoker"], ["--drop", "smoker"], []):
        run_study("a.csv", *drop_options)
        output = run_promote()
    assert [line.split()[:2] for line in output.splitlines()[2:6]] == [
        ["pass", f"{name}:"] for name in ("Discrimination", "Calibration", "Benefit", "Champion")
    ]
    assert "champion already" in run_promote()
    assert "FAIL  Champion:" in run_promote("--version", 1, fails=True)
    assert "no version 9" in run_promote("--version", 9, fails=True)
    for expected in (2, 1):
        invoke_cli("rollback", "m", "--reason", "Drift")
        assert get_champion_number() == expected
    invoke_cli("rollback", "m", fails=True)
    history = read_history()
    assert [
        (event["action"], event["version"], event["former"]) for event in history["events"]
    ] == [
        ("promote", 1, None),
        ("promote", 2, 1),
        ("promote", 3, 2),
        ("rollback", 2, 3),
        ("rollback", 1, 2),
    ]

    # A version's data hash and settings are enough to reproduce it.
    sha256 = json.loads(Path("out/cohort.json").read_text())["sha256"]
    assert {version["data_sha256"] for version in history["versions"]} == {sha256}
    Path("first.json").write_text(invoke_cli("history", "m", "--settings", 1))
    output = invoke_cli("run", "--params", "first.json", "--out", "again")
    assert '"m" version 1, the challenger' in output


def test_scores_from_different_data_are_never_compared():
    second_table = make_cohort(500, 2)
    new_table = make_cohort(1500, 3)
    run_study(write_csv(make_cohort(200, 1), "a.csv"), "--drop", "glucose")
    run_promote()
    run_study(write_csv(second_table, "b.csv"))
    assert "scored on other data; needs --on TABLE" in run_promote(fails=True)

    shutil.copy("a.csv", "copy.csv")
    assert "version 1 was trained on 200 rows" in run_promote("--on", "copy.csv", fails=True)
    mixed_table = new_table.copy()
    mixed_table.iloc[:30] = second_table[:30].to_numpy()
    mixed_table.iloc[::-1].to_excel("mixed.xlsx", index=False)
    assert "version 2 was trained on" in run_promote("--on", "mixed.xlsx", fails=True)
    assert get_champion_number() == 1

    assert "pass  Champion:" in run_promote("--on", write_csv(new_table, "new.csv"))
    assert read_history()["events"][-1]["on"].startswith("new.csv (SHA-256 ")
    assert "FAIL  Champion:" in run_promote("--version", 1, "--on", "new.csv", fails=True)


def test_promotion_on_a_table_rejects_an_empty_predictor_and_prints_its_warnings():
    run_study(write_csv(make_cohort(300), "a.csv"))
    table = make_cohort(300, 1).assign(glucose=9)
    write_csv(table.assign(age=None), "b.csv")
    output = run_promote("--on", "b.csv", *OVERRIDE_OPTIONS, fails=True)
    assert 'b.csv: column "age" is missing in all 300 rows' in output
    assert get_champion_number() == 0

    table.loc[:4, "age"] = None
    Path("a.csv").unlink()
    output = run_promote("--on", write_csv(table, "b.csv"), *OVERRIDE_OPTIONS)
    assert 'Missing values were imputed: "age" in 5 rows.' in output
    assert 'its training table "a.csv" has been moved, deleted or changed' in output


def test_training_rows_are_detected_although_single_matches_can_be_chance():
    def make_rounded_cohort(seed):
        return make_cohort(300, seed).drop(columns="glucose").round({"age": 0, "weight": -2})

    training_table = make_rounded_cohort(0)
    new_table = make_rounded_cohort(1)
    run_study(write_csv(training_table, "a.csv"))
    write_csv(training_table[:60], "b.csv")
    assert "version 1 was trained on" in run_promote("--on", "b.csv", fails=True)
    assert len(new_table.merge(training_table)) > 10
    run_promote("--on", write_csv(new_table, "c.csv"))


def test_rollback_skips_undone_promotions_and_a_promoted_version_keeps_its_settings():
    write_csv(make_cohort(300), "a.csv")
    for seed in range(3):
        run_study("a.csv", "--seed", seed)
        run_promote(*OVERRIDE_OPTIONS)
    run_study("a.csv", "--seed", 2, "--subgroup", "sex")
    assert json.loads(invoke_cli("history", "m", "--settings", 3))["subgroups"] == []
    run_promote("--version", 2, *OVERRIDE_OPTIONS)
    for expected in (3, 2, 1):
        invoke_cli("rollback", "m")
        assert get_champion_number() == expected
    invoke_cli("rollback", "m", fails=True)


def test_results_of_an_interrupted_rerun_are_not_published_with_the_previous_settings():
    write_csv(make_cohort(), "a.csv")
    run_study()
    settings_path = Path("out/settings.json")
    previous_settings = settings_path.read_bytes()
    run_study("a.csv", "--drop", "age")
    settings_path.write_bytes(previous_settings)
    assert "Run the study again" in invoke_cli("publish", "out", fails=True)


def test_scores_from_different_holdout_rows_are_not_compared():
    write_csv(make_cohort(500), "a.csv")
    run_study("a.csv", "--holdout", 0.4)
    run_promote()
    run_study("a.csv", "--holdout", 0.4, "--seed", 1)
    assert "scored on other data" in run_promote(fails=True)


def test_gate_precedence_is_the_params_option_then_the_project_then_the_study():
    write_csv(make_cohort(300), "a.csv")
    Path("strict.yaml").write_text("gate: {auc_above: 0.95}")
    run_study("a.csv", "--params", "strict.yaml")
    assert "above 0.95" in run_promote(fails=True)
    Path("params.yaml").write_text("name: m\ngate: {auc_above: 0.9}")
    assert "above 0.9 + " in run_promote(fails=True)
    Path("gate.yaml").write_text("gate: {auc_abov: null}")
    assert 'Did you mean "auc_above"' in run_promote("--params", "gate.yaml", fails=True)
    Path("gate.yaml").write_text("gate: {auc_above: null}")
    assert "Discrimination" not in run_promote("--params", "gate.yaml")


@pytest.mark.parametrize("outcome_type", ["multiclass", "regression"])
def test_other_outcome_types_are_gated_by_their_own_metrics(outcome_type):
    table, _ = make_cohort_with_outcome(outcome_type, 200)
    table["event"] = table["event"].sample(frac=1, random_state=0).to_numpy()
    run_study(write_csv(table, "a.csv"))
    assert "FAIL  Discrimination" in run_promote(fails=True)


def test_exported_settings_reproduce_a_version_and_git_ignores_patient_files(working_directory):
    write_csv(make_cohort(), "a.csv")
    params = "table: {path: a.csv, outcome: event}\nmodels: {logistic: {C: 1}}"
    Path("params.yaml").write_text(params)
    for stage in ("check", "evaluate logistic", "compare", "publish"):
        invoke_cli("stage", *stage.split())
    Path("notes").mkdir()
    Path("notes/first.json").write_text(invoke_cli("history", "a", "--settings", 1))
    invoke_cli("run", "--params", "notes/first.json", "--out", "again")
    expected = Path("results/predictions.csv").read_bytes()
    assert Path("again/predictions.csv").read_bytes() == expected
    run_command(working_directory, "git", "init")
    added_files = run_command(working_directory, "git", "add", "--dry-run", "again")
    assert "report.html" in added_files
    assert not re.search("predictions|npz", added_files)
