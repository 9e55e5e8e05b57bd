"""Selecting rows and entries of CSR matrices. This module needs neither torch nor numba."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

# SciPy copies rows faster than NumPy, but takes as long to start as NumPy does to copy this many.
_FEW_ROWS = 600


class CsrParts(NamedTuple):
    """The arrays of a CSR matrix, in SciPy's order. For one document, SciPy's checks would cost more than the work."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


Csr: TypeAlias = sparse.csr_array | CsrParts


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges with these starts and lengths, end to end."""
    positions = (starts + lengths - lengths.cumsum()).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def row_lengths(matrix: Csr) -> np.ndarray:
    """Return the number of stored entries in each row."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def row_numbers(matrix: Csr) -> np.ndarray:
    """Return the row of each stored entry."""
    lengths = row_lengths(matrix)
    return np.arange(len(lengths)).repeat(lengths)


def fixed_length_rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """Return the `(N, width)` matrix that has these `(N, K)` values in these `(N, K)` columns."""
    count, length = columns.shape
    # In int32, or SciPy would also copy the indices of any matrix that this is multiplied with to int64.
    dtype = np.int32 if columns.size < 2**31 else np.int64
    indptr = np.arange(count + 1, dtype=dtype) * length
    return sparse.csr_array((values.ravel(), columns.astype(dtype).ravel(), indptr), (count, width))


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a matrix with the same stored entries, and these values in them."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def stored(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return the bool matrix that marks the stored entries, even those that are 0."""
    return with_values(matrix, np.ones(matrix.nnz, bool))


def with_rows(matrix: sparse.csr_array, rows: np.ndarray, replacements: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix with these rows replaced. Stored zeros stay."""
    sources = np.arange(matrix.shape[0])
    sources[rows] = matrix.shape[0] + np.arange(len(rows))
    return sparse.vstack([matrix, replacements], format="csr")[sources]


def values_at(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Return the `(N, K)` values that each row has in its own K `columns`."""
    rows = np.arange(len(columns))[:, None]
    # SciPy sets the flags of an index array, which fails if that shares a tensor's memory.
    return matrix[rows, columns.copy()].toarray()


def values_on(layout: sparse.csr_array, matrix: sparse.csr_array) -> np.ndarray:
    """Return the values of `matrix` at the stored entries of `layout`."""
    if not layout.nnz:
        return np.zeros(0, matrix.dtype)
    return matrix[row_numbers(layout), layout.indices]


def take_rows(matrix: sparse.csr_array, rows: np.ndarray) -> CsrParts:
    """Return a copy of `matrix[rows]`."""
    if len(rows) > _FEW_ROWS:
        taken = matrix[rows]
        return CsrParts(taken.data, taken.indices, taken.indptr)
    starts = matrix.indptr.take(rows)
    lengths = matrix.indptr[1:].take(rows) - starts
    indptr = np.zeros(len(rows) + 1, matrix.indptr.dtype)
    lengths.cumsum(out=indptr[1:])
    positions = ranges(starts, lengths)
    return CsrParts(matrix.data.take(positions), matrix.indices.take(positions), indptr)


def kept(matrix: sparse.csr_array, mask: np.ndarray) -> sparse.csr_array:
    """Return the matrix with only those of its stored entries that the bool `mask` marks."""
    return sparse.csr_array(kept_parts(matrix, mask), matrix.shape)


def kept_parts(matrix: Csr, mask: np.ndarray) -> CsrParts:
    """Return the parts of `kept(matrix, mask)`."""
    positions = mask.nonzero()[0]
    indptr = positions.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return CsrParts(matrix.data[positions], matrix.indices[positions], indptr)


def largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return the matrix with at most `count` entries a row: the largest in magnitude, and among equals the first."""
    if row_lengths(matrix).max(initial=0) <= count:
        return matrix
    return kept(matrix, largest_mask(matrix, count))


def largest_mask(matrix: Csr, count: int) -> np.ndarray:
    """Return the bool mask of the stored entries that `largest` keeps."""
    lengths = row_lengths(matrix)
    wanted = np.minimum(lengths, count)
    if not len(matrix.data):
        return np.zeros(0, bool)

    # The bits of a float32 without its sign sort as its magnitude does, so one sort of integers ranks every row.
    bits = matrix.data.astype(np.float32, copy=False).view(np.int32)
    keys = (row_numbers(matrix) << 31) | (~bits & 0x7FFFFFFF)
    last_positions = np.maximum(matrix.indptr[:-1] + wanted - 1, 0)
    last_keys = np.sort(keys)[last_positions].repeat(lengths)
    mask = keys <= last_keys
    if np.count_nonzero(mask) == wanted.sum():
        return mask

    # Some row has a tie for its last place. It drops the last of the tied entries, as many as it has too many.
    surplus = np.diff(mask.nonzero()[0].searchsorted(matrix.indptr)) - wanted
    tied = (keys == last_keys).nonzero()[0]
    ends_of_ties = tied.searchsorted(matrix.indptr[1:])
    mask[tied[ranges(ends_of_ties - surplus, surplus)]] = False
    return mask
