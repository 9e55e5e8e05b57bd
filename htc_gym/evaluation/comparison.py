"""Training agents by encoders by seeds on one split, and comparing each method with the best baseline."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.layering import anchor_paths, merge
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.task import Task
from htc_gym.evaluation.reports import break_down, comparison_page
from htc_gym.evaluation.tables import as_latex, as_markdown
from htc_gym.evaluation.trials import Point, is_recipe, method_names, read_recipe, run_trials, summarise, write_results
from htc_gym.io.output import write_output
from htc_gym.metrics import ratio
from htc_gym.model.model import Model
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import printable

METRICS = ("micro_f1", "macro_f1", "samples_f1")
_RESAMPLES = 1000
_CELLS_AT_ONCE = 4_000_000


@dataclass
class _Method:
    """An agent on an encoder, with a run for each seed."""

    agent: str
    encoder: str
    reward: str  # The one that it was trained and chosen on
    is_baseline: bool
    reads_gold: bool
    runs: list[dict[str, Any]] = field(default_factory=list)
    resampled: list[np.ndarray] = field(default_factory=list)  # The `resampled_scores` of each run

    def add_run(self, model: Model, folder: Path) -> None:
        """Score a run on the test split."""
        config = model.config
        task = Task(config)
        # Only a slow encoder's features are in the cache. Fitting the others again would take longer than encoding.
        features = None
        if task.encoder.cached and task.fingerprint == model.data_info.observations:
            features = task.features("test")
        outcome = model.predict_with_gold(task.corpus.test, features, ask=config.ask)
        tally = model.new_tally()
        tally.add(outcome.predicted, outcome.gold, outcome.questions.sum())
        figures = break_down(outcome, task.gold("train").sum(axis=0), config.ordered)
        self.runs.append(
            {
                "run": folder.name,
                "seed": config.seed,
                "observations": model.data_info.observations,
                "env_steps": model.results.env_steps,
                "dev": model.results.dev,
                "test": model.results.test | figures["scores"] | tally.scores(),
                "seconds": model.results.training_seconds,
                "bytes": sum(file.stat().st_size for file in folder.iterdir() if file.is_file()),
                "levels": [group["macro_f1"] for group in figures["levels"]],
                "popularity_thirds": [group["macro_f1"] for group in figures["popularity_thirds"]],
            }
        )
        question_cost = config.ask.cost if config.ask else 0
        self.resampled.append(resampled_scores(outcome.predicted, outcome.gold, outcome.questions * question_cost))

    def summary(self) -> dict[str, Any]:
        """Return its runs and their means as JSON values."""
        summary: dict[str, Any] = {
            "agent": self.agent,
            "encoder": self.encoder,
            "reward": self.reward,
            "runs": self.runs,
            "is_baseline": self.is_baseline,
            "reads_gold": self.reads_gold,
        }
        for split in ("dev", "test"):
            summary[split] = summarise([run[split] for run in self.runs])
        for key in ("seconds", "bytes", "levels", "popularity_thirds"):
            summary[key] = np.mean([run[key] for run in self.runs], axis=0).tolist()
        return summary

    def dev_score(self) -> float:
        """Return the mean return on dev, which is Samples-F1 where no questions are asked."""
        mean = summarise([run["dev"] for run in self.runs])["mean"]
        return mean.get("return", mean["samples_f1"])

    def mean_resampled(self) -> np.ndarray:
        return np.mean(self.resampled, axis=0)


def compare(
    common: Mapping[str, Any],
    typed: Mapping[str, Any],
    agents: Sequence[str],
    encoders: Sequence[str],
    seeds: int,
    out: Path,
    inputs: Sequence[Path] = (),
    reference: str | None = None,
) -> dict[str, Any]:
    """Train what `out` still lacks, and write results.json, results.md, results.tex and report.html there.

    Args:
        common: The settings of the data and of `--config`, which a recipe overrides.
        typed: Those of `--set` and the flags, which override a recipe.
        agents: Each is an agent's name or a recipe's file.
        encoders: With none, each agent takes its own.
        seeds: How many runs each method gets.
        out: A folder whose lock the caller holds.
        inputs: The files that the settings came from.
        reference: The one of `agents` that gains are measured against.
    """
    settings = merge(common, typed)
    if settings.get("refit") and settings["refit"] != "dev":
        raise InputError("a refitted model has seen the test split, so it cannot be compared on it")
    names = method_names(agents)
    if reference is not None:
        reference = names.get(reference, reference)
        if reference not in names.values():
            raise unknown("reference", reference, names.values())
    first_seed = settings.get("seed", 0)
    points = _points(agents, encoders, range(first_seed, first_seed + seeds))
    trials = [(point, _trial_settings(common, typed, point)) for point in points]
    recipes = [Path(agent) for agent in agents if is_recipe(agent)]
    outputs = [out / name for name in ("results.json", "results.md", "results.tex", "report.html")]

    methods: dict[tuple[str, str], _Method] = {}
    failures = []
    for trial in run_trials(trials, outputs, [*inputs, *recipes], ["dev", "test"]):
        if trial.model is None:
            failures.append(trial.point | {"error": trial.error})
        else:
            key = (trial.point["agent"], trial.model.config.encoder)
            if key not in methods:
                methods[key] = _new_method(names[trial.point["agent"]], trial.model)
            methods[key].add_run(trial.model, out / trial.run)
        results = _results(list(methods.values()), failures, reference)
        write_results(results, out / "results.json")

    table = table_cells(results)
    write_output(out / "results.md", as_markdown(table).encode())
    write_output(out / "results.tex", as_latex(table, text_columns=3).encode())
    write_output(out / "report.html", comparison_page(results, table, out).encode())
    return results


def _points(agents: Sequence[str], encoders: Sequence[str], seeds: range) -> list[Point]:
    """Return each combination once. Seeds change slowest."""
    if not encoders:
        encoders = [""]
    points = []
    for seed, agent, encoder in itertools.product(seeds, dict.fromkeys(agents), dict.fromkeys(encoders)):
        point: Point = {"agent": agent, "seed": seed}
        if encoder:
            point["encoder"] = encoder
        points.append(point)
    return points


def _trial_settings(common: Mapping[str, Any], typed: Mapping[str, Any], point: Point) -> dict[str, Any]:
    """Lay a method's recipe over the common settings, and what the user typed over that. Its agent stays its own."""
    recipe = read_recipe(point["agent"])
    without_agent = {key: value for key, value in point.items() if key != "agent"}
    settings = merge(common, recipe, typed, anchor_paths(without_agent, Path()))
    if "agent" in settings:
        settings["agent"] = recipe.get("agent", TrainConfig().agent)
    return settings


def _new_method(name: str, model: Model) -> _Method:
    config = model.config
    return _Method(name, config.encoder, str(config.reward), model.agent.is_baseline, model.agent.reads_gold)


def _results(methods: list[_Method], failures: list[dict[str, Any]], reference_name: str | None) -> dict[str, Any]:
    """Return what results.json holds. Each method but the reference gets the intervals of its gains over that."""
    # By default it is the best baseline, or else the best agent. It is chosen on dev, since choosing on test flatters.
    eligible = [method for method in methods if method.agent == reference_name]
    if not eligible:
        eligible = [method for method in methods if not method.reads_gold]
    reference = max(eligible, key=lambda method: (method.is_baseline, method.dev_score()), default=None)

    summaries = []
    for method in methods:
        summary = method.summary()
        if reference is not None and method is not reference:
            summary["interval"] = gain_intervals(method.mean_resampled(), reference.mean_resampled())
        summaries.append(summary)

    reference_names = None
    if reference is not None:
        reference_names = {"agent": reference.agent, "encoder": reference.encoder}
    return {"reference": reference_names, "methods": summaries, "failures": failures}


# The paired bootstrap over test documents


def resampled_scores(predicted: sparse.csr_array, gold: sparse.csr_array, costs: np.ndarray | float = 0) -> np.ndarray:
    """Return the `(resamples, METRICS)` scores of bootstrap resamples of the documents.

    The resamples depend only on the number of documents, so those of two methods are paired.

    Args:
        costs: What each document's questions cost. It comes off Samples-F1, which then is the return.
    """
    predicted = predicted.astype(np.float32)
    gold = gold.astype(np.float32)
    documents = gold.shape[0]
    # F1 is the sum of the first over the sum of the second.
    numerators = 2 * (predicted * gold)
    denominators = predicted + gold
    document_scores = ratio(numerators.sum(axis=1), denominators.sum(axis=1)) - costs

    rng = np.random.default_rng(0)
    uniform = np.full(documents, 1 / documents)
    batch_count = min(1 + _RESAMPLES * documents // _CELLS_AT_ONCE, _RESAMPLES)
    scores = []
    for batch in np.array_split(np.arange(_RESAMPLES), batch_count):
        times_drawn = rng.multinomial(documents, uniform, len(batch)).astype(np.float32)
        label_numerators = times_drawn @ numerators
        label_denominators = times_drawn @ denominators
        micro_f1 = ratio(label_numerators.sum(axis=1), label_denominators.sum(axis=1))
        macro_f1 = ratio(label_numerators, label_denominators).mean(axis=1)
        samples_f1 = times_drawn @ document_scores / documents
        scores.append(np.stack([micro_f1, macro_f1, samples_f1], axis=1))
    return np.concatenate(scores)


def gain_intervals(scores: np.ndarray, reference: np.ndarray) -> dict[str, list[float]]:
    """Return the 95% interval of each metric's gain over a reference, given the `resampled_scores` of both."""
    bounds = np.percentile(scores - reference, [2.5, 97.5], axis=0)
    return dict(zip(METRICS, bounds.T.tolist(), strict=True))


# Tables


def table_cells(results: Mapping[str, Any]) -> list[list[str]]:
    """Return the header, and then a row for each method with its test scores in percent."""
    has_questions = any("return" in method["test"]["mean"] for method in results["methods"])
    header = ["Agent", "Encoder", "Reward", "Micro-F1", "Macro-F1", "Samples-F1"]
    if has_questions:
        header += ["Questions", "Return", "Return gain, 95%"]
    else:
        header += ["Samples-F1 gain, 95%"]
    header += ["Time", "Size"]
    return [header] + [_method_cells(method, has_questions) for method in results["methods"]]


def _method_cells(method: Mapping[str, Any], has_questions: bool) -> list[str]:
    mean = method["test"]["mean"]
    deviation = method["test"]["sd"]
    cells = [printable(method[key]) for key in ("agent", "encoder", "reward")]
    for metric in METRICS:
        cell = f"{100 * mean[metric]:.1f}"
        if deviation:
            cell += f" \u00b1 {100 * deviation[metric]:.1f}"
        cells.append(cell)
    if has_questions:
        cells.append(f"{mean.get('questions', 0):.2f}")
        cells.append(f"{100 * mean.get('return', mean['samples_f1']):.1f}")
    if "interval" in method:
        low, high = method["interval"]["samples_f1"]
        cells.append(f"{100 * low:+.1f} to {100 * high:+.1f}")
    else:
        cells.append("reference")
    cells.append(f"{method['seconds']:.0f} s")
    cells.append(f"{method['bytes'] / 1e6:.1f} MB")
    return cells
