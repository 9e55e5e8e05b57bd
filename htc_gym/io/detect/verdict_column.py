"""The column in which an annotation tool or a reviewer says whether a row's labels are right."""

from htc_gym.io.detect import names
from htc_gym.io.detect.readings import Reading, ask
from htc_gym.io.documents.verdicts import REPLIES
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Table, column_name

_PRODIGYS_REPLIES = {"accept", "reject", "ignore"}


def verdict_column(table: Table, request: Request) -> int | None:
    """Without it, each no would pass for a yes. But a yes may also be the answer to a document's own question."""
    given = request.options.verdict_column
    if not request.labelled or given == "":
        return None
    if given is not None:
        return table.named(given, "--verdict-column")
    if request.earlier.verdict_column and column_name(request.earlier.verdict_column) in table.names:
        return table.named(request.earlier.verdict_column, "--verdict-column")
    position = table.first(names.VERDICTS)
    if position is None or not table.sample(position) or not _are_replies(table.sample(position)):
        return None
    chosen = [table.named(column, "--label-column") for column in request.options.label_column if column != "none"]
    if position in chosen or not (chosen or table.first([*names.LABELS, "accept"]) is not None):
        return None  # The replies are the labels themselves.
    if {cell.lower() for cell in table.sample(position)} <= _PRODIGYS_REPLIES:
        return position
    title = table.shown([position])
    readings = [
        Reading(f"{title} says whether a row's labels apply", [("verdict_column", table.flag_value(position))]),
        Reading("Every row's labels apply", [("verdict_column", "none")]),
    ]
    raise ask(table.path, f"cannot tell what {title} is about", readings, table.top_rows())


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
