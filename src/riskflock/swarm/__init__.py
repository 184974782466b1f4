"""Population-based optimizers of a function from (population, n_dimensions) to losses."""

from riskflock.swarm.base import SearchResult, Swarm
from riskflock.swarm.flock import Flock
from riskflock.swarm.genetic import GA
from riskflock.swarm.lion import ILSO, LSO
from riskflock.swarm.particle import PSO
from riskflock.swarm.sparrow import SSA
from riskflock.swarm.whale import WOA

SWARMS: dict[str, type[Swarm]] = {
    swarm.__name__.lower(): swarm for swarm in (SSA, LSO, ILSO, GA, PSO, WOA)
}

__all__ = ["GA", "ILSO", "LSO", "PSO", "SSA", "SWARMS", "WOA", "Flock", "SearchResult", "Swarm"]
