"""Finding the terms of many texts at once. Python handles each distinct word once, and NumPy does the rest."""

from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count, pairwise, repeat
from typing import NamedTuple

import numpy as np

from htc_gym.utils.arrays import weighed_chunks

# The scratch arrays of this many texts, with this many words in all, fit a CPU's cache.
_PART = 512
_WORDS_IN_PART = 2**16
_NGRAM = 4
# An n-gram is known by a 64-bit hash: the sum of its code points times these. A collision is vanishingly unlikely.
_MIXERS = np.array([0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9, 0x14D049BB133111EB, 0x2545F4914F6CDD1D])


class Tokenized(NamedTuple):
    """Texts end to end, with each word given by its position in `words`."""

    words: list[str]
    tokens: np.ndarray
    starts: np.ndarray  # (N + 1,): where each text starts in `tokens`, and where the last ends

    @classmethod
    def of(cls, texts: Iterable[list[str]]) -> "Tokenized":
        numbers: dict[str, int] = defaultdict(count().__next__)
        tokens, starts = array("i"), [0]
        for words in texts:
            tokens.extend(map(numbers.__getitem__, words))
            starts.append(len(tokens))
        return cls(list(numbers), np.frombuffer(tokens, np.intc), np.array(starts))

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def between(self, first: int, stop: int) -> "Tokenized":
        """Return the texts from `first` up to `stop`. Their words keep their numbers."""
        starts = self.starts[first : stop + 1]
        return Tokenized(self.words, self.tokens[starts[0] : starts[-1]], starts - starts[0])

    def openings(self, length: int) -> "Tokenized":
        """Return the first `length` words of each text."""
        lengths = np.diff(self.starts).clip(max=length)
        return Tokenized(self.words, self.tokens[ranges(self.starts[:-1], lengths)], np.r_[0, lengths.cumsum()])

    def parts(self) -> Iterator["Tokenized"]:
        for rows in weighed_chunks(np.diff(self.starts), _PART, _WORDS_IN_PART):
            yield self.between(rows[0], rows[-1] + 1)

    def rows(self) -> np.ndarray:
        """Return the text that each token is in."""
        return np.arange(self.size, dtype=np.int32).repeat(self.starts[1:] - self.starts[:-1])


Finder = Callable[[Tokenized], tuple[np.ndarray, np.ndarray]]
"""Gives the text and the number of each occurrence of a term. The texts must be over the words that it was made for."""


class Numbering(NamedTuple):
    """Numbers for all the terms of some words, for use before there is a vocabulary."""

    find: Finder
    spell: Callable[[np.ndarray], list[str]]
    first_pair: int  # Pairs of words have this number or a higher one

    def tally(self, texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending numbers of the terms that occur, and how many texts hold each."""
        found = [(np.zeros(0, np.int64), np.zeros(0, np.int32))]
        for part in texts.parts():
            rows, numbers = self.find(part)
            integer = integer_for((int(numbers.max(initial=0)) + 1) * _PART)
            once_a_text, _ = runs(np.sort(numbers.astype(integer) * _PART + rows))
            found.append(runs(once_a_text // _PART))
        numbers, counts = map(np.concatenate, zip(*found, strict=True))
        order = numbers.argsort(kind="stable")
        numbers, parts = runs(numbers[order])
        return numbers, np.add.reduceat(counts[order], parts.cumsum() - parts)


class Terms(ABC):
    """A vocabulary of one kind of term. A term's column is its position."""

    @abstractmethod
    def __init__(self, vocabulary: list[str]) -> None: ...

    @staticmethod
    @abstractmethod
    def spelled(words: list[str]) -> list[str]:
        """Return each occurrence of a term in one text, as the vocabulary would hold it."""

    @abstractmethod
    def finder(self, words: list[str]) -> Finder:
        """Return a finder whose numbers are columns. It leaves unknown terms out."""

    @staticmethod
    @abstractmethod
    def numbering(words: list[str]) -> Numbering: ...


class WordsAndPairs(Terms):
    def __init__(self, vocabulary: list[str]) -> None:
        self._width = len(vocabulary)
        self._words = {term: column for column, term in enumerate(vocabulary) if " " not in term}
        columns = [column for column, term in enumerate(vocabulary) if " " in term]
        halves = " ".join(map(vocabulary.__getitem__, columns)).split(" ") if columns else []
        # A word that is known only as half of a pair gets a number past the columns.
        self._words.update(zip(set(halves).difference(self._words), count(self._width)))
        numbers = np.fromiter(map(self._words.__getitem__, halves), np.int64, len(halves))
        self._pairs = _Table(numbers[::2] << 32 | numbers[1::2], np.array(columns))

    @staticmethod
    def spelled(words: list[str]) -> list[str]:
        return [*words, *map(" ".join, pairwise(words))]

    def finder(self, words: list[str]) -> Finder:
        known = np.fromiter(map(self._words.get, words, repeat(-1)), np.int32, len(words))

        def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
            rows, numbers = texts.rows(), known[texts.tokens]
            # A key is negative if either word is unknown, or if the two are in different texts.
            keys = np.where(rows[:-1] == rows[1:], numbers[:-1].astype(np.int64) << 32 | numbers[1:], -1)
            pairs, columns = self._pairs.look_up(keys)
            singles = ((numbers >= 0) & (numbers < self._width)).nonzero()[0]
            return rows[np.concatenate([singles, pairs])], np.concatenate([numbers[singles], columns])

        return find

    @staticmethod
    def numbering(words: list[str]) -> Numbering:
        size = len(words)

        def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
            rows, tokens = texts.rows(), texts.tokens.astype(np.int64)
            pairs, within = (tokens[:-1] + 1) * size + tokens[1:], rows[:-1] == rows[1:]
            return np.r_[rows, rows[1:][within]], np.r_[tokens, pairs[within]]

        def spell(numbers: np.ndarray) -> list[str]:
            halves = map(divmod, numbers.tolist(), repeat(size))
            return [f"{words[first - 1]} {words[second]}" if first else words[second] for first, second in halves]

        return Numbering(find, spell, size)


class CharacterNgrams(Terms):
    """The 4-grams of each word, which has a space added at both ends."""

    def __init__(self, vocabulary: list[str]) -> None:
        ngrams = np.array(vocabulary, f"<U{_NGRAM}").view("<u4").reshape(-1, _NGRAM)
        self._table = _Table(ngrams @ _MIXERS, np.arange(len(vocabulary)))

    @staticmethod
    def spelled(words: list[str]) -> list[str]:
        padded = [f" {word} " for word in words]
        return [word[at : at + _NGRAM] for word in padded for at in range(len(word) - _NGRAM + 1 or 1)]

    def finder(self, words: list[str]) -> Finder:
        ngrams, owners = _ngrams(words)
        known, columns = self._table.look_up(ngrams @ _MIXERS)
        return _expander(columns, np.bincount(owners[known], minlength=len(words)))

    @staticmethod
    def numbering(words: list[str]) -> Numbering:
        ngrams, owners = _ngrams(words)
        keys, numbers = np.unique(ngrams @ _MIXERS, return_inverse=True)
        places = np.empty_like(keys)
        places[numbers] = np.arange(len(numbers))
        spellings = ngrams[places].view(f"<U{_NGRAM}")[:, 0]
        find = _expander(numbers.astype(np.int32), np.bincount(owners, minlength=len(words)))
        return Numbering(find, lambda chosen: spellings[chosen].tolist(), len(keys))


TERMS: dict[str, type[Terms]] = {"words": WordsAndPairs, "characters": CharacterNgrams}


def integer_for(largest: int) -> type[np.int32 | np.int64]:
    """Return the narrower type if it will do, since it sorts twice as fast."""
    return np.int32 if largest < 2**31 else np.int64


def runs(ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of a sorted array, and how often each occurs."""
    changes = np.ones(len(ascending) + 1, bool)
    np.not_equal(ascending[1:], ascending[:-1], out=changes[1:-1])
    starts = changes.nonzero()[0]
    return ascending[starts[:-1]], (starts[1:] - starts[:-1]).astype(np.int32)


class _Table:
    """Maps int64 keys to columns."""

    def __init__(self, keys: np.ndarray, columns: np.ndarray) -> None:
        # With the largest key of all at its end, a search always stops within the table.
        order = keys.argsort()
        self._keys, self._columns = np.r_[keys[order], np.iinfo(np.int64).max], columns[order].astype(np.int32)

    def look_up(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the keys that are known, in ascending order, and their columns."""
        # Searching in order is several times faster, which more than repays the sort.
        order, places = keys.argsort(), np.empty_like(keys)
        places[order] = self._keys.searchsorted(keys[order])
        known = (self._keys[places] == keys).nonzero()[0]
        return known, self._columns[places[known]]


def _ngrams(words: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the code points of the words' n-grams as `(n-grams, 4)`, and the word that each belongs to."""
    # The null fills up the only n-gram of a single letter, as it does in NumPy's strings.
    codes = np.frombuffer((" " + " \0 ".join(words) + " \0\0").encode("utf-32-le"), "<u4")
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    counts = np.maximum(lengths - 1, 1)
    windows = np.ndarray((len(codes) - _NGRAM + 1, _NGRAM), "<u4", codes, strides=2 * codes.strides)
    return windows[ranges((lengths + 3).cumsum() - lengths - 3, counts)], np.arange(len(words)).repeat(counts)


def _expander(numbers: np.ndarray, sizes: np.ndarray) -> Finder:
    """Return a finder that replaces each word by its terms. `numbers` holds those end to end, `sizes` to a word."""
    starts = sizes.cumsum() - sizes

    def find(texts: Tokenized) -> tuple[np.ndarray, np.ndarray]:
        lengths = sizes[texts.tokens]
        return texts.rows().repeat(lengths), numbers[ranges(starts[texts.tokens], lengths)]

    return find


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges with these starts and lengths, end to end."""
    places = (starts + lengths - lengths.cumsum()).repeat(lengths)
    places += np.arange(len(places))
    return places
