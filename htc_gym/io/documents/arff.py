"""Clus's hierarchical ARFF, whose class attribute declares the taxonomy. Other ARFF readers refuse that attribute."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents, RowNumber
from htc_gym.io.documents.rows import Rows
from htc_gym.io.options import Request
from htc_gym.io.tables.table import batches, check_width
from htc_gym.io.text import filled_lines, line_error
from htc_gym.taxonomy import Label, Taxonomy, indicator, path_nodes
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]++)\s*(\{.*\}|\w+)\s*(.*)""", re.IGNORECASE)
# Either kind of quote may open a value, which `csv` cannot be told. One inside a word, as in 5'UTR, is a letter.
_QUOTED = r"""(?<![^\s,{])(?:'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)")"""
_BEFORE_COMMENT = re.compile(rf"""(?>(?:[^%'"]++|{_QUOTED}|[^%]|(?<=\S)%)*)""")
_CELL = re.compile(rf"""(?:^|,)((?>(?:[^,'"]++|{_QUOTED}|[^,])*))""")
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

    @property
    def is_feature(self) -> bool:
        return self.kind == "nominal" or self.kind in _NUMERIC

    @property
    def width(self) -> int:
        """The number of its columns in the vectors."""
        if self.kind in _NUMERIC:
            return 1
        return max(self.values.values(), default=-1) + 1


class _Header(NamedTuple):
    attributes: list[_Attribute]
    width: int  # The number of features
    taxonomy: Taxonomy


@dataclass
class _Instance:
    """One row of data."""

    id: str
    labels: list[Label] | None = None
    columns: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    missing_columns: list[int] = field(default_factory=list)


def read_arff(path: Path, chunks: Iterable[str], request: Request, size: int | None, quiet: bool) -> Iterator[Rows]:
    """Read the documents as vectors, with their missing numbers marked in `gaps`.

    In place of the text columns come a digest of the features and a note on gaps, which a run remembers. So a later
    file whose columns mean something else is refused, and a run that lacks the note goes on reading each `?` as 0.
    """
    lines = ((line, _without_comment(text)) for line, text in filled_lines(path, chunks) if text[0] != "%")
    header = _read_header(path, lines)
    digest = _digest(header.attributes)
    check_same_features(path, [digest], request.remembered)
    has_gaps = digest not in request.remembered or _WITH_GAPS in request.remembered
    text_columns = [digest, _WITH_GAPS] if has_gaps else [digest]

    for batch in batches(enumerate(lines), size):
        instances = []
        line_numbers = []
        for row, (line, text) in batch:
            try:
                instances.append(_parse_instance(text, row, header.attributes, has_gaps))
            except InputError as error:
                raise line_error(path, line, error) from None
            line_numbers.append(line)
        documents = _documents_of(instances, header.width, has_gaps)
        labels = [instance.labels for instance in instances]
        rows = Rows.of(path, documents, labels, line_numbers, request.options)
        yield replace(rows, taxonomy=header.taxonomy, text_columns=text_columns)

    unused = [one.name for one in header.attributes if not one.is_feature and one.kind not in ("hierarchical", "key")]
    if unused and not quiet:
        log.warning("%s: left out attributes that are not numeric or nominal: %s", path, list_first_few(unused))


def check_same_features(source: object, text_columns: Sequence[str], remembered: Sequence[str]) -> None:
    """Refuse data from ARFF whose features differ from the remembered ones. Data of any other format passes."""
    digests = {name for name in (*text_columns, *remembered) if name.startswith(_HEADER_DIGEST)} - {_WITH_GAPS}
    if len(digests) > 1:
        raise InputError(
            f"{source}: its features are not those of the training file. "
            "The attributes, and the values of nominal ones, must have the same names and order"
        )


def _read_header(path: Path, lines: Iterator[tuple[int, str]]) -> _Header:
    """Read the lines up to `@data`."""
    attributes: list[_Attribute] = []
    width = 0
    taxonomy = None
    for line, text in lines:
        if text.lower().startswith("@data"):
            break
        if text.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.fullmatch(text)
        if match is None:
            raise line_error(path, line, f"expected @attribute with a name and a type, or @data, not {text[:60]!r}")
        name, declared_type, hierarchy = match.groups()
        attribute = _parse_attribute(name, declared_type, width)
        if attribute.kind == "hierarchical":
            if taxonomy is not None:
                raise line_error(path, line, "this is the second hierarchical attribute, and only one can be read")
            try:
                taxonomy = _parse_taxonomy(_split(hierarchy))
            except InputError as error:
                raise line_error(path, line, error) from None
        attributes.append(attribute)
        width += attribute.width
        check_width(path, len(attributes), line)
    if not attributes:
        raise InputError(f"{path}: the file is empty: it declares no attributes")
    if taxonomy is None or not width:
        raise InputError(
            f"{path}: only Clus's kind of ARFF is read, which has a `hierarchical` class attribute and numeric or "
            "nominal features. Save any other kind as CSV or svmlight"
        )
    return _Header(attributes, width, taxonomy)


def _parse_attribute(name: str, declared_type: str, first_column: int) -> _Attribute:
    name = name.strip("'\"")
    if not declared_type.startswith("{"):
        return _Attribute(name, declared_type.lower(), first_column, values={}, default=None)
    written = _split(declared_type[1:-1])
    values = {_unquoted(value): position for position, value in enumerate(written)}
    return _Attribute(name, "nominal", first_column, values, default=written[0])


def _digest(attributes: list[_Attribute]) -> str:
    features = [(one.name, *one.values) for one in attributes if one.is_feature]
    return _HEADER_DIGEST + hashlib.sha256(json.dumps(features).encode()).hexdigest()[:16]


def _parse_taxonomy(entries: list[str]) -> Taxonomy:
    """A tree is a list of paths such as `01/02`. A DAG is a list of `parent/child` edges, starting from `root`."""
    names = [name for name in map(_unquoted, entries) if name]
    is_dag = all(name.count("/") == 1 for name in names) and any(name.lower().startswith("root/") for name in names)
    if not is_dag:
        nodes = path_nodes(tuple(name.split("/")) for name in names)
        return Taxonomy(("/".join(node[:-1]), "/".join(node)) for node in nodes)
    edges = []
    aliases = {}
    for name in names:
        parent, child = name.split("/")
        if parent.lower() == "root":
            parent = ""
        edges.append((parent, child))
        aliases[name] = child
    return Taxonomy(edges, aliases=aliases)


def _parse_instance(text: str, row: int, attributes: list[_Attribute], has_gaps: bool) -> _Instance:
    instance = _Instance(RowNumber(row))
    for attribute, written in _cells(text, attributes):
        cell = _unquoted(written)
        # In quotes, a question mark may be one of a nominal attribute's values.
        is_nominal_value = has_gaps and written != cell and cell in attribute.values
        if cell == _MISSING and not is_nominal_value:
            if attribute.kind in _NUMERIC:
                instance.missing_columns.append(attribute.first_column)
        elif attribute.kind in _NUMERIC:
            instance.columns.append(attribute.first_column)
            instance.values.append(_parse_number(attribute, cell))
        elif attribute.kind == "nominal":
            if cell not in attribute.values:
                raise InputError(f"{cell[:40]!r} is not among the values of {attribute.name!r}")
            instance.columns.append(attribute.first_column + attribute.values[cell])
            instance.values.append(1.0)
        elif attribute.kind == "hierarchical":
            instance.labels = [label.strip() for label in cell.split("@") if label.strip()] or None
        elif attribute.kind == "key":
            instance.id = cell
    return instance


def _documents_of(instances: list[_Instance], width: int, has_gaps: bool) -> Documents:
    rows = []
    columns = []
    values = []
    for row, instance in enumerate(instances):
        rows += [row] * len(instance.columns)
        columns += instance.columns
        values += instance.values
    vectors = sparse.csr_array((np.array(values, np.float32), (rows, columns)), shape=(len(instances), width))
    vectors.eliminate_zeros()
    gaps = None
    if has_gaps:
        gaps = indicator([instance.missing_columns for instance in instances], width)
    return Documents([instance.id for instance in instances], vectors=vectors, gaps=gaps)


def _cells(text: str, attributes: list[_Attribute]) -> list[tuple[_Attribute, str]]:
    """The values in a row as they are written. It is either dense or as sparse as `{0 1.5, 77 01/02}`."""
    if re.search(r",\s*\{[^{},]*\}$", text):
        raise InputError("the row ends in a weight in braces. Rows cannot be weighted, so remove it")
    if text.startswith("{") and text.endswith("}"):
        return _sparse_cells(text[1:-1], attributes)
    cells = _split(text)
    if len(cells) != len(attributes):
        raise InputError(f"{len(cells)} values for {len(attributes)} attributes")
    return list(zip(attributes, cells, strict=True))


def _sparse_cells(text: str, attributes: list[_Attribute]) -> list[tuple[_Attribute, str]]:
    written: dict[int, str] = {}
    for entry in filter(None, _split(text)):
        parts = entry.split(maxsplit=1)
        index = parts[0]
        if not re.fullmatch(r"[0-9]{1,9}", index) or int(index) >= len(attributes):
            raise InputError(f"{index[:40]!r} is not the number of an attribute, from 0 to {len(attributes) - 1}")
        if int(index) in written or len(parts) == 1:
            raise InputError(f"attribute {index} must be given once, with a value")
        written[int(index)] = parts[1]
    defaults = {position: one.default for position, one in enumerate(attributes) if one.default is not None}
    return [(attributes[position], value) for position, value in (defaults | written).items()]


def _parse_number(attribute: _Attribute, cell: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = np.nan
    if not abs(value) < _LARGEST_VALUE:
        raise InputError(f"{attribute.name!r} must be a finite number, not {cell[:40]!r}")
    return value


def _without_comment(text: str) -> str:
    if "%" not in text:
        return text
    before_comment = _BEFORE_COMMENT.match(text)
    assert before_comment is not None
    return before_comment[0].rstrip()


def _split(text: str) -> list[str]:
    """Split a text at the commas that are outside quotes."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    return [cell.strip() for cell in _CELL.findall(" " + text)]


def _unquoted(cell: str) -> str:
    if cell.startswith(("'", '"')) and re.fullmatch(_QUOTED, cell):
        return re.sub(r"\\(.)", r"\1", cell[1:-1])
    return cell
