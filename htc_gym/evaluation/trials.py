"""Many runs in one folder, each trained only once however often it is asked for."""

import hashlib
import json
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym._version import __version__
from htc_gym.config.settings import TrainConfig
from htc_gym.datasets.loading import load_corpus
from htc_gym.io.output import write_output
from htc_gym.model.model import Model
from htc_gym.model.sources import code_digests, input_files
from htc_gym.runs import folder
from htc_gym.runs.guard import is_study_results, require_not_input
from htc_gym.runs.lock import locked
from htc_gym.training.train import resolve_config, train_or_resume
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

Point = dict[str, Any]
"""What sets one trial apart from the others."""


class Trial(NamedTuple):
    point: Point
    run: str
    model: Model | None
    error: str = ""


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
    for split in splits:
        load_corpus(configs[0]).require(split)
    results, read = outputs[0], {*inputs, *(file for config in configs for file in input_files(config))}
    for output in outputs:
        folder.require_outside_runs(output)
        require_not_input(output, read)
    if not is_study_results(results):
        folder.create(results.parent)
        write_results({}, results)
    error, any_done = "", False
    for number, ((point, settings), config) in enumerate(zip(trials, configs, strict=True), 1):
        log.info("Trial %d of %d: %s", number, len(trials), describe_point(point))
        name = ""
        try:
            name = _run_name(point, settings, config)
            with locked(results.parent / name):
                model = train_or_resume(settings, results.parent / name)
        except OSError:
            raise  # The disk would fail the others too.
        except Exception as failure:
            error = str(failure) if isinstance(failure, InputError) else f"{type(failure).__name__}: {failure}"
            log.warning("Trial %d failed: %s", number, error)
            yield Trial(point, name, None, error)
        else:
            any_done = True
            yield Trial(point, name, model)
    if not any_done:
        raise InputError(f"every trial failed. The last: {error}")


def write_results(results: Mapping[str, Any], path: Path) -> None:
    write_output(path, (json.dumps({"htc_gym_version": __version__, **results}, indent=2) + "\n").encode())


def describe_point(point: Point) -> str:
    return ", ".join(f"{key.removeprefix('encoder_options.')}={value}" for key, value in point.items())


def summarise(scores: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Each score's mean, and with several runs its standard deviation."""
    columns = {key: [row[key] for row in scores] for key in scores[0] if all(key in row for row in scores)}
    spread = {key: statistics.stdev(values) for key, values in columns.items() if len(values) > 1}
    return {"mean": {key: statistics.fmean(values) for key, values in columns.items()}, "sd": spread}


def _run_name(point: Point, settings: Mapping[str, Any], config: TrainConfig) -> str:
    """Return a readable name that is the same for the same settings and code, so that a study can be run again."""
    decisive = {key: value for key, value in settings.items() if key != "device"}
    if code := code_digests(config):
        decisive["code"] = code
    content = json.dumps(decisive, sort_keys=True, default=str)
    words = [re.sub(r"[^\w.]+", "-", str(value).partition(":")[0])[-20:].strip("-.") for value in point.values()]
    return "_".join([*words[:8], hashlib.sha256(content.encode()).hexdigest()[:8]])
