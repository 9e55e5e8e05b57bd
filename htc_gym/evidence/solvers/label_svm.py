"""A linear SVM for each label, trained on a few documents of its own by dual coordinate descent (Hsieh et al. 2008).

Every model has the intercept -1. So a document that shares nothing with a label's own documents has no effect on it,
and it matters little that the hard negatives were chosen with the help of documents that are later held out.

Importing this loads numba, so import it at its use. Indices are cast to unsigned integers, as in `sparse/kernels.py`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uint32
from scipy import sparse

from htc_gym.sparse.kernels import typed_parts
from htc_gym.sparse.rows import CsrParts, row_lengths
from htc_gym.utils import compiling

compiled = partial(compiling.compiled, fastmath=True)

C = 1.0
# The models of all folds and the final one are trained side by side, since reading a document is most of the cost.
FOLDS = 7
_FINAL = FOLDS  # The final model's column, after those of the folds
_MODELS = FOLDS + 1
_PASSES = 4
# Weights up to this magnitude are pruned.
_PRUNED_WEIGHT = 0.04
# A document that is beyond this margin in every model, and no support vector, is skipped until the last pass.
_SETTLED_MARGIN = 1.1


class _Scratch(NamedTuple):
    """The arrays that are used again for each label."""

    local_terms: np.ndarray  # (terms,): each term's number among those that the label uses. Between labels, all are -1
    data: np.ndarray  # Room for the entries of the label's documents
    indices: np.ndarray


def fit_labels(
    vectors: sparse.csr_array, examples: sparse.csr_array, start: sparse.csr_array, hold_out: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the labels' pruned `(labels, terms)` weights, and a margin for each of the `examples`.

    Args:
        vectors: The documents, of unit length and in random order.
        examples: `(labels, documents)`: 1 where a document has the label, and -1 where it is a negative for it.
        start: The weights to begin from.
        hold_out: Whether a margin is that of a model trained without the document's fold, rather than the final one's.
    """
    entries_by_label = abs(examples).astype(np.int64) @ row_lengths(vectors).astype(np.int64) + row_lengths(start)
    most_entries = int(entries_by_label.max(initial=0))
    scratch = _Scratch(
        local_terms=np.full(vectors.shape[1], -1, np.int32),
        data=np.empty(most_entries, np.float32),
        indices=np.empty(most_entries, np.int32),
    )
    documents = typed_parts(vectors)
    signs, rows, example_starts = typed_parts(examples)
    old_weights, old_terms, old_starts = typed_parts(start)
    folds = FOLDS if hold_out else 0

    margins = np.empty(examples.nnz, np.float32)
    data = [np.zeros(0, np.float32)]
    indices = [np.zeros(0, np.int32)]
    indptr = np.zeros(examples.shape[0] + 1, np.int32)
    for label in range(examples.shape[0]):
        own = slice(example_starts[label], example_starts[label + 1])
        old = slice(old_starts[label], old_starts[label + 1])
        terms, local = _gather(documents, rows[own], old_terms[old], scratch)
        weights = np.zeros((len(terms), _MODELS), np.float32)
        weights[: old.stop - old.start, _FINAL] = old_weights[old]
        held_out_by = _held_out_by(rows[own], folds)
        _descend(local, signs[own], held_out_by, folds, weights)
        margins[own] = _pruned_margins(local, held_out_by, weights)

        is_kept = abs(weights[:, _FINAL]) > _PRUNED_WEIGHT
        data.append(weights[is_kept, _FINAL])
        indices.append(terms[is_kept])
        indptr[label + 1] = indptr[label] + len(data[-1])
    return sparse.csr_array((np.concatenate(data), np.concatenate(indices), indptr), start.shape), margins


def _held_out_by(rows: np.ndarray, folds: int) -> np.ndarray:
    """Return the model that gives each row's margin: that of its fold, or the final one if there are no folds."""
    if folds == 0:
        return np.full_like(rows, _FINAL)
    return rows % folds


@compiled
def _gather(
    documents: CsrParts, rows: np.ndarray, old_terms: np.ndarray, scratch: _Scratch
) -> tuple[np.ndarray, CsrParts]:
    """Copy some rows into the scratch arrays, numbering only the terms in use so that their weights fit a cache.

    Returns:
        Those terms, of which the `old_terms` come first, and the rows over them.
    """
    local_terms, data, indices = scratch
    terms = np.empty(min(len(local_terms), len(indices)), np.int32)
    count = 0
    for term in old_terms:
        terms[count] = term
        local_terms[term] = count
        count += 1

    indptr = np.zeros(len(rows) + 1, np.int64)
    filled = 0
    for position, row in enumerate(rows):
        for entry in range(uint32(documents.indptr[row]), uint32(documents.indptr[row + 1])):
            term = uint32(documents.indices[entry])
            if local_terms[term] < 0:
                terms[count] = term
                local_terms[term] = count
                count += 1
            indices[filled] = local_terms[term]
            data[filled] = documents.data[entry]
            filled += 1
        indptr[position + 1] = filled

    for term in terms[:count]:
        local_terms[term] = -1
    return terms[:count], CsrParts(data, indices, indptr)


@compiled
def _descend(documents: CsrParts, signs: np.ndarray, held_out_by: np.ndarray, folds: int, weights: np.ndarray) -> None:
    """Train the `(terms, models)` weights under the squared hinge loss. A fold's model never learns from that fold."""
    duals = np.zeros((len(signs), _MODELS), np.float32)
    is_settled = np.zeros(len(signs), np.bool_)
    sums = np.zeros(_MODELS, np.float32)
    steps = np.zeros(_MODELS, np.float32)
    ridge = np.float32(0.5 / C)
    for sweep in range(_PASSES):
        for example, sign in enumerate(signs):
            if is_settled[example] and sweep < _PASSES - 1:
                continue
            start = documents.indptr[example]
            stop = documents.indptr[example + 1]
            _score(documents.indices[start:stop], documents.data[start:stop], weights, sums)

            is_settled[example] = True
            has_moved = False
            for model in range(_MODELS):
                steps[model] = 0
                if model == _FINAL or (model < folds and model != held_out_by[example]):
                    margin = sign * (sums[model] - 1)
                    old = duals[example, model]
                    new = max(0, old - (margin - 1 + ridge * old) / (1 + ridge))
                    duals[example, model] = new
                    steps[model] = sign * (new - old)
                    is_settled[example] &= new == 0 and margin > _SETTLED_MARGIN
                    has_moved |= new != old
            if has_moved:
                for entry in range(uint32(start), uint32(stop)):
                    of_term = weights[uint32(documents.indices[entry])]
                    value = documents.data[entry]
                    for model in range(len(of_term)):
                        of_term[model] += steps[model] * value


@compiled
def _pruned_margins(documents: CsrParts, models: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each document's margin by its own one of the `models`, without the weights that pruning would drop."""
    margins = np.full(len(models), -1, np.float32)
    for example, model in enumerate(models):
        for entry in range(uint32(documents.indptr[example]), uint32(documents.indptr[example + 1])):
            weight = weights[uint32(documents.indices[entry]), model]
            margins[example] += weight * documents.data[entry] * (abs(weight) > _PRUNED_WEIGHT)
    return margins


@compiled
def _score(terms: np.ndarray, values: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Fill in a document's product with each of the eight models.

    The sums are spelled out so that they stay in registers, which is three times as fast as a loop over them.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = np.float32(0)
    for entry in range(len(terms)):
        of_term = weights[uint32(terms[entry])]
        value = values[entry]
        s0 += of_term[0] * value
        s1 += of_term[1] * value
        s2 += of_term[2] * value
        s3 += of_term[3] * value
        s4 += of_term[4] * value
        s5 += of_term[5] * value
        s6 += of_term[6] * value
        s7 += of_term[7] * value
    for model, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        sums[model] = total
