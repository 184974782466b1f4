"""`riskflock predict` writes one row for each row of the file, and overwrites only its own output."""

import stat

import numpy as np
import pandas as pd
import pytest
from helpers import make_cohort, predict_path, run_command, train_model, write_csv
from numpy.testing import assert_allclose

from riskflock import RiskflockError
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.prediction import predict_file


def make_table(row_count=160):
    table = make_cohort(row_count)
    table.insert(0, "surgery", np.resize(["partial", "partial", "total"], row_count))
    return table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(write_csv(make_table(), tmp_path_factory.mktemp("model") / "a.csv"))


def write_predictions(model, table, output_path):
    table_path = write_csv(table, output_path.with_name("table.csv"))
    return predict_file(model, table_path, output_path, ReadSettings())


def test_a_blank_row_keeps_its_position_at_either_end(model, tmp_path):
    table = make_table(6)
    table.loc[[0, 2, 5]] = np.nan
    actual = predict_path(model, write_csv(table, tmp_path / "a.csv"))
    assert_allclose(actual["risk"], model.predict(table)["risk"])


def test_a_table_of_one_column_keeps_its_empty_lines(tmp_path):
    model = train_model(write_csv(make_cohort()[["glucose", "event"]], tmp_path / "a.csv"))
    (tmp_path / "b.csv").write_text("glucose\n\n9.5\n\n7\n")
    actual = predict_path(model, tmp_path / "b.csv")["imputed_predictors"]
    assert actual.tolist() == ["glucose", "", "glucose", ""]


@pytest.mark.parametrize(
    ("first_column", "expected"),
    [
        ({}, 3),  # the last patient had a "total" operation
        ({"name": ["Ann", "Bo", "Max"]}, 3),
        ({"patient_id": ["P1", "P2", "Mean"]}, 2),
        ({"age": [50, 60, "Total"]}, 2),
        ({"sex": ["male", "female", "Mean"]}, 2),
    ],
)
def test_a_summary_row_is_excluded_only_if_it_is_not_a_patient(
    model, first_column, expected, tmp_path
):
    table = make_table(3).assign(**first_column)
    table = table[list(dict.fromkeys([*first_column, *table.columns]))]
    assert len(predict_path(model, write_csv(table, tmp_path / "a.csv"))) == expected


def test_missing_values_are_counted_and_an_empty_column_stops_a_file_of_20_rows(model, tmp_path):
    output_path = tmp_path / "out.csv"
    table = make_table(20).assign(age=None, glucose=None)
    summary = write_predictions(model, table[:19], output_path)
    assert '"age" in 19 rows, "glucose" in 19 rows' in summary.findings[0].message
    with pytest.raises(RiskflockError, match='column "age" is missing in all 20 rows'):
        write_predictions(model, table, output_path)
    assert len(pd.read_csv(output_path)) == 19
    table.loc[19, "age"] = 50
    assert write_predictions(model, table, output_path).row_count == 20


@pytest.mark.parametrize(
    "content",
    [
        b"SQLite format 3\0\x10\0",
        b"age,risk,label\n50,0.5,1\n",
        b"risk,label,outside_training,imputed_predictors,model_version,my notes\n",
        b"notes,risk,label,outside_training,imputed_predictors,model_version\n",
        b"risk,notes,label,outside_training\n",
        b"risk_factor,risk,label,outside_training\n",
        b"risk,label,outside_training,predictor_1\n",
        b"outside_training\n",
    ],
)
def test_a_file_that_predict_did_not_write_is_not_replaced(model, content, tmp_path):
    (tmp_path / "out.csv").write_bytes(content)
    with pytest.raises(RiskflockError, match="did not write"):
        write_predictions(model, make_table(), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == content


def test_a_table_that_was_joined_with_predictions_is_not_replaced(model, tmp_path):
    table = make_table()
    output_path = write_csv(table.join(model.predict(table)), tmp_path / "out.csv")
    expected = output_path.read_bytes()
    with pytest.raises(RiskflockError, match="did not write"):
        write_predictions(model, table, output_path)
    assert output_path.read_bytes() == expected


@pytest.mark.parametrize(
    "header",
    [
        "",
        "patient_id,risk,label,outside_training",  # release 0.2.0
        "risk,label,outside_training,predictor_1,contribution_1",
        "prediction,outside_training,imputed_predictors,predictor_1,contribution_1,model_version",
        "risk_a,risk_b,risk_c,label,outside_training,imputed_predictors,model_version",
        "risk_a,risk_b,label_a,label_b,grade_a,grade_b,primary,secondary,outside_training",
    ],
)
def test_an_output_of_any_model_or_release_is_replaced(model, header, tmp_path):
    (tmp_path / "out.csv").write_text(header)
    assert write_predictions(model, make_table(5), tmp_path / "out.csv").row_count == 5


def test_an_output_with_id_columns_is_replaced_only_if_they_are_requested_again(model, tmp_path):
    table_path = write_csv(make_table(), tmp_path / "table.csv")
    for _ in range(2):
        predict_file(model, table_path, tmp_path / "out.csv", ReadSettings(), ["AGE"])
    with pytest.raises(RiskflockError, match="other --id columns"):
        predict_file(model, table_path, tmp_path / "out.csv", ReadSettings())


def test_a_rerun_keeps_the_mode_and_a_link_and_removes_its_temporary_files(model, tmp_path):
    output_path = tmp_path / "out.csv"
    write_predictions(model, make_table(5), output_path)
    output_path.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(output_path)
    for name in (".out.csv.4242.draft", ".notes.draft", ".other.csv.4242.draft"):
        (tmp_path / name).write_text("rows")
    write_predictions(model, make_table(7), tmp_path / "link.csv")
    assert len(pd.read_csv(output_path)) == 7
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o600
    actual = sorted(path.name for path in tmp_path.glob(".*"))
    assert actual == [".notes.draft", ".other.csv.4242.draft"]


def test_git_ignores_the_output(model, tmp_path):
    run_command(tmp_path, "git", "init", "--quiet")
    (tmp_path / ".gitignore").write_text("table.csv")
    for _ in range(2):
        write_predictions(model, make_table(), tmp_path / "risks [1].csv")
    assert run_command(tmp_path, "git", "status", "--porcelain") == "?? .gitignore\n"
    assert (tmp_path / ".gitignore").read_text().count("risks") == 2  # and its temporary file
