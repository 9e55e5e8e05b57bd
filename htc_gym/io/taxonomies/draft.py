"""What every taxonomy reader returns: the labels of one file, before they are joined with those of other files."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htc_gym.io.detect.readings import Reading
from htc_gym.io.tables.table import Row
from htc_gym.taxonomy import PATH_SEPARATOR, clean_label, path_nodes, plain_spaces
from htc_gym.utils.errors import InputError

Steps = tuple[str, ...]
"""The names along a path, from the top level down."""

# In a parent's place these mean the root, unless a label has one of them as its id.
ROOT_WORDS = frozenset({"root", "<root>", "__root__", "hiclass::root", "http://www.w3.org/2002/07/owl#thing"})


@dataclass
class Draft:
    """The labels of one file. Their parents may still refer to labels in another file.

    Attributes:
        path: The file, for messages.
        edges: `(parent, child)` pairs in the file's order. The parent is "" at the top level.
        names: The name of each label that the file defines, or "" if it has none.
        aliases: The label that each other id stands for.
        descriptions: The description of each label that has one.
        synonyms: The other names of each label that has any.
        root_words: The parents, in lower case, that stand for the root.
        lists_parents: Whether the file has a row for each label, so that a parent with none may be a typo.
        defined_only: Whether links to labels that no file defines are left out, as ontologies link to one another.
        prefers_names: Whether the names replace the ids if the labels end up with no links.
        codes: The label that each code stands for, where the codes may place labels under those of another file.
        unused_columns: Each label's value in each column that has no known role. One may refer to another file.
        retired: The labels to leave out. Their children move up.
        doubts: What speaks against this reading. Each is an error, or only a warning if the reading `is_flagged`.
        readings: The ways to read the file that such an error offers.
        top_rows: The file's first rows, which it shows.
        is_flagged: Whether flags say where the tree is.
        titles: The file's columns, as `column_name` spells them.
    """

    path: Path
    edges: list[tuple[str, str]] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    root_words: frozenset[str] = ROOT_WORDS
    lists_parents: bool = False
    defined_only: bool = False
    prefers_names: bool = False
    codes: dict[str, str] = field(default_factory=dict)
    unused_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)
    readings: Sequence[Reading] = ()
    top_rows: Sequence[Row] = ()
    is_flagged: bool = False
    titles: Sequence[str] = ()

    def describe(self, label: str, name: str = "", description: str = "", synonyms: Iterable[str] = ()) -> None:
        """Record what is known of a label. A later call replaces no value with a blank, and adds to the synonyms."""
        self.names[label] = name or self.names.get(label, "")
        if description:
            self.descriptions[label] = description
        for synonym in synonyms:
            self.synonyms.setdefault(label, []).append(synonym)

    def set_names(self, lines: Iterable[int], labels: Iterable[str], names: Iterable[str]) -> None:
        """Name the label of each row. Of two names for one label, the last counts."""
        given: dict[str, str] = {}
        renamed = []
        for line, label, name in zip(lines, labels, names, strict=True):
            if label and name:
                if given.get(label, name) != name:
                    renamed.append(
                        f"line {line}: the id {label[:60]!r} is both {given[label][:60]!r} and {name[:60]!r}"
                    )
                given[label] = name
        self.names |= given
        if len(renamed) > max(3, len(given) / 4):
            raise InputError(f"{renamed[0]}, and so on. This looks like documents, not a taxonomy")
        if renamed:
            self.doubts.append(f"{renamed[0]}. The last name counts for {len(renamed)} such row(s)")

    def add_aliases(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Add each `(alias, label)` whose alias stands for one label alone."""
        distinct = [(alias, label) for alias, label in dict.fromkeys(pairs) if alias and label]
        uses = Counter(alias for alias, _ in distinct)
        self.aliases |= {alias: label for alias, label in distinct if uses[alias] == 1 and alias != label}

    def shown_names(self) -> list[str]:
        """List each label's name, or its id if it has none."""
        labels = dict.fromkeys(label for edge in self.edges for label in edge if label)
        return [self.names.get(label) or label for label in labels]

    def with_plain_spaces(self) -> "Draft":
        """A copy with no no-break spaces in its ids and names, where they would make two labels of one."""

        def both(mapping: Mapping[str, str]) -> dict[str, str]:
            return {plain_spaces(key): plain_spaces(value) for key, value in mapping.items()}

        return replace(
            self,
            edges=[(plain_spaces(parent), plain_spaces(child)) for parent, child in self.edges],
            names=both(self.names),
            aliases=both(self.aliases),
            descriptions=both(self.descriptions),
            synonyms={plain_spaces(label): [*map(plain_spaces, names)] for label, names in self.synonyms.items()},
            codes=both(self.codes),
            unused_columns={title: both(cells) for title, cells in self.unused_columns.items()},
            retired=set(map(plain_spaces, self.retired)),
        )

    def place_top_labels(self, parents: Mapping[str, str]) -> None:
        """Give parents to those of the top-level labels that `parents` has one for."""
        self.edges = [(parent or parents.get(child, ""), child) for parent, child in self.edges]


def from_paths(path: Path, paths: Sequence[Steps], short_ids: bool = False) -> tuple[Draft, list[str]]:
    """Return the tree of some paths, and the id of the label at the end of each path.

    A label's id is its whole path. With `short_ids` it is the label's name, provided that no name repeats.
    """
    nodes = path_nodes(paths)
    short_ids = short_ids and len({node[-1] for node in nodes}) == len(nodes)

    def id_of(steps: Steps) -> str:
        return PATH_SEPARATOR.join(steps[-1:] if short_ids else steps)

    edges = [(id_of(node[:-1]), id_of(node)) for node in nodes]
    draft = Draft(path, edges, {id_of(node): node[-1] for node in nodes})
    return draft, [id_of(tuple(filter(None, map(clean_label, steps)))) for steps in paths]


def current_parents(child: Any, parents: Mapping[Any, Iterable[Any]], retired: Container[Any]) -> list[Any]:
    """List a label's parents, with each retired one replaced by its own. A class may be stated to be its own parent."""
    found = list(parents.get(child, ()))
    seen = {child, *found}
    for parent in found:
        further = [above for above in parents.get(parent, ()) if above not in seen] if parent in retired else []
        seen.update(further)
        found.extend(further)
    return [parent for parent in found if parent not in retired and parent != child]
