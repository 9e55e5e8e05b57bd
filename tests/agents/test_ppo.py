import gymnasium as gym
import pytest
import torch
import transformers
from sb3_contrib import MaskablePPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import htc_gym
from htc_gym.datasets.loading import load_corpus
from htc_gym.model.model import Model
from tests.helpers import run

SMALL = {"n_envs": 32, "n_steps": 8, "minibatch": 128, "layers": [32]}


def curve(folder, tag):
    return [event.value for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(tag)]


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "encoder"), [("mlp", "evidence"), ("label", "lsa")])
def test_rewards_alone_teach_either_policy_and_the_run_loads(shop, tmp_path, policy, encoder):
    options = SMALL | {"policy": policy}
    settings = {"epochs": 0, "rl_epochs": 12, "rl_learning_rate": 0.01, "entropy_weight": 0.02}
    model = run(tmp_path, data=shop, agent="maskable-ppo", encoder=encoder, agent_options=options, **settings)
    scores = curve(tmp_path, "eval/samples_f1")
    assert max(scores) > max(0.85, scores[0] + 0.15)
    documents = load_corpus(model.agent.config).test.documents
    assert list(Model.load(tmp_path, "cpu").predict(documents)) == list(model.predict(documents))


@pytest.mark.slow
def test_the_default_policy_follows_its_reward():
    def recall(reward):
        noisy = {
            "dataset": "synthetic",
            "data_options": {"labels": 20, "documents": 1500, "words": 12, "second_parents": 0.3},
        }
        return run(**noisy, agent="maskable-ppo", reward=reward, rl_epochs=1).results.test["micro_recall"]

    assert recall("f3") > recall("f0.3") + 0.05


def test_the_warm_start_alone_teaches_the_stock_mlp(shop):
    model = run(data=shop, agent="maskable-ppo", agent_options=SMALL | {"policy": "mlp"}, epochs=8, rl_epochs=0)
    assert model.results.test["samples_f1"] > 0.9


def test_only_unmasked_ppo_takes_illegal_actions(tmp_path):
    def length(agent):
        options = SMALL | {"policy": "mlp"}
        run(
            tmp_path / agent,
            dataset="synthetic",
            agent=agent,
            encoder="lsa",
            agent_options=options,
            epochs=0,
            rl_epochs=1,
        )
        return curve(tmp_path / agent, "rollout/ep_len_mean")[0]

    assert length("ppo") < 1.5 < 3 < length("maskable-ppo")


def test_pretrained_weights_survive_sb3s_construction_and_then_learn(shop, bert):
    def weights(model):
        return model.encoder.layer[0].output.dense.weight

    env = gym.make("HTC-HPO-v0", data=shop, encoder=f"token:{bert}", encoder_options={"observed_tokens": 16})
    extractor = {
        "features_extractor_class": htc_gym.sb3.EncoderExtractor,
        "features_extractor_kwargs": {"encoder": env.unwrapped.encoder},
    }
    model = MaskablePPO(
        "MultiInputPolicy", env, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs=extractor, seed=0, device="cpu"
    )
    pretrained = weights(transformers.AutoModel.from_pretrained(bert))
    assert model.policy.ortho_init
    assert torch.equal(weights(model.policy.features_extractor.base.model), pretrained)
    assert not torch.equal(weights(model.learn(16).policy.features_extractor.base.model), pretrained)
