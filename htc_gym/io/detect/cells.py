"""What a column's cells look like: texts, ids, yes/no marks, multi-hot vectors or a taxonomy's labels."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from typing import Any

from htc_gym.io.documents.label_cells import MARKS, Separators, as_bit, as_multi_hot, labels_in
from htc_gym.io.options import Request
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

# A path, Label Studio's form of one, or Annif's URIs
PATH = re.compile(r" > |^\[\{.taxonomy.: \[|^<https?:")
_ID = re.compile(r"(?=\D*\d)[\w#:/-]{1,40}", re.ASCII)
_CODE_OR_ADDRESS = re.compile(r"\d|://|@.+\.")
_JSON_OBJECT = re.compile(r"""\[?\{["'}]""")
# The words in dates, prices and flags
_VALUE_WORD = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|[ap]m|utc|gmt|usd|eur|gbp|true|false|yes|no|nan|null|n/a"
)
_CHECKED_CELLS = 50
_CHECKED_CHARACTERS = 500


def is_text(cell: str) -> bool:
    """Whether a cell has a word or an emoji, unlike a number, a date, a code, a link or a JSON object."""
    if _JSON_OBJECT.match(cell):
        return False
    for word in cell[:_CHECKED_CHARACTERS].split():
        # Chinese has no spaces, so a digit in it does not make the whole a code.
        if word.isascii() and _CODE_OR_ADDRESS.search(word):
            continue
        if _VALUE_WORD.fullmatch(word.lower().strip(".,")):
            continue
        if any(character.isalpha() or unicodedata.category(character) == "So" for character in word):
            return True
    return False


def are_texts(cells: list[str]) -> bool:
    """Whether most of the cells are texts."""
    return 2 * sum(map(is_text, cells)) > len(cells)


def count_filled(cells: Iterable[Any]) -> int:
    return sum(map(bool, cells))


def amount_of_text(cells: list[str]) -> int:
    """The total length of a column's distinct values."""
    return sum(map(len, set(cells)))


def mostly_repeat(cells: list[str]) -> bool:
    """Whether each distinct value fills at least two cells on average."""
    return 2 * len(set(cells)) <= len(cells)


def are_ids(cells: list[str]) -> bool:
    """Whether the cells all differ, and each is one word with a digit in it."""
    return len(set(cells)) == len(cells) and all(map(_ID.fullmatch, cells))


def are_marks(cells: list[Any], numbers_only: bool = False) -> bool:
    """Whether a column's filled cells say yes or no, all in one notation, such as 1/0 or true/false.

    A few other values are allowed, so that the reader can refuse them with their line numbers.
    """
    counts = [sum(as_bit(cell) is not None for cell in cells)]
    if not numbers_only:
        for notation in MARKS:
            counts.append(sum(str(cell).lower() in notation for cell in cells))
    return max(counts) >= 0.9 * len(cells)


def multi_hot_width(cells: list[Any]) -> int:
    """The number of labels if a column's filled cells are multi-hot vectors, and otherwise 0.

    Lists of the labels 0 and 1 differ from those: they vary in length, and never repeat a value.
    """
    vectors = [bits for bits in map(as_multi_hot, cells) if bits]
    if not vectors or len(vectors) < 0.9 * len(cells):
        return 0
    widths = [len(bits) for bits in vectors]
    repeats_a_value = any(len(set(bits)) < len(bits) for bits in vectors)
    if set(widths) == {2} or repeats_a_value:
        return max(set(widths), key=widths.count)
    return 0


def known_share(cells: list[Any], request: Request) -> float:
    """The share of a few distinct cells whose labels are all in the taxonomy. It is 0 if there is no taxonomy."""
    taxonomy = request.taxonomy
    if taxonomy is None or not cells:
        return 0.0
    separators = Separators(request.options, taxonomy)
    checked = list(islice(dict.fromkeys(cells), _CHECKED_CELLS))
    return sum(_holds_known_labels(cell, separators, taxonomy) for cell in checked) / len(checked)


def _holds_known_labels(cell: Any, separators: Separators, taxonomy: Taxonomy) -> bool:
    """Whether a cell has labels, and all are in the taxonomy. A tuple is the path that several columns spell."""
    if len(cell) > _CHECKED_CHARACTERS:
        return False
    try:
        items = [cell] if isinstance(cell, tuple) else labels_in(cell)
        labels = []
        for item in items or []:
            labels += separators.split(item)
        return bool(labels) and all(map(taxonomy.matches, labels))
    except InputError:
        return False
