"""What the store holds: jobs, their documents, and the work that people have done on each.

The fields are columns of the schema, which describes them. Its word for triage is "sorting".
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.model.record import MODEL, PERSON
from htc_gym.model.scope import are_blank
from htc_gym.model.triage import UNSURE
from htc_gym.taxonomy import indicator, marked

# Why a document waits, besides the reasons of triage.
UNREAD = "unread"
DRAWN = "drawn"

State = Literal["new", "filed", "waiting", "reviewed"]
Source = Literal["model", "llm", "person"]
Content = dict[str, Any]
"""A document as JSON: its `text` and any `pair`, or else the `indices` and `values` of its vector and any `gaps`."""


@dataclass(frozen=True)
class Job:
    """A file that someone brought, and how far its triage and its review have come."""

    id: int
    name: str
    created: str
    reading: dict[str, Any]
    notes: list[str]
    precision: float
    refusal: str | None
    sorted_by: str  # The `triage_key` of the first `sorted` rows
    sorted: int
    failure: str | None
    starts: int
    deleted: bool
    answers: int  # How many documents people have said something about
    counts: dict[str, int]  # How many documents are in each state
    questions: int  # How many were asked about the reviewed documents

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    @property
    def is_triaged(self) -> bool:
        return self.sorted == self.size

    def triage_key(self, model_key: str) -> str:
        return f"{model_key}/{self.precision}"


class Step(NamedTuple):
    """What a person said about one label."""

    label: str
    reply: bool | None  # None is "don't know".
    asked: bool  # False if they set the label themselves
    is_overruled: bool = False  # Whether they have since given labels that contradict it


@dataclass(frozen=True)
class Work:
    """The part of a document's row that people change."""

    state: State
    place: int
    revision: int
    confirmed: bool
    steps: tuple[Step, ...]
    scores: dict[str, float] | None

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Build it from values that were read from the store, with any JSON decoded."""
        return cls(
            state=fields["state"],
            place=fields["place"],
            revision=fields["revision"],
            confirmed=bool(fields["confirmed"]),
            steps=tuple(Step(*step) for step in fields["steps"]),
            scores=fields["scores"],
        )

    @property
    def answers(self) -> dict[str, bool | None]:
        latest = {step.label: step for step in self.steps}
        return {label: step.reply for label, step in latest.items() if not step.is_overruled}

    def with_labels(self, scores: dict[str, float]) -> Self:
        """Return it with labels that a person has set, which overrule any answer that they contradict."""
        steps = []
        for step in self.steps:
            agrees = step.reply in (None, step.label in scores)
            steps.append(step if agrees else step._replace(is_overruled=True))
        return replace(self, scores=scores, steps=tuple(steps))

    @property
    def is_answered(self) -> bool:
        """Whether there is anything to learn from."""
        return self.confirmed or any(reply is not None for reply in self.answers.values())

    @property
    def questions(self) -> int:
        """How many questions were answered. Confirming all the labels counts as one."""
        return sum(step.asked for step in self.steps) + int(self.confirmed)

    @property
    def is_edited(self) -> bool:
        """Whether a person has set a label themselves."""
        return not all(step.asked for step in self.steps)

    @property
    def takes_questions(self) -> bool:
        """Questions are only for a document that waits, and end once it is edited."""
        return self.state in ("new", "waiting") and not self.is_edited


@dataclass(frozen=True)
class Document:
    job: int
    row: int
    name: str  # Its id in the user's file
    content: Content
    prediction: dict[str, Any] | None  # None until it is triaged
    work: Work
    copied: dict[str, float] | None = None  # If no one has touched it: the labels that a copy of its text was given
    is_drawn: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether a person has given its text all its labels."""
        return self.work.confirmed or self.copied is not None

    @property
    def needs_review(self) -> bool:
        return self.work.state in ("new", "waiting")

    @property
    def source(self) -> Source:
        if self.is_settled:
            return PERSON
        if self.work.steps or self.prediction is None or self.work.state == "new":
            return MODEL
        return self.prediction.get("source", MODEL)  # A language model's, or a person's that the run itself has

    @property
    def scores(self) -> dict[str, float]:
        """Its labels: a person's if there are any, and otherwise those that the model is sure of."""
        if self.work.scores is not None:
            return self.work.scores
        if self.copied is not None:
            return self.copied
        if self.prediction is None:
            return {}
        return self.prediction.get("scores", {})

    @property
    def review_reason(self) -> str | None:
        if not self.needs_review:
            return None
        if self.prediction is None or self.work.state == "new":
            return UNREAD
        return self.prediction.get("review_reason", DRAWN if self.is_drawn else UNSURE)

    @staticmethod
    def join(documents: Sequence["Document"]) -> Documents:
        """Return stored documents in the form that a model reads."""
        ids = [document.name for document in documents]
        return from_contents(ids, [document.content for document in documents])


def text_hashes(documents: Documents) -> list[int | None]:
    """Return what tells copies, as SQLite can hold it. Blank rows are no copies of each other."""
    hashes = documents.hashes().view(np.int64).tolist()
    return [None if is_blank else value for value, is_blank in zip(hashes, are_blank(documents), strict=True)]


def to_contents(documents: Documents) -> Iterator[Content]:
    vectors = documents.vectors
    if vectors is None:
        pairs = documents.text_pairs or [""] * len(documents)
        for text, pair in zip(documents.texts or [], pairs, strict=True):
            yield {"text": text, "pair": pair} if pair else {"text": text}
        return
    for row, (start, end) in enumerate(pairwise(vectors.indptr)):
        content = {"indices": vectors.indices[start:end].tolist(), "values": vectors.data[start:end].tolist()}
        if documents.gaps is not None:
            content["gaps"] = marked(documents.gaps, row)
        yield content


def from_contents(ids: list[str], contents: Sequence[Content]) -> Documents:
    if all("text" in content for content in contents):
        texts = [content["text"] for content in contents]
        pairs = [content.get("pair", "") for content in contents]
        return Documents(ids, texts, pairs if any(pairs) else None)

    indices = np.fromiter(chain.from_iterable(content["indices"] for content in contents), np.int32)
    values = np.fromiter(chain.from_iterable(content["values"] for content in contents), np.float32)
    row_lengths = [len(content["indices"]) for content in contents]
    indptr = np.cumsum([0, *row_lengths], dtype=np.int32)
    gap_columns = [content.get("gaps", []) for content in contents]
    last_gap = max(chain.from_iterable(gap_columns), default=0)
    width = max(indices.max(initial=0), last_gap) + 1
    gaps = None
    if any("gaps" in content for content in contents):
        gaps = indicator(gap_columns, width)
    return Documents(ids, vectors=sparse.csr_array((values, indices, indptr), (len(ids), width)), gaps=gaps)
