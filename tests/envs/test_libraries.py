"""What Gymnasium and SB3 expect of an env beyond `reset` and `step`."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from sb3_contrib import MaskablePPO

import htc_gym
from htc_gym import InputError

ID = "HTC-Synthetic-v0"
SHOES, OUTDOOR, SANDALS, BOOTS, TENTS, STOP = range(6)
NOISY = {"ask": {"error": 0.3, "budget": 3, "belief": True}, "encoder": "evidence"}
FORMS = {
    "single": lambda data, **task: gym.make(ID, data=data, **task),
    "wrapped": lambda data, **task: htc_gym.wrappers.MaskInObservation(
        htc_gym.wrappers.FlatObservation(gym.make(ID, data=data, **task))
    ),
    "vector": lambda data, **task: gym.make_vec(ID, 3, data=data, max_episode_steps=4, **task),
    "torch": lambda data, **task: htc_gym.envs.TorchEnv(data, 3, autoreset_mode="SameStep", device="cpu", **task),
    "sb3": lambda data, **task: htc_gym.sb3.make_vec_env(data, 3, seed=0, **task),
}


def plain(value):
    if isinstance(value, dict):
        # SB3's monitor adds the time of day.
        return {key: plain(item) for key, item in value.items() if key != "t"}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def play(env, steps):
    """Everything that a seeded random policy sees."""
    rng, seen, inner = np.random.default_rng(0), [], env.unwrapped
    for _ in range(steps):
        masks = np.asarray(inner.action_masks())
        seen.append(plain(env.step((masks * rng.random(masks.shape)).argmax(-1))))
        if seen[-1][2] is True:
            seen.append(plain(env.reset()))
    return seen


def started(form, data, **task):
    env = FORMS[form](data, **task)
    env.reset() if form == "sb3" else env.reset(seed=0)
    play(env, 2)
    return env


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("task", [{"encoder": "lsa"}, {"encoder": "sparse"}, NOISY], ids=["lsa", "sparse", "ask"])
def test_a_copy_made_in_mid_episode_goes_on_alike(shop, form, task):
    env = started(form, shop, **task)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = play(env, 25)
    assert [play(other, 25) for other in copies] == [expected] * 2


@pytest.mark.parametrize("encoder", ["word-ids", "index", "textcnn", "han", "bow-cnn", "evidence:{}", "token:{}"])
def test_an_env_pickles_with_any_encoder(shop, bert, encoder):
    env = started("single", shop, encoder=encoder.format(bert))
    assert play(pickle.loads(pickle.dumps(env)), 10) == play(env, 10)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["single", "vector", "torch"])
@pytest.mark.parametrize("task", [{"encoder": "lsa"}, NOISY], ids=["plain", "ask"])
def test_a_state_can_be_set_again_and_again_and_in_another_env(shop, form, task):
    env, other = started(form, shop, **task), FORMS[form](shop, **task)
    other.reset(seed=5)
    last = play(env, 1)[-1]
    state, expected = env.unwrapped.get_state(), play(env, 25)
    for target, given in ((env, state), (env, state), (other, pickle.loads(pickle.dumps(state)))):
        observation, info = target.unwrapped.set_state(given)
        assert plain([observation, info["action_mask"]]) == [last[0], last[-1]["action_mask"]]
        assert play(target, 25) == expected


def test_a_state_of_other_documents_or_rules_is_refused(shop):
    env = started("single", shop).unwrapped
    for other in (started("single", shop, split="dev"), started("single", shop, ask=0.1), started("vector", shop)):
        with pytest.raises(InputError, match="same documents and actions"):
            env.set_state(other.unwrapped.get_state())
    with pytest.raises(gym.error.ResetNeeded):
        FORMS["single"](shop).unwrapped.get_state()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", [{}, {"ask": {"error": 0.4, "budget": 2}}], ids=["plain", "ask"])
def test_a_list_of_seeds_and_a_step_limit_work_as_in_gymnasiums_own_vector_env(shop, mode, task):
    task = task | {"data": shop, "encoder": "index", "max_episode_steps": 3}
    native = gym.make_vec(ID, 3, autoreset_mode=mode, **task)
    peer = gym.make_vec(ID, 3, "sync", {"autoreset_mode": mode}, **task)
    (ours, info), (theirs, _) = native.reset(seed=[7, 3, 7]), peer.reset(seed=[7, 3, 7])
    rng, cut = np.random.default_rng(0), 0
    for _ in range(200):
        assert plain(ours) == plain(theirs)
        actions = (info["action_mask"] * rng.random(info["action_mask"].shape)).argmax(1)
        (ours, *outcome, info), (theirs, *expected, peer_info) = native.step(actions), peer.step(actions)
        np.testing.assert_allclose(outcome, expected, atol=1e-12)
        np.testing.assert_array_equal(info["action_mask"], peer_info["action_mask"])
        cut += (outcome[2] & ~outcome[1]).sum()
        if mode == AutoresetMode.DISABLED and (over := outcome[1] | outcome[2]).any():
            (ours, info), (theirs, _) = (env.reset(options={"reset_mask": over}) for env in (native, peer))
    assert cut > 20
    with pytest.raises(InputError, match="one for each of the 3 envs, not 2"):
        native.reset(seed=[1, 2])


def test_a_registered_step_limit_reaches_every_form(shop, monkeypatch):
    monkeypatch.setattr("gymnasium.envs.registration.registry", registry := dict(gym.registry))
    monkeypatch.setattr(gym, "registry", registry)
    htc_gym.register("HTC-Brief-v0", shop, encoder="index", max_episode_steps=1)
    htc_gym.register("HTC-Derived-v0", "HTC-Brief-v0", reward="f2")
    single, vector = gym.make("HTC-Derived-v0"), gym.make_vec("HTC-Derived-v0", 1)
    on_device, sb3 = htc_gym.envs.TorchEnv("HTC-Derived-v0"), htc_gym.sb3.make_vec_env("HTC-Derived-v0")
    for env in (single, vector, on_device, sb3):
        env.reset()
    assert single.step(SHOES)[2:4] == (False, True)
    assert [plain(env.step([SHOES])[2:4]) for env in (vector, on_device)] == [[[False], [True]]] * 2
    _, _, (ended,), (info,) = sb3.step([SHOES])
    assert (ended, info["TimeLimit.truncated"], info["terminal_observation"]["placed"].sum()) == (True, True, 1)
    assert plain(on_device.step([OUTDOOR])[1:4]) == [[0], [False], [True]]
    assert htc_gym.evaluate(lambda _, masks: masks.argmax(1), "HTC-Derived-v0")["micro_recall"] < 0.5
    with pytest.raises(InputError, match="max_episode_steps must be a whole number above 0"):
        gym.make_vec("HTC-Brief-v0", max_episode_steps=0)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_numpy_to_torch_converts_numbers_and_keeps_ids(shop, mode):
    envs = gym.wrappers.vector.NumpyToTorch(gym.make_vec(ID, 2, data=shop, autoreset_mode=mode, ask=0.1))
    envs.reset(options={"document": [3, 4]})
    observations, rewards, _, _, info = envs.step(torch.tensor([STOP, SHOES]))
    final = info.get("final_info", info)
    assert all(map(torch.is_tensor, [*observations.values(), rewards, final["f1"], info["action_mask"]]))
    assert final["document_id"][0] == "0-3"
    assert mode == "NextStep" or torch.is_tensor(info["final_obs"][0]["placed"])


def test_numpy_to_torch_keeps_a_single_envs_labels(shop):
    env = gym.wrappers.NumpyToTorch(gym.make(ID, data=shop))
    env.reset(options={"document": 3})
    *_, info = [env.step(torch.tensor(action)) for action in (SHOES, STOP)][-1]
    assert (info["labels"], info["document_id"]) == (["shoes"], "0-3")


def test_the_sb3_env_gives_all_its_masks_at_once(shop):
    env = htc_gym.sb3.make_vec_env(shop, 2)
    env.reset()
    env.step(np.array([SHOES, OUTDOOR]))
    assert data_equivalence(env.action_masks(), np.array([[0, 1, 1, 1, 0, 1], [1, 0, 0, 1, 1, 1]], bool))


@pytest.mark.slow
def test_sb3s_stock_policy_learns_from_sparse_observations_and_loads_elsewhere(shop, tmp_path):
    env = gym.make(ID, data=shop, encoder="sparse")
    assert sorted(env.reset(seed=0)[0]) == ["current", "indices", "placed", "values"]
    MaskablePPO("MultiInputPolicy", env, n_steps=8, batch_size=8).learn(8)

    envs = htc_gym.sb3.make_vec_env(shop, 32, encoder="sparse")
    model = MaskablePPO("MultiInputPolicy", envs, 0.005, n_steps=8, batch_size=128, n_epochs=4, gamma=1, seed=0)
    model.learn(6000).save(tmp_path / "model")

    def policy(observations, masks):
        return model.predict(observations, action_masks=masks, deterministic=True)[0]

    # No policy that is blind to the text scores above 0.7.
    assert htc_gym.evaluate(policy, shop, encoder="sparse")["samples_f1"] > 0.85
    code = f"from sb3_contrib import MaskablePPO; MaskablePPO.load({str(tmp_path / 'model')!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("action", [1.7, float("nan"), float("inf"), None, "1", "boots", 1j, {}])
@pytest.mark.parametrize("form", ["single", "vector", "torch", "sb3"])
def test_what_is_no_action_is_refused_and_changes_nothing(shop, form, action):
    env = started(form, shop, encoder="index")
    twin = copy.deepcopy(env)
    with pytest.raises(InputError, match="an action must be a whole number"):
        env.step(action if form == "single" else [0, action, 0])
    assert play(env, 3) == play(twin, 3)


@pytest.mark.parametrize("action", [1.0, np.float32(1), np.uint8(1), np.array(1), np.array([1]), torch.tensor(1.0)])
def test_a_whole_number_of_any_type_is_an_action(shop, action):
    env = gym.make(ID, data=shop, encoder="index")
    env.reset(seed=0)
    with pytest.raises(InputError, match="one action a step"):
        env.step([0, 1])
    assert env.step(action)[0]["current"] == OUTDOOR


def test_evaluate_counts_the_episodes_that_ended_on_an_illegal_action(shop):
    def policy(observations, _):
        return np.where(observations["document"].ravel() < 7, TENTS, STOP)

    assert htc_gym.evaluate(policy, shop, encoder="index")["illegal_actions"] == 7
    assert htc_gym.evaluate(lambda _, masks: masks.argmax(1), shop, encoder="index")["illegal_actions"] == 0
