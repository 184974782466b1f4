"""Random forests and gradient boosting on binned features, which share one compiled tree learner.

Unlike XGBoost's, the learner bounds the number of rows in a leaf, which protects their outcomes.
"""
