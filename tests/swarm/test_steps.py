"""One step of each update rule, with stubbed random draws and explicitly derived results."""

from math import e, exp, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riskflock.swarm import GA, ILSO, LSO, PSO, SSA, WOA, Flock

SSA_PERSONAL_BEST = [[1, 1], [2, -1], [3, 3], [-4, 4]]


def make_sampler_stub(draws):
    """Return a sampler that broadcasts each of `draws`, in order, to the requested shape."""
    iterator = iter(draws)
    return lambda *shape: np.broadcast_to(np.array(next(iterator), float), shape).copy()


def make_flock(personal_best, uniform_draws, normal_draws=(), positions=None):
    """Return a flock in [-10, 10]^2 with loss |x| + |y|, at iteration 1 of 10."""
    flock = Flock(
        lambda candidates: np.abs(candidates).sum(axis=1),
        lower=np.full(2, -10.0),
        upper=np.full(2, 10.0),
        population=len(personal_best),
        iterations=10,
        rng=np.random.default_rng(0),
    )
    flock.personal_losses[:] = np.inf
    flock.best_loss = np.inf
    flock.move(np.array(personal_best, float))
    flock.update_best_positions()
    if positions is not None:
        flock.move(np.array(positions, float))
    flock.iteration = 1
    flock.uniform = make_sampler_stub(uniform_draws)
    flock.normal = make_sampler_stub(normal_draws)
    return flock


def test_ssa_step_below_the_safety_threshold():
    flock = make_flock(
        SSA_PERSONAL_BEST,
        positions=[[1, 1], [2, -1], [3, 3], [-6, 5]],  # The worst position is (-6, 5).
        uniform_draws=[0.5, 0.5, [0.9, 0.1], [0.5, 0.6, 0.1, 0.7]],
        normal_draws=[[[2], [-1]], [1, -0.5]],
    )

    SSA(4, producer_share=0.25, scout_share=0.25).step(flock)

    producer = exp(-1 / (0.5 * 10))
    better_scrounger = producer + ((2 - producer) - (1 + producer)) / 2  # The signs are + and -.
    scout = [1 + 1 * 2, 1 - 0.5 * 2]  # Member 2, around the global best at (1, 1).
    worse_scrounger = [-exp((-6 + 4) / 16), -exp((5 - 4) / 16)]
    expected = [[producer] * 2, [better_scrounger] * 2, scout, worse_scrounger]
    assert_allclose(flock.positions, expected)
    assert flock.evaluation_count == 4 * 3 + 4 + 1


def test_ssa_step_above_the_safety_threshold_with_the_best_member_as_scout():
    flock = make_flock(
        SSA_PERSONAL_BEST,
        uniform_draws=[0.9, 0.9, [0.1, 0.6, 0.5, 0.7], 0.75],
        normal_draws=[0.5, [[2], [-1]], 0],
    )

    SSA(4, producer_share=0.25, scout_share=0.25).step(flock)

    better_scrounger = 1.5 + (0.5 + 2.5) / 2  # The producer has moved to (1.5, 1.5).
    worse_scrounger = [2 * exp((-4 - 3) / 9), 2 * exp((4 - 3) / 9)]
    scout = [1 + 0.5 * 5 / (2 - 8), 1 + 0.5 * 3 / (2 - 8)]
    assert_allclose(flock.positions, [scout, [better_scrounger] * 2, worse_scrounger, [-1, -1]])


@pytest.mark.parametrize(
    ("swarm_class", "alpha_c"),
    [(LSO, 0.9), (ILSO, 1 + sqrt(0.99) - ((exp(0.1) - 1) / (e - 1)) ** 2)],
)
def test_lso_step_updates_each_role(swarm_class, alpha_c):
    # The king, two lionesses and three cubs.
    personal_best = [[1, 1], [2, 1], [1, 3], [4, 1], [3, 3], [2, 5]]
    lioness_draws = [0, 0, 0, 0, 0.9, 0]
    branch_draws = [0, 0, 0, 0.1, 0.5, 0.9]
    noise = np.array([0.1, -0.2])
    flock = make_flock(personal_best, [[[lioness_draws], [branch_draws]]], [noise])
    flock.best = np.array([1.0, 0.5])  # The global best has improved since the last ranking.

    swarm_class(6, adult_share=0.5).step(flock)

    step_size = 0.1 * 20
    king = np.array([1, 0.5]) * (1 + 0.5 * noise)
    lioness = np.array([1.5, 2]) * (1 + step_size * exp(-30 * 0.1**10) * noise)
    # The cubs' partners are the global best, a lioness, and the reflected global best.
    cub_centers = np.array([[2.5, 0.75], [2, 3], [0.5, 2.25]])
    cubs = cub_centers * (1 + step_size * alpha_c * noise)
    assert_allclose(flock.positions, [king, lioness, lioness, *cubs])


def test_lso_reassigns_roles_every_ten_iterations():
    king_indices = []
    best_indices = []

    class LSOSpy(LSO):
        def step(self, flock):
            best_indices.append(flock.personal_losses.argmin())
            super().step(flock)
            king_indices.append(flock.state["ranking"][0])

    LSOSpy(20, 30).minimize(lambda positions: ((positions - 2) ** 2).sum(axis=1), [-5] * 8, 5, 0)

    assert king_indices == np.repeat(best_indices[::10], 10).tolist()
    assert king_indices != best_indices


def test_disturbance_factors_match_the_published_schedules():
    def evaluate_schedule(schedule):
        return [schedule(progress) for progress in (0, 0.5, 1)]

    assert_allclose(evaluate_schedule(LSO.compute_lioness_factor), [1, 0.9711, 9.4e-14], rtol=5e-3)
    assert_allclose(evaluate_schedule(LSO.compute_cub_factor), [1, 0.5, 0])
    assert_allclose(evaluate_schedule(ILSO.compute_cub_factor), [2, 1.7235, 0], atol=1e-4)


def test_pso_clips_the_velocity_and_applies_inertia():
    positions = np.array([[2, 1], [9, -2]])
    flock = make_flock([[1, 1], [3, -2]], [[[[0.5]], [[0.25]]], 0], positions=positions)
    velocities = np.array(
        [
            [1.49618 * (0.5 * -1 + 0.25 * -1), 0],
            [-4, 1.49618 * 0.25 * 3],  # -7.48 is clipped to 0.2 of the range.
        ]
    )

    PSO(2).step(flock)
    assert_allclose(flock.positions, positions + velocities)

    flock.iteration = 2
    PSO(2).step(flock)  # r1 = r2 = 0, so only the inertia term remains.
    assert_allclose(flock.positions, positions + 1.7298 * velocities)


def test_ga_step_applies_elitism_crossover_and_mutation(monkeypatch):
    entrants = [[[0.9, 0.4], [0.9, 0.9]], [[0.1, 0.9], [0.7, 0.1]], [[0.5, 0.8], [0.8, 0.5]]]
    flock = make_flock([[5, 5], [1, 1], [2, -3]], [entrants, [0.25, 0.5], [0.1, 0.9]], [1.5])
    monkeypatch.setattr(GA, "_draw_mutation_sites", staticmethod(lambda *_: np.array([3])))

    GA(3).step(flock)

    blended_child = [0.25 * 1 + 0.75 * 5, 0.5 * 1 + 0.5 * 5]  # Of the best and worst members.
    mutated_child = [2, -3 + 0.1 * 20 * 1.5]  # A copy of the second-best member.
    assert_allclose(flock.positions, [mutated_child, [1, 1], blended_child])


def test_ga_mutation_probability_is_the_reciprocal_of_the_gene_count():
    sites = GA._draw_mutation_sites(make_flock([[0, 0], [1, 1]], []), 100_000)
    assert len(np.unique(sites)) == pytest.approx(50_000, abs=600)


def test_woa_step_applies_the_encircling_exploring_and_spiral_updates():
    draws = [
        [0.6, 0.9, 0],  # A
        [0.75, 0.25, 0],  # C
        [0.1, 0.1, 0.9],  # Encircling or spiral.
        [0, 0, 0.75],  # l
        [0, 0.9, 0],  # The random member.
    ]
    flock = make_flock([[1, 2], [3, -1], [-4, 4]], [draws])

    WOA(3).step(flock)  # a = 1.8

    encircling = [1 - 0.36 * 0.5, 2 - 0.36 * 1]  # A = 0.36, C = 1.5; the target is the global best.
    exploring = [-4 - 1.44 * 5, 4 - 1.44 * 3]  # A = 1.44, C = 0.5; the target is member 2.
    spiral = [1 - 5 * exp(0.5), 2 - 2 * exp(0.5)]  # l = 0.5
    assert_allclose(flock.positions, np.clip([encircling, exploring, spiral], -10, 10))
