"""Completing predictions that stop at an inner label, for a run whose `level` asks for a full code in every row.

Shapes use N for documents and L for labels.
"""

import numpy as np
from scipy import sparse, special

from htc_gym.sparse.rows import stored, with_values
from htc_gym.taxonomy import Taxonomy, leaves

# Leaves that the agent has not scored would all tie. Their ancestors then decide, with this weight.
_WEIGHT_OF_ANCESTORS = 1e-9


def stops_short(placed: sparse.csr_array, taxonomy: Taxonomy) -> np.ndarray:
    """Return bool `(N,)`: whether one of a document's paths ends above a leaf. `placed` has an entry for each label."""
    labels = stored(placed)
    return taxonomy.deepest(labels) @ ~leaves(taxonomy)


def full_codes(kept: np.ndarray, logits: np.ndarray, verdicts: np.ndarray, taxonomy: Taxonomy) -> sparse.csr_array:
    """Take each path down to its likeliest leaf, and return the logits with an entry for each label then placed.

    Args:
        kept: Bool `(N, L)`: the labels that must stay. A document with none gets the likeliest leaf of all.
        logits: `(N, L)`.
        verdicts: `(N, L)`: 1 for a label that was confirmed, -1 for one that was ruled out, and else 0.
    """
    logits = taxonomy.cap_by_parents(np.where(verdicts == 1, np.inf, logits))
    probabilities = special.expit(logits.astype(np.float64))
    merits = probabilities + _WEIGHT_OF_ANCESTORS * (probabilities @ taxonomy.lineage.T)
    merits[~leaves(taxonomy) | (verdicts == -1) @ taxonomy.lineage.T] = -1

    chosen = kept | (verdicts == 1)
    rows, ends = taxonomy.deepest(chosen).nonzero()
    without_labels = np.flatnonzero(~chosen.any(axis=1))
    on_branches = np.where(taxonomy.lineage.T.tocsr()[ends].toarray(), merits[rows], -1)
    for own_rows, own_merits in ((rows, on_branches), (without_labels, merits[without_labels])):
        has_leaf = own_merits.max(axis=1) >= 0
        chosen[own_rows[has_leaf], own_merits.argmax(axis=1)[has_leaf]] = True
    placed = taxonomy.close(chosen)
    return with_values(placed, logits[placed.nonzero()])
