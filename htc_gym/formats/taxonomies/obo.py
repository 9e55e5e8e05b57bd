"""The parts of an OBO ontology that make a taxonomy."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from htc_gym.formats.text import Text, filled_lines
from htc_gym.taxonomy import Taxonomy

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


@dataclass
class Term:
    id: str = ""
    name: str = ""
    definition: str = ""
    parents: list[str] = field(default_factory=list)
    obsolete: bool = False


def read_obo(path: Path) -> Taxonomy:
    """Read the `is_a` links. A parent that the file does not define, as in a subset of an ontology, is left out."""
    terms = {term.id: term for term in read_terms(path)}
    edges = [
        (parent, term.id) for term in terms.values() for parent in [up for up in term.parents if up in terms] or [""]
    ]
    return Taxonomy(edges, {term.id: term.name for term in terms.values()})


def read_terms(path: Path) -> list[Term]:
    """The terms that are not obsolete, in file order."""
    terms, term = [], Term()
    for _, line in filled_lines(path, Text(path)):
        tag, _, value = map(str.strip, line.partition(":"))
        if line.startswith("["):
            term = Term()
            if line == "[Term]":
                terms.append(term)
        elif tag == "id":
            term.id = _first_word(value)
        elif tag == "name":
            term.name = _unescape(value)
        elif tag == "def" and (quoted := _QUOTED.match(value)):
            term.definition = _unescape(quoted[1])
        elif tag == "is_a":
            term.parents.append(_first_word(value))
        elif tag == "is_obsolete":
            term.obsolete = _first_word(value) == "true"
    return [term for term in terms if not term.obsolete]


def _first_word(value: str) -> str:
    """Drop the comment or modifiers that may follow a value."""
    return "".join(value.split()[:1])


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "ntW" else match[1], text)
