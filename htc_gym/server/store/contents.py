"""Documents as the JSON that the store keeps, and back."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.taxonomy import indicator, marked

Content = dict[str, Any]


def to_contents(documents: Documents) -> Iterator[Content]:
    if (vectors := documents.vectors) is not None:
        for row, (start, end) in enumerate(pairwise(vectors.indptr)):
            content = {"indices": vectors.indices[start:end].tolist(), "values": vectors.data[start:end].tolist()}
            yield content if documents.gaps is None else content | {"gaps": marked(documents.gaps, row)}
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
    missing = [content.get("gaps", []) for content in contents]
    width = max([indices.max(initial=0), *chain.from_iterable(missing)]) + 1
    gaps = indicator(missing, width) if any("gaps" in content for content in contents) else None
    return Documents(ids, vectors=sparse.csr_array((values, indices, starts), (len(ids), width)), gaps=gaps)
