"""Output heads: the output activation and the loss for each type of outcome.

`net_outputs` has shape (n_networks, n_outputs, n_rows). kernel/losses.py computes the losses.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import override

import numpy as np
from scipy.special import expit, logit, softmax

MIN_INITIAL_RISK = 1e-4  # Keeps the bias finite for a label that no training row has.


class Loss(IntEnum):
    """The losses that the kernel implements."""

    BERNOULLI = auto()
    SOFTMAX = auto()
    SQUARED = auto()
    SQUARED_LOGISTIC = auto()


class Head(ABC):
    """The interface between a network's net outputs and its loss."""

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """The loss that training minimizes."""

    @abstractmethod
    def compute_outputs(self, net_outputs: np.ndarray) -> np.ndarray:
        """Return the risks or predictions, without modifying `net_outputs`."""

    @abstractmethod
    def compute_initial_bias(self, target_means: np.ndarray) -> np.ndarray:
        """Return the net outputs that predict `target_means`, shape (n_outputs,)."""


class Bernoulli(Head):
    """Independent logistic outputs with cross-entropy, for binary and multi-label outcomes."""

    loss = Loss.BERNOULLI

    @override
    def compute_outputs(self, net_outputs: np.ndarray) -> np.ndarray:
        return expit(net_outputs)

    @override
    def compute_initial_bias(self, target_means: np.ndarray) -> np.ndarray:
        return logit(target_means.clip(MIN_INITIAL_RISK, 1 - MIN_INITIAL_RISK))


class Softmax(Head):
    """One output per class, with cross-entropy against one-hot targets."""

    loss = Loss.SOFTMAX

    @override
    def compute_outputs(self, net_outputs: np.ndarray) -> np.ndarray:
        return softmax(net_outputs, axis=1)

    @override
    def compute_initial_bias(self, target_means: np.ndarray) -> np.ndarray:
        log_means = np.log(target_means.clip(MIN_INITIAL_RISK))
        return log_means - log_means.mean()


@dataclass(frozen=True)
class Squared(Head):
    """Squared error, for regression and the papers' classifiers.

    `activation` is the output activation: "identity" or "logistic".
    """

    activation: str = "identity"

    @property
    @override
    def loss(self) -> Loss:
        return Loss.SQUARED_LOGISTIC if self.activation == "logistic" else Loss.SQUARED

    @override
    def compute_outputs(self, net_outputs: np.ndarray) -> np.ndarray:
        return expit(net_outputs) if self.activation == "logistic" else net_outputs

    @override
    def compute_initial_bias(self, target_means: np.ndarray) -> np.ndarray:
        if self.activation == "logistic":
            return Bernoulli().compute_initial_bias(target_means)
        return target_means
