"""The panels of a figure, described as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Panel:
    """One set of axes.

    Attributes
    ----------
    kind : the type of plot.
    x, y : the axis labels.
    series : (x, y) by legend label; an empty label is not in the legend. For "bars", x is names.
        For "ranges", x is names and y is their values, which are drawn horizontally. For "matrix",
        the pair is (names, matrix). For "flow", it is the boxes, and the exclusions below each.
    marks : the positions of vertical lines, by legend label.
    is_private : the panel shows individual patients, so it must not be copied into MLflow.
    bands : (low, high) around a series, by its label.
    styles : the Matplotlib properties of a series, by its label.
    limits : the limits of the value axis.
    """

    kind: Literal["lines", "points", "bars", "ranges", "matrix", "flow"]
    title: str
    x: str
    y: str
    series: Mapping[str, tuple[Any, Any]]
    marks: Mapping[str, float] = field(default_factory=dict)
    is_private: bool = False
    bands: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    styles: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    limits: tuple[float, float] | None = None


def build_range_panel(
    title: str,
    axis_label: str,
    names: Sequence[str],
    values: Any,
    band: tuple[Any, Any] | None = None,
    reference_value: float | None = None,
) -> Panel:
    """Return a forest plot of `values`, with a vertical line at any `reference_value`.

    Each name's horizontal line spans `band`, (low, high), or by default 0 to its value.
    """
    marks = {} if reference_value is None else {"": reference_value}
    bands = {"": band or ([0] * len(names), values)}
    return Panel("ranges", title, axis_label, "", {"": (names, values)}, marks, bands=bands)
