"""Texts to token ids, and token ids to the overlapping windows that a model reads.

Windows are cut here and not by the tokenizer, whose own overflow panics on a text pair with a large overlap.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from htc_gym.corpus import Documents
from htc_gym.runs.store import State
from htc_gym.utils.devices import to_device
from htc_gym.utils.errors import InputError, require

# A document's ids are its tokens' ids plus SHIFT, with BOUNDARY between the texts of a pair. 0 is left for padding.
BOUNDARY, SHIFT = 1, 2
_TEXTS_AT_ONCE = 256
# Room for any text that fills a token limit, and it spares the tokenizer a book.
_CHARACTERS_PER_TOKEN = 20


class Window(NamedTuple):
    """The tokens of each text that are read together, and how many of the first an earlier window has counted."""

    document: int
    texts: tuple[np.ndarray, ...]
    seen: tuple[int, ...]


class Batch(NamedTuple):
    documents: Tensor  # (W,): whose window each row is
    inputs: dict[str, Tensor]  # (W, T) each: the model's arguments
    fresh: Tensor  # bool (W, T): tokens of the text that no earlier window has counted
    special: Tensor  # bool (W, T): the special tokens and the prefix

    def last_of(self, states: Tensor) -> Tensor:
        """Return, from `(W, T, size)` states, that of each window's last token."""
        last = self.inputs["attention_mask"].sum(1) - 1
        return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


class Windows:
    """Reads documents for the model that `description` describes, `window` tokens at a time with the special ones.

    `prefix` goes before the text in every window, and takes room as a special token does.
    """

    def __init__(self, description: State, window: int, overlap: int | None, prefix: str = "") -> None:
        tokenizers = require("tokenizers", "transformers", "a transformer encoder")
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(description["tokenizer"])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is only text.
        self.largest_id = max(tokenizer.get_vocab().values()) + SHIFT
        self._description = description
        # Tokenizers join a space to the word after it, so the prefix's last spaces go with the text.
        stem = prefix.rstrip(" ")
        leading, self._gap = tokenizer.encode(stem, add_special_tokens=False).ids, prefix[len(stem) :]
        # Where the special tokens go, for one text and for a pair: a text's number, or a token's id, with its segment.
        self._templates = {count: _template(tokenizer.encode(*["a"] * count), leading) for count in (1, 2)}
        self.size = min(window, description["longest"])
        self._overlap = self.size // 8 if overlap is None else overlap

    def check(self, pairs: bool) -> None:
        if self._overlap >= (room := self.room(1 + pairs)):
            raise InputError(
                f"an overlap of {self._overlap} leaves no room to advance: a window of {self.size} tokens holds "
                f"{max(room, 0)} of the text beside the special ones and any prefix. "
                "Lower encoder_options.overlap or raise window"
            )

    def room(self, texts: int) -> int:
        return self.size - (len(self._templates[texts]) - texts)

    def tokenize(self, documents: Documents, max_tokens: int | None) -> Iterator[np.ndarray]:
        """The ids of each document, cut to `max_tokens` with the special ones. A pair loses from its longer text."""
        if documents.texts is None:
            raise InputError("a transformer reads texts, but these documents are vectors. Use evidence, sparse or lsa")
        self.check(documents.text_pairs is not None)
        characters = max_tokens and max_tokens * _CHARACTERS_PER_TOKEN
        for start in range(0, len(documents), _TEXTS_AT_ONCE):
            texts = documents.texts[start : start + _TEXTS_AT_ONCE]
            pairs = documents.text_pairs[start : start + len(texts)] if documents.text_pairs else [""] * len(texts)
            cut = [self._gap + text[:characters] for text in texts] + [text[:characters] for text in pairs]
            ids = [found.ids for found in self._tokenizer.encode_batch_fast(cut, add_special_tokens=False)]
            for first, second in zip(ids[: len(texts)], ids[len(texts) :], strict=True):
                if max_tokens:
                    left = max(max_tokens - self.size + self.room(1 + bool(second)), 1)
                    second = second[: max(left // 2, left - len(first))]
                    first = first[: left - len(second)]
                yield np.array([*first, BOUNDARY - SHIFT, *second] if second else first, np.int32) + SHIFT

    def cut(self, document: int, ids: np.ndarray) -> Iterator[Window]:
        texts = [part[part >= SHIFT] - SHIFT for part in np.split(ids, np.flatnonzero(ids == BOUNDARY)[:1])]
        room, lengths = self.room(len(texts)), [len(text) for text in texts]
        if len(texts) == 2 and sum(lengths) > room and min(lengths) <= (room - self._overlap) // 2:
            # The short text is read beside every part of the long one, as a question is beside a passage.
            long = int(lengths[1] > lengths[0])
            for start, end, seen in _spans(lengths[long], room - min(lengths), self._overlap):
                parts, counted = list(texts), [length if start else 0 for length in lengths]
                parts[long], counted[long] = texts[long][start:end], seen
                yield Window(document, tuple(parts), tuple(counted))
            return
        for start, end, seen in _spans(sum(lengths), room, self._overlap):
            shifts = [0, lengths[0]][: len(texts)]
            parts = [text[max(start - by, 0) : max(end - by, 0)] for text, by in zip(texts, shifts, strict=True)]
            yield Window(document, tuple(parts), (seen, max(seen - len(parts[0]), 0)))

    def batches(self, documents: Sequence[np.ndarray], tokens: int, device: torch.device) -> Iterator[Batch]:
        """Every window of the documents, longest first, in batches of about `tokens` with padding."""
        windows = [window for row, ids in enumerate(documents) for window in self.cut(row, ids)]
        windows.sort(key=self._length, reverse=True)
        start = 0
        while start < len(windows):
            count = max(1, tokens // self._length(windows[start]))
            yield self._batch(windows[start : start + count], device)
            start += count

    def _length(self, window: Window) -> int:
        return max(1, self.size - self.room(len(window.texts)) + sum(map(len, window.texts)))

    def _batch(self, windows: list[Window], device: torch.device) -> Batch:
        table = np.zeros((5, len(windows), self._length(windows[0])), np.int64)
        ids, segments, attended, fresh, special = table
        ids[:] = self._description["pad"]
        for row, window in enumerate(windows):
            end = 0
            for text, token, segment in self._templates[len(window.texts)]:
                start, end = end, end + (1 if text is None else len(window.texts[text]))
                ids[row, start:end], segments[row, start:end] = token if text is None else window.texts[text], segment
                if text is None:
                    special[row, start] = 1
                else:
                    fresh[row, start + window.seen[text] : end] = 1
            attended[row, : max(end, 1)] = 1
        parts = to_device(table, device)
        inputs = {"input_ids": parts[0], "attention_mask": parts[2]}
        if self._description["segments"]:
            inputs["token_type_ids"] = parts[1]
        owners = to_device(np.array([window.document for window in windows]), device)
        return Batch(owners, inputs, parts[3].bool(), parts[4].bool())


def batch_tokens(device: torch.device) -> int:
    """A CPU is fastest on small batches, which need little padding. A GPU wants large ones."""
    return 1024 if device.type == "cpu" else 16_384


def _template(encoding: Any, prefix: list[int]) -> list[tuple[int | None, int, int]]:
    parts: list[tuple[int | None, int, int]] = []
    for text, token, segment in zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True):
        if text is None or not parts or parts[-1][0] != text:
            parts += [(None, leading, segment) for leading in prefix] if text == 0 else []
            parts.append((text, token, segment))
    return parts


def _spans(length: int, room: int, overlap: int) -> Iterator[tuple[int, int, int]]:
    """Each window's start and end, and how many of its tokens the one before it holds."""
    for start in range(0, max(length - overlap, 1), room - overlap):
        yield start, start + room, overlap if start else 0
