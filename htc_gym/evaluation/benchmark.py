"""Running agents over a suite of tasks on equal terms, beside entries from outside and the reference scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym.agents.registry import agent_class
from htc_gym.config.layering import anchor_paths, flatten, merge
from htc_gym.config.settings import TrainConfig
from htc_gym.envs.task import Task
from htc_gym.evaluation import leaderboard, outside
from htc_gym.evaluation.leaderboard import Run
from htc_gym.evaluation.suite import NO_QUESTIONS, SuiteTask, Terms, shipped_results
from htc_gym.evaluation.tables import as_latex, as_markdown
from htc_gym.evaluation.trials import (
    Fingerprints,
    Point,
    Trial,
    encoder_settings,
    is_recipe,
    method_names,
    read_recipe,
    run_trials,
    write_results,
)
from htc_gym.io.output import write_output
from htc_gym.utils.errors import InputError, unknown
from htc_gym.utils.progress import log

_KEPT_SCORES = ("micro_f1", "macro_f1", "samples_f1", "questions", "return")
_SHIPPED = " (shipped)"  # It ends the name of a method whose scores come with the package.


class Entrants(NamedTuple):
    """What a benchmark sets side by side."""

    agents: Sequence[str] | None  # Names or recipes. None is each task's reference agents
    policies: Sequence[str] = ()  # Functions, as `outside.score_policy` takes
    predictions: Sequence[Path] = ()  # Folders, as `outside.prediction_files` takes
    encoder: str | None = None  # None leaves it to each agent, and for a policy to the env
    reference: str | None = None  # The method that gains are over. "" is the best of the shipped ones, which are added


def run(
    entrants: Entrants, tasks: Sequence[SuiteTask], terms: Terms, seeds: int, out: Path, device: str | None = None
) -> dict[str, Any]:
    """Train what `out` still lacks, and write and return the results. The caller holds the lock of `out`."""
    common = {key: value for key, value in (("encoder", entrants.encoder), ("device", device)) if value}
    common = anchor_paths(common, Path())
    agents = entrants.agents
    if agents is None:
        agents = [agent for task in tasks for agent in task.reference_agents]
    names = _names([*agents, *entrants.policies], entrants.predictions)
    trials = list(_trials(entrants.agents, tasks, terms, seeds, common))

    # 1. Gather what needs no training, so that a mistake in it shows at once.
    reference = names.get(entrants.reference or "", entrants.reference)
    runs = []
    if reference is not None and reference not in names.values():
        runs += _shipped_runs(reference, tasks, terms, list(names.values()))
        reference = reference + _SHIPPED if reference else None
    for folder in entrants.predictions:
        runs += _prediction_runs(folder, names[str(folder)], tasks)
    for function in entrants.policies:
        runs += _policy_runs(function, tasks, seeds, common)
    if not runs and not trials:
        raise InputError("there is nothing to run: no agent is named that suits any of the tasks")
    _require_comparable(runs)

    # 2. Train. The results are written after each run, so that those of a benchmark cut short can be read.
    outputs = [out / name for name in ("results.json", "results.md", "results.tex")]
    recipes = [Path(agent) for agent in agents if is_recipe(agent)]
    failures: list[dict[str, Any]] = []

    def results() -> dict[str, Any]:
        tracks = leaderboard.summarise(runs, tasks, reference)
        return {"terms": terms._asdict(), "tracks": tracks, "runs": runs, "failures": failures}

    task_by_name = {task.name: task for task in tasks}
    for trial in run_trials(trials, outputs, recipes, ["dev", "test"]):
        if trial.model is None:
            failures.append(trial.point | {"error": trial.error})
        else:
            runs.append(_trained_run(trial, task_by_name[trial.point["task"]], names[trial.point["agent"]]))
            _require_comparable(runs)
        write_results(results(), outputs[0])
    write_results(results(), outputs[0])
    _write_tables(results(), out)
    return results()


def _names(agents: Sequence[str], predictions: Sequence[Path]) -> dict[str, str]:
    """Return what the tables call each entry. A folder of predictions goes by its own name, if that is free."""
    names = method_names(agents)
    for folder in predictions:
        name = folder.resolve().name
        names[str(folder)] = f"{folder}/" if name in names.values() else name
    return names


def _trials(
    agents: Sequence[str] | None, tasks: Sequence[SuiteTask], terms: Terms, seeds: int, common: Mapping[str, Any]
) -> Iterator[tuple[Point, dict[str, Any]]]:
    """Yield each run to train. Seeds change slowest, so that a benchmark cut short has covered the suite."""
    for agent in agents or []:
        _warn_of_overruled(agent, tasks[0].fixed_settings() | terms._asdict())
    for seed in range(seeds):
        for task in tasks:
            for agent in dict.fromkeys(task.reference_agents if agents is None else agents):
                recipe = read_recipe(agent)
                only_asks = agent_class(recipe.get("agent", TrainConfig().agent)).asks is True
                if only_asks and task.track == NO_QUESTIONS:
                    continue
                settings = merge(task.settings, recipe, common, task.fixed_settings(), terms._asdict(), {"seed": seed})
                yield {"task": task.name, "agent": agent, "seed": seed}, settings


def _warn_of_overruled(agent: str, fixed: Mapping[str, Any]) -> None:
    overruled = []
    for key, value in flatten(read_recipe(agent)).items():
        setting = key.partition(".")[0]
        if setting in fixed and value != fixed[setting] and key != "ask.belief":
            overruled.append(key)
    if overruled:
        log.warning("Ignoring %s in %s: a benchmark's terms are the same for all", ", ".join(overruled), agent)


def _record(task: SuiteTask, method: str, seed: int, data: str | None, test: Mapping[str, float]) -> Run:
    """Return what every run has. `data` is the corpus's fingerprint."""
    scores = {key: test[key] for key in _KEPT_SCORES if key in test}
    return {"task": task.name, "method": method, "seed": seed, "data": data, "test": scores}


def _trained_run(trial: Trial, task: SuiteTask, method: str) -> Run:
    assert trial.model is not None
    results = trial.model.results
    data_info = trial.model.data_info
    return _record(task, method, trial.config.seed, data_info.corpus, results.test) | {
        "encoder": trial.config.encoder,
        "encoder_settings": encoder_settings(trial.config),
        "observations": data_info.observations,
        "env_steps": results.env_steps,
        "dev": {key: results.dev[key] for key in _KEPT_SCORES if key in results.dev},
        "seconds": results.training_seconds,
        "run": trial.run,
    }


def _policy_runs(function: str, tasks: Sequence[SuiteTask], seeds: int, common: Mapping[str, Any]) -> Iterator[Run]:
    for suite_task in tasks:
        log.info("Scoring %s on %s", function, suite_task.name)
        task = Task.of(merge(suite_task.settings, common))
        for seed in range(seeds):
            scores = outside.score_policy(function, suite_task.name, task, seed)
            yield _record(suite_task, function, seed, task.corpus.fingerprint, scores) | {
                "encoder": task.config.encoder,
                "encoder_settings": encoder_settings(task.config),
                "observations": task.fingerprint,
            }


def _prediction_runs(folder: Path, method: str, tasks: Sequence[SuiteTask]) -> list[Run]:
    runs = []
    missing = []
    for suite_task in tasks:
        files = outside.prediction_files(folder, suite_task.name)
        if not files:
            missing.append(suite_task.name)
            continue
        task = Task.of(suite_task.settings)
        for seed, file in files.items():
            scores = outside.score_prediction_file(file, task)
            runs.append(_record(suite_task, method, seed, task.corpus.fingerprint, scores))
    if not runs:
        raise InputError(f"{folder} has predictions for none of the tasks. A file is named as {missing[0]}.jsonl is")
    if missing:
        log.warning("%s has no predictions for %s", folder, ", ".join(missing))
    return runs


def _shipped_runs(method: str, tasks: Sequence[SuiteTask], terms: Terms, own_methods: Sequence[str]) -> list[Run]:
    """Return the shipped runs on these tasks: those of one method, or with "" those of all."""
    shipped = shipped_results()
    names = {task.name for task in tasks}
    runs = [run for run in shipped["runs"] if run["task"] in names]
    if method:
        known = [*own_methods, *dict.fromkeys(run["method"] for run in runs)]
        if method not in known:
            raise unknown("reference", method, known)
        runs = [run for run in runs if run["method"] == method]
    if not runs:
        raise InputError("no reference scores ship for these tasks. Give --reference one of the agents")
    if shipped["terms"] != terms._asdict():
        raise InputError(
            "the shipped scores are for --steps {env_steps} --eval-every {eval_interval}. On other terms, "
            "name the reference agents in --agents".format_map(shipped["terms"])
        )
    return [run | {"method": run["method"] + _SHIPPED} for run in runs]


def _require_comparable(runs: Sequence[Run]) -> None:
    fingerprints = Fingerprints()
    for run in runs:
        owner = f"{run['method']} (seed {run['seed']}) on {run['task']}"
        fingerprints.require_same(run["task"], run["data"], owner, "data")
        if "observations" in run:
            fingerprints.require_same((run["task"], run["encoder_settings"]), run["observations"], owner)


def _write_tables(results: Mapping[str, Any], out: Path) -> None:
    markdown = []
    latex = []
    for title, table in leaderboard.tables(results).items():
        markdown.append(f"{title}\n\n{as_markdown(table)}")
        latex.append(f"% {title}\n{as_latex(table, text_columns=1)}")
    write_output(out / "results.md", "\n".join(markdown).encode())
    write_output(out / "results.tex", "\n".join(latex).encode())
