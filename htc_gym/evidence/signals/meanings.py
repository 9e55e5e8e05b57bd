"""Kernel ridge regression on the embeddings alone, with each leaf's name as one more example of it.

With a handful of documents a label, words are too sparse to help the kernel, and a name is worth a document.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.evidence.change import Change
from htc_gym.evidence.matching import spoken_names
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge
from htc_gym.evidence.solvers.svm import INTERCEPT
from htc_gym.taxonomy import leaves

_RIDGE = 0.1
# With more documents than either of these, `kernel_ridge` says as much.
_MOST_DOCUMENTS = 4000
_MOST_A_LABEL = 20


class Meanings(Signal):
    """The state holds the embeddings of the leaves' `names`, and the dual `coefficients`, with theirs first."""

    name = "meanings"

    def applies(self) -> bool:
        train = self.train
        is_small = train.gold.shape[0] <= min(_MOST_DOCUMENTS, _MOST_A_LABEL * len(train.taxonomy))
        return train.featurizer.embedder is not None and train.candidates is None and is_small

    def fit(self, batch: Batch) -> None:
        featurizer = self.train.featurizer
        assert featurizer.embedder is not None
        names = Documents(self.train.taxonomy.labels, spoken_names(self.train.taxonomy))
        self._solve(featurizer.embedder.embed_cached(names)[leaves(self.train.taxonomy)])

    def update(self, old: Signal, change: Change) -> None:
        self._solve(old.get_state()["names"])

    def score_held_out(self, batch: Batch) -> Columns:
        return {"score": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        assert batch.points.embeddings is not None
        kernel = self._kernel(batch.points.embeddings, self._examples(self._state["names"]))
        return {"score": (kernel @ self.tensor(self._state["coefficients"]).double()).float()}

    def _solve(self, names: np.ndarray) -> None:
        taxonomy = self.train.taxonomy
        examples = self._examples(names)
        targets = sparse.vstack([taxonomy.lineage[leaves(taxonomy)], self.train.gold], dtype=np.float64)
        fit = fit_kernel_ridge(self._kernel(examples, examples), self.tensor(targets.toarray()), _RIDGE, len(names))
        self._held_out = fit.held_out.float()
        self.set_state({"names": names, "coefficients": fit.coefficients.float().cpu().numpy()})

    def _examples(self, names: np.ndarray) -> np.ndarray:
        embeddings = self.train.index.points.embeddings
        assert embeddings is not None
        return np.vstack([names, embeddings])

    def _kernel(self, embeddings: np.ndarray, examples: np.ndarray) -> Tensor:
        """It is in float64, since a float32 sum would round by the size of the batch."""
        cosines = self.tensor(embeddings).double() @ self.tensor(examples).double().T
        return torch.exp(2 * (cosines - 1)) + INTERCEPT
