"""A taxonomy from any of the forms that people keep one in."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import networkx as nx

from htc_gym.formats.delimited import delimited_rows
from htc_gym.formats.excel import sheet_rows
from htc_gym.formats.parquet import read_parquet
from htc_gym.formats.records import cell_of, json_values
from htc_gym.formats.table import column_name, find_header, under_header
from htc_gym.formats.taxonomies import lists, nested, tables
from htc_gym.formats.taxonomies.obo import read_obo
from htc_gym.formats.text import plain_name, read_text
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

# A file with one of these endings holds a taxonomy, and never documents.
SUFFIXES = (".taxonomy", ".obo", ".yaml", ".yml", ".orig", ".edges", ".edgelist")


def as_taxonomy(given: Any) -> Taxonomy:
    """Convert a file, a networkx graph from parents to children, a dict, or a list of paths or pairs."""
    if isinstance(given, Taxonomy):
        return given
    if isinstance(given, str | os.PathLike):
        return read_taxonomy(Path(given).expanduser())
    if not isinstance(given, Iterable):
        raise InputError(f"a taxonomy is a file, a networkx graph, a dict or a list, not {given!r}")
    if not isinstance(given, nx.Graph):
        return nested.from_data(cell_of(given), Path("taxonomy"))
    if not given.is_directed():
        raise InputError("the graph has no directions. Give a DiGraph with edges from parent to child")
    edges = [(str(parent), str(child)) for child in given for parent in given.predecessors(child)]
    edges += [("", str(label)) for label in nx.isolates(given)]
    return tables.rooted(edges, {str(label): str(name) for label, name in given.nodes(data="name") if name})


def read_taxonomy(path: Path) -> Taxonomy:
    """Read a taxonomy file of any known format. Every error names the file."""
    try:
        return _read(path)
    except InputError as error:
        raise error if str(error).startswith(str(path)) else InputError(f"{path}: {error}") from None


def _read(path: Path) -> Taxonomy:
    suffix = plain_name(path).suffix
    if suffix == ".obo":
        return read_obo(path)
    if suffix == ".parquet":
        return tables.from_table(next(read_parquet(path)))
    if suffix in (".xlsx", ".xlsm"):
        delimiter, rows = "", sheet_rows(path, tables.is_known)
    else:
        text = read_text(path)
        if suffix in (".yaml", ".yml"):
            return nested.from_data(nested.parse_yaml(path, text), path)
        if suffix in (".json", ".jsonl", ".ndjson"):
            values = [cell_of(value) for _, value in json_values(path, [text])]
            return nested.from_data(
                values[0] if len(values) == 1 and not text.lstrip().startswith("[") else values, path
            )
        if re.search(r"^[ \t]*parent:[ \t]+\S+[ \t]+child:", text, re.MULTILINE):
            return lists.from_lyrl2004(path, text)
        # A name in a list of paths may hold a comma, so only tabs make columns of a plain text file without a header.
        delimiter, found = delimited_rows(path, [text], tables.is_known) if _has_columns(suffix, text) else ("", [])
        if not (rows := list(found)):
            return lists.from_lines(path, text)
    if (filled := [row for row in rows if any(row[1])]) and not find_header(filled, tables.is_known).hits:
        return lists.from_rows(path, filled)
    return tables.from_table(next(under_header(path, rows, tables.is_known, delimiter)))


def _has_columns(suffix: str, text: str) -> bool:
    top = text[:10_000].split("\n")[:30]
    if any(sum(tables.is_known(column_name(cell)) for cell in re.split(r"[,;|]", line)) > 1 for line in top):
        return True
    return suffix in (".csv", ".tsv") or bool(re.search(r"\S *\t[\t ]*\S", text))
