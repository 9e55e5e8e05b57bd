"""Clus's hierarchical ARFF, whose class attribute declares the taxonomy. Other ARFF readers refuse that attribute."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.formats.options import Request
from htc_gym.formats.rows import Rows
from htc_gym.formats.table import batches, check_width
from htc_gym.formats.text import filled_lines, line_error
from htc_gym.taxonomy import Label, Taxonomy, path_nodes
from htc_gym.utils import limits
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(\{.*\}|\w+)\s*(.*)""", re.IGNORECASE)
_NUMERIC = ("numeric", "real", "integer")
_MISSING = "?"
_LARGEST_VALUE = 1e38


class _Attribute(NamedTuple):
    name: str
    kind: str
    first_column: int
    values: dict[str, int]  # Of a nominal attribute, which gets a column for each


def read_arff(path: Path, chunks: Iterable[str], request: Request, size: int | None, quiet: bool) -> Iterator[Rows]:
    """Read the documents as vectors. A missing value counts as 0, so that a row reads the same in any file."""
    lines = ((line, text) for line, text in filled_lines(path, chunks) if not text.startswith("%"))
    attributes, width, taxonomy = _read_header(path, lines)
    unused = [one.name for one in attributes if one.kind not in (*_NUMERIC, "nominal", "hierarchical", "key")]
    first = missing = 0
    for batch in batches(lines, size):
        ids: list[str] = []
        labels: list[list[Label] | None] = []
        rows, columns, values = [], [], []
        for row, (line, text) in enumerate(batch):
            ids.append(RowNumber(first + row))
            labels.append(None)
            try:
                for attribute, cell in _cells(text, attributes):
                    if cell == _MISSING:
                        missing += attribute.kind != "hierarchical"
                    elif attribute.kind == "hierarchical":
                        labels[-1] = [label.strip() for label in cell.split("@") if label.strip()] or None
                    elif attribute.kind == "key":
                        ids[-1] = cell
                    elif attribute.kind == "nominal" or attribute.kind in _NUMERIC:
                        column, value = _feature(attribute, cell)
                        rows.append(row)
                        columns.append(column)
                        values.append(value)
            except (InputError, csv.Error) as error:
                raise line_error(path, line, error) from None
        vectors = sparse.csr_array((np.array(values, np.float32), (rows, columns)), shape=(len(batch), width))
        vectors.eliminate_zeros()
        first += len(batch)
        found = Rows.of(path, Documents(ids, vectors=vectors), labels, [line for line, _ in batch], request.options)
        yield replace(found, taxonomy=taxonomy)
    if unused and not quiet:
        log.warning("%s: left out attributes that are not numeric or nominal: %s", path, list_first_few(unused))
    if missing and not quiet:
        log.warning("%s: %d value(s) are missing, and count as 0", path, missing)


def _read_header(path: Path, lines: Iterator[tuple[int, str]]) -> tuple[list[_Attribute], int, Taxonomy]:
    """Read up to `@data`, and return the attributes, the number of features and the taxonomy."""
    attributes: list[_Attribute] = []
    width, taxonomy = 0, None
    for line, text in lines:
        if text.lower().startswith("@data"):
            break
        if text.lower().startswith("@relation"):
            continue
        if not (match := _ATTRIBUTE.fullmatch(text)):
            raise line_error(path, line, f"expected @attribute with a name and a type, or @data, not {text[:60]!r}")
        kind = "nominal" if match[2].startswith("{") else match[2].lower()
        try:
            values = {value: at for at, value in enumerate(_split(match[2][1:-1]))} if kind == "nominal" else {}
            if kind == "hierarchical" and taxonomy is not None:
                raise InputError("this is the second hierarchical attribute, and only one can be read")
            taxonomy = _taxonomy(_split(match[3])) if kind == "hierarchical" else taxonomy
        except (InputError, csv.Error) as error:
            raise line_error(path, line, error) from None
        attributes.append(_Attribute(match[1].strip("'\""), kind, width, values))
        width += max(values.values(), default=-1) + 1 + (kind in _NUMERIC)
        check_width(path, len(attributes), line)
    if taxonomy is None or not width:
        raise InputError(
            f"{path}: only Clus's kind of ARFF is read, which has a `hierarchical` class attribute and numeric or "
            "nominal features. Save any other kind as CSV or svmlight"
        )
    return attributes, width, taxonomy


def _taxonomy(entries: list[str]) -> Taxonomy:
    """A tree is a list of paths such as `01/02`. A DAG is a list of `parent/child` edges, starting from `root`."""
    paths = [tuple(entry.split("/")) for entry in entries if entry]
    if all(len(steps) == 2 for steps in paths) and any(steps[0].lower() == "root" for steps in paths):
        edges = [("" if parent.lower() == "root" else parent, child) for parent, child in paths]
        return Taxonomy(edges, aliases={"/".join(steps): steps[1] for steps in paths})
    return Taxonomy(("/".join(node[:-1]), "/".join(node)) for node in path_nodes(paths))


def _cells(text: str, attributes: list[_Attribute]) -> list[tuple[_Attribute, str]]:
    """The values in a row, which is either dense or as sparse as `{0 1.5, 77 01/02}`."""
    text = re.sub(r"\s%[^'\"]*$", "", text).rstrip()
    if not (text.startswith("{") and text.endswith("}")):
        if len(cells := _split(text)) != len(attributes):
            raise InputError(f"{len(cells)} values for {len(attributes)} attributes")
        return list(zip(attributes, cells, strict=True))
    given = dict(pair.partition(" ")[::2] for pair in _split(text[1:-1]) if pair)
    if odd := [index for index in given if not re.fullmatch(r"[0-9]{1,9}", index) or int(index) >= len(attributes)]:
        raise InputError(f"{odd[0][:40]!r} is not the number of an attribute, from 0 to {len(attributes) - 1}")
    found = {int(index): value.strip(" '") for index, value in given.items()}
    # A nominal attribute that a sparse row leaves out has its first value.
    defaults = {at: next(iter(one.values)) for at, one in enumerate(attributes) if one.values}
    return [(attributes[at], value) for at, value in (defaults | found).items()]


def _feature(attribute: _Attribute, cell: str) -> tuple[int, float]:
    if attribute.kind == "nominal":
        if cell not in attribute.values:
            raise InputError(f"{cell[:40]!r} is not among the values of {attribute.name!r}")
        return attribute.first_column + attribute.values[cell], 1.0
    try:
        if abs(value := float(cell)) < _LARGEST_VALUE:
            return attribute.first_column, value
    except ValueError:
        pass
    raise InputError(f"{attribute.name!r} must be a finite number, not {cell[:40]!r}")


def _split(text: str) -> list[str]:
    csv.field_size_limit(limits.LINE_CHARACTERS)
    cells = next(csv.reader([text], quotechar="'", escapechar="\\", skipinitialspace=True), [])
    return [cell.strip().strip('"') for cell in cells]
