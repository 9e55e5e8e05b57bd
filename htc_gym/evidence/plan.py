"""The evidence's options, and the rules by which a corpus settles those that are left open."""

from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveInt, model_validator
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.options import TuningOptions
from htc_gym.evidence.index.regions import WHOLE, region_size
from htc_gym.evidence.scaling import are_low_dimensional
from htc_gym.taxonomy import Taxonomy

# Past either size, arrays of terms or documents by labels take gigabytes, and only candidates are scored.
_MOST_LABELS = 1500
_MOST_PAIRS = 40_000_000
_MOST_LABELS_IF_LOW_DIMENSIONAL = 6000  # Vectors of few columns have few terms.
# With fewer documents the calibrator cannot learn to weigh the signals of an inverted index.
_FEWEST_FOR_HARD_NEGATIVES = 2000
_VOCABULARY = 100_000
# Rare labels are known by rare words, so with hard negatives the vocabulary grows with the corpus.
_TERMS_PER_DOCUMENT = 5
_LARGEST_VOCABULARY = 500_000


class EvidenceOptions(TuningOptions):
    model: str | None = None  # type: ignore[assignment]
    max_tokens: PositiveInt | None = None
    vocabulary: PositiveInt | None = None
    kernel_documents: PositiveInt | None = None
    among_siblings: bool | None = None
    hard_negatives: bool | None = None
    shortlist: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_way_of_training(self) -> Self:
        if self.among_siblings and self.hard_negatives:
            raise ValueError("among_siblings and hard_negatives are two ways to train, so set only one of them")
        return self


class Strategy(StrEnum):
    """Which documents a label's model is trained on. All but the first score only each document's candidate labels."""

    ALL_LABELS = "all_labels"  # All documents
    AMONG_SIBLINGS = "among_siblings"  # Those of the label's parent
    HARD_NEGATIVES = "hard_negatives"  # Its own, and those for which an inverted index makes it a wrong candidate


class Plan(NamedTuple):
    strategy: Strategy
    region_size: int | None  # None with hard negatives, whose index is inverted and has no regions
    vocabulary: int  # The most terms of each kind
    shortlist_size: int


def make_plan(
    options: EvidenceOptions,
    taxonomy: Taxonomy,
    documents: Documents,
    gold: sparse.csr_array,
    keeps_documents: bool = True,
) -> Plan:
    """Plan for these distinct training documents. The `gold` is closed over ancestors."""
    strategy = _choose_strategy(options, len(taxonomy), documents, keeps_documents)
    shortlist_size = min(options.shortlist or _default_shortlist_size(gold), len(taxonomy))
    if strategy is Strategy.HARD_NEGATIVES:
        vocabulary = min(max(_VOCABULARY, _TERMS_PER_DOCUMENT * len(documents)), _LARGEST_VOCABULARY)
        return Plan(strategy, None, options.vocabulary or vocabulary, shortlist_size)
    # Given vectors need no tokenising, and siblings no kernel ridge, which leaves time for large regions.
    has_spare_time = documents.kind != "texts" or strategy is Strategy.AMONG_SIBLINGS
    region = WHOLE if has_spare_time else region_size(len(documents))
    return Plan(strategy, options.kernel_documents or region, options.vocabulary or _VOCABULARY, shortlist_size)


def _choose_strategy(options: EvidenceOptions, labels: int, documents: Documents, keeps_documents: bool) -> Strategy:
    if options.hard_negatives and len(documents):
        return Strategy.HARD_NEGATIVES

    is_low_dimensional = are_low_dimensional(documents)
    most_labels = _MOST_LABELS_IF_LOW_DIMENSIONAL if is_low_dimensional else _MOST_LABELS
    uses_candidates = options.among_siblings
    if uses_candidates is None:
        uses_candidates = labels > most_labels or len(documents) * labels > _MOST_PAIRS
    if not uses_candidates:
        return Strategy.ALL_LABELS

    if not keeps_documents and len(documents):
        # Training among siblings finds its candidates through the documents.
        return Strategy.HARD_NEGATIVES
    is_left_open = options.among_siblings is None and options.hard_negatives is None
    if is_left_open and not is_low_dimensional and len(documents) >= _FEWEST_FOR_HARD_NEGATIVES:
        return Strategy.HARD_NEGATIVES
    return Strategy.AMONG_SIBLINGS


def _default_shortlist_size(gold: sparse.csr_array) -> int:
    """Return 4 times the mean number of labels a document, within 24 to 96, or more if many documents have more."""
    sizes = gold.sum(axis=1) if gold.shape[0] else np.zeros(1)
    return int(max(24, min(4 * sizes.mean(), 96), 1.25 * np.quantile(sizes, 0.995)))
