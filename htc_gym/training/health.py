"""Warnings about flaws in a corpus that do not stop training."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from htc_gym.corpus import SPLITS, Corpus, RowNumber
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.normalising import normalise
from htc_gym.utils.progress import list_first_few, log


def label_counts(corpus: Corpus, splits: tuple[str, ...] = SPLITS) -> np.ndarray:
    """Int `(L,)`: how many documents of these splits have each label or one of its descendants."""
    return np.sum([corpus.taxonomy.close(corpus.split(name).gold).sum(axis=0) for name in splits], axis=0)


def report_health(corpus: Corpus) -> dict[str, int]:
    """Warn once of each kind of flaw, and count them. The corpus itself warns of texts in two splits."""
    splits = [corpus.split(name) for name in SPLITS]
    unused = [corpus.taxonomy.labels[label] for label in np.flatnonzero(label_counts(corpus) == 0)]
    no_labels = [split.documents.ids[row] for split in splits for row in np.flatnonzero(split.gold.sum(axis=1) == 0)]
    texts = [
        pair
        for split in splits
        if split.documents.kind == "texts"
        for pair in zip(split.documents.ids, split.documents.full_texts(), strict=True)
    ]
    repeated = [text for text, count in Counter(text for _, text in texts if text).items() if count > 1]
    contents = defaultdict(set)
    for split in splits:
        ids = split.documents.ids
        for name, content in zip(ids, split.documents.full_texts() if texts else split.documents.hashes(), strict=True):
            if not isinstance(name, RowNumber):
                contents[name].add(content)
    flaws = {
        "labels_without_documents": (unused, "label(s) have no documents"),
        "documents_without_labels": (
            no_labels,
            "document(s) have no label, so their F1 is 0 whatever is predicted. Ids",
        ),
        "documents_without_text": ([name for name, text in texts if not text], "document(s) have no text. Ids"),
        "repeated_texts": (repeated, "text(s) are repeated"),
        "ids_of_several_documents": (
            [name for name, found in contents.items() if len(found) > 1],
            "id(s) are each given to different documents",
        ),
    }
    return report_taxonomy_health(corpus.taxonomy) | _report(flaws) | {"texts_in_two_splits": corpus.shared_texts()}


def report_taxonomy_health(taxonomy: Taxonomy) -> dict[str, int]:
    """As `report_health`, for the flaws that show without any documents."""
    spellings = defaultdict(list)
    for label in taxonomy.labels:
        spellings[" ".join(normalise("NFKC", label).casefold().split()).rstrip(".")].append(label)
    alike = [label for labels in spellings.values() if len(labels) > 1 for label in labels]
    words = "labels differ only in case, spacing or a full stop, and are kept apart"
    return _report({"labels_spelled_alike": (alike, words)})


def _report(flaws: Mapping[str, tuple[list[str], str]]) -> dict[str, int]:
    for found, words in flaws.values():
        if found:
            log.warning("%d %s: %s", len(found), words, list_first_few(found))
    return {key: len(found) for key, (found, _) in flaws.items()}


def warn_of_unseen(labels: list[str]) -> None:
    if labels:
        log.warning(
            "%d held-out label(s) were never seen in training, and count as missed: %s",
            len(labels),
            list_first_few(labels),
        )
