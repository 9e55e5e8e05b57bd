"""Predictions as JSON Lines, CSV, TSV or xlsx. In a sheet, users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from htc_gym.corpus import Documents
from htc_gym.io.export.formula_guard import guard_cell
from htc_gym.io.export.prediction_cells import Prediction, option_cells
from htc_gym.io.output import is_stream, open_output
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

Batches = Iterable[tuple[Documents, Iterable[Prediction]]]
"""Batches of documents, each with its predictions."""

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx")
_SHEET_ROWS, _CELL_CHARACTERS = 2**20 - 1, 32_767


def json_lines(batches: Batches) -> Iterator[str]:
    return (json.dumps(prediction) + "\n" for _, predictions in batches for prediction in predictions)


def plain_predictions(documents: Documents, scores: Iterable[dict[str, float]]) -> Iterator[dict[str, Any]]:
    """Return the predictions for documents, from each one's dict of labels and their scores."""
    return ({"id": name, "labels": list(row), "scores": row} for name, row in zip(documents.ids, scores, strict=True))


def check_output(path: Path) -> None:
    """A pipe or a device, such as /dev/stdout, may have any name. With no known ending it gets JSON Lines."""
    if path.suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def write_predictions(path: Path, batches: Batches, taxonomy: Taxonomy) -> int:
    """Write each batch as it comes, and return the number of documents."""
    check_output(path)
    suffix, count = path.suffix.lower(), 0

    def counted() -> Batches:
        nonlocal count
        for documents, predictions in batches:
            if (count := count + len(documents)) > _SHEET_ROWS and suffix == ".xlsx":
                raise InputError(f"{path}: a sheet holds at most {_SHEET_ROWS:,} documents. Write CSV instead")
            yield documents, predictions

    with open_output(path) as file:
        if suffix == ".xlsx":
            _write_sheet(file, _rows(counted(), taxonomy))
        elif suffix in (".csv", ".tsv"):
            _write_delimited(file, _rows(counted(), taxonomy), "," if suffix == ".csv" else "\t")
        elif suffix == ".json":
            file.write(b"[")
            file.writelines(f"{',' * bool(at)}\n{line[:-1]}".encode() for at, line in enumerate(json_lines(counted())))
            file.write(b"\n]\n")
        else:
            file.writelines(line.encode() for line in json_lines(counted()))
    return count


def _rows(batches: Batches, taxonomy: Taxonomy) -> Iterator[list[str]]:
    named = any(not label.endswith(name) for label, name in zip(taxonomy.labels, taxonomy.names, strict=True))
    titles: list[str] = []
    for documents, predictions in batches:
        given = {"id": documents.ids, "text": documents.texts, "text_pair": documents.text_pairs}
        predictions = list(predictions)
        added = [option_cells(prediction, taxonomy) for prediction in predictions]
        if not titles:
            titles = [title for title, column in given.items() if column is not None]
            yield [*titles, "labels", *["names"] * named, "scores", *(added[0] if added else [])]
        columns = [given[title] or [""] * len(documents) for title in titles]
        for *cells, prediction, more in zip(*columns, predictions, added, strict=True):
            scores = prediction["scores"]
            names = [taxonomy.names[taxonomy.index[label]] for label in scores]
            yield [
                *cells,
                *map(" | ".join, [scores, *[names] * named, map(str, scores.values())]),
                *map(str, more.values()),
            ]


def _write_delimited(file: BinaryIO, rows: Iterable[list[str]], delimiter: str) -> None:
    # Excel recognises UTF-8 only by its byte-order mark. Every cell is quoted, in case Excel expects another delimiter.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    for row in rows:
        writer.writerow(map(guard_cell, row))
    text.detach()


def _write_sheet(file: BinaryIO, rows: Iterable[list[str]]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    for row in rows:
        # XML cannot hold control characters.
        shown = (re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)[:_CELL_CHARACTERS] for text in row)
        cells = [WriteOnlyCell(sheet, text) for text in shown]
        for cell in cells:
            cell.data_type = "s"
        sheet.append(cells)
    book.save(file)
