"""The user's own sheet, with the predictions in new columns on its right."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from htc_gym.io.documents.stream import RowStream
from htc_gym.io.export.predictions import Prediction, free_titles, label_cells, option_cells
from htc_gym.io.export.source_cells import Layout, Source, can_be_read_again, layout_of, source_of
from htc_gym.io.export.table_writer import TABLE_SUFFIXES, Cells, check_fits, is_workbook, write_table
from htc_gym.io.tables.delimited import needs_guard
from htc_gym.io.tables.excel import filled_width
from htc_gym.io.text import STDIN, plain_name
from htc_gym.taxonomy import Taxonomy, marked
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


def sheet_suffix(stream: RowStream) -> str:
    """Return the ending of the file that keeps the most of this source."""
    if stream.kind == "xlsx":
        return ".xlsx"
    if plain_name(stream.path).suffix in (".tsv", ".tab"):
        return ".tsv"
    return ".csv"


def check_sheet_output(out: Path) -> None:
    if out.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{out}: to keep your columns, the name must end in one of {', '.join(TABLE_SUFFIXES)}")


def write_sheet(out: Path, stream: RowStream, predictions: Iterable[Prediction], taxonomy: Taxonomy) -> int:
    """Write the file that `stream` reads, with one prediction beside each of its documents. Return their number."""
    check_sheet_output(out)
    if stream.path != STDIN and out.exists() and out.samefile(stream.path):
        raise InputError(f"{out} is the file being read, which is never overwritten. Choose another name")
    if not can_be_read_again(stream):
        raise InputError(f"to keep the columns of {stream.kind}, name a file and not a pipe")
    layouts = layout_of(stream)
    return write_beside(out, stream, source_of(stream), layouts, predictions, taxonomy)


def write_beside(
    out: Path,
    stream: RowStream,
    source: Source,
    layouts: dict[str, Layout],
    predictions: Iterable[Prediction],
    taxonomy: Taxonomy,
) -> int:
    """As `write_sheet`, given where the documents are. A source that `out` cannot hold is refused before predicting."""
    copies_workbook = stream.kind == "xlsx" and is_workbook(out)
    if not copies_workbook:
        if len(layouts) > 1:
            raise InputError(f"{stream.path} has documents on several sheets. Write .xlsx, or choose one with --sheet")
        check_fits(out, (cells for name in layouts for _, cells in source.sheets[name]))
    titles, added = _added_columns(predictions, taxonomy)
    count = sum(len(layout.documents) for layout in layouts.values())
    if count != len(added):
        raise InputError(f"the file has {count:,} documents, but there are {len(added):,} predictions")
    if not all(layout.header_line for layout in layouts.values()):
        log.info("The file has no header, so the new columns have none. They are %s", ", ".join(titles))
    if copies_workbook:
        from htc_gym.io.export.returned_workbook import extend_workbook  # It imports openpyxl, which is slow.

        extend_workbook(out, stream.path, source, layouts, titles, added)
    else:
        _write_new_table(out, stream, source, layouts, titles, added)
    return count


def _added_columns(predictions: Iterable[Prediction], taxonomy: Taxonomy) -> tuple[list[str], list[list]]:
    """Return the new columns' titles, and their cells for each document. Only the deepest labels are shown."""

    @cache
    def ancestors(label: str) -> set[str]:
        lineage = marked(taxonomy.lineage, taxonomy.index[label])
        return {taxonomy.labels[position] for position in lineage} - {label}

    # These titles serve only if there is no prediction to take them from.
    titles = [
        *label_cells("predicted", [], {}, taxonomy),
        *option_cells({"review": False}, taxonomy),
        "predicted_source",
    ]
    rows: list[list] = []
    for prediction in predictions:
        implied: set[str] = set()
        for label in prediction["labels"]:
            implied |= ancestors(label)
        deepest = [label for label in prediction["labels"] if label not in implied]
        cells = label_cells("predicted", deepest, prediction["scores"], taxonomy) | option_cells(prediction, taxonomy)
        cells["predicted_source"] = prediction["source"]
        if not rows:
            titles = list(cells)
        rows.append([cells.get(title, "") for title in titles])
    return titles, rows


def _write_new_table(
    out: Path, stream: RowStream, source: Source, layouts: dict[str, Layout], titles: list[str], added: list[list]
) -> None:
    """Write every row of the one sheet. Those that are not documents, such as titles and blanks, stay as they are."""
    name = next(iter(layouts))
    layout = layouts[name]
    own_rows = source.sheets[name]
    width = max(len(cells) for _, cells in own_rows)
    if stream.kind == "xlsx":
        width = filled_width(own_rows)  # A workbook's rows may end in cells that are only formatted.
    added_by_line = {document.line: cells for document, cells in zip(layout.documents, added, strict=True)}
    rows: list[Cells] = []
    for line, cells in own_rows:
        padded = cells[:width] + [""] * (width - len(cells))
        if line == layout.header_line:
            rows.append(padded + free_titles(titles, cells))
        elif line in added_by_line:
            rows.append(padded + added_by_line[line])
        else:
            rows.append(cells[:width])

    dialect = source.dialect
    if out.suffix.lower() != sheet_suffix(stream):
        dialect = dialect._replace(delimiter=None)  # The new name asks for the other kind of delimiter.
    write_table(out, rows, "predictions", dialect)
    if is_workbook(out):
        return
    guarded = sum(needs_guard(str(cell)) for row in rows for cell in row)
    if guarded:
        log.warning("%d cell(s) would run as formulas, and now start with an apostrophe. An .xlsx needs none", guarded)
