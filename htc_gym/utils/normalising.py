"""Unicode normalisation that stays quick on any input."""

import re
import unicodedata
from itertools import groupby
from typing import Literal

Form = Literal["NFC", "NFKC", "NFKD"]

# Every combining mark is in \W. The two half-width voicing signs of Japanese count as letters, but decompose to marks.
_LONG_RUN = re.compile(r"[\W\uff9e\uff9f]{64,}")


def normalise(form: Form, text: str) -> str:
    """Return what `unicodedata.normalize` does.

    That orders a run of combining marks by insertion sort, which is quadratic. So long runs are put in order first.
    """
    if text.isascii():
        return text
    return unicodedata.normalize(form, _LONG_RUN.sub(lambda run: _decomposed(run[0], form), text))


def _decomposed(run: str, form: Form) -> str:
    decomposition: Literal["NFD", "NFKD"] = "NFD" if form == "NFC" else "NFKD"
    characters = "".join(unicodedata.normalize(decomposition, character) for character in run)
    groups = groupby(characters, key=lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)
