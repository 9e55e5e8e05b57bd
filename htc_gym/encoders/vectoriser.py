"""Documents as sparse vectors of unit length: tf-idf for texts, and given vectors as they are."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, repeat

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.terms import TERMS, Terms, Tokenized, integer_for, runs
from htc_gym.encoders.tokens import tokenize
from htc_gym.runs.store import State
from htc_gym.utils.arrays import csr_of
from htc_gym.utils.errors import InputError

_TINY_CORPUS, _SMALL_CORPUS = 200, 1000
# Up to this many characters, looking up a text's terms one by one is quicker than setting NumPy to it.
_SHORT_TEXT = 1500

_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Some rows of a sparse matrix: the values, their columns, and the number of entries in each row."""


class Vectoriser:
    """Makes tf-idf vectors. Its terms are "words" (with word pairs) or "characters" (4-grams within a word).

    Its state may have "openings", pairs of a length and a count: so many first words count so many times more.
    That of given vectors may have "gap_columns": each of those gets a further column, which marks its missing values.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.reads_texts, self.token_rules = "vocabulary" in state, state.get("token_rules", 1)
        self.width = len(state["idf" if self.reads_texts else "columns"]) + len(state.get("gap_columns", ()))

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
        (fitted,), vectors = fit_joined(documents, [terms], max_width, token_rules, unlabelled, label_texts, fewest)
        return fitted, vectors

    def transform(self, documents: Documents) -> sparse.csr_array:
        return transform_joined([self], documents)

    def extended(self, documents: Documents, total: int) -> "Vectoriser":
        """Return a copy with the new words of `documents` in further columns. `total` is the size of the corpus."""
        if not self.reads_texts:
            return self
        texts = _tokenized(documents.full_texts(), self.token_rules)
        numbering = TERMS[self.state["terms"]].numbering(texts.words)
        numbers, frequency = numbering.tally(texts)
        useful = (frequency > 1) | (numbers < numbering.first_pair)
        counts = dict(zip(numbering.spell(numbers[useful]), frequency[useful].tolist(), strict=True))
        new = sorted(counts.keys() - self.state["vocabulary"])
        idf = _idf(np.array([counts[term] for term in new]), total)
        longer = {"vocabulary": self.state["vocabulary"] + new, "idf": np.r_[self.state["idf"], idf]}
        return Vectoriser(self.state | longer)

    def count(self, texts: list[list[str]]) -> sparse.csr_array:
        """Return `(N, width)`: how often each term is in each tokenized text."""
        return _stacked(list(_counts([self], Tokenized.of(texts))), self.width)

    @cached_property
    def _terms(self) -> Terms:
        return TERMS[self.state["terms"]](self.state["vocabulary"])

    @cached_property
    def _columns(self) -> dict[str, int]:
        return dict(zip(self.state["vocabulary"], range(self.width), strict=True))

    def _of_vectors(self, documents: Documents) -> sparse.csr_array:
        assert documents.vectors is not None
        known = in_columns(documents.vectors, self.state["columns"])
        if "gap_columns" in self.state:
            gap_columns = self.state["gap_columns"]
            marks = in_columns(documents.gaps_of_width(gap_columns[-1] + 1), gap_columns)
            known = sparse.hstack([known, marks], format="csr", dtype=np.float32)
        return unit_rows(known)


def in_columns(vectors: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """Return only these ascending columns of the vectors."""
    found = vectors.indices
    if columns[-1] != len(columns) - 1:
        # By search, since indexing columns takes memory for each of what may be 2**31 hashed features.
        found = np.searchsorted(columns, found)
    found = found.clip(max=len(columns) - 1).astype(np.int32)
    values = vectors.data * (columns[found] == vectors.indices)
    known = sparse.csr_array((values, found, vectors.indptr.astype(np.int32)), (vectors.shape[0], len(columns)))
    known.eliminate_zeros()
    return known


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
    if (vectors := documents.vectors) is not None:
        columns = np.arange(min(vectors.shape[1], max_width))
        if vectors.shape[1] > max_width or fewest > 1:
            used, frequency = used_columns(documents, fewest)
            columns = used[_most_common(frequency, max_width)]
        gap_columns = np.intersect1d(columns, columns_with_gaps(documents, fewest))
        fitted = [Vectoriser({"columns": columns} | ({"gap_columns": gap_columns} if len(gap_columns) else {}))]
        return fitted, transform_joined(fitted, documents)

    fitted, texts = fit_vocabularies(documents, kinds, max_width, token_rules, unlabelled, label_texts, fewest)
    return fitted, tf_idf(fitted, texts)


def used_columns(documents: Documents, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of given vectors that `fewest` different documents have, and how many have each."""
    if fewest > 1:
        documents = documents.take(np.unique(documents.hashes(), return_index=True)[1])
    assert documents.vectors is not None
    used, frequency = np.unique(documents.vectors.indices, return_counts=True)
    if fewest > 1 and frequency.max(initial=0) < fewest:
        raise _too_few_documents(fewest)
    return used[frequency >= fewest], frequency[frequency >= fewest]


def columns_with_gaps(documents: Documents, fewest: int) -> np.ndarray:
    """Return the columns of given vectors in which `fewest` different documents have a missing value."""
    if documents.gaps is None:
        return np.zeros(0, np.int64)
    distinct = np.unique(documents.hashes(), return_index=True)[1]
    return np.flatnonzero(documents.gaps[distinct].sum(axis=0) >= fewest)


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
    texts = _tokenized([*documents.full_texts(), *unlabelled, *label_texts], token_rules)
    corpus_size = texts.size - len(label_texts)
    if not texts.starts[corpus_size or -1]:
        raise InputError(f"the {'training texts' if corpus_size else 'labels'} hold no words")
    counted = texts
    if fewest > 1:
        # Copies of a text are one document, however they are spaced or capitalised.
        distinct = {" ".join(tokenize(text, token_rules)): text for text in (*documents.full_texts(), *unlabelled)}
        counted = _tokenized([*distinct.values(), *label_texts], token_rules)
        corpus_size = len(distinct)
    states = [_choose_terms(counted, corpus_size, kind, max_width, fewest) for kind in kinds]
    fitted = [Vectoriser(state | {"token_rules": token_rules}) for state in states]
    return fitted, texts.between(0, len(documents))


def transform_joined(vectorisers: list[Vectoriser], documents: Documents) -> sparse.csr_array:
    """Return rows of unit length, in which the vectorisers' vectors lie side by side and weigh the same."""
    expected = "texts" if vectorisers[0].reads_texts else "vectors"
    if documents.kind != expected:
        raise InputError(f"the model was trained on {expected}, but these documents are {documents.kind}")
    if documents.vectors is not None:
        return vectorisers[0]._of_vectors(documents)
    texts, rules = documents.full_texts(), vectorisers[0].token_rules
    if len(texts) == 1 and len(texts[0]) <= _SHORT_TEXT:
        return _tf_idf_of_one(vectorisers, tokenize(texts[0], rules))
    return tf_idf(vectorisers, _tokenized(texts, rules))


def unit_rows(vectors: sparse.csr_array) -> sparse.csr_array:
    sizes = np.diff(vectors.indptr)
    values = (vectors.data / _lengths(vectors.data, sizes).repeat(sizes)).astype(np.float32)
    return sparse.csr_array((values, vectors.indices, vectors.indptr), vectors.shape)


def _tokenized(texts: Iterable[str], token_rules: int) -> Tokenized:
    return Tokenized.of(map(tokenize, texts, repeat(token_rules)))


def _choose_terms(texts: Tokenized, corpus_size: int, kind: str, max_width: int, fewest: int) -> State:
    """Return a vectoriser's state. The texts after the first `corpus_size` are those of the labels."""
    numbering = TERMS[kind].numbering(texts.words)
    numbers, frequency = numbering.tally(texts)
    is_single = numbers < numbering.first_pair
    label_numbers, label_frequency = numbering.tally(texts.between(corpus_size, texts.size))
    in_labels = np.zeros_like(frequency)
    in_labels[numbers.searchsorted(label_numbers)] = label_frequency
    wanted = is_single & (in_labels > 0)
    # A term seen once is mostly noise, but a small corpus has little else.
    repeated = (frequency > 1) & (corpus_size >= _SMALL_CORPUS)
    if texts.size > corpus_size and _TINY_CORPUS <= corpus_size < _SMALL_CORPUS:
        # A new text loses its unseen pairs. A held-out one that kept them would seem stranger than it is.
        repeated = (frequency > 1) | is_single
    places = np.flatnonzero(wanted | repeated | ~repeated.any())
    if fewest > 1:
        is_rare = frequency - in_labels < fewest
        places = np.flatnonzero(wanted | ~is_rare)
        frequency = np.where(is_rare, in_labels, frequency)  # Or the idf would show that a document has a label's word.
        if not len(places):
            raise _too_few_documents(fewest)
    merit = frequency + 2 * wanted
    # Only the terms that have a chance are spelled out. The alphabet settles ties among them.
    places = places[merit[places] >= np.sort(merit[places])[-max_width:][0]]
    terms = numbering.spell(numbers[places])
    order = np.array(sorted(range(len(terms)), key=terms.__getitem__))
    kept = order[_most_common(merit[places[order]], max_width)]
    vocabulary = [terms[place] for place in kept.tolist()]
    return {"terms": kind, "vocabulary": vocabulary, "idf": _idf(frequency[places[kept]], texts.size)}


def _too_few_documents(fewest: int) -> InputError:
    return InputError(f"keep_documents=false keeps only the terms that {fewest} documents share, and there are none")


def _counts(vectorisers: list[Vectoriser], texts: Tokenized) -> Iterator[_Rows]:
    """Count the terms of a few texts at a time. A row's size is given for each vectoriser, as `(N, vectorisers)`."""
    finders = [vectoriser._terms.finder(texts.words) for vectoriser in vectorisers]
    *offsets, width = accumulate((vectoriser.width for vectoriser in vectorisers), initial=0)
    bits = width.bit_length()
    openings = vectorisers[0].state.get("openings", [])

    def keys_of(part: Tokenized, integer: type) -> np.ndarray:
        found = zip((find(part) for find in finders), offsets, strict=True)
        return np.concatenate([(rows.astype(integer) << bits) + offset + columns for (rows, columns), offset in found])

    for part in texts.parts():
        # One sort of these keys orders the rows and their columns.
        keys = keys_of(part, integer := integer_for(part.size << bits))
        for length, count in openings:
            keys = np.concatenate([keys, *[keys_of(part.openings(length), integer)] * count])
        keys.sort()
        keys, counts = runs(keys)
        firsts = (np.arange(part.size)[:, None] << bits) + [*offsets, width]
        bounds = keys.searchsorted(firsts.astype(integer))
        columns = (keys & (1 << bits) - 1).astype(np.int32, copy=False)
        yield counts.astype(np.float32), columns, bounds[:, 1:] - bounds[:, :-1]


def tf_idf(vectorisers: list[Vectoriser], texts: Tokenized) -> sparse.csr_array:
    """Return what `transform_joined` does, for texts that are tokenized already."""
    idf, parts = np.concatenate([vectoriser.state["idf"] for vectoriser in vectorisers]), []
    for counts, columns, sizes in _counts(vectorisers, texts):
        values = (1 + np.log(counts)) * idf[columns]
        lengths = _lengths(values, sizes.ravel()).reshape(sizes.shape) * np.sqrt((sizes > 0).sum(1, keepdims=True))
        values /= lengths.repeat(sizes.ravel())
        parts.append((values, columns, sizes))
    return _stacked(parts, len(idf))


def _tf_idf_of_one(vectorisers: list[Vectoriser], words: list[str]) -> sparse.csr_array:
    """Return what `tf_idf` does for one text."""
    counted = [(words, 1), *((words[:length], count) for length, count in vectorisers[0].state.get("openings", []))]
    parts, width = [], 0
    for vectoriser in vectorisers:
        found, spelled = list[int](), TERMS[vectoriser.state["terms"]].spelled
        for part, count in counted:
            found += [column for column in map(vectoriser._columns.get, spelled(part)) if column is not None] * count
        columns, counts = runs(np.sort(np.array(found, np.int32)))
        parts.append(((1 + np.log(counts.astype(np.float32))) * vectoriser.state["idf"][columns], columns + width))
        width += vectoriser.width
    filled = [values for values, _ in parts if len(values)]
    for values in filled:
        values /= np.sqrt(np.square(values, dtype=np.float64).sum()) * math.sqrt(len(filled))
    values, columns = map(np.concatenate, zip(*parts, strict=True))
    return csr_of(values.astype(np.float32, copy=False), columns, np.array([0, len(values)]), width)


def _stacked(parts: list[_Rows], width: int) -> sparse.csr_array:
    """Return the rows as one matrix. The list is emptied on the way, which halves the peak of memory."""
    ends = np.concatenate([[0], *(sizes.sum(1) for _, _, sizes in parts)]).cumsum()
    values, columns, stop = np.empty(ends[-1], np.float32), np.empty(ends[-1], np.int32), ends[-1]
    while parts:
        own_values, own_columns, _ = parts.pop()
        start = stop - len(own_values)
        values[start:stop], columns[start:stop], stop = own_values, own_columns, start
    return sparse.csr_array((values, columns, ends.astype(integer_for(len(values)))), (len(ends) - 1, width))


def _lengths(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the Euclidean lengths of vectors that lie end to end."""
    squares, filled = np.zeros(len(sizes)), sizes > 0
    squares[filled] = np.add.reduceat(np.square(values, dtype=np.float64), (sizes.cumsum() - sizes)[filled])
    return np.sqrt(squares)


def _idf(frequency: np.ndarray, texts: int) -> np.ndarray:
    return (np.log((1 + texts) / (1 + frequency)) + 1).astype(np.float32)


def _most_common(frequency: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(-frequency, kind="stable")[:count])
