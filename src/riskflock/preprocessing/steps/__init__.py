"""One module for each preprocessing step: its settings, its estimator and its `STEP` definition."""
