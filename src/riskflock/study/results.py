"""The results that the evaluate stage stored."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError
from riskflock.evaluation.optimism import BootstrapRefits
from riskflock.evaluation.pooling import select_ranking_scope
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.inference.document import ModelDocument
from riskflock.inference.model import Model, wrap_document_errors
from riskflock.migrations import read_cohort_summary, read_pipeline_operations
from riskflock.model_selection.records import ModelRecord
from riskflock.models.narrowing import narrow_document
from riskflock.stats.thresholds import FALLBACK_THRESHOLD, Threshold, compute_prevalence_threshold
from riskflock.study.check import CohortSummary
from riskflock.study.directory import StudyDirectory
from riskflock.study.model_files import find_damaged_file
from riskflock.study.profiles import StudyProfiles
from riskflock.study.settings import Settings
from riskflock.utils.hashing import hash_json, hash_source_code


@dataclass(frozen=True)
class StoredResults:
    """A study's evaluated models: the `records` of those that succeeded, and the others' errors."""

    settings: Settings
    directory: StudyDirectory
    summary: CohortSummary
    records: dict[str, ModelRecord]
    failures: dict[str, str]
    # These are as they were written, so that neither a migration nor a new field changes a hash.
    stored_summary: dict[str, Any]
    stored_records: dict[str, dict[str, Any]]  # without the training time

    @classmethod
    def load(cls, settings: Settings, directory: StudyDirectory) -> Self:
        """Read the results in `directory`.

        Raise if all models failed, if `settings` differ, or if a file is missing or damaged.
        """
        with _wrap_read_errors(directory.cohort):
            stored_summary = json.loads(directory.cohort.read_bytes())
            summary = CohortSummary.model_validate(
                read_cohort_summary(directory.cohort, settings.model_dump())
            )
        failures = {}
        records = {}
        stored_records = {}
        for model in settings.models:
            if (failure_path := directory.get_failure_path(model)).exists():
                failures[model] = failure_path.read_text("utf-8", errors="replace")
                continue
            with _wrap_read_errors(directory.get_record_path(model)):
                content = directory.get_record_path(model).read_bytes()
                records[model] = ModelRecord.model_validate_json(content)
                stored_records[model] = json.loads(content)
                del stored_records[model]["seconds"]
        if not records:
            raise RiskflockError(
                "\n".join(f"{model}: {error}" for model, error in failures.items())
            )
        # Only the release that computed a fingerprint can reproduce it.
        if summary.code_sha256 == hash_source_code() and any(
            record.fingerprint != summary.compute_fingerprint(settings, model)
            for model, record in records.items()
        ):
            raise RiskflockError(
                f"{directory.root} holds results of other settings, or of a study that was "
                "interrupted. Run the study again."
            )
        for model, record in records.items():
            if path := find_damaged_file(directory, model, record, stored_summary):
                raise _build_damage_error(path)
        return cls(settings, directory, summary, records, failures, stored_summary, stored_records)

    @property
    def stored_settings(self) -> dict[str, Any] | None:
        """The parsed JSON of settings.json, or None unless it is intact and means `settings`."""
        try:
            values = json.loads(self.directory.settings.read_bytes())
            stored = Settings.model_validate(values)
        except OSError, ValueError, RiskflockError:
            return None
        is_equivalent = _normalize_settings(stored.model_dump()) == _normalize_settings(
            self.settings.model_dump()
        )
        return values if is_equivalent else None

    @property
    def fingerprint(self) -> str:
        """A hash of everything that determines the evidence."""
        has_file_hashes = any(record.file_hashes for record in self.records.values())
        # An earlier release hashed only the settings that it had, which are those that it stored.
        stored_settings = None if has_file_hashes else self.stored_settings
        settings = _normalize_settings(stored_settings or self.settings.model_dump())
        records = list(self.stored_records.values())
        return hash_json(self.stored_summary, settings, records, self.failures)

    def load_predictions(
        self, model: str, cohort: Cohort
    ) -> tuple[np.ndarray, OutOfFoldPredictions]:
        """Return the cohort index of each prediction of `model`, and the predictions."""
        outcome = cohort.schema.outcome
        path = self.directory.get_predictions_path(model)
        with _wrap_read_errors(path), path.open("rb") as stream, np.load(stream) as file:
            row_indices = cohort.rows.searchsorted(file["row"])
            repeats = file["repeat"]
            folds = file["fold"]
            observed = outcome.expand_targets(file["outcome"])
            predicted = file["predicted"]
        thresholds = np.empty((repeats.max() + 1, folds.max() + 1, predicted.shape[1]))
        for fold in self.records[model].folds:
            thresholds[fold.repeat, fold.fold] = fold.resolve_threshold(self.settings.threshold)
        predictions = OutOfFoldPredictions(
            type(outcome),
            observed,
            predicted,
            thresholds[repeats, folds],
            cohort.patients[row_indices],
            repeats,
            folds,
        )
        return row_indices, select_ranking_scope(predictions, by_site=cohort.sites is not None)

    def load_refits(self, model: str, cohort: Cohort) -> BootstrapRefits:
        """Return the predictions of each bootstrap refit of `model` for all of `cohort`."""
        outcome = cohort.schema.outcome
        path = self.directory.get_refits_path(model)
        with _wrap_read_errors(path), path.open("rb") as stream, np.load(stream) as file:
            observed = outcome.expand_targets(cohort.y)
            stated_threshold = self.settings.threshold
            thresholds = np.nan_to_num(
                file["thresholds"], nan=stated_threshold or FALLBACK_THRESHOLD
            )
            if outcome.has_threshold and not (stated_threshold or self.settings.tuning.target):
                samples = (observed.repeat(counts, axis=0) for counts in file["counts"])
                thresholds = np.array(list(map(compute_prevalence_threshold, samples)))
            return BootstrapRefits(
                type(outcome), observed, file["predicted"], file["counts"], thresholds
            )

    def load_model(self, model: str) -> Model:
        """Return `model` as it was fitted on all rows, with the study's threshold."""
        schema = self.summary.model_input
        with _wrap_read_errors(self.directory.training):
            profiles = StudyProfiles.model_validate_json(self.directory.training.read_bytes())
        path = self.directory.get_pipeline_path(model)
        document = ModelDocument(
            inputs=schema.inputs,
            operations=read_pipeline_operations(path, len(schema.outcome.score_columns)),
            outputs=schema.outcome.build_output_schema(
                self.get_threshold(model), self.settings.grades
            ),
            outcome=schema.outcome.model_dump(),
            training=profiles.get_training_profile(model).model_dump(),
        )
        with wrap_document_errors(path):
            if self.settings.get_search_space(model).has_reduced_inputs:
                document = narrow_document(document)
            return Model(document)

    def get_threshold(self, model: str) -> Threshold:
        """Return the risk threshold of `model` as it was fitted on all rows."""
        return self.records[model].resolve_threshold(self.settings.threshold)

    def find_challenger(self, ranked_models: list[str]) -> str | None:
        """Return the model to register: `registered_model`, or else the first storable one.

        Return None if that model failed, or if none of `ranked_models` is storable.
        """
        if requested_model := self.settings.registered_model:
            return requested_model if requested_model in ranked_models else None
        for model in ranked_models:
            if self.settings.get_search_space(model).spec_class.is_storable:
                return model
        return None


def _normalize_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Return the dumped settings `values` without those that change no result."""
    normalized = values | {"table": values["table"] | {"path": ""}}
    normalized.pop("registered_model", None)
    return normalized


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert the failure to find or interpret the file at `path` to a `RiskflockError`."""
    try:
        yield
    except RiskflockError:
        raise
    except (FileNotFoundError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
        raise _build_damage_error(path) from error


def _build_damage_error(path: Path) -> RiskflockError:
    problem = "is damaged, or is another study's" if path.exists() else "is missing"
    return RiskflockError(f"{path} {problem}. Run the study again, which retrains what is damaged.")
