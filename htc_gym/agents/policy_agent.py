"""What the agents with a neural policy share: a supervised stage, and then a stage of reinforcement learning."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy import sparse

from htc_gym.agents.base import Decisions
from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.agents.learning.loop import Method, Stage, run_stage
from htc_gym.agents.learning.losses import SupervisedLoss
from htc_gym.agents.learning.supervised import Supervised
from htc_gym.agents.policies.base import Actor, Policy
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.task import Task
from htc_gym.metrics import selection_score
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.devices import resolve_device, seeded
from htc_gym.utils.progress import log


class TrainingPlan(NamedTuple):
    """A new policy, and how to train it."""

    policy: Policy
    supervised_loss: SupervisedLoss | None  # None skips the supervised epochs
    reinforcement: Callable[[Policy, Task, TrainConfig], Method] | None = None  # None ends training after them


class PolicyAgent(EpisodicAgent):
    """An agent that needs to give only its `plan`.

    Attributes:
        keeps_better_stage: Whether it returns to its supervised weights if those did better on dev.
    """

    keeps_better_stage = False
    shares_training = True

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, resolve_device(config.device))
        # The policy is built on the CPU, so that a seed gives the same starting weights on every device.
        with seeded(config.seed, torch.device("cpu")):
            self.policy, self.supervised_loss, self._reinforcement = self.plan()
        self.policy.to(self._backend.device).eval()
        self.documents_per_batch, self._reinforced = self.policy.documents_per_batch, False

    @abstractmethod
    def plan(self) -> TrainingPlan: ...

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        policy, config = self.policy, self.config
        policy.prepare(task)
        supervised = Supervised(policy, task, config, self.supervised_loss)
        stages = [run_stage(supervised, config.epochs if self.supervised_loss else 0, config.learning_rate, tracker)]
        if self._reinforcement and config.rl_epochs:
            first, weights = stages[0], weights_of(policy)
            method = self._reinforcement(policy, task, config)
            second = run_stage(method, config.rl_epochs, config.rl_learning_rate, tracker)
            got_worse = first.dev and selection_score(first.dev) > selection_score(second.dev)
            self._reinforced = not (self.keeps_better_stage and got_worse)
            if not self._reinforced:
                log.info("The supervised stage did better on dev, so the model keeps to that")
                load_weights(policy, weights)
            stages.append(second if self._reinforced else Stage(second.name, 0, first.dev))
        policy.eval()
        return stages

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        """Each stage runs for the number of epochs that dev chose."""
        chosen = zip(("epochs", "rl_epochs"), (stage.epochs for stage in stages), strict=False)
        return self.config.model_copy(update=dict(chosen))

    def make_actor(self, features: Features) -> Actor:
        documents = self.policy.reader(self.encoder, features, self._backend)(self._backend.arange(features.shape[0]))
        encoded = self.policy.encode(documents)
        return self.policy.as_actor(encoded) if self._reinforced else self.policy.as_supervised_actor(encoded)

    @torch.no_grad()
    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        # The one form of rollout that plays on NumPy cannot serve a higher `min_labels`.
        on_numpy = self._backend.device.type == "cpu" and self.config.min_labels <= 1
        return self.decide_with((on_numpy and self.policy.numpy_actor(features)) or self.make_actor(features))

    def get_state(self) -> State:
        return {"weights": weights_of(self.policy), "reinforced": self._reinforced}

    def set_state(self, state: State) -> None:
        load_weights(self.policy, state["weights"])
        self._reinforced = state["reinforced"]
