import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htc_gym import InputError, Taxonomy
from htc_gym.config.settings import EnvConfig
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.episode import Episode
from htc_gym.envs.task import Task
from htc_gym.envs.text_routes import Routes
from htc_gym.llm import TextInterface, TextTask
from tests.helpers import SHOP, corpus_of, limits, taxonomies, write_corpus

AWKWARD = ["Stop", "STOP. Now", "FILE Stop", "ASK n1", "n1?", "Label: n2", "same", "Same", "a\nb", "...", "- n0", "n3"]


@pytest.fixture(scope="module")
def boots(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("boots"), SHOP, train=[{"text": "mud", "labels": ["boots"]}])


def play(data, replies, **settings):
    """Return the total reward, and the last step."""
    env = TextInterface(gym.make("HTC-Synthetic-v0", data=data, encoder="index", **settings))
    env.reset(seed=0)
    steps = [env.step(reply) for reply in replies]
    return sum(step[1] for step in steps), steps[-1]


def final(info):
    return {key: info.get(key) for key in ("f1", "labels", "document_id", "questions", "illegal_action")}


def one_for_anything(placed, gold):
    return np.ones(len(placed))


@pytest.mark.parametrize("min_labels", [0, 4])
@pytest.mark.parametrize(
    ("task", "replies", "expected"),
    [
        ({}, ["sandals"], 0.4),
        ({"reward": {"paid": "at-end"}}, ["sandals"], 0.4),
        ({"ask": 0.1}, ["ASK tents", "sandals"], 0.3),
        ({"reward": {"function": one_for_anything}}, [], 1),
    ],
)
def test_running_out_of_patience_ends_as_a_stop_would(boots, task, replies, expected, min_labels):
    stopped_return, stopped = play(boots, [*replies, "STOP"], **task)
    total, last = play(boots, ["", *replies, "hats", "hats"], min_labels=min_labels, on_illegal="raise", **task)
    assert total == stopped_return == pytest.approx(expected)
    assert final(last[4]) == final(stopped[4])
    assert last[2:4] == (False, True)
    assert "names no label" in last[4]["invalid_reply"]


@pytest.mark.parametrize("task", [{}, {"ask": 0.1}, {"ask": 0.1, "min_labels": 4}])
def test_a_step_limit_ends_as_a_stop_would_even_on_the_way_to_a_label(boots, task):
    total, last = play(boots, ["hats", "sandals"], max_episode_steps=1, **task)
    assert (total, last[4]["f1"], last[4]["labels"]) == (0.5, 0.5, ["shoes"])
    assert last[2:4] == (False, True)


@pytest.mark.parametrize(("ending", "flags"), [(["STOP"], (True, False)), (["", "", ""], (False, True))])
def test_a_finished_episode_stays_put(boots, ending, flags):
    total, last = play(boots, ["boots", *ending, "tents", "hats"], ask=0.1)
    assert (total, last[2:4], last[4]["f1"]) == (1, flags, 1)


@pytest.mark.parametrize("task", [{}, {"ask": 0.1}, {"ask": 0.1, "min_labels": 4}])
def test_trl_skips_any_number_of_invalid_lines_and_scores_what_was_filed(boots, task):
    text_task = TextTask(boots, encoder="index", **task)
    assert text_task.reward(["hats\n" * 5 + "Label: boots"], document=[0]) == [1]
    environment = text_task.environment()
    environment.reset(document=0)
    for label in ["hats"] * 4 + ["STOP", "x\nAnswer: STOP"]:
        assert "names no label" in environment.file(label)
    environment.file("boots")
    assert [environment.get_reward(), environment.get_reward()] == [1, 1]


@settings(max_examples=100)
@given(taxonomies(), limits(), st.sampled_from([None, 1, 3]), st.sampled_from([0, 2, 100]), st.data())
def test_every_legal_reply_is_accepted_after_any_history(taxonomy, limits, budget, choices, data):
    names = {label: data.draw(st.sampled_from(["", *AWKWARD])) for label in taxonomy.labels}
    taxonomy = Taxonomy(taxonomy.edges, names)
    ask = {"cost": 0.1, "budget": budget} if budget else None
    config = EnvConfig(data="unused", encoder="index", ask=ask, **limits.model_dump())
    base = HTCEnv(task=Task(config, corpus_of(taxonomy, [[0]])), on_illegal="raise")
    env = TextInterface(base, choices, patience=None)
    prompt, info = env.reset(seed=0)
    terminated = False
    while not terminated:
        legal = info["legal_replies"]
        assert legal == env.legal_replies()
        assert 0 < len(legal) <= 2 * choices + 1
        assert ("STOP" in legal) == base.action_masks()[len(taxonomy)]
        listed = [line[2:] for line in prompt.splitlines() if line.startswith("- ")]
        assert legal[: len(listed)] == listed

        state = base.get_state()
        outcomes = set()
        for reply in legal:
            after, _, ended, _, after_info = env.step(reply)
            assert "invalid_reply" not in after_info
            assert ended == (reply == "STOP")
            outcomes.add(after.partition("\nLabels:\n")[0])
            base.set_state(state)
        assert len(outcomes) == len(legal)
        prompt, _, terminated, _, info = env.step(data.draw(st.sampled_from([*legal, "nonsense", *taxonomy.labels])))


def test_the_legal_replies_of_a_conversation(boots):
    _, step = play(boots, ["ASK tents", "outdoor"], ask=0.1, min_labels=2, max_labels=2)
    assert step[4]["legal_replies"] == ["shoes", "tents", "ASK shoes"]
    _, step = play(boots, ["sandals", "hats"], paths="one")
    assert step[4]["legal_replies"] == ["STOP"]


def plays_out(episode, taxonomy, label):
    """Return what is placed after taking the deepest legal step towards a label until it is placed, or None."""
    state = episode.get_state()
    lineage = taxonomy.lineage[[label]].indices
    placed = None
    while placed is None and episode.mask[lineage].any() and not episode.placed[label]:
        legal = lineage[episode.mask[lineage] == 1]
        episode.place(int(legal[taxonomy.levels[legal].argmax()]))
        if episode.placed[label]:
            placed = set(episode.labels)
    episode.set_state(state)
    return placed


@settings(max_examples=200)
@given(taxonomies(), limits(), st.data())
def test_a_route_places_what_playing_the_env_does(taxonomy, limits, data):
    routes = Routes(taxonomy, limits)
    episode = Episode(taxonomy, limits)
    while True:
        placed = episode.placed == 1
        mask = episode.mask == 1
        state = episode.get_state()
        for label, is_reachable in enumerate(routes.reachable(placed, mask)):
            expected = plays_out(episode, taxonomy, label)
            route = routes.to(label, placed, mask)
            assert is_reachable == bool(route) == (expected is not None)
            for action in route:
                assert episode.legal[action]
                episode.place(action)
            assert not route or set(episode.labels) == expected
            episode.set_state(state)
        if not mask[:-1].any():
            break
        episode.place(data.draw(st.sampled_from(np.flatnonzero(mask[:-1]).tolist())))


@pytest.mark.parametrize("arguments", [{"choices": -1}, {"choices": None}, {"patience": "3"}])
def test_a_count_is_checked(boots, arguments):
    with pytest.raises(InputError, match="must be a whole number"):
        TextInterface(gym.make("HTC-Synthetic-v0", data=boots, encoder="index"), **arguments)
