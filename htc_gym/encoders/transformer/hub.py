"""Getting a model from Hugging Face or a folder, and building it again from a run alone. No model's own code runs."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from htc_gym.runs.store import State
from htc_gym.utils.errors import InputError, require

_NO_LIMIT = 10**6
_ATTENTION_DROPOUTS = ("attention_probs_dropout_prob", "attention_dropout")


def describe_model(name: str) -> State:
    """Return all of a model but its weights: the tokenizer, the architecture and the longest input that it takes."""
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{name} is an encoder-decoder. Choose an encoder, such as google-bert/bert-base-uncased")
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer that can be used: it needs a tokenizer.json or a vocabulary file")
    positions = getattr(config, "max_position_embeddings", _NO_LIMIT)
    return {
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "config": json.loads(config.to_json_string(use_diff=False)),
        "longest": min(tokenizer.model_max_length, positions if positions > 0 else _NO_LIMIT),
        "segments": "token_type_ids" in tokenizer.model_input_names and getattr(config, "type_vocab_size", 0) > 1,
        "pad": tokenizer.pad_token_id or 0,
    }


def pretrained_model(name: str) -> Any:
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        # Dropping attention weights rules out the fused kernel on a CPU, which nearly doubles the time to train.
        config.update({key: 0.0 for key in _ATTENTION_DROPOUTS if hasattr(config, key)})
        return transformers.AutoModel.from_pretrained(name, config=config, trust_remote_code=False, dtype=torch.float32)


def blank_model(description: State) -> Any:
    """The architecture, for saved weights to be loaded into."""
    transformers = require("transformers", "transformers", "a transformer encoder")
    # These keys can name code to fetch, and a run folder may come from anyone.
    config = {
        key: value
        for key, value in description["config"].items()
        if not key.startswith("_") and not key.endswith(("implementation", "auto_map", "quantization_config"))
    }
    config = transformers.AutoConfig.for_model(**config)
    return transformers.AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Quietly, since the report of a checkpoint's unused heads reads like an error."""
    transformers = require("transformers", "transformers", name)
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot load the model {name!r}. Check the name and the network, or give a folder that holds "
            f"the model. Hugging Face said: {str(error).strip().splitlines()[0]}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
