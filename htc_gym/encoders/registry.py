"""Encoders by name, and the options that say which pretrained model a built-in one uses."""

from pathlib import Path
from typing import Any

from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.config.user_code import import_class
from htc_gym.encoders.base import Encoder
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, suggest, unknown
from htc_gym.utils.progress import log

# Named rather than imported, since some of them load torch.
_ENCODERS = {
    "lsa": "htc_gym.encoders.bag_of_words:LsaEncoder",
    "sparse": "htc_gym.encoders.bag_of_words:SparseEncoder",
    "evidence": "htc_gym.evidence:EvidenceEncoder",
    "word-ids": "htc_gym.encoders.word_ids:WordIdsEncoder",
    "index": "htc_gym.encoders.index:IndexEncoder",
    "textcnn": "htc_gym.encoders.word_ids:TextCnnEncoder",
    "han": "htc_gym.encoders.word_ids:HanEncoder",
    "bow-cnn": "htc_gym.encoders.word_ids:BowCnnEncoder",
    "hlstm": "htc_gym.encoders.word_ids:HlstmEncoder",
    "graph-cnn": "htc_gym.encoders.word_ids:GraphCnnEncoder",
    "sequence": "htc_gym.encoders.transformer.heads:SequenceEncoder",
    "token": "htc_gym.encoders.transformer.heads:TokenEncoder",
    "frozen": "htc_gym.encoders.transformer.embedder:FrozenEncoder",
    "run": "htc_gym.encoders.trained_run:RunEncoder",
}


def is_user_encoder(encoder: str) -> bool:
    """Whether the name is `module:Class` or `file.py:Class`, and not a built-in `NAME` or `NAME:MODEL`."""
    name, colon, _ = encoder.partition(":")
    return bool(colon) and name not in _ENCODERS


def encoder_class(encoder: str) -> type[Encoder]:
    name = encoder.partition(":")[0]
    if name not in _ENCODERS and not is_user_encoder(encoder):
        raise unknown("encoder", encoder, [*_ENCODERS, "module:Class"])
    try:
        return import_class(_ENCODERS.get(name, encoder), Encoder)  # type: ignore[type-abstract]
    except InputError as error:
        raise InputError(f"{error}.{suggest(name, _ENCODERS)}") from None


def make_encoder(config: EnvConfig, taxonomy: Taxonomy) -> Encoder:
    """Return an encoder that is not yet fitted."""
    kind = encoder_class(config.encoder)
    options = config.encoder_options
    if not is_user_encoder(config.encoder):
        options = _options_with_model(config, kind)
    encoder = kind(taxonomy, options, config.device)
    encoder.token_rules = config.token_rules
    encoder.keeps_documents = not isinstance(config, TrainConfig) or config.keep_documents
    return encoder


def _options_with_model(config: EnvConfig, kind: type[Encoder]) -> dict[str, Any]:
    """Return a built-in encoder's options. `NAME:MODEL` is short for the option `model`."""
    options = config.encoder_options
    name, colon, model = config.encoder.partition(":")
    field = kind.Options.model_fields.get("model")
    if field is None:
        if colon:
            raise InputError(f"the {name} encoder takes no model, but was given {model!r}")
        return options
    if "model" in options:
        return options
    if not model:
        if colon or field.is_required():
            placeholder = "RUN" if name == "run" else "MODEL"
            raise InputError(f"the {name} encoder needs a name or a folder, as in {name}:{placeholder}")
        return options
    if Path(model).is_dir():
        # A run keeps the full path of a model's folder among its options, and so loads from any working directory.
        model = str(Path(model).resolve())
    return {"model": model} | options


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
