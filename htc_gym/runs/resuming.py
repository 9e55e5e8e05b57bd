"""Starting a run so that it can be resumed, and checking that it is resumed as the same run."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htc_gym.config.layering import merge
from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus
from htc_gym.io.output import PRIVATE_FOLDER, write_atomically
from htc_gym.runs import folder
from htc_gym.runs.migrate import FORMAT_VERSION
from htc_gym.runs.taxonomy_file import load_taxonomy
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

# The settings that may differ when a run is resumed. They say where the data are, whose content is compared.
_MAY_CHANGE = ("device", "data", "taxonomy", "encoding")


def begin(out: Path, config: TrainConfig, corpus: Corpus, sources: Mapping[str, Any]) -> None:
    """Record the run's settings and the hashes of its data and other sources, or when resuming check the data."""
    path = folder.settings_file(out)
    if path.exists():
        require_same_data(out, folder.read_manifest(path).entries.get("corpus"), corpus)
    if _has_checkpoints(out):
        return
    if not folder.is_unfinished(out):
        folder.create(out)
    path.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": config.model_dump(mode="json"),
        "corpus": corpus.fingerprint,
        "label_texts": _label_texts_digest(corpus.taxonomy),
        "sources": sources,
    }
    write_atomically(path, json.dumps(manifest, indent=2).encode())


def recorded_sources(out: Path) -> dict[str, Any]:
    """The hashes of the sources that the run in `out` has learned from. Until its first checkpoint there are none."""
    if folder.is_finished(out):
        return folder.read_manifest(out / "run.json", "results").entries["results"].get("sources", {})
    if not _has_checkpoints(out):
        return {}
    return folder.read_manifest(folder.settings_file(out)).entries.get("sources", {})


def require_same_data(out: Path, fingerprint: object, corpus: Corpus) -> None:
    if fingerprint != corpus.fingerprint:
        raise InputError(f"{out} cannot be resumed: its data have changed. Train into a new folder")
    recorded = _recorded_label_texts(out)
    if recorded is not None and recorded != _label_texts_digest(corpus.taxonomy):
        raise InputError(
            f"{out} cannot be resumed: its labels' descriptions or synonyms have changed. Train into a new folder"
        )


def resumed_settings(out: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the run in `out` began with. `asked` may repeat them, and it is an error to change one."""
    path = _manifest_file(out)
    if not path.exists():
        return dict(asked)
    config = folder.read_manifest(path).config
    stored = config.model_dump(mode="json")
    wanted = validate(TrainConfig, asked).model_dump(mode="json")
    free = set(_MAY_CHANGE)
    if config.refit and folder.is_finished(out):
        free |= {"epochs", "rl_epochs"}  # It holds the epochs that dev chose, and not those that it began with.
    for key in asked:
        if key not in free and merge(stored, {key: wanted[key]})[key] != stored[key]:
            raise InputError(
                f"{out} was begun with {key}={stored[key]!r}, so it cannot be resumed with {wanted[key]!r}"
            )
    return stored | {key: asked[key] for key in _MAY_CHANGE if key in asked}


def _label_texts_digest(taxonomy: Taxonomy) -> str:
    """A hash of what training reads of the labels beyond what `Corpus.fingerprint` covers."""
    return hashlib.sha256(json.dumps([taxonomy.descriptions, taxonomy.synonyms]).encode()).hexdigest()


def _recorded_label_texts(out: Path) -> str | None:
    """None for a run that does not know them. A finished run has the texts themselves, in its taxonomy."""
    entries = folder.read_manifest(_manifest_file(out)).entries
    if "label_texts" in entries:
        return entries["label_texts"]
    return _label_texts_digest(load_taxonomy(out / "taxonomy.tsv"))


def _manifest_file(out: Path) -> Path:
    return out / "run.json" if folder.is_finished(out) else folder.settings_file(out)


def _has_checkpoints(out: Path) -> bool:
    return folder.settings_file(out).exists() and any((out / folder.CHECKPOINTS).rglob("*.safetensors"))
