import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htc_gym.model.random_rows import labels_for_sample, random_quota, sample_end


def labelled_draws(rng, size, sampled, picked):
    draws = np.sort(rng.random(size))
    return draws[sampled - 1], np.r_[draws[:sampled], rng.choice(draws[sampled:], picked, replace=False)]


@pytest.mark.parametrize(("size", "sampled", "picked"), [(3000, 30, 120), (3000, 150, 600), (100_000, 20, 80)])
def test_the_end_of_the_sample_is_found_to_within_a_few_rows(size, sampled, picked):
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(100):
        _, draws = labelled_draws(rng, size, sampled, picked)
        errors.append(abs((draws <= sample_end(draws)).sum() - sampled))
    assert np.mean(errors) < 0.02 * sampled + 0.5


def test_rows_that_were_not_drawn_are_hardly_ever_taken_for_a_sample():
    rng = np.random.default_rng(0)
    assert sum(sample_end(rng.random(size)) >= 0 for size in [0, 1, 10, 150, 3000] * 200) <= 2


def test_of_two_files_only_the_part_that_is_drawn_from_both_counts():
    rng = np.random.default_rng(0)
    end, large = labelled_draws(rng, 30_000, 100, 400)
    _, small = labelled_draws(rng, 1000, 100, 400)
    assert sample_end(np.r_[large, small]) == pytest.approx(end, rel=0.1)


@given(st.lists(st.integers(1, 400), max_size=12), st.floats(0, 1))
def test_the_sample_is_never_smaller_than_a_refusal_counts_on(counts, accuracy):
    labelled = 0
    sampled = 0
    for count in counts:
        quota = random_quota(labelled, sampled, accuracy, count)
        assert 0 <= quota <= (count + 1) // 2
        labelled += count
        sampled += quota
        assert labels_for_sample(sampled + 1) > labelled
