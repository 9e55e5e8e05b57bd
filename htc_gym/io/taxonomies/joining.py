"""One taxonomy from the drafts of one or more files, whose labels may have their parents in one another."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.codes import parents_from_codes
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.headers import is_level_word
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import list_first_few, log

_MOST_WARNINGS = 5


def join(drafts: Sequence[Draft]) -> Taxonomy:
    """Link the drafts' labels, report whatever is still unexplained, and build the taxonomy."""
    if any(len(draft.names) > limits.LABELS for draft in drafts):
        return _merge(drafts)  # This reports the limit at once.
    listed = {label for draft in drafts for label in _defined_labels(draft)}
    references = _references(drafts) | {label: label for label in listed}
    for draft in drafts:
        _resolve_parents(draft, references, listed)
    if len(drafts) > 1:
        _link_files(drafts)
    for draft in drafts:
        if draft.unused_columns:
            log.warning(
                "%s: not read: %s. To use one, call it parent, name, description, synonyms, or level 1, level 2 ...",
                draft.path,
                ", ".join(repr(title[:60]) for title in list(draft.unused_columns)[:30]),
            )
    linked = {label for draft in drafts for edge in draft.edges if edge[0] for label in edge}
    return _merge([_use_names_as_ids(d) if d.prefers_names and linked.isdisjoint(d.names) else d for d in drafts])


def _defined_labels(draft: Draft) -> list[str]:
    return [*draft.names] if draft.defined_only else [child for _, child in draft.edges]


def _references(drafts: Sequence[Draft]) -> dict[str, str]:
    """Map each way of referring to a label, other than its id, to that id."""
    names = {label: name for draft in drafts for label, name in draft.names.items()}
    uses = Counter(names.values())
    references = {name: label for label, name in names.items() if name and uses[name] == 1}
    for draft in drafts:
        references |= draft.aliases
    # pandas writes a column of whole numbers with gaps as 1.0, 2.0 and so on.
    return references | {f"{label}.0": label for label in names if label.isdigit()}


def _resolve_parents(draft: Draft, references: Mapping[str, str], listed: set[str]) -> None:
    """Replace each parent by the id that it refers to, and report those that refer to nothing."""
    if draft.defined_only:
        if outside := sorted({label for edge in draft.edges for label in edge if label} - listed):
            message = "%s: left out the links to %d label(s) that are not defined, or are obsolete: %s"
            log.warning(message, draft.path, len(outside), list_first_few(outside))
        edges = [(up if up in listed else "", child) for up, child in draft.edges if child in listed]
        placed = {child for up, child in edges if up}
        draft.edges = [(up, child) for up, child in edges if up or child not in placed]
        return
    strays = set()

    def resolve(parent: str, child: str) -> str:
        found = parent if parent in draft.names else references.get(parent)
        # A parent that only shares its child's name is a label of its own.
        if parent in listed or (found in listed and found != child):
            return str(found)
        if not parent or parent.casefold() in draft.root_words:
            return ""
        strays.add(parent)
        return parent

    draft.edges = [(resolve(parent, child), child) for parent, child in draft.edges]
    if draft.lists_parents:
        for stray in sorted(strays)[:_MOST_WARNINGS]:
            nearest = suggest(stray, draft.names)
            log.warning("%s: the parent %r is never a child, so it is top-level.%s", draft.path, stray, nearest)
        if len(strays) > _MOST_WARNINGS:
            log.warning("%s: %d parents in all are never children", draft.path, len(strays))


def _link_files(drafts: Sequence[Draft]) -> None:
    """Place top-level labels under the labels of another file, by a column that refers to those, or by their codes."""
    for draft in drafts:
        others = [other for other in drafts if other is not draft]
        references = _references(others) | {label: label for other in others for label in _defined_labels(other)}
        placed = {child for other in drafts for parent, child in other.edges if parent}
        columns = [title for title, cells in draft.unused_columns.items() if _refers_to(title, cells, references)]
        if columns and not placed.issuperset(draft.names):
            # Of a column of groups and one of their subgroups, the subgroups are the parents.
            title = max(columns, key=lambda title: len(set(draft.unused_columns[title].values())))
            cells = {label: cell for label, cell in draft.unused_columns.pop(title).items() if label not in placed}
            log.info("%s: parents from %r, which refers to another file", draft.path, title)
            if unknown := sorted(set(cells.values()) - references.keys()):
                log.warning("%s: no file has the parent(s) %s", draft.path, list_first_few(unknown))
            draft.place_top_labels({label: references.get(cell, "") for label, cell in cells.items()})
    codes = {code: label for draft in drafts for code, label in draft.codes.items()}
    parents = {codes[code]: codes[parent] for code, parent in parents_from_codes(list(codes)).items()}
    for draft in drafts:
        draft.place_top_labels(parents if draft.codes else {})


def _refers_to(title: str, cells: Mapping[str, str], references: Mapping[str, str]) -> bool:
    """Whether most of a column's cells are labels. Small numbers may match by chance, so the title counts too."""
    name = column_name(title)
    is_telling = any(not cell.isdigit() or len(cell) > 2 for cell in cells.values())
    is_titled = re.search(r"(id|code|group)$", name) or (is_level_word(name) and name not in ("level", "order"))
    return bool(is_telling or is_titled) and sum(cell in references for cell in cells.values()) > 0.75 * len(cells)


def _use_names_as_ids(draft: Draft) -> Draft:
    """In a flat table the names make more readable ids, if they all differ. The file's own ids become aliases."""
    ids = {label: name or label for label, name in draft.names.items()}
    if len(set(ids.values())) < len(ids):
        return draft
    return replace(
        draft,
        edges=[("", label) for label in ids.values()],
        names={label: label for label in ids.values()},
        aliases={alias: ids[label] for alias, label in draft.aliases.items()}
        | {old: new for old, new in ids.items() if old != new},
        descriptions={ids[label]: text for label, text in draft.descriptions.items()},
        synonyms={ids[label]: names for label, names in draft.synonyms.items()},
    )


def _merge(drafts: Sequence[Draft]) -> Taxonomy:
    whole = Draft(drafts[0].path)
    for draft in drafts:
        _check_agreement(whole, draft)
        placed_here, placed_before = ({child for up, child in part.edges if up} for part in (draft, whole))
        # A label is often listed at the top of one file and given its parent in another.
        whole.edges = [(up, child) for up, child in whole.edges if up or child not in placed_here]
        whole.edges += [(up, child) for up, child in draft.edges if up or child not in placed_before]
        whole.aliases = draft.aliases | whole.aliases
        for label, name in draft.names.items():
            whole.describe(label, name, draft.descriptions.get(label, ""), draft.synonyms.get(label, ()))
    return Taxonomy(whole.edges, whole.names, whole.aliases, whole.descriptions, whole.synonyms)


def _check_agreement(earlier: Draft, draft: Draft) -> None:
    """Two files may use one id for different things, which would merge those into one label."""
    for label, name in draft.names.items():
        if (other := earlier.names.get(label)) and name and label not in (name, other) and name != other:
            raise InputError(f"the id {label!r} is {other!r} in one file and {name!r} in another. Ids must differ")
    if aliases := [alias for alias, label in draft.aliases.items() if earlier.aliases.get(alias, label) != label]:
        log.warning("%s: %s already stand(s) for a label of an earlier file", draft.path, list_first_few(aliases))
    placed = {child for parent, child in earlier.edges if parent}
    if moved := sorted({child for parent, child in set(draft.edges) - set(earlier.edges) if parent} & placed):
        message = "%s: %d label(s) have another parent in an earlier file, and keep both: %s"
        log.warning(message, draft.path, len(moved), list_first_few(moved))
