"""The parts of an OBO ontology that make a taxonomy."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from htc_gym.formats.text import read_lines

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


@dataclass
class Term:
    id: str = ""
    name: str = ""
    definition: str = ""
    parents: list[str] = field(default_factory=list)
    obsolete: bool = False


def read_terms(path: Path) -> list[Term]:
    """The terms that are not obsolete, in file order."""
    terms, term = [], Term()
    for _, line in read_lines(path):
        tag, _, value = line.partition(": ")
        if line.startswith("["):
            term = Term()
            if line == "[Term]":
                terms.append(term)
        elif tag == "id":
            term.id = value
        elif tag == "name":
            term.name = _unescape(value)
        elif tag == "def" and (quoted := _QUOTED.match(value)):
            term.definition = _unescape(quoted[1])
        elif tag == "is_a":
            term.parents.append(value.split()[0])
        elif tag == "is_obsolete":
            term.obsolete = value == "true"
    return [term for term in terms if not term.obsolete]


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "ntW" else match[1], text)
