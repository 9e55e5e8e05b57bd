"""Finding the terms of many texts at once. Python handles each distinct word once, and NumPy does the rest."""

from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count, pairwise, repeat
from typing import NamedTuple

import numpy as np

from htc_gym.sparse.rows import ranges
from htc_gym.utils.arrays import weighed_chunks

# The scratch arrays of this many texts, with this many words in all, fit a CPU's cache.
_PART = 512
_WORDS_IN_PART = 2**16
_NGRAM = 4
# An n-gram is known by a 64-bit hash: the sum of its code points times these. A collision is vanishingly unlikely.
_MULTIPLIERS = np.array([0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB, 0x2545F4914F6CDD1D])


class Tokenized(NamedTuple):
    """Texts end to end, with each word given by its position in `words`."""

    words: list[str]
    tokens: np.ndarray
    starts: np.ndarray  # (N + 1,): where each text starts in `tokens`, and where the last ends

    @classmethod
    def of(cls, texts: Iterable[list[str]]) -> "Tokenized":
        word_ids: dict[str, int] = defaultdict(count().__next__)  # A new word gets the next id.
        tokens = array("i")
        starts = [0]
        for words in texts:
            tokens.extend(map(word_ids.__getitem__, words))
            starts.append(len(tokens))
        return cls(list(word_ids), np.frombuffer(tokens, np.intc), np.array(starts))

    @property
    def size(self) -> int:
        """The number of texts."""
        return len(self.starts) - 1

    def between(self, first: int, stop: int) -> "Tokenized":
        """Return the texts from `first` up to `stop`. Their words keep their ids."""
        starts = self.starts[first : stop + 1]
        return Tokenized(self.words, self.tokens[starts[0] : starts[-1]], starts - starts[0])

    def openings(self, length: int) -> "Tokenized":
        """Return the first `length` words of each text."""
        lengths = np.diff(self.starts).clip(max=length)
        tokens = self.tokens[ranges(self.starts[:-1], lengths)]
        return Tokenized(self.words, tokens, np.r_[0, lengths.cumsum()])

    def parts(self) -> Iterator["Tokenized"]:
        """Yield a few texts at a time."""
        for rows in weighed_chunks(np.diff(self.starts), _PART, _WORDS_IN_PART):
            yield self.between(rows[0], rows[-1] + 1)

    def rows(self) -> np.ndarray:
        """Return the text that each token is in."""
        return np.arange(self.size, dtype=np.int32).repeat(self.starts[1:] - self.starts[:-1])


Finder = Callable[[Tokenized], tuple[np.ndarray, np.ndarray]]
"""Gives the text and the term id of each occurrence of a term. The texts must have the words that it was made for."""


class Numbering(NamedTuple):
    """Ids for all the terms of some words, for use before there is a vocabulary."""

    find: Finder
    spell: Callable[[np.ndarray], list[str]]  # From ids to terms
    first_pair: int  # Pairs of words have this id or a higher one

    def document_frequencies(self, texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending ids of the terms that occur, and how many texts hold each."""
        ids_by_part = [np.zeros(0, np.int64)]
        counts_by_part = [np.zeros(0, np.int32)]
        for part in texts.parts():
            rows, ids = self.find(part)
            integer = integer_for((int(ids.max(initial=0)) + 1) * _PART)
            keys = np.sort(ids.astype(integer) * _PART + rows)
            once_per_text, _ = run_lengths(keys)
            ids, counts = run_lengths(once_per_text // _PART)
            ids_by_part.append(ids)
            counts_by_part.append(counts)

        ids = np.concatenate(ids_by_part)
        counts = np.concatenate(counts_by_part)
        order = ids.argsort(kind="stable")
        distinct_ids, repeats = run_lengths(ids[order])
        return distinct_ids, np.add.reduceat(counts[order], repeats.cumsum() - repeats)


class Terms(ABC):
    """A vocabulary of one kind of term. A term's column is its position."""

    def __init__(self, vocabulary: list[str]) -> None:
        self._vocabulary = vocabulary

    @abstractmethod
    def columns_in(self, words: list[str]) -> np.ndarray:
        """Return the int32 column of each occurrence of a known term in one text, in any order."""

    @abstractmethod
    def finder(self, words: list[str]) -> Finder:
        """Return a finder whose ids are columns. It leaves unknown terms out."""

    @staticmethod
    @abstractmethod
    def numbering(words: list[str]) -> Numbering:
        """Return ids for every term that can be made of these words."""


class WordsAndPairs(Terms):
    """Unigrams and bigrams of words. A pair is spelled with a space between its words."""

    def columns_in(self, words: list[str]) -> np.ndarray:
        terms = [*words, *map(" ".join, pairwise(words))]
        columns = np.fromiter(map(self._columns.get, terms, repeat(-1)), np.int32, len(terms))
        return columns[columns >= 0]

    def finder(self, words: list[str]) -> Finder:
        word_ids, pair_table = self._word_ids_and_pairs
        width = len(self._vocabulary)
        ids_of_words = np.fromiter(map(word_ids.get, words, repeat(-1)), np.int32, len(words))

        def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
            rows = texts.rows()
            ids = ids_of_words[texts.tokens]
            # A key is negative if either word is unknown, or if the two are in different texts.
            keys = np.where(rows[:-1] == rows[1:], _pair_keys(ids[:-1], ids[1:]), -1)
            pairs, pair_columns = pair_table.look_up(keys)
            singles = ((ids >= 0) & (ids < width)).nonzero()[0]
            return rows[np.concatenate([singles, pairs])], np.concatenate([ids[singles], pair_columns])

        return find

    @staticmethod
    def numbering(words: list[str]) -> Numbering:
        """A word keeps its id, and a pair's is `(first + 1) * len(words) + second`."""
        size = len(words)

        def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
            rows = texts.rows()
            tokens = texts.tokens.astype(np.int64)
            pairs = (tokens[:-1] + 1) * size + tokens[1:]
            in_one_text = rows[:-1] == rows[1:]
            return np.r_[rows, rows[1:][in_one_text]], np.r_[tokens, pairs[in_one_text]]

        def spell_one(term_id: int) -> str:
            if term_id < size:
                return words[term_id]
            first, second = divmod(term_id - size, size)
            return f"{words[first]} {words[second]}"

        return Numbering(find, lambda ids: list(map(spell_one, ids.tolist())), first_pair=size)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return dict(zip(self._vocabulary, count()))

    @cached_property
    def _word_ids_and_pairs(self) -> tuple[dict[str, int], "_Table"]:
        """An id for each word, which is its column if it has one, and the columns of pairs by their words' ids."""
        vocabulary = self._vocabulary
        word_ids = {term: column for column, term in enumerate(vocabulary) if " " not in term}
        pair_columns = [column for column, term in enumerate(vocabulary) if " " in term]
        halves = []
        if pair_columns:
            halves = " ".join(map(vocabulary.__getitem__, pair_columns)).split(" ")
        # A word that is known only as half of a pair gets an id past the columns.
        word_ids.update(zip(set(halves).difference(word_ids), count(len(vocabulary))))
        ids = np.fromiter(map(word_ids.__getitem__, halves), np.int64, len(halves))
        return word_ids, _Table(_pair_keys(ids[::2], ids[1::2]), np.array(pair_columns))


class CharacterNgrams(Terms):
    """The 4-grams of each word, which has a space added at both ends."""

    def columns_in(self, words: list[str]) -> np.ndarray:
        # A window that runs past its word holds a null where no term does, so it is simply not found.
        return self._table.columns_of(_windows(words) @ _MULTIPLIERS)

    def finder(self, words: list[str]) -> Finder:
        ngrams, word_ids = _ngrams(words)
        known, columns = self._table.look_up(ngrams @ _MULTIPLIERS)
        return _expander(columns, np.bincount(word_ids[known], minlength=len(words)))

    @staticmethod
    def numbering(words: list[str]) -> Numbering:
        ngrams, word_ids = _ngrams(words)
        hashes, ids = np.unique(ngrams @ _MULTIPLIERS, return_inverse=True)
        one_occurrence = np.empty_like(hashes)
        one_occurrence[ids] = np.arange(len(ids))
        spellings = ngrams[one_occurrence].view(f"<U{_NGRAM}")[:, 0]
        find = _expander(ids.astype(np.int32), np.bincount(word_ids, minlength=len(words)))
        return Numbering(find, lambda chosen: spellings[chosen].tolist(), first_pair=len(hashes))

    @cached_property
    def _table(self) -> "_Table":
        ngrams = np.array(self._vocabulary, f"<U{_NGRAM}").view("<u4").reshape(-1, _NGRAM)
        return _Table(ngrams @ _MULTIPLIERS, np.arange(len(ngrams)))


TERMS: dict[str, type[Terms]] = {"words": WordsAndPairs, "characters": CharacterNgrams}


def integer_for(largest: int) -> type[np.int32 | np.int64]:
    """Return the narrower type if it will do, since it sorts twice as fast."""
    return np.int32 if largest < 2**31 else np.int64


def run_lengths(ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of a sorted array, and how often each occurs."""
    changes = np.empty(len(ascending) + 1, bool)
    changes[0] = changes[-1] = True
    np.not_equal(ascending[1:], ascending[:-1], out=changes[1:-1])
    starts = changes.nonzero()[0]
    return ascending[starts[:-1]], (starts[1:] - starts[:-1]).astype(np.int32)


class _Table:
    """Maps int64 keys to columns."""

    def __init__(self, keys: np.ndarray, columns: np.ndarray) -> None:
        order = keys.argsort()
        # With the largest key of all at its end, a search always stops within the table.
        self._keys = np.r_[keys[order], np.iinfo(np.int64).max]
        self._columns = columns[order].astype(np.int32)

    def look_up(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the keys that are known, in ascending order, and their columns."""
        # Searching in order is several times faster, which more than repays the sort.
        order = keys.argsort()
        slots = np.empty_like(keys)
        slots[order] = self._keys.searchsorted(keys[order])
        known = (self._keys[slots] == keys).nonzero()[0]
        return known, self._columns[slots[known]]

    def columns_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the columns of the keys that are known, in any order."""
        keys = np.sort(keys)
        slots = self._keys.searchsorted(keys)
        return self._columns[slots[self._keys[slots] == keys]]


def _pair_keys(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    return (first_ids.astype(np.int64) << 32) | second_ids


def _windows(words: list[str]) -> np.ndarray:
    """Return `(windows, 4)`: every run of 4 code points in the padded words, which lie end to end.

    A word has a space before it, and a space and a null after it. The null fills up the only n-gram of a single
    letter, as it does in NumPy's strings.
    """
    padded = " " + " \0 ".join(words) + " \0\0"
    return np.ndarray((len(padded) - _NGRAM + 1, _NGRAM), "<u4", padded.encode("utf-32-le"), strides=(4, 4))


def _ngrams(words: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the code points of the words' n-grams as `(n-grams, 4)`, and the word that each belongs to."""
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    padded_lengths = lengths + 3
    starts = padded_lengths.cumsum() - padded_lengths
    counts = np.maximum(lengths - 1, 1)
    return _windows(words)[ranges(starts, counts)], np.arange(len(words)).repeat(counts)


def _expander(term_ids: np.ndarray, sizes: np.ndarray) -> Finder:
    """Return a finder that replaces each word by its terms. `term_ids` holds those end to end, `sizes` to a word."""
    starts = sizes.cumsum() - sizes

    def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
        lengths = sizes[texts.tokens]
        return texts.rows().repeat(lengths), term_ids[ranges(starts[texts.tokens], lengths)]

    return find
