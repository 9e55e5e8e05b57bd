"""A probability for every label, placed or not, so that the labels can be ranked."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.agents.base import Agent, Decisions
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Features
from htc_gym.model.calibration import Calibration
from htc_gym.model.llm_answers import WeighedAnswers
from htc_gym.model.record import LabelRecord
from htc_gym.model.scope import are_blank
from htc_gym.utils.arrays import chunks

DECIMALS = 4
# Past this many labels, only the shortlists are ranked, as long as they reach deep enough.
_MAX_DENSE_LABELS = 10_000
# The size of the arrays of documents by labels, or by the labels' ancestors, that are made at once.
_MAX_CELLS = 8_000_000
# Less than half of a score's last decimal, so that taking it away changes no score as it is printed.
_TIE_BREAK = 2e-5
_SMALL_PROBABILITY = 0.01


class Ranking(NamedTuple):
    """The probabilities of K labels for each of N documents. The other labels have 0, and so tie for last."""

    probabilities: np.ndarray  # (N, K). An entry of 0 may be padding, whose label means nothing
    labels: np.ndarray | None = None  # (N, K), or None if the K are all L labels in order

    def at_labels(self, values: np.ndarray) -> np.ndarray:
        """Return `(N, K)`: for each entry, its label's item of the `(L,)` values."""
        if self.labels is None:
            return np.broadcast_to(values, self.probabilities.shape)
        return values[self.labels]

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one document's labels whose probabilities are above 0, ascending, and those probabilities."""
        columns = np.flatnonzero(self.probabilities[row])
        labels = columns if self.labels is None else self.labels[row, columns]
        return labels, self.probabilities[row, columns]

    def top(self, row: int, allowed: np.ndarray, count: int) -> dict[int, float]:
        """Return a document's `count` likeliest allowed labels with their scores. Ties keep the taxonomy's order."""
        labels, probabilities = self.row(row)
        candidates = np.flatnonzero(allowed[labels])
        if len(candidates) > count:
            threshold = np.partition(probabilities[candidates], -count)[-count]
            candidates = candidates[probabilities[candidates] >= threshold]
        best = candidates[np.argsort(-probabilities[candidates], kind="stable")[:count]]
        return dict(zip(labels[best].tolist(), probabilities[best].round(DECIMALS).tolist(), strict=True))

    def at_least(self, threshold: float, label_count: int) -> sparse.csr_array:
        """Return the `(N, L)` scores that reach a threshold above 0."""
        rows, columns = np.nonzero(rounded(self.probabilities) >= threshold)
        labels = columns if self.labels is None else self.labels[rows, columns]
        scores = self.probabilities[rows, columns].round(DECIMALS)
        starts = np.searchsorted(rows, np.arange(len(self.probabilities) + 1))
        return sparse.csr_array((scores, labels, starts), (len(self.probabilities), label_count))


class Ranker(NamedTuple):
    """Turns an agent's logits into probabilities, which are not rounded, and never above a parent's.

    Attributes:
        wanted: Bool `(L,)`: the labels of which the caller needs the likeliest `depth`. None needs every probability.
    """

    agent: Agent
    calibration: Calibration
    record: LabelRecord
    llm: WeighedAnswers | None = None
    wanted: np.ndarray | None = None
    depth: int = 0

    @property
    def ranks_all(self) -> bool:
        """Whether its rankings hold every label, and not only each document's shortlist."""
        encoder = self.agent.encoder
        if self.wanted is None or len(encoder.taxonomy) <= _MAX_DENSE_LABELS:
            return True
        return self.agent.asks or not encoder.gives_shortlists or self.depth > encoder.shortlist_size

    @property
    def needs_blend(self) -> bool:
        """Whether it needs the blend's probabilities, from `transform_with_ranking`, besides the features."""
        encoder = self.agent.encoder
        return self.ranks_all and encoder.gives_shortlists and encoder.shortlist_size < len(encoder.taxonomy)

    @property
    def documents_per_batch(self) -> int:
        if self.ranks_all:
            return min(self.agent.documents_per_batch, self._dense_batch_size)
        return self.agent.documents_per_batch

    @property
    def _dense_batch_size(self) -> int:
        return 1 + _MAX_CELLS // self.agent.encoder.taxonomy.lineage.nnz

    def rank(self, documents: Documents, features: Features, blend: np.ndarray | None, decided: Decisions) -> Ranking:
        """Rank the documents from what the encoder gave and the agent made of that, before any questions.

        Args:
            blend: The `(N, L)` probabilities of the encoder's blend, if `needs_blend`.
        """
        if decided.considered is None or self.agent.asks:
            _, logits = self.agent.predict(features)
            return Ranking(self._probabilities(documents, features, blend, logits))
        logits, shortlists = decided.considered
        if shortlists is None:
            return Ranking(self._probabilities(documents, features, blend, logits))
        if not self.ranks_all:
            return self._deep_enough(documents, self.calibration.probabilities(logits), shortlists)
        all_logits = np.full((len(documents), len(self.agent.encoder.taxonomy)), -np.inf, logits.dtype)
        np.put_along_axis(all_logits, shortlists, logits, 1)
        return Ranking(self._probabilities(documents, features, blend, all_logits))

    def all_probabilities(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` probabilities of one batch, with no labels placed."""
        features, blend = self.agent.encoder.transform_with_ranking(documents)
        _, logits = self.agent.predict(features)
        return self._probabilities(documents, features, blend, logits)

    def _probabilities(
        self, documents: Documents, features: Features, blend: np.ndarray | None, logits: np.ndarray
    ) -> np.ndarray:
        taxonomy = self.agent.encoder.taxonomy
        probabilities = self.calibration.probabilities(logits)
        if blend is not None:
            # The labels off a shortlist would all tie. They go just below where they were, in the blend's order.
            margin = np.where(probabilities < _SMALL_PROBABILITY, np.minimum(probabilities, _TIE_BREAK), 0)
            margin[features.nonzero()] = 0
            probabilities = probabilities - margin + margin * blend.clip(min=1e-12)
        probabilities[are_blank(documents)] = 0
        probabilities = taxonomy.cap_by_parents(probabilities)
        if self.llm is not None:
            self.llm.combine_probabilities(documents, probabilities)
        return self.record.overrule_probabilities(documents, probabilities, taxonomy)

    def _deep_enough(self, documents: Documents, probabilities: np.ndarray, labels: np.ndarray) -> Ranking:
        """Rank the shortlists, and all labels for the few documents that are corrected, blank or listed too short."""
        assert self.wanted is not None
        needs_all = (self.wanted[labels].sum(1) < self.depth) | are_blank(documents)
        corrected_rows, _ = self.record.find(documents)
        needs_all[corrected_rows] = True
        if self.llm is not None:
            needs_all[self.llm.find_used(documents)[0]] = True
        if not needs_all.any():
            return Ranking(probabilities, labels)

        extra_columns = min(self.depth, len(self.wanted) - labels.shape[1])
        probabilities = np.pad(probabilities, ((0, 0), (0, extra_columns)))
        labels = np.pad(labels, ((0, 0), (0, extra_columns)))
        width = labels.shape[1]
        for rows in chunks(np.flatnonzero(needs_all), self._dense_batch_size):
            dense = self.all_probabilities(documents.take(rows))
            # The best wanted labels must be kept, and the likeliest others fill the remaining columns.
            priority = dense.copy()
            best_wanted = np.argpartition(-dense * self.wanted, self.depth - 1)[:, : self.depth]
            np.put_along_axis(priority, best_wanted, 2, 1)
            labels[rows] = np.sort(np.argpartition(-priority, width - 1)[:, :width])
            probabilities[rows] = np.take_along_axis(dense, labels[rows], 1)
        return Ranking(probabilities, labels)


def rounded(probabilities: np.ndarray) -> np.ndarray:
    """Round probabilities as scores are, but for the small ones, which rounding would tie by the thousand."""
    return np.where(probabilities < _SMALL_PROBABILITY, probabilities, probabilities.round(DECIMALS))
