"""The taxonomy as the page shows it: one label in full, a search of all of them, and a document's labels as a tree."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from htc_gym.encoders.tokens import fold
from htc_gym.taxonomy import Taxonomy, marked, path_to, without_parents
from htc_gym.utils.normalising import normalise

_FOLDED = dict.fromkeys(range(0x300, 0x370), "") | dict.fromkeys(map(ord, "-_,;:/|()>"), " ")


class Labels:
    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy

    def resolve(self, label: str) -> str:
        """The id of the label that has this id, name or path."""
        return self.taxonomy.labels[self.taxonomy.find(label)]

    def lineage(self, label: str) -> list[str]:
        """A label and all its ancestors."""
        return [self.taxonomy.labels[each] for each in marked(self.taxonomy.lineage, self.taxonomy.index[label])]

    def deepest(self, labels: Iterable[str]) -> list[int]:
        """The positions of the labels that have no child among them."""
        return without_parents(self.taxonomy, labels)

    def deepest_names(self, labels: Iterable[str]) -> list[str]:
        return [self.taxonomy.names[each] for each in self.deepest(labels)]

    def describe(self, label: str) -> dict[str, Any]:
        taxonomy, position = self.taxonomy, self.taxonomy.index[label]
        return {
            "id": label,
            "name": taxonomy.names[position],
            "path": [taxonomy.names[step] for step in path_to(self.taxonomy, position)[:-1]],
            "description": taxonomy.descriptions[position],
            "synonyms": taxonomy.synonyms[position],
            "children": len(marked(taxonomy.children, position)),
        }

    def search(self, query: str, under: str | None, count: int) -> tuple[list[str], int]:
        """Return the best `count` matches, and how many there are. With no query they are the children of `under`."""
        taxonomy, words = self.taxonomy, _fold(query).split()
        top = len(taxonomy) if under is None else taxonomy.find(under)
        if not words:
            found = marked(taxonomy.children, top)
            return [taxonomy.labels[each] for each in found[:count]], len(found)
        found = list(range(top)) if under is None else np.flatnonzero(taxonomy.lineage[:, [top]].toarray()).tolist()
        names, texts, whole = self._names, self._texts, " ".join(words)
        for word in sorted(set(words), key=len, reverse=True):
            found = [each for each in found if word in texts[each]]

        def rank(each: int) -> tuple[bool, bool, bool, bool, int]:
            name, text = names[each], texts[each]
            begins_words = all(f" {word}" in name for word in words)
            return name != f" {whole}", f"| {whole} |" not in text, not begins_words, f" {whole}" not in text, len(name)

        return [taxonomy.labels[each] for each in heapq.nsmallest(count, found, rank)], len(found)

    def tree(
        self, scores: Mapping[str, float], answers: Mapping[str, bool | None], question: str | None
    ) -> list[dict[str, Any]]:
        """The labels that are placed, answered or asked about, in the order of an outline. Each appears once."""
        taxonomy = self.taxonomy
        placed = {taxonomy.index[label] for label in scores}
        mentioned = [taxonomy.index[label] for label in (*scores, *answers, question) if label is not None]
        below: dict[int | None, set[int]] = defaultdict(set)
        for path in (path_to(self.taxonomy, each, placed) for each in mentioned):
            for parent, child in zip([None, *path], path, strict=False):
                below[parent].add(child)

        def outline(parent: int | None, depth: int) -> Iterator[dict[str, Any]]:
            for each in sorted(below[parent]):
                label = taxonomy.labels[each]
                answer = {True: "yes", False: "no", None: "unknown"}[answers[label]] if label in answers else None
                name = taxonomy.names[each]
                yield {"id": label, "name": name, "depth": depth, "score": scores.get(label), "answer": answer}
                yield from outline(each, depth + 1)

        return list(outline(None, 0))

    @cached_property
    def _names(self) -> list[str]:
        return [f" {_fold(name)}" for name in self.taxonomy.names]

    @cached_property
    def _texts(self) -> list[str]:
        """All that each label is called, in one string."""
        parts = zip(self._names, self.taxonomy.labels, self.taxonomy.synonyms, strict=True)
        return [f"|{name} | {' | '.join(map(_fold, [label, *synonyms]))} |" for name, label, synonyms in parts]


def _fold(text: str) -> str:
    """Without case, accents, vowel marks or the punctuation between words."""
    return " ".join(normalise("NFKD", fold(text)).translate(_FOLDED).split())
