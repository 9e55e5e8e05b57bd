"""A grid search that chooses on dev, for each agent and encoder apart."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from htc_gym.config.layering import merge, nest
from htc_gym.evaluation.trials import Point, Trial, run_trials, summarise, write_results
from htc_gym.metrics import selection_score
from htc_gym.utils.errors import InputError

# Values of these keys are set side by side, not chosen among.
_COMPARED = ("agent", "encoder")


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
