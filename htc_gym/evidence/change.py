"""How a training set differs from the one that the signals were fitted on."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.sparse.rows import row_lengths


class Change(NamedTuple):
    """Documents and terms are only ever added. Old documents keep their rows, but old terms may move.

    Attributes:
        rows: The training rows that are new or have other labels, ascending.
        old_gold: `(rows, L)`: their labels before. A new row had none.
        terms: The new column of each old term, followed by the new number of terms.
        added: The documents of the new rows, in their order.
    """

    rows: np.ndarray
    old_gold: sparse.csr_array
    terms: np.ndarray
    added: Documents

    def widen(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Move a matrix's columns from the old terms to the new ones. An intercept after the terms stays last."""
        added_terms = int(self.terms[-1]) - (len(self.terms) - 1)
        if not added_terms:
            return matrix
        shape = (matrix.shape[0], matrix.shape[1] + added_terms)
        return sparse.csr_array((matrix.data, self.terms[matrix.indices], matrix.indptr), shape)

    def widen_rows(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """The same, for a matrix with a row for each term."""
        lengths = np.zeros(self.terms[-1] + 1, matrix.indptr.dtype)
        lengths[self.terms[:-1] + 1] = row_lengths(matrix)
        starts = lengths.cumsum(dtype=lengths.dtype)
        return sparse.csr_array((matrix.data, matrix.indices, starts), (int(self.terms[-1]), matrix.shape[1]))
