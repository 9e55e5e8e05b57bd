"""Kernel ridge regression within each region. Training documents are held out one at a time, exactly."""

import numpy as np
import torch
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.index.comparison import CHUNK, Comparison
from htc_gym.evidence.noise import label_noise
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge, kernel_of
from htc_gym.evidence.solvers.svm import INTERCEPT
from htc_gym.runs.store import State
from htc_gym.utils.arrays import chunks, on_device
from htc_gym.utils.threads import map_in_threads

_RIDGE = 0.2
_SMALL_CORPUS = 1000


class KernelRidge(Signal):
    name = "kernel_ridge"

    def applies(self) -> bool:
        return self.train.candidates is None

    def prior_weights(self) -> dict[str, float]:
        return {"score": 4.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        comparison, gold, members = batch.comparison, self.train.gold, self.train.index.regions.members
        self._held_out = torch.empty(gold.shape, device=self.device)
        self._coefficients = self._held_out.new_empty(*members.shape, gold.shape[1])  # (regions, members, L)
        self._ridge = _RIDGE * label_noise(batch, gold)

        def fit_region(region: int) -> None:
            at_home = comparison.homes[members[region]] == region
            # The documents that are at home here come last, since only they are left out.
            order, first = np.argsort(at_home, kind="stable"), int(np.count_nonzero(~at_home))
            rows, places = members[region][order], torch.as_tensor(order, device=self.device)
            gram = self._held_out.new_empty(len(rows), len(rows))
            for part, lines in zip(chunks(rows, CHUNK), gram.split(CHUNK), strict=True):
                torch.gather(self._kernel(comparison, region, part), 1, places.expand_as(lines), out=lines)
            targets = torch.as_tensor(gold[rows].toarray(), device=self.device)
            left_out, self._coefficients[region, places] = fit_kernel_ridge(gram, targets, self._ridge, first)
            self._held_out[rows[first:]] = left_out
            # A document for which its nearest region had no room is new to that region.
            self._predict(comparison, np.setdiff1d(np.flatnonzero(comparison.homes == region), rows), self._held_out)

        map_in_threads(fit_region, range(len(members)), self.device, "comparing documents")

    def update(self, old: Signal, change: Change) -> None:
        """In each region, solve for the changed documents' coefficients while the others' stay as they are."""
        self.set_state(old.get_state())
        index, before = self.train.index, self._coefficients
        members, comparison = index.regions.members, Comparison(index, index.points.take(change.rows))
        self._coefficients = torch.nn.functional.pad(before, (0, 0, 0, members.shape[1] - before.shape[1]))
        for region, coefficients in enumerate(self._coefficients):
            rows, places, own = np.intersect1d(change.rows, members[region], return_indices=True)
            if len(rows):
                kernel = self._kernel(comparison, region, places)
                targets = torch.as_tensor(self.train.gold[rows].toarray(), device=self.device)
                residuals = targets - kernel @ coefficients - self._ridge * coefficients[own]
                coefficients[own] += fit_kernel_ridge(kernel[:, own], residuals, self._ridge, len(rows))[1]

    def score_held_out(self, batch: Batch) -> Columns:
        return {"score": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        if len(batch.rows) == 1 and self.device.type == "cpu" and self._coefficients.shape[1] > _SMALL_CORPUS:
            # NumPy is twice as fast as torch for one row.
            region = int(batch.comparison.homes[batch.rows[0]])
            kernel = self._kernel(batch.comparison, region, batch.rows)
            return {"score": kernel.numpy() @ self._coefficients.numpy()[region]}
        scores = torch.empty(len(batch.rows), len(self.train.taxonomy), device=self.device)
        self._predict(batch.comparison, batch.rows, scores)
        return {"score": scores}

    def get_state(self) -> State:
        return {"coefficients": self._coefficients.cpu().numpy(), "ridge": self._ridge}

    def set_state(self, state: State) -> None:
        self._coefficients, self._ridge = torch.as_tensor(state["coefficients"], device=self.device), state["ridge"]

    def _predict(self, comparison: Comparison, rows: np.ndarray, scores: Tensor) -> None:
        """Fill in the scores of `rows`, which are not members of their nearest regions."""
        # A float32 sum rounds by the size of the batch, which would separate labels that a small corpus leaves tied.
        real = torch.float64 if self._coefficients.shape[1] <= _SMALL_CORPUS else torch.float32
        for region, parts in comparison.by_region(rows):
            for part in parts:
                kernel = self._kernel(comparison, region, part)
                product = (kernel.to(real) @ self._coefficients[region].to(real)).float()
                scores.index_copy_(0, on_device(part, self.device), product)

    def _kernel(self, comparison: Comparison, region: int, rows: np.ndarray) -> Tensor:
        """Return the `(rows, members)` kernel, with a constant that serves as an intercept."""
        index, lexical, embeddings = self.train.index, comparison.cosines(region, rows), comparison.points.embeddings
        semantic = None
        if index.embeddings is not None and embeddings is not None:
            members = index.embeddings[index.regions.members[region]]
            semantic = torch.as_tensor(embeddings[rows], device=self.device) @ members.T
        return kernel_of(lexical, semantic).add_(INTERCEPT)
