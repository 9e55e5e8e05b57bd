"""Putting a trained model's questions to a person."""

from htc_gym.review.questions import Review

__all__ = ["Review"]
