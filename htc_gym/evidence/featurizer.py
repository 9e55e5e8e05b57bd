"""Documents as the unit vectors that the signals compare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.vectoriser import Vectoriser, fit_joined, transform_joined
from htc_gym.evidence.salience import heaviest_terms
from htc_gym.evidence.scaling import Scaler
from htc_gym.runs.store import State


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
        return Points(heaviest_terms(self.vectorisers, transform_joined(self.vectorisers, documents)), embeddings)


def fit_vectorisers(
    documents: Documents,
    max_width: int,
    token_rules: int,
    unlabelled: Sequence[str],
    label_texts: Sequence[str],
    fewest: int = 1,
) -> tuple[list[Vectoriser], sparse.csr_array]:
    """As `fit_joined` with every kind of term, except that the columns of a table of measurements are scaled."""
    if (scaler := Scaler.of_table(documents, fewest)) and scaler.width <= max_width:
        return [scaler], scaler.transform(documents)
    return fit_joined(documents, list(TERMS), max_width, token_rules, unlabelled, label_texts, fewest)


def restore_vectoriser(state: State) -> Vectoriser:
    return Scaler(state) if "spreads" in state else Vectoriser(state)
