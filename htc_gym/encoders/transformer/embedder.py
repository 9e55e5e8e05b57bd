"""Document embeddings from a frozen Hugging Face encoder."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.base import Encoder, in_parts
from htc_gym.encoders.cache import cached, encoders_digest, model_version
from htc_gym.encoders.transformer.hub import describe_model, is_causal, pretrained_model
from htc_gym.encoders.transformer.int8 import INT8_BATCH_TOKENS, Int8Layers
from htc_gym.encoders.transformer.layers import require_like_bert
from htc_gym.encoders.transformer.model_files import require_pinned_model
from htc_gym.encoders.transformer.options import EmbeddingOptions, Pin, TuningOptions
from htc_gym.encoders.transformer.pinning import pinned
from htc_gym.encoders.transformer.precision import LARGEST_ERROR, PROBE, gains_from_int8, rounding_error
from htc_gym.encoders.transformer.windows import Batch, Windows, batch_tokens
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
        self._options, self._overlap, self._whole, self._device = options, overlap, whole, device
        pin = options.pinned or Pin()
        self._window, self._pooling = window or pin.length, options.pooling or pin.pooling
        self._prefix = pin.prefix if options.prefix is None else options.prefix
        self.precision = (options.precision or pin.precision) if device.type == "cpu" else "float32"
        self._loaded: tuple[Windows, Any] | None = None
        self._int8: Int8Layers | None = None

    def embed_cached(self, documents: Documents) -> np.ndarray:
        def compute() -> dict[str, np.ndarray]:
            log.info("Embedding %s documents with %s", f"{len(documents):,}", self._options.source)
            return {"embeddings": in_parts(self.embed, documents, "embedding")}

        return cached("embeddings", self.cache_key(documents), compute)["embeddings"]

    def cache_key(self, documents: Documents) -> list[Any]:
        """Return all that decides what the model makes of these documents."""
        options = self._options
        model = (options.pinned and options.pinned.sha256) or [model_version(options.source), options.commit]
        settings = [encoders_digest(), model, self._window, self._overlap, self._whole, self._pooling, self._prefix]
        return [*settings, self.precision, documents.fingerprint]

    @torch.no_grad()
    def embed(self, documents: Documents) -> np.ndarray:
        windows, model = self.load()
        limit = None if self._whole else windows.size
        if not self._whole and documents.text_pairs:
            documents = Documents(documents.ids, documents.full_texts())
        ids = list(windows.tokenize(documents, limit))
        embeddings = np.zeros((len(ids), model.config.hidden_size), np.float32)
        order = np.argsort([-len(row) for row in ids], kind="stable")
        # Documents of about one length, as many as fill a batch. A long one is a group alone, in several batches.
        tokens = INT8_BATCH_TOKENS if self._int8 else batch_tokens(self._device)
        sizes = np.cumsum([len(ids[row]) + 2 for row in order]) // tokens
        for rows in track(np.split(order, np.flatnonzero(np.diff(sizes)) + 1), "embedding"):
            start = -torch.inf if self._pooling == "max" else 0.0
            pooled = torch.full((len(rows), embeddings.shape[1]), start, device=self._device)
            for batch in windows.batches([ids[row] for row in rows], 2 * tokens, self._device):
                with mixed_precision(self._device):
                    states = self._int8(batch.inputs) if self._int8 else model(**batch.inputs).last_hidden_state
                self._pool(states.float(), batch, pooled)
            pooled = pooled.masked_fill(pooled == -torch.inf, 0)  # A text with no tokens has no maximum.
            embeddings[rows] = torch.nn.functional.normalize(pooled).cpu().numpy()
        return embeddings

    def load(self) -> tuple[Windows, Any]:
        """Load the model, once. It must be the one that the options record."""
        if self._loaded is None:
            name, commit = self._options.source, self._options.commit
            require_pinned_model(self._options)
            windows = Windows(describe_model(name, commit), self._window, self._overlap, self._prefix)
            model = pretrained_model(name, commit).eval()
            if self._pooling == "cls" and is_causal(model):
                raise InputError(
                    f"{name} is a causal model, whose first token has seen nothing. "
                    "Set encoder_options.pooling to last or mean"
                )
            if isinstance(self._options, TuningOptions) and self._options.fine_tune:
                require_like_bert(model, name, "fine_tune")  # Now, and not after the corpus has been embedded
            if self.precision == "int8":
                require_like_bert(model, name, "precision=int8")
                self._int8 = Int8Layers(model)
            self._loaded = windows, model.to(self._device)
        return self._loaded

    def try_int8(self) -> None:
        """Change to int8 if that is faster here, and barely moves the embeddings of a few fixed texts."""
        if self._device.type != "cpu" or not gains_from_int8((model := self.load()[1]).config):
            return
        exact = self.embed(PROBE)
        self.precision, self._int8 = "int8", Int8Layers(model)
        if not rounding_error(exact, self.embed(PROBE)) <= LARGEST_ERROR:
            log.info("%s loses too much in int8, so it runs in float32", self._options.source)
            self.precision, self._int8 = "float32", None

    def _pool(self, states: Tensor, batch: Batch, pooled: Tensor) -> None:
        """Add the `(W, T, size)` states of some windows to their documents' rows of `pooled`."""
        counted = batch.fresh | batch.special
        if self._pooling == "max":
            largest = states.masked_fill(~counted[..., None], -torch.inf).amax(1)
            pooled.scatter_reduce_(0, batch.documents[:, None].expand_as(largest), largest, "amax")
        elif self._pooling in ("cls", "last"):
            pooled.index_add_(0, batch.documents, batch.last_of(states) if self._pooling == "last" else states[:, 0])
        else:
            places = torch.arange(1, states.shape[1] + 1, device=states.device)
            weights = counted * places if self._pooling == "weighted-mean" else counted
            pooled.index_add_(0, batch.documents, (states * weights[..., None]).sum(1))


class EmbeddingEncoder(Encoder):
    """An encoder whose options may name a model to embed with. A subclass says how much of a text that reads."""

    def __init__(self, taxonomy: Taxonomy, options: dict, device: str) -> None:
        super().__init__(taxonomy, options, device)
        self._embedder = self._make_embedder()
        if self._embedder and self.options.pinned:
            self._embedder.load()  # So that a run with the wrong model is refused as it is opened.

    def pin_model(self) -> None:
        if self._embedder and self.options.pinned is None:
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
        return Embedder(self.options, *self._reading(), resolve_device(self.device))
