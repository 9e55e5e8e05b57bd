"""A taxonomy from any of the forms that people keep one in.

`files` picks a reader for each file, each reader returns a `Draft`, and `joining` makes one `Taxonomy` of the drafts.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from htc_gym.io.tables.records import cell_of
from htc_gym.io.taxonomies import nested
from htc_gym.io.taxonomies.checks import require_labels
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.files import FORMATS, RDF_SUFFIXES, read_draft
from htc_gym.io.taxonomies.joining import join
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.tables import list_of
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# A file with one of these endings holds a taxonomy, and never documents.
SUFFIXES = (".taxonomy", ".obo", ".yaml", ".yml", ".orig", ".edges", ".edgelist", *RDF_SUFFIXES)
_IN_MEMORY = Path("taxonomy")


def as_taxonomy(given: Any, options: TaxonomyOptions | None = None) -> Taxonomy:
    """Convert one or more files, a networkx graph from parents to children, a dict, or a list of paths or pairs."""
    if isinstance(given, Taxonomy):
        return given
    if isinstance(given, str | os.PathLike):
        given = [Path(given)]
    if files := listed_files(given):
        return read_taxonomy(*files, options=options)
    if not isinstance(given, Iterable):
        raise InputError(f"a taxonomy is a file, a networkx graph, a dict or a list, not {given!r}")
    import networkx as nx  # It is slow to import, and a file does not need it.

    if isinstance(given, nx.Graph):
        return join([_from_graph(given)])
    data = cell_of(given)
    if isinstance(data, list) and data and all(isinstance(item, str) and _has_file_ending(item) for item in data):
        log.warning("taxonomy: there is no file %r, so the list is read as labels", data[0])
    # Labels that are given in Python are taken as they are: only ` > ` makes a path.
    return join([nested.from_data(data, _IN_MEMORY, replace(options or TaxonomyOptions(), path_separator=""))])


def read_taxonomy(*paths: Path, options: TaxonomyOptions | None = None) -> Taxonomy:
    """Read taxonomy files of any known formats, and join them. Every error names the file."""
    drafts = []
    for path in dict.fromkeys(paths):
        with _naming(str(path)):
            drafts.append(read_draft(path, options or TaxonomyOptions()).with_plain_spaces())
            if not drafts[-1].edges:
                raise InputError("the taxonomy has no labels")
            require_labels(drafts[-1].shown_names())
    with _naming(" and ".join(map(str, paths))):
        return join(drafts)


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
    return files if are_stored or any(map(os.path.isfile, files)) else ()


def _has_file_ending(name: str) -> bool:
    return " > " not in name and any(suffix in FORMATS for suffix in Path(name.lower()).suffixes[-2:])


def _from_graph(graph: Any) -> Draft:
    if not graph.is_directed():
        raise InputError("the graph has no directions. Give a DiGraph with edges from parent to child")
    draft = Draft(_IN_MEMORY, [(str(parent), str(child)) for child in graph for parent in graph.predecessors(child)])
    draft.edges += [("", str(label)) for label, degree in graph.degree if not degree]
    for label, details in graph.nodes(data=True):
        name, description, synonyms = (cell_of(details.get(key)) for key in ("name", "description", "synonyms"))
        draft.describe(str(label), str(name), str(description), list_of(synonyms))
    return draft


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Start any error's message with the name of the file."""
    try:
        yield
    except InputError as error:
        raise error if str(error).startswith(source) else InputError(f"{source}: {error}") from None
