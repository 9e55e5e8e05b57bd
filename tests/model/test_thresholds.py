"""The promise, on simulated models whose true precision is known."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.model.backoff import BackoffOrder
from htc_gym.model.promises import DEV_SHARE, MIN_LABELLED_FOR_DEV, CannotPromise
from htc_gym.model.scope import NOTHING_KNOWN, familiarity_threshold
from htc_gym.model.thresholds import (
    NO_DEV_RECORD,
    DevPredictions,
    restore_dev_record,
)
from htc_gym.runs.store import load_state, save_state
from htc_gym.taxonomy import Taxonomy

PATH = Taxonomy.from_paths(["a > b > c"])


def record_of(probabilities, right):
    count, order = len(probabilities), BackoffOrder.of(sparse.csr_array(probabilities), PATH)
    return DevPredictions(order, right.ravel(), np.ones(count, bool), np.ones(count, bool), np.arange(count), 0.0)


def simulated(count, seed, overrates=1.0):
    rng = np.random.default_rng(seed)
    probabilities = rng.beta(4, 0.6, (count, 3)).cumprod(axis=1).round(4).clip(min=1e-4)
    return record_of(probabilities, rng.random((count, 1)) < probabilities**overrates)


def all_right(count):
    return record_of(np.full((count, 3), 0.99), np.ones((count, 3), bool))


def precisions(record, thresholds):
    """That of all the deepest labels, and that of the filed documents if there are any."""
    order = record.order
    (kept,) = order.kept([thresholds.backoff])
    right = order.at_last(record.right, kept)
    filed = (kept == 3) & (order.at_last(order.probabilities, kept) >= thresholds.min_filed)
    return right[kept > 0].mean(), right[filed].mean() if filed.any() else 1.0


@pytest.mark.slow
@pytest.mark.parametrize("overrates", [1, 3])
def test_cuts_from_a_few_documents_seldom_break_the_promise(overrates):
    world = simulated(20_000, 1000, overrates)
    found = np.array([precisions(world, simulated(300, seed, overrates).thresholds(0.9)) for seed in range(30)])
    assert ((found < 0.9).mean(axis=0) <= 0.2).all()
    assert ((found < 0.88).mean(axis=0) <= 0.1).all()
    assert found.min() > 0.84
    assert found[:, 0].mean() < 0.95  # It is not kept by giving next to nothing.


def test_more_documents_allow_a_bolder_cut():
    world = simulated(20_000, 1000)

    def mean_precision(count):
        return np.mean([precisions(world, simulated(count, seed).thresholds(0.9))[0] for seed in range(5)])

    assert 0.9 <= mean_precision(3000) < 0.915 < mean_precision(200)


def wrong_every(step, count):
    return record_of(np.full((count, 3), 0.99), np.tile(np.arange(count)[:, None] % step > 0, 3))


def refusal(record, precision):
    with pytest.raises(CannotPromise) as caught:
        record.thresholds(precision)
    return str(caught.value)


def asked_for(message):
    """The numbers of labelled and of held-out documents in a refusal, or None if it names none."""
    found = re.search(r"about ([\d,]+) labelled documents .* ([\d,]+) are held out", message)
    return found and [int(number.replace(",", "")) for number in found.groups()]


def odd_record(seed):
    """A few documents, from a model that may overrate or underrate itself, or be wrong just where it is surest."""
    rng = np.random.default_rng(seed)
    count = rng.choice([3, 15, 40, 150])
    probabilities = rng.beta(rng.uniform(1, 6), 1, (count, 3)).cumprod(axis=1).round(4).clip(min=1e-4)
    truth = probabilities ** rng.choice([0.3, 1, 3])
    if seed % 3 == 0:
        truth[probabilities[:, 0] > 0.9] *= 0.5
    return record_of(probabilities, rng.random((count, 1)) < truth)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_there_is_one_ceiling(seed):
    whole = odd_record(seed)
    offer = refusal(whole, 0.9999).rpartition("It can promise ")[2]
    ceiling = 0 if offer == "nothing" else float(offer)
    asked = np.r_[np.random.default_rng(seed).random(12), ceiling + np.array([-0.01, -1e-3, 0, 1e-9, 1e-3, 0.01])]
    record = odd_record(seed)  # Nothing has been asked of this one yet.
    for precision in asked[(asked > 0) & (asked < 1)].tolist():
        if precision > ceiling:
            assert refusal(record, precision).endswith(f"It can promise {offer}")
        else:
            (kept,) = record.order.kept([record.thresholds(precision).backoff])
            right = record.order.at_last(record.right, kept).sum()
            assert stats.binomtest(right, (kept > 0).sum(), precision, alternative="greater").pvalue <= 0.1


@pytest.mark.slow
def test_a_promise_at_the_ceiling_seldom_falls_short():
    world = simulated(20_000, 1000)
    shortfalls = []
    for seed in range(30):
        record = simulated(150, seed)
        shortfalls.append(record.limit.ceiling - precisions(world, record.thresholds(record.limit.ceiling))[0])
    assert np.mean(np.array(shortfalls) > 0) <= 0.2
    assert np.mean(np.array(shortfalls) > 0.02) <= 0.1


@pytest.mark.parametrize(("precision", "fewest"), [(0.8, 11), (0.9, 22), (0.95, 45), (0.99, 230)])
def test_the_fewest_documents_that_can_show_a_precision(precision, fewest):
    assert all_right(fewest).thresholds(precision).min_filed <= precision
    assert f"only {fewest - 1} held-out" in refusal(all_right(fewest - 1), precision)


def test_copies_of_one_document_count_once():
    message = refusal(replace(all_right(500), copy_of=np.arange(500) % 5), 0.9)
    assert "only 5 held-out" in message
    assert asked_for(message)[1] == pytest.approx(100 * asked_for(refusal(all_right(5), 0.9))[1], rel=0.1)


def held_out_by_train(labelled):
    ids = list(map(str, range(labelled)))
    return len(Corpus.from_splits(PATH, Split(Documents(ids, ids), sparse.csr_array((labelled, 3), dtype=bool))).dev)


@pytest.mark.parametrize(
    ("record", "precision", "accuracy"),
    [
        (wrong_every(25, 100), 0.94, 0.96),
        (wrong_every(10, 30), 0.8, 0.9),
        (wrong_every(20, 20), 0.9, 0.95),
        (all_right(10), 0.95, 0.98),
        (all_right(2), 0.5, 0.9),
        (NO_DEV_RECORD, 0.8, 0.9),
        (NO_DEV_RECORD, 0.95, 0.975),
    ],
)
def test_the_number_that_a_refusal_asks_for_is_enough_and_not_far_more(record, precision, accuracy):
    labelled, held_out = asked_for(refusal(record, precision))
    counted_by_update = 0.8 * labelled  # The rest may be in the test split.
    assert counted_by_update >= MIN_LABELLED_FOR_DEV
    assert min(held_out_by_train(labelled), DEV_SHARE * counted_by_update) >= held_out

    def is_promised(count, share_of_luck):
        right = np.arange(count) < stats.binom.ppf(share_of_luck, count, accuracy)
        return record_of(np.full((count, 3), 0.99), np.tile(right[:, None], 3)).limit.ceiling >= precision

    assert is_promised(held_out, 0.15)  # And so in at least 85% of cases
    assert not is_promised(held_out // 5, 0.15)


@pytest.mark.slow
def test_the_number_is_enough_for_a_model_that_must_back_off():
    outcomes = []
    for seed in range(40):
        record = simulated(30, seed)
        numbers = record.limit.ceiling < 0.92 and asked_for(refusal(record, 0.92))
        if numbers:
            outcomes.append(simulated(numbers[1], 100 + seed).limit.ceiling >= 0.92)
    assert len(outcomes) >= 10
    assert np.mean(outcomes) >= 0.85


@pytest.mark.parametrize(
    ("record", "precision", "words"),
    [
        (wrong_every(4, 400), 0.9, "out of this model's reach, judging by 400 held-out document(s). No number"),
        (wrong_every(10, 40), 0.9, "cannot be known yet"),
        (wrong_every(2, 2), 0.99, "cannot be known yet"),
        (all_right(50), 0.99999, "no number of labels would do"),
    ],
)
def test_a_refusal_names_no_number_where_none_would_do_or_none_is_known(record, precision, words):
    assert words in refusal(record, precision)
    assert not asked_for(refusal(record, precision))


def test_a_weak_model_offers_a_little_less_than_it_showed():
    assert 0.7 <= wrong_every(4, 400).limit.ceiling < 0.75


@pytest.mark.slow
def test_a_summary_keeps_the_promises_and_nothing_for_each_document(tmp_path):
    record = simulated(600, 0, overrates=3)
    save_state(record.summarised().get_state(), tmp_path, "summary")
    state = load_state(tmp_path, "summary")
    summary = restore_dev_record(state)
    assert max(np.size(part) for part in state["limit"].values()) <= 12
    assert len(state["levels"]) < 70
    ceiling = record.limit.ceiling
    for asked, served in [(0.01, 0.1), (0.8, 0.8), (0.893, 0.9), (ceiling, ceiling)]:
        assert summary.thresholds(asked) == record.thresholds(served)
    for precision in (ceiling + 1e-4, 0.995):
        assert refusal(summary, precision) == refusal(record, precision)
    assert restore_dev_record(record.get_state()).thresholds(0.893) == record.thresholds(0.893)


def test_a_doubtful_label_is_held_back_even_if_dev_had_no_such_document():
    thresholds = all_right(100).thresholds(0.95)
    assert BackoffOrder.of(sparse.csr_array([[0.99, 0.6, 0.5]]), PATH).kept([thresholds.backoff]).tolist() == [[1]]


def test_the_cut_for_scope_spares_nearly_all_ordinary_documents():
    ordinary = np.linspace(0.2, 0.6, 1000)
    assert (ordinary < familiarity_threshold(np.r_[ordinary, [NOTHING_KNOWN] * 100])).mean() == pytest.approx(0.019)
    assert familiarity_threshold(np.array([0.4, 0.5])) == 0.2
    assert familiarity_threshold(np.ones(500)) == 0.5
    assert familiarity_threshold(np.zeros(0)) == 0
