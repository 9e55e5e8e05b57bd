"""Start-up, prediction and training speed on real corpora, each beside a baseline timed in turns with it.

    python scripts/benchmark_speed.py HTC-HPO-v0 my-corpus
    python scripts/benchmark_speed.py my-corpus --only first-prediction --beside ../older-checkout

On two cores a corpus of 15,000 texts takes about five minutes, most of it in `training` and `epochs`. Each turn of
`training` starts with an empty cache of features. After an install, the first also has numba compile its loops.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from benchmark import export
from measuring import measure, print_cells, print_head, seconds_of
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import htc_gym
from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import View
from htc_gym.agents.registry import agent_class
from htc_gym.agents.rollouts.play import mask_logits
from htc_gym.config.definitions import settings_for
from htc_gym.datasets.loading import load_corpus
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Task
from htc_gym.runs.tracking import Tracker
from htc_gym.training.train import resolve_config
from htc_gym.utils.arrays import Backend, chunks

REPEATS, SINGLE_TEXTS, STEPPED_DOCUMENTS = 5, 500, 128
SCRIPTS = Path(__file__).resolve().parent
PARTS = ("start-up", "training", "prediction", "first-prediction", "epochs")


def start_up() -> None:
    commands = {
        "htc-gym --help": [Path(sys.executable).with_name("htc-gym"), "--help"],
        "import htc_gym": [sys.executable, "-c", "import htc_gym"],
        "import gymnasium": [sys.executable, "-c", "import gymnasium"],
    }
    times = [[seconds_of(subprocess.check_output, command) for command in commands.values()] for _ in range(11)]
    print_head(*(f"`{title}`" for title in commands))
    print_cells(*(f"{seconds:.2f} s" for seconds in np.median(times, 0)))


def training(data: str, turns: int, peer_python: str) -> None:
    """As in `benchmark.py`: both sides use every core, and neither is timed while it reads data or scores test."""
    settings, times = settings_for(data), []
    with tempfile.TemporaryDirectory() as scratch:
        export(load_corpus(resolve_config(settings)), folder := Path(scratch))
        for turn in range(turns):
            measure([peer_python, SCRIPTS / "peers.py", "svc", folder])
            ours = [sys.executable, SCRIPTS / "benchmark.py", "--child", json.dumps(settings), folder / "result.json"]
            measure(ours, {"HTC_GYM_DATA": str(folder / f"cache-{turn}")})
            result = json.loads((folder / "result.json").read_text())
            times.append([result["seconds"], float(np.load(folder / "scores.npz")["seconds"])])
    own, peer = np.median(times, 0)
    print_cells(Path(data).name, *compared(own, peer, "{:.1f} s"), f"{100 * result['test']['samples_f1']:.1f}")


def compared(own: float, other: float, form: str) -> tuple[str, str, str]:
    return form.format(own), form.format(other), f"{own / other:.2f}"


def command_of(checkout: Path, *arguments: object) -> subprocess.Popen:
    """Start that checkout's `htc-gym`. `-P` keeps the working directory's package from standing in for it."""
    command = [sys.executable, "-P", "-m", "htc_gym", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=subprocess.PIPE)


@cache
def default_run(data: str, checkout: Path, scratch: Path) -> Path:
    """Each checkout trains its own run, since an older one may not open a newer one's."""
    run = Path(tempfile.mkdtemp(dir=scratch)) / "run"
    with command_of(checkout, "train", data, "--out", run) as process:
        process.communicate()
    if process.returncode:
        raise SystemExit(f"{checkout} failed to train on {data}")
    return run


def first_prediction(data: str, checkouts: list[Path], scratch: Path) -> None:
    """From starting `htc-gym predict` on a file of one document until its line arrives."""
    document = load_corpus(resolve_config(settings_for(data))).test.documents.take(np.arange(1))
    if document.vectors is None:
        (file := scratch / "one.jsonl").write_text(json.dumps({"text": document.full_texts()[0]}) + "\n")
    else:
        dump_svmlight_file(document.vectors.toarray(), [0], str(file := scratch / "one.svm"), zero_based=False)

    def seconds(checkout: Path) -> float:
        run = default_run(data, checkout, scratch)
        started = time.perf_counter()
        with command_of(checkout, "predict", run, file) as process:
            line, arrived = process.stdout.readline(), time.perf_counter()
        if process.returncode or not line:
            raise SystemExit(f"{checkout} failed to predict")
        return arrived - started

    # The first turn is left out: it writes the bytecode, and reads the libraries from disk.
    own, *other = np.median([[seconds(checkout) for checkout in checkouts] for _ in range(1 + REPEATS)][1:], 0)
    print_cells(Path(data).name, *(compared(own, other[0], "{:.2f} s") if other else [f"{own:.2f} s"]))


def linear_peer(task: Task):
    """tf-idf and LinearSVC, as one product. scikit-learn's own `predict` would go through the labels one by one."""
    documents, gold = task.corpus.train.documents, task.gold("train").toarray()
    if documents.texts is None:
        vectors, encode = documents.vectors.astype(np.float64), lambda new: new
        vectors.indices, vectors.indptr = vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)
    else:
        tf_idf = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        vectors, encode = tf_idf.fit_transform(documents.full_texts()), tf_idf.transform
    used = np.flatnonzero(gold.any(0) & ~gold.all(0))
    models = OneVsRestClassifier(LinearSVC(C=0.5, random_state=0)).fit(vectors, gold[:, used]).estimators_
    weights = np.ascontiguousarray(np.vstack([model.coef_ for model in models]).T)
    intercepts, labels = np.hstack([model.intercept_ for model in models]), np.array(task.taxonomy.labels)[used]
    return lambda new: [labels[row].tolist() for row in encode(new) @ weights + intercepts > 0]


def prediction(data: str, scratch: Path) -> None:
    task = Task(resolve_config(settings_for(data)))
    deciders = (htc_gym.load(default_run(data, SCRIPTS.parent, scratch)).predict, linear_peer(task))
    test, vectors = task.corpus.test.documents, task.corpus.train.documents.vectors
    new = test.full_texts() if vectors is None else test.vectors_of_width(vectors.shape[1])
    bulk = len(test) / np.median([[seconds_of(decide, new) for decide in deciders] for _ in range(REPEATS)], 0)
    ones = [new[row : row + 1] for row in range(min(SINGLE_TEXTS, len(test)))]
    # A turn is many texts, so that neither side is timed just after the other has emptied the CPU's caches.
    turns = [[[seconds_of(decide, one) for one in part] for decide in deciders] for part in chunks(ones, 50)]
    single = 1000 * np.median(np.hstack(turns), 1)
    print_cells(Path(data).name, *compared(*bulk, "{:,.0f}"), *compared(*single, "{:.2f} ms"))


class EpochTimes(Tracker):
    def __init__(self) -> None:
        super().__init__(None, None)
        self.rates: dict[bool, list[float]] = {False: [], True: []}

    def log(self, scalars, step) -> None:
        if "time/documents_per_second" in scalars:
            self.rates["train/policy_loss" in scalars].append(scalars["time/documents_per_second"])


def step_single_env(policy, task: Task, rollouts: int) -> None:
    """One update, as it is usually written: an env, and a forward pass at each step. Documents are encoded once."""
    env, optimizer = HTCEnv(task=task), Optimizer(policy, 1e-5, 0, 1)
    read = policy.reader(task.encoder, task.features("train"), Backend(torch.device("cpu")))
    encoded, loss = policy.train().encode(read(torch.arange(STEPPED_DOCUMENTS))), 0

    def episode(row: int, greedy: bool):
        (observation, info), total, probabilities, done = env.reset(options={"document": row}), 0.0, 0, False
        while not done:
            placed, mask = (torch.tensor(part[None]).bool() for part in (observation["placed"], info["action_mask"]))
            view = View(torch.tensor([row]), torch.tensor([observation["current"]]), placed, mask)
            logits = mask_logits(policy.action_logits(encoded, view), mask)[0].log_softmax(0)
            action = int(logits.argmax() if greedy else logits.exp().multinomial(1))
            observation, reward, done, _, info = env.step(action)
            total, probabilities = total + reward, probabilities + logits[action]
        return total, probabilities

    for row in range(STEPPED_DOCUMENTS):
        with torch.no_grad():
            baseline, _ = episode(row, True)
        loss -= sum(
            (total - baseline) * probabilities
            for total, probabilities in map(partial(episode, row), [False] * rollouts)
        )
    optimizer.descend(loss)


def epochs(data: str, encoder: str) -> None:
    settings = {"agent": "hilap", "encoder": encoder, "device": "cpu"}
    task = Task(config := resolve_config(settings_for(data) | settings))
    task.features("train")
    agent = agent_class("hilap")(config, task.encoder)
    agent.fit(task, times := EpochTimes())
    documents = len(task.corpus.train)
    supervised, gradient = (documents / np.median(times.rates[stage]) for stage in (False, True))
    stepped = seconds_of(step_single_env, agent.policy, task, config.rollouts) * documents / STEPPED_DOCUMENTS
    cells = f"{supervised:.1f} s", f"{gradient:.1f} s", f"{gradient / supervised:.1f}", f"{stepped:,.0f} s"
    print_cells(Path(data).name, f"`{encoder}`", *cells, f"{stepped / gradient:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="env ids, corpus folders or files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--beside", type=Path, help="another checkout, whose first prediction is timed in turns")
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that trains LinearSVC")
    parser.add_argument("--turns", type=int, default=3, help="for the training")
    parser.add_argument("--encoder", default="sparse", help="for the epochs")
    arguments = parser.parse_args()
    if arguments.beside and not (arguments.beside / "htc_gym").is_dir():
        parser.error(f"{arguments.beside} is not a checkout of htc-gym")
    beside = [arguments.beside.resolve()] if arguments.beside else []
    if "start-up" in arguments.only:
        start_up()
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            "training": (
                partial(training, turns=arguments.turns, peer_python=arguments.peer_python),
                ["Training", "LinearSVC's", "Ratio", "Samples-F1"],
            ),
            "prediction": (
                partial(prediction, scratch=Path(scratch)),
                ["Documents a second", "LinearSVC's", "Ratio", "One document", "LinearSVC's", "Ratio"],
            ),
            "first-prediction": (
                partial(first_prediction, checkouts=[SCRIPTS.parent, *beside], scratch=Path(scratch)),
                ["To the first prediction", *(["The other checkout's", "Ratio"] if beside else [])],
            ),
            "epochs": (
                partial(epochs, encoder=arguments.encoder),
                ["Encoder", "Supervised", "Policy gradient", "Ratio", "Stepping one env", "Ratio"],
            ),
        }
        for part, (print_row, titles) in tables.items():
            if part in arguments.only:
                print_head("Corpus", *titles)
                for data in arguments.data:
                    print_row(data)


if __name__ == "__main__":
    main()
