"""Checks that what was read from a file is a list of labels, and not some other format's syntax or prose."""

import re
from collections.abc import Sequence
from pathlib import Path

from htc_gym.utils.errors import InputError

_LONGEST_LABEL_WORDS, _LONGEST_LABEL = 15, 300
_SAMPLE = 5000
_NOT_LABELS = {
    r"</\w|<\w[^<>]*=|^<[?!]|/>$": "markup. XML is read only as RDF/XML",
    r'^[{}]|^\[\s*["{\[]|^\],?$|^"[^"]*"\s*:|[{\[]$|\}[,;]?$': "JSON or code. A JSON file's name should end in .json",
    r"^=[A-Za-z$(\"']": "formulas. Open the sheet and save it again, so that it holds their values",
    r"\s[.;]$|^@[a-z]+\s|^\w+\(.*[:<].*\)$|^[\w.]+\s*=\s*[\"\[]|\S;$": "the statements of an unknown format",
    r"^__label__\S+\s|(?:^|\s)\d+:[-\d.e]+\s+\d+:": "documents. Give the file as DATA, and not as --taxonomy",
}


def require_labels(names: Sequence[str]) -> None:
    """Refuse a reading in which most labels are syntax."""
    names = list(dict.fromkeys(names))[:: 1 + len(names) // _SAMPLE]
    found = {
        cause: [name for name in names if re.search(pattern, name[:_LONGEST_LABEL])]
        for pattern, cause in _NOT_LABELS.items()
    }
    count = len(set().union(*found.values()))
    if 2 * count > len(names) or (count > 2 and 3 * count > len(names)):
        cause = max(found, key=lambda cause: len(found[cause]))
        raise InputError(f"its labels, such as {found[cause][0][:60]!r}, look like {cause}")


def require_short(path: Path, names: Sequence[str]) -> None:
    """Refuse lines of prose in a file that has no header to say that they are labels."""
    long = [name for name in names if _is_prose(name.rpartition(" > ")[2])]
    if 3 * len(long) > len(names):
        raise InputError(
            f"{path}: lines such as {long[0][:60]!r} look like text, not labels. "
            "If they are labels, put them in a CSV file under the header `name`"
        )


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
