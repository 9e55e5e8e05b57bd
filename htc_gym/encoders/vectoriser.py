"""Documents as sparse vectors of unit length: tf-idf for texts, and given vectors as they are."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS, Terms, Tokenized, integer_for, run_lengths
from htc_gym.encoders.tokens import tokenize
from htc_gym.runs.store import State
from htc_gym.sparse.rows import row_lengths, with_values
from htc_gym.utils.arrays import csr_of
from htc_gym.utils.errors import InputError

_TINY_CORPUS = 200
_SMALL_CORPUS = 1000
# A lone text of up to this many characters is quicker without the set-up that a batch needs.
_SHORT_TEXT = 1500


class Vectoriser:
    """Makes tf-idf vectors of texts, or keeps some columns of given vectors.

    The state for texts has:
        terms: "words" (with word pairs) or "characters" (4-grams within a word).
        vocabulary, idf: The term of each column, and its inverse document frequency.
        token_rules: The rules that split a text into words.
        openings: Optional pairs of a length and a count: so many first words count so many times more.

    The state for given vectors has:
        columns: The ascending columns that are kept.
        gap_columns: Optional columns that each get a further one, which marks their missing values.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.reads_texts = "vocabulary" in state
        if self.reads_texts:
            self.width = len(state["idf"])
        else:
            self.width = len(state["columns"]) + len(state.get("gap_columns", ()))

    @classmethod
    def fit(
        cls,
        documents: Documents,
        terms: str,
        max_width: int,
        token_rules: int = 2,
        unlabelled: Sequence[str] = (),
        label_texts: Sequence[str] = (),
        fewest: int = 1,
    ) -> tuple["Vectoriser", sparse.csr_array]:
        """Return what `fit_joined` does, for one kind of term."""
        vectorisers, vectors = fit_joined(documents, [terms], max_width, token_rules, unlabelled, label_texts, fewest)
        return vectorisers[0], vectors

    @property
    def token_rules(self) -> int:
        """Only a vectoriser of texts has them."""
        return self.state["token_rules"]

    def transform(self, documents: Documents) -> sparse.csr_array:
        return transform_joined([self], documents)

    def extended(self, documents: Documents, total: int) -> "Vectoriser":
        """Return a copy with the new terms of `documents` in further columns. `total` is the size of the corpus."""
        if not self.reads_texts:
            return self
        texts = _tokenized(documents.full_texts(), self.token_rules)
        numbering = TERMS[self.state["terms"]].numbering(texts.words)
        ids, frequency = numbering.document_frequencies(texts)
        is_useful = (frequency > 1) | (ids < numbering.first_pair)
        frequency_of = dict(zip(numbering.spell(ids[is_useful]), frequency[is_useful].tolist(), strict=True))
        new_terms = sorted(frequency_of.keys() - self.state["vocabulary"])
        new_idf = _idf(np.array([frequency_of[term] for term in new_terms]), total)
        longer = {"vocabulary": self.state["vocabulary"] + new_terms, "idf": np.r_[self.state["idf"], new_idf]}
        return Vectoriser(self.state | longer)

    def count(self, texts: list[list[str]]) -> sparse.csr_array:
        """Return `(N, width)`: how often each term is in each tokenized text."""
        return _stacked(list(_counts([self], Tokenized.of(texts))), self.width)

    @cached_property
    def _terms(self) -> Terms:
        return TERMS[self.state["terms"]](self.state["vocabulary"])

    @property
    def _openings(self) -> list[list[int]]:
        return self.state.get("openings", [])

    def _count_one(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending columns of one text's terms, and the count of each."""
        columns = self._terms.columns_in(words)
        for length, count in self._openings:
            columns = np.concatenate([columns, self._terms.columns_in(words[:length]).repeat(count)])
        columns.sort()
        return run_lengths(columns)

    def _of_vectors(self, documents: Documents) -> sparse.csr_array:
        assert documents.vectors is not None
        kept = in_columns(documents.vectors, self.state["columns"])
        if "gap_columns" in self.state:
            gap_columns = self.state["gap_columns"]
            marks = in_columns(documents.gaps_of_width(gap_columns[-1] + 1), gap_columns)
            kept = sparse.hstack([kept, marks], format="csr", dtype=np.float32)
        return unit_rows(kept)


def fit_joined(
    documents: Documents,
    kinds: Sequence[str],
    max_width: int,
    token_rules: int = 2,
    unlabelled: Sequence[str] = (),
    label_texts: Sequence[str] = (),
    fewest: int = 1,
) -> tuple[list[Vectoriser], sparse.csr_array]:
    """Return a vectoriser for each kind of term, and the vectors that `transform_joined` gives for `documents`.

    Each keeps the `max_width` most common features, of those that `fewest` different documents have. The other texts
    count as documents too, and a word of `label_texts` is kept even if nothing else has it. Given vectors have one
    vectoriser, whatever the `kinds`.
    """
    if documents.vectors is not None:
        vectoriser = Vectoriser(_choose_columns(documents, max_width, fewest))
        return [vectoriser], vectoriser.transform(documents)
    vectorisers, texts = fit_vocabularies(documents, kinds, max_width, token_rules, unlabelled, label_texts, fewest)
    return vectorisers, tf_idf(vectorisers, texts)


def transform_joined(vectorisers: list[Vectoriser], documents: Documents) -> sparse.csr_array:
    """Return rows of unit length, in which the vectorisers' vectors lie side by side and weigh the same."""
    first = vectorisers[0]
    expected = "texts" if first.reads_texts else "vectors"
    if documents.kind != expected:
        raise InputError(f"the model was trained on {expected}, but these documents are {documents.kind}")
    if documents.vectors is not None:
        return first._of_vectors(documents)
    texts = documents.full_texts()
    if len(texts) == 1 and len(texts[0]) <= _SHORT_TEXT:
        return _tf_idf_of_one(vectorisers, tokenize(texts[0], first.token_rules))
    return tf_idf(vectorisers, _tokenized(texts, first.token_rules))


def unit_rows(vectors: sparse.csr_array) -> sparse.csr_array:
    """Return the vectors divided by their Euclidean norms, in float32."""
    sizes = row_lengths(vectors)
    values = vectors.data / _norms(vectors.data, sizes).repeat(sizes)
    return with_values(vectors, values.astype(np.float32))


def in_columns(vectors: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Return only these ascending columns of the vectors."""
    positions = vectors.indices
    if columns[-1] != len(columns) - 1:
        # By search, since indexing columns takes memory for each of what may be 2**31 hashed features.
        positions = np.searchsorted(columns, positions)
    positions = positions.clip(max=len(columns) - 1).astype(np.int32)
    values = vectors.data * (columns[positions] == vectors.indices)
    kept = sparse.csr_array((values, positions, vectors.indptr.astype(np.int32)), (vectors.shape[0], len(columns)))
    kept.eliminate_zeros()
    return kept


def used_columns(documents: Documents, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of given vectors that `fewest` different documents have, and how many have each."""
    if fewest > 1:
        documents = documents.take(_distinct_rows(documents))
    assert documents.vectors is not None
    columns, frequency = np.unique(documents.vectors.indices, return_counts=True)
    is_common = frequency >= fewest
    if fewest > 1 and not is_common.any():
        raise _too_few_documents(fewest)
    return columns[is_common], frequency[is_common]


def columns_with_gaps(documents: Documents, fewest: int) -> np.ndarray:
    """Return the columns of given vectors in which `fewest` different documents have a missing value."""
    if documents.gaps is None:
        return np.zeros(0, np.int64)
    return np.flatnonzero(documents.gaps[_distinct_rows(documents)].sum(axis=0) >= fewest)


def _choose_columns(documents: Documents, max_width: int, fewest: int) -> State:
    """Return the state of a vectoriser of given vectors."""
    assert documents.vectors is not None
    width = documents.vectors.shape[1]
    if width > max_width or fewest > 1:
        used, frequency = used_columns(documents, fewest)
        columns = used[_most_common(frequency, max_width)]
    else:
        columns = np.arange(width)
    state = {"columns": columns}
    gap_columns = np.intersect1d(columns, columns_with_gaps(documents, fewest))
    if len(gap_columns):
        state["gap_columns"] = gap_columns
    return state


def _distinct_rows(documents: Documents) -> np.ndarray:
    return np.unique(documents.hashes(), return_index=True)[1]


def fit_vocabularies(
    documents: Documents,
    kinds: Sequence[str],
    max_width: int,
    token_rules: int,
    unlabelled: Sequence[str],
    label_texts: Sequence[str],
    fewest: int = 1,
) -> tuple[list[Vectoriser], Tokenized]:
    """Return the vectorisers that `fit_joined` gives for texts, and `documents` as `tf_idf` takes them."""
    corpus = [*documents.full_texts(), *unlabelled]
    texts = _tokenized([*corpus, *label_texts], token_rules)
    if corpus and texts.starts[len(corpus)] == 0:
        raise InputError("the training texts hold no words")
    if len(texts.tokens) == 0:
        raise InputError("the labels hold no words")

    counted = texts
    if fewest > 1:
        # Copies of a text are one document, however they are spaced or capitalised.
        distinct = {" ".join(tokenize(text, token_rules)): text for text in corpus}
        corpus = list(distinct.values())
        counted = _tokenized([*corpus, *label_texts], token_rules)
    states = [_choose_terms(counted, len(corpus), kind, max_width, fewest) for kind in kinds]
    vectorisers = [Vectoriser(state | {"token_rules": token_rules}) for state in states]
    return vectorisers, texts.between(0, len(documents))


def _choose_terms(texts: Tokenized, corpus_size: int, kind: str, max_width: int, fewest: int) -> State:
    """Return a vocabulary and its idf. The texts after the first `corpus_size` are those of the labels."""
    numbering = TERMS[kind].numbering(texts.words)
    ids, frequency = numbering.document_frequencies(texts)
    label_ids, label_frequency = numbering.document_frequencies(texts.between(corpus_size, texts.size))
    in_labels = np.zeros_like(frequency)
    in_labels[ids.searchsorted(label_ids)] = label_frequency
    is_single = ids < numbering.first_pair
    is_label_word = is_single & (in_labels > 0)

    if fewest > 1:
        is_eligible = frequency - in_labels >= fewest
        # Or the idf would show that a document has a label's word.
        frequency = np.where(is_eligible, frequency, in_labels)
    else:
        is_eligible = _is_frequent_enough(frequency, is_single, corpus_size, has_label_texts=texts.size > corpus_size)
    candidates = np.flatnonzero(is_label_word | is_eligible)
    if fewest > 1 and not len(candidates):
        raise _too_few_documents(fewest)

    priority = frequency + 2 * is_label_word
    # Only the terms that may be kept are spelled out. The alphabet settles ties among them.
    lowest_kept = np.sort(priority[candidates])[-max_width:][0]
    candidates = candidates[priority[candidates] >= lowest_kept]
    terms = numbering.spell(ids[candidates])
    alphabetical = np.array(sorted(range(len(terms)), key=terms.__getitem__))
    kept = alphabetical[_most_common(priority[candidates[alphabetical]], max_width)]
    vocabulary = [terms[position] for position in kept.tolist()]
    return {"terms": kind, "vocabulary": vocabulary, "idf": _idf(frequency[candidates[kept]], texts.size)}


def _is_frequent_enough(
    frequency: np.ndarray, is_single: np.ndarray, corpus_size: int, has_label_texts: bool
) -> np.ndarray:
    """Return a mask of the terms to keep. A term seen once is mostly noise, but a small corpus has little else."""
    if corpus_size >= _SMALL_CORPUS and (frequency > 1).any():
        return frequency > 1
    if has_label_texts and _TINY_CORPUS <= corpus_size < _SMALL_CORPUS:
        # A new text loses its unseen pairs. A held-out one that kept them would seem stranger than it is.
        return (frequency > 1) | is_single
    return np.ones(len(frequency), bool)


def _too_few_documents(fewest: int) -> InputError:
    return InputError(f"keep_documents=false keeps only the terms that {fewest} documents share, and there are none")


def _idf(frequency: np.ndarray, texts: int) -> np.ndarray:
    return (np.log((1 + texts) / (1 + frequency)) + 1).astype(np.float32)


def _most_common(frequency: np.ndarray, count: int) -> np.ndarray:
    """Return the ascending positions of the `count` highest frequencies. The earlier wins a tie."""
    return np.sort(np.argsort(-frequency, kind="stable")[:count])


class _Rows(NamedTuple):
    """Some rows of a sparse matrix, end to end."""

    values: np.ndarray
    columns: np.ndarray
    sizes: np.ndarray  # (N, vectorisers): the number of entries that each vectoriser has in each row


def tf_idf(vectorisers: list[Vectoriser], texts: Tokenized) -> sparse.csr_array:
    """Return what `transform_joined` does, for texts that are tokenized already."""
    idf = np.concatenate([vectoriser.state["idf"] for vectoriser in vectorisers])
    parts = []
    for counts, columns, sizes in _counts(vectorisers, texts):
        values = (1 + np.log(counts)) * idf[columns]
        norms = _norms(values, sizes.ravel()).reshape(sizes.shape)
        blocks = (sizes > 0).sum(1, keepdims=True)
        values /= (norms * np.sqrt(blocks)).repeat(sizes.ravel())
        parts.append(_Rows(values, columns, sizes))
    return _stacked(parts, len(idf))


def _tf_idf_of_one(vectorisers: list[Vectoriser], words: list[str]) -> sparse.csr_array:
    """Return what `tf_idf` does for one text."""
    value_blocks = []
    column_blocks = []
    width = 0
    for vectoriser in vectorisers:
        columns, counts = vectoriser._count_one(words)
        value_blocks.append((1 + np.log(counts.astype(np.float32))) * vectoriser.state["idf"][columns])
        column_blocks.append(columns + width)
        width += vectoriser.width
    filled = [block for block in value_blocks if len(block)]
    for block in filled:
        block /= np.sqrt(np.square(block, dtype=np.float64).sum()) * math.sqrt(len(filled))
    values = np.concatenate(value_blocks, dtype=np.float32)
    return csr_of(values, np.concatenate(column_blocks), np.array([0, len(values)]), width)


def _tokenized(texts: Iterable[str], token_rules: int) -> Tokenized:
    return Tokenized.of(map(tokenize, texts, repeat(token_rules)))


def _counts(vectorisers: list[Vectoriser], texts: Tokenized) -> Iterator[_Rows]:
    """Count the terms of a few texts at a time."""
    finders = [vectoriser._terms.finder(texts.words) for vectoriser in vectorisers]
    offsets = list(accumulate((vectoriser.width for vectoriser in vectorisers), initial=0))
    column_bits = offsets[-1].bit_length()
    column_mask = (1 << column_bits) - 1

    def keys_of(part: Tokenized, integer: type) -> np.ndarray:
        """Return a key for each occurrence of a term, with its row in the high bits and its column in the low."""
        keys = []
        for find, offset in zip(finders, offsets[:-1], strict=True):
            rows, columns = find(part)
            keys.append((rows.astype(integer) << column_bits) + offset + columns)
        return np.concatenate(keys)

    for part in texts.parts():
        integer = integer_for(part.size << column_bits)
        keys = keys_of(part, integer)
        for length, count in vectorisers[0]._openings:
            keys = np.concatenate([keys, np.tile(keys_of(part.openings(length), integer), count)])
        keys.sort()  # This orders both the rows and their columns.
        keys, counts = run_lengths(keys)
        first_keys = (np.arange(part.size)[:, None] << column_bits) + offsets
        bounds = keys.searchsorted(first_keys.astype(integer))
        columns = (keys & column_mask).astype(np.int32, copy=False)
        yield _Rows(counts.astype(np.float32), columns, bounds[:, 1:] - bounds[:, :-1])


def _stacked(parts: list[_Rows], width: int) -> sparse.csr_array:
    """Return the rows as one matrix. The list is emptied on the way, which halves the peak of memory."""
    row_sizes = [part.sizes.sum(1) for part in parts]
    indptr = np.concatenate([[0], *row_sizes]).cumsum()
    stop = indptr[-1]
    values = np.empty(stop, np.float32)
    columns = np.empty(stop, np.int32)
    while parts:
        part = parts.pop()
        start = stop - len(part.values)
        values[start:stop] = part.values
        columns[start:stop] = part.columns
        stop = start
    return sparse.csr_array((values, columns, indptr.astype(integer_for(len(values)))), (len(indptr) - 1, width))


def _norms(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms of vectors that lie end to end."""
    starts = sizes.cumsum() - sizes
    is_filled = sizes > 0
    squares = np.zeros(len(sizes))
    squares[is_filled] = np.add.reduceat(np.square(values, dtype=np.float64), starts[is_filled])
    return np.sqrt(squares)
