"""The names of a table's columns: the usual ones in order of preference, and those that training read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from htc_gym.io.detect.levels import is_level
from htc_gym.io.options import Request
from htc_gym.io.tables.table import Known, Table, column_name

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


def _names(words: str) -> list[str]:
    return [column_name(word) for word in words.split()]


TEXTS = _names(
    "text texts token tokens doc_token sentence1 premise body content document sentence description abstract review "
    "review_text full_text article message summary question query utterance tweet product_description comment"
)
TITLES = _names("title headline subject product_title product_name")
PAIRS = _names("text_pair sentence2 hypothesis")
IDS = _names("id doc_id document_id uid uuid ticket_id product_id item_id sku")
VERDICTS = _names("answer applies correct")
# A table with a name of one rank has its labels there, whatever it has of a later rank.
LABEL_RANKS = (
    _names("labels label doc_label gold_label"),
    _names("categories category category_path label_path topics topic classes class intent taxonomy cats subject_uris"),
    _names("path paths tags tag targets target genres genre"),
)
LABELS = [name for rank in LABEL_RANKS for name in rank]
# What Label Studio adds to a flat export, and pandas to Parquet
BOOKKEEPING = _names("annotation_id annotator created_at updated_at lead_time agreement __index_level_0__")


def flagged_names(columns: Iterable[str]) -> set[str]:
    """The names, as `column_name` spells them, of the columns that flags give by title and not by number."""
    return {column_name(column) for column in columns if not column.isdecimal()}


def known_columns(request: Request) -> Known:
    """A test for the column names that mark a header row: the usual ones, and those of flags or of a trained model."""
    trained = TrainedColumns.of(request.remembered)
    requested = [*request.options.columns(), *request.earlier.columns(), *trained.texts, trained.pair]
    names = flagged_names(filter(None, requested))
    names.update(TEXTS, TITLES, PAIRS, IDS, LABELS, ["name", "parent", "parents", "department"])
    return lambda name: name in names or is_level(name)
