"""A registered version, recalibrated on an external cohort and registered as the challenger."""

import json
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from riskflock.cohort.external import ExternalTable
from riskflock.errors import RiskflockError
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import Estimates
from riskflock.inference.model import Model
from riskflock.inference.outputs import LinkName, Recalibration, invert_link
from riskflock.lifecycle.external import ExternalScores
from riskflock.lifecycle.independence import (
    TABLE_OPTIONS_TAG,
    UNVERIFIED_TAG,
    format_problems,
    format_table_options,
)
from riskflock.stats.odds import fit_logistic
from riskflock.stats.profile import Profile
from riskflock.stats.splits import make_patient_folds
from riskflock.stats.thresholds import Threshold
from riskflock.study.provenance import make_project_relative
from riskflock.study.settings import Settings
from riskflock.tracking import runs
from riskflock.tracking.models import log_model
from riskflock.tracking.registry import register_challenger
from riskflock.tracking.store import (
    COHORT_TAG,
    DATA_HASH_TAG,
    PARENT_NUMBER_TAG,
    REPORT_RUN_TAG,
    TABLES_TAG,
    Store,
)
from riskflock.tracking.versions import Version
from riskflock.utils.formatting import format_count, quote_value
from riskflock.utils.hashing import hash_json

FOLD_COUNT = 5
MIN_EVENT_COUNT = 10
MIN_REGRESSION_ROW_COUNT = 20
COHORT_TAG_LENGTH = 12


class Recalibrator:
    """Recalibrates `version` on its `scores` for the external `table`.

    `settings` are those of the version's study. Raise if the table has training rows, has too few
    rows or events, or has outcomes that fall as the predictions rise.
    """

    def __init__(
        self,
        version: Version,
        scores: ExternalScores,
        settings: Settings | None,
        table: ExternalTable,
    ) -> None:
        self.version = version
        self.table = table
        self.independence = scores.independence
        self.cohort = scores.build_result.cohort
        self.predictions = scores.predictions
        self.link = self.cohort.schema.outcome.link
        self.model_name = f"recalibrated {version.model_name}"
        if self.independence.overlap_count:
            raise RiskflockError(
                f"{format_problems(self.independence.problems)}. --recalibrate requires patients "
                "that it was not trained on."
            )
        self._check_sample_size()
        self._check_direction()
        has_one_threshold = (
            self.predictions.outcome_type.has_threshold and self.predictions.observed.shape[1] == 1
        )
        self.has_tuned_threshold = bool(settings and settings.tuning.target) and has_one_threshold

    def cross_validate(self, seed: int) -> OutOfFoldPredictions:
        """Return the predictions, with each fold's recalibration fitted on the other folds."""
        predictions = self.predictions
        outcome_type = predictions.outcome_type
        if outcome_type.is_classification and not outcome_type.is_multilabel:
            strata = self.cohort.y
        else:
            strata = np.zeros(len(self.cohort.y))
        scores = np.empty_like(predictions.predicted)
        thresholds = np.empty_like(predictions.threshold)
        folds = make_patient_folds(strata, self.cohort.groups, FOLD_COUNT, seed)
        for train_indices, test_indices in folds:
            recalibration = fit_recalibration(
                self.link, predictions.observed[train_indices], predictions.predicted[train_indices]
            )
            scores[test_indices] = recalibration.apply(predictions.predicted[test_indices])
            thresholds[test_indices] = self._compute_threshold(recalibration)
        return replace(predictions, predicted=scores, threshold=thresholds)

    def register_model(
        self,
        store: Store,
        validation_record: runs.RunRecord,
        validation_run_id: str,
        estimates: Estimates,
    ) -> int:
        """Register the recalibrated model as the challenger, and return its version number.

        The run `validation_run_id` holds its report, and `estimates` are cross-validated.
        """
        version = self.version
        model = self._build_model()
        table_sha256 = validation_record.tags[DATA_HASH_TAG]
        inherited_tags = {
            key: value for key, value in version.tags.items() if key.startswith(("data_", "git_"))
        }
        run_record = runs.RunRecord(
            name=self.model_name,
            kind="recalibration",
            fingerprint=hash_json(validation_record.fingerprint, model.sha256),
            tags={
                **inherited_tags,
                PARENT_NUMBER_TAG: str(version.number),
                "recalibrated_on_sha256": table_sha256,
                "model": self.model_name,
                COHORT_TAG: validation_record.fingerprint[:COHORT_TAG_LENGTH],
            },
            params=validation_record.params,
            metrics=runs.flatten_estimates(estimates),
            files={},
        )
        experiment_id = store.get_or_create_experiment(version.registered_name)

        def log_recalibrated_model(run_id: str) -> None:
            log_model(store.client, experiment_id, run_id, self.model_name, model)

        run_id = runs.get_or_create_run(store, experiment_id, run_record, log_recalibrated_model)
        tables = version.training_tables | {table_sha256: make_project_relative(self.table.path)}
        version_tags = {
            REPORT_RUN_TAG: validation_run_id,
            TABLES_TAG: json.dumps(tables),
            TABLE_OPTIONS_TAG: format_table_options(version, self.table, table_sha256),
        }
        if self.independence.problems:
            version_tags[UNVERIFIED_TAG] = "true"
        return register_challenger(store, version.registered_name, run_id, version_tags)

    def _check_sample_size(self) -> None:
        observed = self.predictions.observed
        row_count = len(observed)
        table_name = quote_value(self.table.path.name)
        if not self.predictions.outcome_type.is_classification:
            if row_count < MIN_REGRESSION_ROW_COUNT:
                raise RiskflockError(
                    f"--recalibrate requires at least {MIN_REGRESSION_ROW_COUNT} rows, but "
                    f"{table_name} has {row_count}."
                )
            return
        score_names = self.cohort.schema.outcome.score_columns
        for name, event_count in zip(score_names, map(int, observed.sum(axis=0)), strict=True):
            if min(event_count, row_count - event_count) < MIN_EVENT_COUNT:
                raise RiskflockError(
                    f"--recalibrate requires at least {MIN_EVENT_COUNT} events and "
                    f"{MIN_EVENT_COUNT} non-events for each risk, but {table_name} has "
                    f"{format_count(event_count, 'event')} in {format_count(row_count, 'row')} "
                    f"for {quote_value(name)}."
                )

    def _check_direction(self) -> None:
        """Raise unless every slope is positive, since a negative one would invert the model."""
        predictions = self.predictions
        outcome = self.cohort.schema.outcome
        slopes = fit_recalibration(self.link, predictions.observed, predictions.predicted).slopes
        for name, slope in zip(outcome.score_columns, slopes, strict=True):
            if not slope > 0:
                raise RiskflockError(
                    f"{self.table.path.name}: the outcome falls as {quote_value(name)} rises "
                    f"(slope {slope:.2f}), so --recalibrate would invert the model. Check the "
                    f"coding of the outcome: the model predicts {outcome.describe_target()}."
                )

    def _compute_threshold(self, recalibration: Recalibration) -> Threshold:
        """Return the new threshold. A tuned one is recalibrated too, so no label changes."""
        threshold = self.version.model.document.outputs.threshold
        if self.has_tuned_threshold:
            return recalibration.apply(np.array([[threshold]])).item()
        return threshold

    def _build_model(self) -> Model:
        """Return the model with a recalibration that is fitted on all rows."""
        document = self.version.model.document
        scores = self.predictions.predicted
        recalibration = fit_recalibration(self.link, self.predictions.observed, scores)
        profiles = [
            Profile.from_values(column).model_dump() for column in recalibration.apply(scores).T
        ]
        recalibrated_document = replace(
            document,
            recalibration=recalibration.compose_after(document.recalibration),
            outputs=replace(document.outputs, threshold=self._compute_threshold(recalibration)),
            training=document.training | {"predictions": profiles},
            registration=None,
        )
        return Model(recalibrated_document)


def fit_recalibration(link: LinkName, observed: np.ndarray, scores: np.ndarray) -> Recalibration:
    """Regress `observed` on `scores`, both (n_rows, n_scores), on the linear scale of `link`.

    Under the softmax link, the classes share a slope.
    """
    linear_scores = invert_link(link, scores)
    score_count = scores.shape[1]
    if link == "softmax":

        def compute_deviance(parameters: np.ndarray) -> float:
            logits = np.r_[0, parameters[1:]] + parameters[0] * linear_scores
            return -(observed * log_softmax(logits, axis=1)).sum(axis=1).mean()

        slope, *intercepts = minimize(compute_deviance, np.eye(score_count)[0]).x.tolist()
        return Recalibration(link, [0.0, *intercepts], [slope] * score_count)
    coefficients = []
    for score, outcome in zip(linear_scores.T, observed.T, strict=True):
        design = np.column_stack([np.ones(len(score)), score])
        if link == "identity":
            coefficients.append(np.linalg.lstsq(design, outcome)[0])
        else:
            coefficients.append(fit_logistic(design, outcome, 0)[0])
    intercepts, slopes = np.array(coefficients, float).T.tolist()
    return Recalibration(link, intercepts, slopes)
