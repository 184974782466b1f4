"""Means and ranges, over a model's fits, of what each fit recorded."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class MeanAndRange(NamedTuple):
    """The `mean`, minimum and maximum over fits, at each of `index_values`."""

    index_values: Any
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def aggregate_values(index_values: Any, values: np.ndarray) -> MeanAndRange:
    """Summarise `values`, shape (n_fits, len(index_values)), ignoring NaN."""
    return MeanAndRange(
        index_values,
        np.nanmean(values, axis=0),
        np.nanmin(values, axis=0),
        np.nanmax(values, axis=0),
    )


def aggregate_curves(curves: Sequence[pd.Series]) -> MeanAndRange | None:
    """Summarise curves that are indexed by step, or return None if all are empty.

    Missing steps are interpolated, and a curve that has ended keeps its last value.
    """
    frame = pd.DataFrame(list(curves)).T.sort_index()
    if len(frame) == 0:
        return None
    frame = frame.interpolate("index")
    return MeanAndRange(
        frame.index.to_numpy(int),
        frame.mean(axis=1).to_numpy(),
        frame.min(axis=1).to_numpy(),
        frame.max(axis=1).to_numpy(),
    )


def compute_running_minimum(losses: Sequence[float | None]) -> pd.Series:
    """Return the lowest loss up to each trial. It is NaN for a trial without a loss."""
    return pd.Series(losses, dtype=float).cummin()


def rank_importances(
    fit_importances: Sequence[Mapping[str, float]], min_fit_fraction: float = 0
) -> MeanAndRange:
    """Summarise each name's importance, in descending order of the mean.

    A name is omitted if it is in fewer than `min_fit_fraction` of `fit_importances`.
    """
    frame = pd.DataFrame(list(fit_importances))
    frame = frame.loc[:, frame.count() >= min_fit_fraction * len(frame)]
    means = frame.mean().sort_values(ascending=False, kind="stable")
    frame = frame[means.index]
    return MeanAndRange(
        list(means.index), means.to_numpy(), frame.min().to_numpy(), frame.max().to_numpy()
    )
