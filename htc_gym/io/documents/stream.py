"""Reading one file of documents, in the format that its suffix or its content indicates."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from htc_gym.io.detect.dialect import document_rows
from htc_gym.io.detect.formats import MARKUP, SAMPLE_CHARACTERS, detect_format, first_lines, is_annif
from htc_gym.io.detect.header import document_tables
from htc_gym.io.detect.json_shapes import json_tables
from htc_gym.io.detect.sheets import workbook_tables
from htc_gym.io.documents import line_formats, svmlight
from htc_gym.io.documents.arff import read_arff
from htc_gym.io.documents.folders import read_folder
from htc_gym.io.documents.lyrl2004 import read_lyrl2004
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.export.formula_guard import unguard_table
from htc_gym.io.options import Format, ReadOptions, Request
from htc_gym.io.tables.parquet import read_parquet
from htc_gym.io.tables.table import Table
from htc_gym.io.text import STDIN, Text, plain_name
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# The format for each suffix. None means that it is detected from the file's content.
SUFFIXES: dict[str, Format | None] = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".svm", ".svmlight", ".libsvm"], "svmlight"),
    ".arff": "arff",
    ".qrels": "lyrl2004",
    **dict.fromkeys([".txt", ".dat", ".ft", ""]),
}
# Formats that are not read, each with the one to save it as.
_SAVE_AS = {".xls": "xlsx", ".ods": "xlsx", ".numbers": "xlsx", ".doc": "text", ".docx": "text", ".pdf": "text"}
# These have no columns to choose from, so the text that they give is the whole document.
_WITHOUT_COLUMNS = ("folder", "lines", "fasttext", "libmultilabel", "annif", "lyrl2004")
_BATCH = 4096


class NoDocuments(InputError):
    """A file was read to its end, and has no rows."""


def read_rows(
    path: Path, options: ReadOptions | None = None, labelled: bool = True, remembered: Sequence[str] = ()
) -> Rows:
    """Read a whole file. `remembered` names the text columns of a trained model."""
    return RowStream(path, options, labelled, remembered, whole=True).first_batch


class RowStream:
    """A file's rows in batches. It can be iterated more than once, and reports what it leaves out only the first time.

    Columns are detected from the first batch. With `whole` there is just one. `Request` describes the other arguments.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions | None = None,
        labelled: bool = True,
        remembered: Sequence[str] = (),
        whole: bool = False,
        taxonomy: Taxonomy | None = None,
        earlier: ReadOptions | None = None,
        may_lack_labels: bool = False,
    ) -> None:
        options = options or ReadOptions()
        self.request = Request(options, labelled, remembered, taxonomy, earlier or ReadOptions(), may_lack_labels)
        kind = _format_by_name(path, options)
        is_text = kind not in ("folder", "xlsx", "parquet", "lyrl2004")
        self.text: Iterable[str] = Text(path, options.encoding) if is_text else []
        if whole:
            self.text = list(self.text)
        top = ""
        for chunk in self.text:
            if len(top := top + chunk) >= SAMPLE_CHARACTERS and not top.isspace():
                break
        is_plain_table = kind == "csv" and not (options.format or options.delimiter or options.text_column)
        self.kind = (
            "annif" if is_plain_table and is_annif(first_lines(top)) else kind or detect_format(top, self.request)
        )
        if self.kind in _WITHOUT_COLUMNS:
            self.request = self.request._replace(requires_remembered=False)
        self.path, self._size = path, None if whole else _BATCH
        self.is_blank, self._read_before = not top.strip(), False
        self._is_markup = bool(MARKUP.match(top))
        self.counts_from_zero = self.kind == "svmlight" and svmlight.has_index_zero(path, self.text)

    def __iter__(self) -> Iterator[Rows]:
        quiet, self._read_before = self._read_before, True
        return self._batches(quiet)

    @cached_property
    def first_batch(self) -> Rows:
        """With `whole` this is all of the file. Otherwise it is only a look ahead, which reports nothing."""
        return next(self._batches(quiet=True)) if self._size else [*self].pop()

    def first_table(self) -> Table | None:
        """The cells of the first batch, unless the file holds vectors. It reports nothing."""
        return None if self.kind in ("svmlight", "arff") else next(self.tables(quiet=True), None)

    def _batches(self, quiet: bool) -> Iterator[Rows]:
        count = 0
        if self.kind == "svmlight":
            parts = svmlight.read_svmlight(self.path, self.text, self.request, self._size, self.counts_from_zero, quiet)
        elif self.kind == "arff":
            parts = read_arff(self.path, self.text, self.request, self._size, quiet)
        else:
            parts = rows_of(self.tables(quiet), self.request, quiet)
        for rows in parts:
            rows.documents.check_lengths(self.path)
            if not count:
                self._require_text(rows)
            if len(rows.documents) or not (count or self.request.labelled):
                yield rows
            count += len(rows.documents)
        if count:
            return
        what = "folder" if self.kind == "folder" else "file"
        if self.request.labelled or not self.is_blank or self.kind in ("folder", "xlsx", "parquet"):
            raise NoDocuments(f"{self.path}: the {what} is empty: it holds no documents")
        if not quiet:  # A program that pipes its texts in may have none this time.
            log.warning("%s: it holds no documents", self.path)

    def _require_text(self, rows: Rows) -> None:
        """A blank row gets a blank answer, but a table of nothing else has its texts elsewhere, or has lost them."""
        texts = rows.documents.texts
        is_detected = not (self.request.labelled or self.request.options.text_column or self.kind in _WITHOUT_COLUMNS)
        if is_detected and texts and not any(texts):
            columns = " + ".join(map(repr, rows.text_columns))
            raise InputError(f"{self.path}: no column holds text: {columns} is empty. --text-column names another")

    def tables(self, quiet: bool) -> Iterator[Table]:
        """The file's cells, in the same batches. Files of vectors have none."""
        path, text, request, size = self.path, self.text, self.request, self._size
        match self.kind:
            case "folder":
                return read_folder(path, request, size, quiet)
            case "xlsx":
                return workbook_tables(path, request, size, quiet)
            case "parquet":
                return read_parquet(path, size, request.taxonomy)
            case "json":
                return json_tables(path, text, request, size, quiet)
            case "fasttext":
                return line_formats.read_fasttext(path, text, size)
            case "libmultilabel":
                return line_formats.read_libmultilabel(path, text, size)
            case "annif":
                return line_formats.read_annif(path, text, size)
            case "lyrl2004":
                return read_lyrl2004(path, request.labelled, size)
            case "csv" if not self.is_blank:
                delimiter, rows = document_rows(path, text, request)
                return map(unguard_table, document_tables(path, rows, request, delimiter, size))
        if request.labelled and not self.is_blank and (self._is_markup or not request.may_lack_labels):
            raise InputError(
                f"{path}: it holds one text a line and no labels, so it serves only for `predict`, or with --taxonomy. "
                "If it is a taxonomy, pass it as --taxonomy. If it is in another format, give --format"
            )
        return line_formats.read_bare(path, text, size)


def _format_by_name(path: Path, options: ReadOptions) -> str | None:
    if path != STDIN and path.is_dir():
        return "folder"
    if path != STDIN and not path.exists():
        raise InputError(f"{path}: no such file")
    suffix = plain_name(path).suffix
    if suffix in _SAVE_AS and not options.format:
        raise InputError(f"{path}: unknown format. Save it as {_SAVE_AS[suffix]}")
    return options.format or SUFFIXES.get(suffix)
