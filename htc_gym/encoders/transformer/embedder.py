"""Document embeddings from a frozen Hugging Face encoder, and `frozen:MODEL`, whose features they are."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, in_parts
from htc_gym.encoders.cache import cached, encoders_digest, model_version
from htc_gym.encoders.transformer.hub import describe_model, is_causal, pretrained_model
from htc_gym.encoders.transformer.int8 import (
    INT8_BATCH_TOKENS,
    LARGEST_ERROR,
    PROBE,
    Int8Layers,
    gains_from_int8,
    rounding_error,
)
from htc_gym.encoders.transformer.layers import require_like_bert
from htc_gym.encoders.transformer.model_files import pinned, require_pinned_model
from htc_gym.encoders.transformer.options import EmbeddingOptions, Pin, TuningOptions
from htc_gym.encoders.transformer.windows import Batch, Windows, batch_tokens, group_by_tokens
from htc_gym.runs.store import State
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.devices import mixed_precision, resolve_device
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log, track


class Embedder:
    """The last layer's states, pooled and at unit length. Special tokens count, as in sentence-transformers.

    Args:
        options: The model. What they leave unset is taken from their record of its folder.
        window: The tokens read at once, with the special ones. None is the model's own length.
        overlap: The tokens that neighbouring windows share. None is an eighth of a window.
        whole: Whether to read on past the first window.
    """

    def __init__(
        self, options: EmbeddingOptions, window: int | None, overlap: int | None, whole: bool, device: torch.device
    ) -> None:
        pin = options.pinned or Pin()
        self._options = options
        self._window = window or pin.length
        self._overlap = overlap
        self._whole = whole
        self._device = device
        self._pooling = options.pooling or pin.pooling
        self._prefix = pin.prefix if options.prefix is None else options.prefix
        self.precision = options.precision or pin.precision
        if device.type != "cpu":
            self.precision = "float32"
        self._loaded: tuple[Windows, Any] | None = None
        self._int8: Int8Layers | None = None

    def embed_cached(self, documents: Documents) -> np.ndarray:
        """Return what `embed` does, from the cache if it is there."""

        def compute() -> dict[str, np.ndarray]:
            log.info("Embedding %s documents with %s", f"{len(documents):,}", self._options.source)
            return {"embeddings": in_parts(self.embed, documents, "embedding")}

        return cached("embeddings", self.cache_key(documents), compute)["embeddings"]

    def cache_key(self, documents: Documents) -> list[Any]:
        """Return all that decides what the model makes of these documents."""
        options = self._options
        model: object
        if options.pinned and options.pinned.sha256:
            model = options.pinned.sha256
        else:
            model = [model_version(options.source), options.commit]
        settings = [encoders_digest(), model, self._window, self._overlap, self._whole, self._pooling, self._prefix]
        return [*settings, self.precision, documents.fingerprint]

    @torch.no_grad()
    def embed(self, documents: Documents) -> np.ndarray:
        """Return `(N, size)` embeddings."""
        windows, model = self.load()
        limit = None if self._whole else windows.size
        if not self._whole and documents.text_pairs:
            documents = Documents(documents.ids, documents.full_texts())
        ids = list(windows.tokenize(documents, limit))
        embeddings = np.zeros((len(ids), model.config.hidden_size), np.float32)
        order = np.argsort([-len(row) for row in ids], kind="stable")
        # Documents of about one length, as many as fill a batch. A long one is a group alone, in several batches.
        tokens = INT8_BATCH_TOKENS if self._int8 else batch_tokens(self._device)
        groups = group_by_tokens(order, [len(ids[row]) + 2 for row in order], tokens)
        for rows in track(groups, "embedding"):
            batches = windows.batches([ids[row] for row in rows], 2 * tokens, self._device)
            embeddings[rows] = self._embed_group(model, batches, len(rows)).cpu().numpy()
        return embeddings

    def load(self) -> tuple[Windows, Any]:
        """Load the model, once. It must be the one that the options record."""
        if self._loaded is not None:
            return self._loaded
        name = self._options.source
        commit = self._options.commit
        require_pinned_model(self._options)
        windows = Windows(describe_model(name, commit), self._window, self._overlap, self._prefix)
        model = pretrained_model(name, commit).eval()
        if self._pooling == "cls" and is_causal(model):
            raise InputError(
                f"{name} is a causal model, whose first token has seen nothing. "
                "Set encoder_options.pooling to last or mean"
            )
        if isinstance(self._options, TuningOptions) and self._options.fine_tune:
            require_like_bert(model, name, "fine_tune")  # Here, and not after the corpus has been embedded
        if self.precision == "int8":
            require_like_bert(model, name, "precision=int8")
            self._int8 = Int8Layers(model)
        self._loaded = (windows, model.to(self._device))
        return self._loaded

    def try_int8(self) -> None:
        """Change to int8 if that is faster here, and barely moves the embeddings of a few fixed texts."""
        if self._device.type != "cpu":
            return
        _, model = self.load()
        if not gains_from_int8(model.config):
            return
        exact = self.embed(PROBE)
        self._int8 = Int8Layers(model)
        if rounding_error(exact, self.embed(PROBE)) <= LARGEST_ERROR:
            self.precision = "int8"
        else:
            log.info("%s loses too much in int8, so it runs in float32", self._options.source)
            self._int8 = None

    def _embed_group(self, model: Any, batches: Iterable[Batch], documents: int) -> Tensor:
        """Return the embeddings of some documents, given all of their windows."""
        start = -torch.inf if self._pooling == "max" else 0.0
        pooled = torch.full((documents, model.config.hidden_size), start, device=self._device)
        for batch in batches:
            self._pool(self._last_states(model, batch).float(), batch, pooled)
        pooled = pooled.masked_fill(pooled == -torch.inf, 0)  # A text with no tokens has no maximum.
        return torch.nn.functional.normalize(pooled)

    def _last_states(self, model: Any, batch: Batch) -> Tensor:
        if self._int8:
            return self._int8(batch.inputs)
        with mixed_precision(self._device):
            return model(**batch.inputs).last_hidden_state

    def _pool(self, states: Tensor, batch: Batch, pooled: Tensor) -> None:
        """Add the `(W, T, size)` states of some windows to their documents' rows of `pooled`."""
        counted = batch.fresh | batch.special
        if self._pooling == "max":
            largest = states.masked_fill(~counted[..., None], -torch.inf).amax(1)
            pooled.scatter_reduce_(0, batch.documents[:, None].expand_as(largest), largest, "amax")
            return
        if self._pooling == "cls":
            summed = states[:, 0]
        elif self._pooling == "last":
            summed = batch.last_of(states)
        elif self._pooling == "weighted-mean":
            weights = counted * torch.arange(1, states.shape[1] + 1, device=states.device)
            summed = (states * weights[..., None]).sum(1)
        else:
            summed = (states * counted[..., None]).sum(1)
        pooled.index_add_(0, batch.documents, summed)


class EmbeddingEncoder(Encoder):
    """An encoder whose options may name a model to embed with. A subclass says how much of a text that reads."""

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        self._embedder = self._make_embedder()
        if self._embedder and self.options.pinned:
            self._embedder.load()  # So that a run with the wrong model is refused as it is opened.

    def pin_model(self) -> None:
        if self._embedder is None or self.options.pinned is not None:
            return
        self.options = pinned(self.options)
        self._embedder = self._make_embedder()
        assert self._embedder
        if self.options.precision is None:
            self._embedder.try_int8()
        pin = self.options.pinned.model_copy(update={"precision": self._embedder.precision})
        self.options = self.options.model_copy(update={"pinned": pin})

    @abstractmethod
    def _reading(self) -> tuple[int | None, int | None, bool]:
        """Return the embedder's `window`, `overlap` and `whole`."""

    def _make_embedder(self) -> Embedder | None:
        if self.options.model is None:
            return None
        window, overlap, whole = self._reading()
        return Embedder(self.options, window, overlap, whole, resolve_device(self.device))


class FrozenEncoder(EmbeddingEncoder):
    """Embeds each document once, and reads all of it."""

    class Options(EmbeddingOptions):
        window: PositiveInt | None = None
        overlap: NonNegativeInt | None = None

    _embedder: Embedder

    def fit(self, train: Split) -> Features:
        features = self.transform_split(train.documents)
        self._size = features.shape[1]
        return features

    def transform(self, documents: Documents) -> Features:
        return self._embedder.embed(documents).clip(-1, 1)

    def transform_split(self, documents: Documents) -> Features:
        return self._embedder.embed_cached(documents).clip(-1, 1)

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(-1, 1, (self._size,), np.float32)}

    def get_state(self) -> State:
        return {"size": self._size}

    def set_state(self, state: State) -> None:
        self._size = state["size"]

    def _reading(self) -> tuple[int | None, int | None, bool]:
        return self.options.window, self.options.overlap, True
