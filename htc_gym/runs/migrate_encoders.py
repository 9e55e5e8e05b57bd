"""Turns the stored state of the encoders into today's form.

A state is known by its keys and not by its run's version, since a run of format 2 may hold a copy of one of format 1.
"""

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.migrate_evidence import migrate_evidence
from htc_gym.runs.store import State
from htc_gym.utils.validation import validate

_WORD_ID_ENCODERS = ("word-ids", "textcnn", "han", "bow-cnn", "hlstm", "graph-cnn")
_PRETRAINED_ENCODERS = ("evidence", "frozen", "sequence", "token")


def migrate_encoders(state: State, config: TrainConfig, version: int) -> State:
    """Return the state of a built-in encoder in today's form, and that of a user's own as it is."""
    if version > 2:
        return state
    name = config.encoder.partition(":")[0]
    if name == "sparse" or name in _WORD_ID_ENCODERS:
        return _with_token_rules(state)
    if name == "lsa":
        return state | {"vectoriser": _with_token_rules(state["vectoriser"])}
    if name == "evidence":
        return state | {"vectorisers": [_with_token_rules(vectoriser) for vectoriser in state["vectorisers"]]}
    if name in ("sequence", "token"):
        return {"causal": False} | state  # Format 1 trained a sequence head on the first token of any model.
    if name == "run":
        inner_config = validate(TrainConfig, state["config"])
        inner = migrate_evidence(state["encoder"], inner_config, version)
        return state | {"encoder": migrate_encoders(inner, inner_config, version)}
    return state


def as_begun(config: TrainConfig) -> TrainConfig:
    """Return an unfinished run's settings in today's form.

    Format 1 recorded nothing of a pretrained model, and used every model as an empty record does.
    """
    if config.encoder.partition(":")[0] not in _PRETRAINED_ENCODERS or "pinned" in config.encoder_options:
        return config
    return config.model_copy(update={"encoder_options": config.encoder_options | {"pinned": {}}})


def _with_token_rules(state: State) -> State:
    """A vocabulary of format 1 does not name its rules, which are the first."""
    if "vocabulary" not in state:
        return state
    return {"token_rules": 1} | state
