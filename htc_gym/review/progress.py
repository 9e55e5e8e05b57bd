"""How far the labelling of one file has come: which rows have labels, and which of those are its random sample."""

from functools import cached_property

import numpy as np

from htc_gym.corpus import SPLITS, Documents
from htc_gym.evidence import copy_keys
from htc_gym.model.model import Model
from htc_gym.model.random_rows import draws, random_quota
from htc_gym.model.record import Origin
from htc_gym.model.scope import are_blank
from htc_gym.model.validation import Validation

# If more of the drawn rows than this have no labels, the others are no sample of this file.
_MOST_SKIPPED = 0.3
# New labels are worth an update once they are this share of those that the model has learned, within these bounds.
_SHARE_WORTH_LEARNING = 0.25
_FEWEST_WORTH_LEARNING = 50
_ALWAYS_WORTH_LEARNING = 300


def is_worth_updating(model: Model, new_labels: int, rows_left: int) -> bool:
    """Whether the model has enough to learn from, and enough rows are left for a better one to save work on."""
    share = _SHARE_WORTH_LEARNING * model.data_info.documents["train"]
    enough = np.clip(share, _FEWEST_WORTH_LEARNING, _ALWAYS_WORTH_LEARNING)
    return bool(new_labels >= enough and rows_left >= _FEWEST_WORTH_LEARNING)


def is_labelled(model: Model, documents: Documents) -> np.ndarray:
    """Return bool `(N,)`: whether people gave the model labels or answers for each document, in any split."""
    is_known = np.isin(documents.hashes(), model.record.keys)
    corpus = model.training_corpus
    if corpus is not None:
        corpus_keys = [copy_keys(corpus.split(name).documents) for name in SPLITS]
        is_known |= np.isin(copy_keys(documents), np.concatenate(corpus_keys))
    elif model.trained_on is not None:
        is_known |= np.isin(documents.hashes(), model.trained_on)
    return is_known


class Progress:
    """The distinct texts of a file, apart from blank ones, in the order in which they are drawn at random.

    Attributes:
        rows: The first row of each.
        copies: How many rows each has.
        has_labels: Whether the model was given labels for each.
    """

    def __init__(self, model: Model, documents: Documents) -> None:
        self._model = model
        self._documents = documents
        filled = np.flatnonzero(~are_blank(documents))
        of_filled = documents.take(filled)
        self._draws, first, copy_of, self.copies = np.unique(
            draws(of_filled), return_index=True, return_inverse=True, return_counts=True
        )
        self.rows = filled[first]
        self.has_labels = np.bincount(copy_of, is_labelled(model, of_filled), len(first)) > 0

    @property
    def open_rows(self) -> np.ndarray:
        """The first row of each text that has no labels."""
        return self.rows[~self.has_labels]

    @property
    def skipped_rows(self) -> np.ndarray:
        """The rows that were drawn, and were left without labels."""
        return self.rows[: self._drawn][~self.has_labels[: self._drawn]]

    @cached_property
    def sample(self) -> Validation | None:
        """The drawn rows that have labels, with the model's held-out answers. None if there are no such rows."""
        if not self._drawn:
            return None
        answered = self._model.answered
        _, rows, _ = np.intersect1d(draws(answered.split.documents), self._draws[: self._drawn], return_indices=True)
        return answered.take(rows) if len(rows) else None

    @property
    def sample_size(self) -> int:
        return 0 if self.sample is None else self.sample.size

    def random_quota(self, count: int) -> int:
        """Return how many of the next `count` picks are to be drawn at random."""
        return random_quota(int(self.has_labels.sum()), self.sample_size, self._accuracy, count)

    @cached_property
    def _accuracy(self) -> float:
        return 1.0 if self.sample is None else float(self.sample.are_right(self._model.taxonomy).mean())

    @cached_property
    def _drawn(self) -> int:
        """How many texts have been drawn: up to the last one on record, and on to the next without labels."""
        origins = self._model.record.origins_of(self._documents.take(self.rows))
        recorded = int(np.flatnonzero(origins == Origin.RANDOM).max(initial=-1)) + 1
        if (~self.has_labels[:recorded]).sum() > _MOST_SKIPPED * recorded:
            recorded = 0
        return recorded + int(np.append(self.has_labels[recorded:], False).argmin())
