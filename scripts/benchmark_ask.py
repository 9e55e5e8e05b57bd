"""Sets the agent that learns to ask beside every rule, in a table and a plot of F1 against questions.

python scripts/benchmark_ask.py HTC-HPO-Ask-v0 --out runs/ask

docs/results-rl.md gives the protocol. The reviewer is simulated from the gold labels. The same command goes on
from the runs that it has finished.
"""

import argparse
import json
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import print_cells, print_head

from htc_gym.config.layering import merge, settings_for
from htc_gym.envs.task import Task
from htc_gym.evaluation import comparison
from htc_gym.metrics import ratio
from htc_gym.model.model import Model
from htc_gym.runs.guard import locked
from htc_gym.training.train import train_or_resume

LEARNED = {"self-critical": "Self-critical", "maskable-ppo": "MaskablePPO"}
RULES = {
    "ask-never": "Never ask",
    "ask-band": "Band of confidence",
    "ask-top-down": "Top-down",
    "ask-doubtful": "Most doubtful first",
    "ask-voi": "Value of information",
}
NAMES = RULES | LEARNED | {"ask-oracle": "Knows the gold"}
# A curve's other points: multiples of the cost for the agents that weigh it, and thresholds for those that do not.
COST_FACTORS = (4, 2, 0.5)
DOUBT_THRESHOLDS = (0.4, 0.3, 0.2, 0.1)


class Point(NamedTuple):
    questions: float  # A document
    f1: float  # Samples-F1, in percent


class Scores(NamedTuple):
    """How one model's reviews of the test split went."""

    point: Point
    earned: float  # The return: F1 less the cost of the questions
    resampled: np.ndarray  # The return on each bootstrap sample


def score(model: Model, task: Task, cost: float) -> Scores:
    terms = model.config.ask.model_copy(update={"cost": cost})
    outcome = model.predict_with_gold(task.corpus.test, task.features("test"), ask=terms)
    hits = (outcome.predicted * outcome.gold).sum(axis=1)
    sizes = outcome.predicted.sum(axis=1) + outcome.gold.sum(axis=1)
    f1 = 100 * ratio(2 * hits, sizes).mean()
    questions = outcome.questions.mean()
    resampled = comparison.resampled_scores(outcome.predicted, outcome.gold, cost * outcome.questions)
    return Scores(Point(questions, f1), f1 - 100 * cost * questions, 100 * resampled[:, -1])


def other_points(model: Model, task: Task, cost: float) -> list[Point]:
    """Return more points of the curve from the same run. Nothing is trained or tuned for them."""
    agent = model.agent
    if model.config.agent in LEARNED or model.config.agent == "ask-voi":
        return [score(model, task, cost * factor).point for factor in COST_FACTORS]
    points = []
    if agent.thresholds and not agent.reads_gold:
        for threshold in DOUBT_THRESHOLDS:
            agent.thresholds = dict.fromkeys(agent.thresholds, threshold)
            points.append(score(model, task, cost).point)
    return points


def train_and_score(settings: dict, agent: str, seeds: int, out: Path, with_curve: bool) -> dict:
    """Return an agent's entry in results.json. A rule has no randomness, so it has one seed."""
    if agent not in LEARNED:
        seeds = 1
    by_seed = []
    dev_returns = []
    curve = []
    for seed in range(seeds):
        folder = out / f"{agent}-{seed}"
        with locked(folder):
            model = train_or_resume(settings | {"agent": agent, "seed": seed}, folder)
        task = Task(model.config)
        cost = model.config.ask.cost
        model.agent.remembered = {}  # It speeds up the value of information's curve.
        scores = score(model, task, cost)
        by_seed.append(scores)
        dev_returns.append(100 * model.results.dev["return"])
        if with_curve and seed == 0:
            curve = sorted({scores.point, *other_points(model, task, cost)})
    return {
        "earned": [scores.earned for scores in by_seed],
        "f1": [scores.point.f1 for scores in by_seed],
        "questions": [scores.point.questions for scores in by_seed],
        "dev": np.mean(dev_returns),
        "curve": curve,
        "resampled": np.mean([scores.resampled for scores in by_seed], axis=0),
    }


def print_table(rows: dict[str, dict], best_rule: str) -> None:
    print_head("Agent", "Dev return", "Return", "Samples-F1", "Questions", f"Gain over {NAMES[best_rule].lower()}, 95%")
    for agent, row in rows.items():
        earned = f"{np.mean(row['earned']):.2f}"
        if len(row["earned"]) > 1:
            earned += f" ± {np.std(row['earned'], ddof=1):.2f}"
        gain = ""
        if agent != best_rule:
            difference = np.mean(row["earned"]) - np.mean(rows[best_rule]["earned"])
            low, high = row["interval"]
            gain = f"{difference:+.2f} ({low:+.2f} to {high:+.2f})"
        f1 = f"{np.mean(row['f1']):.1f}"
        questions = f"{np.mean(row['questions']):.2f}"
        print_cells(NAMES[agent], f"{row['dev']:.2f}", earned, f1, questions, gain)


def plot(rows: dict[str, dict], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for agent, row in rows.items():
        if agent == "ask-never":
            continue
        style = {"label": NAMES[agent], "linewidth": 1.1}
        if agent == "self-critical":
            style |= {"color": "black", "linewidth": 2.2}
        if len(row["curve"]) > 1:
            questions, f1 = np.transpose(rows["ask-never"]["curve"] + row["curve"])
            axes.plot(questions, f1, "-o", markersize=3, **style)
        else:
            point = row["curve"][0]
            axes.plot(point.questions, point.f1, "*", markersize=9, **style)
    axes.set(xlabel="Questions a document", ylabel="Test Samples-F1", title=f"{title}, with a simulated reviewer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="an env id, a corpus folder, or a TOML file that may hold other settings too")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs, results.json and curves.png")
    parser.add_argument("--cost", type=float, default=0.02)
    parser.add_argument("--budget", type=int, default=12)
    parser.add_argument("--error", type=float, default=0.0, help="the probability of a wrong answer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ppo", action="store_true", help="train MaskablePPO too")
    parser.add_argument("--no-plot", action="store_true", help="skip the curves, and with them matplotlib")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    terms = {"cost": arguments.cost, "budget": arguments.budget, "error": arguments.error}
    settings = merge(settings_for(arguments.data), {"ask": terms})
    rows = {}
    for agent in NAMES:
        if arguments.ppo or agent != "maskable-ppo":
            rows[agent] = train_and_score(settings, agent, arguments.seeds, arguments.out, not arguments.no_plot)

    best_rule = max(RULES, key=lambda agent: rows[agent]["dev"])
    reference = rows[best_rule]["resampled"]
    for row in rows.values():
        gains = row.pop("resampled") - reference
        row["interval"] = np.percentile(gains, [2.5, 97.5]).tolist()
    print_table(rows, best_rule)
    results = {"ask": settings["ask"], "reference": best_rule, "agents": rows}
    (arguments.out / "results.json").write_text(json.dumps(results))
    if not arguments.no_plot:
        plot(rows, Path(arguments.data).name, arguments.out / "curves.png")


if __name__ == "__main__":
    main()
