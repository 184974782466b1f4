"""The contract of `Swarm`, tested on the built-in swarms and on the documented custom one."""

import re

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_array_equal
from scipy.stats import kstest
from sklearn.base import clone

from riskflock.swarm import GA, SSA, SWARMS, Flock, Swarm

OPTIMUM = np.array([2.0, -1.5, 3.0, -2.5, 1.0])  # Neither at the origin nor on the diagonal.
LOWER = np.full(5, -5.0)
UPPER = np.full(5, 5.0)


def compute_sphere_losses(positions):
    return ((positions - OPTIMUM) ** 2).sum(axis=1)


def load_documented_swarm():
    """Execute the example in docs/python.md, and return the `Swarm` subclass that it defines."""
    document = (ROOT / "docs" / "python.md").read_text("utf-8")
    code_blocks = re.findall(r"```python\n(.*?)```", document, re.DOTALL)
    (code,) = [block for block in code_blocks if "Swarm)" in block]
    namespace = {"__name__": __name__}
    exec(code, namespace)
    classes = [value for value in namespace.values() if isinstance(value, type)]
    (swarm_class,) = [cls for cls in classes if Swarm in cls.__bases__]
    return swarm_class


@pytest.fixture(params=[*SWARMS, "documented"])
def swarm_class(request):
    if request.param == "documented":
        return load_documented_swarm()
    return SWARMS[request.param]


class LossSpy:
    """A loss function that records the positions of each call."""

    def __init__(self, loss_function=compute_sphere_losses):
        self.loss_function = loss_function
        self.calls = []

    def __call__(self, positions):
        self.calls.append(positions)
        return self.loss_function(positions)

    @property
    def positions(self):
        return np.concatenate(self.calls)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("population", [4, 7, 30])
def test_result_is_the_best_position_evaluated_within_bounds(swarm_class, population, dtype):
    lower = np.array([-5, -1, 0, -3, 1], dtype)
    upper = np.array([5, 4, 2, -3, 6], dtype)
    spy = LossSpy()

    result = swarm_class(population, 25).minimize(spy, lower, upper, random_state=0)

    assert spy.positions.dtype == dtype
    assert ((lower <= spy.positions) & (spy.positions <= upper)).all()
    assert result.nfev == len(spy.positions)
    assert result.fun == compute_sphere_losses(result.x[None])[0] == result.curve[-1]
    assert len(result.curve) == result.nit + 1 == 26
    assert (np.diff(result.curve) <= 0).all()
    assert len(spy.calls) <= 1 + 3 * 25  # Evaluation is batched.
    if swarm_class is not SSA:  # SSA's scouts overwrite positions that were already evaluated.
        assert result.fun == compute_sphere_losses(spy.positions).min()


def test_seeded_search_is_deterministic_and_does_not_mutate_the_swarm(swarm_class):
    swarm = swarm_class(10, 15)
    initial_attributes = dict(vars(swarm))

    first = swarm.minimize(compute_sphere_losses, LOWER, UPPER, random_state=1)
    different_seed = swarm.minimize(compute_sphere_losses, LOWER, UPPER, random_state=2)
    same_seed = swarm.minimize(compute_sphere_losses, LOWER, UPPER, random_state=1)

    assert_array_equal(first.x, same_seed.x)
    assert not np.array_equal(first.x, different_seed.x)
    assert vars(swarm) == initial_attributes == vars(clone(swarm))


def test_outperforms_random_search_on_a_shifted_optimum(swarm_class):
    def compute_median_loss(swarm):
        results = [swarm.minimize(compute_sphere_losses, LOWER, UPPER, seed) for seed in range(7)]
        return np.median([result.fun for result in results])

    swarm_loss = compute_median_loss(swarm_class(30, max_evaluations=6000))
    random_search_loss = compute_median_loss(swarm_class(6000, iterations=0))
    assert swarm_loss < random_search_loss / 3


@pytest.mark.parametrize("budget", [12, 100, 1001])
def test_exhausts_max_evaluations_without_exceeding_it(swarm_class, budget):
    swarm = swarm_class(12, max_evaluations=budget)
    result = swarm.minimize(compute_sphere_losses, LOWER, UPPER, 0)
    assert budget - swarm.evaluations_per_iteration < result.nfev <= budget
    assert result.stop_reason == "max_evaluations"


def test_early_stopping_is_disabled_by_default(swarm_class):
    def compute_constant_losses(positions):
        return np.ones(len(positions))

    assert swarm_class(6, 40).minimize(compute_constant_losses, LOWER, UPPER, 0).nit == 40
    result = swarm_class(6, 40, patience=5).minimize(compute_constant_losses, LOWER, UPPER, 0)
    assert result.nit == 5
    assert result.stop_reason == "no_improvement"


@pytest.mark.parametrize("invalid_loss", [np.nan, np.inf, -np.inf])
def test_non_finite_loss_is_never_the_best(swarm_class, invalid_loss):
    def compute_losses(positions):
        return np.where(positions[:, 0] > 0, invalid_loss, compute_sphere_losses(positions))

    spy = LossSpy(compute_losses)
    result = swarm_class(10, 20).minimize(spy, LOWER, UPPER, 0)
    assert result.x[0] <= 0
    assert np.isfinite(result.fun)
    assert np.isfinite(spy.positions).all()


def test_minimizes_in_one_dimension(swarm_class):
    result = swarm_class(20, 60).minimize(lambda positions: (positions[:, 0] - 2) ** 2, [-5], 5, 0)
    assert result.fun < 0.01


@pytest.mark.parametrize(
    ("swarm", "bounds", "loss_function", "message"),
    [
        (SSA(1), (LOWER, UPPER), compute_sphere_losses, "population"),
        (SSA(producer_share=1.5), (LOWER, UPPER), compute_sphere_losses, "producer_share"),
        (GA(30, max_evaluations=10), (LOWER, UPPER), compute_sphere_losses, "max_evaluations"),
        (SSA(), ([0, 3], 2), compute_sphere_losses, "dimension 1 has lower=3 and upper=2"),
        (SSA(), ([0, 0], np.inf), compute_sphere_losses, "must be finite"),
        (SSA(), (-1, 1), compute_sphere_losses, r"shapes \(\) and \(\)"),
        (SSA(), (LOWER, UPPER), np.sum, "one loss for each row"),
    ],
)
def test_error_names_the_invalid_argument(swarm, bounds, loss_function, message):
    with pytest.raises(ValueError, match=message):
        swarm.minimize(loss_function, *bounds)


def test_bulk_float32_draws_have_the_expected_distributions():
    bounds = np.array([LOWER, UPPER], np.float32)
    flock = Flock(compute_sphere_losses, *bounds, 4, 1, np.random.default_rng(0))
    uniform_draws = flock.uniform(3, 33_333).ravel()
    normal_draws = flock.normal(3, 33_333).ravel()
    assert kstest(uniform_draws, "uniform").pvalue > 0.01
    assert kstest(normal_draws, "norm").pvalue > 0.01
    # The two halves are the cosine and sine outputs of the same Box-Muller pairs.
    assert abs(np.corrcoef(normal_draws[:49_999], normal_draws[50_000:])[0, 1]) < 0.02
