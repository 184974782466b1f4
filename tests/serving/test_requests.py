"""An invalid request gets a 4xx response that names the cause and does not echo the record."""

import json

import numpy as np
import pytest
from helpers import invoke_model, make_cohort, train_model, write_csv

from riskflock.serving import bulk

RECORD = {"age": 50, "glucose": 5.5, "weight": 3070.125, "sex": "male", "smoker": "never"}
HEADER = "age,glucose,weight,sex,smoker\n"
ROW = "50,5.5,3070.125,male,never\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(write_csv(make_cohort(), tmp_path_factory.mktemp("model") / "a.csv"))


@pytest.fixture(autouse=True, params=["general", "bulk"])
def decoder(request, monkeypatch):
    """Run each test with the decoders of small requests, and with those of large ones."""
    if request.param == "bulk":
        monkeypatch.setattr(bulk, "MIN_BULK_BYTES", 0)


def build_split(*rows):
    return {"dataframe_split": {"columns": [*RECORD, "note"], "data": rows}}


def build_records(**changes):
    return {"dataframe_records": [RECORD, RECORD | changes]}


def assert_rejected(response, message):
    status, body = response
    assert status == 400
    assert body["error_code"] == "INVALID_PARAMETER_VALUE"
    assert body["model_version"] == 1
    assert message in body["message"]
    assert "3070" not in body["message"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            {"dataframe_records": [RECORD, {key.title(): value for key, value in RECORD.items()}]},
            'record 2 lacks the key "age"',
        ),
        ({"instances": [RECORD, {"weight": 3070.125}]}, "record 2 lacks the key"),
        ({"inputs": {"Age": [50], "weight": [3070.125]}}, 'It has "Age"'),
        ({"inputs": RECORD | {"age": [50, 60]}}, 'has 1 cell, but "age" has 2'),
        (build_records(age=True), '"age", record 2: "true" is not a number'),
        (build_records(age=RECORD), '"{...}" is not a number'),
        (build_records(sex=[RECORD]), '"[...]" is not one of'),
        (build_records(age="~4"), "is not a number"),
        (build_records() | {"params": {"explain": -1}}, "explain should be"),
        (build_records() | {"params": {"explain": 1.5}}, "explain should be"),
        (build_records() | {"params": [3]}, '"params" must be an object'),
        ({"dataframe_records": []}, "no rows"),
        ({"dataframe_records": RECORD}, "a list of objects"),
        ({"inputs": [list(RECORD.values())]}, "a list of objects"),
        (
            {"dataframe_split": {"columns": list(RECORD), "data": [list(RECORD.values())[:-1]]}},
            "row 1 has 4 cells",
        ),
        ({"dataframe_split": {"data": [list(RECORD.values())]}}, 'must have "columns"'),
        (
            {"dataframe_split": {"columns": [*RECORD, "age"], "data": [[*RECORD.values(), 9]]}},
            'is called "age"',
        ),
        (build_split([True, 5.5, 3070.125, "male", "never", 0]), '"true" is not a number'),
        (build_split([[50, 5.5], 3070.125, "male", "never", 0]), "row 1 has 5 cells"),
        (build_split([*RECORD.values(), 0], []), "row 2 has 0 cells"),
        (build_split([*RECORD.values(), 0], 7), 'must have "columns"'),
        (build_split(), "no rows"),
        (build_records() | {"inputs": [RECORD]}, "exactly one of"),
        ([RECORD], "exactly one of"),
        (json.dumps(build_records())[:-3], "not valid JSON"),
        (b"\xff", "not valid JSON"),
        pytest.param('{"inputs": ' + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_invalid_json_request_is_rejected(model, content, message):
    assert_rejected(invoke_model(model, content), message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (HEADER + ROW.replace("5.5", "5,5"), "line 2 has 6 cells, but the header has 5"),
        (HEADER + ROW + ROW.replace("5.5,", ""), "line 3 has 4 cells"),
        (HEADER + ROW + ROW.replace("5.5", "~4"), '"glucose", record 2: "~4" is not a number'),
        (HEADER + ROW.replace("male", "None"), '"sex", record 1: "None" is not one of'),
        (HEADER.replace("age", "Age", 1) + ROW, 'missing: "age"'),
        (HEADER + ROW.replace("never", '"never'), "unclosed quote"),
        (HEADER.replace("\n", ",age\n") + ROW.replace("\n", ",90\n"), 'is called "age"'),
        (HEADER, "no rows"),
        ((HEADER + ROW).encode("utf-16"), "not UTF-8"),
        ("", "empty"),
    ],
)
def test_an_invalid_csv_request_is_rejected(model, body, message):
    assert_rejected(invoke_model(model, body, "text/csv"), message)


def test_an_invalid_parquet_request_is_rejected(model):
    response = invoke_model(model, HEADER + ROW, "application/vnd.apache.parquet")
    assert_rejected(response, "not valid Parquet")


@pytest.mark.parametrize("content_type", ["", "text/plain", "text/csv; charset=latin-1"])
def test_another_content_type_is_rejected(model, content_type):
    assert invoke_model(model, HEADER + ROW, content_type)[0] == 415


@pytest.mark.parametrize("prefix", ["", "\ufeff", "\n"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\n\n"])
def test_a_csv_request_has_one_prediction_for_each_row(model, prefix, line_end):
    lines = [HEADER.replace("\n", ",note,note\n"), ",,,,,,\n", ROW.replace("\n", ",a,b\n")]
    body = prefix + "".join(lines).replace("\n", line_end)
    blank, actual = invoke_model(model, body, "text/csv")[1]["predictions"]
    assert blank["imputed_predictors"] == "age; glucose; sex; smoker; weight"
    assert actual == pytest.approx(invoke_model(model, build_records())[1]["predictions"][0])


@pytest.mark.parametrize("note", ["a, b", "],[", 'x"y', "a\nb", "\u00e9", [1, [2]], {"a": 1}, None])
def test_an_unused_column_can_hold_any_value(model, note):
    expected = invoke_model(model, build_records())
    row = [*RECORD.values(), note]
    assert invoke_model(model, json.dumps(build_split(row, row), indent=1)) == expected
    assert invoke_model(model, build_records(note=note)) == expected


def test_regular_bodies_take_the_bulk_decoders(model):
    row = [*RECORD.values(), "a, b"]
    for content in (build_split(row, row), build_records(age=None)):
        columns, _ = bulk.decode_json(json.dumps(content).encode(), model.schema)
        assert columns["weight"].tolist() == [3070.125] * 2


def test_names_with_quotes_are_decoded_and_encoded(tmp_path):
    table = make_cohort().rename(columns={"age": 'age "now"'})
    table["event"] = np.resize(['a"b', "c\\d", "e"], 160)
    model = train_model(write_csv(table, tmp_path / "a.csv"))
    status, body = invoke_model(model, {"dataframe_records": table[1:2].to_dict("records")})
    assert (status, list(body["predictions"][0])[:2]) == (200, ['risk_a"b', "risk_c\\d"])
