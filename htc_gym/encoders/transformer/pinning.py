"""Recording which model a name stands for, and what a sentence encoder's folder says about its use."""

from typing import Any, TypeVar

from htc_gym.encoders.transformer.hub import NO_LIMIT, describe_model
from htc_gym.encoders.transformer.model_files import checksums, find_commit, read_json
from htc_gym.encoders.transformer.options import EmbeddingOptions, ModelOptions, Pin
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log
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


def pinned(options: Options) -> Options:
    """Return the options with a record of the model as it is now, unless they hold one already."""
    if options.pinned is not None:
        return options
    model = options.source
    commit = find_commit(model, options.revision)
    record: dict[str, Any] = {"commit": commit, "sha256": checksums(model, commit)}
    if isinstance(options, EmbeddingOptions):
        try:
            record |= _sentence_settings(model, commit)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{model}: its sentence-transformers settings are damaged: {error!r}") from None
    return options.model_copy(update={"pinned": validate(Pin, record, model)})


def _sentence_settings(model: str, commit: str | None) -> dict[str, Any]:
    """Return the pooling, length and prefix that sentence-transformers would use. A plain model gives none."""
    listed = read_json(model, "modules.json", commit)
    if not (modules := {module["type"].rpartition(".")[2]: module["path"] for module in listed}):
        return {}
    pooling = read_json(model, f"{modules['Pooling']}/config.json", commit) if "Pooling" in modules else {}
    reading = read_json(model, "sentence_bert_config.json", commit)
    prompts = read_json(model, "config_sentence_transformers.json", commit)
    first, *others = _pooling_modes(pooling)

    ignored = [f"its {name} layer" for name in modules if name not in ("Transformer", "Pooling", "Normalize")]
    ignored += [f"{mode} pooling beside {first}" for mode in others]
    ignored += ["do_lower_case"] if reading.get("do_lower_case") else []
    ignored += [] if pooling.get("include_prompt", True) else ["include_prompt=false"]
    if ignored:
        log.warning("%s embeds otherwise here than in sentence-transformers. Left out: %s", model, ", ".join(ignored))

    # Newer folders leave the length to the tokenizer.
    length = reading.get("max_seq_length") or describe_model(model, commit)["longest"]
    prefix = prompts["prompts"][name] if (name := prompts.get("default_prompt_name")) else ""
    return {"pooling": first, "prefix": prefix} | ({"length": length} if length < NO_LIMIT else {})


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    named = config.get("pooling_mode") or flagged or "mean"
    ours = {name: mode for mode, names in _POOLINGS.items() for name in names}
    return [ours[name] for name in ([named] if isinstance(named, str) else named)]
