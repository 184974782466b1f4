"""Removal of collinear numeric predictors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from riskflock.config import Fraction, Positive, StrictModel
from riskflock.preprocessing.definition import StepDefinition, make_optional_setting
from riskflock.preprocessing.encoding import TableEncoder
from riskflock.preprocessing.screen import Screen
from riskflock.stats.collinearity import (
    MAX_CORRELATION,
    MAX_INFLATION,
    compute_inflation_factors,
    find_correlated_pairs,
)


class CollinearitySettings(StrictModel):
    """The parameters of `CollinearityScreen`."""

    correlation: Fraction = MAX_CORRELATION
    inflation: Annotated[Positive, Field(gt=1)] = MAX_INFLATION


@dataclass(repr=False, eq=False, kw_only=True)
class CollinearityScreen(Screen):
    """Drop collinear numeric predictors, in descending order of variance inflation factor (VIF).

    It stops when no pair's |r| reaches `correlation` and no VIF exceeds `inflation`.
    """

    correlation: float = MAX_CORRELATION
    inflation: float = MAX_INFLATION

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        encoder = TableEncoder(self.categories).fit(X)
        selected_indices = encoder.numbers_
        numbers = encoder.transform(X)[:, : len(selected_indices)]
        while len(selected_indices) > 1:
            inflation_factors = compute_inflation_factors(numbers)
            collinear_indices = np.union1d(
                find_correlated_pairs(numbers, self.correlation),
                np.flatnonzero(inflation_factors > self.inflation),
            )
            if not len(collinear_indices):
                break
            dropped_index = collinear_indices[inflation_factors[collinear_indices].argmax()]
            selected_indices = np.delete(selected_indices, dropped_index)
            numbers = np.delete(numbers, dropped_index, axis=1)
        return [*selected_indices, *self.categories]


STEP = StepDefinition(
    name="collinearity_screen",
    build_estimator=lambda settings, context: CollinearityScreen(**settings.model_dump()),
    setting_type=make_optional_setting(CollinearitySettings),
    describe_method=lambda settings: (
        f"Numeric predictors were removed until no correlation reached {settings.correlation:g} "
        f"and no variance inflation factor exceeded {settings.inflation:g}."
    ),
    description="true, or {correlation: 0.8, inflation: 10}",
)
