import json
from pathlib import Path

import numpy as np
import pytest

import htc_gym
from htc_gym import InputError
from htc_gym.model.model import Model
from htc_gym.taxonomy import Taxonomy
from tests.asking import EDGES, vague_rows
from tests.helpers import refuse, run, shop_rows, succeed, with_ancestors

TAXONOMY = Taxonomy(EDGES)
ROWS = vague_rows(60, 2)
TEXTS, GOLD = [row["text"] for row in ROWS], [with_ancestors(TAXONOMY, row["labels"]) for row in ROWS]


def f1(predicted):
    return np.mean(
        [2 * len(gold & set(own)) / (len(gold) + len(own)) for gold, own in zip(GOLD, predicted, strict=True)]
    )


@pytest.fixture(scope="module")
def default_run(vague, tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("default") / "run", data=vague)
    return folder


@pytest.fixture(params=["asking_run", "default_run"])
def model(request):
    return htc_gym.load(request.getfixturevalue(request.param))


@pytest.mark.slow
def test_answers_raise_the_score_and_documents_come_one_at_a_time(model):
    asked = []

    def ask(row, label):
        asked.append((row, label))
        return label in GOLD[row]

    labels = model.review(TEXTS, ask, cost=0.02)
    assert f1(labels) > f1(model.predict(TEXTS)) + 0.25
    assert all(set(own) == with_ancestors(TAXONOMY, own) for own in labels)
    assert all((label in labels[row]) == (label in GOLD[row]) for row, label in asked)
    assert [row for row, _ in asked] == sorted(row for row, _ in set(asked))
    assert model.review([], ask) == []


def test_dont_know_changes_nothing_and_no_is_obeyed(model):
    asked = []
    unsure = model.review(TEXTS[:5], lambda row, label: asked.append((row, label)), cost=0, budget=3)
    assert unsure == model.review(TEXTS[:5], None, budget=0)
    assert len(set(asked)) == len(asked) == 15
    assert model.review(TEXTS[:2], lambda *_: False, cost=0, budget=99) == [[], []]


def test_a_review_can_be_undone_corrected_and_taken_up_again(model):
    review = model.start_review(TEXTS[0], cost=0.01)
    first = review.question, review.scores
    review.answer(True)
    review.answer(None)
    again = model.start_review(TEXTS[0], cost=0.01)
    for label, reply in json.loads(json.dumps(review.answers)).items():
        again.answer(reply, label)
    assert (again.question, again.scores) == (review.question, review.scores)
    for _ in range(3):
        review.undo()
    assert (review.question, review.scores, review.answers) == (*first, {})

    review.answer(False, "b")
    assert not {"b", "b0", "a0"} & set(review.labels)
    review.answer(True, "a0")
    assert {review.scores[label] for label in ("a", "b", "a0")} == {1}


def test_a_review_reaches_labels_that_the_shortlist_left_out():
    rows = vague_rows(60, 0)
    model = htc_gym.HTCClassifier(taxonomy=TAXONOMY, settings={"encoder_options": {"shortlist": 2}, "rl_epochs": 0})
    model.fit([row["text"] for row in rows], [row["labels"] for row in rows])
    labels = model.review(TEXTS[:10], lambda row, label: label in GOLD[row], cost=0, budget=16)
    assert list(map(set, labels)) == GOLD[:10]


def test_a_reviewer_who_errs_is_not_obeyed_blindly(model):
    review = model.start_review("w3 w3 w3 w3", error=0.3)
    review.answer(True, "d2")
    assert review.scores.get("d2", 0) < 0.6


def test_a_loaded_run_finds_the_held_out_evidence_that_training_saw(default_run, vague):
    from htc_gym.envs.task import Task, task_settings

    evidence, gold = Model.load(default_run).agent.encoder.held_out()
    task = Task.of(task_settings(vague, {"encoder": "evidence"}))
    errors = [
        np.square((ours - theirs).toarray()).mean()
        for ours, theirs in ((evidence, gold), (task.features("train"), task.gold("train")))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_a_run_of_format_1_can_review():
    model = htc_gym.load(Path(__file__).parents[1] / "runs" / "format-1" / "default")
    review = model.start_review("something else", cost=0.001)
    review.answer(True, label := review.question)
    assert label in review.labels


def test_misuse_is_named(asking_run):
    model = htc_gym.load(asking_run)
    with pytest.raises(InputError, match="True, False or None, not 'no'"):
        model.review(TEXTS, lambda *_: "no")
    with pytest.raises(InputError, match="cost=-1"):
        model.review(TEXTS, None, cost=-1)
    with pytest.raises(InputError, match="no question left"):
        model.start_review("w1", budget=0).answer(True)
    with pytest.raises(InputError, match="unknown label"):
        model.start_review("w1").answer(True, "z")
    rows = shop_rows(8)
    flat = htc_gym.HTCClassifier(agent="svm").fit([row["text"] for row in rows], [row["labels"] for row in rows])
    with pytest.raises(InputError, match="the encoder is sparse"):
        flat.start_review("mud")


def test_a_person_answers_at_the_terminal_and_quitting_loses_nothing(asking_run, tmp_path):
    (tmp_path / "new.txt").write_text("w1 w7 \x1b[2J\nw2 w9\nw4 w11\nw0 w5\n")
    command = ["review", asking_run, tmp_path / "new.txt", "--budget", 2, "--cost", 0.001]
    result = succeed(*command, "--out", tmp_path / "out.jsonl", stdin="y\nu\nwhat\nN\n?\ns\nyes\nq\n")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [list(line.pop("answers").values()) for line in lines] == [[False, None], [], [True], []]
    assert [line.pop("text") for line in lines][1:] == ["w2 w9", "w4 w11", "w0 w5"]
    assert lines == [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert "Document 3 of 4" in result.stderr
    assert "\x1b" not in result.stderr
    assert len(succeed(*command, stdin="").stdout.splitlines()) == 4
    refuse("must be in a file", "review", asking_run, "-")
    refuse("new.txt", *command, "--out", tmp_path / "new.txt")
    refuse("run.json", *command, "--out", asking_run / "run.json")
