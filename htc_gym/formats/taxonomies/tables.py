"""Taxonomies under a header: parent and child, id and parent, levels, or paths."""

from collections import Counter
from collections.abc import Mapping, Sequence

from htc_gym.formats.columns import is_level, level_columns
from htc_gym.formats.rows import level_path
from htc_gym.formats.separators import as_list
from htc_gym.formats.table import Table
from htc_gym.formats.text import line_error
from htc_gym.taxonomy import PATH_SEPARATOR, Label, Taxonomy, clean_label, path_nodes, split_path
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError, suggest
from htc_gym.utils.progress import log

PARENTS = ("parentid", "parent", "parents", "parentaliases", "parentcode", "parentname", "parentcategory", "broader")
IDS = ("childid", "child", "id", "uniqueid", "alias", "code", "categoryid", "labelid", "narrower")
NAMES = ("name", "childname", "title", "label", "categoryname", "category")
_PATHS = ("path", "fullpath", "categorypath", "fullname")
_EDGE_COLUMNS = (("source", "target"), ("from", "to"))
# In a parent column these values mean that there is no parent, unless a label has one of them as its id.
_NO_PARENT = {"root", "<root>", "__root__", "hiclass::root"}
_NO_PARENT_ID = {"0", "0.0", "-1", "null", "none", "nan", "na", "n/a", "-"}
_MOST_WARNINGS = 5


def is_known(name: str) -> bool:
    return name in {*PARENTS, *IDS, *NAMES, *_PATHS, *_EDGE_COLUMNS[0], *_EDGE_COLUMNS[1]} or is_level(name)


def from_table(table: Table) -> Taxonomy:
    parent, child, name = table.first(PARENTS), table.first(IDS), table.first(NAMES)
    for pair in _EDGE_COLUMNS:
        if parent is None and set(pair) <= set(table.names):
            parent, child = map(table.names.index, pair)
    if parent is not None and (child is not None or name is not None):
        return _from_parents(table, parent, name if child is None else child, name)  # type: ignore[arg-type]
    levels, path = level_columns(table)[0], table.first([*_PATHS, *NAMES])
    if not levels and path is None:
        raise InputError(
            f"expected columns of parent and child, of id and parent, of levels or of paths, but {table.listing()}"
        )
    paths: list[tuple[str, Label]] = []
    for line, cells in table.rows:
        try:
            found = level_path([cells[position] for position in levels]) if levels else [str(cells[path] or "")]  # type: ignore[index]
        except InputError as error:
            raise line_error(table.path, line, error) from None
        paths += [("" if child is None else str(cells[child] or ""), label) for label in found]
    return from_paths(paths)


def from_paths(paths: Sequence[tuple[str, Label]]) -> Taxonomy:
    """Build a tree from `(alias, path)` pairs, keeping their order. The alias may be empty."""
    nodes = path_nodes(path for _, path in paths)
    aliases = {alias: PATH_SEPARATOR.join(steps) for alias, path in paths if alias and (steps := split_path(path))}
    return Taxonomy.from_nodes(nodes, aliases)


def rooted(edges: Sequence[tuple[str, str]], names: Mapping[str, str], tops: set[str] = _NO_PARENT) -> Taxonomy:
    """Build a taxonomy from edges. A parent that is never a child is the root if it is in `tops`, else top-level."""
    children = {child for _, child in edges}
    return Taxonomy((("" if up.casefold() in tops and up not in children else up, child) for up, child in edges), names)


def _from_parents(table: Table, parent: int, child: int, name: int | None) -> Taxonomy:
    edges, names = [], {}
    for line, cells in table.rows:
        if not isinstance(label := cells[child], str) or not label:
            raise line_error(table.path, line, "the child is empty. A top-level label is a child with an empty parent")
        above = cells[parent] or ""
        if isinstance(above, str):
            above = [above] if (listed := as_list(above)) is None else listed
        edges += [(clean_label(str(up)), clean_label(label)) for up in above or [""]]
        names[clean_label(label)] = "" if name is None else str(cells[name] or "")
        if len(names) > limits.LABELS:
            break  # `Taxonomy` will report that there are too many labels.
    uses = Counter(names.values())
    by_name = {name: label for label, name in names.items() if name and uses[name] == 1}
    # pandas writes a column of whole numbers with gaps as 1.0, 2.0 and so on.
    by_name |= {f"{label}.0": label for label in names}
    edges = [(up if up in names else by_name.get(up, up), label) for up, label in edges]
    by_id = table.names[child] != "child"
    tops = _NO_PARENT | _NO_PARENT_ID if by_id else _NO_PARENT
    strays = sorted(up for up in {up for up, _ in edges} - names.keys() if up and up.casefold() not in tops)
    # Where the file marks its top level, a parent that it never lists is probably a typo.
    if len(names) <= limits.LABELS and (by_id or any(not up for up, _ in edges)):
        for stray in strays[:_MOST_WARNINGS]:
            log.warning(
                "%s: the parent %r is never a child, so it is top-level.%s", table.path, stray, suggest(stray, names)
            )
    return rooted(edges, names, tops)
