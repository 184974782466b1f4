"""The choice of each trial's parameters: Optuna's TPE sampler, without repetitions."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from math import prod
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from riskflock.model_selection.records import TrialResult

# The number of trials before the TPE sampler replaces random sampling.
STARTUP_TRIAL_COUNT = 5

OPTUNA_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class ParameterSampler:
    """Proposes parameters from `distributions`, as a function of `seed` and the added results.

    Every choice of a list is proposed before any is repeated, and no combination twice.
    """

    def __init__(self, distributions: dict[str, BaseDistribution], seed: int) -> None:
        self._distributions = distributions
        self._rng = np.random.default_rng(seed)
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=STARTUP_TRIAL_COUNT, constant_liar=False, seed=seed
            )
        )
        self._tried: list[dict[str, Any]] = []
        # The values of each parameter that has a finite number of them.
        self._domains = {
            name: domain
            for name, distribution in distributions.items()
            if (domain := _list_values(distribution))
        }

    def propose_parameters(self) -> dict[str, Any] | None:
        """Return the next trial's parameters, or None if every combination has been tried."""
        is_finite = self._domains.keys() == self._distributions.keys()
        if is_finite and len(self._tried) >= prod(map(len, self._domains.values())):
            return None
        # The proposal may be amended, so it stays unfinished and the sampler ignores it.
        parameters = self._study.ask(self._distributions).params
        for name, distribution in self._distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                tried_choices = [tried[name] for tried in self._tried]
                new_choices = [item for item in self._domains[name] if item not in tried_choices]
                if new_choices and parameters[name] in tried_choices:
                    parameters[name] = self._draw_value(new_choices)
        while is_finite and parameters in self._tried:
            parameters = {name: self._draw_value(domain) for name, domain in self._domains.items()}
        return parameters

    def add_result(self, parameters: dict[str, Any], result: TrialResult) -> None:
        """Inform later proposals of the `result` of `parameters`."""
        self._tried.append(parameters)
        # With a trial that lacks a parameter, TPE would no longer model the parameters jointly.
        if parameters.keys() == self._distributions.keys():
            self._study.add_trial(build_optuna_trial(result, self._distributions))

    def _draw_value(self, values: Sequence[Any]) -> Any:
        return values[int(self._rng.integers(len(values)))]


def build_optuna_trial(
    result: TrialResult, distributions: Mapping[str, BaseDistribution]
) -> FrozenTrial:
    """Return `result` as Optuna's trial. Intermediate value i is the mean loss of folds 0 to i."""
    trial = result.trial
    # These are the settings outside Optuna's distributions, such as alpha="auto".
    user_attributes = {
        name: value for name, value in trial.settings.items() if name not in result.parameters
    }
    if trial.error:
        user_attributes["error"] = trial.error
    optuna_trial = optuna.create_trial(
        state=OPTUNA_STATES[trial.state],
        value=trial.loss,
        params={
            name: distributions[name].to_external_repr(value)
            for name, value in result.parameters.items()
        },
        distributions={name: distributions[name] for name in result.parameters},
        user_attrs=user_attributes,
        intermediate_values={
            step: fmean(trial.losses[: step + 1]) for step in range(len(trial.losses))
        },
    )
    # Optuna's times are naive and local.
    start_time = result.start_time.astimezone().replace(tzinfo=None)
    optuna_trial.datetime_start = start_time
    optuna_trial.datetime_complete = start_time + timedelta(seconds=result.seconds)
    return optuna_trial


def _list_values(distribution: Any) -> Sequence[Any]:
    """Return the distinct values of `distribution`, or none if it is continuous."""
    if isinstance(distribution, CategoricalDistribution):
        return list(dict.fromkeys(distribution.choices))
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return [distribution.low] if distribution.single() else []
