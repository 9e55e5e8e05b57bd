"""Comparing new documents with labelled ones by their terms, apart from choosing their labels."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.tokens import tokenize
from htc_gym.encoders.vectoriser import fit_joined
from htc_gym.evidence.featurizer import Featurizer, Points
from htc_gym.evidence.index.comparison import Comparison, TrainingIndex
from htc_gym.sparse.rows import row_lengths
from htc_gym.taxonomy import Taxonomy, indicator

_VOCABULARY = 100_000
_REGION_SIZE = 4096
# A term's pull is worked out as if this many more documents had the term and not the label.
_SMOOTHING = 2


@dataclass(frozen=True, eq=False)
class TermSpace:
    """The training documents as tf-idf vectors.

    Attributes:
        featurizer: Makes the vectors of new documents.
        training: The training documents' vectors. None if there are no such documents, or the run does not keep them.
        gold: Their `(documents, L)` labels, closed over ancestors. None if `training` is.
    """

    featurizer: Featurizer
    training: TrainingIndex | None = None
    gold: sparse.csr_array | None = None

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """Return the space that an encoder holds already, or None if it holds none."""
        train = getattr(encoder, "training_set", None)
        if train is None:
            return None
        if not train.gold.shape[0]:
            return cls(train.featurizer)
        # Embeddings are left out, since making them again would double the time of a prediction.
        index = copy.copy(train.index)
        index.embeddings = None
        return cls(train.featurizer, index, train.gold)

    @classmethod
    def of_vocabulary(cls, encoder: Encoder) -> Self | None:
        """Return a space with the terms of a bag-of-words encoder and no documents, or None for any other encoder."""
        if encoder.vectoriser is None:
            return None
        return cls(Featurizer([encoder.vectoriser], None))

    @classmethod
    def fit(cls, train: Split, taxonomy: Taxonomy, token_rules: int) -> Self:
        """Build the space of some training documents, for an encoder that holds none."""
        # Distinct and in random order, as an index wants.
        distinct = train.take(np.unique(train.documents.hashes(), return_index=True)[1])
        vectorisers, vectors = fit_joined(distinct.documents, list(TERMS), _VOCABULARY, token_rules)
        index = TrainingIndex.fit(Points(vectors, None), _REGION_SIZE, torch.device("cpu"))
        return cls(Featurizer(vectorisers, None), index, taxonomy.close(distinct.gold))

    def vectors(self, documents: Documents) -> sparse.csr_array:
        """Return `(N, terms)` rows of unit length. A row is empty if none of its document's terms is known."""
        return self.featurizer.transform(documents, None).vectors

    def compare(self, vectors: sparse.csr_array, count: int, skipped: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Compare N vectors with their `count` nearest training documents, after the `skipped` very nearest.

        Returns:
            The `(N, count)` cosines, the nearest first, and the `(N,)` share of each vector's squared length that lies
            on terms which those documents have.
        """
        if self.training is None or self.training.points.vectors.shape[0] <= skipped:
            return np.zeros((vectors.shape[0], 1)), np.zeros(vectors.shape[0])
        points = Points(vectors, None)
        nearest = Comparison(self.training, points).nearest(np.arange(vectors.shape[0]), points)[0]
        neighbours = nearest.first(skipped + count)
        training_vectors = self.training.points.vectors
        is_neighbour = indicator(neighbours.rows[:, skipped:].tolist(), training_vectors.shape[0]).astype(np.float32)
        in_neighbours = (is_neighbour @ training_vectors) != 0
        return neighbours.closeness[:, skipped:].astype(np.float64), (vectors.power(2) * in_neighbours).sum(axis=1)

    def words(self, text: str) -> tuple[list[str], np.ndarray]:
        """Return a text's words, and whether the vocabulary has each."""
        vectoriser = self.featurizer.vectorisers[0]
        words = tokenize(text, vectoriser.token_rules)
        return words, np.array([word in self._vocabulary for word in words], bool)

    def pull(self, terms: list[int], labels: list[int]) -> np.ndarray:
        """Return how strongly each term points to one of the labels, from 0 to 1.

        That is the share of the training documents with the term that have the label, corrected for chance as Cohen's
        kappa is. It is 0 for a stop word, and small for a term that only a document or two have.
        """
        if self.training is None or not terms or not labels:
            return np.zeros(len(terms))
        has_term = self._documents_by_term[terms]
        gold = self._gold_by_label[:, labels]
        base_rate = (gold.sum(axis=0) / gold.shape[0]).clip(max=1)
        with_term = row_lengths(has_term)[:, None]
        # Among a few common labels, a rare term often has all its documents in one by luck.
        by_luck = base_rate * with_term + np.sqrt(with_term * base_rate * (1 - base_rate))
        beyond_chance = (has_term @ gold).toarray() - by_luck
        possible = (1 - base_rate) * with_term
        return (beyond_chance / (possible + _SMOOTHING)).max(axis=1).clip(min=0)

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self.featurizer.vectorisers[0].state["vocabulary"])

    @cached_property
    def _documents_by_term(self) -> sparse.csr_array:
        assert self.training is not None
        return (self.training.points.vectors != 0).T.tocsr()

    @cached_property
    def _gold_by_label(self) -> sparse.csc_array:
        return sparse.csc_array(self.gold, dtype=np.float32)


def training_gold(encoder: Encoder) -> sparse.csr_array | None:
    """Return the bool `(N, L)` labels of the distinct training documents, closed over ancestors.

    It is None unless the encoder is the evidence and keeps its documents.
    """
    train = getattr(encoder, "training_set", None)
    if train is None or not train.keeps_documents:
        return None
    return train.gold >= 0.5
