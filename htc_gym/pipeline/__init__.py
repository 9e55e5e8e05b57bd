"""Whole jobs: training a model, predicting with it and evaluating it."""
