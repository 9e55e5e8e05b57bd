"""A generated corpus of any size and shape, for tests and scale runs. Its scores say nothing about real text."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.taxonomy import Taxonomy, indicator
from htc_gym.utils.validation import Settings

_WORDS_PER_LABEL = 4
_COMMON_WORDS = 500


class Shape(Settings):
    """The `data_options` of HTC-Synthetic-v0."""

    labels: int = Field(40, ge=1)
    depth: int = Field(3, ge=1)
    second_parents: float = Field(0.0, ge=0, le=1)
    documents: int = Field(1000, ge=1)
    max_paths: int = Field(2, ge=1)
    words: int = Field(30, ge=1)
    noise: float = Field(0.6, ge=0, le=1)
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_a_label_for_each_level(self) -> Self:
        if self.depth > self.labels:
            raise ValueError(f"a depth of {self.depth} needs at least as many labels, not {self.labels}")
        return self


def load(shape: Shape, split_seed: int) -> Corpus:
    rng = np.random.default_rng(shape.seed)
    taxonomy = _draw_taxonomy(shape, rng)
    gold = _draw_gold(shape, taxonomy, rng)
    ids = [str(row) for row in range(shape.documents)]
    documents = Documents(ids, _draw_texts(shape, gold, rng))
    return Corpus.from_splits(taxonomy, Split(documents, gold), split_seed=split_seed)


def _draw_taxonomy(shape: Shape, rng: np.random.Generator) -> Taxonomy:
    """The levels grow geometrically, and each has at least one label."""
    growth = shape.labels ** (np.arange(1, shape.depth + 1) / shape.depth)
    sizes = 1 + np.floor((shape.labels - shape.depth) * growth / growth.sum()).astype(int)
    levels = np.split(np.arange(shape.labels), np.cumsum(sizes)[:-1])
    edges = [("", f"L{label}") for label in levels[0]]
    for level_above, level in pairwise(levels):
        for label in level:
            parent_count = 2 if rng.random() < shape.second_parents else 1
            parents = rng.choice(level_above, min(len(level_above), parent_count), replace=False)
            edges += [(f"L{parent}", f"L{label}") for parent in parents]
    return Taxonomy(edges)


def _draw_gold(shape: Shape, taxonomy: Taxonomy, rng: np.random.Generator) -> sparse.csr_array:
    """Bool `(N, L)`, with ancestors. There is a long tail of rare labels, as in real corpora."""
    popularity = rng.permutation(1 / np.sqrt(np.arange(1, shape.labels + 1)))
    drawn = rng.choice(shape.labels, (shape.documents, shape.max_paths), p=popularity / popularity.sum())
    path_counts = rng.integers(1, shape.max_paths + 1, shape.documents)
    labels = [row[:count] for row, count in zip(drawn, path_counts, strict=True)]
    return taxonomy.close(indicator(labels, shape.labels))


def _draw_texts(shape: Shape, gold: sparse.csr_array, rng: np.random.Generator) -> list[str]:
    """Each word belongs to one of the document's labels or, as noise, to any label or to none."""
    size = (shape.documents, shape.words)
    word_labels = gold.indices[rng.integers(gold.indptr[:-1, None], gold.indptr[1:, None], size)]
    label_words = _COMMON_WORDS + word_labels * _WORDS_PER_LABEL + rng.integers(_WORDS_PER_LABEL, size=size)
    noise_words = rng.integers(_COMMON_WORDS + shape.labels * _WORDS_PER_LABEL, size=size)
    words = np.where(rng.random(size) < shape.noise, noise_words, label_words)
    return [" ".join(f"w{word}" for word in row.tolist()) for row in words]
