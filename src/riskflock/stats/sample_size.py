"""The minimum sample size for developing a prediction model (Riley et al. 2019, 2020).

The functions return the size that each criterion requires. The minimum is the largest of them.
"""

from math import ceil, log

import numpy as np
from scipy.special import stdtrit

MIN_SHRINKAGE = 0.9
MAX_OPTIMISM = 0.05
PREVALENCE_MARGIN = 0.05  # Absolute.
MEAN_MARGIN = 0.1  # Relative.
NORMAL_CRITICAL_VALUE = 1.96
RESIDUAL_SD_DEGREES_OF_FREEDOM = 234  # Required to estimate the residual SD to within 10%.
# The fraction of the maximum R2 that Riley et al. assume in the absence of prior information.
ASSUMED_R2_FRACTION = 0.15
# The search covers every size below MAX_EXACT_SIZE, then a geometric grid up to MAX_SIZE.
MAX_EXACT_SIZE = 100_000
MAX_SIZE = 10**9
GEOMETRIC_GRID_SIZE = 10_000


def compute_max_r2(prevalence: float) -> float:
    """Return the Cox-Snell R2 of a perfect model for an outcome with this `prevalence`."""
    return 1 - (prevalence**prevalence * (1 - prevalence) ** (1 - prevalence)) ** 2


def compute_binary_sample_sizes(n_parameters: int, prevalence: float, r2: float) -> dict[str, int]:
    """Return the sample size by criterion for a binary outcome with expected Cox-Snell `r2`."""

    def compute_size_for_shrinkage(shrinkage: float) -> int:
        return ceil(n_parameters / ((shrinkage - 1) * log(1 - r2 / shrinkage)))

    optimism_shrinkage = r2 / (r2 + MAX_OPTIMISM * compute_max_r2(prevalence))
    precision_factor = (NORMAL_CRITICAL_VALUE / PREVALENCE_MARGIN) ** 2
    return {
        "shrinkage": compute_size_for_shrinkage(MIN_SHRINKAGE),
        "optimism": compute_size_for_shrinkage(optimism_shrinkage),
        "precision": ceil(precision_factor * prevalence * (1 - prevalence)),
    }


def compute_continuous_sample_sizes(
    n_parameters: int, r2: float, mean: float, sd: float
) -> dict[str, int]:
    """Return the sample size by criterion for a continuous outcome with this `mean` and `sd`.

    `r2` is the expected adjusted R2. "precision" requires estimates of both the residual SD and the
    mean outcome to within 10%.
    """
    geometric_grid = np.geomspace(MAX_EXACT_SIZE, MAX_SIZE, GEOMETRIC_GRID_SIZE).round()
    degrees_of_freedom = np.union1d(np.arange(1, MAX_EXACT_SIZE), geometric_grid)
    sizes = degrees_of_freedom + n_parameters + 1

    apparent_r2 = (r2 * degrees_of_freedom + n_parameters) / (sizes - 1)
    shrinkage = 1 + (n_parameters - 2) / (sizes * np.log(1 - apparent_r2))
    shrinkage_size = int(sizes[np.argmax(shrinkage >= MIN_SHRINKAGE)])

    # No sample size achieves a relative margin on a mean of 0, so the reference is at least sd / 2.
    max_half_width = MEAN_MARGIN * max(abs(mean), sd / 2)
    half_widths = stdtrit(degrees_of_freedom, 0.975) * sd * np.sqrt((1 - r2) / sizes)
    mean_precision_size = int(sizes[np.argmax(half_widths <= max_half_width)])
    return {
        "shrinkage": shrinkage_size,
        "optimism": ceil(1 + n_parameters * (1 - r2) / MAX_OPTIMISM),
        "precision": max(RESIDUAL_SD_DEGREES_OF_FREEDOM + n_parameters, mean_precision_size),
    }
