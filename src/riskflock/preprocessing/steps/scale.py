"""Standardization or min-max scaling of the encoded features."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from riskflock.exporters.preprocessing import STEPS, export_min_max_scaler
from riskflock.preprocessing.definition import StepContext, StepDefinition
from riskflock.stats.profile import compute_coarse_range


class CoarseMinMaxScaler(MinMaxScaler):
    """A `MinMaxScaler` whose range is rounded outwards, since each extreme is a patient's value."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the rounded range of each column of `X`. `y` is ignored."""
        ranges = [compute_coarse_range(column) for column in np.asarray(X).T]
        return super().fit(np.transpose(ranges))


STEPS.register("CoarseMinMaxScaler")(export_min_max_scaler)


def _build_scaler(method: str, context: StepContext) -> BaseEstimator:
    if method == "standard":
        return StandardScaler()
    return MinMaxScaler() if context.use_exact_ranges else CoarseMinMaxScaler()


def _get_implied_method(context: StepContext) -> str | None:
    if "pca" in context.configured_step_names:
        return "minmax"
    return "standard" if context.requires_standardization else None


STEP = StepDefinition(
    name="scale",
    build_estimator=_build_scaler,
    setting_type=Annotated[
        Literal["standard", "minmax"] | None, BeforeValidator(lambda value: value or None)
    ],
    get_implied_setting=_get_implied_method,
    describe_method=lambda method: (
        "The inputs were standardised to a mean of 0 and an SD of 1."
        if method == "standard"
        else "The inputs were scaled to the range 0 to 1."
    ),
    description="standard or minmax",
)
