"""The sparse products that take most of the evidence's time.

`dense_product`, `top_products` and `pair_products` each have two forms, which give the same results. The compiled form
in `kernels.py` is two to seven times as fast on a large batch. But loading it takes half a second, which a small
prediction would never earn back, so that uses NumPy. `scripts/benchmark_sparse.py` times the forms side by side.

sparse_dot_topn does the job of `top_products`, but takes three times as long on long postings, and twice on one text.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.sparse.rows import Csr, CsrParts, kept_parts, largest_mask, ranges, row_lengths, take_rows
from htc_gym.utils.arrays import csr_of, on_device, weighed_chunks

# A product is compiled only if it has at least this many rows and this many multiplications.
_FEWEST_COMPILED_ROWS = 32
_FEWEST_COMPILED_MULTIPLICATIONS = 500_000
# The NumPy forms hold at most this many products, or cells of a dense scratch array, unless one row has more.
_PRODUCTS_AT_ONCE = 2**21
_CELLS_AT_ONCE = 2**18
# A term is common if this share of the fixed vectors have it. Such terms make most of the products.
_COMMON_SHARE = 0.15
_MOST_COMMON = 768


class Top(NamedTuple):
    """The largest values in each row, the largest first, and their columns. Both are `(rows, count)`."""

    values: np.ndarray
    columns: np.ndarray


class SparseRows:
    """The left side of `sparse @ dense`. embedding_bag does this several times faster than torch's sparse product."""

    def __init__(self, matrix: Csr, device: torch.device) -> None:
        self._values = on_device(matrix.data.astype(np.float32, copy=False), device)
        self._columns = on_device(matrix.indices.astype(np.int32), device)
        self._starts = on_device(matrix.indptr[:-1].astype(np.int32), device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return torch.embedding_bag(dense, self._columns, self._starts, per_sample_weights=self._values)[0]


class Products:
    """The dot products of new vectors with a few thousand fixed ones, as a dense `(new, fixed)` matrix.

    It multiplies the common terms on the device. Even on a CPU, that makes a batch of texts a fifth quicker than the
    compiled `dense_product` alone, and twice as quick as the NumPy form.
    """

    def __init__(self, fixed: sparse.csr_array, device: torch.device) -> None:
        self._device = device
        self._by_term = fixed.T.tocsr()
        frequencies = row_lengths(self._by_term)
        common = np.flatnonzero(frequencies >= min(_COMMON_SHARE * fixed.shape[0], frequencies.max()))
        common = common[np.argsort(-frequencies[common], kind="stable")[:_MOST_COMMON]]
        self._table = torch.as_tensor(self._by_term[common].toarray(), device=device)
        self._table_rows = np.full(len(frequencies), -1, np.int16)  # Of each term, or -1 if it is rare
        self._table_rows[common] = np.arange(len(common))

    def __call__(self, new: sparse.csr_array) -> Tensor:
        table_rows = self._table_rows.take(new.indices)
        common = kept_parts(CsrParts(new.data, table_rows, new.indptr), table_rows >= 0)
        rare = kept_parts(new, table_rows < 0)
        products = SparseRows(common, self._device) @ self._table
        return products.add_(on_device(dense_product(rare, self._by_term), self._device))


def dense_product(left: Csr, right: sparse.csr_array) -> np.ndarray:
    """Return `(left @ right).toarray()` in float32, without building the sparse product first."""
    if _is_large(left, right, left.indices):
        from htc_gym.sparse import kernels

        return kernels.dense_product(kernels.typed_parts(left), kernels.typed_parts(right), right.shape[1])
    product = np.empty((len(left.indptr) - 1, right.shape[1]), np.float32)
    for part in _parts(left.indptr, right, left.indices, most_rows=len(product)):
        product[part] = _small_product(_slice_rows(left, part), right)
    return product


def top_products(left: sparse.csr_array, right: sparse.csr_array, terms: int, count: int) -> Top:
    """Return the `count` largest positive values in each row of `left @ right`, and among equals the first.

    Only the `terms` largest entries in each row of `left` are used. A row with too few is padded with 0 in column 0.
    """
    queries = kept_parts(left, largest_mask(left, terms))
    width = right.shape[1]
    if _is_large(queries, right, queries.indices):
        from htc_gym.sparse import kernels

        return Top(*kernels.top_products(kernels.typed_parts(queries), kernels.typed_parts(right), width, count))
    values = np.zeros((left.shape[0], count), np.float32)
    columns = np.zeros((left.shape[0], count), np.int32)
    for part in _parts(queries.indptr, right, queries.indices, most_rows=1 + _CELLS_AT_ONCE // max(width, 1)):
        product = _small_product(_slice_rows(queries, part), right)
        # Most columns are 0 throughout, and are quicker to drop than to rank.
        positive = np.flatnonzero((product > 0).any(0))
        if len(positive):
            top = top_columns(product.take(positive, 1), min(count, len(positive)))
            values[part, : len(positive)] = top.values
            columns[part, : len(positive)] = positive[top.columns] * (top.values > 0)
    return Top(values, columns)


def top_columns(table: np.ndarray, count: int) -> Top:
    """Return the largest values in each row of a dense float32 table, and among equals the first.

    Negative values come last in no particular order, and are returned as 0.
    """
    # NumPy partitions integers with vector instructions. Positive floats sort as their bits do, so a key has a value's
    # bits in its high half. Its low half, the column's complement, settles ties.
    keys = np.empty(table.shape, "<i8")
    halves = keys.view("<i4").reshape(*keys.shape, 2)
    halves[..., 0] = ~np.arange(table.shape[1], dtype=np.int32)
    halves[..., 1] = table.view(np.int32)
    keys.partition(-count)
    best = np.sort(keys[:, -count:])[:, ::-1]
    values = np.maximum(best >> 32, 0).astype(np.int32).view(np.float32)
    return Top(values, ~best & 0xFFFFFFFF)


def pair_products(left: Csr, right: sparse.csr_array, chosen: np.ndarray) -> np.ndarray:
    """Return the `(N, K)` dot products of each row of `left` with the K rows of `right` that are `chosen` for it."""
    bounds = np.arange(len(chosen) + 1) * chosen.shape[1]
    return _ragged_pair_products(left, right, chosen.ravel(), bounds).reshape(chosen.shape)


def group_products(left: Csr, right: sparse.csr_array, chosen: np.ndarray, group_starts: np.ndarray) -> np.ndarray:
    """Return `pair_products` for `chosen` groups of rows, each of which gives the best product among its rows.

    Group i has the rows of `right` from `group_starts[i]` up to `group_starts[i + 1]`, and is not empty.
    """
    starts = group_starts[chosen.ravel()]
    sizes = group_starts[chosen.ravel() + 1] - starts
    offsets = np.concatenate([[0], sizes.cumsum()])
    products = _ragged_pair_products(left, right, ranges(starts, sizes), offsets[:: chosen.shape[1]])
    return np.maximum.reduceat(products, offsets[:-1]).reshape(chosen.shape)


def _ragged_pair_products(left: Csr, right: sparse.csr_array, others: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the dot products of each row i of `left` with the rows `others[bounds[i] : bounds[i + 1]]` of `right`."""
    width = right.shape[1]
    if _is_large(left, right, others):
        from htc_gym.sparse import kernels

        others = np.array(others, np.int64)
        bounds = np.array(bounds, np.int64)
        return kernels.pair_products(kernels.typed_parts(left), kernels.typed_parts(right), width, others, bounds)
    products = np.zeros(len(others), np.float32)
    # Each of a part's rows is made dense, and they lie end to end.
    most_rows = min(len(bounds) - 1, 1 + _CELLS_AT_ONCE // max(width, 1))
    dense = np.zeros(most_rows * width, np.float32)
    for part in _parts(bounds, right, others, most_rows):
        own = _slice_rows(left, part)
        own_cells = _cells(own.indices, own.indptr, width)
        pairs = slice(bounds[part.start], bounds[part.stop])
        taken = take_rows(right, others[pairs])
        taken_cells = _cells(taken.indices, taken.indptr[bounds[part.start : part.stop + 1] - pairs.start], width)

        dense[own_cells] = own.data
        summands = dense.take(taken_cells) * taken.data.astype(np.float32, copy=False)
        dense[own_cells] = 0
        # Added up in float64, so that the order of the additions does not show in the result.
        filled = row_lengths(taken).nonzero()[0]
        products[pairs.start + filled] = np.add.reduceat(summands, taken.indptr[filled], dtype=np.float64)
    return products


def _small_product(left: CsrParts, right: sparse.csr_array) -> np.ndarray:
    """Return the dense `left @ right`. Its summands are listed as a sparse matrix, whose repeats `toarray` adds up."""
    taken = take_rows(right, left.indices)
    factors = left.data.astype(np.float32, copy=False).repeat(row_lengths(taken))
    summands = factors * taken.data.astype(np.float32, copy=False)
    return csr_of(summands, taken.indices, taken.indptr[left.indptr], right.shape[1]).toarray()


def _cells(columns: np.ndarray, indptr: np.ndarray, width: int) -> np.ndarray:
    """Return the positions of a CSR matrix's entries in its flattened dense form."""
    if len(indptr) == 2:
        return columns
    return columns + (np.arange(len(indptr) - 1) * width).repeat(np.diff(indptr))


def _slice_rows(matrix: Csr, rows: slice) -> CsrParts:
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return CsrParts(matrix.data[entries], matrix.indices[entries], indptr - indptr[0])


def _is_large(left: Csr, right: sparse.csr_array, read: np.ndarray) -> bool:
    """Return whether to compile a product that multiplies the entries in the rows `read` of `right`."""
    if len(left.indptr) - 1 < _FEWEST_COMPILED_ROWS:
        return False
    # Handling an entry of `left` costs about as much as a multiplication.
    return len(left.data) + _lengths_of(right, read).sum() >= _FEWEST_COMPILED_MULTIPLICATIONS


def _parts(bounds: np.ndarray, right: sparse.csr_array, read: np.ndarray, most_rows: int) -> list[slice]:
    """Split a product's rows into parts that fit in memory, since a long text has millions of multiplications.

    Row i reads the rows `read[bounds[i] : bounds[i + 1]]` of `right`.
    """
    if len(bounds) == 2:
        return [slice(0, 1)]
    totals = np.concatenate([[0], _lengths_of(right, read).cumsum()])
    parts = weighed_chunks(np.diff(totals[bounds]), most_rows, _PRODUCTS_AT_ONCE)
    return [slice(rows[0], rows[-1] + 1) for rows in parts]


def _lengths_of(matrix: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    return matrix.indptr[1:].take(rows) - matrix.indptr.take(rows)
