"""SKOS thesauri and OWL class trees. Importing this module loads rdflib."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rdflib import BNode, Literal, URIRef

from htc_gym.io.tables.records import cell_of
from htc_gym.io.taxonomies.draft import Draft
from htc_gym.io.taxonomies.options import UNTAGGED, TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.rdf import BASE, Statements, parse_rdf
from htc_gym.taxonomy import clean_label
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

_RDF, _RDFS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/2000/01/rdf-schema#"
_SKOS, _SKOS_XL = "http://www.w3.org/2004/02/skos/core#", "http://www.w3.org/2008/05/skos-xl#"
_OWL, _DCTERMS = "http://www.w3.org/2002/07/owl#", "http://purl.org/dc/terms/"
_OBO, _OBO_IN_OWL = "http://purl.obolibrary.org/obo/", "http://www.geneontology.org/formats/oboInOwl#"

# Each tuple of predicates is in order of preference.
_NAMES = (_SKOS + "prefLabel", _SKOS_XL + "prefLabel", _RDFS + "label", _DCTERMS + "title")
_DESCRIPTIONS = (
    _SKOS + "definition",
    _OBO + "IAO_0000115",
    _OBO_IN_OWL + "hasDefinition",
    _SKOS + "scopeNote",
    _DCTERMS + "description",
    "http://purl.org/dc/elements/1.1/description",
    _RDFS + "comment",
)
_SYNONYMS = (
    *(namespace + kind for kind in ("altLabel", "hiddenLabel") for namespace in (_SKOS, _SKOS_XL)),
    *(f"{_OBO_IN_OWL}has{kind}Synonym" for kind in ("Exact", "Narrow", "Broad", "Related", "")),
    _OBO + "IAO_0000118",
)
_NOT_LABELS = {_OWL + "Thing", _OWL + "Nothing", _RDFS + "Resource"}
_GROUPINGS = {_SKOS + "ConceptScheme", _SKOS + "Collection", _SKOS + "OrderedCollection"}


class _Vocabulary(NamedTuple):
    """The types that make a resource a label, and the predicates that lead to its parents and its children."""

    kind: str
    types: set[str]
    upwards: tuple[str, ...]
    downwards: tuple[str, ...]


_CONCEPTS = _Vocabulary(
    "SKOS concepts",
    {_SKOS + "Concept"},
    (_SKOS + "broader", *(f"http://purl.org/iso25964/skos-thes#broader{kind}" for kind in ("Generic", "Partitive"))),
    (_SKOS + "narrower", *(f"http://purl.org/iso25964/skos-thes#narrower{kind}" for kind in ("Generic", "Partitive"))),
)
_CLASSES = _Vocabulary("OWL classes", {_OWL + "Class", _RDFS + "Class"}, (_RDFS + "subClassOf",), ())


def read_rdf(path: Path, syntax: str, text: str, options: TaxonomyOptions) -> Draft:
    """Read the SKOS concepts or the OWL classes, whichever there are more of. A label's id is its URI."""
    statements = parse_rdf(path, syntax, text)
    # A thesaurus often declares a few classes for its own use, and an ontology a few concepts.
    found = [(_members(statements, vocabulary), vocabulary) for vocabulary in (_CONCEPTS, _CLASSES)]
    (members, vocabulary), (others, other_vocabulary) = sorted(found, key=lambda pair: -len(pair[0]))
    if not members:
        raise InputError("it holds no SKOS concepts and no OWL classes")
    if unread := len(set(others) - set(members)):
        log.info("%s: reading its %s, and not its %d %s", path, vocabulary.kind, unread, other_vocabulary.kind)
    for ontology in statements.about:
        for imported in statements.objects(ontology, _OWL + "imports"):
            log.warning("%s: its import %r is never fetched. Add that file with --taxonomy", path, _id(imported))
    anonymous = (subject for subject in statements.about if isinstance(subject, BNode))
    if count := sum(_SKOS + "Concept" in map(str, statements.objects(node, _RDF + "type")) for node in anonymous):
        log.warning("%s: left out %d concept(s) that have no URI", path, count)
    deprecated = {subject for subject in statements.about if _is_deprecated(statements, subject)}
    members = [member for member in members if member not in deprecated]
    if deprecated:
        log.info("%s: left out %d deprecated label(s)", path, len(deprecated))

    draft = Draft(path, defined_only=True)
    parents, listed = _parents(statements, vocabulary), set(members)
    for child in [*members, *(child for child in parents if child not in listed and child not in deprecated)]:
        current = [
            parent for parent in _current_parents(child, parents, deprecated) if child in listed or parent in listed
        ]
        draft.edges += [(_id(parent), _id(child)) for parent in current] or [("", _id(child))] * (child in listed)
    _describe(draft, statements, members, options)
    return draft


def _id(resource: Any) -> str:
    return clean_label(cell_of(str(resource).removeprefix(BASE))) or BASE


def _is_named(resource: Any) -> bool:
    """Whether a resource can be a label. An OWL restriction, which has no URI, cannot."""
    return isinstance(resource, URIRef) and str(resource) not in _NOT_LABELS


def _members(statements: Statements, vocabulary: _Vocabulary) -> list[Any]:
    """List the resources that have the vocabulary's type, or that have a link and are described in this file."""
    links = {
        resource
        for subject in statements.about
        for other in statements.objects(subject, *vocabulary.upwards, *vocabulary.downwards)
        for resource in (subject, other)
    }
    # A thesaurus may give its concepts a type of its own, which is a subclass of SKOS's.
    types = vocabulary.types | {
        str(subject)
        for subject in statements.about
        if vocabulary is _CONCEPTS and _SKOS + "Concept" in map(str, statements.objects(subject, _RDFS + "subClassOf"))
    }
    members, has_types = [], False
    for subject in filter(_is_named, statements.about):
        own_types = set(map(str, statements.objects(subject, _RDF + "type")))
        is_typed = not own_types.isdisjoint(types)
        # Only concepts are the top of a scheme, and little else has a preferred label without a type.
        signs = [_SKOS + "topConceptOf"] if own_types else [_SKOS + "topConceptOf", _SKOS + "prefLabel"]
        is_implied = vocabulary is _CONCEPTS and bool(statements.objects(subject, *signs))
        if is_typed or ((subject in links or is_implied) and own_types.isdisjoint(_GROUPINGS)):
            members.append(subject)
            has_types = has_types or is_typed
    # A file that declares nothing defines its labels by linking them.
    return members if has_types else [*members, *sorted(filter(_is_named, links - set(statements.about)))]


def _is_deprecated(statements: Statements, subject: Any) -> bool:
    flags = statements.objects(subject, _OWL + "deprecated")
    kinds = set(map(str, statements.objects(subject, _RDF + "type", _RDFS + "subClassOf")))
    is_flagged = any(str(flag).strip().lower() in ("true", "1") for flag in flags)
    return is_flagged or not kinds.isdisjoint({_OWL + "DeprecatedClass", _OBO_IN_OWL + "ObsoleteClass"})


def _parents(statements: Statements, vocabulary: _Vocabulary) -> dict[Any, dict[Any, None]]:
    """Collect each resource's parents in order, whichever end of a link states it."""
    parents: dict[Any, dict[Any, None]] = defaultdict(dict)
    for subject in filter(_is_named, statements.about):
        above = statements.objects(subject, *vocabulary.upwards)
        if vocabulary is _CLASSES:
            # A class that is defined as an intersection is a subclass of each named class in it.
            for expression in [*above, *statements.objects(subject, _OWL + "equivalentClass")]:
                above += _intersected(statements, expression) if isinstance(expression, BNode) else []
        for parent in filter(_is_named, above):
            parents[subject][parent] = None
        for child in filter(_is_named, statements.objects(subject, *vocabulary.downwards)):
            parents[child][subject] = None
    # A thesaurus may state every ancestor as a transitive link, so those count only where there is no direct link.
    placed = set(parents)
    for subject in filter(_is_named, statements.about) if vocabulary is _CONCEPTS else []:
        pairs = [(above, subject) for above in statements.objects(subject, _SKOS + "broaderTransitive")]
        pairs += [(subject, below) for below in statements.objects(subject, _SKOS + "narrowerTransitive")]
        for parent, child in pairs:
            if child not in placed and _is_named(parent) and _is_named(child):
                parents[child][parent] = None
    return dict(parents)


def _intersected(statements: Statements, expression: Any) -> list[Any]:
    """List the items of an `owl:intersectionOf`, which is a linked list that a damaged file may close into a ring."""
    cells: dict[Any, None] = {}
    following = statements.objects(expression, _OWL + "intersectionOf")
    while following and following[0] not in cells:
        cells[following[0]] = None
        following = statements.objects(following[0], _RDF + "rest")
    return [item for cell in cells for item in statements.objects(cell, _RDF + "first")]


def _current_parents(child: Any, parents: dict[Any, dict[Any, None]], deprecated: set[Any]) -> list[Any]:
    """Replace each deprecated parent by its own parents. A class may be stated to be its own subclass."""
    found, seen = list(parents.get(child, ())), {child, *parents.get(child, ())}
    for parent in found:
        further = [above for above in parents.get(parent, ()) if above not in seen] if parent in deprecated else []
        seen.update(further)
        found.extend(further)
    return [parent for parent in found if parent not in deprecated and parent != child]


def _texts(statements: Statements, subject: Any, predicates: Iterable[str]) -> list[tuple[str, str]]:
    """List `(language tag, text)` pairs. SKOS-XL labels and some definitions hold their text one step further on."""
    values = [
        literal
        for value in statements.objects(subject, *predicates)
        for literal in (value, *statements.objects(value, _SKOS_XL + "literalForm", _RDF + "value"))
    ]
    return [
        (value.language or "", cell_of(str(value))) for value in values if isinstance(value, Literal) and value.strip()
    ]


def _describe(draft: Draft, statements: Statements, members: list[Any], options: TaxonomyOptions) -> None:
    """Add the names, descriptions and synonyms in one language, and the shorter ids that documents may use."""
    names = {member: _texts(statements, member, _NAMES) for member in members}
    tags = [tag for texts in names.values() for tag, _ in texts]
    language, untranslated = options.choose_language(tags), 0
    if not options.language and len(languages := sorted({tag.lower().partition("-")[0] for tag in tags if tag})) > 1:
        log.info("%s: names in %r, out of %s. --language picks another", draft.path, language, ", ".join(languages))

    def rank(pair: tuple[str, str]) -> int:
        return language_rank(pair[0], language)

    aliases: dict[tuple[str, str], None] = {}
    for member in members:
        label = _id(member)
        local_name = re.split(r"[/#]", label.rstrip("/#"))[-1]
        best = min(names[member], key=rank, default=("", ""))
        untranslated += rank(best) > UNTAGGED
        descriptions = [
            text for predicate in _DESCRIPTIONS for text in sorted(_texts(statements, member, [predicate]), key=rank)
        ]
        description = next((pair[1] for pair in descriptions if rank(pair) <= UNTAGGED), "")
        synonyms = [pair[1] for pair in _texts(statements, member, _SYNONYMS) if rank(pair) <= UNTAGGED]
        draft.describe(label, " ".join(best[1].split()) or local_name, description, synonyms)
        codes = [text for _, text in _texts(statements, member, [_SKOS + "notation", _OBO_IN_OWL + "id"])]
        aliases |= {(alias, label): None for alias in (*codes, local_name)}
    uses, taken = Counter(alias for alias, _ in aliases), set(draft.names.values())
    draft.aliases = {alias: label for alias, label in aliases if alias and uses[alias] == 1 and alias not in taken}
    if untranslated:
        log.warning("%s: %d label(s) have no name in %r, and keep one in another", draft.path, untranslated, language)
