"""Fine-tuning a model's last layers under a token head or a sequence head.

The lower layers stay as they are, so all epochs and folds share their stored states.
"""

import copy
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import dropout, linear, softplus

from htc_gym.corpus import Documents
from htc_gym.encoders.networks.base import label_loss
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.transformer.int8 import INT8_BATCH_TOKENS, Int8Layers
from htc_gym.encoders.transformer.layers import first_states, run_layers, training_precision
from htc_gym.encoders.transformer.options import FineTuning
from htc_gym.encoders.transformer.windows import batch_tokens, group_by_tokens
from htc_gym.utils.arrays import chunks
from htc_gym.utils.devices import to_device
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

# A text this short is cheap to read whole, and has few words to spare.
_FEWEST_KEPT = 14


# Over the model's width, this is the rate for two layers: 1e-3 for MiniLM. A few epochs need a high one.
_RATE_TIMES_WIDTH = 0.4
_BATCH = 32
_BATCHES_SORTED_TOGETHER = 50
_DROPOUT = 0.1
_WARM_UP_SHARE = 0.1

# The linear probe that the head starts from
_PROBE_BATCH = 256
_PROBE_EPOCHS = 5
_FEWEST_PROBE_STEPS = 200
_PROBE_RATE = 0.01
_PROBE_PENALTY = 100.0
# One token's state is noisier than the mean that the probe was fitted to, so the token head starts less sure.
_TOKEN_SHRINKAGE = 0.6

# Past this many labels, a step trains only its documents' own labels and the likeliest others of each.
_MOST_LABELS = 1000
_HARD_NEGATIVES = 24


class States(NamedTuple):
    """The lower layers' output for a batch of B documents."""

    rows: np.ndarray  # (B,)
    values: Tensor  # (B, T, size)
    attended: Tensor  # bool (B, T): false for padding


class StoredStates(NamedTuple):
    """The lower layers' output for N documents, in a file."""

    values: np.ndarray  # float16 (tokens of all documents, size)
    starts: np.ndarray  # (N,)
    lengths: np.ndarray  # (N,)
    device: torch.device

    def read(self, rows: np.ndarray, share: float, rng: np.random.Generator) -> States:
        """Return the states of a random `share` of each document's tokens, which always include its first.

        A state already holds its position and context, so leaving some out saves time and acts as dropout does.
        """
        lengths = self.lengths[rows]
        kept = np.minimum(lengths, np.maximum(_FEWEST_KEPT, share * lengths)).astype(np.int64)
        # The tokens with the lowest draws are kept. Padding sorts last, and the first token first.
        is_padding = np.arange(lengths.max()) >= lengths[:, None]
        draws = rng.random(is_padding.shape) + is_padding
        draws[:, 0] = -1
        attended = np.arange(kept.max()) < kept[:, None]
        positions = draws.argsort(1)[:, : kept.max()] * attended
        values = self.values[self.starts[rows, None] + positions]
        return States(rows, to_device(values, self.device).float(), to_device(attended, self.device))

    def in_order(self, rows: np.ndarray, share: float, rng: np.random.Generator) -> Iterator[States]:
        """Read the rows in batches of about one length."""
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        for group in group_by_tokens(rows, self.lengths[rows], batch_tokens(self.device)):
            yield self.read(group, share, rng)


class LowerLayers:
    """All but the last `tuned` layers of the embedder's model, in its precision. They read a text's first window.

    Attributes:
        above: The layers that are left, as they were pretrained.
    """

    def __init__(self, embedder: Embedder, tuned: int) -> None:
        self._windows, self._model = embedder.load()
        self._depth = max(len(self._model.encoder.layer) - tuned, 0)
        self._int8 = None
        if embedder.precision == "int8" and self._depth:
            self._int8 = Int8Layers(self._model, self._depth)
        self.above = self._model.encoder.layer[self._depth :]
        self.size = self._model.config.hidden_size
        self.device = self._model.device

    @torch.no_grad()
    def read(self, documents: Documents) -> Iterator[States]:
        ids = list(self._windows.tokenize(documents, self._windows.size))
        tokens = INT8_BATCH_TOKENS if self._int8 else batch_tokens(self.device)
        for batch in self._windows.batches(ids, tokens, self.device):
            rows = batch.documents.cpu().numpy()
            attended = batch.inputs["attention_mask"].bool()
            if self._int8:
                values = self._int8(batch.inputs)
            else:
                layers = self._model.encoder.layer[: self._depth]
                values = run_layers(layers, first_states(self._model, batch.inputs), attended)
            # The upper layers do pay for padding, so they get smaller batches. The longest window comes first.
            lengths = attended.sum(1).tolist()
            step = max(1, batch_tokens(self.device) // attended.shape[1])
            for start in range(0, len(rows), step):
                part = slice(start, start + step)
                longest = lengths[start]
                yield States(rows[part], values[part, :longest], attended[part, :longest])

    @contextmanager
    def stored(self, documents: Documents) -> Iterator[StoredStates]:
        """Keep the documents' states in a temporary file, since those of a large corpus would not fit in memory."""
        starts = np.zeros(len(documents), np.int64)
        lengths = np.zeros(len(documents), np.int64)
        written = 0
        with tempfile.TemporaryFile() as file:
            for batch in track(self.read(documents), "reading the lower layers"):
                attended = batch.attended.cpu().numpy()
                batch_lengths = attended.sum(1)
                lengths[batch.rows] = batch_lengths
                starts[batch.rows] = written + batch_lengths.cumsum() - batch_lengths
                written += batch_lengths.sum()
                _append(file, batch.values.half().cpu().numpy()[attended])
            values = np.memmap(file, np.float16, "r", shape=(written, self.size))
            yield StoredStates(values, starts, lengths, self.device)


def _append(file: IO[bytes], values: np.ndarray) -> None:
    try:
        file.write(values.data)
        file.flush()
    except OSError as error:
        raise InputError(
            f"fine_tune cannot keep the model's states in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room, or lower encoder_options.max_tokens"
        ) from None


class UpperLayers(nn.Module):
    """The token head gives every token its document's labels, and the sequence head only the first token.

    These are the losses of `TransformerHead`. A document's logits are the mean of those tokens', so they follow from
    one embedding, and can be had for a few labels of very many.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, lower: LowerLayers, head: str, labels: int) -> None:
        super().__init__()
        self._head = head
        self.layers = copy.deepcopy(lower.above)
        self.weight = nn.Parameter(torch.zeros(labels, lower.size))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.register_buffer("centre", torch.zeros(lower.size))
        self.register_buffer("spread", torch.ones(()))
        self.to(lower.device).eval()  # The layers' own dropout stays off, since leaving tokens out takes its place.

    def forward(self, batch: States) -> tuple[Tensor, Tensor]:
        """Return the standardised `(B, T, size)` states of the tokens that count, and their `(B, T, 1)` shares."""
        states = run_layers(self.layers, batch.values, batch.attended)
        counted = batch.attended[..., None].float()
        if self._head == "sequence":
            states = states[:, :1]
            counted = counted[:, :1]
        shares = counted / counted.sum(1, keepdim=True)
        return (states - self.centre) / self.spread, shares

    @torch.no_grad()
    def embed(self, batch: States) -> Tensor:
        states, shares = self(batch)
        return (states * shares).sum(1)

    @torch.no_grad()
    def logits(self, embeddings: Tensor, labels: Tensor | None) -> Tensor:
        """Return the logits of `(B, C)` labels, or of all."""
        if labels is None:
            return linear(embeddings, self.weight, self.bias)
        return (self.weight[labels] @ embeddings[..., None])[..., 0] + self.bias[labels]

    def loss(self, batch: States, gold: sparse.csr_array) -> Tensor:
        """Return the cross-entropy, summed over the documents and labels, and averaged over a document's tokens."""
        with training_precision(self.bias.device):
            states, shares = self(batch)
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if len(bias) > _MOST_LABELS:
            likeliest = self.logits((states * shares).sum(1), None).topk(_HARD_NEGATIVES).indices
            labels = np.union1d(gold.indices, likeliest.cpu().numpy())
            gold = gold[:, labels]
            indices = to_device(labels, bias.device)
            weight = weight.index_select(0, indices)
            bias = bias.index_select(0, indices)
        logits = linear(dropout(states, _DROPOUT), weight, bias)
        targets = to_device(gold.toarray(), bias.device)
        return ((softplus(logits) - logits * targets[:, None]) * shares).sum()

    def start_from_probe(self, embeddings: Tensor, gold: sparse.csr_array, rng: np.random.Generator) -> None:
        """Fit the head alone to the pretrained embeddings. A blank head would spend the few epochs spoiling them."""
        count = len(embeddings)
        device = self.bias.device
        self.centre = embeddings.mean(0)
        self.spread = (embeddings - self.centre).std().clamp(min=1e-6)
        embeddings = (embeddings - self.centre) / self.spread
        priors = (gold.sum(axis=0) + 0.5) / (count + 1)
        with torch.no_grad():
            self.bias.copy_(torch.as_tensor(priors).float().logit())

        steps_per_epoch = math.ceil(count / _PROBE_BATCH)
        epochs = max(_PROBE_EPOCHS, math.ceil(_FEWEST_PROBE_STEPS / steps_per_epoch))
        batches = []
        for _ in range(epochs):
            batches += chunks(rng.permutation(count), _PROBE_BATCH)
        optimizer = torch.optim.Adam([self.bias], _PROBE_RATE, fused=True)
        optimizer.add_param_group({"params": [self.weight], "weight_decay": _PROBE_PENALTY / count})
        for rows in _steps(optimizer, batches, "fitting the head"):
            logits = linear(embeddings[to_device(rows, device)], self.weight, self.bias)
            label_loss(logits, to_device(gold[rows].toarray(), device), _PROBE_BATCH).backward()
        if self._head == "token":
            self.weight.data *= _TOKEN_SHRINKAGE

    def fine_tune(
        self,
        stored: StoredStates,
        rows: np.ndarray,
        gold: sparse.csr_array,
        tuning: FineTuning,
        rng: np.random.Generator,
        title: str,
    ) -> None:
        """Train on these rows of `stored` and `gold`."""
        batches = []
        for _ in range(tuning.epochs):
            batches += _batches_by_length(rows, stored.lengths, rng)
        rate = tuning.learning_rate
        if rate is None:
            # Each layer's steps add to the others', so more layers take smaller ones.
            rate = _RATE_TIMES_WIDTH / len(self.centre) * min(1, 2 / len(self.layers))
        optimizer = torch.optim.AdamW(self.parameters(), rate, fused=True)
        for batch_rows in _steps(optimizer, batches, title):
            batch = stored.read(batch_rows, tuning.token_share, rng)
            (self.loss(batch, gold[batch_rows]) / _BATCH).backward()


def _batches_by_length(rows: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return one epoch's batches, in random order. Those of a batch have about one length, and need little padding."""
    batches = []
    for pool in chunks(rng.permutation(rows), _BATCH * _BATCHES_SORTED_TOGETHER):
        batches += chunks(pool[np.argsort(lengths[pool], kind="stable")], _BATCH)
    return [batches[index] for index in rng.permutation(len(batches))]


def _steps(optimizer: torch.optim.Optimizer, batches: list[np.ndarray], title: str) -> Iterator[np.ndarray]:
    """Yield each batch, and then step on its gradients. The learning rate has a linear warm-up and a linear decay."""
    total = len(batches)
    warm_up = _WARM_UP_SHARE * total

    def rate_share(step: int) -> float:
        return min((step + 1) / warm_up, (total - step) / (total - warm_up), 1)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_share)
    for rows in track(batches, title):
        yield rows
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
