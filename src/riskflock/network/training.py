"""The training loop: it runs any trainer, applies stopping criteria and keeps the best weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from riskflock.network.objective import OptimizerState

# A trainer yields its initial state, then one state per epoch. It never mutates an array that it
# has yielded, and it returns when it can make no further progress.
type EpochIterator = Iterator[OptimizerState]

# Training has diverged when the loss exceeds this multiple of the initial loss, even if finite.
DIVERGENCE_FACTOR = 1e3


@dataclass(frozen=True)
class StoppingCriteria:
    """The conditions that end training.

    Parameters
    ----------
    max_iter : the maximum number of epochs.
    goal : stop when the training loss is at most this.
    min_gradient : stop when the norm of the gradient is below this.
    n_iter_no_change, tol : stop after `n_iter_no_change` epochs in which the validation loss does
        not improve by more than `tol`. None disables validation.
    """

    max_iter: int = 1000
    goal: float = 0.0
    min_gradient: float = 0.0
    n_iter_no_change: int | None = None
    tol: float = 0.0


@dataclass(frozen=True)
class TrainingResult:
    """The best `weights` and their `score`: the validation loss if any, else the training loss.

    The curves are means over the stack, and entry k is the loss after k epochs.
    """

    weights: np.ndarray
    score: float
    loss_curve: list[float]
    validation_curve: list[float]
    stop_reason: str


def train_networks(epochs: EpochIterator, criteria: StoppingCriteria) -> TrainingResult:
    """Consume `epochs` until the mean losses of the stack meet one of the `criteria`.

    All networks stop at the same epoch. One network's validation rows are too few to select an
    epoch reliably, but together they cover the whole table.
    """
    loss_curve: list[float] = []
    validation_curve: list[float] = []
    uses_validation = criteria.n_iter_no_change is not None
    monitored_curve = validation_curve if uses_validation else loss_curve
    best_score = np.inf
    last_improved_epoch = 0
    stop_reason = None
    with np.errstate(all="ignore"):  # Divergence is detected from the loss.
        for epoch, state in enumerate(epochs):
            loss = _compute_mean(state.loss)
            if epoch == 0:
                best_weights = state.weights
            elif not loss <= DIVERGENCE_FACTOR * max(loss_curve[0], 1):  # Also true for NaN.
                stop_reason = "diverged"
                break
            loss_curve.append(loss)
            if uses_validation:
                validation_curve.append(_compute_mean(state.validation_loss))

            score = monitored_curve[-1]
            if score < best_score:
                best_weights = state.weights
                best_score = score
            if score < monitored_curve[last_improved_epoch] - criteria.tol:
                last_improved_epoch = epoch
            stop_reason = _find_stop_reason(criteria, state, loss, epoch, last_improved_epoch)
            if stop_reason:
                break
    return TrainingResult(
        best_weights, best_score, loss_curve, validation_curve, stop_reason or "stalled"
    )


def _compute_mean(losses: np.ndarray) -> float:
    return sum(losses.tolist()) / len(losses)


def _find_stop_reason(
    criteria: StoppingCriteria,
    state: OptimizerState,
    loss: float,
    epoch: int,
    last_improved_epoch: int,
) -> str | None:
    if loss <= criteria.goal:
        return "goal"
    if np.vdot(state.gradient, state.gradient) < criteria.min_gradient**2:
        return "min_gradient"
    epochs_without_change = epoch - last_improved_epoch
    if criteria.n_iter_no_change is not None and epochs_without_change >= criteria.n_iter_no_change:
        return "validation"
    if epoch >= criteria.max_iter:
        return "max_iter"
    return None
