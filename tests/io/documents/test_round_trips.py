"""A random corpus, written in each format, reads back the same."""

import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import Taxonomy
from htc_gym.io.documents.corpus_files import read_corpus
from tests.io.reading import book, labelled, labels_by_text, table
from tests.io.samples import save

NAMES = st.text("abZ\u00e9\u0416", min_size=2, max_size=5)
WORDS = st.text("abc7\u00e9\u51ac\U0001f600,;|\"'=", min_size=1, max_size=6)


@st.composite
def corpora(draw, flat=False, one_path=False, explicit_none=True):
    """Each text with its paths, which are None if it is not labelled yet."""
    paths = draw(
        st.lists(st.lists(NAMES, min_size=1, max_size=1 if flat else 3).map(tuple), min_size=3, max_size=5, unique=True)
    )
    labels = st.lists(
        st.sampled_from(paths), min_size=int(not explicit_none), max_size=1 if one_path else 3, unique=True
    )
    rows = [[path] for path in paths] + draw(st.lists(st.none() | labels, max_size=10))
    return {f"some text {at} {' '.join(draw(st.lists(WORDS, max_size=3)))}".strip(): row for at, row in enumerate(rows)}


def ids(row):
    return row and [" > ".join(path) for path in row]


def all_ids(corpus):
    return sorted({label for row in corpus.values() for label in ids(row) or []})


def records(corpus):
    return [{"text": text, "labels": ids(row)} for text, row in corpus.items()]


def cells(corpus):
    return [
        ["text", "labels"],
        *([text, "[]" if row == [] else " | ".join(ids(row) or [])] for text, row in corpus.items()),
    ]


def levels(corpus):
    rows = ([text, *(row[0] if row else ()), "", "", ""][:4] for text, row in corpus.items())
    return [["Description", "Category", "Subcategory 1", "Subcategory 2"], *rows]


def bits(corpus, row):
    return None if row is None else [int(label in ids(row)) for label in all_ids(corpus)]


def marks(corpus):
    rows = ([text, *(bits(corpus, row) or [""] * len(all_ids(corpus)))] for text, row in corpus.items())
    return table([["text", *all_ids(corpus)], *rows])


def cats(corpus):
    scores = (dict(zip(all_ids(corpus), bits(corpus, row) or [], strict=False)) for row in corpus.values())
    return "\n".join(json.dumps({"text": text, "cats": row}) for text, row in zip(corpus, scores, strict=True))


def tasks(corpus):
    def annotations(row):
        return [] if row is None else [{"result": [{"from_name": "t", "value": {"taxonomy": row}}] if row else []}]

    return json.dumps(
        [{"data": {"text": text}, "annotations": annotations(row)} for text, row in corpus.items()], indent=1
    )


def task_table(corpus):
    rows = ([1, text, "" if row is None else json.dumps([{"taxonomy": row}])] for text, row in corpus.items())
    return table([["annotator", "text", "choice"], *rows])


def lines(form):
    return lambda corpus: "".join(form(text, ids(row) or []) + "\n" for text, row in corpus.items())


def parquet(corpus):
    pd.DataFrame(records(corpus)).to_parquet(content := io.BytesIO())
    return content.getvalue()


PLAIN = {"flat": True, "explicit_none": False}
ONE_PATH = {"one_path": True, "explicit_none": False}
WRITERS = {
    "lines.jsonl": (lambda corpus: "\n".join(map(json.dumps, records(corpus))), {}),
    "array.json": (lambda corpus: json.dumps(records(corpus), ensure_ascii=False), {}),
    "table.parquet": (parquet, {}),
    "cells.csv": (lambda corpus: table(cells(corpus)), {}),
    "cells.tsv": (lambda corpus: table(cells(corpus), "\t").encode("utf-16"), {}),
    "pandas.csv": (lambda corpus: pd.DataFrame(records(corpus)).to_csv(), {}),
    "levels.csv": (lambda corpus: table(levels(corpus), ";"), ONE_PATH),
    "months.xlsx": (lambda corpus: book(Jan=levels(corpus)[:3], Feb=levels(corpus)[:1] + levels(corpus)[3:]), ONE_PATH),
    "marks.csv": (marks, {}),
    "cats.jsonl": (cats, {}),
    "tasks.json": (tasks, {}),
    "tasks.csv": (task_table, {}),
    "fasttext.txt": (lines(lambda text, row: "".join(f"__label__{label} " for label in row) + text), PLAIN),
    "libmultilabel.txt": (lines(lambda text, row: f"{' '.join(row)}\t{text}"), PLAIN),
}


def expected(corpus, spell=str):
    return {text: row and sorted(map(spell, ids(row))) for text, row in corpus.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=30)
@given(st.data())
def test_texts_and_labels(tmp_path, name, data):
    write, shape = WRITERS[name]
    corpus = data.draw(corpora(**shape))
    assert labelled(tmp_path, name, write(corpus)) == expected(corpus)


@settings(max_examples=30)
@given(corpora(**PLAIN))
def test_annif(tmp_path, corpus):
    content = lines(lambda text, row: f"{text}\t" + " ".join(f"<http://a.org/{label}>" for label in row))(corpus)
    assert labelled(tmp_path, "a.tsv", content) == expected(corpus, "http://a.org/{}".format)


@settings(max_examples=30)
@given(corpora(flat=True))
def test_multi_hot(tmp_path, corpus):
    content = json.dumps([{"text": text, "labels": bits(corpus, row)} for text, row in corpus.items()])
    assert labelled(tmp_path, "a.json", content, Taxonomy(("", label) for label in all_ids(corpus))) == expected(corpus)


@pytest.mark.parametrize("name", ["from-0.svm", "from-1.svm", "counts.txt", "clus.arff"])
@settings(max_examples=30)
@given(corpora(explicit_none=False), st.randoms())
def test_vectors(tmp_path, name, corpus, random):
    vectors = [[random.choice([0.5, -2, 3]), random.choice([0, 1]), 4] for _ in corpus]
    rows = [["/".join(path) for path in row or []] for row in corpus.values()]
    hierarchy = sorted({label for row in rows for label in row})
    if name == "clus.arff":
        top = (
            "@RELATION r\n" + "@ATTRIBUTE x numeric\n" * 3 + f"@ATTRIBUTE c hierarchical {','.join(hierarchy)}\n@DATA\n"
        )
        body = [",".join([*map(str, vector), "@".join(row) or "?"]) for vector, row in zip(vectors, rows, strict=True)]
    else:
        top = f"{len(rows)} 3 {len(hierarchy)}\n" if name == "counts.txt" else ""
        features = [" ".join(f"{at}:{x}" for at, x in enumerate(one, name == "from-1.svm") if x) for one in vectors]
        body = [f"{','.join(row)} {one}" for row, one in zip(rows, features, strict=True)]
    taxonomy = None if name == "clus.arff" else Taxonomy(("", label) for label in hierarchy)
    found = read_corpus(save(tmp_path, name, top + "\n".join(body)), taxonomy)
    assert labels_by_text(found) == {str(at): sorted(row) or None for at, row in enumerate(rows)}
    assert found.train.documents.vectors.toarray().tolist() == [vectors[int(at)] for at in found.train.documents.ids]
