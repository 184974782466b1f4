"""The calibration rule that the promotion gate and the reports share.

Each label or class is assessed separately, because errors in opposite directions cancel in a mean.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, log, pi, sqrt
from typing import Literal, NamedTuple, Self

import numpy as np

from riskflock.config import StrictModel
from riskflock.evaluation.formatting import format_decimal, format_interval
from riskflock.evaluation.predictions import Estimate, OutOfFoldPredictions
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.utils.formatting import format_count, quote_value

DEFAULT_SLOPE_RANGE = (0.8, 1.25)
DEFAULT_ODDS_RATIO = 1.25
# An interval that includes this factor in the odds, or its inverse, is too wide to conclude.
GROSS_ODDS_RATIO = 2.0
# The SD of the logistic distribution converts a log odds ratio to residual SDs.
LOGISTIC_SD = pi / sqrt(3)
# The upper 95% confidence limit of a Poisson mean, given a count of 0.
ZERO_COUNT_LIMIT = -log(0.025)
MAX_DESCRIBED_SCORES = 6

CALIBRATION_RULE = (
    "Calibration was assessed separately for each predicted outcome or class. It was classed as "
    "miscalibrated if the 95% confidence interval of the slope lay outside "
    f"{DEFAULT_SLOPE_RANGE[0]:g} to {DEFAULT_SLOPE_RANGE[1]:g}, or that of the intercept beyond a "
    f"factor of {DEFAULT_ODDS_RATIO:g} in the odds; and as inconclusive if the latter included a "
    f"factor of {GROSS_ODDS_RATIO:g}. For a continuous outcome, those factors correspond to mean "
    f"errors of {log(DEFAULT_ODDS_RATIO) / LOGISTIC_SD:.2f} and "
    f"{log(GROSS_ODDS_RATIO) / LOGISTIC_SD:.2f} residual standard deviations."
)

type CalibrationStatus = Literal["acceptable", "inconclusive", "miscalibrated"]

# In order of increasing severity.
_STATEMENT_BY_STATUS: dict[CalibrationStatus, str] = {
    "acceptable": "There is no evidence of miscalibration beyond the tolerances.",
    "inconclusive": "Calibration is inconclusive: these rows cannot exclude a large error.",
    "miscalibrated": "There is evidence of miscalibration.",
}


class EventCounts(StrictModel):
    """The numbers of patients with and without an event, and of those `expected` to have it.

    A patient with several rows can count as both.
    """

    with_event: int
    without_event: int
    expected: float

    @property
    def minority_count(self) -> int:
        """The smaller of the two counts."""
        return min(self.with_event, self.without_event)


class ScoreCalibration(StrictModel):
    """The calibration of one score: the risk of a label or class, or a continuous prediction.

    Attributes
    ----------
    name : the label or class, or the outcome's column.
    intercept, slope : None if undefined.
    intercept_scale : the intercept that is equivalent to one logit; 1 for a risk.
    patient_count : None if the evidence did not record it.
    events : None for a continuous outcome, or if the evidence did not record them.
    """

    name: str
    intercept: Estimate | None
    slope: Estimate | None
    intercept_scale: float = 1.0
    patient_count: int | None = None
    events: EventCounts | None = None

    @classmethod
    def from_estimates(cls, name: str, estimates: Mapping[str, Estimate]) -> Self:
        """Return the calibration in the `estimates` of one score, without the counts."""
        intercept = estimates.get("calibration_intercept")
        intercept_scale = 1.0
        if intercept and "rmse" in estimates:
            residual_variance = max(estimates["rmse"].value ** 2 - intercept.value**2, 0)
            intercept_scale = sqrt(residual_variance) / LOGISTIC_SD
        slope = estimates.get("calibration_slope")
        return cls(name=name, intercept=intercept, slope=slope, intercept_scale=intercept_scale)

    def compute_intercept_bounds(self, odds_ratio: float) -> tuple[float, float]:
        """Return the intercept that the factor `odds_ratio` tolerates, and that of a gross error.

        The margin between the two is the same for any `odds_ratio`.
        """
        gross_odds_ratio = odds_ratio * GROSS_ODDS_RATIO / DEFAULT_ODDS_RATIO
        return log(odds_ratio) * self.intercept_scale, log(gross_odds_ratio) * self.intercept_scale


class CalibrationTolerances(NamedTuple):
    """The tolerated range of the `slope`, and factor in the odds. None disables either check."""

    slope: tuple[float, float] | None = DEFAULT_SLOPE_RANGE
    odds_ratio: float | None = DEFAULT_ODDS_RATIO


DEFAULT_TOLERANCES = CalibrationTolerances()


@dataclass(frozen=True)
class CalibrationAssessment:
    """The most severe `status` of any score, and the `estimates` of the scores that have it."""

    status: CalibrationStatus
    estimates: str

    @property
    def statement(self) -> str:
        """The status as a sentence."""
        return _STATEMENT_BY_STATUS[self.status]

    @property
    def details(self) -> str:
        """The estimates as a sentence."""
        return f"Estimates with 95% CIs: {self.estimates}."


def compute_calibrations(
    predictions: OutOfFoldPredictions,
    estimates: Mapping[str, Estimate],
    score_names: Sequence[str],
    seed: int,
) -> list[ScoreCalibration]:
    """Return the calibration of each score of `predictions`.

    `estimates` are those of `predictions`. With several scores, each is resampled with `seed`.
    """
    patients = predictions.patients
    patient_count = len(np.unique(patients))
    calibrations = []
    for index, name in enumerate(score_names):
        score_estimates = estimates
        if len(score_names) > 1:
            score_estimates = predictions.select_column(index).compute_estimates(seed)
        events = None
        if predictions.outcome_type.is_classification:
            event_mask = predictions.observed[:, index] > 0
            events = EventCounts(
                with_event=len(np.unique(patients[event_mask])),
                without_event=len(np.unique(patients[~event_mask])),
                expected=predictions.predicted[:, index].mean() * patient_count,
            )
        calibration = ScoreCalibration.from_estimates(name, score_estimates)
        counts = {"patient_count": patient_count, "events": events}
        calibrations.append(calibration.model_copy(update=counts))
    return calibrations


def assess_calibration(
    calibrations: Sequence[ScoreCalibration],
    tolerances: CalibrationTolerances = DEFAULT_TOLERANCES,
) -> CalibrationAssessment:
    """Apply `CALIBRATION_RULE`, with `tolerances`, to each of `calibrations`."""
    severity = list(_STATEMENT_BY_STATUS).index
    statuses = [
        max(_iter_statuses(calibration, tolerances), key=severity) for calibration in calibrations
    ]
    worst_status = max(statuses, key=severity)
    descriptions = []
    for calibration, status in zip(calibrations, statuses, strict=True):
        if status == worst_status:
            prefix = f"for {quote_value(calibration.name)}, " if len(calibrations) > 1 else ""
            descriptions.append(prefix + _format_estimates(calibration))
    text = "; ".join(descriptions[:MAX_DESCRIBED_SCORES])
    if len(descriptions) > MAX_DESCRIBED_SCORES:
        text += f"; and {len(descriptions) - MAX_DESCRIBED_SCORES} more"
    return CalibrationAssessment(worst_status, text)


def _iter_statuses(
    calibration: ScoreCalibration, tolerances: CalibrationTolerances
) -> Iterator[CalibrationStatus]:
    """Yield "acceptable", and then the status of each enabled check that fails."""
    yield "acceptable"
    if tolerances.slope:
        low, high = _get_limits(calibration.slope)
        if low > tolerances.slope[1] or high < tolerances.slope[0]:
            yield "miscalibrated"
        if high - low == inf:
            yield "inconclusive"
    if tolerances.odds_ratio:
        low, high = _compute_intercept_limits(calibration)
        tolerance, gross_error = calibration.compute_intercept_bounds(tolerances.odds_ratio)
        if low > tolerance or high < -tolerance:
            yield "miscalibrated"
        if max(-low, high) > gross_error:
            yield "inconclusive"


def _get_limits(estimate: Estimate | None) -> tuple[float, float]:
    """Return the confidence limits, which are infinite if there are none."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return -inf, inf
    return estimate.low, estimate.high


def _compute_intercept_limits(calibration: ScoreCalibration) -> tuple[float, float]:
    """Return the intercept's limits. With a constant outcome, one is from a Poisson count of 0."""
    events = calibration.events
    if events is None or events.minority_count:
        return _get_limits(calibration.intercept)
    if events.with_event:
        expected_count = max(events.with_event - events.expected, ZERO_COUNT_LIMIT)
        return log(expected_count / ZERO_COUNT_LIMIT), inf
    return -inf, log(ZERO_COUNT_LIMIT / max(events.expected, ZERO_COUNT_LIMIT))


def _format_estimates(calibration: ScoreCalibration) -> str:
    events = calibration.events
    if events and not events.minority_count:
        expected_count = format_decimal(events.expected, 1)
        return f"{format_count(events.with_event, 'event')} against {expected_count} predicted"
    intercept = format_interval(calibration.intercept, METRIC_REGISTRY["calibration_intercept"])
    slope = format_interval(calibration.slope, METRIC_REGISTRY["calibration_slope"])
    return f"intercept {intercept}, slope {slope}"
