"""Completing predictions that stop at an inner label, for a run whose `level` asks for a full code in every row.

Shapes use N for documents and L for labels.
"""

import numpy as np
from scipy import sparse, special

from htc_gym.agents.base import Agent
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Features
from htc_gym.model.record import LabelRecord
from htc_gym.model.scope import are_blank
from htc_gym.sparse.rows import row_lengths, stored, with_rows, with_values
from htc_gym.taxonomy import Taxonomy, leaves
from htc_gym.utils.arrays import chunks

# Leaves that the agent has not scored would all tie. Their ancestors then decide, with this weight.
_WEIGHT_OF_ANCESTORS = 1e-9
_CELLS_AT_ONCE = 8_000_000


def stops_short(placed: sparse.csr_array, taxonomy: Taxonomy) -> np.ndarray:
    """Return bool `(N,)`: whether one of a document's paths ends above a leaf. `placed` has an entry for each label."""
    return taxonomy.deepest(stored(placed)) @ ~leaves(taxonomy)


def with_full_codes(
    agent: Agent,
    documents: Documents,
    features: Features,
    logits: sparse.csr_array,
    record: LabelRecord,
    was_asked: bool,
) -> sparse.csr_array:
    """Complete the `(N, L)` logits of the labels placed where those stop short, unless someone gave them so.

    Args:
        was_asked: Whether the labels rest on a reviewer's answers, and so must all stay.
    """
    taxonomy = agent.encoder.taxonomy
    is_short = stops_short(logits, taxonomy)
    if agent.config.min_labels:
        is_short |= (row_lengths(logits) == 0) & ~are_blank(documents)
    found_rows, positions = record.find(documents)
    is_short[found_rows[record.complete[positions]]] = False

    for rows in chunks(np.flatnonzero(is_short), 1 + _CELLS_AT_ONCE // taxonomy.lineage.nnz):
        _, all_logits = agent.predict(features[rows])
        verdicts = np.zeros(all_logits.shape, np.int8)
        for row, position in zip(*record.find(documents.take(rows)), strict=True):
            verdicts[row] = record.verdicts(position, taxonomy)
        # With one path, the likeliest leaf of all is more often right than the best below where the agent stopped.
        kept = stored(logits[rows]).toarray() & (was_asked or agent.config.paths != "one")
        logits = with_rows(logits, rows, full_codes(kept, all_logits, verdicts, taxonomy))
    return logits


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
