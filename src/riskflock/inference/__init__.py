"""The model document, the cell parser and the scorer. NumPy is their only dependency.

Every MLflow model bundles a copy of this package.
"""
