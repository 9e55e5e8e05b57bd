"""The rows that `pick` draws at random, on which estimates and promises rest.

They are drawn in the order of a hash of their texts. So the sample is the start of the file in that order, whoever
labelled it and when, and it can be recognised later with nothing stored and nothing asked of the user.
"""

import numpy as np
from scipy import special

from htc_gym.corpus import Documents
from htc_gym.evidence import copy_keys

# One label in five is drawn at random until the sample has this many rows, and one in ten after that.
_LABELS_A_ROW = 5
_ENOUGH_ROWS = 150
_LABELS_A_LATER_ROW = 10
# A model that is right about half the time takes more rows to measure as closely. They are drawn early.
_ACCURACIES = (0.55, 0.68)
_FEWEST_LABELS_A_ROW = 3
_LABELS_A_SPARE_ROW = 40
# A run of low draws is taken for a sample from this log likelihood ratio on. Chance gives it about once in 1,000.
_CLEAR_RATIO = 10.0
_FEWEST_RECOGNISED = 5


def draws(documents: Documents) -> np.ndarray:
    """Return `(N,)` numbers that are uniform from 0 to 1, and the same for copies. The lowest are drawn first."""
    return copy_keys(documents) / 2.0**64


def labels_for_sample(size: float) -> float:
    """Return how many rows of a file `pick` has given at most, once its random sample has this size."""
    return _LABELS_A_ROW * min(size, _ENOUGH_ROWS) + _LABELS_A_LATER_ROW * max(size - _ENOUGH_ROWS, 0)


def random_quota(labelled: int, sampled: int, accuracy: float, count: int) -> int:
    """Return how many of `count` picks to draw at random. A sample that has fallen behind takes up to half of them.

    Args:
        labelled: How many rows of the file have labels.
        sampled: How many of those are in the sample.
        accuracy: How often the model is right on the sample.
    """
    early = min(labelled + count, _LABELS_A_ROW * _ENOUGH_ROWS)
    later = labelled + count - early
    due = early // _LABELS_A_ROW + later // _LABELS_A_LATER_ROW
    more_often = np.interp(accuracy, _ACCURACIES, (_FEWEST_LABELS_A_ROW, _LABELS_A_ROW))
    due = max(due, int(early / more_often) + later // _LABELS_A_SPARE_ROW)
    return max(0, min(due - sampled, (count + 1) // 2))


def sample_end(labelled: np.ndarray) -> float:
    """Return the draw up to which labelled documents are a random sample, or -1 if there is no sign of one.

    The file is not at hand, but the sample shows among the draws of its labelled rows: they lie denser up to its end.
    That change point is found by maximum likelihood, to within a row or two. If rows came from several files, the
    density falls in steps, and only the first step is a sample of them all.
    """
    end = -1.0
    ascending = np.unique(labelled)
    width = 1.0
    while len(ascending) > _FEWEST_RECOGNISED:
        counts = np.arange(1, len(ascending) + 1)
        shares = counts / len(ascending)
        expected = ascending / width
        ratios = len(ascending) * (special.rel_entr(shares, expected) + special.rel_entr(1 - shares, 1 - expected))
        ratios[(shares <= expected) | (counts < _FEWEST_RECOGNISED)] = 0
        last = int(ratios.argmax())
        if ratios[last] < _CLEAR_RATIO:
            break
        end = float(ascending[last])
        width = end
        ascending = ascending[:last]
    return end
