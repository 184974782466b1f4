"""The calibration intercept and slope, under many weightings of the rows at once."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from riskflock.stats.newton import NewtonState, solve_newton
from riskflock.stats.odds import SEPARATION_THRESHOLD, fit_logistic

# Up to this many rows, the slope's sampling distribution is skewed, so one Newton step is inexact.
MAX_REFINED_ROWS = 2000
REFINEMENT_STEPS = 2
# With at most this many rows in the minority class, refinement needs more steps.
MAX_RARE_OUTCOME_COUNT = 40
RARE_OUTCOME_REFINEMENT_STEPS = 8
MAX_STEP_SIZE = 2.0  # In logits.
RISK_EPSILON = 1e-8  # Risks are clipped this far from 0 and 1, so that their logits are finite.
MIN_SCORE_SD = 1e-12


class Calibration:
    """The regression of `observed` on the logit of `predicted`, or on `predicted` if `continuous`.

    Both have shape (n_rows,). The intercept is calibration in the large, with the slope fixed at 1
    (Van Calster et al. 2019). Each weighted fit starts from the unweighted one and takes a fixed
    number of Newton steps, so it cannot diverge. In a large table one step is practically exact.
    """

    def __init__(self, observed: np.ndarray, predicted: np.ndarray, continuous: bool) -> None:
        scores = predicted
        if not continuous:
            scores = logit(np.clip(predicted, RISK_EPSILON, 1 - RISK_EPSILON))
        self._observed = observed
        self._scores = scores
        self._score_sd = scores.std()
        # Powers 0, 1 and 2 of the centered scores, shape (3, n_rows).
        self._powers = (scores - scores.mean()) ** np.arange(3)[:, None]
        self._design = self._powers[:2].T
        self._n_refinement_steps = 0 if continuous else _count_refinement_steps(observed)

        if continuous:
            self._intercept = 0.0
            self._line = np.zeros(2)
            intercept_fit = scores
            line_fit = np.zeros(len(scores))
            intercept_variances = line_variances = np.ones(len(scores))
        else:
            (self._intercept,), _ = fit_logistic(self._design[:, :1], observed, scores)
            self._line, _ = fit_logistic(self._design, observed, 0.0)
            intercept_fit = expit(scores + self._intercept)
            line_fit = expit(self._design @ self._line)
            intercept_variances = intercept_fit * (1 - intercept_fit)
            line_variances = line_fit * (1 - line_fit)

        has_constant_outcome = not np.ptp(observed)
        is_separated = abs(self._line[1]) * self._score_sd > SEPARATION_THRESHOLD
        if has_constant_outcome:
            self._intercept = np.nan
        if has_constant_outcome or self._score_sd < MIN_SCORE_SD or is_separated:
            self._line = np.full(2, np.nan)

        # Each row's terms of both gradients and both information matrices. One matrix product with
        # the weights then gives the first Newton step of every weighted fit.
        self._first_step_terms = np.vstack(
            [
                observed - intercept_fit,
                intercept_variances,
                self._powers[:2] * (observed - line_fit),
                self._powers * line_variances,
            ]
        )

    def fit_line(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercept and slope for each column of `weights`, (n_rows, n_weightings).

        Each result has shape (n_weightings,), and is NaN where it is undefined.
        """
        sums = self._first_step_terms @ weights
        intercepts = self._intercept + sums[0] / sums[1]
        lines = self._line[:, None] + _solve_2x2_systems(gradient=sums[2:4], information=sums[4:])

        refine_fit = partial(
            solve_newton,
            self._observed[:, None],
            max_steps=self._n_refinement_steps,
            sample_weights=weights,
            sigmoid=_compute_fast_sigmoid,
        )
        lines = refine_fit(lines, partial(np.matmul, self._design), self._update_lines)
        intercepts = refine_fit(
            intercepts, partial(np.add, self._scores[:, None]), _update_intercepts
        )
        return intercepts, lines[1]

    def _update_lines(self, state: NewtonState) -> tuple[np.ndarray, bool]:
        steps = _solve_2x2_systems(
            gradient=self._powers[:2] @ state.residuals, information=self._powers @ state.variances
        )
        step_sizes = np.hypot(steps[0], steps[1] * self._score_sd)
        return state.coefficients + steps / np.maximum(1, step_sizes / MAX_STEP_SIZE), False


def _update_intercepts(state: NewtonState) -> tuple[np.ndarray, bool]:
    steps = state.residuals.sum(axis=0) / state.variances.sum(axis=0)
    return state.coefficients + steps.clip(-MAX_STEP_SIZE, MAX_STEP_SIZE), False


def _count_refinement_steps(observed: np.ndarray) -> int:
    """Return the number of Newton steps after the first, for the 0/1 outcome `observed`."""
    if len(observed) > MAX_REFINED_ROWS:
        return 0
    minority_count = min(observed.sum(), (1 - observed).sum())
    if minority_count <= MAX_RARE_OUTCOME_COUNT:
        return RARE_OUTCOME_REFINEMENT_STEPS
    return REFINEMENT_STEPS


def _compute_fast_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return `expit(logits)` through NumPy's vectorized exp, which is faster."""
    denominators = np.negative(logits)
    with np.errstate(over="ignore"):  # The reciprocal of infinity is the correct 0.
        np.exp(denominators, out=denominators)
    denominators += 1
    return np.reciprocal(denominators, out=denominators)


def _solve_2x2_systems(gradient: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Solve one symmetric system per column by Cramer's rule, which cannot raise if it is singular.

    `gradient` has shape (2, n), and `information` holds entries (0, 0), (0, 1) and (1, 1): (3, n).
    """
    top_left, off_diagonal, bottom_right = information
    numerators = [
        bottom_right * gradient[0] - off_diagonal * gradient[1],
        top_left * gradient[1] - off_diagonal * gradient[0],
    ]
    return np.array(numerators) / (top_left * bottom_right - off_diagonal**2)
