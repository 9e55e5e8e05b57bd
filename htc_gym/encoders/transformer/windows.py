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
BOUNDARY = 1
SHIFT = 2
_TEXTS_AT_ONCE = 256
# Room for any text that fills a token limit, and it spares the tokenizer a book.
_CHARACTERS_PER_TOKEN = 20


class Window(NamedTuple):
    """The tokens of each text that are read together, and how many of the first an earlier window has counted."""

    document: int
    texts: tuple[np.ndarray, ...]
    seen: tuple[int, ...]


class Batch(NamedTuple):
    """W windows, padded to T tokens."""

    documents: Tensor  # (W,): whose window each row is
    inputs: dict[str, Tensor]  # (W, T) each: the model's arguments
    fresh: Tensor  # bool (W, T): tokens of the text that no earlier window has counted
    special: Tensor  # bool (W, T): the special tokens and the prefix

    def last_of(self, states: Tensor) -> Tensor:
        """Return, from `(W, T, size)` states, that of each window's last token."""
        last = self.inputs["attention_mask"].sum(1) - 1
        return states.gather(1, last[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


class _Slot(NamedTuple):
    """A place in a model's input, which holds either one of the texts or one fixed token."""

    text: int | None  # 0 or 1, or None for a special token or one of the prefix
    token: int
    segment: int


class _Span(NamedTuple):
    start: int
    end: int
    seen: int  # How many of its tokens the span before it holds


class Windows:
    """Reads documents for the model that `description` describes, `window` tokens at a time with the special ones.

    `prefix` goes before the text in every window, and takes room as a special token does.
    """

    def __init__(self, description: State, window: int, overlap: int | None, prefix: str = "") -> None:
        tokenizers = require("tokenizers", "transformers", "a transformer encoder")
        tokenizer = tokenizers.Tokenizer.from_str(description["tokenizer"])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is only text.
        self._tokenizer = tokenizer
        self.largest_id = max(tokenizer.get_vocab().values()) + SHIFT
        self._description = description
        # Tokenizers join a space to the word after it, so the prefix's last spaces go with the text.
        stem = prefix.rstrip(" ")
        self._gap = prefix[len(stem) :]
        prefix_ids = tokenizer.encode(stem, add_special_tokens=False).ids
        # Where the special tokens go, for one text and for a pair.
        self._templates = {
            1: _template(tokenizer.encode("a"), prefix_ids),
            2: _template(tokenizer.encode("a", "a"), prefix_ids),
        }
        self.size = min(window, description["longest"])
        self._overlap = self.size // 8 if overlap is None else overlap

    def check(self, pairs: bool) -> None:
        """Refuse an overlap that fills a window."""
        texts = 2 if pairs else 1
        room = self.room(texts)
        if self._overlap >= room:
            raise InputError(
                f"an overlap of {self._overlap} leaves no room to advance: a window of {self.size} tokens holds "
                f"{max(room, 0)} of the text beside the special ones and any prefix. "
                "Lower encoder_options.overlap or raise window"
            )

    def room(self, texts: int) -> int:
        """Return how many tokens of one text, or of two, a window holds."""
        return self.size - self._fixed_tokens(texts)

    def tokenize(self, documents: Documents, max_tokens: int | None) -> Iterator[np.ndarray]:
        """Yield the ids of each document, truncated to `max_tokens` with the special ones."""
        if documents.texts is None:
            raise InputError("a transformer reads texts, but these documents are vectors. Use evidence, sparse or lsa")
        self.check(documents.text_pairs is not None)
        characters = max_tokens * _CHARACTERS_PER_TOKEN if max_tokens else None
        for start in range(0, len(documents), _TEXTS_AT_ONCE):
            texts = documents.texts[start : start + _TEXTS_AT_ONCE]
            pairs = [""] * len(texts)
            if documents.text_pairs:
                pairs = documents.text_pairs[start : start + len(texts)]
            inputs = [self._gap + text[:characters] for text in texts] + [text[:characters] for text in pairs]
            ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(inputs, add_special_tokens=False)]
            for first, second in zip(ids[: len(texts)], ids[len(texts) :], strict=True):
                yield self._document_ids(first, second, max_tokens)

    def cut(self, document: int, ids: np.ndarray) -> Iterator[Window]:
        """Yield the windows of a document's ids, which may be padded."""
        boundary = np.flatnonzero(ids == BOUNDARY)[:1]
        texts = [part[part >= SHIFT] - SHIFT for part in np.split(ids, boundary)]
        lengths = [len(text) for text in texts]
        room = self.room(len(texts))
        if len(texts) == 1:
            for start, end, seen in _spans(lengths[0], room, self._overlap):
                yield Window(document, (texts[0][start:end],), (seen,))
        elif sum(lengths) > room and min(lengths) <= (room - self._overlap) // 2:
            yield from self._cut_longer_text(document, texts)
        else:
            yield from self._cut_both_texts(document, texts[0], texts[1])

    def batches(self, documents: Sequence[np.ndarray], tokens: int, device: torch.device) -> Iterator[Batch]:
        """Yield every window of the documents, longest first, in batches of about `tokens` with padding."""
        windows = [window for row, ids in enumerate(documents) for window in self.cut(row, ids)]
        windows.sort(key=self._length, reverse=True)
        start = 0
        while start < len(windows):
            count = max(1, tokens // self._length(windows[start]))
            yield self._batch(windows[start : start + count], device)
            start += count

    def _fixed_tokens(self, texts: int) -> int:
        """Return how many special tokens and tokens of the prefix go with one text, or with two."""
        return len(self._templates[texts]) - texts

    def _document_ids(self, first: list[int], second: list[int], max_tokens: int | None) -> np.ndarray:
        """Join the tokens of a pair, whose second may be empty. A pair that is too long loses from its longer text."""
        if max_tokens:
            texts = 2 if second else 1
            room = max(max_tokens - self._fixed_tokens(texts), 1)
            second = second[: max(room // 2, room - len(first))]
            first = first[: room - len(second)]
        if not second:
            return np.array(first, np.int32) + SHIFT
        return np.array([*first, BOUNDARY - SHIFT, *second], np.int32) + SHIFT

    def _cut_longer_text(self, document: int, texts: list[np.ndarray]) -> Iterator[Window]:
        """Put the shorter text of a pair beside every part of the longer, as a question is put beside a passage."""
        longer = 1 if len(texts[1]) > len(texts[0]) else 0
        shorter = 1 - longer
        for span in _spans(len(texts[longer]), self.room(2) - len(texts[shorter]), self._overlap):
            parts = list(texts)
            parts[longer] = texts[longer][span.start : span.end]
            seen = [0, 0]
            seen[longer] = span.seen
            if span.start > 0:
                seen[shorter] = len(texts[shorter])
            yield Window(document, tuple(parts), tuple(seen))

    def _cut_both_texts(self, document: int, first: np.ndarray, second: np.ndarray) -> Iterator[Window]:
        """Slide a window over a pair as if it were one text."""
        for start, end, seen in _spans(len(first) + len(second), self.room(2), self._overlap):
            of_first = first[start:end]
            of_second = second[max(start - len(first), 0) : max(end - len(first), 0)]
            yield Window(document, (of_first, of_second), (seen, max(seen - len(of_first), 0)))

    def _length(self, window: Window) -> int:
        return max(1, self._fixed_tokens(len(window.texts)) + sum(map(len, window.texts)))

    def _batch(self, windows: list[Window], device: torch.device) -> Batch:
        """The first window must be the longest."""
        # One array, so that it goes to the device in one copy.
        table = np.zeros((5, len(windows), self._length(windows[0])), np.int64)
        table[0] = self._description["pad"]
        for row, window in enumerate(windows):
            self._write_window(window, table[:, row])
        ids, segments, attended, fresh, special = to_device(table, device)
        inputs = {"input_ids": ids, "attention_mask": attended}
        if self._description["segments"]:
            inputs["token_type_ids"] = segments
        documents = to_device(np.array([window.document for window in windows]), device)
        return Batch(documents, inputs, fresh.bool(), special.bool())

    def _write_window(self, window: Window, rows: np.ndarray) -> None:
        """Fill in the window's `(5, T)` rows of a batch."""
        ids, segments, attended, fresh, special = rows
        end = 0
        for slot in self._templates[len(window.texts)]:
            start = end
            if slot.text is None:
                end = start + 1
                ids[start] = slot.token
                special[start] = 1
            else:
                end = start + len(window.texts[slot.text])
                ids[start:end] = window.texts[slot.text]
                fresh[start + window.seen[slot.text] : end] = 1
            segments[start:end] = slot.segment
        attended[: max(end, 1)] = 1


def batch_tokens(device: torch.device) -> int:
    """A CPU is fastest on small batches, which need little padding. A GPU wants large ones."""
    return 1024 if device.type == "cpu" else 16_384


def group_by_tokens(rows: np.ndarray, lengths: Sequence[int] | np.ndarray, tokens: int) -> list[np.ndarray]:
    """Split `rows`, which have these `lengths`, into consecutive groups of about `tokens` each."""
    group_numbers = np.cumsum(lengths) // tokens
    return np.split(rows, np.flatnonzero(np.diff(group_numbers)) + 1)


def _template(encoding: Any, prefix_ids: list[int]) -> list[_Slot]:
    """Return the slots of an input, from the tokenizer's encoding of an example. The prefix precedes the first text."""
    slots: list[_Slot] = []
    for text, token, segment in zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True):
        if text is not None and slots and slots[-1].text == text:
            continue  # A text has one slot, however many tokens the example gave it.
        if text == 0:
            slots += [_Slot(None, prefix_id, segment) for prefix_id in prefix_ids]
        slots.append(_Slot(text, token, segment))
    return slots


def _spans(length: int, room: int, overlap: int) -> Iterator[_Span]:
    """Yield the overlapping spans that cover `length` tokens. There is always one."""
    for start in range(0, max(length - overlap, 1), room - overlap):
        seen = overlap if start else 0
        yield _Span(start, start + room, seen)
