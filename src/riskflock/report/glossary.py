"""Definitions of the terms that the conclusions use."""

from riskflock.models.search_space import is_swarm_model
from riskflock.report.data import ReportData
from riskflock.report.sections.model_methods import describe_model

METRIC_DEFINITIONS = {
    "log_loss": "Log loss measures the error of the predicted risks; lower is better.",
    "auc": "The AUC measures how well they rank patients, from 0.5 (chance) to 1.",
    "rmse": "RMSE is the root mean squared error, in the outcome's units; lower is better.",
    "r2": "R² is the fraction of the outcome's variance that the predictions explain.",
}


def define_leading_terms(study: ReportData) -> str:
    """Return sentences that define the best model, the best swarm model and the primary metrics."""
    sentences = [
        f"{model} denotes {describe_model(study, model)}." for model in _list_leading_models(study)
    ]
    for metric in (study.outcome.loss_metric, study.outcome.discrimination_metric):
        sentences.append(METRIC_DEFINITIONS[metric.key])
    return " ".join(sentences)


def define_other_models(study: ReportData) -> list[str]:
    """Return a paragraph that defines the models that `define_leading_terms` omits, if any."""
    definitions = [
        f"{model} denotes {describe_model(study, model)}."
        for model in study.search_spaces
        if model not in _list_leading_models(study)
    ]
    return [" ".join(definitions)] if definitions else []


def _list_leading_models(study: ReportData) -> list[str]:
    best_swarm_model = next(filter(is_swarm_model, study.records), study.best_model)
    return list(dict.fromkeys([study.best_model, best_swarm_model]))
