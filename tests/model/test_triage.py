import csv
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import htc_gym
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.model.record import LabelRecord
from htc_gym.review import CannotPromise
from htc_gym.taxonomy import indicator
from tests.helpers import cli, refuse, succeed, texts, write_corpus, write_jsonl

KINDS = {"shoes": ["boots", "sandals"], "bags": ["totes", "packs"]}
EDGES = [("", top) for top in KINDS] + [(top, leaf) for top, leaves in KINDS.items() for leaf in leaves]
WORDS = {
    "shoes": "sole heel foot size",
    "bags": "handle zip pocket carry",
    "boots": "lace mud ankle",
    "sandals": "beach toe summer",
    "totes": "canvas market roomy",
    "packs": "back straps trek",
}
CLEAR, VAGUE = "sole heel mud lace new", "sole heel new"
FOREIGN = "the committee adjourned without a vote on the budget, and members were asked to reconvene after lunch"
RELEASED = Path(__file__).parents[1] / "runs" / "format-1-all"


def rows(count, seed):
    """Every text shows its top label, and two in three show their leaf."""
    rng, found = random.Random(seed), []
    for number in range(count):
        leaf = rng.choice(KINDS[top := rng.choice(list(KINDS))])
        words = rng.sample(WORDS[top].split(), 2) + rng.sample(WORDS[leaf].split(), 2 * (number % 3 > 0))
        words += rng.sample(["new", "used", "red", "blue", "cheap", "fine", "big", "small"], 2)
        found.append({"id": f"{seed}-{number}", "text": " ".join(words), "labels": [leaf]})
    return found


TEST = rows(300, 2)
TEXTS, GOLD = ([row[key] for row in TEST] for key in ("text", "labels"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), EDGES, train=rows(190, 0), dev=rows(150, 1), test=TEST)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory, data_home):
    folder = tmp_path_factory.mktemp("triage") / "run"
    succeed("train", data, "--out", folder, "--set", "rl_epochs=0", "--device", "cpu")
    return folder


@pytest.fixture(scope="module")
def model(run):
    return htc_gym.load(run, device="cpu")


def lines(*arguments, stdin=None):
    return [json.loads(line) for line in succeed("predict", *arguments, stdin=stdin).stdout.splitlines()]


def is_right(row, gold):
    return row["labels"][-1] == gold or gold in KINDS.get(row["labels"][-1], [])


def test_a_promise_backs_off_to_the_parent_and_flags_the_document(model):
    clear, vague = model.predict_details([CLEAR, VAGUE], precision=0.95)
    assert (clear["labels"], clear["review"]) == (["shoes", "boots"], False)
    assert (vague["labels"], vague["review"], vague["review_reason"]) == (["shoes"], True, "unsure")
    assert len(model.predict([VAGUE])[0]) == 2


def test_the_promise_holds_and_every_way_of_scoring_agrees_with_the_predictions(model, run, data, tmp_path):
    found = lines(run, data / "test.jsonl", "--precision", 0.95)
    right = np.array([is_right(row, gold) for row, (gold,) in zip(found, GOLD, strict=True) if row["labels"]])
    filed = np.array([not row["review"] for row in found if row["labels"]])
    assert min(right.mean(), right[filed].mean()) >= 0.95
    assert 0.6 < filed.mean() < 0.8
    (scored,) = json.loads(succeed("evaluate", run, "--json", "--precision", 0.95).stdout)["promises"]
    expected = {"precision": right.mean(), "filed_precision": right[filed].mean(), "filed": filed.sum() / 300}
    assert {key: scored[key] for key in expected} == pytest.approx(expected)
    assert model.score_promises(TEXTS, GOLD, [0.95]) == [scored]
    succeed("report", run, "--out", tmp_path / "report.json")
    assert scored in json.loads((tmp_path / "report.json").read_text())["promises"]
    succeed("report", run, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<td>{100 * scored['filed']:.1f}" in page
    assert "Precision against the share filed" in page
    assert "Accuracy" in page.partition("Micro-F1")[0]
    succeed("train", data, "--agent", "svm", "--out", tmp_path / "svm")  # It has only dev to go by.
    succeed("report", tmp_path / "svm", "--out", tmp_path / "svm.html")
    assert "0.99 cannot be promised" in (tmp_path / "svm.html").read_text(encoding="utf-8")


def test_evaluate_prints_all_its_tables_on_standard_output(run):
    plain = succeed("evaluate", run)
    accuracy, scores, ranking, overlap, promises = plain.stdout.split("\n\n")
    assert [table.split()[0] for table in (accuracy, scores, ranking, promises)] == [
        "Right",
        "Micro-F1",
        "P@1",
        "Promised",
    ]
    assert overlap.startswith("The run was trained on")
    assert "Promised" not in plain.stderr
    assert "promises" not in json.loads(succeed("evaluate", run, "--json").stdout)
    assert "labelled documents in all would be enough" in succeed("evaluate", run, "--precision", 0.998).stdout


def test_empty_and_unfamiliar_texts_get_no_label(model):
    found = model.predict_details(["", " ?! ", FOREIGN, "qqq"], precision=0.8)
    assert [(row["labels"], row["review"]) for row in found] == [([], True)] * 4
    assert [row["review_reason"] for row in found] == ["empty", "empty", "unfamiliar", "unfamiliar"]
    blank, foreign = model.predict_details(["", "qqq"], threshold=0.01)
    assert (blank["labels"], foreign["review_reason"]) == ([], "unfamiliar")


def test_a_text_that_says_little_is_vague_and_not_unfamiliar():
    sized = [f"shoes {kind} in size {number}" for number in range(1000, 1150) for kind in ("mud", "beach")]
    model = htc_gym.HTCClassifier(agent="svm").fit(sized, ["Shoes > Boots", "Shoes > Sandals"] * 150)
    vague, foreign = model.predict_details(["shoes", "the vote was held in March"], precision=0.8)
    assert (vague["labels"], vague["review_reason"]) == (["Shoes"], "unsure")
    assert (foreign["labels"], foreign["review_reason"]) == ([], "unfamiliar")


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9, 1])
def test_a_threshold_cuts_the_probabilities(model, threshold):
    expected = [list(model.classes_[row >= threshold]) for row in model.predict_proba(TEXTS[:30])]
    assert model.predict(TEXTS[:30], threshold=threshold) == expected


def test_top_k_ranks_only_the_labels_that_documents_are_filed_under(model, run):
    (found,) = lines(run, "--top-k", 2, stdin=VAGUE)
    assert set(found["top"]) == {"boots", "sandals"}
    assert found["labels"] == model.predict([VAGUE])[0]
    assert "review" not in found
    (everything,) = model.predict_scores([CLEAR], top_k=99)
    assert (next(iter(everything)), len(everything)) == ("boots", 4)
    assert list(everything.values()) == sorted(everything.values(), reverse=True)
    assert model.predict([CLEAR, VAGUE], top_k=3, precision=0.95) == [["boots"], []]
    assert model.predict([], top_k=3) == []


def test_why_names_the_telling_words_and_documents_with_that_label(model):
    long = "Mud, " + " ".join(f"zq{number}" for number in range(200)) + " sole heel"
    train = {row["id"]: row for row in rows(190, 0)}
    for found in model.predict_details(["Sole heel: MUD! (new)", long], why=True):
        assert list(found["why"]) == ["boots"]
        reason = found["why"]["boots"]
        assert reason["words"][0] == "mud"
        assert [train[near["id"]]["labels"] for near in reason["nearest"]] == [["boots"]] * 3
        assert "mud" in reason["nearest"][0]["text"]
        assert reason["nearest"][0]["text"] == train[reason["nearest"][0]["id"]]["text"]


@pytest.mark.parametrize("options", [{"precision": 0.9, "top_k": 2, "why": True}, {"threshold": 0.3}])
def test_a_result_depends_neither_on_its_batch_nor_on_who_asks(model, run, options):
    batch = [*TEXTS[:8], FOREIGN]
    together = model.predict_details(batch, **options)
    assert [model.predict_details([text], **options)[0] | {"id": 0} for text in batch] == [
        row | {"id": 0} for row in together
    ]
    flags = [f"--{key.replace('_', '-')}" + (f"={value}" * (key != "why")) for key, value in options.items()]
    assert lines(run, "--format", "lines", *flags, stdin="\n".join(batch)) == together


@pytest.mark.parametrize("options", [{"precision": 0.95}, {"threshold": 0.9}])
def test_what_a_person_settled_overrules_the_model(run, options):
    plain = Model.load(run, "cpu")
    said = {FOREIGN: (["totes"], [], True), "": ([], [], True), VAGUE: (["sandals"], [], False)}
    said |= {CLEAR: ([], ["boots"], False), "qqq": (["bags"], [], False)}
    documents, taxonomy = texts(said), plain.taxonomy
    yes, no = (indicator([map(taxonomy.find, row[at]) for row in said.values()], 6) for at in (0, 1))
    complete = np.array([row[2] for row in said.values()])
    record = LabelRecord.of(documents.hashes(), taxonomy.close(yes), no=no, complete=complete)
    model = replace(plain, record=record.take(np.argsort(record.keys)))
    foreign, blank, vague, clear, odd = model.predict(documents, PredictOptions(top_k=4, why=True, **options))
    assert (foreign["scores"], foreign["review"], foreign["top"]) == ({"bags": 1, "totes": 1}, False, ["totes"])
    assert foreign["why"]["totes"]["confirmed"]
    assert (blank["labels"], blank["review"]) == ([], False)
    assert (vague["labels"], vague["top"][0]) == (["shoes", "sandals"], "sandals")
    assert (clear["labels"], clear["review"]) == (["shoes"], True)
    assert "boots" not in clear["top"]
    assert (odd["labels"], odd["review"]) == (["bags"], True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--precision", 95], "precision=95.0: Input should be less than 1"),
        (["--precision", "nan"], "precision=nan"),
        (["--threshold", 0], "greater than 0"),
        (["--top-k", 0], "top_k=0"),
        (["--precision", 0.9, "--threshold", 0.5], "either threshold or precision"),
        (["--precision", 0.999], "0.999 cannot be promised: the run has only"),
        (["--keep-columns"], "name it with --out"),
        (["--keep-columns", "--out", "x.jsonl"], "must end in one of .csv"),
    ],
)
def test_bad_options_are_refused_before_any_output(run, data, flags, message):
    refuse(message, "predict", run, data / "test.jsonl", *flags)


def test_sheets_hold_what_the_options_add(model, run, tmp_path):
    (source := tmp_path / "mine.csv").write_text(f"price;text\n3,50;{CLEAR}\n9;{VAGUE}\n;\n7;\n")
    succeed("predict", run, source, "--keep-columns", "--precision", 0.95, "--out", tmp_path / "a.csv")
    cells = [line.split(";") for line in (tmp_path / "a.csv").read_text().splitlines()]
    assert [row[:1] + row[3:4] + row[5:7] for row in cells] == [
        ["price", "predicted_ids", "needs_review", "review_reason"],
        ["3,50", "boots", "no", ""],
        ["9", "shoes", "yes", "unsure"],
        [""],
        ["7", "", "yes", "empty"],
    ]
    assert model.predict_file(source, tmp_path / "b.csv", keep_columns=True, precision=0.95, text_column="text") == 3
    assert (tmp_path / "b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    with pytest.raises(htc_gym.InputError, match="is the input"):
        model.predict_file(source, source, keep_columns=True)
    succeed("predict", run, source, "--top-k", 1, "--why", "--threshold", 0.5, "--out", tmp_path / "c.csv")
    header, first = (tmp_path / "c.csv").read_text(encoding="utf-8-sig").splitlines()[:2]
    assert header.startswith('"id","text","labels","scores","needs_review","review_reason","predicted_top_names"')
    assert '"boots: words ' in first


@pytest.mark.parametrize("options", [{}, {"threshold": 0.5}, {"top_k": 2}])
def test_with_no_promise_only_a_person_can_spare_a_document_from_review(model, tmp_path, options):
    (source := tmp_path / "mine.csv").write_text(f"price,text\n1,{CLEAR}\n2,{VAGUE}\n3,qqq\n")
    settled = model.update([VAGUE], [["sandals"]])
    settled.predict_file(source, tmp_path / "back.csv", keep_columns=True, **options)
    with (tmp_path / "back.csv").open() as file:
        flags = [(row["needs_review"], row["review_reason"]) for row in csv.DictReader(file)]
    assert flags == [("yes", "unpromised"), ("no", ""), ("yes", "unfamiliar")]
    assert all(row.get("review", True) for row in model.predict_details(TEXTS, **options))


def test_another_encoder_is_triaged_by_the_documents_that_the_run_keeps(data, tmp_path):
    succeed("train", data, "--out", tmp_path / "svm", "--agent", "svm")
    clear, foreign = htc_gym.load(tmp_path / "svm").predict_details([CLEAR, FOREIGN], precision=0.9, why=True)
    assert (clear["review"], foreign["review_reason"]) == (False, "unfamiliar")
    assert set(clear["why"]["boots"]["words"][:2]) == {"mud", "lace"}
    assert len(clear["why"]["boots"]["nearest"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["keep_documents=false", "refit=true"])
def test_a_run_keeps_its_promise_with_no_data_and_after_a_refit(data, tmp_path, setting):
    shutil.copytree(data, tmp_path / "data")
    succeed("train", tmp_path / "data", "--out", tmp_path / "run", "--set", setting, "--set", "rl_epochs=0")
    shutil.rmtree(tmp_path / "data")
    result = succeed("predict", tmp_path / "run", "--precision", 0.95, "--why", stdin=f"{CLEAR}\nqqq")
    scored = cli("evaluate", tmp_path / "run")
    assert "Promised" in scored.stdout if "refit" in setting else "give DATA" in scored.stderr
    clear, foreign = map(json.loads, result.stdout.splitlines())
    assert (clear["review"], foreign["review"]) == (False, True)
    assert (
        bool(clear["why"]["boots"]["nearest"]) == ("keep_documents=false" not in result.stderr) == ("refit" in setting)
    )


def test_vectors_are_explained_by_their_features():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    vectors = sparse.csr_array(np.c_[labels, 1 - labels, 0.2 * rng.random((400, 3))])
    model = htc_gym.HTCClassifier(agent="svm").fit(vectors, [f"class{label}" for label in labels])
    first, blank = model.predict_details(np.array([[1, 0, 0.1, 0.1, 0.1], [0] * 5]), precision=0.8, why=True)
    assert (first["why"]["class1"]["features"][0], first["review"], blank["review_reason"]) == (0, False, "empty")


def test_a_run_with_no_dev_does_all_but_promise():
    model = htc_gym.HTCClassifier().fit(["mud boots", "a roomy tote"], ["Shoes", "Bags"])
    (found,) = model.predict_details(["a tote"], top_k=1, threshold=0.5, why=True)
    assert (found["top"], found["review"]) == (["Bags"], True)
    assert "tote" in found["why"]["Bags"]["words"]
    with pytest.raises(CannotPromise, match=r"no held-out documents.*cannot be known yet.*It can promise nothing"):
        model.predict(["a tote"], precision=0.95)


def test_a_run_from_a_taxonomy_alone_does_all_but_promise():
    model = htc_gym.HTCClassifier(taxonomy=htc_gym.Taxonomy(EDGES, descriptions=WORDS)).fit([])
    found, blank, odd = model.predict_details([CLEAR, "", "qqq"], top_k=2, threshold=0.4, why=True)
    assert (found["top"], found["labels"], found["review"]) == (["boots", "sandals"], ["shoes", "boots"], True)
    assert {"mud", "lace"} <= set(found["why"]["boots"]["words"])
    assert (found["why"]["boots"]["nearest"], blank["review_reason"], odd["review_reason"]) == (
        [],
        "empty",
        "unfamiliar",
    )
    with pytest.raises(CannotPromise, match=r"no held-out documents.*about 3,400 labelled documents"):
        model.predict([CLEAR], precision=0.95)


def test_an_updated_run_still_promises_and_is_scored_on_what_it_keeps(model, tmp_path):
    renamed = [(top, leaf.replace("packs", "rucksacks")) for top, leaf in EDGES]
    new = model.update([FOREIGN], [["rucksacks"]], taxonomy=htc_gym.Taxonomy(renamed), mapping={"packs": "rucksacks"})
    new.save(tmp_path)
    told, pack, vague = lines(
        tmp_path, "--precision", 0.95, "--format", "lines", stdin=f"{FOREIGN}\nzip handle trek straps\n{VAGUE}"
    )
    assert [(row["labels"][-1], row["review"]) for row in (told, pack, vague)] == [
        ("rucksacks", False),
        ("rucksacks", False),
        ("shoes", True),
    ]
    (scored,) = json.loads(succeed("evaluate", tmp_path, "--json", "--precision", 0.95).stdout)["promises"]
    assert scored["precision"] >= 0.95


@pytest.mark.parametrize("name", ["flat-evidence", "td-svm"])
def test_a_released_run_promises_from_its_data_or_says_what_it_lacks(name, tmp_path, monkeypatch):
    for folder in (name, "shop"):
        shutil.copytree(RELEASED / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    Path("new.txt").write_text("lace mud ankle\n")
    (found,) = lines(name, "new.txt", "--precision", 0.5, "--why", "--top-k", 1)
    assert (found["top"], found["review"]) == (["boots"], False)
    assert found["why"]["boots"]["nearest"]
    write_jsonl(Path("shop/dev.jsonl"), [{"text": "pole", "labels": ["tents"]}])
    refuse("has changed since training", "predict", name, "new.txt", "--precision", 0.5)
    shutil.rmtree("shop")
    refuse("its data is no longer at shop", "predict", name, "new.txt", "--precision", 0.5)
    assert lines(name, "new.txt", "--why", "--top-k", 1)[0]["why"]["boots"]["words"]
