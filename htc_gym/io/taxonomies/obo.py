"""The parts of an OBO ontology that make a taxonomy."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.text import Text, filled_lines
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.progress import log

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
# OBO 1.2 has the first tag alone. The others are from OBO 1.0.
_SYNONYM_TAGS = ("synonym", "exact_synonym", "narrow_synonym", "broad_synonym", "related_synonym")
# A value ends where a comment or a list of modifiers starts. A chemical's name may hold braces too.
_VALUE = re.compile(r"(?>(?:[^\s\\]++|\\.|(?!\s!|\s\{[\w:./#-]{1,200}\s?=).)*)")


@dataclass
class Term:
    """One `[Term]` stanza."""

    id: str = ""
    name: str = ""
    definition: str = ""
    parents: list[str] = field(default_factory=list)
    obsolete: bool = False
    synonyms: list[str] = field(default_factory=list)
    other_ids: list[str] = field(default_factory=list)
    other_links: list[str] = field(default_factory=list)  # The kind of each link that is not `is_a`


def read_obo(path: Path, text: str) -> Draft:
    """Read the terms with their `is_a` links, definitions and synonyms."""
    draft = Draft(path, defined_only=True)
    terms = read_terms(path, text)
    aliases = []
    links: Counter[str] = Counter()
    for term in terms:
        if term.parents:
            draft.edges += [(parent, term.id) for parent in term.parents]
        else:
            draft.edges.append(("", term.id))
        draft.describe(term.id, term.name, term.definition, term.synonyms)
        aliases += [(alias, term.id) for alias in term.other_ids]
        links.update(term.other_links)
    draft.add_aliases(aliases)
    if links:
        counts = ", ".join(f"{count:,} {kind[:60]}" for kind, count in links.most_common(10))
        log.warning("%s: only is_a makes a parent, so these links are not read: %s", path, counts)
    return draft


def read_terms(path: Path, text: str | None = None) -> list[Term]:
    """The terms that are not obsolete, in file order. `text` is the file's, if it has been read already."""
    chunks = Text(path) if text is None else [text]
    terms: list[Term] = []
    term = Term()  # The tags of the file's header, and of other kinds of stanza, go to a term that is not kept.
    for _, line in filled_lines(path, chunks):
        if not line.startswith("["):
            tag, _, value = line.partition(":")
            _read_tag(term, tag.strip(), value.strip())
            continue
        if terms and terms[-1].obsolete:
            terms.pop()  # So that it does not count towards the limit
        check_label_count(len(terms))
        term = Term()
        if line.startswith("[Term]"):
            terms.append(term)
    return [term for term in terms if not term.obsolete]


def _read_tag(term: Term, tag: str, value: str) -> None:
    quoted = _QUOTED.match(value)
    word = _unescape(re.split(r"[\s!{]", value, maxsplit=1)[0])
    if tag == "id":
        term.id = word
    elif tag == "alt_id":
        term.other_ids.append(word)
    elif tag == "name":
        term.name = _unescape(_VALUE.match(value)[0]).strip()  # type: ignore[index]
    elif tag == "def" and quoted:
        term.definition = _unescape(quoted[1])
    elif tag in _SYNONYM_TAGS and quoted:
        term.synonyms.append(_unescape(quoted[1]))
    elif tag == "is_a":
        term.parents.append(word)
    elif tag == "is_obsolete":
        term.obsolete = word == "true"
    elif tag == "relationship":
        term.other_links.append(word)
    elif tag in ("intersection_of", "union_of", "equivalent_to"):
        term.other_links.append(tag)


def _unescape(text: str) -> str:
    """Undo OBO's backslashes. An escaped line end, tab or space becomes a space."""

    def character(match: re.Match[str]) -> str:
        return " " if match[1] in "ntW" else match[1]

    return re.sub(r"\\(.)", character, text)
