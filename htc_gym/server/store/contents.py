"""Documents as the JSON that the store keeps, and back."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents

Content = dict[str, Any]


def to_contents(documents: Documents) -> Iterator[Content]:
    if (vectors := documents.vectors) is not None:
        for start, end in pairwise(vectors.indptr):
            yield {"indices": vectors.indices[start:end].tolist(), "values": vectors.data[start:end].tolist()}
    else:
        for text, pair in zip(documents.texts or [], documents.text_pairs or [""] * len(documents), strict=True):
            yield {"text": text, "pair": pair} if pair else {"text": text}


def from_contents(ids: list[str], contents: Sequence[Content]) -> Documents:
    if all("text" in content for content in contents):
        pairs = [content.get("pair", "") for content in contents]
        return Documents(ids, [content["text"] for content in contents], pairs if any(pairs) else None)
    indices = np.fromiter(chain.from_iterable(content["indices"] for content in contents), np.int32)
    values = np.fromiter(chain.from_iterable(content["values"] for content in contents), np.float32)
    starts = np.cumsum([0, *(len(content["indices"]) for content in contents)], dtype=np.int32)
    return Documents(ids, vectors=sparse.csr_array((values, indices, starts), (len(ids), indices.max(initial=0) + 1)))
