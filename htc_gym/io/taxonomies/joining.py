"""One taxonomy from the drafts of one or more files, whose labels may have their parents in one another."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from htc_gym.io.taxonomies.draft import Draft, current_parents
from htc_gym.taxonomy import Taxonomy, check_label_length
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import list_first_few, log


def find_references(drafts: Sequence[Draft]) -> dict[str, str]:
    """Map each way of referring to a label to its id."""
    listed = {child for draft in drafts for _, child in draft.edges if child in draft.names or not draft.defined_only}
    names = {label: name for draft in drafts for label, name in draft.names.items()}
    uses = Counter(names.values())
    references = {name: label for label, name in names.items() if name and uses[name] == 1}
    for draft in drafts:
        references |= draft.aliases
    # pandas writes a column of whole numbers with gaps as 1.0, 2.0 and so on.
    references |= {f"{label}.0": label for label in names if label.isdigit()}
    return {key: label for key, label in references.items() if label in listed} | {label: label for label in listed}


def resolve_parents(draft: Draft, references: Mapping[str, str]) -> Draft:
    """Replace each parent by the id that it refers to, and note those that refer to nothing."""
    if draft.defined_only:
        return _without_outside_links(draft, references)
    edges = []
    strays = set()
    for parent, child in draft.edges:
        found = parent if parent in draft.names else references.get(parent)
        # A parent that only shares its child's name is a label of its own.
        if found in references and (found != child or found == parent):
            edges.append((str(found), child))
        elif not parent or parent.casefold() in draft.root_words:
            edges.append(("", child))
        else:
            edges.append((parent, child))
            strays.add(parent)
    # Where no row is marked as top-level, the parents that have no row are meant to be.
    if not strays or not draft.lists_parents or all(parent for parent, _ in edges):
        return replace(draft, edges=edges)
    nearest = suggest(min(strays)[:60], draft.names)
    has_ids = any(name not in ("", label) for label, name in draft.names.items())
    doubt = f"the parent(s) {list_first_few(sorted(strays))} have no row, so they are top-level.{nearest}"
    return replace(draft, edges=edges, doubts=[*draft.doubts, doubt] if nearest or has_ids else draft.doubts)


def _without_outside_links(draft: Draft, references: Mapping[str, str]) -> Draft:
    outside = {label for edge in draft.edges for label in edge if label and references.get(label) != label}
    if outside:
        message = "%s: left out the links to %d label(s) that are not defined, or are obsolete: %s"
        log.warning(message, draft.path, len(outside), list_first_few(sorted(outside)))
    edges = [("" if parent in outside else parent, child) for parent, child in draft.edges if child not in outside]
    placed = {child for parent, child in edges if parent}
    return replace(draft, edges=[(parent, child) for parent, child in edges if parent or child not in placed])


def join(drafts: Sequence[Draft]) -> Taxonomy:
    """Build the taxonomy of drafts whose parents are resolved."""
    linked = {label for draft in drafts for edge in draft.edges if edge[0] for label in edge}
    whole = Draft(drafts[0].path)
    for given in drafts:
        draft = _use_names_as_ids(given) if given.prefers_names and linked.isdisjoint(given.names) else given
        _check_agreement(whole, draft)
        placed_here = {child for parent, child in draft.edges if parent}
        placed_before = {child for parent, child in whole.edges if parent}
        # A label is often listed at the top of one file and given its parent in another.
        whole.edges = [(parent, child) for parent, child in whole.edges if parent or child not in placed_here]
        whole.edges += [(parent, child) for parent, child in draft.edges if parent or child not in placed_before]
        whole.aliases = draft.aliases | whole.aliases
        whole.retired |= draft.retired
        for label, name in draft.names.items():
            whole.describe(label, name, draft.descriptions.get(label, ""), draft.synonyms.get(label, ()))
        if draft.retired:
            message = "%s: left out %d retired label(s). `--taxonomy-retired-column none` keeps them"
            log.info(message, draft.path, len(draft.retired))
    for text in (*whole.names, *whole.names.values()):
        check_label_length(text)
    if whole.retired:
        _remove_retired(whole)
    return Taxonomy(whole.edges, whole.names, whole.aliases, whole.descriptions, whole.synonyms)


def _remove_retired(draft: Draft) -> None:
    parents = defaultdict(list)
    for parent, child in draft.edges:
        parents[child].append(parent)
    draft.edges = []
    for child in parents:
        if child not in draft.retired:
            above = [parent for parent in current_parents(child, parents, draft.retired) if parent]
            draft.edges += [(parent, child) for parent in above or [""]]
    draft.aliases = {alias: label for alias, label in draft.aliases.items() if label not in draft.retired}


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
        retired={ids[label] for label in draft.retired},
    )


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
