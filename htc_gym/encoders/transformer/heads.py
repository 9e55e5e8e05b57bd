"""`sequence:MODEL` and `token:MODEL`: token ids for the env, and a model that a policy fine-tunes on them."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Documents, Split
from htc_gym.encoders.base import Encoder, Features, Observer
from htc_gym.encoders.networks.base import Network
from htc_gym.encoders.transformer.hub import blank_model, describe_model, is_causal, pretrained_model
from htc_gym.encoders.transformer.model_files import require_pinned_model
from htc_gym.encoders.transformer.network import Combine, TransformerHead
from htc_gym.encoders.transformer.options import HeadOptions
from htc_gym.encoders.transformer.pinning import pinned
from htc_gym.encoders.transformer.windows import Windows
from htc_gym.runs.store import State
from htc_gym.utils.arrays import Array, Backend, RaggedRows
from htc_gym.utils.devices import seeded
from htc_gym.utils.errors import InputError

# Over the model's width, this gives about the rates that BERTs of each size are commonly tuned at.
_RATE_TIMES_WIDTH = 0.03


class SequenceEncoder(Encoder):
    """Its features are a sparse row of token ids for each document, however long the document is."""

    class Options(HeadOptions):
        max_tokens: PositiveInt | None = None
        observed_tokens: PositiveInt = 1024
        freeze: bool = False
        learning_rate: PositiveFloat | None = None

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
        name, commit = self.options.source, self.options.commit
        with seeded(0, torch.device("cpu")):  # A pooler that a checkpoint lacks draws random numbers.
            description = describe_model(name, commit)
            causal = self._combine() is None and is_causal(pretrained_model(name, commit))
        self.set_state(description | {"causal": causal})
        self._pretrained = True
        return self.transform(train.documents)

    def transform(self, documents: Documents) -> Features:
        rows = list(self._windows.tokenize(documents, self.options.max_tokens))
        lengths = np.array([0, *map(len, rows)])
        ends = lengths.cumsum()
        places = np.arange(ends[-1]) - ends[:-1].repeat(lengths[1:])
        ids = np.concatenate([np.zeros(0, np.int32), *rows])
        return sparse.csr_array((ids, places, ends), (len(rows), max(lengths.max(), self.options.observed_tokens)))

    def spaces(self) -> dict[str, spaces.Box]:
        return {"document": spaces.Box(0, self._windows.largest_id, (self.options.observed_tokens,), np.int32)}

    def observer(self, features: Features, backend: Backend) -> Observer:
        return super().observer(features[:, : self.options.observed_tokens], backend)

    def reader(self, features: Features, backend: Backend) -> Observer:
        def read(rows: Array) -> dict[str, Array]:
            return dict(zip(("ids", "lengths"), ragged.joined(rows), strict=True))

        ragged = RaggedRows(features, backend)
        return read

    def network(self, config: TrainConfig) -> Network:
        options, combine = self.options, self._combine()
        if combine == "mean-label" and not config.ordered:
            raise InputError("combine=mean-label averages the labels themselves, so they must be a scale: ordered=true")
        # A saved run holds the weights, and so loads with no network.
        model = pretrained_model(options.source, options.commit) if self._pretrained else blank_model(self._description)
        rate = 0 if options.freeze else options.learning_rate or _RATE_TIMES_WIDTH / model.config.hidden_size
        one_label = (
            self.taxonomy.depth == 1 and config.min_labels > 0 and (config.paths == "one" or config.max_labels == 1)
        )
        causal = self._description.get("causal", False)  # A run of format 1 was trained on the first token.
        return TransformerHead(model, self._windows, combine, causal, one_label, rate, len(self.taxonomy), config)

    def get_state(self) -> State:
        return self._description

    def set_state(self, state: State) -> None:
        self._description, self._pretrained = state, False
        self._windows = Windows(state, self.options.window, self.options.overlap, self.options.prefix or "")

    def _combine(self) -> Combine | None:
        return None


class TokenEncoder(SequenceEncoder):
    class Options(SequenceEncoder.Options):
        combine: Combine = "mean-probability"

    def _combine(self) -> Combine | None:
        return self.options.combine
