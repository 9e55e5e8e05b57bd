"""Checks every agent and encoder on a device against the CPU, and times both. It needs no data and no network.

    python scripts/check_device.py --device cuda

Each case trains on both, resumes on each a run that began on the other, and loads each one's run on the other. Then the
torch env plays the same episodes on both. It exits with 1 if anything fails or disagrees.
"""

import argparse
import json
import os
import shutil
import tempfile
import textwrap
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from htc_gym.agents.asking.base import BeliefAgent
from htc_gym.agents.learning.self_critical import policy_gradient
from htc_gym.agents.registry import _AGENTS, _ASKING, agent_class
from htc_gym.config.layering import merge
from htc_gym.config.settings import TrainConfig
from htc_gym.datasets.loading import load_corpus
from htc_gym.encoders.registry import _ENCODERS, encoder_class
from htc_gym.envs import TorchEnv
from htc_gym.envs.task import Task
from htc_gym.model.model import Model
from htc_gym.runs.folder import CHECKPOINTS
from htc_gym.runs.tracking import Checkpoints
from htc_gym.training.train import resolve_config, train, train_or_resume
from htc_gym.utils.devices import resolve_device
from htc_gym.utils.errors import InputError

_FEWEST_TO_COMPARE = 200  # Test documents. On fewer, two seeds differ by more than the gap below.
_WIDEST_SCORE_GAP = 0.05  # In Samples-F1, between trainings on two devices


class Sizes(NamedTuple):
    documents: int
    labels: int
    epochs: int
    batches: list[int]  # The rows of an env or of a timed rollout
    steps: int  # Of an env
    settings: dict[str, Any]  # For every run
    options: dict[str, Any]  # For every agent and encoder that has them


FULL = Sizes(documents=4000, labels=100, epochs=6, batches=[128, 2048], steps=50, settings={}, options={})
QUICK = Sizes(
    documents=20,
    labels=8,
    epochs=2,
    batches=[4],
    steps=4,
    settings={"document_size": 8, "hidden_size": 8, "label_size": 4, "rollouts": 2, "data_options": {"words": 6}},
    options={"n_envs": 40, "n_steps": 2, "passes": 1, "layers": [8], "units": 8, "filters": 4, "word_size": 8},
)


class Case(NamedTuple):
    """In `encoder`, MODEL stands for a small BERT with random weights, and RUN for a trained TextCNN."""

    agent: str
    encoder: str | None = None  # None is the agent's default
    settings: dict[str, Any] = {}  # noqa: RUF012  A named tuple's default, which is never changed

    def __str__(self) -> str:
        words = [self.agent, self.encoder and f"on {self.encoder}", self.settings and json.dumps(self.settings)]
        return " ".join(filter(None, words))


_ASK = {"ask": {"cost": 0.02, "budget": 2, "error": 0.05}}
_TUNED = {"fine_tune": {"folds": 2, "epochs": 1}}
_CHOSEN = [
    Case("self-critical", "evidence"),
    Case("self-critical", "evidence:MODEL", {"min_labels": 2}),
    # Past 600 labels, a rollout offers only the legal ones.
    Case("self-critical", "sparse", {"data_options": {"labels": 700}, "max_labels": 5, "entropy_weight": 0.01}),
    Case("hilap", "lsa", {"ancestors": "any", "max_labels": 6}),
    Case("hilap", "token:MODEL"),
    Case("hilap-sl", "word-ids", {"paths": "one", "data_options": {"max_paths": 1, "second_parents": 0}}),
    Case("hilap-sl", "bow-cnn"),
    Case("flat", "textcnn"),
    Case("flat", "han"),
    Case("flat", "graph-cnn"),
    Case("flat", "sequence:MODEL"),
    Case("flat", "token:MODEL", {"ordered": True, "data_options": {"labels": 5, "depth": 1, "max_paths": 1}}),
    Case("hmcn", "hlstm"),
    Case("maskable-ppo", "evidence", {"max_labels": 5}),
    Case("ppo", "textcnn", {"max_labels": 5}),
    Case("svm", "frozen:MODEL"),
    # The CPU embeds in int8, and a GPU in its own floats.
    Case("flat", "frozen:MODEL", {"encoder_options": {"precision": "int8"}}),
    Case("leaf-svm", "run:RUN"),
    # With under 200 training documents, the evidence would train no calibrator.
    Case("td-svm", "evidence", {"data_options": {"documents": 320}, "encoder_options": {"kernel_documents": 128}}),
    Case("hr-svm", "evidence", {"encoder_options": {"among_siblings": True}}),
    Case("leaf-svm", "evidence:MODEL", {"encoder_options": {"hard_negatives": True}}),
    # Nor would it fine-tune its model.
    Case("flat", "evidence:MODEL", {"data_options": {"documents": 320}, "encoder_options": _TUNED}),
    # With under 100, the belief would train no network.
    Case("ask-doubtful", "evidence", _ASK | {"data_options": {"documents": 180}}),
]


def cases() -> list[Case]:
    """Return the chosen cases, and one for each registered agent or encoder that they leave out."""
    agents = {case.agent for case in _CHOSEN}
    encoders = {str(case.encoder).partition(":")[0] for case in _CHOSEN}
    left = [name for name in _AGENTS if name not in agents]
    asking = [name for name in left if issubclass(agent_class(name), BeliefAgent)]
    trainable = [name for name in _ENCODERS if encoder_class(name).describes_documents]
    return [
        *_CHOSEN,
        *(Case(name) for name in left if name not in asking),
        *(Case(name, None, _ASK) for name in [*asking, *_ASKING]),
        *(Case("flat", name) for name in trainable if name not in encoders),
    ]


def env_encoders() -> list[str]:
    """Return every registered encoder, with MODEL or RUN for each that needs one."""

    def spelled(name: str) -> str:
        model = encoder_class(name).Options.model_fields.get("model")
        if model is None or not model.is_required():
            return name
        if name == "run":
            return "run:RUN"
        return f"{name}:MODEL"

    return [spelled(name) for name in _ENCODERS]


class DisagreementError(Exception):
    """The device and the CPU gave different results."""


def require(holds: bool, finding: str) -> None:
    if not holds:
        raise DisagreementError(finding)


class _Trained(NamedTuple):
    device: str
    folder: Path  # Holds `run` and `cache`, and `unfinished` if the agent has epochs to resume
    model: Model
    seconds: float
    epochs: int


class Checker:
    """Runs the checks in a scratch folder. Each returns its findings, or raises."""

    def __init__(self, device: str, scratch: Path, sizes: Sizes) -> None:
        self._devices = (device, "cpu")
        self._scratch = scratch
        self._sizes = sizes
        shape = {"labels": sizes.labels, "depth": 4, "second_parents": 0.1, "documents": sizes.documents}
        self._common = {"dataset": "synthetic", "data_options": shape, "epochs": sizes.epochs, "rl_epochs": 2}
        self._common = merge(self._common, sizes.settings)

    def checks(self) -> dict[str, Callable[[], str]]:
        """Return every check by its title."""
        batches = self._sizes.batches
        found = {f"train {case}": partial(self.check_training, case) for case in cases()}
        found |= {f"env on {name}": partial(self.check_env, name, batches[0]) for name in env_encoders()}
        limited = {"ancestors": "any", "min_labels": 2, "max_labels": 4, "reward": {"name": "rare", "paid": "at-end"}}
        found["env with limits"] = partial(self.check_env, "lsa", batches[-1], **limited)
        found["env with one path"] = partial(self.check_env, "lsa", batches[-1], paths="one")
        found["env with questions"] = partial(
            self.check_env, "evidence", batches[-1], ask=_ASK["ask"] | {"belief": True}
        )
        for case in (Case("self-critical", "evidence"), Case("hilap", "lsa")):
            found |= {f"rollouts of {case}, {size}": partial(self.time_rollouts, case, size) for size in batches}
        return found

    def check_training(self, case: Case) -> str:
        """Train, resume, save, load and predict, in both directions between the device and the CPU."""
        settings = self._settings(case)
        device, cpu = self._devices
        trained = [self._train(settings, name) for name in self._devices]
        # A transformer runs in bfloat16 on CUDA, which keeps three digits.
        limits = (0.95, 0.05) if "MODEL" in str(case.encoder) else (0.99, 0.01)
        lines = [f"seconds to train: {trained[0].seconds:.1f} on {device}, {trained[1].seconds:.1f} on {cpu}"]
        models = {f"on {side.device}": side.model for side in trained}
        for here, there in (trained, trained[::-1]):
            route = f"from {here.device} to {there.device}"
            moved = Model.load(here.folder / "run", there.device)
            lines.append(f"moved {route}: {compare_predictions(here.model, moved, *limits)}")
            unfinished = here.folder / "unfinished"
            if unfinished.exists():
                with _caching_in(there.folder), _keeping_last_checkpoint(unfinished, here.folder / "again") as stages:
                    models[f"resumed {route}"] = train_or_resume({"device": there.device}, unfinished)
                require(0 < len(stages) < here.epochs, f"resumed {route}, it ran {len(stages)} of {here.epochs} epochs")
        scores = {title: model.results.test["samples_f1"] for title, model in models.items()}
        return "\n".join([*lines, compare_scores(scores, trained[0].model.data_info.documents["test"])])

    def check_env(self, encoder: str, rows: int, **arguments: Any) -> str:
        """Take the same random actions, some of them illegal, in the torch env on the device and on the CPU."""
        settings = self._settings(Case("flat", encoder))
        arguments |= {key: settings[key] for key in ("data_options", "encoder", "encoder_options")}
        with _caching_in(self._scratch):
            # Both read the features that the CPU cached, so that any difference is the env's own.
            make = partial(TorchEnv, "HTC-Synthetic-v0", rows, autoreset_mode="SameStep", **arguments)
            cpu_env = make(device="cpu")
            device_env = make(device=self._devices[0])
        device = device_env.device
        rng = np.random.default_rng(0)
        seconds = np.zeros(2)
        _compare_outputs(device_env.reset(seed=0), cpu_env.reset(seed=0), device)
        for _ in range(self._sizes.steps):
            masks = cpu_env.action_masks().numpy()
            ignores_mask = rng.random((rows, 1)) < 0.1
            actions = torch.tensor((rng.random(masks.shape) + (masks | ignores_mask)).argmax(1))
            on_device, device_seconds = _timed(partial(device_env.step, actions.to(device)), str(device))
            on_cpu, cpu_seconds = _timed(partial(cpu_env.step, actions), "cpu")
            _compare_outputs(on_device, on_cpu, device)
            seconds += [device_seconds, cpu_seconds]
        return f"steps a second, {rows} rows: {self._rates(rows * self._sizes.steps / seconds)}"

    def time_rollouts(self, case: Case, batch: int) -> str:
        """Time a trained policy's rollouts with their backward pass."""
        folder = self._train(self._settings(case), "cpu").folder
        rates = []
        for name in self._devices:
            agent: Any = Model.load(folder / "run", name).agent
            with _caching_in(folder):
                env = TorchEnv(Task(agent.config)).episodes
            rows = env.backend.arange(batch) % len(env.documents)
            observed = agent.policy.reader(env.encoder, env.features, env.backend)(rows)
            update = partial(_roll_out_and_back, agent.policy, observed, env, rows, agent.config.rollouts)
            episodes = batch * (1 + agent.config.rollouts)  # The greedy one too
            seconds = np.median([_timed(update, name)[1] for _ in range(5)])
            rates.append(episodes / seconds)
        return f"episodes a second, {batch} documents a batch: {self._rates(rates)}"

    def _train(self, settings: dict[str, Any], device: str) -> _Trained:
        """Train in a new folder with an empty cache, so that the device computes its own features."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        work = partial(train, resolve_config(settings | {"device": device}), folder / "run")
        with _caching_in(folder), _keeping_last_checkpoint(folder / "run", folder / "unfinished") as stages:
            model, seconds = _timed(work, device)
        return _Trained(device, folder, model, seconds, len(stages))

    def _rates(self, rates: Any) -> str:
        return ", ".join(f"{rate:,.0f} on {name}" for rate, name in zip(rates, self._devices, strict=True))

    def _settings(self, case: Case) -> dict[str, Any]:
        settings = merge(self._common, case.settings) | {"agent": case.agent}
        documents = max(part["data_options"]["documents"] for part in (settings, self._common))
        settings["data_options"] = settings["data_options"] | {"documents": documents}
        if case.encoder is not None:
            name, _, needed = case.encoder.partition(":")
            settings["encoder"] = f"{name}:{self._provide(needed)}" if needed else name
        encoder = settings.get("encoder") or resolve_config(settings).encoder
        kinds = {"agent_options": agent_class(case.agent, "ask" in settings), "encoder_options": encoder_class(encoder)}
        for key, kind in kinds.items():
            sizes = {name: size for name, size in self._sizes.options.items() if name in kind.Options.model_fields}
            settings[key] = sizes | settings.get(key, {})
        return settings

    def _provide(self, needed: str) -> Path:
        """Return the folder of MODEL or RUN, which is made on first use."""
        folder = self._scratch / needed
        if folder.exists():
            return folder
        if needed == "MODEL":
            _write_model(folder)
        else:
            trained = self._train(self._settings(Case("flat", "textcnn")), "cpu")
            (trained.folder / "run").rename(folder)
        return folder


def compare_predictions(first: Model, second: Model, fewest_alike: float, widest_gap: float) -> str:
    """Require that two models give nearly all test documents the same labels, with nearly the same scores."""
    test = load_corpus(first.agent.config).test
    ours = first.predict_with_gold(test).predicted.toarray()
    theirs = second.predict_with_gold(test).predicted.toarray()
    gap = 0.0
    if not first.agent.reads_gold:
        gaps = np.abs(first.all_scores(test.documents) - second.all_scores(test.documents))
        # Among the labels not placed, rounding may move a few across the edge of a shortlist.
        gap = max(gaps[ours & theirs].max(initial=0), np.quantile(gaps, 0.999))
    same = (ours == theirs).all(1).mean()
    finding = f"{same:.1%} the same labels, scores within {gap:.4f}"
    require(same >= fewest_alike and gap < widest_gap, finding)
    return finding


def compare_scores(scores: dict[str, float], documents: int) -> str:
    """Require that trainings score alike. The devices draw different random numbers, so that takes many documents."""
    finding = "Samples-F1: " + ", ".join(f"{score:.3f} {title}" for title, score in scores.items())
    if documents < _FEWEST_TO_COMPARE:
        return f"{finding} (too few documents to compare)"
    require(max(scores.values()) - min(scores.values()) < _WIDEST_SCORE_GAP, finding)
    return finding


def _caching_in(folder: Path) -> Any:
    return mock.patch.dict(os.environ, HTC_GYM_DATA=str(folder / "cache"))


def _compare_outputs(on_device: Any, on_cpu: Any, device: torch.device) -> None:
    if isinstance(on_cpu, dict):
        require(on_device.keys() == on_cpu.keys(), f"the keys differ: {list(on_device)} and {list(on_cpu)}")
        for key in on_cpu:
            _compare_outputs(on_device[key], on_cpu[key], device)
    elif isinstance(on_cpu, tuple):
        for pair in zip(on_device, on_cpu, strict=True):
            _compare_outputs(*pair, device)
    else:
        require(on_device.device.type == device.type, f"the env on {device} gave a tensor on {on_device.device}")
        require(torch.allclose(on_device.cpu(), on_cpu, atol=1e-5), "the envs' outputs differ")


@contextmanager
def _keeping_last_checkpoint(run: Path, copy: Path) -> Iterator[list[str]]:
    """Leave in `copy` the run as a stop before its last epoch would. Yields the stage of each epoch that has ended."""
    save = Checkpoints.save
    stages = []

    def save_and_copy(checkpoints: Checkpoints, name: str, state: dict[str, Any]) -> None:
        save(checkpoints, name, state)
        stages.append(name)
        if "optimizer" in state:
            shutil.copytree(run / CHECKPOINTS, copy / CHECKPOINTS, dirs_exist_ok=True)

    with mock.patch.object(Checkpoints, "save", save_and_copy):
        yield stages


def _roll_out_and_back(policy: Any, observed: Any, env: Any, rows: torch.Tensor, rollouts: int) -> None:
    measures, _ = policy_gradient(policy.as_actor(policy.encode(observed)), env, rows, rollouts, TrainConfig())
    measures["train/policy_loss"].backward()


def _timed(work: Callable[[], Any], device: str) -> tuple[Any, float]:
    started = time.perf_counter()
    result = work()
    backend = torch.get_device_module(device)
    if backend is torch.mps:
        backend.synchronize()  # MPS has one device, and takes no argument.
    else:
        backend.synchronize(device)
    return result, time.perf_counter() - started


def _write_model(folder: Path) -> None:
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(1000))]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that everything runs")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the checks whose titles hold this")
    parser.add_argument("--epochs", type=int, help="of supervised training")
    parser.add_argument("--documents", type=int)
    parser.add_argument("--batches", type=int, nargs="+", help="rows a batch, for the envs and the rollouts")
    arguments = parser.parse_args(argv)
    given = {key: value for key, value in vars(arguments).items() if key in Sizes._fields and value is not None}
    sizes = (QUICK if arguments.quick else FULL)._replace(**given)
    if sizes.epochs < 2:
        parser.error("--epochs must be at least 2, to leave one to resume")
    try:
        device = str(resolve_device(arguments.device))
    except InputError as error:
        parser.error(str(error))
    failures = 0
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"):
        every = Checker(device, Path(scratch), sizes).checks()
        chosen = {title: check for title, check in every.items() if arguments.only in title}
        if not chosen:
            parser.error(f"no check has {arguments.only!r} in its title")
        print(f"torch {torch.__version__}, {device} against {torch.get_num_threads()} CPU threads", flush=True)
        for title, check in chosen.items():
            # A GPU may be at hand only briefly, so one failure must not hide the others.
            try:
                print(f"ok {title}\n{textwrap.indent(check(), '    ')}", flush=True)
            except Exception:
                failures += 1
                print(f"FAIL {title}\n{traceback.format_exc()}", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} checks passed")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
