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
        return type(self)(self.keys[rows], self.yes[rows], self.no[rows], self.complete[rows], self.held_out[rows])

    def followed_by(self, later: "Corrections") -> "Corrections":
        """Return the corrections of both. Where both have a document, those of `later` count."""
        if not len(self):
            return later
        both = Corrections(
            keys=np.concatenate([later.keys, self.keys]),
            yes=sparse.vstack([later.yes, self.yes], format="csr"),
            no=sparse.vstack([later.no, self.no], format="csr"),
            complete=np.concatenate([later.complete, self.complete]),
            held_out=np.concatenate([later.held_out, self.held_out]),
        )
        _, first_of_each = np.unique(both.keys, return_index=True)
        return both.take(first_of_each)

    def get_state(self) -> State:
        return dict(vars(self))

    def for_scoring(self) -> Self:
        """Return those that may count in a score, which leaves out the held-out documents."""
        if not self.held_out.any():
            return self
        return self.take(np.flatnonzero(~self.held_out))

    def find(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `documents` that have corrections, and the position of each among the M."""
        if not len(self):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        hashes = documents.hashes()
        positions = np.searchsorted(self.keys, hashes).clip(max=len(self) - 1)
        rows = np.flatnonzero(self.keys[positions] == hashes)
        return rows, positions[rows]

    def verdicts(self, position: int, taxonomy: Taxonomy) -> np.ndarray:
        """Return int8 `(L,)` for one document: 1 where a label applies, -1 where it does not, and 0 if that is open."""
        is_confirmed = self.yes[[position]].toarray()[0]
        is_below_a_no = taxonomy.lineage @ self.no[[position]].toarray()[0]
        verdicts = np.zeros(len(taxonomy), np.int8)
        verdicts[is_below_a_no | self.complete[position]] = -1
        verdicts[is_confirmed] = 1
        return verdicts

    def overrule(self, documents: Documents, logits: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
        """Return the `(N, L)` logits of the labels placed, without the denied ones. A confirmed one's is infinite."""
        rows, positions = self.find(documents)
        if not len(rows):
            return logits
        labels = np.split(logits.indices, logits.indptr[1:-1])
        values = np.split(logits.data, logits.indptr[1:-1])
        for row, position in zip(rows, positions, strict=True):
            verdicts = self.verdicts(position, taxonomy)
            dense = np.where(verdicts == 1, np.inf, np.nan).astype(logits.dtype)
            is_open = verdicts[labels[row]] == 0
            dense[labels[row][is_open]] = values[row][is_open]
            labels[row] = np.flatnonzero(~np.isnan(dense))
            values[row] = dense[labels[row]]
        starts = np.r_[0, np.cumsum([len(part) for part in labels])]
        return sparse.csr_array((np.concatenate(values), np.concatenate(labels), starts), logits.shape)

    def overrule_probabilities(self, documents: Documents, probabilities: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
        """Set the settled entries of `(N, L)` probabilities to 1 or 0, in place, and return them."""
        rows, positions = self.find(documents)
        for row, position in zip(rows, positions, strict=True):
            verdicts = self.verdicts(position, taxonomy)
            probabilities[row] = np.where(verdicts == 0, probabilities[row], verdicts == 1)
        return probabilities
