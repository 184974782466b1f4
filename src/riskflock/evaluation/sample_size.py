"""The minimum sample size for developing a model on a cohort (Riley et al. 2019, 2020)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from riskflock.inference.schema import Predictor
from riskflock.outcomes import Outcome
from riskflock.stats.sample_size import ASSUMED_R2_FRACTION

# The criteria are evaluated at a model's R² only if it lies strictly between these limits.
MIN_R2 = 0.01
MAX_R2 = 0.95


class SampleSizeRequirement(NamedTuple):
    """The number of patients that each criterion requires, for an anticipated `r2`."""

    r2: float
    sizes: dict[str, int]

    @property
    def minimum(self) -> int:
        """The smallest number of patients that meets all the criteria."""
        return max(self.sizes.values())


def count_candidate_parameters(predictors: Sequence[Predictor]) -> int:
    """Return the number of regression coefficients, with dummy coding and no intercept."""
    return sum(max(1, len(predictor.level_names) - 1) for predictor in predictors)


def compute_default_requirement(
    outcome: Outcome, y: np.ndarray, parameter_count: int
) -> SampleSizeRequirement:
    """Return the requirement at the R² that Riley et al. assume without prior information."""
    sizes = outcome.compute_required_sample_sizes(y, parameter_count, ASSUMED_R2_FRACTION)
    return SampleSizeRequirement(ASSUMED_R2_FRACTION, sizes)


def compute_observed_requirement(
    outcome: Outcome, y: np.ndarray, parameter_count: int, metrics: Mapping[str, float]
) -> SampleSizeRequirement | None:
    """Return the requirement at the R² of a model with `metrics`, if that R² is usable."""
    r2 = outcome.estimate_r2(y, metrics)
    if r2 is None or not MIN_R2 < r2 < MAX_R2:
        return None
    return SampleSizeRequirement(r2, outcome.compute_required_sample_sizes(y, parameter_count, r2))
