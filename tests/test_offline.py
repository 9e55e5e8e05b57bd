import minari
import numpy as np
import pytest

import htc_gym
from htc_gym import InputError
from htc_gym.envs.task import Task
from htc_gym.offline import export_to_minari
from tests.envs.test_batched import same
from tests.envs.test_rewards import agreement


@pytest.fixture(autouse=True)
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def wandering(observations, masks):
    """Varied, and a function of the observation."""
    offsets = observations["document"].ravel() + observations["placed"].sum(1)
    return (masks * ((np.arange(masks.shape[1]) * 5 + offsets[:, None]) % 11 + 1)).argmax(1)


@pytest.mark.parametrize("task", [{}, {"ask": 0.05}, {"max_episode_steps": 2}], ids=str)
def test_minari_loads_episodes_that_the_recovered_env_repeats(shop, task):
    export_to_minari(wandering, shop, "shop/test-v0", episodes=70, encoder="index", metadata={"author": "A"}, **task)
    dataset = minari.load_dataset("shop/test-v0")
    env = dataset.recover_environment()
    documents = []
    assert dataset.storage.metadata["observations"] == Task.of({"data": shop, "encoder": "index"}).fingerprint
    assert (dataset.total_episodes, dataset.observation_space) == (70, env.observation_space)
    for episode in dataset:
        documents.append(episode.observations["document"][0].item())
        observation, info = env.reset(options={"document": documents[-1]})
        for step, action in enumerate(episode.actions):
            same(episode.observations, step, observation)
            assert episode.infos["action_mask"][step].tolist() == info["action_mask"].tolist()
            observation, *outcome, info = env.step(action)
            assert outcome == [
                pytest.approx(episode.rewards[step]),
                episode.terminations[step],
                episode.truncations[step],
            ]
        same(episode.observations, -1, observation)
        assert any(outcome[1:])
    assert sorted(documents[:60]) == list(range(60))


def test_the_returns_are_those_that_evaluate_gives_even_with_a_reward_function(shop):
    task = {"encoder": "index", "reward": agreement, "ask": 0.01, "split": "dev"}
    returns = [episode.rewards.sum() for episode in export_to_minari(wandering, shop, "own-v0", **task)]
    assert np.mean(returns) == pytest.approx(htc_gym.evaluate(wandering, shop, **task)["mean_reward"])


def test_a_failure_writes_nothing_and_a_data_set_is_never_replaced(shop):
    with pytest.raises(InputError, match="integer actions"):
        export_to_minari(lambda _, masks: masks, shop, "a-v0", encoder="index")
    export_to_minari(wandering, shop, "a-v0", episodes=2, encoder="index")
    with pytest.raises(InputError, match="already exists"):
        export_to_minari(wandering, shop, "a-v0", encoder="index")
    assert minari.load_dataset("a-v0").total_episodes == 2
