"""What every document reader returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from htc_gym.corpus import Documents, Split
from htc_gym.errors import InputError
from htc_gym.formats.text import line_error
from htc_gym.taxonomy import Taxonomy, indicator


class TextRow(NamedTuple):
    line: int
    id: str
    text: str
    text_pair: str
    labels: list[str]


@dataclass(frozen=True)
class Rows:
    """A file's documents with their labels still as text, and the line that each came from."""

    path: Path
    documents: Documents
    labels: list[list[str]]
    lines: list[int]

    @classmethod
    def of_texts(cls, path: Path, found: Iterable[TextRow]) -> "Rows":
        rows = list(found)
        ids = [row.id or str(number) for number, row in enumerate(rows)]
        pairs = [row.text_pair for row in rows]
        documents = Documents(ids, [row.text for row in rows], pairs if any(pairs) else None)
        labels = [[label for label in row.labels if label.strip()] for row in rows]
        return cls(path, documents, labels, [row.line for row in rows])

    def to_split(self, taxonomy: Taxonomy) -> Split:
        find = cache(taxonomy.find)
        gold = []
        for line, labels in zip(self.lines, self.labels, strict=True):
            try:
                gold.append([find(label) for label in labels])
            except InputError as error:
                raise line_error(self.path, line, error) from None
        return Split(self.documents, indicator(gold, len(taxonomy)))
