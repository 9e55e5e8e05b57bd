"""`keep_documents=false`, and `strip`, which makes such a copy of a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import sparse

from htc_gym import HTCClassifier, InputError, load
from htc_gym.corpus import Documents
from htc_gym.runs.folder import read_run
from tests.garden import EDGES, GARDEN, deepest, garden_texts
from tests.helpers import refuse, succeed

STORED = Path(__file__).parents[1] / "runs" / "format-2"
PROBES, TRUTH = garden_texts(20, 9)
TAXONOMY = GARDEN.with_edges([*EDGES, ("T", "rare")])
PRIVATE = {"keep_documents": False, "epochs": 3}
# Each of these words is in fewer than three different documents.
SECRETS = ["quixotry", "zugzwang", "jabberwock", "vexillum"]


def documents():
    texts, labels = garden_texts(431)
    texts += ["quixotry spades", "zugzwang oak", "zugzwang birch", "Jabberwock hoses", *["jabberwock  hoses"] * 4]
    labels += [["t1"], ["p3"], ["p3"], *[["t2"]] * 5]
    return [*texts, "nozzle pesto acorn", "vexillum basil"], [*labels, ["rare"], None]


def assert_holds_nothing_of_single_documents(folder, corpus):
    stored = b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())
    assert not [part for secret in SECRETS for part in (secret, secret[2:6]) if part.encode() in stored]
    hashes = Documents.join([corpus.train.documents, corpus.dev.documents]).hashes()
    assert not [key for key in hashes if key.tobytes() in stored]
    distinct = len(set(corpus.train.documents.hashes()))
    counts = {len(corpus.train), len(corpus.dev), *range(distinct - 1, distinct + 2)}
    for file in folder.glob("*.safetensors"):
        assert not [name for name, array in load_file(file).items() if counts & set(array.shape)]


@pytest.fixture(scope="module")
def full():
    return HTCClassifier(taxonomy=TAXONOMY).fit(*documents())


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"encoder_options": {"hard_negatives": True}},
        {"encoder_options": {"among_siblings": True}},
        {"refit": "dev"},
        {"agent": "svm"},
        {"agent": "flat", "encoder": "lsa", "epochs": 10},
        {"agent": "flat", "encoder": "textcnn"},
    ],
    ids=str,
)
def test_a_run_holds_no_rare_term_and_nothing_for_each_document(full, choice, tmp_path):
    model = HTCClassifier(taxonomy=TAXONOMY, settings=PRIVATE | choice).fit(*documents())
    model.save(tmp_path)
    assert_holds_nothing_of_single_documents(tmp_path, full._model.documents.corpus)
    assert deepest(load(tmp_path).predict(PROBES)) == TRUTH
    assert load(tmp_path).predict_details(PROBES, precision=0.8) == model.predict_details(PROBES, precision=0.8)


def test_the_check_would_notice_a_run_that_keeps_its_documents(full, tmp_path):
    full.save(tmp_path)
    for file in tmp_path.glob("documents*"):
        file.unlink()
    with pytest.raises(AssertionError):
        assert_holds_nothing_of_single_documents(tmp_path, full._model.documents.corpus)


def test_a_label_of_one_document_keeps_none_of_its_words(full, tmp_path):
    assert "nozzle pesto acorn" in full._model.documents.corpus.train.documents.texts
    full.strip().save(tmp_path)
    weights = read_run(tmp_path).encoder["signals"]["label_weights"]["weights"]
    assert (np.diff(weights.indptr) > 0).tolist() == [label != "rare" for label in TAXONOMY.labels]


def test_vectors_lose_their_rare_columns(tmp_path):
    vectors = sparse.csr_array(np.c_[np.eye(2)[np.arange(60) % 2], np.eye(60)])
    model = HTCClassifier(settings=PRIVATE).fit(vectors, ["a", "b"] * 30)
    model.save(tmp_path)
    assert read_run(tmp_path).encoder["vectorisers"][0]["columns"].tolist() == [0, 1]
    assert load(tmp_path).predict(vectors[:2]) == [["a"], ["b"]]


@pytest.mark.slow
def test_one_command_makes_such_a_copy_of_an_updated_run(full, tmp_path):
    updated = full.update(["quixotry kneeler"], ["t1"])
    updated.save(tmp_path / "run")
    succeed("strip", tmp_path / "run", "--out", tmp_path / "copy")
    assert_holds_nothing_of_single_documents(tmp_path / "copy", updated._model.documents.corpus)
    printed = succeed(
        "predict", tmp_path / "copy", "--precision", 0.8, "--why", stdin="basil pesto sprig\nqqq\n"
    ).stdout
    known, foreign = map(json.loads, printed.splitlines())
    assert (known["labels"], known["review"], known["why"]["p2"]["nearest"]) == (["P", "p2"], False, [])
    assert foreign["review_reason"] == "unfamiliar"
    with pytest.raises(InputError, match="keep_documents=false"):
        load(tmp_path / "copy").update(["a kneeler"], ["t1"])
    refuse("its data came from Python", "strip", tmp_path / "copy", "--out", tmp_path / "again")


@pytest.mark.slow
def test_a_released_run_with_that_setting_is_stripped_from_its_data(tmp_path, monkeypatch):
    for name in ("fine-tuned", "texts", "bert"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    succeed("strip", "fine-tuned", "--out", "copy", "--device", "cpu")
    before, after = (read_run(Path(name)).encoder for name in ("fine-tuned", "copy"))
    assert (before["gold"].shape[0] > 0, "held_out" in before["signals"]["fine_tuned"]) == (True, True)
    assert (after["gold"].shape[0], len(after["train"][1]), list(after["signals"]["fine_tuned"])) == (0, 0, ["folds"])
    assert load("copy", device="cpu").predict(["w0 w0 f1"]) != [[]]
    # It can still be adjusted, and the result no longer claims to hold nothing.
    load("fine-tuned", device="cpu").update(["w5 w5"], [["b2"]]).save("next")
    assert read_run(Path("next")).config.keep_documents


def test_too_few_documents_are_refused():
    with pytest.raises(InputError, match="terms that 3 documents share"):
        HTCClassifier(agent="svm", settings=PRIVATE).fit(["mud boots", "a tote"], ["Shoes", "Bags"])
