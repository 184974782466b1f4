"""scikit-learn estimators: swarm-initialized networks and a linear mixed model."""

from riskflock.estimators.classifier import BPClassifier
from riskflock.estimators.mixed import MixedModel
from riskflock.estimators.regressor import BPRegressor

__all__ = ["BPClassifier", "BPRegressor", "MixedModel"]
