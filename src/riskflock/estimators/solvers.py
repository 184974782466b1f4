"""The trainer and the "auto" values of each solver. The papers' solvers use MATLAB's defaults."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskflock.network.conjugate_gradient import iter_conjugate_gradient_epochs
from riskflock.network.descent import (
    iter_adam_epochs,
    iter_gradient_descent_epochs,
    iter_stochastic_descent_epochs,
)
from riskflock.network.levenberg_marquardt import iter_levenberg_marquardt_epochs
from riskflock.network.training import EpochIterator


class Solver(NamedTuple):
    """A trainer with its default parameters.

    `trainer` is called with an objective, the initial weights, and the keyword arguments in
    `argument_names`: any of "learning_rate", "momentum" and "rng".
    """

    trainer: Callable[..., EpochIterator]
    argument_names: tuple[str, ...] = ()
    learning_rate_init: float = 0.01
    sparsity: float = 0.0
    n_iter_no_change: int = 6
    tol: float = 0.0
    min_gradient: float = 0.0
    dtype: type = np.float32


SOLVERS = {
    "adam": Solver(
        iter_adam_epochs,
        ("learning_rate",),
        learning_rate_init=0.02,
        sparsity=8.0,
        n_iter_no_change=30,
        tol=1e-4,
    ),
    "gd": Solver(iter_gradient_descent_epochs, ("learning_rate", "momentum"), min_gradient=1e-5),
    "sgd": Solver(iter_stochastic_descent_epochs, ("learning_rate", "rng")),
    "lm": Solver(iter_levenberg_marquardt_epochs, min_gradient=1e-7, dtype=np.float64),
    "scg": Solver(iter_conjugate_gradient_epochs, min_gradient=1e-6, dtype=np.float64),
}
