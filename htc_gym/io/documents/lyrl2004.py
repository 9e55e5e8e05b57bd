"""RCV1-v2's token files and topic assignments (Lewis, Yang, Rose and Li 2004, on-line appendices 12 and 8)."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from htc_gym.io.batches import batches
from htc_gym.io.tables.table import Table
from htc_gym.io.text import line_error, stream_lines
from htc_gym.utils.errors import InputError


def read_tokens(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line, id and text of each document: `.I ID`, `.W`, and lines of words."""
    start, name = 0, ""
    words: list[str] = []
    for line, content in stream_lines(path):
        if content.split()[0] == ".I":
            if start:
                yield start, name, " ".join(words)
            start, name, words = line, content[2:].strip(), []
        elif not start:
            raise line_error(path, line, f"expected `.I` and a document's id, but found {content[:60]!r}")
        elif content != ".W":
            words += content.split()
    if start:
        yield start, name, " ".join(words)


def read_qrels(path: Path) -> dict[str, list[str]]:
    """Each document's codes, from lines of `CODE ID 1`."""
    codes = defaultdict(list)
    for line, content in stream_lines(path):
        if len(parts := content.split()) != 3:
            raise line_error(path, line, f"expected a code, a document's id and 1, but found {content[:60]!r}")
        if parts[2] != "0":
            codes[parts[1]].append(parts[0])
    return dict(codes)


def find_qrels(folder: Path) -> Path | None:
    """The file of topic assignments. RCV1 also has such files for regions and industries, which are passed over."""
    found = sorted(folder.glob("[!.]*.qrels*"))
    others = [path for path in found if not any(kind in path.name.lower() for kind in ("region", "industr"))]
    return next((path for path in found if "topic" in path.name.lower() or [path] == others), None)


def read_lyrl2004(path: Path, labelled: bool, size: int | None) -> Iterator[Table]:
    """Read token files with their topic assignments. `path` names either one, and the other is found beside it."""
    is_qrels = ".qrels" in path.name.lower()
    files, qrels = (sorted(path.parent.glob("*.dat*")), path) if is_qrels else ([path], find_qrels(path.parent))
    if not files or (labelled and qrels is None):
        raise InputError(f"{path}: the token files (*.dat) and rcv1-v2.topics.qrels must be in one folder")
    codes = read_qrels(qrels) if labelled and qrels else {}
    # A qrels file lists every assignment, so a document that it does not mention has no label.
    rows = ((line, [name, text, codes.get(name, [])]) for file in files for line, name, text in read_tokens(file))
    return (Table(path, ["id", "text", "labels"], batch) for batch in batches(rows, size))
