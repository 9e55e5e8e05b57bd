"""How well a text matches each label's name. It uses no labelled documents, so nothing need be held out."""

import numpy as np
import torch

from htc_gym.corpus import Documents
from htc_gym.evidence.change import Change
from htc_gym.evidence.featurizer import Points
from htc_gym.evidence.signals.base import Batch, Columns, Signal
from htc_gym.runs.store import State
from htc_gym.sparse.products import dense_product, pair_products
from htc_gym.sparse.rows import CsrParts


class NameMatches(Signal):
    """Gives the cosines with the names, and the share of each name that a text contains, however long the text is."""

    name = "names"
    uses_labels = False
    needs_documents = False

    def applies(self) -> bool:
        """With an inverted index, `mentions` does this and more, but it needs the documents."""
        has_mentions = self.train.index.is_inverted and self.train.keeps_documents
        return self.train.featurizer.vectorisers[0].reads_texts and not has_mentions

    def fit(self, batch: Batch) -> None:
        featurizer, names = self.train.featurizer, Documents(self.train.taxonomy.labels, self.train.taxonomy.names)
        embeddings = featurizer.embedder.embed_cached(names) if featurizer.embedder else None
        self.set_state(featurizer.transform(names, embeddings)._asdict())

    def update(self, old: Signal, change: Change) -> None:
        self.set_state(old.get_state() | {"vectors": change.widen(old.get_state()["vectors"])})

    def score(self, batch: Batch) -> Columns:
        (vectors, embeddings), labels, names = batch.points, batch.candidates, self._names.embeddings
        texts = {"cosine": vectors, "coverage": CsrParts(np.ones_like(vectors.data), vectors.indices, vectors.indptr)}
        columns: Columns = {
            key: dense_product(text, self._by_term[key])
            if labels is None
            else pair_products(text, self._tables[key], labels)
            for key, text in texts.items()
        }
        if names is None or embeddings is None:
            return columns
        if labels is None:
            return columns | {"embedding_cosine": torch.as_tensor(embeddings) @ torch.as_tensor(names).T}
        return columns | {"embedding_cosine": np.stack([names[own] @ embeddings[i] for i, own in enumerate(labels)])}

    score_held_out = score

    def set_state(self, state: State) -> None:
        self._state, self._names = state, Points(**state)
        tables = {"cosine": self._names.vectors, "coverage": self._names.vectors.power(2)}  # (L, terms)
        self._by_term = {key: table.T.tocsr() for key, table in tables.items()}
        self._tables = tables
