"""Self-critical REINFORCE for the policy that asks."""

import math

import torch
from torch import Tensor

from htc_gym.agents.learning.losses import Measures
from htc_gym.agents.learning.minibatches import MinibatchMethod
from htc_gym.agents.learning.self_critical import reinforce
from htc_gym.agents.policies.asking import COST_RANGE, AskingPolicy, Questions, describe_questions
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.policies.question_features import Forecaster, placing_actor
from htc_gym.agents.rollouts.play import play_out, roll_out
from htc_gym.belief.focus import Focus
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.envs.ask_batch import AskBatch
from htc_gym.envs.asking import NOISE_KEYS, simulated_answers
from htc_gym.envs.task import Task

# JOINED A batch of simulated reviews in progress, for training a policy that asks.
# The states whose tensors fit a CPU's cache.
_AT_ONCE = 256


class Reviews:
    """`copies` reviews of each of B documents, within the belief's first focus on it. Review i is of document `i % B`.

    Copies that have asked the same questions share a node, so that the belief is revised once for them all.

    Args:
        replies: Int8 `(B, K)`: the answer that each question would get.
        costs: `(B,)`: what a question costs.
        budgets: `(B,)`: how many may be asked.

    Attributes:
        rows: The numbers of the reviews that are unfinished, ascending.
        questions: `(reviews,)`: how many questions each has asked.
    """

    def __init__(
        self, forecaster: Forecaster, focus: Focus, replies: Tensor, costs: Tensor, budgets: Tensor, copies: int
    ) -> None:
        self._forecaster, self._focus, self._replies = forecaster, focus, replies
        self._costs, self._budgets = costs, budgets
        self.rows = torch.arange(copies * len(replies), device=replies.device)
        self.questions = torch.zeros_like(self.rows)
        self._nodes = self.rows % len(replies)  # For each of `rows`
        self._documents, self._answers = self.rows[: len(replies)], torch.zeros_like(replies)  # For each node
        self._ends = costs.new_zeros(len(self.rows), replies.shape[1] + 2)  # Each review's last logits, cut and score

    def view(self) -> Questions:
        parts, ends = [], []
        for documents, answers in zip(self._documents.split(_AT_ONCE), self._answers.split(_AT_ONCE), strict=True):
            outlook = self._forecaster(self._focus.take(documents), answers)
            left = self._budgets[documents] - answers.count_nonzero(1)
            parts.append(describe_questions(self._forecaster, outlook, self._costs[documents], left))
            ends.append(torch.cat([outlook.logits, outlook.cut[:, None], outlook.score[:, None]], 1))
        self._ends[self.rows] = torch.cat(ends)[self._nodes]
        return Questions(*(torch.cat(part).index_select(0, self._nodes) for part in zip(*parts, strict=True)))

    def advance(self, view: Questions, columns: Tensor) -> None:
        going, size = columns < view.columns.shape[1], self._replies.shape[1]
        asked = view.columns[going].gather(1, columns[going, None])[:, 0]
        self.rows = self.rows[going]
        self.questions[self.rows] += 1
        branches, self._nodes = (self._nodes[going] * size + asked).unique(return_inverse=True)
        parents, asked = branches // size, (branches % size)[:, None]
        self._documents = self._documents[parents]
        self._answers = self._answers[parents].scatter(1, asked, self._replies[self._documents].gather(1, asked))

    def placing_actor(self) -> Actor:
        """Return the actor that places each finished review's labels."""
        labels = self._focus.labels.repeat(len(self._ends) // len(self._replies), 1)
        return placing_actor(labels, self._ends[:, :-2], self._ends[:, -2])

    def expected_scores(self) -> Tensor:
        return self._ends[:, -1]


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
