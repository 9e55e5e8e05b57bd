"""A benchmark's runs as intervals over seeds, and as the interquartile mean over tasks (Agarwal et al. 2021)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from htc_gym.evaluation.suite import NO_QUESTIONS, SuiteTask
from htc_gym.evaluation.tables import Table
from htc_gym.utils.progress import printable

Run = dict[str, Any]
"""One method's result on one task with one seed. docs/benchmark-suite.md lists its keys."""

_RESAMPLES = 2000
# A batch of episodes is never cut short, so an agent that keeps to its budget may still end a little past it.
_BUDGET_SLACK = 1.1


def summarise(runs: Sequence[Run], tasks: Sequence[SuiteTask], reference: str | None) -> dict[str, Any]:
    """Return each track's tasks, methods and reference. Without `reference`, that is the method that is best on dev."""
    names_by_track = defaultdict(list)
    for task in tasks:
        names_by_track[task.track].append(task.name)
    tracks = {}
    for track, names in names_by_track.items():
        runs_by_method = defaultdict(list)
        for run in runs:
            if run["task"] in names:
                runs_by_method[run["method"]].append(run)
        if runs_by_method:
            tracks[track] = _summarise_track(runs_by_method, names, reference)
    return tracks


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of `(..., seeds, tasks)` scores."""
    return stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1)


def resampled_means(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the interquartile means of a stratified bootstrap, which draws the seeds of each task anew."""
    seeds, tasks = scores.shape
    drawn = rng.integers(seeds, size=(_RESAMPLES, seeds, tasks))
    return interquartile_mean(scores[drawn, np.arange(tasks)])


def _summarise_track(
    runs_by_method: Mapping[str, list[Run]], tasks: list[str], reference: str | None
) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    methods = {}
    resampled = {}
    dev_means = {}
    for method, runs in runs_by_method.items():
        summary = methods[method] = _summarise_method(runs, tasks)
        scores = _score_matrix(runs, tasks, "test")
        if len(scores):
            summary["iqm"] = float(interquartile_mean(scores))
        if len(scores) > 1:
            resampled[method] = resampled_means(scores, rng)
            summary["interval"] = _middle_95(resampled[method])
        if len(scores) and all(run.get("dev") for run in runs):
            dev_means[method] = interquartile_mean(_score_matrix(runs, tasks, "dev"))

    if reference is None:
        # Choosing it on test would flatter the others.
        reference = max(dev_means, key=dev_means.__getitem__, default=None)
    if reference is None or "iqm" not in methods.get(reference, {}):
        return {"tasks": tasks, "reference": None, "methods": methods}
    for method, summary in methods.items():
        if method != reference and "iqm" in summary:
            summary["gain"] = summary["iqm"] - methods[reference]["iqm"]
            if method in resampled and reference in resampled:
                summary["gain_interval"] = _middle_95(resampled[method] - resampled[reference])
    return {"tasks": tasks, "reference": reference, "methods": methods}


def _summarise_method(runs: Sequence[Run], tasks: Sequence[str]) -> dict[str, Any]:
    """Return its mean on each task, with the 95% margin of Student's t if it has several seeds there."""
    by_task = {}
    for task in tasks:
        scores = [_score(run["test"]) for run in runs if run["task"] == task]
        if scores:
            by_task[task] = {"seeds": len(scores), "mean": float(np.mean(scores))}
        if len(scores) > 1:
            by_task[task]["margin"] = float(stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores))
    steps = [run["env_steps"] for run in runs if run.get("env_steps") is not None]
    encoders = dict.fromkeys(run["encoder"] for run in runs if "encoder" in run)
    return {"encoder": ", ".join(encoders), "env_steps": max(steps, default=None), "tasks": by_task}


def _score(scores: Mapping[str, float]) -> float:
    """Return the mean reward: Samples-F1, less the cost of any questions."""
    return scores.get("return", scores["samples_f1"])


def _score_matrix(runs: Sequence[Run], tasks: Sequence[str], split: str) -> np.ndarray:
    """Return the `(seeds, tasks)` scores of the seeds that ran on every task, so that all tasks weigh the same."""
    by_seed: dict[int, dict[str, float]] = defaultdict(dict)
    for run in runs:
        by_seed[run["seed"]][run["task"]] = _score(run[split])
    complete = [scores for scores in by_seed.values() if len(scores) == len(tasks)]
    return np.array([[scores[task] for task in tasks] for scores in complete])


def _middle_95(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).tolist()


# Tables


def tables(results: Mapping[str, Any]) -> dict[str, Table]:
    """Return a table for each track by its title, with a row for each method and its test scores in percent."""
    terms = results["terms"]
    by_title = {}
    for track, summary in results["tracks"].items():
        measure = "Samples-F1, with no questions" if track == NO_QUESTIONS else f"Return, with the reviewer `{track}`"
        title = f"{measure}. Reward {terms['reward']}, {terms['env_steps']:,} env steps. Intervals are 95%, over seeds."
        task_titles = [_short_name(task, track) for task in summary["tasks"]]
        table = [["Method", "Encoder", "Env steps", "Seeds", *task_titles, "IQM", "Gain"]]
        for method, figures in summary["methods"].items():
            cells = _method_cells(figures, summary["tasks"], terms["env_steps"])
            gain = "reference"
            if method != summary["reference"]:
                gain = _estimate(figures, "gain", "gain_interval", "+.1f")
            table.append([method, *cells, gain])
        by_title[title] = [[printable(cell) for cell in row] for row in table]
    return by_title


def _short_name(task: str, track: str) -> str:
    return task.removesuffix(f"-{track}").removeprefix("HTC-").removesuffix("-v0")


def _method_cells(figures: Mapping[str, Any], tasks: Sequence[str], budget: int) -> list[str]:
    steps = "unknown"
    if figures["env_steps"] is not None:
        steps = f"{figures['env_steps']:,}"
        if figures["env_steps"] > _BUDGET_SLACK * budget:
            steps += ", over the budget"
    cells = [figures["encoder"], steps, str(min(on_task["seeds"] for on_task in figures["tasks"].values()))]
    for task in tasks:
        on_task = figures["tasks"].get(task, {})
        cell = f"{100 * on_task['mean']:.1f}" if on_task else ""
        if "margin" in on_task:
            cell += f" \u00b1 {100 * on_task['margin']:.1f}"
        cells.append(cell)
    return [*cells, _estimate(figures, "iqm", "interval", ".1f")]


def _estimate(figures: Mapping[str, Any], value: str, interval: str, form: str) -> str:
    """Return a value and its interval in percent, as far as `figures` has those two keys."""
    if value not in figures:
        return ""
    cell = f"{100 * figures[value]:{form}}"
    if interval in figures:
        low, high = figures[interval]
        cell += f" ({100 * low:{form}} to {100 * high:{form}})"
    return cell
