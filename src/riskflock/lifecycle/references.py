"""The existing scores and risks with which a version is compared in an external cohort."""

from collections.abc import Sequence

from riskflock.cohort.references import MIN_REFERENCE_ROWS, extract_references
from riskflock.evaluation.references import ReferencePredictions
from riskflock.inference.text import normalize_text
from riskflock.lifecycle.external import (
    ExternalScores,
    read_version_evaluation,
    read_version_settings,
)
from riskflock.study.references import predict_external_reference
from riskflock.tracking.versions import Version
from riskflock.utils.formatting import quote_value


def predict_references(
    version: Version, scores: ExternalScores, score_names: Sequence[str], risk_names: Sequence[str]
) -> list[ReferencePredictions]:
    """Return the predictions of the named columns, and of the study's own references.

    A reference of the study for which the table has no values adds one of `scores.warnings`.
    """
    external = scores.build_result
    named_keys = set(map(normalize_text, [*score_names, *risk_names]))
    present_keys = {
        normalize_text(name)
        for name, cells in external.frame.items()
        if cells.count() >= MIN_REFERENCE_ROWS
    }

    def add_study_names(names: Sequence[str], study_names: Sequence[str]) -> list[str]:
        all_names = list(names)
        for name in study_names:
            if normalize_text(name) in named_keys:
                continue
            if normalize_text(name) in present_keys:
                all_names.append(name)
            else:
                scores.warnings.append(
                    f"The study compared its models with {quote_value(name)}, which this table "
                    f"lacks, or has in fewer than {MIN_REFERENCE_ROWS} rows. If it has another "
                    "name, give it to --rename."
                )
        return all_names

    if settings := read_version_settings(version):
        score_names = add_study_names(score_names, settings.table.reference_scores)
        risk_names = add_study_names(risk_names, settings.table.reference_risks)
    development = read_version_evaluation(version)
    development_results = development.references if development else {}
    return [
        predict_external_reference(
            reference, external.cohort, scores.predictions, development_results
        )
        for reference in extract_references(external, score_names, risk_names)
    ]
