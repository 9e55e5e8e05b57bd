"""Documents as sparse vectors of unit length: tf-idf for texts, and given vectors as they are."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.errors import InputError
from htc_gym.runs.store import State

_SMALL_CORPUS = 1000


def _words(text: str) -> list[str]:
    words = tokenize(text)
    return [*words, *map(" ".join, pairwise(words))]


def _characters(text: str) -> list[str]:
    return [word[i : i + 4] for word in map(" {} ".format, tokenize(text)) for i in range(max(1, len(word) - 3))]


_ANALYSERS: dict[str, Callable[[str], list[str]]] = {"words": _words, "characters": _characters}


class Vectoriser:
    """`terms` are "words" (with word pairs) or "characters" (runs of four within a word)."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._counter = None
        if "vocabulary" in state:
            analyser = _ANALYSERS[state["terms"]]
            self._counter = CountVectorizer(analyzer=analyser, vocabulary=state["vocabulary"], dtype=np.float32)
        self.width = len(state["idf" if self._counter else "columns"])

    @classmethod
    def fit(cls, documents: Documents, terms: str, max_width: int) -> tuple["Vectoriser", sparse.csr_array]:
        """A vectoriser of at most `max_width` features, the most common ones, and the vectors of `documents`."""
        if (vectors := documents.vectors) is not None:
            columns = np.arange(min(vectors.shape[1], max_width))
            if vectors.shape[1] > max_width:
                used, frequency = np.unique(vectors.indices, return_counts=True)
                columns = used[_most_common(frequency, max_width)]
            fitted = cls({"columns": columns})
            return fitted, fitted.transform(documents)

        counter = CountVectorizer(analyzer=_ANALYSERS[terms], dtype=np.float32)
        texts = documents.full_texts()
        if not any(map(tokenize, texts)):
            raise InputError("the training texts hold no words")
        counts = sparse.csr_array(counter.fit_transform(texts))
        frequency = np.bincount(counts.indices)
        # A term seen once is mostly noise, but a small corpus has little else.
        common = len(frequency) if len(texts) < _SMALL_CORPUS else np.count_nonzero(frequency > 1) or len(frequency)
        kept = _most_common(frequency, min(int(common), max_width))
        vocabulary = sorted(counter.vocabulary_)
        idf = (np.log((1 + len(texts)) / (1 + frequency[kept])) + 1).astype(np.float32)
        fitted = cls({"terms": terms, "vocabulary": [vocabulary[i] for i in kept], "idf": idf})
        return fitted, fitted._weigh(counts[:, kept])

    def transform(self, documents: Documents) -> sparse.csr_array:
        expected = "texts" if self._counter else "vectors"
        if documents.kind != expected:
            raise InputError(f"the model was trained on {expected}, but these documents are {documents.kind}")
        if self._counter:
            return self._weigh(sparse.csr_array(self._counter.transform(documents.full_texts())))
        assert documents.vectors is not None
        vectors, columns = documents.vectors, self.state["columns"]
        # By search, since indexing columns takes memory for each of what may be 2**31 hashed features.
        found = np.searchsorted(columns, vectors.indices).clip(max=self.width - 1)
        values = vectors.data * (columns[found] == vectors.indices)
        known = sparse.csr_array((values, found, vectors.indptr.copy()), (len(documents), self.width))
        known.eliminate_zeros()
        return unit_rows(known)

    def _weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        counts.sort_indices()
        counts.data = (1 + np.log(counts.data)) * self.state["idf"][counts.indices]
        return unit_rows(counts)


def unit_rows(vectors: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(vectors.astype(np.float64).power(2).sum(axis=1)).repeat(np.diff(vectors.indptr))
    values = (vectors.data / lengths).astype(np.float32)
    return sparse.csr_array((values, vectors.indices, vectors.indptr), vectors.shape)


def _most_common(frequency: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-frequency, kind="stable")[:count])
