"""The base class of agents that act on an env's own observations, one step at a time."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from htc_gym.agents.base import Decisions, EpisodicAgent
from htc_gym.agents.policies.base import Actor, View
from htc_gym.agents.rollouts.dialogues import DONT_KNOW, NO_QUESTION
from htc_gym.config.settings import AskConfig
from htc_gym.encoders.base import Features
from htc_gym.envs.asking import AskRules
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.errors import InputError


class _Replayed(NamedTuple):
    """How N episodes of the Ask env ended."""

    questions: np.ndarray  # (N,): the unanswered question at which each ended, or `NO_QUESTION`
    placed: np.ndarray  # bool (N, L)
    margins: np.ndarray  # (N, L): how far the value of each label placed was above STOP's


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
        values = self._values(observations, masks).numpy()
        return np.where(masks, values, -np.inf).argmax(1)

    @property
    def asks(self) -> bool:  # type: ignore[override]
        return self.config.ask is not None

    def choose_questions(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> np.ndarray:
        if not self.asks:
            return super().choose_questions(features, answers, ask, gold)
        return self._replay(features, answers, ask, finish=False).questions

    def decide_after(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> Decisions:
        if not self.asks:
            return super().decide_after(features, answers, ask, gold)
        replayed = self._replay(features, answers, ask, finish=True)
        return self._as_decisions(replayed.placed, replayed.margins)

    def make_actor(self, features: Features) -> Actor:
        """With `ask`, the actor sees an episode that has no questions left."""
        observe = self.encoder.observer(features, NUMPY)
        n_documents = features.shape[0]
        n_labels = self.rules.stop
        ask_observations: dict[str, np.ndarray] = {}
        if self.asks:
            ask_observations["answers"] = np.zeros((n_documents, n_labels), np.int8)
            ask_observations["questions_left"] = np.zeros(n_documents, np.int64)
        if self.uses_belief:
            ask_observations["belief"] = self.belief.probabilities(features)

        def action_logits(view: View) -> Tensor:
            rows = view.documents.numpy()
            observations = observe(rows) | {
                "placed": view.placed.numpy().view(np.int8),
                "current": view.current.numpy(),
            }
            for key, values in ask_observations.items():
                observations[key] = values[rows]
            masks = view.mask.numpy()
            if self.asks:
                masks = np.pad(masks, ((0, 0), (0, n_labels)))  # Every question is illegal.
            return self._values(observations, masks)[:, : n_labels + 1]

        return Actor(n_documents, action_logits)

    def _replay(self, features: Features, answers: np.ndarray, ask: AskConfig, finish: bool) -> _Replayed:
        """Play each document's greedy episode from its start, answering its questions from the `(N, L)` answers.

        This is how an agent that acts on the Ask env's observations takes part in a review. An episode ends at the
        first question that has no answer there. With `finish`, it takes its next best action instead.
        """
        rules = AskRules(self.encoder.taxonomy, self.config, ask.budget)
        stop = rules.stop
        state = rules.start(len(answers))
        observe = self.encoder.observer(features, NUMPY)
        beliefs = self.belief.probabilities(features) if self.uses_belief else None
        questions = np.full(len(answers), NO_QUESTION)
        margins = np.full(answers.shape, -np.inf, np.float32)
        while not state.done.all():
            # 1. Choose an action in each unfinished episode.
            rows = np.flatnonzero(~state.done)
            observations = observe(rows) | {key: values[rows] for key, values in rules.observe(state).items()}
            observations["answers"][observations["answers"] == DONT_KNOW] = 0
            if beliefs is not None:
                observations["belief"] = beliefs[rows]
            masks = rules.action_mask(state)[rows]
            values = self._values(observations, masks).numpy()
            if finish:
                masks[:, stop + 1 :] &= answers[rows] != 0
            actions = np.where(masks, values, -np.inf).argmax(1)
            asks = actions > stop

            # 2. Place the labels, or stop.
            placing_rows, placed_labels = rules.step(state, rows[~asks], actions[~asks])
            action_margins = values[np.arange(len(rows)), actions] - values[:, stop]
            margins[placing_rows, placed_labels] = action_margins[rows.searchsorted(placing_rows)]

            # 3. End the episodes whose question has no answer.
            asking_rows = rows[asks]
            asked_labels = actions[asks] - stop - 1
            has_answer = answers[asking_rows, asked_labels] != 0
            questions[asking_rows[~has_answer]] = asked_labels[~has_answer]
            rules.finish(state, asking_rows[~has_answer])

            # 4. Give the others their answers.
            answered_rows = asking_rows[has_answer]
            answered_labels = asked_labels[has_answer]
            rules.record(state, answered_rows, answered_labels, answers[answered_rows, answered_labels])
            if beliefs is not None and len(answered_rows):
                beliefs[answered_rows] = self.belief.probabilities(
                    features[answered_rows], state.answers[answered_rows]
                )
        return _Replayed(questions, state.placed, margins)

    @torch.no_grad()
    def _values(self, observations: dict[str, np.ndarray], masks: np.ndarray) -> Tensor:
        """Return what `action_values` gives, as finite floats on the CPU."""
        values = torch.as_tensor(self.action_values(observations, masks.copy())).cpu().float()
        if values.shape != masks.shape:
            raise InputError(f"action_values must return the masks' shape {masks.shape}, not {tuple(values.shape)}")
        return values.nan_to_num(-1e8, 1e8, -1e8)
