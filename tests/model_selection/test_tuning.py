"""The hyperparameter search: trials, pruning, resuming, and the caller's global state."""

import logging
import sys
import warnings
from itertools import product

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import check_frame, make_cohort, run_command

from riskflock.errors import RiskflockError
from riskflock.model_selection import tuning
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.model_selection.trial_storage import FileTrialStorage
from riskflock.model_selection.tuning import tune_model
from riskflock.models.search_space import parse_search_space
from riskflock.outcomes import OUTCOME_REGISTRY


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return check_frame(make_cohort(), tmp_path_factory.mktemp("study")).cohort


@pytest.mark.parametrize("stored_count", [1, 5, 13, 20])
def test_a_resumed_search_runs_only_the_remaining_trials_and_has_the_same_result(
    stored_count, cohort, tmp_path, monkeypatch
):
    space = parse_search_space(
        "bp", {"networks": 1, "solver": "lm", "epochs": 3, "hidden_units": [2, 3, 4, 5, 6, 900]}
    )
    arguments = (space, cohort, TuningSettings(trials=20), 0, FileTrialStorage(tmp_path))
    expected = tune_model(*arguments)
    assert {trial.state for trial in expected.trials} == {"complete", "pruned", "failed"}
    for number in range(stored_count, 20):
        (tmp_path / f"{number}.json").unlink()
    executed_numbers = []
    run_trial = tuning._TrialRunner.run_trial

    def record_trial(runner, values, parameters, earlier_results):
        executed_numbers.append(len(earlier_results))
        return run_trial(runner, values, parameters, earlier_results)

    monkeypatch.setattr(tuning._TrialRunner, "run_trial", record_trial)

    actual = tune_model(*arguments)
    assert actual == expected
    assert [result.difference for result in actual.search.trials] == [
        result.difference for result in expected.search.trials
    ]
    assert executed_numbers == list(range(stored_count, 20))


def test_the_first_trial_is_the_untuned_model(cohort):
    space = parse_search_space("ssa-bp", {})
    untuned = fit_fold(space, cohort, None, TuningSettings(trials=0), 0)
    tuned = fit_fold(space, cohort, None, TuningSettings(trials=1), 0)
    assert tuned.record.trials[0].settings["alpha"] == "auto"
    assert tuned.operations == untuned.operations


def test_the_first_trial_lies_within_a_custom_range(cohort):
    space = parse_search_space("bp", {"alpha": {"low": 0.01, "high": 1.0, "log": True}})
    (trial,) = tune_model(space, cohort, TuningSettings(trials=1), 0).trials
    assert trial.settings == {"hidden_units": 16, "alpha": pytest.approx(0.1)}


@pytest.mark.parametrize(
    ("model", "section", "expected"),
    [("ssa-bp", {}, 2), ("logistic", {}, 1), ("logistic", {"C": [0.1, 10.0]}, 0)],
)
def test_only_a_models_own_defaults_have_a_selection_margin(model, section, expected):
    assert parse_search_space(model, section).get_selection_margin() == expected


def test_defaults_are_replaced_when_they_are_clearly_worse(cohort, tmp_path):
    noise = np.random.default_rng(0).standard_normal((len(cohort.y), 60))
    table = pd.DataFrame(noise).add_prefix("x").assign(event=cohort.y)
    noise_cohort = check_frame(table, tmp_path).cohort
    result = tune_model(
        parse_search_space("logistic", {}), noise_cohort, TuningSettings(trials=8), 0
    )
    assert result.values["C"] < 0.1


def test_a_search_ends_when_it_has_tried_every_combination(cohort):
    space = parse_search_space("knn", {"n_neighbors": {"low": 5, "high": 7}})
    trials = tune_model(space, cohort, TuningSettings(trials=20), 0).trials
    assert sorted(tuple(trial.settings.values()) for trial in trials) == list(
        product([5, 6, 7], ["distance", "uniform"])
    )


def test_an_expired_timeout_still_runs_the_first_trial(cohort):
    space = parse_search_space("logistic", {})
    result = tune_model(space, cohort, TuningSettings(), 0, timeout_seconds=0)
    assert len(result.trials) == 1
    assert result.values == space.get_default_values()


def test_the_search_prunes_trials_and_selects_the_best_complete_one(cohort):
    space = parse_search_space("ssa-bp", {"networks": 1, "hidden_units": [2, 3]})

    result = tune_model(space, cohort, TuningSettings(trials=14), 0)

    complete_trials = [trial for trial in result.trials if trial.state == "complete"]
    pruned_trials = [trial for trial in result.trials if trial.state == "pruned"]
    assert result.values == min(complete_trials, key=lambda trial: trial.loss).settings
    assert pruned_trials
    assert all(len(trial.losses) == 2 and trial.loss is None for trial in pruned_trials)
    assert {trial.settings["hidden_units"] for trial in result.trials} == {2, 3}
    for name in ("alpha", "population", "iterations", "bound", "producer_share", "scout_share"):
        values = {trial.settings[name] for trial in result.trials[1:]}
        assert len(values) > 3
        assert space.searched[name].low <= min(values) <= max(values) <= space.searched[name].high


def test_tuned_values_are_passed_to_the_swarm():
    values = {"population": 11, "iterations": 3, "adult_share": 0.4, "bound": 0.2, "alpha": 0.5}
    model_spec = parse_search_space("ilso-bp", {}).build_model_spec(values)
    network = model_spec.build_estimator(OUTCOME_REGISTRY["binary"], 0)
    assert repr(network.swarm) == "ILSO(adult_share=0.4, iterations=3, population=11)"
    assert (network.bound, network.alpha) == (0.2, 0.5)


def test_a_failed_trial_is_recorded_with_its_error(cohort):
    space = parse_search_space("bp", {"solver": "lm", "epochs": 2, "hidden_units": [2, 900]})
    trials = tune_model(space, cohort, TuningSettings(trials=6), 0).trials
    failures = [trial for trial in trials if trial.error]
    assert {(trial.state, trial.settings["hidden_units"]) for trial in failures} == {
        ("failed", 900)
    }
    assert "supports at most 2,000 weights" in failures[0].error


def test_a_search_raises_if_every_trial_fails(cohort):
    space = parse_search_space("bp", {"solver": "lm", "hidden_units": 900})
    with pytest.raises(RiskflockError, match="every trial failed"):
        tune_model(space, cohort, TuningSettings(trials=2, inner_folds=2), 0)


@pytest.mark.parametrize("level", [logging.NOTSET, logging.DEBUG, logging.CRITICAL])
def test_a_fit_restores_optunas_log_level_and_the_warning_filters(level, cohort, caplog):
    space = parse_search_space("decision-tree", {})
    expected_filters = list(warnings.filters)
    with caplog.at_level(level, logger=optuna.__name__):
        fit_fold(space, cohort, None, TuningSettings(trials=8, pruning=False), 0)
        assert logging.getLogger(optuna.__name__).level == level
    assert warnings.filters == expected_filters


def test_importing_the_package_changes_neither_optunas_verbosity_nor_the_warning_filters(tmp_path):
    # The libraries are imported first, because some add filters for their own warning classes.
    script = """
import warnings
import optuna, pandas, scipy.stats, sklearn.ensemble
optuna.logging.set_verbosity(optuna.logging.DEBUG)
expected_filters = list(warnings.filters)
import riskflock.model_selection.scheduler
assert warnings.filters == expected_filters
assert optuna.logging.get_verbosity() == optuna.logging.DEBUG
"""
    run_command(tmp_path, sys.executable, "-c", script)
