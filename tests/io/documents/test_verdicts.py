"""Exports in which a row is a verdict on a document."""

import json

import pytest

from htc_gym import Taxonomy
from htc_gym.io.documents import stream
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions
from tests.helpers import succeed
from tests.io.reading import CASES, labelled, labels_by_text, offered, table, to_predict
from tests.io.samples import save


def counts(name, **options):
    found = list(labels_by_text(read_corpus(CASES / name, options=ReadOptions(**options))).values())
    return {str(labels): found.count(labels) for labels in found}


@pytest.mark.parametrize("options", [{}, {"label_column": "label"}])
def test_prodigys_rejections_are_no_positives(options):
    assert counts("prodigy-binary.jsonl", **options) == {"['BILLING']": 3, "[]": 4, "None": 1}


@pytest.mark.parametrize("options", [{}, {"label_column": "accept"}])
def test_prodigys_choices_count_only_if_accepted(options):
    assert counts("prodigy-choice.jsonl", **options) == {"['BILLING']": 4, "['SHIPPING']": 3, "None": 2}


VERDICTS = [
    ("both", "a", "accept"),
    ("not a", "a", "reject"),
    ("neither", "a", "reject"),
    ("changed", "a", "accept"),
    ("both", "b", "accept"),
    ("neither", "b", "reject"),
    ("changed", "a", "reject"),
    ("changed", "b", "accept"),
]
MEANT = {"both": ["a", "b"], "not a": None, "neither": [], "changed": ["b"]}


def test_the_verdicts_on_one_text_make_one_document_however_far_apart(tmp_path, monkeypatch):
    content = table([("text", "label", "answer"), *VERDICTS])
    assert labelled(tmp_path, "a.csv", content) == MEANT
    assert labelled(tmp_path, "a.csv", content, Taxonomy(("", label) for label in "abc")) == MEANT | {"neither": None}
    monkeypatch.setattr(stream, "_BATCH", 2)
    assert [row for part in stream.RowStream(tmp_path / "a.csv") for row in part.labels] == [["a", "b"], [], [], ["b"]]
    assert len(to_predict(tmp_path / "a.csv")) == len(VERDICTS)


def test_yes_and_no_may_be_verdicts_or_not(tmp_path):
    rows = [(text, label, {"accept": "Yes", "reject": "no"}[reply]) for text, label, reply in VERDICTS]
    content = table([("text", "label", "Correct"), *rows])
    assert offered(lambda: labelled(tmp_path, "a.csv", content)) == [
        {"verdict_column": [word]} for word in ("Correct", "none")
    ]
    assert labelled(tmp_path, "a.csv", content, verdict_column="Correct") == MEANT
    assert labelled(tmp_path, "a.csv", content, verdict_column="none")["not a"] == ["a"]


def test_replies_with_no_other_label_are_the_labels(tmp_path):
    for yes, no in (("yes", "no"), ("accept", "reject")):
        content = f"question,answer\nis it red,{yes}\nis it big,{no}\nis it new,{no}\n"
        assert labelled(tmp_path, "a.csv", content) == {"is it red": [yes], "is it big": [no], "is it new": [no]}


def test_a_runs_verdict_column_holds_for_later_files(tmp_path):
    rows = [(f"{word} number {at}", word, "approved") for at in range(9) for word in ("boots", "totes")]
    data = save(tmp_path, "a.csv", table([("text", "label", "status"), *rows]))
    succeed("train", data, "--verdict-column", "status", "--agent", "svm", "--out", tmp_path / "run")
    new = save(tmp_path, "b.csv", "text,label,status\nnew boots,boots,approved\nnew totes,boots,rejected\n")
    assert json.loads(succeed("evaluate", tmp_path / "run", new, "--json").stdout)["exact_match"] == 1


def test_label_studios_csv_gives_what_its_json_does(tmp_path):
    _, *rows = [line.split(",") for line in (CASES / "two-annotators.csv").read_text().splitlines()]
    tasks = {}
    for _, _, _, task, _, label, text, time in rows:
        result = [{"from_name": "sentiment", "value": {"choices": [label]}}]
        tasks.setdefault(task, {"id": task, "data": {"text": text}, "annotations": []})
        tasks[task]["annotations"].append({"result": result, "updated_at": time})
    corpus = read_corpus(CASES / "two-annotators.csv")
    assert len(corpus) == 20
    assert labels_by_text(corpus) == labelled(tmp_path, "a.json", json.dumps(list(tasks.values())))


def test_the_latest_annotation_with_a_label_stands(tmp_path):
    header = "id,annotation_id,annotator,text,label,updated_at\n"
    content = header + "1,1,1,x,late,2026-03-01\n1,2,2,x,early,2026-01-01\n1,3,3,x,,2026-05-01\n"
    assert labelled(tmp_path, "a.csv", content) == {"x": ["late"]}
