"""Runs and registered models in MLflow.

Every import of MLflow here is lazy, so that it happens within `apply_mlflow_environment`.
"""
