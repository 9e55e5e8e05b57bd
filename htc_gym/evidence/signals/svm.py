"""The margin of a linear SVM for each label. Training documents are held out in folds."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from htc_gym.evidence.change import Change
from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.noise import label_noise
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.solvers.svm import INTERCEPT, C, fit_svms, refit_rows
from htc_gym.sparse.products import SparseRows
from htc_gym.sparse.rows import CsrParts

_FEW_DOCUMENTS = 32


class LinearSvms(Signal):
    name = "svm"
    _has_scored = False

    def applies(self) -> bool:
        return self.train.candidates is None

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        gold = torch.as_tensor(self.train.gold.toarray() >= 0.5, device=self.device)
        cost, folds = C / label_noise(batch, self.train.gold), 5 if len(gold) <= WHOLE else 4
        self._held_out, coefficients = fit_svms(batch.points.vectors, gold, folds=folds, cost=cost)
        # The dual coefficients are sparse, and far smaller than the weights.
        self.set_state({"coefficients": sparse.csr_array(coefficients.cpu().numpy()), "cost": cost})

    def update(self, old: Signal, change: Change) -> None:
        """Solve for the changed documents' coefficients while the others' stay as they are."""
        assert isinstance(old, LinearSvms)
        vectors, gold = self.train.index.points.vectors[change.rows], self.train.gold[change.rows].toarray() >= 0.5
        coefficients = old._state["coefficients"].toarray()
        coefficients = np.pad(coefficients, ((0, self.train.gold.shape[0] - len(coefficients)), (0, 0)))
        self._weights, self._intercepts = (
            old._weights.new_zeros(vectors.shape[1], gold.shape[1]),
            old._intercepts.clone(),
        )
        self._weights[torch.as_tensor(change.terms[:-1], device=self.device).long()] = old._weights
        own, signs = (torch.as_tensor(part, device=self.device) for part in (coefficients[change.rows], gold))
        refit_rows(vectors, signs, own, self._weights, self._intercepts, old._state["cost"])
        coefficients[change.rows] = own.cpu().numpy()
        self._state = old._state | {"coefficients": sparse.csr_array(coefficients)}

    def score_held_out(self, batch: Batch) -> Columns:
        return {"margin": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        vectors = batch.points.vectors
        is_first, self._has_scored = not self._has_scored, True
        if is_first and len(batch.rows) <= _FEW_DOCUMENTS and "_weights" not in vars(self):
            # A command that labels a few texts and ends needs the weights of their terms alone.
            terms, columns = np.unique(np.r_[vectors.indices, 0], return_inverse=True)
            weights = self._weights_of(self.train.index.points.vectors[:, terms])
            margins = SparseRows(CsrParts(vectors.data, columns[:-1], vectors.indptr), self.device) @ weights
        else:
            margins = SparseRows(vectors, self.device) @ self._weights
        return {"margin": margins.add_(self._intercepts)}

    @cached_property
    def _weights(self) -> torch.Tensor:
        """`(terms, L)`."""
        return self._weights_of(self.train.index.points.vectors)

    @cached_property
    def _intercepts(self) -> torch.Tensor:
        totals = self._state["coefficients"].sum(axis=0, dtype=np.float64)
        return INTERCEPT * torch.as_tensor(totals, dtype=torch.float32, device=self.device)

    def _weights_of(self, train: sparse.csr_array) -> torch.Tensor:
        coefficients = torch.as_tensor(self._state["coefficients"].toarray(), device=self.device)
        return SparseRows(train.T.tocsr(), self.device) @ coefficients
