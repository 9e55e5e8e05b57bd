"""The layers of a model that fine-tuning leaves as they are. All epochs and folds share their states."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.transformer.int8 import INT8_BATCH_TOKENS, Int8Layers
from htc_gym.encoders.transformer.layers import first_states, run_layers
from htc_gym.encoders.transformer.windows import batch_tokens
from htc_gym.utils.devices import to_device
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import track

# A text this short is cheap to read whole, and has few words to spare.
_FEWEST_KEPT = 14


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
        draws = rng.random((len(rows), lengths.max())) + (np.arange(lengths.max()) >= lengths[:, None])
        draws[:, 0] = -1
        attended = np.arange(kept.max()) < kept[:, None]
        values = self.values[self.starts[rows, None] + draws.argsort(1)[:, : kept.max()] * attended]
        return States(rows, to_device(values, self.device).float(), to_device(attended, self.device))

    def in_order(self, rows: np.ndarray, share: float, rng: np.random.Generator) -> Iterator[States]:
        """Read the rows in batches of about one length."""
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        sizes = np.cumsum(self.lengths[rows]) // batch_tokens(self.device)
        return (self.read(part, share, rng) for part in np.split(rows, np.flatnonzero(np.diff(sizes)) + 1))


class LowerLayers:
    """All but the last `tuned` layers of the embedder's model, in its precision. They read a text's first window.

    Attributes:
        above: The layers that are left, as they were pretrained.
    """

    def __init__(self, embedder: Embedder, tuned: int) -> None:
        self._windows, self._model = embedder.load()
        self._depth = depth = max(len(self._model.encoder.layer) - tuned, 0)
        self._int8 = Int8Layers(self._model, depth) if embedder.precision == "int8" and depth else None
        self.above = self._model.encoder.layer[depth:]
        self.size, self.device = self._model.config.hidden_size, self._model.device

    @torch.no_grad()
    def read(self, documents: Documents) -> Iterator[States]:
        ids = list(self._windows.tokenize(documents, self._windows.size))
        tokens = INT8_BATCH_TOKENS if self._int8 else batch_tokens(self.device)
        for batch in self._windows.batches(ids, tokens, self.device):
            rows, attended = batch.documents.cpu().numpy(), batch.inputs["attention_mask"].bool()
            if self._int8:
                values = self._int8(batch.inputs)
            else:
                layers = self._model.encoder.layer[: self._depth]
                values = run_layers(layers, first_states(self._model, batch.inputs), attended)
            # The upper layers do pay for padding, so they get smaller batches. The longest window comes first.
            lengths, step = attended.sum(1).tolist(), max(1, batch_tokens(self.device) // attended.shape[1])
            for at in range(0, len(rows), step):
                part = slice(at, at + step), slice(lengths[at])
                yield States(rows[part[0]], values[part], attended[part])

    @contextmanager
    def stored(self, documents: Documents) -> Iterator[StoredStates]:
        """Keep the documents' states in a temporary file, since those of a large corpus would not fit in memory."""
        (starts, lengths), end = np.zeros((2, len(documents)), np.int64), 0
        with tempfile.TemporaryFile() as file:
            for rows, values, attended in track(self.read(documents), "reading the lower layers"):
                counted = attended.cpu().numpy()
                lengths[rows] = counted.sum(1)
                starts[rows], end = end + lengths[rows].cumsum() - lengths[rows], end + counted.sum()
                try:
                    file.write(values.half().cpu().numpy()[counted].data)
                    file.flush()
                except OSError as error:
                    raise InputError(
                        f"fine_tune cannot keep the model's states in {tempfile.gettempdir()}: {error.strerror}. "
                        "Set TMPDIR to a folder with more room, or lower encoder_options.max_tokens"
                    ) from None
            yield StoredStates(np.memmap(file, np.float16, "r", shape=(end, self.size)), starts, lengths, self.device)
