"""A BERT's layers with 8-bit matrix products, run on the CPU by ONNX Runtime, and when to prefer them to float32.

The graph is written straight from the weights, since exporting a model takes longer than embedding a small corpus.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.layers import is_like_bert, word_vectors
from htc_gym.utils.errors import require

# Padding costs no work here, and a large batch keeps all threads busy.
INT8_BATCH_TOKENS = 8192

_PURPOSE = "a model with precision=int8"
_RUNTIME_OPERATORS = ("DynamicQuantizeMatMul", "FastGelu", "MultiHeadAttention")
# A CPU without VNNI adds pairs of products in 16 bits, which larger weights could overflow.
_LARGEST_WEIGHT = 64
# A narrower model spends its time outside its matrix products.
_NARROWEST = 128
# A larger model's graph would pass ONNX's 2 GB.
_MOST_WEIGHTS = 1_500_000_000
# Rounding may move embeddings by this share of the squared distance between unrelated texts.
LARGEST_ERROR = 0.02

# Unrelated texts, on whose embeddings the rounding error is measured.
_PROBE_TEXTS = [
    "Garden hose",
    "Senior accountant, part time",
    "The parcel arrived two days late, and the lid of the kettle was cracked.",
    "Shares fell 3% on Tuesday after the central bank raised its rate for the second time this year.",
    "We align short reads to a reference genome, and report the variants that differ between the two samples.",
    "How do I reset my password?",
    "The visitors scored twice in the last ten minutes. Their coach said that the defence had won them the match.",
    "A history of church music in northern Europe, from the Reformation to the present day",
]
PROBE = Documents(_PROBE_TEXTS, _PROBE_TEXTS)


class Int8Layers:
    """Runs a model up to the end of its first `depth` layers, or of all.

    A product's input is scaled by its own range, so each window is run alone and its states do not depend on its batch.
    That also spares the padding. The windows are shared among as many threads as torch has.
    """

    def __init__(self, model: Any, depth: int | None = None) -> None:
        self._model = model
        self._depth = depth
        # ONNX Runtime reports its use to Microsoft unless this is set before it starts.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", "transformers", _PURPOSE)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It would plan the memory anew for each length of window.
        self._session = runtime.InferenceSession(
            _write_graph(model, depth),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # The fused kernel is slower than the two that it replaces.
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Int8Layers, (self._model, self._depth)  # A session cannot be pickled.

    @torch.no_grad()
    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the `(W, T, size)` states of a batch. Those of its padding are 0."""
        words = word_vectors(self._model, inputs).numpy()
        lengths = inputs["attention_mask"].sum(1).tolist()
        states = np.zeros((*words.shape[:2], self._model.config.hidden_size), np.float32)

        def run(row: int) -> None:
            length = lengths[row]
            (output,) = self._session.run(None, {"words": words[None, row, :length]})
            states[row, :length] = output[0]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(run, range(len(words))))
        return torch.from_numpy(states)


class _Graph:
    """An ONNX graph that is being written. Its values are known by their names."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "transformers", _PURPOSE)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def apply(self, operator: str, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [self._name_of(value) for value in inputs]
        output = f"value{len(self.nodes)}"
        domain = "com.microsoft" if operator in _RUNTIME_OPERATORS else ""
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def linear(self, states: str, layer: Any) -> str:
        """Each output's weights have their own scale, and no zero point."""
        scales = layer.weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        weights = (layer.weight.T / scales).round().to(torch.int8)
        return self.apply("DynamicQuantizeMatMul", states, weights, scales, "", layer.bias)

    def add_and_norm(self, states: str, residual: str, block: Any) -> str:
        total = self.apply("Add", self.linear(states, block.dense), residual)
        norm = block.LayerNorm
        return self.apply("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    def serialise(self, input_name: str, output_name: str) -> bytes:
        """Return the model that computes one of the graph's values from another, both the states of one window."""
        helper = self.onnx.helper
        shape = [1, "tokens", None]
        inputs = [helper.make_tensor_value_info(input_name, self.onnx.TensorProto.FLOAT, shape)]
        outputs = [helper.make_tensor_value_info(output_name, self.onnx.TensorProto.FLOAT, shape)]
        graph = helper.make_graph(self.nodes, "layers", inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()

    def _name_of(self, value: str | Tensor) -> str:
        """A tensor is added to the graph as a constant."""
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(value.detach().numpy(), name))
        return name


@torch.no_grad()
def _write_graph(model: Any, depth: int | None) -> bytes:
    graph = _Graph()
    states = "words"
    # In torch this product would round by the size of the batch, and the later rounding to 8 bits would magnify that.
    if hasattr(model, "embeddings_project"):
        projection = model.embeddings_project
        states = graph.apply("Add", graph.apply("MatMul", states, projection.weight.T), projection.bias)
    for layer in model.encoder.layer[:depth]:
        attention = layer.attention.self
        projected = [graph.linear(states, part) for part in (attention.query, attention.key, attention.value)]
        attended = graph.apply("MultiHeadAttention", *projected, num_heads=model.config.num_attention_heads)
        states = graph.add_and_norm(attended, states, layer.attention.output)
        # The tanh form of GELU takes half the time, and its error is far below that of the rounding.
        hidden = graph.apply("FastGelu", graph.linear(states, layer.intermediate.dense))
        states = graph.add_and_norm(hidden, states, layer.output)
    return graph.serialise("words", states)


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
    moved = np.square(exact - rounded).sum(1).mean()
    apart = 2 * exact.var(0, ddof=1).sum()
    return float(moved / max(apart, 1e-12))
