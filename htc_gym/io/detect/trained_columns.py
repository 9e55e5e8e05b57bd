"""The columns that training read the documents from, which a later table must have too."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from htc_gym.io.tables.table import Table, column_name

# A run stores one list of strings. Files of vectors put notes on their features there, and these are no columns.
_NOTE_PREFIXES = ("ARFF features ", "features from ")
_PAIR_PREFIX = "second text from "


class TrainedColumns(NamedTuple):
    """The titles of the text columns, and that of the second text's. A file with no header gave numbers."""

    texts: list[str]
    pair: str | None = None

    @classmethod
    def of(cls, remembered: Sequence[str]) -> Self:
        """Parse the list of strings that a run stores."""
        texts = []
        pair = None
        for entry in remembered:
            if entry.startswith(_PAIR_PREFIX):
                if pair is None:
                    pair = entry.removeprefix(_PAIR_PREFIX)
            elif not entry.startswith(_NOTE_PREFIXES):
                texts.append(entry)
        return cls(texts, pair)

    def remembered(self) -> list[str]:
        """The list of strings for a run to store, which `of` parses."""
        if self.pair is None:
            return self.texts
        return [*self.texts, _PAIR_PREFIX + self.pair]

    def missing_from(self, table: Table) -> list[str]:
        """The titles of the text columns that the table lacks."""
        return [title for title in self.texts if column_name(title) not in table.names]
