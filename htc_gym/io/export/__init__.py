"""Predictions and sheets, written for people and for other programs."""
