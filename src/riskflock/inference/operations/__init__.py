"""The operations of a model document. Importing this package registers all of them."""

from riskflock.inference.operations import arithmetic, ensembles, estimators, preprocessing
from riskflock.inference.operations.base import Chain, OperationSpec

__all__ = ["Chain", "OperationSpec", "arithmetic", "ensembles", "estimators", "preprocessing"]
