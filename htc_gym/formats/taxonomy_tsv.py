"""Taxonomies as tables of `parent`, `child` and optionally `name`."""

import csv
from pathlib import Path

from htc_gym.errors import InputError, suggest
from htc_gym.formats.table import read_table
from htc_gym.formats.text import line_error
from htc_gym.progress import log
from htc_gym.taxonomy import Taxonomy, clean_label

_MOST_WARNINGS = 5


def read_taxonomy(path: Path) -> Taxonomy:
    edges, names = [], {}
    for line, row in read_table(path, ["parent", "child"]):
        if not row["child"]:
            raise line_error(path, line, "the child is empty. A top-level label is a child with an empty parent")
        edges.append((row["parent"], row["child"]))
        if row.get("name"):
            names[row["child"]] = row["name"]
    children = {clean_label(child) for _, child in edges}
    parents = {clean_label(parent) for parent, _ in edges}
    # Where the file marks its top level with empty parents, a parent that it never lists is probably a typo.
    for stray in sorted(parents - children - {""})[:_MOST_WARNINGS] if "" in parents else []:
        log.warning("%s: the parent %r is never a child, so it is top-level.%s", path, stray, suggest(stray, children))
    try:
        return Taxonomy(edges, names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_taxonomy(taxonomy: Taxonomy, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["parent", "child", "name"])
        writer.writerows((parent, child, taxonomy.names[taxonomy.index[child]]) for parent, child in taxonomy.edges)
