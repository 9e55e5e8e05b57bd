"""One document's review, a question at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from htc_gym.agents.base import Agent
from htc_gym.agents.rollouts.dialogues import DONT_KNOW, NO_QUESTION
from htc_gym.config.settings import AskConfig
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Features
from htc_gym.model.model import Model
from htc_gym.model.scope import are_blank
from htc_gym.training.feedback import check_reply
from htc_gym.utils.errors import InputError

_CODES = {True: 1, False: -1, None: DONT_KNOW}
_ENCODED_AT_ONCE = 512


class Review:
    """The review of one document, driven by its caller. `HTCClassifier.start_review` makes one.

    All that it knows is in `answers`, so a review can be stored as that dict and taken up again by repeating them.

    Args:
        agent: What chooses the questions and the labels.
        features: The document's one row from the agent's encoder.
        terms: The cost, the budget and the chance of a wrong answer.
        settled: What `update` was told of this document, if anything. For each label it is 1, -1, or 0 if open.

    Example:
        >>> import htc_gym
        >>> model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
        >>> review = model.start_review("for the weekend")
        >>> while review.question is not None:
        ...     review.answer(review.question == "Bags")
        >>> review.labels
        ['Bags']
    """

    def __init__(self, agent: Agent, features: Features, terms: AskConfig, settled: np.ndarray | None = None) -> None:
        self._agent, self._features, self._terms, self._taxonomy = agent, features, terms, agent.encoder.taxonomy
        self._answers: dict[int, bool | None] = {}
        self._next: int | None = None
        self._settled = settled

    @property
    def question(self) -> str | None:
        """The id of the label to ask about now, or None if no question is worth its cost or the budget is spent."""
        if self._next is None:
            self._next = NO_QUESTION
            answers, terms = self._as_array(), self._terms
            if len(self._answers) < terms.budget and not answers.all():
                # What was settled before this review costs none of its budget.
                free = np.count_nonzero(answers) - len(self._answers)
                terms = terms.model_copy(update={"budget": terms.budget + free})
                self._next = int(self._agent.choose_questions(self._features, answers, terms)[0])
        return None if self._next == NO_QUESTION else self._taxonomy.labels[self._next]

    @property
    def answers(self) -> dict[str, bool | None]:
        """A copy of the answers so far, by label id, in the order in which they came."""
        return {self._taxonomy.labels[label]: reply for label, reply in self._answers.items()}

    @property
    def labels(self) -> list[str]:
        """The ids of the labels that the document gets if the review ends now, with their ancestors."""
        return list(self.scores)

    @property
    def scores(self) -> dict[str, float]:
        """Those labels, each with the probability that it is right. An agent of your own gives only a ranking.

        Unless the reviewer is expected to err, the answers overrule the model and its limits: a label that was
        confirmed is here, and one that was denied is not, nor is anything below it. A yes outweighs a no above it.
        """
        answers, taxonomy = self._as_array(), self._taxonomy
        logits = self._agent.decide_after(self._features, answers, self._terms).logits
        scores = dict(
            zip(logits.indices.tolist(), special.expit(logits.data.astype(float)).round(4).tolist(), strict=True)
        )
        if not self._terms.error:
            confirmed = taxonomy.close(answers == 1)
            denied = taxonomy.lineage[logits.indices] @ ((answers[0] == -1) & ~confirmed.toarray()[0])
            scores = {label: score for (label, score), out in zip(scores.items(), denied, strict=True) if not out}
            scores |= dict.fromkeys(confirmed.indices.tolist(), 1.0)
        return {taxonomy.labels[label]: scores[label] for label in sorted(scores)}

    def answer(self, reply: bool | None, label: str | None = None) -> None:
        """Take an answer. It counts against the budget, and replaces any earlier one about the same label.

        Args:
            reply: True if the label applies, False if it does not, and None for "don't know".
            label: The id or name of any label. The default is that of `question`.

        Raises:
            InputError: If `reply` is something else, the label is unknown, or there is no question to answer.
        """
        check_reply(reply)
        if (label := self.question if label is None else label) is None:
            raise InputError("this review has no question left. Name the label that the answer is about")
        self._answers.pop(position := self._taxonomy.find(label), None)
        self._answers[position], self._next = None if reply is None else bool(reply), None

    def undo(self) -> None:
        """Take back the last answer, if there is one."""
        if self._answers:
            self._answers.popitem()
            self._next = None

    def _as_array(self) -> np.ndarray:
        answers = np.zeros((1, len(self._taxonomy)), np.int8)
        if self._settled is not None:
            answers[0] = self._settled
            # A new no overrules an old yes below it.
            denied = np.isin(
                np.arange(len(self._settled)), [at for at, reply in self._answers.items() if reply is False]
            )
            answers[0, (self._taxonomy.lineage @ denied) & (self._settled == 1)] = 0
        answers[0, list(self._answers)] = [_CODES[reply] for reply in self._answers.values()]
        return answers


def start_reviews(model: Model, documents: Documents, terms: AskConfig) -> Iterator[Review]:
    """Yield a new review for each document."""
    agent = model.interviewers.for_error(terms.error)
    for rows in documents.batch_rows(_ENCODED_AT_ONCE):
        features: Any = agent.encoder.transform(part := documents.take(rows))
        corrected = dict(zip(*model.corrections.find(part), strict=True))
        for row, is_blank in enumerate(are_blank(part)):
            settled = None
            if row in corrected:
                settled = model.corrections.verdicts(corrected[row], model.taxonomy)
            elif is_blank:
                settled = np.full(len(model.taxonomy), _CODES[False], np.int8)
            yield Review(agent, features[row : row + 1], terms, settled)
