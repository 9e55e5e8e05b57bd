import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import fbeta_score

from htc_gym import InputError, Taxonomy
from htc_gym.config.settings import RewardConfig
from htc_gym.envs.rewards import Reward
from htc_gym.taxonomy import indicator
from tests.helpers import SHOP

TAXONOMY = Taxonomy(SHOP)


def agreement(placed, gold):
    return (placed == gold).mean(axis=1)


REWARDS = ["f1", "f2", "macro", {"cost": 0.1}, {"budget": 2}, {"weights": {"boots": 3}}, agreement]


def score(reward, placed, gold, train=((0,),)):
    reward = Reward(RewardConfig.model_validate(reward), TAXONOMY, indicator(train, 5))
    return reward.score(*(indicator([labels], 5).toarray() for labels in (placed, gold)))[0]


@given(arrays(bool, (2, 5)), st.sampled_from([0.5, 1, 2]), arrays(int, 5, elements=st.integers(1, 9)))
def test_weighted_f_beta_is_scikit_learns(sets, beta, weights):
    reward = {"name": f"f{beta}", "weights": dict(zip(TAXONOMY.labels, weights.tolist(), strict=True))}
    expected = fbeta_score(sets[1], sets[0], beta=beta, sample_weight=weights, zero_division=0)
    assert score(reward, *map(np.flatnonzero, sets)) == pytest.approx(expected)


def test_rarity_makes_a_rare_label_worth_more():
    # Frequencies of 7, 1, 1, 1 and 0 average 2, so the first label is worth 2, and the second 8 with a penalty of 2.
    train = [*[[0]] * 7, [1], [2], [3]]
    assert score({"rarity": 3.5}, [0], [0, 1], train) == pytest.approx(2 * 2 / (10 + 2))
    assert score({"rarity": 3.5}, [1], [0, 1], train) == pytest.approx(2 * 8 / (10 + 8))
    assert score({"rarity": 3.5}, [0, 1], [0], train) == pytest.approx(2 * 2 / (2 + 2 + 2))


def test_costs_and_budgets():
    assert score({"cost": 0.1}, [0, 1], [0, 1]) == pytest.approx(0.8)
    assert [score({"budget": 2}, range(count), range(3)) for count in (2, 3)] == pytest.approx([0.8, 0])


@pytest.mark.parametrize("reward", REWARDS)
def test_stepwise_and_final_pay_add_up_to_the_same_score(shop, reward):
    table = RewardConfig.model_validate(reward).model_dump()
    envs = [
        gym.make("HTC-HPO-v0", data=shop, encoder="index", reward=table | {"paid": paid})
        for paid in ("stepwise", "at-end")
    ]
    rng = np.random.default_rng(0)
    for row in range(40):
        stepwise, at_end, done = [], [], False
        for env in envs:
            env.reset(options={"document": row})
        while not done:
            action = rng.choice(np.flatnonzero(envs[0].unwrapped.action_masks()))
            stepwise.append(envs[0].step(action)[1])
            _, paid, done, _, _ = envs[1].step(action)
            at_end.append(paid)
        assert not any(at_end[:-1])
        assert sum(stepwise) == pytest.approx(at_end[-1])
        assert len(stepwise) == 1 or stepwise[-1] == 0


def test_a_function_may_be_named_by_module_or_file():
    for name in ("tests.envs.test_rewards:agreement", f"{__file__}:agreement"):
        assert score(name, [0, 1], [0]) == 0.8


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("recall", "unknown reward 'recall'"),
        ("f0", "greater than 0"),
        ({"costs": 1}, "Did you mean 'cost'"),
        ({"weights": {"bots": 2}}, "reward.weights: unknown label 'bots'"),
        ({"function": agreement, "beta": 2}, "cannot go with it"),
        ("no_such_module:score", "cannot import"),
        (lambda placed, gold: 1.0, r"must return shape \(1,\)"),
        (lambda placed, gold: np.full(len(placed), np.nan), "NaN"),
    ],
)
def test_a_bad_reward_is_named(shop, reward, message):
    def play():
        env = gym.make("HTC-HPO-v0", data=shop, encoder="index", reward=reward)
        env.reset()
        env.step(0)

    with pytest.raises(InputError, match=message):
        play()
