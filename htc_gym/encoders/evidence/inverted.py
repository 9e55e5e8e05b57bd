"""Finding neighbours by an inverted index alone, which suits sparse vectors when no kernel needs their regions."""

import numpy as np
from scipy import sparse

from htc_gym.encoders.evidence.nearest import Nearest
from htc_gym.encoders.evidence.products import largest
from htc_gym.utils.arrays import chunks

# With thousands of labels, the right one is often on none of the nearest few documents.
_NEIGHBOURS = 64
# The index keeps this many documents for a term, and is asked for this many terms of a document.
POSTINGS, _TERMS = 1000, 100
_TERMS_AT_ONCE = 20_000


def postings_of(rows: sparse.csr_array, most: int = POSTINGS) -> sparse.csr_array:
    """Return `(terms, rows)`: for each term, the rows in which it weighs most."""
    by_term = rows.T.tocsr()
    parts = chunks(np.arange(by_term.shape[0]), _TERMS_AT_ONCE)  # Ranking all at once would take gigabytes.
    return sparse.vstack([largest(by_term[part[0] : part[-1] + 1], most) for part in parts], format="csr")


def find_neighbours(
    train: sparse.csr_array, postings: sparse.csr_array, new: sparse.csr_array, own: np.ndarray | None
) -> Nearest:
    """Return the best that the index finds, with their exact cosines. `own` are the documents' own training rows."""
    from htc_gym.encoders.evidence import kernels

    found = kernels.search(new, postings, _TERMS, _NEIGHBOURS + 1)
    rows, scores = (part.reshape(-1, _NEIGHBOURS + 1) for part in (found.indices, found.data))
    closeness = kernels.chosen_products(new, train, rows).clip(min=0) * (scores > 0)
    if own is not None:
        closeness[rows == own[:, None]] = 0
    order = np.argsort(-closeness, kind="stable")[:, :_NEIGHBOURS]
    return Nearest(np.take_along_axis(closeness, order, 1), np.take_along_axis(rows, order, 1).astype(np.int64))
