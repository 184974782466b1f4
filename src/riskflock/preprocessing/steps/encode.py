"""The step that every pipeline has: conversion of the predictors to a numeric matrix."""

from riskflock.preprocessing.definition import StepDefinition
from riskflock.preprocessing.encoding import TableEncoder

STEP = StepDefinition(
    name="encode",
    build_estimator=lambda setting, context: TableEncoder(),
    get_implied_setting=lambda context: True,
    describe_method=lambda setting: (
        "Categorical predictors were dummy-coded, and numeric predictors were kept continuous."
    ),
)
