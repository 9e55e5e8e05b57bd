"""Sparse times dense on a torch device."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class SparseRows:
    """The left side of `sparse @ dense`. embedding_bag does this several times faster than torch's sparse product."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self._columns = torch.tensor(matrix.indices.astype(np.int64), device=device)
        self._starts = torch.tensor(matrix.indptr[:-1].astype(np.int64), device=device)
        self._values = torch.tensor(matrix.data, dtype=torch.float32, device=device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        bag = torch.nn.functional.embedding_bag
        return bag(self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values)
