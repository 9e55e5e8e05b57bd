"""What a person has said about documents: all their labels, or single yes/no answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.taxonomy import Label


@dataclass(frozen=True)
class Feedback:
    """N documents, each with its labels, with answers, with both, or with neither if it is not labelled yet.

    Attributes:
        labels: All of a document's labels, as ids, names or paths, or None if they are not given.
        answers: For each document, whether single labels apply. None is "don't know".
    """

    documents: Documents
    labels: Sequence[Sequence[Label] | None]
    answers: Sequence[Mapping[str, bool | None]] = field(default_factory=list)


def feedback_in_memory(*arguments: Any) -> Feedback:
    raise NotImplementedError
