"""Each document's K likeliest labels, with the features that the calibrator reads.

Shapes use N for documents, L for labels, C for a document's candidate labels and S for the signals' scores.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.arrays import NUMPY, Array, RaggedRows, as_numpy, csr_of, on_device

# What one label can be to another. 0 is none of these.
PARENT = 1
CHILD = 2
SIBLING = 3
ANCESTOR = 4
DESCENDANT = 5
_RELATION_CODES = 6

COUNTED_FACTS = 3  # The first of `label_facts`, which come from the training documents
# Logits within this of each other share a rank, since only rounding may separate them.
_TIE = 1e-3
# Up to this many labels, the relations of all pairs are kept in a table.
_MOST_TABLED = 1024


class Shortlists(NamedTuple):
    """The calibrator's input for N documents."""

    labels: Tensor  # (N, K), ascending and closed over ancestors
    logits: Tensor  # (N, K), from the linear blend
    features: Tensor  # (N, K, F)
    relations: Tensor  # uint8 (N, K, K): what label j is to label i, or 0

    @classmethod
    def join(cls, parts: Iterable["Shortlists"], count: int) -> "Shortlists":
        """Concatenate parts that hold `count` documents in all.

        The tensors are filled in place. Many small parts, kept between large scratch arrays, would pin gigabytes.
        """
        whole: list[Tensor] = []
        start = 0
        for part in parts:
            if not whole:
                whole = [tensor.new_empty(count, *tensor.shape[1:]) for tensor in part]
            stop = start + len(part.labels)
            for target, tensor in zip(whole, part, strict=True):
                target[start:stop] = tensor
            start = stop
        return cls(*whole)

    def take(self, rows: Tensor) -> "Shortlists":
        return Shortlists(*(tensor.index_select(0, rows.to(tensor.device)) for tensor in self))


class Evidence(NamedTuple):
    """The encoder's output for N documents."""

    labels: np.ndarray  # (N, K), ascending and closed over ancestors
    probabilities: np.ndarray  # float32 (N, K), all above 0

    @classmethod
    def empty(cls, shortlist_size: int) -> "Evidence":
        return cls(np.zeros((0, shortlist_size), np.int64), np.zeros((0, shortlist_size), np.float32))

    @classmethod
    def join(cls, parts: list["Evidence"]) -> "Evidence":
        if len(parts) == 1:
            return parts[0]
        labels = np.concatenate([part.labels for part in parts])
        return cls(labels, np.concatenate([part.probabilities for part in parts]))

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.labels[rows], self.probabilities[rows])

    def to_sparse(self, width: int) -> sparse.csr_array:
        """Return the `(N, width)` probabilities, with K entries in each row."""
        starts = np.arange(0, self.labels.size + 1, self.labels.shape[1])
        return csr_of(self.probabilities.ravel(), self.labels.astype(np.int32).ravel(), starts, width)


class Shortlister:
    """Picks the shortlists by the blend, and works out their features.

    It works in NumPy, whose many small steps take far less time than torch's, and gives tensors on the device.

    Args:
        facts: As `label_facts` gives them.
        blend: A weight for each of the S scores, and then a bias.
    """

    def __init__(
        self, taxonomy: Taxonomy, facts: np.ndarray, blend: np.ndarray, size: int, device: torch.device
    ) -> None:
        self._size = size
        self._device = device
        self._blend = blend.astype(np.float32)
        self._facts = facts.astype(np.float32)
        self._levels = taxonomy.levels
        self._parents = RaggedRows(taxonomy.parents, NUMPY)
        self._lineage = RaggedRows(taxonomy.lineage, NUMPY)
        self._descendants = taxonomy.lineage.T.tocsr()  # A label counts as one of its own.
        self._is_top_level = taxonomy.children[-1:].toarray()[0]
        self._table = _relation_table(taxonomy) if len(taxonomy) <= _MOST_TABLED else None

    def __call__(self, scores: Array, candidates: np.ndarray | None) -> Shortlists:
        """Shortlist the `(N, C)` candidates, or all labels, by their `(N, C, S)` scores from the signals."""
        scores = as_numpy(scores)
        all_logits = self.logits(scores)
        rows = np.arange(len(scores))[:, None]
        places = self._best_places(all_logits, candidates)
        labels = places if candidates is None else candidates[rows, places]
        logits = all_logits[rows, places]
        relations = self._relations(labels)

        probabilities = special.expit(logits)
        features = [
            scores[rows, places],
            self._facts.take(labels, 0),
            _standing_in_list(logits, probabilities),
            *_relatives_features(logits, probabilities, relations),
        ]
        arrays = (labels, logits, np.concatenate(features, -1), relations)
        return Shortlists(*(on_device(array, self._device) for array in arrays))

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Return the blend's `(N, C)` logits for the signals' `(N, C, S)` scores."""
        # A matrix product would round a label's sum by its position, and so separate labels that are tied.
        return (scores.mT * self._blend[:-1, None]).sum(1) + self._blend[-1]

    def cap_by_ancestors(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the probabilities or logits of `(N, K)` ascending labels, with none above that of an ancestor."""
        lower, upper = self._lineage.among(labels, labels)
        capped = values.copy()
        np.minimum.at(capped.reshape(-1), lower, values.take(upper))
        return capped

    def _best_places(self, logits: np.ndarray, candidates: np.ndarray | None) -> np.ndarray:
        """Return `(N, K)` columns. A label ranks just above the best below it, so a list holds its ancestors."""
        if candidates is None:
            levels = self._levels
            below = self._descendants
            best = np.maximum.reduceat(logits.take(below.indices, 1), below.indptr[:-1], 1)
        else:
            levels = self._levels[candidates]
            lower, upper = self._lineage.among(candidates, candidates)
            best = logits.copy()
            np.maximum.at(best.reshape(-1), upper, logits.take(lower))
        # Stored runs depend on how torch settles a tie for the last place.
        places = torch.from_numpy(best - 1e-6 * levels).topk(self._size, sorted=False).indices
        return np.sort(places.numpy())

    def _relations(self, labels: np.ndarray) -> np.ndarray:
        """Return uint8 `(N, K, K)`: what label j is to label i, or 0."""
        if self._table is not None:
            return self._table.take((labels * len(self._table))[:, :, None] + labels[:, None])
        size = labels.shape[1]
        # These are positions in the flattened labels, so `% size` gives a place in a list.
        children, parents = self._parents.among(labels, labels)
        descendants, ancestors = self._lineage.among(labels, labels)

        has_parent = np.zeros((*labels.shape, size + 1), np.float32)  # The root is last.
        has_parent.put(children * (size + 1) + parents % size, 1)
        has_parent[..., size] = self._is_top_level[labels]
        stacked = torch.from_numpy(has_parent)  # torch multiplies stacks of matrices faster.
        relations = ((stacked @ stacked.mT).numpy() > 0) * np.uint8(SIBLING)

        relations.put(descendants * size + ancestors % size, ANCESTOR)
        relations.put(ancestors * size + descendants % size, DESCENDANT)
        relations.put(children * size + parents % size, PARENT)
        relations.put(parents * size + children % size, CHILD)
        relations.reshape(-1, size * size)[:, :: size + 1] = 0  # The diagonals
        return relations


def _standing_in_list(logits: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return `(N, K, 5)`: a label's logit, probability and rank, and its list's total probability and best logit."""
    ranks = (logits[:, :, None] > (logits + _TIE)[:, None]).sum(1, dtype=np.float32)
    standing = np.empty((*logits.shape, 5), np.float32)
    standing[..., 0] = logits
    standing[..., 1] = probabilities
    standing[..., 2] = np.log1p(ranks)
    standing[..., 3] = probabilities.sum(1, keepdims=True)
    standing[..., 4] = logits.max(1, keepdims=True)
    return standing


def _relatives_features(logits: np.ndarray, probabilities: np.ndarray, relations: np.ndarray) -> list[np.ndarray]:
    """Return two `(N, K, 5)` arrays: for each kind of relative, the best logit and the root of total probability."""
    size = logits.shape[1]
    pairs = np.flatnonzero(relations != 0)  # Positions in the flattened (N, K, K)
    cells = pairs // size * _RELATION_CODES + relations.take(pairs)  # In the flattened (N, K, codes)
    relatives = pairs // size**2 * size + pairs % size  # In the flattened (N, K)

    best = np.zeros((*logits.shape, _RELATION_CODES), np.float32)
    # Shifted, so that having no such relative looks like having a very unlikely one.
    np.maximum.at(best.reshape(-1), cells, (logits + 8).take(relatives))
    summed = np.zeros_like(best)
    np.add.at(summed.reshape(-1), cells, probabilities.take(relatives))
    return [best[..., 1:], np.sqrt(summed)[..., 1:]]


def _relation_table(taxonomy: Taxonomy) -> np.ndarray:
    """Return uint8 `(L, L)`: what label j is to label i, or 0."""
    share_a_parent = (taxonomy.children.T @ taxonomy.children).toarray().astype(bool)
    table = SIBLING * share_a_parent.astype(np.uint8)
    descendants, ancestors = taxonomy.lineage.nonzero()
    table[descendants, ancestors] = ANCESTOR
    table[ancestors, descendants] = DESCENDANT
    parents, children = taxonomy.children[:-1].nonzero()
    table[children, parents] = PARENT
    table[parents, children] = CHILD
    np.fill_diagonal(table, 0)
    return table


def label_facts(taxonomy: Taxonomy, gold: sparse.csr_array) -> np.ndarray:
    """Return `(L, 6)` features of the labels, from the `(N, L)` training gold, which is closed over ancestors.

    They are a label's log frequency, its log share of its commonest parent's documents, the share of its documents
    that also have one of its children, its level, the log of 1 + its number of children, and its number of parents.
    """
    children = taxonomy.children.astype(np.float64)  # (L + 1, L), with the root last
    # A label with no documents counts as having one, which is how a label of one looks to that document.
    frequency = np.maximum(gold.sum(axis=0, dtype=np.float64), 1)
    with_root = np.append(frequency, max(gold.shape[0], 1))
    parent_frequency = (children * with_root[:, None]).max(axis=0).toarray().ravel()
    has_a_child = (gold @ children[:-1].T) > 0
    facts = [
        np.log(frequency),
        np.log(frequency / parent_frequency),
        (gold * has_a_child).sum(axis=0) / frequency,
        taxonomy.levels,
        np.log1p(children[:-1].sum(axis=1)),
        children.sum(axis=0),
    ]
    return np.stack(facts, 1)
