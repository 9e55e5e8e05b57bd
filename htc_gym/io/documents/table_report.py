"""Telling the user how a table was read, and what in it was not used."""

from collections.abc import Sequence

from htc_gym.io.detect.columns import Columns, added_columns, amount_of_text
from htc_gym.io.detect.levels import with_nested
from htc_gym.io.export.formula_guard import ADVICE_COLUMNS
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Row, Table
from htc_gym.utils.progress import list_first_few, log

_LAYOUT_WORDS = {"cells": "labels", "levels": "levels", "marks": "one label each", "multi-hot": "multi-hot labels"}
_MOST_LISTED, _MOST_CHECKED = 12, 50


def report_columns(table: Table, columns: Columns, request: Request) -> None:
    """Name the role of every filled column, and warn of an unused one that looks as if it should have one."""
    roles = {
        "text": columns.texts,
        "second text": [] if columns.pair is None else [columns.pair],
        "id": [] if columns.id is None else [columns.id],
        _LAYOUT_WORDS[columns.labels.layout]: columns.labels.positions if request.labelled else [],
    }
    said = [f"{role} from {_titles(table, found, ' + ')}" for role, found in roles.items() if found]
    said += [] if table.has_header else ["with no header"]
    unused = table.filled(columns.used())
    log.info("%s: %s%s", table.path, ", ".join(said), f". Not used: {_titles(table, unused)}" if unused else "")
    report_rows(table, "above the table", table.above)

    advice = ADVICE_COLUMNS | {table.names[at] for at in added_columns(table)}
    options, unused = request.options, [at for at in unused[:_MOST_CHECKED] if table.names[at] not in advice]
    if not options.text_column and not request.remembered:
        used = sum(amount_of_text(table, position) for position in columns.texts)
        if longer := [at for at in unused if amount_of_text(table, at) > 3 * used and " " in table.sample(at)[0]]:
            log.warning(
                "%s: %s holds more text than was read. --text-column adds it", table.path, _titles(table, longer)
            )
    found, layout, _ = columns.labels
    is_detected = request.labelled and found and not options.label_column and not options.level_column
    if is_detected and layout in ("cells", "levels") and not any(" > " in cell for cell in table.sample(found[0])):
        nested = [position for position in with_nested(table, found, unused) if position not in found]
        if nested:
            hint = "If so, give --level-column for each level"
            log.warning("%s: %s may be another level of the labels. %s", table.path, _titles(table, nested), hint)


def report_rows(table: Table, which: str, rows: list[Row]) -> None:
    """Warn of rows that were left out, quoting how the first few begin."""
    if rows:
        starts = list_first_few([next(filter(None, cells), "") for _, cells in rows])
        log.warning("%s: left out %d row(s) %s, from line %s: %s", table.path, len(rows), which, rows[0][0], starts)


def _titles(table: Table, positions: Sequence[int], joiner: str = ", ") -> str:
    shown = [repr(table.titles[at][:60]) if table.titles[at] else f"column {at + 1}" for at in positions]
    more = f" and {len(shown) - _MOST_LISTED} more" if len(shown) > _MOST_LISTED else ""
    return joiner.join(shown[:_MOST_LISTED]) + more
