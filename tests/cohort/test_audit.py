"""Building a cohort from a table: the outcome, the excluded columns, and the audit."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, invoke_cli, make_cohort, make_cohort_with_outcome, write_csv
from numpy.testing import assert_array_equal

from riskflock.errors import RiskflockError

RNG = np.random.default_rng(0)
TABLE = make_cohort(300)
EVENT = TABLE["event"].to_numpy()


def collect_findings(result, level=None):
    """Return the code and the column of each finding, or of each one at `level`."""
    return {
        (finding.code, finding.column)
        for finding in result.summary.findings
        if level in (None, finding.level)
    }


def test_a_clean_table_has_no_findings(tmp_path):
    assert collect_findings(check_frame(TABLE, tmp_path)) == set()


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), ("no", "yes"), ("N", "y"), (False, True), ("negative", "Positive"), ("阴性", "阳性"), ("-", "+")],
)  # fmt: skip
def test_standard_event_tokens_are_recognized(negative, positive, tmp_path):
    result = check_frame(TABLE.assign(event=np.where(EVENT, positive, negative)), tmp_path)
    assert_array_equal(result.cohort.y, EVENT)


@pytest.mark.parametrize(
    ("negative", "positive"), [(2, 1), (1, 2), ("well", "ill"), ("alive", "dead"), (-1, 1)]
)
def test_other_event_values_require_the_positive_setting(negative, positive, tmp_path):
    table = TABLE.assign(event=np.where(EVENT, positive, negative))
    with pytest.raises(RiskflockError, match="--positive"):
        check_frame(table, tmp_path).summary.raise_if_stopped()
    result = check_frame(table, tmp_path, table__positive=str(positive).upper())
    assert_array_equal(result.cohort.y, EVENT)
    assert result.cohort.schema.outcome.classes == [[negative, positive]]


@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "multilabel", "regression"])
def test_the_outcome_type_is_inferred(outcome_type, tmp_path):
    table, outcome = make_cohort_with_outcome(outcome_type)
    assert check_frame(table, tmp_path, outcome).cohort.schema.outcome.kind == outcome_type


def test_an_ordinal_outcome_can_be_multiclass_continuous_or_binary(tmp_path):
    grades = RNG.integers(4, size=300)
    table = TABLE.assign(event=grades)
    assert check_frame(table, tmp_path).cohort.schema.outcome.classes == [[0, 1, 2, 3]]
    regression_result = check_frame(table, tmp_path, table__kind="regression")
    assert regression_result.cohort.schema.outcome.classes == []
    assert_array_equal(
        check_frame(table, tmp_path, table__bins={"event": [2]}).cohort.y, grades >= 2
    )
    binary_result = check_frame(table, tmp_path, table__positive=["2", "3"])
    assert_array_equal(binary_result.cohort.y, grades >= 2)
    assert collect_findings(binary_result, "warning") == {("outcome", "event")}


def test_declared_codes_ranges_filters_bins_and_types_apply(tmp_path):
    table = TABLE.assign(ward=RNG.integers(1, 4, 300))
    table.loc[[0, 1], "weight"] = [-9, 90000]
    table.loc[2, "event"] = 9
    result = check_frame(
        table,
        tmp_path,
        table__missing_codes={"weight": -9, "event": 9, "smoker": "Former"},
        table__ranges={"weight": [500, 6000]},
        table__filters={"ward": [1, 2, 3], "age": {"low": 35}},
        table__bins={"age": [50, 60]},
        table__types={"ward": "category"},
    )
    expected_rows = table[(table["age"] >= 35) & (table.index != 2)]
    age, _, _, smoker, ward, weight = result.cohort.X.T
    assert_array_equal(result.cohort.rows, expected_rows.index)
    assert_array_equal(age, (expected_rows["age"] >= 50) * 1 + (expected_rows["age"] >= 60))
    assert_array_equal(np.isnan(smoker), expected_rows["smoker"] == "former")
    assert_array_equal(np.isnan(weight), expected_rows.index < 2)
    assert_array_equal(ward, expected_rows["ward"] - 1)
    assert result.cohort.schema.category_indices == (0, 2, 3, 4)


EXCLUDED_COLUMNS = {
    "N": ("identifier", np.arange(300) + 1),
    "shuffled": ("identifier", RNG.permutation(300)),
    "hospital number": ("identifier", RNG.choice(90_000, 300, replace=False)),
    "Patient ID": ("identifier", [f"P-{i // 2}" for i in range(300)]),
    "admitted": ("date", np.resize(["03/04/2020", "15/04/2020"], 300)),
    "born": ("date", pd.date_range("1950-01-01", periods=300, freq="37D")),
    "remarks": ("text", [f"seen in clinic {i}" for i in range(300)]),
    "centre": ("constant", "Leeds"),
    "nothing": ("constant", np.nan),
}


def test_identifiers_dates_text_and_constants_are_excluded_and_reported(tmp_path):
    table = TABLE.assign(**{name: cells for name, (_, cells) in EXCLUDED_COLUMNS.items()})
    table["number of falls"] = RNG.poisson(4, 300)
    table["checkbox"] = np.resize(["x", None, None], 300)
    result = check_frame(table, tmp_path)
    roles = {column.name: column.role for column in result.summary.columns}
    expected_roles = {name: role for name, (role, _) in EXCLUDED_COLUMNS.items()}
    assert {name: roles[name] for name in EXCLUDED_COLUMNS} == expected_roles
    assert result.cohort.X.shape == (300, 7)
    assert result.summary.patients == 150
    output = " ".join(finding.message for finding in result.summary.findings)
    assert all(f'"{name}"' in output for name in EXCLUDED_COLUMNS)
    assert check_frame(table, tmp_path, table__keep="shuffled").cohort.X.shape == (300, 8)


LEAKING_COLUMNS = {
    "inverse number": -10 * EVENT + RNG.random(300),
    "category": np.where(EVENT, RNG.choice(["stent", "bypass"], 300), "none"),
    "middle code": np.where(EVENT, 2, RNG.choice([1, 3], 300)),
    "missingness": np.where(EVENT, RNG.normal(size=300), np.nan),
    "partly recorded": np.where(RNG.random(300) < 0.3, np.nan, EVENT + RNG.random(300) / 2),
}


@pytest.mark.parametrize("case", LEAKING_COLUMNS)
def test_target_leakage_stops_the_study_until_the_column_is_dropped_or_kept(
    case, working_directory
):
    table = TABLE.assign(follow_up=LEAKING_COLUMNS[case])
    arguments = write_csv(table, working_directory / "a.csv"), "--outcome", "event"
    assert '"follow_up" alone predicts' in invoke_cli("run", *arguments, "--out", "out", fails=True)
    assert not (working_directory / "out").exists()
    assert collect_findings(check_frame(table, working_directory, table__drop="follow_up")) == set()
    assert collect_findings(check_frame(table, working_directory, table__keep="follow_up")) == {
        ("strong", "follow_up")
    }


def test_target_leakage_is_detected_for_multiclass_and_regression_outcomes(tmp_path):
    for event in (pd.qcut(TABLE["age"], 4, labels=list("bdac")), np.exp(TABLE["age"] / 20)):
        assert collect_findings(check_frame(TABLE.assign(event=event), tmp_path), "stop") == {
            ("giveaway", "age")
        }


def test_a_strong_predictor_or_a_chance_separation_is_only_a_warning(tmp_path):
    result = check_frame(TABLE.assign(troponin=2.8 * EVENT + RNG.normal(size=300)), tmp_path)
    assert (
        collect_findings(result) == collect_findings(result, "warning") == {("strong", "troponin")}
    )
    wide_table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 1500))).add_prefix("gene")
    chance_result = check_frame(wide_table.assign(event=[0, 1] * 6), tmp_path, validation__folds=2)
    assert any("1.000" in finding.message for finding in chance_result.summary.findings)
    assert collect_findings(chance_result, "stop") == set()


def test_rows_that_match_by_chance_are_not_duplicates(tmp_path):
    answers = pd.DataFrame(RNG.integers(2, size=(300, 9))).add_prefix("q").assign(event=EVENT)
    assert answers.iloc[:, :9].duplicated().any()
    assert check_frame(answers, tmp_path).cohort.groups is None
    result = check_frame(pd.concat([TABLE, TABLE[:7].assign(event=0)]), tmp_path)
    assert result.summary.patients == 300
    assert collect_findings(result) == {("copies", None)}


@pytest.mark.parametrize(
    ("column", "cells", "code"),
    [("weight", [0] * 9, "zeros"), ("age", [999] * 3, "sentinel"), ("age", [-9], "sentinel"), ("glucose", [133], "wild")],
)  # fmt: skip
def test_suspicious_values_are_reported(column, cells, code, tmp_path):
    table = TABLE.copy()
    table.loc[: len(cells) - 1, column] = cells
    assert collect_findings(
        check_frame(table, tmp_path), "stop" if code == "sentinel" else "warning"
    ) == {(code, column)}


def test_collinear_columns_and_few_events_are_reported(tmp_path):
    result = check_frame(TABLE.assign(months=TABLE["age"] * 12 + RNG.random(300)), tmp_path)
    assert "age ~ months" in result.summary.findings[0].message
    rare_event_table = TABLE.assign(event=(TABLE.index < 4) * 1)
    all_findings = check_frame(rare_event_table, tmp_path).summary.findings
    (stop,) = [finding for finding in all_findings if finding.level == "stop"]
    assert '4 patients with "event" = "1": too few for 5 folds' in stop.message
    assert ("few_events", None) in collect_findings(
        check_frame(rare_event_table, tmp_path, validation__folds=4)
    )


def test_check_prints_the_audit_as_text_and_as_json(working_directory):
    table = TABLE.rename(columns={"age": "[bold]age[/x] :smile:"})
    arguments = "check", write_csv(table, working_directory / "a.csv"), "--outcome", "EVENT"
    assert "[bold]age[/x] :smile:" in invoke_cli(*arguments)
    audit = json.loads(invoke_cli(*arguments, "--json"))
    assert audit["rows"] == 300
    assert audit["events"]["1"] == EVENT.sum()
    missing_counts = {column["name"]: column["gaps"] for column in audit["columns"]}
    assert missing_counts == table.isna().sum().to_dict()


PATIENT_INDICES = np.arange(300) // 4


@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Hospital No", 1000 + 37 * PATIENT_INDICES),
        ("Patient ID (MRN)", PATIENT_INDICES),
        ("病人ID号", PATIENT_INDICES),
        ("ref", 4_857_773 + 1013 * PATIENT_INDICES),
        ("ref", [f"RX{7000 + index}" for index in PATIENT_INDICES]),
        ("Full Name", [f"Name {chr(0x4E00 + index)}" for index in PATIENT_INDICES]),
    ],
)
def test_repeated_patients_are_recognized_even_if_their_column_is_dropped(
    name, cells, is_dropped, tmp_path
):
    result = check_frame(
        TABLE.assign(**{name: cells}), tmp_path, table__drop=[name] if is_dropped else []
    )
    assert_array_equal(result.cohort.groups, PATIENT_INDICES)
    assert result.cohort.X.shape[1] == 5


def test_measurements_are_not_detected_as_identifiers(tmp_path):
    rng = np.random.default_rng(1)
    table = TABLE.assign(
        PT=rng.integers(10, 25, 300),
        platelets=rng.integers(150, 400, 300) * 1000,
        **{"Follicle No.": rng.integers(0, 22, 300), "Charlson index": rng.integers(0, 20, 300)},
    )
    cohort = check_frame(table, tmp_path).cohort
    assert cohort.groups is None
    assert cohort.X.shape[1] == 9


def test_an_identifier_on_each_patients_first_row_only_stops_the_study(tmp_path):
    table = TABLE.assign(subject_key=np.where(TABLE.index % 4, np.nan, PATIENT_INDICES))
    assert collect_findings(check_frame(table, tmp_path, table__group="subject_key"), "stop") == {
        ("blank_patients", "subject_key")
    }


@pytest.mark.parametrize("non_event_value", [None, "alive"])
def test_target_leakage_is_detected_in_a_category_with_many_levels(non_event_value, tmp_path):
    causes = np.where(EVENT, [f"cause {row % 70}" for row in range(300)], non_event_value)
    result = check_frame(TABLE.assign(cause=causes), tmp_path, table__types={"cause": "category"})
    assert collect_findings(result, "stop") == {("giveaway", "cause")}


def test_a_missing_code_in_the_outcome_is_reported(tmp_path):
    missing_mask = TABLE.index < 30
    labels = np.where(EVENT, "yes", "no")
    for values, code in ((EVENT, 9), (labels, "unknown"), (np.linspace(5, 9, 300), 999)):
        result = check_frame(TABLE.assign(event=np.where(missing_mask, code, values)), tmp_path)
        assert ("sentinel", "event") in collect_findings(result)


def test_merged_spellings_of_a_patient_name_are_not_quoted(tmp_path):
    table = make_cohort(360).assign(
        patient_name=[f"Jane Doe {'I' * (index // 12)}" for index in range(360)]
    )
    table.loc[0, "patient_name"] = "JANE DOE"
    summary = check_frame(table, tmp_path).summary
    assert "spellings" in {finding.code for finding in summary.findings}
    assert "doe" not in summary.model_dump_json().lower()


def test_the_schema_encodes_declared_missing_values_as_missing(tmp_path):
    schema = check_frame(
        make_cohort(), tmp_path, table__missing_values=["999", "refused"]
    ).cohort.schema
    coded_row = make_cohort(1).assign(age=999, smoker="Refused")
    blank_row = make_cohort(1).assign(age=None, smoker=None)
    assert_array_equal(schema.encode_rows(coded_row), schema.encode_rows(blank_row))
