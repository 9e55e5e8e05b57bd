"""The limits that training adopts where the user set none."""

from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.envs.rules import target_labels
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.progress import log

# The key in a run's results for the names of the limits that training adopted.
INFERRED = "inferred_limits"


def infer_limits(config: TrainConfig, taxonomy: Taxonomy, listed: sparse.csr_array) -> dict[str, Any]:
    """The limits that every training document fits, and the reward's budget as a hard limit."""
    gold = target_labels(taxonomy, config, listed)
    found: list[tuple[str, Any, str]] = []
    subject = "Every training document" if gold.shape[0] else "Until some are labelled, a document"
    if gold.sum(axis=1).all():
        found.append(("min_labels", 1, f"{subject} has a label"))
    # On a DAG even one label may need several paths, so only documents can show that one is enough.
    if (gold.shape[0] or taxonomy.is_tree) and _all_on_one_path(taxonomy, gold):
        found.append(("paths", "one", f"{subject} follows one path"))
    if config.reward.budget is not None and config.reward.budget >= config.min_labels:
        found.append(("max_labels", config.reward.budget, "The reward has a budget"))

    limits = {}
    for key, value, reason in found:
        if key not in config.model_fields_set:
            limits[key] = value
            log.info("%s, so %s=%s. Set %s yourself to change that", reason, key, value, key)
    return limits


def limits_after(
    config: TrainConfig, results: dict[str, Any], taxonomy: Taxonomy, listed: sparse.csr_array
) -> dict[str, Any]:
    """Return the changes that lift each adopted limit which these documents do not fit. A user's own limit stays."""
    gold = target_labels(taxonomy, config, listed)
    lifted: dict[str, Any] = {"min_labels": 0} if config.min_labels == 1 and not gold.sum(axis=1).all() else {}
    lifted |= {"paths": "many"} if config.paths == "one" and not _all_on_one_path(taxonomy, gold) else {}
    # A run of format 1 does not say which it adopted.
    lifted = {key: value for key, value in lifted.items() if key in results.get(INFERRED, lifted)}
    for key, value in lifted.items():
        log.info("Not every document fits %s=%s now, so it becomes %s", key, getattr(config, key), value)
    return lifted


def _all_on_one_path(taxonomy: Taxonomy, gold: sparse.csr_array) -> bool:
    """Whether each document has one label that all its others are ancestors of."""
    if not gold.nnz:
        return True
    deepest = (gold * taxonomy.levels).tocsr().argmax(axis=1)
    return not (gold > taxonomy.lineage[np.ravel(deepest)]).nnz
