"""From a model's scores to its output columns: recalibration, labels and grades."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from riskflock.inference.operations.arithmetic import LINK_FUNCTIONS

MIN_RISK = 1e-8  # a risk of 0 or 1 has no logit, so it is moved this far inwards
GRADE_CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # a risk on a cut takes the grade above
MIN_PRESENT_RISK = 0.5
PRIMARY_LABEL_COUNT = 2
SECONDARY_LABEL_COUNT = 1

type LinkName = Literal["identity", "logistic", "softmax"]


def invert_link(link: LinkName, scores: np.ndarray) -> np.ndarray:
    """Return `scores` on the linear scale of `link`: unchanged, as logits, or as logarithms."""
    if link == "identity":
        return scores
    if link == "softmax":
        return np.log(scores.clip(MIN_RISK))
    risks = scores.clip(MIN_RISK, 1 - MIN_RISK)
    return np.log(risks / (1 - risks))


@dataclass(frozen=True)
class Recalibration:
    """An intercept and a slope for each score column, on the linear scale of `link`."""

    link: LinkName
    intercepts: list[float]
    slopes: list[float]

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Return the recalibrated `scores`, shape (n_rows, n_scores)."""
        linear_scores = invert_link(self.link, scores) * self.slopes + self.intercepts
        return LINK_FUNCTIONS[self.link](linear_scores)

    def compose_after(self, first: Self | None) -> Self:
        """Return the one recalibration that equals `first` followed by this one."""
        if first is None:
            return self
        intercepts = np.multiply(self.slopes, first.intercepts) + self.intercepts
        slopes = np.multiply(self.slopes, first.slopes)
        return type(self)(self.link, intercepts.tolist(), slopes.tolist())


@dataclass(frozen=True)
class OutputSchema:
    """The names of a model's outputs, and the rule that turns its scores into labels.

    Attributes
    ----------
    score_columns : the name of each score.
    labels : for each label column, its classes in the table's own values.
    threshold : a label's second class is chosen if its score is at least this. A list has one
        threshold for each label.
    exclusive : there is one label instead, and its class is that of the highest score.
    graded_labels : if not empty, the name of each score's label, for the grade columns.
    """

    score_columns: list[str]
    labels: dict[str, list[int | float | str]]
    threshold: float | list[float]
    exclusive: bool = False
    graded_labels: list[str] = field(default_factory=list)

    def build_columns(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return the score, label and grade columns for `scores`, shape (n_rows, n_scores)."""
        columns = dict(zip(self.score_columns, scores.T, strict=True))
        if self.exclusive:
            class_indices = scores.argmax(axis=1)[:, None]
        else:
            class_indices = (scores >= self.threshold).astype(int)
        for index, (name, classes) in enumerate(self.labels.items()):
            columns[name] = np.array(classes)[class_indices[:, index]]
        if self.graded_labels:
            columns |= self._build_grade_columns(scores)
        return columns

    def _build_grade_columns(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        grades = zip(self.graded_labels, compute_grades(scores).T, strict=True)
        columns = {f"grade_{name}": column for name, column in grades}
        order = (-scores).argsort(axis=1, kind="stable")
        sorted_names = np.array(self.graded_labels)[order]
        sorted_roles = np.take_along_axis(assign_label_roles(scores), order, axis=1)
        for role in ("primary", "secondary"):
            rows = zip(sorted_names, sorted_roles == role, strict=True)
            columns[role] = np.array(["; ".join(names[mask]) for names, mask in rows], object)
        return columns


def compute_grades(risks: np.ndarray) -> np.ndarray:
    """Return the arthritis paper's grade of each risk: 0, 0.2, ... or 1."""
    return np.digitize(risks, GRADE_CUTS) / len(GRADE_CUTS)


def assign_label_roles(risks: np.ndarray) -> np.ndarray:
    """Return "primary", "secondary" or "" for each of `risks`, shape (n_rows, n_labels)."""
    ranks = (-risks).argsort(axis=1, kind="stable").argsort(axis=1)
    conditions = [ranks < PRIMARY_LABEL_COUNT, ranks < PRIMARY_LABEL_COUNT + SECONDARY_LABEL_COUNT]
    roles = np.select(conditions, ["primary", "secondary"], "")
    return np.where(risks >= MIN_PRESENT_RISK, roles, "")
