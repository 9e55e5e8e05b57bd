"""Checks that what was read from a file is a list of labels, and not some other format's syntax or prose."""

import re
from collections.abc import Sequence

from htc_gym.utils.errors import InputError

_LONGEST_LABEL_WORDS = 15
_LONGEST_LABEL = 300
_SAMPLE = 5000
_IF_LABELS = "If they are labels, say where the tree is, as with `--taxonomy-tree flat`"
_NOT_LABELS = {
    r"</\w|<\w[^<>]*=|^<[?!]|/>$": "markup. XML is read only as RDF/XML",
    r'^[{}]|^\[\s*["{\[]|^\],?$|^"[^"]*"\s*:|[{\[]$|\}[,;]?$': "JSON or code. A JSON file's name should end in .json",
    r"^=[A-Za-z$(\"']": "formulas. Open the sheet and save it again, so that it holds their values",
    r"\s[.;]$|^@[a-z]+\s|^\w+\(.*[:<].*\)$|^[\w.]+\s*=\s*[\"\[]|\S;$": "the statements of an unknown format",
    r"^__label__\S+\s|(?:^|\s)\d+:[-\d.e]+\s+\d+:": "documents. Give the file as DATA, and not as --taxonomy",
}


def require_labels(names: Sequence[str], may_be_long: bool = True) -> None:
    """Refuse a reading in which most labels are syntax, or are prose where nothing says that they are labels."""
    names = list(dict.fromkeys(names))[:: 1 + len(names) // _SAMPLE]
    found = {
        cause: [name for name in names if re.search(pattern, name[:_LONGEST_LABEL])]
        for pattern, cause in _NOT_LABELS.items()
    }
    count = len(set().union(*found.values()))
    if 2 * count > len(names) or (count > 2 and 3 * count > len(names)):
        cause = max(found, key=lambda cause: len(found[cause]))
        raise InputError(f"its labels, such as {found[cause][0][:60]!r}, look like {cause}. {_IF_LABELS}")
    if not may_be_long and are_prose(names):
        raise InputError(f"lines such as {max(names, key=len)[:60]!r} look like text, not labels. {_IF_LABELS}")


def are_prose(cells: Sequence[str]) -> bool:
    return 3 * sum(_is_prose(cell.rpartition(" > ")[2]) for cell in cells) > len(cells)


def are_sentences(cells: Sequence[str]) -> bool:
    """Whether most cells read as descriptions: three words or more, with no capitals after the first as a title has."""
    filled = [cell.split() for cell in cells if cell]
    sentences = [
        words
        for words in filled
        if len(words) > 2 and (words[-1].endswith(".") or 2 * sum(map(str.islower, words[1:])) > len(words) - 1)
    ]
    return 3 * len(sentences) > 2 * len(filled)


def _is_prose(name: str) -> bool:
    words = len(name.split(maxsplit=_LONGEST_LABEL_WORDS))
    is_sentence = words > 5 and name.endswith((".", "!", "?")) and not name.endswith(("n.e.c.", "etc."))
    return len(name) > _LONGEST_LABEL or words > _LONGEST_LABEL_WORDS or is_sentence
