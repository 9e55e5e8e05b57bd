"""The label hierarchy. In array shapes, L is the number of labels and N the number of documents."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.normalising import normalise

PATH_SEPARATOR = " > "
_TOO_DEEP = f"the taxonomy is more than {limits.DEPTH} levels deep, which is the limit"
_BETWEEN_STEPS = re.compile(r"(?<=\s)>(?=\s)")
# A few signs with a digit among them, or a section's capital letter
_CODE = re.compile(r"(?=.*[0-9])[\w.:-]{1,16}|[A-Z]{1,2}")

Label = str | tuple[str, ...]
"""A label as a user typed it, in which ` > ` separates levels, or a tuple of the names along its path."""


class UnknownLabel(InputError):
    """A label that a taxonomy does not hold."""


def clean_label(label: str) -> str:
    """Trim a label and normalise it to NFC, so that both Unicode spellings of an accent compare equal."""
    return normalise("NFC", label.strip())


def plain_spaces(label: str) -> str:
    """Replace the no-break spaces that come with text copied from a web page, which look like any other space."""
    return label.replace("\u00a0", " ").replace("\u202f", " ")


def split_path(label: Label) -> tuple[str, ...]:
    """Split `A > B` into its names. The sign needs a space on both sides, so `>50K` stays one name."""
    steps: Sequence[str]
    if not isinstance(label, str):
        steps = label
    elif ">" in label:
        steps = _BETWEEN_STEPS.split(label.strip())
    else:
        steps = [label]
    return tuple(filter(None, map(clean_label, steps)))


def indicator(rows: Sequence[Iterable[int]], width: int) -> sparse.csr_array:
    """Build a sparse bool `(len(rows), width)` matrix that is True at the column numbers listed for each row."""
    columns = [sorted(set(row)) for row in rows]
    ends = np.cumsum([0, *map(len, columns)])
    indices = np.fromiter(chain.from_iterable(columns), np.int64, ends[-1])
    return sparse.csr_array((np.ones(len(indices), bool), indices, ends), shape=(len(rows), width))


def marked(matrix: sparse.csr_array, row: int) -> list[int]:
    """The column indices of one row's stored entries. It is far quicker than indexing the matrix."""
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()


class Taxonomy:
    """A hierarchy of labels: a tree, or a directed acyclic graph (DAG) in which a label may have several parents.

    The top-level labels hang from a root, which is not itself a label. In array shapes, L is the number of labels.

    Args:
        edges: `(parent, child)` pairs of label ids. A parent of None or "" is the root. A label that is never
            a child is a top-level label too.
        names: A readable name for each label id. A label without one is named by its id.
        aliases: A mapping from other ids that documents may use to the label ids that they stand for.
        descriptions: A definition in prose for each label id that has one.
        synonyms: Other names for each label id that has any. Documents cannot refer to a label by these.

    Attributes:
        labels: Label ids in action order, which is the order in which `edges` first lists each as a child.
        names: The name of each label, in the same order.
        descriptions: The description of each label, in the same order, or "" if it has none.
        synonyms: A tuple of other names for each label, in the same order, without repeats or its own name.
        index: Each id's position in `labels`.
        edges: The `(parent, child)` pairs without repeats. A top-level label has the parent "".
        aliases: The mapping from other ids to label ids.
        children: Sparse bool `(L + 1, L)`. Row i marks the children of label i, and row L the top-level labels.
        parents: Sparse bool `(L, L)`. Row i marks the parents of label i, which never include the root.
        lineage: Sparse bool `(L, L)`. Row i marks label i and all its ancestors.
        levels: Int `(L,)`. The length of the longest path from the root to each label, which is 1 at the top level.
        derived: Whether the taxonomy was built from the paths in documents' labels. If so, other documents may hold
            labels that it lacks.
        deeper: If the setting `level` cut labels off, the ids of those that stand for each, by its id, alias or name.

    Raises:
        InputError: If there are no labels, an id is empty, the edges form a cycle, or a size limit is passed.

    Example:
        >>> taxonomy = Taxonomy([(None, "s"), ("s", "b")], names={"s": "Shoes", "b": "Boots"})
        >>> taxonomy
        Taxonomy(2 labels, tree, depth 2)
        >>> taxonomy.labels[taxonomy.find("Shoes > Boots")]
        'b'
    """

    def __init__(
        self,
        edges: Iterable[tuple[str | None, str]],
        names: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        descriptions: Mapping[str, str] | None = None,
        synonyms: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        self.edges = _with_root_edges(_clean_edges(edges))
        self.labels = list(dict.fromkeys(child for _, child in self.edges))
        self.index = {label: position for position, label in enumerate(self.labels)}

        self.children = self._build_children()
        self.parents = self.children[:-1].T.tocsr()
        self.levels = self._find_levels()
        self.lineage = self._build_lineage()

        given_names = self._in_label_order(names)
        self.names = [clean_label(name) or label for label, name in zip(self.labels, given_names, strict=True)]
        self.descriptions = [clean_label(text) for text in self._in_label_order(descriptions)]
        given_synonyms = self._in_label_order(synonyms)
        self.synonyms = [other_names(others, name) for name, others in zip(self.names, given_synonyms, strict=True)]
        self.aliases = dict(aliases or {})
        self.derived = False
        self.deeper: dict[str, list[str]] = {}

    def _in_label_order(self, values: Mapping[str, Any] | None) -> list[Any]:
        """Each label's value, or "" if it has none."""
        cleaned = {clean_label(str(label)): value for label, value in (values or {}).items()}
        return [cleaned.get(label) or "" for label in self.labels]

    def _build_children(self) -> sparse.csr_array:
        root = len(self)
        parents = np.array([self.index.get(parent, root) for parent, _ in self.edges])
        children = np.array([self.index[child] for _, child in self.edges])
        return sparse.csr_array((np.ones(len(self.edges), bool), (parents, children)), (root + 1, root))

    def _build_lineage(self) -> sparse.csr_array:
        """Collect each label's ancestors from the top level down. The limit is checked before the memory is used."""
        # A label and its ancestors are at least as many as its level, and in a tree just as many.
        _check_ancestors(self.levels.sum())
        lineage: list[set[int]] = [set() for _ in self.labels]
        links = 0
        for level in range(1, self.depth + 1):
            labels = np.flatnonzero(self.levels == level).tolist()
            parents_of = {label: marked(self.parents, label) for label in labels}
            fewest_new_links = sum(len(lineage[parents[0]]) for parents in parents_of.values() if parents)
            _check_ancestors(links + fewest_new_links)
            for label, parents in parents_of.items():
                lineage[label].add(label)
                for parent in parents:
                    lineage[label] |= lineage[parent]
                links += len(lineage[label])
                _check_ancestors(links)
        return indicator(lineage, len(self))

    def _find_levels(self) -> np.ndarray:
        """Go down from the root a level at a time. A label is reached once all its parents are."""
        levels = np.zeros(len(self), np.int64)
        unreached = np.ones(len(self), bool)
        level = 0
        while unreached.any():
            level += 1
            is_ready = unreached & ~(self.parents @ unreached)
            if not is_ready.any():
                raise InputError(f"the taxonomy has a cycle: {' -> '.join(self._find_cycle(unreached))}")
            if level > limits.DEPTH:
                raise InputError(_TOO_DEEP)
            levels[is_ready] = level
            unreached &= ~is_ready
        return levels

    def _find_cycle(self, unreached: np.ndarray) -> list[str]:
        """Follow `unreached` parents until a label repeats. The list ends with the label that it starts with."""
        label = int(unreached.argmax())
        step_of: dict[int, int] = {}
        while label not in step_of:
            step_of[label] = len(step_of)
            label = next(parent for parent in marked(self.parents, label) if unreached[parent])
        upwards = [*step_of, label][step_of[label] :]
        cycle = [self.labels[position] for position in reversed(upwards)]
        if len(cycle) > limits.DEPTH + 1:
            return [*cycle[:20], "...", cycle[0]]
        return cycle

    @classmethod
    def from_paths(cls, paths: Iterable[Label]) -> "Taxonomy":
        """Build the tree that paths such as `Shoes > Boots` describe.

        Args:
            paths: Paths as text, or as tuples of names. Their ancestors need not be listed.

        Returns:
            A `derived` taxonomy in natural order (`item2` before `item10`). Each label's id is its whole path.

        Raises:
            InputError: If there are no paths, or a size limit is passed.

        Example:
            >>> Taxonomy.from_paths(["Shoes > Boots", "Bags"]).labels
            ['Bags', 'Shoes', 'Shoes > Boots']
        """
        nodes = sorted(path_nodes(set(paths)), key=lambda node: [_natural_key(step) for step in node])
        taxonomy = cls.from_nodes(nodes)
        taxonomy.derived = True
        return taxonomy

    @classmethod
    def from_nodes(cls, nodes: Sequence[tuple[str, ...]], aliases: Mapping[str, str] | None = None) -> "Taxonomy":
        """Build a tree whose labels keep the given order.

        Args:
            nodes: The path of every label as a tuple of names, with the inner labels listed too.
            aliases: A mapping from other ids that documents may use to whole paths.

        Returns:
            A taxonomy in which each label's id is its whole path, and its name is the path's last part.

        Raises:
            InputError: If there are no nodes, or a size limit is passed.

        Example:
            >>> Taxonomy.from_nodes([("Shoes",), ("Shoes", "Boots"), ("Bags",)]).names
            ['Shoes', 'Boots', 'Bags']
        """
        join = PATH_SEPARATOR.join
        edges = [(join(node[:-1]), join(node)) for node in nodes]
        names = {join(node): node[-1] for node in nodes}
        return cls(edges, names, aliases)

    def with_edges(self, edges: Iterable[tuple[str | None, str]]) -> "Taxonomy":
        """Build a smaller or larger taxonomy that keeps what this one knows about each label.

        Args:
            edges: All the `(parent, child)` pairs of the new taxonomy.

        Returns:
            A taxonomy in which the labels that this one has keep their names, aliases, descriptions and synonyms.

        Raises:
            InputError: If the edges make no valid taxonomy.

        Example:
            >>> shoes = Taxonomy([(None, "s")], descriptions={"s": "Things for feet"})
            >>> shoes.with_edges([*shoes.edges, ("s", "b")]).descriptions
            ['Things for feet', '']
        """
        other = Taxonomy(
            edges,
            names=dict(zip(self.labels, self.names, strict=True)),
            descriptions=dict(zip(self.labels, self.descriptions, strict=True)),
            synonyms=dict(zip(self.labels, self.synonyms, strict=True)),
        )
        other.aliases = {alias: label for alias, label in self.aliases.items() if label in other.index}
        other.deeper = {key: labels for key, labels in self.deeper.items() if other.index.keys() >= set(labels)}
        return other

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        shape = "tree" if self.is_tree else "DAG"
        return f"Taxonomy({len(self)} labels, {shape}, depth {self.depth})"

    @property
    def depth(self) -> int:
        """The number of labels on the longest path down from the root. A flat taxonomy has depth 1."""
        return int(self.levels.max())

    @property
    def is_tree(self) -> bool:
        """Whether every label has exactly one parent, counting the root."""
        return len(self.edges) == len(self.labels)

    def matches(self, label: Label) -> list[int]:
        """Find every label that a document's label could mean.

        Args:
            label: An id or an alias, which are tried first, or else a name or a path of ids and names.

        Returns:
            Positions in `labels`: none if the label is unknown, and several if it is ambiguous. A label that `level`
            cut off matches an ancestor.
        """
        return self._own_matches(label) or self.standing_for(label)[:1]

    def standing_for(self, label: Label) -> list[int]:
        """Find the labels that stand for one which the setting `level` cut off.

        Args:
            label: An id, an alias, a name, or a path of ids and names.

        Returns:
            The positions of its nearest remaining ancestors. For any other label there are none.
        """
        if not self.deeper:
            return []
        steps = split_path(label)
        if not steps or self._own_matches(label):
            return []
        ancestors = self.deeper.get(PATH_SEPARATOR.join(steps))
        if ancestors is None and len(steps) > self.depth:
            positions = self._own_matches(steps[: self.depth])
            return positions if len(positions) == 1 else []
        if ancestors is None:
            ancestors = self.deeper.get(steps[-1], [])
        return [self.index[ancestor] for ancestor in ancestors]

    def _own_matches(self, label: Label) -> list[int]:
        steps = split_path(label)
        path = PATH_SEPARATOR.join(steps)
        as_typed = clean_label(label) if isinstance(label, str) else path
        for key in (as_typed, path, self.aliases.get(path)):
            if key in self.index:
                return [self.index[key]]
        plain_path = plain_spaces(path)
        if plain_path in self._by_plain_id:
            return [self._by_plain_id[plain_path]]
        if self.derived or not steps:
            return []  # A derived taxonomy matches whole paths only: a new `Other` is not `Shoes > Other`.
        positions = self._follow_path([plain_spaces(step) for step in steps])
        if positions:
            return positions
        return self._by_name.get(plain_path, [])  # A name may itself hold ` > `.

    def _follow_path(self, steps: list[str]) -> list[int]:
        """The labels at the end of a path of ids and names. Those for which it starts at the top are preferred."""
        positions = self._by_name.get(steps[0], [])
        for step in steps[1:]:
            parents = positions
            named = self._by_name.get(step, [])
            positions = [child for child in named if any((parent, child) in self._links for parent in parents)]
        if len(positions) > 1:
            from_top = [position for position in positions if self.levels[position] == len(steps)]
            if from_top:
                return from_top
        return positions

    def find(self, label: Label) -> int:
        """Find the one label that a document's label means.

        Args:
            label: An id, an alias, a name, or a path of ids and names.

        Returns:
            The label's position in `labels`.

        Raises:
            InputError: If no label matches, or several do. The message names the nearest label, or the choices.
        """
        positions = self.matches(label)
        if len(positions) == 1:
            return positions[0]
        path = PATH_SEPARATOR.join(split_path(label))
        if positions:
            choices = " or ".join(repr(self.labels[position]) for position in positions[:5])
            raise InputError(f"the label {path!r} could be {choices}. Give its id or its whole path")
        hint = _suggest_code(path, [*self.labels, *self.aliases])
        if not hint:
            hint = suggest(path, [*self.labels, *self.names])
        raise UnknownLabel(f"unknown label {path[:200]!r}: it is not in the taxonomy.{hint}")

    def close(self, labels: sparse.csr_array | np.ndarray) -> sparse.csr_array:
        """Add every label's ancestors to some label sets.

        Args:
            labels: Bool `(N, L)`, dense or sparse, with one row for each document.

        Returns:
            Sparse bool `(N, L)`, in which each row also marks the ancestors of its labels.
        """
        closed = sparse.csr_array(labels, dtype=bool) @ self.lineage
        closed.sort_indices()
        return closed

    def deepest(self, labels: sparse.csr_array | np.ndarray) -> sparse.csr_array:
        """Keep only the labels that have no descendant in the same set. It undoes `close`.

        Args:
            labels: Bool `(N, L)`, dense or sparse, with one row for each document.

        Returns:
            Sparse bool `(N, L)`.
        """
        closed = self.close(labels)
        return sparse.csr_array(closed > closed @ self.parents)

    def cap_by_parents(self, scores: np.ndarray) -> np.ndarray:
        """Lower scores so that no label scores above an ancestor.

        Args:
            scores: Float `(N, L)`, with one row for each document.

        Returns:
            Float `(N, L)`. Each value is the minimum over the label and its ancestors.
        """
        return np.minimum.reduceat(scores[:, self.lineage.indices], self.lineage.indptr[:-1], axis=1)

    def raise_by_children(self, scores: np.ndarray) -> np.ndarray:
        """Raise scores so that no label scores below a descendant.

        Args:
            scores: Float `(N, L)`, with one row for each document.

        Returns:
            Float `(N, L)`. Each value is the maximum over the label and its descendants.
        """
        descendants = self.lineage.tocsc()
        return np.maximum.reduceat(scores[:, descendants.indices], descendants.indptr[:-1], axis=1)

    @cached_property
    def codes(self) -> list[str]:
        """Each label's short code, such as `9111`: its id if that is one, else its shortest such alias, else its id.

        It is the very list `labels` if no label has a code besides its id.
        """
        codes = list(self.labels)
        for alias in sorted(self.aliases, key=len):
            position = self.index.get(self.aliases[alias])
            if position is not None and _CODE.fullmatch(alias) and not _CODE.fullmatch(codes[position]):
                codes[position] = alias
        return self.labels if codes == self.labels else codes

    @cached_property
    def _by_plain_id(self) -> dict[str, int]:
        return {plain_spaces(label): position for label, position in self.index.items()}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """The positions of the labels that have each id or name."""
        positions = defaultdict(list)
        for position, (label, name) in enumerate(zip(self.labels, self.names, strict=True)):
            for key in {plain_spaces(label), plain_spaces(name)}:
                positions[key].append(position)
        return dict(positions)

    @cached_property
    def _links(self) -> set[tuple[int, int]]:
        """The `(parent, child)` edges as positions, without those from the root."""
        return {(self.index[parent], self.index[child]) for parent, child in self.edges if parent}


def find_all(taxonomy: Taxonomy, label: Label) -> list[int]:
    """The positions that a document gets for a label. In a DAG, one that `level` cut off may give several."""
    return taxonomy.standing_for(label) or [taxonomy.find(label)]


def leaves(taxonomy: Taxonomy) -> np.ndarray:
    """Bool `(L,)`: the labels that have no children."""
    return np.diff(taxonomy.children.indptr)[:-1] == 0


def path_to(taxonomy: Taxonomy, label: int, preferred: Container[int] = ()) -> list[int]:
    """One path from the top level to a label, through `preferred` parents where it has several."""
    path = [label]
    parents = marked(taxonomy.parents, label)
    while parents:
        chosen = next((parent for parent in parents if parent in preferred), parents[0])
        path.insert(0, chosen)
        parents = marked(taxonomy.parents, chosen)
    return path


def without_parents(taxonomy: Taxonomy, labels: Iterable[str]) -> list[int]:
    """The positions of those of one document's labels that have no child among them, in the order given."""
    positions = [taxonomy.index[label] for label in labels]
    parents: set[int] = set()
    for position in positions:
        parents.update(marked(taxonomy.parents, position))
    return [position for position in positions if position not in parents]


def path_nodes(paths: Iterable[Label]) -> list[tuple[str, ...]]:
    """List every path and all its prefixes, once each, in order of first appearance."""
    nodes: dict[tuple[str, ...], None] = {}
    links = 0
    for steps in map(split_path, paths):
        if len(steps) > limits.DEPTH:
            raise InputError(_TOO_DEEP)
        check_label_length(PATH_SEPARATOR.join(steps))
        known_depth = len(steps)
        while known_depth and steps[:known_depth] not in nodes:
            known_depth -= 1
        for depth in range(known_depth + 1, len(steps) + 1):
            nodes[steps[:depth]] = None
            links += depth
        check_label_count(len(nodes))
        _check_ancestors(links)
    return list(nodes)


def check_label_count(labels: int) -> None:
    """Refuse too many labels. Readers call this as they go, so that a huge file is not read to its end."""
    if labels > limits.LABELS:
        raise InputError(f"the taxonomy has more than {limits.LABELS:,} labels, which is the limit")


def check_label_length(label: str) -> None:
    """Refuse a new label's id, name or path if it passes the limit. A label that a run holds already stays usable."""
    if len(label) > limits.LABEL_CHARACTERS:
        raise InputError(
            f"the label that starts {label[:40]!r} has {len(label):,} characters, "
            f"and {limits.LABEL_CHARACTERS:,} is the limit"
        )


def _clean_edges(edges: Iterable[tuple[str | None, str]]) -> list[tuple[str, str]]:
    """The distinct edges in order, with clean ids and "" for the root."""
    distinct: dict[tuple[str, str], None] = {}
    ids = {""}
    for parent, child in edges:
        parent_id = "" if parent is None else clean_label(str(parent))
        edge = (parent_id, clean_label(str(child)))
        distinct[edge] = None
        ids.update(edge)
        check_label_count(len(ids) - 1)
    if not distinct:
        raise InputError("the taxonomy has no labels")
    if not all(child for _, child in distinct):
        raise InputError("the taxonomy has a label with an empty id")
    return list(distinct)


def _with_root_edges(edges: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Add an edge from the root to each label that is never a child, just before that label's first edge."""
    has_parent = {child for _, child in edges}
    rooted = []
    for parent, child in edges:
        if parent and parent not in has_parent:
            has_parent.add(parent)
            rooted.append(("", parent))
        rooted.append((parent, child))
    return rooted


def _check_ancestors(links: int) -> None:
    if links > limits.ANCESTOR_LINKS:
        raise InputError(f"the labels have more than {limits.ANCESTOR_LINKS:,} ancestors in all, which is the limit")


def _suggest_code(number: str, codes: Iterable[str]) -> str:
    """A sentence that names the codes which a spreadsheet would turn into `number`, or nothing if there are none."""
    digits = _significant_digits(number)
    if digits is None:
        return ""
    same = [repr(code) for code in codes if _significant_digits(code) == digits]
    if not same:
        return ""
    return f" Did you mean {' or '.join(same[:5])}? A spreadsheet drops a code's zeros unless its column is text."


def _significant_digits(code: str) -> tuple[str, str] | None:
    """The digits before and after the point or comma, without outer zeros, if a code such as 01.10 is a number."""
    match = re.fullmatch(r"([0-9]+)(?:[.,]([0-9]+))?", code)
    if match is None:
        return None
    whole, fraction = match.groups(default="")
    return whole.lstrip("0"), fraction.rstrip("0")


def other_names(synonyms: Iterable[str], name: str) -> tuple[str, ...]:
    """The distinct synonyms, cleaned, without the label's own name."""
    if isinstance(synonyms, str):
        synonyms = [synonyms]  # A lone string is one synonym, and not a sequence of letters.
    cleaned = map(clean_label, synonyms)
    return tuple(dict.fromkeys(synonym for synonym in cleaned if synonym and synonym != name))


def _natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that ignores case and compares runs of digits as numbers."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", name.casefold())
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts, name
