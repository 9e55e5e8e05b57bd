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

# For `str.translate`: combining accents are dropped, and the punctuation between words becomes a space.
_SEARCH_TRANSLATION = dict.fromkeys(range(0x300, 0x370), "") | dict.fromkeys(map(ord, "-_,;:/|()>"), " ")
_ANSWER_WORDS = {True: "yes", False: "no", None: "unknown"}


class Labels:
    """Look-ups in a taxonomy. A `label` is an id, and a `position` is its index in the taxonomy."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy

    def resolve(self, label: str) -> str:
        """Return the id of the label that has this id, name or path."""
        return self.taxonomy.labels[self.taxonomy.find(label)]

    def lineage(self, label: str) -> list[str]:
        """Return a label and all its ancestors."""
        return self._ids(marked(self.taxonomy.lineage, self.taxonomy.index[label]))

    def deepest(self, labels: Iterable[str]) -> list[int]:
        """Return the positions of the labels that have no child among them."""
        return without_parents(self.taxonomy, labels)

    def deepest_names(self, labels: Iterable[str]) -> list[str]:
        return [self.taxonomy.names[position] for position in self.deepest(labels)]

    def in_taxonomy_order(self, scores: Mapping[str, float]) -> dict[str, float]:
        labels = sorted(scores, key=lambda label: self.taxonomy.index[label])
        return {label: scores[label] for label in labels}

    def describe(self, label: str) -> dict[str, Any]:
        taxonomy = self.taxonomy
        position = taxonomy.index[label]
        ancestors = path_to(taxonomy, position)[:-1]
        return {
            "id": label,
            "name": taxonomy.names[position],
            "path": [taxonomy.names[ancestor] for ancestor in ancestors],
            "description": taxonomy.descriptions[position],
            "synonyms": taxonomy.synonyms[position],
            "children": len(marked(taxonomy.children, position)),
        }

    def search(self, query: str, under: str | None, count: int) -> tuple[list[str], int]:
        """Return the best `count` matches, and how many there are. With no query they are the children of `under`."""
        taxonomy = self.taxonomy
        root = len(taxonomy)
        top = root if under is None else taxonomy.find(under)
        words = _search_form(query).split()
        if not words:
            children = marked(taxonomy.children, top)
            return self._ids(children[:count]), len(children)

        if under is None:
            matches = list(range(len(taxonomy)))
        else:
            matches = np.flatnonzero(taxonomy.lineage[:, [top]].toarray()).tolist()
        names = self._search_names
        texts = self._search_texts
        for word in sorted(set(words), key=len, reverse=True):  # The longest word leaves the fewest to check.
            matches = [position for position in matches if word in texts[position]]
        phrase = " ".join(words)

        def quality(position: int) -> tuple[bool, bool, bool, bool, int]:
            name = names[position]
            text = texts[position]
            is_the_name = name == f" {phrase}"
            is_a_whole_term = f"| {phrase} |" in text
            starts_words_of_name = all(f" {word}" in name for word in words)
            occurs_as_phrase = f" {phrase}" in text
            return is_the_name, is_a_whole_term, starts_words_of_name, occurs_as_phrase, -len(name)

        return self._ids(heapq.nlargest(count, matches, key=quality)), len(matches)

    def tree(
        self, scores: Mapping[str, float], answers: Mapping[str, bool | None], question: str | None
    ) -> list[dict[str, Any]]:
        """Return the labels that are placed, answered or asked about, with their ancestors, depth first.

        Each appears once, even if it has several parents.
        """
        taxonomy = self.taxonomy
        placed = {taxonomy.index[label] for label in scores}
        shown = [*scores, *answers]
        if question is not None:
            shown.append(question)

        children: dict[int | None, set[int]] = defaultdict(set)  # None is the root.
        for label in shown:
            parent = None
            for position in path_to(taxonomy, taxonomy.index[label], placed):
                children[parent].add(position)
                parent = position

        def nodes_under(parent: int | None, depth: int) -> Iterator[dict[str, Any]]:
            for position in sorted(children[parent]):
                label = taxonomy.labels[position]
                name = taxonomy.names[position]
                answer = _ANSWER_WORDS[answers[label]] if label in answers else None
                yield {"id": label, "name": name, "depth": depth, "score": scores.get(label), "answer": answer}
                yield from nodes_under(position, depth + 1)

        return list(nodes_under(None, 0))

    def _ids(self, positions: Iterable[int]) -> list[str]:
        return [self.taxonomy.labels[position] for position in positions]

    @cached_property
    def _search_names(self) -> list[str]:
        """Each label's name, after a space, so that every word of it follows one."""
        return [f" {_search_form(name)}" for name in self.taxonomy.names]

    @cached_property
    def _search_texts(self) -> list[str]:
        """Each label's terms in one string: `| name | id | synonym |`."""
        texts = []
        for name, label, synonyms in zip(self._search_names, self.taxonomy.labels, self.taxonomy.synonyms, strict=True):
            other_terms = " | ".join(_search_form(term) for term in [label, *synonyms])
            texts.append(f"|{name} | {other_terms} |")
        return texts


def _search_form(text: str) -> str:
    """Return a text without case, accents, vowel marks or the punctuation between words."""
    decomposed = normalise("NFKD", fold(text))
    return " ".join(decomposed.translate(_SEARCH_TRANSLATION).split())
