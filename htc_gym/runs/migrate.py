"""Turns what an earlier release stored into today's form, as it is read. No other module knows an old format.

Formats 1, 2 and 3 are those of releases 0.1.0, 0.2.0 and 0.3.0. Nothing here writes to the run's folder.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State

FORMAT_VERSION = 3

# How a run of format 1 read its data. It must go on seeing the same splits and words.
_FORMAT_1_SETTINGS = {"split_by": "row", "blank_means_none": True, "join_sheets": False, "token_rules": 1}
# Up to format 2, every row counted as it stood, no word stood for an empty level, and a file gave RCV1's order.
_FORMAT_2_SETTINGS = {"verdict_column": "none", "missing_value": [""], "sorts_topics": False}
# Format 1 does not say which limits were inferred, so any may have been.
_FORMAT_1_RESULTS = {"inferred_limits": ["min_labels", "paths"]}
_FORMAT_2_UPDATE_REPORT: dict[str, Any] = {
    "odd": [],
    "lifted": {},
    "check": None,
    "at_random": 0,
    "taken_back": 0,
    "from_llm": 0,
}
_CHOSEN = 2  # `Origin.CHOSEN`
_WORD_ID_ENCODERS = ("word-ids", "textcnn", "han", "bow-cnn", "hlstm", "graph-cnn")
_PRETRAINED_ENCODERS = ("evidence", "frozen", "sequence", "token")


# Settings and results


def migrate_manifest(manifest: dict[str, Any], version: int) -> dict[str, Any]:
    """Migrate run.json, or the settings.json of an unfinished run, which has no results."""
    manifest = dict(manifest)
    is_finished = "results" in manifest
    if version <= 1:
        manifest["config"] = _FORMAT_1_SETTINGS | manifest["config"]
        manifest["label_texts"] = None
        if is_finished:
            manifest["results"] = _FORMAT_1_RESULTS | manifest["results"]
    if version <= 2:
        manifest["config"] = _FORMAT_2_SETTINGS | manifest["config"]
        if not is_finished:
            manifest.setdefault("label_texts", None)
        elif "update" in manifest["results"]:
            report = _FORMAT_2_UPDATE_REPORT | manifest["results"]["update"]
            manifest["results"] = manifest["results"] | {"update": report}
    return manifest


def as_begun(config: TrainConfig) -> TrainConfig:
    """Return an unfinished run's settings in today's form.

    Format 1 recorded nothing of a pretrained model, and used every model as an empty record does.
    """
    if config.encoder.partition(":")[0] not in _PRETRAINED_ENCODERS or "pinned" in config.encoder_options:
        return config
    return config.model_copy(update={"encoder_options": config.encoder_options | {"pinned": {}}})


def earlier_readings(config: TrainConfig) -> list[TrainConfig]:
    """Return the settings that read a run's data as an earlier release may have, with no setting to show it."""
    if config.encoding is not None or config.data is None:
        return []
    # Up to format 2, bad bytes were replaced, or were taken for a sign of Windows-1252.
    return [config.model_copy(update={"encoding": name}) for name in ("utf-8:replace", "cp1252:replace")]


# Encoders


def migrate_encoder(state: State, encoder: str, version: int) -> State:
    """Migrate the state of a built-in encoder. That of a user's own is returned as it is.

    Within formats 1 and 2, a state is known by its keys. A run of format 2 may hold a copy of a state of format 1.
    """
    if version > 2:
        return state
    name = encoder.partition(":")[0]
    if name == "sparse" or name in _WORD_ID_ENCODERS:
        return _with_token_rules(state)
    if name == "lsa":
        return state | {"vectoriser": _with_token_rules(state["vectoriser"])}
    if name == "evidence":
        return _migrate_evidence(state)
    if name in ("sequence", "token"):
        return {"causal": False} | state  # Format 1 trained a sequence head on the first token of any model.
    if name == "run":
        return state | {"encoder": migrate_encoder(state["encoder"], state["config"]["encoder"], version)}
    return state


def _with_token_rules(state: State) -> State:
    """A vocabulary of format 1 does not name its rules, which are the first."""
    if "vocabulary" not in state:
        return state
    return {"token_rules": 1} | state


def _migrate_evidence(state: State) -> State:
    if "index" not in state:
        state = _evidence_from_format_1(state)
    if "strategy" not in state:
        state = _evidence_from_format_2(state)
    vectorisers = [_with_token_rules(vectoriser) for vectoriser in state["vectorisers"]]
    if state["few_labels"] is not None:
        state["few_labels"] |= {"density": 0.0, "own_shifts": None}
        residuals = state["few_labels"]["residuals"]
        residuals["own_weights"] = np.zeros(residuals["coefficients"].shape[0], np.float32)
    return state | {"vectorisers": vectorisers, "landmarks": None, "offsets": None}


def _evidence_from_format_1(state: State) -> State:
    """Format 1 kept the states of the index and of all signals in one table, and had a simpler calibrator."""
    table = state["signals"]
    signals: State = {}
    if state["among_siblings"]:
        signals["siblings"] = {"weights": table["siblings"]}
    else:
        signals["svm"] = {"coefficients": table["svm"], "cost": 0.5}
        signals["kernel_ridge"] = {"coefficients": table["ridge"], "ridge": 0.2}
    signals["neighbours"] = {}
    if state["names"]:
        vectors, embeddings = state["names"]
        signals["names"] = {"vectors": vectors, "embeddings": embeddings}
    index = {"regions": table["regions"], "postings": table["postings"], "compared": 32}

    # These weights change nothing: a slot for each label, no bounds on the features, and no slopes.
    labels = len(state["calibrator"]["own.weight"])
    features = len(state["calibrator"]["centre"])
    neutral_weights = {
        "slots": np.arange(labels),
        "bounds": np.array([[-np.inf] * features, [np.inf] * features], np.float32),
        "slopes.weight": np.zeros((labels, features), np.float32),
    }
    return state | {"index": index, "signals": signals, "calibrator": state["calibrator"] | neutral_weights}


def _evidence_from_format_2(state: State) -> State:
    """In format 2, `among_siblings` meant that only candidates are scored, in either of the two ways."""
    state.pop("names", None)  # Left over from format 1
    if not state.pop("among_siblings"):
        strategy = "all_labels"
    elif state["index"]["regions"] is None:
        strategy = "hard_negatives"
    else:
        strategy = "among_siblings"
    defaults = {
        # Format 1 has no keys, and nor has such a run that was saved again in format 2. A key of 0 is unknown.
        "keys": np.zeros(state["gold"].shape[0], np.uint64),
        "keeps_documents": True,
        "tempers_disputes": False,
        "totals": None,
        "few_labels": None,
    }
    vectorisers = state["vectorisers"]
    if "spreads" in vectorisers[0]:  # The scaler of a table
        vectorisers = [{"gaps_are_given": False} | vectorisers[0]]
    return defaults | state | {"strategy": strategy, "vectorisers": vectorisers}


# Documents, the model and checkpoints


def migrate_documents(state: State, version: int) -> State:
    """Migrate the documents that a run keeps."""
    if version <= 2:
        for name in ("train", "dev", "test", "unlabelled"):
            if state[name]:
                state[name].setdefault("gaps", None)
    return state


def migrate_model(state: State, version: int) -> State:
    """Migrate what the model stores beside its agent's own state."""
    if version <= 2:
        _rename(state, {"filing": "assignable_labels", "record": "dev_record"})
        record = state.get("dev_record", {})
        _rename(record, {"ladders": "order", "reach": "limit", "least_familiarity": "min_familiarity"})
        _rename(record.get("order", {}), {"chances": "probabilities"})
        if record:
            record["profile"] = None
        if "corrections" in state:
            state["label_record"] = _label_record(state.pop("corrections"))
        if "belief" in state:
            state["belief"].setdefault("one_path", False)
            error = state["belief"].pop("error")
            state["belief"]["error_rates"] = [error, error]
    return state


def _label_record(corrections: State) -> State:
    """Format 2 kept only the latest word on each document, with no name or time. Its rows count as chosen ones."""
    zeros = np.zeros(len(corrections["keys"]), np.int64)
    return corrections | {
        "origins": np.full(len(zeros), _CHOSEN, np.int8),
        "names": {"values": [""], "positions": zeros},
        "times": zeros,
    }


def _rename(state: State, names: dict[str, str]) -> None:
    for old, new in names.items():
        if old in state:
            state[new] = state.pop(old)


def migrate_optimizer(state: State, rate_shares: Mapping[str, float | None], tables: Collection[str]) -> State:
    """Return the optimizer's state from a checkpoint, with Adam's moments by the name of their weights.

    Format 1 has a list of numbered moments for the dense weights and then, if the tables were sparse, one for those.
    The state's own shape shows that format. The version in checkpoints/settings.json does not, since a run that is
    resumed writes its new checkpoints beside that file.

    Args:
        rate_shares: The name of all the network's weights, in its order, each with its share of the learning rate.
        tables: The names of the tables that were built sparse.
    """
    if not isinstance(state["moments"], list):
        return state
    if len(state["moments"]) == 1:
        names_by_optimizer = [list(rate_shares)]
    else:
        dense_names = [name for name in rate_shares if name not in tables]
        sparse_names = [name for name in rate_shares if name in tables]
        names_by_optimizer = [dense_names, sparse_names]

    moments = {}
    for names, numbered_moments in zip(names_by_optimizer, state["moments"], strict=True):
        numbered_names = _in_format_1_order(names, rate_shares)
        for number, saved in numbered_moments:
            moments[numbered_names[number]] = saved
    return state | {"moments": moments}


def _in_format_1_order(names: list[str], rate_shares: Mapping[str, float | None]) -> list[str]:
    """Return the names as torch numbered them: group by group, with a group for each share of the learning rate."""
    groups = defaultdict(list)
    for name in names:
        groups[rate_shares[name]].append(name)
    ordered = []
    for group in groups.values():
        ordered += group
    return ordered
