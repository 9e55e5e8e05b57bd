"""The draft that every taxonomy reader returns, and how the drafts of one or more files are joined as one taxonomy."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from htc_gym.io.detect.readings import Reading
from htc_gym.io.tables.table import Row
from htc_gym.taxonomy import PATH_SEPARATOR, Taxonomy, check_label_length, clean_label, path_nodes, plain_spaces
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import list_first_few, log

Steps = tuple[str, ...]
"""The names along a path, from the top level down."""

Edge = tuple[str, str]
"""A parent's id, which is "" for the root, and a child's."""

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
    edges: list[Edge] = field(default_factory=list)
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
        latest: dict[str, str] = {}
        conflicts = []
        for line, label, name in zip(lines, labels, names, strict=True):
            if not label or not name:
                continue
            earlier = latest.get(label, name)
            if earlier != name:
                conflicts.append(f"line {line}: the id {label[:60]!r} is both {earlier[:60]!r} and {name[:60]!r}")
            latest[label] = name
        self.names |= latest
        if len(conflicts) > max(3, len(latest) / 4):
            raise InputError(f"{conflicts[0]}, and so on. This looks like documents, not a taxonomy")
        if conflicts:
            self.doubts.append(f"{conflicts[0]}. The last name counts for {len(conflicts)} such row(s)")

    def add_aliases(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Add each `(alias, label)` whose alias stands for one label alone."""
        distinct = [(alias, label) for alias, label in dict.fromkeys(pairs) if alias and label]
        uses = Counter(alias for alias, _ in distinct)
        self.aliases |= {alias: label for alias, label in distinct if uses[alias] == 1 and alias != label}

    def labels(self) -> list[str]:
        """List the ids at either end of the edges, in the file's order."""
        return [label for label in dict.fromkeys(chain.from_iterable(self.edges)) if label]

    def shown_names(self) -> list[str]:
        """List each label's name, or its id if it has none."""
        return [self.names.get(label) or label for label in self.labels()]

    def is_flat(self) -> bool:
        """Whether no label has a parent."""
        return not any(parent for parent, _ in self.edges)

    def with_plain_spaces(self) -> "Draft":
        """A copy with no no-break spaces in its ids and names, where they would make two labels of one."""

        def plain(mapping: Mapping[str, str]) -> dict[str, str]:
            return {plain_spaces(key): plain_spaces(value) for key, value in mapping.items()}

        return replace(
            self,
            edges=[(plain_spaces(parent), plain_spaces(child)) for parent, child in self.edges],
            names=plain(self.names),
            aliases=plain(self.aliases),
            descriptions=plain(self.descriptions),
            synonyms={plain_spaces(label): list(map(plain_spaces, names)) for label, names in self.synonyms.items()},
            codes=plain(self.codes),
            unused_columns={title: plain(cells) for title, cells in self.unused_columns.items()},
            retired=set(map(plain_spaces, self.retired)),
        )

    def place_top_labels(self, parents: Mapping[str, str]) -> None:
        """Give parents to those of the top-level labels that `parents` has one for."""
        self.edges = [(parent or parents.get(child, ""), child) for parent, child in self.edges]


def labels_with_parents(edges: Iterable[Edge]) -> set[str]:
    """The labels that are below the top level."""
    return {child for parent, child in edges if parent}


def without_root_edges(edges: Iterable[Edge], labels: Container[str]) -> list[Edge]:
    """Drop the edges that put any of `labels` at the top level."""
    return [(parent, child) for parent, child in edges if parent or child not in labels]


def from_paths(path: Path, paths: Sequence[Steps], short_ids: bool = False) -> tuple[Draft, list[str]]:
    """Return the tree of some paths, and the id of the label at the end of each path.

    A label's id is its whole path. With `short_ids` it is the label's name, provided that no name repeats.
    """
    nodes = path_nodes(paths)
    names_are_ids = short_ids and len({node[-1] for node in nodes}) == len(nodes)

    def id_of(steps: Steps) -> str:
        if names_are_ids:
            steps = steps[-1:]
        return PATH_SEPARATOR.join(steps)

    edges = [(id_of(node[:-1]), id_of(node)) for node in nodes]
    names = {id_of(node): node[-1] for node in nodes}
    cleaned = (tuple(filter(None, map(clean_label, steps))) for steps in paths)
    return Draft(path, edges, names), list(map(id_of, cleaned))


def current_parents(child: Any, parents: Mapping[Any, Iterable[Any]], retired: Container[Any]) -> list[Any]:
    """List a label's parents, with each retired one replaced by its own. A class may be stated to be its own parent."""
    queue = list(parents.get(child, ()))
    seen = {child, *queue}
    for parent in queue:  # It grows as it is walked.
        if parent in retired:
            further = [above for above in parents.get(parent, ()) if above not in seen]
            seen.update(further)
            queue.extend(further)
    return [parent for parent in queue if parent not in retired and parent != child]


def find_references(drafts: Sequence[Draft]) -> dict[str, str]:
    """Map each way of referring to a label to its id. An id comes before an alias, and that before a unique name."""
    listed: set[str] = set()
    names: dict[str, str] = {}
    for draft in drafts:
        listed.update(child for _, child in draft.edges if child in draft.names or not draft.defined_only)
        names |= draft.names
    counts = Counter(names.values())
    references = {name: label for label, name in names.items() if name and counts[name] == 1}
    for draft in drafts:
        references |= draft.aliases
    # pandas writes a column of whole numbers with gaps as 1.0, 2.0 and so on.
    references |= {f"{label}.0": label for label in names if label.isdigit()}
    references = {key: label for key, label in references.items() if label in listed}
    return references | {label: label for label in listed}


def resolve_parents(draft: Draft, references: Mapping[str, str]) -> Draft:
    """Replace each parent by the id that it refers to, and note those that refer to nothing."""
    if draft.defined_only:
        return _without_outside_links(draft, references)
    edges = []
    unknown = set()
    for parent, child in draft.edges:
        resolved = parent if parent in draft.names else references.get(parent)
        # A parent that only shares its child's name is a label of its own.
        shares_name = resolved == child and resolved != parent
        if resolved in references and not shares_name:
            edges.append((str(resolved), child))
        elif not parent or parent.casefold() in draft.root_words:
            edges.append(("", child))
        else:
            edges.append((parent, child))
            unknown.add(parent)
    doubts = list(draft.doubts)
    # Where no row is marked as top-level, the parents that have no row are meant to be.
    if unknown and draft.lists_parents and not all(parent for parent, _ in edges):
        suggestion = suggest(min(unknown)[:60], draft.names)
        has_ids = any(name not in ("", label) for label, name in draft.names.items())
        if suggestion or has_ids:
            shown = list_first_few(sorted(unknown))
            doubts.append(f"the parent(s) {shown} have no row, so they are top-level.{suggestion}")
    return replace(draft, edges=edges, doubts=doubts)


def _without_outside_links(draft: Draft, references: Mapping[str, str]) -> Draft:
    """Leave out the labels that no file defines. A label with no other parent becomes top-level."""
    outside = {label for label in draft.labels() if references.get(label) != label}
    if outside:
        message = "%s: left out the links to %d label(s) that are not defined, or are obsolete: %s"
        log.warning(message, draft.path, len(outside), list_first_few(sorted(outside)))
    edges = []
    for parent, child in draft.edges:
        if child in outside:
            continue
        if parent in outside:
            parent = ""
        edges.append((parent, child))
    return replace(draft, edges=without_root_edges(edges, labels_with_parents(edges)))


def join(drafts: Sequence[Draft]) -> Taxonomy:
    """Build the taxonomy of drafts whose parents are resolved."""
    linked: set[str] = set()
    for draft in drafts:
        for parent, child in draft.edges:
            if parent:
                linked.update((parent, child))
    whole = Draft(drafts[0].path)
    for draft in drafts:
        if draft.prefers_names and linked.isdisjoint(draft.names):
            draft = _use_names_as_ids(draft)
        _check_agreement(whole, draft)
        _add_draft(whole, draft)
    for text in chain(whole.names, whole.names.values()):
        check_label_length(text)
    if whole.retired:
        _remove_retired(whole)
    return Taxonomy(whole.edges, whole.names, whole.aliases, whole.descriptions, whole.synonyms)


def _add_draft(whole: Draft, draft: Draft) -> None:
    # A label is often listed at the top of one file and given its parent in another.
    earlier_edges = without_root_edges(whole.edges, labels_with_parents(draft.edges))
    new_edges = without_root_edges(draft.edges, labels_with_parents(whole.edges))
    whole.edges = earlier_edges + new_edges
    whole.aliases = draft.aliases | whole.aliases
    whole.retired |= draft.retired
    for label, name in draft.names.items():
        whole.describe(label, name, draft.descriptions.get(label, ""), draft.synonyms.get(label, ()))
    if draft.retired:
        message = "%s: left out %d retired label(s). `--taxonomy-retired-column none` keeps them"
        log.info(message, draft.path, len(draft.retired))


def _remove_retired(draft: Draft) -> None:
    """Leave out the retired labels, and move their children up."""
    parents = defaultdict(list)
    for parent, child in draft.edges:
        parents[child].append(parent)
    draft.edges = []
    for child in parents:
        if child in draft.retired:
            continue
        edges = [(parent, child) for parent in current_parents(child, parents, draft.retired) if parent]
        if not edges:
            edges = [("", child)]
        draft.edges += edges
    draft.aliases = {alias: label for alias, label in draft.aliases.items() if label not in draft.retired}


def _use_names_as_ids(draft: Draft) -> Draft:
    """In a flat table the names make more readable ids, if they all differ. The file's own ids become aliases."""
    ids = {label: name or label for label, name in draft.names.items()}
    if len(set(ids.values())) < len(ids):
        return draft
    aliases = {alias: ids[label] for alias, label in draft.aliases.items()}
    aliases |= {old: new for old, new in ids.items() if old != new}
    return replace(
        draft,
        edges=[("", label) for label in ids.values()],
        names={label: label for label in ids.values()},
        aliases=aliases,
        descriptions={ids[label]: text for label, text in draft.descriptions.items()},
        synonyms={ids[label]: names for label, names in draft.synonyms.items()},
        retired={ids[label] for label in draft.retired},
    )


def _check_agreement(earlier: Draft, draft: Draft) -> None:
    """Refuse an id that two files use for different things. Warn of aliases and parents on which they differ."""
    for label, name in draft.names.items():
        other = earlier.names.get(label)
        if name and other and name != other and label not in (name, other):
            raise InputError(f"the id {label!r} is {other!r} in one file and {name!r} in another. Ids must differ")
    aliases = [alias for alias, label in draft.aliases.items() if earlier.aliases.get(alias, label) != label]
    if aliases:
        log.warning("%s: %s already stand(s) for a label of an earlier file", draft.path, list_first_few(aliases))
    new_edges = set(draft.edges) - set(earlier.edges)
    moved = sorted(labels_with_parents(new_edges) & labels_with_parents(earlier.edges))
    if moved:
        message = "%s: %d label(s) have another parent in an earlier file, and keep both: %s"
        log.warning(message, draft.path, len(moved), list_first_few(moved))
