"""Colours and line styles, for built-in models and for other names."""

from riskflock.models.search_space import MODEL_REGISTRY
from riskflock.report.drawing import render_figure
from riskflock.report.panels import Panel
from riskflock.report.styles import (
    CUSTOM_COLOURS,
    CUSTOM_STYLE_COUNT,
    assign_model_styles,
    get_model_style,
)

CUSTOM_MODELS = [f"custom-{index}" for index in range(CUSTOM_STYLE_COUNT)]


def test_all_models_in_a_figure_have_different_styles():
    models = [*MODEL_REGISTRY, *CUSTOM_MODELS]
    styles = assign_model_styles(models)
    assert len({(style["color"], style["linestyle"]) for style in styles.values()}) == len(models)


def test_custom_models_have_their_own_colours_regardless_of_rank():
    models = CUSTOM_MODELS[: len(CUSTOM_COLOURS)]
    styles = assign_model_styles(models)
    colours = {style["color"] for style in styles.values()}
    assert len(colours) == len(models)
    assert colours.isdisjoint(get_model_style(model)["color"] for model in MODEL_REGISTRY)
    assert assign_model_styles(reversed(models)) == styles


def test_a_custom_model_is_drawn_in_its_mlflow_colour():
    styles = assign_model_styles(["lda", "logistic"])
    panel = Panel("lines", "", "", "", dict.fromkeys(styles, ([0, 1], [0, 1])), styles=styles)
    assert get_model_style("lda")["color"].lower() in render_figure([panel]).svg.decode()
