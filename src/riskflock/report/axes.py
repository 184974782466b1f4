"""Drawing one panel on Matplotlib axes."""

from collections.abc import Sequence
from itertools import cycle
from textwrap import fill
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from riskflock.report.panels import Panel
from riskflock.report.styles import COLOURS

type LegendHandles = dict[str, Any]

MARKERS = "o^sxD+v"
MARKER_SIZE = 4
BAR_GROUP_WIDTH = 0.8
TICK_STEPS = (1, 2, 2.5, 5, 10)
# Lengths are in characters.
MAX_LABEL_LENGTH = 32
MAX_AXIS_LABEL_LINES = 2
MAX_TITLE_LENGTH = 52
MAX_FLOW_LINE_LENGTH = 110
FLOW_BOX_WIDTH = 34
EXCLUSION_BOX_WIDTH = 32
# Positions are fractions of the axes' width.
FLOW_BOX_CENTER = 0.16
EXCLUSION_BOX_LEFT = 0.52


def draw_panel(axes: Axes, panel: Panel, axis_label_width: int) -> LegendHandles:
    """Draw `panel` on `axes`, and return the artists for its legend, by label.

    Axis labels are wrapped at `axis_label_width` Latin characters.
    """
    handles = {
        label: _draw_series(axes, panel, index, label) for index, label in enumerate(panel.series)
    }
    for (label, position), line_style in zip(panel.marks.items(), cycle((":", "--")), strict=False):
        handles[label] = axes.axvline(position, color="0.4", linestyle=line_style, linewidth=1)
    axes.set(
        title=_shorten_label(panel.title, MAX_TITLE_LENGTH),
        xlabel=_wrap_axis_label(panel.x, axis_label_width),
        ylabel=_wrap_axis_label(panel.y, axis_label_width),
    )
    if panel.limits:
        set_limits = axes.set_xlim if panel.kind == "ranges" else axes.set_ylim
        set_limits(panel.limits)
    return {
        _shorten_label(label): handle
        for label, handle in handles.items()
        if label and handle is not None
    }


def _draw_series(axes: Axes, panel: Panel, index: int, label: str) -> Any:
    """Draw the series `label`, which is at `index` in `panel`, and return any legend handle."""
    x, y = panel.series[label]
    band = panel.bands.get(label)
    marker = MARKERS[index % len(MARKERS)]
    style = {"color": COLOURS[index % len(COLOURS)], **panel.styles.get(label, {})}
    handle: Any = None
    match panel.kind:
        case "lines":
            style.setdefault("linestyle", "-" if index < len(COLOURS) else "--")
            (handle,) = axes.plot(x, y, **style)
            if band:
                axes.fill_between(x, *band, color=style["color"], alpha=0.15, linewidth=0)
            _set_numeric_ticks(axes, x)
        case "points":
            (handle,) = axes.plot(x, y, marker, markersize=MARKER_SIZE, fillstyle="none", **style)
            _set_numeric_ticks(axes, x)
        case "bars":
            width = BAR_GROUP_WIDTH / len(panel.series)
            centers = np.arange(len(x)) - BAR_GROUP_WIDTH / 2 + (index + 0.5) * width
            handle = axes.bar(centers, y, width, **style)
            _set_category_ticks(axes, x)
            axes.margins(y=0.25)
        case "ranges":
            positions = range(len(x))
            (handle,) = axes.plot(y, positions, marker, markersize=MARKER_SIZE, **style)
            if band:
                axes.hlines(positions, *band, color=style["color"])
            axes.set_yticks(positions, [_shorten_label(name) for name in x])
            axes.set_ylim(len(x) - 0.5, -0.5)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))
        case "matrix":
            axes.figure.colorbar(axes.imshow(y, cmap="RdBu_r", vmin=-1, vmax=1), shrink=0.8)
            _set_category_ticks(axes, x)
            axes.set_yticks(range(len(x)), x)
        case "flow":
            _draw_flow_diagram(axes, x, y)
    return handle


def _set_numeric_ticks(axes: Axes, x: Any) -> None:
    is_integer = np.asarray(x).dtype.kind == "i"
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=is_integer, steps=TICK_STEPS))


def _set_category_ticks(axes: Axes, names: Sequence[str]) -> None:
    labels = [_shorten_label(str(name)) for name in names]
    axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", rotation_mode="anchor")


def _draw_flow_diagram(axes: Axes, stages: Sequence[str], exclusions: Sequence[str]) -> None:
    """Draw a column of `stages`. `exclusions[i]`, unless empty, branches off below stage i."""
    axes.set_axis_off()
    border = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": "0.2"}
    arrow = {"arrowstyle": "->", "color": "0.2", "shrinkA": 5, "shrinkB": 5}
    heights = np.linspace(0.98, 0.02, len(stages))
    boxes = []
    for stage, height in zip(stages, heights, strict=True):
        text = _wrap_text(stage, FLOW_BOX_WIDTH)
        boxes.append(
            axes.text(FLOW_BOX_CENTER, height, text, ha="center", va="center", bbox=border)
        )
    for index in range(len(stages) - 1):
        axes.annotate("", (0.5, 1), (0.5, 0), boxes[index + 1], boxes[index], dict(arrow))
        if exclusions[index]:
            height = (heights[index] + heights[index + 1]) / 2
            text = _wrap_text(exclusions[index], EXCLUSION_BOX_WIDTH)
            axes.plot([FLOW_BOX_CENTER, EXCLUSION_BOX_LEFT], [height] * 2, color="0.2", linewidth=1)
            axes.text(EXCLUSION_BOX_LEFT, height, text, va="center", bbox=border, fontsize=8)
    axes.set(xlim=(0, 1), ylim=(0, 1))


def _shorten_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return printable `text`, elided in the middle because long names often differ at the end."""
    text = "".join(character if character.isprintable() else " " for character in text)
    width = measure_text_width(text)
    if width <= max_length:
        return text
    character_count = max_length * len(text) // width
    prefix_length = character_count * 2 // 3
    suffix_length = character_count - prefix_length - 1
    return f"{text[:prefix_length]}…{text[-suffix_length:]}"


def measure_text_width(text: str) -> int:
    """Return the width of `text` in Latin characters. A Chinese character counts as two."""
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _wrap_axis_label(text: str, line_width: int) -> str:
    text = _shorten_label(text, MAX_AXIS_LABEL_LINES * line_width)
    width = measure_text_width(text)
    return fill(text, line_width * len(text) // width) if width > line_width else text


def _wrap_text(text: str, width: int) -> str:
    lines = (_shorten_label(line, MAX_FLOW_LINE_LENGTH) for line in text.splitlines())
    return "\n".join(fill(line, width) for line in lines)
