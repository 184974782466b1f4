"""Users' own scikit-learn estimators in a study."""

import re
import sys

import numpy as np
import pytest
from helpers import (
    check_frame,
    fit_on_all_rows,
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    open_client,
    run_command,
    search_runs,
    write_csv,
)
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from riskflock import RiskflockError, run_study
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.estimator_objects import convert_model_argument
from riskflock.models.user_estimators import parse_user_search_space

LDA = "sklearn.discriminant_analysis.LinearDiscriminantAnalysis"
LOGISTIC = "sklearn.linear_model.LogisticRegression"
PARAMS = f"""
table: {{path: a.csv, outcome: event}}
validation: {{folds: 2, repeats: 1}}
tuning: {{trials: 3}}
models:
  logistic:
  lda: {{estimator: {LDA}, solver: lsqr, shrinkage: {{low: 0.01, high: 0.9}}}}
"""
LOCAL_MODULE = """
from sklearn.linear_model import LogisticRegression
from local_constants import SCALE

class Local(LogisticRegression):
    def fit(self, X, y):
        return super().fit(X * SCALE, y)
"""


@pytest.mark.slow
def test_an_estimator_in_params_is_tuned_validated_and_tracked(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    (working_directory / "params.yaml").write_text(PARAMS)

    invoke_cli("run", "--params", "params.yaml", "--out", "out")

    runs = {run.info.run_name: run for run in search_runs(working_directory, "a", "model")}
    assert runs["lda"].data.params["estimator"] == LDA
    assert runs["lda"].data.metrics["auc"] > 0.75
    assert not runs["lda"].outputs.model_outputs
    trials = search_runs(working_directory, "a", "trial")
    shrinkages = {float(t.data.params["shrinkage"]) for t in trials if "shrinkage" in t.data.params}
    assert len(shrinkages) == 3
    assert all(0.01 <= shrinkage <= 0.9 for shrinkage in shrinkages)
    version = open_client(working_directory).get_model_version_by_alias("a", "challenger")
    assert version.tags["model"] == "logistic"
    assert LDA in (working_directory / "out/report.html").read_text("utf-8")


@pytest.mark.slow
def test_objects_share_the_folds_and_preprocessing_of_built_in_models(working_directory):
    class BrokenClassifier(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            raise RuntimeError(f"no convergence at {X[0, 0]} in {X[0]}")

        def predict_proba(self, X):
            return X

    frame = make_cohort()
    fitted_estimator = LogisticRegression(max_iter=2000, warm_start=True).fit([[0], [1]], [0, 1])
    pipeline = make_pipeline(SelectKBest(lambda X, y: X.std(0), k="all"), fitted_estimator)
    models = {"logistic": None, "fitted": fitted_estimator, "pipeline": pipeline}

    study = run_study(
        frame,
        "event",
        output_directory="out",
        models=models | {"broken": BrokenClassifier()},
        trials=0,
        folds=2,
        repeats=1,
        jobs=2,
    )

    risks = study.predictions.pivot(index=["row", "fold"], columns="model", values="risk")
    assert_allclose(risks["fitted"], risks["logistic"], atol=1e-9)
    assert_allclose(risks["pipeline"], risks["logistic"], atol=1e-9)
    assert len(risks) == len(frame)
    assert study.failures == {"broken": "RuntimeError: no convergence at <redacted> in <redacted>"}
    assert "model_failed" in [finding.code for finding in study.findings]
    assert "broken failed" in invoke_cli("publish", "out", fails=True)
    rerun_output = invoke_cli("run", "--params", "out/settings.json", "--out", "b", fails=True)
    assert "Call run_study with it again" in rerun_output


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"estimator": "sklearn.svm.SVX"}, '"sklearn.svm.SVX" cannot be imported'),
        ({"estimator": "absent_package.Model"}, "No module named 'absent_package'"),
        ({"estimator": "os.system", "command": "true"}, "is not a subclass of sklearn.base.BaseEstimator"),
        ({"estimator": "sklearn.linear_model.Ridge"}, "a binary outcome requires a classifier"),
        ({"estimator": "sklearn.decomposition.PCA"}, "a binary outcome requires a classifier"),
        ({"estimator": "sklearn.ensemble.VotingClassifier"}, "estimators"),
        ({"estimator": "sklearn.pipeline.Pipeline", "steps": "x"}, "Error"),
        ({"estimator": LOGISTIC, "class_weight": {"yes": 2}}, 'class_weight has the key "yes"'),
        ({"estimator": LDA, "shrinkge": 0.1}, 'no argument "shrinkge". Did you mean "shrinkage"?'),
        ({"estimator": LDA, "solver": ["lsqr", "qr"]}, "Got 'qr' instead"),
        ({"estimator": LDA, "solver": "lsqr", "shrinkage": {"low": 0.1, "high": 1.1}}, "Got 1.1 instead"),
        ({"estimator": LDA, "shrinkage": 0.5}, "shrinkage not supported with 'svd' solver"),
    ],
)  # fmt: skip
def test_a_wrong_class_or_argument_stops_the_check(section, message, tmp_path):
    summary = check_frame(make_cohort(), tmp_path, models={"custom": section}).summary
    with pytest.raises(RiskflockError, match=f"models.custom: .*{re.escape(message)}"):
        summary.raise_if_stopped()


@pytest.mark.parametrize("name", ["../a", "a b", "-a", "Logistic", "a" * 65])
def test_an_unsafe_or_built_in_name_is_refused(name, tmp_path):
    with pytest.raises(RiskflockError, match="name"):
        check_frame(make_cohort(), tmp_path, models={name: {"estimator": LDA}})


@pytest.mark.parametrize(
    ("outcome_type", "section"),
    [
        ("binary", {"estimator": "sklearn.svm.LinearSVC", "C": {"low": 1, "high": 10}}),
        ("binary", {"estimator": LOGISTIC, "class_weight": {"0": 1, "1": 2}}),
        ("multiclass", {"estimator": "sklearn.linear_model.RidgeClassifier"}),
        ("multilabel", {"estimator": LDA}),
        ("multilabel", {"estimator": "sklearn.ensemble.ExtraTreesClassifier", "n_estimators": {"low": 5, "high": 9}}),
        ("regression", {"estimator": "sklearn.linear_model.ElasticNet", "selection": ["cyclic", "random"]}),
    ],
)  # fmt: skip
def test_each_outcome_type_gets_reproducible_informative_scores(outcome_type, section, tmp_path):
    frame, outcome_columns = make_cohort_with_outcome(outcome_type)
    checked = check_frame(frame, tmp_path, outcome_columns, models={"custom": section})
    checked.summary.raise_if_stopped()
    space = parse_user_search_space("custom", section)
    fold = checked.folds[0]

    first, second = (
        fit_fold(space, checked.cohort, fold, TuningSettings(trials=2), 0) for _ in "ab"
    )

    observed = checked.cohort.schema.outcome.expand_targets(checked.cohort.y[fold.test])
    assert np.corrcoef(observed.ravel(), first.predicted.ravel())[0, 1] > 0.2
    assert_allclose(first.predicted, second.predicted, rtol=0)


@pytest.mark.parametrize(
    ("argument", "expected_section"),
    [
        (LinearDiscriminantAnalysis, {"estimator": LDA}),
        (ExtraTreesClassifier(7), {"estimator": "sklearn.ensemble.ExtraTreesClassifier", "n_estimators": 7}),
        ({"estimator": LogisticRegression(C=2), "C": np.array([1.0, 3.0])}, {"estimator": LOGISTIC, "C": [1, 3]}),
        (
            {"estimator": MLPClassifier, "hidden_layer_sizes": (4, 2)},
            {"estimator": "sklearn.neural_network.MLPClassifier", "hidden_layer_sizes": [[4, 2]]},
        ),
    ],
)  # fmt: skip
def test_an_importable_estimator_becomes_plain_settings(argument, expected_section):
    assert convert_model_argument("custom", argument) == (expected_section, None)
    assert parse_user_search_space("custom", expected_section).to_dict() == expected_section


def test_editing_a_local_modules_dependency_changes_the_hash(working_directory):
    (working_directory / "local_model.py").write_text(LOCAL_MODULE)
    models = {"local": {"estimator": "local_model.Local"}}
    hashes = []
    for scale in (1, 1, 20):
        (working_directory / "local_constants.py").write_text(f"SCALE = {scale}")
        summary = check_frame(make_cohort(), working_directory, models=models).summary
        hashes.append(summary.estimator_hashes["local"])
        del sys.modules["local_model"], sys.modules["local_constants"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_results_of_loaded_code_are_not_stored_under_the_hash_of_an_edited_file(working_directory):
    def compute_hash():
        models = {"local": {"estimator": "edited_model.Local"}}
        return check_frame(make_cohort(), working_directory, models=models).summary.estimator_hashes

    path = working_directory / "edited_model.py"
    source = LOCAL_MODULE.replace("from local_constants import SCALE", "")
    path.write_text(source.replace("SCALE", "1"))
    compute_hash()
    path.write_text(source.replace("SCALE", "20.5"))
    hash_before_restart = compute_hash()
    del sys.modules["edited_model"]
    assert compute_hash() != hash_before_restart
    del sys.modules["edited_model"]


@pytest.mark.slow
def test_init_copies_local_modules_and_dvcs_stages_agree_on_their_hash(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    (working_directory / "local_model.py").write_text(LOCAL_MODULE)
    (working_directory / "local_constants.py").write_text("SCALE = 2\nNAMES = {'a', 'b', 'c'}")
    params = PARAMS.partition("  lda:")[0] + "  local: {estimator: local_model.Local, C: 2}"
    (working_directory / "params.yaml").write_text(params)
    run_command(working_directory, "riskflock", "init", "--params", "params.yaml", "--out", "new")
    run_command(working_directory / "new", "dvc", "repro")
    assert (working_directory / "new/results/models/local/result.json").exists()


@pytest.mark.parametrize(
    ("labels", "positive", "key", "expected_code"),
    [
        ((1, 2, 3), [], 1, 0),
        ((0, 1), [0], 1, 0),
        (("no", "yes"), [], "yes", 1),
        (("no", "yes"), [], 1, 1),
    ],
)
def test_class_weights_follow_the_outcomes_values(labels, positive, key, expected_code, tmp_path):
    frame = make_cohort().assign(event=np.resize(labels, 160))
    checked = check_frame(frame, tmp_path, table__positive=positive)
    space = parse_user_search_space("custom", {"estimator": LOGISTIC, "class_weight": {key: 100}})
    pipeline = fit_on_all_rows(space, checked.cohort)
    assert pipeline.predict_proba(checked.cohort.X)[:, expected_code].mean() > 0.9


def test_an_invalid_object_is_refused_before_training(working_directory):
    class RenamingClassifier(LogisticRegression):
        def __init__(self, c=1):
            self.C = c

    pipeline = make_pipeline(SelectKBest(k=2), LogisticRegression(solver="lbfgs", l1_ratio=1))
    for estimator, message in ((pipeline, "lbfgs"), (RenamingClassifier, "no attribute 'c'")):
        with pytest.raises(RiskflockError, match=message):
            run_study(
                make_cohort(), "event", output_directory="out", models=["logistic", estimator]
            )
    assert list(working_directory.iterdir()) == []
