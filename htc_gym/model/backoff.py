"""Backing off: giving up a document's least probable labels, so that it stops at an ancestor that is more likely right.

Shapes use N for documents and L for labels.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.sparse.rows import largest, row_lengths, row_numbers, stored, with_values
from htc_gym.taxonomy import Taxonomy, leaves

# Probabilities are summed as integer multiples of 1 / UNITS, so that no result depends on the rest of its batch.
UNITS = 10_000


class BackoffParams(NamedTuple):
    """How readily labels are given up.

    A document keeps the labels that maximise the expected number of right ones, less `penalty` times the amount by
    which the probabilities of the deepest ones fall short of `target`. A mistake counts once however deep it is, so a
    step that gains four levels may take more risk than one that gains a single level.
    """

    penalty: float
    target: float


class BackoffOrder(NamedTuple):
    """The labels of N documents, each document's most probable first. Every prefix holds its labels' ancestors.

    A step is one label of one document. All arrays but `starts` have one entry a step.
    """

    starts: np.ndarray  # (N + 1,): each document's first step
    labels: np.ndarray
    probabilities: np.ndarray
    replaced: np.ndarray  # The step at which a descendant takes this label's place among the deepest, or -1

    @classmethod
    def of(cls, probabilities: sparse.csr_array, taxonomy: Taxonomy) -> Self:
        """Order the stored entries of `(N, L)` probabilities, none of which may be above an ancestor's."""
        rows = row_numbers(probabilities)
        levels = taxonomy.levels[probabilities.indices]
        order = np.lexsort((probabilities.indices, levels, -probabilities.data, rows))
        labels = probabilities.indices[order].astype(np.int64)
        starts = probabilities.indptr.astype(np.int64)
        return cls(starts, labels, probabilities.data[order], _replacing_steps(rows, labels, taxonomy))

    @property
    def sizes(self) -> np.ndarray:
        """The number of steps of each document."""
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """The document that each step belongs to."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def ranks(self) -> np.ndarray:
        """The position of each step within its document, from 0."""
        return np.arange(len(self.labels)) - self.starts[self.rows]

    @property
    def units(self) -> np.ndarray:
        """The probabilities as integer multiples of 1 / UNITS."""
        return np.rint(self.probabilities * UNITS).astype(np.int64)

    def over_deepest(self, values: np.ndarray) -> np.ndarray:
        """Return, for each step, the sum of integer `values` over the deepest labels if that step is the last."""
        changes = values.astype(np.int64)
        is_replaced = self.replaced >= 0
        np.subtract.at(changes, self.replaced[is_replaced], changes[is_replaced])
        return self._running_sums(changes)

    def at_last(self, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Return `(N,)`: the value at the last of each document's `kept` steps, or 0 if it keeps none."""
        last_steps = np.where(kept > 0, self.starts[:-1] + kept - 1, -1)
        return np.append(values, 0)[last_steps]

    def kept(self, candidates: list[BackoffParams]) -> np.ndarray:
        """Return `(candidates, N)`: how many steps each document keeps under each of these parameters."""
        units = self.units
        expected_right = self._running_sums(units)
        deepest_right = self.over_deepest(units)
        deepest_count = self.over_deepest(np.ones_like(units))
        rows = self.rows
        prefix_sizes = self.ranks + 1
        has_steps = self.sizes > 0
        first_steps = self.starts[:-1][has_steps]

        kept = np.zeros((len(candidates), len(has_steps)), np.int32)
        best = np.zeros(len(has_steps))
        for index, params in enumerate(candidates):
            shortfall = params.target * UNITS * deepest_count - deepest_right
            utility = expected_right - params.penalty * shortfall
            best[has_steps] = np.maximum.reduceat(utility, first_steps).clip(min=0)
            kept[index, has_steps] = np.maximum.reduceat(prefix_sizes * (utility >= best[rows]), first_steps)
        return kept

    def _running_sums(self, values: np.ndarray) -> np.ndarray:
        """Return the cumulative sums, starting again at each document."""
        totals = np.r_[0, np.cumsum(values)]
        return totals[1:] - totals[self.starts[:-1]].repeat(self.sizes)


def _replacing_steps(rows: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Return, for each step, the first step of its document that is a descendant, or -1."""
    count = len(labels)
    keys = rows * len(taxonomy) + labels
    by_key = np.argsort(keys)

    # Look up the step of each ancestor of each step.
    steps, ancestors = taxonomy.lineage[labels].nonzero()
    ancestor_keys = rows[steps] * len(taxonomy) + ancestors
    ancestor_steps = by_key[np.searchsorted(keys[by_key], ancestor_keys).clip(max=count - 1)]
    is_listed = (keys[ancestor_steps] == ancestor_keys) & (ancestor_steps != steps)

    replacing = np.full(count, count)
    np.minimum.at(replacing, ancestor_steps[is_listed], steps[is_listed])
    return np.where(replacing < count, np.maximum(replacing, np.arange(count)), -1)


def assignable_labels(taxonomy: Taxonomy, gold: list[sparse.csr_array]) -> np.ndarray:
    """Return bool `(L,)`: the labels that a document can be filed under directly.

    These are the leaves, and the inner labels at which some document's gold labels end.
    """
    assignable = leaves(taxonomy)
    for labels in gold:
        assignable[taxonomy.deepest(labels).indices] = True
    return assignable


def end_probabilities(probabilities: sparse.csr_array, assignable: np.ndarray, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return the `(N, L)` probability that a path ends at each assignable label: its own, less its children's."""
    of_children = probabilities @ taxonomy.parents
    ends = ((probabilities - of_children).maximum(0) * assignable).tocsr()
    ends.eliminate_zeros()
    return ends


def likeliest_ends(
    shortlists: sparse.csr_array, assignable: np.ndarray, taxonomy: Taxonomy, count: int
) -> sparse.csr_array:
    """Return the `(N, L)` `end_probabilities` of up to `count` labels a document.

    In a deep taxonomy, most of a shortlist is ancestors. So what an ancestor's listed children leave of its
    probability is shared out among the other labels below it, if those are few.
    """
    below = (taxonomy.lineage.T * assignable).tocsr().astype(np.float32)
    sizes = below.sum(axis=1)
    left_over = end_probabilities(shortlists, ~assignable & (sizes <= count), taxonomy)
    shared_out = (left_over / sizes.clip(min=1)).tocsr() @ below
    unlisted = shared_out - shared_out * stored(shortlists)
    return largest(end_probabilities(shortlists, assignable, taxonomy) + unlisted, count).astype(np.float32)


def implying_labels(taxonomy: Taxonomy, assignable: np.ndarray) -> np.ndarray:
    """Return `(L,)`: the highest label from which each follows with certainty, which for most labels is itself.

    An only child follows from its parent if no document is filed under that parent directly.
    """
    children = taxonomy.children
    has_one_child = row_lengths(children)[:-1] == 1
    parents = np.flatnonzero(has_one_child & ~assignable)
    only_children = children.indices[children.indptr[parents]]
    has_one_parent = row_lengths(taxonomy.parents)[only_children] == 1

    implying = np.arange(len(taxonomy))
    implying[only_children[has_one_parent]] = parents[has_one_parent]
    while not np.array_equal(implying[implying], implying):  # Follow chains of only children.
        implying = implying[implying]
    return implying


def with_implied(probabilities: sparse.csr_array, implying: np.ndarray) -> sparse.csr_array:
    """Raise the stored `(N, L)` probabilities to those of the labels that imply them, which are no safer to stop at."""
    if not probabilities.nnz:
        return probabilities
    of_implying = probabilities[row_numbers(probabilities), implying[probabilities.indices]]
    raised = np.maximum(probabilities.data, of_implying)
    return with_values(probabilities, raised)
