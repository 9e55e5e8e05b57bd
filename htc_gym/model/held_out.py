"""Gathering a model's answers for its held-out documents, and the record of those that its promises rest on."""

from typing import TYPE_CHECKING

import numpy as np

from htc_gym.corpus import Corpus, Documents
from htc_gym.encoders.base import Features
from htc_gym.evidence import TermSpace
from htc_gym.model.backoff import BackoffOrder, implying_labels, likeliest_ends, with_implied
from htc_gym.model.record import positions_of
from htc_gym.model.scope import Similarity, are_empty, familiarity_threshold
from htc_gym.model.shift import Profile
from htc_gym.model.thresholds import DevPredictions
from htc_gym.model.validation import OwnView, Validation, confidences
from htc_gym.sparse.rows import with_values

if TYPE_CHECKING:
    from htc_gym.model.model import Model

# A language model chooses among this many of a document's likeliest labels.
_CANDIDATES = 20


def own_view(model: "Model", documents: Documents, features: Features | None = None) -> OwnView:
    """Return the labels that the model gives by itself, and the likeliest ones to file each document under."""
    if not len(documents):
        nothing = model.answers(documents)
        return OwnView(nothing, nothing)
    shortlists = model.shortlists(documents, features)
    if model.agent.encoder.gives_shortlists:
        features = shortlists
    ends = likeliest_ends(shortlists, model.assignable_labels, model.taxonomy, _CANDIDATES)
    return OwnView(model.answers(documents, features), ends)


def held_out_view(model: "Model", documents: Documents) -> OwnView:
    """As `own_view`, but out of fold for the documents that the model has learned, as far as it kept that."""
    if model.out_of_fold is None:
        return own_view(model, documents)
    learned, positions = positions_of(documents.hashes(), model.out_of_fold.keys)
    others = np.setdiff1d(np.arange(len(documents)), learned)
    both = OwnView.join([model.out_of_fold.view.take(positions), own_view(model, documents.take(others))])
    return both.take(np.argsort(np.concatenate([learned, others])))


def answered_in(model: "Model", corpus: Corpus, dev_features: Features | None = None) -> Validation:
    """Return the documents of dev and train for which the model has an answer that did not draw on their labels."""
    dev = corpus.dev
    out_of_fold = model.out_of_fold
    if model.config.refit and out_of_fold is not None:
        answered = out_of_fold.answers_for(dev, model.record)
        answered.is_learned[:] = False  # The answers are those of the first fit.
    elif not len(dev) or (model.config.refit and dev_features is None):
        answered = Validation.of_none(dev)
    else:
        outcome = model.predict_with_gold(dev, dev_features)
        answered = Validation(dev, with_values(outcome.predicted, outcome.logits), np.zeros(len(dev), bool))
    if out_of_fold is None or not model.agent.cross_validates:
        return answered
    return answered.plus(out_of_fold.answers_for(corpus.train, model.record))


def dev_record_of(model: "Model", validation: Validation) -> DevPredictions:
    """Return each label that the model gave these documents, with whether it was right."""
    taxonomy = model.taxonomy
    assignable = model.assignable_labels
    documents = validation.split.documents
    scores = model.scores(validation.logits)
    order = BackoffOrder.of(with_implied(scores, implying_labels(taxonomy, assignable)), taxonomy)
    right = np.zeros(0, bool)
    if scores.nnz:
        right = taxonomy.close(validation.split.gold)[order.rows, order.labels]
    finished = taxonomy.deepest(validation.predicted) @ ~assignable == 0

    in_scope = ~are_empty(documents)
    min_familiarity = None
    space = TermSpace.of(model.agent.encoder)
    if space is not None:
        familiarity = np.empty(len(documents))
        for are_learned in (False, True):
            rows = np.flatnonzero(validation.is_learned == are_learned)
            familiarity[rows] = Similarity.of(space, documents.take(rows), are_learned).familiarity
        min_familiarity = familiarity_threshold(familiarity)
        in_scope &= familiarity >= min_familiarity
    _, copy_of = np.unique(documents.hashes(), return_inverse=True)
    rows = np.flatnonzero(in_scope)
    profile = Profile.of(documents.take(rows), confidences(scores[rows], taxonomy, assignable))
    return DevPredictions(order, right, finished, in_scope, copy_of, min_familiarity, profile)
