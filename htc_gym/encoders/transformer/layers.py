"""The layers of a model that is built as BERT is, which can therefore be run apart from one another."""

from typing import Any

from torch import Tensor

_LIKE_BERT = ("bert", "camembert", "electra", "roberta", "xlm-roberta")


def is_like_bert(config: Any) -> bool:
    return config.model_type in _LIKE_BERT and not config.is_decoder and config.hidden_act == "gelu"


def first_states(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Return the `(W, T, size)` states that the first layer reads."""
    states = model.embeddings(input_ids=inputs["input_ids"], token_type_ids=inputs.get("token_type_ids"))
    # A small ELECTRA has narrower word vectors than states.
    return model.embeddings_project(states) if hasattr(model, "embeddings_project") else states
