"""A short reason for a label: the words that counted most, and the nearest documents that have it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import written_words
from htc_gym.model.grounds import TriageContext
from htc_gym.model.model import Model
from htc_gym.taxonomy import indicator

# JOINED Readable stretches of a text that has no spaces, such as Thai or Chinese, where a reason cannot name words.
# JOINED
# JOINED Each pair of neighbouring syllables is left out in turn, as a word would be. The pairs that count are then join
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
_MOST_PAIRS_JOINED = 8


def syllables(run: str) -> list[str]:
    """Cut an unspaced run roughly into syllables. A cut never parts a letter from its signs."""
    return _SYLLABLE.findall(run)


def syllable_pairs(run: str) -> list[str]:
    """Each two neighbouring syllables, or the run itself if it has only one."""
    return [first + second for first, second in pairwise(syllables(run))] or [run]


def stretch_around(run: str, pair: str, joinable: Mapping[str, float]) -> tuple[str, list[str]]:
    """Join a pair with its neighbours on both sides, the weightier first, for as long as those are `joinable`.

    Returns:
        The stretch of `run`, and the pairs that overlap it.
    """
    pairs = syllable_pairs(run)
    first = pairs.index(pair)
    last = first
    while last - first + 1 < _MOST_PAIRS_JOINED:
        neighbours = [at for at in (first - 1, last + 1) if 0 <= at < len(pairs) and pairs[at] in joinable]
        if not neighbours:
            break
        chosen = max(neighbours, key=lambda at: joinable[pairs[at]])
        first = min(first, chosen)
        last = max(last, chosen)
    return "".join(syllables(run)[first : last + 2]), pairs[max(first - 1, 0) : last + 2]


_WORDS, _NEAREST, _SHOWN_CHARACTERS = 5, 3, 200
# Each word that is tried costs one more prediction, so a long text has only its most distinctive words tried.
_MOST_TRIED = 48
# Finding those costs a vector for each, and a text without spaces has nearly as many pairs as letters.
_MOST_WEIGHED = 20_000
# A word is named if leaving it out lowers the label's logit by this much, and by this share of the best word's effect.
_LEAST_DROP, _LEAST_SHARE = 0.01, 0.1
_LARGEST_LOGIT = 30


def reasons_for(model: Model, document: Documents, labels: list[int]) -> dict[str, dict[str, Any]]:
    """Return a reason for each of these labels of one document."""
    if not labels:
        return {}
    grounds = TriageContext.of(model)
    if document.vectors is None:
        key, (tried, variants) = "words", _without_words(document, grounds)
    else:
        key, (tried, variants) = "features", _without_features(document)
    encoded = (model.agent.encoder.transform(variants.take(rows)) for rows in variants.batch_rows(len(variants)))
    logits = model.taxonomy.cap_by_parents(np.vstack([model.agent.predict(features)[1] for features in encoded]))
    logits = logits[:, labels].astype(np.float64).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    rows, places = model.corrections.find(document)
    verdicts = model.corrections.verdicts(places[0], model.taxonomy) if len(rows) else np.zeros(len(model.taxonomy))
    reasons = {}
    for label, drops, nearest in zip(
        labels, (logits[0] - logits[1:]).T.round(3), _nearest(document, labels, grounds), strict=True
    ):
        least = max(_LEAST_DROP, _LEAST_SHARE * drops.max(initial=0))
        counted = [tried[at] for at in np.argsort(-drops, kind="stable") if drops[at] >= least]
        if document.vectors is None:
            counted = _with_pairs_joined(counted, dict(zip(tried, drops, strict=True)), document, grounds)
        confirmed = {"confirmed": True} if verdicts[label] == 1 else {}
        reasons[model.taxonomy.labels[label]] = {key: counted[:_WORDS], "nearest": nearest} | confirmed
    return reasons


def _without_words(document: Documents, grounds: TriageContext) -> tuple[list[Any], Documents]:
    """Return the words to try, and the document followed by a copy that lacks each."""
    halves = [part[0] for part in (document.texts, document.text_pairs) if part]
    pieces = [_pieces(half) for half in halves]
    words = list(dict.fromkeys(word for half in pieces for _, tokens in half for word in tokens))[:_MOST_WEIGHED]
    if len(words) > _MOST_TRIED:
        words = [
            words[at] for at in np.sort(np.argsort(-_weights(words, document, grounds), kind="stable")[:_MOST_TRIED])
        ]

    texts = [[whole, *(_without(word, half) for word in words)] for whole, half in zip(halves, pieces, strict=True)]
    return words, Documents([""] * (1 + len(words)), texts[0], texts[1] if len(texts) > 1 else None)


def _pieces(text: str) -> list[tuple[str, list[str]]]:
    """Cut a text at spaces and around unspaced runs. Each piece comes with its words, or its pairs of syllables."""
    pieces = []
    for piece in " ".join(UNSPACED_RUN.split(text)).split():
        if UNSPACED_RUN.match(piece):
            pieces.append((piece, syllable_pairs(piece)))
        else:
            pieces.append((piece, written_words(piece)))
    return pieces


def _without(word: str, pieces: list[tuple[str, list[str]]]) -> str:
    kept = []
    for piece, words in pieces:
        if word not in words:
            kept.append(piece)
        elif UNSPACED_RUN.match(piece):
            kept += piece.split(word)
        else:
            kept += [other for other in words if other != word]
    return " ".join(filter(None, kept))


def _with_pairs_joined(
    counted: list[str], drops: dict[str, float], document: Documents, grounds: TriageContext
) -> list[str]:
    """Return the first few of the `counted` words, with each pair of syllables grown into a stretch of the text."""
    if not any(map(UNSPACED_RUN.match, counted)):
        return counted
    runs = UNSPACED_RUN.findall(document.full_texts()[0])
    run_of = {pair: run for run in reversed(runs) for pair in syllable_pairs(run)}
    # A pair that training never saw lies across the edge of a word, and counts only for the half that is in it.
    edges = {pair for pair in drops if pair in run_of and not _is_known(pair, grounds)}
    joinable = {pair: drop for pair, drop in drops.items() if pair not in edges and drop > 0}
    shown: list[str] = []
    used: set[str] = set()
    for word in sorted(counted, key=edges.__contains__):
        if word not in run_of:
            shown.append(word)
        elif word not in used and len(shown) < _WORDS:
            least = _LEAST_SHARE * drops[word]
            weighty = {pair: drop for pair, drop in joinable.items() if drop >= least and pair not in used}
            stretch, overlapping = stretch_around(run_of[word], word, weighty)
            shown.append(stretch)
            used.update(overlapping)
    return shown


def _is_known(pair: str, grounds: TriageContext) -> bool:
    """Whether the vocabulary has a term that spans both syllables."""
    parts = syllables(pair)
    if grounds.space is None or len(parts) < 2:
        return True
    texts = [pair, *parts]
    vectors = grounds.space.vectors(Documents(texts, texts))
    return bool(set(vectors[[0]].indices) - set(vectors[1:].indices))


def _weights(words: list[str], document: Documents, grounds: TriageContext) -> np.ndarray:
    """Return how much of the document's tf-idf vector each word makes up. With no such vector, longer words lead."""
    if grounds.space is None:
        return np.array([len(word) for word in words])
    return (grounds.space.vectors(Documents(words, words)) @ grounds.space.vectors(document).T).toarray()[:, 0]


def _without_features(document: Documents) -> tuple[list[Any], Documents]:
    """Return the columns to try, and the vector followed by a copy that lacks each."""
    vector = document.vectors
    assert vector is not None
    tried = np.argsort(-abs(vector.data), kind="stable")[:_MOST_TRIED]
    copies = document.take([0] * (1 + len(tried)))
    assert copies.vectors is not None
    copies.vectors.data[copies.vectors.indptr[1:-1] + tried] = 0
    copies.vectors.eliminate_zeros()
    if copies.gaps is not None:  # A 0 is then a measurement like any other, so the copy gets a gap.
        left_out = indicator([[], *vector.indices[tried, None].tolist()], vector.shape[1])
        copies = replace(copies, gaps=copies.gaps + left_out)
    return vector.indices[tried].tolist(), copies


def _nearest(document: Documents, labels: list[int], grounds: TriageContext) -> list[list[dict[str, Any]]]:
    """Return, for each label, the nearest of the labelled documents that have it."""
    if grounds.examples is None or grounds.space is None:
        return [[] for _ in labels]
    documents, gold, vectors = grounds.examples
    vector, found = grounds.space.vectors(document).toarray()[0], []
    for label in labels:
        rows = gold.indices[gold.indptr[label] : gold.indptr[label + 1]]
        cosines = (vectors[rows] @ vector).astype(np.float64).round(3)
        best = [at for at in np.argsort(-cosines, kind="stable")[:_NEAREST] if cosines[at] > 0]
        found.append([_describe(documents.take([rows[at]])) | {"similarity": float(cosines[at])} for at in best])
    return found


def _describe(document: Documents) -> dict[str, Any]:
    if document.texts is None:
        return {"id": str(document.ids[0])}
    text = " ".join(document.full_texts()[0].split())
    return {"id": str(document.ids[0]), "text": text[:_SHOWN_CHARACTERS] + "\u2026" * (len(text) > _SHOWN_CHARACTERS)}
