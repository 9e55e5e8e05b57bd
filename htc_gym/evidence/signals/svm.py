"""The margin of a linear SVM for each label. Training documents are held out in folds."""

from functools import cached_property

import numpy as np
from scipy import sparse
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.index.regions import WHOLE
from htc_gym.evidence.signals.base import Batch, Columns, Signal, label_noise
from htc_gym.evidence.solvers.svm import INTERCEPT, C, fit_svms, refit_rows
from htc_gym.sparse.products import SparseRows


class LinearSvms(Signal):
    """The state holds the `cost`, and the `(N, L)` dual `coefficients`, which are far smaller than the weights."""

    name = "svm"

    def applies(self) -> bool:
        return self.train.candidates is None

    def prior_weights(self) -> dict[str, float]:
        return {"margin": 2.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        gold = self.tensor(self.train.gold.toarray() >= 0.5)
        cost = C / label_noise(batch, self.train.gold)
        folds = 5 if len(gold) <= WHOLE else 4
        self._held_out, coefficients = fit_svms(batch.points.vectors, gold, folds=folds, cost=cost)
        self.set_state({"coefficients": sparse.csr_array(coefficients.cpu().numpy()), "cost": cost})

    def update(self, old: Signal, change: Change) -> None:
        """Solve for the changed documents' coefficients while the others' stay as they are."""
        assert isinstance(old, LinearSvms)
        vectors = self.train.index.points.vectors[change.rows]
        gold = self.tensor(self.train.gold[change.rows].toarray() >= 0.5)
        self._weights = old._weights.new_zeros(vectors.shape[1], gold.shape[1])
        self._weights[self.tensor(change.terms[:-1]).long()] = old._weights
        self._intercepts = old._intercepts.clone()

        coefficients = np.pad(old._state["coefficients"].toarray(), ((0, len(change.added)), (0, 0)))
        changed = self.tensor(coefficients[change.rows])
        refit_rows(vectors, gold, changed, self._weights, self._intercepts, old._state["cost"])
        coefficients[change.rows] = changed.cpu().numpy()
        self._state = old._state | {"coefficients": sparse.csr_array(coefficients)}

    def score_held_out(self, batch: Batch) -> Columns:
        return {"margin": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        margins = SparseRows(batch.points.vectors, self.device) @ self._weights
        return {"margin": margins.add_(self._intercepts)}

    @cached_property
    def _weights(self) -> Tensor:
        """`(terms, L)`."""
        by_term = SparseRows(self.train.index.points.vectors.T.tocsr(), self.device)
        return by_term @ self.tensor(self._state["coefficients"].toarray())

    @cached_property
    def _intercepts(self) -> Tensor:
        totals = self._state["coefficients"].sum(axis=0, dtype=np.float64)
        return INTERCEPT * self.tensor(totals.astype(np.float32))
