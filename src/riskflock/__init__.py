"""Leak-free studies of swarm-initialised back-propagation networks on clinical tables."""

lazy from riskflock.errors import RiskflockError
lazy from riskflock.estimators import BPClassifier, BPRegressor
lazy from riskflock.io.typed_table import read_table
lazy from riskflock.lifecycle.loading import load_model
lazy from riskflock.preprocessing import BPImputer
lazy from riskflock.study.api import run_study
lazy from riskflock.study.study_result import StudyResult

__all__ = [
    "BPClassifier",
    "BPImputer",
    "BPRegressor",
    "RiskflockError",
    "StudyResult",
    "load_model",
    "read_table",
    "run_study",
]
