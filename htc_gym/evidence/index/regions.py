"""Overlapping groups of similar training documents, so that a new one need be compared with only one group."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.runs.store import State
from htc_gym.sparse.products import Products, SparseRows

# Up to this many documents make one region. More are split into smaller ones, which are quicker to compare with.
WHOLE = 4096
_SMALL = 2048
_K_MEANS_ROUNDS = 12
# The centres are fitted to a sample of this many documents for each region.
_SAMPLE_A_REGION = 2000
_CPU = torch.device("cpu")


class Regions:
    """An inverted file over spherical k-means. It uses no labels, so it cannot leak them.

    Attributes:
        members: `(regions, size)` training rows. A document is in two or three regions on average.
    """

    def __init__(self, train: sparse.csr_array, state: State, device: torch.device) -> None:
        self.members = state["members"]
        self._centres = state["centres"]  # (terms, regions)
        self._means = state["means"]  # (regions,): each centre's mean closeness to the training documents
        self._train = train
        self._device = device
        self._products: dict[int, Products] = {}

    def products(self, region: int) -> Products:
        """Return the products with a region's members, which are prepared on first use."""
        if region not in self._products:
            self._products[region] = Products(self._train[self.members[region]], self._device)
        return self._products[region]

    def homes(self, vectors: sparse.csr_array) -> np.ndarray:
        """Return each vector's nearest region."""
        if len(self.members) == 1:
            return np.zeros(vectors.shape[0], np.int64)
        return (vectors @ self._centres - self._means).argmax(1)

    def extended(self, new: sparse.csr_array, terms: np.ndarray) -> State:
        """Return the state with the `new` documents added after the others. `terms` is as in `Change`."""
        count, old_size = self.members.shape
        centres = np.zeros((new.shape[1], count), np.float32)
        centres[terms[:-1]] = self._centres
        closeness = SparseRows(new, _CPU) @ torch.as_tensor(centres) - torch.as_tensor(self._means)

        # All regions have one size, so each takes at least as many as the one that is home to most.
        most_at_home = int(closeness.argmax(1).bincount(minlength=1).max())
        even_share = math.ceil(_overlap(old_size) * new.shape[0] / count)
        added = self._train.shape[0] + _members(closeness, max(even_share, most_at_home))
        return {"centres": centres, "means": self._means, "members": np.hstack([self.members, added])}


def region_size(documents: int) -> int:
    """Return the size of region that suits this many training texts."""
    return WHOLE if documents <= WHOLE else _SMALL


def fit_regions(train: sparse.csr_array, size: int) -> State:
    """Return the state of `Regions` with `size` members each. The rows must come in random order."""
    if train.shape[0] <= size:
        count = 1
        rounds = 1
    else:
        count = math.ceil(_overlap(size) * train.shape[0] / size)
        rounds = _K_MEANS_ROUNDS

    sample = train[: count * _SAMPLE_A_REGION]
    by_document = SparseRows(sample, _CPU)
    by_term = SparseRows(sample.T.tocsr(), _CPU)
    homes = torch.arange(sample.shape[0]) % count
    for _ in range(rounds):
        centres = torch.nn.functional.normalize(by_term @ torch.eye(count)[homes], dim=0)
        closeness = by_document @ centres
        # Each centre's mean closeness is subtracted, or a centre of common words would draw most documents.
        means = closeness.mean(0)
        homes = (closeness - means).argmax(1)

    members = _members(SparseRows(train, _CPU) @ centres - means, size)
    return {"centres": centres.numpy(), "means": means.nan_to_num().numpy(), "members": members}


def _overlap(size: int) -> int:
    """Return how many regions a document is in. Small regions have more borders, so they overlap more."""
    return 3 if size < WHOLE else 2


def _members(closeness: Tensor, size: int) -> np.ndarray:
    """Return `(regions, size)` ascending rows: those nearest to the region, and then those that most nearly are."""
    gaps = (closeness.amax(1, keepdim=True) - closeness).T.numpy()
    return np.stack([np.sort(np.argsort(row, kind="stable")[:size]) for row in gaps])
