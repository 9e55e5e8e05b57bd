"""What holds of a language model's answers, whatever they are."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import HTCClassifier, Taxonomy
from htc_gym.model.llm_answers import Answer, LLMAnswers
from htc_gym.model.options import PredictOptions
from htc_gym.model.promises import CannotPromise
from htc_gym.model.thresholds import NONE_FILED, lowest_passing
from htc_gym.taxonomy import marked
from htc_gym.training.weighing import with_answers
from tests.helpers import texts, with_ancestors
from tests.job import JOB, LEAVES, job_file

KNOWN, GOLD = job_file(120, seed=1)
NEW, NEW_GOLD = job_file(12, seed=2)
DEEP = [("top", "a"), ("top", "b"), *JOB.edges]
MODELS = {
    "one path": (DEEP, GOLD, {}),
    "filed under a parent too": (DEEP, [label[0] if label == "a0" else label for label in GOLD], {}),
    "a DAG": ([*DEEP, ("c", "a0")], GOLD, {}),
    "limits": (DEEP, [[label, "c0"] for label in GOLD], {"max_labels": 5}),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, data_home):
    edges, gold, limits = MODELS[request.param]
    taxonomy = Taxonomy([edge for edge in edges if edge[0]])
    return HTCClassifier(taxonomy=taxonomy, settings=limits).fit(KNOWN + NEW, gold + [None] * len(NEW))._model


_CHOICES = st.tuples(st.sets(st.sampled_from(LEAVES), max_size=2), st.sets(st.sampled_from(LEAVES)))


@settings(max_examples=15)
@given(choices=st.lists(_CHOICES, min_size=len(NEW), max_size=len(NEW)), measured=st.sampled_from([0, 25, 120]))
def test_any_answers_give_consistent_labels_that_nobody_has_confirmed(model, choices, measured):
    taxonomy = model.taxonomy
    answers = [Answer(key, LEAVES, [label], 1) for key, label in zip(texts(KNOWN).hashes().tolist(), GOLD, strict=True)]
    del answers[measured:]
    for key, (chosen, others) in zip(texts(NEW).hashes().tolist(), choices, strict=True):
        answers.append(Answer(key, sorted(chosen | others), sorted(chosen), 1))
    weighed = with_answers(model, LLMAnswers.of("any", answers, taxonomy))

    alone = list(model.predict(texts(NEW)))
    rows = list(weighed.predict(texts(NEW)))
    all_scores = weighed.all_scores(texts(NEW))
    assert (all_scores == taxonomy.cap_by_parents(all_scores)).all()
    for before, row in zip(alone, rows, strict=True):
        scores = row["scores"]
        assert set(scores) == with_ancestors(taxonomy, scores)
        assert model.config.min_labels <= len(scores) <= (model.config.max_labels or len(taxonomy))
        assert row["source"] == "llm" or (row["source"], row["labels"]) == ("model", before["labels"])
        if row["source"] == "llm":
            assert all(0 <= score < 1 for score in scores.values())
        for label, score in scores.items():
            parents = marked(taxonomy.parents, taxonomy.index[label])
            assert all(scores[taxonomy.labels[parent]] >= score for parent in parents)
    if not measured:
        assert rows == alone

    try:
        promised = list(weighed.predict(texts(NEW), PredictOptions(precision=0.6)))
    except CannotPromise:
        return
    for row, sure in zip(rows, promised, strict=True):
        assert set(sure["labels"]) == with_ancestors(taxonomy, sure["labels"]) <= set(row["labels"])
        assert sure["review"] or sure["labels"] == row["labels"]


@given(st.lists(st.lists(st.tuples(st.sampled_from([0, 5, 2**64 - 1]), st.sampled_from(LEAVES), st.integers(0, 2)))))
def test_the_latest_answer_stands_through_any_history(batches):
    table = LLMAnswers.of("any", [], JOB)
    expected = {}
    for batch in batches:
        answers = {key: Answer(key, LEAVES, [label], time) for key, label, time in batch}
        table = table.followed_by(LLMAnswers.of("any", answers.values(), JOB))
        expected |= {key: new for key, new in answers.items() if key not in expected or new.time >= expected[key].time}
    assert [table.at(position, JOB) for position in range(len(table))] == sorted(expected.values())


def test_a_threshold_needs_both_enough_right_answers_and_scores_that_agree():
    def threshold(*groups):
        confidences, right = np.repeat([group[:2] for group in groups], [group[2] for group in groups], axis=0).T
        return lowest_passing(confidences, right, np.ones(len(right)), 0.95)

    # The bound of 45 right answers is 0.1 ** (1 / 45), which is just over 0.95.
    assert threshold((0.99, 1, 45), (0.5, 0, 5)) == 0.99
    assert threshold((0.99, 1, 44), (0.5, 0, 5)) == NONE_FILED
    assert threshold((0.99, 1, 300), (0.5, 0, 5)) == 0.5
    assert threshold((0.8, 1, 300)) == NONE_FILED
