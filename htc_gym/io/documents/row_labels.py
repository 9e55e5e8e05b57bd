"""The labels of each row of a table, in whichever layout its label columns have."""

from typing import Any

from htc_gym.io.detect.label_columns import LabelColumns, top_level_names
from htc_gym.io.documents.label_cells import as_mark, labels_in, multi_hot_labels, position_labels
from htc_gym.io.documents.rows import level_path
from htc_gym.io.tables.excel import NO_SAVED_VALUES, is_unsaved_formula
from htc_gym.io.tables.table import Row, Table
from htc_gym.taxonomy import Label, Taxonomy
from htc_gym.utils.errors import InputError


class LabelReader:
    """Reads the rows of one table in turn. It is made from the first batch."""

    def __init__(self, table: Table, columns: LabelColumns, taxonomy: Taxonomy | None) -> None:
        self._columns, self._is_sheet = columns, table.is_sheet
        self._titles = [table.titles[position] for position in columns.positions]
        self._above: list[Any] = [""] * len(columns.positions)
        self._position_labels = position_labels(columns.width, taxonomy)
        self._top_level_names = top_level_names(table, columns)

    def fill_down(self, rows: list[Row]) -> None:
        """Copy the labels above into blank cells. A filled level starts a new path, so none is copied below it."""
        positions, is_path = self._columns.positions, self._columns.layout == "levels"
        for _, row in rows:
            cells = [row[position] for position in positions]
            blank = next((level if is_path else 0 for level, cell in enumerate(cells) if cell), len(cells))
            self._above = self._above[:blank] + cells[blank:]
            for position, cell in zip(positions, self._above, strict=True):
                row[position] = cell

    def read(self, row: list[Any]) -> list[Label] | None:
        """The labels of a row, or None if its label cells are blank."""
        cells = [row[position] for position in self._columns.positions]
        if self._is_sheet and (formula := next(filter(is_unsaved_formula, cells), None)):
            raise InputError(f"the label is the formula {formula[:60]!r}, and {NO_SAVED_VALUES}")
        match self._columns.layout:
            case "levels":
                return self._path(cells)
            case "marks":
                return self._marked(cells)
            case "multi-hot":
                return multi_hot_labels(cells[0], self._position_labels)
        if len(cells) == 1:
            return labels_in(cells[0])
        found = [labels for cell in cells if (labels := labels_in(cell)) is not None]
        return [label for labels in found for label in labels] if found else None

    def _path(self, cells: list[Any]) -> list[Label] | None:
        if not cells[0] and self._top_level_names and str(cells[1]) in self._top_level_names:
            cells = cells[1:]
        try:
            return level_path(cells) or None
        except InputError as error:
            hint = "" if cells[0] else ", or give --fill-down if an empty cell repeats the one above"
            raise InputError(f"{error}{hint}") from None

    def _marked(self, cells: list[Any]) -> list[Label] | None:
        labels: list[Label] = []
        for title, cell in zip(self._titles, cells, strict=True):
            if (is_set := as_mark(cell) if cell else False) is None:
                raise InputError(f"the column {title!r} is for one label, so it must hold 0 or 1, not {cell!r:.60}")
            if is_set:
                labels.append(title)
        return labels if any(cells) else None
