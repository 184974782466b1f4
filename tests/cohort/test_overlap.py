"""Recognising training patients in an external cohort, by identifiers and by values."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from helpers import make_cohort, train_model, write_csv

from riskflock.cohort.external import ExternalTable, read_external_cohort
from riskflock.cohort.overlap import count_overlapping_rows, estimate_overlap
from riskflock.cohort.shared_identifiers import match_identifiers
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.independence import find_original_content

ROW_COUNT = 300
ROW_NUMBERS = np.arange(1, ROW_COUNT + 1)


def make_labs(seed):
    """Return twelve measurements, and an outcome that is unrelated to them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((ROW_COUNT, 12)).round(2)).add_prefix("lab")
    return table.assign(event=rng.integers(2, size=ROW_COUNT))


def make_next_visits(table, noise_sd):
    noise = np.random.default_rng(9).normal(0, noise_sd, (ROW_COUNT, 12))
    return (table.filter(like="lab") + noise).round(2).assign(event=table["event"])


@pytest.fixture(scope="module")
def read_cohort(tmp_path_factory):
    path = tmp_path_factory.mktemp("overlap") / "table.csv"
    model = train_model(write_csv(make_labs(0), path))

    def read_table(table, **options):
        source = ExternalTable(write_csv(table, path), ReadSettings(), **options)
        return read_external_cohort(source, model, None)

    return read_table


def count_identifier_matches(external, training):
    match = match_identifiers(
        external.cohort, external.identifiers, training.cohort, training.identifiers
    )
    return match.row_mask.sum()


def count_value_matches(external, training):
    overlap = estimate_overlap(external.cohort, training.cohort)
    return count_overlapping_rows(overlap.duplicate_mask, overlap.excess_count)


@pytest.mark.parametrize(
    ("training_format", "column", "external_format"),
    [
        ("RX{:05}", "patient_id", " rx{:05}"),
        ("RX{:05}", "code", "RX{:05}"),
        ("{:06}", "PATIENT_ID", "{}.0"),
        ("{}", "mrn", "{}"),
        ("123456789012345{:03}", "patient_id", "123456789012345{:03}"),
    ],
)
def test_identifiers_match_in_any_notation_and_under_another_name(
    training_format, column, external_format, read_cohort
):
    training_ids = [training_format.format(number) for number in ROW_NUMBERS]
    external_ids = [external_format.format(number) for number in ROW_NUMBERS + 260]
    training = read_cohort(make_labs(0).assign(patient_id=training_ids))
    external = read_cohort(make_labs(1).assign(**{column: external_ids}))
    assert count_identifier_matches(external, training) == 40


def test_blank_identifiers_do_not_match(read_cohort):
    training = read_cohort(make_labs(0).assign(mrn=["unknown", None, *ROW_NUMBERS[2:]]))
    external = read_cohort(make_labs(1).assign(mrn=["unknown", None, *ROW_NUMBERS[2:] + 500]))
    assert count_identifier_matches(external, training) == 0


@pytest.mark.parametrize(
    "columns",
    [
        {"id": ROW_NUMBERS},
        {"patient_id": ROW_NUMBERS},
        {"surname": [f"Name{number}x" for number in ROW_NUMBERS]},
    ],
)
def test_row_numbers_and_names_match_only_if_the_paired_rows_are_alike(columns, read_cohort):
    training = read_cohort(make_labs(0).assign(**columns))
    new_table = make_labs(1).assign(**columns)
    assert count_identifier_matches(read_cohort(new_table), training) == 0
    visits = read_cohort(make_next_visits(make_labs(0), 2).assign(**columns))
    assert count_identifier_matches(visits, training) == ROW_COUNT


def test_row_numbers_do_not_match_because_both_tables_are_sorted(read_cohort):
    training, external = (
        read_cohort(make_labs(seed).sort_values(["event", "lab0"]).assign(id=ROW_NUMBERS))
        for seed in (0, 1)
    )
    assert count_identifier_matches(external, training) == 0


def test_the_first_serial_numbers_match_if_the_others_continue_the_series(read_cohort):
    training = read_cohort(make_labs(0).assign(patient_id=ROW_NUMBERS))
    patient_ids = np.where(ROW_NUMBERS <= 40, ROW_NUMBERS, ROW_NUMBERS + ROW_COUNT)
    external = read_cohort(make_labs(1).assign(patient_id=patient_ids))
    assert count_identifier_matches(external, training) == 40


def test_other_visits_are_recognised_without_an_identifier(read_cohort):
    visits = read_cohort(make_next_visits(make_labs(0), 0.2))
    assert count_value_matches(visits, read_cohort(make_labs(0))) > 0.9 * ROW_COUNT


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.5, 0), (2, 0), (1, 1.5)])
def test_new_patients_are_independent_despite_drift(scale, shift, read_cohort):
    table = make_labs(1)
    table.iloc[:, :12] = (table.iloc[:, :12] * scale + shift).round(2)
    assert count_value_matches(read_cohort(table), read_cohort(make_labs(0))) == 0


@pytest.mark.parametrize(("copy_count", "expected"), [(1, 0), (3, 0), (4, 4), (300, 300)])
def test_copies_above_one_percent_of_the_rows_are_an_overlap(copy_count, expected, read_cohort):
    table = pd.concat([make_labs(0)[:copy_count], make_labs(1)[copy_count:]])
    assert count_value_matches(read_cohort(table), read_cohort(make_labs(0))) == expected


def test_copies_with_another_outcome_are_an_overlap_although_single_matches_can_be_chance(
    read_cohort,
):
    table = make_labs(0)
    table.iloc[:, :12] = (table.iloc[:, :12] > 0).astype(float)
    follow_up = table.assign(event=1 - table["event"])
    assert count_value_matches(read_cohort(follow_up), read_cohort(table)) == ROW_COUNT


def test_two_columns_can_exchange_names(read_cohort):
    table = make_labs(1)
    renames = {"LAB0": "lab1", "lab1": "lab0"}
    swapped = read_cohort(table.rename(columns={"lab0": "lab1", "lab1": "lab0"}), renames=renames)
    np.testing.assert_array_equal(swapped.cohort.X, read_cohort(table).cohort.X)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("has_last_line_end", [True, False])
def test_a_table_is_recovered_after_rows_are_appended(line_end, has_last_line_end, tmp_path):
    lines = make_cohort(8).to_csv().splitlines()
    original = (line_end.join(lines[:5]) + line_end * has_last_line_end).encode()
    path = tmp_path / "a.csv"
    path.write_bytes(line_end.join(lines).encode())
    assert find_original_content(path, hashlib.sha256(original).hexdigest()) == original
    assert find_original_content(path, hashlib.sha256(original[1:]).hexdigest()) is None
