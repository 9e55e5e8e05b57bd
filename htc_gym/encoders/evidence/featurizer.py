"""Documents as the unit vectors that the signals compare."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.vectoriser import Vectoriser, transform_all, unit_rows


class Points(NamedTuple):
    """N documents, or label names, as vectors of unit length."""

    vectors: sparse.csr_array  # (N, terms)
    embeddings: np.ndarray | None  # (N, dimensions), if a pretrained model is in use

    def take(self, rows: np.ndarray) -> "Points":
        return Points(self.vectors[rows], None if self.embeddings is None else self.embeddings[rows])


class Featurizer(NamedTuple):
    """Makes the points of new documents."""

    vectorisers: list[Vectoriser]
    embedder: Embedder | None

    def transform(self, documents: Documents, embeddings: np.ndarray | None) -> Points:
        """The caller embeds the documents, because that is quicker in larger batches than the signals take."""
        return Points(join_vectors(transform_all(self.vectorisers, documents)), embeddings)


def join_vectors(parts: list[sparse.csr_array]) -> sparse.csr_array:
    return unit_rows(sparse.hstack(parts, format="csr"))
