"""Unmodified public clinical tables, from RISKFLOCK_TABLES. They cannot be redistributed."""

import json
import shlex

import pandas as pd
import pytest
from helpers import invoke_cli

from riskflock import read_table
from riskflock.datasets import PIMA

pytestmark = pytest.mark.slow

COMPLICATION_COLUMNS = "FIBR_PREDS PREDS_TAH JELUD_TAH FIBR_JELUD A_V_BLOK OTEK_LANC RAZRIV DRESSLER ZSN REC_IM P_IM_STEN"  # fmt: skip
LABEL_OPTIONS = " ".join(f"--outcome label{number}" for number in range(1, 7))

STUDY_OPTIONS = ("--models", "logistic", "--trials", 0, "--repeats", 1)
# Each case is (path, options, row count, event count or else the outcome type).
STUDIES = [
    ("papers/nephropathy.csv", "--outcome NEFRO --params type2.yaml", 124, 73),
    ("papers/pd_speech_features.csv", "--outcome class", 756, 564),
    ("papers/parkinsons_telemonitoring.tsv", "--outcome total_UPDRS --drop motor_UPDRS", 5875, "regression"),
    ("papers/CHD_49.arff", LABEL_OPTIONS, 555, "multilabel"),
    ("papers/mi_complications.csv", f"--outcome {COMPLICATION_COLUMNS.replace(' ', ' --outcome ')} --drop LET_IS", 1700, "multilabel"),
    ("suite/heart.csv", "--outcome num --positive 1 --positive 2 --positive 3 --positive 4 --site dataset", 920, 509),
    ("suite/alzheimer.csv", "--outcome Class --positive Impaired", 333, 91),
    ("suite/wdbc.csv", "--outcome diagnosis --positive M", 569, 212),
    ("suite/hypothyroid.csv", "--outcome column_1 --positive hypothyroid", 3163, 151),
    ("suite/hepatitis.csv", "--outcome column_1 --positive 1", 155, 32),
    ("suite/liver.csv", "--outcome Label --positive 1", 583, 416),
    ("suite/hypertension.csv", "--outcome high_bp", 4996, 1236),
    ("suite/dermatology.dat", "--outcome Class", 358, "multiclass"),
    ("as-saved/pima_semicolon_decimal_comma.csv", "--outcome diabetes", 768, 268),
    ("as-saved/ppg_bp.xlsx", "--outcome Hypertension --drop 'Systolic Blood Pressure(mmHg)'", 219, "multiclass"),
    ("as-saved/z_alizadeh_sani.xlsx", "--outcome Cath --positive Cad", 303, 216),
    ("as-saved/pcos.xlsx", "--outcome 'PCOS (Y/N)' --missing 1.99.", 541, 177),
    ("as-saved/electric.sav", "--outcome CHD --drop FIRSTCHD --drop DAYOFWK --drop VITAL10", 240, 120),
    ("as-saved/heart_va.data", "--outcome column_14", 200, "multiclass"),
]  # fmt: skip
IDENTIFIER_COLUMNS = {
    "nephropathy": {"N"},
    "pd_speech_features": {"id"},
    "parkinsons_telemonitoring": {"subject#"},
    "mi_complications": {"ID"},
    "heart": {"id"},
    "wdbc": {"id"},
    "hypertension": {"seqn"},
    "ppg_bp": {"Num.", "subject_ID"},
    "pcos": {"Sl. No", "Patient File No."},
    "electric": {"CASEID"},
}
# Every other table has one patient for each row.
PATIENT_COUNTS = {
    # The number of distinct identifiers.
    "pd_speech_features": 252,
    "parkinsons_telemonitoring": 42,
    # The number of distinct predictor rows, since duplicate rows count as one patient.
    "CHD_49": 554,
    "heart": 918,
    "heart_va": 199,
    "liver": 570,
    # Rows that repeat another's laboratory values, with small changes elsewhere, are grouped too.
    "hypothyroid": 2895,
    "pcos": 520,
}


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A shared working directory, so that the MLflow store is created only once."""
    directory = tmp_path_factory.mktemp("real")
    (directory / "type2.yaml").write_text("table: {filters: {TIPO: 2}}")
    return directory


@pytest.mark.parametrize(
    ("relative_path", "options", "row_count", "expected_outcome"),
    STUDIES,
    ids=[relative_path for relative_path, *_ in STUDIES],
)
def test_a_study_runs_on_the_unmodified_table(
    relative_path, options, row_count, expected_outcome, real_tables, project_directory, monkeypatch
):
    monkeypatch.chdir(project_directory)
    path = real_tables / relative_path

    invoke_cli("run", path, *shlex.split(options), *STUDY_OPTIONS, "--out", "out")

    cohort = json.loads((project_directory / "out" / "cohort.json").read_text())
    assert cohort["rows"] == row_count
    assert cohort["patients"] == PATIENT_COUNTS.get(path.stem, row_count)
    outcome = cohort["model_input"]["outcome"]
    if outcome["kind"] == "binary":
        event_class = outcome["classes"][0][1]
        assert cohort["events"][str(event_class)] == expected_outcome
    else:
        assert outcome["kind"] == expected_outcome
    identifiers = {column["name"] for column in cohort["columns"] if column["role"] == "identifier"}
    assert identifiers == IDENTIFIER_COLUMNS.get(path.stem, set())


@pytest.mark.parametrize(
    ("relative_path", "options", "expected"),
    [
        ("as-saved/electric.sav", "--outcome CHD", '"FIRSTCHD" alone predicts'),
        ("as-saved/ppg_bp.xlsx", "--outcome Hypertension", '"Systolic Blood Pressure(mmHg)" alone'),
        ("as-saved/pcos.xlsx", "--outcome 'PCOS (Y/N)'", '"1.99.", line 125'),
    ],
)
def test_known_data_errors_stop_a_study(relative_path, options, expected, real_tables):
    assert expected in invoke_cli(
        "check", real_tables / relative_path, *shlex.split(options), fails=True
    )


def test_known_format_irregularities_are_parsed_and_reported(real_tables):
    directory = real_tables / "as-saved"
    decimal_comma_table = read_table(directory / "pima_semicolon_decimal_comma.csv")
    assert (
        decimal_comma_table.iloc[:, :8].to_numpy() == pd.read_csv(PIMA).iloc[:, :8].to_numpy()
    ).all()
    assert read_table(directory / "heart_va.data").isna().sum().sum() == 698
    pcos_output = invoke_cli(
        "check", directory / "pcos.xlsx", "--outcome", "PCOS (Y/N)", "--missing", "1.99."
    )
    assert '"#NAME?" (1,363)' in pcos_output
    assert "no name and only 2 cells" in pcos_output
    nephropathy_output = invoke_cli(
        "check", real_tables / "papers/nephropathy.csv", "--outcome", "NEFRO"
    )
    assert '"A1C" has 1 value far from the rest (the farthest: line 65)' in nephropathy_output
