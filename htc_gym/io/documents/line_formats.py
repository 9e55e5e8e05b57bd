"""Text files with a document on each line: fastText's, LibMultiLabel's, Annif's, and bare texts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from htc_gym.io.batches import batches
from htc_gym.io.documents.label_cells import as_uris
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import filled_lines, line_error

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def read_fasttext(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read lines such as `__label__A __label__B the text`."""
    rows = (
        (line, [FASTTEXT_LABEL.sub("", content).strip(), FASTTEXT_LABEL.findall(content) or None])
        for line, content in filled_lines(path, chunks)
    )
    return (Table(path, ["text", "labels"], batch) for batch in batches(rows, size))


def read_libmultilabel(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """An optional id, labels with spaces between them, and the text, with tabs between the three."""

    def rows() -> Iterator[Row]:
        width = 0
        for line, content in filled_lines(path, chunks, keep_tabs=True):
            cells = content.split("\t")
            width = width or min(len(cells), 3)
            if len(cells) < max(width, 2):
                raise line_error(
                    path, line, f"expected {'an id, ' * (width == 3)}labels and a text, with tabs between them"
                )
            name, labels, *words = cells if width == 3 else ["", *cells]
            yield line, [name.strip(), "\t".join(words).strip(), labels.split() or None]

    return (Table(path, ["id", "text", "labels"], batch) for batch in batches(rows(), size))


def read_annif(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Annif's short-text corpus: a text, a tab, and the URIs of its subjects. Nothing in it is quoted."""

    def rows() -> Iterator[Row]:
        for line, content in filled_lines(path, chunks, keep_tabs=True):
            text, *cells = content.rstrip().split("\t")
            found = []
            while cells and (not cells[-1].strip() or as_uris(cells[-1].strip())):
                found.append(as_uris(cells.pop().strip()) or [])
            subjects = [uri for uris in reversed(found) for uri in uris]
            if cells and not subjects:
                cause = f"expected URIs such as <http://...> after the tab, not {cells[-1][:60]!r}"
                raise line_error(path, line, cause)
            yield line, ["\t".join([text, *cells]).strip(), subjects or None]

    return (Table(path, ["text", "labels"], batch) for batch in batches(rows(), size))


def read_bare(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    """Read one text a line. An empty line before the last text is a document, so predictions line up with the file."""

    def rows() -> Iterator[Row]:
        last = 0
        for line, text in filled_lines(path, chunks):
            yield from ((blank, [""]) for blank in range(last + 1, line))
            yield (last := line), [text]

    return (Table(path, ["text"], batch) for batch in batches(rows(), size))
