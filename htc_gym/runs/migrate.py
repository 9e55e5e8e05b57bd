"""Turns what an earlier release stored into today's form, as it is read. No other module knows an old format.

Format 1 is that of release 0.1.0, and format 2 that of 0.2.0. Nothing here writes to the run's folder.
"""

from typing import Any

from htc_gym.config.settings import TrainConfig
from htc_gym.runs.store import State

FORMAT_VERSION = 3

# How a run of format 1 read its data. It must go on seeing the same splits and words.
_FORMAT_1_SETTINGS = {"split_by": "row", "blank_means_none": True, "join_sheets": False, "token_rules": 1}
# Up to format 2, every row counted as it stood, and no word stood for an empty level.
_FORMAT_2_SETTINGS = {"verdict_column": "none", "missing_value": [""]}
# Format 1 does not say which limits were inferred, so any may have been.
_FORMAT_1_RESULTS = {"inferred_limits": ["min_labels", "paths"]}
_FORMAT_2_UPDATE_REPORT: dict[str, Any] = {"odd": [], "lifted": {}, "check": None}


def migrate_manifest(manifest: dict[str, Any], version: int) -> dict[str, Any]:
    """Migrate run.json, or the settings.json of an unfinished run, which has no results."""
    manifest = dict(manifest)
    is_finished = "results" in manifest
    if version <= 1:
        manifest["config"] = _FORMAT_1_SETTINGS | manifest["config"]
        manifest["label_texts"] = None
        if is_finished:
            manifest["results"] = _FORMAT_1_RESULTS | manifest["results"]
    if version <= 2:
        manifest["config"] = _FORMAT_2_SETTINGS | manifest["config"]
        if not is_finished:
            manifest.setdefault("label_texts", None)
        elif "update" in manifest["results"]:
            report = _FORMAT_2_UPDATE_REPORT | manifest["results"]["update"]
            manifest["results"] = manifest["results"] | {"update": report}
    return manifest


def earlier_readings(config: TrainConfig) -> list[TrainConfig]:
    """Return the settings that read a run's data as an earlier release may have, with no setting to show it."""
    if config.encoding is not None or config.data is None:
        return []
    # Up to format 2, bad bytes were replaced, or were taken for a sign of Windows-1252.
    return [config.model_copy(update={"encoding": name}) for name in ("utf-8:replace", "cp1252:replace")]


def migrate_documents(state: State, version: int) -> State:
    """Migrate the documents that a run keeps."""
    if version <= 2:
        for name in ("train", "dev", "test", "unlabelled"):
            if state[name]:
                state[name].setdefault("gaps", None)
    return state


def migrate_model(state: State, version: int) -> State:
    """Migrate what the model stores beside its agent's own state."""
    if version <= 2:
        _rename(state, {"filing": "assignable_labels", "record": "dev_record"})
        record = state.get("dev_record", {})
        _rename(record, {"ladders": "order", "reach": "limit", "least_familiarity": "min_familiarity"})
        _rename(record.get("order", {}), {"chances": "probabilities"})
    return state


def _rename(state: State, names: dict[str, str]) -> None:
    for old, new in names.items():
        if old in state:
            state[new] = state.pop(old)
