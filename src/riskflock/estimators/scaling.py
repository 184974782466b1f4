"""The scaling that a network applies to its inputs and targets."""

from dataclasses import dataclass

import numpy as np

from riskflock.exporters.networks import SOFT_CLIP_KNEE
from riskflock.inference.operations.arithmetic import SoftClip

# Robust scaling clips values to this many robust SDs from the median to compute the mean and SD.
WINSORIZATION_LIMIT = 12
NORMAL_INTERDECILE_RANGE = 2.563  # In standard deviations.


@dataclass(frozen=True)
class Scaling:
    """The transform `(x - center) / scale`, followed by soft clipping if `soft` is true.

    `center` and `scale` have shape (n_columns,). A column whose `scale` is 0 maps to 0.
    """

    center: np.ndarray
    scale: np.ndarray
    soft: bool = False

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return scaled `values`, shape (n_rows, n_columns)."""
        scaled = (values - self.center) / np.where(self.scale > 0, self.scale, np.inf)
        return SoftClip(SOFT_CLIP_KNEE).apply(scaled) if self.soft else scaled

    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        """Return `scaled` in its original units. Requires that `soft` is false."""
        return scaled * self.scale + self.center


def fit_scaling(method: str | None, values: np.ndarray, sample_weights: np.ndarray) -> Scaling:
    """Fit a scaling to `values`, shape (n_rows, n_columns).

    `method` is "robust", "standard", "minmax", or None for the identity.
    """
    if method is None:
        return Scaling(np.zeros(values.shape[1]), np.ones(values.shape[1]))
    values = np.asfortranarray(values)
    minimum = values.min(axis=0)
    maximum = values.max(axis=0)
    if method == "minmax":
        return Scaling(minimum, maximum - minimum)

    is_robust = method == "robust"
    samples = _winsorize_columns(values) if is_robust else values
    mean = np.average(samples, axis=0, weights=sample_weights)
    scale = np.sqrt(np.average((samples - mean) ** 2, axis=0, weights=sample_weights))
    scale[minimum == maximum] = 0
    if is_robust:
        # Dividing a binary column by its SD would turn a rare value into an outlier.
        is_binary = ((values == minimum) | (values == maximum)).all(axis=0)
        scale[is_binary] = (maximum - minimum)[is_binary] / 2
    return Scaling(mean, scale, soft=is_robust)


def _winsorize_columns(values: np.ndarray) -> np.ndarray:
    """Clip each column to `WINSORIZATION_LIMIT` robust SDs from its median."""
    # Sorting is faster than np.quantile(method="nearest").
    quantile_indices = (np.array([0.1, 0.5, 0.9]) * (len(values) - 1)).round().astype(int)
    low, median, high = np.sort(values, axis=0)[quantile_indices]
    robust_sd = (high - low) / NORMAL_INTERDECILE_RANGE
    for column in np.flatnonzero(robust_sd == 0):
        # Most values equal the median, so estimate the scale from the remaining ones.
        distances = np.abs(values[:, column] - median[column])
        if distances.any():
            robust_sd[column] = np.median(distances[distances > 0])
    half_width = WINSORIZATION_LIMIT * robust_sd
    return values.clip(median - half_width, median + half_width)
