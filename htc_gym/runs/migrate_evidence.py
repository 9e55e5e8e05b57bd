"""Turns the stored state of the evidence into today's form."""

import numpy as np

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State


def migrate_evidence(state: State, config: TrainConfig, version: int) -> State:
    """Return the state of a run's encoder, with any evidence in it in today's form."""
    return _with_current_evidence(state, config.encoder)


def _with_current_evidence(state: State, encoder: str) -> State:
    name = encoder.partition(":")[0]
    if name == "run":
        return state | {"encoder": _with_current_evidence(state["encoder"], state["config"]["encoder"])}
    if name != "evidence":
        return state
    # The keys tell the format. The run's version does not, since `run:RUN` stored that run's state as it found it.
    if "index" not in state:
        state = _evidence_from_format_1(state)
    if "strategy" not in state:
        state = _evidence_from_format_2(state)
    return state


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
