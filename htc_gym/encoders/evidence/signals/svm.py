"""The margin of a linear SVM for each label. Training documents are held out in five folds."""

import numpy as np
import torch
from scipy import sparse

from htc_gym.encoders.evidence.change import Change
from htc_gym.encoders.evidence.products import SparseRows
from htc_gym.encoders.evidence.signals.base import Batch, Columns, Signal
from htc_gym.encoders.evidence.svm_solver import INTERCEPT, fit_svms, refit_rows
from htc_gym.runs.store import State


class LinearSvms(Signal):
    name = "svm"
    _weights: torch.Tensor  # (terms, L)
    _intercepts: torch.Tensor

    def applies(self) -> bool:
        return self.train.candidates is None

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        gold = torch.as_tensor(self.train.gold.toarray() >= 0.5, device=self.device)
        self._held_out, coefficients = fit_svms(batch.points.vectors, gold)
        self.set_state({"coefficients": sparse.csr_array(coefficients.cpu().numpy())})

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
        refit_rows(vectors, signs, own, self._weights, self._intercepts)
        coefficients[change.rows] = own.cpu().numpy()
        self._state = {"coefficients": sparse.csr_array(coefficients)}

    def score_held_out(self, batch: Batch) -> Columns:
        return {"margin": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        return {"margin": SparseRows(batch.points.vectors, self.device) @ self._weights + self._intercepts}

    def set_state(self, state: State) -> None:
        """The state holds the `(N, L)` dual coefficients, which are sparse and far smaller than the weights."""
        self._state, coefficients = state, torch.as_tensor(state["coefficients"].toarray(), device=self.device)
        self._weights = SparseRows(self.train.index.points.vectors.T.tocsr(), self.device) @ coefficients
        self._intercepts = INTERCEPT * coefficients.double().sum(0).float()
