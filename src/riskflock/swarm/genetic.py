"""A real-coded genetic algorithm: elitism, tournaments, blend crossover and Gaussian mutation."""

from dataclasses import dataclass
from math import log1p
from typing import override

import numpy as np

from riskflock.swarm.base import Swarm
from riskflock.swarm.flock import Flock

TOURNAMENT_SIZE = 3


@dataclass(repr=False, eq=False, kw_only=True)
class GA(Swarm):
    """Replaces every member except the best with a child of two tournament winners.

    Parameters
    ----------
    crossover_rate : the probability that a child blends both parents instead of copying one.
    mutation_scale : the standard deviation of a mutation, as a fraction of the dimension's range.
    """

    crossover_rate: float = 0.8
    mutation_scale: float = 0.1

    @override
    def validate_parameters(self) -> None:
        super().validate_parameters()
        self._validate_fractions("crossover_rate", "mutation_scale")

    @property
    @override
    def evaluations_per_iteration(self) -> int:
        return self.population - 1

    @override
    def step(self, flock: Flock) -> None:
        ranking = flock.losses.argsort(kind="stable")
        n_children = self.population - 1
        n_genes = len(flock.best)

        # The winner of a tournament is the entrant with the lowest rank.
        winner_quantiles = flock.uniform(TOURNAMENT_SIZE, 2, n_children).min(axis=0)
        winner_ranks = (winner_quantiles * self.population).astype(int)
        first_parents, second_parents = flock.positions.take(ranking[winner_ranks], axis=0)

        # children = second + blend * (first - second), computed in place.
        blend = flock.uniform(n_children, n_genes)
        blend[flock.uniform(n_children) >= self.crossover_rate] = 1
        children = first_parents
        children -= second_parents
        children *= blend
        children += second_parents

        mutation_sites = self._draw_mutation_sites(flock, children.size)
        child_indices, gene_indices = np.divmod(mutation_sites, n_genes)
        ranges = flock.upper[gene_indices] - flock.lower[gene_indices]
        mutations = self.mutation_scale * ranges * flock.normal(len(gene_indices))
        children[child_indices, gene_indices] += mutations
        flock.move(children, ranking[1:])

    @staticmethod
    def _draw_mutation_sites(flock: Flock, n_sites: int) -> np.ndarray:
        """Return indices below `n_sites`, including each with probability 1 / n_genes.

        A Poisson process with that probability of at least one event per site avoids one draw per
        site. An index may be repeated; indexed assignment then mutates its site once.
        """
        n_genes = len(flock.best)
        if n_genes == 1:
            return np.arange(n_sites)
        event_count = flock.rng.poisson(-n_sites * log1p(-1 / n_genes))
        return (flock.rng.random(event_count) * n_sites).astype(int)
