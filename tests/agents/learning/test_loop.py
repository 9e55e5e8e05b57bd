"""How every method counts env steps, keeps to a budget of them, and draws its curves."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from htc_gym import InputError
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.runs.tracking import Checkpoints
from htc_gym.training.train import resolve_config
from tests.helpers import run

SMALL_PPO = {"agent": "maskable-ppo", "agent_options": {"n_envs": 8, "n_steps": 8, "minibatch": 32}}
BUDGET = {"env_steps": 1000, "eval_interval": 400, "epochs": 2, "patience": 1}


def events_of(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def steps_of(events, tag):
    return [event.step for event in events.Scalars(tag)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"agent": "hilap"}, {}, {"ask": 0.02}, SMALL_PPO], ids=["hilap", "default", "asking", "ppo"]
)
def test_every_method_spends_the_budget_and_is_scored_at_the_same_steps(settings, shop, tmp_path, monkeypatch):
    rates = []
    step = Optimizer.step

    def watched(optimizer):
        step(optimizer)
        rates.append(optimizer._adam.param_groups[0]["lr"])

    monkeypatch.setattr(Optimizer, "step", watched)
    model = run(tmp_path / "run", data=shop, **BUDGET, **settings)
    events = events_of(tmp_path / "run")
    steps = steps_of(events, "eval/samples_f1")
    assert steps[0] == 0
    for found, asked in zip(steps[1:], [400, 800, 1000], strict=True):
        assert asked <= found < asked + 80  # One batch
    assert model.results.env_steps == steps[-1]
    assert steps_of(events, "train/policy_loss") == steps[1:]
    assert 0 <= rates[-1] < 0.1 * model.config.rl_learning_rate


@pytest.mark.slow
def test_a_run_with_a_budget_resumes_as_if_unbroken(shop, tmp_path, monkeypatch):
    settings = BUDGET | {"data": shop, "agent": "hilap"}
    whole = run(tmp_path / "whole", **settings)
    save = Checkpoints.save

    def save_and_stop(checkpoints, name, state):
        save(checkpoints, name, state)
        if state["steps"]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "broken", **settings)
    resumed = run(tmp_path / "broken", **settings)
    assert (resumed.results.env_steps, resumed.results.test) == (whole.results.env_steps, whole.results.test)


def test_supervised_epochs_take_no_env_steps_and_the_settings_reach_hparams(shop, tmp_path):
    model = run(tmp_path / "run", data=shop, agent="flat", epochs=2, env_steps=1000, reward="f2")
    events = events_of(tmp_path / "run")
    assert model.results.env_steps == 0
    assert steps_of(events, "supervised/eval/samples_f1") == [0, 1, 2]
    (only,) = events.Scalars("eval/samples_f1")
    assert (only.step, only.value) == (0, pytest.approx(model.results.dev["samples_f1"]))

    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (hparams["agent"].string_value, hparams["reward.beta"].number_value) == ("flat", 2)


def test_an_interval_needs_a_budget():
    assert resolve_config({"env_steps": 25}).eval_steps == [3, 6, 9, 12, 15, 18, 21, 24, 25]
    with pytest.raises(InputError, match="needs env_steps"):
        resolve_config({"eval_interval": 5})
