"""A new model from an old one, with more documents, corrections or a changed taxonomy."""

from typing import Any

from htc_gym.pipeline.feedback import Feedback
from htc_gym.pipeline.model import Model


def update_model(model: Model, feedback: Feedback | None, *arguments: Any, **options: Any) -> Model:
    raise NotImplementedError
