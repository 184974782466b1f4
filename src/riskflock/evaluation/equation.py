"""The equation of a linear model, in the table's own units.

The coefficients are recovered by scoring rows that differ in one predictor. They therefore include
every preprocessing step, and are checked against the model's predictions for the cohort.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from riskflock.inference.schema import Predictor

MAX_CHECKED_ROWS = 2000
# Relative to the largest absolute linear score.
EQUATION_TOLERANCE = 1e-6


class EquationTerm(NamedTuple):
    """The `coefficients`, shape (n_scores,), of one term of the predictor at `predictor_index`.

    `code` is None for the predictor's value, NaN for its missing indicator, or else a level's code.
    """

    predictor_index: int
    code: float | None
    coefficients: np.ndarray

    def compute_values(self, X: np.ndarray) -> np.ndarray:
        """Return the term's value in each row of `X`, shape (n_rows,)."""
        column = X[:, self.predictor_index]
        if self.code is None:
            return np.nan_to_num(column)
        return np.isnan(column) if np.isnan(self.code) else column == self.code


class Equation(NamedTuple):
    """A linear score: the `intercepts`, shape (n_scores,), plus the sum of the `terms`."""

    intercepts: np.ndarray
    terms: list[EquationTerm]

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the linear scores of `X`, shape (n_rows, n_scores)."""
        scores = np.tile(self.intercepts, (len(X), 1))
        for term in self.terms:
            scores += np.outer(term.compute_values(X), term.coefficients)
        return scores


def recover_equation(
    compute_scores: Callable[[np.ndarray], np.ndarray],
    predictors: Sequence[Predictor],
    X: np.ndarray,
) -> Equation | None:
    """Return the equation of `compute_scores`, or None unless it is additive on the rows `X`.

    `compute_scores` maps rows to linear scores, shape (n_rows, n_scores). Each category's most
    frequent level is its reference, and has no term.
    """
    baseline = np.array(list(map(_get_baseline_value, predictors, X.T, strict=True)))
    baseline_scores = compute_scores(baseline[None])[0]

    def compute_change(index: int, value: float) -> np.ndarray:
        row = baseline.copy()
        row[index] = value
        return compute_scores(row[None])[0] - baseline_scores

    intercepts = baseline_scores.copy()
    terms = []
    for index, predictor in enumerate(predictors):
        contribution = np.zeros(len(intercepts))
        if predictor.level_names:
            for code in _iter_other_codes(predictor, baseline[index]):
                terms.append(EquationTerm(index, code, compute_change(index, code)))
        else:
            step = np.nanstd(X[:, index]) or 1
            slopes = compute_change(index, baseline[index] + step) / step
            terms.append(EquationTerm(index, None, slopes))
            contribution = slopes * baseline[index]
            intercepts -= contribution
        if np.isnan(X[:, index]).any():
            terms.append(EquationTerm(index, np.nan, compute_change(index, np.nan) + contribution))

    equation = Equation(intercepts, [term for term in terms if term.coefficients.any()])
    sample = X[:: len(X) // MAX_CHECKED_ROWS + 1]
    expected = compute_scores(sample)
    is_defined = np.isfinite(expected)  # a risk of exactly 0 or 1 has no logit
    errors = np.abs(equation.compute_scores(sample) - expected)[is_defined]
    tolerance = EQUATION_TOLERANCE * np.abs(expected[is_defined]).max(initial=1)
    return equation if (errors <= tolerance).all() else None


def _get_baseline_value(predictor: Predictor, values: np.ndarray) -> float:
    present = values[~np.isnan(values)]
    if predictor.level_names:
        return float(np.bincount(present.astype(int)).argmax())
    return float(np.median(present))


def _iter_other_codes(predictor: Predictor, reference_code: float) -> Iterator[int]:
    return (code for code in range(len(predictor.level_names)) if code != reference_code)
