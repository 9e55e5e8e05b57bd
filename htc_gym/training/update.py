"""A new model from an old one, with more documents, corrections or a changed taxonomy."""

import time
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Documents
from htc_gym.model.corrections import Corrections
from htc_gym.model.model import Model
from htc_gym.model.scoring import all_measures
from htc_gym.taxonomy import Taxonomy
from htc_gym.training import retrain as remaking
from htc_gym.training.feedback import Feedback, MergedFeedback, learn, with_guesses, with_lessons
from htc_gym.training.health import label_counts
from htc_gym.training.inferred_limits import adopted_limits, breaking_limits, limits_to_lift
from htc_gym.training.remap_labels import LabelChanges, refile, refile_corrections
from htc_gym.training.safeguard import compare
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import list_first_few, log

# Adjusting is as good as training again until this share of the documents, and this many, have changed since training.
_ADJUSTED_SHARE, _ALWAYS_ADJUSTED = 0.2, 50
_ODD = {"min_labels": "have no label", "paths": "have labels on several paths"}


def update_model(
    model: Model,
    feedback: Feedback | None,
    taxonomy: Taxonomy | None = None,
    mapping: Any = None,
    retrain: bool | None = None,
    score: bool = True,
    allow_worse: bool = False,
) -> Model:
    """Return the updated model. The old one stays as it is, and may go on predicting in another thread.

    The new model's `results["update"]` says what was done.

    Args:
        taxonomy: The new taxonomy, if it has changed. The feedback is in its labels.
        mapping: As for `LabelChanges`.
        retrain: Whether to train again on all the documents, or only adjust the model. None chooses.
        score: Whether to score the dev and test documents before and after, which may take longer than the rest.
            Without it, an adjusted model also keeps the old one's calibration.
        allow_worse: Whether to return a model that is clearly worse on held-out documents, and not raise `WorseUpdate`.
    """
    started, old_corpus = time.perf_counter(), None if isinstance(model.own_data, str) else model.own_data
    if feedback is not None and len(feedback.documents):
        model.agent.encoder.transform(feedback.documents.take([0]))  # It refuses the wrong kind of document by name.

    # 1. Follow the taxonomy, and gather what is said of each document.
    taxonomy = _with_new_paths(taxonomy or model.taxonomy, feedback)
    corpus, corrections, changes = old_corpus, model.corrections, None
    if taxonomy is not model.taxonomy or mapping is not None:
        counts = label_counts(remaking.require_documents(model, "A change of taxonomy"))
        changes = LabelChanges(model.taxonomy, taxonomy, mapping, counts > 0)
        corrections = refile_corrections(corrections, changes)
    lessons = learn(feedback or Feedback(Documents([], []), []), taxonomy, corrections)
    if not (len(lessons.split) or changes or retrain):
        raise InputError("there is nothing to learn: no document has a label or an answer, and no taxonomy is given")
    if changes and corpus is not None:
        examples = lessons.split.take(np.flatnonzero(lessons.corrections.complete))
        corpus = refile(corpus, changes, examples if len(examples) else None, model.agent.config)
    columns = changes.direct() if changes else sparse.eye_array(len(taxonomy), format="csr")
    lessons = with_guesses(lessons, taxonomy, corpus, model, columns)

    # 2. Put the documents in their splits. Those of dev and test are remembered, but never learned from.
    config = model.agent.config
    report: dict[str, Any] = {"new": len(lessons.split), "relabelled": 0, "held_out": 0}
    if corpus is not None:
        corpus, lessons, report = with_lessons(corpus, lessons, config.learned_splits)
    learned = lessons.split.take(np.flatnonzero(~lessons.corrections.held_out))
    corrections = corrections.followed_by(lessons.corrections)

    # 3. Lift a limit only if many documents break it, and the policy can be trained without it.
    trained_on = model.results.get("documents", {}).get("train", 0)
    has_labels = corpus is not None and corpus.train.gold.nnz > 0
    may_retrain = retrain is not False and (has_labels or bool(changes)) and remaking.can_retrain(model)
    lifted = {}
    if may_retrain:
        given = corrections.yes[_are_sure(corrections)]
        lifted = limits_to_lift(config, model.results, taxonomy, given, trained_on + len(learned))
        if changes:
            lifted |= _limits_of_old_shape(config, model, changes, counts)
    for key, value in lifted.items():
        log.info("%s=%s no longer fits the documents, so it becomes %s", key, getattr(config, key), value)
    config = _follow_weights(config.model_copy(update=lifted), changes)
    report["odd"] = _report_odd_rows(config, taxonomy, lessons)

    # 4. Adjust the model, or train it again.
    adjusted = model.results.get("update", {}).get("adjusted", 0) + len(learned)
    is_due = adjusted > max(_ALWAYS_ADJUSTED, _ADJUSTED_SHARE * trained_on)
    encoder = None
    if not (retrain or changes or lifted or (is_due and corpus is not None and retrain is None)):
        encoder = model.agent.encoder.updated(learned) if len(learned) else model.agent.encoder
    if encoder is not None:
        new = remaking.adjusted(model, config, encoder, corpus, learned)
    elif retrain is False:
        cause = "a change of taxonomy" if changes else f"this run of the {config.encoder} encoder"
        raise InputError(f"{cause} needs training again, so it cannot be only adjusted")
    else:
        new = remaking.retrained(model, config, corpus, changes)
    new.corrections = corrections

    # 5. Never hand back a model that is clearly worse than the old one.
    check = compare(model, new, changes)
    if check and check.is_clearly_worse and encoder is not None and may_retrain:
        log.info("Adjusting made the model clearly worse, so it is trained again")
        encoder = None
        new = remaking.retrained(model, config, corpus, changes)
        new.corrections = corrections
        check = compare(model, new, changes)
    if check and check.is_clearly_worse and not allow_worse:
        raise check.refusal("If that is meant, pass --allow-worse, or allow_worse=True in Python")

    # 6. Say what was done, with both models' scores on the held-out documents.
    report |= {"answered": int((~lessons.corrections.complete).sum()), "unlabelled": len(lessons.unlabelled)}
    new.results["update"] = report | {
        "retrained": encoder is None,
        "adjusted": 0 if encoder is None else adjusted,
        "lifted": lifted,
        "labels": changes.describe(counts) if changes else [],
        "renamed": changes.renamed() if changes else {},
        "check": check and check._asdict(),
        "before": {},
        "after": {},
    }
    if score and corpus is not None and old_corpus is not None and not config.refit:
        is_same = changes is not None or not report["held_out"]
        new.results["update"] |= {"before": _held_out_scores(model, old_corpus if is_same else corpus, is_same)}
        new.results["update"] |= {"after": _rescore(new, corpus)}
    new.results["update"]["seconds"] = time.perf_counter() - started
    return new


def _with_new_paths(taxonomy: Taxonomy, feedback: Feedback | None) -> Taxonomy:
    """A taxonomy that was derived from the labels of documents grows with them."""
    labels = {label for row in (feedback.labels if feedback else []) for label in row or []}
    if not (taxonomy.derived and (new := [label for label in labels if not taxonomy.matches(label)])):
        return taxonomy
    return Taxonomy.from_paths([*taxonomy.labels, *new])


def _are_sure(said: Corrections) -> np.ndarray:
    """Return the rows that can break a limit. Answers of no alone do not show that no label applies."""
    return np.flatnonzero(said.complete | (said.yes.sum(axis=1) > 0))


def _limits_of_old_shape(
    config: TrainConfig, model: Model, changes: LabelChanges, counts: np.ndarray
) -> dict[str, Any]:
    """Return the change that lifts an adopted `paths=one`, if in the new taxonomy a single old label breaks it."""
    if "paths" not in adopted_limits(model.results):
        return {}
    in_use = np.flatnonzero(counts) if counts.any() else np.arange(len(counts))
    broken = breaking_limits(config, changes.new, changes.certain()[in_use])
    return {"paths": "many"} if "paths" in broken and broken["paths"].any() else {}


def _report_odd_rows(config: TrainConfig, taxonomy: Taxonomy, lessons: MergedFeedback) -> list[str]:
    """Warn of the documents that break a limit which stays, and return their ids."""
    rows = _are_sure(lessons.corrections)
    odd = []
    for key, is_odd in breaking_limits(config, taxonomy, lessons.corrections.yes[rows]).items():
        ids = [str(lessons.split.documents.ids[row]) for row in rows[is_odd]]
        if ids:
            log.warning(
                "%d document(s) %s, unlike the rest: %s. They are predicted as given, and %s=%s stays for all others",
                *(len(ids), _ODD[key], list_first_few(ids), key, getattr(config, key)),
            )
        odd += ids
    return odd


def _follow_weights(config: TrainConfig, changes: LabelChanges | None) -> TrainConfig:
    if changes is None or not config.reward.weights:
        return config
    weights = {
        changes.new.labels[successor]: weight
        for label, weight in config.reward.weights.items()
        for successor in changes.successors[changes.old.find(label)]
    }
    return config.model_copy(update={"reward": config.reward.model_copy(update={"weights": weights})})


def _held_out_scores(model: Model, corpus: Corpus, may_be_stored: bool) -> dict[str, dict[str, float]]:
    """Return the model's scores on dev and test, from its results if it has them."""
    stages = model.results.get("stages")
    stored = {"dev": stages and stages[-1]["dev"], "test": model.results.get("test")} if may_be_stored else {}

    def score(name: str) -> dict[str, float]:
        """As in training, only test gets the ranking measures."""
        return all_measures(model, corpus.test) if name == "test" else model.evaluate(corpus.dev)

    return {name: stored.get(name) or score(name) for name in ("dev", "test") if len(corpus.split(name))}


def _rescore(model: Model, corpus: Corpus) -> dict[str, dict[str, float]]:
    """Score the new model, calibrate it again if it was only adjusted, and keep the scores in its results."""
    corpus = model.documents.corpus if model.documents else corpus
    if len(corpus.dev) and not model.results["stages"]:
        features = model.agent.encoder.transform(corpus.dev.documents)
        model.calibrate(corpus.dev, features)
        model.results["stages"] = [{"name": "updated", "epochs": 0, "dev": model.evaluate(corpus.dev, features)}]
    scores = _held_out_scores(model, corpus, True)
    if "test" in scores:
        model.results["test"] = scores["test"]
    return scores
