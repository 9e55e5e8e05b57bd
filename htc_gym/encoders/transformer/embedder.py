"""Document embeddings from a frozen Hugging Face encoder."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from htc_gym.corpus import Documents
from htc_gym.encoders.base import in_parts
from htc_gym.encoders.cache import cached, encoders_digest, model_version
from htc_gym.encoders.transformer.hub import describe_model, pretrained_model
from htc_gym.encoders.transformer.windows import Windows, batch_tokens
from htc_gym.utils.devices import mixed_precision
from htc_gym.utils.progress import log, track


class Embedder:
    """The mean of the last layer's states at unit length, special tokens included as sentence-transformers has it.

    Args:
        model: A hub name or a folder.
        window: The tokens read at once, with the special ones.
        overlap: The tokens that neighbouring windows share. None is an eighth of a window.
        whole: Whether to read on past the first window.
    """

    def __init__(self, model: str, window: int, overlap: int | None, whole: bool, device: torch.device) -> None:
        self._name, self._window, self._overlap, self._whole, self._device = model, window, overlap, whole, device

    def embed_cached(self, documents: Documents) -> np.ndarray:
        def compute() -> dict[str, np.ndarray]:
            log.info("Embedding %s documents with %s", f"{len(documents):,}", self._name)
            return {"embeddings": in_parts(self.embed, documents, "embedding")}

        settings = [encoders_digest(), model_version(self._name), self._window, self._overlap, self._whole]
        return cached("embeddings", [*settings, documents.fingerprint], compute)["embeddings"]

    @torch.no_grad()
    def embed(self, documents: Documents) -> np.ndarray:
        windows, model = self._loaded
        limit = None if self._whole else windows.size
        if not self._whole and documents.text_pairs:
            documents = Documents(documents.ids, documents.full_texts())
        ids = list(windows.tokenize(documents, limit))
        embeddings = np.zeros((len(ids), model.config.hidden_size), np.float32)
        order = np.argsort([-len(row) for row in ids], kind="stable")
        # Documents of about one length, as many as fill a batch. A long one is a group alone, in several batches.
        tokens = batch_tokens(self._device)
        sizes = np.cumsum([len(ids[row]) + 2 for row in order]) // tokens
        for rows in track(np.split(order, np.flatnonzero(np.diff(sizes)) + 1), "embedding"):
            summed = torch.zeros(len(rows), embeddings.shape[1], device=self._device)
            for batch in windows.batches([ids[row] for row in rows], 2 * tokens, self._device):
                with mixed_precision(self._device):
                    states = model(**batch.inputs).last_hidden_state
                summed.index_add_(
                    0, batch.documents, (states.float() * (batch.fresh | batch.special)[..., None]).sum(1)
                )
            embeddings[rows] = torch.nn.functional.normalize(summed).cpu().numpy()
        return embeddings

    @cached_property
    def _loaded(self) -> tuple[Windows, Any]:
        windows = Windows(describe_model(self._name), self._window, self._overlap)
        return windows, pretrained_model(self._name).to(self._device).eval()
