"""The AUC and average precision under many weightings of the rows, with a single sort."""

import numpy as np

MIN_DENOMINATOR = 1e-300  # Prevents 0 / 0 at a case of weight 0.


def find_comparable_rows(events: np.ndarray, within: np.ndarray | None) -> list[np.ndarray]:
    """Return the row indices of each group in `within` that has both values of `events`.

    If `within` is None or no group has both values, all rows form one group.
    """
    groups = []
    if within is not None:
        for group_id in np.unique(within):
            rows = np.flatnonzero(within == group_id)
            if np.ptp(events[rows]):
                groups.append(rows)
    return groups or [np.arange(len(events))]


class Ranking:
    """The order of `risks` for the 0/1 outcome `events`, both of shape (n_rows,).

    If `within` is given, only rows with the same value of it are compared. The methods take
    `weights` of shape (n_rows, n_weightings), and return shape (n_weightings,).
    """

    def __init__(self, events: np.ndarray, risks: np.ndarray, within: np.ndarray | None) -> None:
        self._groups = [
            _SortedGroup(events, risks, rows) for rows in find_comparable_rows(events, within)
        ]

    def compute_auc(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted fraction of concordant case-control pairs; a tie counts as half."""
        concordant_weight = np.zeros(weights.shape[1])
        pair_weight = np.zeros(weights.shape[1])
        for group in self._groups:
            case_weights = weights[group.case_rows]
            control_sums = _compute_prefix_sums(weights[group.control_rows])
            doubled_concordance = (
                control_sums[group.controls_below] + control_sums[group.controls_at_or_below]
            )
            concordant_weight += np.einsum("ij,ij->j", case_weights, doubled_concordance) / 2
            pair_weight += case_weights.sum(axis=0) * control_sums[-1]
        return concordant_weight / pair_weight

    def compute_average_precision(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the precision at each case's risk, as in scikit-learn."""
        precision_sum = np.zeros(weights.shape[1])
        total_case_weight = np.zeros(weights.shape[1])
        for group in self._groups:
            case_weights = weights[group.case_rows]
            case_sums = _compute_prefix_sums(case_weights)
            control_sums = _compute_prefix_sums(weights[group.control_rows])
            true_positives = case_sums[-1] - case_sums[group.cases_below]
            positives = true_positives + control_sums[-1] - control_sums[group.controls_below]
            precisions = true_positives / np.maximum(positives, MIN_DENOMINATOR)
            precision_sum += np.einsum("ij,ij->j", case_weights, precisions)
            total_case_weight += case_sums[-1]
        return precision_sum / total_case_weight


class _SortedGroup:
    """The cases and controls in `rows`, sorted by risk, with the counts below each case's risk."""

    def __init__(self, events: np.ndarray, risks: np.ndarray, rows: np.ndarray) -> None:
        sorted_rows = rows[risks[rows].argsort(kind="stable")]
        self.case_rows = sorted_rows[events[sorted_rows] == 1]
        self.control_rows = sorted_rows[events[sorted_rows] == 0]
        case_risks = risks[self.case_rows]
        control_risks = risks[self.control_rows]
        self.cases_below = case_risks.searchsorted(case_risks)
        self.controls_below = control_risks.searchsorted(case_risks)
        self.controls_at_or_below = control_risks.searchsorted(case_risks, side="right")


def _compute_prefix_sums(weights: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(weights, axis=0, include_initial=True)
