"""An ensemble's fit, which is computed from its members' fits without further training."""

from collections.abc import Mapping
from time import perf_counter

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import Chain
from riskflock.inference.operations.ensembles import average_scores
from riskflock.model_selection.folds import Fold
from riskflock.model_selection.nested import FitContext, FitResult, isolate_fit
from riskflock.model_selection.predictor_counts import compute_count_metrics
from riskflock.model_selection.records import Dependence, FitRecord
from riskflock.model_selection.settings import TuningSettings


def combine_fits(
    member_fits: Mapping[str, FitResult],
    cohort: Cohort,
    fold: Fold | None,
    tuning: TuningSettings,
    seed: int,
) -> FitResult:
    """Return the mean of `member_fits`, by name, which `fit_fold` returned for these arguments.

    Scores are averaged on the linear scale of the outcome's link. The result's `seconds` and
    `searches` include the members'.
    """
    start_time = perf_counter()
    context = FitContext.from_fold(cohort, fold, seed)
    link = cohort.schema.outcome.link
    fits = list(member_fits.values())
    operations = [build_spec("mean", link=link) | {"branches": [fit.operations for fit in fits]}]
    predicted = None
    inner_predicted = None
    importances: dict[str, float] = {}
    dependence: dict[str, Dependence] = {}
    count_metrics: dict[int, dict[str, float]] = {}
    if fold is not None:
        predicted = average_scores(link, [np.asarray(fit.predicted) for fit in fits])
    if tuning.target:
        inner_predicted = average_scores(link, [np.asarray(fit.inner_predicted) for fit in fits])
    if context.is_explained:
        with isolate_fit():
            importances, dependence = context.explain_model(Chain(operations).apply)
        predicted_by_count = {
            count: average_scores(link, [fit.predicted_by_count[count] for fit in fits])
            for count in fits[0].predicted_by_count
            if all(count in fit.predicted_by_count for fit in fits)
        }
        count_metrics = compute_count_metrics(predicted_by_count, context.held_out)
    record = FitRecord(
        settings={
            f"{member}.{name}": value
            for member, fit in member_fits.items()
            for name, value in fit.record.settings.items()
        },
        predictors=list(dict.fromkeys(name for fit in fits for name in fit.record.predictors)),
        trials=[],
        threshold=context.find_target_threshold(inner_predicted, tuning),
        prevalence=context.compute_prevalence(),
        importances=importances,
        dependence=dependence,
        metrics_by_predictor_count=count_metrics,
    )
    return FitResult(
        record,
        seconds=sum(fit.seconds for fit in fits) + perf_counter() - start_time,
        predicted=predicted,
        operations=operations if fold is None else None,
        searches=[search for fit in fits for search in fit.searches],
    )
