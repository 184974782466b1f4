"""The model `points`, and its estimator."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator, ClassifierMixin

from riskflock.config import Count
from riskflock.errors import RiskflockError
from riskflock.estimators import BPClassifier
from riskflock.exporters.estimators import CLASSIFIERS
from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import OperationSpec
from riskflock.models.base import ModelSpec
from riskflock.models.points import search
from riskflock.models.points.score import PointsItem, PointsScore
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.encoding import TableEncoder

MAX_SEARCHED_PREDICTORS = 50
# With more rows, the outcome alone determines the items precisely enough.
MAX_SMOOTHED_ROWS = 5000


class Points(ModelSpec):
    """At most `max_items` yes/no items, each of 1 to `max_points` points."""

    max_items: Annotated[Count, Field(le=20)] = 6
    max_points: Annotated[Count, Field(le=20)] = 5

    description = "an integer points score"
    default_search_space = {}
    supports_regression = False
    requires_single_event = True
    selects_predictors = True
    # Its items are conditions on the table's own values, so no step may transform those.
    step_names = (
        "remove_outliers",
        "univariate_screen",
        "lasso",
        "forest_screen",
        "collinearity_screen",
        "rfe",
    )

    def fit_data(self, data: PreprocessedData, seed: int) -> BaseEstimator:
        classifier = PointsClassifier(
            self.max_items,
            self.max_points,
            data.category_indices,
            data.required_indices,
            data.predictor_limit,
            seed,
        )
        return classifier.fit(data.X, data.y, data.groups)

    def check_required_count(self, required_count: int) -> None:
        if required_count > self.max_items:
            raise RiskflockError(
                f"models.points.max_items is {self.max_items}, fewer than the {required_count} "
                "columns of --required-predictor."
            )

    def describe_method(self) -> str:
        return (
            f"The score had at most {self.max_items} yes/no items, each a category's level or a "
            "rounded quantile of a number. They were selected forwards and then exchanged, by "
            f"least squares, among the {MAX_SEARCHED_PREDICTORS} or fewer predictors with the "
            f"best single items. With up to {MAX_SMOOTHED_ROWS:,} training rows, the target was "
            "the mean of the outcome and of the risk from a network fitted to the same rows; "
            "with more, the outcome. Ridge-penalised log odds ratios were scaled and rounded to "
            f"at most {self.max_points} points an item, and a logistic regression of the target "
            "on the total gave the risk. A missing value counted as the training median or the "
            "most frequent level, without an indicator. No other imputation, oversampling or "
            "scaling was applied, and this search itself kept to any limit on the predictors."
        )


@dataclass(repr=False, eq=False)
class PointsClassifier(ClassifierMixin, BaseEstimator):
    """Fits a `PointsScore`, `score_`, to numbers and category codes with NaN for missing values.

    `categories` are the indices of the columns with codes, and `required` those that get an item.
    The items use at most `max_predictors` columns, if it is not None.
    """

    max_items: int
    max_points: int
    categories: tuple[int, ...] = ()
    required: tuple[int, ...] = ()
    max_predictors: int | None = None
    random_state: int = 0

    def fit(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """Fit the score to the 0/1 outcome `y`. `groups` identifies each row's patient."""
        columns = self._screen_columns(X, y, np.arange(len(y)) if groups is None else groups)
        targets = self._smooth_targets(X, y, groups, [column.column_index for column in columns])
        candidates = [(column, value) for column in columns for value in column.values]
        blocks = [column.build_indicators(X) for column in columns]
        indicators = np.hstack([np.empty((len(y), 0)), *blocks])
        source_indices = np.array([column.column_index for column, _ in candidates], int)
        selected = search.select_items(
            indicators, targets, source_indices, self.required, self.max_items, self.max_predictors
        )
        selected.sort()
        required_mask = np.isin(source_indices[selected], self.required)
        points, intercept, slope = search.fit_integer_points(
            indicators[:, selected], targets, required_mask, self.max_points
        )

        used_indices = {*source_indices[selected][points != 0].tolist(), *self.required}
        column_indices = sorted(used_indices) or [0]  # a model has at least one input
        fill_values = {column.column_index: column.fill_value for column in columns}
        items = []
        for candidate_index, item_points in zip(selected, points.tolist(), strict=True):
            column, value = candidates[candidate_index]
            if item_points:
                item = PointsItem(
                    index=column_indices.index(column.column_index),
                    value=value,
                    is_level=column.is_category,
                    is_negated=item_points < 0,
                    points=abs(item_points),
                )
                items.append(item)
        self.score_ = PointsScore(
            column_indices=column_indices,
            fill_values=[fill_values.get(index, 0) for index in column_indices],
            items=items,
            intercept=intercept + slope * points[points < 0].sum(),  # for the negated items
            slope=slope,
        )
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the probabilities of no event and of the event, shape (n_rows, 2)."""
        risks = self.score_.compute_risks(self.score_.compute_totals(X))
        return np.column_stack([1 - risks, risks])

    def _screen_columns(
        self, X: np.ndarray, y: np.ndarray, patients: np.ndarray
    ) -> list[search.ColumnCandidates]:
        """Return the candidates of the required columns, and of those with the best items."""
        columns = [
            search.find_candidates(X, index, index in self.categories, patients)
            for index in range(X.shape[1])
        ]
        columns = [column for column in columns if len(column.values)]
        if len(columns) <= MAX_SEARCHED_PREDICTORS:
            return columns
        gains = np.array([search.compute_best_gain(c.build_indicators(X), y) for c in columns])
        gains[[column.column_index in self.required for column in columns]] = np.inf
        best_indices = np.argsort(-gains, kind="stable")[:MAX_SEARCHED_PREDICTORS]
        return [columns[index] for index in sorted(best_indices)]

    def _smooth_targets(
        self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None, column_indices: list[int]
    ) -> np.ndarray:
        """Return the mean of `y` and a network's risk, which is less noisy than `y`."""
        if len(y) > MAX_SMOOTHED_ROWS or not column_indices:
            return y.astype(float)
        categories = tuple(np.flatnonzero(np.isin(column_indices, self.categories)).tolist())
        features = TableEncoder(categories).fit_transform(X[:, column_indices])
        network = BPClassifier(random_state=self.random_state).fit(features, y, groups=groups)
        return (y + network.predict_proba(features)[:, 1]) / 2


@CLASSIFIERS.register("PointsClassifier")
def _export_points(classifier: PointsClassifier) -> list[OperationSpec]:
    add_negative_class = build_spec("affine", weights=[[-1], [1]], biases=[1, 0])
    return [*classifier.score_.build_operations(), add_negative_class]
