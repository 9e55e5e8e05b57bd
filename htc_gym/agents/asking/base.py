"""What the agents that act on the belief share. They differ only in which questions they ask."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.base import Decisions, EpisodicAgent
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.policies.question_features import Forecaster, QuestionFeatures, placing_actor
from htc_gym.agents.rollouts.dialogues import NO_QUESTION
from htc_gym.agents.rollouts.play import score_episodes
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.asking import document_keys
from htc_gym.envs.batch import AskBatch
from htc_gym.envs.task import require_evidence
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import resolve_device
from htc_gym.utils.errors import InputError

# The documents times labels that are held in dense arrays at once.
_MAX_DENSE_CELLS = 8_000_000


class BeliefAgent(EpisodicAgent):
    """Asks all its questions first. It then places the labels that the belief expects to score best together."""

    asks = True
    uses_belief = True
    needs_labels = False

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, resolve_device(config.device))
        self.documents_per_batch = max(1, min(self.documents_per_batch, _MAX_DENSE_CELLS // len(encoder.taxonomy)))

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if "ask" in settings and settings["ask"] is None:
            raise InputError(f"the {settings['agent']} agent asks questions, so `ask` must give their cost")
        encoder_name = settings.get("encoder", "evidence")
        require_evidence(encoder_class(encoder_name), encoder_name)
        return {"encoder": "evidence", "ask": {}}

    @abstractmethod
    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        """Return each state's next question as a position in the focus, or K for none.

        Args:
            questions_left: `(S,)`: how many questions each may still ask.
            gold: Bool `(S, L)` gold labels, closed over ancestors, if the agent `reads_gold`.
        """

    @cached_property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.belief, self.config)

    @torch.no_grad()
    def choose_questions(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> np.ndarray:
        questions_left = self._backend.array(ask.budget - np.count_nonzero(answers, axis=1))
        questions = []
        for rows, states in self._state_batches(features, answers):
            batch_gold = None
            if gold is not None:
                batch_gold = self._backend.array(self.encoder.taxonomy.close(gold[rows]).toarray())
            columns = self.choose(states, ask, questions_left[rows], batch_gold)
            questions.append(take_or_default(states.focus.labels, columns, NO_QUESTION))
        return torch.cat(questions).cpu().numpy()

    def decide_after(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> Decisions:
        return self.decide_with(self.make_actor(features, answers))

    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        return self.decide_with(self.make_actor(features))

    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        placed, _ = super().predict(features)
        return placed, special.logit(self.belief.probabilities(features))

    def make_actor(self, features: Features, answers: np.ndarray | None = None) -> Actor:
        if answers is None:
            answers = np.zeros(features.shape, np.int8)
        labels = []
        logits = []
        thresholds = []
        for _, states in self._state_batches(features, answers):
            labels.append(states.focus.labels)
            logits.append(states.logits)
            thresholds.append(states.threshold)
        return placing_actor(torch.cat(labels), torch.cat(logits), torch.cat(thresholds))

    def score_on(self, env: AskBatch) -> dict[str, float]:
        """Return the scores of a simulated review of each document of the env's split, which must be on NumPy."""

        def play(rows: np.ndarray) -> tuple[sparse.csr_array, dict[str, np.ndarray]]:
            decided = self.decide_with_reviewer(env.features[rows], env.sparse_gold[rows], document_keys(rows), env.ask)
            assert decided.questions is not None
            placed = decided.placed
            episodes, labels = placed.nonzero()
            returns = env.score_rollout(rows, episodes, labels)[0] - env.ask.cost * decided.questions
            return placed, {"mean_reward": returns, "questions": decided.questions}

        scores = score_episodes(env, play)
        return scores | {"return": scores["samples_f1"] - env.ask.cost * scores["questions"]}

    def _state_batches(self, features: Features, answers: np.ndarray) -> Iterator[tuple[np.ndarray, QuestionFeatures]]:
        """Yield batches of rows, with the state of their reviews after the `(N, L)` answers."""
        for rows in chunks(np.arange(len(answers)), self.belief.documents_per_batch):
            evidence = features if len(rows) == len(answers) else features[rows]
            focus = self.belief.focus(evidence, answers[rows])
            answers_in_focus = self._backend.array(answers[rows]).gather(1, focus.labels)
            yield rows, self.forecaster(focus, answers_in_focus)


def best_above(values: Tensor, allowed: Tensor, threshold: float) -> Tensor:
    """Return the column of each row's highest allowed value if that is above `threshold`, or else the row's length."""
    best, columns = values.masked_fill(~allowed, -torch.inf).max(1)
    return columns.masked_fill(best <= threshold, values.shape[1])


def take_or_default(values: Tensor, columns: Tensor, default: int) -> Tensor:
    """Return each row's value in its column, or `default` where that column is one past the last."""
    return pad(values, (0, 1), value=default).gather(1, columns[:, None])[:, 0]
