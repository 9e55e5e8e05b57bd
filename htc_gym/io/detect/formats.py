"""What a text file's name does not tell: its format, a CSV file's delimiter and quoting, and where JSON has records."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from htc_gym.io.detect.cells import are_ids, known_share
from htc_gym.io.detect.header import document_tables, find_header
from htc_gym.io.detect.names import known_columns
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.annotation_tools import flatten_tasks, is_task
from htc_gym.io.documents.label_cells import as_uris
from htc_gym.io.documents.plain_text import FASTTEXT_LABEL
from htc_gym.io.documents.svmlight import COUNTS
from htc_gym.io.options import Format, Request
from htc_gym.io.tables.delimited import csv_lines, csv_rows, named_delimiter
from htc_gym.io.tables.records import cell_of, json_values, record_tables
from htc_gym.io.tables.table import HEADER_WITHIN_ROWS, Known, Row, Table, column_name
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

SAMPLE_CHARACTERS = 2**20
MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|rdf:)", re.IGNORECASE)
_FIRST_LINES = 50
_TITLE_LINES = 5
_ANY_DELIMITER = re.compile(r"[\t,;|]")
_FEATURES = re.compile(r"(?:^|\s)\d+:[-+.\deE]+(?:\s+#.*)?$")
_SAMPLE_LINES = 2000
_MOST_TABBED_LINES = 6  # A real cell does not hold more lines than this with a tab for every column in each.
_TOO_MANY_FOR_COINCIDENCE = 5  # If this many rows all hold the delimiter, they are a table.


def first_lines(text: str) -> list[str]:
    """The first lines that are not blank."""
    lines = [line for line in text[:SAMPLE_CHARACTERS].split("\n") if line.strip()]
    return lines[:_FIRST_LINES]


def detect_format(text: str, request: Request) -> Format:
    """The format of a file that starts with `text`. The fallback is one text a line, which serves only to predict."""
    lines = first_lines(text)
    if not lines:
        return "lines"
    options = request.options
    if options.delimiter or options.text_column or options.header_row is not None:
        return "json" if lines[0].lstrip().startswith(("{", "[")) else "csv"
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return "json"
    if request.labelled and MARKUP.match(text):
        return "lines"  # Its indentation would be mistaken for columns.
    if re.fullmatch(r"\.I\s+\S+\s*", lines[0]):
        return "lyrl2004"
    if re.match(r"\s*+(?>(?:%.*+\s++)*)@relation\s", text, re.IGNORECASE):
        return "arff"
    fasttext_lines = sum(bool(FASTTEXT_LABEL.search(line)) for line in lines)
    if 2 * fasttext_lines >= len(lines):
        return "fasttext"
    if _is_svmlight(lines):
        return "svmlight"
    if is_annif(lines):
        return "annif"
    if _has_header(lines, request):
        return "csv"
    kind = _format_with_tabs(lines, request)
    if kind == "lines" and request.labelled and fasttext_lines:
        return "fasttext"  # Most of its lines are not labelled yet, but no other format would give any labels.
    return kind


def is_annif(lines: list[str]) -> bool:
    """Whether the first lines of a file have URIs or nothing after their first tab, with no header above them."""
    tails = [line.partition("\t")[2].strip() for line in lines]
    are_uris = [tail.startswith("<") and bool(as_uris(tail)) for tail in tails if tail]
    return bool(are_uris) and are_uris[0] and sum(are_uris) >= 0.9 * len(are_uris)


def _is_svmlight(lines: list[str]) -> bool:
    """Whether only features follow a line's labels, unlike in a text that ends with a time of day."""
    if COUNTS.fullmatch(lines[0].strip()):
        lines = lines[1:]
    with_features = sum(bool(_FEATURES.search(line.strip())) for line in lines)
    if 2 * with_features <= len(lines):
        return False
    for line in lines:
        words = line.partition("#")[0].split()
        # A word that ends in a comma is a further label.
        if not all(":" in word or word.endswith(",") for word in words[1:]):
            return False
    return True


def _has_header(lines: list[str], request: Request) -> bool:
    """Whether a line has several known column names, between delimiters of any kind."""
    known = known_columns(request)
    rows = [_ANY_DELIMITER.split(line) for line in lines]
    for number, cells in enumerate(rows):
        names = [column_name(cell.strip('" ')) for cell in cells]
        if sum(map(known, names)) < 2:
            continue
        if request.labelled or number == 0:
            return True
        # In a list of texts to predict, a later line counts only if those below it have as many cells.
        if number < _TITLE_LINES and all(len(below) >= len(cells) for below in rows[number:]):
            return True
    return False


def _format_with_tabs(lines: list[str], request: Request) -> Format:
    """The format of a file that has no header, judged by what stands on either side of its tabs."""
    rows = [line.split("\t") for line in lines]
    with_tabs = sum(len(cells) > 1 for cells in rows)
    if with_tabs < len(rows):
        most_have_tabs = 2 * with_tabs > len(rows)
        return "csv" if request.labelled and most_have_tabs else "lines"
    known = known_columns(request)
    if any(known(column_name(cell)) for cell in rows[0]):
        return "csv"

    before_last = [cells[-2].strip() for cells in rows]
    last = [cells[-1].strip() for cells in rows]
    if not request.labelled and known_share([cell for cell in before_last if cell], request) <= 0.5:
        # A tab may be part of a text. It separates columns only where the other side is an id or the model's labels.
        has_ids = are_ids([cells[0] for cells in rows])
        has_labels = known_share(last, request) > 0.5
        return "csv" if has_ids or has_labels else "lines"
    is_text_last = sum(map(len, last)) > sum(map(len, before_last))
    has_paths = any(" > " in cell or "|" in cell for cell in before_last)
    are_edges = not set(before_last).isdisjoint(last)
    if is_text_last and not has_paths and not are_edges:
        return "libmultilabel"
    return "csv"


_Value = tuple[int, str]
"""A column's position and a cell's text."""


def document_rows(path: Path, chunks: Iterable[str], request: Request) -> tuple[str, Iterator[Row]]:
    """As `delimited_rows`, for a file of documents. The delimiter is NUL if each row is just one text."""
    options = request.options
    known = known_columns(request)
    delimiter, rows = delimited_rows(path, chunks, known, options.delimiter)
    top = list(islice(rows, _SAMPLE_LINES))
    has_columns = request.labelled or options.delimiter or any(map(str.isdigit, options.columns()))
    if not has_columns and _is_one_column(top, known):
        # The commas are the texts' own. No text holds a NUL, so this reading only undoes the quoting.
        return delimited_rows(path, chunks, known, "\0")
    return delimiter, chain(top, rows)


def delimited_rows(
    path: Path, chunks: Iterable[str], known: Known, delimiter: str | None = None
) -> tuple[str, Iterator[Row]]:
    """The delimiter, and every row with the line that it starts on. `chunks` is iterated several times."""
    top = list(islice(csv_lines(path, chunks), _SAMPLE_LINES))
    if not delimiter:
        delimiter = named_delimiter(path, chunks) or _best_delimiter(path, top, known)
    errors = []
    for is_padded in (False, True):
        try:
            _check_quotes(path, _quoted_rows(path, chunks, delimiter, is_padded), delimiter)
            return delimiter, _quoted_rows(path, chunks, delimiter, is_padded)
        except InputError as error:
            errors.append(error)
    # Tab-separated files are often written with no quoting, so that a quotation mark is only a character.
    # That cannot be so where most lines quote their cells.
    mostly_quoted = 2 * sum(f'"{delimiter}"' in line for line in top) > len(top)
    if delimiter not in ("\t", "\0") or mostly_quoted:
        raise errors[0]
    return delimiter, csv_rows(path, csv_lines(path, chunks), delimiter, quoted=False)


def _quoted_rows(path: Path, chunks: Iterable[str], delimiter: str, is_padded: bool) -> Iterator[Row]:
    """The rows, with quotation marks as quoting. With `is_padded`, stray spaces after closing quotes are dropped."""
    lines = csv_lines(path, chunks)
    if is_padded:
        padding = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|\n)')
        lines = (padding.sub("", line) for line in lines)
    return csv_rows(path, lines, delimiter)


def _best_delimiter(path: Path, lines: list[str], known: Known) -> str:
    # When two delimiters fit equally well, the file's suffix decides.
    delimiters = ",\t;|" if ".csv" in path.name.lower() else "\t,;|"
    return max(delimiters, key=lambda delimiter: _delimiter_score(path, lines, delimiter, known))


def _is_one_column(rows: list[Row], known: Known) -> bool:
    """Whether the header has one cell, or with no header the rows are split too unevenly to be a table."""
    filled = [row for row in rows if any(row[1])]
    if not filled:
        return False
    header = find_header(filled, known)
    widths = [len(cells) for _, cells in filled[header.row :]]
    if header.hits and (header.hits > 1 or header.row == 0):
        return widths[0] == 1
    if len(widths) >= _TOO_MANY_FOR_COINCIDENCE and min(widths) > 1:
        return False
    # A title or two may stand above a table with no header.
    width, count = Counter(widths).most_common(1)[0]
    return width == 1 or count < max(0.8 * len(widths), header.row + 1)


def _delimiter_score(path: Path, lines: list[str], delimiter: str, known: Known) -> tuple[float, ...]:
    """A sort key: how many known column names the delimiter reveals, and then how evenly it splits the rows."""
    rows: list[Row] = []
    with suppress(InputError):  # The rows before an error still count.
        filled = (row for row in csv_rows(path, lines, delimiter, strict=False) if any(row[1]))
        rows.extend(islice(filled, 3 * HEADER_WITHIN_ROWS))
    if not rows:
        return (0, 0, 0)
    header = find_header(rows, known)
    widths = [len(cells) for _, cells in rows[header.row :]]
    usual_width, count = Counter(widths).most_common(1)[0]
    evenness = count / len(rows) if usual_width > 1 else 0
    if header.hits:
        header_width = widths[0]
        if usual_width != header_width:
            evenness = 0
        return (header.hits, header_width > 1, evenness)
    # A tab is seldom part of a text, so rows of uneven length are no evidence against it.
    if delimiter == "\t" and sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2:
        return (0, 1, 1)
    if evenness > 0.6:
        return (0, evenness, 0)
    return (0, 0, 0)


def _check_quotes(path: Path, rows: Iterable[Row], delimiter: str) -> None:
    """Read every row, and refuse a cell in which two stray quotation marks enclose the rows between them.

    Such a cell's lines are as wide as the table, and hold values that recur in the same columns of other rows.
    """
    counts: Counter[_Value] = Counter()
    suspects: list[tuple[int, list[list[_Value]]]] = []
    for number, (line, cells) in enumerate(rows):
        inner_rows = []
        if "\n" in "".join(cells) and len(suspects) < _SAMPLE_LINES:
            inner_rows = _rows_inside(cells, delimiter)
        if inner_rows:
            suspects.append((line, inner_rows))
        elif number < _SAMPLE_LINES:
            counts.update(enumerate(cells))
    for line, inner_rows in suspects:
        _check_inner_rows(path, line, inner_rows, counts, delimiter)


def _check_inner_rows(
    path: Path, line: int, inner_rows: list[list[_Value]], counts: Counter[_Value], delimiter: str
) -> None:
    """Refuse or warn of one cell whose lines could be rows. `counts` has the values of the table's other rows."""
    with_recurring = 0
    with_long_recurring = 0
    for row in inner_rows:
        recurring = [cell for position, cell in row if counts[position, cell] > 1]
        with_recurring += bool(recurring)
        with_long_recurring += any(len(cell) > 2 for cell in recurring)
    has_too_many_lines = delimiter == "\t" and len(inner_rows) > _MOST_TABBED_LINES
    if 2 * with_recurring < len(inner_rows) and not has_too_many_lines:
        return
    cause = f"a stray quotation mark seems to make one cell of {len(inner_rows)} rows"
    error = line_error(path, line, f"{cause}. Remove it, or quote its cell and double the marks inside")
    if delimiter == "\t" or with_long_recurring > 1:
        raise error
    log.warning("%s", error)  # A real text may hold a line or two like this, or a pasted table of numbers.


def _rows_inside(cells: list[str], delimiter: str) -> list[list[_Value]]:
    """If a cell's lines could be rows of the table, each one's values in the other columns. Otherwise nothing."""
    column = next(position for position, cell in enumerate(cells) if "\n" in cell)
    lines = [line.split(delimiter) for line in cells[column].split("\n")]
    # The first line starts at the cell's column, and the last one ends there.
    lines[0] = [""] * column + lines[0]
    lines[-1] = lines[-1] + [""] * (len(cells) - column - 1)
    if len(cells) < 2 or any(len(line) < len(cells) for line in lines):
        return []
    rows = []
    for line in lines:
        values = enumerate(map(str.strip, line))
        rows.append([(position, cell) for position, cell in values if cell and position != column])
    return rows


def json_tables(path: Path, chunks: Iterable[str], request: Request, size: int | None, quiet: bool) -> Iterator[Table]:
    """The documents of a JSON file, `size` records at a time."""
    records = _records(path, chunks, request.options.sheet)
    top = list(islice(records, 1))
    records = chain(top, records)
    are_arrays = any(isinstance(record, list) and len(record) > 1 for _, record in top)
    if are_arrays:  # They are read as a sheet's rows, since the first may be a header.
        rows = ((number, _cells(record)) for number, (_, record) in enumerate(records, 1))
        return document_tables(path, rows, request, ",", size)
    return record_tables(path, flatten_tasks(path, records, request.options.label_column, quiet), size)


def _cells(record: Any) -> list[str]:
    """An array's items as texts, with nested values as JSON."""
    if not isinstance(record, list):
        record = [record]
    cells = []
    for cell in cell_of(record):
        text = cell if isinstance(cell, str) else json.dumps(cell)
        cells.append(text)
    return cells


def _records(path: Path, chunks: Iterable[str], keys: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """Each record with its line. `keys` name the lists to read, if one object holds several."""
    values = json_values(path, chunks)
    top = list(islice(values, 2))
    if len(top) == 1:
        line, value = top[0]
        if isinstance(value, dict) and not is_task(value):
            top = [(line, record) for record in _unwrap(path, value, keys)]
    for line, value in chain(top, values):
        match value:
            case str(text):
                yield line, {"text": text}
            case [str(text), dict(annotations)]:  # spaCy's training pairs
                yield line, {"text": text} | annotations
            case _:
                yield line, value


def _unwrap(path: Path, wrapper: dict[str, Any], keys: Sequence[str]) -> Iterable[Any]:
    """The records in one object: a list under a key such as `data`, pandas's forms, or else the object itself."""
    lists = {key: value for key, value in wrapper.items() if isinstance(value, list) and value}
    has_text = "text" in map(column_name, wrapper)
    if "columns" in lists and isinstance(wrapper.get("data"), list):
        return _split_records(lists["columns"], wrapper["data"])
    tables = {key: items for key, items in lists.items() if _are_records(items)}
    if tables and not has_text:
        return _chosen_records(path, tables, keys)
    if wrapper and all(isinstance(value, dict) for value in wrapper.values()):
        if has_text:
            return _column_records(wrapper)
        return [{"id": key} | value for key, value in wrapper.items()]  # pandas's orient="index"
    lengths = {len(items) for items in lists.values()}
    if "text" in lists and len(lists) == len(wrapper) and len(lengths) == 1:  # A list for each column
        return [dict(zip(wrapper, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [wrapper]


def _are_records(items: list[Any]) -> bool:
    return all(isinstance(item, dict | list) for item in items)


def _split_records(columns: list[Any], rows: list[Any]) -> Iterator[Any]:
    """The records of pandas's orient="split", which lists the titles apart from the rows."""
    titles = [str(title) for title in columns]
    for row in rows:
        if isinstance(row, list):
            yield dict(zip(titles, row, strict=False))
        else:
            yield row


def _column_records(columns: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The records of pandas's orient="columns", which is `{column: {row: value}}`."""
    first_column = next(iter(columns.values()))
    for row in first_column:
        yield {title: column.get(row) for title, column in columns.items()}


def _chosen_records(path: Path, tables: dict[str, list[Any]], keys: Sequence[str]) -> Iterable[Any]:
    """The records in the lists that `keys` name, or in the only list."""
    if not set(keys) <= set(tables):
        example = next(iter(tables))
        raise InputError(f"{path}: --sheet must name a list of records, such as {example[:60]!r}")
    if len(tables) > 1 and not keys:
        readings = [Reading(f"The {len(tables[key]):,} in {key[:60]!r}", [("sheet", key)]) for key in tables]
        raise ask(path, "the object holds several lists of records. Repeat --sheet to join them", readings)
    return chain.from_iterable(tables[key] for key in keys or tables)
