"""The evidence's options, and the rules by which a corpus settles those that are left open."""

from typing import NamedTuple, Self

from pydantic import PositiveInt, model_validator
from scipy import sparse

from htc_gym.corpus import Documents
from htc_gym.encoders.transformer.options import TuningOptions
from htc_gym.evidence.index.regions import WHOLE, region_size
from htc_gym.evidence.scaling import are_narrow
from htc_gym.evidence.shortlist import shortlist_size
from htc_gym.taxonomy import Taxonomy

# Past either size, arrays of terms or documents by labels take gigabytes, and only candidates are scored.
_MOST_LABELS, _MOST_PAIRS = 1500, 40_000_000
_MOST_LABELS_IF_NARROW = 6000  # Vectors of few columns have few terms.
# With fewer documents the calibrator cannot learn to weigh the signals of an inverted index.
_FEWEST_FOR_HARD_NEGATIVES = 2000
# Rare labels are known by rare words, so with hard negatives the vocabulary grows with the corpus.
_VOCABULARY, _TERMS_A_DOCUMENT, _LARGEST_VOCABULARY = 100_000, 5, 500_000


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


class Plan(NamedTuple):
    narrows: bool  # Whether a document's labels are narrowed to candidates before they are scored
    region: int | None  # The size of a region, or None for an inverted index and hard negatives
    vocabulary: int
    shortlist: int


def make_plan(
    options: EvidenceOptions,
    taxonomy: Taxonomy,
    documents: Documents,
    gold: sparse.csr_array,
    keeps_documents: bool = True,
) -> Plan:
    """Plan for these distinct training documents. The `gold` is closed over ancestors."""
    count, labels, is_narrow = len(documents), len(taxonomy), are_narrow(documents)
    is_large = labels > (_MOST_LABELS_IF_NARROW if is_narrow else _MOST_LABELS) or count * labels > _MOST_PAIRS
    hard_negatives = options.hard_negatives
    if hard_negatives is None:
        is_open = is_large and options.among_siblings is None
        hard_negatives = is_open and not is_narrow and count >= _FEWEST_FOR_HARD_NEGATIVES
    if not keeps_documents:
        # Training among siblings finds its candidates through the documents.
        hard_negatives = hard_negatives or (is_large if options.among_siblings is None else options.among_siblings)
    shortlist = min(options.shortlist or shortlist_size(gold), labels)
    if hard_negatives and count:
        grown = min(max(_VOCABULARY, _TERMS_A_DOCUMENT * count), _LARGEST_VOCABULARY)
        return Plan(True, None, options.vocabulary or grown, shortlist)
    narrows = is_large if options.among_siblings is None else options.among_siblings
    # Given vectors need no tokenising, which leaves time for large regions.
    region = options.kernel_documents or (WHOLE if narrows or documents.kind != "texts" else region_size(count))
    return Plan(narrows, region, options.vocabulary or _VOCABULARY, shortlist)
