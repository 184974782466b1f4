"""The standard error of the lowess calibration curve."""

import numpy as np

LOWESS_SPAN = 2 / 3  # the default of statsmodels and of R


def compute_lowess_standard_errors(
    predicted: np.ndarray, residuals: np.ndarray, patient_indices: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the curve's standard error at each value of `grid`.

    Lowess without robustness iterations is a weighted sum of the outcomes, so its sandwich
    variance is the sum over patients of their squared weighted `residuals` from the curve. The
    first three arguments have shape (n_predictions,).
    """
    standard_errors = []
    for center in grid:
        weights = _compute_smoother_weights(predicted, center)
        standard_errors.append(np.linalg.norm(np.bincount(patient_indices, weights * residuals)))
    return np.array(standard_errors)


def _compute_smoother_weights(predicted: np.ndarray, center: float) -> np.ndarray:
    """Return the weight of each outcome in the local linear estimate at `center`."""
    distances = np.abs(predicted - center)
    radius = np.quantile(distances, LOWESS_SPAN)
    if radius > distances.min():
        kernel = (1 - np.minimum(distances / radius, 1) ** 3) ** 3
    else:  # most predictions are tied
        kernel = (distances <= radius).astype(float)
    kernel /= kernel.sum()
    if np.ptp(predicted[kernel > 0]) == 0:
        return kernel
    mean = kernel @ predicted
    deviations = predicted - mean
    return kernel * (1 + (center - mean) * deviations / (kernel @ deviations**2))
