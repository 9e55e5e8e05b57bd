"""A linear SVM for each of very many labels, trained only against the documents for which it is a wrong candidate."""

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.evidence.change import Change
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.sparse.products import pair_products
from htc_gym.utils.arrays import chunks
from htc_gym.utils.threads import map_in_threads

_LABELS_AT_ONCE = 256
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
        (count, size), gold = batch.candidates.shape, self.train.gold
        lists = np.ones(count * size, np.int8), batch.candidates.ravel(), np.arange(count + 1) * size
        examples = signed_examples(gold, sparse.csr_array(lists, gold.shape))
        empty = sparse.csr_array((gold.shape[1], batch.points.vectors.shape[1]), dtype=np.float32)
        weights, margins = solve_labels(batch.points.vectors, examples, empty, self.device, hold_out=True)
        self.set_state({"weights": weights})
        by_document = sparse.csr_array((margins, examples.indices, examples.indptr), examples.shape).T.tocsr()
        self._held_out = by_document[np.arange(count)[:, None], batch.candidates.copy()].toarray()

    def update(self, old: Signal, change: Change) -> None:
        """Move the models of the changed documents' labels, old and new, and of their neighbours' labels."""
        train, weights = self.train, change.widen(old.get_state()["weights"])
        points = train.index.points.take(change.rows)
        votes = Batch.of(Documents([""] * len(change.rows), vectors=points.vectors), points, train.index).votes(
            train.gold
        )
        examples = signed_examples(train.gold[change.rows], (votes + change.old_gold) > 0)
        moved = np.flatnonzero(np.diff(examples.indptr))
        start = weights[moved]
        solved, _ = solve_labels(points.vectors, examples[moved], start, self.device, hold_out=False)
        shares = np.where(np.diff(start.indptr), _SHARE_OF_STEP, 1).astype(np.float32)
        new = start + sparse.diags_array(shares) @ (solved - start)
        sources = np.arange(weights.shape[0])
        sources[moved] = len(sources) + np.arange(len(moved))
        self.set_state({"weights": sparse.vstack([weights, new], format="csr")[sources]})

    def score_held_out(self, batch: Batch) -> Columns:
        return {"margin": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        assert batch.candidates is not None
        return {"margin": pair_products(batch.points.vectors, self._state["weights"], batch.candidates) - 1}


def solve_labels(
    vectors: sparse.csr_array, examples: sparse.csr_array, start: sparse.csr_array, device: torch.device, hold_out: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return what `fit_labels` does, with the labels shared among threads."""
    from htc_gym.evidence.solvers.label_svm import fit_labels

    def fit(labels: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        return fit_labels(vectors, examples[labels], start[labels], hold_out)

    parts = chunks(np.arange(examples.shape[0]), _LABELS_AT_ONCE) or [np.arange(0)]
    weights, margins = zip(*map_in_threads(fit, parts, device, "linear SVMs"), strict=True)
    return sparse.vstack(weights, format="csr"), np.concatenate(margins)


def signed_examples(gold: sparse.csr_array, candidates: sparse.csr_array) -> sparse.csr_array:
    """Return `(L, N)`: 1 where a document has a label, and -1 where that is a wrong candidate."""
    return (2 * (gold >= 0.5).astype(np.int8) - candidates.astype(np.int8)).T.tocsr().sign()
