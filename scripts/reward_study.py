"""What the policy adds to its evidence, and how each reward changes its labels, as Markdown tables.

For each reward, three deciders act on the same evidence:

- threshold: one cut for all labels, chosen for the mean reward on dev, with the likeliest label always placed;
- decoder: for each document, the top k labels with the best expected reward over gold sets drawn from the evidence;
- policy: the default agent, trained for that reward.
"""

import argparse
from pathlib import Path

import numpy as np

from htc_gym.config.definitions import settings_for
from htc_gym.config.layering import parse_assignment
from htc_gym.envs.task import Task
from htc_gym.metrics import score_predictions
from htc_gym.training.train import resolve_config, train

DRAWS = 200
MOST_LABELS = 48


def mean_reward(task: Task, split: str, placed: np.ndarray) -> float:
    return 100 * task.reward().score(placed, task.gold(split).toarray()).mean()


def tuned_threshold(task: Task) -> np.ndarray:
    def cut(split: str, threshold: float) -> np.ndarray:
        evidence = task.features(split).toarray()
        return evidence >= np.minimum(threshold, evidence.max(1, keepdims=True))

    return cut("test", max(np.arange(0.05, 0.9, 0.01), key=lambda value: mean_reward(task, "dev", cut("dev", value))))


def expected_reward_decoder(task: Task) -> np.ndarray:
    taxonomy, reward, rng = task.taxonomy, task.reward(), np.random.default_rng(0)
    parents = taxonomy.children.T.tocsr()
    evidence = task.features("test").toarray()
    # Labels are ranked by what they stand to gain against what they risk, and a parent is never behind its child.
    gain = evidence * reward.worth
    merit = gain / (gain + (1 - evidence) * reward.penalty + 1e-12)
    below = taxonomy.lineage.T.tocsr()
    merit = np.maximum.reduceat(merit[:, below.indices], below.indptr[:-1], axis=1) - 1e-9 * taxonomy.levels
    placed = np.zeros(evidence.shape, bool)
    for row, probabilities in enumerate(np.c_[evidence, np.ones(len(evidence))]):
        gold = np.zeros((len(probabilities), DRAWS), bool)
        gold[-1] = True
        for label in sorted(np.flatnonzero(probabilities[:-1]), key=lambda label: taxonomy.levels[label]):
            # Given its least likely parent, which keeps each label's chance what the evidence says.
            parent = min(
                parents.indices[parents.indptr[label] : parents.indptr[label + 1]], key=probabilities.__getitem__
            )
            gold[label] = gold[parent] & (rng.random(DRAWS) * probabilities[parent] < probabilities[label])
        order = np.argsort(-merit[row])[:MOST_LABELS]
        found = (gold[order] * reward.worth[order, None]).cumsum(0)
        wrong = (~gold[order] * reward.penalty[order, None]).cumsum(0)
        counts = np.arange(1, len(order) + 1)[:, None]
        expected = reward.from_totals(found, wrong, reward.worth @ gold[:-1], counts).mean(1)
        placed[row, order[: expected.argmax() + 1]] = True
    return placed


def behaviour(task: Task, placed: np.ndarray) -> list[float]:
    scores = score_predictions(placed, task.gold("dev"))
    deepest = (placed * task.taxonomy.levels).max(1)
    return [100 * scores["micro_precision"], 100 * scores["micro_recall"], deepest.mean(), placed.sum(1).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument(
        "--rewards", nargs="+", default=["f1", "f2", "f0.5"], help="names, or tables such as {budget=3}"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    print(
        "| Data | Reward | Threshold | Decoder | Policy | Precision | Recall | Depth | Labels | Most labels |\n"
        + "|---" * 10
        + "|"
    )
    for data in arguments.data:
        for reward in arguments.rewards:
            settings = settings_for(data)
            for assignment in [f"reward={reward}", *arguments.set]:
                settings |= parse_assignment(assignment)
            task, rewards, dev = Task(resolve_config(settings)), [], []
            for seed in range(arguments.seeds):
                agent = train(resolve_config(settings | {"seed": seed}), corpus=task.corpus).agent
                rewards.append(mean_reward(task, "test", agent.predict(task.features("test"))[0]))
                dev.append(agent.predict(task.features("dev"))[0])
            cells = [
                f"{mean_reward(task, 'test', decide(task)):.2f}"
                for decide in (tuned_threshold, expected_reward_decoder)
            ]
            cells.append(f"{np.mean(rewards):.2f}" + (f" ± {np.std(rewards, ddof=1):.2f}" if len(rewards) > 1 else ""))
            means = np.mean([behaviour(task, placed) for placed in dev], axis=0)
            cells += [f"{value:.{digits}f}" for value, digits in zip(means, (1, 1, 2, 2), strict=True)]
            print(f"| {Path(data).name} | `{reward}` | {' | '.join(cells)} | {np.sum(dev, axis=2).max()} |", flush=True)


if __name__ == "__main__":
    main()
