"""The model that averages the swarm-initialised networks and the boosted trees."""

from typing import Any

from pydantic import model_validator

from riskflock.models.base import ModelSpec


class Ensemble(ModelSpec):
    """The mean of its members' fits. Their own sections of `models` hold the hyperparameters."""

    description = "an ensemble of swarm-initialised networks and gradient-boosted trees"
    default_search_space = {}
    member_names = ("ssa-bp", "gradient-boosting")

    @model_validator(mode="before")
    @classmethod
    def _drop_member_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept the settings of a fit's record, whose keys have the form "MEMBER.NAME"."""
        prefixes = tuple(f"{member}." for member in cls.member_names)
        return {name: value for name, value in values.items() if not name.startswith(prefixes)}

    def describe_method(self) -> str:
        members = " and ".join(self.member_names)
        return (
            f"The predictions of {members}, each tuned and fitted on the same training data, were "
            "averaged with equal weights: on the logit scale for risks, and on the outcome's scale "
            "for a continuous outcome."
        )
