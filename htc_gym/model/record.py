"""The record of which person said what about which document, and when. It overrules the model on those documents.

llm_answers.py holds the part that a language model said.
"""

from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, Final, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.runs.store import State
from htc_gym.sparse.rows import row_lengths, stored, with_rows, with_values
from htc_gym.taxonomy import Taxonomy, marked

MODEL: Final = "model"
LLM: Final = "llm"
PERSON: Final = "person"


class Origin(IntEnum):
    """How a document came to be labelled, which decides whether it may show how good a model is."""

    TRAINING_FILE = 0  # The run was first trained with it
    FAIR_BATCH = 1  # It came in a batch that is like the other documents
    CHOSEN = 2  # Someone chose it, perhaps for being hard
    RANDOM = 3  # `pick` drew it at random


def positions_of(keys: np.ndarray, ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the `keys` that are among the `ascending` ones, and the first position of each in those."""
    if not len(ascending):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    positions = np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)
    rows = np.flatnonzero(ascending[positions] == keys)
    return rows, positions[rows]


@dataclass(frozen=True, eq=False)
class LabelRecord:
    """M entries, each of which is what someone said about one document. A document is known by its hash.

    A document's entries come together, the latest first, and that one stands.

    Attributes:
        keys: Uint64 `(M,)` hashes, ascending.
        yes: Bool `(M, L)`: the labels that apply, closed over ancestors.
        no: Bool `(M, L)`: labels that do not apply, and so nor does anything below them. None is also in `yes`.
        complete: Bool `(M,)`: whether `yes` is all of a document's labels, and not only single answers.
        held_out: Bool `(M,)`: whether a document is in dev or test, where it must be scored as if it were unknown.
        origins: Int8 `(M,)`: each document's `Origin`.
        names: `(M,)` strings: who it was, or "" if no name was given.
        times: Int64 `(M,)`: seconds since 1970, or 0 if that is not known.
    """

    keys: np.ndarray
    yes: sparse.csr_array
    no: sparse.csr_array
    complete: np.ndarray
    held_out: np.ndarray
    origins: np.ndarray
    names: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, yes: sparse.csr_array, **columns: Any) -> Self:
        """Return entries that are a nameless person's complete labels, except as `columns` say.

        Each of those is a field's values, or one value for all the entries.
        """
        no = columns.pop("no", sparse.csr_array(yes.shape, dtype=bool))
        defaults = {
            "complete": (True, bool),
            "held_out": (False, bool),
            "origins": (Origin.CHOSEN, np.int8),
            "names": ("", object),
            "times": (0, np.int64),
        }
        filled = {name: np.full(len(keys), columns.get(name, value), kind) for name, (value, kind) in defaults.items()}
        return cls(keys, yes, no, **filled)

    @classmethod
    def empty(cls) -> Self:
        return cls.of(np.zeros(0, np.uint64), sparse.csr_array((0, 0), dtype=bool))

    @classmethod
    def of_training_rows(cls, split: Split, taxonomy: Taxonomy) -> Self:
        """Return an entry for each distinct document of a training file, unless its copies' labels differ."""
        keys, first_rows, copy_of = np.unique(split.documents.hashes(), return_index=True, return_inverse=True)
        gold = taxonomy.close(split.gold)
        differs = row_lengths(gold != gold[first_rows[copy_of]]) > 0
        agreed = np.setdiff1d(np.arange(len(keys)), copy_of[differs])
        return cls.of(keys[agreed], gold[first_rows[agreed]], origins=Origin.TRAINING_FILE)

    @classmethod
    def of_partly_labelled(cls, corpus: Corpus) -> Self:
        """Return the labels of a file that is still being labelled. Its dev and test rows stay open to be scored."""
        if not corpus.unlabelled or not len(corpus.train):
            return cls.empty()
        record = cls.of_training_rows(corpus.train, corpus.taxonomy)
        scored = np.concatenate([corpus.dev.documents.hashes(), corpus.test.documents.hashes()])
        return record.take(np.flatnonzero(~np.isin(record.keys, scored)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def get_state(self) -> State:
        values, positions = np.unique(self.names, return_inverse=True)
        return vars(self) | {"names": {"values": values.tolist(), "positions": positions}}

    @classmethod
    def from_state(cls, state: State) -> Self:
        names = np.array(state["names"]["values"], object)[state["names"]["positions"]]
        return cls(**state | {"names": names})

    # Changing it

    def followed_by(self, later: "LabelRecord") -> "LabelRecord":
        """Return the entries of both. One of `later` that only repeats what stands is left out."""
        if not len(self):
            return later
        if not len(later):
            return self
        later = later.take(np.flatnonzero(~self._repeated_by(later)))
        columns = {}
        for field in fields(self):
            parts = [getattr(later, field.name), getattr(self, field.name)]
            columns[field.name] = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
        both = LabelRecord(**columns)
        return both.take(np.argsort(both.keys, kind="stable"))

    def _repeated_by(self, later: "LabelRecord") -> np.ndarray:
        rows, positions = self.find_keys(later.keys)
        new = later.take(rows)
        old = self.take(positions)
        has_other_labels = row_lengths((new.yes != old.yes) + (new.no != old.no)) > 0
        is_by_another = ((new.names != old.names) & (new.names != "")) | (old.times == 0)
        is_repeated = np.zeros(len(later), bool)
        is_repeated[rows] = ~has_other_labels & ~is_by_another & (new.complete == old.complete)
        return is_repeated

    def without(self, positions: np.ndarray) -> Self:
        return self.take(np.setdiff1d(np.arange(len(self)), positions))

    def with_origin(self, keys: np.ndarray, origin: Origin) -> Self:
        return replace(self, origins=np.where(np.isin(self.keys, keys), np.int8(origin), self.origins))

    def for_scoring(self) -> Self:
        """Return the entries that may count in a score, which leaves out the held-out documents."""
        if not self.held_out.any():
            return self
        return self.take(np.flatnonzero(~np.isin(self.keys, self.keys[self.held_out])))

    # Looking documents up

    def standing(self) -> Self:
        """Return the one entry of each document that stands."""
        return self.take(np.unique(self.keys, return_index=True)[1])

    def find(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `documents` that have entries, and the position of the entry that stands for each."""
        return self.find_keys(documents.hashes() if len(self) else self.keys)

    def find_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return positions_of(keys, self.keys)

    def are_settled(self, documents: Documents) -> np.ndarray:
        """Return bool `(N,)`: whether a person has given all of each document's labels."""
        rows, positions = self.find(documents)
        is_settled = np.zeros(len(documents), bool)
        is_settled[rows] = self.complete[positions]
        return is_settled

    def origins_of(self, documents: Documents) -> np.ndarray:
        """Return the `(N,)` origins of labelled documents. One with no entry is from the training file."""
        rows, positions = self.find(documents)
        origins = np.full(len(documents), Origin.TRAINING_FILE, np.int8)
        origins[rows] = self.origins[positions]
        return origins

    def sources_of(self, documents: Documents, scores: sparse.csr_array) -> np.ndarray:
        """Return who each document's labels are from, given their `(N, L)` scores. If the model chose any, it is."""
        sources = np.full(len(documents), MODEL, object)
        rows, positions = self.find(documents)
        if len(rows):
            placed = stored(scores)[rows]
            are_all_confirmed = (row_lengths(placed) > 0) & (row_lengths(placed > self.yes[positions]) == 0)
            is_theirs = self.complete[positions] | are_all_confirmed
            sources[rows[is_theirs]] = PERSON
        return sources

    def history(self, key: np.uint64, taxonomy: Taxonomy) -> list[dict[str, Any]]:
        """Return a document's entries as JSON values, beginning with the one that stands."""
        entries = []
        for position in range(self.keys.searchsorted(key), self.keys.searchsorted(key, "right")):
            seconds = int(self.times[position])
            entries.append(
                {
                    "source": PERSON,
                    "by": self.names[position] or None,
                    "time": datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None,
                    "at_random": bool(self.origins[position] == Origin.RANDOM),
                    "labels": [taxonomy.labels[label] for label in sorted(marked(self.yes, position))],
                    "denied": [taxonomy.labels[label] for label in sorted(marked(self.no, position))],
                    "complete": bool(self.complete[position]),
                }
            )
        return entries

    # Overruling the model

    def verdicts(self, position: int, taxonomy: Taxonomy) -> np.ndarray:
        """Return int8 `(L,)` for one entry: 1 where a label applies, -1 where it does not, and 0 if that is open."""
        verdicts = np.zeros(len(taxonomy), np.int8)
        if self.complete[position]:
            verdicts[:] = -1
        else:
            verdicts[taxonomy.lineage @ self.no[[position]].toarray()[0]] = -1
        verdicts[marked(self.yes, position)] = 1
        return verdicts

    def overrule(self, documents: Documents, logits: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
        """Return the `(N, L)` logits of the labels placed, without the denied ones. A confirmed one's is infinite."""
        rows, positions = self.find(documents)
        if not len(rows):
            return logits
        yes = self.yes[positions]
        placed = stored(logits)[rows]
        open_labels = placed.multiply(~self.complete[positions, None]) > self.no[positions] @ taxonomy.lineage.T
        labels = sparse.csr_array(open_labels + yes)
        labels.sort_indices()
        values = np.zeros(0, logits.dtype)
        if labels.nnz:
            entries = labels.nonzero()
            values = np.where(yes[entries], np.inf, logits[rows][entries]).astype(logits.dtype)
        return with_rows(logits, rows, with_values(labels, values))

    def overrule_probabilities(self, documents: Documents, probabilities: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
        """Set the settled entries of `(N, L)` probabilities to 1 or 0, in place, and return them."""
        rows, positions = self.find(documents)
        for row, position in zip(rows, positions, strict=True):
            verdicts = self.verdicts(position, taxonomy)
            probabilities[row] = np.where(verdicts == 0, probabilities[row], verdicts == 1)
        return probabilities
