"""The networks of the PPO agents. SB3's MaskablePPO trains each as one of its policies, and we roll it out as ours."""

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
from htc_gym.agents.policies.question_features import Forecaster, QuestionFeatures
from htc_gym.agents.policies.sb3_extractor import EncoderExtractor
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.encoders.base import Encoder
from htc_gym.envs import spaces

_N_CRITIC_INPUTS = 6
_CRITIC_HIDDEN_SIZE = 64
# The logit of an action that is never to be taken.
_MASKED_LOGIT = -1e4
# The gap in logits between one placement and the next in order, which leaves no real choice among them.
_PLACEMENT_LOGIT_GAP = 20.0
# SB3's policies need a learning rate. It is unused, since our optimizer replaces SB3's.
_UNUSED_SCHEDULE = ConstantSchedule(0)


class MlpPolicy(Policy):
    """SB3's MultiInputPolicy as one of our policies: an MLP with one output for each action."""

    def __init__(self, encoder: Encoder, config: TrainConfig, layers: list[int]) -> None:
        super().__init__()
        sb3_policy = MaskableMultiInputActorCriticPolicy(
            spaces.observation_space(encoder, None),
            spaces.action_space(encoder, None),
            _UNUSED_SCHEDULE,
            net_arch=layers,
            features_extractor_class=EncoderExtractor,
            features_extractor_kwargs={"encoder": encoder, "config": config},
        )
        self.base: Any = sb3_policy.features_extractor.base
        self.mlp = sb3_policy.mlp_extractor
        self.actor = sb3_policy.action_net
        self.critic = sb3_policy.value_net
        # In a tuple, since as a part of this module its weights would be saved under several names.
        self._sb3_policy = (sb3_policy,)

    def as_sb3_policy(self) -> MaskableActorCriticPolicy:
        return self._sb3_policy[0]

    def encode(self, observations: dict[str, Tensor]) -> Encoded:
        if self.base is None:
            return Encoded(observations["document"], None)
        reading = self.base(observations)
        return Encoded(reading.embedding, None, flat_loss=reading.loss)

    def action_logits(self, encoded: Encoded, view: View) -> Tensor:
        documents = encoded.features.index_select(0, view.documents)
        current = one_hot(view.current, view.mask.shape[1])
        inputs = torch.cat([documents, view.placed, current], 1)
        return self.actor(self.mlp.forward_actor(inputs))


class LabelActorCritic(MaskableActorCriticPolicy):
    """An SB3 policy whose actor is one of our policies, which share their weights among labels.

    Args:
        critic: What `make_critic` returned.
        extractor: The class of a features extractor that gives the action logits, and then the critic's inputs.
        **extractor_arguments: Its arguments, which include our policy.
    """

    def __init__(
        self,
        encoder: Encoder,
        critic: nn.Module,
        extractor: type[BaseFeaturesExtractor],
        ask: AskConfig | None = None,
        **extractor_arguments: Any,
    ) -> None:
        super().__init__(
            spaces.observation_space(encoder, ask),
            spaces.action_space(encoder, ask),
            _UNUSED_SCHEDULE,
            features_extractor_class=extractor,
            features_extractor_kwargs=extractor_arguments,
        )
        self.value_net = critic  # type: ignore[assignment]

    def _build(self, lr_schedule: Any) -> None:
        self.mlp_extractor = _SplitActorCritic()  # type: ignore[assignment]
        # The extractor gives the action logits already. SB3's own last layer would add L by L weights.
        self.action_net = nn.Identity()


class _SplitActorCritic(nn.Module):
    """Splits an extractor's features into the action logits and the critic's inputs."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: Tensor) -> Tensor:
        return features[:, :-_N_CRITIC_INPUTS]

    def forward_critic(self, features: Tensor) -> Tensor:
        return features[:, -_N_CRITIC_INPUTS:]


def make_critic() -> nn.Module:
    """Return a new value network for `LabelActorCritic`."""
    return nn.Sequential(
        nn.Linear(_N_CRITIC_INPUTS, _CRITIC_HIDDEN_SIZE),
        nn.Tanh(),
        nn.Linear(_CRITIC_HIDDEN_SIZE, _CRITIC_HIDDEN_SIZE),
        nn.Tanh(),
        nn.Linear(_CRITIC_HIDDEN_SIZE, 1),
    )


class PolicyExtractor(BaseFeaturesExtractor):
    """Gives `(N, L + 1 + critic inputs)` features: the action logits, followed by the inputs of the critic."""

    def __init__(self, observation_space: Any, actor: Policy) -> None:
        super().__init__(observation_space, int(observation_space["current"].n) + _N_CRITIC_INPUTS)
        self.actor = actor

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        encoded = self.actor.encode(observations)
        assert encoded.label_logits is not None
        placed = observations["placed"].bool()
        n_states, n_labels = placed.shape
        if encoded.candidates is not None:
            placed = placed.gather(1, encoded.candidates)
        view = View(
            documents=torch.arange(n_states, device=placed.device),
            current=_from_one_hot(observations["current"]),
            placed=placed,
            mask=pad(~placed, (0, 1), value=True),
        )
        logits = self.actor.action_logits(encoded, view)
        if encoded.candidates is not None:
            actions = pad(encoded.candidates, (0, 1), value=n_labels)
            logits = logits.new_full((n_states, n_labels + 1), _MASKED_LOGIT).scatter(1, actions, logits)
        critic_inputs = self._critic_inputs(encoded.label_logits.detach().sigmoid(), placed)
        return torch.cat([logits, critic_inputs], 1)

    @staticmethod
    def _critic_inputs(probabilities: Tensor, placed: Tensor) -> Tensor:
        n_placed = placed.sum(1)
        expected_right = (probabilities * placed).sum(1)
        expected_gold = probabilities.sum(1)
        variances = probabilities * (1 - probabilities)
        totals = [
            n_placed,
            expected_right,
            expected_gold - expected_right,
            (variances * placed).sum(1),
            (variances * ~placed).sum(1),
        ]
        expected_f1 = 2 * expected_right / (n_placed + expected_gold + 1e-4)
        return torch.cat([torch.stack(totals, 1).clamp(min=0).log1p(), expected_f1[:, None]], 1)


class AskingExtractor(BaseFeaturesExtractor):
    """Runs the policy that asks on the Ask env's own observations.

    It gives `(N, 2L + 1 + critic inputs)` features: the action logits, followed by the inputs of the critic. The
    policy's choice to stop asking goes to the first placement. The others, and STOP, then follow from the belief.
    """

    def __init__(
        self, observation_space: Any, actor: AskingPolicy, forecaster: Forecaster, config: TrainConfig
    ) -> None:
        n_labels = observation_space["placed"].n
        super().__init__(observation_space, 2 * n_labels + 1 + _N_CRITIC_INPUTS)
        assert config.ask is not None
        self.actor = actor
        self._n_labels = n_labels
        self._forecaster = forecaster
        self._cost = config.ask.cost
        self._min_labels = config.min_labels
        self._levels = forecaster.belief.backend.array(forecaster.belief.taxonomy.levels)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        answers = observations["answers"].to(torch.int8)
        evidence = sparse.csr_array(observations["document"].cpu().numpy())
        focus = self._forecaster.belief.focus(evidence, answers.cpu().numpy())
        features = self._forecaster(focus, answers.gather(1, focus.labels))
        # It asks nothing once it has placed a label.
        has_placed = observations["placed"].bool().any(1)
        questions_left = _from_one_hot(observations["questions_left"]) * ~has_placed
        costs = torch.full_like(features.score, self._cost)
        questions = describe_questions(self._forecaster, features, costs, questions_left)
        choices = self.actor(questions).masked_fill(~questions.mask, _MASKED_LOGIT)
        question_logits = choices[:, :-1]
        stop_asking_logit = choices[:, -1:]

        placing_actions, turns = self._placement_order(features)
        asking_actions = focus.labels.gather(1, questions.columns) + self._n_labels + 1
        logits = choices.new_full((len(choices), 2 * self._n_labels + 1), _MASKED_LOGIT)
        logits = logits.scatter(1, placing_actions, stop_asking_logit - _PLACEMENT_LOGIT_GAP * turns)
        logits = logits.scatter(1, asking_actions, question_logits)

        total_variance = (features.logits.sigmoid() * (-features.logits).sigmoid()).sum(1)
        critic_inputs = [
            4 * features.score - 3,
            features.denominator.log() - 2,
            total_variance.log1p(),
            focus.others.log1p(),
            questions_left / 6,
            has_placed,
        ]
        return torch.cat([logits, torch.stack(critic_inputs, 1)], 1)

    def _placement_order(self, features: QuestionFeatures) -> tuple[Tensor, Tensor]:
        """Return the `(N, K + 1)` actions that place the labels in focus or STOP, and the turn of each.

        The likeliest label is first, and among equals the parent. STOP comes after the last predicted label.
        """
        labels = features.focus.labels
        by_level = self._levels[labels].argsort(dim=1, stable=True)
        by_logit = features.logits.gather(1, by_level).argsort(dim=1, descending=True, stable=True)
        order = by_level.gather(1, by_logit)
        actions = pad(labels.gather(1, order), (0, 1), value=self._n_labels)

        stop_turn = features.predicted.sum(1, keepdim=True).clamp(min=self._min_labels)
        ranks = torch.arange(order.shape[1], device=order.device)
        label_turns = ranks + (ranks >= stop_turn)
        return actions, torch.cat([label_turns, stop_turn], 1)


def _from_one_hot(observation: Tensor) -> Tensor:
    """Return the `(N,)` values of a discrete observation, which SB3 has made one-hot."""
    return observation.flatten(1).argmax(1)
