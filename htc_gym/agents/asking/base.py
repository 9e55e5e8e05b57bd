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

from htc_gym.agents.base import Decisions
from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.policies.question_features import Forecaster, QuestionFeatures, placing_actor
from htc_gym.agents.rollouts.dialogues import NO_QUESTION
from htc_gym.agents.rollouts.scoring import score_episodes
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.registry import encoder_class
from htc_gym.envs.ask_batch import AskBatch
from htc_gym.envs.asking import document_keys
from htc_gym.envs.task import require_evidence
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import resolve_device
from htc_gym.utils.errors import InputError

# The documents times labels that are held in dense arrays at once.
_CELLS = 8_000_000


class BeliefAgent(EpisodicAgent):
    """Asks all its questions first. It then places the labels that the belief expects to score best together."""

    asks = uses_belief = True
    needs_labels = False

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, resolve_device(config.device))
        self.documents_per_batch = max(1, min(self.documents_per_batch, _CELLS // len(encoder.taxonomy)))

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if settings.get("ask", True) is None:
            raise InputError(f"the {settings['agent']} agent asks questions, so `ask` must give their cost")
        name = settings.get("encoder", "evidence")
        require_evidence(encoder_class(name), name)
        return {"encoder": "evidence", "ask": {}}

    @abstractmethod
    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        """Return each state's next question as a position in the focus, or K for none.

        Args:
            left: `(S,)`: how many questions each may still ask.
            truths: Bool `(S, L)` gold labels, if the agent `reads_gold`.
        """

    @cached_property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.belief, self.config)

    @torch.no_grad()
    def choose_questions(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> np.ndarray:
        chosen, left = [], self._backend.array(ask.budget - np.count_nonzero(answers, axis=1))
        for rows, outlook in self._outlooks(features, answers):
            truths = None if gold is None else self._backend.array(self.encoder.taxonomy.close(gold[rows]).toarray())
            columns = self.choose(outlook, ask, left[rows], truths)
            chosen.append(pad(outlook.focus.labels, (0, 1), value=NO_QUESTION).gather(1, columns[:, None])[:, 0])
        return torch.cat(chosen).cpu().numpy()

    def decide_after(
        self, features: Features, answers: np.ndarray, ask: AskConfig, gold: sparse.csr_array | None = None
    ) -> Decisions:
        return self.decide_with(self.make_actor(features, answers))

    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        return self.decide_with(self.make_actor(features))

    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return super().predict(features)[0], special.logit(self.belief.probabilities(features))

    def make_actor(self, features: Features, answers: np.ndarray | None = None) -> Actor:
        answers = np.zeros(features.shape, np.int8) if answers is None else answers
        parts = [(seen.focus.labels, seen.logits, seen.cut) for _, seen in self._outlooks(features, answers)]
        return placing_actor(*map(torch.cat, zip(*parts, strict=True)))

    def score_on(self, env: AskBatch) -> dict[str, float]:
        """Return the scores of a simulated review of each document of the env's split, which must be on NumPy."""

        def play(rows: np.ndarray) -> tuple[sparse.csr_array, dict[str, np.ndarray]]:
            decided = self.decide_with_reviewer(env.features[rows], env.sparse_gold[rows], document_keys(rows), env.ask)
            assert decided.questions is not None
            scores = env.score_rollout(rows, *decided.placed.nonzero())[0]
            return decided.placed, {
                "mean_reward": scores - env.ask.cost * decided.questions,
                "questions": decided.questions,
            }

        scores = score_episodes(env, play)
        return scores | {"return": scores["samples_f1"] - env.ask.cost * scores["questions"]}

    def _outlooks(self, features: Features, answers: np.ndarray) -> Iterator[tuple[np.ndarray, QuestionFeatures]]:
        for rows in chunks(np.arange(len(answers)), self.belief.documents_per_batch):
            focus = self.belief.focus(features if len(rows) == len(answers) else features[rows], answers[rows])
            yield rows, self.forecaster(focus, self._backend.array(answers[rows]).gather(1, focus.labels))


def best_above(values: Tensor, allowed: Tensor, least: float) -> Tensor:
    """Return the column of each row's highest allowed value if that is above `least`, or else the row's length."""
    best, columns = values.masked_fill(~allowed, -torch.inf).max(1)
    return columns.masked_fill(best <= least, values.shape[1])
