"""Telling documents that a model can judge from those that are empty, vague, or unlike all that it was trained on."""

import re
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.evidence import TermSpace
from htc_gym.sparse.rows import kept, row_lengths, row_numbers
from htc_gym.taxonomy import marked

NOTHING_KNOWN = -1.0
# The share of ordinary documents that are taken for unfamiliar.
_FALSE_ALARM_RATE = 0.02
# Where most documents are near copies of each other, one that is merely similar is still in scope.
_MAX_FAMILIARITY_THRESHOLD = 0.5
_NEIGHBOURS = 5
_MIN_COVERAGE = 0.9
_BATCH_SIZE = 1024
_WORD_CHARACTER = re.compile(r"\w")
_TOKEN_RULES = 2

# A text says enough if its two kinds of evidence, each as a share of what would do alone, add up to 1. The amounts were
# chosen on the dev splits of four corpora, against placeholders, numbers and stop words.
_ENOUGH_RESEMBLANCE = 6
_ENOUGH_ASSOCIATION = 2
_NEAR_COPY = 0.9
# With no training documents to go by, this many letters of known words are enough for a label that is certain.
_ENOUGH_LETTERS = 12


def are_empty(documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether each document has no word, or no feature other than 0."""
    vectors = documents.vectors
    if vectors is None:
        return np.fromiter(map(_has_no_word, documents.full_texts()), bool, len(documents))
    if vectors.data.all():
        return row_lengths(vectors) == 0
    return (vectors != 0).sum(axis=1) == 0


def _has_no_word(text: str) -> bool:
    # Nearly every text starts with a letter or a digit, so nearly none has to be read to its end.
    return not _WORD_CHARACTER.search(text) and not tokenize(text, _TOKEN_RULES)


def are_blank(documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: the texts that have no word, and so get no label. A vector of zeros may be measurements."""
    if documents.vectors is not None:
        return np.zeros(len(documents), bool)
    return are_empty(documents)


def without_blanks(documents: Documents, scores: sparse.csr_array) -> sparse.csr_array:
    """Return the `(N, L)` scores with no entry for the blank documents."""
    is_blank = are_blank(documents)
    if not is_blank.any():
        return scores
    return kept(scores, ~is_blank[row_numbers(scores)])


class Similarity(NamedTuple):
    """How N documents compare with the training documents. Each array is `(N,)`."""

    familiarity: np.ndarray  # The mean cosine with the five nearest, or `NOTHING_KNOWN` if no term is known
    nearest: np.ndarray  # The cosine with the very nearest
    terms: np.ndarray  # The number of the document's terms that are known

    @classmethod
    def of(cls, space: TermSpace, documents: Documents, are_learned: bool = False) -> Self:
        """If the documents `are_learned`, each is compared with the other training documents, as if it were new."""
        result = cls(*np.empty((3, len(documents))))
        for rows in documents.batch_rows(_BATCH_SIZE):
            batch = documents.take(rows)
            vectors = space.vectors(batch)
            cosines, coverage = space.compare(vectors, _NEIGHBOURS, skipped=int(are_learned))
            # One near copy is enough, even if it is alone of its kind. The square makes a loose match count for little.
            familiarity = np.maximum(cosines.mean(axis=1), cosines[:, 0] ** 2)
            if documents.kind == "texts":
                familiarity[_fragments(space, batch, familiarity, coverage)] = _MAX_FAMILIARITY_THRESHOLD
            terms = row_lengths(vectors)
            result.terms[rows] = terms
            result.nearest[rows] = cosines[:, 0].round(4)
            result.familiarity[rows] = np.where(terms > 0, familiarity.round(4), NOTHING_KNOWN)
        return result

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.familiarity[rows], self.nearest[rows], self.terms[rows])


def _fragments(space: TermSpace, documents: Documents, familiarity: np.ndarray, coverage: np.ndarray) -> list[int]:
    """Return the rows of the texts that say only part of what their neighbours say.

    Such a text has low cosines, but is not foreign. It keeps its safe labels, and `are_vague` decides if it is filed.
    """
    rows = []
    for row in np.flatnonzero((coverage >= _MIN_COVERAGE) & (familiarity < _MAX_FAMILIARITY_THRESHOLD)).tolist():
        (text,) = documents.take([row]).full_texts()
        _, is_known = space.words(text)
        if is_known.sum() > len(is_known) / 2:
            rows.append(row)
    return rows


def familiarity_threshold(held_out: np.ndarray) -> float:
    """Return the familiarity below which a document is out of scope, given that of held-out documents."""
    known = np.sort(held_out[held_out >= 0])
    if not len(known):
        return 0.0
    rank = int(_FALSE_ALARM_RATE * (len(known) + 1))
    # Too few documents cannot show where the lowest 2% begin, so the threshold then stays well below them all.
    threshold = known[rank - 1] if rank else known[0] / 2
    return min(float(threshold), _MAX_FAMILIARITY_THRESHOLD)


def are_vague(
    space: TermSpace | None, documents: Documents, similarity: Similarity | None, scores: sparse.csr_array
) -> np.ndarray:
    """Return bool `(N,)`: whether each text says too little to bear out its labels.

    A text's vector has unit length however few its words. So one stray word, as in "see above", can score as highly
    as a whole sentence, and a precision that was measured on real documents does not hold for it.

    Args:
        space: None if the run knows neither its training documents nor their vocabulary.
        similarity: That of the documents in `space`.
        scores: `(N, L)`, with an entry for each of a document's deepest labels.
    """
    if documents.kind != "texts":
        return np.zeros(len(documents), bool)
    if space is None or space.training is None or similarity is None:
        return _are_short(space, documents, scores)
    # Roughly, the number of a text's terms that its nearest training document accounts for.
    evidence = similarity.terms * similarity.nearest**2 / _ENOUGH_RESEMBLANCE
    doubtful_rows = np.flatnonzero(evidence < 1)
    if not len(doubtful_rows):
        return evidence < 1
    doubtful = documents.take(doubtful_rows)
    vectors = space.vectors(doubtful)
    for index, (row, text) in enumerate(zip(doubtful_rows.tolist(), doubtful.full_texts(), strict=True)):
        words, is_known = space.words(text)
        if similarity.nearest[row] >= _NEAR_COPY and is_known.all():
            evidence[row] = 1  # A person has labelled this very text.
            continue
        # The square lets a few telling terms outweigh many faint ones.
        association = np.square(space.pull(marked(vectors, index), marked(scores, row))).sum()
        # The word beside a number is often only its month or its unit, so numbers dilute the association.
        share_of_words = np.mean([not word[0].isdigit() for word in words])
        evidence[row] += association * share_of_words**2 / _ENOUGH_ASSOCIATION
    return evidence < 1


def _are_short(space: TermSpace | None, documents: Documents, scores: sparse.csr_array) -> np.ndarray:
    """Judge texts by their length alone. The less probable a text's labels are, the more it must say."""
    is_short = np.zeros(len(documents), bool)
    for row, text in enumerate(documents.full_texts()):
        if space is None:
            known = set(tokenize(text, _TOKEN_RULES))
        else:
            words, is_known = space.words(text)
            known = set(compress(words, is_known))
        numbers = {word for word in known if word[0].isdigit()}
        letters = len(numbers) + sum(map(len, known - numbers))  # A number says no more than one letter.
        lowest_score = scores.data[scores.indptr[row] : scores.indptr[row + 1]].min(initial=1)
        is_short[row] = letters * lowest_score**2 < _ENOUGH_LETTERS
    return is_short
