"""Every guess about a taxonomy's file. This module picks its format, by its ending and by how it starts."""

import re
from functools import partial
from pathlib import Path

from htc_gym.io.detect.formats import delimited_rows
from htc_gym.io.detect.names import flagged_names
from htc_gym.io.detect.taxonomies import headers
from htc_gym.io.detect.taxonomies.choice import link_files, read_grid, report_unused_columns
from htc_gym.io.detect.taxonomies.lists import from_lines
from htc_gym.io.detect.taxonomies.nested import from_data
from htc_gym.io.detect.taxonomies.rows import filled_rows, from_rows, read_workbook
from htc_gym.io.tables.parquet import read_parquet
from htc_gym.io.tables.table import Known, Row, column_name
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.layout import Grid
from htc_gym.io.taxonomies.obo import read_obo
from htc_gym.io.taxonomies.options import TaxonomyOptions
from htc_gym.io.taxonomies.parsing import parse_json, parse_yaml, read_lyrl2004
from htc_gym.io.text import Text, filled_lines, plain_name
from htc_gym.taxonomy import check_label_count

__all__ = ["FORMATS", "from_data", "link_files", "read_drafts", "report_unused_columns"]

# None leaves the format to the content: an .owl file, for one, may hold XML or Turtle.
FORMATS: dict[str, str | None] = {
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".yaml", ".yml"], "yaml"),
    **dict.fromkeys([".ttl", ".nt", ".n3"], "turtle"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    ".parquet": "parquet",
    ".obo": "obo",
    ".jsonld": "json-ld",
    **dict.fromkeys([".rdf", ".owl", ".skos", ".xml", ".txt", ".md", ".taxonomy", ".orig", ".edges", ".edgelist"]),
}
_RDF_SUFFIXES = (".ttl", ".nt", ".n3", ".jsonld", ".rdf", ".owl", ".skos")
_STARTS = {
    "xml": r"<\?xml|<!DOCTYPE|<!--|<[\w:.-]+\s+[\w:]+\s*=|<(\w+)>(?s:.*)</\1?",
    "turtle": r"@prefix\s|@base\s|(?i:prefix)\s+\S*:\s*<|(?i:base)\s+<|(?:<\S+>|_:\S+)[ \t]+(?:<\S+>|a)[ \t]+[<\"_]",
    "json": r'\{\s*["}]|\[\s*["{\[]',
    "obo": r"format-version:|\[Term\]\s+id:",
    "yaml": r"---[ \t]*\n\s*+(?:- |\S.*:\s)|- (?:id|name): ",
}
# Text that was copied from a chat or a README may keep the fence around it. Its line stays, to keep line numbers.
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_LYRL2004 = re.compile(r"^[ \t]*parent:[ \t]+\S+[ \t]+child:", re.MULTILINE)
_SNIFFED_CHARACTERS = 20_000


def read_drafts(path: Path, options: TaxonomyOptions) -> list[Draft]:
    """Read a file. Only a workbook can give several drafts."""
    kind = FORMATS.get(plain_name(path).suffix)
    if kind == "xlsx":
        return read_workbook(path, options)
    if kind == "parquet":
        grid = Grid(next(read_parquet(path)))
        labels = set(grid.rows(headers.label_columns(grid.table.names)))
        check_label_count(len(labels))
        return [read_grid(grid, options)]
    return [_read_text(path, kind, options)]


def _read_text(path: Path, kind: str | None, options: TaxonomyOptions) -> Draft:
    """Read a text file. `kind` is the format that its name suggests, if any."""
    # The documents may be saved another way, so their encoding and delimiter count only where they suit this file.
    encoding = options.text_setting("encoding")
    text = "".join(Text(path, encoding or options.documents.encoding, unless_unicode=not encoding))
    text = _CODE_FENCE.sub("", text)
    flagged = flagged_names(options.column_titles())

    def known(name: str) -> bool:
        return name in flagged or headers.is_known(name)

    delimiter = options.text_setting("delimiter")
    if delimiter:
        kind = "csv"
    else:
        if _is_delimited_by(text, options.documents.delimiter):
            delimiter = options.documents.delimiter
        kind = _text_format(kind, plain_name(path).suffix, text, known, bool(delimiter))
    if kind == "json-ld" and flagged:
        kind = "json"
    match kind:
        case "obo":
            return read_obo(path, text)
        case "xml" | "turtle" | "json-ld":
            from htc_gym.io.taxonomies.skos_owl import read_rdf  # rdflib is slow to import.

            return read_rdf(path, kind, text, options)
        case "json":
            return from_data(parse_json(path, text), path, options)
        case "yaml":
            return from_data(parse_yaml(path, text), path, options)
        case "lyrl2004":
            return read_lyrl2004(path, text)
        case "csv":
            delimiter, all_rows = delimited_rows(path, [text], known, delimiter)
            rows = filled_rows(all_rows)
            return from_rows(path, rows, delimiter, options, partial(_indents, text, rows))
    return from_lines(path, filled_lines(path, [text], keep_tabs=True), options)


def _indents(text: str, rows: list[Row]) -> dict[tuple[int, str], str]:
    """Find the space in front of each row's first cell, inside or outside its quotes."""
    spaces = re.findall(r'^([^\S\n\t]*)"?([^\S\n]*)', text, re.MULTILINE)
    return {(line, cells[0]): "".join(spaces[line - 1]) for line, cells in rows if line <= len(spaces)}


def _text_format(kind: str | None, suffix: str, text: str, known: Known, is_delimited: bool) -> str:
    """Tell the format by how the text starts, after any comments. That overrules only a name that suggests CSV."""
    top = re.sub(r"\A(?>(?:\s*#.*)*)\s*", "", text[:_SNIFFED_CHARACTERS])
    if kind in (None, "csv"):
        kind = next((name for name, start in _STARTS.items() if re.match(start, top)), kind)
    if kind == "json" and re.search(r'"@(?:context|graph)"\s*:|"@id"\s*:\s*"\w+:', top):
        return "json-ld"
    if kind in (None, "csv") and _LYRL2004.search(text):
        return "lyrl2004"
    if kind is not None:
        return kind
    if suffix == ".xml":
        return "xml"
    if suffix in _RDF_SUFFIXES:
        return "turtle"
    if is_delimited or _has_columns(text, top, known):
        return "csv"
    return "lines"


def _is_delimited_by(text: str, delimiter: str | None) -> bool:
    """Whether the first line and most others hold the delimiter. Beside tabs or paths it is only part of a name."""
    lines = [line for line in text[:_SNIFFED_CHARACTERS].split("\n") if line.strip() and not line.startswith("#")]
    if not delimiter or not lines or delimiter not in lines[0]:
        return False
    if delimiter != "\t" and "\t" in lines[0]:
        return False
    if any(headers.is_known(column_name(cell.strip('"'))) for cell in lines[0].split(delimiter)):
        return True
    if delimiter == " " or " > " in text:
        return False
    return 3 * sum(delimiter in line for line in lines) > 2 * len(lines)


def _has_columns(text: str, top: str, known: Known) -> bool:
    """A name may hold a comma, so a text file has columns only by its header, its tabs, or a comma on most lines."""
    lines = [line for line in top.split("\n") if line.strip()][:30]
    for line in lines:
        names = map(column_name, re.split(r"[,;|]", line))
        if sum(map(known, names)) > 1:
            return True
    if lines and all(re.fullmatch(r"\|.*\|", line.strip()) for line in lines):  # This is a table in Markdown.
        return True
    # A tab after a bullet or an outline's number is only spacing.
    if re.search(r"^(?![ \t]*(?:[-*•]|\w+[.)])\t)[ \t]*+\S[^\t\n]*+\t[\t ]*+\S", text, re.MULTILINE):
        return True
    if len(lines) < 2 or " > " in top:
        return False
    for delimiter in ",;":
        # In a name, it would have a space after it or be inside a number.
        unspaced = re.compile(rf"[^\s\d]{delimiter}\S|{delimiter}[^\s\d]")
        if 3 * sum(bool(unspaced.search(line)) for line in lines) > 2 * len(lines):
            return True
    return False
