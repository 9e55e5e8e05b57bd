"""Which documents a run is trained and scored on: blanks, splits, and runs of format 1."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from htc_gym import HTCClassifier, InputError
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.documents.corpus_files import corpus_from_rows
from htc_gym.io.documents.in_memory import rows_from
from htc_gym.io.options import ReadOptions
from htc_gym.runs.folder import read_run
from htc_gym.training import train as training
from htc_gym.training.train import resolve_config
from tests.helpers import refuse, shop_rows, succeed
from tests.io.reading import ROWS, labels_by_text, table
from tests.io.samples import save

# Every other row is blank.
HALF = [[row["text"], "|".join(row["labels"]) * (at % 2 == 0)] for at, row in enumerate(shop_rows(40))]
NEW_SETTINGS = ("split_by", "blank_means_none", "join_sheets", "fill_down", "first_index")
# What format 1 held out from a file of 40 rows with no ids.
FORMAT_1_TEST_ROWS = ["7", "12", "20", "21", "23", "27", "30", "37"]


def train(folder, rows, *flags, header=("text", "labels")):
    data = save(folder, "data.csv", table([header, *rows]))
    return data, succeed("train", data, "--out", folder / "run", "--agent", "svm", *flags)


def train_by_row(data, run, **settings):
    """Train with the splits of format 1, which no setting gives."""
    config = resolve_config({"data": data, "agent": "svm", "split_by": "row"} | settings, stored=True)
    training.train(config, run)


def as_format_1(run):
    manifest = json.loads((run / "run.json").read_text())
    manifest["config"] = {key: value for key, value in manifest["config"].items() if key not in NEW_SETTINGS}
    del manifest["sha256"]["trained_on.bin"]
    (run / "trained_on.bin").unlink()
    (run / "run.json").write_text(json.dumps(manifest | {"format_version": 1}))
    return manifest["results"]


def test_blank_rows_are_neither_trained_on_nor_scored(tmp_path):
    data, result = train(tmp_path, HALF)
    assert "20 row(s) are not labelled yet" in result.stderr
    assert sum(read_run(tmp_path / "run").data_info.documents.values()) == 20
    copy = shutil.copy(data, tmp_path / "copy.csv")
    assert "Scored 20 documents" in succeed("evaluate", tmp_path / "run", copy).stderr
    assert "Scored 40 documents" in succeed("evaluate", tmp_path / "run", copy, "--blank-means-none").stderr
    corpus = load_corpus(CorpusConfig(data=data))
    assert (corpus.unlabelled, corpus.unlabelled_documents.texts) == (20, [text for text, _ in HALF[1::2]])


@pytest.mark.parametrize(
    ("y", "first"),
    [
        ([["a"], None, [], "b"], "a"),
        (pd.Series(["a", np.nan, [], "b"]), "a"),
        ([["a", "x"], None, [], ["b", "y"]], "a > x"),
        ([[1, 0, 0], None, [0, 0, 0], [0, 1, 0]], "0"),
        (np.array([[1, 0], [np.nan, np.nan], [0, 0], [0, 1]]), "0"),
        (pd.DataFrame([[True, False], [None, None], [False, False], [False, True]], columns=["a", "b"]), "a"),
    ],
)
@pytest.mark.parametrize("blank_means_none", [False, True])
def test_in_memory_none_is_blank_and_an_empty_list_is_no_label(y, first, blank_means_none):
    options = ReadOptions(blank_means_none=blank_means_none)
    found = labels_by_text(corpus_from_rows({"train": rows_from([*"pqrs"], y, options, None, None)}, None, 0, options))
    assert [found[text] for text in "pqr"] == [[first], [] if blank_means_none else None, []]


def test_a_half_labelled_list_trains_a_model_that_predicts():
    texts, labels = [text for text, _ in HALF], [label or None for _, label in HALF]
    model = HTCClassifier(agent="svm").fit(texts, labels)
    assert model.score(texts, labels) == 1
    assert all(model.predict(texts))
    with pytest.raises(InputError, match="no document has a label"):
        model.fit(texts, [None] * len(texts))


def test_a_frame_is_predicted_from_the_columns_that_it_was_fitted_on():
    frame = pd.DataFrame({"Item": [text for text, _ in HALF[::2]], "Comment": ["check"] + [None] * 19})
    model = HTCClassifier(agent="svm").fit(frame, [label for _, label in HALF[::2]])
    assert model.predict_scores(frame[:1]) == model.predict_scores(frame["Item"][:1])


def test_evaluate_says_how_many_rows_the_run_was_trained_on(tmp_path):
    data, _ = train(tmp_path, HALF[::2])
    run, trained = tmp_path / "run", len(load_corpus(CorpusConfig(data=data)).train)
    more = save(tmp_path, "more.csv", table([["text", "labels"], ["a new boot", "boots"], *HALF]))
    assert f"trained on {trained} of these 21 documents" in succeed("evaluate", run, more).stderr
    assert "trained on" not in succeed("evaluate", run).stderr
    new = save(tmp_path, "new.csv", "text,labels\na new boot,boots\n")
    assert "trained on 0 of these 1 documents" in succeed("evaluate", run, new).stderr
    assert (run / "trained_on.bin").stat().st_size == 8 * trained
    (run / "trained_on.bin").write_bytes(b"")
    refuse("trained_on.bin is missing or damaged", "evaluate", run)


def test_a_refitted_run_was_trained_on_every_row(tmp_path):
    data, _ = train(tmp_path, HALF[::2], "--refit")
    assert (
        "trained on 20 of these 20"
        in succeed("evaluate", tmp_path / "run", shutil.copy(data, tmp_path / "b.csv")).stderr
    )


def test_a_run_of_format_1_keeps_its_splits_and_its_blanks(tmp_path):
    data = save(tmp_path, "data.csv", table([("text", "labels"), *HALF]))
    train_by_row(data, tmp_path / "run", blank_means_none=True)
    stored = as_format_1(run := tmp_path / "run")
    assert load_corpus(read_run(run).config).test.documents.ids == FORMAT_1_TEST_ROWS
    moved = shutil.copy(data, tmp_path / "moved.csv")
    for arguments in ([], [data], [moved, "--split", "test"]):
        assert json.loads(succeed("evaluate", run, *arguments, "--json").stdout) == pytest.approx(stored["test"])
    assert "finished already" in succeed("train", data, "--out", run, "--resume").stderr
    whole = succeed("evaluate", run, moved).stderr
    assert "Scored 20 documents" in whole
    assert "has no record of its training documents" in whole


def test_a_run_of_format_1_keeps_the_labels_that_it_found_in_its_file(tmp_path):
    header = ("text", "Parent Category", "Category")
    train_by_row(save(tmp_path, "data.csv", table([header, *ROWS])), tmp_path / "run", label_column="Category")
    path = tmp_path / "run" / "run.json"
    manifest = json.loads(path.read_text())
    manifest["config"]["label_column"] = []
    path.write_text(json.dumps(manifest))
    stored = as_format_1(path.parent)
    result = succeed("evaluate", path.parent, "--json")
    assert json.loads(result.stdout) == pytest.approx(stored["test"])
    assert "labels from 'Category'" in result.stderr


def test_a_benchmarks_id_cuts_its_folder_by_row(tmp_path):
    save(tmp_path, "train.csv", table([["text", "labels"], *([text, "a"] for text, _ in HALF)]))
    assert load_corpus(CorpusConfig(dataset="rcv1", data=tmp_path)).test.documents.ids == FORMAT_1_TEST_ROWS
    assert load_corpus(CorpusConfig(data=tmp_path)).test.documents.ids != FORMAT_1_TEST_ROWS


def test_different_documents_with_one_id_are_reported(tmp_path):
    data = save(tmp_path, "a.csv", "id,text,label\n1,one,a\n1,two,a\n2,same,a\n2,same,b\n,x,a\n4,y,a\n")
    result = succeed("inspect", data, "--json")
    assert json.loads(result.stdout)["ids_of_several_documents"] == 1
    assert "1 id(s) are each given to different documents: '1'" in result.stderr


def test_inspect_counts_the_rows_that_are_not_labelled_yet(tmp_path):
    data = save(tmp_path, "data.csv", table([("text", "labels"), *HALF]))
    for flags, counts in (([], (20, 20)), (["--blank-means-none"], (40, 0))):
        facts = json.loads(succeed("inspect", data, "--json", *flags).stdout)
        assert (facts["documents"], facts["documents_unlabelled"]) == counts


@pytest.mark.parametrize("splits", [["train"], ["train", "test"]])
@pytest.mark.parametrize("sign", "/>")
def test_a_run_that_read_paths_as_flat_labels_scores_as_it_did(tmp_path, sign, splits):
    rows = [(row["text"], f"shop{sign}gear{sign}{row['labels'][0]}") for row in shop_rows(40)]
    (folder := tmp_path / "corpus").mkdir()
    save(folder, "taxonomy.txt", "\n".join(sorted({label for _, label in rows})))
    for split in splits:
        save(folder, f"{split}.csv", table([("text", "labels"), *rows]))
    run = tmp_path / "run"
    train_by_row(folder, run, path_separator="none")
    manifest = json.loads((run / "run.json").read_text())
    manifest["config"]["path_separator"] = None
    (run / "run.json").write_text(json.dumps(manifest))
    stored = as_format_1(run)
    assert load_corpus(CorpusConfig(data=folder)).taxonomy.depth == 3
    for arguments in ([], [shutil.copytree(folder, tmp_path / "moved")]):
        assert json.loads(succeed("evaluate", run, *arguments, "--json").stdout) == pytest.approx(stored["test"])
