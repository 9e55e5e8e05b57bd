"""Starting a run so that it can be resumed, and checking that it is resumed as the same run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htc_gym.config.layering import merge
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.formats.output import write_atomically
from htc_gym.runs import folder
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

# The settings that may differ when a run is resumed. They say where the data are, whose content is compared.
_MAY_CHANGE = ("device", "data", "taxonomy", "encoding")


def begin(out: Path, config: TrainConfig, corpus: Corpus) -> None:
    """Record the run's settings and data fingerprint in `out`, or when resuming check the data against that record."""
    path = _settings_file(out)
    if path.exists():
        require_same_data(out, folder.read_manifest(path)[1].get("corpus"), corpus)
        return
    if not folder.is_unfinished(out):
        folder.create(out)
    path.parent.mkdir(exist_ok=True)
    note = {"format_version": folder.FORMAT_VERSION, "config": config.model_dump(mode="json")}
    write_atomically(path, json.dumps(note | {"corpus": corpus.fingerprint}, indent=2).encode())


def require_same_data(out: Path, fingerprint: object, corpus: Corpus) -> None:
    if fingerprint != corpus.fingerprint:
        raise InputError(f"{out} cannot be resumed: its data have changed. Train into a new folder")


def resumed_settings(out: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the run in `out` began with. `asked` may repeat them, and it is an error to change one."""
    path = out / "run.json" if folder.is_finished(out) else _settings_file(out)
    if not path.exists():
        return dict(asked)
    config = folder.read_manifest(path)[0]
    stored, wanted = config.model_dump(mode="json"), validate(TrainConfig, asked).model_dump(mode="json")
    # A refitted run holds the epochs that dev chose, and not those that it began with.
    free = (*_MAY_CHANGE, "epochs", "rl_epochs") if config.refit and folder.is_finished(out) else _MAY_CHANGE
    for key in asked:
        if key not in free and merge(stored, {key: wanted[key]})[key] != stored[key]:
            raise InputError(
                f"{out} was begun with {key}={stored[key]!r}, so it cannot be resumed with {wanted[key]!r}"
            )
    return stored | {key: asked[key] for key in _MAY_CHANGE if key in asked}


def _settings_file(out: Path) -> Path:
    return out / folder.CHECKPOINTS / "settings.json"
