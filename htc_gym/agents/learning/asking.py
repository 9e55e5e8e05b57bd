"""Self-critical REINFORCE for the policy that asks, on batches of simulated reviews."""

import math

import torch
from torch import Tensor

from htc_gym.agents.learning.losses import Measures
from htc_gym.agents.learning.minibatches import MinibatchMethod
from htc_gym.agents.learning.self_critical import count_env_steps, reinforce
from htc_gym.agents.policies.asking import COST_RANGE, AskingPolicy, Questions, describe_questions
from htc_gym.agents.policies.base import Actor
from htc_gym.agents.policies.question_features import Forecaster, placing_actor
from htc_gym.agents.rollouts.play import play_out, roll_out
from htc_gym.belief.focus import Focus
from htc_gym.config.settings import AskConfig, TrainConfig
from htc_gym.envs.asking import NOISE_KEYS, simulated_answers
from htc_gym.envs.batch import AskBatch
from htc_gym.envs.task import Task

# The number of states whose tensors fit a CPU's cache.
_STATES_PER_BATCH = 256
# So that one policy serves many costs and budgets, these shares of the documents get another cost or a smaller budget.
_OTHER_COST_SHARE = 0.4
_OTHER_BUDGET_SHARE = 0.1
# The share of a return that is the score which the belief expects, in place of the true one. It lowers the variance.
_EXPECTED_SCORE_SHARE = 0.5


class Reviews:
    """`copies` reviews of each of B documents, within the belief's first focus on it. Review i is of document `i % B`.

    Copies that have asked the same questions share a node, so that the belief is revised once for them all.

    Args:
        replies: Int8 `(B, K)`: the answer that each question would get.
        costs: `(B,)`: what a question costs.
        budgets: `(B,)`: how many may be asked.

    Attributes:
        rows: The numbers of the reviews that are unfinished, ascending.
        n_questions: `(reviews,)`: how many questions each has asked.
        expected_scores: `(reviews,)`: what each is expected to score in its latest state.
    """

    def __init__(
        self, forecaster: Forecaster, focus: Focus, replies: Tensor, costs: Tensor, budgets: Tensor, copies: int
    ) -> None:
        self._forecaster = forecaster
        self._focus = focus
        self._replies = replies
        self._costs = costs
        self._budgets = budgets
        self._copies = copies

        n_documents, focus_size = replies.shape
        n_reviews = copies * n_documents
        self.rows = torch.arange(n_reviews, device=replies.device)
        self.n_questions = torch.zeros_like(self.rows)
        self._nodes = self.rows % n_documents  # The node of each of `rows`
        self._node_documents = self.rows[:n_documents]
        self._node_answers = torch.zeros_like(replies)
        # Each review's latest state.
        self._logits = costs.new_zeros(n_reviews, focus_size)
        self._thresholds = costs.new_zeros(n_reviews)
        self.expected_scores = costs.new_zeros(n_reviews)

    def view(self) -> Questions:
        """Return the choice that each unfinished review faces, and record the state that it is in."""
        states = []
        choices = []
        document_batches = self._node_documents.split(_STATES_PER_BATCH)
        answer_batches = self._node_answers.split(_STATES_PER_BATCH)
        for documents, answers in zip(document_batches, answer_batches, strict=True):
            features = self._forecaster(self._focus.take(documents), answers)
            questions_left = self._budgets[documents] - answers.count_nonzero(1)
            states.append(features)
            choices.append(describe_questions(self._forecaster, features, self._costs[documents], questions_left))
        self._logits[self.rows] = self._by_review([state.logits for state in states])
        self._thresholds[self.rows] = self._by_review([state.threshold for state in states])
        self.expected_scores[self.rows] = self._by_review([state.score for state in states])
        return Questions(
            columns=self._by_review([choice.columns for choice in choices]),
            question_inputs=self._by_review([choice.question_inputs for choice in choices]),
            state_inputs=self._by_review([choice.state_inputs for choice in choices]),
            mask=self._by_review([choice.mask for choice in choices]),
        )

    def advance(self, view: Questions, columns: Tensor) -> None:
        """Ask each unfinished review's chosen question. The last column ends the review instead."""
        asks = columns < view.columns.shape[1]
        asked = view.columns[asks].gather(1, columns[asks, None])[:, 0]  # Positions in the focus
        self.rows = self.rows[asks]
        self.n_questions[self.rows] += 1

        # Each distinct pair of a node and a question becomes a new node.
        focus_size = self._replies.shape[1]
        pairs, self._nodes = (self._nodes[asks] * focus_size + asked).unique(return_inverse=True)
        parents = pairs // focus_size
        node_questions = (pairs % focus_size)[:, None]
        self._node_documents = self._node_documents[parents]
        new_answers = self._replies[self._node_documents].gather(1, node_questions)
        self._node_answers = self._node_answers[parents].scatter(1, node_questions, new_answers)

    def placing_actor(self) -> Actor:
        """Return the actor that places each finished review's labels."""
        return placing_actor(self._focus.labels.repeat(self._copies, 1), self._logits, self._thresholds)

    def _by_review(self, node_batches: list[Tensor]) -> Tensor:
        """Turn batches with a row for each node into one tensor with a row for each unfinished review."""
        return torch.cat(node_batches).index_select(0, self._nodes)


class SelfCriticalAsking(MinibatchMethod):
    """Each review's baseline is the mean of the others on its document, the greedy one among them."""

    name = "policy gradient"
    _env: AskBatch

    def __init__(self, policy: AskingPolicy, task: Task, config: TrainConfig, forecaster: Forecaster) -> None:
        super().__init__(policy, task, config, None)
        assert config.ask is not None
        self._forecaster = forecaster
        self._ask = config.ask

    def batch_loss(self, rows: Tensor) -> tuple[Measures, int]:
        env = self._env
        copies = 1 + self._rollouts  # The first is greedy.
        focus = self._forecaster.belief.focus(env.features[rows.cpu().numpy()])
        replies = self._simulate_replies(rows, focus)
        costs, budgets = _draw_costs_and_budgets(self._ask, rows)
        reviews = Reviews(self._forecaster, focus, replies, costs, budgets, copies)
        choices = play_out(reviews, self.policy, len(rows))
        assert choices is not None
        placed = roll_out(reviews.placing_actor(), env.rules)

        # These are all `(copies, B)`.
        n_questions = reviews.n_questions.view(copies, -1)
        spent = costs * n_questions
        returns = env.score_rollout(rows, placed.episodes, placed.labels, copies) - spent
        targets = returns
        if env.reward.function is None:  # The belief cannot forecast the user's own score.
            expected_returns = reviews.expected_scores.view(copies, -1) - spent
            targets = returns.lerp(expected_returns, _EXPECTED_SCORE_SHARE)
        baselines = (targets.sum(0) - targets) / (copies - 1)
        advantages = (targets - baselines).flatten()[choices.episodes]
        measures = reinforce(self.policy, choices, returns, advantages, self.config.entropy_weight)

        steps = int(n_questions.sum()) + count_env_steps(placed.steps, n_questions.numel(), env.rules.stop)
        measures["rollout/ep_len_mean"] = torch.tensor(steps / n_questions.numel())
        measures["rollout/questions"] = n_questions[1:].float().mean()
        return measures, steps

    def _simulate_replies(self, rows: Tensor, focus: Focus) -> Tensor:
        """Return the int8 `(B, K)` answers that a reviewer would give about the labels in focus."""
        truths = self._env.all_truths.dense(rows).gather(1, focus.labels)
        noise_keys = torch.randint_like(rows, NOISE_KEYS)[:, None]
        return simulated_answers(truths, noise_keys, focus.labels, self._ask.error_rates).to(torch.int8)


def _draw_costs_and_budgets(ask: AskConfig, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return a cost and a budget for each of `rows`. Most are those of `ask`."""
    other_cost_draw, cost_draw, other_budget_draw, budget_draw = torch.rand(4, len(rows), device=rows.device)
    log_factors = (2 * cost_draw - 1) * math.log(COST_RANGE)
    costs = ask.cost * (log_factors * (other_cost_draw < _OTHER_COST_SHARE)).exp()
    smaller_budgets = (budget_draw * ask.budget).ceil()
    budgets = torch.where(other_budget_draw < _OTHER_BUDGET_SHARE, smaller_budgets, ask.budget)
    return costs, budgets.long()
