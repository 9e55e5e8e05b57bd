"""Choosing between int8 and float32 for a model that embeds on a CPU."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.layers import is_like_bert

# A narrower model spends its time outside its matrix products. A larger one's graph would pass ONNX's 2 GB.
_NARROWEST, _MOST_WEIGHTS = 128, 1_500_000_000
# Rounding may move embeddings by this share of the squared distance between unrelated texts.
LARGEST_ERROR = 0.02

_TEXTS = [
    "Garden hose",
    "Senior accountant, part time",
    "The parcel arrived two days late, and the lid of the kettle was cracked.",
    "Shares fell 3% on Tuesday after the central bank raised its rate for the second time this year.",
    "We align short reads to a reference genome, and report the variants that differ between the two samples.",
    "How do I reset my password?",
    "The visitors scored twice in the last ten minutes. Their coach said that the defence had won them the match.",
    "A history of church music in northern Europe, from the Reformation to the present day",
]
PROBE = Documents(_TEXTS, _TEXTS)


def gains_from_int8(config: Any) -> bool:
    """Whether the model can run in int8 here, and would be the faster for it."""
    if not (is_like_bert(config) and find_spec("onnxruntime") and find_spec("onnx")):
        return False
    size = config.hidden_size
    weights = config.num_hidden_layers * size * (4 * size + 2 * config.intermediate_size)
    return size >= _NARROWEST and weights <= _MOST_WEIGHTS


def rounding_error(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Return how far embeddings have moved, as a share of how far apart they are. Both are mean squared distances.

    A cosine would not do, since some models give all texts nearly the same direction.
    """
    return float(np.square(exact - rounded).sum(1).mean() / max(2 * exact.var(0, ddof=1).sum(), 1e-12))
