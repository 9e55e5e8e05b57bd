"""Linear models trained among siblings, for corpora that are too large to train each label against all the others.

A family is some children of one parent. The members of all families are numbered end to end, and shapes use M for them.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal, TrainingSet
from htc_gym.evidence.solvers.ridge import DualFit, fit_kernel_ridge
from htc_gym.evidence.solvers.svm import INTERCEPT, C, fit_svms
from htc_gym.sparse.products import Products, dense_product
from htc_gym.sparse.rows import fixed_length_rows, kept, largest, ranges, row_lengths, row_numbers, values_at
from htc_gym.taxonomy import indicator
from htc_gym.utils.progress import track

_LARGEST_FAMILY = 64
_FAMILIES_ASKED = 32
_RIDGE = 0.5 / C
# Up to this many documents, the squared loss has a closed form that is quicker than the hinge.
_FEW_DOCUMENTS = 1024
# Up to this many, SciPy multiplies them sooner than `Products` is set up.
_VERY_FEW_DOCUMENTS = 64
_MOST_DOCUMENTS = 20_000
_REFITTED_DOCUMENTS = 200
_FEWEST_WEIGHTS = 1000
# Margins are clipped and then shifted above 0, which in a sparse matrix means that a label has none.
_LARGEST_MARGIN = 3
_SHIFT = 4
# The margins of about this many pairs of a document and a member are held at once.
_CELLS = 4_000_000


class _FamilyFit(NamedTuple):
    weights: sparse.csr_array  # (members, terms + 1), pruned. The last column is the intercept
    held_out: sparse.csr_array  # (members, N): the held-out margins of the documents that they were trained on


class _Margins(NamedTuple):
    """Pairs of a document and a member, with their margins."""

    rows: np.ndarray
    members: np.ndarray
    values: np.ndarray


class SiblingModels(Signal):
    """Each family of siblings is trained on the documents of its parent, and asked only where neighbours point to it.

    A parent of very many labels has several families, each trained on the documents of its own members. This signal
    also prunes each batch's labels to its candidates. The state holds the `(M, terms + 1)` `weights`.
    """

    name = "siblings"

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        labels = len(train.taxonomy)
        families = []
        triggers = []  # A family is trained on, and asked about, the documents that have one of its triggers.
        for parent in range(labels + 1):  # The last is the root.
            children = _row(train.taxonomy.children, parent)
            for start in range(0, len(children), _LARGEST_FAMILY):
                members = children[start : start + _LARGEST_FAMILY]
                families.append(members)
                triggers.append([parent] if len(children) <= _LARGEST_FAMILY else members)
        self._families = indicator(families, labels)
        self._triggers = indicator(triggers, labels + 1).T.tocsr().astype(np.float32)

    def applies(self) -> bool:
        return self.train.candidates is not None and not self.train.index.is_inverted

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        trained_on = self._documents_by_family(self.train.gold)
        # With few documents most families have none, and their members' rows stay empty.
        families = np.union1d(0, np.flatnonzero(row_lengths(trained_on)))
        fits = [self._fit(family, _row(trained_on, family)) for family in track(families, "training among siblings")]
        self.set_state({"weights": self._for_all_members(families, [fit.weights for fit in fits])})
        self._held_out = self._for_all_members(families, [fit.held_out for fit in fits]).T.tocsr()  # (N, M)

    def update(self, old: Signal, change: Change) -> None:
        """A small family with changed documents is trained again. A large one is moved towards those documents."""
        weights = change.widen(old.get_state()["weights"])
        trained_on = self._documents_by_family(self.train.gold)
        joined = self._documents_by_family(self.train.gold[change.rows])
        left = self._documents_by_family(change.old_gold)
        parts = []
        done = 0  # The members before this one are in `parts`.
        for family in np.flatnonzero(row_lengths(joined + left)).tolist():
            start, stop = self._families.indptr[family : family + 2]
            parts.append(weights[done:start])
            rows = _row(trained_on, family)
            if len(rows) <= _REFITTED_DOCUMENTS:
                parts.append(self._fit(family, rows).weights)
            else:
                parts.append(self._move(family, weights[start:stop], change.rows[_row(joined, family)]))
            done = stop
        parts.append(weights[done:])
        self.set_state({"weights": sparse.vstack(parts, format="csr")})

    def score_held_out(self, batch: Batch) -> Columns:
        return self._score(batch, self._held_out[batch.rows])

    def score(self, batch: Batch) -> Columns:
        return self._score(batch, None)

    def _documents_by_family(self, gold: sparse.csr_array) -> sparse.csr_array:
        """Return `(families, documents)`, marking the documents that have one of a family's triggers."""
        documents = (_with_ones(gold >= 0.5) @ self._triggers).T.tocsr()
        documents.sort_indices()
        return documents

    def _for_all_members(self, families: np.ndarray, parts: list[sparse.csr_array]) -> sparse.csr_array:
        """Stack the rows of these families' members, with empty rows for those of the others."""
        stacked = sparse.vstack(parts, format="csr")
        lengths = np.zeros(self._families.nnz, np.int64)
        lengths[np.isin(row_numbers(self._families), families)] = row_lengths(stacked)
        indptr = np.r_[0, lengths.cumsum()].astype(stacked.indptr.dtype)
        return sparse.csr_array((stacked.data, stacked.indices, indptr), (len(lengths), stacked.shape[1]))

    def _examples(self, family: int, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the vectors of these training rows, and their bool `(rows, members)` gold."""
        gold = self.train.gold[rows][:, _row(self._families, family)]
        return self.train.index.points.vectors[rows], gold.toarray() >= 0.5

    def _fit(self, family: int, rows: np.ndarray) -> _FamilyFit:
        """Train a family on these training rows, over only the terms that they have."""
        rows = rows[:_MOST_DOCUMENTS]
        vectors, gold = self._examples(family, rows)
        width = vectors.shape[1]
        terms, columns = np.unique(vectors.indices, return_inverse=True)
        if len(terms):
            parts = (vectors.data, columns.astype(np.int32), vectors.indptr)
            vectors = sparse.csr_array(parts, (len(rows), len(terms)))
            fit = _fit_dual(vectors, gold)
            table = np.vstack([vectors.T @ fit.coefficients.numpy(), INTERCEPT * fit.coefficients.sum(0).numpy()])
            # A margin is never exactly 0, since that stands for a document that the model was not trained on.
            held_out = np.where(fit.held_out == 0, 1e-9, fit.held_out).astype(np.float32)
        else:
            table = np.zeros((1, gold.shape[1]), np.float32)
            held_out = np.zeros(gold.shape, np.float32)
        weights = _transposed(table, np.r_[terms, width], width + 1)
        return _FamilyFit(
            weights=largest(weights, max(_FEWEST_WEIGHTS, len(rows) // 2)),
            held_out=_transposed(held_out, rows, self.train.gold.shape[0]),
        )

    def _move(self, family: int, weights: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
        """Return the members' weights plus a ridge regression on how far these rows fall short of their margins."""
        if not len(rows):
            return weights
        vectors, gold = self._examples(family, rows)
        signs = 2 * gold.astype(np.float32) - 1
        margins = (_with_ones(vectors) @ weights.T).toarray()
        shortfalls = signs * (1 - signs * margins).clip(min=0)
        gram = torch.as_tensor((vectors @ vectors.T).toarray())
        step = fit_kernel_ridge(gram, torch.as_tensor(shortfalls), _RIDGE).coefficients.numpy()
        added = largest(sparse.csr_array(step.T) @ vectors, max(_FEWEST_WEIGHTS, len(rows)))
        added.resize(weights.shape)
        return weights + added

    def _score(self, batch: Batch, held_out: sparse.csr_array | None) -> Columns:
        """Choose the batch's candidates, and score them. Any `(N, M)` held-out margins replace the models' own."""
        votes = batch.votes(self.train.gold)
        asked = largest(_with_ones(votes) @ self._triggers, _FAMILIES_ASKED)
        margins = self._margins(_with_ones(batch.points.vectors), asked)
        if held_out is not None:
            own = held_out[margins.rows, margins.members]
            margins = margins._replace(values=np.where(own != 0, own, margins.values))
        scored = self._shifted_by_label(margins, len(batch.rows))
        batch.candidates = self._choose(votes, scored, batch.nominations.values())
        shifted = values_at(scored, batch.candidates)
        return {"margin": np.where(shifted > 0, shifted - _SHIFT, -1).astype(np.float32)}

    def _margins(self, inputs: sparse.csr_array, asked: sparse.csr_array) -> _Margins:
        """Return the margins of all members of the families that `(N, families)` asks about each document.

        Scoring every member and keeping these is several times as fast as scoring one family after another.
        """
        sizes = row_lengths(self._families)[asked.indices]
        rows = row_numbers(asked).repeat(sizes)
        members = ranges(self._families.indptr[asked.indices], sizes)
        values = np.empty(len(rows), np.float32)
        step = 1 + _CELLS // self._families.nnz
        for start in range(0, inputs.shape[0], step):
            margins = dense_product(inputs[start : start + step], self._by_term)
            pairs = slice(rows.searchsorted(start), rows.searchsorted(start + step))
            values[pairs] = margins[rows[pairs] - start, members[pairs]]
        return _Margins(rows, members, values)

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self._state["weights"].T.tocsr()

    def _shifted_by_label(self, margins: _Margins, documents: int) -> sparse.csr_array:
        """Return the shifted `(N, L)` margins. On a DAG a label is in several families, and takes its best margin."""
        width = len(self.train.taxonomy)
        labels = self._families.indices[margins.members]
        cells, positions = np.unique(margins.rows * width + labels, return_inverse=True)
        best = np.zeros(len(cells), np.float32)
        np.maximum.at(best, positions, margins.values.clip(-_LARGEST_MARGIN, _LARGEST_MARGIN) + _SHIFT)
        return sparse.csr_array((best, np.divmod(cells, width)), (documents, width))

    def _choose(
        self, votes: sparse.csr_array, scored: sparse.csr_array, nominations: Iterable[sparse.csr_array]
    ) -> np.ndarray:
        """Return `(N, C)` candidates: labels voted for or nominated, then children by margin, then the commonest.

        Each of those three tiers has priorities of its own order of magnitude.
        """
        documents, labels = votes.shape
        count = len(self.train.commonest)
        voted = kept(votes, votes.data > 0)
        # A parent comes before a child with the same vote.
        voted.data = (1e-3 + voted.data) * (1 - 1e-4 * self.train.taxonomy.levels[voted.indices])
        children = 1e-5 * kept(scored, self._has_voted_parents(scored, voted))
        falling = np.tile(1e-6 / np.arange(1, 1 + count), (documents, 1))
        commonest = fixed_length_rows(falling, np.tile(self.train.commonest, (documents, 1)), labels)
        priorities = voted.maximum(children).maximum(commonest)
        for nominated in nominations:
            priorities = priorities.maximum(largest(nominated, count // 2))
        return np.sort(largest(priorities, count).indices.reshape(documents, -1)).astype(np.int64)

    def _has_voted_parents(self, scored: sparse.csr_array, voted: sparse.csr_array) -> np.ndarray:
        """Return the mask of the entries of `scored` all of whose label's parents have a vote for that document."""
        parents = self.train.taxonomy.parents[scored.indices]
        mask = np.ones(scored.nnz, bool)
        if parents.nnz:
            entries = row_numbers(parents)
            has_no_vote = voted[row_numbers(scored)[entries], parents.indices] == 0
            mask[entries[has_no_vote]] = False
        return mask


def _fit_dual(vectors: sparse.csr_array, gold: np.ndarray) -> DualFit:
    """Fit `(documents, members)` gold: by SVMs if the documents are many, and else by ridge regression."""
    if len(gold) > _FEW_DOCUMENTS:
        return fit_svms(vectors, torch.as_tensor(gold), passes=2, folds=3)
    if len(gold) > _VERY_FEW_DOCUMENTS:
        gram = Products(vectors, torch.device("cpu"))(vectors)
    else:
        gram = torch.as_tensor((vectors @ vectors.T).toarray())
    return fit_kernel_ridge(gram + INTERCEPT, 2 * torch.as_tensor(gold).float() - 1, _RIDGE)


def _row(matrix: sparse.csr_array, row: int) -> np.ndarray:
    """Return the columns of a row's entries."""
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _transposed(table: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """Return the transpose of `table` as a sparse matrix, in which its rows become `columns`."""
    return fixed_length_rows(table.T, np.tile(columns, (table.shape[1], 1)), width)


def _with_ones(matrix: sparse.csr_array) -> sparse.csr_array:
    """Append a column of ones, which stands for the root among labels and for the intercept among terms."""
    return sparse.hstack([matrix, sparse.csr_array(np.ones((matrix.shape[0], 1), np.float32))], format="csr")
