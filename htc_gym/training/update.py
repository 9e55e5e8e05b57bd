"""A new model from an old one, with more documents, corrections or a changed taxonomy."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Documents, Split
from htc_gym.encoders.base import Encoder
from htc_gym.levels import taxonomy_at_level
from htc_gym.model.llm_answers import LLMAnswers
from htc_gym.model.model import Model
from htc_gym.model.record import LabelRecord, Origin
from htc_gym.model.scoring import all_measures
from htc_gym.runs.results import Scores, StageResult, UpdateCheck, UpdateReport
from htc_gym.taxonomy import Taxonomy
from htc_gym.training.calibrate import calibrated
from htc_gym.training.feedback import Feedback
from htc_gym.training.health import label_counts
from htc_gym.training.inferred_limits import breaking_limits, limits_to_lift
from htc_gym.training.llm_labels import LLMLabels, with_later_answers, with_views
from htc_gym.training.merge_feedback import MergedFeedback, SplitCounts, add_to_corpus, merge_feedback, with_guesses
from htc_gym.training.origins import with_origins, with_training_labels
from htc_gym.training.remap_labels import LabelChanges, remap_corpus, remap_record
from htc_gym.training.retrain import adjusted, can_retrain, require_corpus, retrained
from htc_gym.training.safeguard import compare, is_clearly_worse, refusal, require_related
from htc_gym.training.take_back import take_back
from htc_gym.training.weighing import with_answers
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

# Adjusting is as good as training again until this share of the documents, and this many, have changed since training.
_MAX_ADJUSTED_SHARE = 0.2
_ALWAYS_ADJUSTED = 50
# A round of picked rows changes what the unlabelled texts teach, so a model of up to this many is trained again on it.
_MOST_RETRAINED_EACH_ROUND = 5000
_HOW_LIMIT_IS_BROKEN = {"min_labels": "have no label", "paths": "have labels on several paths"}


class _NewData(NamedTuple):
    """What the updated model is made from, all in the labels of its taxonomy."""

    taxonomy: Taxonomy
    changes: LabelChanges | None  # None if the taxonomy is the old model's
    corpus: Corpus | None  # The old corpus with the feedback. None if the old one cannot be had
    record: LabelRecord  # The old ones with the feedback
    llm: LLMAnswers | None  # Likewise
    feedback: MergedFeedback
    counts: SplitCounts
    taken_back: int

    @property
    def learned(self) -> Split:
        """The feedback that is learned from. That on dev and test documents is only remembered."""
        return self.feedback.split.take(np.flatnonzero(~self.feedback.record.held_out))

    @property
    def drawn(self) -> Split:
        """The feedback that was drawn at random, and has all its labels."""
        record = self.feedback.record
        return self.feedback.split.take(np.flatnonzero(record.complete & (record.origins == Origin.RANDOM)))


class _Outcome(NamedTuple):
    model: Model
    is_retrained: bool
    check: UpdateCheck | None


def update_model(
    model: Model,
    feedback: Feedback | None,
    taxonomy: Taxonomy | None = None,
    mapping: Any = None,
    retrain: bool | None = None,
    score: bool = True,
    allow_worse: bool = False,
    taken_back: Documents | None = None,
) -> Model:
    """Return the updated model. The old one stays as it is, and may go on predicting in another thread.

    The new model's `results.update` says what was done.

    Args:
        taxonomy: The new taxonomy, if it has changed. The feedback is in its labels.
        mapping: As for `LabelChanges`.
        retrain: Whether to train again on all the documents, or only adjust the model. None chooses.
        score: Whether to score the dev and test documents before and after, which may take longer than the rest.
            Without it, an adjusted model also keeps the old one's calibration.
        allow_worse: Whether to return a model that is clearly worse on held-out documents, and not raise `WorseUpdate`.
        taken_back: The documents whose latest labels or answers are withdrawn, before the feedback is added.
    """
    started = time.perf_counter()
    if feedback is None:
        feedback = Feedback(Documents([], []), [])
    if len(feedback.documents):
        model.agent.encoder.transform(feedback.documents.take([0]))  # It refuses the wrong kind of document by name.

    # 1. Follow the taxonomy, and put each document of the feedback in its split.
    data = _new_data(model, feedback, taxonomy or model.taxonomy, mapping, taken_back, may_be_empty=bool(retrain))
    changes = data.changes
    if data.taken_back and retrain is False:
        raise InputError("taking labels back needs training again, so the model cannot be only adjusted")
    if changes is None and not allow_worse:
        require_related(model, data.drawn)

    # 2. Lift a limit only if many documents break it, and the policy can be trained without it.
    has_labels = data.corpus is not None and data.corpus.train.gold.nnz > 0
    may_retrain = retrain is not False and (has_labels or changes is not None) and can_retrain(model)
    lifted = _lifted_limits(model, data) if may_retrain else {}
    config = _with_remapped_weights(model.config.model_copy(update=lifted), changes)
    odd_ids = _report_odd_documents(config, data)

    # 3. Adjust the model, or train it again.
    from_llm = _llm_labels(model, data)
    adjusted_count = len(data.learned) + len(from_llm.new) + from_llm.withdrawn
    if model.results.update is not None:
        adjusted_count += model.results.update.adjusted
    if retrain is None and data.corpus is not None and _is_due(model, data, from_llm, adjusted_count):
        retrain = True
    encoder = None
    if not (retrain or changes or lifted):
        encoder = _adjusted_encoder(model, from_llm.after(data.learned))
    if encoder is None and retrain is False:
        cause = "a change of taxonomy" if changes else f"this run of the {config.encoder} encoder"
        raise InputError(f"{cause} needs training again, so it cannot be only adjusted")
    outcome = _make_model(model, config, data, from_llm, encoder)

    # 4. Never hand back a model that is clearly worse than the old one.
    if is_clearly_worse(outcome.check) and not outcome.is_retrained and may_retrain:
        log.info("Adjusting made the model clearly worse, so it is trained again")
        outcome = _make_model(model, config, data, from_llm, None)
    if is_clearly_worse(outcome.check) and not allow_worse:
        advice = "If that is meant, pass --allow-worse, or allow_worse=True in Python"
        raise refusal(outcome.check, model, len(from_llm.sure), advice)

    # 5. Score both models on the held-out documents, and say what was done.
    new = outcome.model
    before: dict[str, Scores] = {}
    after: dict[str, Scores] = {}
    if score and data.corpus is not None and not config.refit:
        before = _old_scores(model, data)
        new = _rescored(new)
        after = _held_out_scores(new)
    report = UpdateReport(
        **data.counts._asdict(),
        odd=odd_ids,
        answered=int((~data.feedback.record.complete).sum()),
        unlabelled=len(data.feedback.unlabelled),
        at_random=len(data.drawn),
        taken_back=data.taken_back,
        from_llm=len(from_llm.sure),
        retrained=outcome.is_retrained,
        adjusted=0 if outcome.is_retrained else adjusted_count,
        lifted=lifted,
        labels=changes.describe() if changes else [],
        renamed=changes.renamed() if changes else {},
        check=outcome.check,
        before=before,
        after=after,
        seconds=time.perf_counter() - started,
    )
    new = replace(new, results=new.results.model_copy(update={"update": report}))
    if not outcome.is_retrained:
        new.interviewers.borrow(model.interviewers)
    new = with_answers(new, data.llm)
    if new.llm is not None:
        log.info("%s", new.llm.verdict.describe(new.llm.answers.name))
    return new


def with_feedback_noted(model: Model, feedback: Feedback, taken_back: Documents) -> Model:
    """Return the model with the feedback in its record and its corpus, but with nothing learned from it.

    That takes a moment, and is all that `pick` and `estimate` need to count the feedback in.
    """
    if not len(feedback.documents) and not len(taken_back) and feedback.llm is None:
        return model
    data = _new_data(model, feedback, model.taxonomy, None, taken_back or None, may_be_empty=True)
    return model.with_record(data.record) if data.corpus is None else _noted(model, data)


def _noted(model: Model, data: _NewData) -> Model:
    noted = adjusted(model, model.config, model.agent.encoder, data.corpus, data.learned, data.record)
    return with_answers(noted, data.llm)


def _llm_labels(model: Model, data: _NewData) -> LLMLabels:
    if data.corpus is None or data.llm is None:
        return LLMLabels.none(data.learned)
    if data.changes is not None:
        return LLMLabels.carried_over(model, data.corpus, data.llm, data.changes)
    return LLMLabels.of(_noted(model, data), data.corpus)


def _is_due(model: Model, data: _NewData, from_llm: LLMLabels, adjusted_count: int) -> bool:
    """Whether adjusting would no longer be as good as training again. It cannot forget a document at all."""
    size = model.data_info.documents["train"]
    if data.taken_back or from_llm.withdrawn > len(from_llm.sure):
        return True
    if Origin.RANDOM in data.record.origins and size <= _MOST_RETRAINED_EACH_ROUND:
        return adjusted_count >= _ALWAYS_ADJUSTED
    return adjusted_count > max(_ALWAYS_ADJUSTED, _MAX_ADJUSTED_SHARE * size)


def _new_data(
    model: Model, feedback: Feedback, taxonomy: Taxonomy, mapping: Any, taken_back: Documents | None, may_be_empty: bool
) -> _NewData:
    taxonomy = taxonomy_at_level(_with_new_paths(taxonomy, feedback), model.config.level)
    corpus = model.training_corpus
    record = model.record
    llm = None if model.llm is None else model.llm.answers
    if llm is not None or feedback.llm is not None:
        require_corpus(model, "Learning from a language model")
    taken_back_count = 0
    if taken_back is not None:
        corpus = require_corpus(model, "Taking labels back")
        record, llm, corpus, taken_back_count = take_back(taken_back, record, llm, corpus)
    changes = None
    if taxonomy is not model.taxonomy or mapping is not None:
        old_counts = label_counts(require_corpus(model, "A change of taxonomy"))
        changes = LabelChanges(model.taxonomy, taxonomy, mapping, old_counts)
        record = remap_record(record, changes)
        llm = None if llm is None else llm.remapped(changes.direct())
    if feedback.llm is not None:
        llm = with_later_answers(llm, LLMAnswers.of(feedback.llm.name, feedback.llm.answers, taxonomy))

    merged = merge_feedback(feedback, taxonomy, record)
    if not (len(merged.split) or changes or taken_back_count or llm or may_be_empty):
        raise InputError("there is nothing to learn: no document has a label or an answer, and no taxonomy is given")
    old_to_new = sparse.eye_array(len(taxonomy), format="csr")
    if changes is not None and corpus is not None:
        examples = merged.split.take(np.flatnonzero(merged.record.complete))
        corpus = remap_corpus(corpus, changes, examples, model.config)
        old_to_new = changes.direct()
    merged = with_guesses(merged, taxonomy, corpus, model, old_to_new)

    counts = SplitCounts(new=len(merged.split), relabelled=0, held_out=0)
    if corpus is not None:
        merged, record = with_origins(merged, record, corpus, model, feedback.is_chosen)
        record = with_training_labels(record, merged, corpus)
        corpus, merged, counts = add_to_corpus(corpus, merged, model.config.learned_splits, model.agent.cross_validates)
    record = record.followed_by(merged.record)
    return _NewData(taxonomy, changes, corpus, record, llm, merged, counts, taken_back_count)


def _with_new_paths(taxonomy: Taxonomy, feedback: Feedback) -> Taxonomy:
    """A taxonomy that was derived from the labels of documents grows with them."""
    if not taxonomy.derived:
        return taxonomy
    labels = set().union(*(row for row in feedback.labels if row is not None))
    new_labels = [label for label in labels if not taxonomy.matches(label)]
    if not new_labels:
        return taxonomy
    return Taxonomy.from_paths([*taxonomy.labels, *taxonomy.deeper, *new_labels])


def _lifted_limits(model: Model, data: _NewData) -> dict[str, Any]:
    """Return the new value of each inferred limit that the documents or the taxonomy no longer fit."""
    config = model.config
    inferred = model.data_info.inferred_limits
    record = data.record.standing()
    labels = record.yes[_conclusive_rows(record)]
    training_size = model.data_info.documents["train"] + len(data.learned)
    lifted = limits_to_lift(config, inferred, data.taxonomy, labels, training_size)
    if data.changes is not None and "paths" in inferred and _needs_several_paths(config, data.changes):
        lifted["paths"] = "many"
    for key, value in lifted.items():
        log.info("%s=%s no longer fits the documents, so it becomes %s", key, getattr(config, key), value)
    return lifted


def _conclusive_rows(record: LabelRecord) -> np.ndarray:
    """Return the rows that can break a limit. Answers of no alone do not show that no label applies."""
    return np.flatnonzero(record.complete | (record.yes.sum(axis=1) > 0))


def _needs_several_paths(config: TrainConfig, changes: LabelChanges) -> bool:
    """Whether a single old label breaks `paths=one` in the new taxonomy."""
    labels = changes.certain()
    if changes.old_counts.any():
        labels = labels[np.flatnonzero(changes.old_counts)]
    broken = breaking_limits(config, changes.new, labels)
    return "paths" in broken and bool(broken["paths"].any())


def _with_remapped_weights(config: TrainConfig, changes: LabelChanges | None) -> TrainConfig:
    """Give the reward's weight of each old label to its successors."""
    if changes is None or not config.reward.weights:
        return config
    weights = {}
    for label, weight in config.reward.weights.items():
        for successor in changes.successors[changes.old.find(label)]:
            weights[changes.new.labels[successor]] = weight
    return config.model_copy(update={"reward": config.reward.model_copy(update={"weights": weights})})


def _report_odd_documents(config: TrainConfig, data: _NewData) -> list[str]:
    """Warn of the documents that break a limit which stays, and return their ids."""
    feedback = data.feedback
    rows = _conclusive_rows(feedback.record)
    odd_ids = []
    for key, is_odd in breaking_limits(config, data.taxonomy, feedback.record.yes[rows]).items():
        ids = [str(feedback.split.documents.ids[row]) for row in rows[is_odd]]
        if ids:
            log.warning(
                "%d document(s) %s, unlike the rest: %s. They are predicted as given, and %s=%s stays for all others",
                len(ids),
                _HOW_LIMIT_IS_BROKEN[key],
                list_first_few(ids),
                key,
                getattr(config, key),
            )
        odd_ids += ids
    return odd_ids


def _adjusted_encoder(model: Model, learned: Split) -> Encoder | None:
    """Return None if the encoder cannot be adjusted."""
    if not len(learned):
        return model.agent.encoder
    return model.agent.encoder.updated(learned)


def _make_model(
    old: Model, config: TrainConfig, data: _NewData, from_llm: LLMLabels, adjusted_encoder: Encoder | None
) -> _Outcome:
    """Build a model on the adjusted encoder, or with none train one again, and compare it with the old one."""
    if adjusted_encoder is None:
        new = retrained(old, config, data.corpus, data.changes, data.record, from_llm.sure)
    else:
        new = adjusted(old, config, adjusted_encoder, data.corpus, from_llm.after(data.learned), data.record)
    new = with_views(new, old, from_llm.sure.documents)
    return _Outcome(new, adjusted_encoder is None, compare(old, new, data.changes))


def _old_scores(old: Model, data: _NewData) -> dict[str, Scores]:
    """Score the old model on the new dev and test splits, or on its own if they are the same or have other labels."""
    if data.changes is not None or not data.counts.held_out:
        return _held_out_scores(old)
    assert data.corpus is not None
    return _score_splits(old, data.corpus, dev={}, test={})


def _held_out_scores(model: Model) -> dict[str, Scores]:
    """Return the model's scores on its own dev and test splits, from its results where it has them."""
    assert model.training_corpus is not None
    return _score_splits(model, model.training_corpus, model.results.dev, model.results.test)


def _score_splits(model: Model, corpus: Corpus, dev: Scores, test: Scores) -> dict[str, Scores]:
    """Work out whichever of `dev` and `test` is empty. As in training, only test gets the ranking measures."""
    scores = {}
    if len(corpus.dev):
        scores["dev"] = dev or model.evaluate(corpus.dev)
    if len(corpus.test):
        scores["test"] = test or all_measures(model, corpus.test)
    return scores


def _rescored(model: Model) -> Model:
    """Return the model with its held-out scores in its results, and calibrated again if it was only adjusted."""
    corpus = model.training_corpus
    assert corpus is not None
    stages = model.results.stages
    if model.dev_record is None and not len(corpus.dev):
        model = calibrated(model, corpus)
    if len(corpus.dev) and not stages:
        features = model.agent.encoder.transform(corpus.dev.documents)
        model = calibrated(model, corpus, features)
        stages = [StageResult(name="updated", epochs=0, dev=model.evaluate(corpus.dev, features))]
    test = model.results.test
    if len(corpus.test) and not test:
        test = all_measures(model, corpus.test)
    return replace(model, results=model.results.model_copy(update={"stages": stages, "test": test}))
