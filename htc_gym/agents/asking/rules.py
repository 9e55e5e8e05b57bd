"""Rules for choosing questions, which are the baselines of the agent that learns to. All have the same belief."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from htc_gym.agents.asking.base import BeliefAgent, best_above, take_or_default
from htc_gym.agents.learning.loop import Stage
from htc_gym.agents.policies.question_features import QuestionFeatures, probability_of_yes
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.envs.batch import AskBatch
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker, eval_tags
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log
from htc_gym.utils.validation import Settings

# The grid of thresholds on a label's doubt, which is the lesser of its probabilities of applying and of not applying.
_DOUBTS = (0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
# How many questions the oracle tries in each state.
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
        unknown_names = self.options.thresholds.keys() - self.grids.keys()
        if unknown_names:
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
        best = tuple(self.thresholds.values())
        previous_best = None
        while best != previous_best:
            for values in self._around(best):
                if values not in tried:
                    self._set_thresholds(values)
                    tried[values] = self.score_on(env)
            previous_best = best
            best = max(tried, key=lambda values: tried[values]["mean_reward"])
        self._set_thresholds(best)
        if self.thresholds:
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

    def _set_thresholds(self, values: tuple[float, ...]) -> None:
        self.thresholds = dict(zip(self.grids, values, strict=True))

    def _around(self, values: tuple[float, ...]) -> Iterator[tuple[float, ...]]:
        """Yield `values`, and then those one or two steps from it in one threshold. One step alone may be noise."""
        yield values
        for axis, grid in enumerate(self.grids.values()):
            for step in (-1, 1, -2, 2):
                position = grid.index(values[axis]) + step
                if 0 <= position < len(grid):
                    neighbour = list(values)
                    neighbour[axis] = grid[position]
                    yield tuple(neighbour)


class NeverAsk(Rule):
    """Places labels by the belief before any answer."""

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        return torch.full_like(questions_left, states.focus_size)


class Band(Rule):
    """Asks about every label whose evidence lies in a band, likeliest first, unless an answer has settled it."""

    grids: ClassVar = {"lowest": _DOUBTS, "below_one": _DOUBTS}
    thresholds = {"lowest": 0.2, "below_one": 0.2}  # noqa: RUF012

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        priors = states.focus.priors
        return best_above(priors, states.unsettled & self._in_band(priors), -np.inf)

    def _in_band(self, probabilities: Tensor) -> Tensor:
        return (probabilities > self.thresholds["lowest"]) & (1 - probabilities > self.thresholds["below_one"])


class TopDown(Band):
    """Asks about the shallowest label whose current probability lies in a band, and within a level the likeliest."""

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        probabilities = states.logits.sigmoid()
        levels = self._backend.array(self.encoder.taxonomy.levels)[states.focus.labels]
        return best_above(probabilities - levels, states.unsettled & self._in_band(probabilities), -np.inf)


class MostDoubtful(Rule):
    """Uncertainty sampling: asks about the label whose probability is nearest to a half, while its doubt is enough."""

    grids: ClassVar = {"doubt": _DOUBTS}
    thresholds = {"doubt": 0.2}  # noqa: RUF012

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        doubts = (-states.logits.abs()).sigmoid()
        return best_above(doubts, states.unsettled, self.thresholds["doubt"])


class ValueOfInformation(Rule):
    """Tries both answers to each promising question on the belief, and asks the one that adds most expected score.

    It looks one step ahead, and so undervalues a question that opens others. It therefore asks whenever the gain is
    above some share of the cost.
    """

    class Options(Rule.Options):
        questions: PositiveInt = 8

    grids: ClassVar = {"share_of_cost": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)}
    thresholds = {"share_of_cost": 0.9}  # noqa: RUF012
    # Other thresholds and costs pass through the same states. A dict here caches each one's best question and gain.
    remembered: dict[bytes, tuple[int, float]] | None = None

    def tune(self, env: AskBatch) -> dict[str, float]:
        self.remembered = {}
        scores = super().tune(env)
        self.remembered = None
        return scores

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        cache = {} if self.remembered is None else self.remembered
        state_rows = torch.cat([states.focus.labels, states.focus.priors, states.answers], 1).cpu().numpy()
        keys = [row.tobytes() for row in state_rows]
        is_new = self._backend.array([key not in cache for key in keys])
        columns, gains = self._best_questions(states, is_new)
        for key, column, gain in zip(keys, columns.tolist(), gains.tolist(), strict=True):
            cache.setdefault(key, (column, gain))

        min_gain = self.thresholds["share_of_cost"] * ask.cost
        if not ask.cost:
            # A free question is asked even if it gains nothing, which rounding would otherwise decide.
            min_gain = -1e-6
        chosen = []
        for key in keys:
            column, gain = cache[key]
            chosen.append(column if gain > min_gain else states.focus_size)
        return self._backend.array(chosen)

    def _best_questions(self, states: QuestionFeatures, selected: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `(S,)` positions of the best questions, and their gains, for the states that are `selected`."""
        forecaster = self.forecaster
        may_ask = states.unsettled & selected[:, None]
        estimates = forecaster.estimate_gains(states).total.masked_fill(~may_ask, -1)
        columns = estimates.topk(min(self.options.questions, states.focus_size)).indices  # (S, M)
        allowed = may_ask.gather(1, columns)
        predicted = states.predicted
        says_yes = probability_of_yes(states.logits.gather(1, columns).sigmoid(), self.belief.error_rates)

        gains = torch.where(allowed, 0, -torch.inf)
        for answer, probabilities in ((1, says_yes), (-1, 1 - says_yes)):
            for rows, questions, after in forecaster.look_ahead(states, columns, answer * allowed):
                # The revised belief scores both sets of labels, so that a gain comes only from a change of labels.
                score_if_unchanged = forecaster.expected_score(after.focus, predicted[rows], after.logits.sigmoid())
                gains[rows, questions] += probabilities[rows, questions] * (after.score - score_if_unchanged)
        best_gains, best_questions = gains.max(1, keepdim=True)
        return columns.gather(1, best_questions)[:, 0], best_gains[:, 0]


class KnowsGold(Rule):
    """An oracle, as an upper reference. It knows each answer beforehand, and asks what raises the true score most.

    It must still move the belief by paid questions, and it looks only one step ahead.
    """

    reads_gold = True
    is_baseline = False
    grids: ClassVar = {"share_of_cost": (0.1, 0.5, 1.0)}
    thresholds = {"share_of_cost": 1.0}  # noqa: RUF012

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        if gold is None:
            raise InputError("this agent reads the gold labels, so it can be evaluated but cannot review")
        # It tries the labels about which the belief is most wrong.
        gold_in_focus = gold.gather(1, states.focus.labels).float()
        errors = (gold_in_focus - states.logits.sigmoid()).abs().masked_fill(~states.unsettled, -1)
        columns = errors.topk(min(_ORACLE_QUESTIONS, states.focus_size)).indices  # (S, M)
        allowed = states.unsettled.gather(1, columns)
        true_answers = 2 * gold_in_focus.gather(1, columns) - 1

        n_gold_out_of_focus = gold.sum(1) - gold_in_focus.sum(1)
        scores_now = self._true_scores(states, gold_in_focus, n_gold_out_of_focus)
        gains = -scores_now[:, None].repeat(1, columns.shape[1])
        for rows, questions, after in self.forecaster.look_ahead(states, columns, true_answers * allowed):
            gains[rows, questions] += self._true_scores(after, gold_in_focus[rows], n_gold_out_of_focus[rows])
        best = best_above(gains, allowed, self.thresholds["share_of_cost"] * ask.cost)
        return take_or_default(columns, best, states.focus_size)

    def _true_scores(self, states: QuestionFeatures, gold_in_focus: Tensor, n_gold_out_of_focus: Tensor) -> Tensor:
        """Return what each state's predicted labels score against the gold."""
        focus = states.focus._replace(others=n_gold_out_of_focus)
        return self.forecaster.expected_score(focus, states.predicted, gold_in_focus)
