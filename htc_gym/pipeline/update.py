"""A new model from an old one, with more documents, corrections or a changed taxonomy."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from htc_gym.config.settings import TrainConfig
from htc_gym.corpus import SPLITS, Corpus, Documents, Split
from htc_gym.encoders.base import Encoder
from htc_gym.pipeline.corrections import Corrections
from htc_gym.pipeline.feedback import Feedback
from htc_gym.pipeline.inferred_limits import INFERRED, limits_after
from htc_gym.pipeline.label_changes import LabelChanges
from htc_gym.pipeline.lessons import Lessons, learn, with_guesses
from htc_gym.pipeline.model import Model
from htc_gym.pipeline.refiling import refile, refile_corrections
from htc_gym.pipeline.train import train
from htc_gym.runs.documents import KeptDocuments
from htc_gym.runs.folder import TRAINED_ON
from htc_gym.taxonomy import Taxonomy
from htc_gym.utils.errors import InputError
from htc_gym.utils.progress import log

# Adjusting is as good as training again until this share of the documents, and this many, have changed since training.
_ADJUSTED_SHARE, _ALWAYS_ADJUSTED = 0.2, 50
# A run that began with no dev split gets one once it has this many labelled documents.
_ENOUGH_FOR_DEV = 300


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
        counts = _document_counts(_require_documents(model, "A change of taxonomy"))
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
        corpus, lessons, report = _with_lessons(corpus, lessons, config.refit)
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
        new = _adjusted(model, config, encoder, corpus, learned)
    elif retrain is False:
        cause = "a change of taxonomy" if changes else f"a run of the {config.encoder} encoder"
        raise InputError(f"{cause} needs training again, so it cannot be only adjusted")
    else:
        new, adjusted = _retrained(model, config, corpus, changes), 0
    new.corrections = _mark_held_out(corrections.followed_by(lessons.corrections), new, corpus)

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
        new.results["update"] |= {"before": _scores(model, old_corpus if is_same else corpus, is_same)}
        new.results["update"] |= {"after": _scores_after(new, corpus)}
    new.results["update"]["seconds"] = time.perf_counter() - started
    return new


def _with_new_paths(taxonomy: Taxonomy, feedback: Feedback | None) -> Taxonomy:
    """A taxonomy that was derived from the labels of documents grows with them."""
    labels = {label for row in (feedback.labels if feedback else []) for label in row or []}
    if not (taxonomy.derived and (new := [label for label in labels if not taxonomy.matches(label)])):
        return taxonomy
    return Taxonomy.from_paths([*taxonomy.labels, *new])


def _require_documents(model: Model, need: str) -> Corpus:
    if isinstance(model.own_data, str):
        raise InputError(f"{need} needs the documents that the run was trained on, but {model.own_data}")
    return model.own_data


def _document_counts(corpus: Corpus) -> np.ndarray:
    return sum(corpus.taxonomy.close(corpus.split(name).gold).sum(axis=0) for name in SPLITS)


def _with_lessons(corpus: Corpus, lessons: Lessons, refit: bool) -> tuple[Corpus, Lessons, dict[str, int]]:
    """Relabel the documents that the corpus has, in whichever split, and add the others to train."""
    taught, splits, found = lessons.split, {}, {}
    for name in SPLITS:
        split = corpus.split(name)
        rows, places = lessons.corrections.find(split.documents)
        sources = np.arange(len(split))
        sources[rows], found[name] = len(split) + places, np.isin(np.arange(len(taught)), places)
        splits[name] = Split(split.documents, sparse.vstack([split.gold, taught.gold], format="csr")[sources])
    held_out = (found["dev"] | found["test"]) & ~found["train"] & (not refit)
    is_new = ~(found["train"] | found["dev"] | found["test"])
    if is_new.any():
        splits["train"] = Split.join([splits["train"], taught.take(np.flatnonzero(is_new))])
    pool = [part for part in (corpus.unlabelled_documents, lessons.unlabelled) if part]
    unlabelled = Documents.join(pool) if pool else None
    if unlabelled:
        keys, first = np.unique(unlabelled.hashes(), return_index=True)
        unlabelled = unlabelled.take(np.sort(first[~np.isin(keys, lessons.corrections.keys)]))
    counts = {"new": is_new, "relabelled": ~is_new & ~held_out, "held_out": held_out}
    return (
        Corpus(corpus.taxonomy, *splits.values(), corpus.text_columns, unlabelled or None),
        lessons._replace(corrections=replace(lessons.corrections, held_out=held_out)),
        {key: int(rows.sum()) for key, rows in counts.items()},
    )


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


def _adjusted(model: Model, config: TrainConfig, encoder: Encoder, corpus: Corpus | None, learned: Split) -> Model:
    """Return a model with the updated encoder, and the old one's policy, belief and calibration."""
    agent = type(model.agent)(config, encoder)
    if agent.uses_belief:
        agent.belief = model.agent.belief
    agent.set_state(model.agent.get_state())
    # The old scores no longer hold, and the data that the run was trained on is no longer all that it knows.
    results = {key: value for key, value in model.results.items() if key != "test"} | {"stages": [], "corpus": None}
    if corpus is not None:
        results["documents"] = {name: len(corpus.split(name)) for name in SPLITS}
    if TRAINED_ON in results:
        results[TRAINED_ON] = np.union1d(
            np.frombuffer(results[TRAINED_ON], "<u8"), learned.documents.hashes()
        ).tobytes()
    documents = None if corpus is None else KeptDocuments.of(corpus)
    new = Model(agent, model.calibration, results, documents, trusts_code=model.trusts_code)
    for error, rule in list(model.interviewers.items()):
        new.interviewers[error] = type(rule)(rule.config.model_copy(update=_limits(config)), encoder)
        new.interviewers[error].belief = rule.belief
    return new


def _limits(config: TrainConfig) -> dict[str, Any]:
    return config.model_dump(include={"paths", "min_labels"})


def _retrained(model: Model, config: TrainConfig, corpus: Corpus | None, changes: LabelChanges | None) -> Model:
    if corpus is None:
        corpus = _require_documents(model, f"Training again, as a run of the {config.encoder} encoder or as asked,")
    if config.reward.function is not None and not model.trusts_code:
        raise InputError(
            f"training again runs the reward's code, {config.reward.function}. "
            "If you trust it, pass --trust-code, or load the run with trust_code=True"
        )
    if not len(corpus.dev) and len(corpus.train) >= _ENOUGH_FOR_DEV:
        log.info("Holding out a tenth of the labelled documents as dev, to calibrate the scores")
        cut = Corpus.from_splits(corpus.taxonomy, corpus.train, None, corpus.test, config.split_seed, by_text=True)
        corpus = replace(corpus, train=cut.train, dev=cut.dev)
    new = train(config.model_copy(update=_limits(config)), corpus=corpus)
    new.results, new.trusts_code = model.results | {"test": None} | new.results, model.trusts_code
    new.results[INFERRED] = model.results.get(INFERRED, ["paths", "min_labels"])
    if new.results["test"] is None:
        del new.results["test"]
    if changes and "indicator_columns" in new.results:
        renamed = changes.renamed()
        new.results["indicator_columns"] = [renamed.get(one, one) for one in new.results["indicator_columns"]]
    return new


def _mark_held_out(corrections: Corrections, model: Model, corpus: Corpus | None) -> Corrections:
    """Training again may have put corrected documents in a new dev split."""
    if corpus is None or model.documents is None or len(corpus.dev) == len(dev := model.documents.corpus.dev):
        return corrections
    return replace(corrections, held_out=corrections.held_out | np.isin(corrections.keys, dev.documents.hashes()))


def _scores(model: Model, corpus: Corpus, may_be_stored: bool) -> dict[str, dict[str, float]]:
    """Return the model's scores on dev and test, from its results if it has them."""
    stages = model.results.get("stages")
    stored = {"dev": stages and stages[-1]["dev"], "test": model.results.get("test")} if may_be_stored else {}
    return {
        name: stored.get(name) or model.evaluate(corpus.split(name)) for name in SPLITS[1:] if len(corpus.split(name))
    }


def _scores_after(model: Model, corpus: Corpus) -> dict[str, dict[str, float]]:
    """Score the new model, calibrate it again if it was only adjusted, and keep the scores in its results."""
    corpus = model.documents.corpus if model.documents else corpus
    if len(corpus.dev) and not model.results["stages"]:
        features = model.agent.encoder.transform(corpus.dev.documents)
        model.calibrate(corpus.dev, features)
        model.results["stages"] = [{"name": "updated", "epochs": 0, "dev": model.evaluate(corpus.dev, features)}]
    scores = _scores(model, corpus, True)
    if "test" in scores:
        model.results["test"] = scores["test"]
    return scores
