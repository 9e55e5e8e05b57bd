"""Many runs in one folder, each trained only once however often it is asked for."""

import hashlib
import json
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from htc_gym._version import __version__
from htc_gym.datasets.loading import load_corpus
from htc_gym.formats.output import write_atomically
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.train import resolve_config, train_or_resume
from htc_gym.runs import folder
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, printable

Point = dict[str, Any]
"""What sets one trial apart from the others."""


class Trial(NamedTuple):
    point: Point
    run: str
    model: Model | None
    error: str = ""


def run_trials(
    trials: Sequence[tuple[Point, Mapping[str, Any]]], results: Path, splits: Sequence[str]
) -> Iterator[Trial]:
    """Train or resume a run beside `results` for each point with its settings. One that fails stops no other."""
    # A mistake in any trial's settings shows now, and not hours in.
    configs = [resolve_config(settings) for _, settings in trials]
    for split in splits:
        load_corpus(configs[0]).require(split)
    if not (results.is_file() and b"htc_gym_version" in results.read_bytes()[:100]):
        folder.create(results.parent)
        write_results({}, results)
    error, any_done = "", False
    for number, (point, settings) in enumerate(trials, 1):
        log.info("Trial %d of %d: %s", number, len(trials), describe_point(point))
        name = _run_name(point, settings)
        try:
            model = train_or_resume(settings, results.parent / name)
        except OSError:
            raise  # The disk would fail the others too.
        except Exception as failure:
            error = str(failure) if isinstance(failure, InputError) else f"{type(failure).__name__}: {failure}"
            log.warning("Trial %d failed: %s", number, printable(error))
            yield Trial(point, name, None, error)
        else:
            any_done = True
            yield Trial(point, name, model)
    if not any_done:
        raise InputError(f"every trial failed. The last: {error}")


def write_results(results: Mapping[str, Any], path: Path) -> None:
    write_atomically(path, (json.dumps({"htc_gym_version": __version__, **results}, indent=2) + "\n").encode())


def describe_point(point: Point) -> str:
    return ", ".join(f"{key.removeprefix('encoder_options.')}={value}" for key, value in point.items())


def summarise(scores: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Each score's mean, and with several runs its standard deviation."""
    columns = {key: [row[key] for row in scores] for key in scores[0] if all(key in row for row in scores)}
    spread = {key: statistics.stdev(values) for key, values in columns.items() if len(values) > 1}
    return {"mean": {key: statistics.fmean(values) for key, values in columns.items()}, "sd": spread}


def _run_name(point: Point, settings: Mapping[str, Any]) -> str:
    """Return a readable name that is the same for the same settings, so that a study can be widened and run again."""
    content = json.dumps(
        {key: value for key, value in settings.items() if key != "device"}, sort_keys=True, default=str
    )
    words = [re.sub(r"[^\w.]+", "-", str(value).partition(":")[0])[-20:].strip("-.") for value in point.values()]
    return "_".join([*words[:8], hashlib.sha256(content.encode()).hexdigest()[:8]])
