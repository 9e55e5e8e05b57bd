import json
import re

import numpy as np
import pytest

import htc_gym
from htc_gym import HTCClassifier, InputError
from htc_gym.review import CannotPromise
from htc_gym.review.estimate import _SCORE_LOGITS, _plausible_curves
from tests.helpers import refuse, succeed, write_jsonl
from tests.job import JOB, accuracy, after_round, job_file, labelled, started

TEXTS, GOLD = job_file(900)


@pytest.fixture(scope="module")
def rounds():
    models = [started(TEXTS)]
    for _ in range(3):
        models.append(after_round(models[-1], 100, TEXTS, GOLD))
    return models


def holds(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def test_the_interval_holds_the_truth_and_narrows_as_the_sample_grows(rounds):
    estimates = [model.estimate(TEXTS) for model in rounds[1:]]
    for model, estimate in zip(rounds[1:], estimates, strict=True):
        assert holds(estimate, accuracy(model, TEXTS, GOLD))
        assert estimate["low"] < estimate["accuracy"] < estimate["high"]
    assert [(row["by_person"], row["by_model"]) for row in estimates] == [(100, 800), (200, 700), (300, 600)]
    assert np.all(np.diff([row["held_out"] for row in estimates]) >= 15)
    assert np.all(np.diff([row["high"] - row["low"] for row in estimates]) < 0)


def test_each_level_has_its_own_interval(rounds):
    top, whole = rounds[3].estimate(TEXTS)["levels"]
    top_is_right = [own[0] in found for found, own in zip(rounds[3].predict(TEXTS), GOLD, strict=True)]
    assert holds(top, np.mean(top_is_right))
    assert top["accuracy"] > whole["accuracy"]


@pytest.mark.parametrize("own_labels", [0, 60, 200])
def test_the_count_of_missing_labels_is_just_enough(rounds, own_labels):
    model = rounds[0]
    if own_labels:
        model = labelled(model, range(own_labels), TEXTS, GOLD)
    estimate = model.estimate(TEXTS)
    assert (estimate["accuracy"], estimate["low"], estimate["high"]) == (None, own_labels / 900, 1)
    missing = estimate["missing_labels"]
    assert after_round(model, missing, TEXTS, GOLD).estimate(TEXTS)["accuracy"] is not None
    assert after_round(model, missing // 2, TEXTS, GOLD).estimate(TEXTS)["accuracy"] is None


@pytest.mark.parametrize("knows_the_file", [True, False])
def test_rows_chosen_for_being_wrong_bias_neither_an_estimate_nor_a_promise(knows_the_file):
    model = started(TEXTS if knows_the_file else [])
    wrong = [row for row, found in enumerate(model.predict(TEXTS, top_k=1)) if found != [GOLD[row]]]
    model = labelled(model, wrong[:310], TEXTS, GOLD)
    assert model.estimate(TEXTS)["accuracy"] is None
    if knows_the_file:
        with pytest.raises(CannotPromise, match="no held-out documents"):
            model.predict(TEXTS[:1], precision=0.3)
    model = after_round(model, 150, TEXTS, GOLD)
    assert holds(model.estimate(TEXTS), accuracy(model, TEXTS, GOLD))


def test_a_run_that_never_saw_the_file_recognises_its_random_rows(rounds):
    model = started([])
    rows = model.pick(TEXTS, 150)
    model = labelled(model, rows, TEXTS, GOLD)
    drawn = {row for row, entries in enumerate(model.history(TEXTS)) if entries and entries[0]["at_random"]}
    assert len(drawn ^ set(rows[4::5])) <= 2
    assert model.predict_details(TEXTS[:3], precision=0.5)[0]["labels"]


def test_a_promise_is_made_once_pick_has_given_as_many_labels_as_the_refusal_says():
    texts, gold = job_file(900, clarity=0.75)
    model = started(texts)
    with pytest.raises(CannotPromise) as refusal:
        model.predict(texts[:1], precision=0.8)
    count = int(re.search(r"That is (\d+) more from `pick`", str(refusal.value))[1])
    model = after_round(model, count, texts, gold)
    (scored,) = model.score_promises(*job_file(500, seed=1, clarity=0.75), [0.8])
    assert scored["precision"] >= 0.8


def test_the_count_of_labels_to_a_target_holds_what_it_then_takes(rounds):
    estimate = rounds[3].estimate(TEXTS, 0.99)
    fewest, most = estimate["more_labels"]
    assert 0 < fewest < most < 600
    assert accuracy(after_round(rounds[3], fewest // 2, TEXTS, GOLD), TEXTS, GOLD) < 0.99
    assert accuracy(after_round(rounds[3], most, TEXTS, GOLD), TEXTS, GOLD) >= 0.99
    # A target within the interval may be reached already.
    fewest, most = rounds[3].estimate(TEXTS, estimate["accuracy"])["more_labels"]
    assert 0 == fewest < most
    assert rounds[3].estimate(TEXTS, 0.4)["more_labels"] == [0, 0]
    assert rounds[3].estimate(TEXTS, 1)["more_labels"][1] == 600


def test_skipped_random_rows_lower_the_interval_and_lose_no_others(rounds):
    rows = rounds[0].pick(TEXTS, 200)
    skipped = set(rows[4::5][:20:4])
    whole = labelled(rounds[0], rows, TEXTS, GOLD).estimate(TEXTS)
    partly = labelled(rounds[0], [row for row in rows if row not in skipped], TEXTS, GOLD).estimate(TEXTS)
    assert partly["held_out"] == whole["held_out"] - 5
    assert partly["accuracy"] - partly["low"] > whole["accuracy"] - whole["low"] + 0.03


def test_copies_count_as_rows_and_blank_rows_do_not(rounds):
    known = next(text for text, entries in zip(TEXTS, rounds[3].history(TEXTS), strict=True) if entries)
    plain = rounds[3].estimate(TEXTS)
    more = rounds[3].estimate([*TEXTS, *[known] * 100, "", " "])
    assert (more["documents"], more["by_person"], more["empty"]) == (1000, 400, 2)
    assert more["accuracy"] == pytest.approx((900 * plain["accuracy"] + 100) / 1000)


def test_a_file_that_people_have_finished_needs_no_sample(rounds):
    estimate = labelled(rounds[0], range(5), TEXTS, GOLD).estimate(TEXTS[:5])
    assert [estimate[key] for key in ("accuracy", "low", "high", "more_labels")] == [1, 1, 1, [0, 0]]


def test_the_runs_own_documents_that_it_gets_wrong_count_among_the_labels_needed():
    model = HTCClassifier(taxonomy=JOB, agent="svm").fit(TEXTS, GOLD)
    wrong = round((1 - accuracy(model, TEXTS, GOLD)) * len(TEXTS))
    fewest, most = model.estimate(TEXTS, target=1)["more_labels"]
    assert 0 < wrong <= fewest < most


@pytest.mark.parametrize("agent", ["self-critical", "svm"])
def test_a_trained_run_judges_a_new_file_by_its_held_out_documents_unless_that_is_unlike_them(agent):
    model = HTCClassifier(taxonomy=JOB, agent=agent).fit(TEXTS, GOLD)
    texts, gold = job_file(400, seed=1)
    assert holds(model.estimate(texts), accuracy(model, texts, gold))
    # Its answers on its own training file are checked against that file's labels.
    assert model.estimate(TEXTS)["accuracy"] == pytest.approx(accuracy(model, TEXTS, GOLD))

    short = [" ".join(text.split()[:2]) for text in texts]
    estimate = model.estimate(short)
    assert estimate["accuracy"] is None
    model = after_round(model, estimate["missing_labels"], short, gold)
    assert holds(model.estimate(short), accuracy(model, short, gold))


def test_the_picked_rows_share_of_the_sample_is_accounted_for():
    # At one score, 900 open texts are 90% right and 300 picked ones 30%. A sample of them all is then 75% right.
    at_score = np.arange(len(_SCORE_LOGITS)) == 25
    sample = np.outer([750, 250], at_score)
    picked = np.outer([90, 210], at_score)
    curves = _plausible_curves(sample, picked, 900 * at_score, np.random.default_rng(0))
    assert curves[:, 25].mean() == pytest.approx(0.9, abs=0.01)


def test_the_command_says_it_in_words_and_as_json(rounds, tmp_path):
    file = write_jsonl(tmp_path / "file.jsonl", [{"text": text} for text in TEXTS])
    for number in (0, 3):
        rounds[number].save(tmp_path / str(number))
    assert "Label 100 more from `htc-gym pick`" in succeed("estimate", tmp_path / "0", file).stdout
    estimate = json.loads(succeed("estimate", tmp_path / "3", file, "--json").stdout)
    assert estimate == rounds[3].estimate(TEXTS) == htc_gym.load(tmp_path / "3").estimate(TEXTS)
    shares = (f"{100 * estimate[key]:.0f}" for key in ("accuracy", "low", "high"))
    opening = "900 rows: 300 by people and 600 by the model. {}% are right ({} to {}).".format(*shares)
    assert succeed("estimate", tmp_path / "3", file).stdout.startswith(opening)
    refuse("such as 0.95", "estimate", tmp_path / "3", file, "--target", 95)


def test_what_cannot_be_estimated_is_refused(rounds):
    with pytest.raises(InputError, match="no row has a text"):
        rounds[1].estimate(["", "?"])
    with pytest.raises(InputError, match="keep_documents=false"):
        rounds[1].strip().estimate(TEXTS)
