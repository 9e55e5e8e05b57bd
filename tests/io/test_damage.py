import contextlib
import gzip
import io
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import InputError
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.taxonomies import read_taxonomy
from htc_gym.io.word_vectors import read_word_vectors
from htc_gym.utils import limits
from tests.helpers import damaged
from tests.io.reading import CASES, book
from tests.io.samples import DOCUMENTS, TAXONOMIES, save

MORE = {"a.svm": "A,B 1:0.5 3:2\n 2:1\nC\n", "a.csv.gz": gzip.compress(DOCUMENTS["plain.csv"].encode(), mtime=0)}
MORE |= {
    name: (CASES / name).read_bytes()[:400].rpartition(b"\n")[0]
    for name in (
        "annif.tsv",
        "column-per-label.csv",
        "labelstudio-taxonomy.csv",
        "multihot.csv",
        "spacy-cats.jsonl",
        "xmc-header.svm",
    )
}
MORE |= {
    "a.arff": "@relation a\n@attribute a real\n@attribute b {x,y}\n@attribute c hierarchical 1,1/2\n"
    "@data\n1,x,1/2\n{0 2,2 1}\n",
    "tasks.json": '[{"data": {"text": "a"}, "annotations": [{"result": [{"value": {"taxonomy": [["b", "c"]]}}]}]}]',
    "months.xlsx": book(
        ["B1:C1"], Jan=[["text", "category"], ["a", 1.5]], Feb=[["text", "category"], ["b", "c", "=A1"]]
    ),
}
EDGES = {"a.taxonomy": "Root\ta\tb\na\tc\n", "edges.txt": "a b\nb c\n"}


def rezipped(content, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(result := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "worksheets/sheet" in name else old.read(name))
    return result.getvalue()


def damage(folder, name, content, data):
    if name.endswith(".xlsx") and data.draw(st.booleans()):
        return save(folder, name, rezipped(content, lambda sheet: damaged(data, sheet)))
    return save(folder, name, damaged(data, content if isinstance(content, bytes) else content.encode()))


@pytest.mark.slow
@pytest.mark.parametrize("name", DOCUMENTS | MORE)
@settings(max_examples=60)
@given(st.data())
def test_damaged_documents_give_a_corpus_or_an_input_error(tmp_path, name, data):
    path = damage(tmp_path, name, (DOCUMENTS | MORE)[name], data)
    with contextlib.suppress(InputError):
        corpus = read_corpus(path)
        assert corpus.train.gold.shape == (len(corpus.train.documents), len(corpus.taxonomy))
    with contextlib.suppress(InputError):
        assert all(read_rows(path, labelled=False).documents.ids)


@pytest.mark.slow
@pytest.mark.parametrize("name", TAXONOMIES | EDGES)
@settings(max_examples=60)
@given(st.data())
def test_a_damaged_taxonomy_gives_one_or_an_input_error(tmp_path, name, data):
    with contextlib.suppress(InputError):
        assert all(read_taxonomy(damage(tmp_path, name, (TAXONOMIES | EDGES)[name], data)).labels)


@given(st.data())
def test_damaged_word_vectors_give_one_size_or_an_input_error(tmp_path, data):
    with contextlib.suppress(InputError):
        found = read_word_vectors(damage(tmp_path, "a.vec", "2 2\na 1 2\nb 3 4\n", data), {"a", "b"}, str.split)
        assert len({len(vector) for vector in found.values()}) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [
        (read_taxonomy, "a.txt", lambda: "".join(f"{n}\n" for n in range(limits.LABELS + 1)), "500,000 labels"),
        (read_taxonomy, "a.txt", lambda: "".join(f"{n}\t{n + 1}\n" for n in range(5000)), "100 levels deep"),
        (read_corpus, "a.csv", lambda: "text,labels\na," + " > ".join("a" * 50_000), "100 levels deep"),
        (
            read_corpus,
            "a.csv",
            lambda: "text,labels\n" + "a" * limits.LINE_CHARACTERS + ",b",
            "line 2: the line is longer",
        ),
        (read_corpus, "a.jsonl", lambda: '{"text": ' + "[" * 300 + "]" * 300 + "}", "nested more than 256"),
        (read_corpus, "a.json", lambda: '[{"data": ' + "[" * 100_000, "nested more than 256"),
        (read_corpus, "a.arff", lambda: "@attribute a hierarchical " + "/".join("a" * 200), "100 levels deep"),
        (read_corpus, "a.arff", lambda: "@attribute a real\n" * 20_000, "16,384 columns"),
        (read_corpus, "a.tsv", lambda: "a\t<a:b>\n" + "a" * (limits.LINE_CHARACTERS + 1), "line 2: the line is longer"),
        (read_taxonomy, "a.json", lambda: "[" * 100_000, "nested more than 256"),
        (read_taxonomy, "a.yaml", lambda: "- " * 2000 + "a", "nested more than 256"),
        (read_taxonomy, "a.yaml", lambda: "&a [*a]", "nested more than 256"),
        (
            read_taxonomy,
            "a.yaml",
            lambda: "a0: &0 x\n" + "".join(f"a{n + 1}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(12)),
            "values",
        ),
        (read_corpus, "a.csv.gz", lambda: gzip.compress(b"a" * 2**24) * 200, "unpacks to more than"),
    ],
)
def test_each_limit_is_refused_by_name(tmp_path, read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}.*the limit"):
        read(save(tmp_path, name, content()))


def test_a_workbooks_entities_are_not_expanded(tmp_path):
    content = rezipped(DOCUMENTS["sheet.xlsx"], lambda sheet: b'<!DOCTYPE x [<!ENTITY e "text">]>' + sheet)
    with pytest.raises(InputError, match="EntitiesForbidden"):
        read_corpus(save(tmp_path, "a.xlsx", content))
