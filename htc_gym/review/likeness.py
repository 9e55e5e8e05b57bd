"""How alike documents are, judged from the documents alone."""

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.vectoriser import fit_joined
from htc_gym.evidence import distinct
from htc_gym.sparse.products import Products
from htc_gym.utils.arrays import chunks
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

_VOCABULARY = 100_000
_COMPARED_AT_ONCE = 256


def copy_keys(documents: Documents) -> np.ndarray:
    """Return uint64 `(N,)` keys that are equal for the documents that the evidence encoder takes as copies."""
    _, copy_of, keys = distinct(documents)
    return keys[copy_of]


def unit_vectors(documents: Documents) -> sparse.csr_array:
    """Return `(N, terms)` vectors whose products are cosines: tf-idf of words and characters, or the given vectors.

    The vocabulary is these documents' own, since a run that has seen few documents knows few of their words.
    """
    try:
        return fit_joined(documents, list(TERMS), _VOCABULARY)[1]
    except InputError:  # Texts with no words are like nothing else.
        return sparse.csr_array((len(documents), 1), dtype=np.float32)


def nearest(vectors: sparse.csr_array, among: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and the rows of each vector's `count` nearest in `among`. Both are `(N, count)` at most."""
    products, count = Products(among, torch.device("cpu")), min(count, among.shape[0])
    cosines, rows = np.empty((vectors.shape[0], count), np.float32), np.empty((vectors.shape[0], count), np.int64)
    for part in track(chunks(np.arange(vectors.shape[0]), _COMPARED_AT_ONCE), "comparing documents"):
        cosines[part], rows[part] = products(vectors[part]).topk(count)
    return cosines, rows
