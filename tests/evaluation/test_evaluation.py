"""The reported statistics, tested against R, scikit-learn, worked examples and simulation."""

import json

import numpy as np
import pandas as pd
import pytest
import simulation
from helpers import ROOT, compute_performance
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, softmax
from sklearn import metrics

from riskflock.datasets import PIMA
from riskflock.evaluation.comparison import (
    compare_model_pairs,
    compute_corrected_t,
    estimate_selection_bias,
    list_planned_pairs,
)
from riskflock.evaluation.optimism import BootstrapRefits
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import EvaluationResult
from riskflock.lifecycle.recalibration import fit_recalibration
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.outcomes.multilabel import MultilabelScorer
from riskflock.outcomes.regression import RegressionOutcome
from riskflock.report.conclusions import build_conclusions
from riskflock.stats import curves, sample_size
from riskflock.stats.profile import Profile
from riskflock.stats.thresholds import find_threshold

R_REFERENCE = json.loads((ROOT / "tests/r/evidence.json").read_text())
DCURVES_REFERENCE = json.loads((ROOT / "tests/r/dcurves.json").read_text())
TABLE = pd.read_csv(PIMA)
EVENTS = TABLE[["diabetes"]].to_numpy(float)
LOGITS = -10 + TABLE[["glucose", "bmi", "age"]].to_numpy() @ [[0.045], [0.1], [0.02]]
RISKS = expit(LOGITS).round(3).clip(0.001, 0.999)
FOLD_COUNT = 5
FOLD_INDICES = np.arange(len(TABLE)) % FOLD_COUNT
TEST_TO_TRAIN = 1 / (FOLD_COUNT - 1)


def make_single_split(events, risks, threshold=0.5, patients=None):
    return OutOfFoldPredictions.from_single_split(BinaryOutcome, events, risks, threshold, patients)


def make_fold_predictions(risks):
    row_count = len(risks)
    return OutOfFoldPredictions(
        BinaryOutcome,
        EVENTS,
        risks,
        threshold=np.full(row_count, 0.5),
        patients=np.arange(row_count),
        repeats=np.zeros(row_count, int),
        folds=FOLD_INDICES,
    )


def make_noisy_predictions(noise_sd, seed=0):
    """Return calibrated risks for the Pima table, with normal noise on the logit scale."""
    noise = np.random.default_rng(seed).normal(0, noise_sd, RISKS.shape)
    return make_fold_predictions(expit(0.78 * logit(RISKS) - 0.3 + noise))


def list_statements(models):
    estimates = {name: predictions.compute_estimates(0) for name, predictions in models.items()}
    evaluation = EvaluationResult.from_predictions(models, estimates, TEST_TO_TRAIN, 0)
    return [conclusion.statement for conclusion in build_conclusions(evaluation)]


def assert_metrics_match(actual, expected):
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "reference", R_REFERENCE["cohorts"], ids=lambda reference: reference["rows"]
)
def test_auc_and_calibration_agree_with_proc_and_rms(reference):
    events = EVENTS[: reference["rows"]]
    risks = RISKS[: reference["rows"]]
    estimates = make_single_split(events, risks).compute_estimates(0)

    auc = estimates["auc"]
    delong_low, delong_auc, delong_high = reference["delong"]
    width = delong_high - delong_low
    assert auc.value == pytest.approx(delong_auc, abs=1e-9)
    assert_allclose([auc.low, auc.high], reference["bootstrap"][::2], atol=0.06 * width)
    assert_allclose([auc.low, auc.high], [delong_low, delong_high], atol=0.08 * width)

    rms = reference["val_prob"]
    slope = estimates["calibration_slope"]
    intercept = estimates["calibration_intercept"]
    assert estimates["brier"].value == pytest.approx(rms["Brier"])
    assert slope.value == pytest.approx(rms["Slope"], abs=1e-6)
    assert slope.high - slope.low == pytest.approx(3.92 * reference["slope_se"], rel=0.12)
    assert intercept.value == pytest.approx(reference["in_the_large"], abs=1e-6)

    recalibration = fit_recalibration("logistic", events, risks)
    assert_allclose(recalibration.intercepts, [rms["Intercept"]], atol=1e-6)
    assert_allclose(recalibration.slopes, [rms["Slope"]], atol=1e-6)
    lowess = np.interp(np.arange(1, 9) / 10, *curves.compute_smooth_calibration(events, risks))
    assert_allclose(lowess, reference["lowess"], atol=0.004)


def test_net_benefit_agrees_with_dcurves():
    thresholds = np.array(DCURVES_REFERENCE["thresholds"])
    model_benefits = DCURVES_REFERENCE["risk"]
    treat_all_benefits = DCURVES_REFERENCE["all"]
    assert_allclose(curves.compute_net_benefit(EVENTS, RISKS, thresholds), model_benefits)
    assert_allclose(
        curves.compute_net_benefit(EVENTS, np.ones_like(RISKS), thresholds), treat_all_benefits
    )
    for threshold, benefit, treat_all in zip(
        thresholds, model_benefits, treat_all_benefits, strict=True
    ):
        actual = compute_performance("binary", EVENTS, RISKS, threshold)
        assert actual["net_benefit"] == pytest.approx(benefit)
        assert actual["net_benefit_gain"] == pytest.approx(benefit - max(treat_all, 0))


def test_sample_sizes_agree_with_pmsampsize():
    for case in R_REFERENCE["binary"]:
        sizes = sample_size.compute_binary_sample_sizes(
            case["parameters"], case["prevalence"], case["csrsquared"]
        )
        # pmsampsize rounds its intermediate R2 and shrinkage.
        assert_allclose(list(sizes.values()), case["sizes"][:3], rtol=0.01)
    for case in R_REFERENCE["continuous"]:
        sizes = sample_size.compute_continuous_sample_sizes(
            case["parameters"], case["rsquared"], case["intercept"], case["sd"]
        )
        assert_allclose([*sizes.values(), max(sizes.values())], np.delete(case["sizes"], 3), atol=1)


def test_binary_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    events = rng.integers(3, size=90) == 0
    risks = rng.beta(1, 2, 90).round(1).clip(0.05, 0.95)  # rounded to produce ties
    labels = risks >= 0.3
    expected = {
        "log_loss": metrics.log_loss(events, risks),
        "auc": metrics.roc_auc_score(events, risks),
        "average_precision": metrics.average_precision_score(events, risks),
        "brier": metrics.brier_score_loss(events, risks),
        "accuracy": metrics.accuracy_score(events, labels),
        "sensitivity": metrics.recall_score(events, labels),
        "specificity": metrics.recall_score(~events, ~labels),
        "precision": metrics.precision_score(events, labels),
        "f1": metrics.f1_score(events, labels),
        "observed_expected": events.sum() / risks.sum(),
    }
    actual = compute_performance("binary", events[:, None] * 1.0, risks[:, None], 0.3)
    assert_metrics_match(actual, expected)


def test_multiclass_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=90)
    risks = rng.dirichlet(np.ones(3), 90)
    labels = risks.argmax(axis=1)
    expected = {
        "log_loss": metrics.log_loss(classes, risks),
        "auc": metrics.roc_auc_score(classes, risks, multi_class="ovr"),
        "brier": metrics.brier_score_loss(classes, risks),
        "accuracy": metrics.accuracy_score(classes, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(classes, labels),
        "f1": metrics.f1_score(classes, labels, average="macro"),
    }
    assert_metrics_match(compute_performance("multiclass", np.eye(3)[classes], risks), expected)


def test_multilabel_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    events = rng.integers(2, size=(90, 3))
    risks = rng.random((90, 3))
    expected = {
        "auc": metrics.roc_auc_score(events, risks),
        "exact_match": metrics.accuracy_score(events, risks >= 0.5),
    }
    assert_metrics_match(compute_performance("multilabel", events * 1.0, risks), expected)


def test_regression_metrics_agree_with_scikit_learn():
    observed, predicted = np.random.default_rng(0).random((2, 90))
    expected = {
        "rmse": metrics.root_mean_squared_error(observed, predicted),
        "r2": metrics.r2_score(observed, predicted),
        "calibration_slope": stats.linregress(predicted, observed).slope,
    }
    actual = compute_performance("regression", observed[:, None], predicted[:, None])
    assert_metrics_match(actual, expected)


@pytest.mark.parametrize(
    ("type_name", "score_count"),
    [("binary", 1), ("multiclass", 3), ("multilabel", 3), ("regression", 1)],
)
def test_weighted_metrics_equal_those_of_repeated_rows(type_name, score_count):
    rng = np.random.default_rng(1)
    class_risks = softmax(rng.standard_normal((400, 3)) * 1.5, axis=1)
    observed = rng.multinomial(1, class_risks)[:, :score_count] * 1.0
    risks = class_risks[:, :score_count]
    counts = rng.poisson(1, 400)
    scorer = OUTCOME_REGISTRY[type_name].scorer_class(observed, risks)
    actual = scorer.compute_metrics(counts[:, None] * 1.0)
    row_indices = np.repeat(np.arange(400), counts)
    expected = compute_performance(type_name, observed[row_indices], risks[row_indices])
    for key, value in expected.items():
        assert actual[key].item() == pytest.approx(value, abs=1e-5), key


def test_repeated_rows_of_a_patient_do_not_narrow_an_interval():
    def compute_widths(copy_count, is_grouped):
        row_indices = np.repeat(np.arange(200), copy_count)
        patients = row_indices if is_grouped else None
        predictions = make_single_split(EVENTS[row_indices], RISKS[row_indices], patients=patients)
        estimates = predictions.compute_estimates(0).values()
        return np.array([estimate.high - estimate.low for estimate in estimates])

    expected = compute_widths(1, is_grouped=True)
    assert_allclose(compute_widths(4, is_grouped=True), expected, rtol=0.1)
    assert (compute_widths(4, is_grouped=False) < 0.65 * expected).all()


def test_the_areas_under_the_curves_equal_the_reported_metrics():
    rng = np.random.default_rng(0)
    sites = np.arange(3000) % 3
    prevalences = np.array([0.1, 0.4, 0.8])[sites, None] * [1, 0.3]
    observed = (rng.random((3000, 2)) < prevalences) * 1.0
    predicted = expit(observed + rng.standard_normal((3000, 2)) - 2 * sites[:, None])
    expected = MultilabelScorer(observed, predicted, 0.5, sites).compute_metrics(np.ones((3000, 1)))
    x, y = curves.average_curves(curves.compute_roc_curve, observed, predicted, sites)
    assert np.trapezoid(y, x) == pytest.approx(expected["auc"].item(), abs=0.003)
    assert expected["auc"] > 0.7
    _, precisions = curves.average_curves(
        curves.compute_precision_recall_curve, observed, predicted, sites
    )
    assert precisions.mean() == pytest.approx(expected["average_precision"].item(), abs=0.01)


def test_a_sensitivity_of_one_has_a_wilson_interval():
    estimate = make_single_split(EVENTS[:60], RISKS[:60], 1e-4).compute_estimates(0)["sensitivity"]
    event_count = int(EVENTS[:60].sum())
    expected = stats.binomtest(event_count, event_count).proportion_ci(method="wilson")
    assert_allclose([estimate.low, estimate.high], expected)


def test_the_corrected_t_test_matches_a_worked_example():
    differences = np.array([0.01, 0.03, -0.01, 0.02, 0.05])  # mean 0.02, variance 0.0005
    actual = compute_corrected_t(differences, np.ones(5), 0.25)
    assert tuple(actual) == pytest.approx((0.02, (0.45 * 0.0005) ** 0.5, 4))


def test_only_swarm_models_are_paired_with_the_plain_network():
    expected = [("ssa-bp", "logistic"), ("bp", "logistic"), ("ssa-bp", "bp")]
    assert list_planned_pairs(["ssa-bp", "bp", "logistic"], ["ssa-bp"]) == expected
    assert ("mixed-bp", "bp") not in list_planned_pairs(["mixed-bp", "bp", "logistic"], [])


def test_intervals_and_p_values_are_adjusted_for_the_number_of_comparisons():
    models = {
        "ssa-bp": make_noisy_predictions(0),
        "bp": make_noisy_predictions(1),
        "logistic": make_noisy_predictions(0.5),
    }
    actual = compare_model_pairs(models, TEST_TO_TRAIN, 0, ["ssa-bp"])[0]
    differences = [
        metrics.log_loss(EVENTS[mask], models["ssa-bp"].predicted[mask])
        - metrics.log_loss(EVENTS[mask], models["logistic"].predicted[mask])
        for mask in np.arange(FOLD_COUNT)[:, None] == FOLD_INDICES
    ]
    # Three pairs are compared on two metrics.
    standard_error = np.sqrt(0.45 * np.var(differences, ddof=1))
    expected_half_width = stats.t.ppf(1 - 0.025 / 6, 4) * standard_error
    expected_p = 6 * 2 * stats.t.sf(abs(np.mean(differences)) / standard_error, 4)
    assert actual.high - actual.value == pytest.approx(expected_half_width, rel=0.01)
    assert actual.p == pytest.approx(expected_p, rel=0.03)


def test_the_conclusions_give_the_direction_of_a_significant_difference():
    accurate = make_noisy_predictions(0)
    noisy = make_noisy_predictions(3)
    statements = list_statements(
        {"ssa-bp": noisy, "bp": make_noisy_predictions(3, 1), "logistic": accurate}
    )
    assert statements[0] == "logistic ranks first of 3 models by log loss."
    assert any(
        "ssa-bp" in statement and "performs worse than logistic regression" in statement
        for statement in statements
    )
    assert (
        "No evidence of a difference between the best swarm-initialised network (ssa-bp) and the "
        "randomly initialised network (bp)."
    ) in statements
    statements = list_statements({"ssa-bp": accurate, "logistic": noisy})
    assert "ssa-bp performs better than logistic regression." in statements
    assert "ssa-bp performs worse than bp." in list_statements({"ssa-bp": noisy, "bp": accurate})


def test_the_conclusions_report_no_difference_between_identical_models():
    predictions = make_noisy_predictions(0)
    statements = list_statements({"lda": predictions, "logistic": predictions})
    assert "No evidence of a difference between lda and logistic regression." in statements


def test_the_conclusions_flag_a_model_without_discrimination():
    assert "better than chance" in list_statements({"bp": make_fold_predictions(RISKS[::-1])})[1]


def test_the_best_of_many_random_models_is_corrected_to_chance():
    rng = np.random.default_rng(0)
    apparent_aucs = []
    corrected_aucs = []
    for seed in range(25):
        events = rng.integers(2, size=(80, 1)) * 1.0
        models = [make_single_split(events, rng.uniform(0.45, 0.55, (80, 1))) for _ in range(12)]
        models.sort(key=lambda model: BinaryOutcome.compute_loss(model.observed, model.predicted))
        auc = metrics.roc_auc_score(events, models[0].predicted)
        apparent_aucs.append(auc)
        corrected_aucs.append(auc + estimate_selection_bias(dict(enumerate(models)), seed)["auc"])
    assert np.mean(apparent_aucs) > 0.58
    assert np.mean(corrected_aucs) == pytest.approx(0.5, abs=0.025)


@pytest.mark.slow
def test_coverage_and_type_1_error_are_near_their_nominal_levels():
    design = simulation.Design(124)  # the smallest cohort of the benchmark
    coverage = simulation.estimate_coverage(design, jobs=1)
    assert coverage.between(0.90, 0.98).all(), coverage
    equal_models = (simulation.FIRST_MODEL, simulation.SECOND_MODEL)
    assert 0 < simulation.estimate_rejection_rates(design, equal_models, jobs=1)[1] <= 0.05


@pytest.mark.parametrize("metric", ["sensitivity", "specificity"])
@pytest.mark.parametrize("target", [0.5, 0.9, 0.999])
def test_a_selected_threshold_reaches_its_target_with_minimal_excess(metric, target):
    risks = np.random.default_rng(0).beta(2 + EVENTS, 3)
    threshold = find_threshold(EVENTS, risks, metric, target)
    actual = compute_performance("binary", EVENTS, risks, threshold)[metric]
    assert target - 1e-12 <= actual < target + 0.006
    assert threshold not in risks


def test_optimism_matches_a_worked_example():
    refits = BootstrapRefits(
        RegressionOutcome,
        observed=np.array([[0.0], [1.0], [2.0]]),
        predicted=np.array([[0, 1, 3], [0, 1, 5.0]])[..., None],
        counts=np.array([[1, 1, 1], [2, 1, 0]]),
        thresholds=np.full(2, 0.5),
    )
    assert refits.compute_optimism()["mae"][:2] == pytest.approx((1 / 3, 0 - 1))
    assert refits.compute_instability() == pytest.approx(2 / 3)


def test_recalibrations_compose_and_invert_a_known_distortion():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((20_000, 3))
    true_risks = softmax(logits, 1)
    distorted_risks = softmax(2 * logits + [0, 1, -1], 1)
    recalibration = fit_recalibration("softmax", rng.multinomial(1, true_risks), distorted_risks)
    assert np.abs(recalibration.apply(distorted_risks) - true_risks).mean() < 0.01
    expected = recalibration.apply(recalibration.apply(distorted_risks))
    actual = recalibration.compose_after(recalibration).apply(distorted_risks)
    assert_allclose(actual, expected, atol=1e-6)


def test_a_profile_contains_no_training_value():
    training_values = np.random.default_rng(0).normal(50, 10, 2000)
    profile = Profile.from_values(training_values)
    assert profile.low < training_values.min() < profile.low + 10
    assert {*profile.cuts, profile.low, profile.high, profile.typical}.isdisjoint(training_values)


def test_numeric_drift_is_detected_with_few_false_positives():
    rng = np.random.default_rng(0)
    training_values = rng.normal(50, 10, 2000)
    profile = Profile.from_values(training_values)
    sizes = [profile.compute_drift("x", rng.normal(50, 10, 40), 2000).size for _ in range(200)]
    assert sizes.count("none") >= 194
    drift = profile.compute_drift("x", rng.normal(60, 10, 2000), 2000)
    assert drift.size == "large"
    assert drift.shift == pytest.approx(1, abs=0.1)
    half_missing = np.where(training_values > 50, np.nan, training_values)
    assert profile.compute_drift("x", half_missing, 2000).size == "large"


def test_drift_in_categories_and_indicators_is_detected():
    balanced_codes = np.repeat([0.0, 1.0], 500)
    profile = Profile.from_values(balanced_codes, 2)
    drift = profile.compute_drift("x", np.repeat([0.0, 1.0], [800, 200]), 1000)
    assert drift.stability_index == pytest.approx(0.3 * np.log(1.6) - 0.3 * np.log(0.4), rel=0.01)
    for rare_value in (0.0, 1.0):
        profile = Profile.from_values(np.repeat([rare_value, 1 - rare_value], [50, 950]))
        assert profile.compute_drift("x", balanced_codes, 1000).size == "large"
