"""Clus's hierarchical ARFF, whose class attribute declares the taxonomy. Other ARFF readers refuse that attribute."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.batches import batches
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import Request
from htc_gym.io.tables.table import check_width
from htc_gym.io.text import filled_lines, line_error
from htc_gym.taxonomy import Label, Taxonomy, indicator, path_nodes
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]++)\s*(\{.*\}|\w+)\s*(.*)""", re.IGNORECASE)
# Either kind of quote may open a value, which `csv` cannot be told. One inside a word, as in 5'UTR, is a letter.
_QUOTED = r"""(?<![^\s,{])(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%]|(?<=\S)%)*+")
_CELL = re.compile(rf"(?:^|,)((?:{_QUOTED}|[^,])*+)")
_HEADER_DIGEST = "ARFF features "
_WITH_GAPS = _HEADER_DIGEST + "with gaps"
_NUMERIC = ("numeric", "real", "integer")
_MISSING = "?"
_LARGEST_VALUE = 1e38


class _Attribute(NamedTuple):
    name: str
    kind: str
    first_column: int
    values: dict[str, int]  # Of a nominal attribute, which gets a column for each
    default: str | None  # Its first value as written, which it has in a sparse row that leaves it out


def read_arff(path: Path, chunks: Iterable[str], request: Request, size: int | None, quiet: bool) -> Iterator[Rows]:
    """Read the documents as vectors, with their missing numbers marked in `gaps`.

    In place of the text columns come a digest of the features and a note on gaps, which a run remembers. So a later
    file whose columns mean something else is refused, and a run that lacks the note goes on reading each `?` as 0.
    """
    lines = ((line, _without_comment(text)) for line, text in filled_lines(path, chunks) if text[0] != "%")
    attributes, width, taxonomy = _read_header(path, lines)
    digest = _digest(attributes)
    check_same_features(path, [digest], request.remembered)
    has_gaps = digest not in request.remembered or _WITH_GAPS in request.remembered
    unused = [one.name for one in attributes if one.kind not in (*_NUMERIC, "nominal", "hierarchical", "key")]
    first = 0
    for batch in batches(lines, size):
        ids: list[str] = [RowNumber(first + row) for row in range(len(batch))]
        labels: list[list[Label] | None] = [None] * len(batch)
        missing: list[list[int]] = [[] for _ in batch]
        rows, columns, values = [], [], []
        for row, (line, text) in enumerate(batch):
            try:
                for attribute, written in _cells(text, attributes):
                    cell = _unquoted(written)
                    if cell == _MISSING and (written == cell or cell not in attribute.values or not has_gaps):
                        if attribute.kind in _NUMERIC:
                            missing[row].append(attribute.first_column)
                    elif attribute.kind == "hierarchical":
                        labels[row] = [label.strip() for label in cell.split("@") if label.strip()] or None
                    elif attribute.kind == "key":
                        ids[row] = cell
                    elif attribute.kind == "nominal" or attribute.kind in _NUMERIC:
                        column, value = _feature(attribute, cell)
                        rows.append(row)
                        columns.append(column)
                        values.append(value)
            except InputError as error:
                raise line_error(path, line, error) from None
        vectors = sparse.csr_array((np.array(values, np.float32), (rows, columns)), shape=(len(batch), width))
        vectors.eliminate_zeros()
        first += len(batch)
        documents = Documents(ids, vectors=vectors, gaps=indicator(missing, width) if has_gaps else None)
        found = Rows.of(path, documents, labels, [line for line, _ in batch], request.options)
        yield replace(found, taxonomy=taxonomy, text_columns=[digest, _WITH_GAPS] if has_gaps else [digest])
    if unused and not quiet:
        log.warning("%s: left out attributes that are not numeric or nominal: %s", path, list_first_few(unused))


def check_same_features(source: object, text_columns: Sequence[str], remembered: Sequence[str]) -> None:
    """Refuse data from ARFF whose features differ from the remembered ones. Data of any other format passes."""
    if len({name for name in (*text_columns, *remembered) if name.startswith(_HEADER_DIGEST)} - {_WITH_GAPS}) > 1:
        raise InputError(
            f"{source}: its features are not those of the training file. "
            "The attributes, and the values of nominal ones, must have the same names and order"
        )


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
            declared = _split(match[2][1:-1]) if kind == "nominal" else []
            values = {_unquoted(value): at for at, value in enumerate(declared)}
            if kind == "hierarchical" and taxonomy is not None:
                raise InputError("this is the second hierarchical attribute, and only one can be read")
            taxonomy = _taxonomy(_split(match[3])) if kind == "hierarchical" else taxonomy
        except InputError as error:
            raise line_error(path, line, error) from None
        attributes.append(_Attribute(match[1].strip("'\""), kind, width, values, next(iter(declared), None)))
        width += max(values.values(), default=-1) + 1 + (kind in _NUMERIC)
        check_width(path, len(attributes), line)
    if not attributes:
        raise InputError(f"{path}: the file is empty: it declares no attributes")
    if taxonomy is None or not width:
        raise InputError(
            f"{path}: only Clus's kind of ARFF is read, which has a `hierarchical` class attribute and numeric or "
            "nominal features. Save any other kind as CSV or svmlight"
        )
    return attributes, width, taxonomy


def _digest(attributes: list[_Attribute]) -> str:
    features = [(one.name, *one.values) for one in attributes if one.kind in (*_NUMERIC, "nominal")]
    return _HEADER_DIGEST + hashlib.sha256(json.dumps(features).encode()).hexdigest()[:16]


def _taxonomy(entries: list[str]) -> Taxonomy:
    """A tree is a list of paths such as `01/02`. A DAG is a list of `parent/child` edges, starting from `root`."""
    names = [name for name in map(_unquoted, entries) if name]
    paths = (tuple(name.split("/")) for name in names)
    if all(name.count("/") == 1 for name in names) and any(name.lower().startswith("root/") for name in names):
        edges = (("" if parent.lower() == "root" else parent, child) for parent, child in paths)
        return Taxonomy(edges, aliases={name: name.partition("/")[2] for name in names})
    return Taxonomy(("/".join(node[:-1]), "/".join(node)) for node in path_nodes(paths))


def _cells(text: str, attributes: list[_Attribute]) -> list[tuple[_Attribute, str]]:
    """The values in a row as they are written. It is either dense or as sparse as `{0 1.5, 77 01/02}`."""
    if re.search(r",\s*\{[^{},]*\}$", text):
        raise InputError("the row ends in a weight in braces. Rows cannot be weighted, so remove it")
    if not (text.startswith("{") and text.endswith("}")):
        if len(cells := _split(text)) != len(attributes):
            raise InputError(f"{len(cells)} values for {len(attributes)} attributes")
        return list(zip(attributes, cells, strict=True))
    found: dict[int, str] = {}
    for index, *value in (pair.split(maxsplit=1) for pair in _split(text[1:-1]) if pair.strip()):
        if not re.fullmatch(r"[0-9]{1,9}", index) or int(index) >= len(attributes):
            raise InputError(f"{index[:40]!r} is not the number of an attribute, from 0 to {len(attributes) - 1}")
        if int(index) in found or not value:
            raise InputError(f"attribute {index} must be given once, with a value")
        found[int(index)] = value[0]
    defaults = {at: one.default for at, one in enumerate(attributes) if one.default is not None}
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


def _without_comment(text: str) -> str:
    kept = _BEFORE_COMMENT.match(text) if "%" in text else None
    return kept[0].rstrip() if kept else text


def _split(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    return [cell.strip() for cell in _CELL.findall(" " + text)]


def _unquoted(cell: str) -> str:
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell.startswith(("'", '"')) and re.fullmatch(_QUOTED, cell) else cell
