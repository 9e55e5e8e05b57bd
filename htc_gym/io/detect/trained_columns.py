"""The columns that training read the documents from, which a later table must have too."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from htc_gym.io.tables.table import Table, column_name

# A run stores one list of strings. Files of vectors put notes on their features there, and these are no columns.
_NOTES = ("ARFF features ", "features from ")
_PAIR = "second text from "


class TrainedColumns(NamedTuple):
    """The titles of the text columns, and that of the second text's. A file with no header gave numbers."""

    texts: list[str]
    pair: str | None = None

    @classmethod
    def of(cls, remembered: Sequence[str]) -> Self:
        texts = [title for title in remembered if not title.startswith((*_NOTES, _PAIR))]
        pairs = [title.removeprefix(_PAIR) for title in remembered if title.startswith(_PAIR)]
        return cls(texts, *pairs[:1])

    def remembered(self) -> list[str]:
        """The list that `of` takes."""
        if self.pair is None:
            return self.texts
        return [*self.texts, _PAIR + self.pair]

    def missing_from(self, table: Table) -> list[str]:
        return [title for title in self.texts if column_name(title) not in table.names]
