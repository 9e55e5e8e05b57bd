"""Reading one file of documents, in the format that its suffix or its content indicates."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from htc_gym.io.detect.formats import (
    MARKUP,
    SAMPLE_CHARACTERS,
    detect_format,
    document_rows,
    first_lines,
    is_annif,
    json_tables,
)
from htc_gym.io.detect.header import document_tables
from htc_gym.io.detect.sheets import workbook_tables
from htc_gym.io.documents import plain_text, svmlight
from htc_gym.io.documents.arff import read_arff
from htc_gym.io.documents.rows import Rows
from htc_gym.io.documents.table_rows import rows_of
from htc_gym.io.options import Format, ReadOptions, Request
from htc_gym.io.tables.delimited import unguard_table
from htc_gym.io.tables.parquet import read_parquet
from htc_gym.io.tables.table import Table
from htc_gym.io.text import STDIN, Text, plain_name
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# The format for each suffix. None means that it is detected from the file's content.
SUFFIXES: dict[str, Format | None] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".arff": "arff",
    ".qrels": "lyrl2004",
    ".txt": None,
    ".dat": None,
    ".ft": None,
    "": None,
}
# Formats that are not read, each with the one to save it as.
_SAVE_AS = {".xls": "xlsx", ".ods": "xlsx", ".numbers": "xlsx", ".doc": "text", ".docx": "text", ".pdf": "text"}
# These have no columns to choose from, so the text that they give is the whole document.
_WITHOUT_COLUMNS = ("folder", "lines", "fasttext", "libmultilabel", "annif", "lyrl2004")
_OF_VECTORS = ("svmlight", "arff")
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
        self.path = path
        self.request = Request(options, labelled, remembered, taxonomy, earlier or ReadOptions(), may_lack_labels)
        self._size = None if whole else _BATCH
        self._read_before = False

        named_format = _format_by_name(path, options)
        self.text: Iterable[str] = []
        if named_format not in ("folder", "xlsx", "parquet", "lyrl2004"):
            self.text = Text(path, options.encoding)
        if whole:
            self.text = list(self.text)

        sample = _start_of(self.text)
        self.is_blank = not sample.strip()
        self._is_markup = bool(MARKUP.match(sample))
        self.kind = _format_by_content(sample, named_format, self.request)
        if self.kind in _WITHOUT_COLUMNS:
            self.request = self.request._replace(requires_remembered=False)
        self.counts_from_zero = self.kind == "svmlight" and svmlight.has_index_zero(path, self.text)

    def __iter__(self) -> Iterator[Rows]:
        quiet = self._read_before
        self._read_before = True
        return self._batches(quiet)

    @property
    def holds_vectors(self) -> bool:
        return self.kind in _OF_VECTORS

    @cached_property
    def first_batch(self) -> Rows:
        """With `whole` this is all of the file. Otherwise it is only a look ahead, which reports nothing."""
        if self._size:
            return next(self._batches(quiet=True))
        return list(self)[-1]  # A reader gives some warnings and errors only after its last batch.

    def with_labels(self, options: ReadOptions, earlier: ReadOptions) -> Rows:
        """Read the whole file again, with any labels that it has. It reports nothing."""
        stream = copy.copy(self)
        stream.request = self.request._replace(options=options, labelled=True, earlier=earlier, may_lack_labels=True)
        stream._size = None
        return list(stream._batches(quiet=True))[-1]

    def first_table(self) -> Table | None:
        """The cells of the first batch, unless the file holds vectors. It reports nothing."""
        if self.holds_vectors:
            return None
        return next(self.tables(quiet=True), None)

    def _batches(self, quiet: bool) -> Iterator[Rows]:
        count = 0
        for rows in self._read(quiet):
            rows.documents.check_lengths(self.path)
            if not count:
                self._require_text(rows)
            # For predicting, a file with no documents still gives one batch, which is empty.
            if len(rows.documents) or (not count and not self.request.labelled):
                yield rows
            count += len(rows.documents)
        if not count:
            self._report_no_documents(quiet)

    def _read(self, quiet: bool) -> Iterator[Rows]:
        if self.kind == "svmlight":
            return svmlight.read_svmlight(self.path, self.text, self.request, self._size, self.counts_from_zero, quiet)
        if self.kind == "arff":
            return read_arff(self.path, self.text, self.request, self._size, quiet)
        return rows_of(self.tables(quiet), self.request, quiet)

    def _report_no_documents(self, quiet: bool) -> None:
        if self.request.labelled or not self.is_blank or self.kind in ("folder", "xlsx", "parquet"):
            what = "folder" if self.kind == "folder" else "file"
            raise NoDocuments(f"{self.path}: the {what} is empty: it holds no documents")
        if not quiet:  # A program that pipes its texts in may have none this time.
            log.warning("%s: it holds no documents", self.path)

    def _require_text(self, rows: Rows) -> None:
        """Refuse a detected text column that is all blank. The texts are then in another column, or have been lost."""
        texts = rows.documents.texts
        is_detected = not (self.request.labelled or self.request.options.text_column or self.kind in _WITHOUT_COLUMNS)
        if is_detected and texts and not any(texts):
            columns = " + ".join(map(repr, rows.text_columns))
            raise InputError(f"{self.path}: no column holds text: {columns} is empty. --text-column names another")

    def tables(self, quiet: bool) -> Iterator[Table]:
        """The file's cells, in the same batches. Files of vectors have none."""
        path = self.path
        text = self.text
        request = self.request
        size = self._size
        match self.kind:
            case "folder":
                return plain_text.read_folder(path, request, size, quiet)
            case "xlsx":
                return workbook_tables(path, request, size, quiet)
            case "parquet":
                return read_parquet(path, size, request.taxonomy)
            case "json":
                return json_tables(path, text, request, size, quiet)
            case "fasttext":
                return plain_text.read_fasttext(path, text, size)
            case "libmultilabel":
                return plain_text.read_libmultilabel(path, text, size)
            case "annif":
                return plain_text.read_annif(path, text, size)
            case "lyrl2004":
                return plain_text.read_lyrl2004(path, request.labelled, size)
            case "csv" if not self.is_blank:
                delimiter, rows = document_rows(path, text, request)
                return map(unguard_table, document_tables(path, rows, request, delimiter, size))
        if request.labelled and not self.is_blank and (self._is_markup or not request.may_lack_labels):
            raise InputError(
                f"{path}: it holds one text a line and no labels, so it serves only for `predict`, or with --taxonomy. "
                "If it is a taxonomy, pass it as --taxonomy. If it is in another format, give --format"
            )
        return plain_text.read_bare(path, text, size)


def _start_of(chunks: Iterable[str]) -> str:
    """Enough of a text to detect its format from."""
    start = ""
    for chunk in chunks:
        start += chunk
        if len(start) >= SAMPLE_CHARACTERS and not start.isspace():
            break
    return start


def _format_by_content(sample: str, named_format: str | None, request: Request) -> str:
    """The `named_format` if there is one, unless only a suffix says that it is CSV and the file is Annif's."""
    if named_format is None:
        return detect_format(sample, request)
    options = request.options
    is_csv_by_suffix = named_format == "csv" and not (options.format or options.delimiter or options.text_column)
    if is_csv_by_suffix and is_annif(first_lines(sample)):
        return "annif"
    return named_format


def _format_by_name(path: Path, options: ReadOptions) -> str | None:
    """The format that the options or the file's name give, or None if only its content can tell."""
    if path != STDIN and path.is_dir():
        return "folder"
    if path != STDIN and not path.exists():
        raise InputError(f"{path}: no such file")
    suffix = plain_name(path).suffix
    if suffix in _SAVE_AS and not options.format:
        raise InputError(f"{path}: unknown format. Save it as {_SAVE_AS[suffix]}")
    return options.format or SUFFIXES.get(suffix)
