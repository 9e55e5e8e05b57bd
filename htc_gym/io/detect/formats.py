"""Telling the format of a text file from its first lines, where its name does not."""

import re

from htc_gym.io.detect.cells import are_ids, known_share
from htc_gym.io.detect.names import known_columns
from htc_gym.io.documents.label_cells import as_uris
from htc_gym.io.documents.line_formats import FASTTEXT_LABEL
from htc_gym.io.documents.svmlight import COUNTS
from htc_gym.io.options import Format, Request
from htc_gym.io.tables.table import column_name

SAMPLE_CHARACTERS = 2**20
MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|html|rdf:)", re.IGNORECASE)
_FIRST_LINES = 50
_TITLE_LINES = 5
_ANY_DELIMITER = re.compile(r"[\t,;|]")
_FEATURES = re.compile(r"(?:^|\s)\d+:[-+.\deE]+(?:\s+#.*)?$")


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
    if re.match(r"\s*+(?:%.*+\s++)*+@relation\s", text, re.IGNORECASE):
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
