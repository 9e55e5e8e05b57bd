"""Settings for reading a file, for when detection is not enough. Most are also command-line flags."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.validation import Settings

Format = Literal[
    "csv", "xlsx", "parquet", "json", "svmlight", "arff", "fasttext", "libmultilabel", "annif", "lyrl2004", "lines"
]
# The settings that hold for every file of a run's labels, and not only for the one that it was trained on
LABEL_SPELLING = ("label_separator", "path_separator", "missing_value")
_FORMAT_ALIASES = {"tsv": "csv", "jsonl": "json", "svm": "svmlight"}
_NAMED_CHARACTERS = {"none": "", "tab": "\t", "\\t": "\t", "space": " ", "newline": "\n", "\\n": "\n"}


class ReadOptions(Settings):
    internal = frozenset({"join_sheets", "split_by"})

    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    sheet: tuple[str, ...] = ()
    header_row: int | None = Field(default=None, ge=0)  # A line's number, or 0 for no header
    file_pattern: str | None = Field(default=None, min_length=1)
    join_sheets: bool = True  # Whether sheets with the same columns are read as one table
    first_index: int | None = Field(default=None, ge=0, le=1)
    text_column: tuple[str, ...] = ()
    pair_column: str | None = None
    id_column: str | None = None
    label_column: tuple[str, ...] = ()
    level_column: tuple[str, ...] = ()
    # In these three, "" means that there is none, and None that it is detected.
    verdict_column: str | None = None
    label_separator: str | None = None
    path_separator: str | None = None
    missing_value: tuple[str, ...] = ()
    skip_unknown_labels: bool = False
    blank_means_none: bool = False
    fill_down: bool = False
    # What decides the split of a document that has no id.
    split_by: Literal["text", "row"] = "text"

    @field_validator("sheet", "missing_value", "text_column", "label_column", "level_column", mode="before")
    @classmethod
    def _one_or_more(cls, given: Any) -> Any:
        if given is None:
            return ()
        if isinstance(given, list | tuple):
            return tuple(map(str, given))
        return (str(given),)

    @field_validator("pair_column", "id_column", mode="before")
    @classmethod
    def _number_as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, int) else given

    @field_validator("verdict_column", mode="before")
    @classmethod
    def _column_or_none(cls, given: Any) -> Any:
        return "" if given == "none" else cls._number_as_text(given)

    @field_validator("delimiter", "label_separator", "path_separator", mode="before")
    @classmethod
    def _named_character(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        return _NAMED_CHARACTERS.get(given.lower(), given)

    @field_validator("format", mode="before")
    @classmethod
    def _format_alias(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        return _FORMAT_ALIASES.get(given, given)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            b"a".decode((given or "ascii").removesuffix(":replace"), "ignore")
        except LookupError:
            raise ValueError(f"unknown encoding {given!r}") from None
        return given

    def columns(self) -> list[str]:
        """Every column that a setting names."""
        single = [self.pair_column, self.id_column, self.verdict_column]
        return [*self.text_column, *self.label_column, *self.level_column, *filter(None, single)]

    def reading(self) -> "ReadOptions":
        """Only the reading options, for a subclass that holds other settings too."""
        return ReadOptions(**{key: getattr(self, key) for key in ReadOptions.model_fields})


class Request(NamedTuple):
    """What a reader is asked for, and what it knows before it opens the file.

    Attributes:
        options: The user's flags.
        labelled: Whether labels are wanted. They are not when predicting.
        remembered: The text columns of a trained model or of the corpus's training file.
        taxonomy: The labels to expect, which help to tell the columns apart.
        earlier: Flags whose label columns are used if the file has them and `options` names no others.
        may_lack_labels: Whether a file in which nothing is a label of `taxonomy` holds documents not labelled yet.
        requires_remembered: Whether it is an error that a table lacks a `remembered` column.
    """

    options: ReadOptions
    labelled: bool = True
    remembered: Sequence[str] = ()
    taxonomy: Taxonomy | None = None
    earlier: ReadOptions = ReadOptions()
    may_lack_labels: bool = False
    requires_remembered: bool = True
