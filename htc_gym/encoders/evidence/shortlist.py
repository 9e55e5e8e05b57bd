"""Each document's K likeliest labels, with the features that the calibrator reads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import Backend, RaggedRows, take_flat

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
    def __init__(
        self, taxonomy: Taxonomy, gold: sparse.csr_array, blend: np.ndarray, size: int, device: torch.device
    ) -> None:
        backend = self._backend = Backend(device)
        self._size = size
        self._blend, self._facts = (backend.array(part, torch.float32) for part in (blend, label_facts(taxonomy, gold)))
        self._parents, self._lineage = RaggedRows(taxonomy.parents, backend), RaggedRows(taxonomy.lineage, backend)
        self._below, self._above = (backend.array(part, torch.int64) for part in taxonomy.lineage.tocoo().coords)
        self._levels, self._top = backend.array(taxonomy.levels), backend.array(taxonomy.children[-1:].toarray()[0])
        self._table = backend.array(_relation_table(taxonomy)) if len(taxonomy) <= _MOST_TABLED else None

    def __call__(self, values: Tensor, candidates: Tensor | None) -> Shortlists:
        """Shortlist the `(N, C)` candidates, or all labels, by their `(N, C, S)` scores from the signals."""
        logits = self.blend(values)
        places = self._choose(logits, candidates)
        labels = places if candidates is None else candidates.gather(1, places)
        logits, relations = logits.gather(1, places), self._relations(labels)

        chances = logits.sigmoid()
        # The gap gives labels the same rank where only rounding separates them.
        rank = torch.searchsorted(-logits.sort(descending=True).values, -logits - _GAP).float().log1p()
        context = [logits, chances, rank, chances.sum(1, keepdim=True), logits.amax(1, keepdim=True)]
        kinds = relations.long()

        def by_relation(theirs: Tensor, reduce: str) -> Tensor:
            totals = theirs.new_zeros(*theirs.shape, 1 + len(RELATIONS))
            return totals.scatter_reduce_(2, kinds, theirs[:, None].expand_as(kinds), reduce)[..., 1:]

        features = [
            values.gather(1, places[..., None].expand(-1, -1, values.shape[2])),
            torch.nn.functional.embedding(labels, self._facts),
            torch.stack(torch.broadcast_tensors(*context), -1),
            by_relation(logits + 8, "amax"),
            by_relation(chances, "sum").sqrt(),
        ]
        return Shortlists(labels, logits, torch.cat(features, -1), relations)

    def blend(self, values: Tensor) -> Tensor:
        """Return `(N, C)` logits from the signals' `(N, C, S)` scores."""
        return (values.mT * self._blend[:-1, None]).sum(1) + self._blend[-1]

    def _choose(self, logits: Tensor, labels: Tensor | None) -> Tensor:
        """Return `(N, K)` positions. A label ranks just above the best below it, so a list holds its ancestors."""
        if labels is None:
            above, levels = self._above.expand(len(logits), -1), self._levels
            best = logits.scatter_reduce(1, above, logits.index_select(1, self._below), "amax")
        else:
            (below, above), levels = self._lineage.among(labels, labels), self._levels[labels]
            best = logits.flatten().scatter_reduce(0, above, take_flat(logits, below), "amax").view_as(logits)
        return (best.double() - 1e-6 * levels).topk(self._size, sorted=False).indices.sort().values

    def _relations(self, labels: Tensor) -> Tensor:
        if self._table is not None:
            return take_flat(self._table, (labels * len(self._table))[:, :, None] + labels[:, None])
        size, edges = labels.shape[1], self._parents.among(labels, labels)
        families = self._facts.new_zeros(*labels.shape, size + 1)  # Each label's parents, with the root last
        families.view(-1).index_fill_(0, edges[0] * (size + 1) + edges[1] % size, 1)
        families[..., size] = self._top[labels]
        relations = (families @ families.mT).clamp_(max=1).to(torch.uint8).mul_(SIBLING)
        for (lower, upper), up, down in (
            (self._lineage.among(labels, labels), ANCESTOR, DESCENDANT),
            (edges, PARENT, CHILD),
        ):
            relations.view(-1).index_fill_(0, lower * size + upper % size, up)
            relations.view(-1).index_fill_(0, upper * size + lower % size, down)
        relations.diagonal(dim1=1, dim2=2).zero_()
        return relations


def _relation_table(taxonomy: Taxonomy) -> np.ndarray:
    """Return uint8 `(L, L)`: what label j is to label i, or 0."""
    table = SIBLING * (taxonomy.children.T @ taxonomy.children).toarray().astype(bool).astype(np.uint8)
    for pairs, up, down in ((taxonomy.lineage, ANCESTOR, DESCENDANT), (taxonomy.children[:-1].T, PARENT, CHILD)):
        lower, upper = pairs.nonzero()
        table[lower, upper], table[upper, lower] = up, down
    np.fill_diagonal(table, 0)
    return table


def label_facts(taxonomy: Taxonomy, gold: sparse.csr_array) -> np.ndarray:
    """`(L, facts)`: each label's place in the taxonomy, and how the training documents use it."""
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
