"""Each document's likeliest labels, described for the calibrator."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse, special
from torch import Tensor

from htc_gym.arrays import Backend, Ragged
from htc_gym.taxonomy import Taxonomy

PARENT, CHILD, SIBLING, ANCESTOR, DESCENDANT = RELATIONS = range(1, 6)

# Before any data, trust the SVM and the kernel ridge. It is all that a corpus of a few documents has to go on.
_PRIOR_WEIGHTS, _PRIOR_BIAS, _PRIOR_STRENGTH = (2.0, 4.0), -1.5, 2.0


class Shortlists(NamedTuple):
    labels: Tensor  # (N, K), closed over ancestors
    logits: Tensor  # (N, K), from the linear blend
    features: Tensor  # (N, K, F)
    relations: Tensor  # uint8 (N, K, K): what label j is to label i, or 0


def shortlist_size(gold: sparse.csr_array) -> int:
    sizes = gold.sum(axis=1)
    return int(min(gold.shape[1], max(24, min(6 * sizes.mean(), 96), 1.25 * np.quantile(sizes, 0.995))))


def fit_blend(signals: Tensor, gold: np.ndarray) -> np.ndarray:
    """Logistic regression from `(N, L, S)` signals, shared by all labels: S weights, then the bias."""
    inputs = np.c_[signals.flatten(0, 1).cpu().numpy(), np.ones(gold.size)]
    targets = gold.ravel()
    prior = np.zeros(inputs.shape[1])
    prior[: len(_PRIOR_WEIGHTS)], prior[-1] = _PRIOR_WEIGHTS, _PRIOR_BIAS

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = inputs @ weights, weights - prior
        value = np.logaddexp(0, logits).sum() - logits @ targets + _PRIOR_STRENGTH * away @ away / 2
        return value / len(gold), ((special.expit(logits) - targets) @ inputs + _PRIOR_STRENGTH * away) / len(gold)

    # Leaving a document out lowers its own labels' scores a little. A negative weight could learn to read that.
    bounds = [(0, None)] * (len(prior) - 1) + [(None, None)]
    return optimize.minimize(loss, prior, jac=True, bounds=bounds, options={"maxiter": 60}).x


class Shortlister:
    def __init__(
        self, taxonomy: Taxonomy, gold: sparse.csr_array, blend: np.ndarray, size: int, device: torch.device
    ) -> None:
        backend = self._backend = Backend(device)
        self._size = size
        self._blend = backend.array(blend)
        self._children, self._lineage = Ragged(taxonomy.children, backend), Ragged(taxonomy.lineage, backend)
        self._below, self._above = (backend.array(part, torch.int64) for part in taxonomy.lineage.tocoo().coords)
        self._levels = backend.array(taxonomy.levels)
        self._facts = backend.array(_label_facts(taxonomy, gold))

    def __call__(self, signals: Tensor) -> Shortlists:
        """In float64, from `(N, L, S)` signals."""
        signals = signals.double()
        logits = signals @ self._blend[:-1] + self._blend[-1]
        # A label ranks as high as the best below it and wins the tie, so a shortlist holds all its own ancestors.
        best_below = logits.scatter_reduce(1, self._above.expand(len(logits), -1), logits[:, self._below], "amax")
        labels = (best_below - 1e-6 * self._levels).sort(descending=True, stable=True).indices[:, : self._size]
        logits, relations = logits.gather(1, labels), self._relations(labels)

        chances = logits.sigmoid()
        rank = (logits[:, None] > logits[:, :, None]).sum(2).double().log1p()
        context = [logits, chances, rank, chances.sum(1, keepdim=True), logits.amax(1, keepdim=True)]
        for relation in RELATIONS:
            related = relations == relation
            context += [(related * (logits[:, None] + 8).relu()).amax(2), (related * chances[:, None]).sum(2).sqrt()]
        own = signals.gather(1, labels[..., None].expand(-1, -1, signals.shape[2]))
        features = torch.cat([own, self._facts[labels], torch.stack(torch.broadcast_tensors(*context), -1)], -1)
        return Shortlists(labels, logits, features, relations)

    def _relations(self, labels: Tensor) -> Tensor:
        (count, size), root = labels.shape, len(self._levels)
        # Each label's place in its document's shortlist. The extra place takes all that are not listed.
        places = labels.new_full((count, root), size).scatter_(1, labels, self._backend.arange(size).expand(count, -1))

        def linked(table: Ragged, nodes: Tensor) -> Tensor:
            owners, others = table.pairs(nodes.flatten())
            links = self._backend.zeros((nodes.numel(), size + 1), torch.bool)
            links[owners, places[owners // nodes.shape[1], others]] = True
            return links.view(count, -1, size + 1)[..., :size]

        children = linked(self._children, torch.nn.functional.pad(labels, (0, 1), value=root))
        ancestors = linked(self._lineage, labels)
        relations = self._backend.zeros((count, size, size), torch.uint8)
        for relation, links in (
            (SIBLING, children.mT.float() @ children.float() > 0),
            (ANCESTOR, ancestors),
            (DESCENDANT, ancestors.mT),
            (CHILD, children[:, :size]),
            (PARENT, children[:, :size].mT),
        ):
            relations.masked_fill_(links, relation)
        relations.diagonal(dim1=1, dim2=2).zero_()
        return relations


def _label_facts(taxonomy: Taxonomy, gold: sparse.csr_array) -> np.ndarray:
    """`(L, facts)`: each label's place in the taxonomy, and how the training documents use it."""
    children = taxonomy.children.astype(np.float64)
    # A label with no documents counts as having one, which is how a label of one looks to that document.
    frequency = np.maximum(gold.sum(axis=0, dtype=np.float64), 1)
    parent_frequency = (children * np.r_[frequency, gold.shape[0]][:, None]).max(axis=0).toarray().ravel()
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
