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
from htc_gym.io.output import PRIVATE_FOLDER, is_draft, write_atomically
from htc_gym.runs import migrate
from htc_gym.runs.migrate_agents import migrate_agents
from htc_gym.runs.migrate_encoders import migrate_encoders
from htc_gym.runs.migrate_evidence import migrate_evidence
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

FORMAT_VERSION = 3
CHECKPOINTS, CURVES, LOCK = "checkpoints", "tensorboard", ".htc-gym.lock"
# A run's files are written in this folder inside its own, and are moved up once they are all there.
_STAGING = ".htc-gym.saving"
# The key in a run's results for the hashes of its training documents. They are too many for run.json.
TRAINED_ON = "trained_on"
_TRAINED_ON_FILE = "trained_on.bin"
# How a run of format 1 read its data, before these were settings. It must go on seeing the same splits and words.
_FORMAT_1_SETTINGS = {"split_by": "row", "blank_means_none": True, "join_sheets": False, "token_rules": 1}
# Up to format 2, every row counted as it stood, and no word stood for an empty level.
_FORMAT_2_SETTINGS = {"verdict_column": "none", "missing_value": [""]}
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
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be created: {error.strerror}") from None


def write_run(run: SavedRun, folder: Path) -> None:
    """Write the finished run into `folder`. If that fails, the folder is left as it was."""
    _discard_unfinished_save(folder)
    staging = folder / _STAGING
    staging.mkdir(PRIVATE_FOLDER)
    try:
        names = _write_files(run, staging)
        # run.json goes last, so a folder that has it is whole.
        for name in (*names, "run.json"):
            (staging / name).replace(folder / name)
    finally:
        _discard_unfinished_save(folder)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def _write_files(run: SavedRun, folder: Path) -> list[str]:
    """Write a run's files and then its run.json, and return the names of the former."""
    results = dict(run.results)
    names = list(_FILES)
    write_atomically(folder / "taxonomy.tsv", dump_taxonomy(run.taxonomy))
    save_state(run.encoder, folder, "encoder")
    save_state(run.agent, folder, "agent")
    if TRAINED_ON in results:
        write_atomically(folder / _TRAINED_ON_FILE, results.pop(TRAINED_ON))
        names.append(_TRAINED_ON_FILE)
    if run.documents:
        save_state(run.documents, folder, "documents")
        names += _DOCUMENT_FILES
    manifest = {
        "format_version": FORMAT_VERSION,
        "htc_gym_version": __version__,
        "config": run.config.model_dump(mode="json"),
        "derived_taxonomy": run.taxonomy.derived,
        "results": results,
        "sha256": {name: digest(folder / name) for name in names},
    }
    write_atomically(folder / "run.json", (json.dumps(manifest, indent=2) + "\n").encode())
    return names


def _unfinished_save(folder: Path) -> list[Path]:
    """What a save that failed or was killed has left in `folder`, in the order in which to delete it.

    A user may have a taxonomy.tsv too, so a file is ours only if the staged run.json has its checksum.
    """
    found = [path for path in folder.iterdir() if any(is_draft(path, name) for name in _ENTRIES)]
    staging = folder / _STAGING
    if staging.is_symlink() or not staging.is_dir():
        return found
    if (staging / "run.json").is_file() and not is_finished(folder):
        checksums = read_manifest(staging / "run.json", "sha256")[1]["sha256"]
        moved = [path for path in run_files(folder) if path.is_file() and not (staging / path.name).exists()]
        found += [path for path in moved if digest(path) == checksums.get(path.name)]
    return [*found, staging]


def _discard_unfinished_save(folder: Path) -> None:
    for path in _unfinished_save(folder):
        if path.name == _STAGING:
            shutil.rmtree(path)
        else:
            path.unlink()


def delete_run(folder: Path) -> None:
    """Delete a run, whole or half saved. Any files of the user's stay, and then so does the folder."""
    _discard_unfinished_save(folder)
    for path in (*run_files(folder), folder / LOCK):
        if path.is_file():
            path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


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
    if version <= 2:
        manifest["config"] = _FORMAT_2_SETTINGS | manifest["config"]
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
    version = int(manifest["format_version"])
    encoder = migrate_encoders(migrate_evidence(encoder, config, version), config, version)
    agent = migrate_agents(migrate.agent_state(agent, version), config, version)
    documents = load_state(folder, "documents") if has_documents else None
    return SavedRun(config, taxonomy, encoder, agent, manifest["results"], documents)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from its lock, drafts and what an unfinished save has left."""
    ours = [folder / LOCK, *_unfinished_save(folder)]
    return [path for path in folder.iterdir() if path not in ours and not is_draft(path)]
