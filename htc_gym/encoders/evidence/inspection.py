"""Comparing new documents with labelled ones by their terms, apart from choosing their labels."""

import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.evidence.comparison import Comparison, TrainingIndex
from htc_gym.encoders.evidence.featurizer import Featurizer, Points
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.tokens import tokenize
from htc_gym.encoders.vectoriser import fit_joined
from htc_gym.taxonomy import indicator

_VOCABULARY, _REGION = 100_000, 4096


class TermSpace(NamedTuple):
    """The training documents as tf-idf vectors. `training` is None if there are no such documents."""

    featurizer: Featurizer
    training: TrainingIndex | None

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """Return the space that an encoder holds already, or None if it holds none."""
        if (train := getattr(encoder, "training_set", None)) is None:
            return None
        if not train.gold.shape[0]:
            return cls(train.featurizer, None)
        # Embeddings are left out, since making them again would double the time of a prediction.
        index = copy.copy(train.index)
        index.embeddings = None
        return cls(train.featurizer, index)

    @classmethod
    def fit(cls, documents: Documents) -> Self:
        """Build the space of some training documents, for an encoder that holds none."""
        rows = np.unique(documents.hashes(), return_index=True)[1]  # Distinct and in random order, as an index wants
        vectorisers, vectors = fit_joined(documents.take(rows), list(TERMS), _VOCABULARY)
        index = TrainingIndex.fit(Points(vectors, None), _REGION, torch.device("cpu"))
        return cls(Featurizer(vectorisers, None), index)

    def vectors(self, documents: Documents) -> sparse.csr_array:
        """Return `(N, terms)` rows of unit length. A row is empty if none of its document's terms is known."""
        return self.featurizer.transform(documents, None).vectors

    def compare(self, vectors: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Compare N vectors with their `count` nearest training documents.

        Returns:
            The `(N, count)` cosines, the nearest first, and the `(N,)` share of each vector's squared length that lies
            on terms which those documents have.
        """
        if self.training is None:
            return np.zeros((vectors.shape[0], 1)), np.zeros(vectors.shape[0])
        points, known = Points(vectors, None), self.training.points.vectors
        nearest = Comparison(self.training, points).nearest(np.arange(vectors.shape[0]), points)[0]
        theirs = indicator(nearest.rows[:, :count].tolist(), known.shape[0]).astype(np.float32) @ known
        return nearest.closeness[:, :count].astype(np.float64), (vectors.power(2) * (theirs != 0)).sum(axis=1)

    def known_share(self, text: str) -> float:
        """Return the share of a text's words that the training documents have."""
        vectoriser = self.featurizer.vectorisers[0]
        words = tokenize(text, vectoriser.token_rules) or [""]
        return float(np.diff(vectoriser.transform(Documents(words, words)).indptr).astype(bool).mean())


def training_gold(encoder: Encoder) -> sparse.csr_array | None:
    """Return the bool `(N, L)` labels of the training documents, if the encoder keeps them."""
    train = getattr(encoder, "training_set", None)
    return None if train is None else train.gold >= 0.5
