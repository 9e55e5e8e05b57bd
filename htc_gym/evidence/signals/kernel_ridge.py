"""Kernel ridge regression within each region. Training documents are held out one at a time, exactly."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from htc_gym.evidence.change import Change
from htc_gym.evidence.index.comparison import CHUNK, Comparison
from htc_gym.evidence.signals.base import Batch, Columns, Signal, label_noise
from htc_gym.evidence.solvers.ridge import fit_kernel_ridge, kernel_of
from htc_gym.evidence.solvers.svm import INTERCEPT
from htc_gym.runs.store import State
from htc_gym.utils.arrays import chunks, on_device
from htc_gym.utils.threads import map_in_threads

_RIDGE = 0.2
# With up to this many members in a region, scores are added up in float64. A float32 sum rounds by the size of the
# batch, which would separate labels that a small corpus leaves tied.
_SMALL_CORPUS = 1000


class KernelRidge(Signal):
    """The state holds the `(regions, members, L)` dual `coefficients`, and the `ridge` penalty."""

    name = "kernel_ridge"

    def applies(self) -> bool:
        return self.train.candidates is None

    def prior_weights(self) -> dict[str, float]:
        return {"score": 4.0 * self.train.coverage**2}

    def fit(self, batch: Batch) -> None:
        gold = self.train.gold
        regions, size = self.train.index.regions.members.shape
        self._ridge = _RIDGE * label_noise(batch, gold)
        self._held_out = torch.empty(gold.shape, device=self.device)
        self._coefficients = torch.empty(regions, size, gold.shape[1], device=self.device)
        map_in_threads(partial(self._fit_region, batch.comparison), range(regions), self.device, "comparing documents")

    def update(self, old: Signal, change: Change) -> None:
        """In each region, solve for the changed documents' coefficients while the others' stay as they are."""
        self.set_state(old.get_state())
        index = self.train.index
        members = index.regions.members
        added = members.shape[1] - self._coefficients.shape[1]
        self._coefficients = torch.nn.functional.pad(self._coefficients, (0, 0, 0, added))

        comparison = Comparison(index, index.points.take(change.rows))
        for region, coefficients in enumerate(self._coefficients):
            rows, in_change, in_region = np.intersect1d(change.rows, members[region], return_indices=True)
            if len(rows) == 0:
                continue
            kernel = self._kernel(comparison, region, in_change)
            residuals = self._targets(rows) - kernel @ coefficients - self._ridge * coefficients[in_region]
            step = fit_kernel_ridge(kernel[:, in_region], residuals, self._ridge, first=len(rows))
            coefficients[in_region] += step.coefficients

    def score_held_out(self, batch: Batch) -> Columns:
        return {"score": self._held_out[batch.rows]}

    def score(self, batch: Batch) -> Columns:
        if len(batch.rows) == 1 and self.device.type == "cpu" and not self._is_small:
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
        self._coefficients = self.tensor(state["coefficients"])
        self._ridge = state["ridge"]

    @property
    def _is_small(self) -> bool:
        return self._coefficients.shape[1] <= _SMALL_CORPUS

    def _fit_region(self, comparison: Comparison, region: int) -> None:
        """Fill in a region's coefficients, and the held-out scores of the documents whose home it is."""
        members = self.train.index.regions.members[region]
        at_home = comparison.homes[members] == region
        # The documents that are at home here come last, since only they are left out.
        order = np.argsort(at_home, kind="stable")
        first_at_home = int(np.count_nonzero(~at_home))
        rows = members[order]
        positions = self.tensor(order)

        gram = torch.empty(len(rows), len(rows), device=self.device)
        for part, gram_rows in zip(chunks(rows, CHUNK), gram.split(CHUNK), strict=True):
            torch.gather(self._kernel(comparison, region, part), 1, positions.expand_as(gram_rows), out=gram_rows)
        fit = fit_kernel_ridge(gram, self._targets(rows), self._ridge, first_at_home)
        self._coefficients[region, positions] = fit.coefficients
        self._held_out[rows[first_at_home:]] = fit.held_out

        # A document for which its nearest region had no room is new to that region.
        left_outside = np.setdiff1d(np.flatnonzero(comparison.homes == region), rows)
        self._predict(comparison, left_outside, self._held_out)

    def _targets(self, rows: np.ndarray) -> Tensor:
        return self.tensor(self.train.gold[rows].toarray())

    def _predict(self, comparison: Comparison, rows: np.ndarray, scores: Tensor) -> None:
        """Fill in the scores of `rows`, which are not members of their nearest regions."""
        dtype = torch.float64 if self._is_small else torch.float32
        for region, parts in comparison.by_region(rows):
            for part in parts:
                kernel = self._kernel(comparison, region, part)
                product = kernel.to(dtype) @ self._coefficients[region].to(dtype)
                scores.index_copy_(0, on_device(part, self.device), product.float())

    def _kernel(self, comparison: Comparison, region: int, rows: np.ndarray) -> Tensor:
        """Return the `(rows, members)` kernel, with a constant that serves as an intercept."""
        index = self.train.index
        lexical = comparison.cosines(region, rows)
        semantic = None
        if index.embeddings is not None and comparison.points.embeddings is not None:
            of_members = index.embeddings[index.regions.members[region]]
            semantic = self.tensor(comparison.points.embeddings[rows]) @ of_members.T
        return kernel_of(lexical, semantic).add_(INTERCEPT)
