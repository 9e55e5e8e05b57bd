"""Taking back the latest word on some documents. What was said before it stands again."""

from dataclasses import replace

import numpy as np

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.model.llm_answers import LLMAnswers
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.sparse.rows import with_rows
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log


def take_back(
    documents: Documents, record: LabelRecord, llm: LLMAnswers | None, corpus: Corpus
) -> tuple[LabelRecord, LLMAnswers | None, Corpus, int]:
    """Return the three without the word that stands on each document, and the number of documents that had one.

    A document of which nobody else has given all the labels becomes unlabelled. A language model's answer goes only if
    no person has said anything.

    Raises:
        InputError: If none of the documents has a label or an answer.
    """
    known_keys = [record.keys, *(corpus.split(name).documents.hashes() for name in SPLITS)]
    is_known = np.isin(documents.hashes(), np.concatenate(known_keys))
    if llm is not None:
        is_withdrawn = np.isin(llm.keys, documents.hashes()[~is_known])
        is_known |= np.isin(documents.hashes(), llm.keys)
        llm = llm.take(np.flatnonzero(~is_withdrawn))
    if not is_known.any():
        raise InputError("there is nothing to take back: the run has no label or answer for any of these texts")
    if not is_known.all():
        ids = [documents.ids[row] for row in np.flatnonzero(~is_known)]
        log.warning("%d text(s) have no label to take back: %s", len(ids), list_first_few(ids))
    keys = np.unique(documents.hashes()[is_known])
    record = record.without(record.find_keys(keys)[1])

    splits = []
    unlabelled = [corpus.unlabelled_documents] if corpus.unlabelled_documents else []
    for name in SPLITS:
        split, lost = _restored(corpus.split(name), keys, record, corpus)
        splits.append(split)
        if len(lost):
            unlabelled.append(lost)
    train, dev, test = splits
    unlabelled_documents = Documents.join(unlabelled) if unlabelled else None
    corpus = replace(corpus, train=train, dev=dev, test=test, unlabelled_documents=unlabelled_documents)

    # A dev or test document with only its training file's labels gets the model's own answer again.
    _, positions = record.find_keys(keys)
    is_original = (record.origins[positions] == Origin.TRAINING_FILE) & (record.times[positions] == 0)
    scored_keys = np.concatenate([dev.documents.hashes(), test.documents.hashes()])
    is_scored = np.isin(record.keys[positions], scored_keys)
    return record.without(positions[is_original & is_scored]), llm, corpus, len(keys)


def _restored(split: Split, keys: np.ndarray, record: LabelRecord, corpus: Corpus) -> tuple[Split, Documents]:
    """Return the split with the labels that now stand for these keys, and its documents that are left with none."""
    is_lost = np.isin(split.documents.hashes(), keys)
    rows, positions = record.find(split.documents)
    stands = is_lost[rows] & record.complete[positions]
    if stands.any():
        earlier_gold = corpus.taxonomy.deepest(record.yes[positions[stands]])
        split = Split(split.documents, with_rows(split.gold, rows[stands], earlier_gold))
        is_lost[rows[stands]] = False
    return split.take(np.flatnonzero(~is_lost)), split.documents.take(np.flatnonzero(is_lost))
