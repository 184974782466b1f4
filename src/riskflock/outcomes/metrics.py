"""The record of each performance metric. Every table of metrics is built from these records."""

from dataclasses import dataclass
from typing import Literal

type MetricGroup = Literal["overall", "calibration", "classification"]
type ExtraTable = Literal["by_class", "subgroups", "optimism"]


@dataclass(frozen=True)
class Metric:
    """A performance metric.

    Attributes
    ----------
    key : its name in metrics.json and in MLflow.
    label : its name within a sentence.
    direction : which values are better; None if the best value is neither extreme.
    group : the report's table that shows it, or None if only the promotion gate uses it.
    short_label : its heading in the terminal, if the terminal shows it.
    extra_tables : the report's other tables that show it.
    chance_value : its value for a model that does not discriminate, where that is fixed.
    ideal_value : its value for a calibrated model, if external validation tests it against one.
    has_outcome_units : it is in a continuous outcome's units, so it can have any magnitude.
    has_link_units : it is on the link function's linear scale: logits, or the outcome's units.
    is_biased_upwards : its small-sample bias is positive, and remains in a mean over classes.
    """

    key: str
    label: str
    direction: Literal["lower", "higher"] | None
    group: MetricGroup | None
    short_label: str | None = None
    extra_tables: tuple[ExtraTable, ...] = ()
    chance_value: float | None = None
    ideal_value: float | None = None
    has_outcome_units: bool = False
    has_link_units: bool = False
    is_biased_upwards: bool = False

    @property
    def heading(self) -> str:
        """The label with a capital letter."""
        return self.label[0].upper() + self.label[1:]


# In the order in which tables show them.
_METRICS = (
    Metric(
        "log_loss",
        "log loss",
        "lower",
        "overall",
        "Log loss",
        extra_tables=("optimism",),
    ),
    Metric(
        "rmse",
        "RMSE",
        "lower",
        "overall",
        "RMSE",
        extra_tables=("subgroups", "optimism"),
        has_outcome_units=True,
    ),
    Metric(
        "auc",
        "AUC",
        "higher",
        "overall",
        "AUC",
        extra_tables=("by_class", "subgroups", "optimism"),
        chance_value=0.5,
    ),
    Metric(
        "average_precision",
        "average precision",
        "higher",
        "overall",
        extra_tables=("by_class", "optimism"),
        is_biased_upwards=True,
    ),
    Metric(
        "brier", "Brier score", "lower", "overall", "Brier", extra_tables=("by_class", "optimism")
    ),
    Metric(
        "mae",
        "mean absolute error",
        "lower",
        "overall",
        "MAE",
        extra_tables=("optimism",),
        has_outcome_units=True,
    ),
    Metric(
        "r2",
        "R²",
        "higher",
        "overall",
        "R2",
        extra_tables=("subgroups", "optimism"),
        chance_value=0,
    ),
    Metric(
        "calibration_intercept",
        "calibration intercept",
        None,
        "calibration",
        ideal_value=0,
        has_link_units=True,
    ),
    Metric(
        "calibration_slope",
        "calibration slope",
        None,
        "calibration",
        extra_tables=("by_class", "subgroups", "optimism"),
        ideal_value=1,
        is_biased_upwards=True,
    ),
    Metric(
        "observed_expected",
        "observed / expected",
        None,
        "calibration",
        extra_tables=("by_class", "subgroups"),
    ),
    Metric("accuracy", "accuracy", "higher", "classification", "Accuracy"),
    Metric("balanced_accuracy", "balanced accuracy", "higher", "classification"),
    Metric("accuracy_gain", "accuracy gain over the majority class", "higher", None),
    Metric("log_loss_gain", "log loss gain over the class frequencies", "higher", None),
    Metric("exact_match", "exact match of all labels", "higher", "classification", "Exact"),
    Metric(
        "sensitivity",
        "sensitivity",
        "higher",
        "classification",
        "Sens.",
        extra_tables=("subgroups",),
    ),
    Metric(
        "specificity",
        "specificity",
        "higher",
        "classification",
        "Spec.",
        extra_tables=("subgroups",),
    ),
    Metric("precision", "precision", "higher", "classification"),
    Metric("f1", "F1", "higher", "classification"),
    Metric("net_benefit", "net benefit", "higher", "classification"),
    Metric("net_benefit_gain", "net benefit over treating all or none", "higher", None),
)
METRIC_REGISTRY = {metric.key: metric for metric in _METRICS}


def list_table_metrics(table: MetricGroup | ExtraTable) -> list[Metric]:
    """Return the metrics that the report shows in `table`, for any outcome type."""
    metrics = METRIC_REGISTRY.values()
    return [metric for metric in metrics if table == metric.group or table in metric.extra_tables]
