"""The default number of repeats of the outer validation."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import check_frame, make_cohort

from riskflock.model_selection.settings import ValidationSettings


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return check_frame(make_cohort(), tmp_path_factory.mktemp("study"), validation__repeats=None)


def test_a_small_table_has_four_repeats(study):
    assert ValidationSettings().repeats is None
    assert [fold.repeat for fold in study.folds] == sorted([0, 1, 2, 3] * 5)
    assert "4 repeats" in study.summary.design


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1000, 30), 4), ((1300, 30), 3), ((2000, 30), 2), ((2001, 30), 1), ((500, 5000), 1)],
)
def test_a_longer_or_wider_table_has_fewer_repeats_unless_they_are_stated(shape, expected, study):
    cohort = replace(study.cohort, X=np.empty(shape))
    assert ValidationSettings().resolve_repeat_count(cohort) == expected
    assert ValidationSettings(repeats=7).resolve_repeat_count(cohort) == 7


def test_a_hold_out_and_a_split_by_site_or_time_have_one_repeat(study):
    assert ValidationSettings(holdout=0.3).resolve_repeat_count(study.cohort) == 1
    for name in ("sites", "times"):
        cohort = replace(study.cohort, **{name: np.arange(160) % 4})
        assert ValidationSettings().resolve_repeat_count(cohort) == 1
