"""Predictions as JSON Lines, JSON, CSV, TSV or xlsx, and the cells in which any sheet shows them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from htc_gym.corpus import Documents
from htc_gym.io.export.table_writer import TABLE_SUFFIXES, Cells, check_fits, write_table
from htc_gym.io.output import is_stream, open_output
from htc_gym.io.tables.table import column_name
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

Prediction = Mapping[str, Any]
"""One line of `htc-gym predict`."""

Batches = Iterable[tuple[Documents, Iterable[Prediction]]]
"""Batches of documents, each with its predictions."""

_SUFFIXES = (".jsonl", ".ndjson", ".json", *TABLE_SUFFIXES)
LIST_SEPARATOR = " | "  # Between the labels, or their scores, in one cell


def json_lines(batches: Batches) -> Iterator[str]:
    for _, predictions in batches:
        for prediction in predictions:
            yield json.dumps(prediction) + "\n"


def check_output(path: Path) -> None:
    """Refuse a name that gives no format. A pipe or a device, such as /dev/stdout, then gets JSON Lines instead."""
    if path.suffix.lower() not in _SUFFIXES and not is_stream(path):
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}")


def check_documents_fit(path: Path, batches: Iterable[Documents]) -> None:
    """Refuse documents that `path` cannot hold, before they are predicted. Only xlsx has limits."""

    def rows() -> Iterator[Cells]:
        yield ["id"]  # The header takes a row too.
        for documents in batches:
            columns = document_columns(documents)
            yield from zip(*columns.values(), strict=True)

    check_fits(path, rows())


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
        write_table(path, _table_rows(counted(), taxonomy), "predictions")
    else:
        lines = json_lines(counted())
        if path.suffix.lower() == ".json":
            lines = _as_array(lines)
        with open_output(path) as file:
            file.writelines(line.encode() for line in lines)
    return count


def _as_array(lines: Iterable[str]) -> Iterator[str]:
    yield "["
    separator = "\n"
    for line in lines:
        yield separator + line.rstrip()
        separator = ",\n"
    yield "\n]\n"


def _table_rows(batches: Batches, taxonomy: Taxonomy) -> Iterator[list[str]]:
    """The header, which the first batch decides, and then a row for each document."""
    shows_names = has_names(taxonomy)
    document_titles: list[str] = []
    for documents, predictions in batches:
        columns = document_columns(documents)
        predicted = [_prediction_cells(prediction, taxonomy, shows_names) for prediction in predictions]
        if not document_titles:
            document_titles = list(columns)
            no_labels = _prediction_cells({"scores": {}, "source": ""}, taxonomy, shows_names)
            example = predicted[0] if predicted else no_labels
            yield document_titles + list(example)
        own_columns = [columns.get(title, [""] * len(documents)) for title in document_titles]
        own_rows = zip(*own_columns, strict=True)
        for own_cells, predicted_cells in zip(own_rows, predicted, strict=True):
            yield [*own_cells, *map(str, predicted_cells.values())]


def _prediction_cells(prediction: Prediction, taxonomy: Taxonomy, shows_names: bool) -> dict[str, Any]:
    scores = prediction["scores"]
    cells = {"labels": LIST_SEPARATOR.join(scores)}
    if shows_names:
        cells["names"] = names_cell(scores, taxonomy)
    if has_codes(taxonomy):
        cells["codes"] = codes_cell(scores, taxonomy)
    cells["scores"] = LIST_SEPARATOR.join(map(str, scores.values()))
    return cells | option_cells(prediction, taxonomy) | {"source": prediction["source"]}


def document_columns(documents: Documents) -> dict[str, list[str]]:
    """The ids, and any texts and second texts, by their columns' titles."""
    columns = {"id": documents.ids, "text": documents.texts, "text_pair": documents.text_pairs}
    return {title: column for title, column in columns.items() if column is not None}


def has_names(taxonomy: Taxonomy) -> bool:
    """Whether the labels' names say anything that their ids do not."""
    return any(not label.endswith(name) for label, name in zip(taxonomy.labels, taxonomy.names, strict=True))


def has_codes(taxonomy: Taxonomy) -> bool:
    """Whether some labels have a short code besides their id."""
    return taxonomy.codes is not taxonomy.labels


def free_titles(titles: list[str], header: list[str]) -> list[str]:
    """Number the new titles if the sheet has any of them already, as it does if it has come back before."""
    taken = set(map(column_name, header))
    numbered = list(titles)
    number = 1
    while not taken.isdisjoint(map(column_name, numbered)):
        number += 1
        numbered = [f"{title}_{number}" for title in titles]
    return numbered


def label_cells(prefix: str, labels: Iterable[str], scores: Mapping[str, float], taxonomy: Taxonomy) -> dict[str, Any]:
    """Return cells of names, any short codes, ids and scores, by their titles. A single score stays a number."""
    labels = list(labels)
    own_scores: list[Any] = [scores.get(label, "") for label in labels] if scores else []
    scores_cell: str | float = LIST_SEPARATOR.join(map(str, own_scores))
    if len(own_scores) == 1:
        scores_cell = own_scores[0]
    cells: dict[str, Any] = {f"{prefix}_names": names_cell(labels, taxonomy)}
    if has_codes(taxonomy):
        cells[f"{prefix}_codes"] = codes_cell(labels, taxonomy)
    return cells | {f"{prefix}_ids": LIST_SEPARATOR.join(labels), f"{prefix}_scores": scores_cell}


def codes_cell(labels: Iterable[str], taxonomy: Taxonomy) -> str:
    """The short codes of some label ids, in one cell."""
    return LIST_SEPARATOR.join(taxonomy.codes[taxonomy.index[label]] for label in labels)


def names_cell(labels: Iterable[str], taxonomy: Taxonomy) -> str:
    """The names of some label ids, in one cell."""
    return LIST_SEPARATOR.join(taxonomy.names[taxonomy.index[label]] for label in labels)


def option_cells(prediction: Prediction, taxonomy: Taxonomy) -> dict[str, Any]:
    """Return the cells for what options have added to a prediction, by their titles."""
    cells: dict[str, Any] = {}
    if "review" in prediction:
        cells["needs_review"] = "yes" if prediction["review"] else "no"
        cells["review_reason"] = prediction.get("review_reason", "")
    if "top" in prediction:
        cells |= label_cells("predicted_top", prediction["top"], prediction["top_scores"], taxonomy)
    if "why" in prediction:
        reasons = []
        for label, reason in prediction["why"].items():
            name = taxonomy.names[taxonomy.index[label]]
            reasons.append(f"{name}: {_describe_reason(reason)}")
        cells["predicted_why"] = LIST_SEPARATOR.join(reasons)
    return cells


def _describe_reason(reason: Mapping[str, Any]) -> str:
    parts = []
    if "confirmed" in reason:
        parts.append("confirmed by a person")
    for kind in ("words", "features"):
        if reason.get(kind):
            parts.append(f"{kind} {', '.join(map(str, reason[kind]))}")
    if reason["nearest"]:
        nearest = reason["nearest"][0]
        if "text" in nearest:
            parts.append(f'like "{nearest["text"]}"')
        else:
            parts.append(f"like document {nearest['id']}")
    if not parts:
        return "no single word stands out"
    return "; ".join(parts)
