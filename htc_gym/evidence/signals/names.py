"""How well a text matches each label's name. It uses no labelled documents, so nothing need be held out."""

import numpy as np
import torch

from htc_gym.corpus import Documents
from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.matching import spoken_names
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product, pair_products
from htc_gym.sparse.rows import CsrParts


class NameMatches(Signal):
    """Gives the cosines with the names, and the share of each name that a text contains, however long the text is.

    The state is the `Points` of the names.
    """

    name = "names"
    uses_labels = False
    needs_documents = False

    def applies(self) -> bool:
        """With an inverted index, `mentions` does this and more, but it needs the documents."""
        has_mentions = self.train.index.is_inverted and self.train.keeps_documents
        return self.train.featurizer.vectorisers[0].reads_texts and not has_mentions

    def fit(self, batch: Batch) -> None:
        featurizer = self.train.featurizer
        names = Documents(self.train.taxonomy.labels, spoken_names(self.train.taxonomy))
        embeddings = featurizer.embedder.embed_cached(names) if featurizer.embedder else None
        self.set_state(featurizer.transform(names, embeddings)._asdict())

    def update(self, old: Signal, change: Change) -> None:
        state = old.get_state()
        self.set_state(state | {"vectors": change.widen(state["vectors"])})

    def score(self, batch: Batch) -> Columns:
        vectors, embeddings = batch.points
        labels = batch.candidates
        present = CsrParts(np.ones_like(vectors.data), vectors.indices, vectors.indptr)
        columns: Columns = {}
        if labels is None:
            columns["cosine"] = dense_product(vectors, self._vectors_by_term)
            columns["coverage"] = dense_product(present, self._shares_by_term)
        else:
            columns["cosine"] = pair_products(vectors, self._names.vectors, labels)
            columns["coverage"] = pair_products(present, self._shares, labels)
        if embeddings is not None and self._names.embeddings is not None:
            columns["embedding_cosine"] = _cosines(embeddings, self._names.embeddings, labels)
        return columns

    score_held_out = score

    def set_state(self, state: State) -> None:
        self._state = state
        self._names = Points(**state)
        self._shares = self._names.vectors.power(2)  # (L, terms): the share of its name that each term makes up
        self._vectors_by_term = self._names.vectors.T.tocsr()
        self._shares_by_term = self._shares.T.tocsr()


def _cosines(texts: np.ndarray, names: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Return the cosines of the texts' embeddings with those of their `(N, C)` labels' names, or with all names'."""
    if labels is None:
        return (torch.as_tensor(texts) @ torch.as_tensor(names).T).numpy()
    return np.stack([names[own] @ text for text, own in zip(texts, labels, strict=True)])
