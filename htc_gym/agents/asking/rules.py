"""Rules for choosing questions, which are the baselines of the agent that learns to. All have the same belief."""

from collections.abc import Iterable
from itertools import product
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.asking.base import BeliefAgent, best_above
from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.policies.question_features import QuestionFeatures
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.envs.ask_batch import AskBatch
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker, eval_tags
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log
from htc_gym.utils.validation import Settings

# The doubt, which is the lesser of a label's chances of applying and of not applying, from which a rule may ask.
_DOUBTS = (0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
_ORACLE_QUESTIONS = 8


class Rule(BeliefAgent):
    """A rule with a few thresholds. Training moves each along its grid for as long as the reward on dev rises.

    Attributes:
        grids: The values that each threshold may take, ascending.
        thresholds: The values in use. Those given here are where tuning starts.
    """

    class Options(Settings):
        thresholds: dict[str, float] = Field(default_factory=dict)  # If any is given, none is tuned.

    is_baseline = True
    grids: ClassVar[dict[str, tuple[float, ...]]] = {}
    thresholds: dict[str, float] = {}  # noqa: RUF012

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        if unknown_names := self.options.thresholds.keys() - self.grids.keys():
            raise unknown("threshold", min(unknown_names), self.grids)
        self.thresholds = self.thresholds | self.options.thresholds
        if self.options.thresholds or not len(task.corpus.dev):
            return []
        scores = self.tune(AskBatch(task, "dev", NUMPY))
        tracker.log(eval_tags(scores), 0)
        return [Stage("tuned", 0, scores)]

    def tune(self, env: AskBatch) -> dict[str, float]:
        """Choose the thresholds on the env's split, and return their scores there."""
        tried: dict[tuple[float, ...], dict[str, float]] = {}
        best, moved = tuple(self.thresholds.values()), True
        while moved:
            for values in self._around(best):
                if values not in tried:
                    self.thresholds = dict(zip(self.grids, values, strict=True))
                    tried[values] = self.score_on(env)
            previous, best = best, max(tried, key=lambda values: tried[values]["mean_reward"])
            moved = best != previous
        self.thresholds = dict(zip(self.grids, best, strict=True))
        if best:
            log.info("Of %d settings, %s did best on dev", len(tried), self.thresholds)
        return tried[best]

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        """The thresholds stay those that dev chose."""
        options = self.config.agent_options | {"thresholds": self.thresholds}
        return self.config.model_copy(update={"agent_options": options})

    def get_state(self) -> State:
        return {"thresholds": self.thresholds}

    def set_state(self, state: State) -> None:
        self.thresholds = state["thresholds"]

    def _around(self, values: tuple[float, ...]) -> Iterable[tuple[float, ...]]:
        """Yield `values`, and then those one or two steps from it in one threshold. One step alone may be noise."""
        yield values
        for (place, grid), step in product(enumerate(self.grids.values()), (-1, 1, -2, 2)):
            if 0 <= (at := grid.index(values[place]) + step) < len(grid):
                yield (*values[:place], grid[at], *values[place + 1 :])


class NeverAsk(Rule):
    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        return torch.full_like(left, outlook.logits.shape[1])


class Band(Rule):
    """Asks about every label whose evidence lies in a band, likeliest first, unless an answer has settled it."""

    grids: ClassVar = {"lowest": _DOUBTS, "below_one": _DOUBTS}
    thresholds = {"lowest": 0.2, "below_one": 0.2}  # noqa: RUF012

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        priors = outlook.focus.priors
        return best_above(priors, outlook.open & (1 - priors > self.thresholds["below_one"]), self.thresholds["lowest"])


class TopDown(Band):
    """Asks about the shallowest label whose chance now lies in a band, and within a level about the likeliest."""

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        probabilities = outlook.logits.sigmoid()
        levels = self._backend.array(self.encoder.taxonomy.levels)[outlook.focus.labels]
        in_band = (probabilities > self.thresholds["lowest"]) & (1 - probabilities > self.thresholds["below_one"])
        return best_above(probabilities - levels, outlook.open & in_band, -np.inf)


class MostDoubtful(Rule):
    """Asks about the label whose chance is nearest to a half, until none is in enough doubt."""

    grids: ClassVar = {"doubt": _DOUBTS}
    thresholds = {"doubt": 0.2}  # noqa: RUF012

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        return best_above((-outlook.logits.abs()).sigmoid(), outlook.open, self.thresholds["doubt"])


class ValueOfInformation(Rule):
    """Tries both answers to each promising question on the belief, and asks the one that adds most expected score.

    It looks one step ahead, and so undervalues a question that opens others. It therefore asks whenever the gain is
    above some share of the cost.
    """

    class Options(Rule.Options):
        questions: PositiveInt = 8

    grids: ClassVar = {"share_of_cost": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)}
    thresholds = {"share_of_cost": 0.9}  # noqa: RUF012
    # Other thresholds and costs pass through the same states. A dict here keeps each one's best question and gain.
    remembered: dict[bytes, tuple[int, float]] | None = None

    def tune(self, env: AskBatch) -> dict[str, float]:
        self.remembered = {}
        scores, self.remembered = super().tune(env), None
        return scores

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        known, focus = {} if self.remembered is None else self.remembered, outlook.focus
        keys = [row.tobytes() for row in torch.cat([focus.labels, focus.priors, outlook.answers], 1).cpu().numpy()]
        columns, gains = self._best_questions(outlook, self._backend.array([key not in known for key in keys]))
        found = [
            known.setdefault(key, best)
            for key, best in zip(keys, zip(columns.tolist(), gains.tolist(), strict=True), strict=True)
        ]
        # A free question is asked even if it gains nothing, which rounding would otherwise decide.
        least = self.thresholds["share_of_cost"] * ask.cost if ask.cost else -1e-6
        return self._backend.array([column if gain > least else focus.labels.shape[1] for column, gain in found])

    def _best_questions(self, outlook: QuestionFeatures, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `(S,)` positions of the best questions, and their gains, for the states that are `wanted`."""
        forecaster, error, allowed = self.forecaster, self.belief.error, outlook.open & wanted[:, None]
        promise = forecaster.rough_gains(outlook).total.masked_fill(~allowed, -1)
        columns = promise.topk(min(self.options.questions, promise.shape[1])).indices  # (S, M)
        allowed, given = allowed.gather(1, columns), outlook.logits >= outlook.cut[:, None]
        says_yes = (1 - 2 * error) * outlook.logits.gather(1, columns).sigmoid() + error
        gains = torch.where(allowed, 0, -torch.inf)
        for answer, probability in ((1, says_yes), (-1, 1 - says_yes)):
            for rows, places, after in forecaster.suppose(outlook, columns, answer * allowed):
                # Both sets of labels are scored by the revised belief, so that a gain comes only from a change of mind.
                gain = after.score - forecaster.score_of(after, given[rows], after.logits.sigmoid())
                gains[rows, places] += probability[rows, places] * gain
        best, places = gains.max(1, keepdim=True)
        return columns.gather(1, places)[:, 0], best[:, 0]


class KnowsGold(Rule):
    """An upper line for the others. It knows each answer beforehand, and asks what then raises the true score most.

    It must still move the belief by paid questions, and it looks only one step ahead.
    """

    reads_gold, is_baseline = True, False
    grids: ClassVar = {"share_of_cost": (0.1, 0.5, 1.0)}
    thresholds = {"share_of_cost": 1.0}  # noqa: RUF012

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        if truths is None:
            raise InputError("this agent reads the gold labels, so it can be evaluated but cannot review")
        applies = truths.gather(1, outlook.focus.labels).float()
        out_of_focus = truths.sum(1) - applies.sum(1)

        def true_score(seen: QuestionFeatures, rows: Tensor | slice) -> Tensor:
            seen = seen._replace(focus=seen.focus._replace(others=out_of_focus[rows]))
            return self.forecaster.score_of(seen, seen.logits >= seen.cut[:, None], applies[rows])

        # It tries the labels about which the belief is most wrong.
        errors = (applies - outlook.logits.sigmoid()).abs().masked_fill(~outlook.open, -1)
        columns = errors.topk(min(_ORACLE_QUESTIONS, errors.shape[1])).indices
        allowed, gains = (
            outlook.open.gather(1, columns),
            -true_score(outlook, slice(None))[:, None].repeat(1, columns.shape[1]),
        )
        for rows, places, after in self.forecaster.suppose(
            outlook, columns, (2 * applies.gather(1, columns) - 1) * allowed
        ):
            gains[rows, places] += true_score(after, rows)
        best = best_above(gains, allowed, self.thresholds["share_of_cost"] * ask.cost)
        return pad(columns, (0, 1), value=applies.shape[1]).gather(1, best[:, None])[:, 0]
