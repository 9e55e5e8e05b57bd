"""The options of the encoders that use a pretrained model, and what a run records about that model."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from htc_gym.utils.validation import Settings

Pooling = Literal["mean", "cls", "max", "last", "weighted-mean"]
Precision = Literal["float32", "int8"]


class Pin(Settings):
    """Which model a run was trained with, and how its folder said to use it.

    The defaults check no file, and are the settings of a model whose folder gives none.
    """

    commit: str | None = None
    sha256: dict[str, str] = Field(default_factory=dict)
    pooling: Pooling = "mean"
    length: PositiveInt = 256
    prefix: str = ""
    precision: Precision = "float32"  # On a CPU. A GPU always computes in its own floats.


class ModelOptions(Settings):
    model: str
    revision: str | None = None
    model_folder: str | None = None
    prefix: str | None = None
    pinned: Pin | None = None

    @property
    def source(self) -> str:
        """The name or folder to load the model from."""
        return self.model_folder or self.model

    @property
    def commit(self) -> str | None:
        """The commit that the run recorded, or else the revision that the user named."""
        if self.pinned and self.pinned.commit:
            return self.pinned.commit
        return self.revision


class HeadOptions(ModelOptions):
    window: PositiveInt = 256
    overlap: NonNegativeInt | None = None


class FineTuning(Settings):
    """How the evidence fine-tunes its model. The defaults suit a CPU."""

    head: Literal["token", "sequence"] = "token"
    layers: PositiveInt = 4
    folds: int = Field(default=3, ge=2)
    epochs: PositiveInt = 3
    learning_rate: PositiveFloat | None = None
    token_share: float = Field(default=0.5, gt=0, le=1)


class EmbeddingOptions(ModelOptions):
    pooling: Pooling | None = None
    precision: Precision | None = None

    @model_validator(mode="after")
    def _settings_need_a_model(self) -> Self:
        if self.model is None and (self.revision or self.prefix or self.pooling or self.precision):
            raise ValueError(
                "revision, prefix, pooling and precision apply to a pretrained model, and the encoder names none"
            )
        return self


class TuningOptions(EmbeddingOptions):
    fine_tune: FineTuning | None = None

    @field_validator("fine_tune", mode="before")
    @classmethod
    def _true_is_the_defaults(cls, value: Any) -> Any:
        if value is True:
            return {}
        if value is False:
            return None
        return value

    @model_validator(mode="after")
    def _tuning_needs_a_model(self) -> Self:
        if self.fine_tune and self.model is None:
            raise ValueError("fine_tune needs a pretrained model, as in evidence:MODEL")
        return self
