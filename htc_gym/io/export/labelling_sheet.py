"""A sheet for a person to fill in: documents, an empty `labels` column, and suggestions beside it.

The ordinary reader of documents reads it back. Each text then hashes as the original does, and a row that is still
blank is not labelled yet.
"""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import NoDocuments, RowStream
from htc_gym.io.export.formula_guard import guard_cell
from htc_gym.io.output import is_stream, open_output
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

Advice = Mapping[str, Sequence[Any]]
"""Columns by title. Each holds a list of label ids, or a number, for every document."""

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_SHEET_ROWS, _CELL_CHARACTERS = 2**20 - 1, 32_767
_WIDTHS = {"id": 12, "text": 80, "text_pair": 50, "doubt": 8}
# XML cannot hold these characters, so xlsx spells them as in `_x001B_`. Text that looks like that is escaped too.
_NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def check_sheet(path: Path, documents: Documents) -> None:
    """Refuse a sheet that could not be read back. A pipe or a device may have any name, and gets JSON Lines."""
    if documents.texts is None:
        raise InputError(f"{path}: a sheet to fill in needs texts, but these documents are vectors. Leave out --out")
    if path.suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def labelled_in(path: Path) -> Documents:
    """Return the documents that have labels in the file that a new sheet would replace, if there is one."""
    if not path.is_file() or is_stream(path) or not path.stat().st_size:
        return Documents([], [])
    level = log.level
    log.setLevel(logging.ERROR)  # The user did not ask for this file to be read.
    try:
        rows = RowStream(path, whole=True).first_batch
    except NoDocuments:
        return Documents([], [])
    except InputError as error:
        raise InputError(
            f"{path} may hold labels, which would be lost. Write elsewhere, or delete it ({error})"
        ) from None
    finally:
        log.setLevel(level)
    return rows.documents.take([row for row, labels in enumerate(rows.labels) if labels])


def sheet_lines(documents: Documents, advice: Advice) -> Iterator[str]:
    """The sheet as JSON Lines, in which `labels` is null."""
    columns = _document_columns(documents) | {"labels": [None] * len(documents)} | dict(advice)
    for values in zip(*columns.values(), strict=True):
        yield json.dumps(dict(zip(columns, values, strict=True))) + "\n"


def write_sheet(path: Path, documents: Documents, advice: Advice, taxonomy: Taxonomy) -> None:
    """Write the sheet in the format that the name of `path` gives.

    Raises:
        InputError: If the format is unknown or cannot hold the documents exactly. `path` is then left as it was.
    """
    check_sheet(path, documents)
    suffix = path.suffix.lower()
    columns = _document_columns(documents) | {"labels": [""] * len(documents)} | _advice_columns(advice, taxonomy)
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    with open_output(path) as file:
        if suffix == ".xlsx":
            _write_workbook(path, file, rows)
        elif suffix in (".csv", ".tsv"):
            text = io.StringIO()
            writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t", quoting=csv.QUOTE_ALL)
            writer.writerows(map(guard_cell, row) for row in rows)
            file.write(text.getvalue().encode("utf-8-sig", "replace"))  # Excel knows UTF-8 only by its mark.
        else:
            file.writelines(line.encode() for line in sheet_lines(documents, advice))


def _document_columns(documents: Documents) -> dict[str, Sequence[Any]]:
    given = {"id": documents.ids, "text": documents.texts, "text_pair": documents.text_pairs}
    return {title: column for title, column in given.items() if column is not None}


def _advice_columns(advice: Advice, taxonomy: Taxonomy) -> dict[str, Sequence[Any]]:
    """Ids stand alone, so that they can be copied into `labels`. Their names follow, unless the ids say as much."""
    names = dict(zip(taxonomy.labels, taxonomy.names, strict=True))
    has_names = any(not label.endswith(name) for label, name in names.items())
    columns: dict[str, Sequence[Any]] = {}
    for title, values in advice.items():
        columns[title] = [" | ".join(value) if isinstance(value, list) else str(value) for value in values]
        if has_names and all(isinstance(value, list) for value in values):
            columns[f"{title}_names"] = [" | ".join(names[label] for label in value) for value in values]
    return columns


def _write_workbook(path: Path, file: BinaryIO, rows: list[list[str]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    if len(rows) - 1 > _SHEET_ROWS:
        raise InputError(f"{path}: a sheet holds at most {_SHEET_ROWS:,} documents. Write CSV instead")
    rows = [[*map(_for_xml, row)] for row in rows]
    if long := next((row for row in rows if max(map(len, row)) > _CELL_CHARACTERS), None):
        raise InputError(
            f"{path}: the text of {long[0][:60]!r} is longer than the {_CELL_CHARACTERS:,} characters of a cell. "
            "Write CSV instead"
        )
    book = openpyxl.Workbook(write_only=True)
    sheet, wrapped = book.create_sheet("to label"), openpyxl.styles.Alignment(wrap_text=True, vertical="top")
    sheet.freeze_panes = "A2"
    for column, title in enumerate(rows[0], 1):
        sheet.column_dimensions[openpyxl.utils.get_column_letter(column)].width = _WIDTHS.get(title, 30)
    for row in rows:
        cells = [WriteOnlyCell(sheet, text or None) for text in row]
        for cell in cells:
            # Empty cells are formatted as text too, so that a code such as 01.10 stays as it is typed.
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
        sheet.append(cells)
    book.save(file)


def _for_xml(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text.encode(errors="replace").decode())
