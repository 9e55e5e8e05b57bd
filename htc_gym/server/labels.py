"""A document's labels as people change them, and as the page shows them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from htc_gym.taxonomy import PATH_SEPARATOR, Taxonomy, marked, path_to, without_parents

_ANSWER_WORDS = {True: "yes", False: "no", None: "unknown"}


class TreeNode(NamedTuple):
    label: str
    depth: int
    score: float | None  # None if it is not placed
    answer: str | None


class Labels:
    """Look-ups in a taxonomy. A `label` is an id, and `scores` hold a document's labels with all their ancestors."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy

    def resolve(self, label: str) -> str:
        """Return the id of the label that has this id, name or path."""
        return self.taxonomy.labels[self.taxonomy.find(label)]

    def is_leaf(self, label: str) -> bool:
        return not marked(self.taxonomy.children, self.taxonomy.index[label])

    def deepest(self, labels: Iterable[str]) -> list[str]:
        """Return the labels that have no child among them."""
        return [self.taxonomy.labels[position] for position in without_parents(self.taxonomy, labels)]

    def name(self, label: str) -> str:
        return self.taxonomy.names[self.taxonomy.index[label]]

    def code(self, label: str) -> str | None:
        """Return what to show beside a label's name. None if its id is only that name, or a path that ends in it."""
        code = self.taxonomy.codes[self.taxonomy.index[label]]
        name = self.name(label)
        return None if code == name or code.endswith(PATH_SEPARATOR + name) else code

    # Changing a document's labels

    def closed(self, labels: Iterable[str]) -> dict[str, float]:
        """Return these labels and their ancestors, as a person's."""
        positions = {position for label in labels for position in self._lineage(label)}
        return {self.taxonomy.labels[position]: 1.0 for position in sorted(positions)}

    def with_label(self, scores: Mapping[str, float], label: str) -> dict[str, float]:
        merged = {**scores, **self.closed([label])}
        return {each: merged[each] for each in sorted(merged, key=self.taxonomy.index.__getitem__)}

    def without_label(self, scores: Mapping[str, float], label: str, affirmed: Collection[str]) -> dict[str, float]:
        """Remove a label, all below it, and the ancestors that only those brought. The `affirmed` ones stay."""
        position = self.taxonomy.index[label]
        reasons = [each for each in [*self.deepest(scores), *affirmed] if position not in self._lineage(each)]
        kept = self.closed(reasons)
        return {each: score for each, score in scores.items() if each in kept}

    def _lineage(self, label: str) -> list[int]:
        return marked(self.taxonomy.lineage, self.taxonomy.index[label])

    # Showing them

    def tree(
        self, scores: Mapping[str, float], answers: Mapping[str, bool | None], question: str | None
    ) -> list[TreeNode]:
        """Return the labels that are placed, answered or asked about, with their ancestors, depth first.

        Each appears once, even if it has several parents. An answer that the labels overrule is left out.
        """
        answers = {label: reply for label, reply in answers.items() if reply in (None, label in scores)}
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

        def nodes_under(parent: int | None, depth: int) -> Iterator[TreeNode]:
            for position in sorted(children[parent]):
                label = taxonomy.labels[position]
                answer = _ANSWER_WORDS[answers[label]] if label in answers else None
                yield TreeNode(label, depth, scores.get(label), answer)
                yield from nodes_under(position, depth + 1)

        return list(nodes_under(None, 0))
