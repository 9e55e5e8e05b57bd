import gymnasium as gym
import numpy as np
import pytest

from htc_gym.wrappers import FlatObservation, MaskInObservation


@pytest.mark.parametrize(
    ("style", "flat", "keys", "dtype"),
    [
        ("rllib", False, ["action_mask", "observations"], np.float32),
        ("tianshou", True, ["mask", "obs"], bool),
        ("torchrl", False, ["action_mask", "current", "document", "placed"], bool),
        ("torchrl", True, ["action_mask", "observation"], bool),
    ],
)
def test_the_mask_sits_where_each_library_looks(shop, style, flat, keys, dtype):
    env = gym.make("HTC-HPO-v0", data=shop)
    env = gym.make(MaskInObservation(FlatObservation(env) if flat else env, style).spec)
    env.reset(seed=0)
    observation, *_, info = env.step(0)
    assert observation in env.observation_space
    assert sorted(observation) == keys
    assert (observation[keys[0]].tolist(), observation[keys[0]].dtype) == (info["action_mask"].tolist(), dtype)


def test_a_flat_observation_is_current_then_document_then_placed(shop):
    env = FlatObservation(gym.make("HTC-HPO-v0", data=shop, encoder="index"))
    env.reset(options={"document": 17})
    flat = env.step(1)[0]
    assert (flat.tolist(), flat.dtype) == ([0, 1, 0, 0, 0, 0, 17, 0, 1, 0, 0, 0], np.float32)
