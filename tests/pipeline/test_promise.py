"""The promise, on simulated models whose true precision is known."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from htc_gym.pipeline.backoff import Ladders
from htc_gym.pipeline.promise import CannotPromise, TrackRecord, documents_needed
from htc_gym.pipeline.scope import NOTHING_KNOWN, least_familiarity
from htc_gym.taxonomy import Taxonomy

PATH = Taxonomy.from_paths(["a > b > c"])


def record_of(chances, right):
    count, ladders = len(chances), Ladders.of(sparse.csr_array(chances), PATH)
    return TrackRecord(ladders, right.ravel(), np.ones(count, bool), np.ones(count, bool), np.arange(count), 0.0)


def simulated(count, seed, overrates=1.0):
    rng = np.random.default_rng(seed)
    chances = rng.beta(4, 0.6, (count, 3)).cumprod(axis=1).round(4).clip(min=1e-4)
    return record_of(chances, rng.random((count, 1)) < chances**overrates)


def all_right(count):
    return record_of(np.full((count, 3), 0.99), np.ones((count, 3), bool))


def precisions(record, cuts):
    """That of all the deepest labels, and that of the filed documents if there are any."""
    ladders = record.ladders
    (kept,) = ladders.kept([cuts.caution])
    right = ladders.at_last(record.right, kept)
    filed = (kept == 3) & (ladders.at_last(ladders.chances, kept) >= cuts.least_filed)
    return right[kept > 0].mean(), right[filed].mean() if filed.any() else 1.0


@pytest.mark.parametrize("overrates", [1, 3])
def test_cuts_from_a_few_documents_seldom_break_the_promise(overrates):
    world = simulated(20_000, 1000, overrates)
    found = np.array([precisions(world, simulated(300, seed, overrates).cuts(0.9)) for seed in range(30)])
    assert ((found < 0.9).mean(axis=0) <= 0.2).all()
    assert ((found < 0.88).mean(axis=0) <= 0.1).all()
    assert found.min() > 0.84
    assert found[:, 0].mean() < 0.95  # It is not kept by giving next to nothing.


def test_more_documents_allow_a_bolder_cut():
    world = simulated(20_000, 1000)
    few, many = (np.mean([precisions(world, simulated(n, s).cuts(0.9))[0] for s in range(5)]) for n in (200, 3000))
    assert 0.9 <= many < 0.915 < few


@pytest.mark.parametrize("precision", [0.8, 0.9, 0.95, 0.99])
def test_the_number_that_a_refusal_asks_for_is_just_enough(precision):
    needed = documents_needed(precision)
    assert all_right(needed).cuts(precision).least_filed <= precision
    with pytest.raises(CannotPromise, match=f"only {needed - 1} held-out .* at least {needed} labelled"):
        all_right(needed - 1).cuts(precision)


def test_copies_of_one_document_count_once():
    with pytest.raises(CannotPromise, match="only 5 held-out"):
        replace(all_right(500), copy_of=np.arange(500) % 5).cuts(0.9)


def wrong_every(step, count):
    return record_of(np.full((count, 3), 0.99), np.tile(np.arange(count)[:, None] % step > 0, 3))


def test_a_refusal_tells_too_few_documents_from_too_weak_a_model_and_offers_what_holds():
    with pytest.raises(CannotPromise, match="100 held-out documents are too few") as refusal:
        wrong_every(25, 100).cuts(0.94)
    needed = int(re.search(r"about (\d+)", str(refusal.value))[1])
    assert wrong_every(25, needed + 25).cuts(0.94)
    with pytest.raises(CannotPromise, match="out of this model's reach") as refusal:
        wrong_every(4, 400).cuts(0.9)
    offered = float(str(refusal.value).rpartition(" ")[2])
    assert 0.7 <= offered < 0.75
    assert wrong_every(4, 400).cuts(offered)


def test_a_doubtful_label_is_held_back_even_if_dev_had_no_such_document():
    cuts = all_right(100).cuts(0.95)
    assert Ladders.of(sparse.csr_array([[0.99, 0.6, 0.5]]), PATH).kept([cuts.caution]).tolist() == [[1]]


def test_the_cut_for_scope_spares_nearly_all_ordinary_documents():
    ordinary = np.linspace(0.2, 0.6, 1000)
    assert (ordinary < least_familiarity(np.r_[ordinary, [NOTHING_KNOWN] * 100])).mean() == pytest.approx(0.019)
    assert least_familiarity(np.array([0.4, 0.5])) == 0.2
    assert least_familiarity(np.ones(500)) == 0.5
    assert least_familiarity(np.zeros(0)) == 0
