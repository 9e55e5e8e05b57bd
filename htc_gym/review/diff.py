"""What a new model would change in the labels that an old one gives."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.model.model import Model

_EXAMPLES_A_LABEL = 3
_SHOWN_CHARACTERS = 200


class _Change(NamedTuple):
    """One document's labels and their scores under each model, all by the new model's ids."""

    id: str
    text: str | None
    old: dict[str, float]
    new: dict[str, float]

    @property
    def gained(self) -> list[str]:
        return [label for label in self.new if label not in self.old]

    @property
    def lost(self) -> list[str]:
        return [label for label in self.old if label not in self.new]

    @property
    def sureness(self) -> float:
        """The highest score of a label that only one model gives. A label at the threshold may flip by chance."""
        return max([*map(self.new.__getitem__, self.gained), *map(self.old.__getitem__, self.lost)])


def diff_models(old: Model, new: Model, documents: Documents | Iterable[Documents], examples: int = 10) -> dict:
    """Compare the labels that two models give to the same documents.

    The models may have different taxonomies. A label that `update` renamed between them goes by its new id, so a
    rename alone is no change.

    Args:
        old: The model in use.
        new: The model that may replace it.
        documents: The documents, whole or in batches.
        examples: How many changed documents to give in full.

    Returns:
        JSON values under these keys. Ancestors count as labels.

        - `documents` and `changed`: how many there are, and how many of them get other labels.
        - `labels`: each label that gains or loses a document, the most changed first. It has `label`, `name`, its
          numbers of documents `before` and `after`, the numbers `gained` and `lost`, and a few `examples`, each with
          `id`, `text` and `change`.
        - `examples`: the surest changes, each with `id`, `text`, and the labels `old`, `new`, `gained` and `lost`.
        - `renamed`: the new id of each label of `old` that has another.

    Raises:
        InputError: If either model reads texts and the documents are vectors, or the other way round.
    """
    renamed = _renamed_between(old, new)
    tally = _Tally()
    changes = (
        change
        for batch in ([documents] if isinstance(documents, Documents) else documents)
        for change in tally.count(_predict_with_both(old, new, batch, renamed))
    )
    # At least one is asked for, since `nlargest` would otherwise leave the documents unread.
    surest = heapq.nlargest(max(examples, 1), changes, key=lambda change: change.sureness)[:examples]
    names = {
        renamed.get(label, label): name for label, name in zip(old.taxonomy.labels, old.taxonomy.names, strict=True)
    }
    names |= dict(zip(new.taxonomy.labels, new.taxonomy.names, strict=True))
    return {
        "documents": tally.documents,
        "changed": tally.changed,
        "labels": tally.by_label(names),
        "examples": [
            {
                "id": one.id,
                "text": one.text,
                "old": [*one.old],
                "new": [*one.new],
                "gained": one.gained,
                "lost": one.lost,
            }
            for one in surest
        ],
        "renamed": renamed,
    }


class _Tally:
    """Counts documents by label, so that a file of any length takes little memory."""

    def __init__(self) -> None:
        self.documents = self.changed = 0
        self._before = Counter[str]()
        self._moves = {"gained": Counter[str](), "lost": Counter[str]()}
        self._examples: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def count(self, documents: Iterable[_Change]) -> Iterator[_Change]:
        """Count every document, and yield those that change."""
        for document in documents:
            self.documents += 1
            self._before.update(document.old.keys())
            if document.old.keys() == document.new.keys():
                continue
            self.changed += 1
            for kind, labels in (("gained", document.gained), ("lost", document.lost)):
                self._moves[kind].update(labels)
                for label in labels:
                    if self._moves[kind][label] <= _EXAMPLES_A_LABEL:
                        self._examples[label].append({"id": document.id, "text": document.text, "change": kind})
            yield document

    def by_label(self, names: dict[str, str]) -> list[dict[str, Any]]:
        gained, lost = self._moves["gained"], self._moves["lost"]
        return [
            {
                "label": label,
                "name": names[label],
                "before": self._before[label],
                "after": self._before[label] + gained[label] - lost[label],
                "gained": gained[label],
                "lost": lost[label],
                "examples": self._examples[label],
            }
            for label, _ in (gained + lost).most_common()
        ]


def _predict_with_both(old: Model, new: Model, documents: Documents, renamed: dict[str, str]) -> Iterator[_Change]:
    if not len(documents):
        return
    texts = [None] * len(documents) if documents.texts is None else map(_shortened, documents.full_texts())
    for name, text, before, after in zip(
        documents.ids, texts, old.predict(documents), new.predict(documents), strict=True
    ):
        old_scores = {renamed.get(label, label): score for label, score in before["scores"].items()}
        yield _Change(str(name), text, old_scores, after["scores"])


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."


def _renamed_between(old: Model, new: Model) -> dict[str, str]:
    """The ids in `new` of the labels of `old` that an update renamed, whichever of the two was made from the other."""
    forward, backward = (model.results.update.renamed if model.results.update else {} for model in (new, old))
    if forward == backward:  # Both come after the same renaming.
        return {}
    undone = {after: before for before, after in backward.items()}
    # The renaming may have happened before both models, and then `new` does not know the earlier ids either.
    pairs = (undone if all(label in new.taxonomy.index for label in backward) else {}) | forward
    return {
        before: after
        for before, after in pairs.items()
        if before != after and before in old.taxonomy.index and after in new.taxonomy.index
    }
