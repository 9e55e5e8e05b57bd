"""Weighing a language model's answers: measuring it on the labelled documents, and combining it with the model.

Every change of the model, or of the labels that people have given, weighs all the answers again.
Shapes use M for the answered documents and L for labels.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.corpus import SPLITS, Corpus, Documents
from htc_gym.metrics import f1_by_document
from htc_gym.model.held_out import held_out_view
from htc_gym.model.llm_answers import LLMAnswers, Verdict, WeighedAnswers
from htc_gym.model.model import Model
from htc_gym.model.ranking import DECIMALS
from htc_gym.model.record import positions_of
from htc_gym.model.trust import FEWEST_MEASURED, Candidates, Trust, Truth, seems_random
from htc_gym.model.validation import OwnView
from htc_gym.sparse.rows import row_lengths, row_numbers, stored, values_on, with_rows, with_values
from htc_gym.taxonomy import Taxonomy

# Labels are learned from if each, and each one that was passed over, is this likely to be as it should.
_SURE_ENOUGH = 0.8


class Weighing(NamedTuple):
    answers: WeighedAnswers
    trust: Trust


def with_answers(model: Model, answers: LLMAnswers | None) -> Model:
    """Return the model with these answers, as far as it has their texts, in place of any that it had."""
    corpus = model.training_corpus
    if answers is None or corpus is None:
        return model.with_llm(None)
    documents = answered_documents(answers, texts_of(corpus))
    if not len(documents):
        return model.with_llm(None)
    return model.with_llm(weigh(model, answers, documents, held_out_view(model, documents)).answers)


def texts_of(corpus: Corpus) -> list[Documents]:
    parts = [corpus.split(name).documents for name in SPLITS]
    return [*parts, corpus.unlabelled_documents] if corpus.unlabelled_documents else parts


def answered_documents(answers: LLMAnswers, parts: list[Documents]) -> Documents:
    """Return one copy of each of the documents that has an answer, in the order of the answers."""
    found = Documents.join([part.take(positions_of(part.hashes(), answers.keys)[0].tolist()) for part in parts])
    return found.take(np.unique(found.hashes(), return_index=True)[1])


def candidates_of(model: Model, view: OwnView, offered: sparse.csr_array, chosen: sparse.csr_array) -> Candidates:
    placed = model.taxonomy.deepest(stored(view.logits)).multiply(model.assignable_labels).tocsr()
    placed.eliminate_zeros()
    return Candidates.of(view.ends, placed, offered, chosen)


def weigh(model: Model, answers: LLMAnswers, documents: Documents, view: OwnView) -> Weighing:
    """Weigh the answers about `documents`, which are from `answered_documents`. `view` is the model's held-out one."""
    taxonomy = model.taxonomy
    answers = answers.take(positions_of(documents.hashes(), answers.keys)[1])
    candidates = candidates_of(model, view, answers.offered, answers.chosen)
    own = model.scores(view.logits)

    # 1. Measure it on every labelled document for which the model has a held-out answer, whoever chose that.
    rows, known_rows = positions_of(model.answered.hashes, answers.keys)
    is_known = np.isin(np.arange(len(answers)), known_rows)
    gold = with_rows(sparse.csr_array(own.shape, dtype=bool), known_rows, model.answered.split.gold[rows])
    gold = taxonomy.close(gold)
    is_right = values_on(candidates.priors, taxonomy.deepest(gold))
    has_one_path = model.config.paths == "one"
    # An odd document with several labels has no place in a choice of one.
    is_fitted = (is_known & ((candidates.totals(is_right) <= 1) | (not has_one_path)))[candidates.rows]
    truth = Truth(is_right & is_fitted, ~is_right & is_fitted)
    is_measured = is_known.sum() >= FEWEST_MEASURED
    if is_measured:
        trust = Trust.fit(candidates, truth, has_one_path)
    else:
        trust = Trust.assumed(len(taxonomy), has_one_path)
        truth = Truth.unknown(candidates)

    # 2. Combine its answers with the model's.
    probabilities = trust.probabilities(candidates, truth)
    is_given = trust.decide(candidates, probabilities)
    scores, labels = _scores_and_labels(model, candidates, probabilities, is_given, own)

    # 3. Use them only if that does no harm.
    is_held_out = np.isin(answers.keys, model.validation.hashes)
    if is_measured:
        by_llm, alone, together = (_f1(each, gold) for each in (taxonomy.close(answers.chosen), stored(own), labels))
        is_used = trust.beats_chance and bool(together[is_known].sum() >= alone[is_known].sum())
        # Picked rows are the hardest, so their shares would mislead.
        held_out = int(is_held_out.sum()) if is_held_out.sum() >= FEWEST_MEASURED else 0
        shares = [float((f1[is_held_out if held_out else is_known] == 1).mean()) for f1 in (by_llm, alone, together)]
        verdict = Verdict(int(is_known.sum()), held_out, shares[0], shares[1], shares[2], is_used)
    else:
        is_used = not _can_measure(model) and not seems_random(candidates)
        verdict = Verdict(int(is_known.sum()), 0, None, None, None, is_used)

    is_changed = row_lengths(labels != stored(own)) > 0
    is_agreed = (candidates.totals(is_given & candidates.is_chosen) > 0) | (row_lengths(labels + answers.chosen) == 0)
    is_theirs = (is_changed | is_agreed) & verdict.is_used
    is_doubtful = np.where(is_given, probabilities, 1 - probabilities) < _SURE_ENOUGH
    is_sure = is_theirs & (candidates.totals(is_doubtful) == 0) & (candidates.totals(is_given) > 0) & verdict.is_trusted
    weighed = WeighedAnswers(
        answers=answers,
        verdict=verdict,
        own=own,
        given=with_values(labels, values_on(labels, scores)) if verdict.is_used else own,
        scores=scores,
        applies=~np.isin(answers.keys, labelled_for_model(model)),
        is_theirs=is_theirs,
        is_sure=is_sure,
        is_held_out=is_held_out,
        gold=gold,
    )
    return Weighing(weighed, trust)


def _can_measure(model: Model) -> bool:
    return len(np.unique(model.answered.hashes)) >= FEWEST_MEASURED


def labelled_for_model(model: Model) -> np.ndarray:
    """Return the hashes of the documents whose labels from people the model has learned, or is overruled by."""
    corpus = model.training_corpus
    splits = [] if corpus is None else [corpus.split(name) for name in model.config.learned_splits]
    return np.concatenate([model.record.keys, *(split.documents.hashes() for split in splits)])


def _scores_and_labels(
    model: Model, candidates: Candidates, probabilities: np.ndarray, is_given: np.ndarray, own: sparse.csr_array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the `(M, L)` scores of the candidates and their ancestors, and the bool labels to give."""
    taxonomy = model.taxonomy
    config = model.config
    # A score of 1 is a person's alone.
    highest = 1 - 10.0**-DECIMALS
    probabilities = probabilities.clip(10.0**-DECIMALS, highest)
    labels = taxonomy.close(candidates.matrix(is_given))
    if config.paths == "one":
        # If no candidate is right, an ancestor may be, as far as the model gave it more than its candidates had.
        rest_before = (1 - candidates.totals(candidates.priors.data)).clip(min=1 - highest)
        rest_after = (1 - candidates.totals(probabilities)).clip(min=0)
        beyond = (own - candidates.priors @ taxonomy.lineage).maximum(0)
        beyond -= beyond * stored(candidates.priors)
        beyond = (beyond / rest_before[:, None]).tocsr().minimum(1) * rest_after[:, None]
        scores = _raised_by_descendants(candidates.matrix(probabilities) @ taxonomy.lineage + beyond, taxonomy)
    else:
        # A label applies unless none of the candidates below it does.
        scores = -(candidates.matrix(np.log1p(-probabilities)) @ taxonomy.lineage).expm1()
        # A path that the model left unfinished stays, unless the language model had a say in what is below it.
        unfinished = taxonomy.deepest(stored(own)).multiply(~model.assignable_labels)
        unfinished = taxonomy.close(unfinished > taxonomy.close(candidates.matrix(candidates.is_offered)))
        labels = labels + unfinished
        scores = scores.maximum(own.multiply(unfinished))

    counts = row_lengths(labels)
    breaks_limit = np.flatnonzero((counts < config.min_labels) | (counts > (config.max_labels or len(taxonomy))))
    labels = with_rows(labels, breaks_limit, stored(own[breaks_limit]))
    labels.sort_indices()
    return with_values(scores, scores.data.clip(max=highest).round(DECIMALS)), labels


def _raised_by_descendants(scores: sparse.csr_array, taxonomy: Taxonomy) -> sparse.csr_array:
    """Return `(M, L)` scores, which have an entry for every ancestor, with none below that of a descendant."""
    scores = sparse.csr_array(scores)
    scores.sort_indices()
    rows = row_numbers(scores)
    entries, ancestors = taxonomy.lineage[scores.indices].nonzero()
    keys = rows * len(taxonomy) + scores.indices
    values = scores.data.copy()
    np.maximum.at(values, keys.searchsorted(rows[entries] * len(taxonomy) + ancestors), scores.data[entries])
    return with_values(scores, values)


def _f1(labels: sparse.csr_array, gold: sparse.csr_array) -> np.ndarray:
    """Return each document's F1, which is 1 if it rightly has no label."""
    return f1_by_document(labels, gold) + (labels.sum(axis=1) + gold.sum(axis=1) == 0)
