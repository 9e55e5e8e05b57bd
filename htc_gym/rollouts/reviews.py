"""A batch of simulated reviews in progress, for training a policy that asks."""

import torch
from torch import Tensor

from htc_gym.belief.focus import Focus
from htc_gym.policies.asking import Questions, describe_questions
from htc_gym.policies.base import Actor
from htc_gym.policies.outlook import Forecaster, placing_actor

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
