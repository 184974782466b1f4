"""Detection of a follow-up time among the predictors. It ends at the event, so it leaks it."""

import re
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.cohort.patients import split_words
from riskflock.utils.findings import Finding, make_stop
from riskflock.utils.formatting import quote_value

MIN_DISTINCT_TIMES = 10
MIN_DISTINCT_NAMED_TIMES = 4  # whole years
MIN_CLASS_ROWS = 8
# Some follow-up ends early: the shortest times are below this fraction of a typical one.
MAX_EARLY_RATIO = 0.3
MAX_FIRST_EVENT_RATIO = 0.08
MIN_HINTED_AUC = 0.6
MIN_AUC = 0.68
MIN_Z_SCORE = 3.5
MIN_SCREENING_DIFFERENCE = 0.08
MAX_EARLY_COLUMNS = 4
# Nearly all of the shortest tenth of the times end in an event.
SHORTEST_FRACTION = 0.1
MIN_SHORTEST_EVENT_RATE = 0.7
MIN_STUDY_DAYS = 1000
MAX_TAIL_ASYMMETRY = 1.25
# Censoring ends with the study. (q99 - q75) / (q75 - q25) is 0.48 for uniform censoring times,
# 1.22 for a normal measurement and more for a skewed one.
MAX_TAIL_RATIO = 0.85
# A minimum follow-up shortens the lower tail, (q25 - q1) / (q75 - q25). Events thin out the
# longest times, so the upper tail may then be longer.
MAX_LOWER_TAIL_RATIO = 0.7
MAX_TAIL_RATIO_WITH_MINIMUM = 2
MIN_EVENTS_BEFORE_MINIMUM = 0.25
# The Kolmogorov-Smirnov statistic, times the root of the row count, at the 5% level.
MIN_NONUNIFORMITY = 1.36

_UNIT = (
    r"(time|days?|weeks?|months?|mos?|years?|yrs?|duration|length"
    r"|zeit|dauer|tage|monate|temps|dur[eé]e|jours|mois|tiempo|tempo|d[ií]as|meses|giorni|mesi)"
)
_ENDPOINT = r"(follow ?up|fup?|surv|survival|os|dfs|pfs|rfs|efs|dss|event|censor(ing)?|observation)"
# These apply to a name's words, joined by spaces.
_FOLLOW_UP_NAME = re.compile(
    rf"(.* )?({_ENDPOINT} ?{_UNIT}|{_UNIT} (of |in )?{_ENDPOINT}|person ?{_UNIT}"
    rf"|{_UNIT} (to|until) (death|event|relapse|recurrence|progression|failure|last))( .*)?"
    r"|follow ?up|survival|tte|.*(随访|生存)(时间|期|天数|月数).*"
)
_DURATION_NAME = re.compile(rf".*time\b.*|(.* )?({_UNIT}|{_ENDPOINT}|t|los)( .*)?")


class _Evidence(IntEnum):
    """How strongly a column resembles a follow-up time."""

    NONE = 0
    EARLY = 1  # one class has lower values, from near 0
    CENSORED = 2  # and the other's values end abruptly
    NAMED = 3  # its name suggests a time, and its values agree


def detect_follow_up_times(cohort: Cohort, kept_names: set[str]) -> Iterator[Finding]:
    """Yield a stop for each predictor, not in `kept_names`, that behaves as a follow-up time."""
    outcome = cohort.schema.outcome
    if not outcome.is_classification:
        return
    indicators = outcome.expand_targets(cohort.y).T > 0
    category_indices = set(cohort.schema.category_indices)
    is_associated = _screen_columns(cohort.X, indicators)
    evidence_by_name = {}
    for index in np.flatnonzero(np.fmin.reduce(cohort.X, axis=0) >= 0):
        name = cohort.schema.predictors[index].name
        words = " ".join(split_words(name))
        is_candidate = is_associated[index] or words == "time" or _FOLLOW_UP_NAME.fullmatch(words)
        if is_candidate and index not in category_indices:
            evidence_by_name[name] = _assess_column(words, cohort.X[:, index], indicators)
    # Among many measurements that are low in one class, some will look censored by chance.
    early_count = sum(evidence > _Evidence.NONE for evidence in evidence_by_name.values())
    min_evidence = _Evidence.CENSORED if early_count <= MAX_EARLY_COLUMNS else _Evidence.NAMED
    for name, evidence in evidence_by_name.items():
        if evidence >= min_evidence and name not in kept_names:
            message = (
                f"{quote_value(name)} looks like the follow-up time of the outcome. Follow-up ends "
                "at the event, so it reveals the outcome and is unknown at prediction time. Give "
                "it to --drop, or to --keep if it is known at prediction time (table.drop and "
                "table.keep in params.yaml)."
            )
            yield make_stop("follow_up", message, name, {"table.drop": [name]})


def _screen_columns(X: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Mark the columns of `X` whose values are below the mean more often in one class."""
    is_low = (np.nansum(X, axis=0) / (~np.isnan(X)).sum(axis=0).clip(1) > X).astype(np.float32)
    masks = np.concatenate([indicators, ~indicators]).astype(np.float32)
    event_rates, other_rates = np.split(
        masks @ is_low / masks.sum(axis=1, keepdims=True).clip(1), 2
    )
    return np.abs(event_rates - other_rates).max(axis=0) >= MIN_SCREENING_DIFFERENCE


def _assess_column(words: str, column: np.ndarray, indicators: np.ndarray) -> _Evidence:
    """Assess `column` as the time to an event in `indicators`, shape (n_events, n_rows).

    The more the `words` of its name suggest a time, the less evidence is required of its values.
    """
    present_mask = ~np.isnan(column)
    times = column[present_mask]
    sorted_times = np.sort(times)
    min_count = MIN_DISTINCT_NAMED_TIMES if _DURATION_NAME.fullmatch(words) else MIN_DISTINCT_TIMES
    if np.count_nonzero(np.diff(sorted_times)) < min_count:
        return _Evidence.NONE
    if _FOLLOW_UP_NAME.fullmatch(words):
        return _Evidence.NAMED
    if sorted_times[0] > MAX_EARLY_RATIO * sorted_times[3 * len(times) // 4]:
        return _Evidence.NONE
    if words == "time":
        return _Evidence.NAMED

    ranks = pd.Series(times).rank().to_numpy() - 0.5
    evidence = _Evidence.NONE
    for event_mask in indicators[:, present_mask]:
        if _DURATION_NAME.fullmatch(words) and _has_early_events(
            times, ranks, event_mask, MIN_HINTED_AUC
        ):
            return _Evidence.NAMED
        for mask in (event_mask, ~event_mask):  # the outcome may be coded as survival
            if _has_early_events(times, ranks, mask, MIN_AUC):
                is_censored = _is_censored(times, ranks, mask)
                evidence = max(evidence, _Evidence.CENSORED if is_censored else _Evidence.EARLY)
    return evidence


def _has_early_events(
    times: np.ndarray, ranks: np.ndarray, event_mask: np.ndarray, min_auc: float
) -> bool:
    """Return whether the events' `times` start near 0, and are shorter than the others'."""
    event_count = np.count_nonzero(event_mask)
    other_count = len(times) - event_count
    if min(event_count, other_count) < MIN_CLASS_ROWS:
        return False
    auc = 1 - (ranks[event_mask].mean() - event_count / 2) / other_count
    standard_error = np.sqrt((len(times) + 1) / (12 * event_count * other_count))
    if auc < max(min_auc, 0.5 + MIN_Z_SCORE * standard_error):
        return False
    early_time = np.quantile(times[event_mask], SHORTEST_FRACTION)
    return bool(early_time <= MAX_EARLY_RATIO * np.median(times[~event_mask]))


def _is_censored(times: np.ndarray, ranks: np.ndarray, event_mask: np.ndarray) -> bool:
    """Return whether the rows without an event have the times that the end of a study gives."""
    bottom, low, high, top = np.quantile(times[~event_mask], [0.01, 0.25, 0.75, 0.99])
    if times[event_mask].min() > MAX_FIRST_EVENT_RATIO * np.median(times[~event_mask]):
        return False
    spread = high - low
    # Everyone without the event has a minimum follow-up, and many events precede it.
    if (
        low - bottom <= MAX_LOWER_TAIL_RATIO * spread
        and top - high <= MAX_TAIL_RATIO_WITH_MINIMUM * spread
        and np.mean(times[event_mask] < bottom) >= MIN_EVENTS_BEFORE_MINIMUM
    ):
        return True
    # Measurements that run from near 0 to thousands are skewed to the right, unlike days of study.
    is_in_days = top >= MIN_STUDY_DAYS and not (times % 1).any()
    if is_in_days and top - high <= MAX_TAIL_ASYMMETRY * (low - bottom):
        return True
    if top - high > MAX_TAIL_RATIO * spread:
        return False
    shortest_count = min(SHORTEST_FRACTION * len(times), np.count_nonzero(event_mask) / 3)
    shortest_mask = ranks <= max(shortest_count, ranks.min())
    if event_mask[shortest_mask].mean() < MIN_SHORTEST_EVENT_RATE:
        return False
    # A uniform score with a strong effect has all of the above.
    uniform_quantiles = (times - times.min()) / np.ptp(times)
    distance = np.abs(ranks / len(times) - uniform_quantiles).max()
    resolution = 1 / len(np.unique(times))
    return bool(distance - resolution >= MIN_NONUNIFORMITY / np.sqrt(len(times)))
