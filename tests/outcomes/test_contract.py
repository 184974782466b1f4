"""The contract of `Outcome`, tested on every class in `OUTCOME_REGISTRY`.

A new outcome type needs an entry in `OUTCOME_FRAMES`.
"""

import json
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from riskflock.errors import RiskflockError
from riskflock.evaluation.calibration import compute_calibrations
from riskflock.evaluation.gate import PromotionGate
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.inference.outputs import LinkName
from riskflock.outcomes import OUTCOME_REGISTRY, fit_outcome, parse_outcome
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.document import CHART_NAMES
from riskflock.report.figures import build_performance_charts

ROW_COUNT = 240
NEIGHBOUR_COUNT = 40
INPUTS = np.random.default_rng(0).standard_normal((ROW_COUNT, 2))
LATENT = 2 * INPUTS + np.random.default_rng(1).standard_normal((ROW_COUNT, 2))
GRADES = np.array(["mild", "moderate", "severe"])
OUTCOME_FRAMES = {
    "binary": pd.DataFrame({"relapse": np.where(LATENT[:, 0] > 0.5, "yes", "no")}),
    "multiclass": pd.DataFrame({"grade": GRADES[np.digitize(LATENT[:, 0], [-1, 1])]}),
    "multilabel": pd.DataFrame(np.where(LATENT > 0.5, "yes", "no"), columns=["relapse", "stroke"]),
    "regression": pd.DataFrame({"pressure": 120 + 10 * LATENT[:, 0]}),
}
UNIT_WEIGHTS = np.ones((ROW_COUNT, 1))

pytestmark = pytest.mark.parametrize("type_name", OUTCOME_REGISTRY)


@pytest.fixture
def frame(type_name):
    return OUTCOME_FRAMES[type_name]


@pytest.fixture
def outcome(frame, type_name):
    return fit_outcome(frame, type_name, []).outcome


@pytest.fixture
def y(frame, type_name):
    return fit_outcome(frame, type_name, []).y


@pytest.fixture
def observed(outcome, y):
    return outcome.expand_targets(y)


@pytest.fixture
def predicted(outcome, y):
    """The scores of a model that discriminates well."""
    estimator_class = KNeighborsClassifier if outcome.is_classification else KNeighborsRegressor
    return outcome.predict_scores(estimator_class(NEIGHBOUR_COUNT).fit(INPUTS, y), INPUTS)


def compute_metrics(outcome, observed, predicted):
    scorer = outcome.scorer_class(observed, predicted)
    metrics = scorer.compute_metrics(np.ones((len(observed), 1)))
    return {key: values.item() for key, values in metrics.items()}


def test_the_type_is_inferred_from_its_columns(frame, type_name):
    outcome = fit_outcome(frame, None, []).outcome
    assert type(outcome) is OUTCOME_REGISTRY[type_name]
    assert outcome.kind == type_name
    assert outcome.columns == list(frame)


def test_a_stored_outcome_is_restored_with_its_class(outcome):
    restored = parse_outcome(json.loads(outcome.model_dump_json()))
    assert type(restored) is type(outcome)
    assert restored == outcome


def test_the_encoding_does_not_depend_on_the_other_rows(outcome, frame, y):
    assert_array_equal(outcome.encode_targets(frame), y)
    for index in range(5):
        assert_array_equal(outcome.encode_targets(frame.iloc[[index]]), y[[index]])


def test_an_unknown_value_is_rejected_with_its_column_name(outcome, frame):
    column = outcome.columns[-1]
    with pytest.raises(RiskflockError, match=column):
        outcome.encode_targets(frame.assign(**{column: "unknown"}))


def test_names_and_arrays_have_one_entry_for_each_score(outcome, y, observed, predicted):
    score_count = len(set(outcome.score_columns))
    assert len(outcome.score_names) == score_count
    assert observed.shape == predicted.shape == (ROW_COUNT, score_count)
    assert {column.shape for column in outcome.decode_targets(y).values()} == {(ROW_COUNT,)}
    assert all(column in outcome.describe_target() for column in outcome.columns)


def test_the_flags_agree_with_the_encoding(outcome, y, observed):
    is_zero_or_one = np.isin(y, (0, 1)).all()
    class_counts = outcome.count_classes(y)
    assert outcome.is_classification == np.isin(observed, (0, 1)).all()
    assert outcome.is_classification == bool(class_counts)
    assert outcome.is_classification == bool(outcome.format_class_counts(class_counts))
    assert outcome.is_multilabel == (y.ndim == 2)
    assert outcome.has_threshold == is_zero_or_one
    assert outcome.has_single_event == (is_zero_or_one and y.ndim == 1)
    assert outcome.has_exclusive_classes == (sum(class_counts.values()) == ROW_COUNT)
    assert (outcome.score_noun is not None) == (observed.shape[1] > 1)
    assert outcome.link in get_args(LinkName.__value__)


def test_perfect_scores_give_the_original_labels(outcome, frame, observed):
    columns = outcome.build_output_schema(0.5, grades=False).build_columns(observed)
    assert list(columns) == outcome.score_columns + outcome.label_columns
    output_names = outcome.label_columns or outcome.score_columns
    for output_name, column_name in zip(output_names, frame, strict=True):
        assert columns[output_name].tolist() == frame[column_name].tolist()


def test_all_rows_of_a_patient_share_one_stratum(outcome, y):
    groups = np.arange(ROW_COUNT) // 3
    patient_indices, strata = outcome.assign_strata(y, groups)
    assert len(strata) == len(set(zip(groups, patient_indices, strict=True))) == ROW_COUNT // 3
    assert len(np.unique(strata)) > 1


def test_every_metric_is_registered_and_finite(outcome, observed, predicted):
    metrics = compute_metrics(outcome, observed, predicted)
    scorer = outcome.scorer_class(observed, predicted)
    primary_metrics = scorer.compute_primary_metrics(UNIT_WEIGHTS)
    assert metrics.keys() <= METRIC_REGISTRY.keys()
    assert np.isfinite(list(metrics.values())).all()
    assert list(primary_metrics) == [outcome.loss_metric.key, outcome.discrimination_metric.key]
    assert all(metrics[key] == values.item() for key, values in primary_metrics.items())
    assert outcome.compute_loss(observed, predicted) == pytest.approx(
        metrics[outcome.loss_metric.key]
    )


def test_shuffled_scores_are_worse_on_every_directed_metric(outcome, observed, predicted):
    informative = compute_metrics(outcome, observed, predicted)
    shuffled = compute_metrics(outcome, observed, np.random.default_rng(2).permutation(predicted))
    assert outcome.loss_metric.direction == "lower"
    assert outcome.discrimination_metric.direction == outcome.benefit_metric.direction == "higher"
    for key, value in informative.items():
        if direction := METRIC_REGISTRY[key].direction:
            assert (value < shuffled[key]) == (direction == "lower"), key


def test_a_constant_score_discriminates_at_the_chance_value(outcome, observed):
    constant = np.broadcast_to(observed.mean(axis=0), observed.shape)
    metrics = outcome.scorer_class(observed, constant).compute_primary_metrics(UNIT_WEIGHTS)
    metric = outcome.discrimination_metric
    assert_allclose(metrics[metric.key], metric.chance_value, atol=1e-12)


def test_a_weight_is_equivalent_to_repeating_the_row(outcome, observed, predicted):
    counts = np.random.default_rng(3).poisson(1, ROW_COUNT)
    row_indices = np.repeat(np.arange(ROW_COUNT), counts)
    actual = outcome.scorer_class(observed, predicted).compute_metrics(counts[:, None] * 1.0)
    expected = compute_metrics(outcome, observed[row_indices], predicted[row_indices])
    assert {key: values.item() for key, values in actual.items()} == pytest.approx(
        expected, abs=1e-3
    )


def test_the_gate_passes_informative_scores_and_fails_shuffled_ones(outcome, observed, predicted):
    def evaluate_gate(scores):
        predictions = OutOfFoldPredictions.from_single_split(type(outcome), observed, scores, 0.5)
        gate = PromotionGate(slope=(0.5, 3.0))
        estimates = predictions.compute_estimates(0)
        calibrations = compute_calibrations(predictions, estimates, outcome.score_names, 0)
        criteria = gate.evaluate_criteria(type(outcome), estimates, calibrations)
        return {criterion.name: criterion.passed for criterion in criteria}

    assert evaluate_gate(predicted) == {
        "Sample size": True,
        "Discrimination": True,
        "Calibration": True,
        "Benefit": True,
    }
    shuffled_results = evaluate_gate(np.random.default_rng(2).permutation(predicted))
    assert not shuffled_results["Discrimination"]
    assert not shuffled_results["Calibration"]


def test_the_report_builds_every_named_chart(outcome, observed, predicted):
    predictions = OutOfFoldPredictions.from_single_split(type(outcome), observed, predicted, 0.5)
    charts = build_performance_charts({"custom": predictions})
    assert tuple(chart.name for chart in charts) == outcome.chart_names
    assert set(outcome.chart_names) <= set(CHART_NAMES)


def test_more_parameters_require_more_patients(outcome, y, observed, predicted):
    small_model = outcome.compute_required_sample_sizes(y, 5, 0.15)
    large_model = outcome.compute_required_sample_sizes(y, 50, 0.15)
    assert list(small_model) == ["shrinkage", "optimism", "precision"]
    assert max(small_model.values()) < max(large_model.values())
    r2 = outcome.estimate_r2(y, compute_metrics(outcome, observed, predicted))
    assert r2 is None or 0.3 < r2 < 1
