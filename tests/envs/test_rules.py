import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym.envs.episode import Episode
from htc_gym.envs.rules import Rules
from htc_gym.utils.arrays import NUMPY, Backend
from tests.helpers import SlowEpisode, limits, taxonomies, with_ancestors


@pytest.mark.slow
@settings(max_examples=300)
@given(taxonomies(), limits(), st.data())
def test_every_form_of_the_rules_equals_the_brute_force_frontier(taxonomy, limits, data):
    slow, scalar = SlowEpisode(taxonomy, limits), Episode(taxonomy, limits)
    batched = [Rules(taxonomy, limits, backend) for backend in (NUMPY, Backend(torch.device("cpu")))]
    states = [rules.start(3) for rules in batched]
    while True:
        mask, placed = slow.mask(), [label in slow.placed for label in taxonomy.labels]
        assert any(mask)
        assert (scalar.mask.tolist(), scalar.placed.tolist()) == (mask, placed)
        for state in states:
            assert (state.mask[1].tolist(), state.placed[1].tolist(), state.count[1]) == (
                mask,
                placed,
                len(slow.placed),
            )
            assert state.current[1] == scalar.current
            assert not state.placed[::2].any()
        if limits.ancestors == "all":
            assert slow.placed == with_ancestors(taxonomy, slow.placed)
        if not any(mask[:-1]):
            break
        action = data.draw(st.sampled_from(np.flatnonzero(mask[:-1]).tolist()))
        slow.place(action)
        scalar.place(action)
        for rules, state in zip(batched, states, strict=True):
            rules.step(state, rules.backend.array([1]), rules.backend.array([action]))


@given(taxonomies(), limits(), st.lists(st.integers(-2, 12), min_size=1))
def test_a_finished_row_stays_put_and_can_still_stop(taxonomy, limits, actions):
    rules, row = Rules(taxonomy, limits), np.array([0])
    state = rules.start(1)
    rules.step(state, row, state.mask.argmax(1))
    rules.step(state, row, np.array([rules.stop]))
    placed = state.placed.copy()
    for action in actions:
        rules.step(state, row, np.array([action]))
        assert state.done[0]
        assert (state.placed == placed).all()
        assert np.flatnonzero(state.mask).tolist() == [rules.stop]
