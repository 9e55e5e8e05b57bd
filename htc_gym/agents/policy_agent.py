"""What the agents with a neural policy share: a supervised stage, and then a stage of reinforcement learning."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy import sparse

from htc_gym.agents.base import Decisions, EpisodicAgent
from htc_gym.agents.learning.loop import Method, Stage, run_stage
from htc_gym.agents.learning.losses import SupervisedLoss
from htc_gym.agents.learning.minibatches import Supervised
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
    """An agent with a neural policy. A subclass needs to give only its `plan`.

    Attributes:
        keeps_better_stage: Whether it returns to its supervised weights if those did better on dev.
    """

    keeps_better_stage = False
    shares_training = True

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, resolve_device(config.device))
        # The policy is built on the CPU, so that a seed gives the same starting weights on every device.
        with seeded(config.seed, torch.device("cpu")):
            plan = self.plan()
        self.policy = plan.policy
        self.policy.to(self._backend.device).eval()
        self.supervised_loss = plan.supervised_loss
        self.documents_per_batch = self.policy.documents_per_batch
        self._reinforcement = plan.reinforcement
        self._reinforced = False  # Whether the weights are those of the stage of reinforcement learning

    @abstractmethod
    def plan(self) -> TrainingPlan:
        """Build a new policy, and say how to train it."""

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        config = self.config
        self.policy.prepare(task)
        supervised = Supervised(self.policy, task, config, self.supervised_loss)
        epochs = config.epochs if self.supervised_loss else 0
        stages = [run_stage(supervised, epochs, config.learning_rate, tracker)]
        if self._reinforcement and config.rl_epochs:
            stages.append(self._reinforce(task, tracker, stages[0]))
        self.policy.eval()
        return stages

    def _reinforce(self, task: Task, tracker: Tracker, supervised: Stage) -> Stage:
        """Run the stage of reinforcement learning, given how the supervised one ended."""
        assert self._reinforcement is not None
        supervised_weights = weights_of(self.policy)
        method = self._reinforcement(self.policy, task, self.config)
        stage = run_stage(method, self.config.rl_epochs, self.config.rl_learning_rate, tracker)
        got_worse = bool(supervised.dev) and selection_score(supervised.dev) > selection_score(stage.dev)
        self._reinforced = not (self.keeps_better_stage and got_worse)
        if self._reinforced:
            return stage
        log.info("The supervised stage did better on dev, so the model keeps to that")
        load_weights(self.policy, supervised_weights)
        return Stage(stage.name, 0, supervised.dev)

    def config_for_refit(self, stages: list[Stage]) -> TrainConfig:
        """Each stage runs for the number of epochs that dev chose."""
        update = {name: stage.epochs for name, stage in zip(("epochs", "rl_epochs"), stages, strict=False)}
        return self.config.model_copy(update=update)

    def make_actor(self, features: Features) -> Actor:
        read = self.policy.reader(self.encoder, features, self._backend)
        encoded = self.policy.encode(read(self._backend.arange(features.shape[0])))
        if self._reinforced:
            return self.policy.as_actor(encoded)
        return self.policy.as_supervised_actor(encoded)

    @torch.no_grad()
    def decide_batch(self, features: Features, gold: sparse.csr_array | None = None) -> Decisions:
        actor = None
        # The one form of rollout that plays on NumPy cannot serve a higher `min_labels`.
        if self._backend.device.type == "cpu" and self.config.min_labels <= 1:
            actor = self.policy.numpy_actor(features)
        if actor is None:
            actor = self.make_actor(features)
        return self.decide_with(actor)

    def get_state(self) -> State:
        return {"weights": weights_of(self.policy), "reinforced": self._reinforced}

    def set_state(self, state: State) -> None:
        load_weights(self.policy, state["weights"])
        self._reinforced = state["reinforced"]
