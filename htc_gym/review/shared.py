"""What `audit` and `pick` share: comparing documents by their terms, and ranking each document's labels.

Shapes use N for documents and L for labels.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.vectoriser import fit_joined
from htc_gym.sparse.products import Products
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

_VOCABULARY_SIZE = 100_000
_BATCH_SIZE = 256


class Neighbours(NamedTuple):
    """The K nearest neighbours of N vectors, the nearest first. Both arrays are `(N, K)`."""

    cosines: np.ndarray
    rows: np.ndarray


def unit_vectors(documents: Documents) -> sparse.csr_array:
    """Return `(N, terms)` vectors whose products are cosines: tf-idf of words and characters, or the given vectors.

    The vocabulary is these documents' own, since a run that has seen few documents knows few of their words.
    """
    try:
        _, vectors = fit_joined(documents, list(TERMS), _VOCABULARY_SIZE)
    except InputError:  # Texts with no words are similar to nothing.
        return sparse.csr_array((len(documents), 1), dtype=np.float32)
    return vectors


def nearest(vectors: sparse.csr_array, among: sparse.csr_array, count: int) -> Neighbours:
    """Return each vector's `count` nearest rows of `among`, or all of its rows if it has fewer."""
    products = Products(among, torch.device("cpu"))
    count = min(count, among.shape[0])
    cosines = np.empty((vectors.shape[0], count), np.float32)
    rows = np.empty((vectors.shape[0], count), np.int64)
    for batch in track(chunks(np.arange(vectors.shape[0]), _BATCH_SIZE), "comparing documents"):
        cosines[batch], rows[batch] = products(vectors[batch]).topk(count)
    return Neighbours(cosines, rows)


def ranked(probabilities: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each row's labels and their probabilities, the likeliest first."""
    for start, end in pairwise(probabilities.indptr):
        order = start + np.argsort(-probabilities.data[start:end], kind="stable")
        yield probabilities.indices[order], probabilities.data[order]


def expected_f1(probabilities: np.ndarray) -> np.ndarray:
    """Return roughly the F1 to expect from each prefix of one document's probabilities, which descend."""
    prefix_sizes = np.arange(1, len(probabilities) + 1)
    return 2 * probabilities.cumsum() / (prefix_sizes + probabilities.sum())
