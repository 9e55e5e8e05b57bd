"""The base class of agents that act on an env's own observations, one step at a time."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.agents.base import Agent, Decisions
from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.rollouts.dialogues import DONT_KNOW, NO_QUESTION
from htc_gym.config.settings import AskConfig
from htc_gym.encoders.base import Features
from htc_gym.envs.asking import AskRules
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError

# JOINED How an agent that acts on the Ask env's own observations takes part in a review.
ActionValues = Callable[[dict[str, np.ndarray], np.ndarray], np.ndarray]


def replay(
    agent: Agent, values_of: ActionValues, features: Features, answers: np.ndarray, ask: AskConfig, finish: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Play each document's greedy episode from its start, answering its questions from the `(N, L)` answers.

    An episode ends at the first question that has no answer there. With `finish`, it takes its next best action.

    Returns:
        The `(N,)` questions at which the episodes ended, the bool `(N, L)` labels placed, and for each of those how
        far its value was above STOP's.
    """
    rules = AskRules(agent.encoder.taxonomy, agent.config, ask.budget)
    state, stop, observe = rules.start(len(answers)), rules.stop, agent.encoder.observer(features, NUMPY)
    questions, margins = np.full(len(answers), NO_QUESTION), np.full(answers.shape, -np.inf, np.float32)
    extra = {"belief": agent.belief.probabilities(features)} if agent.uses_belief else {}
    while len(rows := np.flatnonzero(~state.done)):
        seen = {key: part[rows] for key, part in (rules.observe(state) | extra).items()}
        seen["answers"][seen["answers"] == DONT_KNOW] = 0
        masks = rules.action_mask(state)[rows]
        values = values_of(observe(rows) | seen, masks)
        if finish:
            masks[:, stop + 1 :] &= answers[rows] != 0
        actions = np.where(masks, values, -np.inf).argmax(1)

        asks = actions > stop
        placing, labels = rules.step(state, rows[~asks], actions[~asks])
        margins[placing, labels] = (values[np.arange(len(rows)), actions] - values[:, stop])[rows.searchsorted(placing)]
        asking, labels = rows[asks], actions[asks] - stop - 1
        known = answers[asking, labels] != 0
        questions[asking[~known]] = labels[~known]
        rules.finish(state, asking[~known])
        asking, labels = asking[known], labels[known]
        rules.record(state, asking, labels, answers[asking, labels])
        if extra and len(asking):
            extra["belief"][asking] = agent.belief.probabilities(features[asking], state.answers[asking])
    return questions, state.placed, margins


class StepwiseAgent(EpisodicAgent):
    """An `Agent` that predicts by taking the legal action of the highest value until it stops.

    A subclass gives `fit`, `action_values`, `get_state` and `set_state`. A label's score comes from how far its value
    was above STOP's. Where the task has `ask`, its observations and its 2L + 1 actions are the Ask env's.

    Args:
        config: Every setting of the run.
        encoder: The fitted encoder. Its `taxonomy` has the L labels.
        device: Where the rules of its episodes run. Leave it as None, which is the CPU.

    Raises:
        InputError: If `agent_options` do not fit `Options`, or `action_values` returns the wrong shape.

    Example:
        >>> import sys, types, numpy as np, htc_gym
        >>> class Common(htc_gym.StepwiseAgent):
        ...     def fit(self, task, tracker):
        ...         self.shares = task.gold("train").mean(axis=0)
        ...     def action_values(self, observations, masks):
        ...         return np.tile([*self.shares, 0.5], (len(masks), 1))  # STOP is last
        ...     def get_state(self):
        ...         return {"shares": self.shares}
        ...     def set_state(self, state):
        ...         self.shares = state["shares"]
        >>> sys.modules["mine"] = types.SimpleNamespace(Common=Common)  # As if it were saved in mine.py
        >>> model = htc_gym.HTCClassifier(agent="mine:Common")
        >>> model.fit(["mud boots", "snow boots", "a tote"], ["Shoes", "Shoes", "Bags"]).predict(["a satchel"])
        [['Shoes']]
    """

    @abstractmethod
    def action_values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Any:
        """Give every action a value.

        Args:
            observations: The env's observations of N episodes, with the batch as the first axis of each array.
            masks: The legal actions, bool `(N, actions)`. Action L is STOP.

        Returns:
            `(N, actions)` values or logits, as an array or a tensor. Those of illegal actions are ignored.
        """

    def act(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> np.ndarray:
        """Choose greedily. This method is a policy that `htc_gym.evaluate` can take.

        Args:
            observations: The env's observations of N episodes, with the batch as the first axis of each array.
            masks: The legal actions, bool `(N, actions)`. Action L is STOP.

        Returns:
            The `(N,)` legal actions of the highest value.
        """
        return np.where(masks, self._values(observations, masks).numpy(), -np.inf).argmax(1)

    @property
    def asks(self) -> bool:  # type: ignore[override]
        return self.config.ask is not None

    def choose_questions(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> np.ndarray:
        if not self.asks:
            return super().choose_questions(features, answers, ask, gold)
        return self._replay(features, answers, ask, finish=False)[0]

    def decide_after(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> Decisions:
        if not self.asks:
            return super().decide_after(features, answers, ask, gold)
        return self._as_decisions(*self._replay(features, answers, ask, finish=True)[1:])

    def make_actor(self, features: Features) -> Actor:
        """With `ask`, the actor sees an episode that has no questions left."""
        observe, count, labels = self.encoder.observer(features, NUMPY), features.shape[0], self.rules.stop
        unasked: dict[str, np.ndarray] = {
            "answers": np.zeros((count, labels), np.int8),
            "questions_left": np.zeros(count, np.int64),
        }
        extra = (unasked if self.asks else {}) | (
            {"belief": self.belief.probabilities(features)} if self.uses_belief else {}
        )

        def values(view: View) -> Tensor:
            rows, masks = view.documents.numpy(), np.pad(view.mask.numpy(), ((0, 0), (0, labels * self.asks)))
            state = {"placed": view.placed.numpy().view(np.int8), "current": view.current.numpy()}
            state |= {key: part[rows] for key, part in extra.items()}
            return self._values(observe(rows) | state, masks)[:, : labels + 1]

        return Actor(count, values)

    def _replay(self, features: Features, answers: np.ndarray, ask: AskConfig, finish: bool) -> tuple[np.ndarray, ...]:
        return replay(self, lambda *seen: self._values(*seen).numpy(), features, answers, ask, finish)

    @torch.no_grad()
    def _values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Tensor:
        values = torch.as_tensor(self.action_values(observations, masks.copy())).cpu().float()
        if values.shape != masks.shape:
            raise InputError(f"action_values must return the masks' shape {masks.shape}, not {tuple(values.shape)}")
        return values.nan_to_num(-1e8, 1e8, -1e8)
