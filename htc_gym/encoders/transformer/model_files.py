"""The files of a model, in a folder or on the Hub, and their checksums."""

import json
from pathlib import Path
from typing import Any

from htc_gym.encoders.transformer.hub import loading
from htc_gym.encoders.transformer.options import ModelOptions
from htc_gym.runs.folder import digest
from htc_gym.utils.errors import InputError

# transformers loads the first of these that exists.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model")


def find_file(model: str, name: str, commit: str | None = None) -> Path | None:
    """Return where one of a model's files is on disk, after downloading it if need be. None if there is none."""
    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    with loading(model) as transformers:
        found = transformers.utils.cached_file(
            model, name, revision=commit, _raise_exceptions_for_missing_entries=False
        )
    return Path(found) if found else None


def read_json(model: str, name: str, commit: str | None = None) -> Any:
    """Return the content of one of a model's JSON files, or an empty dict if there is none."""
    path = find_file(model, name, commit)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def find_commit(model: str, revision: str | None) -> str | None:
    """Return the commit that a revision on the Hub stands for now. A folder has none."""
    config = None if Path(model).is_dir() else find_file(model, "config.json", revision)
    return config.parent.name if config else None  # The Hub's cache keeps each commit in a folder of that name.


def checksums(model: str, commit: str | None = None) -> dict[str, str]:
    """Return the SHA-256 of each file that decides the model's output: its weights, architecture and tokenizer."""
    names = ["config.json", "tokenizer_config.json"]
    names += ["tokenizer.json"] if find_file(model, "tokenizer.json", commit) else _VOCABULARIES
    if weights := next((name for name in _WEIGHTS if find_file(model, name, commit)), None):
        shards = read_json(model, weights, commit).get("weight_map", {}) if weights.endswith(".json") else {}
        names += [weights, *sorted(set(shards.values()))]
    return {name: digest(path) for name in names if (path := find_file(model, name, commit))}


def require_pinned_model(options: ModelOptions) -> None:
    """Refuse a model whose files are not those that the run recorded."""
    if not (options.pinned and options.pinned.sha256):
        return
    found = checksums(options.source, options.commit)
    if changed := [name for name, recorded in options.pinned.sha256.items() if found.get(name) != recorded]:
        raise InputError(
            f"{options.source} is not the model that the run was trained with: it differs in {', '.join(changed)}. "
            "Give the folder of the right one with --model-folder, or model_folder= in Python"
        )
