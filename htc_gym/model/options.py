"""What a prediction holds, and the options that change that."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from htc_gym.utils.validation import Settings

Prediction = dict[str, Any]
"""One line of `htc-gym predict`: a document's `id`, `labels` and `scores`, and what the options add."""


class PredictOptions(Settings):
    """What a prediction is to hold besides the model's own choice of labels, or in place of it."""

    top_k: int | None = Field(default=None, ge=1, description="Add this many likeliest labels, as `top`.")
    threshold: float | None = Field(default=None, gt=0, le=1, description="Give every label with at least this score.")
    precision: float | None = Field(default=None, gt=0, lt=1, description="Keep the deepest labels this often right.")
    why: bool = Field(default=False, description="Add the weightiest words and the nearest labelled documents.")

    @field_validator("top_k", "threshold", "precision", mode="before")
    @classmethod
    def _is_a_number(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError(f"top_k, threshold and precision take a number, not {given}")
        return given

    @model_validator(mode="after")
    def _has_one_threshold(self) -> Self:
        if self.threshold is not None and self.precision is not None:
            raise ValueError("give either threshold or precision: a promised precision sets its own threshold")
        return self


PLAIN = PredictOptions()
