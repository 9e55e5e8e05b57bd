from functools import partial

import gymnasium as gym
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import htc_gym


def test_stock_maskable_ppo_learns_on_the_native_vec_env_and_logs_our_tags(shop, tmp_path):
    env = htc_gym.sb3.make_vec_env(shop, n_envs=32, encoder="evidence")
    callback = htc_gym.sb3.F1Callback(shop, eval_freq=2048, encoder="evidence")
    settings = {"gamma": 1, "n_steps": 16, "batch_size": 256, "learning_rate": 3e-3, "seed": 0, "device": "cpu"}
    MaskablePPO("MultiInputPolicy", env, tensorboard_log=str(tmp_path), **settings).learn(8192, callback=callback)
    events = EventAccumulator(str(tmp_path / "MaskablePPO_1")).Reload()
    curve = events.Scalars("eval/samples_f1")
    assert sorted({event.step for event in curve}) == [0, 2048, 4096, 6144, 8192]
    assert curve[-1].value == pytest.approx(callback.scores["samples_f1"])
    assert curve[0].value < 0.8
    assert curve[-1].value > 0.9
    assert "rollout/ep_rew_mean" in events.Tags()["scalars"]


def test_the_callback_also_scores_an_unmasked_algorithm(shop):
    callback = htc_gym.sb3.F1Callback(shop)
    model = PPO("MultiInputPolicy", htc_gym.sb3.make_vec_env(shop, 4), n_steps=16, seed=0).learn(64, callback=callback)
    assert callback.scores == htc_gym.evaluate(lambda seen, _: model.predict(seen, deterministic=True)[0], shop, "dev")


@pytest.mark.slow
def test_maskable_ppo_needs_no_wrapper_even_in_spawned_workers(shop):
    make = partial(gym.make, "htc_gym:HTC-HPO-v0", data=shop, on_illegal="raise")
    for env in (make(), SubprocVecEnv([make] * 2, start_method="spawn")):
        assert MaskablePPO("MultiInputPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(128).num_timesteps == 128
        env.close()


def test_maskable_ppo_stays_finite_on_30000_actions():
    shape = {"labels": 30_000, "depth": 2, "documents": 50}
    env = htc_gym.sb3.make_vec_env("HTC-Synthetic-v0", 4, data_options=shape, on_illegal="raise")
    model = MaskablePPO("MultiInputPolicy", env, n_steps=16, n_epochs=1, seed=0).learn(128)
    assert all(weights.isfinite().all() for weights in model.policy.parameters())
