"""What a new model would change in the labels that an old one gives."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from htc_gym.corpus import Documents
from htc_gym.model.model import Model

_EXAMPLES_PER_LABEL = 3
_SHOWN_CHARACTERS = 200


class _BothPredictions(NamedTuple):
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
    def is_changed(self) -> bool:
        return self.old.keys() != self.new.keys()

    @property
    def confidence(self) -> float:
        """The highest score of a label that only one model gives. A label at the threshold may flip by chance."""
        gained_scores = [self.new[label] for label in self.gained]
        lost_scores = [self.old[label] for label in self.lost]
        return max(gained_scores + lost_scores)

    def as_example(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "text": self.text,
            "old": list(self.old),
            "new": list(self.new),
            "gained": self.gained,
            "lost": self.lost,
        }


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
        - `labels`: each label that gains or loses a document, the most changed first, but with those that documents
          are `filed` under before their ancestors. It has `label`, `code`, `name`, its numbers of documents `before`
          and `after`, the numbers `gained` and `lost`, and a few `examples`, each with `id`, `text` and `change`.
        - `examples`: the surest changes, each with `id`, `text`, and the labels `old`, `new`, `gained` and `lost`.
        - `renamed`: the new id of each label of `old` that has another.

    Raises:
        InputError: If either model reads texts and the documents are vectors, or the other way round.
    """
    renamed = _renamed_between(old, new)
    batches = [documents] if isinstance(documents, Documents) else documents
    tally = _Tally()
    changed = tally.count(_predict_with_both(old, new, batches, renamed))
    # At least one is asked for, since `nlargest` would otherwise leave the documents unread.
    surest = heapq.nlargest(max(examples, 1), changed, key=lambda document: document.confidence)

    facts = {renamed.get(label, label): of_label for label, of_label in _label_facts(old).items()} | _label_facts(new)
    return {
        "documents": tally.documents,
        "changed": tally.changed,
        "labels": tally.by_label(facts),
        "examples": [document.as_example() for document in surest[:examples]],
        "renamed": renamed,
    }


class _Tally:
    """Counts documents by label, so that a file of any length takes little memory."""

    def __init__(self) -> None:
        self.documents = 0
        self.changed = 0
        self._before = Counter[str]()
        self._gained = Counter[str]()
        self._lost = Counter[str]()
        self._examples: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def count(self, documents: Iterable[_BothPredictions]) -> Iterator[_BothPredictions]:
        """Count every document, and yield those that change."""
        for document in documents:
            self.documents += 1
            self._before.update(document.old.keys())
            if document.is_changed:
                self.changed += 1
                self._count_change(document, "gained", document.gained, self._gained)
                self._count_change(document, "lost", document.lost, self._lost)
                yield document

    def _count_change(self, document: _BothPredictions, change: str, labels: list[str], counts: Counter[str]) -> None:
        for label in labels:
            counts[label] += 1
            if counts[label] <= _EXAMPLES_PER_LABEL:
                self._examples[label].append({"id": document.id, "text": document.text, "change": change})

    def by_label(self, facts: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
        """Return a row for each label that gained or lost a document, in the order that `diff_models` gives."""
        rows = [
            {
                "label": label,
                **facts[label],
                "before": self._before[label],
                "after": self._before[label] + self._gained[label] - self._lost[label],
                "gained": self._gained[label],
                "lost": self._lost[label],
                "examples": self._examples[label],
            }
            for label, _ in (self._gained + self._lost).most_common()
        ]
        return sorted(rows, key=lambda row: not row["filed"])


def _label_facts(model: Model) -> dict[str, dict[str, Any]]:
    taxonomy = model.taxonomy
    columns = zip(taxonomy.labels, taxonomy.codes, taxonomy.names, model.assignable_labels.tolist(), strict=True)
    return {label: {"code": code, "name": name, "filed": is_filed} for label, code, name, is_filed in columns}


def _predict_with_both(
    old: Model, new: Model, batches: Iterable[Documents], renamed: dict[str, str]
) -> Iterator[_BothPredictions]:
    for batch in batches:
        if not len(batch):
            continue
        rows = zip(batch.ids, _shown_texts(batch), old.predict(batch), new.predict(batch), strict=True)
        for document_id, text, before, after in rows:
            old_scores = {renamed.get(label, label): score for label, score in before["scores"].items()}
            yield _BothPredictions(str(document_id), text, old_scores, after["scores"])


def _shown_texts(documents: Documents) -> Iterable[str | None]:
    """Return the start of each document's text, or None for each if they are vectors."""
    if documents.texts is None:
        return [None] * len(documents)
    return map(_shortened, documents.full_texts())


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[: _SHOWN_CHARACTERS - 3]}..."


def _renamed_between(old: Model, new: Model) -> dict[str, str]:
    """Return the ids in `new` of the labels of `old` that an update renamed, whichever was made from the other."""
    forward = _renamed_by_last_update(new)
    backward = _renamed_by_last_update(old)
    if forward == backward:  # Both come after the same renaming.
        return {}
    pairs = {}
    # The renaming may have happened before both models, and then `new` does not know the earlier ids either.
    if all(label in new.taxonomy.index for label in backward):
        pairs = {after: before for before, after in backward.items()}
    pairs.update(forward)

    renamed = {}
    for before, after in pairs.items():
        if before != after and before in old.taxonomy.index and after in new.taxonomy.index:
            renamed[before] = after
    return renamed


def _renamed_by_last_update(model: Model) -> dict[str, str]:
    update = model.results.update
    return {} if update is None else update.renamed
