"""Back-propagation networks, initialised at random or by each swarm."""

from dataclasses import fields
from math import isqrt
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator

from riskflock.config import Count, Fraction, NonNegative, Positive
from riskflock.estimators import BPClassifier, BPRegressor, MixedModel
from riskflock.estimators.solvers import SOLVERS
from riskflock.models.base import ModelSpec, Range
from riskflock.models.network_description import describe_network
from riskflock.outcomes import OutcomeType
from riskflock.swarm import GA, ILSO, LSO, PSO, SSA, WOA, Swarm

_DESCRIPTION_PREFIX = "back-propagation networks initialised by"


class PlainBP(ModelSpec):
    """Networks with random initial weights. docs/settings.md describes each hyperparameter."""

    hidden_units: Count = 16
    size_rule: Count | None = None  # a, for floor(sqrt(inputs + outputs)) + a hidden units
    hidden_layers: Count = 1
    alpha: NonNegative | Literal["auto"] = "auto"
    sparsity: NonNegative | Literal["auto"] = "auto"
    activation: Literal["tanh", "logistic", "relu", "identity"] = "tanh"
    solver: Literal[*SOLVERS] = "adam"  # type: ignore[valid-type]
    learning_rate: Positive | Literal["auto"] = "auto"
    epochs: Count = 500
    networks: Count = 5
    bound: Positive | Literal["auto"] = "auto"
    goal: NonNegative = 0.0
    early_stopping: bool = True
    validation_fraction: Annotated[Fraction, Field(le=0.5)] = 0.2
    scaling: Literal["robust", "standard", "minmax"] | None = "robust"
    output_activation: Literal["auto", "logistic", "identity"] = "auto"
    loss: Literal["auto", "log_loss", "squared_error"] = "auto"
    one_hot: bool = False

    description = "back-propagation networks initialised at random"
    family: ClassVar[Literal["swarm", "network", "baseline"]] = "network"
    relative_cost = 2
    # The defaults already select the penalty and the stopping epoch on held-out rows.
    selection_margin = 2.0
    default_search_space = {
        "hidden_units": Range(low=4, high=32, log=True),
        "alpha": Range(low=0.0001, high=0.02, log=True),
    }

    def describe_method(self) -> str:
        return describe_network(self.model_dump())

    def resolve_auto_parameters(
        self, X: np.ndarray, y: np.ndarray, outcome_type: OutcomeType
    ) -> Self:
        """Return the spec with `hidden_units` computed from `size_rule`, if that is set."""
        if self.size_rule is None:
            return self
        has_one_column = outcome_type.is_classification and not outcome_type.is_multilabel
        has_output_per_class = has_one_column and (self.one_hot or not outcome_type.has_threshold)
        output_count = len(np.unique(y)) if has_output_per_class else y[0].size
        return self.model_copy(
            update={"hidden_units": isqrt(X.shape[1] + output_count) + self.size_rule}
        )

    def build_classifier(self, seed: int) -> BPClassifier:
        return BPClassifier(
            **self._build_network_arguments(),
            loss=self.loss,
            one_hot=self.one_hot,
            random_state=seed,
        )

    def build_regressor(self, seed: int) -> BaseEstimator:
        return BPRegressor(**self._build_network_arguments(), random_state=seed)

    def _build_network_arguments(self) -> dict[str, Any]:
        """Return the estimator's arguments. A field with an argument's name is passed as it is."""
        return self.model_dump(include={field.name for field in fields(BPRegressor)}) | {
            "hidden_layer_sizes": (self.hidden_units,) * self.hidden_layers,
            "learning_rate_init": self.learning_rate,
            "max_iter": self.epochs,
            "n_networks": self.networks,
            "swarm": None,
        }


class SwarmBP(PlainBP):
    """Networks initialised by `swarm`, which receives the fields that have its arguments' names."""

    population: Annotated[Count, Field(ge=4)] = 20
    iterations: Count = 20

    family = "swarm"
    swarm: ClassVar[type[Swarm]]
    default_search_space = PlainBP.default_search_space | {
        "population": Range(low=10, high=40),
        "iterations": Range(low=5, high=40, log=True),
        "bound": Range(low=0.05, high=1.0, log=True),
    }

    def _build_network_arguments(self) -> dict[str, Any]:
        swarm_arguments = self.model_dump(include={field.name for field in fields(self.swarm)})
        return super()._build_network_arguments() | {"swarm": self.swarm(**swarm_arguments)}


class SparrowBP(SwarmBP):
    """Networks initialised by the sparrow search algorithm."""

    producer_share: Fraction = SSA.producer_share
    scout_share: Fraction = SSA.scout_share
    safety_threshold: Fraction = SSA.safety_threshold

    description = f"{_DESCRIPTION_PREFIX} sparrow search"
    swarm = SSA
    default_search_space = SwarmBP.default_search_space | {
        "producer_share": Range(low=0.1, high=0.7),
        "scout_share": Range(low=0.05, high=0.3),
        "safety_threshold": Range(low=0.5, high=1.0),
    }


class LionBP(SwarmBP):
    """Networks initialised by lion swarm optimisation."""

    adult_share: Fraction = LSO.adult_share

    description = f"{_DESCRIPTION_PREFIX} lion swarm optimisation"
    swarm = LSO
    default_search_space = SwarmBP.default_search_space | {"adult_share": Range(low=0.1, high=0.5)}


class ImprovedLionBP(LionBP):
    """Networks initialised by improved lion swarm optimisation."""

    description = f"{_DESCRIPTION_PREFIX} improved lion swarm optimisation"
    swarm = ILSO


class GeneticBP(SwarmBP):
    """Networks initialised by a genetic algorithm."""

    crossover_rate: Fraction = GA.crossover_rate

    description = f"{_DESCRIPTION_PREFIX} a genetic algorithm"
    swarm = GA
    default_search_space = SwarmBP.default_search_space | {
        "crossover_rate": Range(low=0.5, high=1.0)
    }


class ParticleBP(SwarmBP):
    """Networks initialised by particle swarm optimisation."""

    inertia: Fraction = PSO.inertia

    description = f"{_DESCRIPTION_PREFIX} particle swarm optimisation"
    swarm = PSO
    default_search_space = SwarmBP.default_search_space | {"inertia": Range(low=0.4, high=0.9)}


class WhaleBP(SwarmBP):
    """Networks initialised by the whale optimisation algorithm."""

    description = f"{_DESCRIPTION_PREFIX} whale optimisation"
    swarm = WOA


class MixedBP(PlainBP):
    """A linear mixed model that has a network's prediction as a covariate."""

    description = "a linear mixed model with a cross-fitted network's prediction as a covariate"
    supports_classification = False
    requires_groups = True

    def build_regressor(self, seed: int) -> BaseEstimator:
        return MixedModel(super().build_regressor(seed))
