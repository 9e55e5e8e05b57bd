"""Predictions as JSON Lines, JSON, CSV, TSV or xlsx."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.export.prediction_cells import BETWEEN, Prediction, document_columns, has_names, option_cells
from htc_gym.io.export.table_writer import TABLE_SUFFIXES, check_fits, write_table
from htc_gym.io.output import is_stream, open_output
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

Batches = Iterable[tuple[Documents, Iterable[Prediction]]]
"""Batches of documents, each with its predictions."""

_SUFFIXES = (".jsonl", ".ndjson", ".json", *TABLE_SUFFIXES)


def json_lines(batches: Batches) -> Iterator[str]:
    return (json.dumps(prediction) + "\n" for _, predictions in batches for prediction in predictions)


def plain_predictions(documents: Documents, scores: Iterable[dict[str, float]]) -> Iterator[dict[str, Any]]:
    """Return the predictions for documents, from each one's dict of labels and their scores."""
    return ({"id": name, "labels": list(row), "scores": row} for name, row in zip(documents.ids, scores, strict=True))


def check_output(path: Path) -> None:
    """A pipe or a device, such as /dev/stdout, may have any name. With no known ending it gets JSON Lines."""
    if path.suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def check_documents_fit(path: Path, batches: Iterable[Documents]) -> None:
    """Refuse documents that `path` cannot hold, before they are predicted. Only xlsx has limits."""
    rows = (row for documents in batches for row in zip(*document_columns(documents).values(), strict=True))
    check_fits(path, chain([["id"]], rows))


def write_predictions(path: Path, batches: Batches, taxonomy: Taxonomy) -> int:
    """Write each batch as it comes, and return the number of documents."""
    check_output(path)
    count = 0

    def counted() -> Batches:
        nonlocal count
        for documents, predictions in batches:
            count += len(documents)
            yield documents, predictions

    if path.suffix.lower() in TABLE_SUFFIXES:
        write_table(path, _rows(counted(), taxonomy), "predictions")
    else:
        lines = json_lines(counted())
        with open_output(path) as file:
            file.writelines(map(str.encode, _as_array(lines) if path.suffix.lower() == ".json" else lines))
    return count


def _as_array(lines: Iterable[str]) -> Iterator[str]:
    yield "["
    for number, line in enumerate(lines):
        yield (",\n" if number else "\n") + line.rstrip()
    yield "\n]\n"


def _rows(batches: Batches, taxonomy: Taxonomy) -> Iterator[list[str]]:
    shows_names = has_names(taxonomy)
    titles: list[str] = []
    for documents, predictions in batches:
        given = document_columns(documents)
        added = [_cells(prediction, taxonomy, shows_names) for prediction in predictions]
        if not titles:
            titles = list(given)
            yield [*titles, *(added[0] if added else _cells({"scores": {}}, taxonomy, shows_names))]
        columns = [given.get(title, [""] * len(documents)) for title in titles]
        for *cells, more in zip(*columns, added, strict=True):
            yield [*cells, *map(str, more.values())]


def _cells(prediction: Prediction, taxonomy: Taxonomy, shows_names: bool) -> dict[str, Any]:
    scores = prediction["scores"]
    cells = {"labels": BETWEEN.join(scores)}
    if shows_names:
        cells["names"] = BETWEEN.join(taxonomy.names[taxonomy.index[label]] for label in scores)
    cells["scores"] = BETWEEN.join(map(str, scores.values()))
    return cells | option_cells(prediction, taxonomy)
