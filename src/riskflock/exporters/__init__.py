"""Conversion of fitted steps and estimators to the operations of a model document.

An exporter is found by the name of the object's class and reads only attributes. The same code
therefore converts a live pipeline and the attribute holders that `migrations` reads from a pickle.
"""

from riskflock.exporters.estimators import export_estimator
from riskflock.exporters.preprocessing import export_steps

__all__ = ["export_estimator", "export_steps"]
