"""Warnings about flaws in a corpus that do not stop training."""

from collections import Counter, defaultdict
from typing import Any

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
    unused_labels = [corpus.taxonomy.codes[label] for label in np.flatnonzero(label_counts(corpus) == 0)]
    without_labels = []
    without_text = []
    text_counts: Counter[str] = Counter()
    contents_by_id = defaultdict(set)
    for name in SPLITS:
        split = corpus.split(name)
        documents = split.documents
        without_labels += [documents.ids[row] for row in np.flatnonzero(split.gold.sum(axis=1) == 0)]
        if documents.kind == "texts":
            contents: list[Any] = documents.full_texts()
            without_text += [documents.ids[row] for row, text in enumerate(contents) if not text]
            text_counts.update(filter(None, contents))
        else:
            contents = documents.hashes().tolist()
        for document_id, content in zip(documents.ids, contents, strict=True):
            if not isinstance(document_id, RowNumber):
                contents_by_id[document_id].add(content)
    repeated_texts = [text for text, count in text_counts.items() if count > 1]
    shared_ids = [document_id for document_id, distinct in contents_by_id.items() if len(distinct) > 1]

    counts = report_taxonomy_health(corpus.taxonomy)
    counts["labels_without_documents"] = _warn(unused_labels, "label(s) have no documents")
    counts["documents_without_labels"] = _warn(
        without_labels, "document(s) have no label, so their F1 is 0 whatever is predicted. Ids"
    )
    counts["documents_without_text"] = _warn(without_text, "document(s) have no text. Ids")
    counts["repeated_texts"] = _warn(repeated_texts, "text(s) are repeated")
    counts["ids_of_several_documents"] = _warn(shared_ids, "id(s) are each given to different documents")
    counts["texts_in_two_splits"] = corpus.shared_texts()
    return counts


def report_taxonomy_health(taxonomy: Taxonomy) -> dict[str, int]:
    """As `report_health`, for the flaws that show without any documents."""
    spellings = defaultdict(list)
    for label in taxonomy.labels:
        words = normalise("NFKC", label).casefold().split()
        spellings[" ".join(words).rstrip(".")].append(label)
    alike = []
    for labels in spellings.values():
        if len(labels) > 1:
            alike += labels
    flaw = "labels differ only in case, spacing or a full stop, and are kept apart"
    return {"labels_spelled_alike": _warn(alike, flaw)}


def warn_of_unseen(labels: list[str]) -> None:
    _warn(labels, "held-out label(s) were never seen in training, and count as missed")


def _warn(items: list[str], flaw: str) -> int:
    """Warn of the items that have a flaw, if there are any, and return their number."""
    if items:
        log.warning("%d %s: %s", len(items), flaw, list_first_few(items))
    return len(items)
