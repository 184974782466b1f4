"""In Chromium, calculator.html agrees with `predict`, works offline, and keeps text as text."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    require_program,
    run_quick_study,
    train_model,
    write_csv,
)
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright

from riskflock.inference.model import Model
from riskflock.inference.operations.base import OPERATION_REGISTRY
from riskflock.inference.outputs import Recalibration
from riskflock.models.search_space import MODEL_REGISTRY
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.preprocessing.settings import StepSettings
from riskflock.report.calculator import render_calculator

pytestmark = pytest.mark.slow

CHROMIUM_OPTIONS = ["--disable-background-networking", "--disable-component-update"]
MODEL_CASES = [
    (outcome_type, name)
    for outcome_type, outcome_class in OUTCOME_REGISTRY.items()
    for name, spec in MODEL_REGISTRY.items()
    if spec.is_storable and not spec.member_names
    if outcome_class.has_single_event or not spec.requires_single_event
    if spec.family != "swarm" or name == "ssa-bp"  # every swarm exports the same operations
    if (
        spec.supports_classification
        if outcome_class.is_classification
        else spec.supports_regression
    )
]
STEP_CASES = [
    ("regression", {"remove_outliers": True, "rfe": {"keep": 3}, "pca": True}),
    ("binary", {"group_mean_imputer": {"by": ["sex", "age"], "cuts": {"age": [45, 60]}}}),
    ("multilabel", {"bp_imputer": True, "scale": "minmax"}),
    ("binary", {"univariate_screen": True, "lasso": True, "smote": True}),
    ("multiclass", {"forest_screen": {"keep": 3, "trees": 10}, "collinearity_screen": True}),
    ("binary", {"max_predictors": 2, "required_predictors": ["sex"]}),
]
SCORE_ROWS_SCRIPT = """rows => rows.map(row => {
  for (const control of document.querySelectorAll(".fields [name]")) {
    control.value = row[control.name];
    control.dispatchEvent(new Event("input", {bubbles: true}));
  }
  return [...document.querySelectorAll("output")].map(output => parseFloat(output.dataset.value));
})"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"), args=CHROMIUM_OPTIONS
        )


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page(viewport={"width": 390, "height": 800})


@pytest.fixture
def page(shared_page):
    """A page of a phone's width, which must request no resource and log no error."""
    yield shared_page
    assert all(request.url.endswith("/calculator.html") for request in shared_page.requests())
    assert shared_page.page_errors() == []
    assert shared_page.console_messages() == []


def open_calculator(page, model, directory):
    path = directory / "calculator.html"
    path.write_bytes(render_calculator(model, "a", "logistic", {}))
    page.goto(path.as_uri())


def make_training_table(outcome_type):
    table, outcome = make_cohort_with_outcome(outcome_type, 200)
    table.loc[::9, "smoker"] = None
    return table.assign(patient_id=np.arange(200) // 2), outcome


def assert_page_agrees(page, model, table, directory):
    """Compare the scores of `table`, with more missing values, and its last row's explanation."""
    table = table[model.schema.predictor_names]
    missing_mask = np.random.default_rng(0).random(table.shape) < 0.2
    missing_mask[np.arange(len(table)), np.arange(len(table)) % table.shape[1]] = False
    table = table.mask(missing_mask).dropna(how="all")
    open_calculator(page, model, directory)
    actual = page.evaluate(SCORE_ROWS_SCRIPT, table.astype("str").fillna("").to_dict("records"))
    expected = model.predict(table)[model.document.outputs.score_columns]
    assert np.ptp(expected, axis=0).max() > 0.01
    assert_allclose(actual, expected, rtol=0, atol=1e-6)

    page.wait_for_selector('#steps[aria-busy="false"]')
    steps = page.eval_on_selector_all("#steps tr", "rows => rows.map(row => +row.dataset.value)")
    explanation = model.explain(table[-1:])
    largest = [item.contribution for item in explanation.contributions[:5]]
    assert_allclose(steps[:6], [explanation.baseline, *largest], atol=1e-6)
    assert_allclose([sum(steps[:-1]), steps[-1]], explanation.prediction, atol=1e-6)


@pytest.mark.parametrize(("outcome_type", "model_name"), MODEL_CASES)
def test_every_storable_model_agrees(outcome_type, model_name, page, tmp_path):
    table, outcome = make_training_table(outcome_type)
    model = train_model(write_csv(table, tmp_path / "a.csv"), outcome, model_name)
    assert_page_agrees(page, model, make_cohort(30, seed=1), tmp_path)


@pytest.mark.parametrize(("outcome_type", "steps"), STEP_CASES)
def test_every_step_agrees(outcome_type, steps, page, tmp_path):
    table, outcome = make_training_table(outcome_type)
    model = train_model(write_csv(table, tmp_path / "a.csv"), outcome, steps=steps)
    assert_page_agrees(page, model, make_cohort(30, seed=1), tmp_path)


@pytest.mark.parametrize("outcome_type", OUTCOME_REGISTRY)
def test_a_recalibrated_ensemble_agrees(outcome_type, page, tmp_path):
    table, outcome = make_training_table(outcome_type)
    path = write_csv(table, tmp_path / "a.csv")
    members = [train_model(path, outcome, name).document for name in ("bp", "gradient-boosting")]
    link = OUTCOME_REGISTRY[outcome_type].link
    intercepts = np.linspace(0.2, 0.6, len(members[0].outputs.score_columns))
    document = replace(
        members[0],
        operations=[{"type": "mean", "link": link, "branches": [m.operations for m in members]}],
        recalibration=Recalibration(link, intercepts.tolist(), (intercepts + 0.5).tolist()),
    )
    assert_page_agrees(page, Model(document), make_cohort(30, seed=1), tmp_path)


def test_codes_bins_checkboxes_and_many_predictors_agree(page, tmp_path):
    rng = np.random.default_rng(2)
    table = make_cohort(200).join(pd.DataFrame(rng.normal(size=(200, 10))).add_prefix("x").round(2))
    table["cough"] = np.where(rng.random(200) < 0.3, 1, np.nan)
    table["fever"] = np.where(rng.random(200) < 0.3, "yes", None)
    table.loc[::7, "weight"] = 9999
    model = train_model(
        write_csv(table, tmp_path / "a.csv"),
        table__missing_codes={"weight": [9999]},
        table__bins={"age": [50, 60]},
    )
    table.loc[::2, "cough"] = 0
    assert_page_agrees(page, model, table[:30], tmp_path)


def test_the_cases_cover_every_step_and_the_page_has_every_operation(page, tmp_path):
    assert {name for _, steps in STEP_CASES for name in steps} == set(StepSettings.model_fields)
    open_calculator(page, train_model(write_csv(make_cohort(), tmp_path / "a.csv")), tmp_path)
    assert set(page.evaluate("Object.keys(OPERATIONS)")) == set(OPERATION_REGISTRY)


def test_the_exported_page_works_by_keyboard_and_keeps_markup_as_text(page, working_directory):
    markup = "</script><img src=x onerror=alert(1)>\"'"
    long_name = "空腹血糖" * 3 + "_fasting_plasma_glucose_at_the_first_visit" * 2
    table = make_cohort().rename(columns={"age": markup, "glucose": long_name, "sex": "elements"})
    table["weight"] = [f"{value} g" for value in table["weight"]]
    table["smoker"] = table["smoker"].replace("former", "<b>former</b>")
    run_quick_study(write_csv(table, "a.csv"), "--repeats", 1)
    invoke_cli("export", "a", "--version", 1, "--out", "exported")
    page.goto((working_directory / "exported" / "calculator.html").as_uri())
    risk = page.locator('output[name="risk"]')
    assert risk.inner_text() == "\N{EN DASH}"

    for text in ["30", "m", "<", "3300,5", ""]:  # the fields are sorted by name
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    patient = [30, None, 3300.5, "male", "<b>former</b>"]
    write_csv(pd.DataFrame([patient], columns=table.columns[:5]), "b.csv")
    invoke_cli("predict", "a", "b.csv", "--version", 1, "--out", "p.csv")
    assert risk.inner_text() == f"{pd.read_csv('p.csv')['risk'].item():.1%}"
    page.wait_for_selector('#steps[aria-busy="false"]')
    text = page.inner_text("body")
    for expected in [
        f"{markup} = 30",
        "smoker = <b>former</b>",
        "weight (g)",
        "1 value out of range; 1 value missing",
        "a, version 1",
        "AUC 0.",
        "not a medical device",
    ]:
        assert expected in text
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for invalid_text in ["7 lb", "3,300"]:
        page.fill('[name="weight"]', invalid_text)
        assert risk.inner_text() == "\N{EN DASH}"

    (working_directory / "exported" / "calculator.html").write_text("my page")
    output = invoke_cli("export", "a", "--version", 1, "--out", "exported", fails=True)
    assert "not written by" in output
