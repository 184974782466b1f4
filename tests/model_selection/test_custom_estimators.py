"""Model selection with an arbitrary estimator, whose spec class is not in the model registry."""

import sys
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import pytest
from helpers import check_frame, make_cohort
from pydantic import create_model
from sklearn.base import BaseEstimator, ClassifierMixin

from riskflock.model_selection import executors, tuning
from riskflock.model_selection.nested import FitResult
from riskflock.model_selection.scheduler import FitPlan, FitScheduler, Resources
from riskflock.model_selection.settings import TuningSettings
from riskflock.model_selection.trial_storage import (
    DatabaseTrialStorage,
    FileTrialStorage,
    StorageError,
)
from riskflock.model_selection.tuning import tune_model
from riskflock.models.base import ModelSpec
from riskflock.models.search_space import parse_search_space
from riskflock.preprocessing.settings import StepSettings

CHOICES = [None, True, 1, 1.0, "1", inf, [16, 8], [16]]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return check_frame(make_cohort(), tmp_path_factory.mktemp("study"))


def make_space(get_risk, choices=(None,), loss_curve=None):
    """Return a search space for a classifier that always predicts `get_risk(option)`.

    The classes are local, so that only cloudpickle can serialize them. The space implements just
    the interface of `SearchSpace` that model selection may use.
    """

    class ConstantClassifier(ClassifierMixin, BaseEstimator):
        def __init__(self, option=None):
            self.option = option

        def fit(self, X, y):
            self.risk_ = get_risk(self.option)
            self.loss_curve_ = loss_curve
            return self

        def predict_proba(self, X):
            return np.tile(np.float32([1 - self.risk_, self.risk_]), (len(X), 1))

    class ConstantSpec(ModelSpec):
        is_storable = False

        def build_classifier(self, seed):
            return ConstantClassifier(self.option)

        def build_regressor(self, seed):
            raise NotImplementedError

    @dataclass
    class ConstantSpace:
        name: str
        spec_class: type
        searched: dict
        members = ()
        steps = StepSettings()

        def adapt_to_cohort(self, cohort):
            return self

        def build_model_spec(self, values):
            return self.spec_class(**values)

        def fit_preprocessing(self, cohort, seed):
            return logistic_space.fit_preprocessing(cohort, seed)

        def get_default_values(self):
            return {"option": self.searched["option"][-1]}

        def get_selection_margin(self):
            return 0

        get_first_trial_values = get_default_values

    logistic_space = parse_search_space("logistic", {})
    spec_class = create_model("CustomSpec", __base__=ConstantSpec, option=(Any, None))
    return ConstantSpace("custom", spec_class, {"option": list(choices)})


def run_fits(space, study, directory, trial_count=0, jobs=1):
    """Return the results of the fit on all rows and of the fit in the first fold."""
    plan = FitPlan(study.cohort, [None, study.folds[0]], TuningSettings(trials=trial_count), 0)
    scheduler = FitScheduler(plan, [space], {space.name: "x"}, directory, Resources(jobs))
    with scheduler.submit_tasks() as fits:
        results = {index: result for _, index, result in fits}
    return results[0], results[1]


@pytest.mark.parametrize("use_fork", [True, False] if sys.platform == "linux" else [False])
def test_a_local_estimator_class_is_fitted_in_workers_and_not_exported(
    use_fork, study, tmp_path, monkeypatch
):
    monkeypatch.setattr(executors, "USE_FORK", use_fork)
    space = make_space(lambda option: 0.25)
    final_fit, fold_fit = run_fits(space, study, tmp_path, trial_count=2, jobs=2)
    assert final_fit.operations is None
    assert fold_fit.predicted.dtype == np.float64
    assert (fold_fit.predicted == 0.25).all()


@pytest.mark.parametrize("trial_count", [0, 2])
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (KeyError("column"), "KeyError: 'column'"),
        (FileNotFoundError("weights.bin"), "FileNotFoundError: weights.bin"),
        (np.nan, "NaN or infinite"),
        (inf, "NaN or infinite"),
        (1.5, "outside the range 0 to 1"),
    ],
)
def test_an_exception_or_an_invalid_prediction_is_the_models_failure(
    result, expected, trial_count, study, tmp_path
):
    def get_risk(option):
        if isinstance(result, Exception):
            raise result
        return result

    _, message = run_fits(make_space(get_risk), study, tmp_path, trial_count)
    assert expected in message


def test_an_exception_of_any_type_fails_only_its_trial(study):
    space = make_space({"valid": 0.4}.__getitem__, ["valid", "invalid"])
    result = tune_model(space, study.cohort, TuningSettings(trials=8), 0)
    assert result.trials[0].error == "KeyError: 'invalid'"
    assert result.values == {"option": "valid"}


def test_a_storage_failure_is_not_the_models_failure(study, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot store trials"):
        run_fits(make_space(lambda option: 0.4), study, tmp_path / "file", trial_count=1)


@pytest.mark.parametrize("loss_curve", [None, 3, "text", [np.nan], [[1, 2]], {"train": [1]}])
def test_a_loss_curve_that_is_not_a_sequence_of_numbers_is_skipped(loss_curve, study, tmp_path):
    space = make_space(lambda option: 0.4, loss_curve=loss_curve)
    assert run_fits(space, study, tmp_path)[0].record.curves == {}


def test_a_setting_without_a_json_form_is_recorded_as_its_repr(study, tmp_path):
    space = make_space(lambda option: 0.4, [np.tanh])
    final_fit, _ = run_fits(space, study, tmp_path, trial_count=1)
    assert FitResult.from_json(final_fit.to_json()).record.settings == {"option": repr(np.tanh)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("best_choice", CHOICES, ids=repr)
def test_each_choice_reaches_the_estimator_with_its_type_and_can_be_selected(best_choice, study):
    space = make_space(lambda option: 0.4 if repr(option) == repr(best_choice) else 0.9, CHOICES)
    space.get_first_trial_values = lambda: {"option": best_choice}
    result = tune_model(space, study.cohort, TuningSettings(trials=3), 0)
    assert repr(result.values["option"]) == repr(best_choice)
    assert result.trials[0].loss < 1


@pytest.mark.parametrize("storage_type", ["file", "database"])
def test_trials_with_mixed_choices_are_replayed_from_storage(
    storage_type, study, tmp_path, monkeypatch
):
    trial_storage = FileTrialStorage(tmp_path)
    if storage_type == "database":
        trial_storage = DatabaseTrialStorage(f"sqlite:///{tmp_path}/optuna.db", "study")
    choices = [choice for choice in CHOICES if choice != inf]
    space = make_space(lambda option: 0.4 if option == [16, 8] else 0.9, choices)
    arguments = (space, study.cohort, TuningSettings(trials=14), 0, trial_storage)
    expected = tune_model(*arguments)
    monkeypatch.delattr(tuning._TrialRunner, "run_trial")

    assert repr(tune_model(*arguments)) == repr(expected)
    assert expected.values == {"option": [16, 8]}
