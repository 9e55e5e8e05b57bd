"""Sets the agent that learns to ask beside every rule, in a table and a plot of F1 against questions.

python scripts/benchmark_ask.py HTC-HPO-Ask-v0 --out runs/ask

docs/asking-benchmark.md gives the protocol. The reviewer is simulated from the gold labels. The same command goes on
from the runs that it has finished.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
from measuring import print_cells

from htc_gym.config.definitions import settings_for
from htc_gym.config.layering import merge
from htc_gym.envs.task import Task
from htc_gym.evaluation import bootstrap
from htc_gym.metrics import ratio
from htc_gym.model.model import Model
from htc_gym.runs.lock import locked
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
COST_FACTORS, DOUBTS = (4, 2, 0.5), (0.4, 0.3, 0.2, 0.1)


class Scored:
    """One model's reviews of the test split."""

    def __init__(self, model: Model, task: Task, cost: float) -> None:
        terms = model.agent.config.ask.model_copy(update={"cost": cost})
        found = model.predict_with_gold(task.corpus.test, task.features("test"), ask=terms)
        hits, sizes = (found.predicted * found.gold).sum(axis=1), found.predicted.sum(axis=1) + found.gold.sum(axis=1)
        self.f1, self.questions = 100 * ratio(2 * hits, sizes).mean(), found.questions.mean()
        self.earned = self.f1 - 100 * cost * self.questions
        self.resampled = 100 * bootstrap.resampled_scores(found.predicted, found.gold, cost * found.questions)[:, -1]


def curve(model: Model, task: Task, cost: float) -> list[tuple[float, float]]:
    """Return more points of (questions, F1) from the same run. Nothing is trained or tuned for them."""
    agent, points = model.agent, []
    if agent.config.agent in (*LEARNED, "ask-voi"):
        points = [Scored(model, task, cost * factor) for factor in COST_FACTORS]
    elif agent.thresholds and not agent.reads_gold:
        for doubt in DOUBTS:
            agent.thresholds = dict.fromkeys(agent.thresholds, doubt)
            points.append(Scored(model, task, cost))
    return [(point.questions, point.f1) for point in points]


def measure(settings: dict, agent: str, seeds: int, out: Path, with_curve: bool) -> dict:
    """Train and score an agent. A rule has no randomness, so it has one seed."""
    scored, dev, points = [], [], []
    for seed in range(seeds if agent in LEARNED else 1):
        with locked(folder := out / f"{agent}-{seed}"):
            model = train_or_resume(settings | {"agent": agent, "seed": seed}, folder)
        task, cost = Task(model.agent.config), model.agent.config.ask.cost
        model.agent.remembered = {}  # It speeds up the value of information's curve.
        scored.append(Scored(model, task, cost))
        dev.append(100 * model.results.dev["return"])
        if with_curve and not seed:
            points = sorted({(scored[0].questions, scored[0].f1), *curve(model, task, cost)})
    row = {key: [getattr(each, key) for each in scored] for key in ("earned", "f1", "questions")}
    return row | {"dev": np.mean(dev), "curve": points, "resampled": np.mean([each.resampled for each in scored], 0)}


def plot(rows: dict[str, dict], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.8), dpi=130, layout="constrained")
    axes, start = figure.subplots(), rows["ask-never"]["curve"]
    for agent, row in rows.items():
        if agent != "ask-never":
            style = {"color": "black", "linewidth": 2.2} if agent == "self-critical" else {"linewidth": 1.1}
            points = start + row["curve"] if len(row["curve"]) > 1 else row["curve"]
            axes.plot(
                *zip(*points, strict=True),
                "-o" if len(points) > 1 else "*",
                markersize=3 if len(points) > 1 else 9,
                label=NAMES[agent],
                **style,
            )
    axes.set(xlabel="Questions a document", ylabel="Test Samples-F1", title=f"{title}, with a simulated reviewer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs, results.json and curves.png")
    parser.add_argument("--cost", type=float, default=0.02)
    parser.add_argument("--budget", type=int, default=12)
    parser.add_argument("--error", type=float, default=0.0, help="the chance of a wrong answer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ppo", action="store_true", help="train MaskablePPO too")
    parser.add_argument("--no-plot", action="store_true", help="skip the curves, and with them matplotlib")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    settings = merge(
        settings_for(options.data), {"ask": {key: getattr(options, key) for key in ("cost", "budget", "error")}}
    )
    agents = [agent for agent in NAMES if options.ppo or agent != "maskable-ppo"]
    rows = {agent: measure(settings, agent, options.seeds, options.out, not options.no_plot) for agent in agents}

    best = max(RULES, key=lambda agent: rows[agent]["dev"])
    reference = rows[best]["resampled"]
    print_cells("Agent", "Dev return", "Return", "Samples-F1", "Questions", f"Gain over {NAMES[best].lower()}, 95%")
    print_cells(*["---"] * 6)
    for agent, row in rows.items():
        row["interval"] = np.percentile(row.pop("resampled") - reference, [2.5, 97.5]).tolist()
        spread = f" ± {np.std(row['earned'], ddof=1):.2f}" if len(row["earned"]) > 1 else ""
        gain = np.mean(row["earned"]) - np.mean(rows[best]["earned"])
        interval = "" if agent == best else "{:+.2f} ({:+.2f} to {:+.2f})".format(gain, *row["interval"])
        scores = (
            f"{np.mean(row['earned']):.2f}{spread}",
            f"{np.mean(row['f1']):.1f}",
            f"{np.mean(row['questions']):.2f}",
        )
        print_cells(NAMES[agent], f"{row['dev']:.2f}", *scores, interval)
    (options.out / "results.json").write_text(json.dumps({"ask": settings["ask"], "reference": best, "agents": rows}))
    if not options.no_plot:
        plot(rows, Path(options.data).name, options.out / "curves.png")


if __name__ == "__main__":
    main()
