"""The label hierarchy."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import networkx as nx
import numpy as np
from scipy import sparse

from htc_gym.errors import InputError, suggest

PATH_SEPARATOR = " > "


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def split_path(label: str) -> list[str]:
    """The steps of `A > B`. The sign needs a space on both sides, so `>50K` stays one name."""
    return re.split(r"\s+>\s+", clean_label(label))


def indicator(rows: Sequence[Iterable[int]], width: int) -> sparse.csr_array:
    """A bool matrix with one row for each collection of column numbers."""
    columns = [sorted(set(row)) for row in rows]
    ends = np.cumsum([0, *map(len, columns)])
    indices = np.fromiter(chain.from_iterable(columns), np.int64, ends[-1])
    return sparse.csr_array((np.ones(len(indices), bool), indices, ends), shape=(len(rows), width))


class Taxonomy:
    """A tree or DAG of labels under a root that is no label.

    Args:
        edges: `(parent, child)` pairs of label ids. A parent of None or "" is the root. A label that is never
            a child hangs from the root too.
        names: Readable names by label id. A label without one goes by its id.

    Attributes:
        labels: Label ids in action order, which is the order in which `edges` first lists each as a child.
        names: The name of each label, in the same order.
        index: Each id's position in `labels`.
        children: Sparse bool `(L + 1, L)`. Row L is the root.
        lineage: Sparse bool `(L, L)`: each label with all its ancestors.
        levels: The longest path from the root to each label, 1 for the top level.
    """

    def __init__(self, edges: Iterable[tuple[str | None, str]], names: Mapping[str, str] | None = None) -> None:
        pairs = list(dict.fromkeys((clean_label(parent or ""), clean_label(child)) for parent, child in edges))
        if not pairs:
            raise InputError("the taxonomy has no labels")
        listed = {child for _, child in pairs}
        if "" in listed:
            raise InputError("the taxonomy has a label with an empty id")
        self.edges: list[tuple[str, str]] = []
        for parent, child in pairs:
            if parent and parent not in listed:
                listed.add(parent)
                self.edges.append(("", parent))
            self.edges.append((parent, child))

        self.labels = list(dict.fromkeys(child for _, child in self.edges))
        self.index = {label: i for i, label in enumerate(self.labels)}
        given = {clean_label(label): name for label, name in (names or {}).items()}
        self.names = [given.get(label) or label for label in self.labels]

        root = len(self.labels)
        graph = nx.DiGraph((self.index.get(parent, root), self.index[child]) for parent, child in self.edges)
        if not nx.is_directed_acyclic_graph(graph):
            cycle = [self.labels[parent] for parent, _ in nx.find_cycle(graph)]
            raise InputError(f"the taxonomy has a cycle: {' -> '.join([*cycle, cycle[0]])}")

        lineage: list[set[int]] = [set() for _ in range(root + 1)]
        levels = [0] * (root + 1)
        for label in nx.topological_sort(graph):
            if label != root:
                lineage[label] = {label}.union(*(lineage[parent] for parent in graph.pred[label]))
                levels[label] = 1 + max(levels[parent] for parent in graph.pred[label])
        self.children = indicator([graph.succ[label] for label in range(root + 1)], root)
        self.lineage = indicator(lineage[:root], root)
        self.levels = np.array(levels[:root])

    @classmethod
    def from_paths(cls, paths: Iterable[str]) -> "Taxonomy":
        """The tree that labels such as `Shoes > Boots` spell out, sorted naturally. Each id is its whole path."""
        nodes = {tuple(steps[: i + 1]) for steps in map(split_path, set(paths)) for i in range(len(steps))}
        ordered = sorted(nodes, key=lambda node: [_natural_key(step) for step in node])
        join = PATH_SEPARATOR.join
        return cls([(join(node[:-1]), join(node)) for node in ordered], {join(node): node[-1] for node in ordered})

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Taxonomy({len(self)} labels, {'tree' if self.is_tree else 'DAG'}, depth {self.depth})"

    @property
    def depth(self) -> int:
        return int(self.levels.max())

    @property
    def is_tree(self) -> bool:
        return len(self.edges) == len(self.labels)

    def find(self, label: str) -> int:
        """The position of a label, given by its id or as a path of ids."""
        label = clean_label(label)
        if label in self.index:
            return self.index[label]
        steps = split_path(label)
        if (path := PATH_SEPARATOR.join(steps)) in self.index:
            return self.index[path]
        if all(step in self.index for step in steps):
            nodes = [self.index[step] for step in steps]
            if self.children[nodes[:-1], nodes[1:]].all():
                return nodes[-1]
        raise InputError(f"unknown label {label!r}: it is not in the taxonomy.{suggest(label, self.labels)}")

    def close(self, labels: sparse.csr_array | np.ndarray) -> sparse.csr_array:
        """Bool `(N, L)` label sets with every ancestor added."""
        closed = sparse.csr_array(labels, dtype=bool) @ self.lineage
        closed.sort_indices()
        return closed

    def cap_by_parents(self, scores: np.ndarray) -> np.ndarray:
        """`(N, L)` scores, each lowered to the least among its ancestors'."""
        return np.minimum.reduceat(scores[:, self.lineage.indices], self.lineage.indptr[:-1], axis=1)


def _natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
