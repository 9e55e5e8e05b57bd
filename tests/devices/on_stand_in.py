"""The tests that need the stand-in device. pytest collects this file only when it is named, and it must be named alone.

scripts/test tests/devices/on_stand_in.py -k textcnn
"""

import json
import runpy
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import htc_gym
from htc_gym.agents.asking.rules import Rule
from htc_gym.agents.learning import minibatches, ppo
from htc_gym.agents.learning.minibatches import DataParallel
from htc_gym.agents.registry import _AGENTS
from htc_gym.belief import fitting
from htc_gym.encoders.registry import _ENCODERS
from htc_gym.encoders.transformer import fine_tuning as upper_layers
from htc_gym.envs import TorchEnv
from htc_gym.evidence import calibrator
from htc_gym.evidence.featurizer import Featurizer
from htc_gym.evidence.signals import low_dimensional
from htc_gym.evidence.solvers import svm as svm_solver
from htc_gym.model.model import Model
from htc_gym.training.train import train_or_resume
from htc_gym.utils.arrays import take_flat
from htc_gym.utils.devices import has_float64, resolve_device, seeded
from htc_gym.utils.processes import group
from tests.devices import stand_in
from tests.devices.stand_in import NAME
from tests.helpers import refuse, run, shop_rows, succeed, texts
from tests.runs.stored import released_scores

stand_in.install()

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "check_device.py"))
CHECKS = list(SCRIPT["Checker"](NAME, Path(), SCRIPT["QUICK"]).checks())
RELEASED = ROOT / "tests" / "runs" / "format-1-all"
# MPS refuses more than CUDA does, but only where there is float64 does the evidence leave the CPU.
AS_CUDA = ("critical on evidence:MODEL", "leaf-svm on evidence", "td-svm on evidence", "hr-svm on evidence")


@pytest.fixture(autouse=True)
def few_updates(monkeypatch):
    """An operation on the stand-in is slow, and a further update runs the same ones as the first."""
    monkeypatch.setattr(minibatches, "_FEWEST_UPDATES_AN_EPOCH", 1)
    monkeypatch.setattr(ppo, "_FEWEST_ROLLOUTS_AN_EPOCH", 1)
    monkeypatch.setattr(svm_solver, "_FEWEST_BLOCK_UPDATES", 1)
    monkeypatch.setattr(svm_solver, "_INNER_STEPS", 2)
    monkeypatch.setattr(calibrator, "_EPOCHS", 1)
    monkeypatch.setattr(fitting, "_EPOCHS", 1)
    monkeypatch.setattr(upper_layers, "_FEWEST_PROBE_STEPS", 1)
    monkeypatch.setattr(Rule, "_around", lambda self, values: [values])


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    return SCRIPT["Checker"](NAME, tmp_path_factory.mktemp("checks"), SCRIPT["QUICK"]).checks()


@pytest.mark.parametrize(
    "mix",
    [
        lambda here, cpu: here + cpu,
        lambda here, cpu: cpu.add_(here),
        lambda here, cpu: torch.cat([here, cpu]),
        lambda here, cpu: cpu[here],
        lambda here, cpu: here.index_select(0, cpu),
        lambda here, cpu: here.index_put_((here,), cpu),
        lambda here, cpu: here.random_(generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_mixed_devices(mix):
    with pytest.raises(RuntimeError, match="on one device"):
        mix(torch.arange(3, device=NAME), torch.arange(3))


def test_the_stand_in_allows_what_a_gpu_does():
    values = torch.arange(3, device=NAME)
    assert (values[torch.tensor([2, 0])] + torch.tensor(1)).tolist() == [3, 1]
    assert values.unsqueeze_(0).shape == (1, 3)
    with pytest.raises(RuntimeError, match="numpy"):
        values.numpy()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_mps_lacks_take_and_take_flat_does_without_it(mode):
    values, positions = torch.arange(6, device=NAME).view(2, 3), torch.tensor([[4, 1]], device=NAME)
    with mode():
        with pytest.raises(NotImplementedError, match="MPS has no kernel for take"):
            values.take(positions)
        with pytest.raises(NotImplementedError, match="MPS has no kernel for _linalg_svd"):
            torch.linalg.svd(values.float())
        with stand_in.imitating("CUDA"):
            expected = values.take(positions).tolist()
        assert take_flat(values, positions).tolist() == expected == [[4, 1]]


@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
def test_the_stand_ins_recurrent_cells_are_torchs(kind):
    torch.manual_seed(0)
    network, inputs = kind(3, 4), torch.randn(5, 2, 3)
    expected = network(inputs)[0].detach()
    torch.testing.assert_close(network.to(NAME)(inputs.to(NAME))[0].cpu(), expected)


def test_the_evidence_leaves_the_cpu_only_for_a_device_with_float64(shop):
    with pytest.raises(TypeError, match="no float64"):
        torch.ones(2, device=NAME).double()
    encoder = run(data=shop, agent="random", encoder="evidence").agent.encoder
    for backend, expected in (("MPS", False), ("CUDA", True)):
        with stand_in.imitating(backend):
            assert has_float64(resolve_device(NAME)) == expected
            moved = type(encoder)(encoder.taxonomy, {}, NAME)
            before = stand_in.backend.operations
            moved.set_state(encoder.get_state())
            assert (stand_in.backend.operations > before) == expected


def test_the_evidence_keeps_its_threads_on_a_gpu(shop, monkeypatch):
    fitted = run(data=shop, agent="random", encoder="evidence")
    encoder = fitted.agent.encoder
    documents = texts([row["text"] for row in shop_rows(300)])
    expected = encoder.transform(documents).toarray()
    transform = Featurizer.transform
    used = set()

    def noted(*arguments):
        used.add(threading.current_thread())
        return transform(*arguments)

    monkeypatch.setattr(Featurizer, "transform", noted)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with stand_in.imitating("CUDA"):
            moved = type(encoder)(encoder.taxonomy, {}, NAME)
            moved.set_state(encoder.get_state())
            np.testing.assert_allclose(moved.transform(documents).toarray(), expected, atol=1e-4)
    finally:
        torch.set_num_threads(before)
    assert used
    assert threading.main_thread() not in used


def test_a_seed_fixes_the_devices_draws_and_gives_its_state_back():
    def draw(seed):
        with seeded(seed, torch.device(NAME)):
            return torch.rand(3, device=NAME).tolist()

    before = stand_in.backend.get_rng_state()
    assert draw(1) == draw(1) != draw(2)
    assert torch.equal(stand_in.backend.get_rng_state(), before)


def test_the_checks_cover_every_agent_and_encoder():
    cases = SCRIPT["cases"]()
    assert {case.agent for case in cases} == set(_AGENTS)
    assert set(_ENCODERS) - {str(case.encoder).partition(":")[0] for case in cases} == {"index"}  # It cannot train.
    assert {name.partition(":")[0] for name in SCRIPT["env_encoders"]()} == set(_ENCODERS)
    assert all(any(part in title for title in CHECKS) for part in AS_CUDA)


@pytest.mark.parametrize("title", CHECKS, ids=lambda title: title.partition(" {")[0])
def test_the_check_for_a_real_gpu_passes(checks, title):
    with stand_in.imitating("CUDA" if any(part in title for part in AS_CUDA) else "MPS"):
        findings = checks[title]()
    if title.startswith(("train self-critical", "train hilap", "train flat", "train ppo")):
        assert f"resumed from {NAME} to cpu" in findings
        assert f"resumed from cpu to {NAME}" in findings


def test_the_command_reports_each_check_and_fails_if_one_does(monkeypatch, capsys):
    arguments = ["--device", NAME, "--quick", "--only", "env on h"]
    assert SCRIPT["main"](arguments) == 0
    assert "2 of 2 checks passed" in capsys.readouterr().out
    monkeypatch.setattr(stand_in, "missing_on", lambda _: {"index.Tensor"})
    assert SCRIPT["main"](arguments) == 1
    assert capsys.readouterr().out.count("MPS has no kernel for index.Tensor") == 2


def test_the_command_notices_models_that_disagree(shop):
    first, second = (run(data=shop, agent="svm", agent_options={"C": value}) for value in (1, 1e-4))
    with pytest.raises(SCRIPT["DisagreementError"], match="the same labels"):
        SCRIPT["compare_predictions"](first, second, 0.99, 0.01)
    assert "0.900 here" in SCRIPT["compare_scores"]({"here": 0.9, "there": 0.88}, 200)
    with pytest.raises(SCRIPT["DisagreementError"], match=r"0\.800 there"):
        SCRIPT["compare_scores"]({"here": 0.9, "there": 0.8}, 200)


def test_a_run_resumed_on_its_device_ends_as_an_unbroken_one(shop, tmp_path):
    whole, unfinished = tmp_path / "whole", tmp_path / "unfinished"
    with SCRIPT["_keeping_last_checkpoint"](whole, unfinished):
        expected = run(whole, data=shop, agent="hilap", epochs=1, rl_epochs=2, rollouts=2, device=NAME)
    assert {weights.device.type for weights in expected.agent.policy.parameters()} == {NAME}
    np.testing.assert_equal(train_or_resume({}, unfinished).agent.get_state(), expected.agent.get_state())


def test_a_checkpoint_that_the_release_wrote_on_a_cpu_resumes_on_the_device(monkeypatch, tmp_path):
    for name in ("unfinished", "shop"):
        shutil.copytree(RELEASED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    done = succeed("train", "shop", "--out", "unfinished", "--resume", "--device", NAME)
    assert "Resuming after policy gradient" in done.stderr
    released = released_scores(RELEASED, "unfinished")
    found = htc_gym.load("unfinished", device="cpu").predict_scores(list(released))
    assert [list(row) for row in found] == [list(row) for row in released.values()]


@pytest.mark.parametrize("name", ["evidence-model-siblings", "evidence-regions", "maskable-ppo", "hmcn-hlstm"])
def test_a_released_run_predicts_and_explains_on_the_device(name, monkeypatch):
    monkeypatch.chdir(RELEASED)
    released = released_scores(RELEASED, name)
    with stand_in.imitating("CUDA"):
        found = htc_gym.load(name, device=NAME).predict_scores(list(released))
        explained = json.loads(succeed("explain", name, next(iter(released)), "--json", "--device", NAME).stdout)
    assert found == [pytest.approx(scores, abs=2e-4) for scores in released.values()]
    assert explained["scores"] == pytest.approx(found[0], abs=2e-4)


@pytest.mark.parametrize("combine", ["mean-label", "vote", "max"])
def test_each_way_to_combine_tokens_trains_with_recomputed_activations(shop, bert, combine, monkeypatch):
    monkeypatch.setattr("htc_gym.encoders.transformer.heads._KEPT_TOKENS", 0)
    options = {"combine": combine}
    scale = {"dataset": "synthetic", "ordered": True}
    scale["data_options"] = {"labels": 3, "depth": 1, "max_paths": 1, "documents": 12, "words": 4}
    model = run(agent="flat", encoder=f"token:{bert}", encoder_options=options, epochs=1, device=NAME, **scale)
    assert model.agent.policy.base.flat.weight.grad.device.type == NAME


def test_the_env_takes_numpy_actions_and_gives_a_reward_function_numpy_arrays(shop):
    def overlap(placed, gold):
        assert isinstance(placed, np.ndarray)
        return (placed & gold).sum(1) / 10

    rewards = []
    for device in (NAME, "cpu"):
        env = TorchEnv(shop, 4, device=device, reward=overlap)
        env.reset(options={"document": np.arange(4)})
        rewards.append(env.step(np.array([0, 1, 0, 1]))[1].tolist())
        env.reset(options={"reset_mask": np.array([True, False, True, False])})
    assert rewards[0] == rewards[1]
    assert any(rewards[0])


def test_the_dqn_plug_in_trains_on_the_device_and_loads_on_the_cpu(shop, tmp_path):
    plug_in = f"{ROOT / 'agents' / 'dqn.py'}:DQN"
    model = run(tmp_path, data=shop, agent=plug_in, agent_options={"steps": 128}, device=NAME)
    assert {weights.device.type for weights in model.agent.network.parameters()} == {NAME}
    SCRIPT["compare_predictions"](model, Model.load(tmp_path, "cpu", trust_code=True), 1, 2e-4)


def test_only_the_devices_that_exist_are_accepted(shop, tmp_path):
    refuse("is not available", "train", shop, "--out", tmp_path / "run", "--device", f"{NAME}:1")


def test_processes_refuse_to_share_training_on_a_device_that_they_cannot_sum_over(monkeypatch):
    monkeypatch.setattr(group, "size", 2)
    with pytest.raises(htc_gym.InputError, match=f"not on {NAME}"):
        DataParallel(torch.nn.Linear(2, 2).to(NAME))


@pytest.mark.parametrize("name", ["evidence-regions", "evidence-siblings"])
def test_a_run_is_adjusted_on_the_device_as_on_the_cpu(name):
    def adjusted(device):
        model = htc_gym.load(RELEASED / name, device=device).update(["guy rope", "rope mallet"], ["tents"] * 2)
        return model.predict_proba(["guy rope mallet", "strap beach"])

    with stand_in.imitating("CUDA"):
        assert adjusted(NAME) == pytest.approx(adjusted("cpu"), abs=1e-3)


def test_a_table_is_learned_and_adjusted_on_the_device(monkeypatch):
    monkeypatch.setattr(low_dimensional, "_MOST_STEPS", 20)
    monkeypatch.setattr(calibrator, "FEWEST_DOCUMENTS", 1000)
    table = np.random.default_rng(0).normal(size=(250, 3)) * [0.01, 1, 100]
    labels = np.where(table[:, 0] > 0, "up", "down").tolist()
    with stand_in.imitating("CUDA"):
        model = htc_gym.HTCClassifier(device=NAME, settings={"epochs": 0, "rl_epochs": 0}).fit(table, labels)
        assert model.update(table[:2] * 2, labels[:2], retrain=False).score(table, labels) > 0.9


def test_a_model_starts_with_no_labels_and_reviews_on_the_device():
    with stand_in.imitating("CUDA"):
        model = htc_gym.HTCClassifier(taxonomy={"Shoes": ["Boots", "Sandals"]}, device=NAME).fit(["some boots"])
        assert model.update(["a strap"], ["Sandals"]).predict(["boots", "strap"]) == [
            ["Shoes", "Boots"],
            ["Shoes", "Sandals"],
        ]
        assert model.review(["other"], lambda _, label: label != "Boots") == [["Shoes", "Sandals"]]
