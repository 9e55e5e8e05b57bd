"""The compiled forms of `products.py`. Importing this loads numba.

A process changes over to them as it runs, so they round exactly as the NumPy forms do, and tests hold the two equal.
Indices are cast to unsigned integers, which spares numba its check for negative ones.
"""

import numpy as np
from numpy import uint64

from htc_gym.utils.compiling import compiled

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The values, the columns and the row starts."""


@compiled
def add_products(left: Csr, right: Csr, totals: np.ndarray) -> None:
    """Add `left @ right` to the dense `totals`."""
    (values, columns, starts), (weights, listed, firsts) = left, right
    for row in range(len(totals)):
        own = totals[row]
        for entry in range(starts[row], starts[row + 1]):
            term, value = columns[entry], values[entry]
            for at in range(uint64(firsts[term]), uint64(firsts[term + 1])):
                own[uint64(listed[at])] += value * weights[at]


@compiled
def pair_products(left: Csr, right: Csr, chosen: np.ndarray, dense: np.ndarray, products: np.ndarray) -> None:
    """Fill in the products of each row of `left` with its `chosen` rows of `right`. `dense` is a row of zeros."""
    (values, columns, starts), (weights, terms, firsts) = left, right
    for row in range(len(chosen)):
        for entry in range(starts[row], starts[row + 1]):
            dense[columns[entry]] = values[entry]
        for place in range(chosen.shape[1]):
            other, total = chosen[row, place], 0.0
            for at in range(uint64(firsts[other]), uint64(firsts[other + 1])):
                total += dense[uint64(terms[at])] * weights[at]
            products[row, place] = total
        for entry in range(starts[row], starts[row + 1]):
            dense[columns[entry]] = 0


@compiled
def best_columns(left: Csr, right: Csr, terms: int, totals: np.ndarray, found: np.ndarray) -> None:
    """Fill in `found` as `best_of_product` returns it. `totals` is a row of zeros."""
    (values, columns, starts), (weights, listed, firsts) = left, right
    heaviest, best = np.empty(terms, np.float64), np.empty(found.shape[1], np.int64)
    bits, used = totals.view(np.int32), np.empty(terms, np.int64)
    for row in range(len(found)):
        for place in range(terms):
            heaviest[place] = -1
        for entry in range(starts[row], starts[row + 1]):
            size = abs(values[entry])
            if size > heaviest[-1]:
                place = terms - 1
                while place and heaviest[place - 1] < size:
                    heaviest[place] = heaviest[place - 1]
                    place -= 1
                heaviest[place] = size
        count = ties = 0
        for place in range(terms):
            ties += heaviest[place] == heaviest[-1]
        for entry in range(starts[row], starts[row + 1]):
            term, value = columns[entry], values[entry]
            if abs(value) > heaviest[-1] or (abs(value) == heaviest[-1] and ties):
                ties -= abs(value) == heaviest[-1]
                used[count] = term
                count += 1
                for at in range(uint64(firsts[term]), uint64(firsts[term + 1])):
                    totals[uint64(listed[at])] += value * weights[at]

        for place in range(len(best)):
            best[place] = -1
        for turn in range(count):
            for at in range(uint64(firsts[used[turn]]), uint64(firsts[used[turn] + 1])):
                column = uint64(listed[at])
                # As in `top_columns`. A column that has been seen is 0 again, and so is passed over.
                key = np.int64(max(bits[column], 0)) << 32 | listed[at]
                if key > best[-1] and totals[column] != 0:
                    place = len(best) - 1
                    while place and best[place - 1] < key:
                        best[place] = best[place - 1]
                        place -= 1
                    best[place] = key
                totals[column] = 0
        for place in range(len(best)):
            found[row, place] = np.int32(best[place])


@compiled
def add_to_rows(table: np.ndarray, rows: np.ndarray, added: np.ndarray) -> None:
    for place in range(len(rows)):
        row = uint64(rows[place])
        for column in range(uint64(table.shape[1])):
            table[row, column] += added[place, column]
