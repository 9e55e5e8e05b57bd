"""The agents that learn what to ask: what `self-critical` and `maskable-ppo` are where the task has `ask`."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.asking.base import BeliefAgent
from htc_gym.agents.learning.asking import LearningToAsk
from htc_gym.agents.learning.loop import Method, Stage, run_stage
from htc_gym.agents.learning.ppo import Ppo
from htc_gym.agents.policies.asking import AskingPolicy, describe_questions
from htc_gym.agents.policies.ppo import AskingExtractor, LabelScoring, label_critic
from htc_gym.agents.policies.question_features import QuestionFeatures
from htc_gym.agents.ppo import MaskablePpoAgent
from htc_gym.agents.rollouts.play import mask_logits
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.ask_batch import AskBatch
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.devices import seeded

# A review ends once the cost is this many times the best rough gain, whatever the policy says.
_LARGEST_CORRECTION = 2.0


class LearnedAsker(BeliefAgent):
    """A subclass gives the method that trains the policy."""

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder)
        with seeded(config.seed, torch.device("cpu")):
            self.policy = self.new_policy().to(self._backend.device)

    def new_policy(self) -> AskingPolicy:
        return AskingPolicy()

    @abstractmethod
    def method(self, task: Task) -> Method: ...

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        if not len(task.corpus.train):
            return []
        dev, config = cache(lambda: AskBatch(task, "dev", NUMPY)), self.config
        return [
            run_stage(
                self.method(task), config.rl_epochs, config.rl_learning_rate, tracker, lambda: self.score_on(dev())
            )
        ]

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        return self.config.model_copy(update={"rl_epochs": stages[0].epochs} if stages else {})

    def choose(self, outlook: QuestionFeatures, ask: AskConfig, left: Tensor, truths: Tensor | None) -> Tensor:
        questions = describe_questions(self.forecaster, outlook, torch.full_like(outlook.score, ask.cost), left)
        # Where asking always paid in training, the network's liking for it grows until no cost would outweigh it.
        plausible = questions.own[:, :1, 0] + math.log(_LARGEST_CORRECTION) > questions.state[:, :1]
        mask = questions.mask & pad(plausible.expand_as(questions.columns), (0, 1), value=True)
        best = mask_logits(self.policy(questions), mask).argmax(1, keepdim=True)
        return pad(questions.columns, (0, 1), value=outlook.logits.shape[1]).gather(1, best)[:, 0]

    def get_state(self) -> State:
        return {"weights": weights_of(self.policy)}

    def set_state(self, state: State) -> None:
        load_weights(self.policy, state["weights"])


class SelfCriticalAsker(LearnedAsker):
    shares_training = True

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(settings) | {
            "rl_epochs": 2,
            "rl_learning_rate": 0.015,
            "rollouts": 4,
            "entropy_weight": 0.003,
        }

    def method(self, task: Task) -> Method:
        return LearningToAsk(self.policy, task, self.config, self.forecaster)


class PpoAsker(LearnedAsker):
    class Options(MaskablePpoAgent.Options):
        policy: Literal["label"] = "label"

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(settings) | {"rl_epochs": 2, "rl_learning_rate": 0.002}

    def new_policy(self) -> AskingPolicy:
        policy = AskingPolicy()
        policy.critic = label_critic()  # As a part of the policy, it is saved and resumed with it.
        return policy

    def method(self, task: Task) -> Method:
        parts = {"actor": self.policy, "forecaster": self.forecaster, "config": self.config}
        network = LabelScoring(
            self.encoder, self.policy.get_submodule("critic"), AskingExtractor, self.config.ask, **parts
        )
        return Ppo(self.policy, task, self.config, network, self.options, masks=True)
