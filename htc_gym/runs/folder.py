"""The run folder, as docs/runs.md describes it."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htc_gym._version import __version__
from htc_gym.config.settings import TrainConfig
from htc_gym.io.output import PRIVATE_FOLDER, is_draft, write_atomically
from htc_gym.runs import migrate
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.migrate import FORMAT_VERSION
from htc_gym.runs.results import DataInfo, Results
from htc_gym.runs.store import State, load_state, save_state
from htc_gym.runs.taxonomy_file import dump_taxonomy, load_taxonomy
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

CHECKPOINTS = "checkpoints"
CURVES = "tensorboard"
LOCK = ".htc-gym.lock"
# A run's files are written in this folder inside its own, and are moved up once they are all there.
_STAGING = ".htc-gym.saving"
_TRAINED_ON_FILE = "trained_on.bin"
_FILES = ("taxonomy.tsv", "encoder.json", "encoder.safetensors", "agent.json", "agent.safetensors")
_DOCUMENT_FILES = ("documents.json", "documents.safetensors")
_ENTRIES = ("run.json", *_FILES, *_DOCUMENT_FILES, _TRAINED_ON_FILE, CHECKPOINTS, CURVES)


@dataclass(frozen=True)
class SavedRun:
    """The contents of a finished run. `Model` describes them."""

    config: TrainConfig
    taxonomy: Taxonomy
    encoder: State
    agent: State
    data_info: DataInfo = field(default_factory=DataInfo)
    results: Results = field(default_factory=Results)
    trained_on: np.ndarray | None = None
    documents: KeptDocuments | None = None


class Manifest(NamedTuple):
    """A run.json, or the settings.json of an unfinished run, in today's form."""

    config: TrainConfig
    version: int  # The format that it was written in
    entries: dict[str, Any]  # The whole file


def is_finished(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def is_unfinished(folder: Path) -> bool:
    """A user's own folder named `checkpoints` must not pass for a run's, which is deleted when the run is whole."""
    checkpoints = folder / CHECKPOINTS
    if is_finished(folder) or not checkpoints.is_dir():
        return False
    if settings_file(folder).is_file():
        return True
    # A run may have been killed while it wrote its settings.
    return _contents(folder) == [checkpoints] and not _contents(checkpoints)


def settings_file(folder: Path) -> Path:
    """Where an unfinished run keeps the settings that it began with."""
    return folder / CHECKPOINTS / "settings.json"


def run_files(folder: Path) -> list[Path]:
    """The files and folders that a run in `folder` may hold. Any others there are the user's."""
    return [folder / name for name in _ENTRIES]


def require_outside_runs(path: Path) -> None:
    """Refuse a path that is one of a run's files, or leads to one by symbolic links."""
    link_itself = Path(os.path.realpath(path.parent), path.name)
    target = Path(os.path.realpath(path))
    for entry in (link_itself, *link_itself.parents, target, *target.parents):
        if entry.name.lower() in _ENTRIES and _is_run(entry.parent):
            raise InputError(f"{path} is part of the run in {entry.parent}, which would be damaged. Write elsewhere")


def _is_run(folder: Path) -> bool:
    # Predictions may be named run.json too, so that file alone does not make a run.
    return (is_finished(folder) and (folder / "agent.safetensors").exists()) or is_unfinished(folder)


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
    names = list(_FILES)
    write_atomically(folder / "taxonomy.tsv", dump_taxonomy(run.taxonomy))
    save_state(run.encoder, folder, "encoder")
    save_state(run.agent, folder, "agent")
    if run.trained_on is not None:
        write_atomically(folder / _TRAINED_ON_FILE, run.trained_on.astype("<u8").tobytes())
        names.append(_TRAINED_ON_FILE)
    if run.documents is not None:
        save_state(run.documents.state, folder, "documents")
        names += _DOCUMENT_FILES
    # A reader of the file can tell by its keys whether there are test scores, and whether the run is an update.
    absent = {key for key in ("test", "update") if not getattr(run.results, key)}
    manifest = {
        "format_version": FORMAT_VERSION,
        "htc_gym_version": __version__,
        "config": run.config.model_dump(mode="json"),
        "derived_taxonomy": run.taxonomy.derived,
        "results": run.data_info.model_dump() | run.results.model_dump(exclude=absent),
        "sha256": {name: digest(folder / name) for name in names},
    }
    write_atomically(folder / "run.json", (json.dumps(manifest, indent=2) + "\n").encode())
    return names


def _unfinished_save(folder: Path) -> list[Path]:
    """What a save that failed or was killed has left in `folder`, in the order in which to delete it.

    A user may have a taxonomy.tsv too, so a file is ours only if the staged run.json has its checksum.
    """
    leftovers = [path for path in folder.iterdir() if any(is_draft(path, name) for name in _ENTRIES)]
    staging = folder / _STAGING
    if staging.is_symlink() or not staging.is_dir():
        return leftovers
    if (staging / "run.json").is_file() and not is_finished(folder):
        checksums = read_manifest(staging / "run.json", "sha256").entries["sha256"]
        moved = [path for path in run_files(folder) if path.is_file() and not (staging / path.name).exists()]
        leftovers += [path for path in moved if digest(path) == checksums.get(path.name)]
    return [*leftovers, staging]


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


def read_manifest(path: Path, *tables: str) -> Manifest:
    """Read a run's JSON file, which must hold `format_version`, `config`, and an object under each key in `tables`."""
    try:
        entries = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(entries["format_version"])
        if version <= FORMAT_VERSION:
            entries |= {key: dict(entries[key]) for key in ("config", *tables)}
            entries = migrate.migrate_manifest(entries, version)
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade htc-gym")
    config = validate(TrainConfig, entries["config"], f"{path} is damaged or from a newer htc-gym", stored=True)
    return Manifest(config, version, entries)


def read_run(folder: Path) -> SavedRun:
    """Read a finished run of any format, after checking each file against its checksum."""
    if is_unfinished(folder):
        raise InputError(f"{folder} is an unfinished run. Finish it with its `htc-gym train` command and --resume")
    if not is_finished(folder):
        cause = "it has no run.json, so it is not a finished run" if folder.is_dir() else "no such run folder"
        raise InputError(f"{folder}: {cause}")
    config, version, entries = read_manifest(folder / "run.json", "results", "sha256")
    checksums = entries["sha256"]
    _require_intact(folder, _FILES, checksums)

    taxonomy = load_taxonomy(folder / "taxonomy.tsv")
    taxonomy.derived = bool(entries.get("derived_taxonomy"))
    trained_on = None
    if _TRAINED_ON_FILE in checksums:
        _require_intact(folder, [_TRAINED_ON_FILE], checksums)
        trained_on = np.fromfile(folder / _TRAINED_ON_FILE, "<u8")
    documents = None
    if _DOCUMENT_FILES[0] in checksums:
        _require_intact(folder, _DOCUMENT_FILES, checksums)
        documents = KeptDocuments(migrate.migrate_documents(load_state(folder, "documents"), version), taxonomy)

    encoder = migrate.migrate_encoder(load_state(folder, "encoder"), config.encoder, version)
    agent = migrate.migrate_model(load_state(folder, "agent"), version)
    damaged = f"{folder / 'run.json'} is damaged"
    data_info = validate(DataInfo, entries["results"], damaged)
    results = validate(Results, entries["results"], damaged)
    return SavedRun(config, taxonomy, encoder, agent, data_info, results, trained_on, documents)


def _require_intact(folder: Path, names: Sequence[str], checksums: dict[str, str]) -> None:
    for name in names:
        if not (folder / name).is_file() or digest(folder / name) != checksums.get(name):
            raise InputError(f"{folder / name} is missing or damaged: it does not match its checksum in run.json")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contents(folder: Path) -> list[Path]:
    """What a folder holds, apart from its lock, drafts and what an unfinished save has left."""
    ours = [folder / LOCK, *_unfinished_save(folder)]
    return [path for path in folder.iterdir() if path not in ours and not is_draft(path)]
