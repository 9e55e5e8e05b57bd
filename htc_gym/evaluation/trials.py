"""Many runs in one folder, each trained only once however often it is asked for, and a grid search over them."""

import hashlib
import itertools
import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym._version import __version__
from htc_gym.config.layering import anchor_paths, merge, nest, read_settings
from htc_gym.config.settings import EnvConfig, TrainConfig
from htc_gym.datasets.loading import CorpusConfig, load_corpus
from htc_gym.io.output import write_output
from htc_gym.metrics import selection_score
from htc_gym.model.model import Model
from htc_gym.model.sources import code_digests, input_files
from htc_gym.runs import folder
from htc_gym.runs.guard import is_study_results, locked, require_not_input
from htc_gym.training.train import resolve_config, train_or_resume
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

Point = dict[str, Any]
"""The settings that set one trial apart from the others."""

# Values of these keys are set side by side, not chosen among.
_COMPARED = ("agent", "encoder")
# The data and its split, which every method must share.
_DATA_SETTINGS = ("data", "dataset", "data_options", "taxonomy", "split_seed")


class Trial(NamedTuple):
    """The outcome of training one run."""

    point: Point
    run: str  # The name of its folder
    config: TrainConfig  # As it was asked for today
    model: Model | None  # None if it failed
    error: str = ""


class Fingerprints:
    """Refuses results that would be set side by side although they did not see the same thing."""

    def __init__(self) -> None:
        self._first: dict[Hashable, tuple[str | None, str]] = {}

    def require_same(self, key: Hashable, fingerprint: str | None, owner: str, what: str = "observations") -> None:
        """Check that all results with this key have one fingerprint. `owner` names this result in the error."""
        first_fingerprint, first_owner = self._first.setdefault(key, (fingerprint, owner))
        if fingerprint != first_fingerprint:
            raise InputError(
                f"{first_owner} and {owner} saw different {what} under the same settings "
                f"({first_fingerprint or 'not recorded'} and {fingerprint or 'not recorded'}), so they cannot be "
                "compared. One comes from another release, or from other files. Train both into a new folder"
            )


def encoder_settings(config: EnvConfig) -> str:
    """Return the settings by which two runs on the same data are meant to observe it differently, as JSON."""
    settings = config.model_dump(mode="json", include={"encoder", "encoder_options", "token_rules"})
    settings["keep_documents"] = not isinstance(config, TrainConfig) or config.keep_documents
    return json.dumps(settings, sort_keys=True)


def _data_settings(config: CorpusConfig) -> str:
    return config.model_dump_json(include=set(CorpusConfig.model_fields))


def is_recipe(agent: str) -> bool:
    return agent.lower().endswith(".toml")


def read_recipe(agent: str) -> dict[str, Any]:
    """Return the settings that an entry of `--agents` stands for: a recipe's, or else just the agent."""
    if not is_recipe(agent):
        return anchor_paths({"agent": agent}, Path())
    recipe = read_settings(Path(agent))
    for key in _DATA_SETTINGS:
        if key in recipe:
            raise InputError(f"{agent} sets {key}, but every method must have the same data")
    return recipe


def method_names(agents: Sequence[str]) -> dict[str, str]:
    """Return what a table calls each entry of `--agents`: a recipe's stem, unless another entry has that too."""
    stems = {agent: Path(agent).stem if is_recipe(agent) else agent for agent in agents}
    counts = Counter(stems.values())
    return {agent: stem if counts[stem] == 1 else agent for agent, stem in stems.items()}


def run_trials(
    trials: Sequence[tuple[Point, Mapping[str, Any]]],
    outputs: Sequence[Path],
    inputs: Sequence[Path],
    splits: Sequence[str],
) -> Iterator[Trial]:
    """Train or resume a run for each point with its settings. One that fails stops no other.

    Args:
        outputs: The files that the caller will write, in a folder whose lock it holds. The first is for
            `write_results`. The runs go beside it.
        inputs: The files that the settings came from. Those that they name are found here.
        splits: Those that the data must have.
    """
    # A mistake in any trial's settings shows now, and not hours in.
    configs = [resolve_config(settings) for _, settings in trials]
    for config in {_data_settings(config): config for config in configs}.values():
        for split in splits:
            load_corpus(config).require(split)
    _prepare_outputs(outputs, inputs, configs)
    _warn_of_repeats([point for point, _ in trials], configs)

    last_error = ""
    any_succeeded = False
    fingerprints = Fingerprints()
    for number, ((point, settings), config) in enumerate(zip(trials, configs, strict=True), 1):
        log.info("Trial %d of %d: %s", number, len(trials), describe_point(point))
        trial = _run_trial(point, settings, config, outputs[0].parent)
        if trial.model is None:
            log.warning("Trial %d failed: %s", number, trial.error)
            last_error = trial.error
        else:
            any_succeeded = True
            key = (_data_settings(config), encoder_settings(config))
            fingerprints.require_same(key, trial.model.data_info.observations, trial.run)
        yield trial
    if trials and not any_succeeded:
        raise InputError(f"every trial failed. The last: {last_error}")


def _prepare_outputs(outputs: Sequence[Path], inputs: Sequence[Path], configs: Sequence[TrainConfig]) -> None:
    """Refuse outputs that would replace an input or lie in a run, and begin the results if there are none."""
    all_inputs = set(inputs)
    for config in configs:
        all_inputs.update(input_files(config))
    for output in outputs:
        folder.require_outside_runs(output)
        require_not_input(output, all_inputs)
    results_file = outputs[0]
    if not is_study_results(results_file):
        folder.create(results_file.parent)
        write_results({}, results_file)


def _warn_of_repeats(points: Sequence[Point], configs: Sequence[TrainConfig]) -> None:
    first_points: dict[str, Point] = {}
    for point, config in zip(points, configs, strict=True):
        first = first_points.setdefault(config.model_dump_json(), point)
        if first is not point:
            log.warning("Two trials have the same settings: %s; and %s", describe_point(first), describe_point(point))


def _run_trial(point: Point, settings: Mapping[str, Any], config: TrainConfig, out: Path) -> Trial:
    name = ""
    try:
        name = _run_name(point, settings, config)
        with locked(out / name):
            return Trial(point, name, config, train_or_resume(settings, out / name))
    except OSError:
        raise  # The disk would fail the others too.
    except InputError as error:
        return Trial(point, name, config, None, str(error))
    except Exception as error:
        return Trial(point, name, config, None, f"{type(error).__name__}: {error}")


def _run_name(point: Point, settings: Mapping[str, Any], config: TrainConfig) -> str:
    """Return a readable name that is the same for the same settings and code, so that a study can be run again."""
    identity = {key: value for key, value in settings.items() if key != "device"}
    code = code_digests(config)
    if code:
        identity["code"] = code
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()

    words = []
    for key, value in list(point.items())[:8]:
        before_colon = str(value).partition(":")[0]
        word = re.sub(r"[^\w.]+", "-", before_colon)
        # TensorBoard lists runs by this name, so a benchmark's task is given whole. Stored searches and comparisons
        # find their runs by it, so the length of the other words cannot change.
        length = 60 if key == "task" else 20
        words.append(word[-length:].strip("-."))
    return "_".join([*words, digest[:8]])


def write_results(results: Mapping[str, Any], path: Path) -> None:
    """Write a study's results as JSON, with the version that made them."""
    text = json.dumps({"htc_gym_version": __version__, **results}, indent=2) + "\n"
    write_output(path, text.encode())


def describe_point(point: Point) -> str:
    return ", ".join(f"{key.removeprefix('encoder_options.')}={value}" for key, value in point.items())


def summarise(scores: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Return the `mean` of each score that all runs have, and with several runs its standard deviation, `sd`."""
    means = {}
    deviations = {}
    for key in scores[0]:
        if all(key in run for run in scores):
            values = [run[key] for run in scores]
            means[key] = statistics.fmean(values)
            if len(values) > 1:
                deviations[key] = statistics.stdev(values)
    return {"mean": means, "sd": deviations}


# A grid search that chooses on dev, for each agent and encoder apart


def search(
    settings: Mapping[str, Any], grid: Mapping[str, Sequence[Any]], out: Path, inputs: Sequence[Path] = ()
) -> dict[str, Any]:
    """Train a run in `out` for each point of the grid that has none yet, and write and return the results.

    Runs that differ only in `seed` are one setting, scored by their mean. The caller holds the lock of `out`.
    `inputs` are the files that the settings came from.
    """
    trials = []
    for point in _grid_points(grid):
        overrides = [nest(key, value) for key, value in point.items()]
        trials.append((point, merge(settings, *overrides)))

    records = []
    for trial in run_trials(trials, [out / "search.json"], inputs, ["dev"]):
        records.append(_trial_record(trial))
        # Test scores are given for the chosen settings alone, so that nothing here invites choosing by them.
        results = {"best": _best_settings(records), "trials": [_without(record, "test") for record in records]}
        write_results(results, out / "search.json")
    return results


def _grid_points(grid: Mapping[str, Sequence[Any]]) -> list[Point]:
    if not grid:
        raise InputError("there is nothing to search: give --grid KEY=A,B or a recipe with a [grid] table")
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
    # Seeds change slowest, so that a search cut short has tried every setting.
    keys = sorted(grid, key=lambda key: key != "seed")
    axes = [grid[key] for key in keys]
    return [dict(zip(keys, values, strict=True)) for values in itertools.product(*axes)]


def _trial_record(trial: Trial) -> dict[str, Any]:
    if trial.model is None:
        return {"point": trial.point, "error": trial.error}
    results = trial.model.results
    return {
        "point": trial.point,
        "run": trial.run,
        "observations": trial.model.data_info.observations,
        "seconds": results.training_seconds,
        "dev": results.dev,
        "test": results.test,
    }


def _best_settings(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return, for each agent and encoder, the setting whose runs have the best mean on dev."""
    runs_by_setting = defaultdict(list)
    for record in records:
        if "run" in record:
            point = _without(record["point"], "seed")
            runs_by_setting[json.dumps(point, sort_keys=True)].append(record)

    best: dict[str, dict[str, Any]] = {}
    for runs in runs_by_setting.values():
        setting: dict[str, Any] = {
            "point": _without(runs[0]["point"], "seed"),
            "runs": [run["run"] for run in runs],
            "dev": summarise([run["dev"] for run in runs]),
            "test": summarise([run["test"] for run in runs]),
        }
        method = str([setting["point"].get(key) for key in _COMPARED])
        if method not in best or selection_score(setting["dev"]["mean"]) > selection_score(best[method]["dev"]["mean"]):
            best[method] = setting
    return list(best.values())


def _without(values: Mapping[str, Any], left_out: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != left_out}
