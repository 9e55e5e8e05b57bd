"""The layers of a model that is built as BERT is, which can therefore be run apart from one another."""

from typing import Any

from torch import Tensor, nn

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


def run_layers(layers: nn.ModuleList, states: Tensor, attended: Tensor) -> Tensor:
    """Pass `(W, T, size)` states through the layers. `attended` is bool `(W, T)`, and false for padding."""
    mask = (~attended[:, None, None]).float() * -1e9  # Added to the scores, as every kind of attention allows
    with mixed_precision(states.device):
        for layer in layers:
            states = layer(states, attention_mask=mask)
    return states.float()
