import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st

import htc_gym
from htc_gym import InputError
from htc_gym.config.settings import EnvConfig
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.compiled_batch import CompiledBatch
from htc_gym.envs.task import Task
from htc_gym.utils.arrays import NUMPY
from tests.envs.test_rewards import agreement
from tests.helpers import corpus_of, label_sets, limits, shop_rows, taxonomies, write_corpus

ROWS = 3
AUTORESET = {"autoreset_mode": "NextStep", "device": "cpu"}


def same(batch, row, single):
    assert batch.keys() == single.keys()
    for key, value in single.items():
        np.testing.assert_array_equal(np.asarray(batch[key][row]), value)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    taxonomies(),
    limits(),
    st.sampled_from(["f1", "macro", {"beta": 2, "cost": 0.1, "paid": "at-end"}, agreement]),
    st.data(),
)
def test_all_four_envs_give_the_same_trajectories(tmp_path_factory, taxonomy, limits, reward, data):
    gold = data.draw(label_sets(taxonomy, ROWS))
    rows = [
        row | {"labels": [taxonomy.labels[i] for i in labels]}
        for row, labels in zip(shop_rows(ROWS), gold, strict=True)
    ]
    folder = write_corpus(tmp_path_factory.mktemp("c"), taxonomy.edges, train=rows)
    task = {"encoder": "sparse", "reward": reward, "device": "cpu", **limits.model_dump()}
    singles = [gym.make("HTC-HPO-v0", data=folder, **task) for _ in range(ROWS)]
    vectors = [
        gym.make_vec("HTC-HPO-v0", ROWS, data=folder, autoreset_mode="Disabled", **task),
        htc_gym.envs.TorchEnv(folder, ROWS, **task),
    ]
    sb3 = htc_gym.sb3.make_vec_env(folder, ROWS, **task)

    firsts = [env.reset(options={"document": row})[0] for row, env in enumerate(singles)]
    sb3.set_options([{"document": row} for row in range(ROWS)])
    for batch in [sb3.reset(), *(env.reset(options={"document": range(ROWS)})[0] for env in vectors)]:
        for row, first in enumerate(firsts):
            same(batch, row, first)

    finished = np.zeros(ROWS, bool)
    for _ in range(6):
        masks = [env.unwrapped.action_masks() for env in singles]
        np.testing.assert_array_equal(np.array(sb3.env_method("action_masks"))[~finished], np.array(masks)[~finished])
        # Mostly legal labels, and sometimes any number at all.
        actions = [
            data.draw(st.sampled_from([*np.flatnonzero(mask).tolist() * 3, -1, 0, len(taxonomy)])) for mask in masks
        ]
        steps, sb3_step = [env.step(np.array(actions)) for env in vectors], sb3.step(np.array(actions))
        for row, env in enumerate(singles):
            observation, reward, done, _, info = env.step(actions[row])
            for observations, rewards, ended, truncated, infos in steps:
                same(observations, row, observation)
                assert (float(rewards[row]), bool(ended[row]), bool(truncated[row])) == (
                    pytest.approx(reward, abs=1e-6),
                    done,
                    False,
                )
                assert infos["action_mask"][row].tolist() == info["action_mask"].tolist()
                if done:
                    assert float(infos["f1"][row]) == pytest.approx(info["f1"])
                    assert bool(infos["illegal_action"][row]) == ("illegal_action" in info)
            if not finished[row]:  # After that, SB3 has moved on to another document.
                observations, rewards, ended, infos = sb3_step
                assert (rewards[row], ended[row]) == (pytest.approx(reward, abs=1e-6), done)
                if done:
                    same(infos[row]["terminal_observation"], (), observation)
                    assert (infos[row]["f1"], infos[row]["document_id"]) == (
                        pytest.approx(info["f1"]),
                        info["document_id"],
                    )
                else:
                    same(observations, row, observation)
            finished[row] = done


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_behaves_like_gymnasiums_own(shop, mode):
    native = gym.make_vec("HTC-HPO-v0", 1, data=shop, encoder="index", autoreset_mode=mode)
    peer = gym.make_vec("HTC-HPO-v0", 1, "sync", {"autoreset_mode": mode}, data=shop, encoder="index")
    (ours, info), (theirs, _) = native.reset(seed=0), peer.reset(seed=0)
    rng = np.random.default_rng(0)
    for _ in range(300):
        same(ours, slice(None), theirs)
        assert ours in native.observation_space
        action = np.array([rng.choice(np.flatnonzero(info["action_mask"][0]))])
        (ours, *outcome, info), (theirs, *expected, peer_info) = native.step(action), peer.step(action)
        np.testing.assert_allclose(outcome, expected, atol=1e-12)
        np.testing.assert_array_equal(info["action_mask"], peer_info["action_mask"])
        if outcome[1][0] and mode == AutoresetMode.SAME_STEP:
            same(info["final_obs"][0], (), peer_info["final_obs"][0])
            assert info["final_info"]["f1"] == pytest.approx(peer_info["final_info"]["f1"])
        elif outcome[1][0] and mode == AutoresetMode.DISABLED:
            (ours, info), (theirs, _) = (env.reset(options={"reset_mask": np.array([True])}) for env in (native, peer))


def test_the_rows_share_one_shuffle_and_info_holds_only_arrays(shop):
    envs = gym.make_vec("HTC-HPO-v0", 20, data=shop, encoder="index", autoreset_mode="SameStep")
    seen = [envs.reset(seed=0)[0]["document"], *(envs.step(np.full(20, 5))[0]["document"] for _ in range(2))]
    assert sorted(np.ravel(seen)) == list(range(60))
    info = envs.step(np.full(20, 5))[4]["final_info"]
    assert all(value.dtype != object for value in info.values())


def test_the_torch_env_gives_tensors_and_restarts_only_the_rows_asked_for(shop):
    env = htc_gym.envs.TorchEnv(shop, 2, device="cpu")
    env.reset(seed=0)
    observations, *rest, info = env.step(torch.tensor([0, 5]))
    assert all(isinstance(value, torch.Tensor) for value in [*observations.values(), *rest, *info.values()])
    observations, _ = env.reset(options={"reset_mask": rest[1]})
    assert observations["placed"].sum(1).tolist() == [1, 0]
    assert env.action_masks().sum(1).tolist() == [4, 3]


def test_misuse_is_named(shop):
    envs = gym.make_vec("HTC-HPO-v0", 2, data=shop, encoder="index", on_illegal="raise")
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.array([0, 0]))
    envs.reset()
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        envs.step(np.array([0]))
    with pytest.raises(InputError, match="illegal action 4 in env 1"):
        envs.step(np.array([0, 4]))
    assert envs.step(np.array([0, 1]))[0]["placed"].sum() == 2


@pytest.mark.slow
@settings(max_examples=150, deadline=None)
@given(
    taxonomies(),
    limits(),
    st.sampled_from(["macro", {"beta": 2, "cost": 0.1, "paid": "at-end"}, {"budget": 2}]),
    st.data(),
)
def test_the_compiled_batch_steps_and_restarts_exactly_as_the_plain_one(taxonomy, limits, reward, data):
    config = EnvConfig(encoder="index", reward=reward, **limits.model_dump())
    task = Task(config, corpus_of(taxonomy, data.draw(label_sets(taxonomy, ROWS))))
    plain, compiled = batches = EpisodeBatch(task, "train", NUMPY), CompiledBatch(task, "train")
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    for batch in batches:
        batch.start(np.arange(20) % ROWS)
    for _ in range(12):
        labels_first = (rng.random(plain.state.mask.shape) * plain.state.mask * [*[9] * len(taxonomy), 1]).argmax(1)
        actions = np.where(rng.random(20) < 0.9, labels_first, rng.integers(-2, len(taxonomy) + 3, 20))
        np.testing.assert_equal(*(batch.step(actions) for batch in batches))
        np.testing.assert_equal(vars(compiled.state), vars(plain.state))
        np.testing.assert_equal(*(batch.f1(batch.rows) for batch in batches))
        rows = np.flatnonzero(rng.random(20) < np.where(plain.state.done, 0.5, 0.05))
        documents = rng.integers(ROWS, size=len(rows))
        for batch in batches:
            batch.restart(rows, documents)
        np.testing.assert_equal(compiled.observe(), plain.observe())


def test_a_large_vector_env_serves_the_episodes_of_the_torch_env():
    envs = gym.make_vec("HTC-Synthetic-v0", 200), htc_gym.envs.TorchEnv("HTC-Synthetic-v0", 200, **AUTORESET)
    assert isinstance(envs[0].unwrapped.episodes, CompiledBatch)
    (_, info), _ = (env.reset(seed=0) for env in envs)
    rng = np.random.default_rng(0)
    for _ in range(30):
        actions = (rng.random(info["action_mask"].shape) * info["action_mask"]).argmax(1)
        (ours, rewards, ended, _, info), (theirs, their_rewards, their_ended, *_) = (env.step(actions) for env in envs)
        np.testing.assert_equal(ours, {key: part.numpy() for key, part in theirs.items()})
        np.testing.assert_allclose(rewards, their_rewards, atol=1e-6)
        assert ended.tolist() == their_ended.tolist()
