"""Publishing again logs exactly what has changed, and the link follows the latest study."""

import json
from pathlib import Path

import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    run_quick_study,
    search_runs,
    write_csv,
)

from riskflock.report import page
from riskflock.tracking import runs
from riskflock.tracking.store import (
    FINGERPRINT_TAG,
    RUN_TYPE_TAG,
    open_store,
    open_store_for_writing,
)
from riskflock.tracking.views import RANKING_VIEW_KEY, VIEW_TAG_PREFIX, save_comparison_views

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("working_directory")]

PAGE_SIZE = 1000  # of MLflow's search for runs


def read_ranking_view():
    """Return the saved ranking of the study "a", and the runs that its filter selects."""
    with open_store() as store:
        save_comparison_views(store, "a")
        experiment = store.client.get_experiment_by_name("a")
        view = json.loads(json.loads(experiment.tags[VIEW_TAG_PREFIX + RANKING_VIEW_KEY])["state"])
        return view, store.client.search_runs([experiment.experiment_id], view["searchFilter"])


def test_a_run_with_more_than_a_page_of_trials_is_found_or_else_deleted_whole():
    record = runs.RunRecord("bp", "model", "abc", {}, {}, {}, {})
    with open_store_for_writing() as store:
        client = store.client
        experiment_id = store.get_or_create_experiment("a")
        run_id = runs.get_or_create_run(store, experiment_id, record)
        for _ in range(PAGE_SIZE + 1):
            client.create_run(experiment_id, tags={FINGERPRINT_TAG: "abc", RUN_TYPE_TAG: "trial"})
        assert runs.get_or_create_run(store, experiment_id, record) == run_id

        client.set_terminated(run_id, "KILLED")  # as after an interruption
        new_run_id = runs.get_or_create_run(store, experiment_id, record)
        assert [run.info.run_id for run in client.search_runs([experiment_id])] == [new_run_id]


def test_a_fix_to_the_report_is_logged_once_and_without_the_models(working_directory, monkeypatch):
    write_csv(make_cohort(), "a.csv")
    run_quick_study()
    run_quick_study()
    assert len(search_runs(working_directory, "a", "report")) == 1

    template_path = Path("page.html")
    template_path.write_text(page.TEMPLATE_PATH.read_text().replace("<main>", "<main>A fix."))
    monkeypatch.setattr(page, "TEMPLATE_PATH", template_path)
    run_quick_study()
    invoke_cli("publish", "out")
    new_report, _ = search_runs(working_directory, "a", "report")
    client = open_client(working_directory)
    report_path = client.download_artifacts(new_report.info.run_id, "report.html")
    assert "A fix." in Path(report_path).read_text()
    assert len(search_runs(working_directory, "a", "model")) == 1


def test_runs_of_an_earlier_release_are_ranked_and_not_logged_again(working_directory):
    write_csv(make_cohort(), "a.csv")
    run_quick_study("a.csv", "--out", "other", "--seed", 1)
    run_quick_study()
    client = open_client(working_directory)
    experiment_id = client.get_experiment_by_name("a").experiment_id
    stored_runs = client.search_runs([experiment_id])
    for run in stored_runs:
        for tag in run.data.tags.keys() & {runs.FOLDS_TAG, runs.STUDY_TAG, runs.CONTENT_TAG}:
            client.delete_tag(run.info.run_id, tag)
    invoke_cli("publish", "out")
    assert len(client.search_runs([experiment_id])) == len(stored_runs)
    _, ranked_runs = read_ranking_view()
    assert [run.data.params["seed"] for run in ranked_runs] == ["0"]


def test_other_rows_of_the_same_table_are_not_ranked_together():
    table = make_cohort()
    table["ward"] = [1, 2] * 80
    table["event"] = table["event"][::2].repeat(2).to_numpy()  # so that the wards have equal counts
    write_csv(table, "a.csv")
    for ward in (1, 2):
        Path("params.yaml").write_text(f"table: {{filters: {{ward: [{ward}]}}}}")
        run_quick_study("a.csv", "--params", "params.yaml")
    _, (ranked_run,) = read_ranking_view()
    assert "2" in ranked_run.data.params["table.filters"]


@pytest.mark.parametrize(
    ("outcome_type", "keys"), [("multiclass", ["log_loss", "auc"]), ("regression", ["rmse", "r2"])]
)
def test_each_outcome_type_is_ranked_by_its_own_loss(outcome_type, keys):
    table, _ = make_cohort_with_outcome(outcome_type)
    write_csv(table, "a.csv")
    run_quick_study(models="knn")
    view, _ = read_ranking_view()
    assert view["selectedColumns"][:2] == [f"metrics.`{key}`" for key in keys]
    assert (view["orderByKey"], view["orderByAsc"]) == (f"metrics.`{keys[0]}`", True)
