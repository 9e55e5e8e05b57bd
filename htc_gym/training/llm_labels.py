"""What an update learns from a language model: the labels that are sure enough, once its answers are weighed.

They never become gold. Their documents stay unlabelled in the corpus, so people may still be given them, and each
update decides afresh whether to learn them.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.evidence import copy_keys
from htc_gym.model.held_out import held_out_view
from htc_gym.model.llm_answers import LLMAnswers
from htc_gym.model.model import Model
from htc_gym.model.record import positions_of
from htc_gym.model.validation import OutOfFold
from htc_gym.sparse.rows import row_lengths, stored
from htc_gym.training.remap_labels import LabelChanges
from htc_gym.training.weighing import labelled_for_model
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log


class LLMLabels(NamedTuple):
    sure: Split
    new: Split  # Those that the old model has not learned
    withdrawn: int  # How many it has learned that are no longer sure

    @classmethod
    def none(cls, like: Split) -> Self:
        empty = like.take(np.arange(0))
        return cls(empty, empty, 0)

    @classmethod
    def of(cls, model: Model, corpus: Corpus) -> Self:
        """Return those of a model whose answers are weighed by all that people have said of `corpus`."""
        sure = sure_labels(model, corpus)
        learned = np.zeros(0, np.uint64)
        if model.trained_on is not None:
            learned = np.setdiff1d(model.trained_on, labelled_for_model(model))
        new = sure.take(np.flatnonzero(~np.isin(sure.documents.hashes(), learned)))
        return cls(sure, new, len(learned) - (len(sure) - len(new)))

    @classmethod
    def carried_over(cls, old: Model, corpus: Corpus, answers: LLMAnswers, changes: LabelChanges) -> Self:
        """Return those that were sure before a change of taxonomy, since the old model cannot weigh the new labels."""
        sure = sure_labels(old, corpus)
        # Nor could it stand in for the new one's view of them, as `with_views` needs for some agents.
        if not len(sure) or not old.agent.cross_validates:
            return cls.none(corpus.train)
        sure = Split(sure.documents, sure.gold @ changes.direct())
        holds = (sure.gold.sum(axis=1) > 0) & np.isin(sure.documents.hashes(), answers.keys)
        return cls.none(corpus.train)._replace(sure=sure.take(np.flatnonzero(holds)))

    def after(self, learned: Split) -> Split:
        """Return what people have labelled, followed by the new ones of these."""
        return Split.join([learned, self.new]) if len(self.new) else learned


def sure_labels(model: Model, corpus: Corpus) -> Split:
    """Return those of the corpus's unlabelled documents whose labels from the language model may be learned."""
    llm = model.llm
    unlabelled = corpus.unlabelled_documents
    if llm is None or not unlabelled:
        return corpus.train.take(np.arange(0))
    rows, positions = llm.find(unlabelled)
    documents = unlabelled.take(rows[llm.is_sure[positions]])
    positions = positions[llm.is_sure[positions]]
    # An encoder takes texts that differ only in case for one, so these must not touch a labelled document's labels.
    keys, firsts = np.unique(copy_keys(documents), return_index=True)
    firsts = firsts[~np.isin(keys, np.concatenate([copy_keys(corpus.split(name).documents) for name in SPLITS]))]
    return Split(documents.take(firsts), model.taxonomy.deepest(stored(llm.given[positions[firsts]])))


def with_views(new: Model, old: Model, learned: Documents) -> Model:
    """Return the new model with an out-of-fold view of every document that it has learned from the language model.

    Its own view of one would be an echo, and count the answer twice. Where it has no other, the old model's will do.
    """
    if new.out_of_fold is not None:
        has_view, _ = positions_of(learned.hashes(), new.out_of_fold.keys)
        learned = learned.take(np.setdiff1d(np.arange(len(learned)), has_view))
    if not len(learned):
        return new
    return replace(new, out_of_fold=OutOfFold.of(learned, held_out_view(old, learned), new.out_of_fold))


def with_later_answers(earlier: LLMAnswers | None, later: LLMAnswers) -> LLMAnswers:
    if earlier is None:
        return later
    # A sheet may only repeat the labels that came of an earlier answer, whose own candidates say more.
    with_candidates = earlier.keys[row_lengths(earlier.offered) > 0]
    if later.name in ("", earlier.name):
        later = later.take(np.flatnonzero((row_lengths(later.offered) > 0) | ~np.isin(later.keys, with_candidates)))
    if not len(later):
        return earlier
    if earlier.name and not later.name:
        raise InputError(f"the run has answers from {earlier.name}, so name the language model of these, with --by")
    if earlier.name != later.name:
        log.warning("The answers of %s are set aside: a run follows one language model", earlier.name or "the last one")
    return earlier.followed_by(later)
