"""Adjusted odds ratios, from one logistic regression on all rows of a cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskflock.inference.schema import Predictor
from riskflock.stats.odds import compute_odds_ratios
from riskflock.stats.summaries import MIN_LEVEL_PATIENTS

MAX_TERMS = 40
MIN_EVENTS_PER_TERM = 5
# A term is collinear if the earlier terms leave less than this fraction of its variance.
MIN_RESIDUAL_VARIANCE = 1e-6
# A larger design matrix gets Wald intervals, which are much faster to compute.
MAX_PROFILE_LIKELIHOOD_CELLS = 30_000


@dataclass(frozen=True)
class Term:
    """One column of the design matrix.

    Attributes
    ----------
    predictor_names : its predictor, or all those that share this missing indicator.
    contrast : what its odds ratio compares, such as "per 10" or "male vs female".
    values : shape (n_rows,).
    is_disclosive : it describes so few patients that it is adjusted for, but not reported.
    """

    predictor_names: tuple[str, ...]
    contrast: str
    values: np.ndarray
    is_disclosive: bool = False


class TermOddsRatio(NamedTuple):
    """The odds ratio of `term`, and its 95% limits."""

    term: Term
    value: float
    low: float
    high: float

    @property
    def is_estimable(self) -> bool:
        """Whether the limits are finite and positive. Under separation they are not."""
        return 0 < self.low < self.high < np.inf


class AdjustedOddsRatios(NamedTuple):
    """The reportable `ratios`, and the `collinear_terms` that were left out of the regression."""

    ratios: list[TermOddsRatio]
    collinear_terms: list[Term]
    uses_profile_likelihood: bool


def build_terms(predictors: Sequence[Predictor], X: np.ndarray) -> list[Term]:
    """Return the terms of `predictors`, whose values are `X`, shape (n_rows, n_predictors).

    Predictors that are missing in the same rows share one missing indicator.
    """
    terms: list[Term] = []
    names_by_missing_mask: dict[bytes, list[str]] = {}
    for predictor, values in zip(predictors, X.T, strict=True):
        missing_mask = np.isnan(values)
        if not missing_mask.all():
            terms += _iter_value_terms(predictor, values)
            if missing_mask.any():
                names_by_missing_mask.setdefault(missing_mask.tobytes(), []).append(predictor.name)
    for mask_bytes, names in names_by_missing_mask.items():
        missing_mask = np.frombuffer(mask_bytes, bool)
        indicator = _build_indicator(names[0], "missing vs recorded", missing_mask, ~missing_mask)
        terms.append(replace(indicator, predictor_names=tuple(names)))
    return terms


def find_omission_reason(term_count: int, y: np.ndarray) -> str | None:
    """Return why a regression of the 0/1 outcome `y` on `term_count` terms is unsound, if it is."""
    minority_count = int(np.bincount(y).min())
    if term_count == 0:
        return "no predictor varies"
    if term_count > MAX_TERMS:
        return f"the regression would have more than {MAX_TERMS} terms"
    if minority_count < MIN_EVENTS_PER_TERM * term_count:
        return (
            f"the rarer outcome has {minority_count:,} patients, fewer than "
            f"{MIN_EVENTS_PER_TERM} for each of the regression's {term_count} terms"
        )
    return None


def estimate_adjusted_odds_ratios(terms: Sequence[Term], y: np.ndarray) -> AdjustedOddsRatios:
    """Regress the 0/1 outcome `y` on those of `terms` that are not collinear with earlier ones."""
    independent_terms, collinear_terms = _partition_collinear_terms(terms)
    X = np.column_stack([term.values for term in independent_terms])
    uses_profile_likelihood = X.size <= MAX_PROFILE_LIKELIHOOD_CELLS
    odds = compute_odds_ratios(X, y, uses_profile_likelihood)
    ratios = [
        TermOddsRatio(term, ratio, *limits)
        for term, ratio, limits in zip(independent_terms, odds.ratios, odds.limits, strict=True)
        if not term.is_disclosive
    ]
    reportable_terms = [term for term in collinear_terms if not term.is_disclosive]
    return AdjustedOddsRatios(ratios, reportable_terms, uses_profile_likelihood)


def _iter_value_terms(predictor: Predictor, values: np.ndarray) -> Iterator[Term]:
    """Yield the terms of one predictor. Missing values get its reference level or its median."""
    missing_mask = np.isnan(values)
    levels, counts = np.unique(values[~missing_mask], return_counts=True)
    if not predictor.level_names and len(levels) > 2:
        imputed = np.where(missing_mask, np.nanmedian(values), values)
        # Use a unit near the SD where the ratio for a unit of 1 would round to 1, or be very large.
        exponent = np.floor(np.log10(imputed.std()))
        unit = 10.0**exponent if abs(exponent) > 1 else 1
        yield Term((predictor.name,), f"per {unit:,g}", imputed / unit)
        return

    def format_level(level: float) -> str:
        return predictor.level_names[int(level)] if predictor.level_names else f"{level:g}"

    # The most frequent level gives the narrowest intervals. Of two numbers, the lower is expected.
    reference = levels[counts.argmax() if predictor.level_names else 0]
    for level in levels[levels != reference]:
        contrast = f"{format_level(level)} vs {format_level(reference)}"
        yield _build_indicator(predictor.name, contrast, values == level, values == reference)


def _build_indicator(
    name: str, contrast: str, level_mask: np.ndarray, reference_mask: np.ndarray
) -> Term:
    is_disclosive = min(level_mask.sum(), reference_mask.sum()) < MIN_LEVEL_PATIENTS
    return Term((name,), contrast, level_mask.astype(float), bool(is_disclosive))


def _partition_collinear_terms(terms: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """Return the terms that are linearly independent of the earlier ones, and the others."""
    independent_terms = []
    collinear_terms = []
    basis: list[np.ndarray] = []
    for term in terms:
        residual = term.values - term.values.mean()
        residual /= np.linalg.norm(residual)
        for vector in basis:
            residual -= (residual @ vector) * vector
        if residual @ residual < MIN_RESIDUAL_VARIANCE:
            collinear_terms.append(term)
        else:
            independent_terms.append(term)
            basis.append(residual / np.linalg.norm(residual))
    return independent_terms, collinear_terms
