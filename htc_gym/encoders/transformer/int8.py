"""A BERT's layers with 8-bit matrix products, run on the CPU by ONNX Runtime.

The graph is written straight from the weights, since exporting a model takes longer than embedding a small corpus.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from htc_gym.encoders.transformer.layers import word_vectors
from htc_gym.utils.errors import require

# Padding costs no work here, and a large batch keeps all threads busy.
INT8_BATCH_TOKENS = 8192

_PURPOSE = "a model with precision=int8"
_RUNTIME_OPERATORS = ("DynamicQuantizeMatMul", "FastGelu", "MultiHeadAttention")
# A CPU without VNNI adds pairs of products in 16 bits, which larger weights could overflow.
_LARGEST_WEIGHT = 64


class Int8Layers:
    """Runs a model up to the end of its first `depth` layers, or of all.

    A product's input is scaled by its own range, so each window is run alone and its states do not depend on its batch.
    That also spares the padding. The windows are shared among as many threads as torch has.
    """

    def __init__(self, model: Any, depth: int | None = None) -> None:
        self._model, self._depth = model, depth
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
        words, lengths = word_vectors(self._model, inputs).numpy(), inputs["attention_mask"].sum(1).tolist()
        states = np.zeros((*words.shape[:2], self._model.config.hidden_size), np.float32)

        def run(row: int) -> None:
            states[row, : lengths[row]] = self._session.run(None, {"words": words[None, row, : lengths[row]]})[0][0]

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
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output, domain = f"value{len(self.nodes)}", "com.microsoft" if operator in _RUNTIME_OPERATORS else ""
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def linear(self, states: str, layer: Any) -> str:
        """Each output's weights have their own scale, and no zero point."""
        scales = layer.weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        weights = (layer.weight.T / scales).round().to(torch.int8)
        return self.apply("DynamicQuantizeMatMul", states, weights, scales, "", layer.bias)

    def add_and_norm(self, states: str, residual: str, block: Any) -> str:
        total, norm = self.apply("Add", self.linear(states, block.dense), residual), block.LayerNorm
        return self.apply("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    def _constant(self, tensor: Tensor) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(tensor.detach().numpy(), name))
        return name


@torch.no_grad()
def _write_graph(model: Any, depth: int | None) -> bytes:
    graph, states, config = _Graph(), "words", model.config
    # In torch this product would round by the size of the batch, and the later rounding to 8 bits would magnify that.
    if projection := getattr(model, "embeddings_project", None):
        states = graph.apply("Add", graph.apply("MatMul", states, projection.weight.T), projection.bias)
    for layer in model.encoder.layer[:depth]:
        own = layer.attention.self
        projected = [graph.linear(states, part) for part in (own.query, own.key, own.value)]
        attended = graph.apply("MultiHeadAttention", *projected, num_heads=config.num_attention_heads)
        states = graph.add_and_norm(attended, states, layer.attention.output)
        # The tanh form of GELU takes half the time, and its error is far below that of the rounding.
        hidden = graph.apply("FastGelu", graph.linear(states, layer.intermediate.dense))
        states = graph.add_and_norm(hidden, states, layer.output)

    helper, shape = graph.onnx.helper, [1, "tokens", None]
    ends = [[helper.make_tensor_value_info(name, graph.onnx.TensorProto.FLOAT, shape)] for name in ("words", states)]
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    written = helper.make_graph(graph.nodes, "layers", *ends, graph.constants)
    return helper.make_model(written, opset_imports=versions, ir_version=9).SerializeToString()
