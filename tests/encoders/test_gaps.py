"""A missing number differs from a 0, from the ARFF file to the model."""

import json
import random

import numpy as np
import pytest

from htc_gym.corpus import Documents
from htc_gym.evidence.scaling import Scaler
from htc_gym.io.documents.stream import read_rows
from htc_gym.model.model import Model
from htc_gym.server.store.contents import from_contents, to_contents
from tests.helpers import succeed
from tests.io.reading import CASES
from tests.io.samples import save

HEADER = "@attribute a numeric\n@attribute b numeric\n@attribute class hierarchical gap,zero,other\n@data\n"


def documents_of(folder, rows):
    return read_rows(save(folder, "a.arff", HEADER + rows)).documents


def test_a_bare_question_mark_is_missing_and_a_declared_one_is_a_value():
    documents = read_rows(CASES / "missing.arff").documents
    assert documents.vectors.toarray().tolist() == [[0, 0, 1], [0, 1, 0]]
    assert documents.gaps.toarray().tolist() == [[True, False, False], [False, False, False]]


@pytest.mark.parametrize(
    ("row", "values", "is_gap"),
    [
        ("1,?,01", [1, 0, 0], False),
        ("'?',x,01", [0, 0, 1], True),
        ("{2 01}", [0, 1, 0], False),
        ("{0 ?, 1 ?, 2 01}", [0, 0, 0], True),
        ('{1 "?", 2 01}', [0, 1, 0], False),
    ],
)
def test_question_marks_in_dense_and_sparse_rows(tmp_path, row, values, is_gap):
    header = (CASES / "missing.arff").read_text().partition("@data")[0]
    documents = read_rows(save(tmp_path, "a.arff", f"{header}@data\n{row}\n")).documents
    assert documents.vectors.toarray().tolist() == [values]
    assert documents.gaps.toarray().tolist() == [[is_gap, False, False]]


def test_a_run_that_remembers_no_gaps_reads_as_it_was_trained():
    digest = read_rows(CASES / "missing.arff").text_columns[0]
    rows = read_rows(CASES / "missing.arff", remembered=[digest])
    assert rows.documents.vectors.toarray().tolist() == [[0, 0, 1], [0, 0, 0]]
    assert rows.documents.gaps is None
    assert rows.text_columns == [digest]


def test_gaps_stay_with_their_rows(tmp_path):
    documents = documents_of(tmp_path, "1,?,gap\n1,0,zero\n?,0,gap\n")
    assert len(set(documents.hashes())) == 3
    stored = from_contents(documents.ids, json.loads(json.dumps(list(to_contents(documents)))))
    joined = Documents.join([documents.take([0]), documents.take([1, 2])])
    assert stored.hashes().tolist() == joined.hashes().tolist() == documents.hashes().tolist()


def test_a_gap_that_training_never_met_is_a_usual_value_and_a_zero_is_not(tmp_path):
    scaler = Scaler.of_table(documents_of(tmp_path, "".join(f"{5000 + n},{n},other\n" for n in range(41))))
    gap, middle, zero = scaler.scaled(scaler.transform(documents_of(tmp_path, "?,3,?\n5020,3,?\n0,3,?\n")))
    assert np.array_equal(gap, middle)
    assert zero[0] < -5


def test_a_rare_gap_differs_from_a_zero_that_is_the_usual_value(tmp_path):
    rows = "".join(f"{n - 20},{n + 2},other\n" for n in range(41))
    scaler = Scaler.of_table(documents_of(tmp_path, rows + "?,3,gap\n"))
    gap, zero = scaler.scaled(scaler.transform(documents_of(tmp_path, "?,3,?\n0,3,?\n")))
    assert (gap - zero).tolist() == pytest.approx([0, 0, 1], abs=1e-5)


@pytest.mark.parametrize("flags", [[], ["--agent", "svm"], ["--agent", "svm", "--encoder", "lsa"]])
def test_a_model_tells_a_gap_from_a_zero(tmp_path, flags):
    draw = random.Random(0)
    rows = "".join(f"{a},{draw.gauss(1, 0.2):.3f},{label}\n" for a, label in [("?", "gap"), (0, "zero")] * 40)
    succeed("train", save(tmp_path, "a.arff", HEADER + rows), "--out", tmp_path / "run", *flags)
    printed = succeed("predict", tmp_path / "run", save(tmp_path, "b.arff", HEADER + "?,1,?\n0,1,?\n"), "--why").stdout
    assert [json.loads(line)["labels"] for line in printed.splitlines()] == [["gap"], ["zero"]]
    assert Model.load(tmp_path / "run").training_corpus.train.documents.gaps.nnz
