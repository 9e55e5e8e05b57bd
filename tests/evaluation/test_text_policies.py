import json
import zlib

import gymnasium as gym
import numpy as np
import pytest

import htc_gym
from htc_gym.config.settings import EnvConfig
from htc_gym.envs.task import Task
from htc_gym.llm import TextInterface
from tests.asking import EDGES, vague_rows
from tests.helpers import corpus_of, write_corpus

TOPS = ["a", "b", "c", "d"]
ERRING = {"cost": 0.05, "budget": 4, "error": 0.3}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    # The test split is longer than one batch of episodes.
    return write_corpus(tmp_path_factory.mktemp("text"), EDGES, train=vague_rows(20, 0), test=vague_rows(530, 1))


def trusting_text(prompts, legal_replies):
    """Ask about each top-level label, file those that get a yes, and stop."""
    replies = []
    for prompt, legal in zip(prompts, legal_replies, strict=True):
        confirmed = prompt.partition("said yes to: ")[2].partition("\n")[0].split("; ")
        wanted = [f"ASK {top}" for top in TOPS] + confirmed + ["STOP"]
        replies.append(f"Answer: {next(reply for reply in wanted if reply in legal)}")
    return replies


def trusting_numbers(observations, masks):
    taxonomy = htc_gym.Taxonomy(EDGES)
    stop = len(taxonomy)
    questions = [stop + 1 + taxonomy.index[top] for top in TOPS]
    actions = []
    for answers, mask in zip(observations["answers"], masks, strict=True):
        wanted = [*questions, *np.flatnonzero(answers == 1), stop]
        actions.append(next(action for action in wanted if mask[action]))
    return np.array(actions)


@pytest.mark.parametrize("limit", [None, 5])
def test_the_same_actions_get_the_same_scores_with_a_reviewer_who_errs(data, limit):
    settings = {"encoder": "index", "ask": ERRING, "max_episode_steps": limit}
    scores = htc_gym.evaluate(trusting_text, data, text=True, seed=7, **settings)
    assert scores == htc_gym.evaluate(trusting_numbers, data, seed=7, **settings) | {"invalid_replies": 0}
    assert scores["samples_f1"] != htc_gym.evaluate(trusting_numbers, data, seed=8, **settings)["samples_f1"]


def erratic(prompt, legal):
    options = [*legal, "", "Label: hats", "a0", "boots"]
    return options[zlib.crc32(prompt.encode()) % len(options)]


@pytest.mark.parametrize(
    "settings",
    [{}, {"ask": 0.1, "min_labels": 3}, {"ask": 0.1, "max_episode_steps": 3}, {"encoder": "evidence", "paths": "one"}],
)
def test_the_prompts_and_scores_are_those_of_the_text_env(shop, settings):
    settings = {"encoder": "index"} | settings
    env = TextInterface(gym.make("HTC-Synthetic-v0", data=shop, split="test", **settings), choices=3, patience=2)
    expected_turns = []
    rewards = []
    f1s = []
    invalid = []
    for row in range(20):
        prompt, info = env.reset(options={"document": row})
        while "f1" not in info:
            expected_turns.append((prompt, info["legal_replies"]))
            prompt, reward, _, _, info = env.step(erratic(prompt, info["legal_replies"]))
            rewards.append(reward)
            invalid.append("invalid_reply" in info)
        f1s.append(info["f1"])

    turns = []

    def policy(prompts, legal_replies):
        turns.extend(zip(prompts, legal_replies, strict=True))
        return list(map(erratic, prompts, legal_replies))

    scores = htc_gym.evaluate(policy, shop, text=True, choices=3, patience=2, **settings)
    assert sorted(turns) == sorted(expected_turns)
    assert 0 < scores["invalid_replies"] == pytest.approx(np.mean(invalid))
    assert scores["samples_f1"] == pytest.approx(np.mean(f1s))
    assert scores["mean_reward"] == pytest.approx(sum(rewards) / 20)


def test_a_policy_that_never_answers_gets_full_batches_until_patience_runs_out(data, monkeypatch):
    counted = []

    def track(items, description):
        for item in items:
            yield item
            counted.append(item)

    monkeypatch.setattr("htc_gym.evaluation.text_policies.track", track)
    sizes = []

    def silent(prompts, legal_replies):
        sizes.append(len(prompts))
        return [""] * len(prompts)

    scores = htc_gym.evaluate(silent, data, text=True, encoder="index")
    assert (scores["invalid_replies"], scores["samples_f1"]) == (1, 0)
    assert (sizes[0], max(sizes), sum(sizes), len(counted)) == (64, 64, 3 * 530, 530)


def test_a_large_taxonomy_lists_only_the_prompts_labels():
    taxonomy = htc_gym.Taxonomy([("", f"label {number}") for number in range(5000)])
    task = Task(EnvConfig(data="unused", encoder="index", max_labels=1), corpus_of(taxonomy, [[4000], [4001]]))
    sizes = []

    def oracle(prompts, legal_replies):
        sizes.extend(map(len, legal_replies))
        texts = [json.loads(prompt.splitlines()[1].removeprefix("Document: ")) for prompt in prompts]
        return [
            "STOP" if "Filed" in prompt else f"label 400{text[4]}" for prompt, text in zip(prompts, texts, strict=True)
        ]

    assert htc_gym.evaluate(oracle, task, text=True)["samples_f1"] == 1
    assert sizes == [101, 101, 1, 1]


@pytest.mark.parametrize(
    ("returned", "problem"),
    [
        ("STOP", "a list with a reply for each prompt, not 'STOP'"),
        (None, "a list with a reply for each prompt, not None"),
        (["STOP"], "each of its 20 prompts, not 1"),
        ([None] * 20, "must return strings"),
        (np.zeros(20, int), "must return strings"),
    ],
)
def test_a_policy_that_returns_no_replies_is_told_so(shop, returned, problem):
    with pytest.raises(htc_gym.InputError, match=problem):
        htc_gym.evaluate(lambda prompts, legal_replies: returned, shop, text=True, encoder="index")


def test_a_text_policy_that_is_scored_as_a_numeric_one_is_told_so(shop):
    with pytest.raises(htc_gym.InputError, match="pass text=True"):
        htc_gym.evaluate(lambda prompts, legal_replies: ["STOP"] * len(legal_replies), shop, encoder="index")


def test_patience_must_have_a_limit_so_that_every_episode_ends(shop):
    with pytest.raises(htc_gym.InputError, match="patience must be a whole number"):
        htc_gym.evaluate(trusting_text, shop, text=True, patience=None, encoder="index")
