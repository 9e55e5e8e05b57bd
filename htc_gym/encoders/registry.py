"""Encoders by name."""

from pathlib import Path

from htc_gym.encoders.base import Encoder
from htc_gym.errors import InputError, unknown
from htc_gym.runs.config import EnvConfig
from htc_gym.runs.user_code import import_object
from htc_gym.taxonomy import Taxonomy

# Named rather than imported, since some of them load torch.
_ENCODERS = {
    "lsa": "htc_gym.encoders.lsa:LsaEncoder",
    "sparse": "htc_gym.encoders.sparse_bag:SparseEncoder",
    "evidence": "htc_gym.encoders.evidence.encoder:EvidenceEncoder",
    "word-ids": "htc_gym.encoders.word_ids:WordIdsEncoder",
    "index": "htc_gym.encoders.index:IndexEncoder",
}


def make_encoder(config: EnvConfig, taxonomy: Taxonomy) -> Encoder:
    """An encoder that is not yet fitted. `NAME:MODEL` is short for the option `model`."""
    name, colon, model = config.encoder.partition(":")
    if name not in _ENCODERS:
        raise unknown("encoder", config.encoder, _ENCODERS)
    encoder_class = import_object(_ENCODERS[name])
    if colon and "model" not in encoder_class.Options.model_fields:
        raise InputError(f"the {name} encoder takes no model, but was given {model!r}")
    # A run keeps the full path of a model's folder among its options, and so loads from any working directory.
    named = {"model": str(Path(model).resolve()) if model and Path(model).is_dir() else model} if colon else {}
    return encoder_class(taxonomy, named | config.encoder_options, config.device)
