"""What every signal provides, and what it is given. Shapes use N for documents, L for labels and C for candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.corpus import Documents, coverage
from htc_gym.encoders.transformer.options import FineTuning
from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Featurizer, Points
from htc_gym.evidence.index.comparison import Comparison, TrainingIndex
from htc_gym.evidence.index.nearest import Nearest
from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.shortlist import label_facts
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy, leaves

# Up to this `uncovered_share`, the labels with no documents matter too little to change the method.
FAIRLY_COVERED = 0.05
# `label_noise` looks at this many documents, weighs their neighbours with this power, and stays in this range.
_NOISE_SAMPLE = 400
_NOISE_POWER = 4
_LEAST_NOISE = 0.4
_MOST_NOISE = 2.5

Columns = dict[str, Tensor | np.ndarray]
"""Scores by name, each `(N, L)` or `(N, C)`. A higher score must mean that the label is likelier."""


@dataclass
class TrainingSet:
    """What the encoder stores of its training data, and so what a signal has both when fitted and when loaded."""

    taxonomy: Taxonomy
    gold: sparse.csr_array  # (N, L), closed over ancestors. A document that came several times has its copies' mean
    index: TrainingIndex
    featurizer: Featurizer
    candidates: int | None  # C, if there are too many labels to score them all for every document
    fine_tune: FineTuning | None = None  # The encoder's option of that name
    keeps_documents: bool = True  # If not, `gold` and `index` are empty once the signals are fitted
    stored_totals: State | None = None  # The `totals` from before they were emptied
    # These two are not stored, so only `fit` may use them.
    unlabelled: Points | None = None
    dev: tuple[Points, sparse.csr_array] | None = None  # With its gold, and only if no training document has a label

    @cached_property
    def coverage(self) -> float:
        """An estimate of how often a new document's labels are among those that the training documents have."""
        return coverage(self.taxonomy, self.gold > 0)

    def uncovered_share(self) -> float:
        """Estimate the share of all the texts, labelled or not, whose label has no documents. Only `fit` may ask.

        It counts leaves and not documents, since a biased sample always seems to cover itself well.
        """
        if self.unlabelled is None:
            return 0.0
        unlabelled = self.unlabelled.vectors.shape[0]
        is_unused = self.gold.sum(axis=0)[leaves(self.taxonomy)] == 0
        return float(is_unused.mean() * unlabelled / (unlabelled + self.gold.shape[0]))

    @cached_property
    def commonest(self) -> np.ndarray:
        """The C commonest labels. Ancestors come first, being at least as common and higher up."""
        return np.lexsort((self.taxonomy.levels, -self.totals["counts"]))[: self.candidates or 0]

    @cached_property
    def totals(self) -> State:
        """What scoring needs of the whole gold: the number of `documents`, and labels' `counts` and `facts`."""
        if self.stored_totals:
            return self.stored_totals
        return {
            "documents": self.gold.shape[0],
            "counts": self.gold.sum(axis=0, dtype=np.float64),
            "facts": label_facts(self.taxonomy, self.gold),
        }


@dataclass
class Batch:
    """Documents to fit on or to score.

    Attributes:
        rows: Their positions in `comparison`. For training documents, these are their rows in the training set.
        candidates: `(N, C)` labels, ascending and closed over ancestors, once the labels have been pruned to them.
        nominations: By a signal's name, its `(N, L)` scores from 0 to 1 for the labels that it has put forward.
    """

    documents: Documents
    points: Points
    comparison: Comparison
    rows: np.ndarray
    candidates: np.ndarray | None = None
    nominations: dict[str, sparse.csr_array] = field(default_factory=dict)
    _nearest: list[Nearest] | None = None

    @classmethod
    def of(cls, documents: Documents, points: Points, index: TrainingIndex) -> "Batch":
        """Return the batch of these documents, which is compared with the index only when a signal asks."""
        return cls(documents, points, Comparison(index, points), np.arange(len(documents)))

    def take(self, rows: np.ndarray) -> "Batch":
        """Return the batch of some rows. What is known of their candidates and neighbours goes with them."""
        part = Batch(self.documents.take(rows), self.points.take(rows), self.comparison, self.rows[rows])
        if self.candidates is not None:
            part.candidates = self.candidates[rows]
            part.nominations = {name: scores[rows] for name, scores in self.nominations.items()}
            part._nearest = [near.take(rows) for near in self.nearest()]
        return part

    def adopt(self, parts: list["Batch"]) -> None:
        """Keep the candidates, nominations and neighbours of its parts, which were taken in order."""
        self.candidates = np.vstack([part.candidates for part in parts if part.candidates is not None])
        for name in parts[0].nominations:
            self.nominations[name] = sparse.vstack([part.nominations[name] for part in parts], format="csr")
        by_kind = zip(*(part.nearest() for part in parts), strict=True)
        self._nearest = [Nearest.concatenate(of_kind) for of_kind in by_kind]

    def nearest(self) -> list[Nearest]:
        """Return the nearest training documents, by sparse vector and then by any embedding."""
        if self._nearest is None:
            self._nearest = self.comparison.nearest(self.rows, self.points)
        return self._nearest

    def votes(self, gold: sparse.csr_array) -> sparse.csr_array:
        """Return `(N, L)`: the weighted share of each document's neighbours, of all kinds, that have each label."""
        by_kind = [near.mixture(gold.shape[0]) @ gold for near in self.nearest()]
        return sum(by_kind[1:], start=by_kind[0]) * np.float32(1 / len(by_kind))


def label_noise(batch: Batch, gold: sparse.csr_array) -> float:
    """Return the factor by which to raise the usual penalty on weights, given the batch of all training documents.

    In a Gaussian model, the best penalty is in proportion to the variance that cannot be explained over the variance
    that can. Both are estimated from the neighbours' votes. In a small corpus those fail for want of neighbours,
    however clean the labels are, so there the factor is 1.
    """
    if len(batch.rows) <= WHOLE:
        return 1.0
    near = batch.take(np.arange(_NOISE_SAMPLE)).nearest()[0]
    votes = near.mixture(gold.shape[0], _NOISE_POWER) @ gold
    targets = gold[:_NOISE_SAMPLE].toarray()
    unexplained = np.square(targets - votes).mean(0).sum()
    explained = targets.var(0).sum() - unexplained
    factor = 0.8 * (unexplained / max(explained, 1e-9)) ** 0.75
    # Rounded, so that the last bits of a sum, which depend on the number of threads, change nothing.
    return round(float(np.clip(factor, _LEAST_NOISE, _MOST_NOISE)), 1)


class Signal(ABC):
    """One source of scores for a document's labels. The encoder blends the columns of all its signals.

    Several threads may call `score` or `score_held_out` at once, with different batches.

    Attributes:
        name: What a stored run knows it by. It must never change.
        uses_labels: Whether it learns from labelled documents. If so, it is left out while there are none.
        needs_texts: Whether `fit` reads the training texts, which the training set does not keep. Such a signal is
            fitted only once, so `score_held_out` must also work after `set_state` and `update`.
        needs_documents: Whether its state or its scoring holds anything of single documents. If so, it is left out
            with `keep_documents=false`.
        needs_candidates: Whether `fit` reads the batch's candidates. The signals before it then nominate them first.
    """

    name: ClassVar[str]
    uses_labels: ClassVar[bool] = True
    needs_texts: ClassVar[bool] = False
    needs_documents: ClassVar[bool] = True
    needs_candidates: ClassVar[bool] = False

    def __init__(self, train: TrainingSet) -> None:
        self.train = train
        self.device = train.index.device
        self._state: State = {}

    def tensor(self, values: np.ndarray) -> Tensor:
        """Return an array as a tensor on this signal's device."""
        return torch.as_tensor(values, device=self.device)

    def applies(self) -> bool:
        """Return whether to use this signal with this training set. It is asked before `fit`."""
        return True

    def prior_weights(self) -> dict[str, float]:
        """Return the blend's weights for its columns before any data, where they are not 0.

        They are all that a corpus of a few documents has to go on.
        """
        return {}

    @abstractmethod
    def fit(self, batch: Batch) -> None:
        """Learn from the batch of all training documents, whose labels are `self.train.gold`."""

    @abstractmethod
    def score_held_out(self, batch: Batch) -> Columns:
        """Score training documents, after `fit`. No row may draw on that document's own labels."""

    @abstractmethod
    def score(self, batch: Batch) -> Columns:
        """Score new documents, with the same columns in the same order as `score_held_out`."""

    def update(self, old: "Signal", change: Change) -> None:
        """Take the place of `old`, which was fitted before the training set changed and must stay as it is.

        Only `score` need work afterwards. A signal that cannot do this is updated by training the run again.
        """
        raise NotImplementedError

    def nominate(self, batch: Batch) -> None:  # noqa: B027
        """Put labels forward before any signal scores the batch. It is called if there are too many to score all."""

    def probabilities(self, batch: Batch) -> np.ndarray | None:
        """Return approximate `(N, L)` probabilities if it can, by which to rank labels that are not candidates."""
        return None

    def get_state(self) -> State:
        """Return all that `score` needs beyond the training set, as JSON values and arrays."""
        return self._state

    def set_state(self, state: State) -> None:
        """Restore what `get_state` returned. `fit` may end by calling this too."""
        self._state = state
