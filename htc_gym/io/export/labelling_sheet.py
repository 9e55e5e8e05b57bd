"""A sheet for a person to fill in: documents, an empty `labels` column, and suggestions beside it.

The ordinary reader of documents reads it back. Each text then hashes as the original does, and a row that is still
blank is not labelled yet.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.documents.stream import NoDocuments, RowStream
from htc_gym.io.export.predictions import codes_cell, document_columns, has_codes, has_names, names_cell
from htc_gym.io.export.table_writer import TABLE_SUFFIXES, write_table
from htc_gym.io.output import is_stream, open_output
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

Advice = Mapping[str, Sequence[Any]]
"""Columns by title. Each holds a list of label ids, or a number, for every document."""

_SUFFIXES = (*TABLE_SUFFIXES, ".jsonl")
_WIDTHS = {"id": 12, "text": 80, "text_pair": 50, "doubt": 8}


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
    columns = document_columns(documents) | {"labels": [None] * len(documents)} | dict(advice)
    for values in zip(*columns.values(), strict=True):
        yield json.dumps(dict(zip(columns, values, strict=True))) + "\n"


def write_sheet(path: Path, documents: Documents, advice: Advice, taxonomy: Taxonomy) -> None:
    """Write the sheet in the format that the name of `path` gives.

    Raises:
        InputError: If the format is unknown or cannot hold the documents exactly. `path` is then left as it was.
    """
    check_sheet(path, documents)
    if path.suffix.lower() in TABLE_SUFFIXES:
        columns = document_columns(documents) | {"labels": [""] * len(documents)} | _advice_columns(advice, taxonomy)
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        widths = [_WIDTHS.get(title, 30) for title in columns]
        write_table(path, rows, "to label", form_widths=widths)
    else:
        with open_output(path) as file:
            file.writelines(line.encode() for line in sheet_lines(documents, advice))


def _advice_columns(advice: Advice, taxonomy: Taxonomy) -> dict[str, list[str]]:
    """Short codes stand alone, to be copied into `labels`. The names follow, unless the codes say as much."""
    columns = {}
    for title, values in advice.items():
        holds_labels = all(isinstance(value, list) for value in values)
        if not holds_labels:
            columns[title] = [str(number) for number in values]
            continue
        columns[title] = [codes_cell(labels, taxonomy) for labels in values]
        if has_names(taxonomy) or has_codes(taxonomy):
            columns[f"{title}_names"] = [names_cell(labels, taxonomy) for labels in values]
    return columns
