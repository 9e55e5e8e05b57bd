"""The last step of making a model: answering its held-out documents, and fitting its scores and promises to those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from htc_gym.corpus import Corpus, Documents
from htc_gym.encoders.base import Features
from htc_gym.envs.rules import target_labels
from htc_gym.model.calibration import Calibration
from htc_gym.model.held_out import answered_in, dev_record_of, own_view
from htc_gym.model.model import Model
from htc_gym.model.random_rows import draws
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.model.validation import MOST_OUT_OF_FOLD, OutOfFold

# A dev split of this size needs no help from the training file.
_ENOUGH_DEV = 1000


def with_out_of_fold(model: Model, corpus: Corpus, from_llm: Documents, features: Callable[[str], Features]) -> Model:
    """Return a copy that keeps its answers for the documents which it learns.

    Args:
        from_llm: The documents that it learns with a language model's labels.
        features: Gives those of a split. In train, the ones of `from_llm` come last.
    """
    out_of_fold = None
    if model.agent.cross_validates and len(corpus.train) + len(from_llm):
        documents = corpus.train.documents
        rows = np.arange(len(documents))
        if len(corpus.dev) >= _ENOUGH_DEV:
            rows = np.flatnonzero(model.record.origins_of(documents) != Origin.TRAINING_FILE)
        # Where a text's copies disagree, the model gives their shares, which no answer without them shows.
        agreed = LabelRecord.of_training_rows(corpus.train.take(rows), model.taxonomy).keys
        rows = rows[np.isin(documents.hashes()[rows], agreed)]
        rows = rows[first_drawn(documents.take(rows))]
        documents = Documents.join([documents.take(rows), from_llm])
        rows = np.concatenate([rows, len(corpus.train) + np.arange(len(from_llm))])
        out_of_fold = OutOfFold.of(documents, own_view(model, documents, features("train")[rows]))
    if model.config.refit and len(corpus.dev) and not model.agent.reads_gold:
        view = own_view(model, corpus.dev.documents, features("dev"))
        out_of_fold = OutOfFold.of(corpus.dev.documents, view, out_of_fold)
    return replace(model, out_of_fold=out_of_fold)


def first_drawn(documents: Documents) -> np.ndarray:
    """Return the rows whose out-of-fold answers are worth keeping. Any that were drawn at random are among them."""
    return np.sort(np.argsort(draws(documents), kind="stable")[:MOST_OUT_OF_FOLD])


def calibrated(model: Model, corpus: Corpus, dev_features: Features | None = None) -> Model:
    """Return a copy whose scores fit how often its held-out answers are right, with a record of how those did."""
    validation = answered_in(model, corpus, dev_features).fair_part(model.record, model.taxonomy)
    keeps_documents = model.config.keep_documents
    if not keeps_documents:
        model = replace(model, out_of_fold=None)
    if not validation.size:
        return model

    # Two numbers need few documents, and out-of-fold answers are a little less sure than the model's own.
    is_random = model.record.origins_of(validation.split.documents) == Origin.RANDOM
    sample = validation.take(np.flatnonzero(~validation.is_learned | is_random))
    if sample.logits.nnz:
        is_right = target_labels(model.taxonomy, model.config, sample.split.gold)[sample.predicted.nonzero()]
        model = replace(model, calibration=Calibration.fit(sample.logits.data, is_right))
    dev_record = dev_record_of(model, validation)
    return replace(model, dev_record=dev_record if keeps_documents else dev_record.summarised())
