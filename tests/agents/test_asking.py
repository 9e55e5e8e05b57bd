import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import htc_gym
from htc_gym import InputError
from htc_gym.config.settings import AskConfig
from htc_gym.datasets.loading import load_corpus
from htc_gym.model.model import Model
from htc_gym.runs.tracking import Checkpoints
from tests.asking import EDGES, vague_rows
from tests.helpers import run, succeed, write_corpus

COST = 0.04


def reviewed(model, **terms):
    return model.predict_with_gold(load_corpus(model.agent.config).test, ask=AskConfig(**{"cost": COST} | terms))


@pytest.fixture(scope="module")
def never(vague):
    return run(data=vague, agent="ask-never", ask=COST).results.test


@pytest.mark.slow
def test_the_trained_agent_gains_far_more_than_its_questions_cost(asking_run, never):
    model = Model.load(asking_run)
    scores = model.results.test
    assert never["questions"] == 0 < scores["questions"]
    assert scores["return"] == pytest.approx(scores["samples_f1"] - COST * scores["questions"])
    assert scores["return"] > never["return"] + 0.1
    repeated = {"trained_on": 1}  # One generated test text happens to be in train too.
    assert json.loads(succeed("evaluate", asking_run, "--json").stdout) == pytest.approx(scores | repeated)
    assert "simulated from the gold labels" in succeed("evaluate", asking_run).stdout
    curves = EventAccumulator(str(asking_run / "tensorboard")).Reload()
    assert [len(curves.Scalars(tag)) for tag in ("eval/questions", "rollout/questions")] == [3, 2]


@pytest.mark.slow
def test_it_earns_the_same_in_the_env_itself(asking_run, vague):
    policy = htc_gym.load(asking_run).as_policy()
    scores = htc_gym.evaluate(policy, vague, encoder="evidence", ask=COST)
    own = Model.load(asking_run).results.test
    assert scores["illegal_actions"] == 0
    assert (scores["mean_reward"], scores["questions"]) == pytest.approx((own["return"], own["questions"]), abs=0.005)
    with pytest.raises(InputError, match="not this model's"):
        htc_gym.evaluate(policy, vague, encoder="lsa")


@pytest.mark.slow
def test_one_run_serves_other_costs_and_budgets(asking_run):
    model = Model.load(asking_run)
    asked = [reviewed(model, cost=cost).questions.mean() for cost in (0, 0.01, COST, 0.1, 5)]
    assert asked == sorted(set(asked), reverse=True)
    assert asked[-1] == 0
    assert [reviewed(model, budget=budget).questions.max() for budget in (0, 2)] == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "options"), [("self-critical", {}), ("maskable-ppo", {"n_envs": 64, "minibatch": 256})]
)
def test_training_mends_a_policy_that_asks_too_little(vague, monkeypatch, agent, options):
    """An untrained policy is a good rule already, so this one starts by overrating the cost."""
    from htc_gym.agents.policies.asking import AskingPolicy

    def handicapped(self, original=AskingPolicy.__init__):
        original(self)
        self.stop.bias.data.fill_(1.2)

    monkeypatch.setattr(AskingPolicy, "__init__", handicapped)
    settings = {"data": vague, "agent": agent, "agent_options": options, "ask": COST, "rl_learning_rate": 0.01}
    before, after = (run(**settings, rl_epochs=epochs).results.test for epochs in (0, 1))
    assert after["return"] > before["return"] + 0.04


@pytest.mark.slow
def test_the_dqn_example_learns_to_ask_and_reviews_as_it_plays(vague, never, tmp_path):
    agent = f"{Path(__file__).parents[2] / 'agents' / 'dqn.py'}:DQN"
    model = run(tmp_path / "run", data=vague, agent=agent, ask=COST, agent_options={"steps": 25_000})
    scores = model.results.test
    assert scores["return"] > never["return"] + 0.05
    task = {"encoder": "evidence", "ask": {"cost": COST, "belief": True}, "min_labels": 1}
    played = htc_gym.evaluate(Model.load(tmp_path / "run", trust_code=True).agent.act, vague, **task)
    assert (played["mean_reward"], played["questions"]) == pytest.approx(
        (scores["return"], scores["questions"]), abs=0.01
    )


@pytest.mark.slow
def test_every_rule_beats_never_asking_and_compare_sets_them_side_by_side(vague, tmp_path):
    names = ["ask-never", "ask-band", "ask-top-down", "ask-doubtful", "ask-voi", "ask-oracle"]
    table = succeed(
        "compare", vague, "--out", tmp_path, "--agents", ",".join(names), "--seeds", 1, "--set", f"ask={COST}"
    )
    results = json.loads((tmp_path / "results.json").read_text())
    never, *rules, oracle = (method["test"]["mean"]["return"] for method in results["methods"])
    assert never + 0.05 < min(rules) < max(rules) < oracle
    assert results["reference"]["agent"] in names[1:-1]
    assert results["methods"][0]["interval"]["samples_f1"][1] < 0
    assert "Return gain" in table.stdout


@pytest.mark.slow
def test_a_rule_is_tuned_on_dev_and_keeps_its_thresholds(vague, tmp_path):
    cheap, dear = (
        run(tmp_path / str(cost), data=vague, agent="ask-doubtful", ask=cost, refit=cost > 0.1) for cost in (0.002, 0.3)
    )
    assert cheap.agent.thresholds["doubt"] < 0.1 < 0.3 < dear.agent.thresholds["doubt"]
    assert Model.load(tmp_path / "0.3").agent.thresholds == dear.agent.thresholds


@pytest.mark.slow
def test_with_wrong_answers_it_is_still_ahead_of_never_asking(vague, never):
    model = run(data=vague, ask={"cost": COST, "error": 0.15, "budget": 5}, rl_epochs=1)
    assert model.results.test["return"] > never["return"] + 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"max_labels": 2},
        {"paths": "one"},
        {"min_labels": 4},
        {"ancestors": "any"},
        {"reward": {"budget": 3, "beta": 2}},
    ],
    ids=str,
)
def test_it_keeps_to_the_limits(tmp_path, settings):
    data = write_corpus(tmp_path, EDGES, train=vague_rows(8, 0), test=vague_rows(40, 2))
    model = run(data=data, ask=COST, rl_epochs=1, rollouts=2, **settings)
    config = model.agent.config
    sizes = reviewed(model).predicted.sum(axis=1)
    most = config.max_labels
    if most is None:
        most = 3 if config.paths == "one" else 16
    assert config.min_labels <= sizes.min() <= sizes.max() <= most


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(vague, asking_run, tmp_path, monkeypatch):
    def stop_after_saving(self, *arguments, save=Checkpoints.save):
        save(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", stop_after_saving)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "run", data=vague, ask=COST, rl_epochs=2)
    assert "Resuming after" in succeed("train", vague, "--out", tmp_path / "run", "--resume").stderr
    assert (tmp_path / "run/agent.safetensors").read_bytes() == (asking_run / "agent.safetensors").read_bytes()


def test_a_run_needs_no_cache_and_predicts_without_questions(asking_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HTC_GYM_DATA", str(tmp_path / "empty"))
    model = htc_gym.load(shutil.copytree(asking_run, tmp_path / "moved"))
    assert model.predict(["w3 w3"]) == model.review(["w3 w3"], None, budget=0)
    assert "b0" in model.predict(["w3 w3"])[0]
    assert np.all(model.predict_proba(["w3 w3"]) > 0)
    assert "STOP" in succeed("explain", asking_run, "w3 w3").stdout
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ask": 0.02, "encoder": "sparse"}, "evidence encoder's output, but the encoder is sparse"),
        ({"ask": None, "agent": "ask-voi"}, "`ask` must give their cost"),
        ({"ask": 0.02, "agent": "ppo"}, "Use maskable-ppo"),
        ({"agent": "ask-band", "agent_options": {"thresholds": {"low": 0.1}}}, "unknown threshold 'low'"),
    ],
)
def test_what_cannot_ask_is_refused_by_name(shop, settings, message):
    with pytest.raises(InputError, match=message):
        run(data=shop, **settings)


def test_other_agents_run_on_a_task_with_questions(shop, caplog):
    assert run(data=shop, agent="flat", ask=0.02, epochs=1).results.test["questions"] == 0
    assert "asks no questions" in caplog.text
    assert run(data=shop, agent="random", ask=0.02).results.test["questions"] > 0.5
