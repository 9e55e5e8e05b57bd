"""The layers of a model that fine-tuning leaves as they are. All epochs and folds share their states."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.embedder import Embedder
from htc_gym.encoders.transformer.layers import first_states, run_layers
from htc_gym.encoders.transformer.precision import INT8_BATCH_TOKENS, Int8Layers
from htc_gym.encoders.transformer.windows import batch_tokens, group_by_tokens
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
