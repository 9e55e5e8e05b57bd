"""A new model from an old one, with more documents, corrections or a changed taxonomy."""

import time
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import Corpus, Documents
from htc_gym.pipeline import remaking
from htc_gym.pipeline.corrections import Corrections
from htc_gym.pipeline.feedback import Feedback
from htc_gym.pipeline.health import label_counts
from htc_gym.pipeline.inferred_limits import limits_after
from htc_gym.pipeline.label_changes import LabelChanges
from htc_gym.pipeline.lessons import learn, with_guesses, with_lessons
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.ranking_scores import all_measures
from htc_gym.pipeline.refiling import refile, refile_corrections
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError

# Adjusting is as good as training again until this share of the documents, and this many, have changed since training.
_ADJUSTED_SHARE, _ALWAYS_ADJUSTED = 0.2, 50


def update_model(
    model: Model,
    feedback: Feedback | None,
    taxonomy: Taxonomy | None = None,
    mapping: Any = None,
    retrain: bool | None = None,
    score: bool = True,
) -> Model:
    """Return the updated model. The old one stays as it is, and may go on predicting in another thread.

    The new model's `results["update"]` says what was done.

    Args:
        taxonomy: The new taxonomy, if it has changed. The feedback is in its labels.
        mapping: As for `LabelChanges`.
        retrain: Whether to train again on all the documents, or only adjust the model. None chooses.
        score: Whether to score the dev and test documents before and after, which may take longer than the rest.
            Without it, an adjusted model also keeps the old one's calibration.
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
    config, report = model.agent.config, {"new": len(lessons.split), "relabelled": 0, "held_out": 0}
    if corpus is not None:
        corpus, lessons, report = with_lessons(corpus, lessons, config.learned_splits)
    learned = lessons.split.take(np.flatnonzero(~lessons.corrections.held_out))
    limits = limits_after(config, model.results, taxonomy, _sure_gold(lessons.corrections, corpus if changes else None))
    config = _follow_weights(config.model_copy(update=limits), changes)

    # 3. Adjust the model, or train it again.
    earlier = model.results.get("update", {})
    adjusted = earlier.get("adjusted", 0) + len(learned)
    is_due = adjusted > max(_ALWAYS_ADJUSTED, _ADJUSTED_SHARE * model.results.get("documents", {}).get("train", 0))
    may_adjust = not changes and (retrain is False or (retrain is None and (not is_due or corpus is None)))
    encoder = (model.agent.encoder.updated(learned) if len(learned) else model.agent.encoder) if may_adjust else None
    if encoder is not None:
        new = remaking.adjusted(model, config, encoder, corpus, learned)
    elif retrain is False:
        cause = "a change of taxonomy" if changes else f"a run of the {config.encoder} encoder"
        raise InputError(f"{cause} needs training again, so it cannot be only adjusted")
    else:
        new, adjusted = remaking.retrained(model, config, corpus, changes), 0
    new.corrections = remaking.mark_held_out(corrections.followed_by(lessons.corrections), new, corpus)

    # 4. Score both models on the held-out documents.
    report |= {"answered": int((~lessons.corrections.complete).sum()), "unlabelled": len(lessons.unlabelled)}
    new.results["update"] = report | {
        "retrained": encoder is None,
        "adjusted": adjusted,
        "labels": changes.describe(counts) if changes else [],
        "renamed": changes.renamed() if changes else {},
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


def _sure_gold(said: Corrections, refiled: Corpus | None) -> sparse.csr_array:
    """Return the label sets that the limits must now allow. Answers of no alone do not show that no label applies."""
    gold = said.yes[np.flatnonzero(said.complete | (said.yes.sum(axis=1) > 0))]
    return sparse.vstack([gold, refiled.train.gold], format="csr") if refiled is not None else gold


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
