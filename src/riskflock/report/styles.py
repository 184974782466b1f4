"""Each model's colour and line style, which are the same in every figure and in MLflow."""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

from riskflock.models.search_space import DEFAULT_MODELS, MODEL_REGISTRY

type Style = dict[str, Any]

# Okabe and Ito's palette, which is distinguishable with colour vision deficiency.
COLOURS = ("#D55E00", "#0072B2", "#CC79A7", "#000000", "#009E73", "#E69F00", "#56B4E9")
VERMILION = COLOURS[0]
BLUE = COLOURS[1]
# Line styles keep the models distinguishable in greyscale.
LINE_STYLES = ("-", "--", "-.", ":")
BUILT_IN_MODELS = tuple(dict.fromkeys([*DEFAULT_MODELS, *MODEL_REGISTRY]))

# For other names, such as a user's estimator. No built-in model has these colours or dashes.
CUSTOM_COLOURS = ("#332288", "#999933", "#882255", "#44AA99", "#8C510A", "#AA4499", "#117733")
CUSTOM_DASHES = ((8, 2), (5, 1, 1, 1, 1, 1), (2, 2), (8, 1, 3, 1), (1, 1, 1, 3))
# The two lengths are coprime, so this many consecutive indices give different styles.
CUSTOM_STYLE_COUNT = len(CUSTOM_COLOURS) * len(CUSTOM_DASHES)

REFERENCE_LINE_STYLE: Style = {"color": "0.65", "linewidth": 1, "linestyle": "-", "zorder": 0}


def get_model_style(model: str) -> Style:
    """Return the Matplotlib `color` and `linestyle` of `model`, which depend only on its name."""
    if model not in BUILT_IN_MODELS:
        return _get_custom_style(_hash_name(model))
    index = BUILT_IN_MODELS.index(model)
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
    }


def assign_model_styles(models: Iterable[str]) -> dict[str, Style]:
    """Return the style of each of `models`, changed where two custom names would share a colour.

    If there are more custom names than colours, they differ in colour or in line style.
    """
    styles = {model: get_model_style(model) for model in models}
    custom_models = sorted(styles.keys() - set(BUILT_IN_MODELS))
    has_enough_colours = len(custom_models) <= len(CUSTOM_COLOURS)
    period = len(CUSTOM_COLOURS) if has_enough_colours else CUSTOM_STYLE_COUNT
    used_residues: set[int] = set()
    for model in custom_models[:CUSTOM_STYLE_COUNT]:
        index = _hash_name(model)
        while index % period in used_residues:
            index += 1
        used_residues.add(index % period)
        styles[model] = _get_custom_style(index)
    return styles


def _hash_name(model: str) -> int:
    """Return a hash that, unlike `hash`, is the same in every process."""
    return crc32(model.encode(errors="replace"))


def _get_custom_style(index: int) -> Style:
    return {
        "color": CUSTOM_COLOURS[index % len(CUSTOM_COLOURS)],
        "linestyle": (0, CUSTOM_DASHES[index % len(CUSTOM_DASHES)]),
    }
