"""Self-critical REINFORCE for the policy that asks."""

import math

import torch
from torch import Tensor

from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.envs.ask_batch import AskBatch
from htc_gym.envs.asking import NOISE_KEYS, simulated_answers
from htc_gym.envs.task import Task
from htc_gym.learning.losses import Measures
from htc_gym.learning.minibatches import MinibatchMethod
from htc_gym.learning.self_critical import reinforce
from htc_gym.policies.asking import COST_RANGE, AskingPolicy
from htc_gym.policies.outlook import Forecaster
from htc_gym.rollouts.play import play_out, roll_out
from htc_gym.rollouts.reviews import Reviews

# So that one policy serves many terms, this share of the documents gets another cost, and that one a smaller budget.
_OTHER_COSTS, _OTHER_BUDGETS = 0.4, 0.1
# The share of a return that is the score which the belief expects, in place of the true one. It lowers the variance.
_EXPECTED_SHARE = 0.5


class LearningToAsk(MinibatchMethod):
    """Each review is compared with the mean of the others on its document, the greedy one among them."""

    name = "policy gradient"
    _env: AskBatch

    def __init__(self, policy: AskingPolicy, task: Task, config: TrainConfig, forecaster: Forecaster) -> None:
        super().__init__(policy, task, config, None)
        assert config.ask is not None
        self._forecaster, self._ask = forecaster, config.ask

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        env, copies = self._env, 1 + self._rollouts
        focus = self._forecaster.belief.focus(env.features[rows.cpu().numpy()])
        truths = env.all_truths.dense(rows).gather(1, focus.labels)
        replies = simulated_answers(
            truths, torch.randint_like(rows, NOISE_KEYS)[:, None], focus.labels, self._ask.error
        )
        costs, budgets = _draw_terms(self._ask, rows)
        reviews = Reviews(self._forecaster, focus, replies.to(torch.int8), costs, budgets, copies)
        choices = play_out(reviews, self.policy, len(rows))
        assert choices is not None

        placed = roll_out(reviews.placing_actor(), env.rules)
        questions = reviews.questions.view(copies, -1)
        returns = env.score_rollout(rows, placed.episodes, placed.labels, copies) - costs * questions
        aims = returns
        if env.reward.function is None:  # The belief cannot foresee the user's own score.
            aims = aims.lerp(reviews.expected_scores().view(copies, -1) - costs * questions, _EXPECTED_SHARE)
        advantages = aims - (aims.sum(0) - aims) / (copies - 1)
        measures = reinforce(self.policy, choices, returns, advantages, self.config.entropy_weight)
        steps = len(choices.episodes) + int((placed.episodes >= len(rows)).sum())
        measures["rollout/ep_len_mean"] = torch.tensor(steps / questions[1:].numel())
        return measures | {"rollout/questions": questions[1:].float().mean()}, steps


def _draw_terms(ask: AskConfig, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return a cost and a budget for each of `rows`."""
    other_cost, spread, other_budget, share = torch.rand(4, len(rows), device=rows.device)
    costs = ask.cost * ((2 * spread - 1) * math.log(COST_RANGE) * (other_cost < _OTHER_COSTS)).exp()
    return costs, torch.where(other_budget < _OTHER_BUDGETS, (share * ask.budget).ceil(), ask.budget).long()
