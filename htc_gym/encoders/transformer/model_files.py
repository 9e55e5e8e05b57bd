"""The files of a model, in a folder or on the Hub, and their checksums. Only this module asks the Hub anything."""

import json
from pathlib import Path
from typing import Any

from htc_gym.encoders.transformer.hub import loading, local_folder
from htc_gym.encoders.transformer.options import ModelOptions
from htc_gym.runs.folder import digest
from htc_gym.utils.errors import InputError

# transformers loads the first of these that exists.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model")
EXTRA_TOKENS = ("added_tokens.json", "special_tokens_map.json")
# All that transformers reads besides the weights, as patterns.
_DESCRIPTION = ("config.json", "tokenizer*.json", "tekken.json", "vocab.*", "merges.txt", "*.model", *EXTRA_TOKENS)


def download_description(model: str, revision: str | None, *more: str) -> str | None:
    """Download a model's architecture, its tokenizer and any `more` files. Return the commit. A folder has none."""
    if Path(model).is_dir():
        return None
    with loading(model):
        from huggingface_hub import snapshot_download

        patterns = [*_DESCRIPTION, *more]
        snapshot = snapshot_download(model, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
    return Path(snapshot).name  # The Hub's cache keeps each commit in a folder of that name.


def find_file(model: str, name: str, commit: str | None = None) -> Path | None:
    """Return where one of a model's files is on disk, after downloading it if need be.

    None means that the model has no such file. If only the Hub could tell, and it cannot be reached, that is an error.
    """
    # Even for a cached file, `hf_hub_download` may send a request, to build its user agent.
    path = file_on_disk(model, name, commit)
    if path or Path(model).is_dir():
        return path
    with loading(model):
        from huggingface_hub import errors, hf_hub_download

        if _is_known_absent(model, name, commit):
            return None
        try:
            return Path(hf_hub_download(model, name, revision=commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError:
            raise InputError(
                f"{model} is only partly cached: the Hub cannot be reached to ask for its {name}. Run this once with "
                f"a network. If you know that the cached files are all that it has, give {local_folder(model, commit)} "
                "as the model"
            ) from None


def read_json(model: str, name: str, commit: str | None = None) -> Any:
    """Return the content of one of a model's JSON files, or an empty dict if there is none."""
    path = find_file(model, name, commit)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def checksums(model: str, commit: str | None = None) -> dict[str, str]:
    """Return the SHA-256 of the files of a model's weights, architecture and tokenizer, which it downloads."""
    names = ["config.json", "tokenizer_config.json"]
    names += ["tokenizer.json"] if find_file(model, "tokenizer.json", commit) else _VOCABULARIES
    names += _download_weights(model, commit)
    paths = {name: find_file(model, name, commit) for name in names}
    return {name: digest(path) for name, path in paths.items() if path}


def require_pinned_model(options: ModelOptions) -> None:
    """Have the model's files on disk, and refuse any that are not those that the run recorded.

    If the recorded files are all cached, the Hub is asked nothing.
    """
    model = options.source
    recorded = options.pinned.sha256 if options.pinned else {}
    if not recorded:
        _download_weights(model, download_description(model, options.commit))
        return
    if not all(file_on_disk(model, name, options.commit) for name in recorded):
        download_description(model, options.commit)
    paths = {name: find_file(model, name, options.commit) for name in recorded}
    changed = [name for name, path in paths.items() if path is None or digest(path) != recorded[name]]
    if changed:
        raise InputError(
            f"{model} is not the model that the run was trained with: it differs in {', '.join(changed)}. "
            "Give the folder of the right one with --model-folder, or model_folder= in Python"
        )


def file_on_disk(model: str, name: str, commit: str | None) -> Path | None:
    """Return one of a model's files if it is in its folder, or in the Hub's cache."""
    if Path(model).is_dir():
        path = Path(model, name)
        return path if path.is_file() else None
    with loading(model):
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(model, name, revision=commit)
    return Path(cached) if isinstance(cached, str) else None


def _download_weights(model: str, commit: str | None) -> list[str]:
    """Return the names of the files of weights that transformers would load, with any index of shards."""
    weights = next((name for name in _WEIGHTS if find_file(model, name, commit)), None)
    if weights is None:
        return []
    shards = read_json(model, weights, commit).get("weight_map", {}) if weights.endswith(".json") else {}
    return [name for name in [weights, *sorted(set(shards.values()))] if find_file(model, name, commit)]


def _is_known_absent(model: str, name: str, commit: str | None) -> bool:
    """The cache has a commit's list of files after `snapshot_download`. transformers leaves only a mark for a 404."""
    from huggingface_hub import _CACHED_NO_EXIST, errors, get_cached_repo_tree, try_to_load_from_cache

    try:
        return all(file.path != name for file in get_cached_repo_tree(model, revision=commit))
    except errors.CachedRepoTreeNotFoundError:
        return try_to_load_from_cache(model, name, revision=commit) is _CACHED_NO_EXIST
