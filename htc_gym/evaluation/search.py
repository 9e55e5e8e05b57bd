"""A grid search that chooses on dev, for each agent and encoder apart."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from htc_gym.config.layering import merge, nest
from htc_gym.evaluation.trials import run_trials, summarise, write_results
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
    if not grid:
        raise InputError("there is nothing to search: give --grid KEY=A,B or a recipe with a [grid] table")
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
    # Seeds change slowest, so that a search cut short has tried every setting.
    keys = sorted(grid, key=lambda key: key != "seed")
    points = [dict(zip(keys, values, strict=True)) for values in itertools.product(*(grid[key] for key in keys))]
    trials = [(point, merge(settings, *(nest(key, value) for key, value in point.items()))) for point in points]

    done: list[dict[str, Any]] = []
    for trial in run_trials(trials, [out / "search.json"], inputs, ["dev"]):
        if trial.model is None:
            done.append({"point": trial.point, "error": trial.error})
        else:
            found = trial.model.results
            scores = {"dev": found.dev, "test": found.test}
            done.append({"point": trial.point, "run": trial.run, "seconds": found.training_seconds} | scores)
        # Test scores are given for the chosen settings alone, so that nothing here invites choosing by them.
        listed = [{key: value for key, value in row.items() if key != "test"} for row in done]
        write_results(results := {"best": _best(done), "trials": listed}, out / "search.json")
    return results


def _best(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    alike: dict[str, list[dict[str, Any]]] = {}
    for trial in trials:
        if "run" in trial:
            alike.setdefault(json.dumps(trial["point"] | {"seed": None}, sort_keys=True), []).append(trial)
    best: dict[str, dict[str, Any]] = {}
    for runs in alike.values():
        point = {key: value for key, value in runs[0]["point"].items() if key != "seed"}
        setting: dict[str, Any] = {"point": point, "runs": [run["run"] for run in runs]}
        setting |= {split: summarise([run[split] for run in runs]) for split in ("dev", "test")}
        rival = best.setdefault(group := str([point.get(key) for key in _COMPARED]), setting)
        if selection_score(setting["dev"]["mean"]) > selection_score(rival["dev"]["mean"]):
            best[group] = setting
    return list(best.values())
