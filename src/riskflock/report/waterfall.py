"""The waterfall figure of one patient's explanation."""

import warnings
from io import BytesIO
from textwrap import fill
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from riskflock.inference.explanation import Explanation
from riskflock.report.drawing import PRINT_DPI, RenderedFigure, find_chinese_fonts
from riskflock.utils.formatting import format_count

MAX_STEPS = 12
MAX_LABEL_WIDTH = 36  # in characters
INCREASE_COLOR = "#d55e00"
DECREASE_COLOR = "#0072b2"
TOTAL_COLOR = "#333333"
# Lengths are in inches.
PLOT_WIDTH = 4.5
LINE_HEIGHT = 0.16
ROW_PADDING = 0.16


class WaterfallStep(NamedTuple):
    """A bar from `start` to `end`, with its formatted `amount`. A total has no `start`."""

    label: str
    amount: str
    start: float | None
    end: float


def build_waterfall_steps(explanation: Explanation) -> list[WaterfallStep]:
    """Return the baseline, the largest contributions, the sum of any others and the prediction."""
    terms = [
        (f"{item.predictor} = {item.value}", item.contribution)
        for item in explanation.contributions
    ]
    if len(terms) > MAX_STEPS:
        others = [contribution for _, contribution in terms[MAX_STEPS - 1 :]]
        terms[MAX_STEPS - 1 :] = [(format_count(len(others), "other predictor"), sum(others))]
    precision = ".1%" if explanation.is_risk else ",.5g"
    total = explanation.baseline
    steps = [WaterfallStep("Typical patient", f"{total:{precision}}", None, total)]
    for label, contribution in terms:
        amount = f"{contribution:+z{precision}}"
        steps.append(WaterfallStep(label, amount, total, total + contribution))
        total += contribution
    prediction = explanation.prediction
    return [*steps, WaterfallStep("This patient", f"{prediction:{precision}}", None, prediction)]


def render_waterfall(explanation: Explanation) -> RenderedFigure:
    """Render the path from the baseline to the prediction, as PNG and SVG."""
    parameters: dict[Any, Any] = {
        "font.family": ["DejaVu Sans", *find_chinese_fonts(), "sans"],
        "font.size": 9,
        "text.parse_math": False,
        "svg.fonttype": "none",
    }
    png = BytesIO()
    svg = BytesIO()
    with rc_context(parameters), warnings.catch_warnings(record=True, action="always") as caught:
        figure = _draw_waterfall(explanation)
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
        figure.savefig(png, format="png", bbox_inches="tight", dpi=PRINT_DPI)
    has_missing_glyphs = any("missing from" in str(warning.message) for warning in caught)
    return RenderedFigure(png.getvalue(), svg.getvalue(), has_missing_glyphs)


def _draw_waterfall(explanation: Explanation) -> Figure:
    steps = build_waterfall_steps(explanation)
    labels = [fill(step.label, MAX_LABEL_WIDTH) for step in steps]
    row_height = ROW_PADDING + LINE_HEIGHT * max(label.count("\n") + 1 for label in labels)
    figure = Figure((PLOT_WIDTH, row_height * len(steps)))
    axes = figure.add_axes((0, 0, 1, 1))
    for index, step in enumerate(steps):
        if step.start is None:
            axes.plot(step.end, index, "D", color=TOTAL_COLOR)
        else:
            color = INCREASE_COLOR if step.end > step.start else DECREASE_COLOR
            axes.barh(index, step.end - step.start, 0.6, step.start, color=color, zorder=2)
        if index + 1 < len(steps):
            axes.vlines(step.end, index, index + 1, color="0.6", linewidth=0.8, zorder=1)
    axes.use_sticky_edges = False
    axes.set_ylim(len(steps) - 0.5, -0.5)
    axes.set_yticks(range(len(steps)), labels)
    amount_axis = axes.secondary_yaxis("right")
    amount_axis.set_yticks(range(len(steps)), [step.amount for step in steps])
    for labelled_axes in (axes, amount_axis):
        labelled_axes.tick_params(axis="y", length=0)
        labelled_axes.spines[["left", "right", "top"]].set_visible(False)
    axes.set_xlabel(explanation.score_column)
    if explanation.is_risk:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        # A partial sum can pass 0 or 1, but is not a risk.
        low, high = axes.get_xlim()
        axes.set_xticks([tick for tick in axes.get_xticks() if max(low, 0) <= tick <= min(high, 1)])
    return figure
