"""Existing scores and risks, and the refusal of invalid options before training."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import check_frame, make_cohort, make_cohort_with_outcome
from numpy.testing import assert_allclose

from riskflock.errors import RiskflockError
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import compare_net_benefits
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.study.references import convert_values, fit_conversion


def test_net_benefit_matches_a_hand_calculation():
    observed = np.array([[1.0], [1], [0], [0], [0]])
    risks = np.array([[0.9], [0.3], [0.25], [0.1], [0.1]])
    model = OutOfFoldPredictions.from_single_split(OUTCOME_REGISTRY["binary"], observed, risks, 0.2)
    reference = replace(model, predicted=np.array([[0.9], [0.1], [0.5], [0.5], [0.1]]))
    benefit = compare_net_benefits(model, reference, seed=0)[0]
    # A false positive costs 0.2 / 0.8.
    assert_allclose([benefit.model, benefit.reference, benefit.treat_all], [0.35, 0.1, 0.25])
    assert benefit.difference.value == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("outcome_type", "fit_class"), [("binary", sm.Logit), ("regression", sm.OLS)]
)
def test_a_score_is_converted_by_a_regression_in_the_training_rows(
    outcome_type, fit_class, tmp_path
):
    table, _ = make_cohort_with_outcome(outcome_type)
    study = check_frame(table, tmp_path, table__reference_scores="Glucose")
    assert "glucose" not in study.cohort.schema.inputs.predictor_names
    (reference,) = study.references
    train_indices = study.folds[0].train
    design = sm.add_constant(table["glucose"].to_numpy())
    line = fit_class(table["event"][train_indices], design[train_indices], missing="drop").fit(
        disp=0
    )
    actual = convert_values(
        fit_conversion(reference, study.cohort, train_indices), reference.values
    )
    assert_allclose(actual[:, 0], line.predict(design), rtol=2e-3)


def test_a_risk_with_percent_signs_is_a_fraction(tmp_path):
    table = make_cohort().assign(risk=[f"{index / 2}%" for index in range(160)])
    study = check_frame(table, tmp_path, table__reference_risks="risk")
    assert_allclose(study.references[0].values, np.arange(160) / 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table__reference_scores": "apache"}, r'no column "apache" \(--reference-score\)'),
        (
            {"table__reference_risks": "age"},
            r'--reference-risk "age" must lie.*first: 56.3, line 2',
        ),
        ({"table__reference_scores": "smoker"}, '--reference-score "smoker" must hold numbers'),
        ({"table__reference_scores": "event"}, '--reference-score "event" is the study\'s outcome'),
        ({"table__reference_scores": "age", "table__drop": "age"}, '"age" is also given to --drop'),
        ({"table__reference_scores": "logistic"}, '"logistic" has the name of a model'),
        ({"table__reference_scores": "in events"}, '"in events" has too few values'),
        ({"steps__required_predictors": "height"}, '"height".*--required-predictor'),
        (
            {"steps__max_predictors": 1, "steps__required_predictors": ["age", "sex"]},
            '--max-predictors is 1, fewer than the 2 columns of --required-predictor: "age", "sex"',
        ),
        (
            {"models": {"points": {"max_items": 1}}, "steps__required_predictors": ["age", "sex"]},
            "max_items is 1, fewer than the 2 columns of --required-predictor",
        ),
        (
            {"outcome": "weight", "models": ["points"]},
            'points cannot.*regression.*"weight".*--models',
        ),
        ({"outcome": "weight", "table__reference_risks": "event"}, '"event" requires a binary'),
    ],
)
def test_an_invalid_option_is_refused_with_its_value(settings, message, tmp_path):
    table = make_cohort()
    table["logistic"] = np.random.default_rng(0).random(160)
    table["in events"] = table["logistic"].where(table["event"] == 1)
    with pytest.raises(RiskflockError, match=message):
        check_frame(table, tmp_path, **settings).summary.raise_if_stopped()
