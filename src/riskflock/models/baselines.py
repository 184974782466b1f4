"""The baseline models. Their hyperparameters have scikit-learn's names."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from riskflock.config import Count, Fraction, NonNegative, Positive
from riskflock.estimators import MixedModel
from riskflock.models.base import ModelSpec, Range
from riskflock.models.trees.estimators import (
    MAX_BINS,
    PREVALENCE_WEIGHT,
    BinnedBoostingClassifier,
    BinnedBoostingRegressor,
    BinnedForestClassifier,
    BinnedForestRegressor,
)
from riskflock.outcomes import OutcomeType

# A smaller leaf would store one or two patients' outcomes.
LeafSize = Annotated[Count, Field(ge=3)]
MAX_TRIAL_TREES = 32
# Above this number of features, boosting spends nearly all its time scanning histogram bins.
MAX_NARROW_FEATURES = 500
WIDE_TABLE_BINS = 16


class Logistic(ModelSpec):
    """Logistic regression with the inverse L2 penalty `C`; for a continuous outcome, ridge."""

    C: Positive = 1.0

    description = "ridge-penalised logistic regression"
    requires_standardization = True
    default_search_space = {"C": Range(low=0.001, high=100.0, log=True)}

    def build_classifier(self, seed: int) -> BaseEstimator:
        return LogisticRegression(C=self.C, max_iter=2000)

    def build_regressor(self, seed: int) -> BaseEstimator:
        return Ridge(alpha=1 / self.C)


class RandomForest(ModelSpec):
    """A random forest.

    `max_samples` caps the rows drawn for each tree, and `max_columns` the features tried for each
    split, which bounds the cost on a large table.
    """

    n_estimators: Count = 200
    min_samples_leaf: LeafSize = 5
    max_features: Fraction = 0.33
    max_samples: Count | None = 10_000
    max_columns: Count | None = 200

    description = "a random forest"
    relative_cost = 3
    default_search_space = {
        "min_samples_leaf": Range(low=3, high=30, log=True),
        "max_features": Range(low=0.1, high=0.8, log=True),
    }

    def describe_method(self) -> str:
        column_limit = f" (at most {self.max_columns:,})" if self.max_columns else ""
        row_limit = f" of at most {self.max_samples:,} rows" if self.max_samples else ""
        return (
            f"The forest (Breiman 2001) averaged {self.n_estimators:,} trees, each grown on a "
            f"bootstrap sample{row_limit}, with at least {self.min_samples_leaf} rows in a leaf. "
            f"Each split tried {self.max_features:.0%} of the features{column_limit}, each in up "
            f"to {MAX_BINS} quantile bins. Any predicted risk was moved {PREVALENCE_WEIGHT:.1%} of "
            "the way to the prevalence, so that none was 0 or 1."
        )

    def adapt_for_trial(self, searched: Collection[str]) -> Self:
        """Return the spec with fewer trees, which barely changes the ranking of the trials."""
        if "n_estimators" in searched:
            return self
        return self.model_copy(update={"n_estimators": min(self.n_estimators, MAX_TRIAL_TREES)})

    def resolve_auto_parameters(
        self, X: np.ndarray, y: np.ndarray, outcome_type: OutcomeType
    ) -> Self:
        """Return the spec with the caps `max_samples` and `max_columns` applied to `X`."""
        row_count, feature_count = X.shape
        max_features = min(self.max_features, (self.max_columns or feature_count) / feature_count)
        max_samples = self.max_samples if row_count > (self.max_samples or row_count) else None
        return self.model_copy(update={"max_samples": max_samples, "max_features": max_features})

    def build_classifier(self, seed: int) -> BaseEstimator:
        return BinnedForestClassifier(**self.model_dump(exclude={"max_columns"}), random_state=seed)

    def build_regressor(self, seed: int) -> BaseEstimator:
        return BinnedForestRegressor(**self.model_dump(exclude={"max_columns"}), random_state=seed)


class GradientBoosting(ModelSpec):
    """Histogram gradient boosting.

    Each iteration draws the fraction `subsample` of the rows, and each split tries the fraction
    `max_features` of the features. `max_iter` is tuned, so that no rows are spent on stopping.
    """

    learning_rate: Fraction = 0.04
    max_iter: Count = 200
    max_depth: Count = 3
    min_samples_leaf: LeafSize = 10
    l2_regularization: NonNegative = 5.0
    subsample: Fraction = 0.6
    max_features: Fraction = 0.3
    max_bins: Annotated[Count, Field(ge=2, le=MAX_BINS)] | Literal["auto"] = "auto"

    description = "gradient-boosted trees"
    relative_cost = 2
    selection_margin = 2.0  # in small tables, a trial seldom truly improves on the defaults
    default_search_space = {
        "learning_rate": Range(low=0.01, high=0.3, log=True),
        "max_iter": Range(low=30, high=200, log=True),
        "max_depth": Range(low=1, high=6),
        "min_samples_leaf": Range(low=5, high=50, log=True),
        "l2_regularization": Range(low=0.01, high=30.0, log=True),
    }

    def describe_method(self) -> str:
        return (
            "Stochastic gradient boosting with Newton steps on binned features (Friedman 2002; "
            f"Chen and Guestrin 2016) ran for {self.max_iter:,} iterations at a learning rate of "
            f"{self.learning_rate:.2g}. Trees had a depth of at most {self.max_depth}, at least "
            f"{self.min_samples_leaf} rows in a leaf and an L2 penalty of "
            f"{self.l2_regularization:.3g}. Each iteration drew {self.subsample:.0%} of the rows, "
            f"and each split tried {self.max_features:.0%} of the features."
        )

    def resolve_auto_parameters(
        self, X: np.ndarray, y: np.ndarray, outcome_type: OutcomeType
    ) -> Self:
        """Return the spec with `max_bins="auto"` resolved from the number of features."""
        if self.max_bins != "auto":
            return self
        bin_count = MAX_BINS if X.shape[1] <= MAX_NARROW_FEATURES else WIDE_TABLE_BINS
        return self.model_copy(update={"max_bins": bin_count})

    def build_classifier(self, seed: int) -> BaseEstimator:
        return BinnedBoostingClassifier(**self.model_dump(), random_state=seed)

    def build_regressor(self, seed: int) -> BaseEstimator:
        return BinnedBoostingRegressor(**self.model_dump(), random_state=seed)


class DecisionTree(ModelSpec):
    """A single CART decision tree."""

    max_depth: Count = 4
    min_samples_leaf: LeafSize = 20

    description = "a decision tree"
    default_search_space = {
        "max_depth": Range(low=1, high=10),
        "min_samples_leaf": Range(low=5, high=100, log=True),
    }

    def build_classifier(self, seed: int) -> BaseEstimator:
        return DecisionTreeClassifier(**self.model_dump(), random_state=seed)

    def build_regressor(self, seed: int) -> BaseEstimator:
        return DecisionTreeRegressor(**self.model_dump(), random_state=seed)


class NaiveBayes(ModelSpec):
    """Gaussian naive Bayes."""

    var_smoothing: Positive = 0.01

    description = "Gaussian naive Bayes"
    min_class_patients = 3  # the mean and variance of one or two rows disclose them
    requires_standardization = True
    supports_regression = False
    default_search_space = {"var_smoothing": Range(low=0.0001, high=10.0, log=True)}

    def build_classifier(self, seed: int) -> BaseEstimator:
        return GaussianNB(var_smoothing=self.var_smoothing)


class NearestNeighbours(ModelSpec):
    """k-nearest neighbours. It is not storable, because it holds the training rows."""

    n_neighbors: Count = 15
    weights: Literal["uniform", "distance"] = "uniform"

    description = "k-nearest neighbours"
    requires_standardization = True
    is_storable = False
    default_search_space = {
        "n_neighbors": Range(low=3, high=50, log=True),
        "weights": ["uniform", "distance"],
    }

    def resolve_auto_parameters(
        self, X: np.ndarray, y: np.ndarray, outcome_type: OutcomeType
    ) -> Self:
        """Return the spec with `n_neighbors` capped at the number of rows of `X`."""
        return self.model_copy(update={"n_neighbors": min(self.n_neighbors, len(X))})

    def build_classifier(self, seed: int) -> BaseEstimator:
        return KNeighborsClassifier(**self.model_dump())

    def build_regressor(self, seed: int) -> BaseEstimator:
        return KNeighborsRegressor(**self.model_dump())


class SupportVectorMachine(ModelSpec):
    """An RBF support vector machine. It is not storable, because it holds training rows."""

    C: Positive = 1.0
    gamma: Positive | Literal["scale"] = "scale"

    description = "a radial-kernel support vector machine"
    requires_standardization = True
    is_storable = False
    default_search_space = {
        "C": Range(low=0.01, high=100.0, log=True),
        "gamma": Range(low=0.0001, high=1.0, log=True),
    }

    def build_classifier(self, seed: int) -> BaseEstimator:
        return SVC(**self.model_dump())

    def build_regressor(self, seed: int) -> BaseEstimator:
        return TransformedTargetRegressor(SVR(**self.model_dump()), transformer=StandardScaler())


class LinearMixed(ModelSpec):
    """A linear mixed model for repeated measurements of a continuous outcome."""

    description = "a linear mixed model with a random intercept for each patient"
    supports_classification = False
    requires_groups = True
    default_search_space = {}

    def build_regressor(self, seed: int) -> BaseEstimator:
        return MixedModel()
