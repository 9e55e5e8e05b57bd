"""Linear models trained among siblings, for corpora that are too large to train each label against all the others."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal, TrainingSet
from htc_gym.evidence.solvers import svm as svm_solver
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge
from htc_gym.sparse.products import Products, dense_product, kept, largest, row_numbers
from htc_gym.taxonomy import indicator
from htc_gym.utils.progress import track

_LARGEST_FAMILY = 64
_FAMILIES_ASKED = 32
# Up to this many documents, the squared loss has a closed form that is quicker than the hinge.
_FEW_DOCUMENTS = 1024
_MOST_DOCUMENTS, _REFITTED_DOCUMENTS = 20_000, 200
_FEWEST_WEIGHTS = 1000
# A few documents are quicker to score against every member at once, which takes a second copy of the weights.
_SMALL_BATCH, _MOST_COPIED, _MOST_PRODUCTS = 128, 20_000_000, 8_000_000
_CPU = torch.device("cpu")


class SiblingModels(Signal):
    """Each family of siblings is trained on the documents of its parent, and asked only where neighbours point to it.

    A parent of very many labels has several families, each trained on the documents of its own members. This signal
    also narrows each batch to its candidates.
    """

    name = "siblings"

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        taxonomy, self._count, root = train.taxonomy, train.candidates or 0, len(train.taxonomy)
        members, triggers = [], []  # A family is trained on, and asked about, the documents that have a trigger.
        for parent, children in enumerate(np.split(taxonomy.children.indices, taxonomy.children.indptr[1:-1])):
            for start in range(0, len(children), _LARGEST_FAMILY):
                members.append(children[start : start + _LARGEST_FAMILY])
                triggers.append([parent] if len(children) <= _LARGEST_FAMILY else members[-1])
        self._families = indicator(members, root)
        self._triggers = indicator(triggers, root + 1).T.tocsr().astype(np.float32)

    def applies(self) -> bool:
        return self.train.candidates is not None and not self.train.index.is_inverted

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        trained_on = self._documents_by_family(self.train.gold)
        # With few documents most families have none, and their members' rows stay empty.
        families = np.union1d(0, np.flatnonzero(np.diff(trained_on.indptr)))
        fitted = [self._fit(family, _row(trained_on, family)) for family in track(families, "training among siblings")]
        weights, margins = (self._in_place(families, parts) for parts in zip(*fitted, strict=True))
        # (members of all families, terms + 1), of which only the largest are kept. The last column is the intercept.
        self.set_state({"weights": weights})
        # (N, members of all families): the held-out margin, wherever a model was trained on the document.
        self._held_out = margins.T.tocsr()

    def update(self, old: Signal, change: Change) -> None:
        """A small family with changed documents is trained again. A large one is moved towards those documents."""
        weights, starts = change.widen(old.get_state()["weights"]), self._families.indptr
        trained_on, joined = (
            self._documents_by_family(gold) for gold in (self.train.gold, self.train.gold[change.rows])
        )
        touched = np.diff((joined + self._documents_by_family(change.old_gold)).indptr) > 0
        parts, done = [], 0
        for family in np.flatnonzero(touched).tolist():
            parts.append(weights[done : starts[family]])
            rows, done = _row(trained_on, family), starts[family + 1]
            if len(rows) <= _REFITTED_DOCUMENTS:
                parts.append(self._fit(family, rows)[0])
            else:
                parts.append(self._move(family, weights[starts[family] : done], change.rows[_row(joined, family)]))
        self.set_state({"weights": sparse.vstack([*parts, weights[done:]], format="csr")})

    def score_held_out(self, batch: Batch) -> Columns:
        return self.score(batch, self._held_out[batch.rows])

    def score(self, batch: Batch, held_out: sparse.csr_array | None = None) -> Columns:
        votes = batch.votes(self.train.gold)
        asked = largest(_with_ones(votes) @ self._triggers, _FAMILIES_ASKED).T.tocsr()
        rows, members, margins = self._margins(batch.points.vectors, asked)
        if held_out is not None:
            own = held_out[rows, members]
            margins = np.where(own != 0, own, margins)
        # On a DAG a label is in several families, and takes its best margin. The shift keeps 0 free to mean none.
        labels, width = self._families.indices[members], len(self.train.taxonomy)
        keys, places = np.unique(rows * width + labels, return_inverse=True)
        best = np.zeros(len(keys), np.float32)
        np.maximum.at(best, places, margins.clip(-3, 3) + 4)
        scored = sparse.csr_array((best, (keys // width, keys % width)), votes.shape)
        chosen = batch.candidates = self._choose(votes, scored, batch.nominations.values())
        found = scored[np.arange(len(chosen))[:, None], chosen].toarray()
        return {"margin": np.where(found > 0, found - 4, -1).astype(np.float32)}

    def _documents_by_family(self, gold: sparse.csr_array) -> sparse.csr_array:
        found = (_with_ones(gold >= 0.5) @ self._triggers).T.tocsr()
        found.sort_indices()
        return found

    def _in_place(self, families: np.ndarray, parts: tuple[sparse.csr_array, ...]) -> sparse.csr_array:
        """Stack the rows of these families' members, with empty rows for those of the others."""
        stacked, lengths = sparse.vstack(parts, format="csr"), np.zeros(self._families.nnz + 1, np.int64)
        lengths[1:][np.isin(row_numbers(self._families), families)] = np.diff(stacked.indptr)
        starts = lengths.cumsum().astype(stacked.indptr.dtype)
        return sparse.csr_array((stacked.data, stacked.indices, starts), (self._families.nnz, stacked.shape[1]))

    def _examples(self, family: int, rows: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        gold = self.train.gold[rows][:, _row(self._families, family)]
        return self.train.index.points.vectors[rows], gold.toarray() >= 0.5

    def _fit(self, family: int, rows: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the members' weights, and their held-out margins for all training documents."""
        rows, (count, width) = rows[:_MOST_DOCUMENTS], self.train.index.points.vectors.shape
        held_out, terms, table = _fit_family(*self._examples(family, rows))
        weights = largest(_spread(table, np.r_[terms, width], width + 1), max(_FEWEST_WEIGHTS, len(rows) // 2))
        return weights, _spread(held_out, rows, count)

    def _move(self, family: int, weights: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
        """Return the members' weights plus a ridge regression on how far these rows fall short of their margins."""
        if not len(rows):
            return weights
        vectors, gold = self._examples(family, rows)
        signs = 2 * gold.astype(np.float32) - 1
        missing = signs * (1 - signs * (_with_ones(vectors) @ weights.T).toarray()).clip(min=0)
        gram = torch.as_tensor((vectors @ vectors.T).toarray())
        step = fit_kernel_ridge(gram, torch.as_tensor(missing), 0.5 / svm_solver.C)[1].numpy()
        added = largest(sparse.csr_array(step.T) @ vectors, max(_FEWEST_WEIGHTS, len(rows)))
        added.resize(weights.shape)
        return weights + added

    def _margins(self, vectors: sparse.csr_array, asked: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the document, member and margin of each pair asked. A family's weights are made dense only once."""
        inputs, weights, starts = _with_ones(vectors), self._state["weights"], self._families.indptr
        is_small = inputs.shape[0] <= _SMALL_BATCH and weights.nnz <= _MOST_COPIED
        if is_small and np.diff(self._by_term.indptr)[inputs.indices].sum() <= _MOST_PRODUCTS:
            sizes = np.diff(starts)[families := row_numbers(asked)]
            rows = asked.indices.repeat(sizes)
            members = np.arange(len(rows)) + (starts[families] - (sizes.cumsum() - sizes)).repeat(sizes)
            return rows, members, dense_product(inputs, self._by_term)[rows, members]
        scratch, parts = np.zeros(inputs.shape[1] * np.diff(starts).max(), np.float32), []
        for family in np.flatnonzero(np.diff(asked.indptr)):
            rows = asked.indices[asked.indptr[family] : asked.indptr[family + 1]]
            members = np.arange(starts[family], starts[family + 1])
            ends = weights.indptr[members[0] : members[-1] + 2]
            places = weights.indices[ends[0] : ends[-1]] * len(members) + np.arange(len(members)).repeat(np.diff(ends))
            scratch[places] = weights.data[ends[0] : ends[-1]]
            margins = inputs[rows] @ scratch[: inputs.shape[1] * len(members)].reshape(-1, len(members))
            scratch[places] = 0
            parts.append((rows.repeat(len(members)), np.tile(members, len(rows)), margins.ravel()))
        none = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))
        rows, members, margins = map(np.concatenate, zip(none, *parts, strict=True))
        return rows, members, margins

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self._state["weights"].T.tocsr()

    def _choose(
        self, votes: sparse.csr_array, scored: sparse.csr_array, nominations: Iterable[sparse.csr_array]
    ) -> np.ndarray:
        """Return `(N, C)` candidates: labels voted for or nominated, then children by margin, then the commonest."""
        parents, count = self.train.taxonomy.parents, votes.shape[0]
        voted = kept(votes, votes.data > 0)
        voted.data = (1e-3 + voted.data) * (1 - 1e-4 * self.train.taxonomy.levels[voted.indices])
        rows, above = row_numbers(scored), parents[scored.indices]
        missing = voted[rows.repeat(np.diff(above.indptr)), above.indices] == 0 if above.nnz else np.zeros(0)
        orphans = np.bincount(row_numbers(above), missing, scored.nnz) > 0
        fill = np.tile(1e-6 / np.arange(1, 1 + self._count), count)
        spare = (fill, np.tile(self.train.commonest, count), np.arange(count + 1) * self._count)
        ranks = voted.maximum(1e-5 * kept(scored, ~orphans)).maximum(sparse.csr_array(spare, votes.shape))
        for nominated in nominations:
            ranks = ranks.maximum(largest(nominated, self._count // 2))
        return np.sort(largest(ranks, self._count).indices.reshape(count, -1)).astype(np.int64)


def _row(matrix: sparse.csr_array, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _fit_family(vectors: sparse.csr_array, gold: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return held-out margins `(documents, members)`, the terms used, and weights `(terms used + 1, members)`."""
    terms, columns = np.unique(vectors.indices, return_inverse=True)
    if not len(terms):
        return np.zeros(gold.shape, np.float32), terms, np.zeros((1, gold.shape[1]), np.float32)
    vectors = sparse.csr_array((vectors.data, columns.astype(np.int32), vectors.indptr), (len(gold), len(terms)))
    if len(gold) > _FEW_DOCUMENTS:
        margins, coefficients = svm_solver.fit_svms(vectors, torch.as_tensor(gold), passes=2, folds=3)
    else:
        gram = Products(vectors, _CPU)(vectors) if len(gold) > 64 else torch.as_tensor((vectors @ vectors.T).toarray())
        margins, coefficients = fit_kernel_ridge(
            gram + svm_solver.INTERCEPT, 2 * torch.as_tensor(gold).float() - 1, 0.5 / svm_solver.C
        )
    table = np.vstack([vectors.T @ coefficients.numpy(), svm_solver.INTERCEPT * coefficients.sum(0).numpy()])
    # A margin is never exactly 0, since that stands for a document that the model was not trained on.
    return np.where(margins == 0, 1e-9, margins).astype(np.float32), terms, table


def _spread(table: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """Return the transpose of `table` as a sparse matrix, in which its rows become `columns`."""
    count = table.shape[1]
    starts = np.arange(count + 1, dtype=np.int32) * len(table)
    return sparse.csr_array((table.T.ravel(), np.tile(columns.astype(np.int32), count), starts), (count, width))


def _with_ones(matrix: sparse.csr_array) -> sparse.csr_array:
    """Append a column of ones, which stands for the root among labels and for the intercept among terms."""
    return sparse.hstack([matrix, sparse.csr_array(np.ones((matrix.shape[0], 1), np.float32))], format="csr")
