"""A linear SVM for each label, trained on a few documents of its own by dual coordinate descent (Hsieh et al. 2008).

Every model has the intercept -1. So a document that shares nothing with a label's own documents has no effect on it,
and it matters little that the hard negatives were chosen with the help of documents that are later held out.
Like `kernels`, this module is to be imported only where it is used.
"""

from functools import partial

import numpy as np
from scipy import sparse

from htc_gym.sparse.kernels import typed_parts
from htc_gym.sparse.rows import CsrParts
from htc_gym.utils import compiling

compiled = partial(compiling.compiled, fastmath=True)

C = 1.0
# The models of all folds and the final one are trained side by side, since reading a document is most of the cost.
FOLDS = 7
_PASSES, _LEAST_WEIGHT, _SETTLED = 4, 0.04, 1.1


def fit_labels(
    vectors: sparse.csr_array, examples: sparse.csr_array, start: sparse.csr_array, hold_out: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the labels' `(labels, terms)` weights without the smallest, and a margin for each of the `examples`.

    Args:
        vectors: The documents, of unit length and in random order.
        examples: `(labels, documents)`: 1 where a document has the label, and -1 where it is a negative for it.
        start: The weights to begin from.
        hold_out: Whether a margin is that of a model trained without the document's fold, rather than the final one's.
    """
    sizes = np.diff(vectors.indptr).astype(np.int64)
    entries = int((abs(examples).astype(np.int64) @ sizes + np.diff(start.indptr)).max(initial=0))
    places, margins = np.full(vectors.shape[1], -1, np.int32), np.empty(examples.nnz, np.float32)
    scratch = np.empty(entries, np.int32), np.empty(entries, np.float32)
    documents, folds, signs = typed_parts(vectors), FOLDS * hold_out, examples.data.astype(np.float32)
    rows = examples.indices.astype(np.int32)
    values, columns, _ = typed_parts(start)
    terms, weights, ends = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)], [0]
    for label in range(examples.shape[0]):
        own, old = slice(*examples.indptr[label : label + 2]), slice(*start.indptr[label : label + 2])
        used, table = _gather(documents, rows[own], columns[old], values[old], places, *scratch)
        _descend(documents.indptr, rows[own], signs[own], *scratch, table, folds, margins[own])
        kept = abs(table[:, FOLDS]) > _LEAST_WEIGHT
        terms.append(used[kept])
        weights.append(table[kept, FOLDS])
        ends.append(ends[-1] + len(terms[-1]))
    parts = np.concatenate(weights), np.concatenate(terms), np.array(ends, np.int32)
    return sparse.csr_array(parts, start.shape), margins


@compiled
def _gather(
    documents: CsrParts,
    rows: np.ndarray,
    old_terms: np.ndarray,
    old_weights: np.ndarray,
    places: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Copy the rows into `columns` and `values`, numbering only the terms in use so that their weights fit a cache.

    Returns:
        Those terms, and their `(terms, FOLDS + 1)` starting weights.
    """
    data, terms, starts = documents
    used, count, filled = np.empty(min(len(places), len(columns)), np.int32), 0, 0
    for term in old_terms:
        used[count], places[term] = term, count
        count += 1
    for row in rows:
        for at in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            term = np.uint32(terms[at])
            if places[term] < 0:
                used[count], places[term] = term, count
                count += 1
            columns[filled], values[filled] = places[term], data[at]
            filled += 1
    for place in range(count):
        places[used[place]] = -1
    table = np.zeros((count, FOLDS + 1), np.float32)
    for place in range(len(old_terms)):
        table[place, FOLDS] = old_weights[place]
    return used[:count], table


@compiled
def _descend(
    starts: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    folds: int,
    margins: np.ndarray,
) -> None:
    """Train the models in `table` under the squared hinge loss. Model f never learns from the documents of fold f."""
    duals, settled = np.zeros((len(rows), FOLDS + 1), np.float32), np.zeros(len(rows), np.bool_)
    sums, steps, ridge = np.zeros(FOLDS + 1, np.float32), np.zeros(FOLDS + 1, np.float32), np.float32(0.5 / C)
    for sweep in range(_PASSES + 1):
        end = 0
        for example in range(len(rows)):
            row, sign = rows[example], signs[example]
            first, end = end, end + starts[row + 1] - starts[row]
            own = row % folds if folds else FOLDS
            if sweep == _PASSES:
                margins[example] = -1
                for at in range(np.uint32(first), np.uint32(end)):
                    weight = table[np.uint32(columns[at]), own]
                    margins[example] += weight * values[at] * (abs(weight) > _LEAST_WEIGHT)
            elif not settled[example] or sweep == _PASSES - 1:
                _score(columns[first:end], values[first:end], table, sums)
                settled[example], moved = True, False
                for model in range(FOLDS + 1):
                    old, margin = duals[example, model], sign * (sums[model] - 1)
                    learns = model == FOLDS or (model < folds and model != own)
                    new = max(0, old - (margin - 1 + ridge * old) / (1 + ridge)) if learns else 0
                    duals[example, model], steps[model] = new, sign * (new - old)
                    settled[example] &= not learns or (new == 0 and margin > _SETTLED)
                    moved |= new != old
                if moved:
                    for at in range(np.uint32(first), np.uint32(end)):
                        weights, value = table[np.uint32(columns[at])], values[at]
                        for model in range(len(weights)):
                            weights[model] += steps[model] * value


@compiled
def _score(columns: np.ndarray, values: np.ndarray, table: np.ndarray, sums: np.ndarray) -> None:
    """The sums are spelled out so that they stay in registers, which is three times as fast as a loop over them."""
    a = b = c = d = e = f = g = h = np.float32(0)
    for at in range(len(columns)):
        w, x = table[np.uint32(columns[at])], values[at]
        a, b, c, d = a + w[0] * x, b + w[1] * x, c + w[2] * x, d + w[3] * x
        e, f, g, h = e + w[4] * x, f + w[5] * x, g + w[6] * x, h + w[7] * x
    sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7] = a, b, c, d, e, f, g, h
