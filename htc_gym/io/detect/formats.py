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
_SAMPLE_LINES, _TITLE_LINES = 50, 5
_FEATURES = re.compile(r"(?:^|\s)\d+:[-+.\deE]+(?:\s+#.*)?$")


def first_lines(text: str) -> list[str]:
    return [line for line in text[:SAMPLE_CHARACTERS].split("\n") if line.strip()][:_SAMPLE_LINES]


def detect_format(text: str, request: Request) -> Format:
    """The format of a file that starts with `text`. One text a line is what remains, and serves only to predict."""
    if not (lines := first_lines(text)):
        return "lines"
    if request.options.delimiter or request.options.text_column or request.options.header_row is not None:
        return "json" if lines[0].lstrip().startswith(("{", "[")) else "csv"
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return "json"
    if request.labelled and MARKUP.match(text):
        return "lines"  # Its indentation would pass for columns.
    if re.fullmatch(r"\.I\s+\S+\s*", lines[0]):
        return "lyrl2004"
    if re.match(r"\s*+(?:%.*+\s++)*+@relation\s", text, re.IGNORECASE):
        return "arff"
    if 2 * sum(bool(FASTTEXT_LABEL.search(line)) for line in lines) >= len(lines):
        return "fasttext"
    if _is_svmlight(lines[bool(COUNTS.fullmatch(lines[0].strip())) :]):
        return "svmlight"
    if is_annif(lines):
        return "annif"
    return "csv" if _has_header(lines, request) else _format_with_tabs(lines, request)


def is_annif(lines: list[str]) -> bool:
    """Whether the first lines of a file have URIs or nothing after their first tab, with no header above them."""
    subjects = [tail for line in lines if (tail := line.partition("\t")[2].strip())]
    are_uris = [tail.startswith("<") and bool(as_uris(tail)) for tail in subjects]
    return bool(subjects) and are_uris[0] and sum(are_uris) >= 0.9 * len(subjects)


def _is_svmlight(lines: list[str]) -> bool:
    """Whether only features follow a line's labels, unlike in a text that ends with a time of day."""
    words = (word for line in lines for word in line.partition("#")[0].split()[1:] if not word.endswith(","))
    with_features = sum(bool(_FEATURES.search(line.strip())) for line in lines)
    return 2 * with_features > len(lines) and all(":" in word for word in words)


def _has_header(lines: list[str], request: Request) -> bool:
    known = known_columns(request)
    for number, line in enumerate(lines):
        names = [column_name(cell.strip('" ')) for cell in re.split(r"[\t,;|]", line)]
        # In a list of texts to predict, a later line counts only if those below it have as many cells.
        is_above_rows = number < _TITLE_LINES and all(
            len(re.split(r"[\t,;|]", one)) >= len(names) for one in lines[number:]
        )
        if sum(map(known, names)) > 1 and (request.labelled or number == 0 or is_above_rows):
            return True
    return False


def _format_with_tabs(lines: list[str], request: Request) -> Format:
    known, cells = known_columns(request), [line.split("\t") for line in lines]
    if not all(len(row) > 1 for row in cells):
        return "csv" if request.labelled and 2 * sum(len(row) > 1 for row in cells) > len(cells) else "lines"
    if any(known(column_name(cell)) for cell in cells[0]):
        return "csv"
    before_last, last = ([row[at].strip() for row in cells] for at in (-2, -1))
    if not request.labelled and known_share([cell for cell in before_last if cell], request) <= 0.5:
        # A tab may be part of a text. It separates columns only where the other side is an id or the model's labels.
        return "csv" if are_ids([row[0] for row in cells]) or known_share(last, request) > 0.5 else "lines"
    is_text_last = sum(map(len, last)) > sum(map(len, before_last))
    has_paths = any(mark in cell for cell in before_last for mark in (" > ", "|"))
    are_edges = {*before_last} & {*last}
    return "libmultilabel" if is_text_last and not has_paths and not are_edges else "csv"
