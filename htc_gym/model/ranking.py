"""A chance for every label, placed or not, so that the labels can be ranked."""

from typing import NamedTuple

import numpy as np

from htc_gym.agents.base import Agent, Decisions
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Features
from htc_gym.model.calibration import Calibration
from htc_gym.model.corrections import Corrections
from htc_gym.model.ranking_metrics import Ranking
from htc_gym.model.scope import are_blank
from htc_gym.utils.arrays import chunks

DECIMALS = 4
# Past this many labels, only the shortlists are ranked, as long as they reach deep enough.
_MOST_LABELS = 10_000
# The size of the arrays of documents by labels, or by the labels' ancestors, that are made at once.
_CELLS = 8_000_000
# Less than half of a score's last decimal, so that taking it away changes no score as it is printed.
_STEP = 2e-5
_SMALL = 0.01


class Ranker(NamedTuple):
    """Turns an agent's logits into chances, which are not rounded, and never above a parent's.

    Attributes:
        wanted: Bool `(L,)`: the labels of which the caller needs the likeliest `depth`. None needs all the chances.
    """

    agent: Agent
    calibration: Calibration
    corrections: Corrections
    wanted: np.ndarray | None = None
    depth: int = 0

    @property
    def ranks_all(self) -> bool:
        """Whether its rankings hold every label."""
        encoder = self.agent.encoder
        may_be_short = encoder.gives_shortlists and self.depth <= encoder.shortlist_size and not self.agent.asks
        return self.wanted is None or len(encoder.taxonomy) <= _MOST_LABELS or not may_be_short

    @property
    def needs_blend(self) -> bool:
        """Whether it needs the encoder's rough chances, from `transform_with_ranking`, besides the features."""
        encoder = self.agent.encoder
        return self.ranks_all and encoder.gives_shortlists and encoder.shortlist_size < len(encoder.taxonomy)

    @property
    def documents_per_batch(self) -> int:
        most = self.agent.documents_per_batch
        return min(most, self._dense_batch) if self.ranks_all else most

    @property
    def _dense_batch(self) -> int:
        return 1 + _CELLS // self.agent.encoder.taxonomy.lineage.nnz

    def rank(
        self, documents: Documents, features: Features, blend_probabilities: np.ndarray | None, decided: Decisions
    ) -> Ranking:
        """Rank the documents from what the encoder gave and the agent made of that, before any questions."""
        if decided.weighed is None or self.agent.asks:
            return Ranking(
                self._probabilities(documents, features, blend_probabilities, self.agent.predict(features)[1])
            )
        logits, labels = decided.weighed
        if labels is None:
            return Ranking(self._probabilities(documents, features, blend_probabilities, logits))
        if not self.ranks_all:
            return self._deep_enough(documents, Ranking(self.calibration.probabilities(logits), labels))
        every = np.full((len(documents), len(self.agent.encoder.taxonomy)), -np.inf, logits.dtype)
        np.put_along_axis(every, labels, logits, 1)
        return Ranking(self._probabilities(documents, features, blend_probabilities, every))

    def all_probabilities(self, documents: Documents) -> np.ndarray:
        """Return the `(N, L)` chances of one batch, with no labels placed."""
        features, blend_probabilities = self.agent.encoder.transform_with_ranking(documents)
        return self._probabilities(documents, features, blend_probabilities, self.agent.predict(features)[1])

    def _probabilities(
        self, documents: Documents, features: Features, blend_probabilities: np.ndarray | None, logits: np.ndarray
    ) -> np.ndarray:
        taxonomy, probabilities = self.agent.encoder.taxonomy, self.calibration.probabilities(logits)
        if blend_probabilities is not None:
            # The labels off a shortlist would all tie. They go just below where they were, in the encoder's order.
            step = np.where(probabilities < _SMALL, np.minimum(probabilities, _STEP), 0)
            step[features.nonzero()] = 0
            probabilities = probabilities - step + step * blend_probabilities.clip(min=1e-12)
        probabilities[are_blank(documents)] = 0
        return self.corrections.overrule_probabilities(documents, taxonomy.cap_by_parents(probabilities), taxonomy)

    def _deep_enough(self, documents: Documents, listed: Ranking) -> Ranking:
        """Rank all labels for the few documents that are corrected or blank, or whose shortlists are too short."""
        assert self.wanted is not None
        is_short = (listed.at_labels(self.wanted).sum(1) < self.depth) | are_blank(documents)
        is_short[self.corrections.find(documents)[0]] = True
        if not is_short.any():
            return listed
        extra = min(self.depth, len(self.wanted) - listed.probabilities.shape[1])
        probabilities, labels = (np.pad(np.asarray(part), ((0, 0), (0, extra))) for part in listed)
        for rows in chunks(np.flatnonzero(is_short), self._dense_batch):
            every = self.all_probabilities(documents.take(rows))
            priority = every.copy()
            best_wanted = np.argpartition(-every * self.wanted, self.depth - 1)[:, : self.depth]
            np.put_along_axis(priority, best_wanted, 2, 1)
            labels[rows] = np.sort(np.argpartition(-priority, labels.shape[1] - 1)[:, : labels.shape[1]])
            probabilities[rows] = np.take_along_axis(every, labels[rows], 1)
        return Ranking(probabilities, labels)


def rounded(probabilities: np.ndarray) -> np.ndarray:
    """Round chances as scores are, but for the small ones, which rounding would tie by the thousand."""
    return np.where(probabilities < _SMALL, probabilities, probabilities.round(DECIMALS))
