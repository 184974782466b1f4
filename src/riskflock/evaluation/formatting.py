"""Metric values, confidence intervals and p-values as text."""

from math import floor, isfinite, log10

from riskflock.evaluation.comparison import Difference
from riskflock.evaluation.predictions import Estimate
from riskflock.outcomes.metrics import METRIC_REGISTRY, Metric

CI_PREFIX = "95% CI "
DEFAULT_DECIMAL_PLACES = 3
DIFFERENCE_DECIMAL_PLACES = 4
MIN_SHOWN_P_VALUE = 0.001


def format_decimal(
    value: float, decimal_places: int = DEFAULT_DECIMAL_PLACES, sign: str = ""
) -> str:
    """Return `value` with thousands separators. With `sign="+"`, positive values are signed."""
    if not isfinite(value):
        return "infinity" if value > 0 else "undefined"
    return f"{value:{sign}z,.{decimal_places}f}"


def count_decimal_places(value: float, significant_digits: int = 4) -> int:
    """Return the number of decimal places that shows `value` to `significant_digits`."""
    if value == 0 or not isfinite(value):
        return 0
    return max(0, significant_digits - 1 - floor(log10(abs(value))))


def choose_decimal_places(metric: Metric, magnitude: float) -> int:
    """Return the decimal places for `metric`. They depend on `magnitude` if it has units."""
    if metric.has_link_units:
        return max(DEFAULT_DECIMAL_PLACES, count_decimal_places(magnitude, 2))
    if metric.has_outcome_units:
        return count_decimal_places(magnitude)
    return DEFAULT_DECIMAL_PLACES


def format_interval(estimate: Estimate | None, metric: Metric, prefix: str = "") -> str:
    """Return text such as "0.840 (0.811 to 0.867)", with `prefix` inside the parenthesis."""
    if estimate is None:
        return "undefined"
    magnitude = max(abs(number or 0) for number in (estimate.value, estimate.low, estimate.high))
    decimal_places = choose_decimal_places(metric, magnitude)
    value = format_decimal(estimate.value, decimal_places)
    if estimate.low is None or estimate.high is None:
        return value
    low = format_decimal(estimate.low, decimal_places)
    high = format_decimal(estimate.high, decimal_places)
    return f"{value} ({prefix}{low} to {high})"


def format_difference(difference: Difference, prefix: str = "") -> str:
    """Return the signed difference and its limits, with `prefix` inside the parenthesis."""
    decimal_places = DIFFERENCE_DECIMAL_PLACES
    if METRIC_REGISTRY[difference.metric].has_outcome_units:
        decimal_places = count_decimal_places(difference.high - difference.low, 3)
    value = format_decimal(difference.value, decimal_places, "+")
    low = format_decimal(difference.low, decimal_places, "+")
    high = format_decimal(difference.high, decimal_places, "+")
    return f"{value} ({prefix}{low} to {high})"


def format_net_benefit_difference(estimate: Estimate, prefix: str = "") -> str:
    """Return the signed `estimate` and any limits, with `prefix` inside the parenthesis."""
    value = format_decimal(estimate.value, sign="+")
    if estimate.low is None or estimate.high is None:
        return value
    low = format_decimal(estimate.low, sign="+")
    high = format_decimal(estimate.high, sign="+")
    return f"{value} ({prefix}{low} to {high})"


def format_p_value(p_value: float) -> str:
    """Return `p_value` to three decimal places, or "<0.001"."""
    return f"<{MIN_SHOWN_P_VALUE}" if p_value < MIN_SHOWN_P_VALUE else f"{p_value:.3f}"
