"""The run folder, as docs/runs.md describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htc_gym._version import __version__
from htc_gym.errors import InputError
from htc_gym.formats.taxonomy_tsv import read_taxonomy, write_taxonomy
from htc_gym.runs.config import TrainConfig
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.settings import validate
from htc_gym.taxonomy import Taxonomy

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SavedRun:
    config: TrainConfig
    taxonomy: Taxonomy
    encoder: State
    agent: State
    results: dict[str, Any]


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder. Nothing was changed: choose another")


def create(folder: Path) -> None:
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created: {error.strerror}") from None


def write_run(run: SavedRun, folder: Path) -> None:
    write_taxonomy(run.taxonomy, folder / "taxonomy.tsv")
    save_state(run.encoder, folder, "encoder")
    save_state(run.agent, folder, "agent")
    manifest = {
        "format_version": FORMAT_VERSION,
        "htc_gym_version": __version__,
        "config": run.config.model_dump(mode="json"),
        "results": run.results,
    }
    # Written last and renamed into place, so a folder that has it is whole.
    draft = folder / "run.json.partial"
    draft.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    draft.replace(folder / "run.json")


def read_run(folder: Path) -> SavedRun:
    path = folder / "run.json"
    if not path.is_file():
        cause = "it has no run.json, so it is not a finished run" if folder.is_dir() else "no such run folder"
        raise InputError(f"{folder}: {cause}")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION:
            config, results = dict(manifest["config"]), manifest["results"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, newer than {FORMAT_VERSION}: upgrade htc-gym")
    return SavedRun(
        validate(TrainConfig, config, str(path)),
        read_taxonomy(folder / "taxonomy.tsv"),
        load_state(folder, "encoder"),
        load_state(folder, "agent"),
        results,
    )
