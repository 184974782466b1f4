"""The rules that propose, prune and select trials."""

from datetime import UTC, datetime

import numpy as np
import pytest
import statsmodels.api as sm
from optuna.distributions import CategoricalDistribution, FloatDistribution

from riskflock.model_selection.records import LossDifference, Trial, TrialResult
from riskflock.model_selection.sampling import ParameterSampler
from riskflock.model_selection.selection import compare_row_losses, select_trial, should_prune


def make_result(number, losses, difference=None, state="complete", parameters=None):
    return TrialResult(
        trial=Trial(number=number, state=state, settings={}, losses=losses),
        parameters=parameters or {},
        difference=difference,
        start_time=datetime.now(UTC),
        seconds=0,
    )


def list_proposals(distributions, count, seed):
    """Return up to `count` proposals. The first choice of "choice" has the lowest loss."""
    sampler = ParameterSampler(distributions, seed)
    proposals = []
    while len(proposals) < count and (parameters := sampler.propose_parameters()):
        internal = {
            name: distributions[name].to_internal_repr(value) for name, value in parameters.items()
        }
        result = make_result(len(proposals), [internal["choice"]], parameters=internal)
        sampler.add_result(parameters, result)
        proposals.append(parameters)
    return proposals


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("others", [{}, {"rate": FloatDistribution(0, 1)}])
def test_every_choice_is_proposed_before_any_is_repeated(others, seed):
    distributions = {"choice": CategoricalDistribution(list("abcdefghi")), **others}
    proposals = list_proposals(distributions, 9, seed)
    assert sorted(proposal["choice"] for proposal in proposals) == list("abcdefghi")


def test_repeated_choices_and_a_range_of_one_value_do_not_enlarge_the_space():
    distributions = {"choice": CategoricalDistribution([1, 2, 1]), "rate": FloatDistribution(3, 3)}
    assert len(list_proposals(distributions, 10, 0)) == 2


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([9.0], False),
        ([0.1, 1.0], True),  # a low loss in the first fold does not protect the trial
        ([0.7, 0.2], False),
    ],
)
def test_pruning_compares_the_mean_of_at_least_two_folds(losses, expected):
    earlier_trials = [make_result(0, [0.3, 0.7, 0.1]).trial]
    assert should_prune(losses, earlier_trials) == expected


def test_the_standard_error_equals_statsmodels_cluster_robust_one():
    rng = np.random.default_rng(0)
    patients = rng.integers(0, 30, 100) * 7
    row_losses = rng.random(100) + rng.random(210)[patients]
    reference_losses = rng.random(100)
    expected = sm.OLS(row_losses - reference_losses, np.ones(100)).fit(
        cov_type="cluster", cov_kwds={"groups": patients}
    )
    actual = compare_row_losses(row_losses, reference_losses, patients)
    assert (actual.mean, actual.standard_error) == pytest.approx((*expected.params, *expected.bse))


@pytest.mark.parametrize(("margin", "expected"), [(0, 1), (2, 2), (5, 0)])
def test_the_best_trial_among_those_that_exceed_the_margin_is_selected(margin, expected):
    results = [
        make_result(0, [0.5]),
        make_result(1, [0.4], LossDifference(mean=-0.1, standard_error=0.08)),
        make_result(2, [0.46], LossDifference(mean=-0.04, standard_error=0.01)),
        make_result(3, [0.1], state="pruned"),
    ]
    assert select_trial(results, margin) == expected


def test_the_lowest_loss_is_selected_if_the_first_trial_failed():
    results = [make_result(0, [], state="failed"), make_result(1, [0.5]), make_result(2, [0.4])]
    assert select_trial(results, 2) == 2
