"""Loading a model that is on disk, and building it again from a run alone. No fetched code runs.

transformers is only ever given a folder. Given a name, it asks the Hub for chat templates at each load, and asks a
service to convert weights that are not safetensors.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError

from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError, is_out_of_memory, require
from htc_gym.utils.progress import list_first_few

NO_LIMIT = 10**6
_ATTENTION_DROPOUTS = ("attention_probs_dropout_prob", "attention_dropout")
# A model's config.json may name attention and expert kernels on the Hub. These choose torch's own instead.
_OWN_CODE_ONLY = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}
# These architectures download a kernel as they are built wherever there is CUDA, and no argument stops them.
_FETCH_KERNELS = ("mra", "rwkv", "yoso")
_LOAD_ERRORS = (OSError, ValueError, ImportError, RuntimeError, EOFError, SafetensorError, UnpicklingError)


def local_folder(name: str, commit: str | None) -> Path:
    """Return the folder of a model that is on disk already. For a name on the Hub, that is in the Hub's cache."""
    if Path(name).is_dir():
        return Path(name)
    with loading(name):
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(name, revision=commit, allow_patterns="config.json", local_files_only=True))


def describe_model(name: str, commit: str | None = None) -> State:
    """Return all of a model but its weights: the tokenizer, the architecture and the longest input that it takes."""
    folder = local_folder(name, commit)
    config = _read_config(name, folder)
    with loading(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{name} is an encoder-decoder. Choose an encoder, such as google-bert/bert-base-uncased")
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer that can be used: it needs a tokenizer.json or a vocabulary file")
    has_segments = "token_type_ids" in tokenizer.model_input_names and getattr(config, "type_vocab_size", 0) > 1
    description = {
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "config": json.loads(config.to_json_string(use_diff=False)),
        "segments": has_segments,
        "pad": tokenizer.pad_token_id or 0,
    }
    _refuse_fetched_kernels(config)
    with loading(name), torch.device("meta"):
        positions = _usable_positions(transformers.AutoModel.from_config(config, **_OWN_CODE_ONLY))
    return description | {"longest": min(tokenizer.model_max_length, positions)}


def pretrained_model(name: str, commit: str | None = None) -> Any:
    """Return the model with its weights. A checkpoint that lacks any which the model computes with is refused."""
    folder = local_folder(name, commit)
    config = _read_config(name, folder)
    _refuse_fetched_kernels(config)
    # Dropping attention weights rules out the fused kernel on a CPU, which nearly doubles the time to train.
    config.update({key: 0.0 for key in _ATTENTION_DROPOUTS if hasattr(config, key)})
    with loading(name) as transformers:
        model, report = transformers.AutoModel.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_kernels=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # So that the report names them. transformers' own error does not.
            **_OWN_CODE_ONLY,
        )
    _require_all_weights(name, report)
    return model


def blank_model(description: State) -> Any:
    """Return the architecture, for saved weights to be loaded into."""
    transformers = require("transformers", "transformers", "a transformer encoder")
    settings = {key: value for key, value in description["config"].items() if not _may_name_code(key)}
    config = transformers.AutoConfig.for_model(**settings)
    _refuse_fetched_kernels(config)
    return transformers.AutoModel.from_config(config, dtype=torch.float32, **_OWN_CODE_ONLY)


@torch.no_grad()
def is_causal(model: Any) -> bool:
    """Whether the first token's state ignores what follows it. No setting says so for every architecture."""
    vocabulary_size = model.get_input_embeddings().weight.shape[0]
    ids = torch.full((2, 8), vocabulary_size // 2, device=model.device)
    ids[1, 1:] += 1  # The two inputs share only their first token.
    first = model(input_ids=ids[:1]).last_hidden_state[0, 0]
    second = model(input_ids=ids[1:]).last_hidden_state[0, 0]
    return torch.allclose(first, second, rtol=0, atol=1e-6)


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """Yield the transformers module, and turn a failure to load the model into an `InputError`.

    Its log is silenced meanwhile, since the report of a checkpoint's unused heads reads like an error.
    """
    transformers = require("transformers", "transformers", name)
    from huggingface_hub.utils import httpx

    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    shows_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (*_LOAD_ERRORS, httpx.HTTPError) as error:
        if is_out_of_memory(error):
            raise
        advice = "Check its files" if Path(name).is_dir() else "Check the name and the network"
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot load the model {name!r}. {advice}, or give a folder that holds the model. "
            "If a run's model has moved, --model-folder says where to, or model_folder= in Python. "
            f"Hugging Face said: {cause}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def _may_name_code(key: str) -> bool:
    """Whether a key of a model's config can name code to fetch. A run folder may come from anyone."""
    return key.startswith("_") or key.endswith(("implementation", "auto_map", "quantization_config"))


def _read_config(name: str, folder: Path) -> Any:
    with loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.name_or_path = name  # transformers chooses some tokenizers by the model's name on the Hub.
    return config


def _require_all_weights(name: str, report: dict[str, Any]) -> None:
    """transformers draws the weights that it could not load at random, and others at each load."""
    # No pooler is ever used, and checkpoints of masked language models have none.
    missing = sorted(key for key in report["missing_keys"] if "pooler" not in key.split("."))
    if missing:
        message = f"{name} lacks {len(missing)} of the weights that its config.json needs: {list_first_few(missing)}"
        if report["unexpected_keys"]:
            message += f". It has others in their place: {list_first_few(sorted(report['unexpected_keys']))}"
        raise InputError(f"{message}. Save the plain model with save_pretrained, and not a compiled or wrapped one")
    mismatched = sorted(key for key, _, _ in report["mismatched_keys"])
    if mismatched:
        raise InputError(
            f"{name} has {len(mismatched)} weights of other shapes than its config.json gives: "
            f"{list_first_few(mismatched)}"
        )


def _usable_positions(model: Any) -> int:
    """Return the most tokens that the model has positions for."""
    positions = getattr(model.config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return NO_LIMIT
    embeddings = getattr(model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    if padding is None:
        return positions
    # RoBERTa and its relatives number tokens from just after the padding row of their position table.
    return positions - padding - 1


def _refuse_fetched_kernels(config: Any) -> None:
    name = config.name_or_path or "the model"
    if getattr(config, "quantization_config", None) or getattr(config.get_text_config(), "quantization_config", None):
        raise InputError(f"{name} is quantised, for which transformers may fetch kernel code. Choose one that is not")
    if config.model_type in _FETCH_KERNELS and torch.cuda.is_available():
        raise InputError(
            f"{name} is a {config.model_type} model, for which transformers fetches kernel code on a machine with "
            "CUDA. Choose another, or hide the GPU with CUDA_VISIBLE_DEVICES="
        )
