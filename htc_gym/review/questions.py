"""One document's review, a question at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse, special

from htc_gym.agents.base import Agent
from htc_gym.agents.rollouts.dialogues import DONT_KNOW, NO_QUESTION
from htc_gym.config.settings import AskConfig
from htc_gym.corpus import Documents
from htc_gym.encoders.base import Features
from htc_gym.model.full_codes import full_codes, stops_short
from htc_gym.model.llm_answers import SHARE_OF_OTHERS
from htc_gym.model.model import Model
from htc_gym.model.record import MODEL, PERSON
from htc_gym.model.scope import are_blank
from htc_gym.sparse.rows import values_on, with_values
from htc_gym.training.feedback import check_reply
from htc_gym.utils.errors import InputError

_YES = 1
_NO = -1
_CODES = {True: _YES, False: _NO, None: DONT_KNOW}
_BATCH_SIZE = 512


class Review:
    """The review of one document, driven by its caller. `HTCClassifier.start_review` makes one.

    All that it knows is in `answers`, so a review can be stored as that dict and taken up again by repeating them.

    Args:
        agent: What chooses the questions and the labels.
        features: The document's one row from the agent's encoder.
        terms: The cost, the budget and the probability of a wrong answer.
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
        self._agent = agent
        self._features = features
        self._terms = terms
        self._settled = settled
        self._taxonomy = agent.encoder.taxonomy
        self._answers: dict[int, bool | None] = {}
        self._next_label: int | None = None  # None until a question is chosen for the present answers

    @property
    def question(self) -> str | None:
        """The id of the label to ask about now, or None if no question is worth its cost or the budget is spent."""
        if self._next_label is None:
            self._next_label = self._choose_question()
        if self._next_label == NO_QUESTION:
            return None
        return self._taxonomy.labels[self._next_label]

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
        answers = self._as_array()
        logits = self._agent.decide_after(self._features, answers, self._terms).logits
        if self._agent.config.level and stops_short(logits, self._taxonomy)[0]:
            logits = self._with_full_code(logits, answers)
        probabilities = special.expit(logits.data.astype(float)).round(4)
        scores = dict(zip(logits.indices.tolist(), probabilities.tolist(), strict=True))
        if self._terms.error_rates.is_perfect:
            scores = self._overruled(scores, answers)
        return {self._taxonomy.labels[label]: scores[label] for label in sorted(scores)}

    @property
    def source(self) -> str:
        """Who the labels are from: "person" if one has said yes to them all, and else "model"."""
        confirmed = self._taxonomy.close(self._as_array() == _YES).indices
        labels = {self._taxonomy.index[label] for label in self.scores}
        return PERSON if labels and labels <= set(confirmed.tolist()) else MODEL

    def answer(self, reply: bool | None, label: str | None = None) -> None:
        """Take an answer. It counts against the budget, and replaces any earlier one about the same label.

        Args:
            reply: True if the label applies, False if it does not, and None for "don't know".
            label: The id or name of any label. The default is that of `question`.

        Raises:
            InputError: If `reply` is something else, the label is unknown, or there is no question to answer.
        """
        check_reply(reply)
        if label is None:
            label = self.question
        if label is None:
            raise InputError("this review has no question left. Name the label that the answer is about")
        if not reply and self._taxonomy.standing_for(label):
            raise InputError(f"{label!r} is below the level of this run, so only a yes about it says anything")
        position = self._taxonomy.find(label)
        self._answers.pop(position, None)  # So that the new answer comes last
        self._answers[position] = None if reply is None else bool(reply)
        self._next_label = None

    def undo(self) -> None:
        """Take back the last answer, if there is one."""
        if self._answers:
            self._answers.popitem()
            self._next_label = None

    def _choose_question(self) -> int:
        """Return the label to ask about, or `NO_QUESTION`."""
        answers = self._as_array()
        if len(self._answers) >= self._terms.budget or answers.all():
            return NO_QUESTION
        # What was settled before this review costs none of its budget.
        free_answers = np.count_nonzero(answers) - len(self._answers)
        terms = self._terms.model_copy(update={"budget": self._terms.budget + free_answers})
        return int(self._agent.choose_questions(self._features, answers, terms)[0])

    def _with_full_code(self, logits: sparse.csr_array, answers: np.ndarray) -> sparse.csr_array:
        """Take the labels down to the run's level, around any that were denied. Those placed keep their logits."""
        _, all_logits = self._agent.predict(self._features)
        all_logits[0, logits.indices] = logits.data
        kept = np.zeros(all_logits.shape, bool)
        kept[0, logits.indices] = True
        verdicts = np.where(answers == _NO, -1, 0)
        return full_codes(kept, all_logits, verdicts, self._taxonomy)

    def _overruled(self, scores: dict[int, float], answers: np.ndarray) -> dict[int, float]:
        """Return the scores without the denied labels and their descendants, and with 1 for the confirmed ones."""
        confirmed = self._taxonomy.close(answers == _YES)
        is_denied = (answers[0] == _NO) & ~confirmed.toarray()[0]
        is_ruled_out = self._taxonomy.lineage @ is_denied
        kept = {label: score for label, score in scores.items() if not is_ruled_out[label]}
        return kept | dict.fromkeys(confirmed.indices.tolist(), 1.0)

    def _as_array(self) -> np.ndarray:
        """Return the int8 `(1, L)` codes of the answers and of what was settled before, with 0 for an open label."""
        answers = np.zeros((1, len(self._taxonomy)), np.int8)
        if self._settled is not None:
            answers[0] = self._settled
            # A new no overrules an old yes below it.
            is_denied = np.zeros(len(self._taxonomy), bool)
            for label, reply in self._answers.items():
                is_denied[label] = reply is False
            is_ruled_out = self._taxonomy.lineage @ is_denied
            answers[0, is_ruled_out & (self._settled == _YES)] = 0
        for label, reply in self._answers.items():
            answers[0, label] = _CODES[reply]
        return answers


def _with_llm_scores(evidence: sparse.csr_array, scores: sparse.csr_array) -> sparse.csr_array:
    """Return the evidence with the scores that a language model has had a say in. Each row keeps its shortlist."""
    values = values_on(evidence, scores)
    return with_values(evidence, np.where(values > 0, values, evidence.data * SHARE_OF_OTHERS).astype(evidence.dtype))


def start_reviews(model: Model, documents: Documents, terms: AskConfig) -> Iterator[Review]:
    """Yield a new review for each document."""
    agent = model.interviewers.for_reviewer(terms.error_rates)
    for rows in documents.batch_rows(_BATCH_SIZE):
        batch = documents.take(rows)
        features: Any = agent.encoder.transform(batch)
        if model.llm is not None and agent.encoder.gives_shortlists:
            features = _with_llm_scores(features, model.llm.with_shortlists(batch, features))
        corrected_rows, positions = model.record.find(batch)
        correction_of_row = dict(zip(corrected_rows, positions, strict=True))
        for row, is_blank in enumerate(are_blank(batch)):
            settled = None
            if row in correction_of_row:
                settled = model.record.verdicts(correction_of_row[row], model.taxonomy)
            elif is_blank:
                settled = np.full(len(model.taxonomy), _NO, np.int8)
            yield Review(agent, features[row : row + 1], terms, settled)
