"""How far a text, or those near it, mention a label's name or a synonym. Its cost hardly grows with the labels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.vectoriser import unit_rows
from htc_gym.evidence.candidates import by_rank
from htc_gym.evidence.change import Change
from htc_gym.evidence.index.nearest import postings_of
from htc_gym.evidence.matching import spoken_names
from htc_gym.evidence.signals.base import Batch, Columns, Signal, TrainingSet
from htc_gym.sparse.products import group_products, pair_products, top_products
from htc_gym.sparse.rows import fixed_length_rows, kept, row_lengths, values_at, with_values
from htc_gym.utils.arrays import as_numpy

_NOMINATED = 32
_SEARCHED_TERMS = 256
# What each ranking weighs in the choice of candidates, where the neighbours' votes weigh 1.
_BY_COSINE = 0.35
_BY_COVERAGE = 0.35
_BY_MEANING = 0.5
# To this power all of a text's terms weigh nearly the same, as coverage needs, and the heaviest can still be picked.
_FLATTENING = 0.15
_NEAR_TEXTS = 16
_EMBEDDINGS_AT_ONCE = 256


class _Phrases(NamedTuple):
    """The labels' names and synonyms over one kind of term, in two forms."""

    vectors: sparse.csr_array  # Of unit length
    shares: sparse.csr_array  # The share of its phrase that each term makes up


class Mentions(Signal):
    """It finds labels that have few documents or none, which is most of them in a large taxonomy.

    The texts and labels of a document's neighbours stand in for a translation: they may use a label's words where the
    document has other ones, or another language.

    A label's phrases are its name and then its synonyms. The state holds the vectors of all `phrases`, and with a
    pretrained model each label's mean embedding as its `meanings`.
    """

    name = "mentions"
    uses_labels = False

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        counts = np.array([1 + len(synonyms) for synonyms in train.taxonomy.synonyms])
        self._phrase_starts = np.r_[0, counts.cumsum()]  # Of each label
        self._phrase_labels = np.arange(len(counts)).repeat(counts)

    def applies(self) -> bool:
        return self.train.index.is_inverted and self.train.featurizer.vectorisers[0].reads_texts

    def fit(self, batch: Batch) -> None:
        taxonomy = self.train.taxonomy
        featurizer = self.train.featurizer
        texts = []
        for name, synonyms in zip(spoken_names(taxonomy), taxonomy.synonyms, strict=True):
            texts += [name, *synonyms]
        phrases = Documents(texts, texts)
        meanings = None
        if featurizer.embedder:
            totals = np.add.reduceat(featurizer.embedder.embed_cached(phrases), self._phrase_starts[:-1])
            meanings = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(min=1e-9)
        self.set_state({"phrases": featurizer.transform(phrases, None).vectors, "meanings": meanings})

    def update(self, old: Signal, change: Change) -> None:
        state = old.get_state()
        self.set_state(state | {"phrases": change.widen(state["phrases"])})

    def nominate(self, batch: Batch) -> None:
        vectors = batch.points.vectors
        flattened = with_values(vectors, vectors.data**_FLATTENING)
        ranks = by_rank(self._search(vectors, self._postings.vectors), _BY_COSINE)
        ranks = ranks + by_rank(self._search(flattened, self._postings.shares), _BY_COVERAGE)
        if batch.points.embeddings is not None:
            ranks = ranks + by_rank(self._nearest_in_meaning(batch.points.embeddings), _BY_MEANING)
        batch.nominations[self.name] = ranks

    def score(self, batch: Batch) -> Columns:
        labels = batch.candidates
        assert labels is not None
        columns = self._phrase_columns(batch, labels)
        # A long name of rare terms is less likely to be matched by accident.
        columns["rarity"] = self._rarity[labels]

        # How like each candidate is to the other labels that the neighbours vote for.
        votes = batch.votes(self.train.gold)
        own_votes = values_at(votes, labels)
        like_voted = pair_products(votes @ self._names, self._names, labels)
        columns["like_voted_names"] = like_voted - own_votes * self._is_named[labels]

        meanings = self._state["meanings"]
        if meanings is not None and batch.points.embeddings is not None:
            queries = np.stack([batch.points.embeddings, votes @ meanings], 2)  # (N, dimensions, 2)
            cosines = np.stack([meanings[own] @ query for own, query in zip(labels, queries, strict=True)])
            columns["meaning"] = cosines[..., 0]
            columns["like_voted_meanings"] = cosines[..., 1] - own_votes
        return columns

    score_held_out = score

    def _phrase_columns(self, batch: Batch, labels: np.ndarray) -> Columns:
        """Return four measures for each kind of term, of the best match among each label's phrases."""
        vectors = batch.points.vectors
        training_vectors = self.train.index.points.vectors
        present = with_values(vectors, np.ones_like(vectors.data))
        frequencies = with_values(vectors, vectors.data / self._idf[vectors.indices])
        neighbours = batch.nearest()[0].first(_NEAR_TEXTS).mixture(training_vectors.shape[0]) @ training_vectors

        def best_match(texts: sparse.csr_array, phrases: sparse.csr_array) -> np.ndarray:
            return group_products(texts, phrases, labels, self._phrase_starts)

        columns: Columns = {}
        for kind, phrases in self._phrases.items():
            columns[f"{kind}_cosine"] = best_match(vectors, phrases.vectors)
            columns[f"{kind}_coverage"] = best_match(present, phrases.shares)
            columns[f"{kind}_stress"] = best_match(frequencies, phrases.shares)
            columns[f"{kind}_in_neighbours"] = best_match(neighbours, phrases.vectors)
        return columns

    def _search(self, texts: sparse.csr_array, postings: sparse.csr_array) -> sparse.csr_array:
        """Return `(N, L)` scores of the best phrases. A label has an entry for each of its phrases among them."""
        top = top_products(texts, postings, _SEARCHED_TERMS, _NOMINATED)
        return fixed_length_rows(top.values, self._phrase_labels[top.columns], len(self.train.taxonomy))

    def _nearest_in_meaning(self, embeddings: np.ndarray) -> sparse.csr_array:
        """Return the `(N, L)` cosines of the labels whose meanings are nearest."""
        meanings = self.tensor(self._state["meanings"])
        cosines = []
        labels = []
        for part in self.tensor(embeddings).split(_EMBEDDINGS_AT_ONCE):
            top = (part @ meanings.T).topk(min(_NOMINATED, len(meanings)))
            cosines.append(as_numpy(top.values))
            labels.append(as_numpy(top.indices))
        return fixed_length_rows(np.vstack(cosines), np.vstack(labels), len(meanings))

    @cached_property
    def _idf(self) -> np.ndarray:
        return np.concatenate([vectoriser.state["idf"] for vectoriser in self.train.featurizer.vectorisers])

    @cached_property
    def _phrases(self) -> dict[str, _Phrases]:
        """The `(phrases, terms)` tables, by kind of term."""
        phrases = self._state["phrases"]
        by_kind = {}
        start = 0
        for vectoriser in self.train.featurizer.vectorisers:
            stop = start + vectoriser.width
            vectors = unit_rows(kept(phrases, (start <= phrases.indices) & (phrases.indices < stop)))
            by_kind[vectoriser.state["terms"]] = _Phrases(vectors, vectors.power(2))
            start = stop
        return by_kind

    @cached_property
    def _postings(self) -> _Phrases:
        """The inverted `(terms, phrases)` tables of character n-grams."""
        phrases = self._phrases["characters"]
        return _Phrases(postings_of(phrases.vectors), postings_of(phrases.shares))

    @cached_property
    def _names(self) -> sparse.csr_array:
        """`(L, terms)`: the character n-grams of each label's name."""
        return self._phrases["characters"].vectors[self._phrase_starts[:-1]]

    @cached_property
    def _is_named(self) -> np.ndarray:
        return row_lengths(self._names) > 0

    @cached_property
    def _rarity(self) -> np.ndarray:
        return np.log1p((self._names > 0) @ self._idf**2)
