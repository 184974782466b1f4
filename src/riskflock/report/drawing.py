"""The layout of panels in a Matplotlib figure, and its rendering as PNG and SVG."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from math import ceil
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure

from riskflock.report.axes import LegendHandles, draw_panel, measure_text_width
from riskflock.report.panels import Panel

CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
)
FIRST_CJK_CHARACTER = "\u2e80"
FAST_PNG_OPTIONS = {"compress_level": 2}
PRINT_DPI = 300
SCREEN_DPI = 100

# Lengths are in inches.
SINGLE_PANEL_SIZE = (4.6, 3.9)
GRID_PANEL_SIZE = (3.0, 2.6)
FLOW_PANEL_SIZE = (6.0, 3.4)
RANGE_AXIS_HEIGHT = 1.2
RANGE_ROW_HEIGHT = 0.24
RANGE_LABEL_WIDTH = 2.0
MIN_AXIS_LENGTH = 1.6
SUMMARY_MIN_WIDTH = 8
SUMMARY_MIN_PANEL_WIDTH = 4.6
SUMMARY_PANEL_HEIGHT = 4.0
LEGEND_HANDLE_WIDTH = 0.55
LEGEND_CHARACTER_WIDTH = 0.075
LEGEND_ROW_HEIGHT = 0.2
LEGEND_PADDING = 0.1
AXIS_LABEL_CHARACTER_WIDTH = 0.075
LEFT_MARGIN = 0.75
RIGHT_MARGIN = 0.15
BOTTOM_MARGIN = 0.5
TOP_MARGIN = 0.35
SUMMARY_TOP_MARGIN = 0.6  # it includes the figure's title


@dataclass(frozen=True)
class RenderedFigure:
    """A figure in two formats.

    `has_missing_glyphs` is true if the PNG has characters that no installed font contains. The SVG
    stores text as text, so it is not affected.
    """

    png: bytes
    svg: bytes
    has_missing_glyphs: bool


def render_figure(panels: Sequence[Panel]) -> RenderedFigure:
    """Render a figure for a manuscript, with one legend below its `panels`."""
    png = BytesIO()
    svg = BytesIO()
    with _apply_style(panels) as caught_warnings:
        figure = _build_figure(panels, *_choose_panel_size(panels), is_summary=False)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")  # reuse the layout of the SVG
        figure.savefig(png, format="png", dpi=PRINT_DPI, pil_kwargs=FAST_PNG_OPTIONS)
    has_missing_glyphs = any("missing from" in str(warning.message) for warning in caught_warnings)
    return RenderedFigure(png.getvalue(), svg.getvalue(), has_missing_glyphs)


def render_summary_figure(title: str, panels: Sequence[Panel]) -> bytes:
    """Return a PNG for the screen, with a legend in each of `panels`."""
    png = BytesIO()
    panel_width = max(SUMMARY_MIN_WIDTH / _count_columns(panels), SUMMARY_MIN_PANEL_WIDTH)
    with _apply_style(panels):
        figure = _build_figure(panels, panel_width, SUMMARY_PANEL_HEIGHT, is_summary=True)
        figure.suptitle(title, fontweight="bold")
        figure.savefig(png, format="png", dpi=SCREEN_DPI, pil_kwargs=FAST_PNG_OPTIONS)
    return png.getvalue()


@cache
def find_chinese_fonts() -> list[str]:
    """Return those of `CHINESE_FONTS` that are installed."""
    if set(font_manager.get_font_names()).isdisjoint(CHINESE_FONTS):
        # Matplotlib's cached list lacks any font that was installed after its first use.
        font_manager.fontManager.ttflist[:] = font_manager.FontManager().ttflist
    return [name for name in CHINESE_FONTS if name in font_manager.get_font_names()]


def _count_columns(panels: Sequence[Panel]) -> int:
    return 2 if len(panels) == 4 else min(len(panels), 3)


def _choose_panel_size(panels: Sequence[Panel]) -> tuple[float, float]:
    """Return the width and height of each panel, in inches."""
    if panels[0].kind == "flow":
        return FLOW_PANEL_SIZE
    width, height = SINGLE_PANEL_SIZE if len(panels) == 1 else GRID_PANEL_SIZE
    if all(panel.kind == "ranges" for panel in panels):
        row_count = max(len(names) for panel in panels for names, _ in panel.series.values())
        tick_label_width = 1.3 if _count_columns(panels) == 2 else 0.6
        width += tick_label_width
        height = RANGE_AXIS_HEIGHT + RANGE_ROW_HEIGHT * row_count
    return width, height


@contextmanager
def _apply_style(panels: Sequence[Panel]) -> Iterator[list[warnings.WarningMessage]]:
    """Set Matplotlib's parameters for `panels`, and yield the list of warnings that it raises."""
    text = str([_list_texts(panel) for panel in panels])
    fallback_fonts = find_chinese_fonts() if max(text) >= FIRST_CJK_CHARACTER else []
    parameters: dict[Any, Any] = {
        "font.family": ["DejaVu Sans", *fallback_fonts, "sans"],
        "font.size": 9,
        "axes.titlesize": "medium",
        "axes.titley": 1.0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "text.parse_math": False,  # a column's name may contain dollar signs
        "svg.fonttype": "none",
        "svg.hashsalt": "riskflock",
    }
    with rc_context(parameters), warnings.catch_warnings(record=True, action="always") as caught:
        yield caught


def _list_texts(panel: Panel) -> list[str]:
    texts = [panel.title, panel.x, panel.y, *panel.series, *panel.marks]
    if panel.kind not in ("lines", "points"):
        for names, values in panel.series.values():
            texts += [*names, *map(str, values)]
    return texts


def _build_figure(
    panels: Sequence[Panel], panel_width: float, panel_height: float, is_summary: bool
) -> Figure:
    """Draw `panels` in a grid. A summary has a legend in each panel instead of a shared one."""
    column_count = _count_columns(panels)
    row_count = ceil(len(panels) / column_count)
    figure = Figure()
    shared_handles: LegendHandles = {}
    for position, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        # The tick labels of a forest plot take much of its width, and its height varies.
        axis_length = min(panel_width, panel_height) - LEFT_MARGIN
        if panel.kind == "ranges":
            axis_length = max(panel_width - RANGE_LABEL_WIDTH, MIN_AXIS_LENGTH)
        handles = draw_panel(axes, panel, int(axis_length / AXIS_LABEL_CHARACTER_WIDTH))
        if not is_summary:
            shared_handles |= handles
        elif len(handles) > 1:
            ncols = 3 if panel.kind == "bars" else 1
            axes.legend(handles.values(), handles, fontsize="small", framealpha=0.7, ncols=ncols)

    width = column_count * panel_width
    legend_column_count = _count_legend_columns(shared_handles, width)
    legend_height = LEGEND_ROW_HEIGHT * ceil(len(shared_handles) / legend_column_count)
    if shared_handles:
        legend_height += LEGEND_PADDING
    height = row_count * panel_height + legend_height
    figure.set_size_inches(width, height)
    legend_location: Any
    has_wrapped_label = any("\n" in axes.get_xlabel() + axes.get_ylabel() for axes in figure.axes)
    if not has_wrapped_label and all(panel.kind in ("lines", "points", "flow") for panel in panels):
        # Use fixed margins where possible, because a layout engine draws the figure twice.
        vertical_margins = BOTTOM_MARGIN + TOP_MARGIN
        figure.subplots_adjust(
            left=LEFT_MARGIN / width,
            bottom=(BOTTOM_MARGIN + legend_height) / height,
            right=1 - RIGHT_MARGIN / width,
            top=1 - (SUMMARY_TOP_MARGIN if is_summary else TOP_MARGIN) / height,
            wspace=LEFT_MARGIN / (panel_width - LEFT_MARGIN),
            hspace=vertical_margins / (panel_height - vertical_margins),
        )
        legend_location = "lower center"
    else:
        figure.set_layout_engine("constrained")
        legend_location = "outside lower center"
    if shared_handles:
        figure.legend(
            shared_handles.values(),
            shared_handles,
            loc=legend_location,
            ncols=legend_column_count,
            frameon=False,
            columnspacing=1,
        )
    return figure


def _count_legend_columns(handles: LegendHandles, figure_width: float) -> int:
    max_length = max(map(measure_text_width, handles), default=0)
    column_width = LEGEND_HANDLE_WIDTH + LEGEND_CHARACTER_WIDTH * max_length
    return max(1, int(figure_width // column_width))
