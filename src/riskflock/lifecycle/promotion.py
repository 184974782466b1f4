"""`riskflock promote`: making a version the champion if it passes the gate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from riskflock.cohort.external import ExternalTable
from riskflock.cohort.schema import Schema
from riskflock.cohort.settings import TableSettings
from riskflock.config import StrictModel
from riskflock.errors import RiskflockError
from riskflock.evaluation.calibration import ScoreCalibration, compute_calibrations
from riskflock.evaluation.gate import Criterion, PromotionGate
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import EvaluationResult
from riskflock.lifecycle.external import (
    ExternalScores,
    read_version_evaluation,
    read_version_settings,
    score_external_table,
)
from riskflock.lifecycle.independence import UNVERIFIED_TAG, format_problems
from riskflock.study.params import read_params
from riskflock.study.settings import Settings
from riskflock.tracking.registry import PromotionEvent, get_aliases, resolve_version, set_champion
from riskflock.tracking.store import (
    CHALLENGER,
    CHAMPION,
    COHORT_TAG,
    PARENT_NUMBER_TAG,
    Store,
    find_project_root,
    open_store_for_writing,
)
from riskflock.tracking.versions import Version

_OUTCOME_MISMATCH_MESSAGE = (
    "The two versions predict different outcomes, so they cannot be compared. Use another --name "
    "for one, or --override without --on."
)


@dataclass(frozen=True)
class PromotionDecision:
    """The result of applying the gate to `candidate`.

    `evaluation_table` identifies the table on which `criteria` were evaluated. It is None for the
    study's own held-out rows, as is `rows_used`. `rows_excluded` counts its other rows by reason.
    """

    candidate: Version
    criteria: list[Criterion]
    evaluation_table: str | None = None
    warnings: list[str] = field(default_factory=list)
    rows_used: int | None = None
    rows_excluded: dict[str, int] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether every criterion passed."""
        return all(criterion.passed for criterion in self.criteria)


class _GateParams(StrictModel):
    gate: PromotionGate = PromotionGate()


def promote_version(
    name: str,
    version_number: int | None,
    *,
    table: ExternalTable | None,
    params_path: Path | None,
    override: bool,
    reason: str | None,
    on_evaluated: Callable[[PromotionDecision], None],
) -> tuple[Version, PromotionEvent | None]:
    """Make a version of the registered model `name`, by default the challenger, the champion.

    `table` and `params_path` are as in `evaluate_promotion`, whose result is passed to
    `on_evaluated`. Raise if the gate fails, unless `override` is true. Return the version and the
    recorded event, which is None if the version was already the champion.
    """
    with open_store_for_writing(create=False) as store:
        candidate = resolve_version(store, name, version_number or CHALLENGER)
        champion = _find_champion(store, name)
        if champion and champion.number == candidate.number:
            return candidate, None
        decision = evaluate_promotion(candidate, champion, params_path, table)
        on_evaluated(decision)
        if not decision.passed and not override:
            failed_names = [item.name.lower() for item in decision.criteria if not item.passed]
            raise RiskflockError(
                f"{candidate} is not promoted: it fails on {', '.join(failed_names)}. To promote "
                "it anyway, pass --override with a --reason."
            )
        event = PromotionEvent(
            action="promote" if decision.passed else "override",
            version=candidate.number,
            previous_version=champion.number if champion else None,
            reason=reason or "It passed the gate.",
            criteria=decision.criteria,
            evaluation_table=decision.evaluation_table,
            rows_used=decision.rows_used,
            rows_excluded=decision.rows_excluded,
            warnings=decision.warnings,
        )
        set_champion(store, name, event)
    return candidate, event


def evaluate_promotion(
    candidate: Version,
    champion: Version | None,
    params_path: Path | None,
    table: ExternalTable | None,
) -> PromotionDecision:
    """Apply the gate to `candidate`, on `table` or else on its study's held-out rows.

    The gate is read from `params_path`; or else from the project's params.yaml, if that is for
    this registered model; or else from the settings of the candidate's study.
    """
    # Loading verifies the model, so a damaged one is refused even with an override.
    schema = Schema.from_document(candidate.model.document)
    settings = read_version_settings(candidate)
    gate = _load_gate(candidate.registered_name, params_path, settings)
    if gate.champion_margin is None:
        champion = None
    if table:
        return _evaluate_on_table(gate, candidate, champion, table, settings)
    evaluation = read_version_evaluation(candidate)
    if evaluation is None:
        criterion = Criterion(
            name="Evidence", actual="None is stored", expected="--on TABLE", passed=False
        )
        return PromotionDecision(candidate, [criterion])
    estimates = evaluation.estimates[candidate.model_name]
    calibrations = evaluation.calibrations.get(candidate.model_name, [])
    warnings = []
    if not calibrations and len(schema.outcome.score_names) == 1:
        calibrations = [ScoreCalibration.from_estimates(schema.outcome.score_names[0], estimates)]
        warnings.append(
            f"An earlier release stored the evidence of {candidate} without counting its patients, "
            "so gate.min_events is not applied. To apply it, run the study again or pass --on."
        )
    # A recalibration's evidence is from a validation, in which no model was selected.
    model_count = 1 if PARENT_NUMBER_TAG in candidate.tags else len(evaluation.estimates)
    criteria = []
    if UNVERIFIED_TAG in candidate.tags:
        problem = "its recalibration table may contain training patients"
        criteria.append(_evaluate_independence([problem]))
    criteria += gate.evaluate_criteria(
        evaluation.outcome_type, estimates, calibrations, model_count, evaluation.splits
    )
    if champion:
        criteria.append(_compare_stored_losses(gate, candidate, champion, evaluation))
    return PromotionDecision(candidate, criteria, warnings=warnings)


def _find_champion(store: Store, name: str) -> Version | None:
    return resolve_version(store, name, CHAMPION) if CHAMPION in get_aliases(store, name) else None


def _load_gate(name: str, params_path: Path | None, settings: Settings | None) -> PromotionGate:
    path = params_path or find_project_root() / "params.yaml"
    values = read_params(path) if path.is_file() else {}
    if params_path or ("gate" in values and str(values.get("name", name)) == name):
        return _GateParams.parse({"gate": values.get("gate")}, path.name).gate
    return settings.gate if settings else PromotionGate()


def _compare_stored_losses(
    gate: PromotionGate, candidate: Version, champion: Version, evaluation: EvaluationResult
) -> Criterion:
    """Compare the candidate's `evaluation` with the champion's, if both are of the same rows."""
    champion_evaluation = read_version_evaluation(champion)
    if (
        candidate.run.data.tags.get(COHORT_TAG) != champion.run.data.tags.get(COHORT_TAG)
        or champion_evaluation is None
        or champion_evaluation.scored != evaluation.scored
    ):
        return Criterion(
            name="Champion",
            actual=f"Version {champion.number} was scored on other data",
            expected="--on TABLE, with rows that neither version was trained on",
            passed=False,
        )
    loss_key = evaluation.outcome_type.loss_metric.key
    candidate_loss = evaluation.estimates[candidate.model_name][loss_key].value
    champion_loss = champion_evaluation.estimates[champion.model_name][loss_key].value
    return gate.compare_with_champion(
        evaluation.outcome_type, candidate_loss, champion_loss, champion.number
    )


def _evaluate_on_table(
    gate: PromotionGate,
    candidate: Version,
    champion: Version | None,
    table: ExternalTable,
    settings: Settings | None,
) -> PromotionDecision:
    """Apply `gate` to the rows of `table` that pass the filters in the candidate's `settings`."""
    table_settings = settings.table if settings else None
    scores = score_external_table(candidate, table, table_settings)
    all_scores = [scores]
    if champion:
        scores, champion_scores = _score_champion(
            candidate, scores, champion, table, table_settings
        )
        all_scores = [scores, champion_scores]
    external = scores.build_result
    predictions = scores.predictions
    seed = settings.seed if settings else 0
    estimates = predictions.compute_estimates(seed)
    score_names = external.cohort.schema.outcome.score_names
    calibrations = compute_calibrations(predictions, estimates, score_names, seed)
    problems = [problem for item in all_scores for problem in item.independence.problems]
    criteria = [
        _evaluate_independence(problems),
        *gate.evaluate_criteria(predictions.outcome_type, estimates, calibrations),
    ]
    if champion:
        criteria.append(
            gate.compare_with_champion(
                predictions.outcome_type,
                _compute_loss(predictions),
                _compute_loss(champion_scores.predictions),
                champion.number,
            )
        )
    warnings = [warning for item in all_scores for warning in item.list_all_warnings()]
    if problems:
        warnings.append("On training patients, the other criteria's values are optimistic.")
    return PromotionDecision(
        candidate,
        criteria,
        evaluation_table=f"{table.path.name} (SHA-256 {external.table.sha256()})",
        warnings=list(dict.fromkeys(warnings)),
        rows_used=len(external.cohort.y),
        rows_excluded=external.excluded_counts,
    )


def _score_champion(
    candidate: Version,
    scores: ExternalScores,
    champion: Version,
    table: ExternalTable,
    table_settings: TableSettings | None,
) -> tuple[ExternalScores, ExternalScores]:
    """Return the candidate's `scores` and the champion's, on the rows that neither excludes."""
    if champion.model.document.outcome["kind"] != candidate.model.document.outcome["kind"]:
        raise RiskflockError(_OUTCOME_MISMATCH_MESSAGE)
    champion_settings = _merge_table_settings(champion, table_settings)
    champion_scores = score_external_table(champion, table, champion_settings)
    champion_scores = champion_scores.exclude_training_rows(scores.independence.excluded_rows)
    scores = scores.exclude_training_rows(champion_scores.independence.excluded_rows)
    if scores.predictions.observed.tobytes() != champion_scores.predictions.observed.tobytes():
        raise RiskflockError(_OUTCOME_MISMATCH_MESSAGE)
    return scores, champion_scores


def _evaluate_independence(problems: list[str]) -> Criterion:
    return Criterion(
        name="Independence",
        actual=format_problems(problems) or "No training patient was found among the rows used",
        expected="patients that neither version was trained on",
        passed=not problems,
    )


def _compute_loss(predictions: OutOfFoldPredictions) -> float:
    return float(predictions.outcome_type.compute_loss(predictions.observed, predictions.predicted))


def _merge_table_settings(
    champion: Version, candidate_settings: TableSettings | None
) -> TableSettings | None:
    """Return the missing codes and ranges of `champion`, with the candidate's filters."""
    settings = read_version_settings(champion)
    if settings is None or candidate_settings is None:
        return candidate_settings
    return settings.table.model_copy(update={"filters": candidate_settings.filters})
