"""Documents as sparse vectors of unit length: tf-idf for texts, and given vectors as they are."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, pairwise, repeat

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.base import in_parts
from htc_gym.encoders.tokens import tokenize
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError

_TINY_CORPUS, _SMALL_CORPUS = 200, 1000
_REMEMBERED_WORDS = 200_000


def _words_and_pairs(words: list[str]) -> Iterable[str]:
    return chain(words, map(" ".join, pairwise(words)))


def _character_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[i : i + 4] for i in range(max(1, len(word) - 1))]


class Vectoriser:
    """Makes tf-idf vectors. Its terms are "words" (with word pairs) or "characters" (4-grams within a word)."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.reads_texts, self.token_rules = "vocabulary" in state, state.get("token_rules", 1)
        self.width = len(state["idf" if self.reads_texts else "columns"])
        self._columns = {term: column for column, term in enumerate(state.get("vocabulary", []))}
        self._ngram_columns: dict[str, bytes] = {}

    @classmethod
    def fit(
        cls,
        documents: Documents,
        terms: str,
        max_width: int,
        token_rules: int = 2,
        unlabelled: Sequence[str] = (),
        label_texts: Sequence[str] = (),
    ) -> tuple["Vectoriser", sparse.csr_array]:
        """A vectoriser of at most `max_width` features, the most common ones, and the vectors of `documents`.

        The other texts count as documents too. A word of `label_texts` is kept even if nothing else has it.
        """
        if (vectors := documents.vectors) is not None:
            columns = np.arange(min(vectors.shape[1], max_width))
            if vectors.shape[1] > max_width:
                used, frequency = np.unique(vectors.indices, return_counts=True)
                columns = used[_most_common(frequency, max_width)]
            fitted = cls({"columns": columns})
            return fitted, fitted.transform(documents)

        texts = [*documents.full_texts(), *unlabelled]
        counts, of_labels = (_count_texts(part, terms, token_rules) for part in (texts, label_texts))
        if not counts and (texts or not of_labels):
            raise InputError(f"the {'training texts' if texts else 'labels'} hold no words")
        counts.update(of_labels)
        wanted = set(filter(_is_single, of_labels))
        # A term seen once is mostly noise, but a small corpus has little else.
        repeated = [] if len(texts) < _SMALL_CORPUS else [term for term, count in counts.items() if count > 1]
        if label_texts and _TINY_CORPUS <= len(texts) < _SMALL_CORPUS:
            # A new text loses its unseen pairs. A held-out one that kept them would seem stranger than it is.
            repeated = [term for term, count in counts.items() if count > 1 or _is_single(term)]
        vocabulary = sorted(wanted.union(repeated) if repeated else counts)
        frequency = np.array([counts[term] for term in vocabulary])
        kept = _most_common(frequency + 2 * np.array([term in wanted for term in vocabulary]), max_width)
        idf = _idf(frequency[kept], len(texts) + len(label_texts))
        fitted = cls(
            {"terms": terms, "vocabulary": [vocabulary[i] for i in kept], "idf": idf, "token_rules": token_rules}
        )
        return fitted, in_parts(fitted.transform, documents, f"counting {terms}")

    def transform(self, documents: Documents) -> sparse.csr_array:
        return transform_all([self], documents)[0]

    def extended(self, documents: Documents, total: int) -> "Vectoriser":
        """Return a copy with the new words of `documents` in further columns. `total` is the size of the corpus."""
        if not self.reads_texts:
            return self
        counts = _count_texts(documents.full_texts(), self.state["terms"], self.token_rules)
        new = sorted(term for term in counts.keys() - self._columns.keys() if counts[term] > 1 or _is_single(term))
        idf = _idf(np.array([counts[term] for term in new]), total)
        longer = {"vocabulary": self.state["vocabulary"] + new, "idf": np.r_[self.state["idf"], idf]}
        return Vectoriser(self.state | longer)

    def count(self, texts: list[list[str]]) -> sparse.csr_array:
        """Return `(N, width)`: how often each term is in each tokenized text."""
        # Each text's columns as the bytes of int32, with -1 for an unknown term.
        if self.state["terms"] == "words":
            packed = [self._packed(_words_and_pairs(words)) for words in texts]
        else:
            # Most words recur, so their columns are cached. A full cache is replaced, since threads may be using it.
            ngrams = self._ngram_columns = self._ngram_columns if len(self._ngram_columns) < _REMEMBERED_WORDS else {}
            ngrams.update(
                {word: self._packed(_character_ngrams(word)) for word in set(chain(*texts)).difference(ngrams)}
            )
            packed = [b"".join(map(ngrams.__getitem__, words)) for words in texts]
        columns = np.frombuffer(b"".join(packed), np.intc)
        rows = np.arange(len(texts)).repeat([len(part) // columns.itemsize for part in packed])
        keys, counts = np.unique((rows << 32 | columns)[columns >= 0], return_counts=True)
        ends, columns = np.searchsorted(keys, np.arange(len(texts) + 1) << 32), keys.astype(np.int32)
        return sparse.csr_array((counts.astype(np.float32), columns, ends.astype(np.int32)), (len(texts), self.width))

    def _of_vectors(self, vectors: sparse.csr_array) -> sparse.csr_array:
        columns, found = self.state["columns"], vectors.indices
        if columns[-1] != self.width - 1:
            # By search, since indexing columns takes memory for each of what may be 2**31 hashed features.
            found = np.searchsorted(columns, found)
        found = found.clip(max=self.width - 1).astype(np.int32)
        values = vectors.data * (columns[found] == vectors.indices)
        known = sparse.csr_array((values, found, vectors.indptr.astype(np.int32)), (vectors.shape[0], self.width))
        known.eliminate_zeros()
        return unit_rows(known)

    def _of_words(self, texts: list[list[str]]) -> sparse.csr_array:
        vectors = self.count(texts)
        vectors.data = (1 + np.log(vectors.data)) * self.state["idf"][vectors.indices]
        return unit_rows(vectors)

    def _packed(self, terms: Iterable[str]) -> bytes:
        return array("i", map(self._columns.get, terms, repeat(-1))).tobytes()


def transform_all(vectorisers: list[Vectoriser], documents: Documents) -> list[sparse.csr_array]:
    """Return each vectoriser's `(N, width)` vectors. The texts are tokenized only once."""
    expected = "texts" if vectorisers[0].reads_texts else "vectors"
    if documents.kind != expected:
        raise InputError(f"the model was trained on {expected}, but these documents are {documents.kind}")
    if documents.vectors is not None:
        return [vectoriser._of_vectors(documents.vectors) for vectoriser in vectorisers]
    texts = [tokenize(text, vectorisers[0].token_rules) for text in documents.full_texts()]
    return [vectoriser._of_words(texts) for vectoriser in vectorisers]


def _count_texts(texts: Sequence[str], terms: str, token_rules: int) -> Counter[str]:
    """Count the texts that hold each term."""
    counts, ngrams = Counter[str](), cache(_character_ngrams)
    for words in map(tokenize, texts, repeat(token_rules)):
        counts.update(set(_words_and_pairs(words) if terms == "words" else chain.from_iterable(map(ngrams, words))))
    return counts


def _is_single(term: str) -> bool:
    """Whether a term is a word or a part of one, and not a pair of words."""
    return " " not in term.strip()


def _idf(frequency: np.ndarray, texts: int) -> np.ndarray:
    return (np.log((1 + texts) / (1 + frequency)) + 1).astype(np.float32)


def unit_rows(vectors: sparse.csr_array) -> sparse.csr_array:
    sizes = np.diff(vectors.indptr)
    squares = np.add.reduceat(np.square(vectors.data, dtype=np.float64), vectors.indptr[:-1][sizes > 0])
    lengths = np.sqrt(squares).repeat(sizes[sizes > 0])
    values = (vectors.data / lengths).astype(np.float32)
    return sparse.csr_array((values, vectors.indices, vectors.indptr), vectors.shape)


def _most_common(frequency: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-frequency, kind="stable")[:count])
