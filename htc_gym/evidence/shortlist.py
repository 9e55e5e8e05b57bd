"""Each document's K likeliest labels, with the features that the calibrator reads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, RaggedRows, as_numpy, on_device

PARENT, CHILD, SIBLING, ANCESTOR, DESCENDANT = RELATIONS = range(1, 6)

_GAP = 1e-3
_MOST_TABLED = 1024
COUNTED_FACTS = 3  # The first of `label_facts`, which come from the training documents


class Shortlists(NamedTuple):
    labels: Tensor  # (N, K), ascending and closed over ancestors
    logits: Tensor  # (N, K), from the linear blend
    features: Tensor  # (N, K, F)
    relations: Tensor  # uint8 (N, K, K): what label j is to label i, or 0

    def take(self, rows: Tensor) -> "Shortlists":
        return Shortlists(*(part.index_select(0, rows.to(part.device)) for part in self))


def concatenate(parts: Iterator[Shortlists], count: int) -> Shortlists:
    """Fill tensors in place. Many small parts, kept between large scratch arrays, would pin gigabytes of heap."""
    whole: list[Tensor] = []
    start = 0
    for lists in parts:
        whole = whole or [part.new_empty(count, *part.shape[1:]) for part in lists]
        for kept, part in zip(whole, lists, strict=True):
            kept[start : start + len(part)] = part
        start += len(lists.labels)
    return Shortlists(*whole)


def shortlist_size(gold: sparse.csr_array) -> int:
    sizes = gold.sum(axis=1) if gold.shape[0] else np.zeros(1)
    return int(min(gold.shape[1], max(24, min(4 * sizes.mean(), 96), 1.25 * np.quantile(sizes, 0.995))))


class Shortlister:
    """It works in NumPy, whose many small steps take far less time than torch's, and gives tensors on the device."""

    def __init__(
        self, taxonomy: Taxonomy, facts: np.ndarray, blend: np.ndarray, size: int, device: torch.device
    ) -> None:
        """`facts` are those of `label_facts`."""
        self._size, self._device = size, device
        self._blend, self._facts = (part.astype(np.float32) for part in (blend, facts))
        self._parents, self._lineage = RaggedRows(taxonomy.parents, NUMPY), RaggedRows(taxonomy.lineage, NUMPY)
        self._descendants = taxonomy.lineage.T.tocsr()  # A label counts as one of its own.
        self._levels, self._top = taxonomy.levels, taxonomy.children[-1:].toarray()[0]
        self._table = _relation_table(taxonomy) if len(taxonomy) <= _MOST_TABLED else None

    def __call__(self, values: Array, candidates: Array | None) -> Shortlists:
        """Shortlist the `(N, C)` candidates, or all labels, by their `(N, C, S)` scores from the signals."""
        values, candidates = as_numpy(values), None if candidates is None else as_numpy(candidates)
        logits = self._logits(values)
        chosen = np.arange(len(logits))[:, None], self._choose(logits, candidates)
        labels = chosen[1] if candidates is None else candidates[chosen]
        logits, relations = logits[chosen], self._relations(labels)
        features = [values[chosen], self._facts.take(labels, 0), *_context(logits, relations)]
        parts = labels, logits, np.concatenate(features, -1), relations
        return Shortlists(*(on_device(part, self._device) for part in parts))

    def blend(self, values: Array) -> Tensor:
        """Return `(N, C)` logits from the signals' `(N, C, S)` scores."""
        return torch.from_numpy(self._logits(as_numpy(values)))

    def capped(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the chances or logits of `(N, K)` ascending labels, with none above that of an ancestor."""
        lower, upper = self._lineage.among(labels, labels)
        capped = probabilities.copy()
        np.minimum.at(capped.reshape(-1), lower, probabilities.take(upper))
        return capped

    def _logits(self, values: np.ndarray) -> np.ndarray:
        # A matrix product would round a label's sum by its position, and so part labels that are tied.
        return (values.mT * self._blend[:-1, None]).sum(1) + self._blend[-1]

    def _choose(self, logits: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """Return `(N, K)` positions. A label ranks just above the best below it, so a list holds its ancestors."""
        if labels is None:
            below, levels = self._descendants, self._levels
            best = np.maximum.reduceat(logits.take(below.indices, 1), below.indptr[:-1], 1)
        else:
            (lower, upper), levels, best = self._lineage.among(labels, labels), self._levels[labels], logits.copy()
            np.maximum.at(best.reshape(-1), upper, logits.take(lower))
        # Stored runs depend on how torch settles a tie for the last place.
        return np.sort(torch.from_numpy(best - 1e-6 * levels).topk(self._size, sorted=False).indices.numpy())

    def _relations(self, labels: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return self._table.take((labels * len(self._table))[:, :, None] + labels[:, None])
        size, edges = labels.shape[1], self._parents.among(labels, labels)
        families = np.zeros((*labels.shape, size + 1), np.float32)  # Each label's parents, with the root last
        families.put(edges[0] * (size + 1) + edges[1] % size, 1)
        families[..., size] = self._top[labels]
        shared = torch.from_numpy(families)  # torch multiplies stacks of matrices faster.
        relations = ((shared @ shared.mT).numpy() > 0) * np.uint8(SIBLING)
        for (lower, upper), up, down in (
            (self._lineage.among(labels, labels), ANCESTOR, DESCENDANT),
            (edges, PARENT, CHILD),
        ):
            relations.put(lower * size + upper % size, up)
            relations.put(upper * size + lower % size, down)
        relations.reshape(-1, size * size)[:, :: size + 1] = 0
        return relations


def _context(logits: np.ndarray, relations: np.ndarray) -> list[np.ndarray]:
    """Return `(N, K, 5)` features: a label's standing in its list, and the best and sum of each kind of relative."""
    probabilities, size, kinds = special.expit(logits), logits.shape[1], 1 + len(RELATIONS)
    # The gap gives labels the same rank where only rounding separates them.
    ranks = (logits[:, :, None] > (logits + _GAP)[:, None]).sum(1, dtype=np.float32)
    standing = np.empty((*logits.shape, 5), np.float32)
    columns = logits, probabilities, np.log1p(ranks), probabilities.sum(1, keepdims=True), logits.max(1, keepdims=True)
    for place, column in enumerate(columns):
        standing[..., place] = column

    related = (relations != 0).reshape(-1).nonzero()[0]
    cells, relatives = related // size, related // size**2 * size + related % size
    cells = cells * kinds + relations.take(related)
    best, summed = totals = np.zeros((2, logits.size * kinds), np.float32)
    np.maximum.at(best, cells, (logits + 8).take(relatives))
    np.add.at(summed, cells, probabilities.take(relatives))
    np.sqrt(summed, out=summed)
    return [standing, *totals.reshape(2, *logits.shape, kinds)[..., 1:]]


def _relation_table(taxonomy: Taxonomy) -> np.ndarray:
    """Return uint8 `(L, L)`: what label j is to label i, or 0."""
    table = SIBLING * (taxonomy.children.T @ taxonomy.children).toarray().astype(bool).astype(np.uint8)
    for pairs, up, down in ((taxonomy.lineage, ANCESTOR, DESCENDANT), (taxonomy.children[:-1].T, PARENT, CHILD)):
        lower, upper = pairs.nonzero()
        table[lower, upper], table[upper, lower] = up, down
    np.fill_diagonal(table, 0)
    return table


def label_facts(taxonomy: Taxonomy, gold: sparse.csr_array) -> np.ndarray:
    """Return `(L, 6)` features of the labels, from the `(N, L)` training gold, which is closed over ancestors.

    They are a label's log frequency, its log share of its commonest parent's documents, the share of its documents
    that also have one of its children, its level, the log of 1 + its number of children, and its number of parents.
    """
    children = taxonomy.children.astype(np.float64)
    # A label with no documents counts as having one, which is how a label of one looks to that document.
    frequency = np.maximum(gold.sum(axis=0, dtype=np.float64), 1)
    parent_frequency = (children * np.r_[frequency, max(gold.shape[0], 1)][:, None]).max(axis=0).toarray().ravel()
    continued = (gold * ((gold @ children[:-1].T) > 0)).sum(axis=0)
    facts = [
        np.log(frequency),
        np.log(frequency / parent_frequency),
        continued / frequency,
        taxonomy.levels,
        np.log1p(children[:-1].sum(axis=1)),
        children.sum(axis=0),
    ]
    return np.stack(facts, 1)
