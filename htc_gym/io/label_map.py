"""The table that says what became of a taxonomy's old labels. Its columns are `old` and `new`."""

from contextlib import suppress
from pathlib import Path

from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError


def read_label_map(path: Path) -> list[tuple[str, str, str]]:
    """Return where each row is, its old label, and its new one, which is "" for a label that was removed."""
    options = ReadOptions.model_validate({"text_column": ["old"], "label_column": ["new"]})
    table = None
    with suppress(Ambiguous):  # Its header would be clear if it had these columns.
        table = RowStream(path, options, whole=True).first_table()
    if table is None or not {"old", "new"} <= set(table.names):
        raise InputError(f"{path}: a map needs the columns old and new")
    old = table.named("old", "--map")
    new = table.named("new", "--map")
    pairs = []
    for line, cells in table.rows:
        targets = cells[new] if isinstance(cells[new], list) else [cells[new] or ""]
        if not all(isinstance(cell, str) for cell in (cells[old] or "", *targets)):
            raise line_error(path, line, "each label must be text")
        if cells[old]:
            pairs += [(f"{path}, line {line}", cells[old], target) for target in targets or [""]]
        elif not any(targets) and any(cells):
            raise line_error(path, line, "the row has neither an old label nor a new one")
    return pairs
