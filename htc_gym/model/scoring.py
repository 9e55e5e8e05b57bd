"""How well a model ranks the labels of labelled documents."""

from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np

from htc_gym.config.settings import AskConfig
from htc_gym.corpus import Split
from htc_gym.encoders.base import Features
from htc_gym.model.model import Model, PredictionsWithGold
from htc_gym.model.ranking_metrics import Ranking, RankingTally
from htc_gym.taxonomy import Taxonomy, leaves
from htc_gym.utils.errors import InputError

USUAL_DEPTHS = (1, 3, 5)


class RankingScorer:
    """Predicts any number of batches, and scores the rankings that come with those predictions.

    Args:
        wider: The taxonomy of the gold, if it has new labels after the model's own. Those are never found.
        depths: The values of k.
        leave_out: Labels that no measure counts. Their descendants still count.
    """

    def __init__(
        self,
        model: Model,
        gold_taxonomy: Taxonomy | None = None,
        depths: Sequence[int] = USUAL_DEPTHS,
        leave_out: Sequence[str] = (),
    ) -> None:
        if not len(depths) or not all(isinstance(k, Integral) and not isinstance(k, bool) and k > 0 for k in depths):
            raise InputError(f"top_k takes one or more whole numbers from 1 up, not {list(depths)}")
        self._model, self._taxonomy, known = model, gold_taxonomy or model.taxonomy, len(model.taxonomy)
        counted = np.ones(len(self._taxonomy), bool)
        counted[[self._taxonomy.find(label) for label in leave_out]] = False
        ranked = model.assignable_labels() & counted[:known]
        self._unknown_ranked, self._unknown_pooled = (leaves(self._taxonomy) & counted)[known:], counted[known:]
        self._tally = RankingTally(ranked, counted[:known], depths)
        self._ranker = model.ranker(ranked, max(depths))._replace(corrections=model.corrections.for_scoring())

    def predict(
        self, split: Split, ask: AskConfig | None = None, features: Callable[[], Features] | None = None
    ) -> PredictionsWithGold:
        """As `Model.predict_with_gold`, and the same pass ranks the labels. It calls `features` if they are enough."""
        gold, known = self._taxonomy.close(split.gold), len(self._model.taxonomy)

        def count(rows: np.ndarray, ranking: Ranking) -> None:
            unknown = gold[rows][:, known:].astype(np.int64)
            missed = unknown @ self._unknown_ranked, int((unknown @ self._unknown_pooled).sum())
            self._tally.add(ranking, gold[rows][:, :known], missed)

        encoded = features() if features and not self._ranker.needs_blend else None
        return self._model.predict_with_gold(split, encoded, self._taxonomy, ask, (self._ranker, count))

    def scores(self) -> dict[str, float]:
        return self._tally.scores()


def all_measures(model: Model, split: Split, features: Callable[[], Features] | None = None) -> dict[str, float]:
    """Return the scores of `Model.evaluate`, and the usual ranking measures. `features` gives those of the split."""
    scorer, tally = RankingScorer(model), model.new_tally()
    found = scorer.predict(split, model.agent.config.ask, features)
    tally.add(found.predicted, found.gold, found.questions.sum())
    return tally.scores() | scorer.scores()
