"""A Hugging Face encoder under a sequence head or a token head."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus
from torch.utils.checkpoint import checkpoint

from htc_gym.config.settings import TrainConfig
from htc_gym.encoders.networks.base import Network, Reading
from htc_gym.encoders.transformer.windows import Batch, Windows, batch_tokens
from htc_gym.utils.devices import mixed_precision

Combine = Literal["mean-probability", "mean-label", "vote", "max"]

# Activations are kept for this many tokens of a batch. The rest are computed again in the backward pass.
_KEPT_TOKENS = 32_768
_SMALLEST_CHANCE = 1e-6


class TransformerHead(Network):
    """Every token that counts is given its document's labels, and the document gets the tokens' combined prediction.

    Args:
        combine: How the tokens' predictions become one. None is the sequence head, for which only the first token
            of each window counts.
        causal: Whether a token sees only those before it. The sequence head then reads the last token.
        one_label: Whether a document has exactly one label, for a softmax in place of a sigmoid for each.
        rate: The model's own learning rate, or 0 to freeze it.
    """

    def __init__(
        self,
        model: Any,
        windows: Windows,
        combine: Combine | None,
        causal: bool,
        one_label: bool,
        rate: float,
        labels: int,
        config: TrainConfig,
    ) -> None:
        super().__init__(model.config.hidden_size, labels, config)
        nn.init.normal_(self.flat.weight, std=0.02)
        self.model = model.requires_grad_(rate > 0)
        if type(words := model.get_input_embeddings()) is nn.Embedding:
            words.sparse = True  # Most of a small model's weights are here, and a batch uses few of them.
        self.model.rate_share = rate / config.learning_rate  # Read by the optimizer.
        self._windows, self._combine, self._causal, self._one_label = windows, combine, causal, one_label
        self.gives_probabilities = combine in (None, "mean-probability")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and self.model.rate_share > 0)
        return self

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        documents, device, labels = _ids(observations), self.flat.weight.device, self.flat.out_features
        widths = [1, 1, self.size, labels]
        totals = torch.zeros(len(documents), sum(widths), device=device)
        combined, tokens = totals.new_zeros(len(documents), labels), 0
        for batch in self._windows.batches(documents, batch_tokens(device), device):
            tokens += batch.fresh.numel()
            recompute = torch.is_grad_enabled() and tokens > _KEPT_TOKENS
            sums, per_token = checkpoint(self._read, batch, use_reentrant=False) if recompute else self._read(batch)
            totals = totals.index_add(0, batch.documents, sums)
            owners = batch.documents[:, None].expand_as(per_token)
            combined = combined.scatter_reduce(0, owners, per_token, "amax" if self._combine == "max" else "sum")

        counts = totals[:, :1]
        _, normalisers, embedding, logits = (totals / counts.clamp(min=1)).split(widths, 1)
        probabilities = combined if self._combine == "max" else combined / counts.clamp(min=1)
        if self._combine == "mean-label":
            # The two labels around the mean share it, so that the likelier is the mean rounded.
            scale = torch.arange(labels, device=device)
            probabilities = (1 - ((probabilities * scale).sum(1, keepdim=True) - scale).abs()).clamp(min=0)
        # A text with no tokens gets the head's bias alone.
        probabilities = torch.where(counts > 0, probabilities, self._probabilities(self.flat.bias))
        return Reading(embedding, probabilities.logit(_SMALLEST_CHANCE), partial(self._loss, normalisers, logits))

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.log() if self._one_label else probabilities.logit()

    def _read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return, for each window, the sums that `forward` averages and the tokens' combined probabilities."""
        with mixed_precision(batch.documents.device):
            states = self.model(**batch.inputs).last_hidden_state  # (W, T, size)
        states, counted = states.float(), batch.fresh[..., None]
        if self._combine is None:
            states = batch.last_of(states)[:, None] if self._causal else states[:, :1]
            counted = torch.ones_like(counted[:, :1])
        states = self.dropout(states)
        logits = self.label_logits(states)  # (W, T, L)
        normalisers = (logits.logsumexp(2) if self._one_label else softplus(logits).sum(2))[..., None]
        per_token = self._probabilities(logits)
        if self._combine in ("vote", "mean-label"):
            single = self._one_label or self._combine == "mean-label"
            per_token = (one_hot(logits.argmax(2), logits.shape[2]) if single else logits > 0).float()
        sums = torch.cat([(part * counted).sum(1) for part in (counted.float(), normalisers, states, logits)], 1)
        return sums, (per_token * counted).amax(1) if self._combine == "max" else (per_token * counted).sum(1)

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self._one_label else logits.sigmoid()

    def _loss(self, normalisers: Tensor, logits: Tensor, gold: Tensor) -> Tensor:
        """Return the mean of the tokens' cross-entropies. The tokens share their gold, so their means suffice."""
        if self._one_label:
            return (gold * (normalisers - logits)).sum() / len(gold)
        return (normalisers.sum() - (gold * logits).sum()) / len(gold)


def _ids(observations: dict[str, Tensor]) -> list[np.ndarray]:
    """Each document's ids, from an env's padded rows or from whole texts end to end."""
    if "document" in observations:
        return list(observations["document"].long().cpu().numpy())
    return np.split(observations["ids"].cpu().numpy(), observations["lengths"].cumsum(0)[:-1].tolist())
