"""The second stage of the evidence, which learns from the signals' held-out scores, as in stacking.

A linear blend of the scores picks each document's shortlist, and the calibrator corrects the blend's logits there.
Shapes use N for documents, L for labels, C for a document's candidate labels and K for those on its shortlist.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from htc_gym.evidence.blend import SignalScores, fit_blend, map_in_parts, prior_blend
from htc_gym.evidence.calibrator import MOST_PAIRS, Calibrator
from htc_gym.evidence.shortlist import COUNTED_FACTS, Evidence, Shortlister, Shortlists
from htc_gym.evidence.signals.base import TrainingSet
from htc_gym.sparse.rows import values_at
from htc_gym.utils.arrays import Array, as_numpy
from htc_gym.utils.devices import seeded

# The pairs of a document and a label that the blend is fitted to.
_BLEND_PAIRS = 300_000
# The `coverage` from which the calibrator learns of single labels. With many documents it is lower, since what
# can be learned then outweighs the harm to the labels that have none.
_WELL_COVERED = 0.95
_WELL_COVERED_BY_MANY = 0.9
_MANY_DOCUMENTS = 10_000
# The features of this many shortlists fit a CPU's cache.
_LISTS_AT_ONCE = 128
# No probability is exactly 0, so that a sparse row keeps one entry for each place on its shortlist.
_LEAST_LOGIT = -60
_CPU = torch.device("cpu")


class Stacker:
    """Turns the signals' scores into the probabilities of each document's K likeliest labels.

    Attributes:
        blend: A weight for each of the signals' scores, and then a bias.
    """

    def __init__(self, train: TrainingSet, blend: np.ndarray, calibrator: Calibrator, shortlist_size: int) -> None:
        self.blend = blend
        self.calibrator = calibrator.to(train.index.device)
        self.shortlister = _make_shortlister(train, blend, shortlist_size)

    def predict(self, scores: SignalScores) -> Evidence:
        parts = []
        for lists in _shortlists(self.shortlister, scores):
            parts.append(self.to_evidence(lists, self.calibrator.correct(lists)))
        return Evidence.join(parts)

    def to_evidence(self, lists: Shortlists, logits: Array) -> Evidence:
        """Turn the calibrator's `(N, K)` logits into probabilities, with none above that of an ancestor."""
        labels = as_numpy(lists.labels)
        capped = self.shortlister.cap_by_ancestors(labels, as_numpy(logits))
        return Evidence(labels, special.expit(np.maximum(capped, _LEAST_LOGIT)))

    def blend_probabilities(self, scores: SignalScores) -> np.ndarray:
        """Return the `(N, C)` probabilities of the blend alone, which scores more labels than the shortlist holds."""
        return special.expit(self.shortlister.logits(as_numpy(scores.values)).astype(np.float64))


def untrained_stacker(train: TrainingSet, example: SignalScores, shortlist_size: int) -> Stacker:
    """Return the stacker for a corpus with no labelled documents. `example` shows which scores the signals give."""
    blend = prior_blend(example)
    (lists,) = _shortlists(_make_shortlister(train, blend, shortlist_size), example)
    with seeded(0, _CPU):
        calibrator = Calibrator.for_lists(len(train.taxonomy), lists)
    return Stacker(train, blend, calibrator, shortlist_size)


def fit_stacker(
    train: TrainingSet, score_held_out: Callable[[np.ndarray], SignalScores], shortlist_size: int
) -> tuple[Stacker, Evidence]:
    """Fit to the scores that `score_held_out` gives for training rows. Also return all rows' held-out evidence."""
    blend = _fit_blend_to_sample(train, score_held_out)
    shortlister = _make_shortlister(train, blend, shortlist_size)

    # The calibrator learns from the first documents. To it the rest are new.
    first, rest = np.split(np.arange(train.gold.shape[0]), [MOST_PAIRS // shortlist_size])
    parts = map_in_parts(lambda part: list(_shortlists(shortlister, score_held_out(part))), first, train)
    lists = Shortlists.join(chain.from_iterable(parts), len(first))
    gold = torch.as_tensor(_gold_at(train.gold, len(first), lists.labels), device=train.index.device)
    with seeded(0, _CPU), torch.enable_grad():
        calibrator = Calibrator.for_lists(len(train.taxonomy), lists).to(train.index.device)
        logits = calibrator.fit(lists, gold, _leaking_features(train, score_count=len(blend) - 1))
    stacker = Stacker(train, blend, calibrator, shortlist_size)

    evidence = []
    for batch in torch.arange(len(first)).split(_LISTS_AT_ONCE):
        evidence.append(stacker.to_evidence(lists.take(batch), logits[batch]))
    del lists  # Its memory is needed for scoring the rest.
    evidence += map_in_parts(lambda part: stacker.predict(score_held_out(part)), rest, train)
    return stacker, Evidence.join(evidence)


def _fit_blend_to_sample(train: TrainingSet, score_held_out: Callable[[np.ndarray], SignalScores]) -> np.ndarray:
    """The training rows are in random order, so the first ones are a fair sample."""
    labels_per_document = train.candidates or len(train.taxonomy)
    count = min(1 + _BLEND_PAIRS // labels_per_document, train.gold.shape[0])
    scores = score_held_out(np.arange(count))
    return fit_blend(scores, _gold_at(train.gold, count, scores.labels))


def _make_shortlister(train: TrainingSet, blend: np.ndarray, size: int) -> Shortlister:
    return Shortlister(train.taxonomy, train.totals["facts"], blend, size, train.index.device)


def _shortlists(shortlister: Shortlister, scores: SignalScores) -> Iterator[Shortlists]:
    values = as_numpy(scores.values)
    for start in range(0, len(values), _LISTS_AT_ONCE):
        rows = slice(start, start + _LISTS_AT_ONCE)
        candidates = None if scores.labels is None else as_numpy(scores.labels)[rows]
        yield shortlister(values[rows], candidates)


def _leaking_features(train: TrainingSet, score_count: int) -> slice | None:
    """While many labels have no documents, the features that count a label's documents give away which have it."""
    enough = _WELL_COVERED if train.gold.shape[0] < _MANY_DOCUMENTS else _WELL_COVERED_BY_MANY
    if train.coverage > enough:
        return None
    return slice(score_count, score_count + COUNTED_FACTS)  # A label's facts follow the signals' scores.


def _gold_at(gold: sparse.csr_array, count: int, labels: Tensor | None) -> np.ndarray:
    """Return the gold of the first `count` documents at their `(count, K)` labels, or at all labels."""
    if labels is None:
        return gold[:count].toarray()
    return values_at(gold, as_numpy(labels))
