"""One tuned fit: independence from the held-out rows, reproducibility and privacy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    check_frame,
    compute_performance,
    fit_on_all_rows,
    make_cohort,
    make_cohort_with_outcome,
)
from numpy.testing import assert_array_equal
from sklearn import config_context, metrics

from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.scheduler import FitPlan, FitScheduler, Resources
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.networks import SwarmBP
from riskflock.models.search_space import (
    DEFAULT_MODELS,
    MODEL_REGISTRY,
    is_swarm_model,
    list_trained_models,
    parse_search_space,
)

TWO_TRIALS = TuningSettings(trials=2, inner_folds=2, sensitivity=0.8)
NO_TUNING = TuningSettings(trials=0)
CLASSIFIER_NAMES = [
    name
    for name, spec_class in MODEL_REGISTRY.items()
    if spec_class.supports_classification and not spec_class.member_names
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return check_frame(make_cohort(), tmp_path_factory.mktemp("study"))


@pytest.mark.parametrize("model", CLASSIFIER_NAMES)
def test_held_out_labels_and_other_held_out_rows_do_not_affect_predictions(model, study, tmp_path):
    """The file is modified, not the cohort, so that reading the table is covered too."""
    fold = study.folds[0]
    table = make_cohort()
    modified_indices = fold.test[5:]
    table.loc[fold.test, "event"] = 1 - table.loc[fold.test, "event"]
    table.loc[modified_indices, "weight"] *= 1000
    table.loc[modified_indices, ["age", "smoker"]] = np.nan, "cigars"
    table["unseen"] = np.where(table.index.isin(modified_indices), table.index, 0)
    modified_cohort = check_frame(table, tmp_path).cohort
    space = parse_search_space(model, {})

    expected = fit_fold(space, study.cohort, fold, TWO_TRIALS, 0)
    actual = fit_fold(space, modified_cohort, fold, TWO_TRIALS, 0)

    assert_array_equal(actual.predicted[:5], expected.predicted[:5])
    assert actual.record.trials == expected.record.trials
    assert actual.record.threshold == expected.record.threshold > 0
    assert not np.array_equal(actual.predicted[5:], expected.predicted[5:])


def test_a_training_label_affects_predictions(study):
    fold = study.folds[0]
    space = parse_search_space("ssa-bp", {})
    flipped_labels = study.cohort.y ^ (np.arange(160) == fold.train[0])

    original = fit_fold(space, study.cohort, fold, NO_TUNING, 0)
    modified = fit_fold(space, replace(study.cohort, y=flipped_labels), fold, NO_TUNING, 0)

    assert (original.predicted != modified.predicted).all()


def test_one_and_two_workers_produce_equal_predictions(study, tmp_path):
    spaces = [parse_search_space(model, {}) for model in DEFAULT_MODELS]
    plan = FitPlan(study.cohort, study.folds[:2], TWO_TRIALS, 0)
    fingerprints = dict.fromkeys(DEFAULT_MODELS, "x")

    def collect_predictions(jobs):
        scheduler = FitScheduler(plan, spaces, fingerprints, tmp_path / str(jobs), Resources(jobs))
        with scheduler.submit_tasks() as fits:
            return {(model, index): fit.predicted.tobytes() for model, index, fit in fits}

    expected = collect_predictions(1)
    assert len(expected) == 2 * len(DEFAULT_MODELS)
    assert collect_predictions(2) == expected


def test_the_callers_pandas_output_setting_does_not_affect_a_fit(study):
    space = parse_search_space("logistic", {})
    expected = fit_fold(space, study.cohort, study.folds[0], NO_TUNING, 0)
    with config_context(transform_output="pandas"):
        actual = fit_fold(space, study.cohort, study.folds[0], NO_TUNING, 0)
    assert_array_equal(actual.predicted, expected.predicted)


def test_every_leaf_of_a_stored_tree_has_several_patients(tmp_path):
    patient_indices = np.arange(480) // 8
    table = make_cohort(60).loc[patient_indices].assign(patient_id=patient_indices)
    table["weight"] += np.arange(480) % 8
    cohort = check_frame(table, tmp_path).cohort

    pipeline = fit_on_all_rows(parse_search_space("decision-tree", {"min_samples_leaf": 3}), cohort)

    leaves = pd.DataFrame(pipeline[-1].apply(pipeline[0].transform(cohort.X)))
    assert leaves.nunique().min() > 3
    for tree in leaves:
        assert pd.Series(cohort.groups).groupby(leaves[tree]).nunique().min() > 1


def test_an_svm_is_not_calibrated_on_a_patients_other_visits(tmp_path):
    rng = np.random.default_rng(0)
    patient_indices = np.arange(400) // 5
    X = rng.normal(size=(80, 8))[patient_indices] + rng.normal(0, 0.05, (400, 8))
    y = rng.integers(0, 2, 80)[patient_indices]
    table = pd.DataFrame(X).add_prefix("x").assign(patient_id=patient_indices, event=y)
    # Shuffled, because a patient's visits are not adjacent in a clinic's file.
    noise_study = check_frame(table.sample(frac=1, random_state=0), tmp_path)
    space = parse_search_space("svm", {})

    losses = []
    for fold in noise_study.folds:
        predicted = fit_fold(space, noise_study.cohort, fold, NO_TUNING, 0).predicted
        losses.append(metrics.log_loss(noise_study.cohort.y[fold.test], predicted))

    assert np.mean(losses) < 0.8  # an uninformative model has 0.69


@pytest.mark.parametrize("model", MODEL_REGISTRY)
def test_a_model_has_a_unique_description_and_the_correct_family(model):
    descriptions = [spec_class.description for spec_class in MODEL_REGISTRY.values()]
    assert descriptions.count(MODEL_REGISTRY[model].description) == 1
    assert is_swarm_model(model) == issubclass(MODEL_REGISTRY[model], SwarmBP)


def test_every_default_model_has_chance_auc_on_noise(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((600, 15))).add_prefix("x")
    table["event"] = rng.integers(2, size=600)
    noise_study = check_frame(table, tmp_path, validation__folds=3)
    for model in list_trained_models(DEFAULT_MODELS):
        space = parse_search_space(model, {})
        risks = np.empty(600)
        for fold in noise_study.folds:
            fit = fit_fold(space, noise_study.cohort, fold, TWO_TRIALS, 0)
            risks[fold.test] = fit.predicted[:, 0]
        auc = metrics.roc_auc_score(noise_study.cohort.y, risks)
        assert auc == pytest.approx(0.5, abs=0.07), model  # three standard errors for 600 rows


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_every_model_predicts_each_non_binary_outcome_type(kind, tmp_path):
    table, outcome_columns = make_cohort_with_outcome(kind, 300)
    study = check_frame(table, tmp_path, outcome_columns)
    fold = study.folds[0]
    observed = study.cohort.schema.outcome.expand_targets(study.cohort.y[fold.test])
    metric, minimum = ("r2", 0.3) if kind == "regression" else ("auc", 0.65)
    for model in CLASSIFIER_NAMES:
        if MODEL_REGISTRY[model].requires_single_event:
            continue
        if kind != "regression" or MODEL_REGISTRY[model].supports_regression:
            fit = fit_fold(parse_search_space(model, {}), study.cohort, fold, NO_TUNING, 0)
            assert compute_performance(kind, observed, fit.predicted)[metric] > minimum, model
