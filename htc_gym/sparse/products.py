"""The sparse operations that take most of the evidence's time."""

from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.encoders.terms import ranges
from htc_gym.utils.arrays import on_device, weighed_chunks
from htc_gym.utils.warm_up import is_warm

# Terms that this many of a set's vectors share make most of its products, and are multiplied as a dense table.
_COMMON_SHARE, _MOST_COMMON = 0.15, 768
_SCRATCH = 2**19
_PRODUCTS_AT_ONCE = 2**21
# SciPy copies rows faster than NumPy, but takes as long to start as NumPy does to copy this many.
_FEW_ROWS = 600


class Rows(NamedTuple):
    """The arrays of a CSR matrix. For one document, having SciPy check them would cost more than the work does."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


class SparseRows:
    """The left side of `sparse @ dense`. embedding_bag does this several times faster than torch's sparse product."""

    def __init__(self, matrix: sparse.csr_array | Rows, device: torch.device) -> None:
        columns, starts = matrix.indices.astype(np.int32), matrix.indptr[:-1].astype(np.int32)
        parts = columns, starts, matrix.data.astype(np.float32, copy=False)
        self._columns, self._starts, self._values = (on_device(part, device) for part in parts)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.embedding_bag(dense, self._columns, self._starts, False, 0, False, self._values)[0]


class Products:
    """The dot products of new vectors with a few thousand fixed ones, as a dense `(new, fixed)` matrix."""

    def __init__(self, fixed: sparse.csr_array, device: torch.device) -> None:
        self._device, self._by_term = device, fixed.T.tocsr()
        frequency = np.diff(self._by_term.indptr)
        common = np.flatnonzero(frequency >= min(_COMMON_SHARE * fixed.shape[0], frequency.max()))
        common = common[np.argsort(-frequency[common], kind="stable")[:_MOST_COMMON]]
        self._table = torch.as_tensor(self._by_term[common].toarray(), device=device)
        self._places = np.full(len(frequency), -1, np.int16)
        self._places[common] = np.arange(len(common))

    def __call__(self, new: sparse.csr_array) -> Tensor:
        places = self._places.take(new.indices)
        common, rare = (places >= 0).nonzero()[0], (places < 0).nonzero()[0]
        ends = common.searchsorted(new.indptr)
        products = SparseRows(Rows(new.data[common], places[common], ends), self._device) @ self._table
        rest = dense_product(Rows(new.data[rare], new.indices[rare], new.indptr - ends), self._by_term)
        return products.add_(on_device(rest, self._device))


class PairProducts:
    """Computes the dot product of each new vector with a few fixed ones that are chosen for it."""

    def __init__(self, fixed: sparse.csr_array) -> None:
        self._fixed = fixed

    def __call__(self, new: sparse.csr_array | Rows, chosen: np.ndarray) -> np.ndarray:
        """`chosen` is `(new, k)` rows of the fixed vectors, and the result has its shape."""
        (count, size), width, products = chosen.shape, self._fixed.shape[1], np.zeros(chosen.size, np.float32)
        if kernels := _kernels_for(new, self._fixed):
            pairs = np.array(chosen, np.int64, order="C"), np.zeros(width, np.float32), products.reshape(count, size)
            kernels.pair_products(_in_fixed_types(new), _arrays(self._fixed), *pairs)
            return pairs[-1]
        # A few new vectors lie end to end in one dense one, and each pair reads its own stretch of that.
        step = max(min(_SCRATCH // width, count), 1)
        dense, shifts = np.zeros(step * width, np.float32), np.arange(count) % step * width
        places = new.indices + shifts.repeat(new.indptr[1:] - new.indptr[:-1])
        for start in range(0, count, 16 * step):
            stop = min(start + 16 * step, count)
            values, columns, ends = take_rows(self._fixed, chosen[start:stop].ravel())
            bounds = ends[::size]
            columns = columns + shifts[start:stop].repeat(bounds[1:] - bounds[:-1])
            for first in range(start, stop, step):
                last = min(first + step, stop)
                own, theirs = slice(new.indptr[first], new.indptr[last]), slice(*bounds[[first - start, last - start]])
                dense[places[own]] = new.data[own]
                values[theirs] *= dense.take(columns[theirs])
                dense[places[own]] = 0
            filled = (ends[1:] > ends[:-1]).nonzero()[0]
            products[start * size + filled] = np.add.reduceat(values, ends[filled], dtype=np.float64)
        return products.reshape(chosen.shape)


def take_rows(matrix: sparse.csr_array, rows: np.ndarray) -> Rows:
    """Return a copy of `matrix[rows]`."""
    if len(rows) > _FEW_ROWS:
        taken = matrix[rows]
        return Rows(taken.data, taken.indices, taken.indptr)
    starts, ends = matrix.indptr.take(rows), np.zeros(len(rows) + 1, matrix.indptr.dtype)
    lengths = matrix.indptr[1:].take(rows) - starts
    places = ranges(starts, lengths)
    lengths.cumsum(out=ends[1:])
    return Rows(matrix.data.take(places), matrix.indices.take(places), ends)


def dense_product(left: sparse.csr_array | Rows, right: sparse.csr_array) -> np.ndarray:
    """`(left @ right).toarray()`, without merging the terms of each entry first: `toarray` adds up repeats."""
    shape = len(left.indptr) - 1, right.shape[1]
    if kernels := _kernels_for(left, right):
        kernels.add_products(_in_fixed_types(left), _arrays(right), totals := np.zeros(shape, np.float32))
        return totals
    if shape[0] == 1:
        return _product_of_rows(left, np.arange(1), right)
    # Each term of a row is multiplied with all of that term's entries, which for a long text are millions.
    entries = right.indptr[1:].take(left.indices) - right.indptr.take(left.indices)
    products = np.diff(np.concatenate([[0], entries.cumsum()])[left.indptr])
    totals = np.empty(shape, right.dtype)
    for rows in weighed_chunks(products, shape[0], _PRODUCTS_AT_ONCE):
        totals[rows] = _product_of_rows(left, rows, right)
    return totals


def _product_of_rows(left: sparse.csr_array | Rows, rows: np.ndarray, right: sparse.csr_array) -> np.ndarray:
    """`dense_product` for some consecutive rows of `left`."""
    starts = left.indptr[rows[0] : rows[-1] + 2]
    terms = slice(starts[0], starts[-1])
    values, columns, ends = take_rows(right, left.indices[terms])
    values *= left.data[terms].repeat(ends[1:] - ends[:-1])
    return sparse.csr_array((values, columns, ends[starts - starts[0]]), (len(rows), right.shape[1])).toarray()


def best_of_product(left: sparse.csr_array, right: sparse.csr_array, terms: int, count: int) -> np.ndarray:
    """Return the `top_columns` of `left @ right`, using only the `terms` largest entries in each row of `left`."""
    if kernels := _kernels_for(left, right):
        totals, found = np.zeros(right.shape[1], np.float32), np.empty((left.shape[0], count), np.int32)
        kernels.best_columns(_in_fixed_types(left), _arrays(right), terms, totals, found)
        return found
    return top_columns(largest(left, terms) @ right, count)


def add_to_rows(table: Tensor, rows: Tensor, added: Tensor) -> None:
    """`table[rows] += added`. On a CPU torch spends more on starting each row than on adding it."""
    if table.is_cpu and table.dtype == torch.float32 and len(rows) > _FEW_ROWS and is_warm(0):
        from htc_gym.sparse import product_kernels

        product_kernels.add_to_rows(table.numpy(), rows.numpy(), added.numpy())
    else:
        table.index_add_(0, rows, added)


def row_numbers(matrix: sparse.csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def kept(matrix: sparse.csr_array, entries: np.ndarray) -> sparse.csr_array:
    """Return the matrix with only the stored entries that a bool array marks."""
    places = entries.nonzero()[0]
    ends = places.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[places], matrix.indices[places], ends), matrix.shape)


def largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return the matrix with at most `count` entries a row: the largest in size, and among equals the first."""
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) <= count:
        return matrix
    # The bits of a float32 without its sign sort as its size does, so one sort of integers ranks every row.
    keys = row_numbers(matrix) << 31 | ~matrix.data.astype(np.float32, copy=False).view(np.int32) & 0x7FFFFFFF
    last = np.sort(keys)[(matrix.indptr[:-1] + np.minimum(lengths, count) - 1).clip(min=0)].repeat(lengths)
    if np.count_nonzero(wanted := keys <= last) == np.minimum(lengths, count).sum():
        return kept(matrix, wanted)  # No row has a tie for its last place.
    above, level = keys < last, keys == last
    seen, ahead = np.concatenate([[0], level.cumsum()]), np.concatenate([[0], above.cumsum()])
    room = count - np.diff(ahead[matrix.indptr]) + seen[matrix.indptr[:-1]]
    return kept(matrix, above | level & (seen[1:] <= room.repeat(lengths)))


def top_columns(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """Return the `(rows, count)` columns at which each row is largest, best first. A short row is padded with -1."""
    lengths = np.diff(matrix.indptr)
    width = lengths.max(initial=count)
    keys = np.full((len(lengths), width), -1)
    # The bits of a positive float32 sort as it does, and the column settles ties.
    bits = np.maximum(matrix.data, 0).view(np.int32).astype(np.int64)
    keys[np.arange(width) < lengths[:, None]] = bits << 32 | matrix.indices
    keys.partition(-count)
    return np.sort(keys[:, -count:])[:, ::-1].astype(np.int32)


def _kernels_for(left: sparse.csr_array | Rows, right: sparse.csr_array) -> ModuleType | None:
    if not (left.data.dtype == right.data.dtype == np.float32 and is_warm(len(left.indptr) - 1)):
        return None
    import htc_gym.sparse.product_kernels as kernels

    return kernels


def _arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, ...]:
    return matrix.data, matrix.indices, matrix.indptr


def _in_fixed_types(matrix: sparse.csr_array | Rows) -> tuple[np.ndarray, ...]:
    """Each other type would have numba compile a loop again."""
    return matrix.data, matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64, copy=False)
