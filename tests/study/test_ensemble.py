"""The ensemble, which reuses its members' fits, and the journal of a study's searches."""

import json
import shutil
from urllib.request import urlopen

import numpy as np
import optuna
import pytest
from distributed import LocalCluster
from helpers import make_cohort, make_cohort_with_outcome, make_settings, run_server, write_csv
from numpy.testing import assert_allclose, assert_array_equal
from optuna.storages.journal import JournalFileBackend
from scipy.special import expit, logit
from scipy.stats import gmean

from riskflock.errors import RiskflockError
from riskflock.inference.operations import Chain
from riskflock.model_selection import scheduler
from riskflock.model_selection.ensembles import combine_fits
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.records import ModelRecord
from riskflock.model_selection.scheduler import Resources
from riskflock.model_selection.settings import TuningSettings
from riskflock.study.check import check_table
from riskflock.study.directory import StudyDirectory
from riskflock.study.evaluate import evaluate_models

MEMBERS = {"ssa-bp": {"networks": 2, "epochs": 30}, "gradient-boosting": {"max_iter": 30}}
ALL_MODELS = {**MEMBERS, "ensemble": {}}
FIT_COUNT = 3  # on all rows, and in two folds


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return write_csv(make_cohort(), tmp_path_factory.mktemp("table") / "a.csv")


@pytest.fixture(scope="module")
def finished(table_path, tmp_path_factory):
    """The directory of a tuned study of `ALL_MODELS`."""
    return evaluate_study(table_path, tmp_path_factory.mktemp("finished"), ALL_MODELS)


@pytest.fixture
def trained_models(monkeypatch):
    """The name of the model of each fit that runs during the test."""
    names = []

    def record_fit(space, *arguments):
        names.append(space.name)
        return fit_fold(space, *arguments)

    monkeypatch.setattr(scheduler, "fit_fold", record_fit)
    return names


def evaluate_study(
    table_path, root, sections, models=None, resources=None, on_fit_finished=lambda model: None
):
    settings = make_settings(
        table_path, models=sections, validation__folds=2, tuning__trials=4, tuning__sensitivity=0.8
    )
    directory = StudyDirectory(root)
    evaluate_models(
        settings,
        check_table(settings),
        models or list(sections),
        directory,
        resources or Resources(1),
        on_fit_finished,
    )
    return directory


def read_predictions(directory, model):
    with np.load(directory.get_predictions_path(model)) as file:
        return file["predicted"]


def read_record(directory, model):
    return ModelRecord.model_validate_json(directory.get_record_path(model).read_bytes())


def assert_same_ensemble(actual, expected):
    assert_array_equal(read_predictions(actual, "ensemble"), read_predictions(expected, "ensemble"))
    actual_record, expected_record = (
        read_record(directory, "ensemble").model_dump(exclude={"seconds", "file_hashes"})
        for directory in (actual, expected)
    )
    assert actual_record == expected_record


def average_by_definition(outcome_type, scores):
    if outcome_type == "regression":
        return np.mean(scores, axis=0)
    if outcome_type == "multiclass":
        return gmean(scores) / gmean(scores).sum(axis=1, keepdims=True)
    return expit(logit(scores).mean(axis=0))


@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "multilabel", "regression"])
def test_the_validated_and_the_exported_ensemble_average_the_members(outcome_type, tmp_path):
    table, outcome = make_cohort_with_outcome(outcome_type)
    settings = make_settings(write_csv(table, tmp_path / "a.csv"), outcome, models=ALL_MODELS)
    study = check_table(settings)
    members = settings.get_search_space("ensemble").members

    def fit_models(fold):
        arguments = (study.cohort, fold, TuningSettings(trials=0), 0)
        fits = {space.name: fit_fold(space, *arguments) for space in members}
        return list(fits.values()), combine_fits(fits, *arguments)

    member_fits, fit = fit_models(study.folds[0])
    expected = average_by_definition(outcome_type, [member.predicted for member in member_fits])
    assert_allclose(fit.predicted, expected)
    assert max(fit.record.importances, key=fit.record.importances.get) == "age"

    member_fits, fit = fit_models(None)
    scores = [Chain(member.operations).apply(study.cohort.X) for member in member_fits]
    actual = Chain(json.loads(json.dumps(fit.operations))).apply(study.cohort.X)
    assert_allclose(actual, average_by_definition(outcome_type, scores))


def test_a_target_sensitivity_is_reached_by_the_averaged_inner_predictions(table_path):
    settings = make_settings(table_path, models=ALL_MODELS)
    cohort = check_table(settings).cohort
    arguments = (cohort, None, TuningSettings(trials=0, sensitivity=0.8), 0)
    fits = {name: fit_fold(settings.get_search_space(name), *arguments) for name in MEMBERS}
    threshold = combine_fits(fits, *arguments).record.threshold
    risks = average_by_definition("binary", [fit.inner_predicted for fit in fits.values()])
    assert np.mean(risks[cohort.y == 1] >= threshold) == pytest.approx(0.81, abs=0.01)


def test_settings_for_the_ensemble_are_redirected_to_its_members(table_path):
    with pytest.raises(RiskflockError, match="uses those of ssa-bp and gradient-boosting"):
        make_settings(table_path, models={"ensemble": {"alpha": 0.1}})


@pytest.mark.slow
class TestReuse:
    def test_each_member_is_trained_once(self, table_path, tmp_path, trained_models):
        directory = evaluate_study(table_path, tmp_path, ALL_MODELS)
        assert sorted(trained_models) == sorted([*MEMBERS] * FIT_COUNT)
        scores = [read_predictions(directory, member) for member in MEMBERS]
        expected = average_by_definition("binary", scores)
        assert_allclose(read_predictions(directory, "ensemble"), expected)

    def test_a_later_stage_reuses_stored_fits(self, table_path, finished, tmp_path, trained_models):
        evaluate_study(table_path, tmp_path, MEMBERS)
        trained_models.clear()
        directory = evaluate_study(table_path, tmp_path, ALL_MODELS, ["ensemble"])
        assert trained_models == []
        assert_same_ensemble(directory, finished)

    def test_a_changed_member_is_the_only_one_retrained(
        self, table_path, finished, tmp_path, trained_models
    ):
        shutil.copytree(finished.root, tmp_path, dirs_exist_ok=True)
        sections = ALL_MODELS | {"gradient-boosting": {"max_iter": 10}}
        directory = evaluate_study(table_path, tmp_path, sections)
        assert trained_models == ["gradient-boosting"] * FIT_COUNT
        assert read_record(directory, "ensemble").settings["gradient-boosting.max_iter"] == 10

    def test_damaged_fits_are_retrained(self, table_path, finished, tmp_path, trained_models):
        shutil.copytree(finished.root, tmp_path, dirs_exist_ok=True)
        directory = StudyDirectory(tmp_path)
        directory.get_record_path("ensemble").unlink()
        fits_path = directory.get_fits_path("ssa-bp")
        fits_path.write_bytes(fits_path.read_bytes()[:500])
        evaluate_study(table_path, tmp_path, ALL_MODELS)
        assert trained_models == ["ssa-bp"] * FIT_COUNT
        assert_same_ensemble(directory, finished)

    def test_unlisted_members_have_default_settings_and_leave_no_results(
        self, table_path, tmp_path
    ):
        alone = evaluate_study(table_path, tmp_path / "alone", {"ensemble": {}})
        listed = evaluate_study(table_path, tmp_path / "listed", dict.fromkeys(ALL_MODELS))
        assert_same_ensemble(alone, listed)
        assert [path.name for path in alone.models.iterdir()] == ["ensemble"]
        assert not alone.progress.exists()
        assert len(optuna.get_all_study_names(open_journal(alone))) == len(MEMBERS) * FIT_COUNT

    def test_a_resumed_study_repeats_no_fit(self, table_path, finished, tmp_path, trained_models):
        def interrupt(model):
            if model == "ensemble":
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            evaluate_study(table_path, tmp_path, ALL_MODELS, on_fit_finished=interrupt)
        assert len(trained_models) < len(MEMBERS) * FIT_COUNT
        assert_same_ensemble(evaluate_study(table_path, tmp_path, ALL_MODELS), finished)
        assert len(trained_models) == len(MEMBERS) * FIT_COUNT

    def test_a_dask_cluster_gives_the_same_ensemble(self, table_path, finished, tmp_path):
        with LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster:
            resources = Resources(scheduler=cluster.scheduler_address)
            directory = evaluate_study(table_path, tmp_path, ALL_MODELS, resources=resources)
        assert_same_ensemble(directory, finished)

    def test_a_members_failure_is_the_ensembles(self, table_path, tmp_path):
        sections = ALL_MODELS | {"ssa-bp": {"solver": "lm", "hidden_units": 2000}}
        directory = evaluate_study(table_path, tmp_path, sections)
        assert "its member ssa-bp failed" in directory.get_failure_path("ensemble").read_text()
        assert directory.get_record_path("gradient-boosting").exists()


def open_journal(directory):
    return optuna.storages.JournalStorage(JournalFileBackend(str(directory.optuna_log)))


@pytest.mark.slow
class TestOptunaLog:
    def test_every_search_has_its_trials_durations_and_intermediate_values(self, finished):
        storage = open_journal(finished)
        assert len(optuna.get_all_study_names(storage)) == len(MEMBERS) * FIT_COUNT
        for model in MEMBERS:
            record = read_record(finished, model)
            fits = {"all rows": record, "repeat 1, fold 2": record.folds[1]}
            for fit_name, fit in fits.items():
                study = optuna.load_study(study_name=f"{model} / {fit_name}", storage=storage)
                selected = study.trials[study.user_attrs["selected_trial"]]
                assert selected.params.items() <= fit.settings.items()
                for actual, trial in zip(study.trials, fit.trials, strict=True):
                    assert actual.params | actual.user_attrs == trial.settings
                    assert actual.state.name.lower() == trial.state
                    assert actual.duration.total_seconds() > 0
                    means = np.cumsum(trial.losses) / np.arange(1, len(trial.losses) + 1)
                    assert_allclose(list(actual.intermediate_values.values()), means)

    def test_a_rerun_keeps_the_file_and_drops_a_removed_model(self, table_path, finished, tmp_path):
        shutil.copytree(finished.root, tmp_path, dirs_exist_ok=True)
        directory = evaluate_study(table_path, tmp_path, ALL_MODELS)
        assert directory.optuna_log.read_bytes() == finished.optuna_log.read_bytes()
        evaluate_study(table_path, tmp_path, {"ssa-bp": MEMBERS["ssa-bp"]})
        names = optuna.get_all_study_names(open_journal(directory))
        assert {name.split()[0] for name in names} == {"ssa-bp"}

    def test_optuna_dashboard_opens_it(self, finished, tmp_path):
        command = ("optuna-dashboard", str(finished.optuna_log), "--host", "127.0.0.1")
        with run_server(tmp_path, *command) as port:
            url = f"http://127.0.0.1:{port}/api/studies"
            with urlopen(url) as response:
                summary = json.load(response)["study_summaries"][0]
            with urlopen(f"{url}/{summary['study_id']}") as response:
                trials = json.load(response)["trials"]
        assert summary["study_name"] == "ssa-bp / all rows"
        assert len(trials) == 4
        assert all(trial["intermediate_values"] for trial in trials)
