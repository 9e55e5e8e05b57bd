"""The agents that learn what to ask: what `self-critical` and `maskable-ppo` are where the task has `ask`."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.agents.asking.base import BeliefAgent, take_or_default
from htc_gym.agents.learning.asking import SelfCriticalAsking
from htc_gym.agents.learning.loop import Method, Stage, run_stage
from htc_gym.agents.learning.ppo import Ppo
from htc_gym.agents.policies.asking import AskingPolicy, describe_questions
from htc_gym.agents.policies.ppo import AskingExtractor, LabelActorCritic, make_critic
from htc_gym.agents.policies.question_features import QuestionFeatures
from htc_gym.agents.ppo import MaskablePpoAgent
from htc_gym.agents.rollouts.play import mask_logits
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.batch import AskBatch
from htc_gym.envs.task import Task
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.arrays import NUMPY
from htc_gym.utils.devices import seeded

# A review ends once the cost is this many times the best estimated gain, whatever the policy says.
_MAX_COST_TO_GAIN = 2.0


class LearnedAsker(BeliefAgent):
    """Asks what an `AskingPolicy` chooses. A subclass gives the method that trains the policy."""

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder)
        with seeded(config.seed, torch.device("cpu")):
            self.policy = self.make_policy().to(self._backend.device)

    def make_policy(self) -> AskingPolicy:
        return AskingPolicy()

    @abstractmethod
    def make_method(self, task: Task) -> Method:
        """Return the method that trains `policy` on the task."""

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        if not len(task.corpus.train):
            return []

        @cache
        def dev_env() -> AskBatch:
            """Built on first use, since the task may have no dev split."""
            return AskBatch(task, "dev", NUMPY)

        def score_dev() -> dict[str, float]:
            return self.score_on(dev_env())

        method = self.make_method(task)
        return [run_stage(method, self.config.rl_epochs, self.config.rl_learning_rate, tracker, score_dev)]

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        """It trains for the number of epochs that dev chose."""
        update = {"rl_epochs": stages[0].epochs} if stages else {}
        return self.config.model_copy(update=update)

    def choose(self, states: QuestionFeatures, ask: AskConfig, questions_left: Tensor, gold: Tensor | None) -> Tensor:
        costs = torch.full_like(states.score, ask.cost)
        questions = describe_questions(self.forecaster, states, costs, questions_left)
        # Where asking always paid in training, the network's preference for it grows until no cost would outweigh it.
        may_pay = questions.log_gains[:, :1] + math.log(_MAX_COST_TO_GAIN) > questions.log_cost
        mask = questions.mask & pad(may_pay.expand_as(questions.columns), (0, 1), value=True)
        best = mask_logits(self.policy(questions), mask).argmax(1)
        return take_or_default(questions.columns, best, states.focus_size)

    def get_state(self) -> State:
        return {"weights": weights_of(self.policy)}

    def set_state(self, state: State) -> None:
        load_weights(self.policy, state["weights"])


class SelfCriticalAsker(LearnedAsker):
    """`self-critical` where the task has `ask`."""

    shares_training = True

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(settings) | {
            "rl_epochs": 2,
            "rl_learning_rate": 0.015,
            "rollouts": 4,
            "entropy_weight": 0.003,
        }

    def make_method(self, task: Task) -> Method:
        return SelfCriticalAsking(self.policy, task, self.config, self.forecaster)


class PpoAsker(LearnedAsker):
    """`maskable-ppo` where the task has `ask`."""

    class Options(MaskablePpoAgent.Options):
        policy: Literal["label"] = "label"

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(settings) | {"rl_epochs": 2, "rl_learning_rate": 0.002}

    def make_policy(self) -> AskingPolicy:
        policy = AskingPolicy()
        policy.critic = make_critic()  # As a part of the policy, it is saved and resumed with it.
        return policy

    def make_method(self, task: Task) -> Method:
        network = LabelActorCritic(
            self.encoder,
            self.policy.get_submodule("critic"),
            AskingExtractor,
            self.config.ask,
            actor=self.policy,
            forecaster=self.forecaster,
            config=self.config,
        )
        return Ppo(self.policy, task, self.config, network, self.options, masks=True)
