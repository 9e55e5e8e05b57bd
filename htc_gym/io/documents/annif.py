"""Annif's short-text corpus: a text, a tab, and the URIs of its subjects. Nothing in it is quoted."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from htc_gym.io.batches import batches
from htc_gym.io.detect.separators import as_uris
from htc_gym.io.tables.table import Row, Table
from htc_gym.io.text import filled_lines, line_error


def is_annif(lines: list[str]) -> bool:
    """Whether the first lines of a file have URIs or nothing after their first tab, with no header above them."""
    subjects = [tail for line in lines if (tail := line.partition("\t")[2].strip())]
    are_uris = [tail.startswith("<") and bool(as_uris(tail)) for tail in subjects]
    return bool(subjects) and are_uris[0] and sum(are_uris) >= 0.9 * len(subjects)


def read_annif(path: Path, chunks: Iterable[str], size: int | None) -> Iterator[Table]:
    def rows() -> Iterator[Row]:
        for line, content in filled_lines(path, chunks, keep_tabs=True):
            text, *cells = content.split("\t")
            subjects: list[str] = []
            while cells and (not (cell := cells[-1].strip()) or (uris := as_uris(cell))):
                subjects[:0] = uris or [] if cell else []
                cells.pop()
            if cells and not subjects:
                raise line_error(
                    path, line, f"expected URIs such as <http://...> after the tab, not {cells[-1][:60]!r}"
                )
            yield line, ["\t".join([text, *cells]).strip(), subjects or None]

    return (Table(path, ["text", "labels"], batch) for batch in batches(rows(), size))
