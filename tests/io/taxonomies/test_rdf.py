import gzip
import http.server
import json
import subprocess
import sys
import threading

import pytest
import rdflib

from htc_gym import InputError
from htc_gym.io.taxonomies import read_taxonomy
from tests.io.samples import save
from tests.io.taxonomies.trees import details, read, shape, warnings_in

PREFIXES = """@prefix : <http://example.org/> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix obo: <http://www.geneontology.org/formats/oboInOwl#> .
"""
THESAURUS = (
    PREFIXES
    + """:scheme a skos:ConceptScheme ; skos:prefLabel "Shop"@en ; skos:hasTopConcept :s .
:Kind a owl:Class .
:s a skos:Concept ; skos:prefLabel "Schuhe"@de, "Shoes"@en-GB ; skos:narrower :b, :old ; skos:notation "S1" ;
    skos:definition "Things for feet"@en, "Für Füße"@de ; skos:altLabel "Footwear"@en, "Treter"@de .
:b a skos:Concept ; xl:prefLabel [ xl:literalForm "Boots"@en ] .
:old a skos:Concept ; skos:prefLabel "Old"@en ; owl:deprecated true .
:r skos:prefLabel "Rain"@en, "Regen"@de ; skos:broader :old ; owl:deprecated false .
"""
)
ONTOLOGY = (
    PREFIXES
    + """owl:Thing a owl:Class .
:Shoe a owl:Class ; rdfs:subClassOf owl:Thing, :Shoe ; rdfs:label "Shoes" ; rdfs:comment "Things for feet" ;
    obo:hasExactSynonym "Footwear" .
:Boots a owl:Class ; rdfs:subClassOf :Shoe, [ a owl:Restriction ; owl:onProperty :p ; owl:someValuesFrom :Rain ] .
:Rain a owl:Class ; owl:equivalentClass [ a owl:Class ; owl:intersectionOf (:Shoe [ a owl:Restriction ]) ] .
:Old a owl:Class ; owl:deprecated true ; rdfs:subClassOf :Shoe .
"""
)
SKOS = "http://www.w3.org/2004/02/skos/core#"


def xml(doctype, name="Shoes", about="http://example.org/s"):
    return (
        f'<?xml version="1.0"?>{doctype}<rdf:RDF xmlns:rdf="{rdflib.RDF}" xmlns:skos="{SKOS}">'
        f'<skos:Concept rdf:about="{about}"><skos:prefLabel>{name}</skos:prefLabel></skos:Concept></rdf:RDF>'
    )


@pytest.mark.parametrize("source", [THESAURUS, ONTOLOGY], ids=["skos", "owl"])
@pytest.mark.parametrize(
    ("name", "syntax"),
    [
        ("a.ttl", "turtle"),
        ("a.nt", "nt"),
        ("a.rdf", "xml"),
        ("a.owl", "turtle"),
        ("a.owl.gz", "xml"),
        ("a.jsonld", "json-ld"),
        ("a.txt", "nt"),
        ("a", "turtle"),
    ],
)
def test_every_syntax_gives_the_same_labels(tmp_path, caplog, source, name, syntax):
    content = rdflib.Graph().parse(data=source).serialize(format=syntax).encode()
    taxonomy = read(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)
    assert shape(taxonomy) in ("Shoes(Boots, Rain)", "Shoes(Rain, Boots)")
    assert details(taxonomy, "Shoes") == ("Things for feet", ("Footwear",))
    assert not warnings_in(caplog)


def test_ids_are_uris_in_the_files_order_and_have_short_aliases(tmp_path):
    taxonomy = read(tmp_path, "a.ttl", THESAURUS)
    assert taxonomy.labels == [f"http://example.org/{name}" for name in "sbr"]
    assert (taxonomy.find("S1"), taxonomy.find("b")) == (0, 1)
    assert read(tmp_path, "a.ttl", PREFIXES + "<b> skos:broader <a> .").edges == [("a", "b"), ("", "a")]


def test_language_picks_names_descriptions_and_synonyms(tmp_path, caplog):
    taxonomy = read(tmp_path, "a.ttl", THESAURUS, language="DE")
    assert (taxonomy.names, details(taxonomy, "S1")) == (["Schuhe", "Boots", "Regen"], ("Für Füße", ("Treter",)))
    assert "1 label(s) have no name in 'de'" in warnings_in(caplog)
    assert read(tmp_path, "a.ttl", PREFIXES + ':s skos:prefLabel "Kengät"@fi .').names == ["Kengät"]
    with pytest.raises(InputError, match="unknown --language 'fr'"):
        read(tmp_path, "a.ttl", THESAURUS, language="fr")


def test_links_out_of_a_file_count_only_if_another_file_defines_their_end(tmp_path, caplog):
    upper = save(tmp_path, "a.ttl", PREFIXES + ":a a skos:Concept ; skos:narrower :b .")
    lower = save(tmp_path, "b.ttl", PREFIXES + ":b a skos:Concept . :c a skos:Concept ; skos:broader :a .")
    assert shape(read_taxonomy(upper, lower)) == "a(b, c)"
    assert not warnings_in(caplog)
    assert shape(read_taxonomy(lower)) == "b, c"
    assert "links to 1 label(s) that are not defined" in warnings_in(caplog)


def test_transitive_links_count_where_there_is_no_direct_one(tmp_path, caplog):
    content = ":a a skos:Concept . :b a skos:Concept ; skos:broaderTransitive :a . [] a skos:Concept ."
    content += " :c skos:broader :b ; skos:broaderTransitive :a, :b ."
    assert shape(read(tmp_path, "a.ttl", PREFIXES + content)) == "a(b(c))"
    assert "1 concept(s) that have no URI" in warnings_in(caplog)


def test_a_subproperty_of_broader_or_narrower_is_a_link(tmp_path):
    content = "@prefix iso: <http://purl.org/iso25964/skos-thes#> . :in rdfs:subPropertyOf iso:broaderPartitive ."
    content += " :a a skos:Concept ; iso:narrowerInstantial :b . :b a skos:Concept . :c a skos:Concept ; :in :b ."
    assert shape(read(tmp_path, "a.ttl", PREFIXES + content)) == "a(b(c))"


@pytest.mark.parametrize(
    ("axioms", "expected", "is_reported"),
    [
        (":X owl:equivalentClass :A . :C rdfs:subClassOf :X .", "P(A(C), B)", False),
        (":A owl:equivalentClass :X .", "P(A, B)", False),
        (":X owl:equivalentClass [ owl:unionOf (:A :B) ] .", "P(A, B, X(A, B))", False),
        (":X owl:disjointUnionOf (:A :B) .", "P(A, B, X(A, B))", False),
        (":X rdfs:subClassOf [ owl:unionOf (:A :B) ] .", "P(A, B, X)", False),
        (":X owl:equivalentClass [ owl:intersectionOf ([ owl:intersectionOf (:A) ] :B) ] .", "P(A(X), B(X))", False),
        (":X owl:equivalentClass [ owl:complementOf :A ] .", "P(A, B), X", True),
        (":X rdfs:subClassOf [ owl:unionOf (:A :P) ] .", "P(A, B), X", True),
    ],
)
def test_a_class_that_others_define_is_placed_or_reported(tmp_path, caplog, axioms, expected, is_reported):
    content = ":P a owl:Class . :A a owl:Class ; rdfs:subClassOf :P . :B rdfs:subClassOf :P . :X a owl:Class . "
    taxonomy = read(tmp_path, "a.ttl", PREFIXES + content + axioms)
    assert shape(taxonomy) == expected
    assert taxonomy.matches("http://example.org/X")
    assert ("top-level: 'X'" in warnings_in(caplog)) == is_reported


def test_xml_may_abbreviate_uris_and_name_its_encoding(tmp_path):
    content = xml('<!DOCTYPE rdf:RDF [<!ENTITY ex "http://example.org/">]>', "Café", "&ex;s")
    taxonomy = read(tmp_path, "a.owl", content.replace("?>", ' encoding="ISO-8859-1"?>').encode("latin-1"))
    assert (taxonomy.labels, taxonomy.names) == (["http://example.org/s"], ["Café"])


def test_a_malformed_date_makes_no_noise(tmp_path, caplog):
    content = PREFIXES + ':a a skos:Concept ; :made "soon"^^<http://www.w3.org/2001/XMLSchema#date> .'
    assert (shape(read(tmp_path, "a.ttl", content)), caplog.text) == ("a", "")


@pytest.fixture
def server():
    """The address of a loopback server, and the requests that it has had."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}/a", requests
        listener.shutdown()


def test_nothing_is_fetched(tmp_path, caplog, server):
    url, requests = server
    concept = {"@id": "http://example.org/s", "@type": SKOS + "Concept"}
    for address in (url, save(tmp_path, "other.txt", "Bags").as_uri()):
        for name, content in [
            ("a.rdf", xml(f'<!DOCTYPE x [<!ENTITY e SYSTEM "{address}">]>', "&e;")),
            ("a.rdf", xml(f'<!DOCTYPE x [<!ENTITY % e SYSTEM "{address}"> %e;]>')),
            ("a.rdf", xml(f'<!DOCTYPE x SYSTEM "{address}">')),
            ("a.json", json.dumps({"@context": address} | concept)),
            ("a.jsonld", json.dumps({"@context": [{}, [address]]} | concept)),
            ("a.jsonld", json.dumps({"@context": {"@import": address}} | concept)),
            ("a.jsonld", json.dumps({"@context": {"p": {"@id": "x:p", "@context": address}}, "p": concept})),
        ]:
            with pytest.raises(InputError, match=r"never fetched|not expanded"):
                read(tmp_path, name, content)
    assert shape(read(tmp_path, "a.ttl", PREFIXES + f":o owl:imports <{url}> . :A a owl:Class .")) == "A"
    assert "is never fetched" in warnings_in(caplog)
    assert requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.rdf", lambda: xml('<!DOCTYPE x [<!ENTITY a "x"><!ENTITY b "&a;&a;">]>', "&b;"), "'b' is not expanded"),
        ("a.rdf", lambda: xml(f'<!DOCTYPE x [<!ENTITY a "{"x" * 200}">]>', "&a;" * 400_000), "64 MiB"),
        ("a.rdf", lambda: xml("", "x" * 2**26), "64 MiB"),
        ("a.ttl.gz", lambda: gzip.compress(b" " * 2**24) * 10, "unpacks to more than"),
        ("a.ttl", lambda: PREFIXES + "".join(f":n{n} skos:broader :n{n + 1} .\n" for n in range(101)), "100 levels"),
        ("a.ttl", lambda: PREFIXES + ":a :p " + "[ :p " * 5000, "not valid Turtle"),
        ("a.ttl", lambda: PREFIXES + ":a a skos:Concept .\n:b nope:c :d .", "line 8: not valid Turtle"),
        ("a.ttl", lambda: PREFIXES + ":a :b :c .", "no SKOS concepts and no OWL classes"),
        ("a.owl", lambda: '<Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', "Save it as RDF/XML or Turtle"),
    ],
)
def test_limits_and_wrong_files_are_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, content())


def test_rdflib_is_imported_only_for_rdf():
    code = "import sys, htc_gym.datasets.loading; print('rdflib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
