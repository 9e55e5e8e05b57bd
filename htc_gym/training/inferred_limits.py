"""The limits that training adopts where the user set none, and when an update lifts them."""

from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.envs.rules import target_labels
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.progress import log

# The limits that documents can break, each with the value that lifts it.
_LIFTED = {"min_labels": 0, "paths": "many"}
# Fewer documents than either of these are odd rows, and no sign that the task has changed.
_MIN_TO_LIFT = 3
_SHARE_TO_LIFT = 0.02


def infer_limits(config: TrainConfig, taxonomy: Taxonomy, listed: sparse.csr_array) -> dict[str, Any]:
    """The limits that every training document fits, and the reward's budget as a hard limit."""
    gold = target_labels(taxonomy, config, listed)
    candidates: list[tuple[str, Any, str]] = []
    subject = "Every training document" if gold.shape[0] else "Until some are labelled, a document"
    if gold.sum(axis=1).all():
        candidates.append(("min_labels", 1, f"{subject} has a label"))
    # On a DAG even one label may need several paths, so only documents can show that one is enough.
    if (gold.shape[0] or taxonomy.is_tree) and not _on_several_paths(taxonomy, gold).any():
        candidates.append(("paths", "one", f"{subject} follows one path"))
    if config.reward.budget is not None and config.reward.budget >= config.min_labels:
        candidates.append(("max_labels", config.reward.budget, "The reward has a budget"))

    limits = {}
    for key, value, reason in candidates:
        if key not in config.model_fields_set:
            limits[key] = value
            log.info("%s, so %s=%s. Set %s yourself to change that", reason, key, value, key)
    return limits


def breaking_limits(config: TrainConfig, taxonomy: Taxonomy, listed: sparse.csr_array) -> dict[str, np.ndarray]:
    """Return, for `min_labels=1` and `paths=one` if they are in force, bool `(N,)`: the documents that break it."""
    gold = target_labels(taxonomy, config, listed)
    broken = {}
    if config.min_labels == 1:
        broken["min_labels"] = gold.sum(axis=1) == 0
    if config.paths == "one":
        broken["paths"] = _on_several_paths(taxonomy, gold)
    return broken


def limits_to_lift(
    config: TrainConfig, inferred: list[str], taxonomy: Taxonomy, listed: sparse.csr_array, documents: int
) -> dict[str, Any]:
    """Return the changes that lift each adopted limit which too many documents break. A user's own limit stays.

    A policy knows only the limits that it was trained under, so these changes need a new one.

    Args:
        inferred: The names of the limits that training adopted.
        listed: The labels of all the documents that may break a limit.
        documents: The number of training documents.
    """
    enough = max(_MIN_TO_LIFT, _SHARE_TO_LIFT * documents)
    broken = breaking_limits(config, taxonomy, listed)
    return {key: _LIFTED[key] for key in broken if key in inferred and broken[key].sum() >= enough}


def _on_several_paths(taxonomy: Taxonomy, gold: sparse.csr_array) -> np.ndarray:
    """Return bool `(N,)`: whether a document lacks one label that all its others are ancestors of."""
    if not gold.nnz:
        return np.zeros(gold.shape[0], bool)
    deepest = (gold * taxonomy.levels).tocsr().argmax(axis=1)
    return (gold > taxonomy.lineage[np.ravel(deepest)]).sum(axis=1) > 0
