"""The few array operations that differ between NumPy and torch, so that batched code is written once for both."""

import copy
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

Array = Any
"""A NumPy array or a torch tensor, as the backend in use decides."""

_CELLS_A_SEARCH = 32  # Clearing this many cells of a table takes about as long as a binary search
_DENSE_BYTES = 16_000_000


class Backend:
    """NumPy, or torch on `device` if one is given. `xp` is the module, for the functions that both spell alike."""

    def __init__(self, device: Any = None) -> None:
        self.device = device

    @property
    def xp(self) -> Any:
        if self.device is None:
            return np
        import torch

        return torch

    @property
    def real(self) -> Any:
        # Apple's GPUs have no float64.
        return np.float64 if self.device is None else self.xp.float32

    def array(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def to_numpy(self, values: Array) -> np.ndarray:
        if self.device is None:
            return values
        return values.detach().cpu().numpy()

    def copy(self, values: Array) -> Array:
        return values.copy() if self.device is None else values.clone()

    def take(self, values: Array, rows: Array) -> Array:
        """`values[rows]`, but faster."""
        if self.device is None:
            return values.take(rows, axis=0)
        return values.index_select(0, rows)

    def clear_rows(self, values: Array, rows: Array) -> None:
        """`values[rows] = 0`. On a CPU torch writes each element by itself, and NumPy a row at once."""
        if self.device is not None and values.is_cpu:
            values.numpy()[rows.numpy()] = 0
        else:
            values[rows] = 0

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype=dtype, device=self.device)

    def arange(self, count: int) -> Array:
        return self.xp.arange(count, device=self.device)

    def add_at(self, totals: Array, positions: Array, values: Array) -> None:
        """`totals[positions] += values`, where a position may repeat."""
        if self.device is None:
            np.add.at(totals, positions, values)
        else:
            totals.index_add_(0, positions, values)

    def max_at(self, totals: Array, positions: Array, values: Array) -> None:
        """Raise `totals[positions]` to `values`, where a position may repeat."""
        if self.device is None:
            np.maximum.at(totals, positions, values)
        else:
            totals.scatter_reduce_(0, positions, values, "amax")

    def find_in_rows(self, table: Array, rows: Array, values: Array) -> tuple[Array, Array]:
        """Look for each value in its own row of a table of int32 values, whose rows ascend.

        Returns positions in the flattened table, and whether each value was found there.
        """
        # With its row in the high bits of each key, the whole table ascends.
        keys = (table + (self.arange(len(table))[:, None] << 32)).reshape(-1)
        wanted = values + (rows << 32)
        positions = self.xp.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return positions, keys[positions] == wanted

    def repeat_positions(self, counts: Array) -> Array:
        """`[2, 0, 1]` gives `[0, 0, 2]`."""
        if self.device is None:
            return np.arange(len(counts)).repeat(counts)
        return self.xp.repeat_interleave(counts)


NUMPY = Backend()


def backend_of(values: Array) -> Backend:
    return NUMPY if isinstance(values, np.ndarray) else Backend(values.device)


class NumpyViews:
    """Arrays that share the memory of some CPU tensors. Making them anew is slow beside the work on one document."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._views: list[np.ndarray] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return NumpyViews, ()  # A copy's tensors are other ones.

    def of(self, tensors: list[Array]) -> list[np.ndarray]:
        # A view keeps its memory alive, so no other tensor can come to have its address.
        addresses = [tensor.data_ptr() for tensor in tensors]
        if addresses != self._addresses:
            # The views come first, so that another thread never finds new addresses beside old views.
            self._views = [tensor.detach().numpy() for tensor in tensors]
            self._addresses = addresses
        return self._views


class RaggedRows:
    """A sparse matrix on a backend, from which many rows are gathered at once."""

    def __init__(self, matrix: sparse.csr_array, backend: Backend) -> None:
        self._backend = backend
        self._width = matrix.shape[1]
        self._starts = backend.array(matrix.indptr[:-1].astype(np.int64))
        self._lengths = backend.array(np.diff(matrix.indptr).astype(np.int64))
        self._columns = backend.array(matrix.indices.astype(np.int64, copy=False))
        self._values = backend.array(matrix.data)

    def pairs(self, rows: Array) -> tuple[Array, Array]:
        """Return, for every entry of `rows`, its row's position in `rows` and its column."""
        owners, entries = self._entries(rows)
        return owners, take_flat(self._columns, entries)

    def dense(self, rows: Array) -> Array:
        """Return `rows` as a dense matrix."""
        if self._table is not None:
            return self._backend.take(self._table, rows)
        return self._scattered(rows)

    @cached_property
    def _table(self) -> Array:
        """The whole matrix, if it is small enough to keep dense. Copying rows is far quicker than filling them."""
        size = len(self._starts) * self._width * self._values.itemsize
        if size > _DENSE_BYTES:
            return None
        return self._scattered(self._backend.arange(len(self._starts)))

    def _scattered(self, rows: Array) -> Array:
        owners, entries = self._entries(rows)
        result = self._backend.zeros((len(rows), self._width), self._values.dtype)
        result[owners, self._columns[entries]] = self._values[entries]
        return result

    def among(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Find the entries of `(B, R)` rows that lie in the matching row of `(B, K)` columns, which must ascend.

        Returns each entry's position in the flattened `rows`, and its position in the flattened `columns`.
        """
        backend = self._backend
        count, size = columns.shape
        owners, entry_columns = self.pairs(rows.reshape(-1))
        batch_rows = owners // rows.shape[1]
        if self._width > _CELLS_A_SEARCH * rows.shape[1]:
            positions, is_found = backend.find_in_rows(columns, batch_rows, entry_columns)
            return owners[is_found], positions[is_found]
        # A table of every column's position, counted from 1, is quicker than searching while it is this narrow.
        table = backend.zeros(count * self._width, owners.dtype)
        starts = backend.arange(count) * self._width
        table[(columns + starts[:, None]).reshape(-1)] = backend.arange(count * size) + 1
        positions = take_flat(table, entry_columns + take_flat(starts, batch_rows))
        hits = backend.xp.where(positions > 0)[0]
        return take_flat(owners, hits), take_flat(positions, hits) - 1

    def links(self, rows: Array, columns: Array | None = None) -> Array:
        """Return bool `(B, R, K)`, which is true where `among` finds an entry. The columns default to the rows."""
        if columns is None:
            columns = rows
        size = columns.shape[1]
        owners, positions = self.among(rows, columns)
        result = self._backend.zeros((*rows.shape, size), self._backend.xp.bool)
        result.reshape(-1)[owners * size + positions % size] = True
        return result

    def joined(self, rows: Array) -> tuple[Array, Array]:
        """Return the values of `rows` end to end, and how many each row has."""
        _, entries = self._entries(rows)
        return self._values[entries], self._lengths[rows]

    def padded(self, rows: Array, width: int) -> tuple[Array, Array]:
        """Return columns, counted from 1, and values, both padded with 0. No row may have over `width` entries."""
        owners, entries = self._entries(rows)
        offsets = entries - self._starts[rows][owners]
        columns = self._backend.zeros((len(rows), width), self._columns.dtype)
        values = self._backend.zeros((len(rows), width), self._values.dtype)
        columns[owners, offsets] = self._columns[entries] + 1
        values[owners, offsets] = self._values[entries]
        return columns, values

    def _entries(self, rows: Array) -> tuple[Array, Array]:
        """Return, for every entry of `rows`, its row's position in `rows` and its own among the matrix's entries."""
        lengths = self._lengths[rows]
        owners = self._backend.repeat_positions(lengths)
        shifts = self._starts[rows] + lengths - lengths.cumsum(0)
        return owners, take_flat(shifts, owners) + self._backend.arange(len(owners))


def chunks(rows: Array, size: int) -> list[Array]:
    """Split `rows` into consecutive parts of at most `size`."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def weighed_chunks(weights: np.ndarray, size: int, most: int) -> list[np.ndarray]:
    """Split rows into parts of at most `size`, whose `weights` sum to at most `most`. A heavier row is alone."""
    if len(weights) == 1:  # A shortcut for predicting one document
        return [np.arange(1)]
    totals = np.concatenate([[0], np.cumsum(weights)])
    parts = []
    start = 0
    while start < len(weights):
        fitting = int(totals.searchsorted(totals[start] + most, "right")) - 1
        stop = min(max(fitting, start + 1), start + size)
        parts.append(np.arange(start, stop))
        start = stop
    return parts


def take_flat(values: Array, positions: Array) -> Array:
    """`values.reshape(-1)[positions]`. `take` is the faster way on a CPU, and MPS has no kernel for it."""
    if isinstance(values, np.ndarray) or values.is_cpu:
        return values.take(positions)
    return values.reshape(-1)[positions]


def on_device(values: np.ndarray, device: Any) -> Array:
    """Return a tensor, which on a CPU shares the array's memory. It is quicker than `torch.as_tensor`."""
    import torch

    tensor = torch.from_numpy(values)
    return tensor if device.type == "cpu" else tensor.to(device)


def as_numpy(values: Array) -> np.ndarray:
    """Return an array, or a tensor that needs no gradient, as an array."""
    if isinstance(values, np.ndarray):
        return values
    if not values.is_cpu:
        values = values.cpu()
    return values.numpy()


def csr_of(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> sparse.csr_array:
    """Return the matrix with these arrays, which must be valid. One row is spared SciPy's slow checks."""
    if len(starts) != 2:
        return sparse.csr_array((values, columns, starts), (len(starts) - 1, width))
    row = copy.copy(_empty_row(width))
    row.data = values
    row.indices = columns
    row.indptr = starts.astype(columns.dtype, copy=False)
    return row


@lru_cache(maxsize=16)
def _empty_row(width: int) -> sparse.csr_array:
    return sparse.csr_array((1, width))
