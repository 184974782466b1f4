"""The operation that averages whole models."""

from collections.abc import Sequence

import numpy as np

from riskflock.inference.operations.arithmetic import LINK_FUNCTIONS
from riskflock.inference.operations.base import Chain, Operation, OperationSpec
lazy from riskflock.inference.outputs import LinkName, invert_link  # it imports this package


def average_scores(link: LinkName, member_scores: Sequence[np.ndarray]) -> np.ndarray:
    """Average `member_scores`, each (n_rows, n_scores), on the linear scale of `link`."""
    linear_scores = [invert_link(link, scores) for scores in member_scores]
    return LINK_FUNCTIONS[link](np.mean(linear_scores, axis=0))


class Mean(Operation, type_name="mean"):
    """Averages models on the linear scale of `link`: their logits, log risks or values.

    Each chain of `branches` is one model, from the input to its final scores.
    """

    def __init__(self, link: LinkName, branches: Sequence[Sequence[OperationSpec]]) -> None:
        self.link = link
        self.branches = [Chain(branch) for branch in branches]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the averaged scores, on the same scale as each branch's."""
        return average_scores(self.link, [branch.apply(matrix) for branch in self.branches])
