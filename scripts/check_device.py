"""Checks every encoder on a device against the CPU, and times rollouts on both. It needs no data and no network.

    python scripts/check_device.py --device cuda

It exits with 1 if the two disagree.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from htc_gym.agents.registry import agent_class
from htc_gym.datasets.loading import load_corpus
from htc_gym.envs.batch import EpisodeBatch
from htc_gym.envs.task import Task
from htc_gym.learning.self_critical import policy_gradient
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.train import resolve_config, train
from htc_gym.utils.arrays import Backend
from htc_gym.utils.devices import resolve_device

# MODEL is a small BERT with random weights, and RUN a trained TextCNN.
CASES = [
    ("self-critical", "evidence"),
    ("self-critical", "evidence:MODEL"),
    ("self-critical", "evidence", {"kernel_documents": 512}),
    ("self-critical", "evidence", {"kernel_documents": 512, "among_siblings": True}),
    ("self-critical", "sparse"),
    ("hilap", "lsa"),
    ("hilap-sl", "word-ids"),
    ("flat", "textcnn"),
    ("hilap", "han"),
    ("hilap-sl", "bow-cnn"),
    ("hmcn", "hlstm"),
    ("flat", "graph-cnn"),
    ("flat", "sequence:MODEL"),
    ("hilap", "token:MODEL"),
    ("flat", "frozen:MODEL"),
    ("flat", "run:RUN"),
    ("maskable-ppo", "evidence"),
    ("ppo", "textcnn"),
]
TIMED = [("self-critical", "evidence"), ("hilap", "lsa")]


def write_model(folder: Path) -> Path:
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(1000))]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return folder


def agrees(title: str, settings: dict, device: str, scratch: Path) -> bool:
    """Training on both must score alike, and a model trained on the device must predict the same on the CPU."""
    models = []
    for name, where in (("cpu", "cpu"), ("device", device)):
        os.environ["HTC_GYM_DATA"] = str(scratch / f"{name}-cache")  # Each side computes its own features.
        models.append(train(resolve_config(settings | {"device": where}), scratch / name))
    documents = load_corpus(models[0].agent.config).test.documents
    pairs = list(
        zip(models[1].predict(documents), Model.load(scratch / "device", "cpu").predict(documents), strict=True)
    )
    same = np.mean([a.keys() == b.keys() for a, b in pairs])
    gap = max((abs(a[label] - b[label]) for a, b in pairs for label in a.keys() & b.keys()), default=0)
    on_cpu, on_device = (model.results["test"]["samples_f1"] for model in models)
    # A transformer runs in bfloat16 on CUDA, which keeps three digits.
    fewest, widest = (0.95, 0.05) if "MODEL" in title else (0.99, 0.01)
    passed = same >= fewest and gap < widest and abs(on_cpu - on_device) < 0.05
    print(
        f"{'ok' if passed else 'FAIL'} {title}: Samples-F1 {on_cpu:.3f} on cpu, "
        f"{on_device:.3f} on {device}. Moved to the CPU: {same:.1%} the same labels, scores within {gap:.4f}"
    )
    return passed


def episodes_per_second(settings: dict, saved: Path, device: str, batch: int) -> float:
    """Rollouts of a trained policy with their backward pass."""
    config = resolve_config(settings | {"device": device})
    task, backend = Task(config), Backend(resolve_device(device))
    env = EpisodeBatch(task, "train", backend)
    agent = agent_class(config.agent)(config, task.encoder)
    agent.set_state(Model.load(saved, "cpu").agent.get_state())
    rows, seconds = backend.arange(batch) % len(env.documents), []
    for _ in range(5):
        started = time.perf_counter()
        encoded = agent.policy.encode(agent.policy.reader(env.encoder, env.features, env.backend)(rows))
        policy_gradient(agent.policy, encoded, env, rows, config.rollouts)["train/policy_loss"].backward()
        if backend.device.type != "cpu":
            torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - started)
    return batch * (1 + config.rollouts) / np.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--documents", type=int, default=4000)
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[128, 2048], help="documents a batch, for the timings"
    )
    arguments = parser.parse_args()
    device = str(resolve_device(arguments.device))
    shape = {"labels": 100, "depth": 4, "second_parents": 0.1, "documents": arguments.documents}
    common = {"dataset": "synthetic", "data_options": shape, "epochs": arguments.epochs, "rl_epochs": 1}
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        model, run = write_model(Path(temporary, "model")), Path(temporary, "flat-textcnn", "cpu")
        for agent, encoder, *options in CASES:
            settings = common | {
                "encoder_options": dict(*options),
                "agent": agent,
                "encoder": encoder.replace("MODEL", str(model)).replace("RUN", str(run)),
            }
            scratch = Path(temporary, "-".join([agent, *encoder.split(":"), *dict(*options)]))
            results.append(agrees(" ".join([agent, "on", encoder, *dict(*options)]), settings, device, scratch))
            for batch in arguments.batches if (agent, encoder) in TIMED and not options else []:
                rates = (
                    f"{episodes_per_second(settings, scratch / 'device', name, batch):,.0f} on {name}"
                    for name in ("cpu", device)
                )
                print(f"    episodes a second, {batch} documents a batch: {', '.join(rates)}")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
