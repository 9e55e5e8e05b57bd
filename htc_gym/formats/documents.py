"""Reading one file of documents, in the format that its suffix or its content indicates."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from htc_gym.formats import line_formats
from htc_gym.formats.columns import known_columns
from htc_gym.formats.delimited import delimited_rows
from htc_gym.formats.excel import sheet_rows
from htc_gym.formats.lyrl2004 import read_lyrl2004
from htc_gym.formats.options import Format, ReadOptions
from htc_gym.formats.parquet import read_parquet
from htc_gym.formats.records import json_tables
from htc_gym.formats.rows import Rows, rows_of
from htc_gym.formats.svmlight import read_svmlight
from htc_gym.formats.table import Known, NotDocuments, Table, column_name, under_header
from htc_gym.formats.text import STDIN, Text, plain_name
from htc_gym.utils.errors import InputError

# The format for each suffix. None means that it is detected from the file's content.
SUFFIXES: dict[str, Format | None] = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".svm", ".svmlight", ".libsvm"], "svmlight"),
    ".qrels": "lyrl2004",
    **dict.fromkeys([".txt", ".dat", ".ft", ""]),
}
# Formats that are not read, each with the one to save it as.
_SAVE_AS = {".xls": "xlsx", ".ods": "xlsx", ".numbers": "xlsx", ".doc": "text", ".docx": "text", ".pdf": "text"}
_SNIFFED_CHARACTERS, _SNIFFED_LINES = 2**20, 50
_BATCH = 4096
_FEATURES = re.compile(r"(?:^|\s)\d+:[-+.\deE]+(?:\s+#.*)?$")


def read_rows(
    path: Path, options: ReadOptions | None = None, labelled: bool = True, remembered: Sequence[str] = ()
) -> Rows:
    """Read a whole file. `remembered` names the text columns of a trained model, which are used if it has them."""
    return next(iter(RowStream(path, options, labelled, remembered, whole=True)))


class RowStream:
    """A file's rows in batches. It can be iterated more than once. Columns are detected from the first batch."""

    def __init__(
        self,
        path: Path,
        options: ReadOptions | None = None,
        labelled: bool = True,
        remembered: Sequence[str] = (),
        whole: bool = False,
    ) -> None:
        options = options or ReadOptions()
        if path != STDIN and (path.is_dir() or not path.exists()):
            raise InputError(f"{path}: {'expected a file, but this is a folder' if path.is_dir() else 'no such file'}")
        suffix, known = plain_name(path).suffix, known_columns(options, remembered)
        if suffix in _SAVE_AS and not options.format:
            raise InputError(f"{path}: unknown format. Save it as {_SAVE_AS[suffix]}")
        kind = options.format or SUFFIXES.get(suffix)
        self._text: Iterable[str] = [] if kind in ("xlsx", "parquet", "lyrl2004") else Text(path, options.encoding)
        if whole:
            self._text = list(self._text)
        top = ""
        for chunk in self._text:
            if len(top := top + chunk) >= _SNIFFED_CHARACTERS and not top.isspace():
                break
        self._kind = kind or _detect_format(top, known, labelled, options)
        self._path, self._options, self._labelled, self._remembered = path, options, labelled, remembered
        self._known, self._size, self._blank, self._read_before = (
            known,
            None if whole else _BATCH,
            not top.strip(),
            False,
        )

    def __iter__(self) -> Iterator[Rows]:
        if self._kind == "svmlight":
            parts = read_svmlight(self._path, self._text, self._size)
        else:
            parts = rows_of(self._tables(), self._options, self._labelled, self._remembered, self._read_before)
        self._read_before = True
        for rows in parts:
            if self._labelled and not len(rows.documents):
                raise InputError(f"{self._path}: the file is empty: it holds no documents")
            yield rows

    def _tables(self) -> Iterator[Table]:
        path, text, known, size, options = self._path, self._text, self._known, self._size, self._options
        match self._kind:
            case "xlsx":
                return under_header(path, sheet_rows(path, known, options.sheet), known, "", not self._labelled, size)
            case "parquet":
                return read_parquet(path, size)
            case "json":
                return json_tables(path, text, size)
            case "fasttext":
                return line_formats.read_fasttext(path, text, size)
            case "libmultilabel":
                return line_formats.read_libmultilabel(path, text, size)
            case "lyrl2004":
                return read_lyrl2004(path, self._labelled, size)
            case "csv" if not self._blank:
                delimiter, rows = delimited_rows(path, text, known, options.delimiter)
                return under_header(path, rows, known, delimiter, not self._labelled, size)
        if self._labelled and not self._blank:
            raise NotDocuments(f"{path}: it holds one text a line and no labels, so it serves only for `predict`")
        return line_formats.read_bare(path, text, size)


def _detect_format(text: str, known: Known, labelled: bool, options: ReadOptions) -> Format:
    lines = [line for line in text[:_SNIFFED_CHARACTERS].split("\n") if line.strip()][:_SNIFFED_LINES]
    if not lines:
        return "lines"
    if options.delimiter or options.text_column:
        return "json" if lines[0].lstrip().startswith(("{", "[")) else "csv"
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return "json"
    if re.fullmatch(r"\.I\s+\S+\s*", lines[0]):
        return "lyrl2004"
    if 2 * sum(bool(line_formats.FASTTEXT_LABEL.search(line)) for line in lines) >= len(lines):
        return "fasttext"
    if 2 * sum(bool(_FEATURES.search(line.strip())) for line in lines) > len(lines) and _all_features(lines):
        return "svmlight"
    for line in lines[: None if labelled else 1]:
        names = [column_name(cell.strip('" ')) for cell in re.split(r"[\t,;|]", line)]
        if sum(map(known, names)) > 1:
            return "csv"
    cells = [line.split("\t") for line in lines]
    if all(len(row) > 1 for row in cells):
        longest_last = sum(len(row[-1]) for row in cells) > sum(len(row[-2]) for row in cells)
        plain_labels = not any(mark in row[-2] for row in cells for mark in (" > ", "|"))
        are_edges = {row[-2] for row in cells} & {row[-1] for row in cells}
        if longest_last and plain_labels and not are_edges and not any(known(column_name(cell)) for cell in cells[0]):
            return "libmultilabel"
        return "csv"
    return "csv" if labelled and 2 * sum(len(row) > 1 for row in cells) > len(cells) else "lines"


def _all_features(lines: list[str]) -> bool:
    """Whether only features follow a line's labels, unlike in a text that ends with a time of day."""
    return all(":" in word for line in lines for word in line.partition("#")[0].split()[1:] if not word.endswith(","))
