"""The swarm-initialized backpropagation classifier."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from riskflock.estimators.base import BaseBP
from riskflock.network import Bernoulli, Head, Softmax, Squared


@dataclass(repr=False, eq=False, kw_only=True)
class BPClassifier(ClassifierMixin, BaseBP):
    """A swarm-initialized network ensemble for a binary, multi-class or multi-label outcome.

    It has the parameters of `BaseBP`, and:

    loss : "log_loss" or "squared_error". "auto" is "log_loss", except with solver="lm".
    one_hot : whether a binary outcome has two outputs instead of one, as in some papers.
    """

    loss: str = "auto"
    one_hot: bool = False

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = BaseBP._parameter_constraints | {
        "loss": [StrOptions({"auto", "log_loss", "squared_error"})],
        "one_hot": ["boolean"],
    }

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to `y`: class labels, shape (n_rows,), or 0/1 indicators, shape (n_rows, n_labels).

        Rows with the same value of `groups` are assigned to the same early-stopping fold.
        """
        self._validate_params()
        inputs, labels = validate_data(self, X, y, dtype=float, multi_output=True)
        targets = self._encode_labels(labels)
        data = self._build_training_data(inputs, targets, sample_weight, groups)
        self._fit_networks(data, self._build_head(n_outputs=targets.shape[1]))
        return self

    def _encode_labels(self, labels: Any) -> np.ndarray:
        """Set `classes_` and `multilabel_`, and return 0/1 targets, shape (n_rows, n_outputs)."""
        check_classification_targets(labels)
        self.multilabel_ = labels.ndim == 2 and labels.shape[1] > 1
        if self.multilabel_:
            targets = labels.toarray() if issparse(labels) else labels
            if not np.isin(targets, (0, 1)).all():
                raise ValueError(f"`y` of shape {targets.shape} must contain only 0 and 1.")
            self.classes_ = np.arange(targets.shape[1])
            return targets

        if labels.ndim == 2:
            labels = column_or_1d(labels, warn=True)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("`y` must contain at least two classes, but has only one class.")
        targets = class_indices[:, None] == np.arange(len(self.classes_))
        if len(self.classes_) == 2 and not self.one_hot:
            return targets[:, 1:]
        return targets

    def _build_head(self, n_outputs: int) -> Head:
        if self.loss == "squared_error" or (self.loss == "auto" and self.solver == "lm"):
            return Squared("identity" if self.output_activation == "identity" else "logistic")
        if self.solver == "lm" or self.output_activation == "identity":
            raise ValueError(
                'solver="lm" and output_activation="identity" each require loss="squared_error", '
                f'but loss="{self.loss}". For log loss, set solver="scg" and '
                'output_activation="logistic".'
            )
        return Bernoulli() if self.multilabel_ or n_outputs == 1 else Softmax()

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the risk of each class or label, shape (n_rows, n_classes)."""
        # Outputs trained on squared error may lie outside [0, 1], and need not sum to 1.
        risks = self._predict_outputs(X).clip(np.finfo(float).tiny, np.nextafter(1, 0))
        if self.multilabel_:
            return risks
        if risks.shape[1] == 1:
            return np.hstack([1 - risks, risks])
        return risks / risks.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class or, if multi-label, indicators of risk >= 0.5."""
        return select_labels(self.predict_proba(X), self.classes_, self.multilabel_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def select_labels(risks: np.ndarray, classes: np.ndarray, is_multilabel: bool) -> np.ndarray:
    """Return the predictions for `risks`, shape (n_rows, n_classes), as `predict` defines them."""
    if is_multilabel:
        return (risks >= 0.5).astype(int)
    return classes[risks.argmax(axis=1)]
