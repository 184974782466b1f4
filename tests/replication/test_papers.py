"""The replications run on reduced plans, and only the published arm leaks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import invoke_cli, open_client, search_runs, write_csv

from riskflock.cli.replication import PAPERS
from riskflock.datasets import DATASETS
from riskflock.replication.data import load_data
from riskflock.replication.diabetes import split_and_oversample
from riskflock.replication.fitting import split_patients
from riskflock.replication.hypertension import sample_masking_splits
from riskflock.replication.paper import ExperimentRun, load_paper
from riskflock.replication.replicate import format_comparison_rows, run_experiment
from riskflock.stats.splits import make_patient_folds

TEST_FRACTION = 0.2
PLAN_OVERRIDES = {
    "splits": {"8:2": TEST_FRACTION},
    "tuning_folds": 2,
    "candidate_epochs": 1,
    "imputer_repeats": 1,
    "classifier_repeats": 1,
    "trees": 10,
    "max_steps": 600,
}
MODEL_OVERRIDES = {"epochs": 8, "iterations": 4}


def make_reduced_run(paper_name, output_directory, leaky):
    paper = load_paper(paper_name)
    models = {
        model_name: {name: MODEL_OVERRIDES.get(name, value) for name, value in settings.items()}
        for model_name, settings in paper.models.items()
    }
    data = load_data(paper, None, None, output_directory)
    paper = paper.model_copy(update={"models": models})
    return ExperimentRun(paper, paper.plan | PLAN_OVERRIDES, data.columns, data.rows, 0, leaky)


def find_test_indices(paper_name, run):
    """Return the indices of the test rows of the leak-free arm, or of its first fold."""
    row_count = len(run.rows.y)
    if paper_name == "arthritis":
        return make_patient_folds(np.zeros(row_count), run.rows.groups, 3, 0)[0][1]
    indexed_rows = replace(run.rows, X=np.column_stack([run.rows.X, np.arange(row_count)]))
    if paper_name == "hypertension":
        _, _, test = sample_masking_splits(replace(run, rows=indexed_rows))
    else:
        _, test = split_patients(indexed_rows, TEST_FRACTION, 0)
    return test.X[:, -1].astype(int)


def compute_training_results(paper_name, run):
    """Return the results that depend on the fitted models but are not computed on test rows."""
    result = run_experiment(paper_name, run)
    if paper_name == "nephropathy":
        return [value for name, value in result.metrics.items() if "training" in name]
    if paper_name == "arthritis":
        return result.metrics["fold 1 training error"]
    if paper_name == "hypertension":
        return [panel.series for panel in result.panels[:2]]
    return [result.metrics[name] for name in ("plain AIC", "hybrid AIC")]


@pytest.mark.parametrize("leaky", [False, True])
@pytest.mark.parametrize("paper_name", [name for name in PAPERS if name != "diabetes"])
def test_test_rows_affect_only_the_published_arms_models(paper_name, leaky, tmp_path):
    run = make_reduced_run(paper_name, tmp_path, leaky)
    test_indices = find_test_indices(paper_name, run)
    X = run.rows.X.copy()
    number_indices = [
        index for index in range(X.shape[1]) if index not in run.rows.category_indices
    ]
    X[np.ix_(test_indices, number_indices)] = 3 * X[np.ix_(test_indices[::-1], number_indices)]
    perturbed_run = replace(run, rows=replace(run.rows, X=X))

    original_results = compute_training_results(paper_name, run)
    perturbed_results = compute_training_results(paper_name, perturbed_run)

    assert (repr(original_results) != repr(perturbed_results)) == leaky


@pytest.mark.parametrize("leaky", [False, True])
def test_only_the_published_diabetes_arm_tests_on_synthetic_rows(leaky, tmp_path):
    run = make_reduced_run("diabetes", tmp_path, leaky)
    original_rows = set(map(tuple, run.rows.X))
    train, test = split_and_oversample(run, use_smote=True)
    assert any(tuple(row) not in original_rows for row in test.X) == leaky
    assert any(tuple(row) not in original_rows for row in train.X)


def test_the_diabetes_protocol_computes_every_published_metric(tmp_path):
    run = make_reduced_run("diabetes", tmp_path, leaky=True)
    assert run_experiment("diabetes", run).metrics.keys() >= run.paper.published.keys()


def test_comparison_rows_are_rounded_by_magnitude():
    table = pd.DataFrame(
        [["a", 87.5, 76.84, 1.92, 230, 0], ["b", np.nan, 0.09281, np.nan, np.nan, np.nan]],
        columns=["figure", "published", "as_published", "as_published_sd", "leak_free", "leak_free_sd"],
    )  # fmt: skip
    assert format_comparison_rows(table) == [
        ["a", "87.5", "76.8 ± 1.9", "230"],
        ["b", "", "0.0928", ""],
    ]


@pytest.mark.slow
def test_replicate_writes_both_arms_and_logs_no_model(working_directory):
    output = invoke_cli("replicate", "hypertension", "--out", "out", "--seeds", 2)
    for expected_text in ("substitute", "Reduced for speed", "Assumptions"):
        assert expected_text in output
    table = pd.read_csv("out/replication.csv")
    assert list(table)[:4] == ["figure", "published", "as_published", "leak_free"]
    row = table.set_index("figure").loc["classifier error %"]
    assert row["published"] == 4.32
    assert 5 < row["leak_free"] < 30
    assert row["leak_free_sd"] > 0
    assert table.dropna(subset="published")["leak_free"].notna().all()

    runs = {
        run.info.run_name: run
        for run in search_runs(working_directory, "replication hypertension", "replication")
    }
    tags = {arm: run.data.tags["leaks_on_purpose"] for arm, run in runs.items()}
    assert tags == {"as_published": "true", "leak_free": "false"}
    logged_error = runs["leak_free"].data.metrics["classifier error percent"]
    assert logged_error == pytest.approx(row["leak_free"])
    experiment_id = runs["leak_free"].info.experiment_id
    assert not open_client(working_directory).search_logged_models([experiment_id])
    assert list(working_directory.glob("out/*/single_patients.png"))
    assert list(working_directory.glob("mlruns/**/figures.png"))
    assert not list(working_directory.glob("mlruns/**/single_patients.png"))
    assert "No model" in invoke_cli("promote", "replication hypertension", fails=True)


def test_an_unrecognized_table_runs_with_an_edited_mapping(working_directory):
    table = pd.read_csv(DATASETS["nhanes-readings"])[:240]
    table = table.rename(columns={"systolic": "收缩压 $x$"})
    table_path = write_csv(table, working_directory / "a.csv")
    arguments = ("replicate", "parkinson", "--data", table_path, "--out", "out")
    assert "--columns out/columns.yaml" in invoke_cli(*arguments, fails=True)
    mapping_path = working_directory / "out" / "columns.yaml"
    mapping_path.write_text(mapping_path.read_text().replace("systolic", "收缩压 $x$"), "utf-8")
    assert "substitute" not in invoke_cli(*arguments, "--columns", mapping_path, "--seeds", 1)
    assert "network" in pd.read_csv("out/leak_free/mixed_models.csv")["term"].tolist()


@pytest.mark.parametrize(
    ("paper_name", "relative_path", "expected_shape"),
    [
        ("nephropathy", "papers/nephropathy.csv", (124, 12)),
        ("arthritis", "papers/CHD_49.arff", (555, 49)),
        ("arthritis", "papers/mi_complications.csv", (1700, 102)),
        ("hypertension", "suite/hypertension.csv", (3203, 11)),
        ("parkinson", "papers/pd_speech_features.csv", (756, 669)),
        ("parkinson", "papers/parkinsons_telemonitoring.tsv", (5875, 19)),
    ],
)
@pytest.mark.slow
def test_the_public_tables_are_recognized(
    paper_name, relative_path, expected_shape, real_tables, tmp_path
):
    data = load_data(load_paper(paper_name), real_tables / relative_path, None, tmp_path)
    assert data.rows.X.shape == expected_shape
