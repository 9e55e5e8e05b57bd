"""The sparse operations that take most of the evidence's time."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

# Terms that this many of a set's vectors share make most of its products, and are multiplied as a dense table.
_COMMON_SHARE, _MOST_COMMON = 0.04, 512
_SCRATCH = 2**20


class SparseRows:
    """The left side of `sparse @ dense`. embedding_bag does this several times faster than torch's sparse product."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self._columns = torch.as_tensor(matrix.indices.astype(np.int32), device=device)
        self._starts = torch.as_tensor(matrix.indptr[:-1].astype(np.int32), device=device)
        self._values = torch.as_tensor(matrix.data, dtype=torch.float32, device=device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        bag = torch.nn.functional.embedding_bag
        return bag(self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values)


class Products:
    """The dot products of new vectors with a few thousand fixed ones, as a dense `(new, fixed)` matrix."""

    def __init__(self, fixed: sparse.csr_array, device: torch.device) -> None:
        self._device, by_term = device, fixed.T.tocsr()
        frequency = np.diff(by_term.indptr)
        common = np.argsort(-frequency, kind="stable")[:_MOST_COMMON]
        common = common[: 1 + np.count_nonzero(frequency[common[1:]] > _COMMON_SHARE * fixed.shape[0])]
        self._table = torch.as_tensor(by_term[common].toarray(), device=device)
        self._places = np.full(len(frequency), -1, np.int16)
        self._places[common] = np.arange(len(common))
        self._rare = kept(by_term, (self._places < 0).repeat(frequency))

    def __call__(self, new: sparse.csr_array) -> Tensor:
        places = self._places[new.indices]
        common = places >= 0
        bags = (new.data[common], places[common], np.r_[0, common.cumsum()][new.indptr])
        products = SparseRows(sparse.csr_array(bags, (new.shape[0], len(self._table))), self._device) @ self._table
        return products.add_(torch.as_tensor(dense_product(new, self._rare), device=self._device))


class PairProducts:
    """Computes the dot product of each new vector with a few fixed ones that are chosen for it."""

    def __init__(self, fixed: sparse.csr_array) -> None:
        self._fixed = fixed

    def __call__(self, new: sparse.csr_array, chosen: np.ndarray) -> np.ndarray:
        """`chosen` is `(new, k)` rows of the fixed vectors, and the result has its shape."""
        width, products = new.shape[1], np.empty(chosen.shape, np.float32)
        # A few new vectors lie end to end in one dense one, and each pair reads its own stretch of that.
        step = min(max(_SCRATCH // width, 1), len(chosen))
        dense = np.zeros(step * width, np.float32)
        places = new.indices + (row_numbers(new) % step) * width
        for start in range(0, len(chosen), step):
            rows = chosen[start : start + step]
            entries = slice(new.indptr[start], new.indptr[start + len(rows)])
            dense[places[entries]] = new.data[entries]
            pairs = self._fixed[rows.ravel()]
            pairs.indices += self._shifts[: len(rows)].repeat(np.diff(pairs.indptr[:: rows.shape[1]]))
            wide = sparse.csr_array((pairs.data, pairs.indices, pairs.indptr), (rows.size, len(dense)))
            products[start : start + step] = (wide @ dense).reshape(rows.shape)
            dense[places[entries]] = 0
        return products

    @cached_property
    def _shifts(self) -> np.ndarray:
        width = self._fixed.shape[1]
        return np.arange(0, max(_SCRATCH, width), width, dtype=self._fixed.indices.dtype)


def dense_product(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """`(left @ right).toarray()`, without merging the terms of each entry first: `toarray` adds up repeats."""
    terms = right[left.indices]
    terms.data *= left.data.repeat(np.diff(terms.indptr))
    parts = (terms.data, terms.indices, terms.indptr[left.indptr])
    return sparse.csr_array(parts, (left.shape[0], right.shape[1])).toarray()


def row_numbers(matrix: sparse.csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def kept(matrix: sparse.csr_array, entries: np.ndarray) -> sparse.csr_array:
    """Return the matrix with only the stored entries that a bool array marks."""
    ends = np.concatenate([[0], entries.cumsum()])[matrix.indptr].astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[entries], matrix.indices[entries], ends), matrix.shape)


def largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return the matrix with at most `count` entries a row: the largest in size, and among equals the first."""
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) <= count:
        return matrix
    # The bits of a float32 without its sign sort as its size does, so one sort of integers ranks every row.
    keys = row_numbers(matrix) << 31 | ~matrix.data.astype(np.float32, copy=False).view(np.int32) & 0x7FFFFFFF
    last = np.sort(keys)[(matrix.indptr[:-1] + np.minimum(lengths, count) - 1).clip(min=0)].repeat(lengths)
    above, level = keys < last, keys == last
    seen, ahead = np.concatenate([[0], level.cumsum()]), np.concatenate([[0], above.cumsum()])
    room = count - np.diff(ahead[matrix.indptr]) + seen[matrix.indptr[:-1]]
    return kept(matrix, above | level & (seen[1:] <= room.repeat(lengths)))


def top_columns(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """Return the `(rows, count)` columns at which each row is largest, in no order. A short row is padded with -1."""
    lengths = np.diff(matrix.indptr)
    keys = np.full((len(lengths), lengths.max(initial=count)), -1)
    # The bits of a positive float32 sort as it does, and the column settles ties.
    bits = matrix.data.clip(min=0).view(np.int32).astype(np.int64)
    keys[np.arange(keys.shape[1]) < lengths[:, None]] = bits << 32 | matrix.indices
    keys.partition(-count)
    return keys[:, -count:].astype(np.int32)
