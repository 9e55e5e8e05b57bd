"""What a column's cells look like: texts, ids, marks, bits or a taxonomy's labels."""

import re
import unicodedata
from contextlib import suppress
from itertools import islice
from typing import Any

from htc_gym.io.documents.label_cells import MARKS, as_bit, as_multi_hot, labels_in
from htc_gym.io.documents.separators import Separators
from htc_gym.io.options import Request
from htc_gym.utils.errors import InputError

# A path, Label Studio's form of one, or Annif's URIs
PATH = re.compile(r" > |^\[\{.taxonomy.: \[|^<https?:")
_ID = re.compile(r"(?=\D*\d)[\w#:/-]{1,40}", re.ASCII)
_CODE_OR_ADDRESS = re.compile(r"\d|://|@.+\.")
_OBJECT = re.compile(r"""\[?\{["'}]""")
# The words in dates, prices and flags
_NO_TEXT = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
    r"|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|[ap]m|utc|gmt|usd|eur|gbp|true|false|yes|no|nan|null|n/a"
)
_CHECKED_CELLS = 50
_CHECKED_CHARACTERS = 500


def is_text(cell: str) -> bool:
    """Whether a cell has a word or an emoji, unlike a number, a date, a code, a link or a JSON object."""
    if _OBJECT.match(cell):
        return False
    for word in cell[:_CHECKED_CHARACTERS].split():
        # Chinese has no spaces, so a digit in it does not make the whole a code.
        if word.isascii() and _CODE_OR_ADDRESS.search(word):
            continue
        if _NO_TEXT.fullmatch(word.lower().strip(".,")):
            continue
        if any(character.isalpha() or unicodedata.category(character) == "So" for character in word):
            return True
    return False


def are_texts(cells: list[str]) -> bool:
    return 2 * sum(map(is_text, cells)) > len(cells)


def amount_of_text(cells: list[str]) -> int:
    """How much a column has to say: the total length of its distinct values."""
    return sum(map(len, set(cells)))


def mostly_repeat(cells: list[str]) -> bool:
    return 2 * len(set(cells)) <= len(cells)


def are_ids(cells: list[str]) -> bool:
    """Whether the cells all differ, and each is one word with a digit in it."""
    return len(set(cells)) == len(cells) and all(map(_ID.fullmatch, cells))


def are_marks(cells: list[Any], numbers_only: bool = False) -> bool:
    """Whether a column's filled cells say yes or no in one way. A few strays are let through, to be refused by line."""
    fits = [sum(as_bit(cell) is not None for cell in cells)]
    if not numbers_only:
        fits += [sum(str(cell).lower() in marks for cell in cells) for marks in MARKS]
    return max(fits) >= 0.9 * len(cells)


def multi_hot_width(cells: list[Any]) -> int:
    """The number of labels if a column's filled cells are multi-hot vectors, and otherwise 0.

    Lists of the labels 0 and 1 differ from those: they vary in length, and never repeat a value.
    """
    vectors = [bits for bits in map(as_multi_hot, cells) if bits]
    widths = [len(bits) for bits in vectors]
    if not vectors or len(vectors) < 0.9 * len(cells):
        return 0
    is_multi_hot = set(widths) == {2} or any(len(set(bits)) < len(bits) for bits in vectors)
    return max(set(widths), key=widths.count) if is_multi_hot else 0


def known_share(cells: list[Any], request: Request) -> float:
    """The share of a few distinct cells whose labels are all in the taxonomy. It is 0 if there is no taxonomy."""
    taxonomy = request.taxonomy
    if taxonomy is None or not cells:
        return 0.0
    separators = Separators(request.options, taxonomy)
    checked = list(islice(dict.fromkeys(cells), _CHECKED_CELLS))
    known = 0
    for cell in checked:
        if len(cell) > _CHECKED_CHARACTERS:
            continue
        with suppress(InputError):
            found = [cell] if isinstance(cell, tuple) else labels_in(cell)
            labels = [one for label in found or [] for one in separators.split(label)]
            known += bool(labels) and all(map(taxonomy.matches, labels))
    return known / len(checked)
