"""A taxonomy from any of the forms that people keep one in.

The readers here do as they are told, and each returns a `Draft`. `io.detect.taxonomies` picks the reader and settles
what the flags leave open, and `join` makes one `Taxonomy` of the drafts.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from htc_gym.io.detect import taxonomies as detect
from htc_gym.io.detect.readings import Ambiguous, Reading, ask
from htc_gym.io.tables.records import cell_of
from htc_gym.io.tables.table import column_name
from htc_gym.io.taxonomies.draft import Draft, find_references, join, resolve_parents
from htc_gym.io.taxonomies.layout import list_of
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_IN_MEMORY = Path("taxonomy")


def as_taxonomy(given: Any, options: TaxonomyOptions | None = None) -> Taxonomy:
    """Convert one or more files, a networkx graph from parents to children, a dict, or a list of paths or pairs."""
    if isinstance(given, Taxonomy):
        return given
    if isinstance(given, str | os.PathLike):
        given = [Path(given)]
    files = listed_files(given)
    if files:
        return read_taxonomy(*files, options=options)
    if not isinstance(given, Iterable):
        raise InputError(f"a taxonomy is a file, a networkx graph, a dict or a list, not {given!r}")
    import networkx as nx  # It is slow to import, and a file does not need it.

    if options is None:
        options = TaxonomyOptions()
    if isinstance(given, nx.Graph):
        return _build([_from_graph(given)], TaxonomyOptions())
    data = cell_of(given)
    if isinstance(data, list) and data and all(isinstance(item, str) and _has_file_ending(item) for item in data):
        log.warning("taxonomy: there is no file %r, so the list is read as labels", data[0])
    return _build([detect.from_data(data, _IN_MEMORY, options, as_typed=True)], options)


def read_taxonomy(*paths: Path, options: TaxonomyOptions | None = None) -> Taxonomy:
    """Read taxonomy files of any known formats, and join them. Every error names the file."""
    if options is None:
        options = TaxonomyOptions()
    files = list(dict.fromkeys(paths))
    names = _flag_names(files)
    all_names = list(names.values())
    drafts = []
    for path in files:
        with _naming(str(path)):
            drafts += detect.read_drafts(path, options.for_file(names[path], all_names))
    shared_options = options.for_file("", all_names)
    with _naming(" and ".join(map(str, files))):
        return _build([draft.with_plain_spaces() for draft in drafts], shared_options)


def _flag_names(files: Sequence[Path]) -> dict[Path, str]:
    """What a flag calls each file: its name, or its whole path if names repeat."""
    if len({file.name for file in files}) == len(files):
        return {file: file.name for file in files}
    return {file: str(file) for file in files}


def _build(drafts: Sequence[Draft], options: TaxonomyOptions) -> Taxonomy:
    """Link the drafts, and then raise or log their doubts. Those wait for this, since one file may explain another."""
    for title in options.column_titles():
        if not title.isdecimal() and not any(column_name(title) in draft.titles for draft in drafts):
            raise InputError(f"a flag names the taxonomy's column {title!r}, but there is none")
    references = find_references(drafts)
    drafts = [resolve_parents(draft, references) for draft in drafts]
    detect.link_files(drafts)
    names = _flag_names(list(dict.fromkeys(draft.path for draft in drafts)))
    for draft in drafts:
        if draft.doubts and not draft.is_flagged:
            Taxonomy(draft.edges)  # No flag would mend a cycle, so that is the error to raise.
            prefix = f"{names[draft.path]}:" if len(names) > 1 else ""
            readings = [_with_prefix(reading, prefix) for reading in draft.readings]
            raise ask(draft.path, draft.doubts[0], readings, draft.top_rows)
    for draft in drafts:
        for doubt in draft.doubts:
            log.warning("%s: %s", draft.path, doubt)
        detect.report_unused_columns(draft)
    return join(drafts)


def _with_prefix(reading: Reading, prefix: str) -> Reading:
    """Start each flag's value with a prefix such as `groups.csv:`, which confines the flag to that file."""
    return Reading(reading.words, [(setting, prefix + value) for setting, value in reading.flags])


def listed_files(given: Any, folder: Path = Path()) -> tuple[Path, ...]:
    """Return the files in a list, relative to `folder`, or nothing if `given` is anything but a list of files.

    A list of strings may also be a list of labels. Settings files can only spell a path as a string, so strings are
    files if each has a taxonomy's ending or is an absolute path, and one exists. A stored run's files may have moved,
    so absolute paths with such endings need not exist.
    """
    if not isinstance(given, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in given):
        return ()
    if any(isinstance(item, os.PathLike) for item in given):
        return tuple(folder / Path(item).expanduser() for item in given)
    if not all(_has_file_ending(item) or Path(item).is_absolute() for item in given):
        return ()
    files = tuple(folder / os.path.expanduser(item) for item in given)  # noqa: PTH111 (It never raises.)
    are_stored = all(_has_file_ending(item) and Path(item).is_absolute() for item in given)
    if are_stored or any(map(os.path.isfile, files)):
        return files
    return ()


def _has_file_ending(name: str) -> bool:
    return " > " not in name and any(suffix in detect.FORMATS for suffix in Path(name.lower()).suffixes[-2:])


def _from_graph(graph: Any) -> Draft:
    """Read a networkx graph, whose nodes may have the attributes `name`, `description` and `synonyms`."""
    if not graph.is_directed():
        raise InputError("the graph has no directions. Give a DiGraph with edges from parent to child")
    draft = Draft(_IN_MEMORY)
    for child in graph:
        draft.edges += [(str(parent), str(child)) for parent in graph.predecessors(child)]
    draft.edges += [("", str(label)) for label, degree in graph.degree if not degree]
    for label, attributes in graph.nodes(data=True):
        name = cell_of(attributes.get("name"))
        description = cell_of(attributes.get("description"))
        synonyms = cell_of(attributes.get("synonyms"))
        draft.describe(str(label), str(name), str(description), list_of(synonyms))
    return draft


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Start any error's message with the name of the file."""
    try:
        yield
    except InputError as error:
        if not isinstance(error, Ambiguous) and not str(error.args[0]).startswith(source):
            error.args = (f"{source}: {error.args[0]}", *error.args[1:])
        raise
