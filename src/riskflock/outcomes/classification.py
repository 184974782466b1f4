"""What the outcome types with classes share."""

from typing import Any

import numpy as np
import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.inference.text import NEGATIVE_TOKENS, POSITIVE_TOKENS, format_cell, normalize_text
from riskflock.outcomes.base import Label, Outcome
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.stats.sample_size import compute_binary_sample_sizes, compute_max_r2
from riskflock.utils.formatting import format_list, quote_value

MAX_CLASSES = 50


class ClassificationOutcome(Outcome):
    """An outcome whose `y` holds the indices of classes, and whose scores are risks."""

    loss_metric = METRIC_REGISTRY["log_loss"]
    discrimination_metric = METRIC_REGISTRY["auc"]
    baseline_name = "logistic regression"
    is_classification = True
    r2_label = "Nagelkerke R²"

    def encode_targets(self, frame: pd.DataFrame) -> np.ndarray:
        """Return class indices: shape (n_rows,), or (n_rows, n_labels) for several columns."""
        pairs = zip(self.columns, self.classes, strict=True)
        codes = np.column_stack([_encode_classes(frame[name], labels) for name, labels in pairs])
        return codes if self.is_multilabel else codes[:, 0]

    @property
    def score_columns(self) -> list[str]:
        """The output column of each risk."""
        return [f"risk_{name}" for name in self.score_names]

    @property
    def label_columns(self) -> list[str]:
        """The one label column."""
        return ["label"]

    def count_classes(self, y: np.ndarray) -> dict[str, int]:
        """Return the number of rows of each class."""
        return dict(zip(map(str, self.classes[0]), np.bincount(y).tolist(), strict=True))

    def compute_required_sample_sizes(
        self, y: np.ndarray, parameter_count: int, r2: float
    ) -> dict[str, int]:
        """Return, for each criterion, the largest size over the one-versus-rest outcomes."""
        class_sizes = [
            compute_binary_sample_sizes(
                parameter_count, prevalence, r2 * compute_max_r2(prevalence)
            )
            for prevalence in self.expand_targets(y).mean(axis=0)
        ]
        return {name: max(sizes[name] for sizes in class_sizes) for name in class_sizes[0]}

    @classmethod
    def predict_scores(cls, estimator: Any, inputs: np.ndarray) -> np.ndarray:
        """Return the risk of each class."""
        return estimator.predict_proba(inputs)


def find_classes(column: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Return each row's class index, and the sorted classes. Integer classes become `int`."""
    codes, values = pd.factorize(column, sort=True)
    if len(values) > MAX_CLASSES:
        raise RiskflockError(
            f"the outcome {quote_value(column.name)} has {len(values):,} values, past the limit of "
            f"{MAX_CLASSES} classes. Check the column's name, or cut its numbers with table.bins."
        )
    texts = [format_cell(value) for value in values]
    if all(text.removeprefix("-").isdecimal() and str(int(text)) == text for text in texts):
        return codes, [int(text) for text in texts]
    return codes, list(values)


def _encode_classes(column: pd.Series, labels: list[Label]) -> np.ndarray:
    """Return each row's index in `labels`.

    A label may join several values with " or ", and a yes/no column may use other yes/no tokens.
    """
    keys = [normalize_text(format_cell(label)) for label in labels]
    code_by_key = {part: code for code, key in enumerate(keys) for part in key.split(" or ")}
    if len(keys) == 2 and keys[0] in NEGATIVE_TOKENS and keys[1] in POSITIVE_TOKENS:
        code_by_key |= dict.fromkeys(NEGATIVE_TOKENS, 0) | dict.fromkeys(POSITIVE_TOKENS, 1)
    code_by_key |= {key: code for code, key in enumerate(keys)}
    value_indices, values = pd.factorize(column)
    codes = []
    for text in map(format_cell, values):
        if normalize_text(text) not in code_by_key:
            raise RiskflockError(
                f"the outcome {quote_value(column.name)} has the value {quote_value(text)}, but "
                f"the model's classes are {format_list(labels)}."
            )
        codes.append(code_by_key[normalize_text(text)])
    return np.array(codes)[value_indices]
