"""Start-up, prediction and training speed on real corpora, each beside a baseline timed in turns with it.

    python scripts/benchmark_speed.py HTC-HPO-v0 my-corpus
    python scripts/benchmark_speed.py my-corpus --only training prediction --beside ../older-checkout

On two cores a corpus of 15,000 texts takes about five minutes, most of it in `training` and `epochs`. Each turn of
`training` starts with an empty cache of features. After an install, the first also has numba compile its loops.
docs/results.md gives the results.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from benchmark import export
from measuring import measure, print_cells, print_head, seconds_of, with_cache
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from htc_gym.agents.learning.optimizers import Optimizer
from htc_gym.agents.policies.base import View
from htc_gym.agents.registry import agent_class
from htc_gym.agents.rollouts.play import mask_logits
from htc_gym.config.layering import settings_for
from htc_gym.corpus import Corpus
from htc_gym.datasets.loading import load_corpus
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Task
from htc_gym.runs.tracking import Tracker
from htc_gym.training.train import resolve_config
from htc_gym.utils.arrays import Backend

SCRIPTS = Path(__file__).resolve().parent
THIS_CHECKOUT = SCRIPTS.parent
# `-P` keeps the working directory's package from standing in for that of the checkout on PYTHONPATH.
CHECKOUTS_HTC_GYM = [sys.executable, "-P", "-m", "htc_gym"]
PARTS = ("start-up", "training", "prediction", "first-prediction", "epochs")


def compared(ours: float, baseline: float, form: str) -> list[str]:
    """Return three cells: both figures, and their ratio."""
    return [form.format(ours), form.format(baseline), f"{ours / baseline:.2f}"]


def row_title(data: str, checkout: Path) -> str:
    if checkout == THIS_CHECKOUT:
        return Path(data).name
    return f"{Path(data).name}, the other checkout"


def importing_from(checkout: Path) -> dict[str, str]:
    return {"PYTHONPATH": str(checkout)}


def corpus_of(data: str) -> Corpus:
    return load_corpus(resolve_config(settings_for(data)))


class Runs:
    """The default run of each checkout on each corpus. An older checkout may not be able to open a newer one's."""

    def __init__(self, checkouts: list[Path], scratch: Path) -> None:
        self.checkouts = checkouts
        self._scratch = scratch
        self._folders: dict[tuple[str, Path], Path] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def train(self, data: str, checkout: Path, env: dict[str, str]) -> float:
        """Run `htc-gym train`, and return its seconds."""
        run = self.new_folder() / "run"
        cost = measure([*CHECKOUTS_HTC_GYM, "train", data, "--out", run], env | importing_from(checkout))
        self._folders[data, checkout] = run
        return cost.seconds

    def get(self, data: str, checkout: Path) -> Path:
        """Return the latest run, after training one if there is none."""
        if (data, checkout) not in self._folders:
            self.train(data, checkout, {})
        return self._folders[data, checkout]


def time_start_up(repeats: int) -> None:
    commands = {
        "htc-gym --help": [Path(sys.executable).with_name("htc-gym"), "--help"],
        "import htc_gym": [sys.executable, "-c", "import htc_gym"],
        "import gymnasium": [sys.executable, "-c", "import gymnasium"],
    }
    seconds = []
    for _ in range(2 * repeats + 1):  # These are short, and so noisy.
        seconds.append([seconds_of(subprocess.check_output, command) for command in commands.values()])
    print_head(*(f"`{title}`" for title in commands))
    print_cells(*(f"{median:.2f} s" for median in np.median(seconds, axis=0)))


class TrainingSeconds(NamedTuple):
    command: float  # The whole process: starting, reading the data, training, and scoring dev and test
    training: float  # Without starting, scoring test and saving


def time_training(data: str, runs: Runs, turns: int, peer_python: str) -> None:
    """Time the whole `train` command against a whole process of tf-idf and LinearSVC. Both use every core."""
    folder = runs.new_folder()
    export(corpus_of(data), folder)
    peer_turns = []
    our_turns = {checkout: [] for checkout in runs.checkouts}
    samples_f1 = {}
    for _ in range(turns):
        seconds = measure([peer_python, SCRIPTS / "peers.py", "svc", folder]).seconds
        with np.load(folder / "scores.npz") as scores:
            peer_turns.append(TrainingSeconds(seconds, float(scores["seconds"])))
        for checkout in runs.checkouts:
            seconds = runs.train(data, checkout, with_cache(runs.new_folder()))
            results = json.loads((runs.get(data, checkout) / "run.json").read_text())["results"]
            our_turns[checkout].append(TrainingSeconds(seconds, results["training_seconds"]))
            samples_f1[checkout] = results["test"]["samples_f1"]

    peer = TrainingSeconds(*np.median(peer_turns, axis=0))
    for checkout in runs.checkouts:
        ours = TrainingSeconds(*np.median(our_turns[checkout], axis=0))
        print_cells(
            row_title(data, checkout),
            *compared(ours.command, peer.command, "{:.1f} s"),
            *compared(ours.training, peer.training, "{:.1f} s"),
            f"{100 * samples_f1[checkout]:.1f}",
        )


def fit_linear_peer(corpus: Corpus) -> dict:
    """Return tf-idf and LinearSVC's weights, as time_prediction.py reads them."""
    documents = corpus.train.documents
    if documents.texts is None:
        tf_idf = None
        vectors = documents.vectors.astype(np.float64)
        vectors.indices = vectors.indices.astype(np.int32)  # liblinear wants int32.
        vectors.indptr = vectors.indptr.astype(np.int32)
    else:
        tf_idf = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        vectors = tf_idf.fit_transform(documents.full_texts())
    gold = corpus.taxonomy.close(corpus.train.gold).toarray()
    learnable = np.flatnonzero(gold.any(axis=0) & ~gold.all(axis=0))
    models = OneVsRestClassifier(LinearSVC(C=0.5, random_state=0)).fit(vectors, gold[:, learnable]).estimators_
    return {
        "tf_idf": tf_idf,
        "weights": np.ascontiguousarray(np.vstack([model.coef_ for model in models]).T),
        "intercepts": np.hstack([model.intercept_ for model in models]),
        "labels": np.array(corpus.taxonomy.labels)[learnable],
    }


def time_prediction(data: str, runs: Runs, repeats: int) -> None:
    """Time a loaded model in a new process: on one document a call from its first call on, and then on all at once."""
    corpus = corpus_of(data)
    count = len(corpus.test)
    train_vectors = corpus.train.documents.vectors
    if train_vectors is None:
        documents = corpus.test.documents.full_texts()
    else:
        documents = corpus.test.documents.vectors_of_width(train_vectors.shape[1])
    folder = runs.new_folder()
    inputs = {"documents": documents, "count": count, "peer": fit_linear_peer(corpus)}
    (folder / "inputs.pickle").write_bytes(pickle.dumps(inputs))

    for checkout in runs.checkouts:
        command = [sys.executable, SCRIPTS / "time_prediction.py", runs.get(data, checkout), folder, repeats]
        measure(command, importing_from(checkout))
        seconds = json.loads((folder / "seconds.json").read_text())
        our_rate = count / np.median(seconds["bulk"]["ours"])
        peer_rate = count / np.median(seconds["bulk"]["peer"])
        our_calls = 1000 * np.array(seconds["single"]["ours"])
        peer_calls = 1000 * np.array(seconds["single"]["peer"])
        print_cells(
            row_title(data, checkout),
            *compared(our_rate, peer_rate, "{:,.0f}"),
            *compared(np.median(our_calls), np.median(peer_calls), "{:.2f} ms"),
            *compared(our_calls.mean(), peer_calls.mean(), "{:.2f} ms"),
            f"{our_calls[0]:.1f} ms",
            f"{our_calls.max():.1f} ms",
        )


def write_one_document(corpus: Corpus, folder: Path) -> Path:
    document = corpus.test.documents.take(np.arange(1))
    if document.vectors is None:
        file = folder / "one.jsonl"
        file.write_text(json.dumps({"text": document.full_texts()[0]}) + "\n")
    else:
        file = folder / "one.svm"
        dump_svmlight_file(document.vectors.toarray(), [0], str(file), zero_based=False)
    return file


def seconds_to_first_line(checkout: Path, run: Path, file: Path) -> float:
    command = [*CHECKOUTS_HTC_GYM, "predict", run, file]
    started = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | importing_from(checkout), stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - started
    if process.returncode or not line:
        raise SystemExit(f"{checkout} failed to predict")
    return seconds


def time_first_prediction(data: str, runs: Runs, repeats: int) -> None:
    """Time `htc-gym predict` on a file of one document, from starting it until its line arrives."""
    file = write_one_document(corpus_of(data), runs.new_folder())
    turns = []
    for _ in range(1 + repeats):
        turns.append([seconds_to_first_line(checkout, runs.get(data, checkout), file) for checkout in runs.checkouts])
    # The first turn is left out: it writes the bytecode, and reads the libraries from disk.
    medians = np.median(turns[1:], axis=0)
    if len(medians) == 1:
        print_cells(Path(data).name, f"{medians[0]:.2f} s")
    else:
        print_cells(Path(data).name, *compared(medians[0], medians[1], "{:.2f} s"))


class EpochRates(Tracker):
    """Records the documents a second of each epoch, by stage."""

    def __init__(self) -> None:
        super().__init__(None, None)
        self.supervised: list[float] = []
        self.policy_gradient: list[float] = []

    def log(self, scalars, step) -> None:
        if "time/documents_per_second" in scalars:
            self.policy_gradient.append(scalars["time/documents_per_second"])

    def log_supervised(self, scalars, epoch) -> None:
        if epoch:
            self.supervised.append(scalars["time/documents_per_second"])


def play_episode(env: HTCEnv, policy, encoded, row: int, greedy: bool) -> tuple[float, torch.Tensor]:
    """Return an episode's total reward, and the log-probability of its actions."""
    observation, info = env.reset(options={"document": row})
    total_reward = 0.0
    log_probability = 0
    done = False
    while not done:
        placed = torch.tensor(observation["placed"][None]).bool()
        mask = torch.tensor(info["action_mask"][None]).bool()
        view = View(torch.tensor([row]), torch.tensor([observation["current"]]), placed, mask)
        log_probabilities = mask_logits(policy.action_logits(encoded, view), mask)[0].log_softmax(0)
        chosen = log_probabilities.argmax() if greedy else log_probabilities.exp().multinomial(1)
        action = int(chosen)
        observation, reward, done, _, info = env.step(action)
        total_reward += reward
        log_probability = log_probability + log_probabilities[action]
    return total_reward, log_probability


def update_by_stepping(policy, task: Task, documents: int, rollouts: int) -> None:
    """One update, as it is usually written: an env, and a forward pass at each step. Documents are encoded once."""
    env = HTCEnv(task=task)
    optimizer = Optimizer(policy, 1e-5, 0, 1)
    read = policy.reader(task.encoder, task.features("train"), Backend(torch.device("cpu")))
    encoded = policy.train().encode(read(torch.arange(documents)))
    loss = 0
    for row in range(documents):
        with torch.no_grad():
            baseline, _ = play_episode(env, policy, encoded, row, greedy=True)
        for _ in range(rollouts):
            reward, log_probability = play_episode(env, policy, encoded, row, greedy=False)
            loss = loss - (reward - baseline) * log_probability
    optimizer.descend(loss)


def time_epochs(data: str, encoder: str, most_stepped: int) -> None:
    """Time an epoch of each of HiLAP's stages, and extrapolate one that steps a single env from a few documents."""
    config = resolve_config(settings_for(data) | {"agent": "hilap", "encoder": encoder, "device": "cpu"})
    task = Task(config)
    task.features("train")
    agent = agent_class("hilap")(config, task.encoder)
    rates = EpochRates()
    agent.fit(task, rates)
    documents = len(task.corpus.train)
    supervised = documents / np.median(rates.supervised)
    policy_gradient = documents / np.median(rates.policy_gradient)

    stepped = min(most_stepped, documents)
    stepping = seconds_of(update_by_stepping, agent.policy, task, stepped, config.rollouts) * documents / stepped
    print_cells(
        Path(data).name,
        f"`{encoder}`",
        f"{supervised:.1f} s",
        f"{policy_gradient:.1f} s",
        f"{policy_gradient / supervised:.1f}",
        f"{stepping:,.0f} s",
        f"{stepping / policy_gradient:.0f}",
    )


def print_tables(arguments: argparse.Namespace, runs: Runs) -> None:
    peer = ["LinearSVC's", "Ratio"]
    if "start-up" in arguments.only:
        time_start_up(arguments.repeats)
    if "training" in arguments.only:
        print_head("Corpus", "The whole command", *peer, "Training alone", *peer, "Samples-F1")
        for data in arguments.data:
            time_training(data, runs, arguments.turns, arguments.peer_python)
    if "prediction" in arguments.only:
        single = ["One document, median", *peer, "One document, mean", *peer, "First call", "Slowest call"]
        print_head("Corpus", "Documents a second", *peer, *single)
        for data in arguments.data:
            time_prediction(data, runs, arguments.repeats)
    if "first-prediction" in arguments.only:
        other = ["The other checkout's", "Ratio"] if arguments.beside else []
        print_head("Corpus", "To the first prediction", *other)
        for data in arguments.data:
            time_first_prediction(data, runs, arguments.repeats)
    if "epochs" in arguments.only:
        print_head("Corpus", "Encoder", "Supervised", "Policy gradient", "Ratio", "Stepping one env", "Ratio")
        for data in arguments.data:
            time_epochs(data, arguments.encoder, arguments.stepped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="env ids, corpus folders or files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--beside", type=Path, help="another checkout, whose training and prediction are timed too")
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that trains LinearSVC")
    parser.add_argument("--turns", type=int, default=3, help="for the training")
    parser.add_argument("--repeats", type=int, default=5, help="for the start-up and the predictions")
    parser.add_argument("--encoder", default="sparse", help="for the epochs")
    parser.add_argument("--stepped", type=int, default=128, help="the documents on which one env is stepped")
    arguments = parser.parse_args()
    checkouts = [THIS_CHECKOUT]
    if arguments.beside:
        if not (arguments.beside / "htc_gym").is_dir():
            parser.error(f"{arguments.beside} is not a checkout of htc-gym")
        checkouts.append(arguments.beside.resolve())
    with tempfile.TemporaryDirectory() as scratch:
        print_tables(arguments, Runs(checkouts, Path(scratch)))


if __name__ == "__main__":
    main()
