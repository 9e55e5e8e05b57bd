"""Encoders by name."""

from pathlib import Path

from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.config.user_code import import_class
from htc_gym.encoders.base import Encoder
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError, suggest, unknown

# Named rather than imported, since some of them load torch.
_ENCODERS = {
    "lsa": "htc_gym.encoders.lsa:LsaEncoder",
    "sparse": "htc_gym.encoders.sparse_bag:SparseEncoder",
    "evidence": "htc_gym.evidence.encoder:EvidenceEncoder",
    "word-ids": "htc_gym.encoders.word_ids:WordIdsEncoder",
    "index": "htc_gym.encoders.index:IndexEncoder",
    "textcnn": "htc_gym.encoders.word_networks:TextCnnEncoder",
    "han": "htc_gym.encoders.word_networks:HanEncoder",
    "bow-cnn": "htc_gym.encoders.word_networks:BowCnnEncoder",
    "hlstm": "htc_gym.encoders.word_networks:HlstmEncoder",
    "graph-cnn": "htc_gym.encoders.word_networks:GraphCnnEncoder",
    "sequence": "htc_gym.encoders.transformer.heads:SequenceEncoder",
    "token": "htc_gym.encoders.transformer.heads:TokenEncoder",
    "frozen": "htc_gym.encoders.transformer.frozen:FrozenEncoder",
    "run": "htc_gym.encoders.trained_run:RunEncoder",
}


def is_user_encoder(encoder: str) -> bool:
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
    """An encoder that is not yet fitted. `NAME:MODEL` is short for the option `model`."""
    kind, options = encoder_class(config.encoder), config.encoder_options
    if not is_user_encoder(config.encoder):
        name, colon, model = config.encoder.partition(":")
        field = kind.Options.model_fields.get("model")
        if colon and field is None:
            raise InputError(f"the {name} encoder takes no model, but was given {model!r}")
        if field and not model and "model" not in options and (colon or field.is_required()):
            raise InputError(
                f"the {name} encoder needs a name or a folder, as in {name}:{'RUN' if name == 'run' else 'MODEL'}"
            )
        # A run keeps the full path of a model's folder among its options, and so loads from any working directory.
        if model and "model" not in options:
            options = {"model": str(Path(model).resolve()) if Path(model).is_dir() else model} | options
    encoder = kind(taxonomy, options, config.device)
    encoder.token_rules = config.token_rules
    encoder.keeps_documents = not isinstance(config, TrainConfig) or config.keep_documents
    return encoder
