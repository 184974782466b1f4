"""`riskflock monitor` finds drift without outcomes, and raises no alarm by chance."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    search_runs,
    train_model,
    write_csv,
)
from numpy.testing import assert_allclose

from riskflock.cli.monitoring import monitor
from riskflock.io import chunks
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.drift import DriftTracker
from riskflock.lifecycle.monitoring import Batch
from riskflock.stats.profile import Profile


def make_profiled_model(inputs, scores):
    """Return the attributes of a model that `DriftTracker` reads, for these training rows."""
    training = {
        "rows": len(inputs),
        "identifiers": [],
        "predictors": [Profile.from_values(values) for values in inputs.T],
        "predictions": [Profile.from_values(values) for values in scores.T],
    }
    return SimpleNamespace(
        schema=SimpleNamespace(predictor_names=[f"x{index}" for index in range(inputs.shape[1])]),
        document=SimpleNamespace(
            training=training, outputs=SimpleNamespace(score_columns=["risk"])
        ),
    )


def draw_inputs(rng, row_count, predictor_count):
    """Return normal columns, of which a third are made rare flags and a third partly missing."""
    inputs = rng.standard_normal((row_count, predictor_count))
    inputs[:, 1::3] = inputs[:, 1::3] > 1.6
    inputs[:, 2::3][rng.random(inputs[:, 2::3].shape) < 0.1] = np.nan
    return inputs


def find_large_drift(model, inputs, patients=None):
    tracker = DriftTracker(model)
    tracker.add_rows(inputs, inputs[:, :1], patients)
    predictor_drift, prediction_drift = tracker.compute_drift()
    return [drift.name for drift in [*predictor_drift, *prediction_drift] if drift.size == "large"]


@pytest.mark.parametrize(
    ("predictor_count", "patient_count", "visit_count", "batch_count"),
    [(6, 10, 1, 100), (6, 40, 1, 100), (6, 20, 8, 100), (300, 40, 1, 20)],
)
def test_batches_from_the_training_population_rarely_have_large_drift(
    predictor_count, patient_count, visit_count, batch_count
):
    rng = np.random.default_rng(0)
    training = draw_inputs(rng, 300, predictor_count)
    model = make_profiled_model(training, training[:, :1])
    patients = np.arange(patient_count).repeat(visit_count)
    alarm_count = 0
    for _ in range(batch_count):
        inputs = draw_inputs(rng, patient_count, predictor_count)[patients]
        alarm_count += bool(find_large_drift(model, inputs, patients.tolist()))
    assert alarm_count <= 1


def test_a_shift_and_new_missing_values_are_found_in_a_small_wide_batch():
    rng = np.random.default_rng(0)
    training = draw_inputs(rng, 300, 300)
    inputs = draw_inputs(rng, 40, 300)
    inputs[:, 0] += 1.5
    inputs[:20, 3] = np.nan
    actual = find_large_drift(make_profiled_model(training, training[:, :1]), inputs)
    assert sorted(actual) == ["risk", "x0", "x3"]


def test_a_difference_between_the_fold_models_and_the_final_model_is_not_drift():
    rng = np.random.default_rng(0)
    training = draw_inputs(rng, 300, 6)
    model = make_profiled_model(training, 0.2 * training[:, :1] + 0.1)
    assert find_large_drift(model, draw_inputs(rng, 1000, 6)) == []


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table = make_cohort(400).assign(ward=np.resize([1, 1, 1, 2], 400))
    path = write_csv(table, tmp_path_factory.mktemp("model") / "a.csv")
    model = train_model(path, table__filters={"ward": [1]})
    risks = model.predict(table)["risk"].to_numpy()
    model.document.training["predictions"] = [Profile.from_values(risks).model_dump()]
    return model


def compute_results(model, path, **renames):
    batch = Batch(model)
    batch.read_file(path, ReadSettings(), renames)
    return batch.compute_results("a", path.name)


def test_chunks_give_the_statistics_of_the_filtered_rows(model, tmp_path, monkeypatch):
    table = make_cohort(600, seed=1).drop(columns="event").assign(ward=np.resize([1, 2], 600))
    table["age"] += 15
    path = write_csv(table.rename(columns={"age": "years"}), tmp_path / "b.csv")
    expected = compute_results(model, path, years="age")
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4000)
    assert len(list(chunks.iter_chunks(path, ReadSettings()))) > 2
    actual = compute_results(model, path, years="age")

    pd.testing.assert_frame_equal(pd.DataFrame(actual.drifts), pd.DataFrame(expected.drifts))
    assert (actual.row_count, actual.excluded_count) == (300, 300)
    assert actual.list_variables("large") == ["risk", "age"]
    training_ages = make_cohort(400)["age"][np.arange(400) % 4 < 3]
    expected_shift = (table["age"][::2].mean() - training_ages.mean()) / training_ages.std()
    assert_allclose(actual.predictor_drift[0].shift, expected_shift)


def test_many_rows_of_few_patients_have_no_statistics(model, tmp_path):
    table = make_cohort(90).assign(ward=1, patient_id=np.arange(90) % 9)
    results = compute_results(model, write_csv(table, tmp_path / "b.csv"))
    assert (results.patient_count, results.drifts) == (9, [])


def run_monitor(table, file_name, *options):
    write_csv(table, file_name)
    arguments = ["a", file_name, "--out", "drift", "--version", "1", *options]
    return CliRunner().invoke(monitor, arguments, catch_exceptions=False)


@pytest.mark.slow
@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "multilabel", "regression"])
def test_the_command_reports_logs_and_exits_on_large_drift(outcome_type, working_directory):
    odd_name = "../<b>weight (kg/m²)."
    table, outcome_columns = make_cohort_with_outcome(outcome_type, 300)
    write_csv(table.rename(columns={"weight": odd_name}), "a.csv")
    outcome_options = [f"--outcome={name}" for name in outcome_columns]
    study_options = ["--models=logistic", "--trials=0", "--folds=2", "--repeats=1", "--out=out"]
    invoke_cli("run", "a.csv", *outcome_options, *study_options)
    batch = make_cohort(200, seed=5).drop(columns="event")
    batch["patient_id"] = [f"PX{90000 + index}" for index in range(200)]
    options = ["--rename", f"weight={odd_name}", "--fail-on-drift"]

    assert run_monitor(batch, "same.csv", *options).exit_code == 0
    drifted_batch = batch.assign(age=batch["age"] + 15, sex=None)
    assert run_monitor(drifted_batch, "older.csv", *options[:2]).exit_code == 0
    result = run_monitor(drifted_batch, "older.csv", *options)
    assert result.exit_code == 3
    assert 'The proportion changed in "sex"' in result.output
    assert "Large drift in the predictions" in result.output
    drift = pd.read_csv("drift/drift.csv", index_col="name")
    assert drift.loc[["age", "sex", "smoker"], "size"].tolist() == ["large", "large", "none"]
    assert drift.loc["sex", "gaps"] == 1
    report = Path("drift/report.html").read_text()
    assert "<b>weight" not in report
    assert "PX900" not in report

    result = run_monitor(drifted_batch[:1], "one.csv", *options)
    assert result.exit_code == 0
    assert "Drift was not assessed" in result.output
    assert pd.read_csv("drift/drift.csv").empty
    assert not Path("drift/plots/drift.png").exists()

    runs = {
        run.data.params["table"]: run for run in search_runs(working_directory, "a", "monitoring")
    }
    assert len(search_runs(working_directory, "a", "monitoring")) == 2
    assert runs["same.csv"].data.metrics["drift/large_count"] == 0
    metrics = runs["older.csv"].data.metrics
    assert_allclose(metrics["drift/predictors/age"], drift.loc["age", "stability_index"])
    artifacts = open_client(working_directory).list_artifacts(runs["older.csv"].info.run_id)
    assert sorted(artifact.path for artifact in artifacts) == ["drift.csv", "report.html"]
