"""Deciding which documents a person should see, and putting a trained model's questions to that person."""

from htc_gym.pipeline.promise import CannotPromise
from htc_gym.review.audit import Audit
from htc_gym.review.questions import Review

__all__ = ["Audit", "CannotPromise", "Review"]
