"""The policy that asks, as an actor for SB3's MaskablePPO on the Ask env's own observations."""

from typing import Any

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy, MaskableMultiInputActorCriticPolicy
from scipy import sparse
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import ConstantSchedule
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from htc_gym.agents.policies.asking import AskingPolicy, describe_questions
from htc_gym.agents.policies.base import Encoded, Policy, View
from htc_gym.agents.policies.question_features import Forecaster
from htc_gym.agents.policies.sb3_extractor import EncoderExtractor
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.envs import spaces

# JOINED The two networks of the PPO agents. SB3 trains each as one of its policies, and we roll it out as one of ours.
CRITIC_INPUTS, _CRITIC_HIDDEN = 6, 64
NEVER = -1e4


class StockMlp(Policy):
    """SB3's MultiInputPolicy: an MLP with one output for each action."""

    def __init__(self, encoder: Encoder, config: TrainConfig, layers: list[int]) -> None:
        super().__init__()
        stock = MaskableMultiInputActorCriticPolicy(
            *_spaces(encoder),
            net_arch=layers,
            features_extractor_class=EncoderExtractor,
            features_extractor_kwargs={"encoder": encoder, "config": config},
        )
        self.base: Any = stock.features_extractor.base
        self.mlp, self.actor, self.critic = stock.mlp_extractor, stock.action_net, stock.value_net
        # In a tuple, since as a part of this module its weights would be saved under several names.
        self._stock = (stock,)

    def sb3(self) -> MaskableActorCriticPolicy:
        return self._stock[0]

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        if self.base is None:
            return Encoded(observations["document"], None)
        reading = self.base(observations)
        return Encoded(reading.embedding, None, flat_loss=reading.loss)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        state = [view.placed, one_hot(view.current, view.mask.shape[1])]
        return self.actor(
            self.mlp.forward_actor(torch.cat([encoded.features.index_select(0, view.documents), *state], 1))
        )


class LabelScoring(MaskableActorCriticPolicy):
    """One of our policies as PPO's actor, beside a critic. The extractor, built from `parts`, feeds both."""

    def __init__(
        self,
        encoder: Encoder,
        critic: nn.Module,
        extractor: type[BaseFeaturesExtractor],
        ask: AskConfig | None = None,
        **parts: Any,
    ) -> None:
        super().__init__(*_spaces(encoder, ask), features_extractor_class=extractor, features_extractor_kwargs=parts)
        self.value_net = critic  # type: ignore[assignment]

    def _build(self, lr_schedule: Any) -> None:
        # The extractor gives the action logits already. SB3's own last layer would add L by L weights.
        self.mlp_extractor, self.action_net = _SplitActorCritic(), nn.Identity()  # type: ignore[assignment]


def label_critic() -> nn.Module:
    first, second = nn.Linear(CRITIC_INPUTS, _CRITIC_HIDDEN), nn.Linear(_CRITIC_HIDDEN, _CRITIC_HIDDEN)
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), nn.Linear(_CRITIC_HIDDEN, 1))


class PolicyExtractor(BaseFeaturesExtractor):
    """Gives `(N, L + 1 + critic inputs)` features: the action logits, followed by the inputs of the critic."""

    def __init__(self, observation_space: Any, actor: Policy) -> None:
        super().__init__(observation_space, int(observation_space["current"].n) + CRITIC_INPUTS)
        self.actor = actor

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        encoded, placed = self.actor.encode(observations), observations["placed"].bool()
        assert encoded.label_logits is not None
        rows, current = torch.arange(len(placed), device=placed.device), observations["current"].flatten(1).argmax(1)
        if encoded.candidates is not None:
            placed = placed.gather(1, encoded.candidates)
        logits = self.actor.action_logits(encoded, View(rows, current, placed, pad(~placed, (0, 1), value=True)))
        if encoded.candidates is not None:
            labels = observations["placed"].shape[1]
            actions = pad(encoded.candidates, (0, 1), value=labels)
            logits = logits.new_full((len(rows), labels + 1), NEVER).scatter(1, actions, logits)

        probabilities = encoded.label_logits.detach().sigmoid()
        count, held, total = placed.sum(1), (probabilities * placed).sum(1), probabilities.sum(1)
        doubts = [(probabilities * (1 - probabilities) * part).sum(1) for part in (placed, ~placed)]
        summary = torch.stack([count, held, total - held, *doubts], 1).clamp(min=0).log1p()
        return torch.cat([logits, summary, (2 * held / (count + total + 1e-4))[:, None]], 1)


class _SplitActorCritic(nn.Module):
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: Tensor) -> Tensor:
        return features[:, :-CRITIC_INPUTS]

    def forward_critic(self, features: Tensor) -> Tensor:
        return features[:, -CRITIC_INPUTS:]


def _spaces(encoder: Encoder, ask: AskConfig | None = None) -> tuple[Any, Any, Any]:
    """Return the first three arguments of an SB3 policy. Our optimizer replaces SB3's, so the rate is unused."""
    return spaces.observation_space(encoder, ask), spaces.action_space(encoder, ask), ConstantSchedule(0)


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
