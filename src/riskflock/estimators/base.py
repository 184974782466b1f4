"""The base class of the network estimators: swarm search, training and penalty selection."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from riskflock.estimators.scaling import fit_scaling
from riskflock.estimators.solvers import SOLVERS, Solver
from riskflock.estimators.training_data import TrainingData
from riskflock.network import (
    ACTIVATIONS,
    Head,
    Network,
    Objective,
    Penalty,
    StoppingCriteria,
    TrainingResult,
    compute_net_outputs,
    train_networks,
)
from riskflock.network.levenberg_marquardt import check_weight_count
from riskflock.network.training import EpochIterator
from riskflock.swarm import SWARMS, Swarm

# The parameters of a swarm that is specified by name, so that all names have the same cost.
NAMED_SWARM_PARAMETERS = {"population": 20, "max_evaluations": 500}

# alpha="auto" tries at least MIN_ALPHA_TRIALS candidates, and continues while the latest score is
# at most MAX_SCORE_RATIO times the best earlier one.
ALPHA_CANDIDATES = (6e-3, 2e-3, 6e-4, 2e-4, 6e-5, 2e-5, 6e-6)
MIN_ALPHA_TRIALS = 4
MAX_SCORE_RATIO = 0.995
ALPHA_WITHOUT_VALIDATION = 2e-3
# A larger table selects alpha on a sample of this many rows, and is then trained once.
MAX_ALPHA_SELECTION_ROWS = 20_000

_AUTO = StrOptions({"auto"})
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


@dataclass(repr=False, eq=False)
class BaseBP(BaseEstimator):
    """An ensemble of networks, each initialized by a swarm and trained by backpropagation.

    Parameters
    ----------
    hidden_layer_sizes : the number of units in each hidden layer.
    activation : "tanh", "logistic", "relu" or "identity".
    swarm : "ssa", "lso", "ilso", "ga", "pso" or "woa" (20 members and 500 evaluations per
        network), a `Swarm` instance, or None for random initialization.
    bound : the half-width of the range of the initial weights; "auto" is each layer's Glorot
        limit. The range is centered on 0, or on the outcome's mean for the output biases.
        Training is unbounded.
    solver : "adam", "gd" (full batch), "sgd" (one row per step), "lm" (Levenberg-Marquardt), "scg"
        (scaled conjugate gradient), or None to run only the swarm search.
    learning_rate_init : for "adam", "gd" and "sgd". "auto" is 0.02 for "adam", otherwise 0.01.
    momentum : for "gd".
    max_iter, goal : stop after `max_iter` epochs, or when the training loss is at most `goal`.
    alpha : adds `alpha / 2 * sum(W^2)` to the mean loss. "auto" selects it by validation loss.
    sparsity : the strength of a group lasso on each input's weights, as a multiple of `alpha`.
        "auto" is 8 for "adam", otherwise 0.
    early_stopping, validation_fraction : each network holds out a different `validation_fraction`
        of the rows, and all keep the weights of the epoch with the lowest mean validation loss.
    n_iter_no_change, tol : stop after `n_iter_no_change` epochs in which the validation loss does
        not improve by more than `tol`. "auto" is 30 and 1e-4 for "adam", otherwise 6 and 0.
    n_networks : the number of networks whose net outputs are averaged.
    scaling : of the inputs: "robust" (to outliers), "standard", "minmax" or None.
    output_activation : "logistic" or "identity", for squared error. "auto" is "logistic" for a
        classifier and "identity" for a regressor.
    random_state : the seed of the validation folds, the search and the solver.

    Attributes
    ----------
    fitness_curve_ : entry k is the best training loss after k iterations, averaged over searches.
    n_evaluations_ : the total number of loss evaluations in the searches.
    loss_curve_, validation_curve_ : the mean losses after each of the `n_iter_` epochs.
    stop_reason_ : "validation", "max_iter", "goal", "min_gradient", "stalled" or "diverged".
    alpha_ : the value of `alpha` that was used.
    weights_ : shape (n_networks, n_weights), in the layout of `network_`.
    """

    hidden_layer_sizes: int | Sequence[int] = (16,)
    activation: str = "tanh"
    _: KW_ONLY
    swarm: str | Swarm | None = "ssa"
    bound: float | str = "auto"
    solver: str | None = "adam"
    learning_rate_init: float | str = "auto"
    momentum: float = 0.0
    max_iter: int = 500
    goal: float = 0.0
    alpha: float | str = "auto"
    sparsity: float | str = "auto"
    early_stopping: bool = True
    validation_fraction: float = 0.2
    n_iter_no_change: int | str = "auto"
    tol: float | str = "auto"
    n_networks: int = 5
    scaling: str | None = "robust"
    output_activation: str = "auto"
    random_state: Any = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", _POSITIVE_INTEGER],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "swarm": [StrOptions(set(SWARMS)), Swarm, None],
        "bound": [_POSITIVE, _AUTO],
        "solver": [StrOptions(set(SOLVERS)), None],
        "learning_rate_init": [_POSITIVE, _AUTO],
        "momentum": [Interval(Real, 0, 1, closed="left")],
        "max_iter": [_POSITIVE_INTEGER],
        "goal": [_NON_NEGATIVE],
        "alpha": [_NON_NEGATIVE, _AUTO],
        "sparsity": [_NON_NEGATIVE, _AUTO],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 0.5, closed="right")],
        "n_iter_no_change": [_POSITIVE_INTEGER, _AUTO],
        "tol": [_NON_NEGATIVE, _AUTO],
        "n_networks": [_POSITIVE_INTEGER],
        "scaling": [StrOptions({"robust", "standard", "minmax"}), None],
        "output_activation": [StrOptions({"auto", "logistic", "identity"})],
        "random_state": ["random_state"],
    }

    def _build_training_data(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> TrainingData:
        """Validate `sample_weight` and `groups`, drop rows of weight 0 and merge duplicate rows."""
        check_consistent_length(inputs, groups)
        sample_weights = _check_sample_weight(sample_weight, inputs, ensure_non_negative=True)
        group_ids = None if groups is None else np.asarray(groups)
        if group_ids is not None and group_ids.dtype == object:
            group_ids = group_ids.astype(str)  # Strings can be sorted even with missing values.
        data = TrainingData(inputs, targets.astype(float), sample_weights, group_ids)
        data = data.select_rows(sample_weights > 0)
        # SGD would take one large step for a merged row instead of several small ones.
        return data if self.solver == "sgd" else data.merge_duplicates()

    def _fit_networks(self, data: TrainingData, head: Head) -> None:
        """Run the search and the solver on `data`, and set the fitted attributes."""
        if self.swarm is None and self.solver is None:
            raise ValueError(
                "`swarm` and `solver` cannot both be None. "
                'Set at least one, for example solver="adam".'
            )
        self.network_ = self._build_network(data)
        self.head_ = head
        self.scaling_ = fit_scaling(self.scaling, data.inputs, data.sample_weights)
        data = replace(data, inputs=self.scaling_.apply(data.inputs))

        seed = check_random_state(self.random_state).randint(2**31)
        rng = np.random.Generator(np.random.SFC64(seed))
        training_weights, validation_weights = self._split_sample_weights(data, rng)
        initial_weights = self._search_initial_weights(data, training_weights, rng)

        if self.solver is None:
            self.alpha_ = 0.0
            result = TrainingResult(initial_weights, np.nan, [], [], "max_iter")
        else:
            self.alpha_, result = self._train_with_best_alpha(
                data, training_weights, validation_weights, initial_weights, rng
            )
        self.weights_ = result.weights.astype(float)
        self.loss_curve_ = result.loss_curve[1:]
        self.validation_curve_ = result.validation_curve[1:]
        self.n_iter_ = len(self.loss_curve_)
        self.stop_reason_ = result.stop_reason
        if result.stop_reason == "diverged":
            message = (
                f"Training diverged in epoch {self.n_iter_ + 1}; the best earlier weights were "
                "kept. Reduce `learning_rate_init`."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _build_network(self, data: TrainingData) -> Network:
        hidden_sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, int) and size > 0 for size in hidden_sizes):
            raise ValueError(
                f"`hidden_layer_sizes` must contain positive integers, but is {hidden_sizes}."
            )
        sizes = (data.inputs.shape[1], *hidden_sizes, data.targets.shape[1])
        network = Network(sizes, self.activation)
        if self.solver == "lm":
            check_weight_count(network.n_weights)
        return network

    def _split_sample_weights(
        self, data: TrainingData, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the training and, if any, validation sample weights: (n_networks, n_rows)."""
        validation_weights = None
        if self.early_stopping and self.solver is not None:
            n_folds = round(1 / self.validation_fraction)
            validation_weights = data.draw_validation_weights(self.n_networks, n_folds, rng)
        training_weights = np.tile(data.sample_weights, (self.n_networks, 1))
        if validation_weights is not None:
            training_weights -= validation_weights
        return training_weights, validation_weights

    def _compute_search_bounds(self, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 lower and upper bounds of the initial weights, (n_weights,)."""
        network = self.network_
        center = np.zeros(network.n_weights)
        target_means = np.average(data.targets, axis=0, weights=data.sample_weights)
        output_matrix = network.get_matrices(center[None])[-1][0]
        output_matrix[:, -1] = self.head_.compute_initial_bias(target_means)
        half_width = network.compute_glorot_limits() if isinstance(self.bound, str) else self.bound
        return (center - half_width).astype(np.float32), (center + half_width).astype(np.float32)

    def _search_initial_weights(
        self, data: TrainingData, training_weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return each network's initial weights, searching on only that network's training rows."""
        lower, upper = self._compute_search_bounds(data)
        if self.swarm is None:
            self.fitness_curve_ = np.empty(0)
            self.n_evaluations_ = 0
            return rng.uniform(lower, upper, (self.n_networks, self.network_.n_weights))

        swarm = self.swarm
        if isinstance(swarm, str):
            swarm = SWARMS[swarm](**NAMED_SWARM_PARAMETERS)
        results = []
        for sample_weights in training_weights:
            subset = replace(data, sample_weights=sample_weights).select_rows(sample_weights > 0)
            objective = Objective(
                self.network_, self.head_, subset.inputs, subset.targets, subset.sample_weights
            )
            results.append(swarm.minimize(objective.compute_losses, lower, upper, rng))
        max_nit = max(result.nit for result in results)
        curves = [np.pad(result.curve, (0, max_nit - result.nit), "edge") for result in results]
        self.fitness_curve_ = np.mean(curves, axis=0)
        self.n_evaluations_ = sum(result.nfev for result in results)
        return np.array([result.x for result in results])

    def _train_with_best_alpha(
        self,
        data: TrainingData,
        training_weights: np.ndarray,
        validation_weights: np.ndarray | None,
        initial_weights: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[float, TrainingResult]:
        """Train from `initial_weights` with each candidate alpha; return the best, with its fit."""
        has_validation = validation_weights is not None
        alphas = self._list_alpha_candidates(data, has_validation)
        n_rows = len(data.inputs)
        if validation_weights is not None and len(alphas) > 1 and n_rows > MAX_ALPHA_SELECTION_ROWS:
            sample_indices = rng.choice(n_rows, MAX_ALPHA_SELECTION_ROWS, replace=False)
            sample_alpha, _ = self._train_with_best_alpha(
                data.select_rows(sample_indices),
                training_weights[:, sample_indices],
                validation_weights[:, sample_indices],
                initial_weights,
                rng,
            )
            alphas = [sample_alpha * (MAX_ALPHA_SELECTION_ROWS / n_rows) ** 0.5]

        dtype = self._get_solver().dtype
        objective = Objective(
            self.network_,
            self.head_,
            data.inputs,
            data.targets,
            training_weights,
            validation_weights,
            dtype=dtype,
        )
        criteria = self._build_stopping_criteria(has_validation)
        results: dict[float, TrainingResult] = {}
        for alpha in alphas:
            objective.penalty = Penalty(float(alpha), float(self._resolve_parameter("sparsity")))
            epochs = self._iter_epochs(objective, initial_weights.astype(dtype), rng)
            results[alpha] = train_networks(epochs, criteria)
            scores = [result.score for result in results.values()]
            if len(scores) >= MIN_ALPHA_TRIALS and scores[-1] > MAX_SCORE_RATIO * min(scores[:-1]):
                break
        best_alpha = min(results, key=lambda alpha: results[alpha].score)
        return best_alpha, results[best_alpha]

    def _list_alpha_candidates(self, data: TrainingData, has_validation: bool) -> list[float]:
        if not isinstance(self.alpha, str):
            return [self.alpha]
        # Gradients are proportional to the targets' SD, so a rare outcome needs a weaker penalty.
        target_sds = fit_scaling("standard", data.targets, data.sample_weights).scale
        factor = min(1.0, 2 * float(np.sqrt(np.mean(target_sds**2) / len(target_sds))))
        if not has_validation:
            return [factor * ALPHA_WITHOUT_VALIDATION]
        return [factor * alpha for alpha in ALPHA_CANDIDATES]

    def _build_stopping_criteria(self, has_validation: bool) -> StoppingCriteria:
        n_iter_no_change = self._resolve_parameter("n_iter_no_change") if has_validation else None
        return StoppingCriteria(
            max_iter=self.max_iter,
            goal=self.goal,
            min_gradient=self._get_solver().min_gradient,
            n_iter_no_change=n_iter_no_change,
            tol=self._resolve_parameter("tol"),
        )

    def _iter_epochs(
        self, objective: Objective, initial_weights: np.ndarray, rng: np.random.Generator
    ) -> EpochIterator:
        solver = self._get_solver()
        available_arguments = {
            "learning_rate": self._resolve_parameter("learning_rate_init"),
            "momentum": self.momentum,
            "rng": rng,
        }
        arguments = {name: available_arguments[name] for name in solver.argument_names}
        return solver.trainer(objective, initial_weights, **arguments)

    def _get_solver(self) -> Solver:
        return SOLVERS[str(self.solver)]

    def _resolve_parameter(self, name: str) -> Any:
        """Return the parameter `name`, or the solver's default if its value is "auto"."""
        value = getattr(self, name)
        return getattr(self._get_solver(), name) if value == "auto" else value

    def _predict_outputs(self, X: ArrayLike) -> np.ndarray:
        """Return the head's outputs for the mean net outputs, shape (n_rows, n_outputs)."""
        check_is_fitted(self)
        inputs = self.scaling_.apply(validate_data(self, X, dtype=float, reset=False))
        net_outputs = compute_net_outputs(self.network_, self.weights_, inputs).mean(
            axis=0, keepdims=True
        )
        return self.head_.compute_outputs(net_outputs)[0].T
