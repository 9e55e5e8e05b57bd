import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from htc_gym import HTCClassifier, InputError, load
from tests.garden import GARDEN, WORDS, deepest, garden_texts, write_taxonomy
from tests.helpers import refuse, succeed, write_jsonl

FORMAT_1 = Path(__file__).parents[1] / "runs"
TEXTS, LABELS = garden_texts(250)
SHAPES = {
    "one region": {},
    "regions": {"kernel_documents": 80},
    "siblings": {"kernel_documents": 80, "among_siblings": True},
    "hard negatives": {"hard_negatives": True},
}


@pytest.fixture(scope="module", params=SHAPES)
def model(request):
    settings = {"encoder_options": SHAPES[request.param], "rl_epochs": 0}
    return HTCClassifier(taxonomy=GARDEN, settings=settings).fit(TEXTS, LABELS)


@pytest.fixture(scope="module")
def fresh():
    return HTCClassifier(taxonomy=GARDEN).fit([])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose data is gone."""
    data = tmp_path_factory.mktemp("garden")
    write_taxonomy(data / "taxonomy.tsv")
    for seed, (split, count) in enumerate({"train": 40, "dev": 15, "test": 15}.items()):
        write_jsonl(data / f"{split}.jsonl", records(*garden_texts(count, seed)))
    succeed("train", data, "--out", run := tmp_path_factory.mktemp("runs") / "run")
    shutil.rmtree(data)
    return run


def records(texts, labels):
    return [{"text": text, "labels": row} for text, row in zip(texts, labels, strict=True)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def update(*arguments):
    return json.loads(succeed("update", *arguments, "--json").stdout)


@pytest.mark.slow
def test_adjusting_learns_new_words_and_leaves_the_old_model_alone(model, tmp_path):
    probes = ["mulch kneeler", *garden_texts(20, 5)[0]]
    before = model.predict_proba(probes)
    unlikely = min(WORDS, key=lambda label: before[0, GARDEN.index[label]])
    new = model.update([f"kneeler mulch {row}" for row in "abcdef"], [unlikely] * 6)
    assert not new._model.results.update.retrained
    assert deepest(new.predict(probes)) == [[unlikely], *garden_texts(20, 5)[1]]
    assert new.predict_proba(probes)[0, GARDEN.index[unlikely]] > before[0, GARDEN.index[unlikely]] + 0.3
    assert np.array_equal(model.predict_proba(probes), before)
    new.save(tmp_path / "run")
    assert np.allclose(load(tmp_path / "run").predict_proba(probes), new.predict_proba(probes), atol=2e-4)


@pytest.mark.slow
def test_a_correction_beats_training_and_lasts(model, tmp_path):
    corrected = model.update(TEXTS[:3], [["p3"], ["p1", "t1"], []])
    expected = [["P", "p3"], ["T", "P", "t1", "p1"], []]
    corrected.save(tmp_path / "run")
    later = load(tmp_path / "run").update(*garden_texts(5, 7))
    for each in (corrected, later, later.update(retrain=True)):
        assert each.predict([f" {text}\n" for text in TEXTS[:3]]) == expected
        assert each.predict_proba(TEXTS[:1])[0].tolist() == [label in expected[0] for label in GARDEN.labels]
    assert corrected.review(TEXTS[:3], pytest.fail) == expected
    assert later.update(TEXTS[:1], ["t2"]).predict(TEXTS[:2]) == [["T", "t2"], expected[1]]


def test_a_relabelled_document_is_replaced_and_not_added(model):
    kept = model._model.documents.corpus.train
    new = model.update(kept.documents.texts[:1], ["T"])._model
    gold = new.agent.encoder.training_set.gold
    assert len(new.documents.corpus.train) == gold.shape[0] == len(kept)
    assert (gold.sum(axis=1) == 1).sum() == 1


def test_a_model_with_no_labels_follows_its_first_correction_and_then_grows(fresh):
    first = fresh.update(["a wooden kneeler bench"], ["t1"])
    assert deepest(first.predict(["wooden kneeler bench, green", "fresh thyme"])) == [["t1"], ["p2"]]
    grown = first.update(*garden_texts(320))
    assert grown._model.results.update.retrained
    assert len(grown._model.documents.corpus.dev) > 10
    assert deepest(grown.predict(["nozzle reel", "a wooden kneeler bench"])) == [["t2"], ["t1"]]


def test_answers_settle_only_what_they_are_about(fresh):
    texts = ["thorny roses", "oak birch", "basil", "two hoses"]
    answers = [{"Roses": False, "P": True}, {"T": True}, {"p2": True}, {"t2": None}]
    new = fresh.update(texts, answers=answers)
    roses, oak, basil, hoses = new.predict(texts)
    assert ("P" in roses, "p1" in roses, oak[0], "P" in oak) == (True, False, "T", False)
    assert (basil, hoses) == (["P", "p2"], ["T", "t2"])
    assert new.predict_scores(texts)[3]["t2"] < 1
    assert "P" not in new.update(texts[2:3], answers=[{"P": False}]).predict(texts[2:3])[0]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(GARDEN.labels), st.booleans()), min_size=1, max_size=4))
def test_the_last_answer_always_holds_and_labels_keep_their_ancestors(fresh, answers):
    model = fresh
    for label, reply in answers:
        model = model.update(["oak and roses"], answers=[{label: reply}])
        (labels,) = model.predict(["oak and roses"])
        assert (label in labels) == reply
        assert all(one[0].upper() in labels for one in labels)


def test_the_command_needs_only_the_run_and_prints_both_scores(run, tmp_path):
    before, new = contents(run), write_jsonl(tmp_path / "new.jsonl", [*records(*garden_texts(5, 9)), {"text": "later"}])
    printed = succeed("update", run, new, "--out", tmp_path / "second").stdout
    assert all(words in printed for words in ("5 new", "1 document(s) are not", "dev, before", "test, after"))
    assert contents(run) == before
    scores = json.loads(succeed("evaluate", tmp_path / "second", "--json").stdout)
    assert scores == json.loads((tmp_path / "second" / "run.json").read_text())["results"]["test"]
    refuse("already exists", "update", run, new, "--out", run)
    refuse(
        "nothing to learn", "update", run, write_jsonl(new, [{"text": "a", "labels": None}]), "--out", tmp_path / "x"
    )
    refuse(
        "line 1: unknown label 'p9'", "update", run, write_jsonl(new, records(["a"], ["p9"])), "--out", tmp_path / "x"
    )
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("way", ["--adjust", "--retrain"])
def test_held_out_documents_are_remembered_but_not_learned_or_scored_as_known(run, way, tmp_path):
    texts = garden_texts(15, 2)[0]
    new = write_jsonl(tmp_path / "new.jsonl", records(texts, [["t1"]] * 15))
    report = update(run, new, way, "--out", tmp_path / "second")
    assert (report["new"], report["held_out"]) == (0, 15)
    assert report["after"]["test"]["exact_match"] == report["before"]["test"]["exact_match"] == pytest.approx(0.2)
    assert deepest(load(tmp_path / "second").predict(texts)) == [["t1"]] * 15


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label,answer\nthorny roses,Roses,No\nthorny roses,Herbs,yes\nacorn,Trees,\n"),
        ("a.jsonl", '{"text": "thorny roses", "labels": ["p1"], "answers": {"p1": false, "p2": true, "T": null}}'),
        (
            "a.json",
            '[{"text": "thorny roses", "label": "p1", "answer": "reject"},'
            '{"text": "thorny roses", "label": "p2", "answer": "accept"}]',
        ),
    ],
)
def test_files_of_answers(run, name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert update(run, tmp_path / name, "--out", tmp_path / "second")["answered"] == 1
    assert load(tmp_path / "second").predict(["thorny roses"]) == [["P", "p2"]]


def test_an_unclear_answer_is_refused(run, tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label,answer\na,Roses,no\nb,Herbs,maybe\n")
    refuse("line 3: an answer must be yes, no or blank", "update", run, path, "--out", tmp_path / "second")


def test_the_review_command_gives_what_update_reads(run, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("nothing known\n")
    (answers := tmp_path / "answers.jsonl").write_text(succeed("review", run, texts, stdin="y\ny\n").stdout)
    assert update(run, answers, "--out", tmp_path / "second")["answered"] == 1
    assert load(tmp_path / "second").predict(["nothing known"]) == [json.loads(answers.read_text())["labels"]]


@pytest.mark.parametrize(
    "name", ["format-1/default", "format-1-all/evidence-regions", "format-1-all/evidence-siblings"]
)
def test_a_released_run_is_adjusted_from_its_vectors(name, tmp_path):
    old = load(FORMAT_1 / name)
    known = json.loads((FORMAT_1 / "format-1-all" / "shop" / "train.jsonl").read_text().splitlines()[0])["text"]
    old.update([known, "guy rope mallet", "mallet and guy rope"], ["tents"] * 3).save(tmp_path / "run")
    new = load(tmp_path / "run")
    assert new.predict([known, "rope mallet", "strap beach toe"]) == [["outdoor", "tents"]] * 2 + [["shoes", "sandals"]]
    before, after = (each._model.agent.encoder.training_set.gold.shape[0] for each in (old, new))
    assert after == before + (2 if name == "format-1/default" else 3)  # Only that run was trained on the first text.
    assert old.update(["lace mud ankle"], answers=[{"shoes": True}]).predict(["lace mud ankle"])[0][-1] == "boots"
    with pytest.raises(InputError, match=r"needs the documents that the run was trained on, but it keeps no doc"):
        old.update(taxonomy=GARDEN)


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "words"), [(["t1", "p1"], "several paths"), ([], "no label")])
def test_an_odd_row_is_reported_and_lifts_no_limit(model, labels, words, caplog):
    probes = ["spades for roses", "unheard of", *garden_texts(20, 5)[0]]
    new = model.update(["a mixed lot"], [labels])
    assert f"{words}, unlike the rest: '0'" in caplog.text
    assert (new._model.results.update.odd, deepest(new.predict(["a mixed lot"]))) == (["0"], [labels])
    for each in (new, new.update(retrain=True)):
        assert (each._model.agent.config.paths, each._model.agent.config.min_labels) == ("one", 1)
        assert {len(found) for found in deepest(each.predict(probes)[2:])} == {1}


@pytest.mark.slow
def test_many_odd_rows_lift_a_limit_and_the_policy_is_trained_without_it():
    model = HTCClassifier(taxonomy=GARDEN).fit(TEXTS, LABELS)
    pairs = zip(garden_texts(30, 3, ["t1"])[0], garden_texts(30, 4, ["p1"])[0], strict=True)
    both = [f"{spade} {rose}" for spade, rose in pairs]
    few = model.update(both[:3], [["t1", "p1"]] * 3)
    many = few.update(both[3:29], [["t1", "p1"]] * 26)
    report = many._model.results.update
    assert (few._model.agent.config.paths, report.lifted, report.retrained) == ("one", {"paths": "many"}, True)
    assert deepest(many.predict([both[29], TEXTS[0]])) == [["t1", "p1"], ["t1"]]
    own = HTCClassifier(taxonomy=GARDEN, settings={"paths": "one"}).fit(TEXTS, LABELS)
    assert own.update(both, [["t1", "p1"]] * 30)._model.agent.config.paths == "one"


def test_rows_with_no_label_can_be_the_first(fresh):
    texts = ["sundries", "oddments", "leftovers"]
    assert deepest(fresh.update(texts, [[]] * 3).predict([*texts, "fresh thyme"])) == [[], [], [], ["p2"]]


def test_a_clone_of_a_loaded_run_infers_its_limits_again(run):
    texts = [f"{spade} {rose}" for spade, rose in zip(TEXTS[0::5], TEXTS[2::5], strict=True)]
    model = clone(load(run)).fit([*texts, *TEXTS], [["t1", "p1"]] * len(texts) + LABELS)
    assert deepest(model.predict(texts[:1])) == [["t1", "p1"]]
    assert "paths" not in load(run).settings


@pytest.mark.slow
def test_dev_grows_from_new_documents_and_none_is_unlearned(fresh):
    model = fresh
    sizes = []
    for seed, count in enumerate([290, 20, 4, 200, 300]):
        model = model.update(*garden_texts(count, seed))
        corpus = model._model.documents.corpus
        sizes.append((len(corpus.train), len(corpus.dev)))
    # Nothing can show that a batch of 20 or of 4 is a fair sample.
    assert sizes == [(290, 0), (310, 0), (314, 0), (474, 40), (733, 81)]
    assert len(fresh.update(garden_texts(400)[0], answers=[{"T": True}] * 400)._model.documents.corpus.dev) == 0


def test_other_agents_vectors_and_new_paths():
    svm = HTCClassifier(agent="svm").fit(["mud boots", "a tote"], ["Shoes > Boots", "Bags"])
    assert svm.update(["sun hat"], ["Hats"]).predict(["a sun hat!", "boots"]) == [["Hats"], ["Shoes", "Shoes > Boots"]]
    with pytest.raises(InputError, match="cannot be only adjusted"):
        svm.update(["a satchel"], ["Bags"], retrain=False)
    vectors = HTCClassifier().fit(sparse.csr_array(np.eye(4)[:2]), ["a", "b"])
    assert vectors.update(np.eye(4)[2:], ["b", "a"]).predict(np.eye(4) * 2) == [["a"], ["b"], ["b"], ["a"]]
    with pytest.raises(InputError, match="trained on vectors"):
        vectors.update(["a text"], ["a"])


def test_a_run_that_asks_keeps_its_agent(asking_run):
    old = load(asking_run)
    label = old.classes_[0]
    new = old.update(["something new"], [label])
    assert new.predict(["something new"]) == [[label]]
    assert new.start_review("something else", cost=0.005).question is not None


def test_a_stored_reward_function_is_run_only_if_trusted(tmp_path):
    (code := tmp_path / "mine.py").write_text("def hits(placed, gold):\n    return (placed & gold).sum(1)\n")
    HTCClassifier(reward=f"{code}:hits").fit(TEXTS[:5], LABELS[:5]).save(tmp_path / "run")
    refuse("--trust-code", "update", tmp_path / "run", "--retrain", "--out", tmp_path / "second")
    assert update(tmp_path / "run", "--retrain", "--trust-code", "--out", tmp_path / "second")["retrained"]


def test_a_yes_about_a_parent_is_learned_with_its_likeliest_child():
    model, text = HTCClassifier(taxonomy=GARDEN, settings={"paths": "many"}).fit([]), "hoses for an oak"
    assert model.predict_proba([text])[0, GARDEN.index["p3"]] < 0.5
    gold = model.update([text], answers=[{"P": True, "T": False}])._model.documents.corpus.train.gold
    assert [GARDEN.labels[label] for label in gold.indices] == ["p3"]
