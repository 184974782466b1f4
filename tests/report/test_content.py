"""The report's methods, checklist, flow chart and equation describe the study that ran."""

import html
import re
import shlex
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from helpers import invoke_cli, make_cohort, make_cohort_with_outcome, run_quick_study, write_csv
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from riskflock import load_model
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.preprocessing.definition import StepContext
from riskflock.preprocessing.registry import STEP_REGISTRY
from riskflock.preprocessing.settings import StepSettings

TABLE_NAME = "-my visits.csv"  # it needs quoting, and looks like an option


def make_dated_visits():
    """Return four yearly visits of each of 100 patients."""
    visits = np.arange(400)
    dates = [f"{2015 + visit % 4}-03-15" for visit in visits]
    return make_cohort(400).assign(patient_id=[f"P{visit // 4}" for visit in visits], seen=dates)


@pytest.fixture(scope="module")
def temporal_directory(tmp_path_factory):
    """The results of a temporal validation, whose table is in another directory."""
    directory = tmp_path_factory.mktemp("temporal")
    (directory / "data").mkdir()
    write_csv(make_dated_visits(), directory / "data" / TABLE_NAME)
    options = ("--time", "seen", "--group", "patient_id", "--name", "a", "--jobs", 1)
    with chdir(directory):
        run_quick_study(f"data/{TABLE_NAME}", *options, models="ssa-bp,logistic")
    return directory / "out"


def read_element(directory, element_id):
    """Return the HTML of the paragraph, figure or section whose id is `element_id`."""
    page = (directory / "report.html").read_text("utf-8")
    return re.search(rf'<(\w+) [^>]*id="{element_id}".*?</\1>', page, re.S)[0]


def strip_tags(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def read_table_rows(directory, element_id):
    rows = re.findall("<tr>(.*?)</tr>", read_element(directory, element_id), re.S)
    return [list(map(strip_tags, re.findall("<t[hd].*?</t[hd]>", row, re.S))) for row in rows[1:]]


def read_checklist_targets(directory):
    """Return the text that each answered TRIPOD+AI item links to, by the item's number."""
    pattern = r'<th scope="row">(\w+)</th>\s*<td>[^\n]*</td>\s*<td><a href="#([^"]+)"'
    links = re.findall(pattern, read_element(directory, "tripod"))
    return {number: strip_tags(read_element(directory, anchor)) for number, anchor in links}


def test_every_enabled_step_describes_itself_with_its_settings():
    values = {step.name: True for step in STEP_REGISTRY if step.setting_type is not None}
    steps = StepSettings(**values | {"scale": "minmax", "smote": {"neighbours": 3}})
    sentences = steps.describe_steps(
        StepContext(outcome_type=BinaryOutcome, predictor_names=["a"], seed=0)
    )
    assert len(set(sentences)) == len(STEP_REGISTRY)
    assert "SMOTE with 3 neighbours" in " ".join(sentences)
    assert "the range 0 to 1" in " ".join(sentences)


@pytest.mark.slow
def test_each_marked_checklist_item_links_to_its_content(temporal_directory):
    table = make_dated_visits()
    late_event_count = table["event"][table["seen"] >= "2018"].sum()
    expected_phrases = {
        "12b": "For logistic, the inputs were standardised",
        "12c": "not tuned",
        "12e": "Decision curve",
        "16": f"March 2018 (100 rows from 100 patients, with {late_event_count} events",
        "21": "150 rows from 50 patients",
    }
    targets = read_checklist_targets(temporal_directory)
    for number, phrase in expected_phrases.items():
        assert phrase in targets[number]
    assert "March 2015 to March 2017 (300 rows" in targets["16"]
    assert targets.keys().isdisjoint({"12d", "14", "23b"})
    methods = read_element(temporal_directory, "methods")
    assert "1 hidden layer of 16 tanh units" in methods
    assert "Training used Adam" in methods


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "answered_item", "unanswered_item"),
    [("--subgroup", "14", "12d"), ("--site", "12d", "14")],
)
def test_sites_and_subgroups_answer_different_items(
    option, answered_item, unanswered_item, working_directory
):
    write_csv(make_cohort(), working_directory / "a.csv")
    run_quick_study("a.csv", option, "smoker", "--jobs", 1)
    targets = read_checklist_targets(working_directory / "out")
    assert answered_item in targets
    assert unanswered_item not in targets


@pytest.mark.slow
def test_the_flow_chart_accounts_for_every_row_and_omissions_have_reasons(temporal_directory):
    flow_chart = (temporal_directory / "svg" / "flow.svg").read_text("utf-8")
    assert "100 rows held out and evaluated" in flow_chart
    assert "300 rows used only for training" in flow_chart
    assert "patients have repeated observations" in read_element(temporal_directory, "odds-ratios")
    assert "--repeats" not in read_element(temporal_directory, "verdict")


@pytest.mark.slow
def test_the_printed_command_repeats_the_study_in_the_results_directory(temporal_directory):
    command = re.search("<pre>(.*?)</pre>", read_element(temporal_directory, "methods"))[1]
    program, *arguments = shlex.split(html.unescape(command))
    assert program == "riskflock"
    with chdir(temporal_directory):
        invoke_cli(*arguments)
    expected = (temporal_directory / "predictions.csv").read_bytes()
    assert (temporal_directory / "again" / "predictions.csv").read_bytes() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("type_name", "apply_link"),
    [
        ("binary", expit),
        ("multiclass", lambda scores: softmax(scores, axis=1)),
        ("regression", np.asarray),
    ],
)
def test_the_printed_equation_gives_the_registered_models_predictions(
    type_name, apply_link, working_directory
):
    table, _ = make_cohort_with_outcome(type_name)
    write_csv(table, working_directory / "a.csv")
    run_quick_study("a.csv", "--jobs", 1)
    scores = 0
    for name, multiplier, *cells in read_table_rows(working_directory / "out", "table-equation"):
        if name == "Intercept":
            values = pd.Series(1, table.index)
        elif multiplier == "its value":
            values = table[name].fillna(0)
        elif multiplier == "1 if missing":
            values = table[name].isna()
        else:
            values = table[name] == multiplier.removeprefix("1 if ")
        scores += np.outer(values, np.array(cells, float))
    model = load_model("a", version=1)
    expected = model.predict(table)[model.document.outputs.score_columns]
    assert_allclose(apply_link(scores), expected, rtol=1e-4, atol=1e-4)
