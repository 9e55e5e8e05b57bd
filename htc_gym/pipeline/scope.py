"""Telling documents that a model can judge from those that are empty, or unlike anything it was trained on."""

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.encoders.evidence.inspection import TermSpace
from htc_gym.encoders.tokens import tokenize
from htc_gym.utils.arrays import chunks

NOTHING_KNOWN = -1.0
# The share of ordinary documents that are taken for unfamiliar.
_FALSE_ALARMS = 0.02
# Where most documents are near copies of each other, one that is merely similar is still in scope.
_HIGHEST_CUT = 0.5
_NEIGHBOURS, _COVERED, _BATCH = 5, 0.9, 1024


def are_empty(documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether each document has no word, or no feature other than 0."""
    if documents.vectors is not None:
        return abs(documents.vectors).sum(axis=1) == 0
    return np.array([not tokenize(text, 2) for text in documents.full_texts()], bool)


def familiarity(space: TermSpace, documents: Documents) -> np.ndarray:
    """Return `(N,)` mean cosines with the five nearest training documents, or `NOTHING_KNOWN` if no term is known."""
    found = np.empty(len(documents))
    for rows in chunks(np.arange(len(documents)), _BATCH):
        vectors = space.vectors(documents.take(rows))
        closeness, covered = space.compare(vectors, _NEIGHBOURS)
        # One near copy is enough, even if it is alone of its kind. The square makes a loose match count for little.
        near = np.maximum(closeness.mean(axis=1), closeness[:, 0] ** 2)
        if documents.kind == "texts":
            # A text that says only part of what its neighbours say has low cosines, but is vague and not foreign.
            for at in np.flatnonzero((covered >= _COVERED) & (near < _HIGHEST_CUT)):
                if space.known_share(documents.take(rows[[at]]).full_texts()[0]) > 0.5:
                    near[at] = _HIGHEST_CUT
        found[rows] = np.where(np.diff(vectors.indptr) > 0, near.round(4), NOTHING_KNOWN)
    return found


def least_familiarity(held_out: np.ndarray) -> float:
    """Return the cut below which a document is out of scope, given the familiarity of held-out documents."""
    if not len(known := np.sort(held_out[held_out >= 0])):
        return 0.0
    rank = int(_FALSE_ALARMS * (len(known) + 1))
    # Too few documents cannot show where the lowest 2% begin, so the cut stays well below them all.
    return min(float(known[rank - 1] if rank else known[0] / 2), _HIGHEST_CUT)
