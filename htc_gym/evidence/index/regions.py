"""Overlapping groups of similar training documents, so that a new one need be compared with only one group."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.runs.store import State
from htc_gym.sparse.products import Products, SparseRows

# Up to this many documents make one region. More are split into smaller ones, which are quicker to compare with.
WHOLE, _SMALL = 4096, 2048
_ROUNDS = 12
_SAMPLE_A_REGION = 1000
_CPU = torch.device("cpu")


class Regions:
    """An inverted file over spherical k-means. It uses no labels, so it cannot leak them.

    Attributes:
        members: `(regions, size)` training rows. A document is in two or three regions on average.
    """

    def __init__(self, train: sparse.csr_array, state: State, device: torch.device) -> None:
        self.members = state["members"]
        self._centres, self._means = torch.as_tensor(state["centres"]), torch.as_tensor(state["means"])
        self._train, self._device = train, device
        self._products: dict[int, Products] = {}

    def products(self, region: int) -> Products:
        if region not in self._products:
            self._products[region] = Products(self._train[self.members[region]], self._device)
        return self._products[region]

    def extended(self, new: sparse.csr_array, terms: np.ndarray) -> State:
        """Return the state with the `new` documents added after the others. `terms` is as in `Change`."""
        centres = torch.zeros(new.shape[1], len(self.members))
        centres[torch.as_tensor(terms[:-1]).long()] = self._centres
        closeness, count = SparseRows(new, _CPU) @ centres - self._means, len(self.members)
        # All regions have one size, so each takes as many as the one that is home to most.
        overlap = _overlap(self.members.shape[1])
        size = max(math.ceil(overlap * new.shape[0] / count), int(closeness.argmax(1).bincount(minlength=1).max()))
        members = np.hstack([self.members, self._train.shape[0] + _members(closeness, size)])
        return {"centres": centres.numpy(), "means": self._means.numpy(), "members": members}

    def homes(self, vectors: sparse.csr_array) -> np.ndarray:
        if len(self.members) == 1:
            return np.zeros(vectors.shape[0], np.int64)
        return (vectors @ self._centres.numpy() - self._means.numpy()).argmax(1)


def region_size(documents: int) -> int:
    return WHOLE if documents <= WHOLE else _SMALL


def fit_regions(train: sparse.csr_array, size: int) -> State:
    """Return the state of `Regions` with `size` members each. The rows must come in random order."""
    count = 1 if train.shape[0] <= size else math.ceil(_overlap(size) * train.shape[0] / size)
    sample = train[: count * _SAMPLE_A_REGION * 2]
    rows, by_term = SparseRows(sample, _CPU), SparseRows(sample.T.tocsr(), _CPU)
    homes = torch.arange(sample.shape[0]) % count
    for _ in range(_ROUNDS if count > 1 else 1):
        centres = torch.nn.functional.normalize(by_term @ torch.eye(count)[homes], dim=0)
        closeness = rows @ centres
        # Each centre's mean closeness is subtracted, or a centre of common words would draw most documents.
        homes = (closeness - (means := closeness.mean(0))).argmax(1)
    members = _members(SparseRows(train, _CPU) @ centres - means, size)
    return {"centres": centres.numpy(), "means": means.nan_to_num().numpy(), "members": members}


def _overlap(size: int) -> int:
    """Return how many regions a document is in. Small regions have more borders, so they overlap more."""
    return 3 if size < WHOLE else 2


def _members(closeness: Tensor, size: int) -> np.ndarray:
    """A region takes its own documents, and then those that it most nearly won."""
    behind = (closeness.amax(1, keepdim=True) - closeness).T.numpy()
    return np.stack([np.sort(np.argsort(row, kind="stable")[:size]) for row in behind])
