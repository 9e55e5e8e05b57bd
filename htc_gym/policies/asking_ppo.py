"""The policy that asks, as an actor for SB3's MaskablePPO on the Ask env's own observations."""

from typing import Any

import torch
from scipy import sparse
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor
from torch.nn.functional import pad

from htc_gym.config.settings import TrainConfig
from htc_gym.policies.actor_critic import CRITIC_INPUTS, NEVER
from htc_gym.policies.asking import AskingPolicy, describe_questions
from htc_gym.policies.outlook import Forecaster

# The gap in logits between one placement and the next in order, which leaves no real choice among them.
_STEP = 20.0


class AskingExtractor(BaseFeaturesExtractor):
    """Gives `(N, 2L + 1 + critic inputs)` features: the action logits, followed by the inputs of the critic.

    The policy's choice to stop asking goes to the first placement. The others, and STOP, then follow from the belief.
    """

    def __init__(
        self, observation_space: Any, actor: AskingPolicy, forecaster: Forecaster, config: TrainConfig
    ) -> None:
        self._labels = observation_space["placed"].n
        super().__init__(observation_space, 2 * self._labels + 1 + CRITIC_INPUTS)
        assert config.ask is not None
        self.actor, self._forecaster, self._cost, self._fewest = actor, forecaster, config.ask.cost, config.min_labels
        self._levels = forecaster.belief.backend.array(forecaster.belief.taxonomy.levels)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        answers, left = observations["answers"].to(torch.int8), observations["questions_left"].flatten(1).argmax(1)
        evidence = sparse.csr_array(observations["document"].cpu().numpy())
        focus = self._forecaster.belief.focus(evidence, answers.cpu().numpy())
        outlook = self._forecaster(focus, answers.gather(1, focus.labels))
        begun = observations["placed"].bool().any(1)
        costs = torch.full_like(outlook.score, self._cost)
        questions = describe_questions(self._forecaster, outlook, costs, left * ~begun)
        choices = self.actor(questions).masked_fill(~questions.mask, NEVER)
        asks, stop = choices[:, :-1], choices[:, -1:]

        # Likeliest first, and among equals the parent first. STOP comes after the last label at or above the cut.
        by_level = self._levels[focus.labels].argsort(dim=1, stable=True)
        order = by_level.gather(1, outlook.logits.gather(1, by_level).argsort(dim=1, descending=True, stable=True))
        wanted = (outlook.logits >= outlook.cut[:, None]).sum(1, keepdim=True).clamp(min=self._fewest)
        ranks = torch.arange(order.shape[1], device=order.device)
        turns = torch.cat([ranks + (ranks >= wanted), wanted], 1)
        actions = pad(focus.labels.gather(1, order), (0, 1), value=self._labels)
        logits = choices.new_full((len(left), 2 * self._labels + 1), NEVER).scatter(1, actions, stop - _STEP * turns)
        logits = logits.scatter(1, focus.labels.gather(1, questions.columns) + self._labels + 1, asks)

        doubt = (outlook.logits.sigmoid() * (-outlook.logits).sigmoid()).sum(1)
        summary = [
            4 * outlook.score - 3,
            outlook.size.log() - 2,
            doubt.log1p(),
            focus.others.log1p(),
            left * ~begun / 6,
            begun,
        ]
        return torch.cat([logits, torch.stack(summary, 1)], 1)
