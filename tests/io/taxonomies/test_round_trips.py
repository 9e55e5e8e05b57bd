"""A random taxonomy is written in each format and read back, whole and then damaged."""

import contextlib
import csv
import io
import json
from typing import NamedTuple

import pytest
import rdflib
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from rdflib import OWL, RDF, RDFS, SKOS, Literal, URIRef

from htc_gym import InputError
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from tests.helpers import damaged
from tests.io.samples import save, workbook
from tests.io.taxonomies.trees import read

NAMES = st.sampled_from(["Shoes", "Café", "R&D", "Food, Drink", "TV/Film", "It's", "Größe", "日本", 'A "B" C', "No"])
PROSE = st.sampled_from(["", "Plain words.", 'With "quotes", commas; and more', "Größe <b> & 日本"])


class Label(NamedTuple):
    code: str
    path: tuple[str, ...]
    description: str
    synonyms: tuple[str, ...]

    @property
    def name(self):
        return self.path[-1]


@st.composite
def trees(draw):
    """Labels in depth-first order, of which the first has a child. Names repeat, but not among siblings."""

    def below(code, path):
        least = 1 if code in ("", "1") else 0
        names = draw(st.lists(NAMES, min_size=least, max_size=3 if len(path) < 3 else 0, unique=True))
        for number, name in enumerate(names, 1):
            synonyms = draw(st.lists(st.sampled_from(["one", "two, three", "é"]), unique=True))
            yield Label(f"{code}{number}", (*path, name), draw(PROSE), tuple(sorted(synonyms)))
            yield from below(f"{code}{number}", (*path, name))

    return list(below("", ()))


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def table(tree, titles, cells):
    rows = [[*cells(label), label.description, "|".join(label.synonyms)] for label in tree]
    return [[*titles, "description", "synonyms"], *rows]


def links(tree):
    return table(tree, ["parent", "child", "name"], lambda label: [label.code[:-1], label.code, label.name])


def codes(tree):
    return table(tree, ["Code", "Title"], lambda label: [label.code, label.name])


def in_column(label):
    return [label.name if depth == len(label.path) else "" for depth in (1, 2, 3)]


def node(label, children):
    return {"name": label.name, "description": label.description, "synonyms": [*label.synonyms], "children": children}


def nodes(tree, code=""):
    return [node(label, nodes(tree, label.code)) for label in tree if label.code[:-1] == code]


def records(tree):
    children = {label: [other.code for other in tree if other.code[:-1] == label.code] for label in tree}
    return [{"id": label.code} | node(label, children[label]) for label in tree]


def obo(tree):
    return "".join(
        f"[Term]\nid: T:{label.code}\nname: {label.name}\ndef: {json.dumps(label.description, ensure_ascii=False)} []\n"
        + "".join(f'synonym: "{synonym}" EXACT []\n' for synonym in label.synonyms)
        + f"is_a: T:{label.code[:-1]}\n" * (len(label.code) > 1)
        for label in tree
    )


def rdf(tree, syntax, is_owl=False):
    graph = rdflib.Graph(store="SimpleMemory")
    for row, label in enumerate(tree):
        uri, parent = (URIRef(f"http://example.org/{code}") for code in (label.code, label.code[:-1]))
        graph.add((uri, RDF.type, OWL.Class if is_owl else SKOS.Concept))
        graph.add((uri, RDFS.label if is_owl else SKOS.prefLabel, Literal(label.name, "en")))
        graph.add((uri, RDFS.comment if is_owl else SKOS.definition, Literal(label.description)))
        for synonym in label.synonyms:
            graph.add((uri, SKOS.altLabel, Literal(synonym, "en")))
        if len(label.code) > 1:
            either_way = (uri, SKOS.broader, parent) if row % 2 else (parent, SKOS.narrower, uri)
            graph.add((uri, RDFS.subClassOf, parent) if is_owl else either_way)
    return graph.serialize(format=syntax)


def lines(form):
    return lambda tree: "".join(form(label) + "\n" for label in tree)


WITH_DETAILS = {
    "links.tsv": lambda tree: as_csv(links(tree), "\t"),
    "links.xlsx": lambda tree: workbook(links(tree)),
    "codes.csv": lambda tree: as_csv(codes(tree), ";"),
    "levels.csv": lambda tree: as_csv(table(tree, ["l1", "l2", "l3"], lambda label: (*label.path, "", "")[:3])),
    "columns.csv": lambda tree: as_csv(table(tree, ["Level 1", "Level 2", "Level 3"], in_column)),
    "nodes.json": lambda tree: json.dumps(nodes(tree)),
    "nodes.yaml": lambda tree: yaml.safe_dump(nodes(tree)),
    "shopify.yml": lambda tree: yaml.safe_dump(records(tree)),
    "terms.obo": obo,
    "skos.ttl": lambda tree: rdf(tree, "turtle"),
    "skos.nt": lambda tree: rdf(tree, "nt"),
    "skos.rdf": lambda tree: rdf(tree, "xml"),
    "skos.jsonld": lambda tree: rdf(tree, "json-ld"),
    "classes.owl": lambda tree: rdf(tree, "xml", is_owl=True),
}
NAMES_ONLY = {
    "indented.txt": lines(lambda label: "  " * len(label.path) + label.name),
    "bullets.md": lines(lambda label: "\t" * (len(label.path) - 1) + "- " + label.name),
    "numbered.txt": lines(lambda label: f"{'.'.join(label.code)} {label.name}"),
    "paths.txt": lines(lambda label: " > ".join(label.path)),
    "tight.txt": lines(lambda label: "::".join(label.path)),
    "shopify.txt": lines(lambda label: f"gid://shop/{label.code:4} : {' > '.join(label.path)}"),
    "outline.csv": lambda tree: as_csv(map(in_column, tree)),
}
WRITERS = WITH_DETAILS | NAMES_ONLY


def contents(taxonomy):
    parents = {child: parent for parent, child in taxonomy.edges}

    def path(label):
        return (*path(parents[label]), taxonomy.names[taxonomy.index[label]]) if label else ()

    synonyms = [tuple(sorted(names)) for names in taxonomy.synonyms]
    return sorted(zip(map(path, taxonomy.labels), taxonomy.descriptions, synonyms, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20)
@given(trees())
def test_a_random_tree_reads_back_and_is_stored_whole(tmp_path, name, tree):
    taxonomy = read(tmp_path, name, WRITERS[name](tree))
    expected = sorted(label[1:] if name in WITH_DETAILS else (label.path, "", ()) for label in tree)
    assert taxonomy.is_tree
    assert contents(taxonomy) == expected
    assert contents(load_taxonomy(save(tmp_path, "stored.tsv", dump_taxonomy(taxonomy)))) == expected


@given(st.lists(NAMES, min_size=1))
def test_a_random_annif_vocabulary_reads_back(tmp_path, names):
    uris = [f"http://example.org/p{number}" for number in range(len(names))]
    taxonomy = read(tmp_path, "a.tsv", "".join(f"<{uri}>\t{name}\n" for uri, name in zip(uris, names, strict=True)))
    assert (taxonomy.labels, taxonomy.names) == (uris, names)


SMALL = [
    Label("1", ("Shoes",), "For feet", ("one",)),
    Label("11", ("Shoes", "Boots"), "", ()),
    Label("2", ("Bags",), "", ()),
]
# Written once, since a workbook holds the time, and Hypothesis needs the same bytes for each example.
SMALL_FILES = {name: write(SMALL) for name, write in WRITERS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(st.data())
def test_a_damaged_file_gives_a_taxonomy_or_an_input_error(tmp_path, name, data):
    content = SMALL_FILES[name]
    with contextlib.suppress(InputError):
        taxonomy = read(tmp_path, name, damaged(data, content if isinstance(content, bytes) else content.encode()))
        assert load_taxonomy(save(tmp_path, "stored.tsv", dump_taxonomy(taxonomy))).edges == taxonomy.edges
