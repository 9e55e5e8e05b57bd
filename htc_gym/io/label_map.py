"""The table that says what became of a taxonomy's old labels. Its columns are `old` and `new`."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htc_gym.io.detect.readings import Ambiguous
from htc_gym.io.documents.stream import RowStream
from htc_gym.io.options import ReadOptions
from htc_gym.io.text import line_error
from htc_gym.utils.errors import InputError


class MappedLabel(NamedTuple):
    """What became of one old label."""

    place: str  # The file and the line, for messages
    old: str
    new: str  # "" for a label that was removed


def read_label_map(path: Path) -> list[tuple[str, str, str]]:
    """Read a table with the columns `old` and `new`, as a `MappedLabel` for each new label of each row."""
    options = ReadOptions.model_validate({"text_column": ["old"], "label_column": ["new"]})
    table = None
    with suppress(Ambiguous):  # Its header would be clear if it had these columns.
        table = RowStream(path, options, whole=True).first_table()
    if table is None or not {"old", "new"} <= set(table.names):
        raise InputError(f"{path}: a map needs the columns old and new")
    old_column = table.named("old", "--map")
    new_column = table.named("new", "--map")
    mappings: list[tuple[str, str, str]] = []
    for line, cells in table.rows:
        old_label = cells[old_column] or ""
        new_labels = cells[new_column] or ""
        if not isinstance(new_labels, list):
            new_labels = [new_labels]
        if not all(isinstance(label, str) for label in [old_label, *new_labels]):
            raise line_error(path, line, "each label must be text")
        if old_label:
            mappings += [MappedLabel(f"{path}, line {line}", old_label, new_label) for new_label in new_labels]
        elif not any(new_labels) and any(cells):
            raise line_error(path, line, "the row has neither an old label nor a new one")
    return mappings
