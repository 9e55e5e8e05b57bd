"""Setting the options that say which pretrained model a run uses, for whichever built-in encoder has them."""

from pathlib import Path
from typing import Any

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.registry import encoder_class, is_user_encoder
from htc_gym.runs.migrate_encoders import as_begun as as_begun
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def with_model_folder(config: TrainConfig, folder: Path | None) -> TrainConfig:
    """Return the settings with their pretrained model read from `folder`."""
    if folder is None:
        return config
    if not folder.is_dir():
        raise InputError(f"{folder}: no such model folder")
    names_model = ":" in config.encoder or bool(config.encoder_options.get("model"))
    if is_user_encoder(config.encoder) or not names_model:
        log.warning("Ignoring the model folder %s: the %s encoder names no pretrained model", folder, config.encoder)
        return config
    return _with_option(config, "model_folder", str(folder.resolve()))


def with_pin(config: TrainConfig, encoder: Encoder) -> TrainConfig:
    """Return the settings with the fitted encoder's record of its model, so that a resumed run uses the same one."""
    pin = encoder.options.model_dump(mode="json", include={"pinned"}).get("pinned")
    return _with_option(config, "pinned", pin)


def _with_option(config: TrainConfig, name: str, value: Any) -> TrainConfig:
    """Return the settings with this encoder option set, if the encoder is a built-in one that has it."""
    if is_user_encoder(config.encoder) or name not in encoder_class(config.encoder).Options.model_fields:
        return config
    return config.model_copy(update={"encoder_options": config.encoder_options | {name: value}})
