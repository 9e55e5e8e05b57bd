"""A language model's part of the record: what it said about which document, and the labels that follow from that.

A person's word overrules the model. A language model's is only evidence, which training/weighing.py combines with the
model's own. Shapes use M for the answered documents, N for any others and L for labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.model.record import LLM, positions_of
from htc_gym.runs.store import State
from htc_gym.sparse.rows import with_rows
from htc_gym.taxonomy import Taxonomy, indicator, marked

# The labels that were no candidates keep their order, below those that were.
SHARE_OF_OTHERS = 1e-4


class Answer(NamedTuple):
    """The label ids that a language model chose for one document."""

    key: int  # The document's hash
    offered: list[str]  # Empty if it may have seen any label
    chosen: list[str]
    time: int  # Seconds since 1970, or 0 if that is not known


class LLMFeedback(NamedTuple):
    """What one language model chose. An answer counts if the run or the feedback has its document."""

    name: str
    answers: list[Answer]


@dataclass(frozen=True, eq=False)
class LLMAnswers:
    """One language model's latest answer about each of M documents, with the fields of `Answer` as arrays."""

    name: str
    keys: np.ndarray  # Uint64 (M,), ascending
    offered: sparse.csr_array  # Bool (M, L)
    chosen: sparse.csr_array  # Bool (M, L)
    times: np.ndarray

    @classmethod
    def of(cls, name: str, answers: Iterable[Answer], taxonomy: Taxonomy) -> Self:
        """Of several about one document, the last counts. One that names a label outside the taxonomy is left out."""
        index = taxonomy.index
        by_key = {each.key: each for each in answers if all(label in index for label in each.offered + each.chosen)}
        rows = [by_key[key] for key in sorted(by_key)]

        def matrix(lists: Sequence[list[str]]) -> sparse.csr_array:
            return indicator([sorted({index[label] for label in labels}) for labels in lists], len(taxonomy))

        return cls(
            name=name,
            keys=np.array([row.key for row in rows], np.uint64),
            offered=matrix([row.offered for row in rows]),
            chosen=matrix([row.chosen for row in rows]),
            times=np.array([row.time for row in rows], np.int64),
        )

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.name, self.keys[rows], self.offered[rows], self.chosen[rows], self.times[rows])

    def at(self, position: int, taxonomy: Taxonomy) -> Answer:
        offered = [taxonomy.labels[label] for label in marked(self.offered, position)]
        chosen = [taxonomy.labels[label] for label in marked(self.chosen, position)]
        return Answer(int(self.keys[position]), offered, chosen, int(self.times[position]))

    def followed_by(self, later: "LLMAnswers") -> "LLMAnswers":
        """Return the latest answer of both about each document. Another language model's replace these altogether."""
        if later.name != self.name:
            return later
        keys = np.concatenate([later.keys, self.keys])
        times = np.concatenate([later.times, self.times])
        offered = sparse.vstack([later.offered, self.offered], format="csr")
        chosen = sparse.vstack([later.chosen, self.chosen], format="csr")
        order = np.argsort(-times, kind="stable")
        _, firsts = np.unique(keys[order], return_index=True)
        return LLMAnswers(self.name, keys, offered, chosen, times).take(order[firsts])

    def remapped(self, old_to_new: sparse.csr_array) -> Self:
        """Return the answers in new labels, given each old one's successor. A chosen label with none voids its own."""
        is_void = self.chosen @ (old_to_new.sum(axis=1) == 0)
        remapped = replace(self, offered=self.offered @ old_to_new, chosen=self.chosen @ old_to_new)
        return remapped.take(np.flatnonzero(~is_void))

    def history(self, key: np.uint64, taxonomy: Taxonomy) -> list[dict[str, Any]]:
        """As `LabelRecord.history`."""
        _, positions = positions_of(np.array([key]), self.keys)
        if not len(positions):
            return []
        seconds = int(self.times[positions[0]])
        labels = taxonomy.close(self.chosen[positions]).indices
        entry = {
            "source": LLM,
            "by": self.name or None,
            "time": datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None,
            "at_random": False,
            "labels": [taxonomy.labels[label] for label in labels],
            "denied": [],
            "complete": False,
        }
        return [entry]


class Verdict(NamedTuple):
    """What the documents with known labels showed of a language model."""

    measured_on: int  # How many of them it answered
    held_out: int  # How many of those are a fair sample, and give the shares below. If 0, all of them do
    accuracy: float | None  # The share on which it chose exactly the right labels. None if too few are known
    alone: float | None  # The share that the model gets right by itself
    together: float | None  # The share that both together get right
    is_used: bool

    @property
    def is_trusted(self) -> bool:
        """Whether its answers may be learned from, and go out under a promise."""
        return self.is_used and self.accuracy is not None

    def describe(self, name: str) -> str:
        name = name or "The language model"
        if self.accuracy is None:
            unknown = f"{name}'s accuracy is unknown, as it has answered {self.measured_on} labelled document(s)"
            if not self.is_used:
                return f"{unknown}, and nothing else speaks for it. Its answers change nothing"
            return f"{unknown}. Its answers are used on trust, and are not learned until people have labelled more"
        documents = f"{self.held_out:,} held-out" if self.held_out else f"{self.measured_on:,} picked"
        measured = f"{name} was right on {self.accuracy:.0%} of {documents} documents"
        measured += f", and the model on {self.alone:.0%}"
        if not self.is_used:
            return f"{measured}. It adds nothing to the model, so its answers change nothing"
        return f"{measured}. Together they were right on {self.together:.0%}"


@dataclass(frozen=True, eq=False)
class WeighedAnswers:
    """The answers, combined with what the model says of the same documents without having learned them.

    Attributes:
        own: `(M, L)` scores of the labels that the model gives by itself.
        given: `(M, L)` scores of the labels that they give together. They are `own` unless the verdict `is_used`.
        scores: `(M, L)`: the same of all candidates and their ancestors.
        applies: Bool `(M,)`: whether no person has labelled the document for the model, so that `given` stands.
        is_theirs: Bool `(M,)`: whether the language model chose or changed the labels, and so is their source.
        is_sure: Bool `(M,)`: whether they are sure enough to learn from.
        is_held_out: Bool `(M,)`: whether the document is in a fair sample of labelled ones.
        gold: Bool `(M, L)`: the labels of those, closed over ancestors.
    """

    answers: LLMAnswers
    verdict: Verdict
    own: sparse.csr_array
    given: sparse.csr_array
    scores: sparse.csr_array
    applies: np.ndarray
    is_theirs: np.ndarray
    is_sure: np.ndarray
    is_held_out: np.ndarray
    gold: sparse.csr_array

    def get_state(self) -> State:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"answers": vars(self.answers), "verdict": self.verdict._asdict()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        parts: State = state | {"answers": LLMAnswers(**state["answers"]), "verdict": Verdict(**state["verdict"])}
        return cls(**parts)

    def find(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `documents` to which an answer applies, and the position of each one's answer."""
        rows, positions = positions_of(documents.hashes(), self.answers.keys)
        applies = self.applies[positions]
        return rows[applies], positions[applies]

    def find_used(self, documents: Documents) -> tuple[np.ndarray, np.ndarray]:
        """As `find`, but with no rows if the answers change nothing."""
        return self.find(documents if self.verdict.is_used else documents.take([]))

    def with_own(self, documents: Documents, scores: sparse.csr_array) -> sparse.csr_array:
        """Return the model's `(N, L)` scores, with the held-out ones where `with_given` would replace them."""
        rows, positions = self.find(documents)
        return with_rows(scores, rows, self.own[positions])

    def with_given(self, documents: Documents, scores: sparse.csr_array) -> sparse.csr_array:
        """Return the `(N, L)` scores of the labels to give, in place of the model's own."""
        rows, positions = self.find(documents)
        return with_rows(scores, rows, self.given[positions])

    def with_shortlists(self, documents: Documents, shortlists: sparse.csr_array) -> sparse.csr_array:
        """Return the `(N, L)` probabilities of the likeliest labels, in place of the model's own."""
        rows, positions = self.find_used(documents)
        return with_rows(shortlists, rows, self.scores[positions])

    def combine_probabilities(self, documents: Documents, probabilities: np.ndarray) -> None:
        """Change the dense `(N, L)` probabilities of all labels, in place."""
        rows, positions = self.find_used(documents)
        probabilities[rows] = np.maximum(self.scores[positions].toarray(), SHARE_OF_OTHERS * probabilities[rows])

    def are_theirs(self, documents: Documents) -> np.ndarray:
        """Return bool `(N,)`: whether each document's labels are from the language model."""
        rows, positions = self.find(documents)
        is_theirs = np.zeros(len(documents), bool)
        is_theirs[rows] = self.is_theirs[positions]
        return is_theirs
