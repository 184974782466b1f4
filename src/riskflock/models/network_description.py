"""A network's architecture, initialisation and training, as sentences for a report's methods."""

from collections.abc import Mapping
from typing import Any

from riskflock.utils.formatting import format_count

SOLVER_PHRASES = {
    "adam": "Adam",
    "gd": "full-batch gradient descent",
    "sgd": "stochastic gradient descent",
    "lm": "the Levenberg-Marquardt algorithm",
    "scg": "scaled conjugate gradients",
}
SCALING_PHRASES = {
    "robust": "were standardised with a winsorised mean and SD, and extreme values were compressed",
    "standard": "were standardised to a mean of 0 and an SD of 1",
    "minmax": "were scaled to the range 0 to 1",
    None: "were not rescaled",
}


def describe_network(settings: Mapping[str, Any]) -> str:
    """Return a paragraph on the network whose spec has the fields `settings`."""
    sentences = [
        _describe_architecture(settings),
        f"The inputs {SCALING_PHRASES[settings['scaling']]}.",
        _describe_initialization(settings),
        _describe_training(settings),
        _describe_penalty(settings),
    ]
    return " ".join(sentences)


def _describe_architecture(settings: Mapping[str, Any]) -> str:
    layers = format_count(settings["hidden_layers"], "hidden layer")
    units = format_count(settings["hidden_units"], f"{settings['activation']} unit")
    if settings["networks"] == 1:
        return f"It was one fully connected network with {layers} of {units}."
    return (
        f"It averaged {settings['networks']} fully connected networks, each with {layers} of "
        f"{units}."
    )


def _describe_initialization(settings: Mapping[str, Any]) -> str:
    bound = settings["bound"]
    weight_range = "Glorot's limits" if bound == "auto" else f"±{bound:.3g}"
    if "population" not in settings:
        return f"The initial weights were drawn at random within {weight_range}."
    return (
        f"The initial weights were the best that a swarm of {settings['population']} found within "
        f"{weight_range} in {format_count(settings['iterations'], 'iteration')}."
    )


def _describe_training(settings: Mapping[str, Any]) -> str:
    solver = SOLVER_PHRASES[settings["solver"]]
    sentence = f"Training used {solver} for at most {format_count(settings['epochs'], 'epoch')}"
    if settings["learning_rate"] != "auto":
        sentence += f", with a learning rate of {settings['learning_rate']:.3g}"
    if settings["goal"]:
        sentence += f", or until the training loss reached {settings['goal']:g}"
    if settings["early_stopping"]:
        sentence += (
            f", with early stopping on {settings['validation_fraction']:.0%} of the training data"
        )
    return f"{sentence}."


def _describe_penalty(settings: Mapping[str, Any]) -> str:
    alpha = settings["alpha"]
    if alpha == 0:
        return "The weights were not penalised."
    if alpha != "auto":
        sentence = f"The weights had an L2 penalty of {alpha:.3g}"
    elif settings["early_stopping"]:
        sentence = "The weights had an L2 penalty that was selected by the validation loss"
    else:
        sentence = "The weights had the default L2 penalty"
    sparsity = settings["sparsity"]
    has_group_lasso = settings["solver"] == "adam" if sparsity == "auto" else sparsity > 0
    if has_group_lasso:
        sentence += ", and each input's weights a group lasso penalty"
    return f"{sentence}."
