"""Chooses the few labels of each document that are worth reasoning about together.

Shapes use N for documents, L for all labels and K for the labels in focus. Answers are int8, with 1 for yes and -1 for
no. Any other value tells nothing.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Backend, RaggedRows

# No label is thought impossible, or certain, before anyone has been asked.
FLOOR = 1e-5
# How many labels off the shortlist are in focus at a time.
_RESERVE = 8
# The smoothing of a label's rate, in documents.
_PRIOR_DOCUMENTS = 0.3


class Focus(NamedTuple):
    """K labels for each document, ascending and closed over ancestors."""

    labels: Tensor  # (N, K)
    priors: Tensor  # (N, K): each label's probability before any answer
    listed: Tensor  # bool (N, K): whether it is on the evidence's shortlist
    lineage: Tensor  # float (N, K, K): 1 where label j is label i or an ancestor of it
    parents: Tensor  # float (N, K, K): 1 where label j is a parent of label i
    others: Tensor  # (N,): how many labels out of focus are expected to apply

    def take(self, rows: Tensor) -> "Focus":
        return Focus(*(part.index_select(0, rows) for part in self))


def unlisted_rates(taxonomy: Taxonomy, evidence: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
    """Return `(L,)`: how often each label applies when its parents do and the shortlist has left it out."""
    parents = taxonomy.children.T.tocsr()  # (L, L + 1), with the root last
    gold = sparse.hstack([gold, np.ones((gold.shape[0], 1))], format="csr", dtype=np.float32)
    # A parent with few documents is taken to pass half of them on to one child or another.
    siblings = np.maximum.reduceat(np.diff(taxonomy.children.indptr)[parents.indices], parents.indptr[:-1])
    if not evidence.shape[0]:
        return (0.5 / siblings).astype(np.float32)
    documents, labels = evidence.nonzero()
    counts, edges = gold.sum(axis=0), RaggedRows(parents, Backend())
    missed = counts[:-1] - np.bincount(labels, gold[documents, labels], len(taxonomy))
    # For each edge, the documents that have the parent and whose shortlist lacks the child.
    owners, above = edges.pairs(labels)
    listed = sparse.csr_array((gold[documents[owners], above], (labels[owners], above)), parents.shape)
    probabilities = counts[parents.indices] - listed[parents.nonzero()]
    probabilities = np.minimum.reduceat(probabilities, parents.indptr[:-1])
    return (
        ((missed + _PRIOR_DOCUMENTS / (2 * siblings)) / (probabilities + _PRIOR_DOCUMENTS))
        .clip(0, 0.9)
        .astype(np.float32)
    )


class Spotlight:
    """Gives every label a rough probability from its parents', and puts the likeliest labels in focus.

    A label off the shortlist comes into focus once an answer confirms it or its parent, or rules out the others.
    """

    def __init__(self, taxonomy: Taxonomy, rates: np.ndarray, shortlist: int, backend: Backend) -> None:
        self.size, self._backend = min(shortlist + _RESERVE, len(taxonomy)), backend
        self._lineage, self._parents = RaggedRows(taxonomy.lineage, backend), RaggedRows(taxonomy.parents, backend)
        self._rates, self._levels = backend.array(rates), backend.array(taxonomy.levels, torch.float32)
        self._by_level = []
        for level in range(2, taxonomy.depth + 1):
            labels = np.flatnonzero(taxonomy.levels == level)
            places, above = taxonomy.parents[labels].nonzero()
            self._by_level.append([backend.array(part, torch.int64) for part in (labels, places, above)])

    def __call__(self, evidence: sparse.csr_array, answers: Tensor | None) -> Focus:
        given = self._backend.array(evidence.toarray())
        listed = given > 0
        priors = likely = self.spread(given, listed)
        confirmed = torch.zeros_like(listed)
        if answers is not None and answers.any():
            confirmed = self.with_ancestors(answers == 1)
            ruled_out = (answers == -1) & ~confirmed
            taken = given.masked_fill(ruled_out, 0).masked_fill(confirmed, 1)
            likely = self.spread(taken, listed | ruled_out | confirmed)
        # Confirmed labels come first, and then the shortlist. A rank is below a parent's, so no ancestor is left out.
        ranks = (likely + 1e-12).log() + 40 * listed + 80 * confirmed - 1e-3 * self._levels
        labels = ranks.topk(self.size).indices.sort().values
        chosen = priors.gather(1, labels)
        lineage, parents = (rows.links(labels).float() for rows in (self._lineage, self._parents))
        others = (likely.sum(1) - likely.gather(1, labels).sum(1)).clamp(min=0)
        return Focus(labels, chosen.clamp(FLOOR, 1 - FLOOR), listed.gather(1, labels), lineage, parents, others)

    def spread(self, probabilities: Tensor, known: Tensor, factors: Tensor | float = 1) -> Tensor:
        """Keep the `(N, L)` chances that are `known`, and give each other label its rate times its parents' chance.

        `factors` scale the rates. No chance ends above a parent's.
        """
        result = torch.where(
            known, probabilities, self._rates * factors
        ).T.contiguous()  # (L, N), so that a label is one row
        known = known.T
        for labels, places, above in self._by_level:
            ceiling = result[above]
            if len(above) > len(labels):
                index = places[:, None].expand_as(ceiling)
                ceiling = result.new_ones(len(labels), result.shape[1]).scatter_reduce_(0, index, ceiling, "amin")
            own = result[labels]
            result[labels] = torch.where(known[labels], own.minimum(ceiling), own * ceiling)
        return result.T

    def with_ancestors(self, chosen: Tensor) -> Tensor:
        """Close bool `(N, L)` label sets over ancestors."""
        rows, labels = chosen.nonzero(as_tuple=True)
        owners, above = self._lineage.pairs(labels)
        return torch.zeros_like(chosen).index_put_((rows[owners], above), chosen.new_ones(()))
