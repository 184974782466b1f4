"""The interface of a study's models."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from riskflock.config import StrictModel, make_validation_error
from riskflock.outcomes import OutcomeType
from riskflock.preprocessing.data import PreprocessedData
from riskflock.stats.splits import make_patient_folds

CALIBRATION_FOLDS = 3


class Range(StrictModel):
    """The closed interval from `low` to `high`, searched on a logarithmic scale if `log`."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise make_validation_error(
                ["low"], f"should not exceed high ({self.high}), but is {self.low}."
            )
        if self.log and self.low <= 0:
            raise make_validation_error(
                ["low"], f"should be above 0 on a log scale, but is {self.low}."
            )
        return self

    @property
    def midpoint(self) -> float:
        """The geometric mean of the bounds if `log`, and otherwise their arithmetic mean."""
        mean = (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2
        return min(max(mean, self.low), self.high)


class ModelSpec(StrictModel):
    """A model with one value for each hyperparameter. The defaults are those of an untuned study.

    Hyperparameters affect only the estimator, so each fold's preprocessing is fitted once for all
    trials. A subclass implements `build_classifier`, `build_regressor` or both.

    Attributes
    ----------
    description : a noun phrase for the report's methods section.
    default_search_space : the range or the choices of each hyperparameter that is tuned.
    family : each "swarm" model is also compared with the randomly initialised network.
    member_names : for an ensemble, the models whose fits it averages instead of being fitted.
    is_storable : whether the fitted model is exported and can be registered.
    relative_cost : models with a higher cost are scheduled first, to balance the workers.
    selection_margin : by how many standard errors a trial must improve on the defaults.
    requires_standardization : whether the estimator's inputs are standardised.
    requires_groups : whether the table must have several rows for a patient.
    min_class_patients : the patients that each class needs, if the model stores class statistics.
    supports_regression, supports_classification : which outcome types the model supports.
    requires_single_event : whether it supports only one yes/no outcome.
    selects_predictors : whether its operations begin by selecting the only columns that it needs.
    step_names : the only preprocessing steps that apply to it, or None for all.
    """

    description: ClassVar[str]
    default_search_space: ClassVar[dict[str, Range | list[Any]]]
    family: ClassVar[Literal["swarm", "network", "baseline"]] = "baseline"
    member_names: ClassVar[tuple[str, ...]] = ()
    is_storable: ClassVar[bool] = True
    relative_cost: ClassVar[int] = 1
    selection_margin: ClassVar[float] = 1.0
    requires_standardization: ClassVar[bool] = False
    requires_groups: ClassVar[bool] = False
    min_class_patients: ClassVar[int] = 0
    supports_regression: ClassVar[bool] = True
    supports_classification: ClassVar[bool] = True
    requires_single_event: ClassVar[bool] = False
    selects_predictors: ClassVar[bool] = False
    step_names: ClassVar[tuple[str, ...] | None] = None

    def build_classifier(self, seed: int) -> BaseEstimator:
        """Return an unfitted classifier whose random state is `seed`."""
        raise NotImplementedError

    def build_regressor(self, seed: int) -> BaseEstimator:
        """Return an unfitted regressor whose random state is `seed`."""
        raise NotImplementedError

    def build_estimator(self, outcome_type: OutcomeType, seed: int) -> BaseEstimator:
        """Return an unfitted estimator for `outcome_type`.

        A classifier without `predict_proba` gets probabilities by Platt scaling, and one without
        multi-label support is fitted once for each label.
        """
        if not outcome_type.is_classification:
            return self.build_regressor(seed)
        classifier = self.build_classifier(seed)
        if not hasattr(classifier, "predict_proba"):
            classifier = CalibratedClassifierCV(classifier, cv=CALIBRATION_FOLDS, ensemble=False)
        if not outcome_type.is_multilabel:
            return classifier
        tags = get_tags(classifier).classifier_tags
        return classifier if tags and tags.multi_label else OneVsRestClassifier(classifier)

    def fit(
        self,
        X: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray | None,
        outcome_type: OutcomeType,
        seed: int,
    ) -> BaseEstimator:
        """Return the estimator fitted on `X`, shape (n_rows, n_features), and `y`.

        `groups`, shape (n_rows,), identifies patients. It keeps a patient's rows together where
        the estimator splits its training rows again.
        """
        estimator = self.build_estimator(outcome_type, seed)
        is_per_label = isinstance(estimator, OneVsRestClassifier)
        inner_estimator = estimator.estimator if is_per_label else estimator
        if groups is not None and isinstance(inner_estimator, CalibratedClassifierCV):
            patient_indices, strata = outcome_type.assign_strata(y, groups)
            row_strata = strata[patient_indices]
            inner_estimator.cv = make_patient_folds(row_strata, groups, CALIBRATION_FOLDS, seed)
        if has_fit_parameter(estimator, "groups"):
            estimator.fit(X, y, groups=groups)
        else:
            estimator.fit(X, y)
        return estimator

    def fit_data(self, data: PreprocessedData, seed: int) -> BaseEstimator:
        """Return the estimator fitted on `data`. Override it to use the columns' metadata."""
        return self.fit(data.X, data.y, data.groups, data.outcome_type, seed)

    def check_required_count(self, required_count: int) -> None:
        """Raise `RiskflockError` if the model cannot use `required_count` predictors."""

    def describe_method(self) -> str:
        """Return sentences on this spec's structure and training, for the report's methods."""
        return ""

    def adapt_for_trial(self, searched: Collection[str]) -> Self:
        """Return the spec that a tuning trial fits, which may be cheaper than the final one.

        The hyperparameters named in `searched` must keep their values.
        """
        return self

    def resolve_auto_parameters(
        self, X: np.ndarray, y: np.ndarray, outcome_type: OutcomeType
    ) -> Self:
        """Return the spec with the hyperparameters that depend on the shapes of `X` and `y`."""
        return self
