"""A folder of text files, as a corpus and as an input to `predict`."""

import gzip
import json
import shutil

import pytest

from htc_gym import InputError, Taxonomy
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.documents.corpus_files import read_corpus
from htc_gym.io.options import ReadOptions
from tests.helpers import refuse, succeed
from tests.io.reading import CASES, EXPECTED, ROWS, labels_by_text, offered, to_predict
from tests.io.samples import save

SHOP = {f"{top}/{low}/{at}.txt": text for at, (text, top, low) in enumerate(ROWS)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save(folder, name, content)
    return folder


def test_a_subfolder_is_a_label():
    corpus = read_corpus(CASES / "folders")
    assert (len(corpus), corpus.taxonomy.labels) == (8, ["billing", "shipping"])
    assert labels_by_text(corpus)["Parcel is a week late"] == ["shipping"]


def test_subfolders_within_spell_a_path_and_clutter_is_no_document(tmp_path):
    clutter = {"README.TXT": "About", "urls.csv": "a,b", "Shoes/.DS_Store": b"\0", "Bags/Thumbs.db": b"\0"}
    odd = {
        "Shoes/49960": "line one\r\nline two\r\n".encode("utf-16"),
        "Bags/a.txt.gz": gzip.compress(b"packed"),
        "new.txt": "loose",
    }
    found = labels_by_text(read_corpus(write(tmp_path, SHOP | clutter | odd)))
    assert found == EXPECTED | {"line one\nline two": ["Shoes"], "packed": ["Bags"], "loose": None}


def test_a_file_in_several_subfolders_is_one_document(tmp_path):
    write(tmp_path, {"a/1.txt": "both", "b/1.txt": "both", "a/2.txt": "one", "b/2.txt": "other"})
    corpus = read_corpus(tmp_path)
    assert (len(corpus), labels_by_text(corpus)) == (3, {"both": ["a", "b"], "one": ["a"], "other": ["b"]})
    assert [name for name, _ in to_predict(tmp_path)] == ["a/1.txt", "a/2.txt", "b/1.txt", "b/2.txt"]


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("news-bydate-train", "news-bydate-test")])
def test_subfolders_of_splits(tmp_path, train, test):
    write(tmp_path / train, SHOP)
    write(tmp_path / test, {"Shoes/Boots/0.txt": "held out"})
    corpus = read_corpus(tmp_path)
    assert (corpus.test.documents.texts, labels_by_text(corpus)) == (
        ["held out"],
        EXPECTED | {"held out": ["Shoes > Boots"]},
    )


def test_labels_may_be_called_train_and_test(tmp_path):
    write(tmp_path, {"train/1.txt": "rails", "test/1.txt": "exam", "bus/1.txt": "road"})
    assert labels_by_text(read_corpus(tmp_path)) == {"rails": ["train"], "exam": ["test"], "road": ["bus"]}


def test_a_taxonomy_in_the_folder_places_the_subfolders(tmp_path):
    write(tmp_path, {"Boots/1.txt": "mud", "taxonomy.txt": "Shoes > Boots\nBags\n"})
    assert labels_by_text(read_corpus(tmp_path)) == {"mud": ["Shoes > Boots"]}


def test_files_with_no_subfolder_are_not_labelled_yet(tmp_path):
    write(tmp_path, {"1.txt": "mud", "2.txt": "beach"})
    assert labels_by_text(read_corpus(tmp_path, Taxonomy([("", "Shoes")]))) == {"mud": None, "beach": None}


def test_files_of_other_kinds_are_never_left_out_unasked(tmp_path):
    write(tmp_path, SHOP | {"Bags/scan.pdf": b"%PDF\0"})
    for read in (lambda: read_corpus(tmp_path), lambda: to_predict(tmp_path)):
        assert offered(read)[0] == {"file_pattern": ["*.txt"]}
    assert labels_by_text(read_corpus(tmp_path, options=ReadOptions(file_pattern="*.txt"))) == EXPECTED


def test_a_link_that_loops_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no documents"):
        to_predict(tmp_path)
    (write(tmp_path, SHOP) / "Bags" / "again").symlink_to(tmp_path)
    with pytest.raises(InputError, match="leads back"):
        read_corpus(tmp_path)


def test_a_file_that_was_edited_is_read_again(tmp_path):
    config = CorpusConfig(data=write(tmp_path, SHOP))
    load_corpus(config)
    save(tmp_path, "Shoes/Boots/0.txt", "edited")
    assert "edited" in labels_by_text(load_corpus(config))


def test_a_whole_job_on_folders(tmp_path):
    data = shutil.copytree(CASES / "folders", tmp_path / "data")
    run = tmp_path / "run"
    succeed("train", data, "--out", run, "--agent", "svm")
    new = write(tmp_path / "new", {"billing/a.txt": "Charged twice", "shipping/b.txt": "Parcel late"})
    lines = [json.loads(line) for line in succeed("predict", run, new).stdout.splitlines()]
    assert [(line["id"], line["labels"]) for line in lines] == [
        ("billing/a.txt", ["billing"]),
        ("shipping/b.txt", ["shipping"]),
    ]
    assert "Scored 2 documents" in succeed("evaluate", run, new).stderr
    succeed("predict", run, new, "--keep-columns", "--out", tmp_path / "out.csv")
    assert "Parcel late" in (tmp_path / "out.csv").read_text()
    refuse("is the input", "predict", run, new, "--out", save(new, "c.csv", "a text"), "--file-pattern", "*")
    (new / "c.csv").unlink()
    assert json.loads(succeed("update", run, new, "--out", tmp_path / "run2", "--json").stdout)["new"] == 2


@pytest.mark.parametrize(
    "documents",
    [{"train.csv": "text,label\nmud boots,Shoes\na tote,Bags\n"}, {"Shoes/1.txt": "mud boots", "Bags/2.txt": "a tote"}],
)
def test_the_flag_settles_which_of_two_files_is_the_taxonomy(tmp_path, documents):
    write(tmp_path, documents | {"taxonomy.txt": "Shoes\nBags\nHats\n", "hierarchy.txt": "Shoes\nBags\n"})
    refuse("Give --taxonomy", "inspect", tmp_path)
    facts = json.loads(succeed("inspect", tmp_path, "--taxonomy", tmp_path / "taxonomy.txt", "--json").stdout)
    assert (facts["labels"], facts["documents"]) == (3, 2)
