"""The column in which an annotation tool or a reviewer says whether a row's labels are right."""

from htc_gym.io.detect import names
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.verdicts import REPLIES
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table, column_name

_PRODIGYS_REPLIES = {"accept", "reject", "ignore"}


def verdict_column(table: Table, request: Request) -> int | None:
    """The position of the column that accepts or rejects each row's labels, if there is one.

    If it were missed, rejected labels would be read as right. But a column of yes and no may also answer the documents'
    own questions, so the user is asked unless its values are Prodigy's.
    """
    flagged = request.options.verdict_column
    if not request.labelled or flagged == "":
        return None
    if flagged is not None:
        return table.named(flagged, "--verdict-column")
    earlier = request.earlier.verdict_column
    if earlier and column_name(earlier) in table.names:
        return table.named(earlier, "--verdict-column")

    position = table.first(names.VERDICTS)
    if position is None:
        return None
    cells = table.sample(position)
    if not cells or not _are_replies(cells) or _is_the_label_column(table, request, position):
        return None
    if {cell.lower() for cell in cells} <= _PRODIGYS_REPLIES:
        return position
    title = table.shown([position])
    readings = [
        Reading(f"{title} says whether a row's labels apply", [("verdict_column", table.flag_value(position))]),
        Reading("Every row's labels apply", [("verdict_column", "none")]),
    ]
    raise ask(table.path, f"cannot tell what {title} is about", readings, table.top_rows())


def _is_the_label_column(table: Table, request: Request, position: int) -> bool:
    """Whether a column of replies holds the labels themselves: a flag says so, or no other column is named for them."""
    flagged = [table.named(column, "--label-column") for column in request.options.label_column if column != "none"]
    if flagged:
        return position in flagged
    return table.first([*names.LABELS, "accept"]) is None


def holds_answers(table: Table) -> bool:
    """Whether a file of feedback answers questions about single labels, and does not list each document's labels."""
    position = table.first(["answers"])
    if position is not None:
        return any(isinstance(cell, dict) for cell in table.column(position))
    position = table.first(names.VERDICTS)
    if position is None or table.first(names.LABELS) is None or "accept" in table.names:
        return False
    return _are_replies(table.sample(position))


def _are_replies(cells: list[str]) -> bool:
    return 2 * sum(cell.lower() in REPLIES for cell in cells) >= len(cells)
