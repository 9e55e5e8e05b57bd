"""A second model, for a corpus whose labelled documents are few, and so no fair sample.

People label the rows that a model doubts or gets wrong, or they work down a sorted file. The blend and the calibrator
share their weights among all labels, so such rows teach them to ignore the taxonomy and every label without documents.
The model here starts from the taxonomy's match and changes it only near the labelled documents. The two are averaged.

Shapes use N for documents and L for labels.
"""

import math
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.shortlist import Evidence
from htc_gym.evidence.signals.base import FAIRLY_COVERED, Batch, TrainingSet
from htc_gym.evidence.signals.taxonomy import TaxonomyMatch, best_guesses, centroids_of, row_shares
from htc_gym.evidence.solvers.residuals import Residuals
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import largest
from htc_gym.utils.arrays import chunks

# The blend takes over gradually, between these numbers of documents or of documents a label.
_DOCUMENTS = (2000, 4000)
_DOCUMENTS_PER_LABEL = (10, 20)
# It does not, while this share of all the texts may belong to labels with no documents.
_UNCOVERED = (FAIRLY_COVERED, 3 * FAIRLY_COVERED)
# The `density` goes from 0 to 1 between these numbers of unlabelled texts a label. Each pair below is for its two ends.
_UNLABELLED_PER_LABEL = (2, 12)
# Self-training helps only where a label draws several texts.
_SELF_TRAINING = (0.0, 8.0)
_FOLDS = 8
_SHIFTS_A_DOCUMENT = 16
# There, a few labelled ones also say more than the taxonomy does, apart from a label's very name. So the match's logits
# are scaled down, that of the best phrase is added, and the logits may stray further.
_POWER_OF_MATCH = (1.0, 0.4)
_WEIGHT_OF_PHRASE = (0.0, 4.0)
_VARIANCE = (50.0, 200.0)
# Until the blend takes over it has at most this share, which it gets on a text whose likely labels all have documents.
_SHARE_OF_BLEND = (0.7, 0.4)
# A softmax suits one label a document and only approximates more, so the share grows to this with their mean number.
_SHARE_ON_LABEL_SETS = 0.95
_LABELS_PER_DOCUMENT = (1.0, 1.3)
# The share of texts whose label the match is taken to miss altogether. It keeps every label within reach.
_UNMATCHED = 0.1
# Fewer documents than this with no label are odd rows, from which nothing is learned.
_FEWEST_WITH_NO_LABEL = 3
# Their share is estimated as if there were this many more documents, all with labels.
_PRIOR_DOCUMENTS = 20
_TINY = 1e-8
_CELLS_AT_ONCE = 4_000_000


def trust_in_blend(train: TrainingSet) -> float:
    """Return the blend's least share of the evidence, from 0 to 1. At 1 this model is not needed."""
    count = train.gold.shape[0]
    by_count = np.interp(count, _DOCUMENTS, (0, 1))
    by_density = np.interp(count / len(train.taxonomy), _DOCUMENTS_PER_LABEL, (0, 1))
    return float(max(by_count, by_density) * np.interp(train.uncovered_share(), _UNCOVERED, (1, 0)))


class FewLabelModel:
    """A softmax over the label that a text is filed under directly, with one more class for having no label."""

    def __init__(self, match: TaxonomyMatch, state: State) -> None:
        self.state = state
        self._match = match
        self._train = match.train
        self._residuals = Residuals(self._train.index.points, state["residuals"])
        self._has_documents = torch.as_tensor(_filed_under(self._train).sum(axis=0) > 0).float()

    @classmethod
    def fit(cls, match: TaxonomyMatch, trust: float) -> "FewLabelModel":
        """Fit to the training set, and then to what that says of any unlabelled texts."""
        unlabelled = match.train.unlabelled
        count = 0 if unlabelled is None else unlabelled.vectors.shape[0]
        density = float(np.interp(count / len(match.train.taxonomy), _UNLABELLED_PER_LABEL, (0, 1)))
        first = cls._solve(match, {"trust": trust, "density": density, "centroids": None, "own_shifts": None})
        if unlabelled is None or not density:
            return first
        return cls._solve(match, first.state | first._self_training(unlabelled))

    def _self_training(self, unlabelled: Points) -> State:
        """Return the `centroids` of the texts that it gives each label, and `own_shifts` of the training documents.

        A document's label draws its unlabelled neighbours into that label's centroid, and so would vouch for itself.
        Its sparse `(N, L)` shifts lead from those logits to the ones by centroids that were made without its fold.
        """
        vectors = self._train.index.points.vectors
        folds = [np.arange(vectors.shape[0])[start::_FOLDS] for start in range(_FOLDS)]
        guesses: list[list[sparse.csr_array]] = [[] for _ in range(1 + _FOLDS)]
        for rows in self._parts(unlabelled.vectors.shape[0]):
            points = unlabelled.take(rows)
            posteriors = self._residuals.posteriors_without(points, _prior(self._match, self.state, points), folds)
            for own_guesses, posterior in zip(guesses, posteriors, strict=True):
                own_guesses.append(best_guesses(posterior[:, :-1]))
        weight = _at_density(self.state, _SELF_TRAINING)
        centroids, *of_folds = (weight * centroids_of(own_guesses, unlabelled) for own_guesses in guesses)
        shifts = [
            largest(vectors[rows] @ (own - centroids), _SHIFTS_A_DOCUMENT)
            for rows, own in zip(folds, of_folds, strict=True)
        ]
        return {"centroids": centroids, "own_shifts": sparse.vstack(shifts, "csr")[np.concatenate(folds).argsort()]}

    def updated(self, match: TaxonomyMatch, change: Change) -> "FewLabelModel":
        """Fit to the changed training set. What the unlabelled texts taught stays, since they are not kept."""
        centroids = self.state["centroids"]
        if centroids is not None:
            centroids = change.widen_rows(centroids)
        return self._solve(match, self.state | {"centroids": centroids})

    def adjust(self, batch: Batch, blended: Evidence) -> Evidence:
        """Return new shortlists of the same size, which hold the likeliest labels by `mix`."""
        taxonomy = self._train.taxonomy
        size = blended.labels.shape[1]
        parts = []
        for rows in self._parts(len(batch.rows)):
            mixed = self.mix(batch.take(rows), blended.take(rows).to_sparse(len(taxonomy)).toarray())
            # A parent comes before a child of the same probability.
            ranked = (mixed.astype(np.float64) + _TINY) * (1 - 1e-5 * taxonomy.levels)
            labels = np.sort(np.argpartition(-ranked, size - 1)[:, :size])
            parts.append(Evidence(labels, np.take_along_axis(mixed, labels, 1)))
        return Evidence.join(parts)

    def mix(self, batch: Batch, blended: np.ndarray) -> np.ndarray:
        """Return the average of its own `(N, L)` probabilities and the blend's."""
        own_rows = batch.rows if batch.comparison.is_held_out else None
        filed = self._posterior(batch.points, own_rows)
        # The softmax is the probability of one draw, and a document has as many draws as it has labels.
        draws = self.state["labels_a_document"]
        one_draw = self._match.with_descendants(filed).clamp(max=1)
        own = -torch.expm1(draws * torch.log1p(-one_draw))
        own = self._match.with_near_copies(own, batch, np.arange(len(own)))

        trust = self.state["trust"]
        covered = (filed * self._has_documents).sum(1, keepdim=True)
        shares = (_at_density(self.state, _SHARE_OF_BLEND), _SHARE_ON_LABEL_SETS)
        largest_share = float(np.interp(draws, _LABELS_PER_DOCUMENT, shares))
        share = trust + (1 - trust) * largest_share * covered
        return torch.lerp(own, torch.as_tensor(blended).float(), share).numpy()

    @classmethod
    def _solve(cls, match: TaxonomyMatch, settings: State) -> "FewLabelModel":
        """`settings` hold the `trust` in the blend, the `density`, and what `_self_training` gives."""
        filed = _filed_under(match.train)
        sizes = filed.sum(axis=1)
        has_none = sizes == 0
        if has_none.sum() < _FEWEST_WITH_NO_LABEL:
            has_none[:] = False
        state = settings | {
            "no_label": float(max(has_none.sum() / (len(sizes) + _PRIOR_DOCUMENTS), _TINY)),
            "labels_a_document": float(max(sizes.sum() / max(np.count_nonzero(sizes), 1), 1)),
        }
        targets = row_shares(sparse.hstack([filed, sparse.csr_array(has_none[:, None])], format="csr"))
        residuals = Residuals.fit(
            match.train.index.points, partial(_prior, match, state), targets, _at_density(state, _VARIANCE)
        )
        return cls(match, state | {"residuals": residuals.state})

    def _posterior(self, points: Points, own_rows: np.ndarray | None) -> Tensor:
        """Return `(N, L)`: the probability that a label drawn from a text's own is each of these.

        `own_rows` are given for training documents, each of which is then left out.
        """
        prior = _prior(self._match, self.state, points)
        shifts = self.state["own_shifts"]
        if own_rows is not None and shifts is not None:
            rows = np.flatnonzero(own_rows < shifts.shape[0])  # An update's documents were never in the centroids.
            prior[rows, :-1] += torch.as_tensor(shifts[own_rows[rows]].toarray())
        return self._residuals.posterior(points, prior, own_rows)[:, :-1]

    def _parts(self, count: int) -> list[np.ndarray]:
        return chunks(np.arange(count), 1 + _CELLS_AT_ONCE // len(self._train.taxonomy))


def _filed_under(train: TrainingSet) -> sparse.csr_array:
    """Return the gold without the labels that a document has only as ancestors of others."""
    return train.gold * train.taxonomy.deepest(train.gold > 0)


def _at_density(state: State, ends: tuple[float, float]) -> float:
    return float(np.interp(state["density"], (0, 1), ends))


def _prior(match: TaxonomyMatch, state: State, points: Points) -> Tensor:
    """Return `(N, L + 1)` log probabilities, before the labelled documents' residuals. The last is of no label."""
    matched = match.untuned(points)
    logits = ((1 - _UNMATCHED) * matched + _UNMATCHED / matched.shape[1]).log()
    if state["density"]:
        logits = match.softened(
            logits, points, _at_density(state, _POWER_OF_MATCH), _at_density(state, _WEIGHT_OF_PHRASE)
        )
    if state["centroids"] is not None:
        logits += torch.as_tensor(dense_product(points.vectors, state["centroids"]))
    labelled = logits.log_softmax(1) + math.log1p(-state["no_label"])
    return pad(labelled, (0, 1), value=math.log(state["no_label"]))
