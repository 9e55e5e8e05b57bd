"""The labelled documents that show how often a model is right, each with an answer that did not draw on its labels.

The dev split is one part of them. The default model also answers its training documents from out-of-fold evidence, so
those count too, as far as they are a fair sample. Shapes use N for documents and L for labels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.metrics import are_right_at
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.runs.store import State
from htc_gym.sparse.rows import row_lengths, stored
from htc_gym.taxonomy import Taxonomy

MOST_OUT_OF_FOLD = 3000
# Two sets of documents are pooled unless their accuracies are this many standard errors apart.
_STANDARD_ERRORS = 1.96


class OwnView(NamedTuple):
    """What a model makes of N documents by itself."""

    logits: sparse.csr_array  # (N, L), with an entry for each label placed
    ends: sparse.csr_array  # (N, L): the probabilities of the likeliest labels to file each document under directly

    def take(self, rows: np.ndarray) -> "OwnView":
        return OwnView(self.logits[rows], self.ends[rows])

    @staticmethod
    def join(views: Sequence["OwnView"]) -> "OwnView":
        return OwnView(*(sparse.vstack(parts, format="csr") for parts in zip(*views, strict=True)))


class OutOfFold(NamedTuple):
    """What a model would have made of N distinct documents, had it not learned them."""

    keys: np.ndarray  # Uint64 (N,) hashes, ascending
    view: OwnView

    @classmethod
    def of(cls, documents: Documents, view: OwnView, earlier: "OutOfFold | None" = None) -> Self:
        """Return the view of these documents, and any `earlier` one, which counts where both have a document."""
        keys = documents.hashes()
        if earlier is not None:
            keys = np.concatenate([earlier.keys, keys])
            view = OwnView.join([earlier.view, view])
        keys, rows = np.unique(keys, return_index=True)
        return cls(keys, view.take(rows))

    def get_state(self) -> State:
        return {"keys": self.keys, **self.view._asdict()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["keys"], OwnView(state["logits"], state["ends"]))

    def answers_for(self, split: Split, record: LabelRecord) -> "Validation":
        """Return those of the split's documents that it has, unless their gold is partly a guess."""
        hashes = split.documents.hashes()
        is_usable = np.isin(hashes, self.keys)
        rows, positions = record.find(split.documents)
        is_usable[rows] &= record.complete[positions] | (record.origins[positions] == Origin.TRAINING_FILE)
        rows = np.flatnonzero(is_usable)
        logits = self.view.logits[self.keys.searchsorted(hashes[rows])]
        return Validation(split.take(rows), logits, np.ones(len(rows), bool))


class Validation(NamedTuple):
    """N labelled documents, with the model's answers."""

    split: Split
    logits: sparse.csr_array  # (N, L), with an entry for each label placed
    is_learned: np.ndarray  # Bool (N,): whether it is a training document

    @classmethod
    def of_none(cls, like: Split) -> Self:
        empty = like.take(np.arange(0))
        return cls(empty, sparse.csr_array(empty.gold.shape), np.zeros(0, bool))

    @property
    def size(self) -> int:
        return len(self.split)

    @property
    def hashes(self) -> np.ndarray:
        return self.split.documents.hashes()

    @property
    def predicted(self) -> sparse.csr_array:
        return stored(self.logits)

    def take(self, rows: np.ndarray) -> "Validation":
        return Validation(self.split.take(rows), self.logits[rows], self.is_learned[rows])

    def plus(self, other: "Validation") -> "Validation":
        if not other.size:
            return self
        if not self.size:
            return other
        logits = sparse.vstack([self.logits, other.logits], format="csr")
        return Validation(Split.join([self.split, other.split]), logits, np.r_[self.is_learned, other.is_learned])

    def are_right(self, taxonomy: Taxonomy) -> np.ndarray:
        """Return bool `(N,)`: whether each answer is exactly the gold."""
        return are_right_at(self.predicted, self.split.gold, taxonomy, taxonomy.depth)

    def fair_part(self, record: LabelRecord, taxonomy: Taxonomy) -> "Validation":
        """Return dev, the rows that were drawn at random, and the training file's rows if those bear them out.

        Chosen rows never count. A training file that the model finds easier or harder is of another kind.
        """
        origins = record.origins_of(self.split.documents)
        is_fair = ~self.is_learned | (origins == Origin.RANDOM)
        from_files = self.is_learned & np.isin(origins, [Origin.TRAINING_FILE, Origin.FAIR_BATCH])
        is_right = self.are_right(taxonomy)
        if agree(is_right[is_fair], is_right[from_files]):
            is_fair |= from_files
        return self.take(np.flatnonzero(is_fair))


def agree(outcomes: np.ndarray, others: np.ndarray) -> bool:
    """Whether two samples of right and wrong answers may have the same accuracy. An empty one bears nothing out."""
    if not len(outcomes) or not len(others):
        return False
    pooled = np.concatenate([outcomes, others]).mean()
    standard_error = math.sqrt(pooled * (1 - pooled) * (1 / len(outcomes) + 1 / len(others)))
    return bool(abs(outcomes.mean() - others.mean()) <= _STANDARD_ERRORS * standard_error)


def confidences(
    scores: sparse.csr_array, taxonomy: Taxonomy, assignable: np.ndarray, level: int | None = None
) -> np.ndarray:
    """Return `(N,)`: each document's lowest score down to `level`. It is 0 if its labels stop short, or it has none.

    Args:
        scores: `(N, L)`, with an entry for each label placed.
        assignable: Bool `(L,)`: the labels that documents are filed under directly.
    """
    level = level or taxonomy.depth
    has_labels = row_lengths(scores) > 0
    lowest = np.zeros(scores.shape[0])
    if has_labels.any():
        values = np.where(taxonomy.levels[scores.indices] <= level, scores.data, 1)
        lowest[has_labels] = np.minimum.reduceat(values, scores.indptr[:-1][has_labels])
    deepest = taxonomy.deepest(stored(scores))
    return lowest * ~(deepest @ (~assignable & (taxonomy.levels < level)))
