"""Sentence embeddings from a frozen Hugging Face encoder."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from htc_gym.corpus import Documents
from htc_gym.encoders.cache import cached, model_version
from htc_gym.errors import InputError
from htc_gym.progress import log, track

_BATCH = 32
# Room for any text that fills the token limit, and it spares the tokenizer a book.
_CHARACTERS_PER_TOKEN = 20


class SentenceEmbedder:
    """The mean of the last layer's token states, at unit length. `model` is a hub name or a folder."""

    def __init__(self, model: str, max_tokens: int, device: torch.device) -> None:
        self._name, self._max_tokens, self._device = model, max_tokens, device

    def embed_cached(self, documents: Documents) -> np.ndarray:
        def compute() -> dict[str, np.ndarray]:
            log.info("Embedding %s documents with %s", f"{len(documents):,}", self._name)
            return {"embeddings": self.embed(documents.full_texts())}

        key = [model_version(self._name), self._max_tokens, documents.fingerprint]
        return cached("mean-embeddings", key, compute)["embeddings"]

    @torch.no_grad()
    def embed(self, texts: list[str]) -> np.ndarray:
        tokenizer, network = self._loaded
        limit = min(self._max_tokens, tokenizer.model_max_length, network.config.max_position_embeddings)
        cut = [text[: limit * _CHARACTERS_PER_TOKEN] for text in texts]
        tokens = tokenizer(cut, truncation=True, max_length=limit)["input_ids"]
        order = np.argsort([len(ids) for ids in tokens], kind="stable")
        embeddings = np.zeros((len(texts), network.config.hidden_size), np.float32)
        for start in track(range(0, len(texts), _BATCH), "embedding"):
            rows = order[start : start + _BATCH]
            batch = tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt").to(self._device)
            summed = (network(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
            embeddings[rows] = torch.nn.functional.normalize(summed).cpu().numpy()
        return embeddings

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        try:
            import transformers
        except ImportError:
            raise InputError(f"{self._name} needs the `transformers` extra: pip install transformers") from None
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
            network = transformers.AutoModel.from_pretrained(self._name, trust_remote_code=False, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load the model {self._name!r}. Check the name and the network, or give a folder that holds "
                f"the model. Hugging Face said: {str(error).splitlines()[0]}"
            ) from None
        return tokenizer, network.to(self._device).eval()
