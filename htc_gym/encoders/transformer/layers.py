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
    if hasattr(model, "embeddings_project"):
        return model.embeddings_project(states)
    return states


def run_layers(layers: Iterable[Any], states: Tensor, attended: Tensor) -> Tensor:
    """Pass `(W, T, size)` states through the layers. `attended` is bool `(W, T)`, and false for padding."""
    additive_mask = (~attended[:, None, None]).float() * -1e9
    with mixed_precision(states.device):
        for layer in layers:
            context = _attend(layer.attention.self, states, additive_mask)
            states = layer.attention.output(context, states)
            states = layer.output(layer.intermediate(states), states)
    return states.float()


def training_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 on a CPU that has instructions for it. Prediction does without, since it rounds by the batch."""
    # An older torch lacks `get_capabilities`.
    has_bfloat16 = hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and has_bfloat16)


def _attend(attention: Any, states: Tensor, mask: Tensor) -> Tensor:
    def heads_of(projection: Any) -> Tensor:
        heads = projection(states).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        # A CPU's attention is slower in bfloat16, above all in its backward pass.
        return heads.float() if heads.is_cpu else heads

    query = heads_of(attention.query)
    key = heads_of(attention.key)
    value = heads_of(attention.value)
    with torch.autocast("cpu", enabled=False):
        return scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
