"""Telling how the documents of an update came to be labelled: drawn by `pick`, as a fair batch, or by choice.

Only the first two may show how good the model is. People tend to label the rows that it doubts or gets wrong.
"""

from dataclasses import replace

import numpy as np

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.model.model import Model
from htc_gym.model.options import PredictOptions
from htc_gym.model.random_rows import draws, sample_end
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.model.shift import FEWEST_COMPARED, Profile
from htc_gym.training.merge_feedback import MergedFeedback
from htc_gym.utils.progress import log

_MOST_COMPARED = 500


def with_origins(
    feedback: MergedFeedback, record: LabelRecord, corpus: Corpus, model: Model, is_chosen: bool
) -> tuple[MergedFeedback, LabelRecord]:
    """Return the feedback and the earlier record, with the origin of each document as it now appears.

    Args:
        corpus: The one before the update.
        is_chosen: Whether the new documents are known to be no fair batch.
    """
    documents = feedback.split.documents
    splits = [corpus.split(name).documents for name in SPLITS]  # Joined, they would all be hashed again.
    is_new = ~np.isin(documents.hashes(), np.concatenate([record.keys, *(split.hashes() for split in splits)]))
    origins = np.where(is_new, Origin.CHOSEN, record.origins_of(documents)).astype(np.int8)
    new = documents.take(np.flatnonzero(is_new))

    # The sample also takes in the rows that were picked for other reasons before their turn came.
    parts = [new]
    for split in splits:
        by_updates = np.isin(record.origins_of(split), [Origin.CHOSEN, Origin.RANDOM])
        parts.append(split.take(np.flatnonzero(by_updates)))
    candidates = Documents.join(parts)
    candidate_draws = draws(candidates)
    drawn_keys = candidates.hashes()[candidate_draws <= sample_end(candidate_draws)]

    uses_pick = len(drawn_keys) or Origin.RANDOM in record.origins
    if not (is_chosen or uses_pick) and _is_fair_batch(new, corpus, model):
        origins[is_new] = Origin.FAIR_BATCH
    entries = replace(feedback.record, origins=origins).with_origin(drawn_keys, Origin.RANDOM)
    return feedback._replace(record=entries), record.with_origin(drawn_keys, Origin.RANDOM)


def with_training_labels(record: LabelRecord, feedback: MergedFeedback, corpus: Corpus) -> LabelRecord:
    """Enter the training file's labels that the feedback replaces, so that taking it back can restore them."""
    splits = []
    for name in SPLITS:
        split = corpus.split(name)
        hashes = split.documents.hashes()
        rows = np.flatnonzero(np.isin(hashes, feedback.record.keys) & ~np.isin(hashes, record.keys))
        if len(rows):
            splits.append(split.take(rows))
    if not splits:
        return record
    return record.followed_by(LabelRecord.of_training_rows(Split.join(splits), corpus.taxonomy))


def _is_fair_batch(batch: Documents, corpus: Corpus, model: Model) -> bool:
    """Whether the model is as sure of the batch as of the unlabelled documents, or with few of those, as of dev."""
    if len(batch) < FEWEST_COMPARED:
        return False
    others = corpus.dev.documents
    if corpus.unlabelled_documents:
        unlabelled = corpus.unlabelled_documents
        rows = np.flatnonzero(~np.isin(unlabelled.hashes(), batch.hashes()))
        if len(rows) >= FEWEST_COMPARED:
            others = unlabelled.take(rows)
    if not len(others):
        return True
    difference = _profile(batch, model).how_unlike(_profile(others, model), either_way=True)
    if difference:
        log.info("The new documents are unlike the others, so none is held out to score the model: %s", difference)
    return not difference


def _profile(documents: Documents, model: Model) -> Profile:
    sample = documents.take(np.random.default_rng(0).permutation(len(documents))[:_MOST_COMPARED])
    predictions = replace(model, record=LabelRecord.empty()).predict(sample, PredictOptions(top_k=1))
    return Profile.of(sample, np.array([max(row["top_scores"].values(), default=0) for row in predictions]))
