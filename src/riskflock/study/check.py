"""Stage 1: read the table, audit it, assign the folds and check the models' settings."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from riskflock.cohort.audit import audit_cohort
from riskflock.cohort.builder import CohortBuildResult, Role, read_cohort
from riskflock.cohort.cohort import Cohort
from riskflock.cohort.references import Reference, extract_references
from riskflock.cohort.schema import Schema
from riskflock.config import StrictModel
from riskflock.errors import RiskflockError
from riskflock.io.settings import ColumnType
from riskflock.model_selection.folds import Fold, describe_design, make_outer_folds
from riskflock.models.estimator_checks import check_user_estimator, hash_user_estimator
from riskflock.models.user_estimators import UserSearchSpace
from riskflock.study.directory import StudyDirectory
from riskflock.study.references import check_reference_folds, check_reference_name
from riskflock.study.settings import Settings
from riskflock.study.subgroups import assign_subgroups
from riskflock.utils.findings import Finding, make_stop, make_warning, raise_on_stops
from riskflock.utils.formatting import format_count, format_list, quote_value
from riskflock.utils.hashing import hash_json, hash_source_code

# With fewer patients in a class, a study warns, and computes the AUC within each fold.
MIN_PRECISE_EVENT_COUNT = 20
MAX_SUGGESTED_FOLDS = 10


class ColumnSummary(StrictModel):
    """How a column was read.

    `missing_count` is among the cohort's rows for a predictor, and otherwise in the whole table.
    `levels` is the number of levels of a categorical predictor.
    """

    name: str
    type: ColumnType
    role: Role
    missing_count: int = Field(alias="gaps")
    levels: int | None = None


class CohortSummary(StrictModel):
    """The content of cohort.json.

    Attributes
    ----------
    table, sha256 : the table's file name and hash.
    code_sha256 : the hash of riskflock's training code.
    estimator_hashes : by model, the hash of the code of each estimator of the user's.
    rows_read, rows, patients : the numbers of rows in the table, and of rows and patients used.
    events : the number of rows of each class or label.
    design : the validation design, as a phrase.
    model_input : the predictors and the outcome.
    """

    format: Literal[2] = 2
    table: str
    sha256: str
    code_sha256: str
    estimator_hashes: dict[str, str] = Field({}, exclude_if=lambda hashes: not hashes)
    rows_read: int
    rows: int
    patients: int
    events: dict[str, int]
    design: str
    columns: list[ColumnSummary]
    findings: list[Finding]
    model_input: Schema

    def raise_if_stopped(self) -> None:
        """Raise `RiskflockError` with the messages of any findings whose level is "stop"."""
        raise_on_stops(self.findings, self.table)

    def compute_fingerprint(self, settings: Settings, model: str) -> str:
        """Return a hash of the data, code and `settings` that determine the results of `model`."""
        sections = {"seed", "table", "steps", "validation", "tuning"}
        shared_settings = settings.replace_table_path("").model_dump(include=sections)
        space = settings.resolve_model_section(model)
        estimator_hash = self.estimator_hashes.get(model)
        # DVC does not rerun a stage when a range's 1 becomes 1.0. For a user's estimator, the two
        # can have different meanings.
        if estimator_hash is None:
            space = json.loads(json.dumps(space), parse_int=float)
        return hash_json(
            self.sha256, self.code_sha256, estimator_hash, shared_settings, model, space
        )

    def save(self, directory: StudyDirectory) -> None:
        """Write cohort.json in `directory`, unless a stop, which may quote a cell, is raised."""
        self.raise_if_stopped()
        directory.prepare([directory.cohort])
        directory.write_file(directory.cohort, self.model_dump_json(indent=1).encode())


@dataclass(frozen=True)
class CheckResult:
    """A checked table. `subgroups` maps a column's name to the subgroup of each cohort row."""

    summary: CohortSummary
    cohort: Cohort
    folds: list[Fold]
    subgroups: dict[str, pd.Categorical]
    references: Sequence[Reference] = ()


def check_table(settings: Settings) -> CheckResult:
    """Read and audit the table of `settings`, and assign its outer folds.

    Raise `RiskflockError` if the table cannot be read. If it can, but the study must not proceed,
    the summary has a finding whose level is "stop".
    """
    build_result = read_cohort(settings.table, settings.subgroups)
    cohort = build_result.cohort
    findings = [*build_result.findings, *audit_cohort(build_result)]
    class_counts = cohort.schema.outcome.count_classes(cohort.y)
    tuning = settings.tuning
    inner_fold_count = tuning.inner_folds if tuning.trials != 0 or tuning.target else 0
    try:
        folds = make_outer_folds(cohort, settings.validation, inner_fold_count, settings.seed)
    except RiskflockError as error:
        folds = []
        resolution = _find_feasible_fold_count(cohort, settings, inner_fold_count)
        findings.append(make_stop("folds", str(error), settings=resolution))
    if folds:
        findings += _check_class_counts(cohort, class_counts)
    findings += _check_settings(settings, cohort)
    references, reference_findings = _read_references(settings, build_result, folds)
    findings += reference_findings

    estimator_hashes = {}
    for space in map(settings.get_search_space, settings.models):
        if folds and isinstance(space, UserSearchSpace):
            try:
                check_user_estimator(space, folds[0].select_training_rows(cohort))
                estimator_hashes[space.name] = hash_user_estimator(space)
            except RiskflockError as error:
                findings.append(make_stop("models", f"models.{space.name}: {error}"))

    summary = CohortSummary(
        table=Path(settings.table.path).name,
        sha256=build_result.table.sha256(),
        code_sha256=hash_source_code(),
        estimator_hashes=estimator_hashes,
        rows_read=len(build_result.table.frame),
        rows=len(cohort.y),
        patients=cohort.patient_count,
        events=class_counts,
        design=describe_design(cohort, settings.validation),
        columns=_summarize_columns(build_result),
        findings=settings.table.extend_resolutions(findings),
        model_input=cohort.schema,
    )
    subgroup_columns = [*settings.subgroups, *filter(None, [settings.table.site])]
    subgroups = assign_subgroups(build_result, subgroup_columns)
    return CheckResult(summary, cohort, folds, subgroups, references)


def _read_references(
    settings: Settings, build_result: CohortBuildResult, folds: list[Fold]
) -> tuple[list[Reference], list[Finding]]:
    """Return the existing scores and risks, and a stop or the warnings of their missing values."""
    table = settings.table
    try:
        references = extract_references(build_result, table.reference_scores, table.reference_risks)
        for reference in references:
            check_reference_name(reference.name, reference.is_risk, settings.models)
            if folds:
                check_reference_folds(reference, build_result.cohort, folds)
    except RiskflockError as error:
        return [], [make_stop("reference", str(error))]
    findings = []
    for reference in references:
        if missing_count := int(np.isnan(reference.values).sum()):
            message = (
                f"{reference.label} is missing in {format_count(missing_count, 'row')}. The models "
                "use all rows, and are compared with it on the others."
            )
            findings.append(make_warning("reference", message, reference.name))
    return references, findings


def _find_feasible_fold_count(
    cohort: Cohort, settings: Settings, inner_fold_count: int
) -> dict[str, int]:
    """Return the setting of the most folds that `cohort` allows, or {} if fewer do not help."""
    for fold_count in range(min(settings.validation.folds - 1, MAX_SUGGESTED_FOLDS), 1, -1):
        validation = settings.validation.model_copy(update={"folds": fold_count})
        with suppress(RiskflockError):
            make_outer_folds(cohort, validation, inner_fold_count, settings.seed)
            return {"validation.folds": fold_count}
    return {}


def _check_class_counts(cohort: Cohort, class_counts: dict[str, int]) -> Iterator[Finding]:
    """Yield a warning if a class or label has fewer than `MIN_PRECISE_EVENT_COUNT` patients."""
    if not class_counts:
        return
    patient_counts = class_counts
    if cohort.groups is not None:
        outcome = cohort.schema.outcome
        # Count each patient once in each class, or with each label.
        patient_targets = pd.DataFrame(cohort.y).assign(patient=cohort.groups)
        if outcome.is_multilabel:
            y = patient_targets.groupby("patient").max().to_numpy()
        else:
            y = cohort.y[~patient_targets.duplicated()]
        patient_counts = outcome.count_classes(y)
    rarest_class = min(patient_counts, key=patient_counts.__getitem__)
    patient_count = patient_counts[rarest_class]
    if patient_count >= MIN_PRECISE_EVENT_COUNT:
        return
    subject = format_count(patient_count, "patient")
    if class_counts[rarest_class] > patient_count:
        subject += f" ({class_counts[rarest_class]:,} rows)"
    yield make_warning(
        "few_events",
        f"{quote_value(rarest_class)} occurs in only {subject}, so every performance estimate "
        "will be imprecise.",
    )


def _check_settings(settings: Settings, cohort: Cohort) -> Iterator[Finding]:
    """Yield a stop for each setting that does not apply to `cohort`."""
    outcome = cohort.schema.outcome
    type_name = outcome.type_name
    for model in settings.models:
        spec_class = settings.get_search_space(model).spec_class
        if spec_class.requires_single_event and not outcome.has_single_event:
            yield make_stop(
                "models",
                f"{model} cannot predict a {type_name} outcome ({format_list(outcome.columns)}). "
                "It requires a binary one, so remove it from --models.",
            )
        elif not (
            spec_class.supports_classification
            if outcome.is_classification
            else spec_class.supports_regression
        ):
            yield make_stop("models", f"{model} cannot predict a {type_name} outcome.")
        elif spec_class.requires_groups and cohort.groups is None:
            yield make_stop("models", f"{model} needs several rows for a patient. Give --group.")
        elif (minimum := spec_class.min_class_patients) and _count_rarest_class(cohort) < minimum:
            yield make_stop(
                "models",
                f"{model} stores the mean of each class, so it requires at least {minimum} "
                "patients in each. Remove the model, or merge or drop the rarest class or label.",
            )
    if settings.grades and not outcome.is_multilabel:
        yield make_stop(
            "grades", f"grades are for a multilabel outcome, and this one is {type_name}."
        )
    if settings.tuning.target and not outcome.has_threshold:
        yield make_stop(
            "threshold", f"a {type_name} outcome has no threshold to choose for a target."
        )
    try:
        settings.steps.check_schema(cohort.schema)
        required_names = settings.steps.find_required_names(cohort.schema.inputs.predictor_names)
        for space in map(settings.get_search_space, settings.models):
            if space.spec_class.selects_predictors:
                spec = space.build_model_spec(space.get_default_values())
                spec.check_required_count(len(required_names))
    except RiskflockError as error:
        yield make_stop("steps", str(error))


def _count_rarest_class(cohort: Cohort) -> int:
    """Return the smallest number of patients with, or without, any class or label."""
    indicators = cohort.schema.outcome.expand_targets(cohort.y)
    return min(
        len(np.unique(cohort.patients[column == value]))
        for column in indicators.T
        for value in (0, 1)
    )


def _summarize_columns(build_result: CohortBuildResult) -> list[ColumnSummary]:
    cohort = build_result.cohort
    table = build_result.table
    predictors = cohort.schema.predictors
    predictor_names = [predictor.name for predictor in predictors]
    missing_counts = dict(zip(predictor_names, np.isnan(cohort.X).sum(0), strict=True))
    level_counts = {p.name: len(p.level_names) for p in predictors if p.level_names}
    summaries = []
    for name, column_type in table.types.items():
        if name not in missing_counts:
            missing_counts[name] = table.frame[name].isna().sum()
        summaries.append(
            ColumnSummary(
                name=name,
                type="category" if name in level_counts else column_type,
                role=build_result.roles[name],
                missing_count=int(missing_counts[name]),
                levels=level_counts.get(name),
            )
        )
    return summaries
