"""Probable errors stop a study, and the settings that `check` prints resolve them."""

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, invoke_cli, make_cohort, run_quick_study, write_csv

from riskflock.errors import RiskflockError
from riskflock.study.directory import StudyDirectory
from riskflock.utils.findings import SETTINGS_HEADING

TABLE = make_cohort(240)
RNG = np.random.default_rng(7)
PRESSURES = (TABLE["age"] + RNG.normal(75, 8, 240)).round()
DEATH_TIMES = RNG.exponential(700, 240)
CENSORING_TIMES = RNG.uniform(600, 1450, 240)
FOLLOW_UP = {
    "event": (DEATH_TIMES < CENSORING_TIMES) * 1,
    "zz": np.minimum(DEATH_TIMES, CENSORING_TIMES).round(),
}


def replace_cells(column, value, row_count=1):
    return pd.Series(column).mask(np.arange(240) < row_count, value)


def list_stops(result):
    return [
        (finding.code, finding.column)
        for finding in result.summary.findings
        if finding.level == "stop"
    ]


def save_settings_block(output, path):
    path.write_text(output[output.index(SETTINGS_HEADING) :])
    return path


# Each case is (replaced columns, the stop's code, its column, the setting that overrules it).
CASES = {
    "999": ({"glucose": replace_cells(TABLE["glucose"], 999, 12)}, "sentinel", "glucose", "verified"),
    "one -9": ({"age": replace_cells(TABLE["age"], -9)}, "sentinel", "age", "verified"),
    "9 among grades": ({"grade": replace_cells(RNG.integers(1, 5, 240), 9, 8)}, "sentinel", "grade", "verified"),
    "999 within the range": ({"ferritin": replace_cells(RNG.lognormal(6, 1, 240).round(), 999, 15)}, "sentinel", "ferritin", "verified"),
    "1e12": ({"age": replace_cells(TABLE["age"], 1e12)}, "wild", "age", "verified"),
    "1e39": ({"age": replace_cells(TABLE["age"], 1e39)}, "wild", "age", None),
    "high outcome": ({"event": replace_cells(PRESSURES, 1350)}, "wild", "event", "verified"),
    "three high outcomes": ({"event": replace_cells(PRESSURES, 10 * PRESSURES, 3)}, "wild", "event", "verified"),
    "low outcome": ({"event": replace_cells(PRESSURES, 13.5)}, "wild", "event", "verified"),
    "zero outcome": ({"event": replace_cells(PRESSURES, 0, 2)}, "zeros", "event", "verified"),
    "outcome 9": ({"event": replace_cells(TABLE["event"], 9, 20)}, "sentinel", "event", "verified"),
    "dash outcome": ({"event": RNG.choice(["-", "-", "stroke", "bleed", "clot"], 240)}, "missing_level", "event", "verified"),
    "follow-up time": (FOLLOW_UP, "follow_up", "zz", "keep"),
    "follow-up time of survival": (FOLLOW_UP | {"event": 1 - FOLLOW_UP["event"]}, "follow_up", "zz", "keep"),
    "named follow-up time": ({"osMonths": RNG.uniform(0, 60, 240).round()}, "follow_up", "osMonths", "keep"),
    "day numbers": ({"admitted": RNG.integers(43_900, 45_000, 240)}, "serial_dates", "admitted", "keep"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_a_stop_is_resolved_by_its_settings_or_overruled(case, working_directory):
    columns, code, name, setting = CASES[case]
    table = TABLE.assign(**columns)
    result = check_frame(table, working_directory)
    assert list_stops(result) == [(code, name)]
    with pytest.raises(RiskflockError) as error:
        result.summary.raise_if_stopped()
    params_path = save_settings_block(str(error.value), working_directory / "params.yaml")
    invoke_cli("check", "cohort.csv", "--outcome", "event", "--params", params_path)
    if setting:
        assert (
            list_stops(check_frame(table, working_directory, **{f"table__{setting}": name})) == []
        )


def make_table_with_many_errors():
    table = TABLE.assign(**FOLLOW_UP, **CASES["999"][0], **CASES["day numbers"][0], remark="a")
    return table.assign(
        age=replace_cells(table["age"], 1e39),
        weight=replace_cells(table["weight"].astype(object), "clotted"),
    )


def test_one_check_lists_every_stop_and_its_settings_extend_the_files(working_directory):
    write_csv(make_table_with_many_errors(), working_directory / "a.csv")
    (working_directory / "old.yaml").write_text("table: {drop: [smoker], ranges: {zz: [0, 5000]}}")
    arguments = "check", "a.csv", "--outcome", "event", "--params"
    output = invoke_cli(*arguments, "old.yaml", fails=True)
    for name in ("zz", "glucose", "admitted", "age", "weight"):
        assert f'"{name}"' in output[output.index("Error") :]
    save_settings_block(output, working_directory / "new.yaml")
    assert "smoker" not in invoke_cli(*arguments, "new.yaml")


@pytest.mark.slow
def test_the_printed_settings_make_the_study_run(working_directory):
    write_csv(make_table_with_many_errors(), working_directory / "a.csv")
    save_settings_block(run_quick_study(fails=True), working_directory / "params.yaml")
    assert not (working_directory / "out").exists()
    run_quick_study("a.csv", "--params", "params.yaml")
    assert (working_directory / "out" / "report.html").exists()


def test_a_pasted_drop_overrides_the_columns_other_settings(tmp_path):
    settings = {"table__predictors": ["age", "zz"], "table__ranges": {"zz": [0, 5000]}}
    result = check_frame(TABLE.assign(**FOLLOW_UP), tmp_path, table__drop="zz", **settings)
    assert result.cohort.schema.inputs.predictor_names == ["age"]


def test_errors_in_the_settings_are_listed_with_the_stops(tmp_path):
    table = TABLE.assign(**CASES["999"][0])
    with pytest.raises(RiskflockError, match=r'(?s)"agee".*"sexx".*is 999.*missing_codes:'):
        check_frame(table, tmp_path, table__keep="agee", table__bins={"sexx": [1]})
    with pytest.raises(RiskflockError, match=r"(?s)--positive.*is 999"):
        check_frame(table.assign(event=table["event"] + 1), tmp_path).summary.raise_if_stopped()


def test_a_stop_neither_quotes_a_wild_value_nor_is_stored(tmp_path):
    summary = check_frame(TABLE.assign(**CASES["high outcome"][0]), tmp_path).summary
    (stop,) = summary.findings
    assert "1350" not in stop.model_dump_json()
    assert PRESSURES.max() < stop.settings["table.ranges"]["event"]["high"] < 1350
    with pytest.raises(RiskflockError):
        summary.save(StudyDirectory(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_the_suggested_fold_count_is_the_most_that_the_events_allow(tmp_path):
    findings = check_frame(TABLE.assign(event=(TABLE.index < 4) * 1), tmp_path).summary.findings
    assert [finding.settings for finding in findings if finding.code == "folds"] == [
        {"validation.folds": 4}
    ]


def test_a_dash_outcome_keeps_all_rows_or_is_declared_missing(tmp_path):
    table = TABLE.assign(**CASES["dash outcome"][0])
    result = check_frame(
        table, tmp_path, table__positive="stroke", table__types={"event": "category"}
    )
    assert result.cohort.y.tolist() == (table["event"] == "stroke").tolist()
    result = check_frame(table, tmp_path, table__positive="stroke", table__missing_values="-")
    assert list_stops(result) == []
    assert result.summary.rows == (table["event"] != "-").sum()


def test_skewed_and_protective_measurements_do_not_stop_the_study(tmp_path):
    rng = np.random.default_rng(1)
    table = TABLE.assign(
        receptor=rng.exponential(np.where(TABLE["event"], 30, 120)).round(),
        diabetes_years=rng.gamma(np.where(TABLE["event"], 4, 2), 3).round(),
        income=rng.lognormal(10.5, 0.5, 240).round(),
    )
    assert list_stops(check_frame(table, tmp_path)) == []
    costs = rng.lognormal(7, 1.5, 240).round(2)
    assert list_stops(check_frame(TABLE.assign(event=costs), tmp_path)) == []


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("name_last", [letter * 3 for letter in "ABCDEFGHIJK"], "identifier"),
        ("PatientSurname", ["Aa", "Bb", "Cc"], "identifier"),
        ("zz", ["Smith", "Jones", "Patel", "Wang", "Okafor"], "identifier"),
        ("drug_name", [letter * 3 for letter in "ABCDEFGHIJK"], "predictor"),
        ("birth_date", np.arange(15_000, 25_000, 37), "date"),
    ],
)
def test_names_and_named_day_numbers_are_excluded(name, cells, role, tmp_path):
    table = TABLE.assign(**{name: np.random.default_rng(0).choice(cells, 240)})
    result = check_frame(table, tmp_path)
    assert result.summary.columns[-1].role == role
    assert result.cohort.groups is None


def test_small_integer_codes_are_reported_until_they_are_a_category(tmp_path):
    table = TABLE.assign(race=np.random.default_rng(0).integers(1, 7, 240))
    (finding,) = check_frame(table, tmp_path).summary.findings
    assert '"race"' in finding.message
    assert "--category" in finding.message
    assert check_frame(table, tmp_path, table__types={"race": "category"}).summary.findings == []
