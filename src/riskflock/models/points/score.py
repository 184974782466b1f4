"""A fitted points score, and its operations in a model document."""

from typing import Any

import numpy as np
from scipy.special import expit

from riskflock.config import StrictModel
from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import OperationSpec


class PointsItem(StrictModel):
    """A yes/no condition on one predictor, and the `points` of a row that meets it.

    Attributes
    ----------
    index : the predictor's position in `PointsScore.column_indices`.
    value, is_level : the condition is `x == value` for a category's code, else `x >= value`.
    is_negated : whether the opposite condition scores the points.
    """

    index: int
    value: float
    is_level: bool
    is_negated: bool
    points: int

    def compute_points(self, values: np.ndarray) -> np.ndarray:
        """Return the points of each of the predictor's `values`, which are not missing."""
        is_met = values == self.value if self.is_level else values >= self.value
        return self.points * (is_met != self.is_negated)

    def build_tree(self) -> dict[str, Any]:
        """Return the item as one tree of the operation "trees"."""
        leaves = [[self.points], [0]] if self.is_negated else [[0], [self.points]]
        if self.is_level:
            thresholds = [self.value - 0.5, self.value + 0.5]
            children = [[-1, 1], [-2, -1]]
        else:
            thresholds = [np.nextafter(self.value, -np.inf)]  # a value above it goes right
            children = [[-1, -2]]
        return {
            "features": [self.index] * len(thresholds),
            "thresholds": thresholds,
            "children": children,
            "values": leaves,
        }


class PointsScore(StrictModel):
    """The risk is the logistic function of `intercept + slope * total`, over `items`.

    `column_indices` are the input columns that the score uses, in ascending order, and
    `fill_values` has the value that replaces a missing one in each.
    """

    column_indices: list[int]
    fill_values: list[float]
    items: list[PointsItem]
    intercept: float
    slope: float

    def compute_totals(self, X: np.ndarray) -> np.ndarray:
        """Return the total points of each row of `X`, shape (n_rows, n_input_columns)."""
        columns = X[:, self.column_indices]
        columns = np.where(np.isnan(columns), self.fill_values, columns)
        item_points = (item.compute_points(columns[:, item.index]) for item in self.items)
        return sum(item_points, np.zeros(len(X), int))

    def compute_risks(self, totals: np.ndarray) -> np.ndarray:
        """Return the risk of each of `totals`."""
        return expit(self.intercept + self.slope * totals)

    def list_totals(self) -> list[int]:
        """Return every total that a patient can have, in ascending order."""
        totals = {0}
        for index, fill_value in enumerate(self.fill_values):
            items = [item for item in self.items if item.index == index]
            # One value from each interval, or each level, that the items distinguish.
            values = np.array([-np.inf, fill_value, *(item.value for item in items)])
            options = sum((item.compute_points(values) for item in items), np.zeros(1, int))
            totals = {total + int(points) for total in totals for points in options}
        return sorted(totals)

    def build_operations(self) -> list[OperationSpec]:
        """Return the operations from the input columns to the risk, shape (n_rows, 1)."""
        empty_tree = {"features": [], "thresholds": [], "children": [], "values": [[0]]}
        trees = [item.build_tree() for item in self.items] or [empty_tree]
        return [
            build_spec("select", indices=self.column_indices),
            build_spec(
                "encode",
                number_indices=list(range(len(self.column_indices))),
                medians=self.fill_values,
                categories=[],
                indicator_indices=[],
            ),
            build_spec("trees", trees=trees, single_precision=False),
            build_spec("affine", weights=[[self.slope]], biases=[self.intercept]),
            build_spec("link", function="logistic"),
        ]
