"""How far a text, or those near it, mention a label's name or a synonym. Its cost hardly grows with the labels."""

from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import torch
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.vectoriser import unit_rows
from htc_gym.evidence.candidates import by_rank
from htc_gym.evidence.change import Change
from htc_gym.evidence.index.nearest import postings_of
from htc_gym.evidence.signals.base import Batch, Columns, Signal, TrainingSet
from htc_gym.sparse.products import group_products, pair_products, top_products
from htc_gym.sparse.rows import fixed_length_rows, kept
from htc_gym.utils.arrays import chunks

_NOMINATED, _SEARCHED_TERMS = 32, 256
# What each ranking weighs in the choice of candidates, where the neighbours' votes weigh 1.
_BY_COSINE, _BY_COVERAGE, _BY_MEANING = 0.35, 0.35, 0.5
_NEAR_TEXTS = 16


class Mentions(Signal):
    """It finds labels that have few documents or none, which is most of them in a large taxonomy.

    The texts and labels of a document's neighbours stand in for a translation: they may use a label's words where the
    document has other ones, or another language.
    """

    name = "mentions"
    uses_labels = False

    def __init__(self, train: TrainingSet) -> None:
        super().__init__(train)
        sizes = np.array([1 + len(synonyms) for synonyms in train.taxonomy.synonyms])
        # A label's phrases are its name and then its synonyms.
        self._starts, self._owners = np.r_[0, sizes.cumsum()], np.arange(len(sizes)).repeat(sizes)

    def applies(self) -> bool:
        return self.train.index.is_inverted and self.train.featurizer.vectorisers[0].reads_texts

    def fit(self, batch: Batch) -> None:
        taxonomy, featurizer = self.train.taxonomy, self.train.featurizer
        texts = [
            *chain.from_iterable((name, *more) for name, more in zip(taxonomy.names, taxonomy.synonyms, strict=True))
        ]
        state = {"phrases": featurizer.transform(Documents(texts, texts), None).vectors, "meanings": None}
        if featurizer.embedder:
            totals = np.add.reduceat(featurizer.embedder.embed_cached(Documents(texts, texts)), self._starts[:-1])
            state["meanings"] = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(min=1e-9)
        self.set_state(state)

    def update(self, old: Signal, change: Change) -> None:
        self.set_state(old.get_state() | {"phrases": change.widen(old.get_state()["phrases"])})

    def nominate(self, batch: Batch) -> None:
        vectors, (by_cosine, by_coverage) = batch.points.vectors, self._postings
        rankings = []
        for texts, postings, weight in (
            (vectors, by_cosine, _BY_COSINE),
            (_with_values(vectors, vectors.data**0.15), by_coverage, _BY_COVERAGE),
        ):
            top = top_products(texts, postings, _SEARCHED_TERMS, _NOMINATED)
            scores = fixed_length_rows(top.values, self._owners[top.columns], len(self.train.taxonomy))
            rankings.append(by_rank(scores, weight))
        if batch.points.embeddings is not None:
            rankings.append(by_rank(self._nearest_in_meaning(batch.points.embeddings), _BY_MEANING))
        batch.nominations[self.name] = sum(rankings[1:], rankings[0])

    def score(self, batch: Batch) -> Columns:
        labels, vectors, train = batch.candidates, batch.points.vectors, self.train
        assert labels is not None
        counts = _with_values(vectors, vectors.data / self._idf[vectors.indices])
        present = _with_values(vectors, np.ones_like(vectors.data))
        near = batch.nearest()[0].first(_NEAR_TEXTS).mixture(train.gold.shape[0]) @ train.index.points.vectors
        columns: Columns = {}
        for kind, (phrases, shares) in self._phrases.items():
            measures = {
                "cosine": (vectors, phrases),
                "coverage": (present, shares),
                "stress": (counts, shares),
                "in_neighbours": (near, phrases),
            }
            for key, (texts, table) in measures.items():
                columns[f"{kind}_{key}"] = group_products(texts, table, labels, self._starts)
        # A long name of rare parts is less likely to be found by chance.
        columns["rarity"] = self._rarity[labels]
        names, votes = self._names, batch.votes(train.gold)
        own_votes = votes[np.arange(len(labels))[:, None], labels.copy()].toarray()
        columns["like_voted_names"] = pair_products(votes @ names, names, labels) - own_votes * self._is_named[labels]
        if (meanings := self._state["meanings"]) is not None and batch.points.embeddings is not None:
            voted = votes @ meanings
            pairs = np.stack(
                [
                    meanings[own] @ np.c_[text, near]
                    for own, text, near in zip(labels, batch.points.embeddings, voted, strict=True)
                ]
            )
            columns |= {"meaning": pairs[..., 0], "like_voted_meanings": pairs[..., 1] - own_votes}
        return columns

    score_held_out = score

    def _nearest_in_meaning(self, embeddings: np.ndarray) -> sparse.csr_array:
        meanings = torch.as_tensor(self._state["meanings"], device=self.device)
        texts, count = torch.as_tensor(embeddings, device=self.device), min(_NOMINATED, len(meanings))
        best = [(texts[rows] @ meanings.T).topk(count) for rows in chunks(np.arange(len(texts)), 256)]
        cosines, labels = (torch.cat(parts).cpu().numpy().ravel() for parts in zip(*best, strict=True))
        return sparse.csr_array((cosines, labels, np.arange(len(texts) + 1) * count), (len(texts), len(meanings)))

    @cached_property
    def _idf(self) -> np.ndarray:
        return np.concatenate([vectoriser.state["idf"] for vectoriser in self.train.featurizer.vectorisers])

    @cached_property
    def _phrases(self) -> dict[str, tuple[sparse.csr_array, sparse.csr_array]]:
        """For each kind of term, the phrases as unit vectors, and the share of each phrase that each term makes up."""
        vectorisers, phrases, found = self.train.featurizer.vectorisers, self._state["phrases"], {}
        bounds = pairwise(np.cumsum([0, *(vectoriser.width for vectoriser in vectorisers)]))
        for vectoriser, (start, end) in zip(vectorisers, bounds, strict=True):
            part = unit_rows(kept(phrases, (start <= phrases.indices) & (phrases.indices < end)))
            found[vectoriser.state["terms"]] = part, part.power(2)
        return found

    @cached_property
    def _postings(self) -> list[sparse.csr_array]:
        return [postings_of(table) for table in self._phrases["characters"]]

    @cached_property
    def _names(self) -> sparse.csr_array:
        return self._phrases["characters"][0][self._starts[:-1]]

    @cached_property
    def _is_named(self) -> np.ndarray:
        return np.diff(self._names.indptr) > 0

    @cached_property
    def _rarity(self) -> np.ndarray:
        return np.log1p((self._names > 0) @ self._idf**2)


def _with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
