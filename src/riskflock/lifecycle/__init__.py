"""Loading, scoring, serving, exporting, validating and promoting a registered model."""
