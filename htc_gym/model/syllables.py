"""Syllables in a text that has no spaces, such as Thai or Chinese, where a reason cannot name words.

Each pair of neighbouring syllables is left out in turn, as a word would be. The pairs that count are then joined into
readable stretches of the text.
"""

import re
from collections.abc import Mapping
from itertools import pairwise

_CHINESE = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3040-\u30fa\u30fc-\u30ff\uff66-\uff9f"
_THAI_AND_LAO = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u0edc-\u0edf"
_KHMER_AND_BURMESE = "\u1780-\u17d3\u1000-\u103f"
UNSPACED_RUN = re.compile(f"([{_CHINESE}{_KANA}{_THAI_AND_LAO}{_KHMER_AND_BURMESE}]+)")

# Vowels and tone marks of those four scripts, and the voicing signs, length mark and small letters of Japanese.
_SIGNS = (
    "\u0e30-\u0e3a\u0e45\u0e47-\u0e4e\u0eb0-\u0ebd\u0ec8-\u0ece\u102b-\u103e\u17b4-\u17d3"
    "\u3099\u309a\u30fc\uff9e\uff9f\u3063\u3083\u3085\u3087\u30c3\u30e3\u30e5\u30e7"
)
_LEADING_VOWEL = "[\u0e40-\u0e44\u0ec0-\u0ec4]"
_STACKED_LETTER = "[\u1039\u17d2]."
_CONSONANT = "[\u0e01-\u0e2e\u0e81-\u0eae\u1780-\u17a2\u1000-\u1021]"
# Thai consonants that are spoken together: a stop with r, l or w, and the silent h with a sonorant.
_BLEND = (
    "[\u0e01\u0e02\u0e04\u0e15\u0e1b\u0e1c\u0e1e][\u0e23\u0e25\u0e27]"
    "|\u0e2b[\u0e07\u0e0d\u0e19\u0e21-\u0e23\u0e25\u0e27]"
)
# A consonant begins a syllable if a vowel follows it, which may be the letter o. Any other is taken to end one.
_VOWEL = f"[\u0e2d\u0ead](?![{_SIGNS}])|(?![\u0e4c\u17cb\u103a])[{_SIGNS}]"
_FINAL = f"(?!(?:{_BLEND}|.)(?:{_VOWEL})){_CONSONANT}"
_SYLLABLE = re.compile(f"{_LEADING_VOWEL}?(?:{_BLEND}|.)(?:{_STACKED_LETTER}|[{_SIGNS}]|{_FINAL}){{0,8}}")
_MAX_PAIRS_JOINED = 8


def syllables(run: str) -> list[str]:
    """Cut an unspaced run roughly into syllables. A cut never parts a letter from its signs."""
    return _SYLLABLE.findall(run)


def syllable_pairs(run: str) -> list[str]:
    """Each two neighbouring syllables, or the run itself if it has only one."""
    pairs = [first + second for first, second in pairwise(syllables(run))]
    return pairs or [run]


def stretch_around(run: str, pair: str, joinable: Mapping[str, float]) -> tuple[str, list[str]]:
    """Join a pair with its neighbours on both sides, the weightier first, for as long as those are `joinable`.

    Returns:
        The stretch of `run`, and the pairs that overlap it.
    """
    pairs = syllable_pairs(run)
    first = pairs.index(pair)
    last = first
    while last - first + 1 < _MAX_PAIRS_JOINED:
        neighbours = [index for index in (first - 1, last + 1) if 0 <= index < len(pairs) and pairs[index] in joinable]
        if not neighbours:
            break
        chosen = max(neighbours, key=lambda index: joinable[pairs[index]])
        first = min(first, chosen)
        last = max(last, chosen)
    stretch = "".join(syllables(run)[first : last + 2])
    return stretch, pairs[max(first - 1, 0) : last + 2]
