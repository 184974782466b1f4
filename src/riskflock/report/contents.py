"""The sections of a study's report, in order."""

from riskflock.report.conclusions import build_conclusions
from riskflock.report.data import ReportData
from riskflock.report.document import Block, ConclusionList, Document, Section
from riskflock.report.glossary import define_leading_terms, define_other_models
from riskflock.report.sections.cohort import build_cohort_section
from riskflock.report.sections.comparisons import build_comparisons_section
from riskflock.report.sections.equation import build_equation_section
from riskflock.report.sections.fitting import build_fitting_section
from riskflock.report.sections.methods import build_methods_section
from riskflock.report.sections.model_card import build_model_card_section
from riskflock.report.sections.odds_ratios import build_odds_ratio_section
from riskflock.report.sections.optimism import build_optimism_section
from riskflock.report.sections.performance import build_performance_section
from riskflock.report.sections.points import build_points_section
from riskflock.report.sections.predictors import build_predictors_section
from riskflock.report.sections.references import build_references_section
from riskflock.report.sections.selection import build_selection_section
from riskflock.report.sections.splits import describe_cohort_size
from riskflock.report.sections.subgroups import build_subgroups_section
from riskflock.report.sections.tripod import build_tripod_section


def build_study_report(study: ReportData) -> Document:
    """Return the report of `study`, without the sections that do not apply to it."""
    conclusion_blocks: list[Block] = [
        define_leading_terms(study),
        ConclusionList(build_conclusions(study.evaluation)),
        *define_other_models(study),
    ]
    performance = build_performance_section(study)
    optional_sections = [
        Section("verdict", "Conclusions", conclusion_blocks, checklist_items=("25",)),
        build_cohort_section(study),
        performance,
        build_comparisons_section(study.evaluation),
        build_references_section(study.evaluation, study.references, study.predictions),
        build_subgroups_section(study.best_model, study.subgroups),
        build_optimism_section(study),
        build_selection_section(study),
        build_predictors_section(study),
        build_odds_ratio_section(study),
        build_equation_section(study),
        build_points_section(study),
        build_fitting_section(study),
        build_methods_section(study, performance),
        build_model_card_section(study),
    ]
    sections = [section for section in optional_sections if section]
    subtitle = (
        f"Predicting {study.outcome.describe_target()} in {describe_cohort_size(study.cohort)}. "
        f"Validation: {study.design}."
    )
    return Document(study.name, subtitle, [*sections, build_tripod_section(sections)])
