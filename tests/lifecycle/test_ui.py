"""The link of `riskflock ui`, opened in a new Chromium profile, with three studies in the store."""

import json
import re
from contextlib import chdir
from types import SimpleNamespace

import pytest
from helpers import (
    make_cohort,
    require_program,
    run_quick_study,
    run_server,
    search_runs,
    write_csv,
)
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.slow

VIEWPORT = {"width": 1280, "height": 720}
TIMEOUT_MS = 45_000
CHROMIUM_OPTIONS = ["--disable-background-networking", "--disable-component-update"]
TRIAL_COUNT = 105  # the UI loads 100 runs at a time
LATEST_PARAMS = "table: {missing_codes: {weight: [3200]}}"


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A running UI. The studies `first` and `latest` have the same folds, and `reseeded` others."""
    directory = tmp_path_factory.mktemp("ui")
    write_csv(make_cohort(), directory / "a.csv")
    (directory / "latest.yaml").write_text(LATEST_PARAMS)
    with chdir(directory):
        run_quick_study("a.csv", "--out", "first", models="knn,logistic")
        run_quick_study("a.csv", "--out", "reseeded", "--seed", 1)
        options = ("--params", "latest.yaml", "--trials", TRIAL_COUNT)
        run_quick_study("a.csv", "--out", "latest", *options)
    runs = {
        (run.data.tags["study"].partition("-")[0], run.info.run_name): run
        for run_type in ("model", "report")
        for run in search_runs(directory, "a", run_type)
    }
    with run_server(directory, "riskflock", "ui") as port:
        link = re.search(r"http://\S+", (directory / "server.log").read_text())[0]
        address = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(directory=directory, link=link, address=address, runs=runs)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        path = require_program("chromium")
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_OPTIONS)


@pytest.fixture
def page(browser, store):
    """A page in a new profile. It must request nothing from another host."""
    with browser.new_context(viewport=VIEWPORT) as context:
        context.set_default_timeout(TIMEOUT_MS)
        urls = []
        context.on("request", lambda request: urls.append(request.url))
        yield context.new_page()
    assert [url for url in urls if url.startswith("http") and store.address not in url] == []


def locate_cell(page, run, column_id):
    return page.locator(f'[row-id="{run.info.run_id}"] [col-id="{column_id}"]')


def list_comparable_runs(store):
    """Return the model runs on the latest study's folds, and their scores, by ascending loss."""
    scored_runs = [
        (store.runs[study, model], scores)
        for study in ("first", "latest")
        for model, scores in read_metrics(store.directory / study).items()
    ]
    return sorted(scored_runs, key=lambda scored_run: scored_run[1]["log_loss"])


def test_the_first_screen_ranks_only_the_models_on_the_same_folds(page, store):
    page.goto(store.link)
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    loss_by_position = {}
    for run, scores in list_comparable_runs(store):
        for key in ("log_loss", "auc"):
            cell = locate_cell(page, run, f"metrics.`{key}`")
            expect(cell).to_be_in_viewport(ratio=0.95)
            assert float(cell.inner_text()) == pytest.approx(scores[key])
        expect(locate_cell(page, run, "tags.`study`")).to_have_text(run.data.tags["study"])
        loss_by_position[cell.bounding_box()["y"]] = scores["log_loss"]
    displayed_losses = [loss for _, loss in sorted(loss_by_position.items())]
    assert displayed_losses == sorted(displayed_losses)
    assert displayed_losses[0] < displayed_losses[2]

    page.locator("label:has(input[value=CHART])").click()
    chart_titles = page.get_by_test_id("experiment-view-compare-runs-card").locator("h4")
    expect(chart_titles.nth(0)).to_have_text("log_loss")
    expect(chart_titles.nth(1)).to_have_text("auc")


def test_clearing_the_filter_hides_no_model_behind_trials(page, store):
    page.set_viewport_size({"width": 1600, "height": 900})
    page.goto(store.link)
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    page.get_by_test_id("clear-button").click()
    expect(page.get_by_text("100 matching runs")).to_be_visible()
    for run in store.runs.values():
        expect(locate_cell(page, run, "metrics.`log_loss`")).to_be_in_viewport()


def test_runs_are_grouped_by_study(page, store):
    page.set_viewport_size({"width": 1600, "height": 900})
    page.goto(store.link)
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    page.get_by_role("button", name="Group by").click()
    page.get_by_role("menuitemcheckbox", name="study", exact=True).click()
    for study in ("first", "latest"):
        label = store.runs[study, "logistic"].data.tags["study"]
        expect(page.get_by_text(f"Group: {label}")).to_be_visible()


def test_a_runs_duration_is_its_training_time(page, store):
    page.set_viewport_size({"width": 1920, "height": 900})
    page.goto(store.link)
    record = json.loads((store.directory / "latest/models/logistic/result.json").read_text())
    text = locate_cell(page, store.runs["latest", "logistic"], "duration").inner_text()
    number, unit = re.fullmatch(r"([\d.]+)(ms|s|min)", text).groups()
    unit_seconds = {"ms": 0.001, "s": 1, "min": 60}[unit]
    assert float(number) == pytest.approx(record["seconds"] / unit_seconds, abs=0.06)
    trials = search_runs(store.directory, "a", "trial")
    trial_ms = sum(trial.info.end_time - trial.info.start_time for trial in trials)
    assert 0 < trial_ms < 1000 * record["seconds"]


def test_compare_shows_a_table_setting_that_differs(page, store):
    runs = [store.runs[study, "logistic"] for study in ("first", "latest")]
    run_ids = json.dumps([run.info.run_id for run in runs])
    experiment_ids = json.dumps([runs[0].info.experiment_id])
    page.goto(f"{store.address}/#/compare-runs?runs={run_ids}&experiments={experiment_ids}")
    row = page.locator("tr.diff-row").filter(has_text="table.missing_codes")
    expect(row.locator("td")).to_have_text(["{}", re.compile(r'"weight": \[\s*"3200"')])


def test_parallel_coordinates_show_only_complete_trials(page, store):
    states = [run.data.tags["trial_state"] for run in search_runs(store.directory, "a", "trial")]
    assert set(states) == {"complete", "pruned"}
    page.set_viewport_size({"width": 1920, "height": 900})
    page.goto(store.link)
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_text("Trials of logistic").click()
    expect(page.get_by_text(f"{states.count('complete')} matching runs")).to_be_visible()
    page.locator("label:has(input[value=CHART])").click()
    expect(page.locator(".parcoords .dimension .label")).to_have_text(["C", "tuning_log_loss"])
    assert page.locator(".parcoords").bounding_box()["width"] > 600


def test_a_registered_version_shows_its_score(page, store):
    page.goto(f"{store.address}/#/models/a/versions/1")
    log_loss = read_metrics(store.directory / "first")["logistic"]["log_loss"]
    scores = page.get_by_text(re.compile(r"log.loss", re.IGNORECASE))
    expect(scores.first).to_be_visible()
    shown_numbers = map(float, re.findall(r"\b0\.\d{3,}", page.locator("body").inner_text()))
    assert pytest.approx(log_loss, abs=5e-4) in list(shown_numbers)


def test_the_reports_links_work_in_the_artifact_viewer(page, store):
    run_info = store.runs["latest", "report"].info
    run_path = f"experiments/{run_info.experiment_id}/runs/{run_info.run_id}"
    page.goto(f"{store.address}/#/{run_path}/artifacts/report.html")
    report = page.frame_locator("iframe.mlflow-html-iframe")
    expect(report.locator("nav")).to_be_visible()
    for link in [*report.locator("nav a").all(), report.locator("td a").first]:
        link.click()
        target = report.locator(link.get_attribute("href"))
        expect(target.locator("h2, img, figcaption").first).to_be_in_viewport()
