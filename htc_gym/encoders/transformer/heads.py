"""`sequence:MODEL` and `token:MODEL`: token ids for the env, and a model that a policy fine-tunes on them."""

from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from gymnasium import spaces
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus
from torch.utils.checkpoint import checkpoint

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.encoders.networks.base import Network, Reading
from htc_gym.encoders.transformer.hub import blank_model, describe_model, is_causal, pretrained_model
from htc_gym.encoders.transformer.model_files import pinned, require_pinned_model
from htc_gym.encoders.transformer.options import HeadOptions
from htc_gym.encoders.transformer.windows import Batch, Windows, batch_tokens
from htc_gym.runs.store import State
from htc_gym.utils.arrays import Array, Backend, RaggedRows
from htc_gym.utils.devices import mixed_precision, seeded
from htc_gym.utils.errors import InputError

Combine = Literal["mean-probability", "mean-label", "vote", "max"]

# Activations are kept for this many tokens of a batch. The rest are computed again in the backward pass.
_KEPT_TOKENS = 32_768
_SMALLEST_PROBABILITY = 1e-6
# Over the model's width, this gives about the rates that BERTs of each size are commonly tuned at.
_RATE_TIMES_WIDTH = 0.03


class TransformerHead(Network):
    """A Hugging Face encoder under a sequence head or a token head.

    Every token that counts is given its document's labels, and the document gets the tokens' combined prediction.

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
        words = model.get_input_embeddings()
        if type(words) is nn.Embedding:
            words.sparse = True  # Most of a small model's weights are here, and a batch uses few of them.
        self.model.rate_share = rate / config.learning_rate  # Read by the optimizer.
        self._windows = windows
        self._combine = combine
        self._causal = causal
        self._one_label = one_label
        self.gives_probabilities = combine in (None, "mean-probability")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and self.model.rate_share > 0)
        return self

    def forward(self, observations: dict[str, Tensor]) -> Reading:
        totals, probabilities = self._read_documents(_ids(observations))
        labels = self.flat.out_features
        counts = totals[:, :1]
        means = totals / counts.clamp(min=1)
        _, normalisers, embedding, logits = means.split([1, 1, self.size, labels], 1)
        if self._combine != "max":
            probabilities = probabilities / counts.clamp(min=1)
        if self._combine == "mean-label":
            # The two labels around the mean share it, so that the likelier is the mean rounded.
            scale = torch.arange(labels, device=probabilities.device)
            mean_label = (probabilities * scale).sum(1, keepdim=True)
            probabilities = (1 - (mean_label - scale).abs()).clamp(min=0)
        # A text with no tokens gets the head's bias alone.
        probabilities = torch.where(counts > 0, probabilities, self._probabilities(self.flat.bias))
        return Reading(embedding, probabilities.logit(_SMALLEST_PROBABILITY), partial(self._loss, normalisers, logits))

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.log() if self._one_label else probabilities.logit()

    def _read_documents(self, documents: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return what `_read_windows` does, gathered over the windows of each document."""
        device = self.flat.weight.device
        labels = self.flat.out_features
        totals = torch.zeros(len(documents), 2 + self.size + labels, device=device)
        predictions = totals.new_zeros(len(documents), labels)
        reduction = "amax" if self._combine == "max" else "sum"
        tokens = 0
        for batch in self._windows.batches(documents, batch_tokens(device), device):
            tokens += batch.fresh.numel()
            if torch.is_grad_enabled() and tokens > _KEPT_TOKENS:
                sums, window_predictions = checkpoint(self._read_windows, batch, use_reentrant=False)
            else:
                sums, window_predictions = self._read_windows(batch)
            totals = totals.index_add(0, batch.documents, sums)
            rows = batch.documents[:, None].expand_as(window_predictions)
            predictions = predictions.scatter_reduce(0, rows, window_predictions, reduction)
        return totals, predictions

    def _read_windows(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Run the model, and reduce each window over the tokens that count.

        Returns:
            `(W, 2 + size + L)` sums side by side: of the tokens, their log-normalisers, their states and their logits.
            `(W, L)` sums of the tokens' predictions, or for `combine=max` their maxima.
        """
        with mixed_precision(batch.documents.device):
            states = self.model(**batch.inputs).last_hidden_state  # (W, T, size)
        states = states.float()
        counted = batch.fresh[..., None]
        if self._combine is None:
            states = batch.last_of(states)[:, None] if self._causal else states[:, :1]
            counted = torch.ones_like(counted[:, :1])
        states = self.dropout(states)
        logits = self.label_logits(states)  # (W, T, L)
        normalisers = logits.logsumexp(2) if self._one_label else softplus(logits).sum(2)
        predictions = self._token_predictions(logits) * counted
        parts = (counted.float(), normalisers[..., None], states, logits)
        sums = torch.cat([(part * counted).sum(1) for part in parts], 1)
        if self._combine == "max":
            return sums, predictions.amax(1)
        return sums, predictions.sum(1)

    def _token_predictions(self, logits: Tensor) -> Tensor:
        """Return each token's probabilities, or its votes as 0 and 1."""
        if self._combine not in ("vote", "mean-label"):
            return self._probabilities(logits)
        if self._one_label or self._combine == "mean-label":
            return one_hot(logits.argmax(2), logits.shape[2]).float()
        return (logits > 0).float()

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self._one_label else logits.sigmoid()

    def _loss(self, normalisers: Tensor, logits: Tensor, gold: Tensor) -> Tensor:
        """Return the mean of the tokens' cross-entropies. The tokens share their gold, so their means suffice."""
        if self._one_label:
            return (gold * (normalisers - logits)).sum() / len(gold)
        return (normalisers.sum() - (gold * logits).sum()) / len(gold)


def _ids(observations: dict[str, Tensor]) -> list[np.ndarray]:
    """Return each document's ids, from an env's padded rows or from whole texts end to end."""
    if "document" in observations:
        return list(observations["document"].long().cpu().numpy())
    ends = observations["lengths"].cumsum(0).tolist()
    return np.split(observations["ids"].cpu().numpy(), ends[:-1])


class SequenceEncoder(Encoder):
    """Its features are a sparse row of token ids for each document, however long the document is."""

    class Options(HeadOptions):
        max_tokens: PositiveInt | None = None
        observed_tokens: PositiveInt = 1024
        freeze: bool = False
        learning_rate: PositiveFloat | None = None
        # Only the token head has predictions to combine. Both take the option, so that one recipe can compare them.
        combine: Combine = "mean-probability"

    training_defaults: ClassVar[dict[str, Any]] = {
        "epochs": 4,
        "rl_epochs": 1,
        "batch_size": 16,
        "learning_rate": 0.002,
        "rl_learning_rate": 0.0005,
        "dropout": 0.1,
        "rl_dropout": 0.1,
    }

    def pin_model(self) -> None:
        if self.options.pinned:
            require_pinned_model(self.options)
        self.options = pinned(self.options)

    def fit(self, train: Split) -> Features:
        name = self.options.source
        commit = self.options.commit
        with seeded(0, torch.device("cpu")):  # A pooler that a checkpoint lacks draws random numbers.
            description = describe_model(name, commit)
            causal = self._combine() is None and is_causal(pretrained_model(name, commit))
        self.set_state(description | {"causal": causal})
        self._pretrained = True
        return self.transform(train.documents)

    def transform(self, documents: Documents) -> Features:
        rows = list(self._windows.tokenize(documents, self.options.max_tokens))
        lengths = np.array([len(row) for row in rows], np.int64)
        indptr = np.r_[0, lengths.cumsum()]
        positions = np.arange(indptr[-1]) - indptr[:-1].repeat(lengths)
        ids = np.concatenate([np.zeros(0, np.int32), *rows])
        width = lengths.max(initial=self.options.observed_tokens)
        return sparse.csr_array((ids, positions, indptr), (len(rows), width))

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, self._windows.largest_id, (self.options.observed_tokens,), np.int32)}

    def observer(self, features: Features, backend: Backend) -> Observer:
        return super().observer(features[:, : self.options.observed_tokens], backend)

    def reader(self, features: Features, backend: Backend) -> Observer:
        ragged = RaggedRows(features, backend)

        def read(rows: Array) -> dict[str, Array]:
            ids, lengths = ragged.joined(rows)
            return {"ids": ids, "lengths": lengths}

        return read

    def network(self, config: TrainConfig) -> Network:
        combine = self._combine()
        if combine == "mean-label" and not config.ordered:
            raise InputError("combine=mean-label averages the labels themselves, so they must be a scale: ordered=true")
        if self._pretrained:
            model = pretrained_model(self.options.source, self.options.commit)
        else:
            model = blank_model(self._description)  # A saved run holds the weights, and so loads offline.
        at_most_one_label = self.taxonomy.depth == 1 and (config.paths == "one" or config.max_labels == 1)
        return TransformerHead(
            model,
            self._windows,
            combine,
            causal=self._description["causal"],
            one_label=at_most_one_label and config.min_labels > 0,
            rate=self._learning_rate(model.config.hidden_size),
            labels=len(self.taxonomy),
            config=config,
        )

    def get_state(self) -> State:
        return self._description

    def set_state(self, state: State) -> None:
        self._description = state
        self._pretrained = False
        self._windows = Windows(state, self.options.window, self.options.overlap, self.options.prefix or "")

    def _learning_rate(self, width: int) -> float:
        if self.options.freeze:
            return 0
        return self.options.learning_rate or _RATE_TIMES_WIDTH / width

    def _combine(self) -> Combine | None:
        return None


class TokenEncoder(SequenceEncoder):
    def _combine(self) -> Combine | None:
        return self.options.combine
