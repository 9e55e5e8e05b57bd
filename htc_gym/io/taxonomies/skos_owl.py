"""SKOS thesauri and OWL class trees. Importing this module loads rdflib."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rdflib import BNode, Literal, URIRef

from htc_gym.io.tables.records import cell_of
from htc_gym.io.taxonomies.draft import Draft, current_parents
from htc_gym.io.taxonomies.options import UNTAGGED, TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.rdf import BASE, Statements, parse_rdf
from htc_gym.taxonomy import clean_label
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_RDF, _RDFS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/2000/01/rdf-schema#"
_SKOS, _SKOS_XL = "http://www.w3.org/2004/02/skos/core#", "http://www.w3.org/2008/05/skos-xl#"
_OWL, _DCTERMS = "http://www.w3.org/2002/07/owl#", "http://purl.org/dc/terms/"
_OBO, _OBO_IN_OWL = "http://purl.obolibrary.org/obo/", "http://www.geneontology.org/formats/oboInOwl#"
_ISO_25964 = "http://purl.org/iso25964/skos-thes#"
_EQUIVALENT = _OWL + "equivalentClass"
_UNIONS = (_OWL + "unionOf", _OWL + "disjointUnionOf")

_Parents = dict[Any, dict[Any, None]]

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
_SKOS_LINKS = ("broader", "narrower")
_GROUPINGS = {_SKOS + "ConceptScheme", _SKOS + "Collection", _SKOS + "OrderedCollection"}


class _Vocabulary(NamedTuple):
    """The types that make a resource a label, and the predicates that lead to its parents and its children."""

    kind: str
    types: set[str]
    upwards: tuple[str, ...]
    downwards: tuple[str, ...]


_CLASSES = _Vocabulary("OWL classes", {_OWL + "Class", _RDFS + "Class"}, (_RDFS + "subClassOf",), ())


def read_rdf(path: Path, syntax: str, text: str, options: TaxonomyOptions) -> Draft:
    """Read the SKOS concepts or the OWL classes, whichever there are more of. A label's id is its URI."""
    statements = parse_rdf(path, syntax, text)
    # A thesaurus often declares a few classes for its own use, and an ontology a few concepts.
    concepts = _Vocabulary("SKOS concepts", {_SKOS + "Concept"}, *(_links(statements, way) for way in _SKOS_LINKS))
    found = [(_members(statements, vocabulary), vocabulary) for vocabulary in (concepts, _CLASSES)]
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
    parents = _parents(statements, vocabulary)
    _place_unions(statements, members, parents)
    merged = _merge_equivalents(statements, members, parents)
    listed = set(members)
    left_out = deprecated | merged.keys()
    for child in dict.fromkeys(child for child in [*members, *parents] if child not in left_out):
        above = [_id(up) for up in current_parents(child, parents, deprecated) if child in listed or up in listed]
        if child in listed and not above:
            above = [""]
        draft.edges += [(parent, _id(child)) for parent in above]
    _describe(draft, statements, members, options, merged)
    if merged:
        log.info("%s: %d class(es) are read as other names of classes that they are equivalent to", path, len(merged))
    tops = [member for member in members if not parents.get(member) and member not in merged]
    unplaced = [draft.names[_id(top)] for top in tops if _is_defined_by_others(statements, top)]
    if unplaced:
        message = "%s: these classes are defined by others, but that gives them no parent, so they are top-level: %s"
        log.warning(message, path, list_first_few(unplaced))
    return draft


def _links(statements: Statements, way: str) -> tuple[str, ...]:
    """List `skos:broader` or `skos:narrower` with its subproperties: those of ISO 25964, and the file's own."""
    found = [_SKOS + way, *(_ISO_25964 + way + kind for kind in ("Generic", "Partitive", "Instantial"))]
    below = defaultdict(list)
    for subject in statements.about:
        for above in statements.objects(subject, _RDFS + "subPropertyOf"):
            below[str(above)].append(str(subject))
    for predicate in found:
        found += below.pop(predicate, [])
    return tuple(dict.fromkeys(found))


def _is_defined_by_others(statements: Statements, subject: Any) -> bool:
    unions = _operands(statements, _definitions(statements, subject, _RDFS + "subClassOf"), *_UNIONS)
    return bool(unions) or any(isinstance(other, BNode) for other in statements.objects(subject, _EQUIVALENT))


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
        if vocabulary is not _CLASSES
        and _SKOS + "Concept" in map(str, statements.objects(subject, _RDFS + "subClassOf"))
    }
    members, has_types = [], False
    for subject in filter(_is_named, statements.about):
        own_types = set(map(str, statements.objects(subject, _RDF + "type")))
        is_typed = not own_types.isdisjoint(types)
        # Only concepts are the top of a scheme, and little else has a preferred label without a type.
        signs = [_SKOS + "topConceptOf"] if own_types else [_SKOS + "topConceptOf", _SKOS + "prefLabel"]
        is_implied = vocabulary is not _CLASSES and bool(statements.objects(subject, *signs))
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


def _parents(statements: Statements, vocabulary: _Vocabulary) -> _Parents:
    """Collect each resource's parents in order, whichever end of a link states it."""
    parents: _Parents = defaultdict(dict)
    for subject in filter(_is_named, statements.about):
        above = statements.objects(subject, *vocabulary.upwards)
        if vocabulary is _CLASSES:
            # A class that is defined as an intersection is a subclass of each named class in it.
            expressions = _definitions(statements, subject, _RDFS + "subClassOf", _EQUIVALENT)
            above += _operands(statements, expressions, _OWL + "intersectionOf")
        for parent in filter(_is_named, above):
            parents[subject][parent] = None
        for child in filter(_is_named, statements.objects(subject, *vocabulary.downwards)):
            parents[child][subject] = None
    # A thesaurus may state every ancestor as a transitive link, so those count only where there is no direct link.
    placed = set(parents)
    for subject in filter(_is_named, statements.about) if vocabulary is not _CLASSES else []:
        pairs = [(above, subject) for above in statements.objects(subject, _SKOS + "broaderTransitive")]
        pairs += [(subject, below) for below in statements.objects(subject, _SKOS + "narrowerTransitive")]
        for parent, child in pairs:
            if child not in placed and _is_named(parent) and _is_named(child):
                parents[child][parent] = None
    return dict(parents)


def _operands(statements: Statements, expressions: Iterable[Any], *operators: str) -> list[Any]:
    """List the named classes that some unions or intersections are made of, at any depth."""
    found: list[Any] = []
    pending = [cell for expression in expressions for cell in statements.objects(expression, *operators)]
    seen = set(pending)  # The operands are a linked list, which a damaged file may close into a ring.
    for node in pending:
        found += filter(_is_named, statements.objects(node, _RDF + "first"))
        for further in statements.objects(node, _RDF + "first", _RDF + "rest", *operators):
            if isinstance(further, BNode) and further not in seen:
                seen.add(further)
                pending.append(further)
    return found


def _definitions(statements: Statements, subject: Any, *predicates: str) -> list[Any]:
    """List a class with the expressions that it is linked to. An operator may be stated of either."""
    return [subject, *(node for node in statements.objects(subject, *predicates) if isinstance(node, BNode))]


def _place_unions(statements: Statements, members: list[Any], parents: _Parents) -> None:
    """A union is above its parts. With no parent of its own, it goes under those that they share."""
    for member in members:
        parts = _operands(statements, _definitions(statements, member, _EQUIVALENT), *_UNIONS)
        bounds = parts or _operands(statements, _definitions(statements, member, _RDFS + "subClassOf"), *_UNIONS)
        if bounds and not parents.get(member):
            shared = set.intersection(*(set(parents.get(bound, ())) for bound in bounds)) - {member}
            parents[member] = dict.fromkeys(sorted(shared))
        for part in parts:
            if part not in parents.get(member, ()):
                parents.setdefault(part, {})[member] = None


def _merge_equivalents(statements: Statements, members: list[Any], parents: _Parents) -> dict[Any, Any]:
    """Return the class that each class with no parent is equivalent to, and give that one its children."""
    listed = set(members)
    links = defaultdict(list)
    for member in members:
        for other in listed.intersection(statements.objects(member, _EQUIVALENT)):
            links[member].append(other)
            links[other].append(member)
    kept: dict[Any, Any] = {}
    for first in sorted((member for member in members if member in links), key=lambda member: not parents.get(member)):
        group = [first]
        kept.setdefault(first, first)
        for member in group:
            further = [other for other in links.pop(member, []) if other not in kept and not parents.get(other)]
            kept |= dict.fromkeys(further, first)
            group += further
    for child, above in parents.items():
        parents[child] = dict.fromkeys(kept.get(parent, parent) for parent in above)
    return {member: first for member, first in kept.items() if member != first}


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


def _describe(
    draft: Draft, statements: Statements, members: list[Any], options: TaxonomyOptions, merged: dict[Any, Any]
) -> None:
    """Add the names, descriptions and synonyms in one language, and the shorter ids that documents may use."""
    names = {member: _texts(statements, member, _NAMES) for member in members}
    tags = [tag for texts in names.values() for tag, _ in texts]
    language, untranslated = options.choose_language(tags), 0
    if not options.language and len(languages := sorted({tag.lower().partition("-")[0] for tag in tags if tag})) > 1:
        log.info("%s: names in %r, out of %s. --language picks another", draft.path, language, ", ".join(languages))

    def rank(pair: tuple[str, str]) -> int:
        return language_rank(pair[0], language)

    aliases = []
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
        name = " ".join(best[1].split()) or local_name
        codes = [text for _, text in _texts(statements, member, [_SKOS + "notation", _OBO_IN_OWL + "id"])]
        if member in merged:
            codes += [label, name]
            label = _id(merged[member])
            draft.describe(label, synonyms=[name, *synonyms])
        else:
            draft.describe(label, name, description, synonyms)
        aliases += [(alias, label) for alias in (*codes, local_name)]
    taken = set(draft.names.values())
    draft.add_aliases(pair for pair in aliases if pair[0] not in taken)
    if untranslated:
        log.warning("%s: %d label(s) have no name in %r, and keep one in another", draft.path, untranslated, language)
