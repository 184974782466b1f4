"""The criteria that a model must meet to become the champion: `gate` in params.yaml."""

from collections.abc import Iterator, Sequence
from math import nan, sqrt
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator
from scipy.special import ndtri

from riskflock.config import Count, Flag, StrictModel, make_validation_error
from riskflock.evaluation.calibration import (
    DEFAULT_ODDS_RATIO,
    DEFAULT_SLOPE_RANGE,
    CalibrationTolerances,
    ScoreCalibration,
    assess_calibration,
)
from riskflock.evaluation.formatting import count_decimal_places, format_decimal, format_interval
from riskflock.evaluation.results import Estimates
from riskflock.outcomes import OutcomeType
from riskflock.outcomes.metrics import Metric
from riskflock.utils.formatting import format_count, quote_value

ROUNDING_TOLERANCE = 1e-12
# The probability that a true value lies below its 95% confidence interval.
TAIL_PROBABILITY = 0.025
# In cross-validation, each pair of rows from different folds enters a metric twice, because each
# is a training row for the other. Without signal, that doubles the variance which a bootstrap of
# the predictions estimates (for a linear model, the metric is a degenerate U-statistic).
CROSS_VALIDATION_SD_FACTOR = sqrt(2)

StrictFloat = Annotated[float, Field(strict=True)]
FalseAsNone = BeforeValidator(lambda value: None if value is False else value)


class Criterion(StrictModel):
    """The result of one criterion, with its `actual` and `expected` values as text."""

    name: str
    actual: str = Field(alias="found")
    expected: str = Field(alias="needed")
    passed: bool


class PromotionGate(StrictModel):
    """The criteria for promotion. A criterion that is null or false is not applied."""

    min_events: Annotated[Count | None, FalseAsNone] = Field(
        30, description="At least this many patients have each outcome, and as many do not"
    )
    auc_above: Annotated[StrictFloat | None, FalseAsNone] = Field(
        0.5, description="The AUC's interval lies above this"
    )
    r2_above: Annotated[StrictFloat | None, FalseAsNone] = Field(
        0.0, description="For regression, the interval of R2 lies above this"
    )
    slope: Annotated[tuple[StrictFloat, StrictFloat] | None, FalseAsNone] = Field(
        DEFAULT_SLOPE_RANGE, description="The calibration slope's interval overlaps this range"
    )
    odds_ratio: Annotated[Annotated[StrictFloat, Field(ge=1)] | None, FalseAsNone] = Field(
        DEFAULT_ODDS_RATIO, description="The tolerated factor between observed and predicted odds"
    )
    net_benefit: Flag = Field(
        True, description="Its net benefit exceeds that of treating all or none"
    )
    champion_margin: Annotated[Annotated[StrictFloat, Field(ge=0)] | None, FalseAsNone] = Field(
        0.0, description="Its log loss or RMSE exceeds the champion's by at most this"
    )

    @model_validator(mode="after")
    def _check_slope(self) -> Self:
        if self.slope and self.slope[0] > self.slope[1]:
            raise make_validation_error(
                ["slope"], f"should be [low, high], but is {list(self.slope)}."
            )
        return self

    def evaluate_criteria(
        self,
        outcome_type: OutcomeType,
        estimates: Estimates,
        calibrations: Sequence[ScoreCalibration],
        model_count: int = 1,
        split_count: int = 1,
    ) -> Iterator[Criterion]:
        """Yield the result of each enabled criterion. An undefined metric fails its criterion.

        `model_count` is the number of models from which this one was selected on the same rows,
        and `split_count` the number of train-test splits that `estimates` pool. The sample size is
        skipped if `calibrations` did not record it.
        """
        if self.min_events and any(calibration.patient_count for calibration in calibrations):
            yield _evaluate_sample_size(calibrations, self.min_events)
        discrimination = outcome_type.discrimination_metric
        lower_bound = getattr(self, f"{discrimination.key}_above")
        if lower_bound is not None:
            yield _evaluate_discrimination(
                discrimination, estimates, lower_bound, model_count, split_count
            )
        if self.slope or self.odds_ratio:
            tolerances = CalibrationTolerances(self.slope, self.odds_ratio)
            yield _evaluate_calibration(calibrations, tolerances, outcome_type)
        if self.net_benefit:
            yield _evaluate_benefit(outcome_type.benefit_metric, estimates)

    def compare_with_champion(
        self, outcome_type: OutcomeType, loss: float, champion_loss: float, champion_version: int
    ) -> Criterion:
        """Return the criterion that `loss` is at most `champion_loss` plus `champion_margin`."""
        decimal_places = count_decimal_places(champion_loss)
        margin = self.champion_margin or 0
        excess = loss - champion_loss - margin
        passed = excess <= ROUNDING_TOLERANCE
        if not passed:  # the rounded losses must differ too
            decimal_places = max(decimal_places, count_decimal_places(excess, 1))
        limit = format_decimal(champion_loss, decimal_places)
        if margin:
            limit += f" + {margin:g}"
        return Criterion(
            name="Champion",
            actual=f"{outcome_type.loss_metric.heading} {format_decimal(loss, decimal_places)}",
            expected=f"at most version {champion_version}'s {limit}",
            passed=passed,
        )


def _evaluate_sample_size(calibrations: Sequence[ScoreCalibration], min_events: int) -> Criterion:
    """Check the rarest label or class. A continuous outcome needs twice `min_events` patients."""
    events_by_name = {item.name: item.events for item in calibrations if item.events}
    if not events_by_name:
        patient_count = calibrations[0].patient_count or 0
        return Criterion(
            name="Sample size",
            actual=format_count(patient_count, "patient"),
            expected=f"at least {2 * min_events}",
            passed=patient_count >= 2 * min_events,
        )
    name, events = min(events_by_name.items(), key=lambda item: item[1].minority_count)
    subject = quote_value(name) if len(calibrations) > 1 else "the event"
    return Criterion(
        name="Sample size",
        actual=(
            f"{format_count(events.with_event, 'patient')} with {subject} and "
            f"{events.without_event:,} without"
        ),
        expected=f"at least {min_events} of each",
        passed=events.minority_count >= min_events,
    )


def _evaluate_discrimination(
    metric: Metric, estimates: Estimates, lower_bound: float, model_count: int, split_count: int
) -> Criterion:
    """Check the lower confidence limit, corrected for `model_count` models and for their splits."""
    width_factor = ndtri(TAIL_PROBABILITY / model_count) / ndtri(TAIL_PROBABILITY)  # Bonferroni
    causes = []
    if split_count > 1:
        width_factor *= CROSS_VALIDATION_SD_FACTOR
        causes.append("cross-validation")
    if model_count > 1:
        causes.append(f"selecting among {model_count} models")
    estimate = estimates.get(metric.key)
    low = nan
    allowance = 0.0
    if estimate is not None and estimate.low is not None:
        low = estimate.low
        allowance = round(float((estimate.value - low) * (width_factor - 1)), 3)
    expected = f"an interval above {lower_bound:g}"
    if allowance:
        expected += f" + {allowance:g} for {' and '.join(causes)}"
    return Criterion(
        name="Discrimination",
        actual=f"{metric.heading} {format_interval(estimate, metric)}",
        expected=expected,
        passed=low > lower_bound + allowance,
    )


def _evaluate_calibration(
    calibrations: Sequence[ScoreCalibration],
    tolerances: CalibrationTolerances,
    outcome_type: OutcomeType,
) -> Criterion:
    if not calibrations:
        return Criterion(
            name="Calibration",
            actual=f"An earlier release did not store it for each of the {outcome_type.score_noun}",
            expected="--on TABLE, or the study to be run again",
            passed=False,
        )
    assessment = assess_calibration(calibrations, tolerances)
    requirements = []
    if tolerances.odds_ratio:
        requirements.append(_describe_intercept_limits(calibrations[0], tolerances.odds_ratio))
    if tolerances.slope:
        low, high = tolerances.slope
        requirements.append(f"the slope's interval to overlap {low:g} to {high:g}")
    return Criterion(
        name="Calibration",
        actual=f"{assessment.status.capitalize()}: {assessment.estimates}",
        expected=", and ".join(requirements),
        passed=assessment.status == "acceptable",
    )


def _describe_intercept_limits(calibration: ScoreCalibration, odds_ratio: float) -> str:
    tolerance, gross_error = calibration.compute_intercept_bounds(odds_ratio)
    decimal_places = count_decimal_places(tolerance, 2)
    return (
        f"the intercept's interval to overlap ±{format_decimal(tolerance, decimal_places)} and "
        f"lie within ±{format_decimal(gross_error, decimal_places)}"
    )


def _evaluate_benefit(metric: Metric, estimates: Estimates) -> Criterion:
    gain = estimates[metric.key].value if metric.key in estimates else nan
    return Criterion(
        name="Benefit",
        actual=f"{metric.heading} {format_decimal(gain, 4)}",
        expected="above 0",
        passed=gain > ROUNDING_TOLERANCE,
    )
