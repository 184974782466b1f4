"""The paragraphs of the methods on preprocessing, the models and their tuning."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from riskflock.evaluation.comparison import BASELINE_MODEL
from riskflock.model_selection.selection import SELECTION_DESCRIPTION
from riskflock.models.base import Range
from riskflock.models.search_space import SearchSpace
from riskflock.preprocessing.definition import StepContext
from riskflock.report.data import ReportData
from riskflock.report.document import Paragraph
from riskflock.report.history import list_fits


def describe_model(study: ReportData, model: str) -> str:
    """Return a noun phrase for the algorithm of `model`."""
    if model == BASELINE_MODEL and not study.outcome.is_classification:
        return study.outcome.baseline_name
    return study.search_spaces[model].description


def iter_modelling_paragraphs(study: ReportData) -> Iterator[Paragraph]:
    """Yield the paragraphs on predictors, missing values, imbalance, each model and tuning."""
    yield Paragraph("Predictors", " ".join(_describe_preprocessing(study)), ("12b",))
    yield Paragraph("Missing values", _describe_missing_values(study), ("11",))
    if study.outcome.is_classification:
        text = "No correction for class imbalance was applied."
        if study.steps.smote:
            text = "The training data were oversampled, as described under Predictors."
        yield Paragraph("Class imbalance", text, ("13",))
    for model in study.search_spaces:
        yield Paragraph(f"Model {model}", " ".join(_describe_fitted_model(study, model)))
    yield Paragraph("Models and tuning", " ".join(_describe_tuning(study)), ("12c",))


def _describe_preprocessing(study: ReportData) -> Iterator[str]:
    predictors = study.cohort.schema.predictors
    if binned_names := [predictor.name for predictor in predictors if predictor.cuts]:
        yield f"These predictors were cut into prespecified bins: {', '.join(binned_names)}."
    yield "All preprocessing was fitted on the training data of each split alone, in this order."
    yield from study.steps.describe_selection([predictor.name for predictor in predictors])
    steps_by_model = {}
    for model, space in study.search_spaces.items():
        context = StepContext(
            outcome_type=type(study.outcome),
            predictor_names=[predictor.name for predictor in predictors],
            seed=study.seed,
            requires_standardization=space.spec_class.requires_standardization,
        )
        steps_by_model[model] = study.steps.describe_steps(context, space.spec_class.step_names)
    for sentence in max(steps_by_model.values(), key=len):
        models = [model for model, steps in steps_by_model.items() if sentence in steps]
        if len(models) == len(steps_by_model):
            yield sentence
        else:
            yield f"For {', '.join(models)}, {sentence[0].lower()}{sentence[1:]}"


def _describe_missing_values(study: ReportData) -> str:
    if not np.isnan(study.cohort.X).any():
        return "No predictor had missing values."
    return (
        "No row was excluded for a missing predictor. Missing values that no earlier step imputed "
        "were replaced by the training median (for a category, by the proportion of each level), "
        "and a missing indicator was added."
    )


def _describe_fitted_model(study: ReportData, model: str) -> Iterator[str]:
    yield f"We fitted {describe_model(study, model)}."
    if model not in study.records:
        yield "Fitting failed, so it is excluded from the results."
        return
    record = study.records[model]
    space = study.search_spaces[model]
    if any(fit.trials for fit in list_fits(record)):
        ranges = "; ".join(
            f"{name} {_format_options(options)}" for name, options in space.searched.items()
        )
        yield f"Tuning searched: {ranges}."
    if method := _describe_method(space, record.settings):
        yield f"The final model was as follows. {method}"
    elif record.settings:
        yield f"The final model had {format_hyperparameters(record.settings)}."
    for member in space.members:
        if member.name not in study.search_spaces:
            prefix = f"{member.name}."
            settings = {
                name.removeprefix(prefix): value
                for name, value in record.settings.items()
                if name.startswith(prefix)
            }
            details = _describe_method(member, settings) or f"{format_hyperparameters(settings)}."
            yield f"Its member {member.name} was {member.description}. {details}"


def _describe_method(space: SearchSpace, settings: Mapping[str, Any]) -> str:
    """Return the spec's own description, or "" if `settings` do not define a built-in spec.

    The settings of a user's estimator, and those that an earlier release recorded, do not.
    """
    try:
        spec = space.spec_class.model_validate(settings)
    except ValidationError:
        return ""
    return spec.describe_method()


def format_hyperparameters(values: Mapping[str, Any]) -> str:
    """Return a list such as "max_depth 3, learning_rate 0.05"."""
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def _format_options(options: Range | list[Any]) -> str:
    if isinstance(options, list):
        return f"among {', '.join(map(str, options))}"
    scale = " on a log scale" if options.log else ""
    return f"from {options.low:g} to {options.high:g}{scale}"


def _describe_tuning(study: ReportData) -> Iterator[str]:
    tuning = study.tuning
    yield "The models above were all validated on the same splits."
    trial_counts = {
        len(fit.trials)
        for record in study.records.values()
        for fit in list_fits(record)
        if fit.trials
    }
    if trial_counts:
        trial_range = str(max(trial_counts))
        if len(trial_counts) > 1:
            trial_range = f"{min(trial_counts)} to {trial_range}"
        pruning = ", with median pruning" if tuning.pruning else ""
        yield (
            "Within the training data of each split, hyperparameters were tuned to minimise "
            f"{study.outcome.loss_metric.label} in {tuning.inner_folds}-fold inner "
            f"cross-validation, by {trial_range} trials of Optuna's tree-structured Parzen "
            f"estimator{pruning}."
        )
        yield SELECTION_DESCRIPTION
        yield from _describe_tuning_limits(study)
    else:
        yield "Hyperparameters were not tuned."
    yield "The final models were developed by applying the same procedure to the whole cohort."


def _describe_tuning_limits(study: ReportData) -> Iterator[str]:
    tuning = study.tuning
    if tuning.rows and len(study.cohort.y) > tuning.rows:
        yield (
            f"Trials used a stratified sample of about {tuning.rows:,} training rows, enlarged "
            "where necessary to include 100 patients of the rarest class."
        )
    if tuning.minutes:
        yield (
            f"Tuning was limited to {tuning.minutes:g} minutes, so the results are not exactly "
            "reproducible."
        )
