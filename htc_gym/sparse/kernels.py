"""The compiled loops that `products.py` uses for large products. Importing this loads numba, so import it at its use.

They round as the NumPy forms do, so that a document's result does not depend on the size of its batch.
Indices are cast to unsigned integers, which spares numba its check for negative ones.
"""

import numpy as np
from numpy import uint32

from htc_gym.sparse.rows import Csr, CsrParts
from htc_gym.utils.compiling import compiled


def typed_parts(matrix: Csr) -> CsrParts:
    """Return the parts in the types that the loops take. Any other type would have numba compile a loop again."""
    return CsrParts(
        np.require(matrix.data, np.float32, ["C", "W"]),
        np.require(matrix.indices, np.int32, ["C", "W"]),
        np.require(matrix.indptr, np.int32, ["C", "W"]),
    )


@compiled
def dense_product(left: CsrParts, right: CsrParts, width: int) -> np.ndarray:
    """Return `left @ right`, where `right` has `width` columns."""
    product = np.zeros((len(left.indptr) - 1, width), np.float32)
    for row in range(len(product)):
        _add_row_product(left, row, right, product[row])
    return product


@compiled
def top_products(left: CsrParts, right: CsrParts, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the columns that `products.top_products` describes."""
    values = np.zeros((len(left.indptr) - 1, count), np.float32)
    columns = np.zeros(values.shape, np.int32)
    totals = np.zeros(width, np.float32)
    for row in range(len(values)):
        _add_row_product(left, row, right, totals)
        smallest = np.float32(0)
        for column in range(width):
            if totals[column] > smallest:
                _insert(values[row], columns[row], totals[column], column)
                smallest = values[row, -1]
        totals[:] = 0
    return values, columns


@compiled
def pair_products(left: CsrParts, right: CsrParts, width: int, others: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the dot products of each row i of `left` with the rows `others[bounds[i] : bounds[i + 1]]` of `right`."""
    products = np.empty(len(others), np.float32)
    dense_row = np.zeros(width, np.float32)
    for row in range(len(bounds) - 1):
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            dense_row[left.indices[entry]] = left.data[entry]
        for pair in range(bounds[row], bounds[row + 1]):
            other = others[pair]
            total = 0.0
            for entry in range(uint32(right.indptr[other]), uint32(right.indptr[other + 1])):
                total += dense_row[uint32(right.indices[entry])] * right.data[entry]
            products[pair] = total
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            dense_row[left.indices[entry]] = 0
    return products


@compiled
def add_to_rows(table: np.ndarray, rows: np.ndarray, added: np.ndarray) -> None:
    """`table[rows] += added`."""
    for position in range(len(rows)):
        row = uint32(rows[position])
        for column in range(uint32(table.shape[1])):
            table[row, column] += added[position, column]


@compiled
def _add_row_product(left: CsrParts, row: int, right: CsrParts, totals: np.ndarray) -> None:
    """Add `left[row] @ right` to the dense `totals`."""
    for left_entry in range(left.indptr[row], left.indptr[row + 1]):
        term = left.indices[left_entry]
        value = left.data[left_entry]
        for entry in range(uint32(right.indptr[term]), uint32(right.indptr[term + 1])):
            totals[uint32(right.indices[entry])] += value * right.data[entry]


@compiled
def _insert(values: np.ndarray, columns: np.ndarray, value: float, column: int) -> None:
    """Put a value into descending `values`, after its equals, and drop the last. `columns` move with them."""
    position = len(values) - 1
    while position > 0 and values[position - 1] < value:
        values[position] = values[position - 1]
        columns[position] = columns[position - 1]
        position -= 1
    values[position] = value
    columns[position] = column
