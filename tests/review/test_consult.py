"""A language model in the loop, from Python and from the commands. Every one here is simulated, on loopback."""

import csv
import json
from contextlib import contextmanager

import numpy as np
import pytest

import htc_gym
from htc_gym import HTCClassifier, Taxonomy
from htc_gym.corpus import Documents
from htc_gym.datasets.home import data_home
from htc_gym.llm import LanguageModel, LanguageModelError
from scripts.simulated_llm import (
    Endpoint,
    Response,
    answering,
    at_random,
    blind_to_a_third,
    completion,
    document_in,
    simulated,
)
from tests.helpers import cli, refuse, succeed, write_jsonl
from tests.job import JOB, LEAVES, accuracy, after_round, gold_of, job_file, labelled, started

KNOWN = job_file(500, seed=1, clarity=0.32)
TEXTS, GOLD = job_file(400, seed=2, clarity=0.32)
ALL_GOLD = gold_of(KNOWN, (TEXTS, GOLD))
GOOD = simulated(ALL_GOLD, 0.9)


@contextmanager
def reviewer(choose, name="mock", **options):
    with Endpoint(answering(choose)) as endpoint:
        llm = LanguageModel(name, endpoint.url, **options)
        llm.endpoint = endpoint
        yield llm


def consulted_with(model, choose, texts=TEXTS):
    with reviewer(choose) as llm:
        return model.consult(texts, llm)


def sources(model, texts=TEXTS):
    return np.array([row["source"] for row in model.predict_details(texts)])


@pytest.fixture(scope="module")
def model(data_home):
    return HTCClassifier(taxonomy=JOB).fit(*KNOWN)


@pytest.fixture(scope="module")
def consulted(model):
    return consulted_with(model, GOOD)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("consult") / "run"
    model.save(folder)
    return folder


@pytest.fixture
def file(tmp_path):
    return write_jsonl(tmp_path / "new.jsonl", [{"id": f"row{row}", "text": text} for row, text in enumerate(TEXTS)])


# Trust


def test_a_good_one_is_followed_and_never_passes_for_a_person(model, consulted):
    assert accuracy(model, TEXTS, GOLD) < 0.75
    assert accuracy(consulted, TEXTS, GOLD) >= np.mean([GOOD(text, LEAVES) == ALL_GOLD[text] for text in TEXTS]) - 0.01
    assert consulted.llm_["accuracy"] == pytest.approx(0.9, abs=0.05)
    assert model.llm_ is None

    details = consulted.predict_details(TEXTS, top_k=1)
    is_changed = [row["labels"] != before for row, before in zip(details, model.predict(TEXTS), strict=True)]
    assert set(sources(consulted)[is_changed]) == {"llm"}
    assert set(sources(consulted)) == {"llm", "model"}
    theirs = [row for row in details if row["source"] == "llm"]
    assert all(0 < score < 1 for row in theirs for score in row["scores"].values())
    assert np.mean([row["top"] == row["labels"][-1:] for row in theirs]) > 0.95
    (entry,) = consulted.history([TEXTS[int(theirs[0]["id"])]])[0]
    assert (entry["source"], entry["by"], entry["complete"]) == ("llm", "mock", False)


def test_its_scores_are_probabilities(consulted):
    details = consulted.predict_details(TEXTS)
    scores = np.array([min(row["scores"].values()) for row in details])
    is_right = np.array([label in row["labels"] for row, label in zip(details, GOLD, strict=True)])
    for is_in in (scores < 0.9, scores >= 0.9):
        assert is_right[is_in].mean() == pytest.approx(scores[is_in].mean(), abs=0.1)
    assert all(row["scores"][row["labels"][-1][0]] >= row["scores"][row["labels"][-1]] for row in details)


def test_a_parent_keeps_its_score_when_only_its_children_are_in_doubt():
    taxonomy = Taxonomy([(group, f"{group}{number}") for group in "ab" for number in range(60)])
    rng = np.random.default_rng(0)
    gold = [f"{'ab'[row % 2]}{rng.integers(60)}" for row in range(500)]
    texts = [f"of group{label[0]} lot {row}" for row, label in enumerate(gold)]
    model = HTCClassifier(taxonomy=taxonomy, settings={"level": 2}).fit(texts[:400], gold[:400])
    consulted = consulted_with(model, simulated(gold_of((texts, gold)), 0.9), texts[400:])
    scores = consulted.predict_scores(texts[400:])
    assert "llm" in sources(consulted, texts[400:])
    assert np.mean([own[label[0]] for own, label in zip(scores, gold[400:], strict=True)]) > 0.9
    assert np.mean([min(own.values()) for own in scores]) < 0.6


@pytest.mark.parametrize("choose", [at_random(), lambda _, offered: offered[:1], lambda *_: [], simulated(ALL_GOLD, 0)])
def test_a_useless_one_changes_nothing_and_costs_a_first_look(model, choose):
    with reviewer(choose) as llm:
        consulted = model.consult(TEXTS, llm)
    assert llm.calls == 60
    assert not consulted.llm_["is_used"]
    assert consulted.predict_details(TEXTS + KNOWN[0]) == model.predict_details(TEXTS + KNOWN[0])


def test_one_that_is_blind_to_some_labels_is_not_followed_on_those(model):
    choose = blind_to_a_third(ALL_GOLD)
    consulted = consulted_with(model, choose)
    blind = [row for row, text in enumerate(TEXTS) if choose(text, LEAVES) != [GOLD[row]]]
    hard = [TEXTS[row] for row in blind], [GOLD[row] for row in blind]
    assert accuracy(consulted, *hard) >= accuracy(model, *hard)
    assert accuracy(consulted, TEXTS, GOLD) > accuracy(model, TEXTS, GOLD) + 0.1


def test_it_is_asked_only_about_unsure_documents_and_only_once(model):
    clear = [" ".join(f"{leaf}word{number}" for number in range(6)) for leaf in LEAVES]
    with reviewer(GOOD) as llm:
        assert model.consult([*clear, ""], llm).llm_ is None
        assert llm.calls == 0
        first = model.consult(TEXTS + TEXTS[:50] + clear + [""], llm)
        asked = [document_in(request) for request in llm.endpoint.requests]
        assert len(set(asked)) == len(asked)
        again = LanguageModel("mock", llm.endpoint.url)
        assert model.consult(TEXTS, again).predict_details(TEXTS) == first.predict_details(TEXTS)
        assert again.calls == 0


def test_a_document_whose_reply_is_unusable_keeps_the_models_labels_and_is_asked_about_once_a_run(model):
    def with_refusals(request):
        return completion(None, refusal="No") if document_in(request).startswith("a1") else answering(GOOD)(request)

    with reviewer(GOOD) as llm:
        llm.endpoint.respond = with_refusals
        consulted = model.consult(TEXTS, llm)
        assert len({document_in(request) for request in llm.endpoint.requests}) == llm.calls
        refused = [text for text in TEXTS if text.startswith("a1")]
        assert consulted.predict_details(refused) == model.predict_details(refused)
        again = LanguageModel("mock", llm.endpoint.url)
        llm.endpoint.respond = answering(GOOD)
        assert "llm" in sources(model.consult(TEXTS, again), refused)
    assert again.calls == pytest.approx(llm.unusable["refused"], abs=5)


def test_under_a_cap_the_least_sure_documents_come_first(model):
    with reviewer(GOOD, max_calls=150) as llm:
        consulted = model.consult(TEXTS, llm)
    assert len(llm.endpoint.requests) == 150
    confidence = np.array([min(scores.values()) for scores in model.predict_scores(TEXTS)])
    is_asked = np.array([bool(entries) for entries in consulted.history(TEXTS)])
    assert is_asked.sum() == 60
    assert confidence[is_asked].mean() < np.quantile(confidence, 0.2)


def test_after_a_failure_the_same_call_goes_on_from_there(model, consulted):
    with reviewer(GOOD, retries=0) as llm:
        endpoint = llm.endpoint
        endpoint.respond = lambda request: answering(GOOD)(request) if llm.calls < 400 else Response("", 429)
        with pytest.raises(LanguageModelError):
            model.consult(TEXTS, llm)
        endpoint.respond = answering(GOOD)
        again = LanguageModel("mock", endpoint.url)
        assert model.consult(TEXTS, again).predict_details(TEXTS) == consulted.predict_details(TEXTS)
    assert again.calls <= consulted.llm_["answers"] - 390


def test_with_no_labels_its_accuracy_is_unknown_until_people_give_some(caplog):
    caplog.set_level("INFO", "htc_gym")
    start = started(TEXTS)
    with reviewer(GOOD) as llm:
        model = start.consult(TEXTS, llm)
        assert "mock's accuracy is unknown" in caplog.text
        assert model.llm_["accuracy"] is None
        assert model.estimate(TEXTS)["accuracy"] is None
        assert accuracy(model, TEXTS, GOLD) > accuracy(start, TEXTS, GOLD) + 0.2
        assert model.update()._model.results.update.from_llm == 0

        model = after_round(model, 100, TEXTS, GOLD).consult(TEXTS, llm)
    assert model.llm_["accuracy"] > 0.7
    assert model._model.results.update.from_llm > 100
    estimate = model.estimate(TEXTS)
    assert estimate["low"] <= accuracy(model, TEXTS, GOLD) <= estimate["high"]
    assert estimate["by_person"] == 100


def test_with_no_labels_one_that_answers_at_random_is_still_found_out():
    texts, _ = job_file(400, seed=3, clarity=0.6)
    start = started(texts)
    with reviewer(at_random()) as llm:
        assert start.consult(texts, llm).predict(texts) == start.predict(texts)
    assert llm.calls == 60


def test_documents_may_have_several_labels():
    rng = np.random.default_rng(0)
    halves = [job_file(700, seed, 0.5) for seed in (4, 5)]
    is_double = rng.random(700) < 0.5
    texts = [f"{a} {b}" if double else a for a, b, double in zip(halves[0][0], halves[1][0], is_double, strict=True)]
    gold = [
        sorted({a, b} if double else {a}) for a, b, double in zip(halves[0][1], halves[1][1], is_double, strict=True)
    ]
    model = HTCClassifier(taxonomy=JOB).fit(texts[:400], gold[:400])
    consulted = consulted_with(model, simulated(dict(zip(texts, gold, strict=True)), 0.9), texts[400:])

    def exact(model):
        closed = [{*own, *(label[0] for label in own)} for own in gold[400:]]
        return np.mean([set(labels) == own for labels, own in zip(model.predict(texts[400:]), closed, strict=True)])

    assert exact(consulted) > exact(model) + 0.3
    estimate = consulted.estimate(texts[400:])
    assert estimate["low"] <= exact(consulted) <= estimate["high"]


def test_a_run_on_another_agent_measures_it_on_dev_and_never_hears_its_own_echo():
    model = HTCClassifier(taxonomy=JOB, agent="svm").fit(*KNOWN)
    consulted = consulted_with(model, GOOD)
    assert consulted.llm_["measured_on"] == model._model.data_info.documents["dev"]
    updated = consulted.update()
    assert updated._model.results.update.from_llm > 100
    assert accuracy(updated, TEXTS, GOLD) > 0.85
    is_learned = consulted._model.llm.is_sure & ~consulted._model.llm.is_held_out
    own = [each._model.llm.own[np.flatnonzero(is_learned)] for each in (consulted, updated)]
    assert ((own[0] > 0) != (own[1] > 0)).nnz == 0


# The loop


def test_the_promise_covers_its_answers(model, consulted):
    def filed(model):
        rows = zip(model.predict_details(TEXTS, precision=0.9), GOLD, strict=True)
        return [(row["source"], row["labels"][-1] == label) for row, label in rows if not row["review"]]

    assert len(filed(consulted)) > len(filed(model)) + 100
    assert np.mean([is_right for _, is_right in filed(consulted)]) >= 0.9
    assert "llm" in dict(filed(consulted))
    assert all(row["review"] for row in consulted.predict_details(TEXTS, threshold=0.5))


def test_it_can_keep_a_promise_that_the_model_cannot_but_not_on_a_few_answers(model):
    few = model.update(KNOWN[0][:25] + TEXTS, KNOWN[1][:25] + GOLD, source="llm", by="own")
    assert few.llm_["is_used"]
    for unproven in (model, few):
        with pytest.raises(htc_gym.review.CannotPromise):
            unproven.predict(TEXTS, precision=0.95)
    with reviewer(GOOD) as llm:
        details = model.consult(TEXTS, llm, precision=0.95).predict_details(TEXTS, precision=0.95)
    is_right = [label in row["labels"] for row, label in zip(details, GOLD, strict=True) if not row["review"]]
    assert len(is_right) > 200
    assert np.mean(is_right) >= 0.95
    assert not any(row["labels"] for row in details if row["review"])


def test_the_estimate_and_the_picks_count_its_answers(model, consulted):
    estimate = consulted.estimate(TEXTS)
    assert model.estimate(TEXTS)["high"] < estimate["low"] <= accuracy(consulted, TEXTS, GOLD) <= estimate["high"]
    assert (estimate["by_person"], estimate["by_llm"]) == (0, (sources(consulted) == "llm").sum())
    assert estimate["by_llm"] + estimate["by_model"] == len(TEXTS)
    rows = consulted.pick(TEXTS, 40)
    assert accuracy(consulted, [TEXTS[row] for row in rows], [GOLD[row] for row in rows]) < 0.8


def test_yes_no_questions_start_from_its_answers(model, consulted):
    def without_questions(model):
        return np.mean([own in labels for labels, own in zip(model.review(TEXTS, None, budget=0), GOLD, strict=True)])

    assert without_questions(consulted) > without_questions(model) + 0.15


def test_an_update_learns_the_sure_answers_but_keeps_them_apart_from_peoples(model, consulted, tmp_path):
    consulted.update().save(tmp_path / "run")
    updated = htc_gym.load(tmp_path / "run")
    assert 150 < updated._model.results.update.from_llm < len(TEXTS)
    assert updated._model.data_info.documents == model._model.data_info.documents
    assert "person" not in sources(updated)
    assert len(updated.pick(TEXTS, 400)) == 400
    unseen = job_file(2000, seed=9, clarity=0.32)
    assert accuracy(updated, *unseen) > accuracy(model, *unseen)
    estimate = updated.estimate(TEXTS)
    assert estimate["low"] <= accuracy(updated, TEXTS, GOLD) <= estimate["high"]


def test_a_person_overrules_it_and_each_word_can_be_taken_back(consulted):
    text = TEXTS[int(np.argmax(sources(consulted) == "llm"))]
    corrected = consulted.update([text], ["c3"])
    assert [entry["source"] for entry in corrected.history([text])[0]] == ["person", "llm"]
    assert corrected.predict_details([text])[0]["scores"] == {"c": 1.0, "c3": 1.0}
    once = corrected.update(take_back=[text])
    assert sources(once, [text]) == ["llm"]
    twice = once.update(take_back=[text])
    assert (sources(twice, [text]), twice.history([text])) == (["model"], [[]])


def test_what_was_learned_from_it_is_unlearned_once_people_show_it_wrong():
    first, rest = range(30), range(30, 330)
    flattering = {text: ALL_GOLD[text] if row < 30 else ["a0"] for row, text in enumerate(TEXTS)}
    model = started(TEXTS).update(TEXTS, [flattering[text] for text in TEXTS], source="llm", by="own")
    model = labelled(model, first, TEXTS, GOLD, retrain=True)
    assert model._model.results.update.from_llm > 100
    model = labelled(model, rest, TEXTS, GOLD, allow_worse=True)
    assert model._model.results.update.from_llm < 20
    assert accuracy(model, TEXTS[330:], GOLD[330:]) > 0.5


def test_its_answers_follow_a_renamed_label(consulted):
    edges = [(parent, "new" if child == "a0" else child) for parent, child in JOB.edges]
    names = {"new" if leaf == "a0" else leaf: f"{leaf}word0" for leaf in LEAVES}
    updated = consulted.update(taxonomy=Taxonomy(edges, names), mapping={"a0": "new"})
    gold = ["new" if label == "a0" else label for label in GOLD]
    assert np.mean([own in labels for labels, own in zip(updated.predict(TEXTS), gold, strict=True)]) > 0.88
    assert updated._model.results.update.from_llm > 150


def test_a_copy_to_share_has_no_answers_and_can_be_consulted_unmeasured(consulted):
    shared = consulted.strip()
    assert shared.llm_ is None
    assert consulted_with(shared, GOOD).llm_["accuracy"] is None


def test_another_language_model_takes_over(consulted, caplog):
    with reviewer(at_random(), "other") as llm:
        other = consulted.consult(TEXTS, llm)
    assert (other.llm_["name"], set(sources(other))) == ("other", {"model"})
    assert "mock are set aside" in caplog.text
    with pytest.raises(htc_gym.InputError, match="name the language model"):
        consulted.update(["a new text"], GOLD[:1], source="llm")


def test_what_was_learned_from_the_last_one_does_not_vouch_for_itself(consulted):
    updated = consulted.update()
    with reviewer(at_random(), "other") as llm:
        other = updated.consult(TEXTS, llm)
    llm = updated._model.llm
    documents = Documents([""] * len(TEXTS), TEXTS)
    rows, positions = llm.find(documents)
    unlearned = llm.own[positions]
    details = other.predict_details([TEXTS[row] for row in rows], precision=0.8)
    filed = [(row, own["scores"]) for row, own in enumerate(details) if not own["review"]]
    assert len(filed) > 20
    for row, scores in filed:
        assert scores == pytest.approx({label: unlearned[row, JOB.index[label]] for label in scores})


def test_an_update_that_is_worse_without_the_last_ones_labels_says_so(tmp_path):
    rows = [{"text": text, "labels": [label]} for text, label in zip(*KNOWN, strict=True)]
    write_jsonl(tmp_path / "train.jsonl", rows[:40])
    write_jsonl(tmp_path / "dev.jsonl", rows[40:])
    succeed("train", tmp_path, "--out", tmp_path / "run")
    updated = consulted_with(htc_gym.load(tmp_path / "run"), GOOD).update()
    with reviewer(at_random(), "other") as llm:
        other = updated.consult(TEXTS, llm)
    count = updated._model.results.update.from_llm
    with pytest.raises(htc_gym.WorseUpdate, match=f"has 0 labels from a language model, where the old one had {count}"):
        other.update()


def test_labels_that_only_repeat_its_answers_do_not_replace_them(consulted):
    texts = [text for text, source in zip(TEXTS, sources(consulted), strict=True) if source == "llm"]
    repeated = consulted.update(texts, consulted.predict(texts), source="llm")
    assert repeated.history(texts) == consulted.history(texts)
    assert repeated.predict_details(texts) == consulted.update().predict_details(texts)


# The commands


def review(run, file, llm, *flags):
    return cli("review", run, file, "--llm", "mock", "--llm-url", llm.endpoint.url, *flags)


def lines_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_review_prints_lines_that_are_all_that_update_needs(run, file, consulted, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-only-for-this-test")
    with reviewer(GOOD) as llm:
        result = review(run, file, llm)
        assert "0 call(s)" in review(run, file, llm).stderr
    lines = lines_of(result)
    assert result.exit_code == 0
    assert "prompt tokens" in result.stderr
    assert [line["text"] for line in lines] == TEXTS
    assert [(line["scores"], line["source"], line["answers"]) for line in lines] == [
        (row["scores"], row["source"], {}) for row in consulted.predict_details(TEXTS)
    ]
    kept = (data_home() / "llm-answers-1.sqlite").read_bytes()

    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "another machine"))
    said = succeed("update", run, write_jsonl(tmp_path / "lines.jsonl", lines), "--out", tmp_path / "run2").stdout
    assert "learned with a language model's labels" in said
    updated = htc_gym.load(tmp_path / "run2")
    in_python = consulted.update(TEXTS)
    assert (updated.llm_, updated.predict(TEXTS)) == (in_python.llm_, in_python.predict(TEXTS))
    assert "by the language model" in succeed("estimate", tmp_path / "run2", file).stdout

    stored = b"".join(path.read_bytes() for path in (tmp_path / "run2").iterdir() if path.is_file())
    for secret in (b"sk-only", llm.endpoint.prefix.encode()):
        assert secret not in kept + stored + result.stdout.encode()
    assert TEXTS[0].encode() not in kept


def test_review_gives_what_it_has_when_the_endpoint_fails(run, file, tmp_path):
    with reviewer(GOOD) as llm:
        endpoint = llm.endpoint
        endpoint.respond = lambda request: (
            answering(GOOD)(request) if len(endpoint.requests) < 400 else Response("", 402)
        )
        result = review(run, file, llm, "--out", tmp_path / "filed.csv")
    assert result.exit_code == 2
    assert "status 402" in result.stderr
    assert "run this again" in result.stderr
    assert 50 < sum(line["source"] == "llm" for line in lines_of(result)) < 100
    assert len((tmp_path / "filed.csv").read_text().splitlines()) == 1 + len(lines_of(result)) == 401


def test_its_rows_in_a_sheet_are_not_stored_as_a_persons(run, file, tmp_path):
    with reviewer(GOOD) as llm:
        review(run, file, llm, "--out", tmp_path / "filed.csv")
    rows = list(csv.DictReader((tmp_path / "filed.csv").read_text(encoding="utf-8-sig").splitlines()))
    rows[0] |= {"labels": "c3", "source": "Person"}
    with (tmp_path / "checked.csv").open("w", newline="") as sheet:
        writer = csv.DictWriter(sheet, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    said = succeed("update", run, tmp_path / "checked.csv", "--by", "mock", "--out", tmp_path / "run2")
    assert "accuracy is unknown" in said.stderr
    assert sources(htc_gym.load(tmp_path / "run2")).tolist() == ["person"] + ["model"] * 399


def test_a_source_column_that_may_mean_something_else_is_refused_and_any_other_ignored(run, tmp_path):
    def update(*values):
        rows = [{"text": TEXTS[row], "labels": [GOLD[row]], "source": values[row % 2]} for row in range(10)]
        return "update", run, write_jsonl(tmp_path / "new.jsonl", rows), "--out", tmp_path / "run2"

    refuse("line 2: 'source' is 'forum'", *update("llm", "forum"))
    succeed(*update("mail", "forum"))
    assert set(sources(htc_gym.load(tmp_path / "run2"), TEXTS[:10])) == {"person"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mock", "`llm` is not as"),
        ({"name": "mock"}, "`llm.chosen` is not as"),
        ({"name": "mock", "chosen": ["zz"]}, "unknown label 'zz'"),
        ({"name": "mock", "chosen": ["a0"], "offered": ["a1"]}, "not offered"),
        ({"name": "other", "chosen": []}, "here are mock and other"),
    ],
)
def test_a_damaged_line_is_named(run, tmp_path, entry, message):
    entries = [{"name": "mock", "chosen": []}, entry]
    lines = [{"text": text, "answers": {}, "llm": own} for text, own in zip(TEXTS, entries, strict=False)]
    result = refuse(message, "update", run, write_jsonl(tmp_path / "lines.jsonl", lines), "--out", tmp_path / "run2")
    assert "line 2" in result.stderr


def test_no_call_is_made_without_both_flags(run, file, monkeypatch):
    with reviewer(GOOD) as llm:
        url = llm.endpoint.url
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        for command in ("review", "serve"):
            refuse("There is no default address", command, run, file, "--llm", "mock")
            refuse("needs both", command, run, file, "--llm-url", url)
        refuse("for yes/no questions", "review", run, file, "--llm", "mock", "--llm-url", url, "--budget", 3)
        assert not llm.endpoint.requests
        refuse("status 404", "review", run, file, "--llm", "mock", "--llm-url", url.removesuffix("/v1"))
