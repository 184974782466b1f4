"""One continuous outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.outcomes.base import FittedOutcome, Outcome
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.outcomes.scoring import MetricValues, Scorer
from riskflock.stats.sample_size import compute_continuous_sample_sizes
from riskflock.utils.formatting import format_list, quote_value


class RegressionScorer(Scorer):
    """Scores predictions in the outcome's units."""

    is_continuous = True

    @staticmethod
    def compute_row_losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's squared error."""
        return np.square(observed - predicted).mean(axis=-1)

    @staticmethod
    def convert_mean_loss(mean_loss: np.ndarray) -> np.ndarray:
        """Return the RMSE."""
        return np.sqrt(mean_loss)

    @np.errstate(all="ignore")
    def compute_primary_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the RMSE and R2."""
        total_weight = weights.sum(axis=0)
        mean_loss = self.losses @ weights / total_weight
        centered = self.observed[:, 0] - self.observed.mean()
        variance = centered**2 @ weights / total_weight - (centered @ weights / total_weight) ** 2
        return {"rmse": self.convert_mean_loss(mean_loss), "r2": 1 - mean_loss / variance}

    @np.errstate(all="ignore")
    def compute_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the primary metrics, calibration and the mean absolute error."""
        absolute_errors = np.abs(self.observed - self.predicted).T
        return {
            **self.compute_primary_metrics(weights),
            **self._compute_calibration_metrics(weights),
            "mae": (absolute_errors @ weights)[0] / weights.sum(axis=0),
        }


class RegressionOutcome(Outcome):
    """`y` has shape (n_rows,), and holds the values. The one score is a prediction of them."""

    type_name = "regression"
    scorer_class = RegressionScorer
    loss_metric = METRIC_REGISTRY["rmse"]
    discrimination_metric = METRIC_REGISTRY["r2"]
    benefit_metric = METRIC_REGISTRY["r2"]  # it is positive if the model beats the mean
    link = "identity"
    baseline_name = "ridge regression"
    chart_names = ("calibration", "errors")
    is_classification = False
    r2_label = "R²"

    @classmethod
    def fit(cls, frame: pd.DataFrame, positive: list[str]) -> FittedOutcome:
        """Take the one column of `frame` as it is."""
        outcome = cls(kind=cls.type_name, columns=list(frame), classes=[])
        return FittedOutcome(outcome, outcome.encode_targets(frame), [])

    def encode_targets(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the numbers in the one column of `frame`."""
        column = frame.iloc[:, 0]
        if column.dtype != float:
            raise RiskflockError(
                f"regression requires a numeric outcome, but column {quote_value(column.name)} has "
                "text. Choose a numeric column, or give --kind multiclass."
            )
        return column.to_numpy()

    @property
    def score_columns(self) -> list[str]:
        """The one prediction column."""
        return ["prediction"]

    @property
    def label_columns(self) -> list[str]:
        """There are none."""
        return []

    def describe_target(self) -> str:
        """Return a phrase that names the column."""
        return f"the value of {format_list(self.columns)}"

    def count_classes(self, y: np.ndarray) -> dict[str, int]:
        """Return no counts, since there are no classes."""
        return {}

    def compute_required_sample_sizes(
        self, y: np.ndarray, parameter_count: int, r2: float
    ) -> dict[str, int]:
        """Return the sizes for a linear regression with the mean and SD of `y`."""
        return compute_continuous_sample_sizes(parameter_count, r2, y.mean(), y.std(ddof=1))

    def estimate_r2(self, y: np.ndarray, metrics: Mapping[str, float]) -> float | None:
        """Return the R² among `metrics`."""
        return metrics.get("r2")

    @classmethod
    def predict_scores(cls, estimator: Any, inputs: np.ndarray) -> np.ndarray:
        """Return the prediction."""
        return estimator.predict(inputs)[:, None]
