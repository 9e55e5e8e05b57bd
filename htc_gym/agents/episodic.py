"""Agents that predict by playing one greedy episode, which can then be explained step by step."""

import numpy as np
import torch

from htc_gym.agents.base import Agent, Decisions
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.rollouts.play import predict_greedily, roll_out
from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.base import Encoder, Features
from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import NUMPY, Backend, backend_of, take_flat


class EpisodicAgent(Agent):
    """A subclass gives `make_actor`. Since it plays under the env's rules, it obeys the limits on labels."""

    def __init__(self, config: TrainConfig, encoder: Encoder, device: torch.device | None = None) -> None:
        super().__init__(config, encoder)
        self._backend = Backend(device or torch.device("cpu"))
        self.rules = Rules(encoder.taxonomy, config, self._backend)

    @torch.no_grad()
    def predict(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        return predict_greedily(self.make_actor(features), self.rules)

    def decide_with(self, actor: Actor) -> Decisions:
        """Play one greedy episode. An actor that names candidates decides without any array as wide as the taxonomy."""
        if actor.candidates is None or actor.label_logits is None:
            return self._as_decisions(*predict_greedily(actor, self.rules))
        backend = backend_of(actor.candidates)
        with torch.inference_mode():
            rollout = roll_out(actor, self.rules.on_numpy if backend is NUMPY else self.rules)
        # No candidate's logit is above a parent's, so they need no cap. `min_labels` can force a label off the list.
        places, listed = backend.find_in_rows(actor.candidates, rollout.episodes, rollout.labels)
        logits = rollout.as_matrix(backend.xp.where(listed, take_flat(actor.label_logits, places), -np.inf))
        return Decisions(logits, weighed=(backend.to_numpy(actor.label_logits), backend.to_numpy(actor.candidates)))
