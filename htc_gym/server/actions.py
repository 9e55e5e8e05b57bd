"""What each of a reviewer's actions makes of a document. Nothing here is stored or shared."""

from collections.abc import Iterable
from dataclasses import replace

from htc_gym.model.options import PredictOptions
from htc_gym.server.labels import Labels
from htc_gym.server.served import NextQuestion, ServedModel
from htc_gym.server.store import Document, Step, Work

# A review whose questions leave every label this likely ends by itself. Any other ends with "Is this right?".
_SURE = 0.9


def outlook(served: ServedModel, document: Document) -> NextQuestion:
    """Questions are only for a document that waits, and end once a person has set a label themselves."""
    work = document.work
    if work.state != "waiting" or work.is_edited:
        return NextQuestion(None, document.scores)
    if found := served.outlook(document, work.answers):
        return found
    scores = work.scores
    if scores is None:  # Its prediction has only the sure labels, and a reviewer is better served by a guess.
        scores = served.predict(Document.join([document]), PredictOptions())[0]["scores"]
    return NextQuestion(None, scores, lacks_agent=True)


def after_step(served: ServedModel, labels: Labels, document: Document, step: Step) -> tuple[Work, NextQuestion]:
    """Return the work with one more step, and the outlook after it."""
    before = document.work
    work = replace(before, state="waiting", confirmed=False, steps=(*before.steps, step))
    follows_model = before.state == "waiting" and not before.is_edited
    revised = served.outlook(document, work.answers) if follows_model else None
    if revised and step.asked:
        has_answers = any(reply is not None for reply in work.answers.values())
        is_over = has_answers and revised.question is None and _is_sure(served, labels, revised.scores)
        return replace(work, state="reviewed" if is_over else "waiting", scores=revised.scores), revised
    scores = outlook(served, document).scores
    if step.reply:
        # The first label that a person sets replaces the guesses that it makes unlikely. It brings in no new ones.
        scores = {label: revised.scores[label] for label in scores if label in revised.scores} if revised else scores
        scores = scores | dict.fromkeys(labels.lineage(step.label), 1.0)
    elif step.reply is not None:
        scores = {label: score for label, score in scores.items() if step.label not in labels.lineage(label)}
    scores = _in_order(labels, scores)
    return replace(work, scores=scores), NextQuestion(None, scores, lacks_agent=not work.is_edited)


def after_confirming(labels: Labels, document: Document, chosen: Iterable[str]) -> Work:
    scores = {each: 1.0 for label in chosen for each in labels.lineage(label)}
    return replace(document.work, state="reviewed", confirmed=True, scores=_in_order(labels, scores))


def _is_sure(served: ServedModel, labels: Labels, scores: dict[str, float]) -> bool:
    """A few noes can leave a parent that is certain, but under which no document is ever filed."""
    is_deep_enough = all(served.model.assignable_labels[labels.deepest(scores)])
    return is_deep_enough and min(scores.values(), default=0) >= _SURE


def _in_order(labels: Labels, scores: dict[str, float]) -> dict[str, float]:
    return {label: scores[label] for label in sorted(scores, key=labels.taxonomy.index.__getitem__)}
