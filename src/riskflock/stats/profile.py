"""A variable's distribution, coarsened for storage, and its drift in an external cohort."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import chdtrc

from riskflock.config import StrictModel

MIN_SUMMARY_COUNT = 6  # A summary of fewer values would disclose them.
ROWS_PER_BIN = 20
MIN_BINS = 2
MAX_BINS = 10
MIN_ROUNDING_SCALE = 1e-290  # Below this, the power of ten for rounding could overflow.
# Thresholds of the population stability index.
MODERATE_DRIFT = 0.1
LARGE_DRIFT = 0.25
DRIFT_SIGNIFICANCE_LEVEL = 0.01
PSEUDOCOUNT = 0.5  # Keeps the log ratio of an empty bin finite.


def round_to_scale(values: np.ndarray, scale: float, rounding: np.ufunc = np.rint) -> np.ndarray:
    """Round `values` to a power of ten between `scale` / 100 and `scale` / 10, using `rounding`."""
    decimal_places = 0
    if MIN_ROUNDING_SCALE < scale < np.inf:
        decimal_places = 1 - int(np.floor(np.log10(scale)))
    factor = 10.0**decimal_places
    return np.round(rounding(np.multiply(values, factor)) / factor, max(decimal_places, 0))


def compute_coarse_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum rounded outward, because each is one patient's value."""
    low = values.min()
    high = values.max()
    scale = (high - low) or abs(high)
    return round_to_scale(low, scale, np.floor).item(), round_to_scale(high, scale, np.ceil).item()


class Drift(NamedTuple):
    """The drift of one variable. The field names are the columns of drift.csv.

    Attributes
    ----------
    size : "none", "moderate" or "large".
    stability_index : the population stability index.
    shift : the change in the mean, in training SDs.
    gaps_before, gaps : the fractions of missing values in the training and external cohorts.
    outside : the fraction of non-missing values outside the training range.
    """

    name: str
    size: str
    stability_index: float
    shift: float | None
    gaps_before: float
    gaps: float
    outside: float | None


class Profile(StrictModel):
    """The distribution of one variable in the training cohort.

    Attributes
    ----------
    proportions : of each bin or category level, followed by the proportion of missing values.
    cuts : the inner bin edges, or None for a categorical variable.
    typical : the rounded median, or the code of the most frequent level.
    low, high : the range, rounded outward.
    mean, sd : the mean and the sample standard deviation.
    """

    proportions: list[float] = Field(alias="shares")
    cuts: list[float] | None = None
    typical: float | None = None
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    sd: float | None = None

    @classmethod
    def from_values(cls, values: np.ndarray, n_levels: int = 0) -> Self:
        """Profile `values`, with NaN for missing: level codes, or numbers if `n_levels` is 0."""
        if n_levels:
            proportions = _compute_proportions(values, n_levels)
            return cls(proportions=proportions.tolist(), typical=proportions[:-1].argmax())
        non_missing = values[~np.isnan(values)]
        if len(non_missing) < MIN_SUMMARY_COUNT:
            proportions = _compute_proportions(_assign_bins(values, []), 1)
            return cls(proportions=proportions.tolist(), cuts=[])

        n_bins = min(MAX_BINS, max(MIN_BINS, len(non_missing) // ROWS_PER_BIN))
        probabilities = [0.25, 0.75, 0.5, *np.arange(1, n_bins) / n_bins]
        quantiles = np.quantile(non_missing, probabilities)
        interquartile_range = quantiles[1] - quantiles[0]
        scale = interquartile_range or non_missing.std()
        median, *edges = round_to_scale(quantiles[2:], scale).tolist()
        cuts = sorted(set(edges))
        low, high = compute_coarse_range(non_missing)
        if len(cuts) == 1 and cuts[0] >= non_missing.max():  # Most values equal the maximum.
            cuts = [(low + cuts[0]) / 2]
        return cls(
            proportions=_compute_proportions(_assign_bins(values, cuts), len(cuts) + 1).tolist(),
            cuts=cuts,
            typical=median,
            low=low,
            high=high,
            mean=non_missing.mean(),
            sd=non_missing.std(ddof=1),
        )

    def compute_drift(self, name: str, values: np.ndarray, training_row_count: int) -> Drift:
        """Compare `values` of variable `name` with this profile of `training_row_count` rows."""
        counts = DriftCounts(name, self, training_row_count)
        counts.add_values(values)
        return counts.compute_drift()


class DriftCounts:
    """The sufficient statistics for the drift of variable `name`, summed over chunks of rows.

    `profile` is the variable's distribution in `training_row_count` training rows. In the methods,
    `design_effect` is the factor by which repeated rows of a patient inflate a variance.
    """

    def __init__(self, name: str, profile: Profile, training_row_count: int) -> None:
        self.name = name
        self.profile = profile
        self.training_row_count = training_row_count
        self.bin_counts = np.zeros(len(profile.proportions), int)  # the last counts NaN
        self.value_sum = 0.0
        self.outside_count = 0

    def add_values(self, values: np.ndarray) -> None:
        """Count `values`, shape (n_rows,), with NaN for missing."""
        profile = self.profile
        codes = values if profile.cuts is None else _assign_bins(values, profile.cuts)
        self.bin_counts += _count_codes(codes, len(self.bin_counts) - 1)
        if profile.sd:
            self.value_sum += float(np.nansum(values))
            self.outside_count += int(((values < profile.low) | (values > profile.high)).sum())

    def compute_p_value(self, design_effect: float = 1.0) -> float:
        """Return the p-value of Pearson's test that both cohorts have the same distribution."""
        row_counts = np.array([self.training_row_count, self.bin_counts.sum()])
        expected, actual = self._smooth_proportions()
        pooled = np.average([expected, actual], axis=0, weights=row_counts)
        variance_factor = design_effect * (1 / row_counts).sum()
        chi_square = ((actual - expected) ** 2 / pooled).sum() / variance_factor
        occupied_bin_count = np.count_nonzero(self.bin_counts + self.profile.proportions)
        return float(chdtrc(max(1, occupied_bin_count - 1), chi_square))

    def compute_drift(
        self, significance_level: float = DRIFT_SIGNIFICANCE_LEVEL, design_effect: float = 1.0
    ) -> Drift:
        """Return the drift, whose size is "none" unless p is below `significance_level`."""
        profile = self.profile
        expected, actual = self._smooth_proportions()
        stability_index = float(((actual - expected) * np.log(actual / expected)).sum())
        # A small cohort can have a large index by chance, so the test must also reject.
        is_significant = self.compute_p_value(design_effect) < significance_level
        value_count = int(self.bin_counts[:-1].sum())
        shift = None
        outside_fraction = None
        has_enough_values = value_count >= MIN_SUMMARY_COUNT * design_effect
        if has_enough_values and profile.sd and profile.mean is not None:
            shift = (self.value_sum / value_count - profile.mean) / profile.sd
            outside_fraction = self.outside_count / value_count
        return Drift(
            name=self.name,
            size=_classify_drift(stability_index) if is_significant else "none",
            stability_index=stability_index,
            shift=shift,
            gaps_before=profile.proportions[-1],
            gaps=float(self.bin_counts[-1] / self.bin_counts.sum()),
            outside=outside_fraction,
        )

    def _smooth_proportions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each bin's proportion in the training rows and in the counted rows."""
        row_count = self.bin_counts.sum()
        smoothing = PSEUDOCOUNT / min(row_count, self.training_row_count)
        expected = np.array(self.profile.proportions) + smoothing
        return expected, self.bin_counts / row_count + smoothing


def _classify_drift(stability_index: float) -> str:
    if stability_index < MODERATE_DRIFT:
        return "none"
    if stability_index < LARGE_DRIFT:
        return "moderate"
    return "large"


def _assign_bins(values: np.ndarray, cuts: list[float]) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, np.digitize(values, cuts, right=True))


def _count_codes(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return the count of each code, then of NaN, shape (n_levels + 1,)."""
    indices = np.nan_to_num(codes, nan=n_levels).astype(int)
    return np.bincount(indices, minlength=n_levels + 1)


def _compute_proportions(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return the proportion of each code, then of NaN, shape (n_levels + 1,)."""
    return _count_codes(codes, n_levels) / len(codes)
