"""Utilities that do not depend on studies or models."""
