"""A linear SVM for each label, kept as weights of terms alone, for a run that keeps nothing of single documents."""

from functools import cached_property

import numpy as np
from scipy import sparse

from htc_gym.encoders.base import FEWEST_DOCUMENTS_REVEALED
from htc_gym.evidence.candidates import by_rank
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.signals.hard_negatives import fit_label_svms, signed_examples
from htc_gym.sparse.products import dense_product
from htc_gym.sparse.rows import fixed_length_rows
from htc_gym.utils.arrays import chunks

# The margins of about this many pairs of a document and a label are held at once.
_CELLS = 4_000_000


class LabelWeights(Signal):
    """With too many labels to train each against all documents, its negatives are those whose neighbours have it."""

    name = "label_weights"
    needs_documents = False

    def applies(self) -> bool:
        return not self.train.keeps_documents

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        gold = self.train.gold
        if self.train.candidates is None:
            candidates = sparse.csr_array(np.ones(gold.shape, bool))
        else:
            candidates = batch.votes(gold) > 0
        # The weights of a label with one or two documents would be those documents' words.
        is_learned = (gold >= 0.5).sum(axis=0) >= FEWEST_DOCUMENTS_REVEALED
        examples = sparse.csr_array(signed_examples(gold, candidates) * is_learned[:, None])
        examples.eliminate_zeros()
        weights, self._held_out = fit_label_svms(batch.points.vectors, examples, self.device)
        self.set_state({"weights": weights})

    def nominate(self, batch: Batch) -> None:
        count = self.train.candidates or 0
        parts = []
        for rows in self._parts(batch):
            margins = self._margins(batch, rows)
            best = np.argpartition(-margins, count - 1)[:, :count]
            above_intercept = np.take_along_axis(margins, best, 1) + 1
            parts.append(fixed_length_rows(above_intercept, best, margins.shape[1]))
        batch.nominations[self.name] = by_rank(sparse.vstack(parts, format="csr"), 1)

    def score(self, batch: Batch) -> Columns:
        parts = []
        for rows in self._parts(batch):
            margins = self._margins(batch, rows)
            if batch.candidates is not None:
                margins = np.take_along_axis(margins, batch.candidates[rows], 1)
            parts.append(margins)
        return {"margin": np.vstack(parts)}

    score_held_out = score

    def _parts(self, batch: Batch) -> list[np.ndarray]:
        return chunks(np.arange(len(batch.rows)), 1 + _CELLS // len(self.train.taxonomy))

    def _margins(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Return `(rows, L)` margins. Where a label's model was trained on a document, that of its fold is given."""
        margins = dense_product(batch.points.vectors[rows], self._by_term) - 1
        if batch.comparison.is_held_out:
            held_out = self._held_out[batch.rows[rows]].tocoo()
            margins[held_out.coords] = held_out.data
        return margins

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self._state["weights"].T.tocsr()
