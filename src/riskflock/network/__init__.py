"""Feed-forward networks, evaluated and trained in stacks of shape (n_networks, n_weights)."""

from riskflock.network.architecture import ACTIVATIONS, Network
from riskflock.network.heads import Bernoulli, Head, Softmax, Squared
from riskflock.network.objective import Objective, compute_net_outputs
from riskflock.network.penalty import Penalty
from riskflock.network.training import StoppingCriteria, TrainingResult, train_networks

__all__ = [
    "ACTIVATIONS",
    "Bernoulli",
    "Head",
    "Network",
    "Objective",
    "Penalty",
    "Softmax",
    "Squared",
    "StoppingCriteria",
    "TrainingResult",
    "compute_net_outputs",
    "train_networks",
]
