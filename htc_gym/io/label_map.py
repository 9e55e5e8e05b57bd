"""The table that says what became of a taxonomy's old labels. Its columns are `old` and `new`."""

from pathlib import Path

from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError


def read_label_map(path: Path) -> list[tuple[str, str, str]]:
    """Return where each row is, its old label, and its new one, which is "" for a label that was removed."""
    options = ReadOptions.model_validate({"text_column": ["old"], "label_column": ["new"]})
    table = RowStream(path, options, whole=True).first_table()
    old, new = (table.first([name]) if table else None for name in ("old", "new"))
    if table is None or old is None or new is None:
        raise InputError(f"{path}: a map needs the columns old and new, but {table.listing() if table else 'is empty'}")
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
