"""The agents that act through a `Policy`. Those here differ only in their network."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from htc_gym.agents.episodic import EpisodicAgent
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.encoders.evidence.encoder import EvidenceEncoder
from htc_gym.encoders.networks.base import load_weights, weights_of
from htc_gym.envs.task import Task
from htc_gym.learning.loop import Stage
from htc_gym.learning.self_critical import Trainer
from htc_gym.metrics import selection_score
from htc_gym.policies import hilap
from htc_gym.policies.base import Actor, Encoded, Policy
from htc_gym.policies.placement import PlacementPolicy
from htc_gym.runs.store import State
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.devices import resolve_device, seeded
from htc_gym.utils.progress import log


class PolicyAgent(EpisodicAgent):
    """`falls_back` is whether it returns to its supervised stage where that did better on dev."""

    falls_back: ClassVar[bool] = False
    shares_training: ClassVar[bool] = True

    def __init__(self, config: TrainConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder, resolve_device(config.device))
        # Built on the CPU, so that a seed gives the same starting weights on every device.
        with seeded(config.seed, torch.device("cpu")):
            self.policy = self.network().to(self._backend.device).eval()
        self._reinforced = False

    @abstractmethod
    def network(self) -> Policy: ...

    def reinforce(self, trainer: Trainer, task: Task) -> Stage:
        return trainer.reinforce()

    def fit(self, task: Task, tracker: Tracker) -> list[Stage]:
        self.policy.prepare(task)
        trainer = Trainer(self.policy, task, self.config, tracker)
        stages = [trainer.pretrain()]
        if self.policy.reinforced and self.config.rl_epochs:
            first, weights = stages[0], weights_of(self.policy)
            second = self.reinforce(trainer, task)
            self._reinforced = not (
                self.falls_back and first.dev and selection_score(first.dev) > selection_score(second.dev)
            )
            if not self._reinforced:
                log.info("The supervised stage did better on dev, so the model keeps to that")
                load_weights(self.policy, weights)
            stages.append(second if self._reinforced else Stage(second.name, 0, first.dev))
        self.policy.eval()
        return stages

    def actor(self, features: Features) -> tuple[Actor, Encoded]:
        documents = self.policy.reader(self.encoder, features, self._backend)(self._backend.arange(features.shape[0]))
        encoded = self.policy.encode(documents)
        logits_of = self.policy.action_logits if self._reinforced else self.policy.pretrained_actor(encoded)
        return logits_of, encoded

    def get_state(self) -> State:
        return {"weights": weights_of(self.policy), "reinforced": self._reinforced}

    def set_state(self, state: State) -> None:
        load_weights(self.policy, state["weights"])
        self._reinforced = state["reinforced"]


class FlatAgent(PolicyAgent):
    adds_ancestors = True

    def network(self) -> Policy:
        return hilap.Flat(self.encoder, self.config, self._backend)


class SupervisedHiLAPAgent(PolicyAgent):
    def network(self) -> Policy:
        return hilap.SupervisedHiLAP(self.encoder, self.config, self._backend)


class HiLAPAgent(PolicyAgent):
    def network(self) -> Policy:
        return hilap.HiLAP(self.encoder, self.config, self._backend)


class SelfCriticalAgent(PolicyAgent):
    """The placement policy on evidence, and on any other encoder HiLAP with the flat logits added.

    On a scale it is the flat model instead: there is one choice to make, and F1 cannot reward a near miss.
    """

    falls_back = True
    one_step_on_a_scale: ClassVar[bool] = True

    @classmethod
    def defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        if not on_evidence(settings):
            return {}
        return {"encoder": "evidence", "reward": "rare", "rl_epochs": 2, "rl_learning_rate": 0.01}

    def network(self) -> Policy:
        if isinstance(self.encoder, EvidenceEncoder):
            return PlacementPolicy(self.encoder.taxonomy, self.encoder.shortlist_size, self._backend)
        if self.config.ordered and self.one_step_on_a_scale:
            return hilap.Flat(self.encoder, self.config, self._backend)
        return hilap.ResidualHiLAP(self.encoder, self.config, self._backend)


def on_evidence(settings: Mapping[str, Any]) -> bool:
    return settings.get("encoder", "evidence").partition(":")[0] == "evidence"
