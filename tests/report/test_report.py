"""The content and rendering of report.html, tables.xlsx and the figure files."""

import html
import json
import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import (
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    require_program,
    search_runs,
    write_csv,
)
from matplotlib.image import imread
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix, roc_auc_score

from riskflock.report.drawing import CHINESE_FONTS, find_chinese_fonts, render_figure
from riskflock.report.panels import Panel

pytestmark = pytest.mark.slow

# Column names that must be rendered as plain text.
HTML_COLUMN = '<img src=x onerror="document.title=1">$x$'
FORMULA_COLUMN = "=HYPERLINK(1)"
CHINESE_COLUMN = "年龄"
LONG_COLUMN = "smoking_status_" * 8
EXPECTED_CHARTS = {
    "roc",
    "precision_recall",
    "calibration",
    "decision_curve",
    "risk_by_outcome",
    "differences",
    "flow",
    "importance",
    "partial_dependence",
    "swarm_fitness",
    "training_loss",
    "tuning",
}
RUN_ARGUMENTS = ("run", "a.csv", "--outcome", "event", "--out", "out")
UNTUNED_LOGISTIC_OPTIONS = ("--models", "logistic", "--trials", 0)
CHROMIUM_OPTIONS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
A4_CONTENT_SIZE = {"width": 672, "height": 900}
PHONE_SIZE = {"width": 390, "height": 844}
FIGURE_FONT_PIXELS = 12
FITS_VIEWPORT_SCRIPT = "document.documentElement.scrollWidth <= innerWidth"


def make_report_cohort():
    """Return a cohort with special column names, and values that would identify a patient."""
    names = {"age": CHINESE_COLUMN, "weight": HTML_COLUMN, "glucose": FORMULA_COLUMN}
    table = make_cohort(124).rename(columns=names)
    table = table.rename(columns={"smoker": LONG_COLUMN})
    table.loc[0, HTML_COLUMN] = 4321.987654
    return table.assign(mrn=[f"MRN{770000 + index}" for index in table.index])


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The results of a tuned study. Its terminal output is in stdout.txt, in the parent."""
    directory = tmp_path_factory.mktemp("report")
    write_csv(make_report_cohort(), directory / "a.csv")
    options = ("--models", "ssa-bp,bp,logistic", "--trials", 6, "--seed", 3, "--sensitivity", 0.9)
    with chdir(directory):
        output = invoke_cli(
            *RUN_ARGUMENTS,
            *options,
            "--repeats",
            1,
            "--subgroup",
            "sex",
            "--subgroup",
            CHINESE_COLUMN,
        )
    (directory / "stdout.txt").write_text(output)
    return directory / "out"


def read_sheet(directory, name):
    workbook = openpyxl.load_workbook(directory / "tables.xlsx")
    (sheet,) = [sheet for sheet in workbook if sheet.title.partition(" ")[2] == name]
    _, columns, *rows = sheet.iter_rows(values_only=True)
    return pd.DataFrame(rows, columns=columns).set_index(columns[0])


def read_report_html(directory):
    """Return report.html without its embedded images."""
    return re.sub(r'src="data:[^"]*"', "", (directory / "report.html").read_text("utf-8"))


def read_svg_text(directory):
    return "".join(path.read_text("utf-8") for path in (directory / "svg").iterdir())


def read_json(path):
    return json.loads(path.read_text())


def read_best_model_results(directory):
    """Return the best model's name, its predictions and its result.json."""
    model = read_sheet(directory, "Performance").index[0]
    predictions = pd.read_csv(directory / "predictions.csv")
    predictions = predictions[predictions["model"] == model].reset_index()
    return model, predictions, read_json(directory / "models" / model / "result.json")


def test_the_page_loads_offline_with_all_figures_and_escaped_column_names(output_directory):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=CHROMIUM_OPTIONS
        )
        page = browser.new_page()
        requested_urls = []
        console_messages = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((output_directory / "report.html").as_uri())
        assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
        assert console_messages == []
        assert page.title() == "a"
        assert page.locator("h2").first.inner_text() == "Conclusions"
        assert page.get_by_text(HTML_COLUMN, exact=True).count() >= 1

        images = page.locator("img").evaluate_all(
            "images => images.map(image => [image.closest('figure').id, image.naturalWidth])"
        )
        loaded_ids = sorted(figure_id for figure_id, width in images if width)
        assert loaded_ids == sorted(f"figure-{name}" for name in EXPECTED_CHARTS)
        assert len(images) == len(EXPECTED_CHARTS)
        assert page.locator("a").evaluate_all(
            "links => links.every(link => document.querySelector(link.hash))"
        )

        assert page.evaluate(FITS_VIEWPORT_SCRIPT)
        page.set_viewport_size(PHONE_SIZE)
        assert page.evaluate(FITS_VIEWPORT_SCRIPT)
        scales = page.locator("img").evaluate_all(
            "images => images.map(image => image.width / image.naturalWidth)"
        )
        assert min(scales) * FIGURE_FONT_PIXELS >= 9
        table = page.locator("#table-characteristics")
        row_name = table.locator("tbody th").first
        initial_left = row_name.bounding_box()["x"]
        assert table.locator(".scroll").evaluate("box => (box.scrollLeft = 100, box.scrollLeft)")
        assert row_name.bounding_box()["x"] == pytest.approx(initial_left, abs=1)
        assert table.locator("figcaption").inner_text().startswith("Table 1.")
        assert {"Baseline table", "Odds ratios"} <= set(page.locator("nav a").all_inner_texts())
        introduction = page.locator("#verdict > p").first
        assert "ssa-bp denotes" in introduction.inner_text()
        assert "Log loss measures" in introduction.inner_text()

        page.set_viewport_size(A4_CONTENT_SIZE)
        page.emulate_media(media="print")
        assert page.evaluate(FITS_VIEWPORT_SCRIPT)

        statements = page.locator(".conclusions strong").all_inner_texts()
    terminal_output = (output_directory.parent / "stdout.txt").read_text()
    assert statements
    assert [statement for statement in statements if statement not in terminal_output] == []


def test_figures_are_svg_and_300_dpi_png(output_directory):
    assert {path.stem for path in (output_directory / "plots").iterdir()} == EXPECTED_CHARTS
    assert CHINESE_COLUMN in (output_directory / "svg" / "importance.svg").read_text("utf-8")
    svg = (output_directory / "svg" / "roc.svg").read_text()
    width_inches = float(re.search(r'width="([\d.]+)pt"', svg)[1]) / 72
    width_pixels = imread(output_directory / "plots" / "roc.png").shape[1]
    assert width_pixels == pytest.approx(width_inches * 300, abs=1)


def test_chinese_is_rendered_and_a_missing_glyph_is_reported():
    def render_title(title):
        return render_figure([Panel("lines", title, "", "", {"": ([0, 1], [0, 1])})])

    require_program(" or ".join(CHINESE_FONTS), find_chinese_fonts())
    assert not render_title("空腹血糖").has_missing_glyphs
    assert render_title("\U00013000").has_missing_glyphs


def test_the_aucs_match_the_predictions(output_directory):
    model, predictions, _ = read_best_model_results(output_directory)
    auc = roc_auc_score(predictions["outcome"], predictions["risk"])
    assert read_sheet(output_directory, "Performance")["AUC"][model].startswith(f"{auc:.3f} (")

    subgroups = read_sheet(output_directory, "Subgroups")
    women = predictions[make_report_cohort()["sex"] == "female"]
    subgroup_auc = roc_auc_score(women["outcome"], women["risk"])
    row = subgroups.loc["sex: female"]
    assert row["Rows (events)"] == f"{len(women)} ({women['outcome'].sum()})"
    assert row["AUC"].startswith(f"{subgroup_auc:.3f} (")
    assert sum(str(name).startswith(CHINESE_COLUMN) for name in subgroups.index) == 3


def test_the_confusion_matrix_uses_the_threshold_of_each_fold(output_directory):
    _, predictions, record = read_best_model_results(output_directory)
    thresholds = predictions["fold"].map(
        {fold["fold"]: fold["threshold"] for fold in record["folds"]}
    )
    assert thresholds.nunique() == 5
    expected = confusion_matrix(predictions["outcome"], predictions["risk"] >= thresholds)
    actual = read_sheet(output_directory, "Confusion matrix")[:2]
    assert actual.to_numpy().tolist() == expected.tolist()
    assert expected[1, 1] / expected[1].sum() == pytest.approx(0.9, abs=0.1)


def test_the_cohort_tables_match_the_input(output_directory):
    table = make_report_cohort()
    mean = table[CHINESE_COLUMN][table["event"] == 1].mean()
    missing_count = table[FORMULA_COLUMN].isna().sum()
    characteristics = read_sheet(output_directory, "Characteristics")
    assert characteristics["event = 1"][CHINESE_COLUMN].startswith(f"{mean:.4g} ± ")
    assert characteristics["Test"]["sex"] == "chi-square"
    assert read_sheet(output_directory, "Gaps").iloc[0, 0].startswith(f"{missing_count} (")
    assert read_sheet(output_directory, "Sample size")["Actual"].iloc[0] == len(table)


def test_the_strongest_predictor_ranks_first_with_increasing_dependence(output_directory):
    _, _, record = read_best_model_results(output_directory)
    importances = pd.DataFrame([fold["importances"] for fold in record["folds"]]).mean()
    assert importances.idxmax() == CHINESE_COLUMN
    assert all(np.diff(np.ravel(record["folds"][0]["dependence"][CHINESE_COLUMN]["means"])) > 0)


def test_the_reported_threshold_is_the_served_threshold(output_directory):
    project_directory = output_directory.parent
    with chdir(project_directory):
        invoke_cli("predict", "a", "a.csv", "--version", 1, "--out", "p.csv")
    model = open_client(project_directory).get_model_version("a", 1).tags["model"]
    threshold = read_json(output_directory / "models" / model / "result.json")["threshold"]
    predictions = pd.read_csv(project_directory / "p.csv")
    assert threshold < 0.45
    assert (predictions["label"] == (predictions["risk"] >= threshold)).all()
    assert f"at a risk of {threshold:g} or more" in read_report_html(output_directory)


def test_outputs_contain_no_formula_patient_value_or_local_path(output_directory):
    workbook = openpyxl.load_workbook(output_directory / "tables.xlsx")
    cells = [cell for sheet in workbook for row in sheet for cell in row]
    cell_values = [cell.value for cell in cells]
    assert FORMULA_COLUMN in cell_values
    assert not [cell for cell in cells if cell.data_type == "f"]
    published_text = (
        read_report_html(output_directory)
        + str(cell_values)
        + (output_directory / "training.json").read_text()
        + read_svg_text(output_directory)
    )
    assert not re.search(r"4,?321\.9|MRN77", published_text)
    assert str(output_directory.parent) not in published_text


def test_the_methods_describe_the_study_and_their_command_reproduces_it(output_directory, tmp_path):
    page = read_report_html(output_directory)
    expected_phrases = (
        "by 6 trials",
        "The random seed was 3",
        read_json(output_directory / "cohort.json")["sha256"],
        "sensitivity of 90%",
        "sparrow search",
        "To be completed by the authors",
    )
    assert [phrase for phrase in expected_phrases if phrase not in page] == []
    assert "lion" not in page
    command, settings = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", page, re.S))
    (tmp_path / "settings.json").write_text(settings, "utf-8")
    write_csv(make_report_cohort(), tmp_path / "a.csv")
    with chdir(tmp_path):
        invoke_cli(*command.split()[1:])
    expected = (output_directory / "evidence.json").read_text()
    assert (tmp_path / "again" / "evidence.json").read_text() == expected


def test_mlflow_has_the_report_and_the_confidence_intervals(output_directory):
    project_directory = output_directory.parent
    (report_run,) = search_runs(project_directory, "a", "report")
    client = open_client(project_directory)
    artifact_directory = Path(client.download_artifacts(report_run.info.run_id, ""))
    expected = (output_directory / "report.html").read_bytes()
    assert (artifact_directory / "report.html").read_bytes() == expected
    assert (artifact_directory / "svg" / "roc.svg").exists()
    assert not list(artifact_directory.rglob("predictions.csv"))
    for run in search_runs(project_directory, "a", "model"):
        metrics = run.data.metrics
        assert metrics["intervals/auc_low"] < metrics["auc"] < metrics["intervals/auc_high"]


@pytest.mark.parametrize(
    ("type_name", "expected_phrases", "excluded_phrases"),
    [
        ("binary", ["Net benefit", "Decision curves", "Optimism and stability"], ["RMSE"]),
        (
            "multiclass",
            ["Balanced accuracy", "Predicted severe"],
            ["Decision curves", "Sensitivity<"],
        ),
        ("multilabel", ["Exact match of all labels", "True positive"], ["RMSE"]),
        ("regression", ["RMSE", "ridge regression", "Mean absolute error"], ["AUC", "Confusion"]),
    ],
)
def test_a_single_model_report_matches_its_outcome_type(
    type_name, expected_phrases, excluded_phrases, working_directory
):
    table, outcome_columns = make_cohort_with_outcome(type_name, 124)
    write_csv(table, working_directory / "a.csv")
    extra_options = [argument for name in outcome_columns[1:] for argument in ("--outcome", name)]
    output = invoke_cli(
        *RUN_ARGUMENTS, *extra_options, *UNTUNED_LOGISTIC_OPTIONS, "--bootstrap", 30
    )
    assert "logistic was the only model" in output
    page = read_report_html(working_directory / "out")
    excluded_phrases = [*excluded_phrases, "Comparisons", "selection bias", ">nan"]
    assert [phrase for phrase in expected_phrases if phrase not in page] == []
    assert [phrase for phrase in excluded_phrases if phrase in page] == []
    loss_row = read_sheet(working_directory / "out", "Optimism").iloc[0]
    metrics = read_json(working_directory / "out" / "metrics.json")["logistic"]
    held_out_loss = metrics.get("log_loss") or metrics["rmse"]
    assert loss_row["Apparent"] < loss_row["Corrected"]
    assert loss_row["Corrected"] == pytest.approx(held_out_loss, rel=0.08)


def test_a_large_cohort_has_a_small_report_and_narrow_intervals(working_directory):
    write_csv(make_cohort(100_000), working_directory / "a.csv")
    output = invoke_cli(*RUN_ARGUMENTS, "--models", "logistic,decision-tree", "--trials", 2)
    directory = working_directory / "out"
    assert "decision-tree performs worse than logistic regression." in output
    assert (directory / "report.html").stat().st_size < 1_000_000
    assert "about 5,000 training rows" in read_report_html(directory)
    auc = read_json(directory / "evidence.json")["estimates"]["logistic"]["auc"]
    assert 0.003 < auc["high"] - auc["low"] < 0.007


@pytest.mark.parametrize("visit_count", [1, 4])
def test_a_level_of_only_one_patient_is_not_disclosed(visit_count, working_directory):
    table = make_cohort(400).assign(patient_id=np.arange(400) // visit_count)
    table.loc[: visit_count - 1, "smoker"] = "kuru"
    write_csv(table, working_directory / "a.csv")
    invoke_cli(*RUN_ARGUMENTS, *UNTUNED_LOGISTIC_OPTIONS, "--subgroup", "smoker")
    text = read_report_html(working_directory / "out") + read_svg_text(working_directory / "out")
    assert "kuru" not in text
    assert "or a rarer level" in text
    assert ("Adjusted odds" in text) == (visit_count == 1)
    assert ("from 100 patients" in text) == (visit_count > 1)


def test_a_duplicate_row_is_not_reported_as_a_repeated_visit(working_directory):
    write_csv(pd.concat([make_cohort(200), make_cohort(200)[:2]]), working_directory / "a.csv")
    invoke_cli(*RUN_ARGUMENTS, *UNTUNED_LOGISTIC_OPTIONS, "--specificity", 0.975)
    page = read_report_html(working_directory / "out")
    for phrase in ("identical rows", "Adjusted odds", "specificity of 97.5%"):
        assert phrase in page
    assert "from 200 patients" not in page


def test_an_invalid_subgroup_column_is_rejected_before_training(working_directory):
    write_csv(make_report_cohort(), working_directory / "a.csv")
    assert "identifier" in invoke_cli(*RUN_ARGUMENTS, "--subgroup", "mrn", fails=True)
    assert 'Did you mean "sex"' in invoke_cli(*RUN_ARGUMENTS, "--subgroup", "sexx", fails=True)
    assert not (working_directory / "out").exists()
