"""The run folder, as docs/runs.md describes it."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htc_gym._version import __version__
from htc_gym.config.settings import TrainConfig
from htc_gym.formats.output import is_draft, write_atomically
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

FORMAT_VERSION = 2
CHECKPOINTS, CURVES, LOCK = "checkpoints", "tensorboard", ".htc-gym.lock"
# The key in a run's results for the hashes of its training documents. They are too many for run.json.
TRAINED_ON = "trained_on"
_TRAINED_ON_FILE = "trained_on.bin"
# How a run of format 1 read its data, before these were settings. It must go on seeing the same splits and words.
_FORMAT_1_SETTINGS = {"split_by": "row", "blank_means_none": True, "join_sheets": False, "token_rules": 1}
_FILES = ("taxonomy.tsv", "encoder.json", "encoder.safetensors", "agent.json", "agent.safetensors")
_DOCUMENT_FILES = ("documents.json", "documents.safetensors")
_ENTRIES = ("run.json", *_FILES, *_DOCUMENT_FILES, _TRAINED_ON_FILE, CHECKPOINTS, CURVES)


@dataclass(frozen=True)
class SavedRun:
    config: TrainConfig
    taxonomy: Taxonomy
    encoder: State
    agent: State
    results: dict[str, Any]
    documents: State | None = None


def is_finished(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def is_unfinished(folder: Path) -> bool:
    """A user's own folder named `checkpoints` must not pass for a run's, which is deleted when the run is whole."""
    checkpoints = folder / CHECKPOINTS
    if is_finished(folder) or not checkpoints.is_dir():
        return False
    # A run may have been killed while it wrote its settings.
    return settings_file(folder).is_file() or (_contents(folder) == [checkpoints] and not _contents(checkpoints))


def settings_file(folder: Path) -> Path:
    """Where an unfinished run keeps the settings that it began with."""
    return folder / CHECKPOINTS / "settings.json"


def run_files(folder: Path) -> list[Path]:
    """The files and folders that a run in `folder` may hold. Any others there are the user's."""
    return [folder / name for name in _ENTRIES]


def require_outside_runs(path: Path) -> None:
    """Refuse a path that is one of a run's files, or leads to one by symbolic links."""
    for real in (Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))):
        for entry in (real, *real.parents):
            # Predictions may be named run.json too, so that file alone does not make a run.
            if entry.name.lower() in _ENTRIES and (
                (is_finished(run := entry.parent) and (run / "agent.safetensors").exists()) or is_unfinished(run)
            ):
                raise InputError(f"{path} is part of the run in {run}, which would be damaged. Write elsewhere")


def require_unused(folder: Path) -> None:
    require_outside_runs(folder)
    if is_unfinished(folder):
        raise InputError(f"{folder} already exists and holds an unfinished run. Add --resume to go on with it")
    if folder.exists() and (not folder.is_dir() or _contents(folder)):
        raise InputError(f"{folder} already exists and is not an empty folder. Nothing was changed: choose another")


def create(folder: Path) -> None:
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created: {error.strerror}") from None


def write_run(run: SavedRun, folder: Path) -> None:
    """Write the finished run into `folder`. If that fails, the folder is left as it was."""
    results = dict(run.results)
    files: tuple[str, ...] = (*_FILES, _TRAINED_ON_FILE) if TRAINED_ON in results else _FILES
    files += _DOCUMENT_FILES if run.documents else ()
    for draft in [path for path in folder.iterdir() if any(is_draft(path, name) for name in _ENTRIES)]:
        draft.unlink()  # A process that was killed while it saved has left this.
    try:
        if TRAINED_ON in results:
            write_atomically(folder / _TRAINED_ON_FILE, results.pop(TRAINED_ON))
        write_atomically(folder / "taxonomy.tsv", dump_taxonomy(run.taxonomy))
        save_state(run.encoder, folder, "encoder")
        save_state(run.agent, folder, "agent")
        if run.documents:
            save_state(run.documents, folder, "documents")
        manifest = {
            "format_version": FORMAT_VERSION,
            "htc_gym_version": __version__,
            "config": run.config.model_dump(mode="json"),
            "derived_taxonomy": run.taxonomy.derived,
            "results": results,
            "sha256": {name: digest(folder / name) for name in files},
        }
        # Written last, so a folder that has it is whole.
        write_atomically(folder / "run.json", (json.dumps(manifest, indent=2) + "\n").encode())
    except BaseException:
        for name in () if is_finished(folder) else files:
            (folder / name).unlink(missing_ok=True)
        raise
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def read_manifest(path: Path, *tables: str) -> tuple[TrainConfig, dict[str, Any]]:
    """Read a run's JSON file, which must hold `format_version`, `config`, and an object under each key in `tables`."""
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION:
            manifest |= {key: dict(manifest[key]) for key in ("config", *tables)}
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade htc-gym")
    if version == 1:
        manifest["config"] = _FORMAT_1_SETTINGS | manifest["config"]
    return validate(TrainConfig, manifest["config"], f"{path} is damaged or from a newer htc-gym"), manifest


def read_run(folder: Path) -> SavedRun:
    if is_unfinished(folder):
        raise InputError(f"{folder} is an unfinished run. Finish it with its `htc-gym train` command and --resume")
    if not is_finished(folder):
        cause = "it has no run.json, so it is not a finished run" if folder.is_dir() else "no such run folder"
        raise InputError(f"{folder}: {cause}")
    config, manifest = read_manifest(folder / "run.json", "results", "sha256")
    has_hashes, has_documents = (name in manifest["sha256"] for name in (_TRAINED_ON_FILE, _DOCUMENT_FILES[0]))
    for name in _FILES + (_TRAINED_ON_FILE,) * has_hashes + _DOCUMENT_FILES * has_documents:
        if not (folder / name).is_file() or digest(folder / name) != manifest["sha256"].get(name):
            raise InputError(f"{folder / name} is missing or damaged: it does not match its checksum in run.json")
    if has_hashes:
        manifest["results"][TRAINED_ON] = (folder / _TRAINED_ON_FILE).read_bytes()
    taxonomy = load_taxonomy(folder / "taxonomy.tsv")
    taxonomy.derived = bool(manifest.get("derived_taxonomy"))
    encoder, agent = load_state(folder, "encoder"), load_state(folder, "agent")
    documents = load_state(folder, "documents") if has_documents else None
    return SavedRun(config, taxonomy, encoder, agent, manifest["results"], documents)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from its lock and from drafts."""
    return [path for path in folder.iterdir() if path.name != LOCK and not is_draft(path)]
