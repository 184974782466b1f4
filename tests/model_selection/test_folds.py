"""Outer folds, bootstrap samples and the sample of patients that is used for tuning."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, make_cohort, make_settings, write_csv

from riskflock.errors import RiskflockError
from riskflock.model_selection.folds import make_bootstrap_folds, make_inner_folds, sample_patients
from riskflock.study.check import check_table

DESIGNS = [{}, {"validation__holdout": 0.3}, {"table__site": "site"}, {"table__time": "day"}]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%Y年%m月%d日"]


def test_the_tuning_sample_has_whole_patients_and_enough_events(tmp_path):
    table = make_cohort(6000).assign(patient_id=np.arange(6000) // 3)
    cohort = check_frame(table, tmp_path).cohort
    sample = sample_patients(cohort, 3000, 0)
    assert len(sample.y) == 3000
    assert set(np.unique_counts(sample.groups).counts) == {3}
    imbalanced_cohort = replace(cohort, y=(np.arange(6000) % 40 == 0).astype(int), groups=None)
    assert sample_patients(imbalanced_cohort, 1500, 0).y.sum() == 100


def test_a_bootstrap_sample_is_stratified_and_no_inner_fold_separates_its_copies(tmp_path):
    cohort = check_frame(make_cohort(), tmp_path).cohort
    original_fold, *resampled_folds = make_bootstrap_folds(cohort, 5, 0)
    assert original_fold.train.tolist() == list(range(160))
    for fold in resampled_folds:
        training = fold.select_training_rows(cohort)
        assert training.y.sum() == cohort.y.sum()
        assert 85 < len(set(fold.train)) < 120
        for inner_fold in make_inner_folds(training, 3, 0):
            assert set(training.rows[inner_fold.train]).isdisjoint(training.rows[inner_fold.test])


def test_repeated_folds_are_distinct_stratified_partitions(tmp_path):
    study = check_frame(make_cohort(163), tmp_path, validation__repeats=2)
    for folds in (study.folds[:5], study.folds[5:]):
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(163))
        assert np.ptp([study.cohort.y[fold.test].sum() for fold in folds]) <= 1
        assert all(sorted([*fold.train, *fold.test]) == list(range(163)) for fold in folds)
    assert not np.array_equal(study.folds[0].test, study.folds[5].test)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("id_column", "group_settings"), [("who", {"table__group": "who"}), ("patient_id", {})]
)
def test_no_split_separates_a_patients_rows_or_duplicate_rows(
    design, id_column, group_settings, tmp_path
):
    rng = np.random.default_rng(0)
    table = make_cohort(300)
    table.iloc[280:] = table.iloc[:20].to_numpy()
    table[id_column] = rng.integers(1000, 1250, 300)
    split_columns = {"site": rng.choice(["a", "b", "c"], 300), "day": rng.integers(100, size=300)}
    for name, values in split_columns.items():
        if name in design.values():
            table[name] = values

    study = check_frame(table, tmp_path, **design, **group_settings)

    assert study.folds
    for fold in study.folds:
        assert set(table[id_column][fold.train]).isdisjoint(table[id_column][fold.test])
        assert set(fold.train % 280).isdisjoint(fold.test % 280)


def test_a_holdout_is_a_stratified_fraction_of_the_rows(tmp_path):
    table = make_cohort(200)
    (fold,) = check_frame(table, tmp_path, validation__holdout=0.25).folds
    assert (len(fold.test), len(fold.train)) == (50, 150)
    assert table["event"][fold.test].mean() == pytest.approx(table["event"].mean(), abs=0.02)


def test_each_site_is_held_out_once_and_is_not_a_predictor(tmp_path):
    table = make_cohort(200)
    study = check_frame(table, tmp_path, table__site="smoker")
    assert [table["smoker"][fold.test].nunique() for fold in study.folds] == [1, 1, 1]
    assert "smoker" not in [predictor.name for predictor in study.cohort.schema.predictors]


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_a_temporal_split_holds_out_the_latest_rows(date_format, tmp_path):
    dates = pd.date_range("2020-01-01", periods=200)[np.random.default_rng(0).permutation(200)]
    table = make_cohort(200).assign(seen=dates.strftime(date_format))
    (fold,) = check_frame(table, tmp_path, table__time="seen").folds
    assert dates[fold.train].max() < dates[fold.test].min()
    assert len(fold.test) == 60


def test_dates_with_an_ambiguous_day_and_month_require_a_format(tmp_path):
    dates = [f"{month}/{day}/2020" for month in range(1, 13) for day in range(1, 13)]
    path = write_csv(make_cohort(144).assign(seen=dates), tmp_path / "cohort.csv")
    with pytest.raises(RiskflockError, match="--date-format"):
        check_table(make_settings(path, table__time="seen"))
    settings = make_settings(path, table__time="seen", table__date_format="%m/%d/%Y")
    (fold,) = check_table(settings).folds
    assert fold.test.min() == 101
