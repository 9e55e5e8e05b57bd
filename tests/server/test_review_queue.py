from concurrent.futures import ThreadPoolExecutor

import pytest

import htc_gym
from htc_gym.server.errors import Conflict
from htc_gym.server.review_queue import LEASE_SECONDS, Leases
from htc_gym.server.updating import feedback_from
from tests.server.servers import Reviewer, sheet

CONTENT, GOLD = sheet(40)


@pytest.fixture
def job(server):
    return server.bring(CONTENT)["id"]


def test_the_questions_and_labels_are_those_of_a_review_in_python(server, job, asking_run):
    reviewer = Reviewer(server, job)
    model = htc_gym.load(asking_run)
    asked = 0
    for _ in range(6):
        name = reviewer.document["id"]
        review = model.start_review(reviewer.document["text"])
        while review.question is not None:
            assert (reviewer.turn["question"]["id"], reviewer.turn["labels"]) == (review.question, review.labels)
            reviewer.act("answer", label=review.question, reply=review.question in GOLD[name])
            review.answer(review.question in GOLD[name])
            asked += 1
        if reviewer.document["id"] == name:
            reviewer.act("confirm", labels=reviewer.turn["labels"])
            asked += 1
        assert {each["id"]: each["labels"] for each in server.results(job)}[name] == review.labels
    assert asked > 6
    assert (reviewer.turn["job"]["reviewed"], reviewer.turn["job"]["questions_a_document"]) == (6, round(asked / 6, 2))


@pytest.mark.slow
def test_people_at_once_never_do_the_same_document(server, job):
    waiting = [each["id"] for each in server.results(job) if each["review"]]

    def work(reviewer):
        return [reviewer.finish(GOLD) for _ in iter(lambda: reviewer.document, None)]

    reviewers = [Reviewer(server, job, name) for name in ("one", "two", "three")]
    assert server.call("GET", f"jobs/{job}")["reviewers"] == 3
    with ThreadPoolExecutor(3) as pool:
        done = list(pool.map(work, reviewers))
    assert all(done)
    assert sorted(name for own in done for name in own) == sorted(waiting)
    assert not any(each["review"] for each in server.results(job))


def test_an_open_document_is_refused_to_others_until_it_is_left(server, job):
    one = Reviewer(server, job)
    two = Reviewer(server, job, "two")
    row = one.document["row"]
    for reply in (two.attempt("next", row=row), two.attempt("confirm", row=row, labels=[])):
        assert (reply.status_code, "someone else" in reply.text) == (409, True)
    server.call("POST", f"jobs/{job}/leave", json={"reviewer": "one"})
    assert two.act("next", row=row)["document"]["row"] == row


def test_a_lease_lapses_unless_it_is_renewed():
    now = 0
    held = Leases(lambda: now)
    held.claim("one", 1, 5)
    held.claim("two", 1, 6)
    now = LEASE_SECONDS - 1
    held.claim("two", 1, 6)
    now = LEASE_SECONDS + 1
    held.claim("three", 1, 5)
    assert held.holders(1) == {5: "three", 6: "two"}
    with pytest.raises(Conflict):
        held.claim("one", 1, 5)


def test_an_action_that_is_sent_twice_counts_once(server, job):
    reviewer = Reviewer(server, job)
    replies = [reviewer.attempt("answer", label="a1", reply=None) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [200, 409]
    assert reviewer.act("next")["document"]["answers"] == {"a1": None}


def test_undo_walks_back_through_every_kind_of_action(server, job):
    reviewer = Reviewer(server, job)
    seen = []
    actions = [("answer", {"label": "c1", "reply": None}), ("skip", {}), ("edit", {"label": "d0", "applies": True})]
    for action, details in [*actions, ("confirm", {"labels": ["d0"]}), ("confirm", {"labels": []})]:
        seen.append((reviewer.turn | {"finished": None}, server.results(job)))
        reviewer.act(action, **details)
    for turn, results in reversed(seen):
        assert (reviewer.act("undo"), server.results(job)) == (turn, results)
    assert "nothing to undo" in reviewer.attempt("undo").text


def test_undo_never_takes_back_the_work_of_another(server, job):
    one = Reviewer(server, job)
    row = one.document["row"]
    one.act("confirm", labels=["c0"])
    two = Reviewer(server, job, "two")
    two.act("next", row=row)
    two.act("confirm", labels=["c1"])
    assert (one.attempt("undo").status_code, server.results(job)[row]["labels"]) == (409, ["c", "c1"])


def test_undo_does_not_file_a_document_that_a_new_precision_flags(server, job):
    row = [result["state"] for result in server.results(job)].index("filed")
    reviewer = Reviewer(server, job)
    reviewer.act("next", row=row)
    reviewer.act("confirm", labels=["c0"])
    server.call("PATCH", f"jobs/{job}", json={"precision": 0.9999})
    server.triaged(job)
    turn = reviewer.act("undo")
    assert turn["document"]["state"] == "waiting"
    assert turn["job"]["filed"] == 0


def test_a_skipped_document_comes_last_with_its_answers(server, job):
    reviewer = Reviewer(server, job)
    first = reviewer.act("answer", label="c1", reply=None)["document"]["id"]
    others = [reviewer.act("skip")["document"] for _ in range(reviewer.turn["job"]["waiting"])]
    assert [each["id"] == first for each in others] == [False] * (len(others) - 1) + [True]
    assert others[-1]["answers"] == {"c1": None}


def test_labels_can_be_set_directly_even_on_a_filed_document(server, job):
    reviewer = Reviewer(server, job)
    row = [each["state"] for each in server.results(job)].index("filed")
    for label in reviewer.act("next", row=row)["labels"]:
        reviewer.act("edit", label=label, applies=False)
    assert reviewer.act("edit", label="a0", applies=True)["labels"] == ["a", "b", "a0"]
    assert (reviewer.act("edit", label="b", applies=False)["labels"], reviewer.turn["question"]) == ([], None)
    assert "unknown label 'z9'" in reviewer.attempt("confirm", labels=["z9"]).text
    assert reviewer.act("confirm", labels=["a"])["finished"]["names"] == ["a"]
    assert server.results(job)[row]["scores"] == {"a": 1.0}


def test_no_answer_finishes_a_document_that_may_have_more_labels(server, job):
    reviewer = Reviewer(server, job)
    for _ in range(10):
        name = reviewer.document["id"]
        while reviewer.turn["question"]:
            label = reviewer.turn["question"]["id"]
            assert reviewer.act("answer", label=label, reply=label in GOLD[name])["finished"] is None
        reviewer.act("skip")
    assert {each["source"] for each in server.results(job)} == {"model"}


def test_with_one_label_a_document_a_new_one_replaces_the_old(server, job):
    reviewer = Reviewer(server, job)
    row = reviewer.document["row"]
    reviewer.act("answer", label="c", reply=True, several=False)
    assert reviewer.act("edit", label="d1", applies=True, several=False)["labels"] == ["d", "d1"]
    assert reviewer.document["answers"] == {"d1": True}
    assert reviewer.act("answer", label="c2", reply=True, several=False)["finished"]["names"] == ["c2"]
    result = server.results(job)[row]
    assert (result["labels"], result["source"], result["answers"]) == (["c", "c2"], "person", {"c2": True})
    assert reviewer.turn["job"]["questions_a_document"] == 2


def test_the_choices_are_the_likeliest_labels_and_follow_the_answers_but_not_the_edits(server, job):
    reviewer = Reviewer(server, job)

    def choices():
        return [label["id"] for label in reviewer.turn["choices"]]

    body = {"texts": [reviewer.document["text"]], "top_k": 12}
    top = server.call("POST", "predict", json=body)["predictions"][0]["top"]
    assert choices() == top[:9]
    reviewer.act("answer", label="c", reply=False)
    left = [label for label in top if not label.startswith("c")]
    assert choices() == left
    reviewer.act("edit", label=left[1], applies=True)
    reviewer.act("edit", label=left[0], applies=False)
    assert choices() == left


def test_one_review_settles_the_copies_in_its_file_until_it_is_undone(server):
    content = b"id,text\n1,w1 f1\n2,w1  f1\n3,w2 f2\n4,\n5,\n"
    job, other = (server.bring(content, precision=0.999)["id"] for _ in range(2))
    before = server.results(job)
    reviewer = Reviewer(server, job)
    reviewer.give(3)
    assert reviewer.give(1, "d2")["job"]["waiting"] == 2
    assert [each["source"] for each in server.results(job)] == ["person", "person", "model", "person", "model"]
    assert (server.results(job)[0]["labels"], server.results(other)) == (["d", "d2"], before)
    reviewer.act("undo")
    assert server.results(job)[:3] == before[:3]


def test_only_confirmed_labels_are_taught_as_whole(server, job):
    reviewer = Reviewer(server, job)
    reviewer.act("confirm", labels=["c0"])
    reviewer.act("answer", label="d1", reply=False)
    feedback = feedback_from(server.service.store.documents.answered())
    assert (feedback.labels, feedback.answers) == ([["c", "c0"], None], [{}, {"d1": False}])
