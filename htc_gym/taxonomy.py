"""The label hierarchy."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import networkx as nx
import numpy as np
from scipy import sparse

from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest

PATH_SEPARATOR = " > "
_TOO_MANY = f"the taxonomy has more than {limits.LABELS:,} labels, which is the limit"
_TOO_DEEP = f"the taxonomy is more than {limits.DEPTH} levels deep, which is the limit"

Label = str | tuple[str, ...]
"""A label as typed, in which ` > ` makes a path, or the exact steps of a path."""


class UnknownLabel(InputError):
    """A label that a taxonomy does not hold."""


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def split_path(label: Label) -> tuple[str, ...]:
    """The steps of `A > B`. The sign needs a space on both sides, so `>50K` stays one name."""
    if isinstance(label, str):
        label = tuple(re.split(r"(?<=\s)>(?=\s)", label.strip()))
    return tuple(filter(None, map(clean_label, label)))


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
        aliases: Label ids by other ids that documents may use for them.

    Attributes:
        labels: Label ids in action order, which is the order in which `edges` first lists each as a child.
        names: The name of each label, in the same order.
        index: Each id's position in `labels`.
        children: Sparse bool `(L + 1, L)`. Row L is the root.
        parents: Sparse bool `(L, L)`, without the root.
        lineage: Sparse bool `(L, L)`: each label with all its ancestors.
        levels: The longest path from the root to each label, 1 for the top level.
        derived: Whether documents' labels spelled it out, so that other documents may bring more.
    """

    def __init__(
        self,
        edges: Iterable[tuple[str | None, str]],
        names: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        pairs: dict[tuple[str, str], None] = {}
        listed = set()
        for above, below in edges:
            pairs["" if above is None else clean_label(str(above)), child := clean_label(str(below))] = None
            listed.add(child)
            if len(listed) > limits.LABELS:
                raise InputError(_TOO_MANY)
        if not pairs:
            raise InputError("the taxonomy has no labels")
        if "" in listed:
            raise InputError("the taxonomy has a label with an empty id")
        self.edges: list[tuple[str, str]] = []
        for parent, child in pairs:
            if parent and parent not in listed:
                listed.add(parent)
                self.edges.append(("", parent))
            self.edges.append((parent, child))
        if len(listed) > limits.LABELS:
            raise InputError(_TOO_MANY)

        self.labels = list(dict.fromkeys(child for _, child in self.edges))
        self.index = {label: i for i, label in enumerate(self.labels)}
        given = {clean_label(str(label)): clean_label(name) for label, name in (names or {}).items()}
        self.names = [given.get(label) or label for label in self.labels]
        self.aliases, self.derived = dict(aliases or {}), False
        self._link()

    def _link(self) -> None:
        root = len(self.labels)
        graph = nx.DiGraph((self.index.get(parent, root), self.index[child]) for parent, child in self.edges)
        try:
            generations = list(nx.topological_generations(graph))[1:]
        except nx.NetworkXUnfeasible:
            raise InputError(f"the taxonomy has a cycle: {self._cycle(graph)}") from None
        if len(generations) > limits.DEPTH:
            raise InputError(_TOO_DEEP)
        lineage: list[set[int]] = [set() for _ in range(root + 1)]
        self.levels, links = np.zeros(root, np.int64), 0
        for level, labels in enumerate(generations, 1):
            self.levels[labels] = level
            for label in labels:
                lineage[label] = {label}.union(*(lineage[parent] for parent in graph.pred[label]))
                if (links := links + len(lineage[label])) > limits.ANCESTOR_LINKS:
                    raise InputError(
                        f"the labels have more than {limits.ANCESTOR_LINKS:,} ancestors in all, which is the limit"
                    )
        self.children = indicator([graph.succ[label] for label in range(root + 1)], root)
        self.parents = self.children[:-1].T.tocsr()
        self.lineage = indicator(lineage[:root], root)

    def _cycle(self, graph: nx.DiGraph) -> str:
        # Within one component, since a search of the whole graph can take quadratic time.
        knots = (knot for knot in nx.strongly_connected_components(graph) if graph.subgraph(knot).number_of_edges())
        knot = next(knots)
        cycle = [self.labels[parent] for parent, _ in nx.find_cycle(graph.subgraph(knot), min(knot))]
        return " -> ".join([*cycle, cycle[0]] if len(cycle) <= limits.DEPTH else [*cycle[:20], "...", cycle[0]])

    @classmethod
    def from_paths(cls, paths: Iterable[Label]) -> "Taxonomy":
        """The tree that labels such as `Shoes > Boots` spell out, sorted naturally. Each id is its whole path."""
        nodes = sorted(path_nodes(set(paths)), key=lambda node: [_natural_key(step) for step in node])
        taxonomy = cls.from_nodes(nodes)
        taxonomy.derived = True
        return taxonomy

    @classmethod
    def from_nodes(cls, nodes: Sequence[tuple[str, ...]], aliases: Mapping[str, str] | None = None) -> "Taxonomy":
        """The tree of these paths in this order, each with its whole path as its id."""
        join = PATH_SEPARATOR.join
        return cls([(join(node[:-1]), join(node)) for node in nodes], {join(node): node[-1] for node in nodes}, aliases)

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

    def matches(self, label: Label) -> list[int]:
        """The positions that a label could mean: by its id or alias, or else by its name or a path of ids and names."""
        steps = split_path(label)
        whole = PATH_SEPARATOR.join(steps)
        for key in (clean_label(label) if isinstance(label, str) else whole, whole, self.aliases.get(whole)):
            if key in self.index:
                return [self.index[key]]
        if self.derived or not steps:
            return []  # Such labels are known by their paths alone: a new `Other` is not `Shoes > Other`.
        found = self._called.get(steps[0], [])
        for step in steps[1:]:
            found = [child for child in self._called.get(step, []) if any((up, child) in self._links for up in found)]
        if len(found) > 1:
            found = [label for label in found if self.levels[label] == len(steps)] or found
        return found or self._called.get(whole, [])

    def find(self, label: Label) -> int:
        """The position of the one label that `matches` gives."""
        found, shown = self.matches(label), PATH_SEPARATOR.join(split_path(label))
        if not found:
            nearest = suggest(shown, [*self.labels, *self.names])
            raise UnknownLabel(f"unknown label {shown[:200]!r}: it is not in the taxonomy.{nearest}")
        if len(found) > 1:
            choices = " or ".join(repr(self.labels[label]) for label in found[:5])
            raise InputError(f"the label {shown!r} could be {choices}. Give its id or its whole path")
        return found[0]

    def close(self, labels: sparse.csr_array | np.ndarray) -> sparse.csr_array:
        """Bool `(N, L)` label sets with every ancestor added."""
        closed = sparse.csr_array(labels, dtype=bool) @ self.lineage
        closed.sort_indices()
        return closed

    def cap_by_parents(self, scores: np.ndarray) -> np.ndarray:
        """`(N, L)` scores, each lowered to the least among its ancestors'."""
        return np.minimum.reduceat(scores[:, self.lineage.indices], self.lineage.indptr[:-1], axis=1)

    def raise_by_children(self, scores: np.ndarray) -> np.ndarray:
        """`(N, L)` scores, each raised to the greatest among its descendants'."""
        below = self.lineage.tocsc()
        return np.maximum.reduceat(scores[:, below.indices], below.indptr[:-1], axis=1)

    @cached_property
    def _called(self) -> dict[str, list[int]]:
        called = defaultdict(list)
        for position, pair in enumerate(zip(self.labels, self.names, strict=True)):
            for name in set(pair):
                called[name].append(position)
        return dict(called)

    @cached_property
    def _links(self) -> set[tuple[int, int]]:
        return {(self.index[parent], self.index[child]) for parent, child in self.edges if parent}


def path_nodes(paths: Iterable[Label]) -> list[tuple[str, ...]]:
    """Every path with all its beginnings, once each, in the order met."""
    nodes: dict[tuple[str, ...], None] = {}
    for steps in map(split_path, paths):
        if len(steps) > limits.DEPTH:
            raise InputError(_TOO_DEEP)
        nodes |= {steps[: i + 1]: None for i in range(len(steps))}
        if len(nodes) > limits.LABELS:
            raise InputError(_TOO_MANY)
    return list(nodes)


def _natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
