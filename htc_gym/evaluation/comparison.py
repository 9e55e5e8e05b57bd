"""Agents by encoders by seeds on one split, each set against the best baseline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from htc_gym.config.layering import anchor_paths, merge, read_settings
from htc_gym.envs.task import Task
from htc_gym.evaluation import bootstrap
from htc_gym.evaluation.breakdown import break_down
from htc_gym.evaluation.pages import comparison_page
from htc_gym.evaluation.tables import as_latex, as_markdown
from htc_gym.evaluation.trials import Trial, run_trials, summarise, write_results
from htc_gym.io.output import write_output
from htc_gym.model.model import Model
from htc_gym.utils.errors import InputError

# The data and its split, which every method must share.
_SHARED = ("data", "dataset", "data_options", "taxonomy", "split_seed")


def compare(
    settings: Mapping[str, Any],
    agents: Sequence[str],
    encoders: Sequence[str],
    seeds: int,
    out: Path,
    inputs: Sequence[Path] = (),
) -> dict[str, Any]:
    """Train what `out` still lacks, and write results.json, results.md, results.tex and report.html there.

    An agent may be a recipe's file. With no encoders, each agent takes its own. The caller holds the lock of `out`.
    `inputs` are the files that the settings came from.
    """
    if settings.get("refit") and settings["refit"] != "dev":
        raise InputError("a refitted model has seen the test split, so it cannot be compared on it")
    first, trials = settings.get("seed", 0), []
    for seed in range(first, first + seeds):
        for agent in dict.fromkeys(agents):
            for encoder in dict.fromkeys(encoders) or [None]:
                point = {"agent": agent, "seed": seed} | ({"encoder": encoder} if encoder else {})
                trials.append((point, _settings(settings, point)))

    methods: dict[tuple[str, str], dict[str, Any]] = {}
    failures = []
    recipes = [Path(agent) for agent in agents if agent.lower().endswith(".toml")]
    outputs = [out / name for name in ("results.json", "results.md", "results.tex", "report.html")]
    for trial in run_trials(trials, outputs, [*inputs, *recipes], ["dev", "test"]):
        if trial.model is None:
            failures.append(trial.point | {"error": trial.error})
        else:
            _add(methods, trial, trial.model, out)
        write_results(results := _results(list(methods.values()), failures), out / "results.json")
    write_output(out / "results.md", as_markdown(results).encode())
    write_output(out / "results.tex", as_latex(results).encode())
    write_output(out / "report.html", comparison_page(results, out).encode())
    return results


def _settings(common: Mapping[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    if not point["agent"].lower().endswith(".toml"):
        return merge(common, anchor_paths(point, Path()))
    recipe = read_settings(Path(point["agent"]))
    if own := [key for key in _SHARED if key in recipe]:
        raise InputError(f"{point['agent']} sets {own[0]}, but every method must have the same data")
    return merge(recipe, common, anchor_paths({key: point[key] for key in point if key != "agent"}, Path()))


def _add(methods: dict[tuple[str, str], dict[str, Any]], trial: Trial, model: Model, out: Path) -> None:
    config, name = model.agent.config, trial.point["agent"]
    task = Task(config)
    # Only a slow encoder's features are in the cache. Fitting the others again would take longer than encoding.
    features = task.features("test") if task.encoder.cached else None
    outcome = model.predict_with_gold(task.corpus.test, features, ask=config.ask)
    tally = model.new_tally()
    tally.add(outcome.predicted, outcome.gold, outcome.questions.sum())
    spent = outcome.questions * (config.ask.cost if config.ask else 0)
    found = break_down(outcome, task.gold("train").sum(axis=0), config.ordered)
    name = Path(name).stem if name.lower().endswith(".toml") else name
    method: dict[str, Any] = {"agent": name, "encoder": config.encoder, "runs": []}
    method |= {"is_baseline": model.agent.is_baseline, "reads_gold": model.agent.reads_gold}
    methods.setdefault((trial.point["agent"], config.encoder), method)["runs"].append(
        {
            "run": trial.run,
            "seed": config.seed,
            "dev": model.results.dev,
            "test": model.results.test | found["scores"] | tally.scores(),
            "seconds": model.results.training_seconds,
            "bytes": sum(file.stat().st_size for file in (out / trial.run).iterdir() if file.is_file()),
            "levels": [group["macro_f1"] for group in found["levels"]],
            "popularity_thirds": [group["macro_f1"] for group in found["popularity_thirds"]],
            "resampled": bootstrap.resampled_scores(outcome.predicted, outcome.gold, spent),
        }
    )


def _results(methods: list[dict[str, Any]], failures: list[dict[str, Any]]) -> dict[str, Any]:
    def mean(method: dict[str, Any], key: str) -> Any:
        return np.mean([run[key] for run in method["runs"]], axis=0)

    rows: list[dict[str, Any]] = [
        method
        | {split: summarise([run[split] for run in method["runs"]]) for split in ("dev", "test")}
        | {key: mean(method, key).tolist() for key in ("seconds", "bytes", "levels", "popularity_thirds")}
        | {"runs": [{key: value for key, value in run.items() if key != "resampled"} for run in method["runs"]]}
        for method in methods
    ]
    # The reference is the best baseline, or else the best agent. It is chosen on dev, since choosing on test flatters.
    rivals = [at for at, row in enumerate(rows) if not row["reads_gold"]]
    on_dev = [row["dev"]["mean"].get("return", row["dev"]["mean"]["samples_f1"]) for row in rows]
    best = max(rivals, key=lambda at: (rows[at]["is_baseline"], on_dev[at]), default=None)
    for at, row in enumerate(rows):
        if best is not None and at != best:
            row["interval"] = bootstrap.interval(mean(methods[at], "resampled"), mean(methods[best], "resampled"))
    reference = None if best is None else {key: rows[best][key] for key in ("agent", "encoder")}
    return {"reference": reference, "methods": rows, "failures": failures}
