"""The table of the development cohort's stored aggregates beside an external cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame

from riskflock.report.data import SourceTable
from riskflock.report.sections.cohort_comparison import (
    DevelopmentCohort,
    build_cohort_comparison_table,
)
from riskflock.stats.profile import Profile
from riskflock.stats.summaries import Moments


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """100 development rows, then 100 validation rows."""
    rng = np.random.default_rng(0)
    columns = {
        "smoker": np.repeat([1, 0, 1, 0], [20, 80, 50, 50]),
        "age": np.r_[rng.normal(50, 10, 100), rng.normal(56, 12, 90), [np.nan] * 10],
        "ward": np.repeat(list("abcdabcd"), [50, 30, 10, 10, 60, 30, 9, 1]),
        "fraction": rng.choice([0, 0.5, 1], 200),
        "dose": np.r_[rng.integers(0, 9, 100), [0] * 99, 7],
        "event": np.r_[rng.permutation(100) < 30, rng.permutation(100) < 40] * 1,
    }
    return check_frame(pd.DataFrame(columns), tmp_path_factory.mktemp("cohorts")).cohort


def build_rows(cohort, **development_changes):
    first = cohort.select_rows(np.arange(100))
    profiles = [
        Profile.from_values(values, len(predictor.level_names))
        for predictor, values in zip(cohort.schema.predictors, first.X.T, strict=True)
    ]
    development = DevelopmentCohort(100, profiles, {"event": Moments.from_values(first.y)})
    names = ["smoker", "age", "ward", "fraction", "dose"]
    source = SourceTable("b", "", 100, [], cohort.select_rows(np.arange(100, 200)), names)
    table = build_cohort_comparison_table(replace(development, **development_changes), source)
    return {row[0].strip(): row[1:] for row in table.rows}


def test_counts_and_differences_equal_those_of_the_rows(cohort):
    rows = build_rows(cohort)
    assert list(rows)[:5] == ["Rows", "Outcome: event", "smoker = 1", "age", "missing"]
    # 0.1 / sqrt((0.21 + 0.24) / 2) and 0.3 / sqrt((0.16 + 0.25) / 2)
    assert rows["Outcome: event"] == ["30 (30.0%)", "40 (40.0%)", "0.21"]
    assert rows["smoker = 1"] == ["20 (20.0%)", "50 (50.0%)", "0.66"]
    assert rows["missing"] == ["0 (0.0%)", "10 (10.0%)", ""]
    ages = cohort.X[:, [predictor.name for predictor in cohort.schema.predictors].index("age")]
    first, second = ages[:100], ages[100:190]
    expected = abs(first.mean() - second.mean()) / np.sqrt(
        (first.var(ddof=1) + second.var(ddof=1)) / 2
    )
    assert rows["age"][0] == f"{first.mean():.4g} ± {first.std(ddof=1):.3g}"
    assert rows["age"][2] == f"{expected:.2f}"
    assert "±" in rows["fraction"][0]


def test_no_cell_describes_one_patient(cohort):
    rows = build_rows(cohort)
    assert not {"c", "d"} & set(rows)
    assert rows["(other levels)"] == ["20 (20.0%)", "10 (10.0%)", ""]
    assert rows["dose"][1:] == ["near-constant", ""]


def test_an_earlier_releases_model_lacks_only_the_outcome(cohort):
    expected = build_rows(cohort) | {"Outcome: event": ["not recorded", "40 (40.0%)", ""]}
    assert build_rows(cohort, outcomes={}) == expected
