"""Turns the stored state of the encoders into today's form.

A state is known by its keys and not by its run's version, since a run of format 2 may hold a copy of one of format 1.
"""

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State

_WORD_ID_ENCODERS = ("word-ids", "textcnn", "han", "bow-cnn", "hlstm", "graph-cnn")
_PRETRAINED_ENCODERS = ("evidence", "frozen", "sequence", "token")


def migrate_encoders(state: State, config: TrainConfig, version: int) -> State:
    """Return the state of a built-in encoder in today's form, and that of a user's own as it is."""
    if version > 2:
        return state
    return _migrated(state, config.encoder)


def as_begun(config: TrainConfig) -> TrainConfig:
    """Return an unfinished run's settings in today's form.

    Format 1 recorded nothing of a pretrained model, and used every model as an empty record does.
    """
    if config.encoder.partition(":")[0] not in _PRETRAINED_ENCODERS or "pinned" in config.encoder_options:
        return config
    return config.model_copy(update={"encoder_options": config.encoder_options | {"pinned": {}}})


def _migrated(state: State, encoder: str) -> State:
    name = encoder.partition(":")[0]
    if name == "sparse" or name in _WORD_ID_ENCODERS:
        return _with_token_rules(state)
    if name == "lsa":
        return state | {"vectoriser": _with_token_rules(state["vectoriser"])}
    if name == "evidence":
        return state | {"vectorisers": [_with_token_rules(vectoriser) for vectoriser in state["vectorisers"]]}
    if name in ("sequence", "token"):
        return {"causal": False} | state  # Format 1 trained a sequence head on the first token of any model.
    if name == "run":
        return state | {"encoder": _migrated(state["encoder"], state["config"]["encoder"])}
    return state


def _with_token_rules(state: State) -> State:
    """A vocabulary of format 1 does not name its rules, which are the first."""
    if "vocabulary" not in state:
        return state
    return {"token_rules": 1} | state
