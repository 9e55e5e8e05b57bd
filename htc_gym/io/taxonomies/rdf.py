"""The statements of an RDF file, parsed by rdflib in such a way that nothing outside the file is ever fetched."""

import io
import json
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.parsers import expat

import rdflib
from rdflib.store import Store

from htc_gym.io.text import line_error, read_bytes
from htc_gym.taxonomy import check_label_count
from htc_gym.utils.errors import InputError, is_out_of_memory

# Relative URIs are resolved against this, and not against the working directory, so that ids do not depend on that.
BASE = "http://relative.invalid/"
_LARGEST_XML = 64 * 2**20
_LONGEST_ENTITY = 200
_SYNTAX_NAMES = {"xml": "RDF/XML", "json-ld": "JSON-LD", "turtle": "Turtle or N-Triples"}
_LABEL_TYPES = {rdflib.SKOS.Concept, rdflib.OWL.Class}


class Statements(Store):
    """An rdflib store that keeps the file's order, and is quicker to fill than one with indices.

    Attributes:
        about: The objects of each subject's predicates, as `about[subject][predicate]`.
    """

    context_aware = True  # The JSON-LD parser requires this.

    def __init__(self) -> None:
        super().__init__()
        self.about: dict[Any, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._labels: set[Any] = set()

    def add(self, triple: Any, context: Any, quoted: bool = False) -> None:
        subject, predicate, value = triple
        self.about[subject][str(predicate)].append(value)
        if value in _LABEL_TYPES and isinstance(subject, rdflib.URIRef):
            self._labels.add(subject)
            check_label_count(len(self._labels))

    def objects(self, subject: Any, *predicates: str) -> list[Any]:
        """List the objects of a subject's predicates, in the order of `predicates`."""
        by_predicate = self.about.get(subject, {})
        values: list[Any] = []
        for predicate in predicates:
            values += by_predicate.get(predicate, ())
        return values


def parse_rdf(path: Path, syntax: str, text: str) -> Statements:
    """Parse `text` as `turtle`, which includes N-Triples, or as `json-ld`, or else the file's bytes as `xml`."""
    statements = Statements()
    try:
        source = _source(path, syntax, text)
        with _quiet_rdflib():
            rdflib.Graph(statements, bind_namespaces="none").parse(format=syntax, publicID=BASE, **source)
    except InputError:
        raise
    except Exception as error:  # rdflib's parsers let any kind of error through on a damaged file.
        if is_out_of_memory(error):
            raise
        name = _SYNTAX_NAMES[syntax]
        match = re.match(r"at line (\d+) .*\nBad syntax \((.*?)\) at \^", str(error), re.DOTALL)
        if match:
            line, cause = match.groups()
            raise line_error(path, int(line), f"not valid {name} ({cause[:200]})") from None
        raise InputError(f"not valid {name} ({type(error).__name__}: {str(error)[:200]})") from None
    return statements


def _source(path: Path, syntax: str, text: str) -> dict[str, Any]:
    """The argument that gives rdflib the file's content, once that is checked."""
    if syntax == "xml":
        # The XML declaration names the encoding, so the parser is given bytes.
        content = read_bytes(path)
        _check_xml(content)
        return {"source": io.BytesIO(content)}
    if syntax == "json-ld":
        document = json.loads(text, object_hook=_refuse_remote_context)
        graphs = document if isinstance(document, list) else [document]
        return {"data": {"@graph": graphs}}
    return {"data": text + "\n"}


def _check_xml(content: bytes) -> None:
    """Refuse XML that is not RDF, is too large, or declares more than the short entities that abbreviate URIs."""
    too_large = InputError(f"the XML document is larger than {_LARGEST_XML // 2**20} MiB, which is the limit")
    if len(content) > _LARGEST_XML:
        raise too_large
    parser = expat.ParserCreate(namespace_separator=" ")
    references = content.count(b"&")

    def check_entity(name: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        if is_parameter or value is None or len(value) > _LONGEST_ENTITY or re.search("[&<]", value):
            raise InputError(f"the XML entity {name!r} is not expanded: only a plain abbreviation of a URI is")
        if len(content) + references * len(value) > _LARGEST_XML:
            raise too_large

    def check_doctype(name: str, system_id: str | None, *_: Any) -> None:
        if system_id:
            raise InputError(f"its DOCTYPE refers to {system_id[:100]!r}, which is never fetched. Remove that line")

    def refuse_default(element: str, attribute: str, kind: str, default: str | None, *_: Any) -> None:
        if default:
            raise InputError(f"its DOCTYPE gives a default to the attribute {attribute!r}, which is not expanded")

    def check_root(name: str, attributes: dict[str, str]) -> None:
        parser.StartElementHandler = None
        if not any(word.startswith(str(rdflib.RDF)) for word in (name, *attributes)):
            root = name.rpartition(" ")[2]
            raise InputError(f"this is markup with the root <{root[:60]}>, not RDF/XML. Save it as RDF/XML or Turtle")

    parser.EntityDeclHandler = check_entity
    parser.StartDoctypeDeclHandler = check_doctype
    parser.AttlistDeclHandler = refuse_default
    parser.StartElementHandler = check_root
    parser.Parse(content, True)


def _refuse_remote_context(item: dict[str, Any]) -> dict[str, Any]:
    """rdflib would fetch any context or import that is given as a string, however deep in lists."""
    pending = [item.get("@context"), item.get("@import")]
    while pending:
        context = pending.pop()
        if isinstance(context, str):
            raise InputError(f"its context is at {context[:100]!r}, which is never fetched. Copy it into the file")
        if isinstance(context, list):
            pending += context
    return item


@contextmanager
def _quiet_rdflib() -> Iterator[None]:
    """rdflib logs a traceback for each malformed date or number, although a taxonomy needs none of them."""
    logger = logging.getLogger("rdflib")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
