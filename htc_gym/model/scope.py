"""Telling documents that a model can judge from those that are empty, vague, or unlike all that it was trained on."""

import re
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.tokens import tokenize
from htc_gym.evidence.term_space import TermSpace
from htc_gym.sparse.products import kept, row_numbers
from htc_gym.taxonomy import marked

NOTHING_KNOWN = -1.0
# The share of ordinary documents that are taken for unfamiliar.
_FALSE_ALARMS = 0.02
# Where most documents are near copies of each other, one that is merely similar is still in scope.
_HIGHEST_CUT = 0.5
_NEIGHBOURS = 5
_COVERED = 0.9
_BATCH = 1024
_WORD_CHARACTER = re.compile(r"\w")

# A text says enough if its two kinds of evidence, each as a share of what would do alone, add up to 1. The amounts were
# chosen on the dev splits of four corpora, against placeholders, numbers and stop words.
_ENOUGH_RESEMBLANCE = 6
_ENOUGH_PULL = 2
_NEAR_COPY = 0.9
# With no training documents to go by, this many letters of known words are enough for a label that is certain.
_ENOUGH_LETTERS = 12


def are_empty(documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether each document has no word, or no feature other than 0."""
    if documents.vectors is not None:
        return _are_zero(documents.vectors)
    # Nearly every text starts with a letter or a digit, so nearly none has to be read to its end.
    found = (not _WORD_CHARACTER.search(text) and not tokenize(text, 2) for text in documents.full_texts())
    return np.fromiter(found, bool, len(documents))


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


def _are_zero(vectors: sparse.csr_array) -> np.ndarray:
    if vectors.data.all():
        return np.diff(vectors.indptr) == 0
    return (vectors != 0).sum(axis=1) == 0


class Likeness(NamedTuple):
    """How N documents compare with the training documents. Each array is `(N,)`."""

    familiarity: np.ndarray  # The mean cosine with the five nearest, or `NOTHING_KNOWN` if no term is known
    nearest: np.ndarray  # The cosine with the very nearest
    terms: np.ndarray  # The number of the document's terms that are known

    @classmethod
    def of(cls, space: TermSpace, documents: Documents) -> Self:
        found = cls(*np.empty((3, len(documents))))
        for rows in documents.batch_rows(_BATCH):
            vectors = space.vectors(documents.take(rows))
            closeness, covered = space.compare(vectors, _NEIGHBOURS)
            # One near copy is enough, even if it is alone of its kind. The square makes a loose match count for little.
            near = np.maximum(closeness.mean(axis=1), closeness[:, 0] ** 2)
            if documents.kind == "texts":
                # A text that says only part of what its neighbours say has low cosines, but is not foreign. It keeps
                # its safe labels, and `are_vague` decides whether it can be filed.
                for at in np.flatnonzero((covered >= _COVERED) & (near < _HIGHEST_CUT)):
                    _, is_known = space.words(documents.take(rows[[at]]).full_texts()[0])
                    if is_known.sum() > len(is_known) / 2:
                        near[at] = _HIGHEST_CUT
            found.terms[rows] = np.diff(vectors.indptr)
            found.nearest[rows] = closeness[:, 0].round(4)
            found.familiarity[rows] = np.where(found.terms[rows] > 0, near.round(4), NOTHING_KNOWN)
        return found

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(part[rows] for part in self))


def familiarity(space: TermSpace, documents: Documents) -> np.ndarray:
    return Likeness.of(space, documents).familiarity


def are_vague(
    space: TermSpace | None, documents: Documents, likeness: Likeness | None, scores: sparse.csr_array
) -> np.ndarray:
    """Return bool `(N,)`: whether each text says too little to bear out its labels.

    A text's vector has unit length however few its words. So one chance word, as in "see above", can score as highly
    as a whole sentence, and a promise that was measured on real documents does not hold for it.

    Args:
        space: None if the run knows neither its training documents nor their vocabulary.
        likeness: That of the documents in `space`.
        scores: `(N, L)`, with an entry for each of a document's deepest labels.
    """
    if documents.kind != "texts":
        return np.zeros(len(documents), bool)
    if space is None or space.training is None or likeness is None:
        return _are_short(space, documents, scores)
    # Roughly, the number of a text's terms that its nearest training document accounts for.
    evidence = likeness.terms * likeness.nearest**2 / _ENOUGH_RESEMBLANCE
    doubted = np.flatnonzero(evidence < 1)
    if not len(doubted):
        return evidence < 1
    documents = documents.take(doubted)
    vectors = space.vectors(documents)
    for at, (row, text) in enumerate(zip(doubted.tolist(), documents.full_texts(), strict=True)):
        words, is_known = space.words(text)
        if likeness.nearest[row] >= _NEAR_COPY and is_known.all():
            evidence[row] = 1  # A person has labelled this very text.
            continue
        # The square lets a few telling terms outweigh many faint ones.
        pull = np.square(space.pull(marked(vectors, at), marked(scores, row))).sum()
        # The word beside a number is often only its month or its unit, so numbers dilute the pull.
        share_of_words = np.mean([not word[0].isdigit() for word in words])
        evidence[row] += pull * share_of_words**2 / _ENOUGH_PULL
    return evidence < 1


def _are_short(space: TermSpace | None, documents: Documents, scores: sparse.csr_array) -> np.ndarray:
    """Judge texts by their length alone. The less sure a text's labels are, the more it must say."""
    found = np.zeros(len(documents), bool)
    for row, text in enumerate(documents.full_texts()):
        if space is None:
            words = tokenize(text, 2)
            known = set(words)
        else:
            words, is_known = space.words(text)
            known = set(compress(words, is_known))
        numbers = {word for word in known if word[0].isdigit()}
        letters = len(numbers) + sum(map(len, known - numbers))  # A number says no more than one letter.
        least_score = scores.data[scores.indptr[row] : scores.indptr[row + 1]].min(initial=1)
        found[row] = letters * least_score**2 < _ENOUGH_LETTERS
    return found


def least_familiarity(held_out: np.ndarray) -> float:
    """Return the cut below which a document is out of scope, given the familiarity of held-out documents."""
    if not len(known := np.sort(held_out[held_out >= 0])):
        return 0.0
    rank = int(_FALSE_ALARMS * (len(known) + 1))
    # Too few documents cannot show where the lowest 2% begin, so the cut stays well below them all.
    return min(float(known[rank - 1] if rank else known[0] / 2), _HIGHEST_CUT)
