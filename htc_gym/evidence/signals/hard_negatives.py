"""A linear SVM for each of very many labels, trained only against the documents for which it is a wrong candidate."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import fixed_length_rows, row_lengths, values_at, with_values
from htc_gym.utils.arrays import chunks
from htc_gym.utils.threads import map_in_threads

_LABELS_AT_ONCE = 256
_SCORED_AT_ONCE = 128
# In an update the old documents do not pull back, so a model that went all the way to the new ones would overshoot.
_SHARE_OF_STEP = 0.5


class HardNegativeSvms(Signal):
    """These are the matcher-aware negatives of PECOS (Yu et al. 2022). Training documents are held out in folds."""

    name = "hard_negatives"
    needs_candidates = True

    def applies(self) -> bool:
        return self.train.index.is_inverted

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        assert batch.candidates is not None
        gold = self.train.gold
        candidates = fixed_length_rows(np.ones(batch.candidates.shape, np.int8), batch.candidates, gold.shape[1])
        weights, margins = fit_label_svms(batch.points.vectors, signed_examples(gold, candidates), self.device)
        self.set_state({"weights": weights})
        self._held_out = values_at(margins, batch.candidates)

    def update(self, old: Signal, change: Change) -> None:
        """Move the models of the changed documents' labels, old and new, and of their neighbours' labels."""
        train = self.train
        points = train.index.points.take(change.rows)
        documents = Documents([""] * len(change.rows), vectors=points.vectors)
        votes = Batch.of(documents, points, train.index).votes(train.gold)
        examples = signed_examples(train.gold[change.rows], (votes + change.old_gold) > 0)

        weights = change.widen(old.get_state()["weights"])
        moved = np.flatnonzero(row_lengths(examples))
        start = weights[moved]
        solved, _ = _solve_in_threads(points.vectors, examples[moved], start, self.device, hold_out=False)
        # A label that had no weights has nothing to lose, and takes the whole step.
        shares = np.where(row_lengths(start) > 0, _SHARE_OF_STEP, 1).astype(np.float32)
        new = start + sparse.diags_array(shares) @ (solved - start)

        # Each label's row among the old weights, followed by the new ones.
        sources = np.arange(weights.shape[0])
        sources[moved] = weights.shape[0] + np.arange(len(moved))
        self.set_state({"weights": sparse.vstack([weights, new], format="csr")[sources]})

    def score_held_out(self, batch: Batch) -> Columns:
        return {"margin": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        """Score all labels by the documents' terms, and keep the candidates' margins.

        That is 4 to 12 times as fast as reading the candidates' weights, since a common label has thousands of them.
        """
        assert batch.candidates is not None
        margins = np.empty(batch.candidates.shape, np.float32)
        for rows in chunks(np.arange(len(margins)), _SCORED_AT_ONCE):
            products = dense_product(batch.points.vectors[rows], self._by_term)
            margins[rows] = np.take_along_axis(products, batch.candidates[rows], 1) - 1
        return {"margin": margins}

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self._state["weights"].T.tocsr()


def signed_examples(gold: sparse.csr_array, candidates: sparse.csr_array) -> sparse.csr_array:
    """Return `(L, N)`: 1 where a document has a label, and -1 where that is a wrong candidate."""
    positives = (gold >= 0.5).astype(np.int8)
    return (2 * positives - candidates.astype(np.int8)).T.tocsr().sign()


def fit_label_svms(
    vectors: sparse.csr_array, examples: sparse.csr_array, device: torch.device
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the `(L, terms)` weights that fit the `signed_examples`, and those examples' `(N, L)` held-out margins."""
    start = sparse.csr_array((examples.shape[0], vectors.shape[1]), dtype=np.float32)
    weights, margins = _solve_in_threads(vectors, examples, start, device, hold_out=True)
    return weights, with_values(examples, margins).T.tocsr()


def _solve_in_threads(
    vectors: sparse.csr_array, examples: sparse.csr_array, start: sparse.csr_array, device: torch.device, hold_out: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return what `fit_labels` does, with the labels shared among threads."""
    from htc_gym.evidence.solvers.label_svm import fit_labels

    def fit(labels: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        return fit_labels(vectors, examples[labels], start[labels], hold_out)

    labels = np.arange(examples.shape[0])
    if len(labels) == 0:
        return fit(labels)
    fits = map_in_threads(fit, chunks(labels, _LABELS_AT_ONCE), device, "linear SVMs")
    weights, margins = zip(*fits, strict=True)
    return sparse.vstack(weights, format="csr"), np.concatenate(margins)
