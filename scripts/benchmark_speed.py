"""Start-up, prediction and training speed on real corpora, each beside a baseline timed in turns with it.

python scripts/benchmark_speed.py HTC-HPO-v0 my-corpus
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import print_cells, print_head, seconds_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from htc_gym import HTCClassifier
from htc_gym.agents.registry import agent_class
from htc_gym.config.definitions import settings_for
from htc_gym.envs.env import HTCEnv
from htc_gym.envs.task import Task
from htc_gym.learning.optimizers import Optimizer
from htc_gym.pipeline.train import resolve_config, train
from htc_gym.policies.base import View
from htc_gym.rollouts.play import mask_logits
from htc_gym.runs.tracking import Tracker
from htc_gym.utils.arrays import Backend

REPEATS, SINGLE_TEXTS, STEPPED_DOCUMENTS = 5, 500, 128


def start_up() -> None:
    commands = {
        "htc-gym --help": [Path(sys.executable).with_name("htc-gym"), "--help"],
        "import htc_gym": [sys.executable, "-c", "import htc_gym"],
        "import gymnasium": [sys.executable, "-c", "import gymnasium"],
    }
    times = [[seconds_of(subprocess.check_output, command) for command in commands.values()] for _ in range(11)]
    print_head(*(f"`{title}`" for title in commands))
    print_cells(*(f"{seconds:.2f} s" for seconds in np.median(times, 0)))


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


def prediction(data: str) -> None:
    task = Task(config := resolve_config(settings_for(data)))
    deciders = (HTCClassifier()._adopt(train(config)).predict, linear_peer(task))
    test, vectors = task.corpus.test.documents, task.corpus.train.documents.vectors
    new = test.full_texts() if vectors is None else test.vectors_of_width(vectors.shape[1])
    bulk = len(test) / np.median([[seconds_of(decide, new) for decide in deciders] for _ in range(REPEATS)], 0)
    ones = [new[row : row + 1] for row in range(min(SINGLE_TEXTS, len(test)))]
    single = [1000 * np.median([seconds_of(decide, one) for one in ones]) for decide in deciders]
    rates = (f"{rate:,.0f}" for rate in bulk)
    print_cells(Path(data).name, *rates, f"{bulk[0] / bulk[1]:.2f}", *(f"{time:.1f} ms" for time in single))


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
        (observation, info), total, chances, done = env.reset(options={"document": row}), 0.0, 0, False
        while not done:
            placed, mask = (torch.tensor(part[None]).bool() for part in (observation["placed"], info["action_mask"]))
            view = View(torch.tensor([row]), torch.tensor([observation["current"]]), placed, mask)
            logits = mask_logits(policy.action_logits(encoded, view), mask)[0].log_softmax(0)
            action = int(logits.argmax() if greedy else logits.exp().multinomial(1))
            observation, reward, done, _, info = env.step(action)
            total, chances = total + reward, chances + logits[action]
        return total, chances

    for row in range(STEPPED_DOCUMENTS):
        with torch.no_grad():
            baseline, _ = episode(row, True)
        loss -= sum((total - baseline) * chances for total, chances in map(partial(episode, row), [False] * rollouts))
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
    parser.add_argument("--only", choices=["start-up", "prediction", "epochs"])
    parser.add_argument("--encoder", default="sparse", help="for the epochs")
    arguments = parser.parse_args()
    if arguments.only in (None, "start-up"):
        start_up()
    if arguments.only in (None, "prediction"):
        print_head("Corpus", "Documents a second", "LinearSVC's", "Ratio", "One document", "LinearSVC's")
        for data in arguments.data:
            prediction(data)
    if arguments.only in (None, "epochs"):
        print_head("Corpus", "Encoder", "Supervised", "Policy gradient", "Ratio", "Stepping one env", "Ratio")
        for data in arguments.data:
            epochs(data, arguments.encoder)


if __name__ == "__main__":
    main()
