"""The layers of a model that is built as BERT is, which can therefore be run apart from one another."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from htc_gym.utils.devices import mixed_precision
from htc_gym.utils.errors import InputError

_LIKE_BERT = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


def is_like_bert(config: Any) -> bool:
    return config.model_type in _LIKE_BERT and not config.is_decoder and config.hidden_act == "gelu"


def require_like_bert(model: Any, name: str, setting: str) -> None:
    if not is_like_bert(model.config):
        raise InputError(
            f"{setting} is for encoders that are built as BERT is ({', '.join(_LIKE_BERT)}), and {name} is not one"
        )


def word_vectors(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Return the tokens' vectors, with their positions and segments."""
    return model.embeddings(input_ids=inputs["input_ids"], token_type_ids=inputs.get("token_type_ids"))


def first_states(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Return the `(W, T, size)` states that the first layer reads."""
    states = word_vectors(model, inputs)
    # A small ELECTRA has narrower word vectors than states.
    return model.embeddings_project(states) if hasattr(model, "embeddings_project") else states


def run_layers(layers: Iterable[Any], states: Tensor, attended: Tensor) -> Tensor:
    """Pass `(W, T, size)` states through the layers. `attended` is bool `(W, T)`, and false for padding."""
    mask = (~attended[:, None, None]).float() * -1e9
    with mixed_precision(states.device):
        for layer in layers:
            states = layer.attention.output(_attend(layer.attention.self, states, mask), states)
            states = layer.output(layer.intermediate(states), states)
    return states.float()


def training_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 on a CPU that has instructions for it. Prediction does without, since it rounds by the batch."""
    found = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}  # An older torch may lack it
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and bool(found.get("avx512_bf16")))


def _attend(attention: Any, states: Tensor, mask: Tensor) -> Tensor:
    parts = (part(states) for part in (attention.query, attention.key, attention.value))
    heads = (part.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2) for part in parts)
    # A CPU's attention is slower in bfloat16, above all in its backward pass.
    query, key, value = (part.float() if part.is_cpu else part for part in heads)
    with torch.autocast("cpu", enabled=False):
        return scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
