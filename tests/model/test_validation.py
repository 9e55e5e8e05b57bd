import pytest

from htc_gym import HTCClassifier, WorseUpdate
from htc_gym.corpus import Corpus, Split
from htc_gym.taxonomy import indicator
from tests.helpers import run, texts
from tests.job import JOB, after_round, job_file, labelled, started


def split(count, seed, clarity):
    items, gold = job_file(count, seed, clarity)
    return Split(texts(items), indicator([[JOB.index[label]] for label in gold], len(JOB)))


@pytest.mark.parametrize(("clarity", "held_out"), [(0.45, 700), (0.9, 100)])
def test_training_rows_count_as_held_out_only_if_dev_bears_them_out(clarity, held_out):
    train = split(600, 0, clarity)
    model = run(corpus=Corpus(JOB, train, split(100, 1, 0.45), train.take([])))
    assert model.validation.size == held_out


def test_they_let_more_be_filed_under_a_promise_that_still_holds():
    model = HTCClassifier(taxonomy=JOB).fit(*job_file(1000, clarity=0.55))
    (scored,) = model.score_promises(*job_file(3000, seed=1, clarity=0.55), [0.95])
    assert 0.945 <= scored["precision"] < 0.975
    assert scored["filed"] > 0.5


@pytest.mark.parametrize(("agent", "learns_them"), [("self-critical", True), ("svm", False)])
def test_random_rows_are_learned_only_by_a_model_that_can_still_be_scored_on_them(agent, learns_them):
    items, gold = job_file(1000)
    model = HTCClassifier(taxonomy=JOB, agent=agent).fit(*job_file(100, seed=1))
    before = model._model.data_info.documents
    after = after_round(model, 200, items, gold)._model
    assert after.results.update.at_random in range(38, 43)
    assert after.data_info.documents["dev"] - before["dev"] == (0 if learns_them else after.results.update.at_random)


def test_an_adjusted_model_keeps_its_held_out_answers_and_gains_the_new_ones():
    items, gold = job_file(1000)
    model = after_round(started(items), 200, items, gold)
    adjusted = after_round(model, 40, items, gold)._model
    assert not adjusted.results.update.retrained
    assert adjusted.validation.size > model._model.validation.size
    assert adjusted.thresholds(0.5)


def test_a_round_of_shifted_labels_is_refused_with_no_dev_split():
    items, gold = job_file(1500, clarity=0.7)
    model = after_round(started(items), 300, items, gold)
    rows = model.pick(items, 100)
    with pytest.raises(WorseUpdate, match="unrelated to their texts"):
        labelled(model, rows, items, gold[1:] + gold[:1])
    assert labelled(model, rows, items, gold[1:] + gold[:1], allow_worse=True).history(items)[rows[0]]
