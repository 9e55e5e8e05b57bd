"""The parts of an OBO ontology that make a taxonomy."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.text import Text, filled_lines

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
# OBO 1.2 has the first tag alone. The others are from OBO 1.0.
_SYNONYM_TAGS = ("synonym", "exact_synonym", "narrow_synonym", "broad_synonym", "related_synonym")


@dataclass
class Term:
    id: str = ""
    name: str = ""
    definition: str = ""
    parents: list[str] = field(default_factory=list)
    obsolete: bool = False
    synonyms: list[str] = field(default_factory=list)


def read_obo(path: Path, text: str) -> Draft:
    """Read the terms with their `is_a` links, definitions and synonyms."""
    draft = Draft(path, defined_only=True)
    for term in read_terms(path, text):
        draft.edges += [(parent, term.id) for parent in term.parents or [""]]
        draft.describe(term.id, term.name, term.definition, term.synonyms)
    return draft


def read_terms(path: Path, text: str | None = None) -> list[Term]:
    """The terms that are not obsolete, in file order. `text` is the file's, if it has been read already."""
    terms, term = [], Term()
    for _, line in filled_lines(path, Text(path) if text is None else [text]):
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
        elif tag in _SYNONYM_TAGS and (quoted := _QUOTED.match(value)):
            term.synonyms.append(_unescape(quoted[1]))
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
