"""What the policy adds to its evidence, and how each reward changes its labels, as Markdown tables.

For each reward, three deciders act on the same evidence:

- threshold: one threshold for all labels, chosen for the mean reward on dev, with the likeliest label always placed;
- decoder: for each document, the top k labels with the best expected reward over gold sets drawn from the evidence;
- policy: the default agent, trained for that reward.

docs/results-rl.md gives the results.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import print_cells, print_head
from scipy import sparse

from htc_gym.config.layering import parse_assignment, settings_for
from htc_gym.envs.task import Task
from htc_gym.metrics import score_predictions
from htc_gym.taxonomy import marked
from htc_gym.training.train import resolve_config, train

DRAWS = 200
MOST_LABELS = 48


def mean_reward(task: Task, split: str, placed: np.ndarray) -> float:
    return 100 * task.reward().score(placed, task.gold(split).toarray()).mean()


def tuned_threshold(task: Task) -> np.ndarray:
    """Return the labels of test, by the threshold with the best mean reward on dev."""

    def above(split: str, threshold: float) -> np.ndarray:
        evidence = task.features(split).toarray()
        return evidence >= np.minimum(threshold, evidence.max(axis=1, keepdims=True))

    best = max(np.arange(0.05, 0.9, 0.01), key=lambda threshold: mean_reward(task, "dev", above("dev", threshold)))
    return above("test", best)


def draw_gold(
    evidence: np.ndarray, parents: sparse.csr_array, levels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return bool `(L, DRAWS)` gold sets for one document, drawn from its `(L,)` evidence from the top level down."""
    probabilities = np.append(evidence.astype(np.float64), 1)  # The root comes last.
    gold = np.zeros((len(probabilities), DRAWS), bool)
    gold[-1] = True
    for label in sorted(np.flatnonzero(evidence), key=lambda label: levels[label]):
        # Given its least likely parent, which keeps each label's probability what the evidence says.
        parent = min(marked(parents, label), key=lambda parent: probabilities[parent])
        gold[label] = gold[parent] & (rng.random(DRAWS) * probabilities[parent] < probabilities[label])
    return gold[:-1]


def expected_reward_decoder(task: Task) -> np.ndarray:
    """Return the labels of test: for each document, as many of its best labels as give the best expected reward."""
    taxonomy = task.taxonomy
    reward = task.reward()
    rng = np.random.default_rng(0)
    parents = taxonomy.children.T.tocsr()
    evidence = task.features("test").toarray()

    # Labels are ranked by what they stand to gain against what they risk, and a parent is never behind its child.
    gain = evidence * reward.worth
    merit = gain / (gain + (1 - evidence) * reward.penalty + 1e-12)
    descendants = taxonomy.lineage.T.tocsr()
    merit = np.maximum.reduceat(merit[:, descendants.indices], descendants.indptr[:-1], axis=1)
    merit = merit - 1e-9 * taxonomy.levels

    placed = np.zeros(evidence.shape, bool)
    for row in range(len(evidence)):
        gold = draw_gold(evidence[row], parents, taxonomy.levels, rng)
        order = np.argsort(-merit[row])[:MOST_LABELS]
        right = (gold[order] * reward.worth[order, None]).cumsum(axis=0)
        wrong = (~gold[order] * reward.penalty[order, None]).cumsum(axis=0)
        counts = np.arange(1, len(order) + 1)[:, None]
        expected = reward.from_totals(right, wrong, reward.worth @ gold, counts).mean(axis=1)
        placed[row, order[: expected.argmax() + 1]] = True
    return placed


class Behaviour(NamedTuple):
    """What a policy's labels on dev are like."""

    precision: float  # Micro, in percent
    recall: float
    depth: float  # The mean level of a document's deepest label
    labels: float  # A document


def behaviour_of(task: Task, placed: np.ndarray) -> Behaviour:
    scores = score_predictions(placed, task.gold("dev"))
    depths = (placed * task.taxonomy.levels).max(axis=1)
    counts = placed.sum(axis=1)
    return Behaviour(100 * scores["micro_precision"], 100 * scores["micro_recall"], depths.mean(), counts.mean())


def study(settings: dict, seeds: int) -> list[object]:
    """Return the cells of one reward on one corpus."""
    task = Task(resolve_config(settings))
    test_rewards = []
    dev_labels = []
    for seed in range(seeds):
        agent = train(resolve_config(settings | {"seed": seed}), corpus=task.corpus).agent
        test_rewards.append(mean_reward(task, "test", agent.predict(task.features("test"))[0]))
        dev_labels.append(agent.predict(task.features("dev"))[0])

    policy = f"{np.mean(test_rewards):.2f}"
    if seeds > 1:
        policy += f" ± {np.std(test_rewards, ddof=1):.2f}"
    behaviours = [behaviour_of(task, placed) for placed in dev_labels]
    behaviour = Behaviour(*np.mean(behaviours, axis=0))
    return [
        f"{mean_reward(task, 'test', tuned_threshold(task)):.2f}",
        f"{mean_reward(task, 'test', expected_reward_decoder(task)):.2f}",
        policy,
        f"{behaviour.precision:.1f}",
        f"{behaviour.recall:.1f}",
        f"{behaviour.depth:.2f}",
        f"{behaviour.labels:.2f}",
        np.sum(dev_labels, axis=2).max(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument(
        "--rewards", nargs="+", default=["f1", "f2", "f0.5"], help="names, or tables such as {budget=3}"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    deciders = ["Threshold", "Decoder", "Policy"]
    print_head("Data", "Reward", *deciders, "Precision", "Recall", "Depth", "Labels", "Most labels")
    for data in arguments.data:
        for reward in arguments.rewards:
            settings = settings_for(data)
            for assignment in [f"reward={reward}", *arguments.set]:
                settings |= parse_assignment(assignment)
            print_cells(Path(data).name, f"`{reward}`", *study(settings, arguments.seeds))


if __name__ == "__main__":
    main()
