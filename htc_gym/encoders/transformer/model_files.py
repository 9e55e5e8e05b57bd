"""The files of a model, in a folder or on the Hub, and the record of them that pins a run to that model.

The record holds checksums, and what a sentence encoder's folder says about its use. Only this module asks the Hub
anything.
"""

import json
from pathlib import Path
from typing import Any, TypeVar

from htc_gym.encoders.transformer.hub import NO_LIMIT, describe_model, loading, local_folder
from htc_gym.encoders.transformer.options import EmbeddingOptions, ModelOptions, Pin
from htc_gym.runs.folder import digest
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

Options = TypeVar("Options", bound=ModelOptions)

# transformers loads the first of these that exists.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_EXTRA_TOKENS = ("added_tokens.json", "special_tokens_map.json")
# All that transformers reads besides the weights, as patterns.
_DESCRIPTION = ("config.json", "tokenizer*.json", "tekken.json", "vocab.*", "merges.txt", "*.model", *_EXTRA_TOKENS)

# sentence-transformers' names for each way of pooling, as the older flag and the newer `pooling_mode`, and ours.
_POOLINGS = {
    "cls_token": "cls",
    "cls": "cls",
    "max_tokens": "max",
    "max": "max",
    "mean_tokens": "mean",
    "mean": "mean",
    # Dividing by the root of the length gives the mean's direction, and embeddings have unit length.
    "mean_sqrt_len_tokens": "mean",
    "weightedmean_tokens": "weighted-mean",
    "weightedmean": "weighted-mean",
    "lasttoken": "last",
}
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")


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
    if path is None:
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def checksums(model: str, commit: str | None = None) -> dict[str, str]:
    """Return the SHA-256 of the files of a model's weights, architecture and tokenizer, which it downloads."""
    names = ["config.json", "tokenizer_config.json"]
    if find_file(model, "tokenizer.json", commit):
        names.append("tokenizer.json")
    else:
        names += _VOCABULARIES
    names += _download_weights(model, commit)
    paths = {name: find_file(model, name, commit) for name in names}
    return {name: digest(path) for name, path in paths.items() if path}


def require_pinned_model(options: ModelOptions) -> None:
    """Have the model's files on disk, and refuse any that are not those that the run recorded.

    If the recorded files are all cached, the Hub is asked nothing.
    """
    model = options.source
    if options.pinned is None or not options.pinned.sha256:
        commit = download_description(model, options.commit)
        _download_weights(model, commit)
        return
    recorded = options.pinned.sha256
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
    names = [weights]
    if weights.endswith(".json"):
        shard_of_weight = read_json(model, weights, commit).get("weight_map", {})
        names += sorted(set(shard_of_weight.values()))
    return [name for name in names if find_file(model, name, commit)]


def _is_known_absent(model: str, name: str, commit: str | None) -> bool:
    """Whether the Hub's cache shows that the model has no such file.

    The cache has a commit's list of files after `snapshot_download`. transformers leaves only a mark for a 404.
    """
    from huggingface_hub import _CACHED_NO_EXIST, errors, get_cached_repo_tree, try_to_load_from_cache

    try:
        return all(file.path != name for file in get_cached_repo_tree(model, revision=commit))
    except errors.CachedRepoTreeNotFoundError:
        return try_to_load_from_cache(model, name, revision=commit) is _CACHED_NO_EXIST


def pinned(options: Options) -> Options:
    """Return the options with a record of the model as it is now, unless they hold one already.

    The model is downloaded, and one that cannot be run as it was published is refused.
    """
    if options.pinned is not None:
        return options
    model = options.source
    commit = download_description(model, options.revision, "modules.json")
    record: dict[str, Any] = {"commit": commit}
    try:
        if file_on_disk(model, "modules.json", commit):
            _require_transformer(model, _modules(model, commit))
        if isinstance(options, EmbeddingOptions):
            record |= _sentence_settings(options, commit)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{model}: its sentence-transformers settings are damaged: {error!r}") from None
    record["sha256"] = checksums(model, commit)
    for name in _EXTRA_TOKENS:
        path = file_on_disk(model, name, commit)
        if path:
            record["sha256"][name] = digest(path)
    return options.model_copy(update={"pinned": validate(Pin, record, model)})


def _modules(model: str, commit: str | None) -> dict[str, str]:
    """Return the subfolder of each sentence-transformers module, by its class. A model's own class keeps its prefix."""
    modules = {}
    for module in read_json(model, "modules.json", commit):
        kind = module["type"]
        if kind.startswith("sentence_transformers."):
            kind = kind.rpartition(".")[2]
        modules[kind] = module["path"]
    return modules


def _require_transformer(model: str, modules: dict[str, str]) -> None:
    """Refuse static embeddings and the like, for which transformers would only report a missing file."""
    if modules and not any(kind.endswith("Transformer") and not path for kind, path in modules.items()):
        raise InputError(
            f"{model} cannot be run as it was published: it is made of {', '.join(modules)}, with no transformer at "
            "the top of its folder. Choose another, such as sentence-transformers/all-MiniLM-L6-v2"
        )


def _sentence_settings(options: EmbeddingOptions, commit: str | None) -> dict[str, Any]:
    """Return the pooling, length and prefix that sentence-transformers would use. A plain model gives none."""
    model = options.source
    modules = _modules(model, commit)
    if not modules:
        return {}
    pooling = _pooling_config(model, modules, commit)
    tokenizing = read_json(model, "sentence_bert_config.json", commit)
    general = read_json(model, "config_sentence_transformers.json", commit)
    description = describe_model(model, commit)
    modes = _pooling_modes(pooling)
    prompt_name = general.get("default_prompt_name")
    prompt = general["prompts"][prompt_name] if prompt_name else ""
    prefix = prompt if options.prefix is None else options.prefix

    unsupported = [f"its {kind} layer" for kind in modules if kind not in _SUPPORTED_MODULES]
    if len(modes) > 1 and options.pooling is None:
        unsupported.append(f"{' and '.join(modes)} pooling joined")
    if tokenizing.get("do_lower_case") and not _lower_cases(description):
        unsupported.append("do_lower_case")
    if prefix and not pooling.get("include_prompt", True):
        unsupported.append("include_prompt=false")
    if general.get("truncate_dim"):
        unsupported.append("truncate_dim")
    if unsupported:
        raise InputError(
            f"{model} cannot be run as it was published. Not supported: {', '.join(unsupported)}. "
            "Choose another, such as sentence-transformers/all-MiniLM-L6-v2"
        )

    settings = {"pooling": modes[0], "prefix": prompt}
    # Newer folders leave the length to the tokenizer.
    length = tokenizing.get("max_seq_length") or description["longest"]
    if length < NO_LIMIT:
        settings["length"] = length
    return settings


def _lower_cases(description: State) -> bool:
    from tokenizers import Tokenizer

    normalizer = Tokenizer.from_str(description["tokenizer"]).normalizer
    return normalizer is not None and normalizer.normalize_str("A").islower()


def _pooling_config(model: str, modules: dict[str, str], commit: str | None) -> dict[str, Any]:
    if "Pooling" not in modules:
        return {}
    name = f"{modules['Pooling']}/config.json"
    config = read_json(model, name, commit)
    if not file_on_disk(model, name, commit):
        raise InputError(f"{model} is incomplete: it lacks {name}, which says how to pool")
    return config


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """Return our names for the ways of pooling that a Pooling module joins. The default is the mean."""
    names = config.get("pooling_mode")
    if not names:
        flags = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
        names = [flag.removeprefix("pooling_mode_") for flag in flags]
    if not names:
        return ["mean"]
    if isinstance(names, str):
        names = [names]
    return [_POOLINGS[name] for name in names]
