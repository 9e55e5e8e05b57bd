"""A short reason for a label: the words that counted most, and the nearest documents that have it.

A word counts by how far the label's logit falls when the word is left out.
"""

from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import in_parts
from htc_gym.encoders.tokens import written_words
from htc_gym.evidence import TermSpace
from htc_gym.model.record import LabelRecord
from htc_gym.model.sources import CorpusLookup
from htc_gym.model.syllables import UNSPACED_RUN, stretch_around, syllable_pairs, syllables
from htc_gym.taxonomy import indicator
from htc_gym.utils.progress import log

_WORDS_SHOWN = 5
_NEAREST_SHOWN = 3
_CHARACTERS_SHOWN = 200
# Each word that is tried costs one more prediction, so a long text has only its most distinctive words tried.
_MAX_TRIED = 48
# Finding those costs a vector for each, and a text without spaces has nearly as many pairs as letters.
_MAX_WEIGHED = 20_000
# A word is named if leaving it out lowers the label's logit by this much, and by this share of the best word's effect.
_MIN_DROP = 0.01
_MIN_SHARE_OF_BEST = 0.1
_MAX_LOGIT = 30


class _Examples(NamedTuple):
    """The M documents that a model learned from."""

    documents: Documents
    gold: sparse.csc_array  # Bool (M, L), closed over ancestors
    vectors: sparse.csr_array  # (M, terms)


class _Piece(NamedTuple):
    """A part of a text between spaces, or a run of a script that has none."""

    text: str
    words: list[str]  # For an unspaced run, its pairs of syllables


class Explainer:
    """Gives the reasons for a model's labels.

    Args:
        space: The tf-idf space in which documents are compared, if the run has one.
        training: The documents among which the nearest are found.
    """

    def __init__(self, agent: Agent, record: LabelRecord, space: TermSpace | None, training: CorpusLookup) -> None:
        self._agent = agent
        self._taxonomy = agent.encoder.taxonomy
        self._record = record
        self._space = space
        self._training = training

    def reasons(self, document: Documents, labels: list[int]) -> dict[str, dict[str, Any]]:
        """Return a reason for each of these labels of one document, by the label's id."""
        if not labels:
            return {}
        is_text = document.vectors is None
        tried, variants = self._without_words(document) if is_text else _without_features(document)
        logits = self._logits(variants)[:, labels]
        all_drops = (logits[0] - logits[1:]).round(3)
        confirmed = self._confirmed_labels(document)
        nearest = self._nearest(document, labels)

        reasons = {}
        for index, label in enumerate(labels):
            drops = all_drops[:, index]
            min_drop = max(_MIN_DROP, _MIN_SHARE_OF_BEST * drops.max(initial=0))
            counted = [tried[column] for column in np.argsort(-drops, kind="stable") if drops[column] >= min_drop]
            reason: dict[str, Any] = {}
            if is_text:
                words = self._with_pairs_joined(counted, dict(zip(tried, drops, strict=True)), document)
                reason["words"] = words[:_WORDS_SHOWN]
            else:
                reason["features"] = counted[:_WORDS_SHOWN]
            reason["nearest"] = nearest[index]
            if label in confirmed:
                reason["confirmed"] = True
            reasons[self._taxonomy.labels[label]] = reason
        return reasons

    def _logits(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` logits, none of which is above a parent's."""
        parts = []
        for rows in documents.batch_rows(len(documents)):
            _, logits = self._agent.predict(self._agent.encoder.transform(documents.take(rows)))
            parts.append(logits)
        return self._taxonomy.cap_by_parents(np.vstack(parts)).astype(np.float64).clip(-_MAX_LOGIT, _MAX_LOGIT)

    def _confirmed_labels(self, document: Documents) -> set[int]:
        _, positions = self._record.find(document)
        return set(self._record.yes[positions].indices.tolist())

    def _without_words(self, document: Documents) -> tuple[list[Any], Documents]:
        """Return the words to try, and the document followed by a copy that lacks each."""
        halves = [texts[0] for texts in (document.texts, document.text_pairs) if texts]
        pieces = [_pieces(half) for half in halves]
        words = []
        for piece in chain(*pieces):
            words += piece.words
        words = list(dict.fromkeys(words))[:_MAX_WEIGHED]
        if len(words) > _MAX_TRIED:
            weightiest = np.argsort(-self._weights(words, document), kind="stable")[:_MAX_TRIED]
            words = [words[index] for index in np.sort(weightiest)]

        columns = []  # The texts, and for a pair also the second texts
        for half, half_pieces in zip(halves, pieces, strict=True):
            columns.append([half] + [_without(word, half_pieces) for word in words])
        text_pairs = columns[1] if len(columns) > 1 else None
        return words, Documents([""] * (1 + len(words)), columns[0], text_pairs)

    def _weights(self, words: list[str], document: Documents) -> np.ndarray:
        """Return each word's share of the document's tf-idf vector. With no such vector, longer words lead."""
        if self._space is None:
            return np.array([len(word) for word in words])
        word_vectors = self._space.vectors(Documents(words, words))
        return (word_vectors @ self._space.vectors(document).T).toarray()[:, 0]

    def _with_pairs_joined(self, counted: list[str], drops: dict[str, float], document: Documents) -> list[str]:
        """Return the first few of the `counted` words, with each pair of syllables grown into a stretch of the text."""
        if not any(map(UNSPACED_RUN.match, counted)):
            return counted
        run_of: dict[str, str] = {}
        for run in UNSPACED_RUN.findall(document.full_texts()[0]):
            for pair in syllable_pairs(run):
                run_of.setdefault(pair, run)
        # A pair that training never saw lies across the edge of a word, and counts only for the half that is in it.
        edges = {pair for pair in drops if pair in run_of and not self._is_known(pair)}
        joinable = {pair: drop for pair, drop in drops.items() if pair not in edges and drop > 0}

        shown: list[str] = []
        used: set[str] = set()
        for word in sorted(counted, key=lambda word: word in edges):
            if word not in run_of:
                shown.append(word)
            elif word not in used and len(shown) < _WORDS_SHOWN:
                min_drop = _MIN_SHARE_OF_BEST * drops[word]
                weighty = {pair: drop for pair, drop in joinable.items() if drop >= min_drop and pair not in used}
                stretch, overlapping = stretch_around(run_of[word], word, weighty)
                shown.append(stretch)
                used.update(overlapping)
        return shown

    def _is_known(self, pair: str) -> bool:
        """Whether the vocabulary has a term that spans both syllables."""
        parts = syllables(pair)
        if self._space is None or len(parts) < 2:
            return True
        texts = [pair, *parts]
        vectors = self._space.vectors(Documents(texts, texts))
        return bool(set(vectors[[0]].indices) - set(vectors[1:].indices))

    def _nearest(self, document: Documents, labels: list[int]) -> list[list[dict[str, Any]]]:
        """Return, for each label, the nearest of the labelled documents that have it."""
        examples = self._examples
        if examples is None or self._space is None:
            return [[] for _ in labels]
        vector = self._space.vectors(document).toarray()[0]
        nearest = []
        for label in labels:
            rows = examples.gold.indices[examples.gold.indptr[label] : examples.gold.indptr[label + 1]]
            cosines = (examples.vectors[rows] @ vector).astype(np.float64).round(3)
            best = np.argsort(-cosines, kind="stable")[:_NEAREST_SHOWN]
            best = best[cosines[best] > 0]
            nearest.append([_describe(examples.documents.take([rows[index]]), cosines[index]) for index in best])
        return nearest

    @cached_property
    def _examples(self) -> _Examples | None:
        corpus = self._training.corpus
        if corpus is None:
            log.warning("This run cannot show the nearest labelled documents, because %s", self._training.why_missing)
            return None
        splits = [corpus.split(name) for name in self._agent.config.learned_splits if len(corpus.split(name))]
        if not splits or self._space is None:
            return None
        learned = Split.join(splits)
        vectors = in_parts(self._space.vectors, learned.documents, "reading the labelled documents")
        return _Examples(learned.documents, self._taxonomy.close(learned.gold).tocsc(), sparse.csr_array(vectors))


def _pieces(text: str) -> list[_Piece]:
    """Split a text at spaces and around unspaced runs."""
    pieces = []
    for piece in " ".join(UNSPACED_RUN.split(text)).split():
        words = syllable_pairs(piece) if UNSPACED_RUN.match(piece) else written_words(piece)
        pieces.append(_Piece(piece, words))
    return pieces


def _without(word: str, pieces: list[_Piece]) -> str:
    kept = []
    for piece in pieces:
        if word not in piece.words:
            kept.append(piece.text)
        elif UNSPACED_RUN.match(piece.text):
            kept += piece.text.split(word)
        else:
            kept += [other for other in piece.words if other != word]
    return " ".join(filter(None, kept))


def _without_features(document: Documents) -> tuple[list[Any], Documents]:
    """Return the columns to try, and the vector followed by a copy that lacks each."""
    vector = document.vectors
    assert vector is not None
    tried = np.argsort(-abs(vector.data), kind="stable")[:_MAX_TRIED]
    columns = vector.indices[tried].tolist()
    copies = document.take([0] * (1 + len(tried)))
    assert copies.vectors is not None
    copies.vectors.data[copies.vectors.indptr[1:-1] + tried] = 0
    copies.vectors.eliminate_zeros()
    if copies.gaps is not None:  # A 0 is then a measurement like any other, so the copy gets a gap.
        left_out = indicator([[]] + [[column] for column in columns], vector.shape[1])
        copies = replace(copies, gaps=copies.gaps + left_out)
    return columns, copies


def _describe(document: Documents, cosine: float) -> dict[str, Any]:
    description: dict[str, Any] = {"id": str(document.ids[0])}
    if document.texts is not None:
        text = " ".join(document.full_texts()[0].split())
        if len(text) > _CHARACTERS_SHOWN:
            text = text[:_CHARACTERS_SHOWN] + "\u2026"
        description["text"] = text
    description["similarity"] = float(cosine)
    return description
