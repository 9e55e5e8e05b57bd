"""SKOS thesauri and OWL class trees. Importing this module loads rdflib."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from rdflib import BNode, Literal, URIRef

from htc_gym.io.tables.records import cell_of
from htc_gym.io.taxonomies.draft import Draft, Edge, current_parents
from htc_gym.io.taxonomies.options import UNTAGGED, TaxonomyOptions, language_rank
from htc_gym.io.taxonomies.rdf import BASE, Statements, parse_rdf
from htc_gym.taxonomy import clean_label
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_SKOS_XL = "http://www.w3.org/2008/05/skos-xl#"
_OWL = "http://www.w3.org/2002/07/owl#"
_DCTERMS = "http://purl.org/dc/terms/"
_OBO = "http://purl.obolibrary.org/obo/"
_OBO_IN_OWL = "http://www.geneontology.org/formats/oboInOwl#"
_ISO_25964 = "http://purl.org/iso25964/skos-thes#"

_TYPE = _RDF + "type"
_SUBCLASS = _RDFS + "subClassOf"
_CONCEPT = _SKOS + "Concept"
_EQUIVALENT = _OWL + "equivalentClass"
_UNIONS = (_OWL + "unionOf", _OWL + "disjointUnionOf")

_Parents = dict[Any, dict[Any, None]]
"""Each resource's parents. They are the keys of a dict, which serves as an ordered set."""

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
    _SKOS + "altLabel",
    _SKOS_XL + "altLabel",
    _SKOS + "hiddenLabel",
    _SKOS_XL + "hiddenLabel",
    _OBO_IN_OWL + "hasExactSynonym",
    _OBO_IN_OWL + "hasNarrowSynonym",
    _OBO_IN_OWL + "hasBroadSynonym",
    _OBO_IN_OWL + "hasRelatedSynonym",
    _OBO_IN_OWL + "hasSynonym",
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


_CLASSES = _Vocabulary("OWL classes", {_OWL + "Class", _RDFS + "Class"}, (_SUBCLASS,), ())


class _Literal(NamedTuple):
    """A text, with its language tag or ""."""

    tag: str
    text: str


def read_rdf(path: Path, syntax: str, text: str, options: TaxonomyOptions) -> Draft:
    """Read the SKOS concepts or the OWL classes, whichever there are more of. A label's id is its URI."""
    statements = parse_rdf(path, syntax, text)
    vocabulary, members = _choose_vocabulary(path, statements)
    _warn_of_unread_parts(path, statements)
    deprecated = {subject for subject in statements.about if _is_deprecated(statements, subject)}
    members = [member for member in members if member not in deprecated]
    if deprecated:
        log.info("%s: left out %d deprecated label(s)", path, len(deprecated))

    parents = _parents(statements, vocabulary)
    _place_unions(statements, members, parents)
    merged = _merge_equivalents(statements, members, parents)
    draft = Draft(path, _edges(members, parents, deprecated, merged), defined_only=True)
    _describe(draft, statements, members, options, merged)
    if merged:
        log.info("%s: %d class(es) are read as other names of classes that they are equivalent to", path, len(merged))
    tops = [member for member in members if not parents.get(member) and member not in merged]
    unplaced = [draft.names[_id(top)] for top in tops if _is_defined_by_others(statements, top)]
    if unplaced:
        message = "%s: these classes are defined by others, but that gives them no parent, so they are top-level: %s"
        log.warning(message, path, list_first_few(unplaced))
    return draft


def _choose_vocabulary(path: Path, statements: Statements) -> tuple[_Vocabulary, list[Any]]:
    """Return the vocabulary that has more members, and those members."""
    # A thesaurus often declares a few classes for its own use, and an ontology a few concepts.
    chosen = _concept_vocabulary(statements)
    other = _CLASSES
    members = _members(statements, chosen)
    other_members = _members(statements, other)
    if len(other_members) > len(members):
        chosen, other = other, chosen
        members, other_members = other_members, members
    if not members:
        raise InputError("it holds no SKOS concepts and no OWL classes")
    unread = set(other_members) - set(members)
    if unread:
        log.info("%s: reading its %s, and not its %d %s", path, chosen.kind, len(unread), other.kind)
    return chosen, members


def _concept_vocabulary(statements: Statements) -> _Vocabulary:
    # A thesaurus may give its concepts a type of its own, which is a subclass of SKOS's.
    subclasses = {str(subject) for subject in statements.about if _CONCEPT in _uris(statements, subject, _SUBCLASS)}
    upwards = _links(statements, "broader")
    downwards = _links(statements, "narrower")
    return _Vocabulary("SKOS concepts", {_CONCEPT} | subclasses, upwards, downwards)


def _warn_of_unread_parts(path: Path, statements: Statements) -> None:
    for ontology in statements.about:
        for imported in statements.objects(ontology, _OWL + "imports"):
            log.warning("%s: its import %r is never fetched. Add that file with --taxonomy", path, _id(imported))
    blank_nodes = [subject for subject in statements.about if isinstance(subject, BNode)]
    count = sum(_CONCEPT in _uris(statements, node, _TYPE) for node in blank_nodes)
    if count:
        log.warning("%s: left out %d concept(s) that have no URI", path, count)


def _edges(members: list[Any], parents: _Parents, deprecated: set[Any], merged: dict[Any, Any]) -> list[Edge]:
    """List the links that have a member at either end. The other end may be defined in another file."""
    listed = set(members)
    edges = []
    for child in dict.fromkeys([*members, *parents]):
        if child in deprecated or child in merged:
            continue
        above = current_parents(child, parents, deprecated)
        if child not in listed:
            above = [parent for parent in above if parent in listed]
        elif not above:
            edges.append(("", _id(child)))
        edges += [(_id(parent), _id(child)) for parent in above]
    return edges


def _uris(statements: Statements, subject: Any, *predicates: str) -> set[str]:
    """The objects of a subject's predicates, as plain strings."""
    return set(map(str, statements.objects(subject, *predicates)))


def _links(statements: Statements, direction: str) -> tuple[str, ...]:
    """List `skos:broader` or `skos:narrower` with its subproperties: those of ISO 25964, and the file's own."""
    predicates = [_SKOS + direction]
    predicates += [_ISO_25964 + direction + kind for kind in ("Generic", "Partitive", "Instantial")]
    subproperties = defaultdict(list)
    for subject in statements.about:
        for above in statements.objects(subject, _RDFS + "subPropertyOf"):
            subproperties[str(above)].append(str(subject))
    for predicate in predicates:  # It grows as it is walked.
        predicates += subproperties.pop(predicate, [])
    return tuple(dict.fromkeys(predicates))


def _is_defined_by_others(statements: Statements, subject: Any) -> bool:
    """Whether a class is a subclass of a union, or is equivalent to an expression."""
    if _union_parts(statements, subject, _SUBCLASS):
        return True
    return any(isinstance(other, BNode) for other in statements.objects(subject, _EQUIVALENT))


def _id(resource: Any) -> str:
    """A label's id, which is its URI. One that is relative in the file stays so."""
    uri = str(resource).removeprefix(BASE)
    return clean_label(cell_of(uri)) or BASE


def _is_named(resource: Any) -> bool:
    """Whether a resource can be a label. An OWL restriction, which has no URI, cannot."""
    return isinstance(resource, URIRef) and str(resource) not in _NOT_LABELS


def _members(statements: Statements, vocabulary: _Vocabulary) -> list[Any]:
    """List the resources that have the vocabulary's type, or that have a link and are described in this file."""
    linked: set[Any] = set()
    for subject in statements.about:
        for other in statements.objects(subject, *vocabulary.upwards, *vocabulary.downwards):
            linked.update((subject, other))
    members = []
    has_typed_members = False
    for subject in filter(_is_named, statements.about):
        types = _uris(statements, subject, _TYPE)
        if not types.isdisjoint(vocabulary.types):
            members.append(subject)
            has_typed_members = True
        elif types.isdisjoint(_GROUPINGS):
            is_implied = vocabulary is not _CLASSES and _is_implied_concept(statements, subject)
            if subject in linked or is_implied:
                members.append(subject)
    if not has_typed_members:  # A file that declares nothing defines its labels by linking them.
        members += sorted(filter(_is_named, linked - set(statements.about)))
    return members


def _is_implied_concept(statements: Statements, subject: Any) -> bool:
    """Only concepts are the top of a scheme, and little else has a preferred label without a type."""
    if statements.objects(subject, _SKOS + "topConceptOf"):
        return True
    return bool(statements.objects(subject, _SKOS + "prefLabel")) and not statements.objects(subject, _TYPE)


def _is_deprecated(statements: Statements, subject: Any) -> bool:
    flags = statements.objects(subject, _OWL + "deprecated")
    kinds = _uris(statements, subject, _TYPE, _SUBCLASS)
    is_flagged = any(str(flag).strip().lower() in ("true", "1") for flag in flags)
    return is_flagged or not kinds.isdisjoint({_OWL + "DeprecatedClass", _OBO_IN_OWL + "ObsoleteClass"})


def _parents(statements: Statements, vocabulary: _Vocabulary) -> _Parents:
    """Collect each resource's parents in order, whichever end of a link states it."""
    parents: _Parents = defaultdict(dict)
    for subject in filter(_is_named, statements.about):
        above = statements.objects(subject, *vocabulary.upwards)
        if vocabulary is _CLASSES:
            # A class that is defined as an intersection is a subclass of each named class in it.
            expressions = _definitions(statements, subject, _SUBCLASS, _EQUIVALENT)
            above += _operands(statements, expressions, _OWL + "intersectionOf")
        for parent in filter(_is_named, above):
            parents[subject][parent] = None
        for child in filter(_is_named, statements.objects(subject, *vocabulary.downwards)):
            parents[child][subject] = None
    if vocabulary is not _CLASSES:
        _add_transitive_links(statements, parents)
    return dict(parents)


def _add_transitive_links(statements: Statements, parents: _Parents) -> None:
    """A thesaurus may state every ancestor as a transitive link, so those count only where there is no direct link."""
    placed = set(parents)
    for subject in filter(_is_named, statements.about):
        pairs = [(above, subject) for above in statements.objects(subject, _SKOS + "broaderTransitive")]
        pairs += [(subject, below) for below in statements.objects(subject, _SKOS + "narrowerTransitive")]
        for parent, child in pairs:
            if child not in placed and _is_named(parent) and _is_named(child):
                parents.setdefault(child, {})[parent] = None


def _operands(statements: Statements, expressions: Iterable[Any], *operators: str) -> list[Any]:
    """List the named classes that some unions or intersections are made of, at any depth."""
    pending = []
    for expression in expressions:
        pending += statements.objects(expression, *operators)
    seen = set(pending)  # The operands are a linked list, which a damaged file may close into a ring.
    operands: list[Any] = []
    for node in pending:  # It grows as it is walked.
        operands += filter(_is_named, statements.objects(node, _RDF + "first"))
        for further in statements.objects(node, _RDF + "first", _RDF + "rest", *operators):
            if isinstance(further, BNode) and further not in seen:
                seen.add(further)
                pending.append(further)
    return operands


def _definitions(statements: Statements, subject: Any, *predicates: str) -> list[Any]:
    """List a class with the expressions that it is linked to. An operator may be stated of either."""
    expressions = [node for node in statements.objects(subject, *predicates) if isinstance(node, BNode)]
    return [subject, *expressions]


def _union_parts(statements: Statements, subject: Any, predicate: str) -> list[Any]:
    """List the named classes in the unions that a class is, or that `predicate` links it to."""
    return _operands(statements, _definitions(statements, subject, predicate), *_UNIONS)


def _place_unions(statements: Statements, members: list[Any], parents: _Parents) -> None:
    """Make each union the parent of its parts. With no parent of its own, it goes under those that they share."""
    for member in members:
        parts = _union_parts(statements, member, _EQUIVALENT)
        # A subclass of a union is not above the union's parts, but it is below the parents that they share.
        bounds = parts or _union_parts(statements, member, _SUBCLASS)
        if bounds and not parents.get(member):
            parent_sets = [set(parents.get(bound, ())) for bound in bounds]
            shared = set.intersection(*parent_sets) - {member}
            parents[member] = dict.fromkeys(sorted(shared))
        for part in parts:
            if part not in parents.get(member, ()):
                parents.setdefault(part, {})[member] = None


def _merge_equivalents(statements: Statements, members: list[Any], parents: _Parents) -> dict[Any, Any]:
    """Return the class that each class with no parent is equivalent to, and give that one its children."""
    listed = set(members)
    equivalents = defaultdict(list)
    for member in members:
        for other in listed.intersection(statements.objects(member, _EQUIVALENT)):
            equivalents[member].append(other)
            equivalents[other].append(member)
    # A class that has a parent comes first, so that it is the one that stands for its group.
    ordered = [member for member in members if member in equivalents]
    ordered.sort(key=lambda member: not parents.get(member))
    kept: dict[Any, Any] = {}
    for first in ordered:
        kept.setdefault(first, first)
        group = [first]
        for member in group:  # It grows as it is walked.
            further = [other for other in equivalents.pop(member, []) if other not in kept and not parents.get(other)]
            kept |= dict.fromkeys(further, first)
            group += further
    for child, above in parents.items():
        parents[child] = dict.fromkeys(kept.get(parent, parent) for parent in above)
    return {member: first for member, first in kept.items() if member != first}


def _literals(statements: Statements, subject: Any, predicates: Iterable[str]) -> list[_Literal]:
    """List the texts of some predicates. SKOS-XL labels and some definitions hold theirs one step further on."""
    literals = []
    for value in statements.objects(subject, *predicates):
        for node in (value, *statements.objects(value, _SKOS_XL + "literalForm", _RDF + "value")):
            if isinstance(node, Literal) and node.strip():
                literals.append(_Literal(node.language or "", cell_of(str(node))))
    return literals


def _describe(
    draft: Draft, statements: Statements, members: list[Any], options: TaxonomyOptions, merged: dict[Any, Any]
) -> None:
    """Add the names, descriptions and synonyms in one language, and the shorter ids that documents may use."""
    names = {member: _literals(statements, member, _NAMES) for member in members}
    language = _choose_language(draft.path, chain.from_iterable(names.values()), options)
    untranslated = 0
    aliases = []
    for member in members:
        label = _id(member)
        local_name = re.split(r"[/#]", label.rstrip("/#"))[-1]
        best = _best_literal(names[member], language)
        if not _is_usable(best, language):
            untranslated += 1
        name = " ".join(best.text.split()) or local_name
        synonyms = [other.text for other in _literals(statements, member, _SYNONYMS) if _is_usable(other, language)]
        other_ids = [code.text for code in _literals(statements, member, [_SKOS + "notation", _OBO_IN_OWL + "id"])]
        if member in merged:
            other_ids += [label, name]
            label = _id(merged[member])
            draft.describe(label, synonyms=[name, *synonyms])
        else:
            draft.describe(label, name, _description(statements, member, language), synonyms)
        aliases += [(alias, label) for alias in (*other_ids, local_name)]
    taken = set(draft.names.values())
    draft.add_aliases((alias, label) for alias, label in aliases if alias not in taken)
    if untranslated:
        log.warning("%s: %d label(s) have no name in %r, and keep one in another", draft.path, untranslated, language)


def _choose_language(path: Path, names: Iterable[_Literal], options: TaxonomyOptions) -> str:
    tags = [name.tag for name in names]
    language = options.choose_language(tags)
    languages = sorted({tag.lower().partition("-")[0] for tag in tags if tag})
    if not options.language and len(languages) > 1:
        log.info("%s: names in %r, out of %s. --language picks another", path, language, ", ".join(languages))
    return language


def _best_literal(literals: list[_Literal], language: str) -> _Literal:
    """The first text whose tag suits the language best, or an empty one."""
    return min(literals, key=lambda literal: language_rank(literal.tag, language), default=_Literal("", ""))


def _is_usable(literal: _Literal, language: str) -> bool:
    """Whether a text is in the language, or has no tag."""
    return language_rank(literal.tag, language) <= UNTAGGED


def _description(statements: Statements, member: Any, language: str) -> str:
    """The best text of the first predicate that has a usable one."""
    for predicate in _DESCRIPTIONS:
        usable = [literal for literal in _literals(statements, member, [predicate]) if _is_usable(literal, language)]
        if usable:
            return _best_literal(usable, language).text
    return ""
