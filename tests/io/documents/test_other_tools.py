"""The files that other tools write, and the encodings and JSON that they write them in."""

import json

import numpy as np
import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.io import text
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.documents.stream import read_rows
from htc_gym.io.options import ReadOptions
from tests.io.reading import labelled, labels_by_text
from tests.io.samples import save

ARFF = """%% made for the tests
@RELATION toy
@ATTRIBUTE 'a size' NUMERIC
@attribute colour {red, 'dark blue'}
@ATTRIBUTE class hierarchical %s
@DATA
"""


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("Yes", "No"), ("x", "-"), ("\u2713", "-")]
)
def test_a_column_for_each_label(tmp_path, yes, no):
    content = f"comment_text,year,a,b > c,d\none thing,1990,{yes},{yes},\ntwo things,1991,{no},{no},{no}\n"
    content += f"three things,1992,,,\nfour things,1993,,,{yes}\n"
    expected = {"one thing": ["a", "b > c"], "two things": [], "three things": None, "four things": ["d"]}
    assert labelled(tmp_path, "a.csv", content) == expected


def test_a_stray_value_in_such_a_column_is_refused(tmp_path):
    content = "text,a,b\n" + "".join(f"row {n},{n % 2},{1 - n % 2}\n" for n in range(20)) + "last,2,0\n"
    with pytest.raises(InputError, match="line 22: the column 'a' is for one label"):
        labelled(tmp_path, "a.csv", content)


def test_a_taxonomy_says_which_columns_are_labels(tmp_path):
    content = "text,a,b,in_stock\none,1,0,1\ntwo,0,1,1\nthree,0,1,0\n"
    assert labelled(tmp_path, "a.csv", content, Taxonomy([("", "a"), ("", "b")]))["one"] == ["a"]


def test_one_column_of_0_and_1_is_two_labels(tmp_path):
    assert labelled(tmp_path, "a.csv", "text,target,seen\none,1,0\ntwo,0,1\n") == {"one": ["1"], "two": ["0"]}
    content = '{"text": "one", "labels": [0, 1]}\n{"text": "two", "labels": [1]}\n'
    assert labelled(tmp_path, "a.jsonl", content) == {"one": ["0", "1"], "two": ["1"]}


@pytest.mark.parametrize("cell", ["[1, 0, 1]", "[1 0 1]", "[1. 0. 1.]", "[True, False, True]", "1 0 1", "1|0|1"])
def test_multi_hot_cells_take_a_taxonomys_labels_in_order(tmp_path, cell):
    content = f'text,labels\none,"{cell}"\ntwo,\n'
    assert labelled(tmp_path, "a.csv", content) == {"one": ["0", "2"], "two": None}
    assert labelled(tmp_path, "a.csv", content, Taxonomy(("", label) for label in "zyx"))["one"] == ["x", "z"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,labels\na,1 0 0\nb,0 1 0\nc,0 0\n", "line 4: expected 3 values of 0 or 1"),
        ("a.svm", "1,0,0 1:1\n0,1,0 2:1\n", "only 0 and 1, several times a row"),
        ("a.jsonl", '{"text": "a", "cats": {"b": "n/a"}}', "'b' must have a score from 0 to 1"),
        ("a.json", '[{"data": {"text": "a"}, "annotations": [3]}]', "expected a list of `annotations`"),
        ("a.tsv", "a\t<http://a/1>\n" * 20 + "b\tfruit\n", "line 21: expected URIs"),
        ("a.arff", "@relation a\n@attribute a numeric\n@attribute b {0,1}\n@data\n1,0\n", "only Clus's kind"),
        ("a.arff", ARFF % "a" + "1,red\n", "line 7: 2 values for 3 attributes"),
        ("a.arff", ARFF % "a" + "1,green,a\n", "'green' is not among the values of 'colour'"),
        ("a.arff", ARFF % "a" + "nan,red,a\n", "must be a finite number"),
        ("a.arff", "% nothing\n", "the file is empty"),
        ("a.arff", ARFF % "a" + "{0 1, 0 2, 2 a}\n", "line 7: attribute 0 must be given once"),
        ("a.arff", ARFF % "a" + "{0 1, 2 a}, {3}\n", "line 7: the row ends in a weight"),
        ("a.arff", ARFF % "a" + "1,red,b\n", "line 7: unknown label 'b'"),
        ("a.json", '[\n{"text": "a", "labels": ["b"]},\n{"text": oops}\n]', "line 3: not valid JSON"),
        ("a.json", '[{"text": "a", "labels": ["b"]},\n{"text": "c", "labels": ["b"]}', "not valid JSON"),
        ("a.json", '[{"text": "a", "labels": ["b"]}]\n[{"text": "c"}]', "not valid JSON"),
    ],
)
def test_bad_input_names_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        labelled(tmp_path, name, content)


def test_spacys_training_pairs_and_cats_in_a_cell(tmp_path):
    pairs = [["one", {"cats": {"a": True, "b": False}}], ["two", {"cats": {"a": 0.1, "b": 0.9}}]]
    assert labelled(tmp_path, "a.json", json.dumps(pairs)) == {"one": ["a"], "two": ["b"]}
    assert labelled(tmp_path, "a.csv", "text,cats\none,\"{'a': 1.0, 'b': 0.0}\"\n") == {"one": ["a"]}


def annotation(cancelled=False, truth=False, **controls):
    kinds = {name: "taxonomy" if isinstance(labels[0], list) else "choices" for name, labels in controls.items()}
    result = [{"from_name": name, "type": kind, "value": {kind: controls[name]}} for name, kind in kinds.items()]
    return {"result": result, "was_cancelled": cancelled, "ground_truth": truth}


TASKS = [
    {
        "id": number,
        "data": {"text": name, "label": "imported"},
        "annotations": done,
        "predictions": [annotation(mood=["x"])],
    }
    for number, (name, done) in enumerate(
        {
            "both": [annotation(mood=["glad"], topic=[["Food", "Fruit"]])],
            "disputed": [annotation(truth=True, mood=["sad"]), annotation(mood=["glad"])],
            "skipped": [annotation(cancelled=True, mood=["sad"])],
            "waiting": [],
            "nothing": [annotation()],
        }.items()
    )
]


def test_label_studios_json(tmp_path, caplog):
    expected = {"both": ["Food > Fruit", "glad"], "disputed": ["sad"], "skipped": None, "waiting": None, "nothing": []}
    assert labelled(tmp_path, "a.json", json.dumps(TASKS, indent=2)) == expected
    assert "joined the labels of the controls 'mood', 'topic'" in caplog.text
    assert "annotations differ on 1 task(s)" in caplog.text
    assert labelled(tmp_path, "a.json", json.dumps(TASKS), label_column="mood") == expected | {"both": ["glad"]}
    assert labelled(tmp_path, "a.json", json.dumps(TASKS[0])) == {"both": expected["both"]}
    with pytest.raises(InputError, match="Did you mean 'mood'"):
        labelled(tmp_path, "a.json", json.dumps(TASKS), label_column="moods")


def test_label_studios_flat_exports_with_a_control_of_any_name(tmp_path):
    shared = {"annotator": 1, "created_at": "2024-01-01", "lead_time": 2}
    answers = {"one": "glad", "two": {"choices": ["glad", "sad"]}}
    rows = [
        {"id": at, "annotation_id": at, "text": name, "mood": answers[name]} | shared for at, name in enumerate(answers)
    ]
    assert labelled(tmp_path, "a.json", json.dumps(rows)) == {"one": ["glad"], "two": ["glad", "sad"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'title\t<http://a/1> <http://a/2>\n"open\t\n'),
        ("a.txt", 'title\t<http://a/1>\t<http://a/2>\n"open\n'),
        ("a.csv", 'text,subject_uris\ntitle,http://a/1 http://a/2\n"""open",\n'),
        (
            "a.jsonl",
            '{"text": "title", "subjects": [{"uri": "http://a/1"}, {"uri": "http://a/2"}]}\n{"text": "\\"open"}',
        ),
    ],
)
def test_annifs_corpora(tmp_path, name, content):
    assert labelled(tmp_path, name, content) == {"title": ["http://a/1", "http://a/2"], '"open': None}


@pytest.mark.parametrize(
    ("hierarchy", "labels", "edges"),
    [
        ("1,1/2,3", ["1/2", "3"], [("", "1"), ("1", "1/2"), ("", "3")]),
        ("root/a,root/b,a/c,b/c", ["c", "b"], [("", "a"), ("", "b"), ("a", "c"), ("b", "c")]),
    ],
)
def test_arff_trees_and_dags_dense_and_sparse(tmp_path, hierarchy, labels, edges):
    rows = f"1.5,'dark blue',{'@'.join(labels)} % note\n?,red,?\n{{0 2, 2 {labels[0]}}}\n"
    corpus = read_corpus(save(tmp_path, "a.arff", ARFF % hierarchy + rows))
    assert corpus.taxonomy.edges == edges
    assert labels_by_text(corpus) == {"0": sorted(labels), "1": None, "2": labels[:1]}
    assert corpus.train.documents.vectors.toarray().tolist() == [[1.5, 0, 1], [2, 1, 0]]


def test_arff_as_people_type_it(tmp_path):
    content = r"""@relation toy % a note
        @attribute place{"a, b", 'it\'s 5 %', 5'UTR, 3'UTR} % {not, values}
        @attribute class hierarchical 1, 1/2 % the tree's paths, with/without spaces
        @data
        "a, b", 1 % Ann's row
        'it\'s 5 %',1/2
        {0\t3'UTR, 1 '1/2'}
        {0 'a, b',  1  1}
        """.replace("\\t", "\t")
    corpus = read_corpus(save(tmp_path, "a.arff", content))
    assert corpus.taxonomy.edges == [("", "1"), ("1", "1/2")]
    assert labels_by_text(corpus) == {"0": ["1"], "1": ["1/2"], "2": ["1/2"], "3": ["1"]}
    assert corpus.train.documents.vectors.toarray().tolist() == np.eye(4)[[0, 1, 3, 0]].tolist()


@pytest.mark.parametrize(("old", "new"), [("red, 'dark blue'", "'dark blue', red"), ("a size", "a weight")])
def test_an_arff_file_whose_columns_mean_something_else_is_refused(tmp_path, old, new):
    content = ARFF % "a" + "1,red,a\n"
    remembered = read_corpus(save(tmp_path, "train.arff", content)).text_columns
    other = save(tmp_path, "test.arff", content.replace(old, new))
    for read in (lambda: read_corpus(tmp_path), lambda: read_rows(other, labelled=False, remembered=remembered)):
        with pytest.raises(InputError, match=r"test\.arff: its features are not those of the training file"):
            read()


def test_all_svmlight_files_of_a_corpus_and_later_ones_count_alike(tmp_path):
    train, test = save(tmp_path, "train.svm", "a 1:5\n"), save(tmp_path, "test.svm", "a 0:3 1:4\n")
    corpus = read_corpus(tmp_path)
    assert corpus.train.documents.vectors.toarray().tolist() == [[0, 5]]
    assert read_rows(train, remembered=corpus.text_columns).documents.vectors.toarray().tolist() == [[0, 5]]
    from_one = read_corpus(train).text_columns
    with pytest.raises(InputError, match="--first-index 0"):
        read_rows(test, remembered=from_one)
    assert read_rows(test, ReadOptions(first_index=0), remembered=from_one).documents.vectors.shape == (1, 2)


def test_a_line_of_counts_is_checked(tmp_path, caplog):
    assert labelled(tmp_path, "train.txt", "3 9 2\n0 1:1\n0,1 0:1\n") == {"0": ["0"], "1": ["0", "1"]}
    assert "announces 3 documents, but it holds 2" in caplog.text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("na\u00efve pi\u00f1ata", "cp1252"),
        ("\u51ac\u306e\u6696\u304b\u3044\u30d6\u30fc\u30c4\u3092\u8cb7\u3044\u307e\u3057\u305f", "cp932"),
        ("caf\u00e9", "utf-16-le"),
        ("\x1b[1m\u00e9\x1b[0m", "utf-8"),
        ("<meta charset=koi8-r> \u00e9", "utf-8"),
    ],
)
def test_an_encoding_is_detected_from_a_line_far_down(tmp_path, monkeypatch, words, encoding):
    monkeypatch.setattr(text, "_CHUNK", 2**10)
    content = "text,label\n" + "plain words,a\n" * 500 + f"{words},a\n"
    assert words in labelled(tmp_path, "a.csv", content.encode(encoding))


def test_a_flag_overrides_the_detected_encoding(tmp_path):
    content = "text,label\ncaf\u00e9,a\n".encode("mac_roman")
    assert labelled(tmp_path, "a.csv", content, encoding="mac_roman") == {"caf\u00e9": ["a"]}
    with pytest.raises(InputError, match="it is not utf-8"):
        labelled(tmp_path, "a.csv", content, encoding="utf-8")


@pytest.mark.parametrize("form", ["[{},\n{}]", "[{}, {},]", "{}\n{}", "{},\n{},", "{} {}", "\n{}\n\n\ufeff{}"])
@pytest.mark.parametrize("extra", ['"x": 1', '"x": NaN', '"x": "a\tb\nc"', '"x": "\\udc3d"'])
def test_json_as_python_and_people_write_it(tmp_path, form, extra):
    content = form.format('{"text": "one", "labels": [1.10]}', '{"text": "two", "labels": [2], ' + extra + "}")
    rows = read_rows(save(tmp_path, "a.json", content))
    assert (rows.documents.texts, rows.labels) == (["one", "two"], [["1.10"], ["2"]])


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["eisen_GO.train.arff", "eisen_GO.valid.arff", "eisen_GO.test.arff", "eisen_GO.trainvalid.arff"], (1, 2, 3)),
        (["Enron_corr_trainvalid.arff", "Enron_corr_test.arff"], (1, 0, 2)),
    ],
)
def test_a_folder_of_clus_files_is_a_corpus(tmp_path, names, sizes):
    for count, name in enumerate(names, 1):
        save(tmp_path, name, ARFF % "root/a,root/b,a/c,b/c" + "?,red,c@a\n" * count)
    corpus = read_corpus(tmp_path)
    assert (len(corpus.train), len(corpus.dev), len(corpus.test)) == sizes
    assert not corpus.taxonomy.is_tree
