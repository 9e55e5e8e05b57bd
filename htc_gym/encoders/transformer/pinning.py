"""Recording which model a name stands for, and what a sentence encoder's folder says about its use."""

from typing import Any, TypeVar

from htc_gym.encoders.transformer.hub import NO_LIMIT, describe_model
from htc_gym.encoders.transformer.model_files import (
    EXTRA_TOKENS,
    checksums,
    download_description,
    file_on_disk,
    read_json,
)
from htc_gym.encoders.transformer.options import EmbeddingOptions, ModelOptions, Pin
from htc_gym.runs.folder import digest
from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError
from htc_gym.utils.validation import validate

Options = TypeVar("Options", bound=ModelOptions)

# sentence-transformers' names for each way of pooling: the older flag, and the newer value of `pooling_mode`.
# Dividing by the root of the length gives the mean's direction, and embeddings have unit length.
_POOLINGS = {
    "cls": ("cls_token", "cls"),
    "max": ("max_tokens", "max"),
    "mean": ("mean_tokens", "mean_sqrt_len_tokens", "mean"),
    "weighted-mean": ("weightedmean_tokens", "weightedmean"),
    "last": ("lasttoken",),
}
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")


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
    for name in EXTRA_TOKENS:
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
    pooling = {}
    if "Pooling" in modules:
        name = f"{modules['Pooling']}/config.json"
        pooling = read_json(model, name, commit)
        if not file_on_disk(model, name, commit):
            raise InputError(f"{model} is incomplete: it lacks {name}, which says how to pool")
    reading = read_json(model, "sentence_bert_config.json", commit)
    general = read_json(model, "config_sentence_transformers.json", commit)
    description = describe_model(model, commit)
    modes = _pooling_modes(pooling)
    prompt_name = general.get("default_prompt_name")
    prompt = general["prompts"][prompt_name] if prompt_name else ""
    prefix = prompt if options.prefix is None else options.prefix

    unsupported = [f"its {kind} layer" for kind in modules if kind not in _SUPPORTED_MODULES]
    if len(modes) > 1 and options.pooling is None:
        unsupported.append(f"{' and '.join(modes)} pooling joined")
    if reading.get("do_lower_case") and not _lower_cases(description):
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
    length = reading.get("max_seq_length") or description["longest"]  # Newer folders leave it to the tokenizer.
    if length < NO_LIMIT:
        settings["length"] = length
    return settings


def _lower_cases(description: State) -> bool:
    from tokenizers import Tokenizer

    normalizer = Tokenizer.from_str(description["tokenizer"]).normalizer
    return normalizer is not None and normalizer.normalize_str("A").islower()


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    named = config.get("pooling_mode") or flagged or "mean"
    ours = {name: mode for mode, names in _POOLINGS.items() for name in names}
    return [ours[name] for name in ([named] if isinstance(named, str) else named)]
