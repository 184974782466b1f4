"""The methods section, generated from the settings and the results of the study."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from platform import python_version

import numpy as np

from riskflock.evaluation.calibration import CALIBRATION_RULE
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.report.data import ReportData
from riskflock.report.document import Block, Chart, CodeBlock, Paragraph, Section
from riskflock.report.sections.comparisons import describe_comparison_test
from riskflock.report.sections.model_methods import iter_modelling_paragraphs
from riskflock.report.sections.performance import describe_threshold
from riskflock.report.sections.references import describe_references
from riskflock.report.sections.splits import (
    collect_split_rows,
    describe_cohort_size,
    describe_period,
    describe_subset,
)
from riskflock.utils.formatting import format_count, format_list, quote_value

PACKAGES = (
    "riskflock",
    "scikit-learn",
    "optuna",
    "numpy",
    "numba",
    "scipy",
    "statsmodels",
    "mlflow",
)
REPEAT_COMMAND = "riskflock run --params settings.json --out again"


def build_methods_section(study: ReportData, performance: Section) -> Section:
    """Return the design and analysis, and the command and settings that reproduce the study.

    `performance` is the section whose figures the methods list.
    """
    cohort = study.cohort
    data = (
        f"We predicted {study.outcome.describe_target()} from "
        f"{format_count(cohort.X.shape[1], 'candidate predictor')} in "
        f"{describe_cohort_size(cohort)}."
    )
    charts = [block for block in performance.blocks if isinstance(block, Chart)]
    blocks: list[Block] = [
        Paragraph("Data", data, ("8a", "9a")),
        Paragraph("Validation", " ".join(_describe_validation(study)), ("12a", "12g")),
        Paragraph("Training and evaluation data", _contrast_split_data(study), ("16",)),
        *iter_modelling_paragraphs(study),
        Paragraph("Performance measures", " ".join(_describe_measures(study, charts)), ("12e",)),
        *_iter_analysis_paragraphs(study),
        Paragraph("Reproducibility", " ".join(_describe_reproduction(study)), ("18f",)),
    ]
    if study.is_repeatable_by_command:
        blocks.append(CodeBlock(REPEAT_COMMAND))
    return Section("methods", "Methods", [*blocks, CodeBlock(study.settings)])


def describe_software() -> str:
    """Return a sentence that gives the versions of Python and of `PACKAGES`."""
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    return f"The analysis used Python {python_version()}, {versions}."


def _describe_validation(study: ReportData) -> Iterator[str]:
    cohort = study.cohort
    design = study.design
    if cohort.sites is None and cohort.times is None:
        design += ", stratified by outcome"
    yield f"The validation design was: {design}."
    if cohort.groups is not None:
        subject = "rows of the same patient" if cohort.has_visits else "identical rows"
        yield f"No split had {subject} in both its training and its held-out data."
    if study.is_temporal and len(study.folds) > 1:
        yield (
            "Because patients had rows in both periods, they were divided at random into folds. "
            "The later rows of each fold were predicted from the earlier rows of the other folds."
        )
    yield "Each held-out row was predicted by the pipeline fitted on its split's training data."


def _contrast_split_data(study: ReportData) -> str:
    cohort = study.cohort
    shared = "eligibility criteria, outcome and predictors"
    if cohort.sites is not None:
        return (
            f"The evaluation data of each split came from one site, and the training data from "
            f"the other {len(np.unique(cohort.sites)) - 1}. They had the same {shared}."
        )
    if study.is_temporal:
        training, held_out = (
            f"{describe_period(cohort, rows)} ({describe_subset(cohort, rows)})"
            for rows in collect_split_rows(study)
        )
        return (
            f"By {quote_value(study.time_column)}, the training data covered {training}, and the "
            f"evaluation data {held_out}. They had the same {shared}."
        )
    return f"Both were random samples of one table, with the same setting, period, {shared}."


def _describe_measures(study: ReportData, charts: Sequence[Chart]) -> Iterator[str]:
    predictions = study.predictions[study.best_model]
    estimates = study.evaluation.estimates[study.best_model]
    labels = [
        metric.label for key, metric in METRIC_REGISTRY.items() if metric.group and key in estimates
    ]
    yield f"We report these measures: {', '.join(labels)}."
    yield f"We plotted: {'; '.join(chart.panels[0].title for chart in charts)}."
    averaging = ", and averaged over repeats" if predictions.repeat_count > 1 else ""
    yield (
        f"Performance was estimated from the pooled held-out predictions{averaging}. We obtained "
        f"95% confidence intervals from {predictions.resample_count:,} bootstrap resamples of "
        "patients, by the percentile method or, for proportions, by Wilson's method with the "
        "effective sample size."
    )
    if predictions.within_folds:
        yield "The AUC and average precision were computed within folds."
    if study.outcome.has_threshold:
        yield f"Classification used {describe_threshold(study)}."
    yield CALIBRATION_RULE


def _iter_analysis_paragraphs(study: ReportData) -> Iterator[Paragraph]:
    """Yield a paragraph for each optional analysis that the study has."""
    evaluation = study.evaluation
    if evaluation.differences:
        text = (
            f"Models were ranked by {study.outcome.loss_metric.label}. "
            f"{describe_comparison_test(evaluation.splits)} The Bonferroni correction covered all "
            "comparisons on both measures. The performance of the best model was corrected for "
            "selection bias by bootstrap bias-corrected cross-validation (Tsamardinos et al.)."
        )
        yield Paragraph("Comparisons", text)
    if evaluation.references:
        yield Paragraph("Existing scores", describe_references(evaluation))
    if study.steps.max_predictors:
        text = (
            "In each split of the first repeat, the selection and every model were refitted with "
            "fewer predictors and with all, without tuning again, and evaluated on the held-out "
            "rows. We counted the splits, of all repeats, that selected each predictor."
        )
        yield Paragraph("Number of predictors", text)
    if study.cohort.sites is not None:
        text = (
            "The site was not a predictor, and all sites shared the models' parameters. To examine "
            "heterogeneity, each site was held out in turn, and the best model's performance was "
            "estimated at each site."
        )
        yield Paragraph("Sites", text, ("12d",))
    if study.subgroup_columns:
        text = (
            "To assess fairness, the best model's performance was estimated separately in the "
            f"subgroups of {format_list(study.subgroup_columns)}. The models were not constrained "
            "to perform equally in them."
        )
        yield Paragraph("Fairness", text, ("14",))
    if study.refits:
        text = (
            "Optimism and prediction stability were estimated by repeating the entire modelling "
            f"procedure in {study.refits[study.best_model].resample_count} bootstrap resamples."
        )
        yield Paragraph("Optimism", text)


def _describe_reproduction(study: ReportData) -> Iterator[str]:
    source = study.source
    yield describe_software()
    yield (
        f"The random seed was {study.seed}, and the SHA-256 checksum of {quote_value(source.name)} "
        f"is {source.sha256}."
    )
    if study.is_repeatable_by_command:
        yield (
            "To repeat the study, run this command in its results directory. Without that "
            "directory, first save the settings below as settings.json, beside the table."
        )
    else:
        yield (
            "The study was given an estimator as a Python object. To repeat it, pass "
            "the same object to run_study, with the settings below as params."
        )
