"""What people have said about particular documents. It overrules the model on those documents."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy


@dataclass(frozen=True, eq=False)
class Corrections:
    """The settled labels of M distinct documents, which are known by their hashes.

    Attributes:
        keys: Uint64 `(M,)` hashes, ascending.
        yes: Bool `(M, L)`: the labels that apply, closed over ancestors.
        no: Bool `(M, L)`: labels that do not apply, and so nor does anything below them. None is also in `yes`.
        complete: Bool `(M,)`: whether `yes` is all of a document's labels, and not only single answers.
        held_out: Bool `(M,)`: whether a document is in dev or test, where it must be scored as if it were unknown.
    """

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    yes: sparse.csr_array = field(default_factory=lambda: sparse.csr_array((0, 0), dtype=bool))
    no: sparse.csr_array = field(default_factory=lambda: sparse.csr_array((0, 0), dtype=bool))
    complete: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: part[rows] for name, part in vars(self).items()})

    def followed_by(self, later: "Corrections") -> "Corrections":
        """Return the corrections of both. Where both have a document, those of `later` count."""
        if not len(self):
            return later
        both = {
            name: (sparse.vstack(pair, format="csr") if sparse.issparse(part) else np.concatenate(pair))
            for name, part in vars(self).items()
            for pair in [[getattr(later, name), part]]
        }
        return Corrections(**both).take(np.unique(both["keys"], return_index=True)[1])

    def get_state(self) -> State:
        return dict(vars(self))

    def for_scoring(self) -> Self:
        return self.take(np.flatnonzero(~self.held_out)) if self.held_out.any() else self

    def find(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `documents` that have corrections, and the position of each among the M."""
        if not len(self):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        hashes = documents.hashes()
        places = np.searchsorted(self.keys, hashes).clip(max=len(self) - 1)
        rows = np.flatnonzero(self.keys[places] == hashes)
        return rows, places[rows]

    def verdicts(self, place: int, taxonomy: Taxonomy) -> np.ndarray:
        """Return int8 `(L,)` for one document: 1 where a label applies, -1 where it does not, and 0 if that is open."""
        denied = self.complete[place] | (taxonomy.lineage @ self.no[[place]].toarray()[0])
        return np.where(self.yes[[place]].toarray()[0], 1, -denied.astype(np.int8)).astype(np.int8)

    def overrule(self, documents: Documents, logits: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
        """Return the `(N, L)` logits of the labels placed, without the denied ones. A confirmed one's is infinite."""
        rows, places = self.find(documents)
        if not len(rows):
            return logits
        labels, values = (np.split(part, logits.indptr[1:-1]) for part in (logits.indices, logits.data))
        for row, place in zip(rows, places, strict=True):
            verdicts = self.verdicts(place, taxonomy)
            dense = np.where(verdicts == 1, np.inf, np.nan).astype(logits.dtype)
            is_open = verdicts[labels[row]] == 0
            dense[labels[row][is_open]] = values[row][is_open]
            labels[row] = np.flatnonzero(~np.isnan(dense))
            values[row] = dense[labels[row]]
        starts = np.r_[0, np.cumsum([len(part) for part in labels])]
        return sparse.csr_array((np.concatenate(values), np.concatenate(labels), starts), logits.shape)

    def overrule_probabilities(self, documents: Documents, probabilities: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
        """Set the settled entries of `(N, L)` probabilities to 1 or 0, in place, and return them."""
        for row, place in zip(*self.find(documents), strict=True):
            verdicts = self.verdicts(place, taxonomy)
            probabilities[row] = np.where(verdicts == 0, probabilities[row], verdicts == 1)
        return probabilities
